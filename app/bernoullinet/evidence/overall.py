"""The overall test, which averages the z-scores of the feature screening and the split-half test."""

import math
from statistics import NormalDist
from typing import NamedTuple

from bernoullinet.evidence.cohort import Cohort
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.screening import Screening, screen_features
from bernoullinet.evidence.split_half import run_split_half_test
from bernoullinet.reports.evidence import Verdict
from bernoullinet.stats.arrays import Vector
from bernoullinet.stats.logistic import Baseline
from bernoullinet.stats.metrics import compute_normal_tail

SIGNIFICANCE_LEVEL = 0.05


class OverallTest(NamedTuple):
    p_value: float  # one-sided and conservative, since the mean of two z-scores has a variance of at most 1
    screening: Screening
    logit_offsets: Vector  # see `run_split_half_test`


def run_overall_test(cohort: Cohort, features: StandardizedFeatures, baseline: Baseline) -> OverallTest:
    screening = screen_features(features, baseline, cohort.dependence)
    cohort.check_cancelled()
    split_half_z, logit_offsets = run_split_half_test(cohort, baseline, screening)
    # The z-score of b / (1 + b), for Bonferroni bound b. That is close to b when b is small, and below 1.
    screening_z = -NormalDist().inv_cdf(1 / (1 + math.exp(-screening.log_bonferroni)))
    p_value = round_significant(compute_normal_tail((screening_z + split_half_z) / 2))
    return OverallTest(p_value, screening, logit_offsets)


def classify_p_value(p_value: float) -> Verdict:
    return "detected" if p_value < SIGNIFICANCE_LEVEL else "not_detected"


def round_significant(value: float) -> float:
    """Round to four significant digits. Further digits hold rounding error that differs between processors."""
    return float(f"{value:.4g}")
