"""Feature standardization for the evidence tests, independent of the model's own scaling."""

from collections.abc import Sequence

import numpy as np

from bernoullinet.stats.arrays import Indices, Matrix, Vector, iter_row_slices

WINSOR_FRACTION = 0.005  # clipped in each tail, so that a few outliers cannot decide a test
BLOCK_COLUMNS = 64


class StandardizedFeatures:
    """Binary features are centred. Other features are winsorized, centred and scaled to unit standard deviation."""

    def __init__(self, names: Sequence[str], values: Matrix, origin: Vector, rows: Indices) -> None:
        """The features are `origin + values[rows]`, as in a Dataset."""
        self.names, self._values, self._rows = names, values, rows
        width = len(names)
        self.is_binary = np.ones(width, bool)
        one_counts, valid_counts = np.zeros((2, width))
        zero = (0 - origin).astype(np.float32)
        one = (1 - origin).astype(np.float32)
        for block in iter_row_slices(values, len(rows)):
            chunk = values[rows[block]]
            is_one = chunk == one
            is_valid = (chunk == zero) | is_one
            self.is_binary &= np.all(is_valid | np.isnan(chunk), axis=0)
            one_counts += is_one.sum(axis=0, dtype=np.int32)
            valid_counts += is_valid.sum(axis=0, dtype=np.int32)
        low, high = zero.copy(), one.copy()
        centre = (zero + one_counts / np.maximum(valid_counts, 1)).astype(np.float32)
        scale = np.ones(width, np.float32)
        continuous = np.flatnonzero(~self.is_binary)
        for start in range(0, len(continuous), BLOCK_COLUMNS):
            columns = continuous[start : start + BLOCK_COLUMNS]
            for column, x in zip(columns, values[rows[:, None], columns].T, strict=True):
                low[column], high[column], centre[column], scale[column] = _fit_winsorized_scaling(x)
        self._low, self._high, self._centre, self._scale = low, high, centre, scale

    def to_matrix(self) -> Matrix:
        """Return a new standardized matrix [rows x features], with missing values imputed by the mean."""
        X = np.empty((len(self._rows), len(self.names)), np.float32)
        for block in iter_row_slices(X):
            chunk = X[block]
            np.maximum(self._values[self._rows[block]], self._low, out=chunk)  # four times as fast as np.clip
            np.minimum(chunk, self._high, out=chunk)
            chunk -= self._centre
            chunk *= self._scale
            chunk[np.isnan(chunk)] = 0
        return X

    def compute_exposure(self, names: Sequence[str]) -> tuple[Vector, bool]:
        """Return `names` as one column, and whether it is binary: their OR if all are, else their standardized sum."""
        columns = [self.names.index(name) for name in dict.fromkeys(names)]
        values = self._values[self._rows[:, None], columns]
        if self.is_binary[columns].all():
            return (values == self._high[columns]).any(axis=1).astype(np.float64), True
        centred = np.clip(values, self._low[columns], self._high[columns]) - self._centre[columns]
        total = np.nan_to_num(centred).astype(np.float64).sum(axis=1)
        return total / (total.std() or 1), False


def _fit_winsorized_scaling(values: Matrix) -> tuple[float, float, float, float]:
    """Return the lower and upper clip bounds, then the mean and reciprocal standard deviation after clipping."""
    observed = np.sort(values[~np.isnan(values)]).astype(np.float64)
    tail_count = int(WINSOR_FRACTION * len(observed))
    low, high = observed[tail_count], observed[-1 - tail_count]
    observed = observed.clip(low, high)
    std = observed.std()
    return low, high, observed.mean(), 1 / std if std > 1e-30 else 0.0
