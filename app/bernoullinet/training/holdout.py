"""A trained network's metrics and warnings on the test rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import Split
from bernoullinet.reports.training import BaseRate, Calibration, RocCurve, Scores, ThresholdFigures
from bernoullinet.stats import metrics
from bernoullinet.stats.metrics import Array
from bernoullinet.stats.thresholds import build_threshold_table


@dataclass(frozen=True)
class HoldoutMetrics:
    test: Scores | None = None
    base_rate: BaseRate | None = None
    roc: RocCurve | None = None
    calibration: Calibration | None = None
    thresholds: list[ThresholdFigures] | None = None

    @property
    def beats_base_rate(self) -> bool | None:
        if self.test is None or self.base_rate is None:
            return None
        return self.test["log_loss"] < self.base_rate["log_loss"] and self.test["auc_interval"][0] > 0.5

    @property
    def warnings(self) -> list[str]:
        test, base = self.test, self.base_rate
        if test is None or base is None:
            return ["No rows were held out for testing, so the model has no test metrics."]
        if self.beats_base_rate:
            return []
        return [
            f"The model does not beat the base rate on the {test['rows']:,} test rows: its log-loss is "
            f"{test['log_loss']:.3f} against {base['log_loss']:.3f} for always predicting the base rate, and its AUC "
            f"is between {test['auc_interval'][0]:.2f} and {test['auc_interval'][1]:.2f}."
        ]


def evaluate_holdout(
    labels: NDArray[np.uint8], split: Split, z: NDArray[np.float32], threshold: float
) -> HoldoutMetrics:
    """Compute the test metrics. `labels` covers all rows; the logits `z` cover only `split.test`."""
    if not len(split.test):
        return HoldoutMetrics()
    training_rate = float(labels[split.train].mean())
    return compute_holdout_metrics(z, labels[split.test], split.groups[split.test], training_rate, threshold)


def compute_holdout_metrics(
    z: Array, y: Array, groups: Array, training_rate: float, threshold: float
) -> HoldoutMetrics:
    return HoldoutMetrics(
        metrics.compute_scores(z, y, groups, threshold),
        metrics.compute_base_rate(training_rate, y),
        metrics.compute_roc_curve(z, y),
        metrics.compute_calibration(z, y),
        build_threshold_table(z, y, threshold),
    )
