"""Explanations beside Captum's DeepLift, and the memory that `evaluate` takes beside scoring.

python benchmarks/explaining.py

Captum gets the same layers and the same typical row, with the input stage's result ready made, so it has less to do.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import create_peer_environment, format_ratio, measure_command, print_table, time_contenders

ROW_COUNTS = (1, 1024, 20_000)


def run_captum(directory):
    """Runs in the peer's environment. Saves its seconds for each count of rows, and its shares for the most."""
    import torch
    from captum.attr import DeepLift

    arrays = np.load(directory / "network.npz")
    layers = []
    for k in range(int(arrays["depth"])):
        linear = torch.nn.Linear(*arrays[f"W{k}"].shape[::-1])
        linear.load_state_dict({"weight": torch.tensor(arrays[f"W{k}"]), "bias": torch.tensor(arrays[f"b{k}"][:, 0])})
        layers += [linear, torch.nn.ReLU()]
    method = DeepLift(torch.nn.Sequential(*layers[:-1]))
    H, typical = torch.tensor(arrays["H"], requires_grad=True), torch.tensor(arrays["typical"])
    runs = {count: lambda count=count: method.attribute(H[:count], typical) for count in ROW_COUNTS}
    np.savez(
        directory / "peer.npz",
        seconds=list(time_contenders(runs, 5, min_seconds=0.05).values()),
        shares=runs[ROW_COUNTS[-1]]().detach(),
    )


def benchmark_explanations(directory):
    import bernoullinet
    from bernoullinet.network.formulas import split_layers
    from bernoullinet.network.predictor import build_scaling, scale_features

    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROW_COUNTS[-1], 40))
    model = bernoullinet.train(X[:4000], (X[:, 0] * X[:, 1] + abs(X[:, 2]) + rng.logistic(size=len(X)) > 1)[:4000])
    scaling = build_scaling(40, model.scaling.mean, model.scaling.scale)
    H, typical = (scale_features(rows, scaling, encoding=model.piecewise)[0] for rows in (X, model.scaling.mean[None]))
    W, b = split_layers(model.theta, model.widths)
    weights = {f"{name}{k}": part for name, parts in (("W", W), ("b", b)) for k, part in enumerate(parts)}
    np.savez(directory / "network.npz", H=H, typical=typical, depth=len(W), **weights)
    python = create_peer_environment("captum", "torch==2.13.0", "captum") / "python"
    subprocess.run([python, "-W", "ignore", __file__, directory], check=True)
    peer = np.load(directory / "peer.npz")

    runs = {count: lambda count=count: bernoullinet.predict(model, X[:count], explain=True) for count in ROW_COUNTS}
    ratios = peer["seconds"] / np.array(list(time_contenders(runs, 5, min_seconds=0.05).values()))
    by_input = peer["shares"] @ (model.piecewise.feature[:, None] == np.arange(40))
    difference = abs(runs[ROW_COUNTS[-1]]().explanations.effects - by_input).max()
    print_table(
        ["`explain`, rows", *(f"{count:,}" for count in ROW_COUNTS)],
        [["over Captum's DeepLift", *map(format_ratio, ratios)]],
    )
    print(f"Our effects and Captum's differ by at most {difference:.0e}.", end=" ")
    return model


def benchmark_evaluation(directory, model):
    import pyarrow as pa
    from pyarrow import csv

    import bernoullinet
    from support.server import BIN_DIRECTORY

    X = np.random.default_rng(1).normal(size=(40, 1_000_000)).round(3)
    csv.write_csv(pa.table({f"x{k + 1}": x for k, x in enumerate(X)} | {"label": X[2] > 0}), directory / "rows.csv")
    bernoullinet.Store(directory / "models").publish("m", model)
    costs = []
    for command in ("predict", "evaluate"):
        argv = [
            BIN_DIRECTORY / "bernoullinet",
            command,
            directory / "rows.csv",
            "--model",
            "m",
            "--models",
            directory / "models",
        ]
        seconds, megabytes = measure_command(*argv)
        costs.append(f"`bernoullinet {command}` takes {seconds:.1f} s and {megabytes:.0f} MB")
    print(f"On a CSV file of a million rows of 40, {', and '.join(costs)}.")


if __name__ == "__main__":
    if sys.argv[1:]:
        run_captum(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            benchmark_evaluation(Path(scratch), benchmark_explanations(Path(scratch)))
