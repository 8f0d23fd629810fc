"""Decision thresholds: the metrics at each, and selection by a rule."""

import math

import numpy as np

from bernoullinet.errors import TrainingFailedError
from bernoullinet.network.formulas import sigmoid
from bernoullinet.reports.training import ThresholdFigures
from bernoullinet.stats.arrays import iter_row_slices
from bernoullinet.stats.metrics import Array, ScoresByClass

DEFAULT_THRESHOLD = 0.5
TENTHS = np.arange(1, 10) / 10
FLAGGED_FRACTIONS = np.array([0.01, 0.02, 0.05, 0.15, *TENTHS, 0.95, 0.99])  # resolves rare classes too


def build_threshold_table(z: Array, y: Array, model_threshold: float) -> list[ThresholdFigures]:
    """Compute the metrics at `TENTHS`, at `model_threshold`, and at thresholds that flag `FLAGGED_FRACTIONS`."""
    p_hat = np.empty(len(z))
    for block in iter_row_slices(z[:, None]):
        p_hat[block] = sigmoid(z[block].astype(np.float64))
    ranks = (1 - FLAGGED_FRACTIONS) * (len(z) - 1)  # np.quantile is slower than sorting
    quantiles = [float(f"{p:.2g}") for p in np.interp(ranks, np.arange(len(z)), np.sort(p_hat))]
    thresholds = sorted({model_threshold, *TENTHS.tolist(), *(p for p in quantiles if 0 < p < 1)})
    by_class = ScoresByClass.from_scores(p_hat, y)
    fp, tp = by_class.count_positives(np.array(thresholds))
    return [
        {
            "threshold": threshold,
            "precision": tp_count / flagged_count if flagged_count else None,
            "recall": tp_count / len(by_class.positive),
            "flagged": flagged_count / len(y),
        }
        for threshold, tp_count, flagged_count in zip(thresholds, tp.tolist(), (fp + tp).tolist(), strict=True)
    ]


def select_threshold(rule: str, z: Array, y: Array) -> float:
    """Return the threshold that satisfies `rule` (best_f1, recall=R or precision=P) on out-of-fold logits `z`."""
    cutoffs = np.unique(z)[::-1]
    fp, tp = ScoresByClass.from_scores(z, y).count_positives(cutoffs)
    precision = tp / (tp + fp)
    recall = tp / tp[-1]
    name, _, minimum = rule.partition("=")
    if name == "best_f1":
        index = int(np.argmax(tp / (tp + fp + tp[-1])))
    elif name == "recall":
        index = int(np.argmax(recall >= float(minimum)))
    elif precision.max() >= float(minimum):
        index = int(np.flatnonzero(precision >= float(minimum))[-1])
    else:
        cause = f"no threshold gives {rule} on the {len(y):,} validation rows; the maximum is {precision.max():.2f}"
        remedy = "Lower the target, or choose a value from the report's thresholds."
        raise TrainingFailedError(f"threshold: {cause}. {remedy}")
    p_hat = np.append(sigmoid(cutoffs.astype(np.float64)), 0.0)
    return _round_between(p_hat[index + 1], p_hat[index])


def _round_between(low: float, high: float) -> float:
    """Return a short decimal in (low, high], which flags the same rows as `high` without leaking a row's score."""
    middle = (low + high) / 2
    for digits in range(1, 17):
        candidate = float(f"{middle:.{digits}g}")
        if low < candidate <= high and math.isclose(candidate, middle, abs_tol=(high - low) / 4):
            return candidate
    return float(high)
