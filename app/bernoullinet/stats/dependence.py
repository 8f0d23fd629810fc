"""Variance corrections for dependent rows.

People born close in time have nearly the same chart, so any other shared trait would look like a chart effect.
For near neighbours in time and within user-defined groups, residual cross-products estimate each column's covariance.
At longer lags that estimate is too noisy, so all columns share one pooled covariance for each lag band.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bernoullinet.stats.arrays import Matrix, Vector
from bernoullinet.stats.groups import TIME_BLOCK_DAYS, GroupIds, assign_time_blocks
from bernoullinet.stats.linalg import RowPairs, sum_pair_products, sum_weighted_squares

NEAR_LAG_DAYS = 1.0
MAX_NEAR_FRACTION = 1 / 512  # cap on a row's near neighbours, as a fraction of all rows; more would add mostly noise
LAG_BAND_RATIO = 3.0  # each band's maximum lag, as a multiple of the previous band's
MAX_LAG_DAYS = 81.0  # the baseline models slower variation


@dataclass(frozen=True)
class Dependence:
    lag_bands: list[list[RowPairs]]  # for birth time and any event time: the near neighbours, then each lag band
    group_pairs: RowPairs | None
    near_group_pairs: RowPairs | None  # already counted among the near neighbours

    @classmethod
    def from_births(cls, births: NDArray[np.float64], groups: GroupIds | None) -> "Dependence":
        times = [births[:, 0]] if np.isnan(births[:, 3]).any() else [births[:, 0], births[:, 3]]
        lag_bands = [_pair_by_lag(days) for days in times]
        if groups is None:
            return cls(lag_bands, None, None)
        blocks = assign_time_blocks(births[:, 0], TIME_BLOCK_DAYS)
        return cls(lag_bands, pair_within_groups(groups), pair_within_groups(groups * len(blocks) + blocks))

    def estimate_excess_variance(self, X: Matrix, residuals: Vector, variances: Vector) -> Vector:
        """Return the non-negative variance that dependence adds to sum(x * residual), for each column x."""
        excess = np.zeros(X.shape[1])
        for bands in self.lag_bands:
            near, *distant = _estimate_pooled_variance(X, residuals, variances, bands)
            near = np.maximum(near, 2 * sum_pair_products(X, residuals, bands[0]))
            excess += np.maximum(near, 0) + np.maximum(np.sum(distant, axis=0), 0)
        if self.group_pairs and self.near_group_pairs:
            near_sum = sum_pair_products(X, residuals, self.near_group_pairs)
            excess += 2 * np.maximum(sum_pair_products(X, residuals, self.group_pairs) - near_sum, 0)
        return excess

    def estimate_model_variance(self, X: Matrix, residuals: Vector, variances: Vector) -> Vector:
        """Return the variance of sum(x * residual) from the pooled covariances only: a quadratic form in x."""
        terms = [term for bands in self.lag_bands for term in _estimate_pooled_variance(X, residuals, variances, bands)]
        return sum_weighted_squares(X, variances) + np.sum(terms, axis=0)


def _estimate_pooled_variance(X: Matrix, residuals: Vector, variances: Vector, bands: list[RowPairs]) -> list[Vector]:
    """Return the variance that each band adds to each column, assuming one logit covariance for all its pairs."""
    ones = np.ones((len(X), 1), np.float32)
    observed = np.array([sum_pair_products(ones, residuals, pairs)[0] for pairs in bands])
    covariances = observed / np.maximum([sum_pair_products(ones, variances, pairs)[0] for pairs in bands], 1)
    covariances -= min(covariances[-1], 0)  # the baseline fit biases all bands down equally; the last shows by how far
    return [
        2 * covariance * sum_pair_products(X, variances, pairs) if covariance > 0 else np.zeros(X.shape[1])
        for covariance, pairs in zip(covariances, bands, strict=True)
    ]


def pair_within_groups(groups: GroupIds) -> RowPairs:
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    return RowPairs(order, np.searchsorted(sorted_groups, sorted_groups), np.arange(len(order)))


def _pair_by_lag(days: Vector) -> list[RowPairs]:
    """Return the pairs of near neighbours, followed by the pairs of each lag band."""
    order = np.argsort(days, kind="stable")
    days = days[order]
    blocks = assign_time_blocks(days, TIME_BLOCK_DAYS)
    index = np.arange(len(days))
    max_lag = NEAR_LAG_DAYS
    max_neighbours = max(MAX_NEAR_FRACTION * len(days), 2)
    while max_lag > TIME_BLOCK_DAYS and np.mean(index - np.searchsorted(days, days - max_lag)) > max_neighbours:
        max_lag /= LAG_BAND_RATIO
    start = np.minimum(np.searchsorted(days, days - max_lag), np.searchsorted(blocks, blocks))
    pairs = [RowPairs(order, start, index)]
    while max_lag * LAG_BAND_RATIO <= MAX_LAG_DAYS * 1.01:
        max_lag *= LAG_BAND_RATIO
        stop = pairs[-1].start
        pairs.append(RowPairs(order, np.minimum(np.searchsorted(days, days - max_lag), stop), stop))
    return pairs
