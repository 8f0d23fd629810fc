"""The schemas of the evidence verdict and of a study's result."""

from typing import Any, Literal, NotRequired

from bernoullinet.reports.base import Interval, ReportSchema, SingleLineText
from bernoullinet.reports.doubtful_times import DoubtfulTimes

Verdict = Literal["detected", "not_detected", "too_little_data", "not_tested", "not_testable"]


class ClassCounts(ReportSchema):
    """A feature's frequency in one class, not adjusted for era, place or clock time."""

    rows: int
    present: int
    rate: float


class Counts(ReportSchema):
    yes: ClassCounts
    no: ClassCounts


class HypothesisResult(ReportSchema):
    name: str
    features: list[str]
    per: str
    """The unit of the odds ratio: "presence" or "standard deviation"."""
    odds_ratio: float | None
    interval: Interval | None
    p_value: float | None
    p_value_uncorrected: float | None
    verdict: Verdict
    """not_testable if the baseline explains over 85% of the feature's variance. There is then no odds ratio."""
    counts: NotRequired[Counts | None]
    """Null for a non-binary feature, or if fewer than 10 rows have it or lack it, which could identify them."""


class LeadingFeature(ReportSchema):
    """A top-ranked feature. Its interval and p-value are Bonferroni-corrected for all features tested."""

    name: str
    per: str
    """The unit of the odds ratio: "presence" or "standard deviation"."""
    odds_ratio: float
    interval: Interval
    p_value: float
    p_value_uncorrected: float
    counts: Counts | None


class Power(ReportSchema):
    odds_ratio: float
    found: float


class Simulations(ReportSchema):
    runs: int
    false_positive_rate: float
    false_positive_interval: Interval
    exposed_share: float | None
    power: list[Power]
    detectable_odds_ratio: float | None
    summary: str


class Evidence(ReportSchema):
    """Whether the features predict the label beyond era, season, place and clock time."""

    verdict: Verdict
    summary: str
    """Empty for a table unrelated to charts."""
    hypotheses: list[HypothesisResult]
    baseline_auc: float | None
    """The AUC of the baseline alone. `combined_auc` is that of the baseline with the chart."""
    combined_auc: float | None
    p_value: float | None
    """The one-sided p-value for what the chart adds."""
    simulations: Simulations | None
    leading: NotRequired[list[LeadingFeature]]
    """The five most significant features. Noise has five too, so read their `p_value`."""
    method: NotRequired[list[str]]
    """A plain-language description of the test."""
    sector_count: NotRequired[int]
    """The number of sectors that names such as mars_sector_4 are numbered by: 12 or 36."""
    earlier_attempts: NotRequired[int | None]
    """The number of other labels, recipes, covariates or hypotheses tested on these births."""
    caveat: NotRequired[SingleLineText]
    """A limit on how the probabilities may be interpreted."""


class StudyHypothesis(ReportSchema):
    """The observed and expected number of births that have a feature."""

    name: str
    features: list[str]
    group: str | None
    """The value of the `by` column. Null if `by` is not set."""
    births: int
    observed: int | None
    """Null for a non-binary feature, or for a group so small that the count could identify its members."""
    expected: float | None
    """For events, the count at their control dates. Null if the features were not tested; `note` gives the reason."""
    deviation: float | None
    """The standard deviation of the count under the null hypothesis."""
    z: float | None
    p_value: float | None
    """Two-sided, and Bonferroni-corrected for every hypothesis in every group."""
    p_value_uncorrected: float | None
    verdict: Verdict
    note: str | None


class PlanetSectors(ReportSchema):
    """Results for one planet's sectors. Each list starts with sector 1, which begins at the planet's rising."""

    planet: str
    group: str | None
    births: int
    observed: list[int]
    expected: list[float]
    deviation: list[float]
    p_values: list[float]
    """Two-sided, and Bonferroni-corrected for every sector of every planet in every group."""
    p_value: float
    """The minimum of `p_values`."""
    verdict: Verdict


class StudyGroup(ReportSchema):
    name: str
    births: int
    tested: bool
    """False if the group has too few births."""


class StudyData(ReportSchema):
    file: NotRequired[dict[str, Any]]
    """The `name` of the file that held the births. An HTML report omits it."""
    rows_read: int
    rows: int
    rows_dropped: int
    dropped: dict[str, int]
    """Dropped row counts, by reason."""
    years: list[int]
    """The earliest and latest birth years."""
    groups: list[StudyGroup]
    """Groups with at least 5 births, largest first. Empty if `by` is not set."""
    places: NotRequired[list[dict[str, Any]]]
    """The town that each place name was geocoded to, as in a training report."""
    doubtful_times: NotRequired[DoubtfulTimes]
    """Counts of births whose local time may have been misinterpreted, by cause."""


class StudyFindings(ReportSchema):
    question: str
    verdict: Verdict
    """Based on the hypotheses, or on the sectors if no hypothesis is given."""
    summary: str
    p_value: float | None
    """The minimum corrected p-value of the tests behind `verdict`."""
    hypotheses: list[StudyHypothesis]
    sectors: list[PlanetSectors]
    sector_count: NotRequired[int]
    """The number of sectors that `sectors` and names such as mars_sector_4 are numbered by: 12 or 36."""
    cannot_test: str
    """A description of the features that a study cannot test."""
    method: list[str]
    """A plain-language description of the test."""


class Study(StudyFindings):
    """Whether the frequency of a sector, house or transit in one or more groups differs from chance."""

    recipe: NotRequired[Literal["natal", "event"]]
    """Whether births or events were counted. Absent means births."""
    data: StudyData
    data_fingerprint: str
    """A hash of the data that does not depend on row order."""
    earlier_attempts: NotRequired[int]
    """The number of other studies and trainings of these births in the same store. Absent without a store."""
    warnings: list[str]
    release: str
    settings: dict[str, Any]
