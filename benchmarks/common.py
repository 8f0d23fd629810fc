"""What the benchmarks share: timing side by side, tables, and an environment for each peer."""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))  # for the real server in tests/support

# A child's peak counts its parent's size, so a command is started by this small process.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def time_contenders(runs, rounds=7, pause=0.0, min_seconds=0.0, warm_up=True):
    """Return the median seconds of each run, after any warm-up. Runs are interleaved, so noise affects all equally.

    `pause` lets the previous run's thread pool stop spinning. A quick run is repeated for at least `min_seconds`.
    """
    times = {name: [] for name in runs}
    for _ in range(rounds + warm_up):
        for name, run in runs.items():
            time.sleep(pause)
            start, count = time.perf_counter(), 0
            while not count or time.perf_counter() - start < min_seconds:
                run()
                count += 1
            times[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(durations[warm_up:]) for name, durations in times.items()}


def measure_command(*command):
    """Return a command's seconds and peak resident MB. Its output is discarded."""
    arguments = [sys.executable, "-S", "-c", _MEASURE_SCRIPT, *command]
    seconds, kilobytes = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(seconds), int(kilobytes) / 1024


def print_table(header, rows):
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def format_ratio(ratio):
    """Format the peer's time over ours, in bold where the peer is faster."""
    text = f"{ratio:.{2 if ratio < 3 else 1 if ratio < 20 else 0}f}x"
    return text if round(ratio, 2) >= 1 else f"**{text}**"


def create_peer_environment(name, *requirements, python=sys.executable):
    """Return the `bin` directory of a virtual environment for one peer, and create it on first use."""
    directory, uv = ROOT / ".peers" / name, shutil.which("uv") or ROOT / ".uv/bin/uv"
    if not (directory / "installed").exists():
        subprocess.run(
            [uv, "venv", "--quiet", "--clear", "--seed", "--no-project", "--python", python, directory], check=True
        )
        subprocess.run([uv, "pip", "install", "--quiet", "--python", directory, *requirements], check=True)
        (directory / "installed").touch()
    return directory / "bin"
