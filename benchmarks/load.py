"""Loads a server with wrk, or for gRPC with h2load, since wrk has no HTTP/2."""

import json
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# wrk calls `init` before it connects, and `done` after it stops.
WRK_SCRIPT = """
local requests, index = {}, 0
function init(paths)
  for _, path in ipairs(paths) do table.insert(requests, wrk.format("POST", nil, nil, io.open(path):read("*a"))) end
  io.stderr:write("ready\\n")
end
function request()
  index = index % #requests + 1
  return requests[index]
end
function done(summary)
  local errors = summary.errors
  local error_count = errors.connect + errors.read + errors.write + errors.status
  print(string.format("[%d, %d, %d]", summary.requests, summary.duration, error_count))
end
"""


class Requests(NamedTuple):
    url: str
    bodies: list[bytes]  # sent in rotation, so that branch prediction does not learn one body
    headers: dict[str, str]


def measure_rate(requests: Requests, connections: int, seconds: float) -> float:
    """Return the responses per second. Each connection has one request in flight, and every request must succeed."""
    options = [f"-c{connections}", *(f"-H{name}: {value}" for name, value in requests.headers.items())]
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, str(index)) for index in range(len(requests.bodies))]
        for path, body in zip(paths, requests.bodies, strict=True):
            path.write_bytes(body)
        run = run_h2load if requests.headers["Content-Type"] == "application/grpc" else run_wrk
        return run(requests.url, options, paths, seconds)


def run_wrk(url, options, paths, seconds):
    """wrk's duration is in whole seconds, so SIGINT ends the run."""
    script = paths[0].with_name("script.lua")
    script.write_text(WRK_SCRIPT)
    argv = ["wrk", "-t1", "-d1h", "-s", script, *options, url, "--", *paths]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first_line = process.stderr.readline()
        time.sleep(seconds)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert first_line == "ready\n" and not process.returncode, first_line + errors
    response_count, microseconds, error_count = json.loads(output.splitlines()[-1])
    assert response_count and not error_count, output
    return 1e6 * response_count / microseconds


def run_h2load(url, options, paths, seconds):
    """h2load sends only the first body."""
    output = subprocess.check_output(["h2load", f"-D{seconds * 1000:.0f}ms", "-d", paths[0], *options, url], text=True)
    has_data = "(0) data" not in output  # gRPC reports an error with status 200 and no body
    assert has_data and " 0 failed, 0 errored" in output, output
    return int(re.search(r"(\d+) 2xx", output)[1]) / seconds
