"""The training report's schema, shared by training, model file validation and OpenAPI.

Sections are plain dicts, so `report["test"]["auc"]` is the same in Python and JSON. Stored reports are never
migrated, so a field that some release did not write is `NotRequired`.
"""

from typing import Any, NotRequired, cast

from bernoullinet.reports.base import Interval, Label, ReportSchema, SingleLineText
from bernoullinet.reports.doubtful_times import DoubtfulTimes
from bernoullinet.reports.evidence import Evidence
from bernoullinet.reports.forecast import Ages, Survival


class Figures(ReportSchema):
    auc: float
    average_precision: float
    log_loss: float
    brier: float
    accuracy: float


class Scores(Figures):
    """A model's metrics on held-out rows."""

    rows: int
    auc_interval: Interval
    """The 95% score interval on Hanley and McNeil's variance, counting each group of rows once."""


class BaseRate(ReportSchema):
    """Metrics of a constant prediction of the training set's positive rate."""

    probability: float
    log_loss: float
    accuracy: float
    average_precision: float


class RowCounts(ReportSchema):
    train: int
    validation: int
    test: int


class RocCurve(ReportSchema):
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class Calibration(ReportSchema):
    """The mean predicted probability and the observed positive rate, in bins of about equal size."""

    predicted: list[float]
    observed: list[float]
    rows: list[int]


class ThresholdFigures(ReportSchema):
    """Held-out metrics when rows with a probability of at least `threshold` are predicted positive."""

    threshold: float
    precision: float | None
    """The fraction of predicted positives that are positive. Null if no row is predicted positive."""
    recall: float
    """The fraction of positive rows that are predicted positive."""
    flagged: float
    """The fraction of all rows that are predicted positive."""


class History(ReportSchema):
    """The mean losses by epoch, without penalties."""

    train_loss: list[float | None]
    validation_loss: list[float | None]


class ResolvedPlace(ReportSchema):
    """The town that a place name was geocoded to."""

    name: str
    """The name as written in the input."""
    town: str
    latitude: float
    longitude: float
    rows: int


class Controls(ReportSchema):
    """Counts of the control dates generated for a list of events."""

    events: int
    drawn: int
    unmatched: int


class DataNotes(ReportSchema, total=False):
    """A summary of the rows and columns that were read, dropped, imputed and excluded."""

    rows_read: int
    rows: int
    rows_dropped: int
    dropped: dict[str, int]
    """Dropped row counts, by reason."""
    empty_cells: dict[str, int]
    """Empty cell counts, by column."""
    cells_filled: int
    rare_cells: dict[str, int]
    """Counts of the cells that are encoded as a rare category, by column."""
    positive_label: Label
    positive_rows: int
    columns_left_out: dict[str, str]
    """The reason for each excluded column."""
    grouped_by: list[str]
    """Identifier columns whose repeated values were used to group rows."""
    label_column: str
    label_copies: list[str]
    """Inputs that duplicate the label, and were kept on request."""
    file: dict[str, Any]
    """The format and options used to read the file."""
    inferred_options: dict[str, str]
    """The reading options that the cells implied. The model's settings hold those that were not given."""
    controls: Controls
    places: list[ResolvedPlace]
    """Most frequent first. A model file keeps only places with at least 5 rows."""
    doubtful_times: DoubtfulTimes
    """Counts of births whose local time may have been misinterpreted, by cause."""


class CrossValidation(ReportSchema):
    rows: int
    folds: list[Scores]
    mean: Figures
    deviation: Figures


class Tuning(ReportSchema):
    hidden_dims: list[int]
    lr: float
    l1: float
    l2: float


class Candidate(Tuning):
    validation_loss: float | None
    """Null if training diverged."""
    screened_out: NotRequired[bool]
    """Present if the loss is that of single networks, which ranked the candidate below those scored as ensembles."""


class SearchResult(ReportSchema):
    chosen: Tuning
    candidates: list[Candidate]
    """Sorted by validation loss, best first."""


class PenaltyTrial(ReportSchema):
    """One candidate for the teacher networks."""

    hidden_dims: NotRequired[list[int]]
    inputs: NotRequired[int]
    """The number of first-layer inputs, which differs between quantile bins and refined bins."""
    l1: float
    validation_loss: float | None
    """The loss on its networks' early-stopping rows. Null if a network diverged."""
    best_epoch: int
    teachers: int
    """The number of teacher networks that used this candidate."""


class Population(ReportSchema):
    """The ensemble from which the saved network was distilled."""

    rows: int
    """The number of rows trained on, which is all rows. Held-out metrics come from networks trained on fewer."""
    folds: int
    penalties: list[PenaltyTrial]
    trust: float
    """The shrinkage factor on the log-odds: 0 gives the base rate's, 1 the ensemble's. Near 0 means no signal."""
    inputs: int
    """The first layer's trained inputs: features, piecewise-linear bins and missing-value indicators."""
    hidden_dims: NotRequired[list[int]]
    """The saved network's layer widths. Unless the setting was given, they were selected on validation rows."""


class FeatureImportance(ReportSchema):
    name: str
    loss_increase: float
    standard_error: float


class Importance(ReportSchema):
    """Permutation importance of up to 50 features: the increase in held-out log-loss when each is shuffled."""

    rows: int
    features: list[FeatureImportance]


class Report(ReportSchema):
    """A training report. Metrics that need held-out rows are null if there are none."""

    positive_label: Label
    """The label whose probability the model predicts."""
    negative_label: Label
    rows: RowCounts
    test: Scores | None
    base_rate: BaseRate | None
    beats_base_rate: bool | None
    """Whether the log-loss is below the base rate's, and the AUC interval above 0.5."""
    roc: NotRequired[RocCurve | None]
    calibration: NotRequired[Calibration | None]
    threshold: NotRequired[float]
    """The minimum probability for the positive label. Accuracy is computed at this threshold."""
    thresholds: NotRequired[list[ThresholdFigures] | None]
    epochs: int
    best_epoch: int
    history: History
    device: SingleLineText
    data: DataNotes
    warnings: list[str]
    population: NotRequired[Population | None]
    search: NotRequired[SearchResult | None]
    cross_validation: NotRequired[CrossValidation | None]
    release: NotRequired[SingleLineText]
    """The version of BernoulliNet that trained the model."""
    changed_settings: NotRequired[list[str]]
    """The names of the settings that differed from their defaults."""
    data_fingerprint: NotRequired[str]
    """A hash of the data that does not depend on row order."""
    evidence: NotRequired[Evidence]
    importance: NotRequired[Importance | None]
    ages: NotRequired[Ages]
    survival: NotRequired[Survival]
    """Only for a hazard model. The other metrics are then those of its baseline on the sampled days."""


def make_empty_report() -> Report:
    """Return the empty report of a model built from weights. Code that may receive one must use `report.get`."""
    return cast(Report, {})
