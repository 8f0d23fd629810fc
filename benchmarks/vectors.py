"""The share of a server's CPU time for /predict that goes to checking chart feature vectors."""

import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import psutil

import bernoullinet
from common import print_table
from support.births import make_births
from support.server import Server

SECONDS = 1


def measure_cpu_seconds(run, get_cpu_seconds):
    """Return the CPU seconds of one call of `run`."""
    run()
    start, deadline, count = get_cpu_seconds(), time.monotonic() + SECONDS, 0
    while time.monotonic() < deadline:
        for _ in range(20):
            run()
        count += 20
    return (get_cpu_seconds() - start) / count


def measure_request(server, model, X):
    body = orjson.dumps({"model": "m", "features": X.astype(np.float32)}, option=orjson.OPT_SERIALIZE_NUMPY)
    process, headers = psutil.Process(server.process.pid), {"Content-Type": "application/json"}
    request_seconds = measure_cpu_seconds(
        lambda: server.post("/predict", content=body, headers=headers).raise_for_status(),
        lambda: sum(process.cpu_times()[:2]),
    )
    check_seconds = measure_cpu_seconds(lambda: model.encoder.chart_domain.find_invalid_rows(X), time.thread_time)
    share = check_seconds / request_seconds
    return [len(X), f"{request_seconds * 1e6:,.0f} µs", f"{check_seconds * 1e6:,.1f} µs", f"{share:.1%}"]


def main():
    births = make_births(1000)[0]
    model = bernoullinet.train(births, np.arange(1000) % 2, evidence=False, device="cpu")
    X = bernoullinet.features(model, births)
    with tempfile.TemporaryDirectory() as directory:
        bernoullinet.Store(Path(directory, "models")).publish("m", model)
        with Server(Path(directory, "models"), train=False) as server:
            rows = [measure_request(server, model, X[:row_count]) for row_count in (1, 32, 256)]
    print_table(["rows", "a request", "its check", "share"], rows)


if __name__ == "__main__":
    main()
