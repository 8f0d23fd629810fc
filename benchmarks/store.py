"""The store at its limits, on both backends: a model with 2,000 versions, and a training upload of 1 GiB."""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from bernoullinet import Store, save_model
from common import print_table, time_contenders
from support.jobs import QUICK_REQUEST, Worker, train_reference_model
from support.postgres import Postgres
from support.server import Server, wait_until

VERSIONS = 2000
COLUMNS = 64


def measure_many_versions(scratch, location):
    save_model(train_reference_model(QUICK_REQUEST), scratch / "model")
    store = Store(location)
    for version in range(1, VERSIONS + 1):
        store.backend.write_file(f"many/{version}.safetensors", partial(shutil.copyfile, scratch / "model"))
    with Server(scratch / "models", models=location, train=False) as server:
        calls = {
            "GET /models": partial(server.get, "/models"),
            "GET /models/NAME": partial(server.get, "/models/many"),
            "PUT /models/NAME/live": partial(server.put, "/models/many/live", json={"version": 7}),
        }
        sizes = {name: len(call().raise_for_status().content) for name, call in calls.items()}
        seconds = time_contenders(calls, rounds=3)
    return {name: f"{sizes[name] / 1e3:,.0f} kB in {seconds[name] * 1e3:,.0f} ms" for name in calls}


def measure_large_upload(scratch, location):
    """float32 rows, so that the job's data is as large as the upload."""
    rows = (2**30 - 4096) // (4 * COLUMNS)
    X = np.lib.format.open_memmap(scratch / "rows.npy", "w+", np.float32, (rows, COLUMNS))
    np.random.default_rng(0).random(out=X, dtype=np.float32)
    X[:, -1] = X[:, 0] > 0.5
    del X
    settings = {"model": "large", "label": f"x{COLUMNS}", "epochs": 1, "population": False, "batch_size": 1024}
    server = Server(scratch / "models", models=location, train=False)
    with server, Worker(server, "only"), (scratch / "rows.npy").open("rb") as file:
        start = time.perf_counter()
        response = server.post("/train", data=settings, files={"file": file}, timeout=1200)
        assert response.status_code == 202, response.text
        accepted = time.perf_counter() - start
        job = wait_until(
            lambda: (job := server.get_job(response.json()["id"]))["finished"] and job, timeout=1200, interval=0.5
        )
        assert job["state"] == "succeeded", job["error"]
        ended = time.perf_counter() - start
    assert job["report"]["data"]["rows"] == rows
    return {"a 1 GiB upload": f"accepted in {accepted:.0f} s, trained by {ended:.0f} s"}


def main():
    cases = {"versions": measure_many_versions, "upload": measure_large_upload}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    only = parser.parse_args().only
    results = {"filesystem": {}, "PostgreSQL": {}}
    with Postgres() as postgres:
        for backend, measurements in results.items():
            for name in [only] if only else cases:
                with tempfile.TemporaryDirectory() as scratch:
                    location = postgres.get_url(name) if backend == "PostgreSQL" else f"{scratch}/models"
                    measurements |= cases[name](Path(scratch), location)
    print_table(
        ["", *results],
        [[name, *(measurements[name] for measurements in results.values())] for name in results["filesystem"]],
    )


if __name__ == "__main__":
    main()
