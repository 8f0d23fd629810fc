"""The article's example: 8 random features, with a positive label where x1 + x4 > 1.

`python -m bernoullinet.example` writes the model that the repository ships.
"""

import sys
from pathlib import Path

import numpy as np

from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.store.model_file import save_model
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.pipeline import train_model

SETTINGS = TrainSettings(
    hidden_dims=(16, 9), optimizer="sgd", lr=0.05, epochs=100, l1=0, l2=0, early_stopping=False, validation_fraction=0
)


def write_example(path: Path) -> None:
    X = np.random.RandomState(42).rand(8, 500).T
    dataset = build_dataset(wrap_matrix(X), SETTINGS, labels=(X[:, 0] + X[:, 3] > 1).astype(int))
    path.parent.mkdir(parents=True, exist_ok=True)
    model = train_model(dataset, SETTINGS, device="cpu")
    del model.report["evidence"]  # keeps the verdict fields out of the example's responses
    save_model(model, path)


if __name__ == "__main__":
    write_example(Path(sys.argv[1] if sys.argv[1:] else "models/example/1.safetensors"))
