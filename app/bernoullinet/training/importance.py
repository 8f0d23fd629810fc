"""Permutation importance: the increase in held-out log-loss when a feature is shuffled."""

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices
from bernoullinet.network.formulas import count_parameters, cross_entropy, forward, split_layers
from bernoullinet.network.predictor import Predictor, build_scaling, scale_features
from bernoullinet.reports.training import FeatureImportance, Importance
from bernoullinet.stats.arrays import Indices, Matrix, Vector
from bernoullinet.training.ensemble import TrainingData
from bernoullinet.training.fitting import FitResult

MAX_FEATURES = 50
MIN_ROWS, MAX_ROWS = 32, 5000
MAX_ESTIMATE_VALUES = 2**20  # first-layer input values; bounds the memory of the estimate
BATCH_ROWS = 2048  # with few rows, several columns are batched into one pass through the later layers
BUDGET_FRACTION = 0.1  # the budget of one pass, as a fraction of training's forward-pass multiply-adds
BASE_BUDGET = 1.5e7  # multiply-adds that are always allowed, since their time is negligible
UNIT_COST = 40  # multiply-adds to update one first-layer unit


def compute_importance(
    data: TrainingData, fit: FitResult, names: tuple[str, ...], test_rows: RowIndices, seed: int
) -> Importance | None:
    """Rank the features. Beyond `MAX_FEATURES`, an estimate selects the top ones, and only those are measured."""
    if not len(test_rows):
        return None
    permuter = _Permuter(data, fit)
    rows = np.random.default_rng([seed, 3]).choice(test_rows, min(MAX_ROWS, len(test_rows)), replace=False)
    columns = np.arange(len(names))
    if len(names) > MAX_FEATURES:
        columns = np.argsort(-permuter.estimate_losses(rows), kind="stable")[:MAX_FEATURES]
    rows = permuter.limit_rows(rows, columns)
    mean, error = (part.round(6).tolist() for part in permuter.measure_increases(rows, columns))
    ranked = sorted(zip(columns.tolist(), mean, error, strict=True), key=lambda entry: -entry[1])
    entries: list[FeatureImportance] = [
        {"name": names[k], "loss_increase": increase, "standard_error": stderr} for k, increase, stderr in ranked
    ]
    return {"rows": len(rows), "features": entries}


class _Permuter:
    """Measures the loss with one feature permuted, by updating the first layer's Z and rerunning only later layers.

    The rows are in random order, so a cyclic shift by one row is a random permutation.
    """

    def __init__(self, data: TrainingData, fit: FitResult) -> None:
        self._data = data
        self._dims, theta, self._piecewise = fit.holdout_network
        self._layers = split_layers(theta, self._dims)
        self._W, self._b = (part[0] for part in self._layers)
        self._features = self._piecewise.feature if self._piecewise else np.arange(data.X.shape[1])  # by input
        later_theta = theta[count_parameters(self._dims[:2]) :]
        self._later_layers = Predictor(self._dims[1:], later_theta, device=data.device) if len(later_theta) else None
        trained_rows = int(fit.trainer.epochs_run.sum()) * len(fit.trainer.task.members[0].rows)
        self._budget = BASE_BUDGET + BUDGET_FRACTION * trained_rows * count_parameters(fit.trainer.task.dims)

    def estimate_losses(self, rows: RowIndices) -> Vector:
        """Return the loss with each feature permuted, from one backward pass: the logit is taken to be linear in it."""
        row_limit = min(self._budget / (2 * count_parameters(self._dims)), MAX_ESTIMATE_VALUES / self._dims[0])
        rows = rows[: max(int(row_limit), MIN_ROWS)]
        inputs, (W, b) = self._encode_rows(rows).T, self._layers
        with np.errstate(all="ignore"):
            z, H = forward(W, b, inputs)
            gradient = np.ones_like(z)
            for W_l, H_l in zip(W[:0:-1], H[:0:-1], strict=True):
                gradient = (W_l.T @ gradient) * (H_l > 0)
            input_changes = (W[0].T @ gradient) * (np.roll(inputs, 1, axis=1) - inputs)
            cells = self._features[:, None] * np.intp(len(rows)) + np.arange(len(rows))
            changes = np.bincount(cells.ravel(), input_changes.ravel(), self._data.X.shape[1] * len(rows))
            z = z + changes.astype(np.float32).reshape(-1, len(rows))
            return cross_entropy(z, self._data.y[rows]).mean(axis=1, dtype=np.float64)

    def limit_rows(self, rows: RowIndices, columns: Indices) -> RowIndices:
        values = self._data.X[rows[:MIN_ROWS]][:, columns]
        changed_count = np.count_nonzero(values != np.roll(values, 1, axis=0)) / MIN_ROWS + 1
        row_cost = self._W.size + changed_count * (count_parameters(self._dims[1:]) + UNIT_COST * (self._dims[1] + 32))
        return rows[: max(int(self._budget / row_cost), MIN_ROWS)]

    def measure_increases(self, rows: RowIndices, columns: Indices) -> tuple[Vector, Vector]:
        """Return the mean loss increase for each of `columns`, and its standard error."""
        inputs, y = self._encode_rows(rows), self._data.y[rows]
        Z = inputs @ self._W.T + self._b.T
        base_losses, previous_rows = self._compute_losses(Z.copy(), y), np.arange(len(rows)) - 1

        def permute_column(column: int) -> tuple[Indices, Matrix]:
            """Return the rows that permuting `column` changes (few, for a one-hot feature) and their new Z."""
            (input_indices,) = (self._features == column).nonzero()
            values = inputs.take(input_indices, axis=1)
            change = values.take(previous_rows, axis=0) - values
            (changed_rows,) = change.any(axis=1).nonzero()
            return changed_rows, Z[changed_rows] + np.dot(change[changed_rows], self._W.take(input_indices, axis=1).T)

        total, squares = np.zeros((2, len(columns)))
        step = BATCH_ROWS // len(rows) + 1
        for start in range(0, len(columns), step):
            self._data.monitor.check_cancelled()
            changed_rows, Z_permuted = zip(*map(permute_column, columns[start : start + step].tolist()), strict=True)
            column_indices = np.repeat(np.arange(start, start + len(changed_rows)), list(map(len, changed_rows)))
            batch_rows = np.concatenate(changed_rows)
            losses = self._compute_losses(np.concatenate(Z_permuted), y[batch_rows])
            increase = np.nan_to_num(losses - base_losses[batch_rows])
            total += np.bincount(column_indices, increase, len(columns))
            squares += np.bincount(column_indices, increase**2, len(columns))
        mean = total / len(rows)
        return mean, np.sqrt(np.maximum(squares / len(rows) - mean**2, 0) / max(len(rows) - 1, 1))

    def _encode_rows(self, rows: RowIndices) -> Matrix:
        return scale_features(self._data.X[rows], build_scaling(self._data.X.shape[1]), encoding=self._piecewise)[0]

    def _compute_losses(self, Z: Matrix, y: NDArray[np.float32]) -> Vector:
        z = self._later_layers(np.maximum(Z, 0, out=Z), probabilities=False)[0] if self._later_layers else Z[:, 0]
        return cross_entropy(z.astype(np.float64), y)
