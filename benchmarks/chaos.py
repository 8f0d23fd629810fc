"""Kills, pauses and restarts real processes under work, and counts what was lost. It needs PostgreSQL installed."""

import argparse
import sys
import tempfile
from pathlib import Path

from common import print_table
from support.chaos import JOB_FAILURE_KEYS, ChaosRunner, run_version_swaps
from support.postgres import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"jobs": 200, "kills": 50, "swaps": 100, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--backends", nargs="+", choices=("PostgreSQL", "filesystem"), default=("PostgreSQL", "filesystem")
    )
    args = parser.parse_args()
    runs = {}
    with Postgres() as postgres:
        for backend in args.backends:
            database = postgres if backend == "PostgreSQL" else None
            runs[backend] = {}
            if args.jobs:
                with tempfile.TemporaryDirectory() as scratch:
                    runs[backend] |= ChaosRunner(Path(scratch, "models"), database, args.seed).run(
                        args.jobs, args.kills
                    )
            if args.swaps:
                with tempfile.TemporaryDirectory() as scratch:
                    runs[backend] |= run_version_swaps(Path(scratch, "models"), args.swaps, database)
            print(f"{backend}: {runs[backend]}", file=sys.stderr)
    names = dict.fromkeys(name for counts in runs.values() for name in counts)
    print_table(["", *runs], [[name, *(counts.get(name, "-") for counts in runs.values())] for name in names])
    failures = [
        counts.get(name)
        for counts in runs.values()
        for name in (*JOB_FAILURE_KEYS, "failed requests", "wrong responses")
    ]
    failures += [counts.get("jobs accepted") != counts.get("jobs sent") for counts in runs.values()]
    return int(any(failures))


if __name__ == "__main__":
    sys.exit(main())
