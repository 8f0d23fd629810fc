"""A score test of every feature on all rows, with Bonferroni correction.

Pairs within one division (a planet's signs, houses or sectors), such as Mars in sectors 1 and 4, are also tested.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.stats.arrays import Matrix, Vector
from bernoullinet.stats.dependence import Dependence
from bernoullinet.stats.linalg import sum_weighted_squares
from bernoullinet.stats.logistic import Baseline, ScoreStatistics

MIN_FEATURE_INFORMATION = 4.0  # about 16 exposed rows at p_hat = 0.5; below it the score is far from normal
MISSPECIFICATION_FRACTION = 0.05  # of the information that the baseline explains; added to the variance
PAIR_ALPHA_FRACTION = 0.4  # of the significance level; single features get the remainder

_DIVISION_PATTERN = re.compile(r"(.+_(?:sign|sector|house))_(?:\d+|[a-z]+)")


@dataclass(frozen=True)
class Screening:
    residualized: Matrix  # [N x features]: residuals on the baseline's design
    scores: ScoreStatistics
    is_tested: NDArray[np.bool_]  # [features]: False if very rare, or determined by the baseline
    top_columns: tuple[int, ...]  # the most significant feature or pair
    log_bonferroni: float  # log of its Bonferroni bound: the expected number of equally extreme null results


def screen_features(features: StandardizedFeatures, baseline: Baseline, dependence: Dependence) -> Screening:
    residualized = features.to_matrix()
    scores, extra_variance = residualize_and_score(residualized, baseline, dependence)
    is_tested = scores.information >= MIN_FEATURE_INFORMATION
    z = np.where(is_tested, scores.z, 0)
    best = int(np.abs(z).argmax())
    divisions = _group_by_division(features.names, is_tested & features.is_binary)
    single_fraction = 1 - PAIR_ALPHA_FRACTION if divisions else 1
    single_bound = _compute_log_p_value(z[best]) + math.log(max(int(is_tested.sum()), 1) / single_fraction)
    if not divisions:
        return Screening(residualized, scores, is_tested, (best,), single_bound)

    ranked = [columns[np.argsort(z[columns])] for columns in divisions]
    pairs = np.sort([pair for columns in ranked for pair in (columns[:2], columns[-2:])], axis=1)
    pair_sums = np.ascontiguousarray(residualized[:, pairs[:, 0]] + residualized[:, pairs[:, 1]])
    pair_scores = baseline.compute_scores(pair_sums, dependence)
    pair_z = replace(pair_scores, variance=pair_scores.variance + extra_variance[pairs].sum(axis=1)).z
    best_pair = int(np.abs(pair_z).argmax())
    pair_count = sum(math.comb(len(columns), 2) for columns in divisions)
    pair_bound = _compute_log_p_value(pair_z[best_pair]) + math.log(pair_count / PAIR_ALPHA_FRACTION)
    log_bonferroni, top_columns = min((single_bound, (best,)), (pair_bound, tuple(pairs[best_pair].tolist())))
    return Screening(residualized, scores, is_tested, top_columns, log_bonferroni)


def residualize_and_score(X: Matrix, baseline: Baseline, dependence: Dependence) -> tuple[ScoreStatistics, Vector]:
    """Residualize the centred X in place. Return its scores, and the variance added for misspecification."""
    raw_information = sum_weighted_squares(X, baseline.variances)
    scores = baseline.compute_scores(baseline.residualize(X), dependence)
    extra_variance = MISSPECIFICATION_FRACTION * np.maximum(raw_information - scores.information, 0)
    return replace(scores, variance=scores.variance + extra_variance), extra_variance


def _group_by_division(names: Sequence[str], usable: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """Return the `usable` column indices of each planet's signs, houses or sectors, where there are at least four."""
    divisions = defaultdict(list)
    for column in np.flatnonzero(usable).tolist():
        if match := _DIVISION_PATTERN.fullmatch(names[column]):
            divisions[match[1]].append(column)
    return [np.array(columns) for columns in divisions.values() if len(columns) > 3]


def _compute_log_p_value(z: float) -> float:
    return math.log(max(math.erfc(abs(z) / math.sqrt(2)), 1e-300))
