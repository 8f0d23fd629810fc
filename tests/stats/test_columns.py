"""The compiled column statistics, against NumPy."""

import numpy as np
import pytest

from bernoullinet.stats.columns import BLOCK_ROWS, find_extremes, sum_powers

SHAPES = [(1, 3), (4, 3), (300, 37), (2 * BLOCK_ROWS + 2, 4)]


def make_values(shape):
    """Return a Fortran-ordered matrix with an ascending column, an empty column, ties and missing values."""
    rng = np.random.default_rng(0)
    values = np.where(rng.random(shape) < 0.2, np.nan, rng.normal(size=shape).round(1))
    values[:, 0], values[:, 1] = np.arange(len(values)), np.nan
    return np.asfortranarray(values, np.float32)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("length", [1, 5])
def test_extremes_match_sorting(shape, length):
    values = make_values(shape)
    low, high, counts = find_extremes(values, length)
    padded = np.pad(values, ((0, length), (0, 0)), constant_values=np.nan)
    for actual, sign in ((low, 1), (high, -1)):
        expected = np.nan_to_num(np.sort(sign * padded, axis=0)[:length], nan=np.inf)
        np.testing.assert_array_equal(sign * actual, expected)
    np.testing.assert_array_equal(counts, np.isfinite(values).sum(axis=0))


@pytest.mark.parametrize("shape", SHAPES)
def test_power_sums_skip_missing_values(shape):
    values, rows, centre = make_values(shape), np.arange(1, shape[0], dtype=np.int32), np.arange(shape[1]) / 3
    deviations = values[rows] - centre
    expected = [np.sum(deviations**power, axis=0, where=~np.isnan(deviations)) for power in (0, 1, 2, 4)]
    np.testing.assert_allclose(sum_powers(values, rows, centre), expected, rtol=1e-10, atol=1e-9)
