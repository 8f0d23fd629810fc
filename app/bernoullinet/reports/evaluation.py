"""The schema of a model's evaluation on new labelled rows."""

from typing import Literal, NotRequired

from bernoullinet.reports.base import Interval, Label, ReportSchema
from bernoullinet.reports.evidence import Verdict
from bernoullinet.reports.training import BaseRate, Calibration, RocCurve, Scores, ThresholdFigures


class Difference(ReportSchema):
    """The model's metric minus the other model's, on the same rows."""

    difference: float
    interval: Interval
    """The paired 95% confidence interval, with DeLong's variance for the AUC. Each group of rows counts once."""


class Comparison(ReportSchema):
    version: NotRequired[int]
    """The other model's version, if both come from a store."""
    test: Scores
    """The other model's metrics."""
    log_loss: Difference
    auc: Difference
    better: Literal["model", "against"] | None
    """The model with the lower log-loss. Null if the interval of the difference includes 0."""
    summary: str


class Replication(ReportSchema):
    """Whether the model's score adds to a baseline of era, season, place and clock time fitted on the new births."""

    verdict: Verdict
    summary: str
    p_value: float | None
    """One-sided: a negative association is not a detection."""
    baseline_auc: float | None
    combined_auc: float | None


class Evaluation(ReportSchema):
    model: NotRequired[str]
    version: NotRequired[int]
    positive_label: Label
    negative_label: Label
    threshold: float
    test: Scores
    base_rate: BaseRate
    """Uses the training set's positive rate, or that of these rows if the model does not record it."""
    beats_base_rate: bool
    roc: RocCurve
    calibration: Calibration
    thresholds: list[ThresholdFigures]
    rows_read: int
    dropped: dict[str, int]
    rows_trained_on: int | None
    """The number of rows that exactly match a training row. Null if unknown, since only the model's store can tell."""
    unusual_rows: int
    replication: Replication | None
    """Computed on the rows not in the training set. Null unless the rows include births."""
    comparison: Comparison | None
    warnings: list[str]
