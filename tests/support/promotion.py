"""Simulated retrainings, for the promotion tests and benchmark."""

from unittest.mock import patch

import numpy as np

import bernoullinet
from bernoullinet.stats.metrics import compute_auc
from bernoullinet.store.promotion import decide_promotion
from bernoullinet.training import preparation
from bernoullinet.training.scaling import scale_dataset

ROW_COUNT = 3000
COEFFICIENTS = np.array([1.3, 1.0, -0.8, 0.6, 1.08, 0, 0, 0])  # without the fifth input, the AUC is 0.05 lower
DRIFTED_COEFFICIENTS = np.array([1.3, 0, -0.8, 0, 0, 1.2, 0, 0])
SCENARIOS = {  # whether each should go live
    "sound, on new rows": True,
    "sound, on the same rows shuffled": True,
    "sound, on drifted rows": True,
    "lost an input, on new rows": False,
    "lost an input, on the same rows shuffled": False,
    "flipped labels": False,
}


def make_rows(rng, row_count=ROW_COUNT, coefficients=COEFFICIENTS):
    X = rng.normal(size=(row_count, len(coefficients)))
    return X, (X @ coefficients + rng.logistic(size=row_count) > 0).astype(int)


def train_without_input(X, y, **settings):
    """Return a model that was trained and tested without its fifth input. Its test rows keep the true values."""

    def scale_and_mask(*args, **kwargs):
        scaled = scale_dataset(*args, **kwargs)
        scaled[:, 4] = 0
        return scaled

    with patch.object(preparation, "scale_dataset", scale_and_mask):
        return bernoullinet.train(X, y, **settings)


def simulate_promotions(seed, population=False):
    """Return, for each of SCENARIOS, whether the new version went live and its AUC minus the live version's."""
    rng = np.random.default_rng(seed)
    settings = {"population": population, "hidden_dims": [8], "device": "cpu", "seed": seed}
    (X, y), (new_X, new_y), order = make_rows(rng), make_rows(rng), rng.permutation(ROW_COUNT)
    live = bernoullinet.train(X, y, **settings)
    settings["seed"] += 10_000
    successors = [
        bernoullinet.train(new_X, new_y, **settings),
        bernoullinet.train(X[order], y[order], **settings),
        bernoullinet.train(*make_rows(rng, coefficients=DRIFTED_COEFFICIENTS), **settings),
        train_without_input(new_X, new_y, **settings),
        train_without_input(X[order], y[order], **settings),
        bernoullinet.train(new_X, 1 - new_y, **settings),
    ]
    results = {}
    for scenario, model in zip(SCENARIOS, successors, strict=True):
        X, y = make_rows(rng, 10_000, DRIFTED_COEFFICIENTS if "drifted" in scenario else COEFFICIENTS)
        masked_X = X * (np.arange(X.shape[1]) != 4) if "lost" in scenario else X
        auc_change = compute_auc(model.predict_probability(masked_X), y) - compute_auc(live.predict_probability(X), y)
        results[scenario] = decide_promotion(model, live).activate, auc_change
    return results
