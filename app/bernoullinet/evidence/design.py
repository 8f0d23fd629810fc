"""The baseline's design matrix: era, season, weekday, place, clock time, an event's age and date, and covariates.

Each term is a set of indicators or a linear spline, so rows are sparse. Coarse terms have wide priors and fine terms
narrow ones, so the fit is smooth where data is scarce and follows discontinuities elsewhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import UNIX_EPOCH_JD, to_calendar_months
from bernoullinet.births.timezones.zones import find_zone_names
from bernoullinet.errors import quote_value
from bernoullinet.stats.arrays import Vector
from bernoullinet.stats.groups import hash_rows
from bernoullinet.stats.linalg import Design
from bernoullinet.tables.table import CancellationCheck

DAYS_PER_YEAR = 365.2425
MIN_LEVEL_ROWS = 5
MAX_COVARIATE_LEVELS = 200  # for one covariate; rarer values share one level
MAX_TOTAL_LEVELS = 600  # over all covariates, since fitting time is cubic in the column count
MAX_SAMPLE_ROWS = 4000


@dataclass(frozen=True)
class Term:
    """One term of a `Design`, stored transposed: [entries x N]."""

    columns: NDArray[np.int32]
    values: NDArray[np.float32]
    width: int

    def __mul__(self, other: "Term") -> "Term":
        """Return the interaction term, with a column for each pair of columns."""
        columns, values = self.columns[:, None] * other.width + other.columns, self.values[:, None] * other.values
        row_count = columns.shape[2]
        return Term(columns.reshape(-1, row_count), values.reshape(-1, row_count), self.width * other.width)


def build_design(
    births: NDArray[np.float64], covariates: Sequence[Vector], check_cancelled: CancellationCheck
) -> Design:
    """Build the design matrix for `births` [N x 4] and `covariates`. It does not depend on the labels."""
    columns, values, precision = [], [], list[float]()
    for term, prior_std in _iter_terms(births, covariates):
        check_cancelled()
        is_used = np.bincount(term.columns.ravel(), minlength=term.width) > 0
        columns.append((len(precision) + np.cumsum(is_used) - 1).astype(np.uint16)[term.columns])
        values.append(term.values)
        precision += [prior_std**-2] * int(is_used.sum())
    return Design(np.concatenate(columns).T.copy(), np.concatenate(values).T.copy(), np.array(precision))


def to_local_mean_time(births: NDArray[np.float64]) -> Vector:
    """Return local mean time, as a fraction of the day since midnight."""
    return (births[:, 0] + births[:, 2] / 360 + 0.5) % 1


def extract_confounders(births: NDArray[np.float64], covariates: dict[str, Vector]) -> dict[str, Vector]:
    """Return the baseline's input variables, keyed by the names that summaries display."""
    birth_day, latitude, longitude, event_day = births.T
    confounders = {
        "era": birth_day,
        "season": (birth_day - UNIX_EPOCH_JD) / DAYS_PER_YEAR % 1,
        "latitude": latitude,
        "longitude": longitude,
        "clock time": to_local_mean_time(births),
    }
    if not np.isnan(event_day).any():
        confounders |= {"age": event_day - birth_day, "the event's date": event_day}
    for name, column in covariates.items():
        confounders[f"the column {quote_value(name)}"] = _fill_with_median(column)
    return confounders


def find_main_confounder(confounders: dict[str, Vector], logits: Vector) -> str | None:
    """Return the name of the confounder that explains the most variance of `logits`, if that is over half."""
    stride = len(logits) // MAX_SAMPLE_ROWS + 1
    centred = logits[::stride] - logits[::stride].mean()
    explained = {}
    for name, values in confounders.items():
        x = values[::stride]
        bins = np.digitize(x, np.quantile(x, np.linspace(0, 1, 21)))
        explained[name] = np.sum(np.bincount(bins, centred) ** 2 / np.maximum(np.bincount(bins), 1))
    best_name = max(explained, key=explained.__getitem__)
    return best_name if explained[best_name] > np.sum(centred**2) / 2 else None


