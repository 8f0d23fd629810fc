"""Small trained models of each input type, and generators of matching rows."""

import json
from functools import cache

import numpy as np

import bernoullinet
from bernoullinet.store import model_file
from bernoullinet.store.files import read_arrays, write_arrays

QUICK_SETTINGS = {"hidden_dims": [6], "epochs": 15, "lr": 0.02, "device": "cpu"}


def make_numeric_rows(row_count, seed=0):
    return np.random.default_rng(seed).random((row_count, 8))


def make_julian_day_rows(row_count, seed=0):
    """Return rows whose first column is Julian days in a 2-day range, which float32 rounds to multiples of 0.25."""
    return np.random.default_rng(seed).random((row_count, 3)) * [2, 1, 1] + [2_451_545, 0, 0]


def make_records(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"age": rng.uniform(20, 80), "sun": rng.uniform(0, 360), "town": str(rng.choice(["Lyon", "Köln", "Gent"]))}
        for _ in range(row_count)
    ]


def make_birth_records(row_count, seed=0):
    rng = np.random.default_rng(seed)
    timestamps = np.datetime64("1950-01-01T00:00:00") + rng.integers(0, 10**9, row_count)
    return [{"utc": f"{utc}Z", "latitude": rng.uniform(40, 55), "longitude": rng.uniform(-5, 20)} for utc in timestamps]


@cache
def train_cached_model(input_type):
    if input_type == "numbers":
        X = make_numeric_rows(400)
        return bernoullinet.train(X, X[:, 0] + X[:, 3] > 1, **QUICK_SETTINGS)
    if input_type == "days":
        X = make_julian_day_rows(300)
        return bernoullinet.train(X, np.where(X[:, 0] % 1 + X[:, 1] > 1, 2, 1), missing="fill", **QUICK_SETTINGS)
    if input_type == "records":
        rows = make_records(300)
        labels = ["sí" if row["age"] > 50 or row["town"] == "Köln" else "no" for row in rows]
        return bernoullinet.train(rows, labels, angles=["sun"], **QUICK_SETTINGS)
    return bernoullinet.train(
        make_birth_records(300), np.arange(300) % 2, feature_groups=["longitudes"], **QUICK_SETTINGS
    )


def save_mutated_model(model, path, mutate):
    """Save `model` to `path` after `mutate(description, arrays)`, with a valid checksum."""
    bernoullinet.save_model(model, path)
    arrays, metadata = read_arrays(path)
    description, arrays = json.loads(metadata["model"]), {name: array.copy() for name, array in arrays.items()}
    mutate(description, arrays)
    text = json.dumps(description)
    write_arrays(path, arrays, metadata | {"model": text, "sha256": model_file._compute_checksum(text, arrays)})
    return path
