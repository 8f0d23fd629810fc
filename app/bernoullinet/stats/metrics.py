"""Binary classification metrics of logits `z` against labels `y`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.network.formulas import apply_threshold, cross_entropy, sigmoid
from bernoullinet.reports.training import BaseRate, Calibration, RocCurve, Scores
from bernoullinet.stats.arrays import iter_row_slices
from bernoullinet.stats.groups import count_distinct_codes

Z_95 = 1.959964
ROC_POINTS = 101
ROC_SAMPLES = 2000  # scores sampled per class, from which the ROC points are selected
CALIBRATION_BINS = 10

Array = NDArray[Any]


class ScoresByClass(NamedTuple):
    """The scores of each class, in ascending order."""

    negative: Array
    positive: Array

    @classmethod
    def from_scores(cls, scores: Array, y: Array) -> "ScoresByClass":
        return cls(np.sort(scores.compress(y == 0)), np.sort(scores.compress(y == 1)))

    def count_positives(self, thresholds: Array) -> tuple[Array, Array]:
        """Return the false and true positive counts at each threshold, where `score >= threshold` is positive."""
        fp, tp = (len(scores) - np.searchsorted(scores, thresholds) for scores in self)
        return fp, tp

    def compute_auc(self) -> float:
        """Return the fraction of (positive, negative) pairs in which the positive scores higher. Ties count half."""
        rank_sum = sum(int(np.searchsorted(self.negative, self.positive, side).sum()) for side in ("left", "right"))
        return rank_sum / (2 * len(self.negative) * len(self.positive))

    def compute_average_precision(self) -> float:
        fp, tp = self.count_positives(self.positive)
        return float(np.mean(tp / (tp + fp)))


def compute_auc(z: Array, y: Array) -> float:
    return ScoresByClass.from_scores(z, y).compute_auc()


def compute_auc_interval(auc: float, positive_count: int, negative_count: int) -> list[float]:
    """Return the 95% score interval from Hanley and McNeil's variance. Unlike DeLong's, it has width at AUC 1."""

    def find_bound(inner: float, outer: float) -> float:
        for _ in range(24):  # bisection
            A = (inner + outer) / 2
            inflation = 1 + ((positive_count + negative_count) / 2 - 1) * ((1 - A) / (2 - A) + A / (1 + A))
            variance = A * (1 - A) * inflation / (positive_count * negative_count)
            inner, outer = (inner, A) if (A - auc) ** 2 > Z_95**2 * variance else (A, outer)
        return outer

    return [find_bound(auc, 0.0), find_bound(auc, 1.0)]


def compute_normal_tail(z: float) -> float:
    """Return P(Z > z) for a standard normal Z. Unlike 1 - cdf, it does not round to 0 for z > 8."""
    return math.erfc(z / math.sqrt(2)) / 2


def _compute_mean(metric: Callable[[Array, Array], Array], z: Array, y: Array) -> float:
    blocks = iter_row_slices(z[:, None])  # to limit memory
    return sum(float(metric(z[block].astype(np.float64), y[block]).sum()) for block in blocks) / len(z)


def compute_log_loss(z: Array, y: Array) -> float:
    return _compute_mean(cross_entropy, z, y)


def compute_scores(z: Array, y: Array, groups: Array, threshold: float = 0.5) -> Scores:
    """Compute the held-out metrics. Each of `groups` counts as one observation in the AUC interval."""
    group_counts = [count_distinct_codes(groups.compress(y == label)) for label in (1, 0)]
    by_class = ScoresByClass.from_scores(z, y)
    auc = by_class.compute_auc()
    return {
        "rows": len(y),
        "auc": auc,
        "auc_interval": compute_auc_interval(auc, *group_counts),
        "average_precision": by_class.compute_average_precision(),
        "log_loss": compute_log_loss(z, y),
        "brier": _compute_mean(lambda z, y: (sigmoid(z) - y) ** 2, z, y),
        "accuracy": _compute_mean(lambda z, y: apply_threshold(sigmoid(z), threshold) == y, z, y),
    }


def compute_base_rate(training_rate: float, y: Array) -> BaseRate:
    """Compute the metrics of always predicting `training_rate`, the training rows' positive rate."""
    test_rate = float(y.mean())
    return {
        "probability": training_rate,
        "log_loss": -test_rate * math.log(training_rate) - (1 - test_rate) * math.log1p(-training_rate),
        "accuracy": test_rate if training_rate >= 0.5 else 1 - test_rate,
        "average_precision": test_rate,
    }


def compute_roc_curve(z: Array, y: Array) -> RocCurve:
    """Return points of the ROC curve, spaced about evenly along its length."""
    by_class = ScoresByClass.from_scores(z, y)
    samples = [scores[:: len(scores) // ROC_SAMPLES + 1] for scores in by_class]
    thresholds = np.unique(np.concatenate(samples))[::-1]
    fpr, tpr = (np.append(0, counts / counts[-1]) for counts in by_class.count_positives(thresholds))
    indices = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, ROC_POINTS)))
    return {"false_positive_rate": fpr[indices].round(5).tolist(), "true_positive_rate": tpr[indices].round(5).tolist()}


def compute_calibration(z: Array, y: Array) -> Calibration:
    """Return the mean probability and the positive rate in quantile bins. Tied scores are in the same bin."""
    bin_count = min(max(len(y) // 10, 2), CALIBRATION_BINS)
    edges = np.sort(z)[np.arange(1, bin_count) * len(z) // bin_count]
    bins_by_class = [np.split(scores, np.searchsorted(scores, edges)) for scores in ScoresByClass.from_scores(z, y)]
    curve: Calibration = {"predicted": [], "observed": [], "rows": []}
    for negative, positive in zip(*bins_by_class, strict=True):
        if row_count := len(negative) + len(positive):
            curve["predicted"].append(round(float(sigmoid(np.append(negative, positive)).mean(dtype=np.float64)), 5))
            curve["observed"].append(round(len(positive) / row_count, 5))
            curve["rows"].append(row_count)
    return curve


def compute_wilson_interval(count: int, total: int) -> list[float]:
    """Return the 95% Wilson interval of the proportion `count / total`."""
    margin = Z_95 * (count * (total - count) / total + Z_95**2 / 4) ** 0.5
    return [min(max((count + Z_95**2 / 2 + sign * margin) / (total + Z_95**2), 0.0), 1.0) for sign in (-1, 1)]
