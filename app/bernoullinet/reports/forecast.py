"""The schemas of a forecast's periods, and of a hazard model's section of the training report."""

from typing import Annotated

from pydantic import Field

from bernoullinet.reports.base import Interval, ReportSchema


class Period(ReportSchema):
    """A range of dates as YYYY-MM-DD, both inclusive."""

    start: str
    end: str


class SurvivalScores(ReportSchema):
    integrated_brier: float
    """The mean squared error of the survival curves up to the horizon, weighted for censoring. Lower is better."""
    concordance: float
    """The fraction of comparable pairs in which the person with the higher risk had the event first."""


class RiskCalibration(ReportSchema):
    """The risk of the event within the horizon, in groups of about equal size ordered by predicted risk."""

    predicted: list[float]
    observed: list[float]
    """The Kaplan-Meier estimate."""
    people: list[int]


class SurvivalTest(ReportSchema):
    """Survival metrics on up to 4,000 held-out people, from the start of observation to a horizon that 20% reach."""

    people: int
    events: int
    horizon_days: int
    model: SurvivalScores
    baseline: SurvivalScores
    """The model without the chart."""
    age_only: SurvivalScores
    calibration: RiskCalibration


class ChartEffect(ReportSchema):
    name: str
    hazard_ratio: float
    """The factor on the daily hazard for an increase of 1 in the feature."""


class Survival(ReportSchema):
    """The cohort that a hazard model was trained on, and the model's metrics."""

    people: int
    events: int
    person_years: float
    sampled_days: int
    """The number of observed days that were sampled as negative rows."""
    chart_effects: list[ChartEffect]
    """The chart features that the model uses. If there are none, a forecast equals its baseline."""
    test: SurvivalTest | None


class Ages(ReportSchema):
    """The ages in the training rows of a model of events, in years."""

    range: Interval
    density: Annotated[list[float], Field(min_length=1)]
    """The smoothed density of the events' ages, at ages 0, 1, 2 and so on."""
