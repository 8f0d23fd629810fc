"""Distills an ensemble of teacher networks into one student network."""

from dataclasses import replace

import numpy as np

from bernoullinet.network.formulas import sigmoid
from bernoullinet.network.task import MemberConfig
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.stats.arrays import Indices, Matrix, iter_row_slices
from bernoullinet.training.ensemble import Network, TrainingData

MIN_EPOCHS, MAX_EPOCHS = 5, 14
ROW_BUDGET = 500_000  # rows x epochs, between those limits
LR_FACTOR = 2 / 3  # the student's learning rate, relative to the teachers'
SWAP_PROBABILITY = 0.15  # per input of a synthetic row
SYNTHETIC_ROWS = 8000  # raised to 2 x the real row count, and capped at 16 x
MAX_ROWS, MAX_VALUES = 150_000, 2**23  # limits on the real rows and, separately, on the synthetic rows


def distill_ensemble(
    data: TrainingData, input_indices: Indices, teachers: list[Network], settings: NetworkSettings
) -> Network:
    """Train a student, initialized from a teacher of the last architecture, to match the teachers' mean logit.

    `input_indices` [features] maps each feature to the input column that it encodes.
    """
    if len(teachers) == 1:
        return teachers[0]
    X = _build_distillation_set(data, input_indices, np.random.default_rng([settings.seed, 6]))
    rows = np.arange(len(X), dtype=np.int32)
    soft_labels = sigmoid(replace(data, X=X).compute_logits(teachers, rows))
    largest = [teacher for teacher in teachers if teacher.piecewise is teachers[-1].piecewise]
    initial = largest[len(largest) // 2]
    epochs = min(max(round(ROW_BUDGET / len(rows)), MIN_EPOCHS), MAX_EPOCHS, settings.epochs)
    lr = LR_FACTOR * settings.resolve_lr()
    student = MemberConfig(soft_labels, rows, lr, settings.seed, l2=0.01 / len(rows), epochs=epochs)
    settings = settings.model_copy(update={"hidden_dims": initial.dims[1:-1]})
    data = replace(data, X=X, y=soft_labels, weights=None, piecewise=initial.piecewise)
    return data.fit_networks(settings, [student], "distilling", initial.theta[None])[0]


def _build_distillation_set(data: TrainingData, input_indices: Indices, rng: np.random.Generator) -> Matrix:
    """Return real rows, then synthetic ones that mix inputs of several rows to sample the teachers between them."""
    row_count, width = data.X.shape
    max_rows = min(MAX_ROWS, max(MAX_VALUES // width, SYNTHETIC_ROWS))
    real_rows = rng.permutation(row_count)[:max_rows]
    synthetic_count = min(max(2 * row_count, min(SYNTHETIC_ROWS, 16 * row_count)), max_rows)
    X_distill = data.X[np.concatenate([real_rows, rng.integers(row_count, size=synthetic_count)])]
    synthetic = X_distill[len(real_rows) :]
    for block in iter_row_slices(synthetic):
        data.monitor.check_cancelled()
        X_block = synthetic[block]
        shape = (len(X_block), input_indices[-1] + 1)
        swap_indices = np.flatnonzero((rng.random(shape, np.float32) < SWAP_PROBABILITY)[:, input_indices])
        row, feature = np.divmod(swap_indices, width)
        source_rows = rng.integers(row_count, size=shape, dtype=np.int32)
        X_block[row, feature] = data.X[source_rows[row, input_indices[feature]], feature]
    return X_distill
