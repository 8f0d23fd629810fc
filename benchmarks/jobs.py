"""From POST /train to the first prediction on a warm server, beside scikit-learn's `fit` alone; and idle memory."""

import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from sklearn.neural_network import MLPClassifier

from common import format_ratio, print_table, time_contenders
from support.postgres import Postgres
from support.server import Server

PLAIN = {"optimizer": "sgd", "lr": 0.05, "l1": 0, "l2": 0, "early_stopping": False, "validation_fraction": 0}
CASES = {  # rows, features, hidden layers, epochs
    "500 rows of 8": (500, 8, [16, 9], 100),
    "50,000 rows of 40": (50_000, 40, [64, 32], 5),
}


def train_and_predict(server, body, row):
    job = server.post("/train", content=body, headers={"Content-Type": "application/json"}).raise_for_status().json()
    while job["state"] in ("queued", "running"):
        time.sleep(0.003)
        job = server.get_job(job["id"])
    assert server.predict(model=job["model"], features=[row])["version"] == job["version"]


def time_case(servers, rows, features, hidden_dims, epochs):
    """For each server, and then for scikit-learn."""
    X = np.random.default_rng(0).random((rows, features))
    y = (X[:, 0] + X[:, 3] > 1).astype(int)
    request = {"model": f"m{rows}", "features": X.tolist(), "labels": y.tolist(), "test_fraction": 0}
    body = json.dumps(request | PLAIN | {"hidden_dims": hidden_dims, "epochs": epochs}).encode()
    settings = {"batch_size": 32, "learning_rate_init": 0.05, "max_iter": epochs, "n_iter_no_change": epochs}
    runs = {server: partial(train_and_predict, server, body, X[0].tolist()) for server in servers}
    runs["fit"] = lambda: MLPClassifier(hidden_dims, solver="sgd", momentum=0, **settings).fit(X, y)
    return list(time_contenders(runs, rounds=5, pause=0.1).values())


def main():
    warnings.simplefilter("ignore")
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Postgres() as postgres,
        Server(Path(scratch, "models")) as on_filesystem,
        Server(Path(scratch, "unused"), models=postgres.get_url()) as on_postgres,
    ):
        for name, case in CASES.items():
            durations = time_case((on_filesystem, on_postgres), *case)
            rows.append(
                [
                    name,
                    *(f"{duration * 1e3:,.0f}" for duration in durations),
                    format_ratio(durations[-1] / durations[0]),
                ]
            )
        time.sleep(0.3)
        memory = psutil.Process(on_filesystem.process.pid).memory_info().rss
    print_table(["milliseconds", "BernoulliNet", "on PostgreSQL", "scikit-learn's `fit`", "ratio"], rows)
    print(f"Afterwards the server holds {memory / 1e6:.0f} MB, without its worker.")


if __name__ == "__main__":
    main()
