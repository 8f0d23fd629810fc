"""A search of 24 settings over 5 folds, beside scikit-learn's GridSearchCV with MLPClassifier on the same cores.

    python benchmarks/search.py [FILE LABEL]

Each tool chooses and refits on the same rows, and is scored on the same held-out ones. scikit-learn gets its own
batch size and early stopping, which is its fastest usual form.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bernoullinet.births.user_files import read_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.pipeline import train_model, validate_training
from common import ROOT, format_ratio, print_table, time_contenders

FEATURES = ROOT.parent / "shared/data/gauquelin/champions-features.csv"
GRID = {"hidden_dims": [(16,), (16, 9), (32, 16), (64, 32)], "lr": [0.001, 0.003, 0.01], "l2": [1e-5, 1e-3]}
PEER_BATCH = 200  # MLPClassifier's default; its alpha is l2 times the batch size


def main(path=FEATURES, label="champion"):
    settings = TrainSettings(label=label, search=GRID, folds=5, population=False)  # the test rows stay unseen
    with Path(path).open("rb") as file:
        dataset = build_dataset(read_table(file, settings, name=Path(path).name), settings)
    X, y, split = dataset.values + dataset.origin, dataset.y, validate_training(dataset, settings)
    rows, losses = split.non_test, {}
    grid = {
        "mlpclassifier__hidden_layer_sizes": GRID["hidden_dims"],
        "mlpclassifier__learning_rate_init": GRID["lr"],
        "mlpclassifier__alpha": [l2 * PEER_BATCH for l2 in GRID["l2"]],
    }

    def run_ours():
        losses["ours"] = log_loss(
            y[split.test], train_model(dataset, settings, device="cpu").compute_probabilities(X[split.test])
        )

    def run_peer(grid=grid):
        network = make_pipeline(StandardScaler(), MLPClassifier(early_stopping=True, random_state=0))
        search = GridSearchCV(network, grid, scoring="neg_log_loss", cv=5, n_jobs=-1)
        search.fit(X[rows].astype(np.float32), y[rows])
        losses["peer"] = log_loss(y[split.test], search.predict_proba(X[split.test].astype(np.float32)))

    run_ours()
    run_peer({name: values[:1] for name, values in grid.items()})  # starts its worker processes
    seconds = time_contenders({"ours": run_ours, "peer": run_peer}, rounds=1, pause=0.2, warm_up=False)
    cells = [f"{seconds[name]:.1f} s, log-loss {losses[name]:.3f}" for name in seconds]
    row = [f"{len(y):,} rows of {X.shape[1]}", *cells, format_ratio(seconds["peer"] / seconds["ours"])]
    print_table(["24 settings, 5 folds", "BernoulliNet", "`GridSearchCV`", "ratio"], [row])


if __name__ == "__main__":
    main(*sys.argv[1:])
