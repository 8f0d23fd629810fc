"""Turns a cohort into labelled rows: each event is positive, and a sample of all observed days is negative."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import to_calendar_months
from bernoullinet.datasets.dataset import Dataset, center_blocks
from bernoullinet.datasets.groups import group_births
from bernoullinet.encoding.inputs import list_feature_names
from bernoullinet.encoding.layout import FeatureLayout
from bernoullinet.encoding.signature import Signature, TimeFeature
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.forecasting.daily_logits import People
from bernoullinet.forecasting.time_features import SEASON_FEATURES, WEEKDAY_FEATURES, compute_time_feature
from bernoullinet.inference.model import Model
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats.groups import GroupIds

DAYS_PER_EVENT = 10  # sampled days; more add little precision
MIN_DAYS_PER_EVENT = 2
TARGET_SAMPLED_DAYS = 200_000  # a cohort with many events samples fewer days for each
MIN_EVENT_COUNT = 10
CALENDAR_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class CaseBaseSample:
    people: People
    durations: NDArray[np.float64]  # [people]: the number of observed days, including an event's
    groups: GroupIds  # [people]
    person: NDArray[np.intp]  # [rows]: indices into `people`
    births: NDArray[np.float64]  # [rows x 4]: each row's birth and day
    rows: Dataset  # the baseline's inputs: the user's own columns, then `time_features`
    time_features: tuple[TimeFeature, ...]
    log_sampling_rate: float  # added to the logit of a row, it gives the log of the daily hazard


def sample_case_base(cohort: Dataset, settings: TrainSettings, parent: Model | None) -> CaseBaseSample:
    """Sample the rows of `cohort`, which has one row per person. Raise InvalidInput if it cannot be trained on."""
    assert cohort.births is not None and cohort.observation is not None
    _validate_cohort(cohort, settings, parent)
    observed_from, last_days = cohort.observation.T
    entry_days = np.where(np.isnan(observed_from), np.rint(cohort.births[:, 0]), observed_from)
    entry_days = np.minimum(entry_days, last_days)
    people = People(cohort.births, cohort.origin + cohort.values, entry_days)
    durations = last_days - entry_days + 1
    cases = np.flatnonzero(cohort.y)
    day_count = max(min(DAYS_PER_EVENT * len(cases), TARGET_SAMPLED_DAYS), MIN_DAYS_PER_EVENT * len(cases))
    # One random day from each of `day_count` equal strata. A fixed stride would alias with weekdays and months.
    jitter = np.random.default_rng([settings.seed, 30]).random(day_count)
    positions = np.floor((np.arange(day_count) + jitter) * (durations.sum() / day_count)).clip(0, durations.sum() - 1)
    ends = np.cumsum(durations)
    sampled = np.searchsorted(ends, positions, side="right")
    person = np.concatenate([cases, sampled])
    days = np.concatenate([last_days[cases], last_days[sampled] + 1 - (ends[sampled] - positions)])
    y = (np.arange(len(person)) < len(cases)).astype(np.uint8)

    time_features = _select_time_features(days, y, has_delayed_entry=not np.isnan(observed_from).all())
    columns = [compute_time_feature(name, days, cohort.births[person, 0], entry_days[person]) for name in time_features]
    values, origin = center_blocks([np.column_stack([people.columns[person], *columns])])
    level_features = FeatureLayout(cohort.signature.inputs).level_features  # these hold codes, which have no origin
    values[:, level_features], origin[level_features] = people.columns[:, level_features][person], 0
    if duplicates := set(time_features).intersection(column.name for column in cohort.signature.inputs):
        message = f"column {quote_value(min(duplicates))} has the name of a feature of the hazard model; rename it"
        raise InvalidInput(message, code="duplicate_column", column=min(duplicates))
    inputs = (*cohort.signature.inputs, *(Input(name=name) for name in time_features))
    signature = Signature(inputs=inputs, feature_names=list_feature_names(inputs), labels=(0, 1))
    groups = group_births(cohort.births, cohort.groups)
    rows = Dataset(signature, values, origin, y, groups=groups[person], notes=cohort.notes, warnings=cohort.warnings)
    births = np.column_stack([cohort.births[person, :3], days])
    log_rate = float(np.log(day_count / durations.sum()))
    return CaseBaseSample(people, durations, groups, person, births, rows, time_features, log_rate)


def _validate_cohort(cohort: Dataset, settings: TrainSettings, parent: Model | None) -> None:
    unsupported = {
        "weight": cohort.weights,
        "class_weight": settings.class_weight,
        "split_by": settings.split_by,
        "threshold": settings.threshold,
        "continue_from": parent,
    }
    for name, value in unsupported.items():
        if value is not None:
            message = f"{name}: cannot be set for a table with observed_until, which trains a hazard model"
            raise InvalidInput(message, code="conflicting_settings", field=name)
    if (event_count := int(cohort.y.sum())) < MIN_EVENT_COUNT:
        message = f"expected at least {MIN_EVENT_COUNT} people with an event_date, found {event_count}"
        raise InvalidInput(message, code="too_few_rows", column="event_date")


def _select_time_features(
    days: NDArray[np.float64], y: NDArray[np.uint8], *, has_delayed_entry: bool
) -> tuple[TimeFeature, ...]:
    """Include the season and weekday only if the event rate depends on them, since they would add false peaks."""
    return (
        "event_age",
        "years_since_2000",
        *(("years_observed",) if has_delayed_entry else ()),
        *(SEASON_FEATURES if _has_unequal_rates(to_calendar_months(days) % 12, y) else ()),
        *(WEEKDAY_FEATURES if _has_unequal_rates(days.astype(np.int64) % 7, y) else ()),
    )


def _has_unequal_rates(levels: NDArray[np.int64], y: NDArray[np.uint8]) -> bool:
    """Pearson's chi-squared test, with the Wilson-Hilferty approximation of its critical value."""
    _, levels, counts = np.unique(levels, return_inverse=True, return_counts=True)
    degrees, rate = max(len(counts) - 1, 1), y.mean()
    statistic = np.sum((np.bincount(levels, y) - counts * rate) ** 2 / (counts * rate * (1 - rate)))
    variance, z = 2 / (9 * degrees), NormalDist().inv_cdf(1 - CALENDAR_SIGNIFICANCE)
    return bool(statistic > degrees * (1 - variance + z * variance**0.5) ** 3)
