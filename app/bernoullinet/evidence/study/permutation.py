"""Permutes clock times within strata of births that are similar in era, season and place.

Each birth is evaluated at the time of every birth in its stratum. Hoeffding's formula then gives the exact mean and
variance of a count over all permutations, so no sampling is needed.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.groups import group_births
from bernoullinet.evidence.design import DAYS_PER_YEAR, to_local_mean_time
from bernoullinet.evidence.overall import round_significant
from bernoullinet.evidence.screening import MIN_FEATURE_INFORMATION
from bernoullinet.evidence.study.permuted_positions import PermutedPositions
from bernoullinet.settings.births import BODIES, Recipe
from bernoullinet.stats.arrays import Indices
from bernoullinet.stats.groups import GroupIds
from bernoullinet.stats.metrics import compute_normal_tail
from bernoullinet.tables.table import CancellationCheck

MIN_STRATUM_SIZE = 24  # the maximum is 2 * MIN_STRATUM_SIZE - 1
STRATA_PER_BLOCK = 32
# Scales that make the axes comparable when a stratum is split
ERA_DAYS = 10 * DAYS_PER_YEAR
SEASON_YEARS = 0.25
LATITUDE_DEGREES = 5.0
LONGITUDE_DEGREES = 7.0
PLANETS = BODIES[1:]  # excludes the Sun, whose sector is determined by the clock time

# A planet in one of its sectors or houses, which is the only kind of feature that permuting clock times can test
_PLACEMENT_PATTERN = re.compile(rf"({'|'.join(PLANETS)})_(sector|house)_(\d+)")

Exposure = frozenset[str]  # feature names; a birth is exposed if it has any of these placements


def parse_placement(feature: str) -> tuple[str, str, int] | None:
    """Return the planet, "sector" or "house", and the zero-based index, or None for another kind of feature."""
    match = _PLACEMENT_PATTERN.fullmatch(feature)
    return (match[1], match[2], int(match[3]) - 1) if match else None


class PermutationAccumulator:
    """Accumulates observed feature counts and their permutation moments over strata."""

    def __init__(self, feature_count: int, birth_count: int) -> None:
        # Each birth's indicator (0 or 1), minus its mean over the other births' times.
        self._excess = np.zeros((feature_count, birth_count), np.float32)
        self._observed = np.zeros(feature_count, np.int64)
        self._independent_variance = np.zeros(feature_count)

    def add_strata(self, strata: Indices, present: NDArray[np.bool_]) -> None:
        """Add strata. `present[f, s, i, j]` is whether birth `strata[s, i]` has feature f at `strata[s, j]`'s time."""
        size = strata.shape[1]
        observed = np.einsum("fsii->fsi", present)
        row_sums = np.einsum("fsij->fsi", present.view(np.uint8)).astype(np.float64)
        column_sums = np.einsum("fsij->fsj", present.view(np.uint8)).astype(np.float64)
        totals = row_sums.sum(axis=2)
        sum_squares = totals - np.sum(row_sums**2 + column_sums**2, axis=2) / size + (totals / size) ** 2
        self._observed += observed.sum(axis=(1, 2))
        self._excess[:, strata] = observed - (row_sums - observed) / (size - 1)
        self._independent_variance += sum_squares.sum(axis=1) * size**2 / (size - 1) ** 3

    def iter_statistics(self, person_ids: GroupIds) -> Iterator["CountStatistic"]:
        """Yield each feature's statistic. The covariance of twins and duplicate births is added to its variance."""
        totals = zip(self._excess, self._observed.tolist(), self._independent_variance.tolist(), strict=True)
        for birth_excess, observed, independent_variance in totals:
            excess = birth_excess.astype(np.float64)
            covariance = np.square(np.bincount(person_ids, excess)).sum() - np.square(excess).sum()
            variance = max(independent_variance, 0) + max(float(covariance), 0)
            yield CountStatistic(len(excess), observed, observed - float(excess.sum()), variance, independent_variance)


@dataclass(frozen=True, order=True)
class CountStatistic:
    birth_count: int
    observed: int
    expected: float
    variance: float
    information: float  # the variance for independent births

    @cached_property
    def z(self) -> float:
        """The signed root of the binomial deviance, rescaled to `variance`. It is near normal even for small counts."""
        excess = self.observed - self.expected
        if abs(excess) <= 0.5 or not 0 < self.expected < self.birth_count:
            return 0.0
        present = self.observed - math.copysign(0.5, excess)  # continuity correction
        absent = self.birth_count - present
        deviance = 2 * (present * math.log(present / self.expected))
        deviance += 2 * absent * math.log(absent / (self.birth_count - self.expected))
        binomial_variance = self.expected * (1 - self.expected / self.birth_count)
        return math.copysign(math.sqrt(max(deviance, 0) * binomial_variance / max(self.variance, 1e-9)), excess)

    @property
    def is_testable(self) -> bool:
        return self.information >= MIN_FEATURE_INFORMATION

    def compute_p_value(self, test_count: int = 1) -> float:
        """Return the two-sided p-value, Bonferroni-corrected for `test_count` tests."""
        p_value = min(2 * compute_normal_tail(abs(self.z)) * test_count, 1)
        return round_significant(p_value) if self.is_testable else 1.0


def count_exposures(
    births: NDArray[np.float64], exposures: Sequence[Exposure], recipe: Recipe, check_cancelled: CancellationCheck
) -> dict[Exposure, CountStatistic]:
    """Return the count statistic of each of `exposures`. The result does not depend on the order of `births`."""
    births = births[np.lexsort(births.T[2::-1])]
    accumulator = PermutationAccumulator(len(exposures), len(births))
    placements = [
        (row, *match) for row, names in enumerate(exposures) for match in map(parse_placement, names) if match
    ]
    planets = sorted({planet for _, planet, _, _ in placements})
    for strata in stratify_births(births):
        check_cancelled()
        permuted = PermutedPositions(births, strata, planets, recipe)
        positions = {"sector": permuted.compute_sectors()}
        if any(division == "house" for _, _, division, _ in placements):
            positions["house"] = permuted.compute_houses()
        present = np.zeros((len(exposures), *positions["sector"].shape[1:]), bool)
        for row, planet, division, index in placements:
            present[row] |= positions[division][planets.index(planet)] == index
        accumulator.add_strata(strata, present)
    return dict(zip(exposures, accumulator.iter_statistics(group_births(births, None)), strict=True))


def stratify_births(births: NDArray[np.float64]) -> Iterator[Indices]:
    """Yield all birth indices in blocks [strata x size], by recursive median splits on the axis of largest variance."""
    day = births[:, 0] - to_local_mean_time(births)  # the strata must not depend on the clock time
    axes = [day / ERA_DAYS, day / DAYS_PER_YEAR % 1 / SEASON_YEARS, births[:, 1] / LATITUDE_DEGREES]
    position = np.stack([*axes, births[:, 2] / LONGITUDE_DEGREES]).round(6)
    strata_by_size: dict[int, list[Indices]] = {}
    stack = [np.arange(len(births))]
    while stack:
        rows = stack.pop()
        if len(rows) < 2 * MIN_STRATUM_SIZE:
            strata_by_size.setdefault(len(rows), []).append(rows)
            continue
        split_axis = position[:, rows].std(axis=1).argmax()
        stack += np.array_split(rows[np.argsort(position[split_axis, rows], kind="stable")], 2)
    for strata in strata_by_size.values():
        for start in range(0, len(strata), STRATA_PER_BLOCK):
            yield np.array(strata[start : start + STRATA_PER_BLOCK])
