"""Training, prediction, evaluation and export through every interface, beside pandas and scikit-learn.

Both sides train one network of the same shape, for as many epochs. Explanations are in `explaining.py`.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import orjson
import pandas as pd
import skl2onnx

import bernoullinet
import sklearn_peer
from common import format_ratio, measure_command, print_table, time_contenders
from support.server import BIN_DIRECTORY, Server

SIZES = [(200, 3), (20_000, 40), (500, 2000)]
SETTINGS = {"epochs": sklearn_peer.EPOCHS, "hidden_dims": "64,32", "batch_size": 32, "population": False}
FLAGS = [
    "--label",
    "y",
    "--epochs",
    str(sklearn_peer.EPOCHS),
    "--hidden-dims=64,32",
    "--batch-size=32",
    "--no-population",
]
JSON = {"Content-Type": "application/json"}
PEER_SCRIPT = Path(sklearn_peer.__file__)


def post_and_wait(server, path, **request):
    """Send a request, and wait for the job that it may start."""
    response = server.post(path, **request).raise_for_status()
    job = response.json() if response.status_code == 202 else {"state": "succeeded"}
    while job["state"] != "succeeded":
        assert job["state"] in ("queued", "running"), job
        time.sleep(0.004)
        job = server.get_job(job["id"])


def make_dataset(rows, width):
    X = np.random.default_rng(0).normal(size=(rows, width)).round(4)
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)


def build_commands(action, file, *flags):
    """Our command's words, and the peer's."""
    ours = [
        BIN_DIRECTORY / "bernoullinet",
        action,
        file,
        "--model",
        file.stem,
        "--models",
        file.with_name("saved"),
        *flags,
    ]
    return ours, [sys.executable, PEER_SCRIPT, action, file, file.with_suffix(".joblib")]


def build_cases(file, ours, peer, X, y):
    """Each case's name, with our run and the peer's. `file` is written here, and its name is the model's."""
    frame = pd.DataFrame(X, columns=[f"x{k + 1}" for k in range(X.shape[1])])
    labelled = frame.assign(y=y)
    labelled.to_csv(file, index=False)
    model = bernoullinet.train(labelled, label="y", **SETTINGS)
    fitted = sklearn_peer.fit(X, y)
    plain = {"model": file.stem, "features": X}

    def send(server, path, fields):
        body = orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY)
        return partial(post_and_wait, server, path, content=body, headers=JSON)

    def as_json(path, fields):
        return send(ours, path, fields), send(peer, path, fields)

    def upload(path, accept="application/json", **fields):
        form = httpx.Request("POST", path, data={"model": file.stem} | fields, files={"file": file.read_bytes()})
        headers = {"Accept": accept, "Content-Type": form.headers["Content-Type"]}
        request = partial(post_and_wait, content=form.read(), headers=headers)
        return partial(request, ours, path), partial(request, peer, f"{path}-file")

    def bind_commands(action, *flags):
        return [partial(measure_command, *argv) for argv in build_commands(action, file, *flags)]

    tensor = {"inputs": [{"name": "x", "shape": X.shape, "datatype": "FP32", "data": X.ravel()}]}
    return {
        "train, library": (partial(bernoullinet.train, frame, y, **SETTINGS), partial(sklearn_peer.fit, frame, y)),
        "train, JSON": as_json("/train", plain | SETTINGS | {"labels": y}),
        "train, upload": upload("/train", label="y", **SETTINGS),
        "train, command": bind_commands("train", *FLAGS),
        "predict, library": (
            partial(bernoullinet.predict, model, frame),
            partial(sklearn_peer.predict_probabilities, fitted, frame),
        ),
        "predict, JSON": as_json("/predict", plain),
        "predict, records": as_json("/predict", plain | {"features": frame.to_dict("records")}),
        "predict, V2": (send(ours, f"/v2/models/{file.stem}/infer", tensor), send(peer, "/predict", plain)),
        "predict, upload": upload("/predict", "text/csv"),
        "predict, command": bind_commands("predict"),
        "evaluate, library": (
            partial(bernoullinet.evaluate, model, labelled),
            partial(sklearn_peer.evaluate, fitted, labelled),
        ),
        "evaluate, upload": upload("/evaluate"),
        "evaluate, command": bind_commands("evaluate"),
        "export, library": (
            partial(bernoullinet.to_onnx, model),
            partial(skl2onnx.to_onnx, fitted, X[:1].astype("f4")),
        ),
    }


def measure_first_run(file):
    ours, peer_result = build_commands("train", file, *FLAGS)
    with tempfile.TemporaryDirectory() as empty:
        seconds, _ = measure_command("env", f"NUMBA_CACHE_DIR={empty}", *ours)
    ratio = format_ratio(measure_command(*peer_result)[0] / seconds)
    print(f"The very first `train` command also compiles its kernels, and takes {seconds:.0f} s: {ratio}.")


def main(directory):
    ratios = {}
    uvicorn = (BIN_DIRECTORY / "uvicorn", "sklearn_peer:app", "--app-dir", PEER_SCRIPT.parent)
    with Server(directory / "models") as ours, Server(directory / "unused", command=uvicorn) as peer:
        for rows, width in SIZES:
            for name, runs in build_cases(directory / f"m{rows}.csv", ours, peer, *make_dataset(rows, width)).items():
                is_first_size = (rows, width) == SIZES[0]  # the shortest runs, which also fill the caches
                rounds, warm_up = (1, is_first_size) if name.endswith("command") else (7 if is_first_size else 3, True)
                seconds = time_contenders(dict(enumerate(runs)), rounds, min_seconds=0.05, warm_up=warm_up)
                ratios.setdefault(name, []).append(format_ratio(seconds[1] / seconds[0]))
    header = ["over pandas and scikit-learn", *(f"{rows:,} x {width:,}" for rows, width in SIZES)]
    print_table(header, [[name, *row] for name, row in ratios.items()])
    measure_first_run(directory / f"m{SIZES[0][0]}.csv")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