def _iter_terms(births: NDArray[np.float64], covariates: Sequence[Vector]) -> Iterator[tuple[Term, float]]:
    """Yield each term with the prior standard deviation of its coefficients."""
    birth_day, latitude, longitude, event_day = births.T
    local_day = birth_day + longitude / 360
    months, year, clock = to_calendar_months(local_day), (birth_day - UNIX_EPOCH_JD) / DAYS_PER_YEAR, local_day + 0.5
    era, season, hour = _make_spline(year, 5), _make_periodic_spline(year, 4), _make_periodic_spline(clock, 6)
    yield _make_indicators(np.zeros(len(births)), 1), 10
    yield era, 3
    yield _make_spline(year, 24), 0.7
    yield _make_indicators(months // 12, 250), 0.3
    _, first_rows, place_ids = np.unique(hash_rows(births[:, 1:3]), return_index=True, return_inverse=True)
    zones = np.unique(find_zone_names(births[first_rows]), return_inverse=True)[1][place_ids]
    yield _make_indicators(zones, 60), 1.5
    large_region = _make_indicators(zones, 8)
    yield _make_indicators(zones * 1000 + months // 120, 120), 0.5
    yield large_region * era, 0.7
    yield _make_spline(latitude, 8), 0.5
    yield _make_spline(longitude, 8), 0.5
    yield _make_indicators(months % 12, 12), 0.4
    yield _make_indicators(clock % 1 * 24, 24), 0.4
    yield _make_indicators(clock % 7, 7), 0.5
    yield era * season, 0.5
    yield era * hour, 0.5
    yield season * hour, 0.4
    yield large_region * season, 0.3
    yield large_region * hour, 0.3
    if not np.isnan(event_day).any():
        yield from _iter_event_terms(birth_day, event_day)
    for column in covariates:
        codes = np.unique(column, return_inverse=True)[1]  # missing values form one level
        yield _make_indicators(codes, min(MAX_COVARIATE_LEVELS, MAX_TOTAL_LEVELS // len(covariates))), 2
        yield _make_spline(_fill_with_median(column), 12), 1.5
        yield _make_indicators(codes, 8) * era, 0.7
        yield _make_indicators(codes, 8) * hour, 0.3


def _fill_with_median(column: Vector) -> Vector:
    """Return `column` with NaN replaced by its median, or by 0 if it is all NaN."""
    is_missing = np.isnan(column)
    return np.where(is_missing, 0 if is_missing.all() else np.median(column[~is_missing]), column)


def _iter_event_terms(birth_day: Vector, event_day: Vector) -> Iterator[tuple[Term, float]]:
    age, months = (event_day - birth_day) / DAYS_PER_YEAR, to_calendar_months(event_day)
    yield _make_spline(age, 5), 3
    yield _make_spline(age, 24), 1.5
    yield _make_indicators(age, 100), 0.3
    yield _make_periodic_spline(age, 12), 0.4
    yield _make_indicators(np.minimum(np.abs(age - age.round()) * DAYS_PER_YEAR / 2, 4), 5), 1  # days from a birthday
    yield _make_spline(event_day, 12), 2
    yield _make_indicators(months // 12, 150), 0.3
    yield _make_indicators(months % 12, 12), 0.7
    yield _make_indicators((event_day + 0.5) % 7, 7), 0.7


def _make_indicators(keys: NDArray[np.generic], max_levels: int) -> Term:
    """Return indicators for the `max_levels` most frequent values of floor(keys), plus one for all other values."""
    _, codes, counts = np.unique(np.floor(keys), return_inverse=True, return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[: min(max_levels, np.count_nonzero(counts >= MIN_LEVEL_ROWS))])
    column = np.full(len(counts), len(common), np.int32)
    column[common] = np.arange(len(common))
    return Term(column[codes][None], np.ones((1, len(keys)), np.float32), len(common) + 1)


def _make_spline(x: Vector, knot_count: int) -> Term:
    """Return a linear spline basis with knots at quantiles of x, denser at both ends, where trends are steepest."""
    knots = np.unique(np.quantile(x, (1 - np.cos(np.linspace(0, np.pi, knot_count))) / 2))
    position = np.interp(x, knots, np.arange(len(knots)))
    left = np.minimum(position.astype(np.int32), max(len(knots) - 2, 0))
    fraction = (position - left).astype(np.float32)
    return Term(np.stack([left, left + 1]), np.stack([1 - fraction, fraction]), len(knots) + 1)


def _make_periodic_spline(cycles: Vector, knot_count: int) -> Term:
    """Return a linear spline basis of period 1 with evenly spaced knots."""
    position = cycles % 1 * knot_count
    left = np.minimum(position.astype(np.int32), knot_count - 1)
    fraction = (position - left).astype(np.float32)
    columns, values = np.stack([left, (left + 1) % knot_count]), np.stack([1 - fraction, fraction])
    wrapped = left == knot_count - 1
    return Term(np.where(wrapped, columns[::-1], columns), np.where(wrapped, values[::-1], values), knot_count)
