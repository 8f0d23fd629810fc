"""The daily timeline, calendar periods and survival metrics."""

import numpy as np
import pytest

from bernoullinet.charts import Recipe, feature_names, features, read_records
from bernoullinet.charts.timeline import ChartTimeline
from bernoullinet.forecasting.periods import divide_range
from bernoullinet.settings.forecast import ForecastOptions
from bernoullinet.stats.survival import compute_concordance, compute_integrated_brier, estimate_survival
from support.births import make_births

ALL_GROUPS = ("signs", "transits", "transits_to_angles", "solar_return", "lunar_return", "directions")


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": ALL_GROUPS, "zodiac": "lahiri", "outer_planets": True}, {"birth_times": "unknown"}],
    ids=["default", "sidereal", "untimed"],
)
@pytest.mark.parametrize("offsets", [np.arange(400.0), np.arange(0, 3000.0, 97), np.zeros(1)], ids=len)
@pytest.mark.parametrize("stride", [1, 40])
def test_timeline_equals_the_features_of_each_day(options, offsets, stride):
    recipe, births = Recipe(name="event", **options), read_records(make_births(6)[0])
    days = 2451545.0 + 50 * np.arange(6)[:, None] + offsets
    rows = np.column_stack([births[:, :3].repeat(len(offsets), axis=0), days.ravel()])
    expected = features(recipe, rows).reshape(*days.shape, -1)[:, :, ::stride]
    actual = np.full(expected.shape, np.nan)
    is_used = np.arange(len(feature_names(recipe))) % stride == 0
    ChartTimeline(recipe, days.min(), days.max(), is_used).fill_features(births, days, actual)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("week", [("2027-12-30", "2028-01-02"), ("2028-01-03", "2028-01-09"), ("2028-01-10", "2028-01-10")]),
        ("month", [("2027-12-30", "2027-12-31"), ("2028-01-01", "2028-01-10")]),
        ("year", [("2027-12-30", "2027-12-31"), ("2028-01-01", "2028-01-10")]),
    ],
)
def test_periods_follow_the_calendar(period, expected):
    date_range = divide_range(ForecastOptions(start="2027-12-30", end="2028-01-10", period=period))
    assert [(period["start"], period["end"]) for period in date_range.periods] == expected
    assert len(date_range.days) == 12


def test_survival_metrics_match_a_worked_example():
    durations, is_event = np.array([1.0, 2, 3, 4]), np.array([True, False, True, False])
    assert estimate_survival(durations, is_event, np.array([0, 1, 2.5, 3])) == pytest.approx([1, 0.75, 0.75, 0.375])
    assert compute_concordance(np.array([0.9, 0.95, 0.5, 0.5]), durations, is_event) == pytest.approx(2.5 / 4)
    survival = np.array([[0.2], [0.5], [0.4], [0.9]])
    expected = (0.2**2 + (0.4**2 + 0.1**2) / (2 / 3)) / 4  # a third are censored at time 2
    assert compute_integrated_brier(survival, durations, is_event, np.array([3.0])) == pytest.approx(expected)
