"""Training on a cohort or a list of events, and forecasting through the library."""

from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest

from bernoullinet import features, forecast, load_model, predict, save_model, train
from bernoullinet.reports.text import format_report
from support import cohorts
from support.errors import assert_names, raises_error

YEARS = {"start": "2000-01-01", "end": "2011-12-31"}
YEAR = {"start": "2005-01-01", "end": "2005-12-31"}
QUICK = {"feature_groups": ["transits"], "population": False, "epochs": 3, "evidence": False}
PEOPLE = cohorts.make_people(40, seed=9)


def test_risks_and_transit_match_the_true_hazard(hazard_model):
    result = forecast(hazard_model, PEOPLE, period="day", **YEARS)
    days = cohorts.list_days(PEOPLE, **YEARS)
    true_risks = 1 - np.exp(-cohorts.compute_hazards(PEOPLE, days, 4).sum(axis=1))
    assert result.probabilities.sum(axis=1).mean() == pytest.approx(true_risks.mean(), rel=0.1)
    assert np.corrcoef(result.probabilities.sum(axis=1), true_risks)[0, 1] > 0.85
    assert np.array_equal(result.probabilities > 2 * result.baseline, cohorts.detect_transits(PEOPLE, days))
    assert (result.conditional, result.verdict, result.caveat) == (False, "detected", None)


def test_report_judges_the_model_as_a_survival_model(hazard_model, cohort):
    survival = hazard_model.report["survival"]
    assert (survival["people"], survival["events"]) == (1500, (cohort["event_date"] != "").sum())
    assert survival["chart_effects"] == [{"name": cohorts.TRANSIT, "hazard_ratio": pytest.approx(4, rel=0.25)}]
    test = survival["test"]
    assert test["people"] == sum(test["calibration"]["people"]) == pytest.approx(300, rel=0.1)
    assert test["model"]["integrated_brier"] < test["age_only"]["integrated_brier"]
    assert test["model"]["concordance"] > 0.6
    assert np.mean(test["calibration"]["predicted"]) == pytest.approx(
        np.mean(test["calibration"]["observed"]), abs=0.06
    )
    assert_names(format_report(hazard_model.report), "Integrated Brier", "Kaplan-Meier", cohorts.TRANSIT)


@pytest.mark.long
def test_without_an_effect_forecasts_equal_the_baseline():
    cohort = cohorts.simulate_cohort(800, seed=1)
    events = cohort[cohort["event_date"] != ""].drop(columns=["observed_from", "observed_until"])
    for model in (train(cohort, **QUICK), train(events, recipe="event", epochs=3)):
        result = forecast(model, PEOPLE, **YEAR)
        assert np.array_equal(result.probabilities, result.baseline)


@pytest.mark.long
@pytest.mark.parametrize("options", [{"hidden_dims": []}, {"standardize": False, "test_fraction": 0}], ids=str)
def test_other_networks_carry_the_chart_effect(cohort, options):
    model = train(cohort, **QUICK, **options)
    result = forecast(model, PEOPLE, start="2005-01-01", end="2005-01-01")
    hazards = -np.log1p(-result.probabilities[:, 0]) / -np.log1p(-result.baseline[:, 0])
    in_transit = cohorts.detect_transits(PEOPLE, cohorts.list_days(PEOPLE, "2005-01-01", "2005-01-01"))[:, 0]
    (effect,) = model.report["survival"]["chart_effects"]
    assert hazards[in_transit].mean() / hazards[~in_transit].mean() == pytest.approx(effect["hazard_ratio"], rel=1e-3)


@pytest.mark.long
def test_weekday_is_learned_only_where_it_matters(hazard_model, cohort):
    assert hazard_model.signature.time_features == ("event_age", "years_since_2000", "years_observed")
    dates = np.busday_offset(cohort["event_date"].to_numpy("datetime64[D]"), 0, "forward", weekmask="Sat")
    saturdays = cohort.assign(event_date=dates).astype({"event_date": "string"})
    saturdays.loc[saturdays["event_date"].notna(), "observed_until"] = ""
    model = train(saturdays, **QUICK | {"epochs": 20})
    week = forecast(model, PEOPLE, start="2005-01-03", end="2005-01-09", period="day").baseline.sum(axis=0)
    assert week[5] > 0.8 * week.sum()


@pytest.mark.parametrize("name", ["hazard_model", "event_model"])
def test_periods_add_up_after_saving(name, request, tmp_path):
    model = request.getfixturevalue(name)
    save_model(model, tmp_path / "model")
    years = forecast(load_model(tmp_path / "model"), PEOPLE, period="year", **YEARS)
    months = forecast(model, PEOPLE, **YEARS)
    np.testing.assert_allclose(months.probabilities.reshape(40, 12, 12).sum(axis=2), years.probabilities, rtol=1e-9)
    np.testing.assert_allclose(months.baseline.reshape(40, 12, 12).sum(axis=2), years.baseline, rtol=1e-9)


def test_list_of_events_gives_a_conditional_forecast(event_model):
    person = PEOPLE[:1]
    result = forecast(event_model, person, period="day", **YEAR)
    assert (result.conditional, result.verdict) == (True, "detected")
    assert [result.probabilities.sum(), result.baseline.sum()] == pytest.approx([1, 1])
    rows = person.loc[[0] * 365].assign(event_date=[period["start"] for period in result.periods])
    p_hat = predict(event_model, rows).probabilities
    expected = result.baseline[0] * p_hat / (1 - p_hat)
    np.testing.assert_allclose(result.probabilities[0], expected / expected.sum(), rtol=1e-3)


def test_conditional_baseline_follows_the_ages_of_the_list(event_model):
    birth = {"utc": "1950-01-01T12:00Z", "latitude": 48, "longitude": 7.5}
    lifetime = {"start": "1940-01-01", "end": "2069-12-31", "period": "year"}
    baseline = forecast(event_model, birth, **lifetime).baseline[0]
    assert not baseline[:10].any()
    assert baseline[40:100].sum() > 0.9
    report = {key: value for key, value in event_model.report.items() if key != "ages"}
    earlier_release = forecast(replace(event_model, report=report), birth, **lifetime)
    assert earlier_release.baseline[0, 10:] == pytest.approx(1 / 120, rel=0.01)
    assert "ages" in earlier_release.caveat


def test_ages_and_years_outside_training_are_unusual(hazard_model):
    assert forecast(hazard_model, PEOPLE[:5], **YEAR).unusual == []
    result = forecast(hazard_model, PEOPLE[:5], start="2080-01-01", end="2080-12-31")
    assert ({entry["column"] for entry in result.unusual}, result.unusual_rows) == ({"start", "end", "age"}, 5)


def test_unusual_year_is_the_calendar_year_on_its_first_and_last_day(hazard_model):
    result = forecast(hazard_model, PEOPLE[:1], start="2097-01-01", end="2098-12-31")
    values = {entry["column"]: entry["value"] for entry in result.unusual}
    assert (values["start"], values["end"]) == (2097, 2098)


def test_observed_from_is_read_from_the_column_that_training_used(hazard_model):
    expected = forecast(hazard_model, PEOPLE.assign(observed_from="1992-01-01"), **YEAR).baseline
    model = replace(hazard_model, settings=hazard_model.settings | {"observed_from_column": "entry"})
    for name in ("entry", "Observed.from"):
        assert np.array_equal(forecast(model, PEOPLE.assign(**{name: "1992-01-01"}), **YEAR).baseline, expected)
    with raises_error("invalid_time", "or earlier", column="entry"):
        forecast(model, PEOPLE.assign(entry="1992-01-01 or earlier"), **YEAR)


def test_observed_from_defaults_to_start(hazard_model):
    default = forecast(hazard_model, PEOPLE, **YEAR).baseline
    assert np.array_equal(forecast(hazard_model, PEOPLE.assign(observed_from=YEAR["start"]), **YEAR).baseline, default)
    assert not np.array_equal(
        forecast(hazard_model, PEOPLE.assign(observed_from="1992-01-01"), **YEAR).baseline, default
    )
    with raises_error("inconsistent_birth", "2006-01-01", column="observed_from"):
        forecast(hazard_model, PEOPLE.assign(observed_from="2006-01-01"), **YEAR)


@pytest.mark.parametrize(
    ("options", "code", "field"),
    [
        ({"end": "2004-12-31"}, "conflicting_settings", "end"),
        ({"end": "2200-12-31"}, "too_large", "end"),
        ({"start": 0}, "invalid_value", "start"),
        ({"start": "1500-01-01"}, "invalid_value", "start"),
        ({"period": "decade"}, "invalid_value", "period"),
        ({"start": "1900-01-01", "end": "1900-12-31"}, "out_of_range", None),
    ],
)
def test_invalid_range_is_an_error(hazard_model, options, code, field):
    with raises_error(code, field=field):
        forecast(hazard_model, PEOPLE, **YEAR | options)


@pytest.mark.parametrize(
    "convert", [date.fromisoformat, np.datetime64, partial(np.array, dtype="M8[ns]"), pd.Timestamp]
)
def test_range_takes_any_date_type(hazard_model, convert):
    result = forecast(hazard_model, PEOPLE[:1], period="year", **{name: convert(text) for name, text in YEAR.items()})
    assert result.periods == [YEAR]


def test_models_are_used_only_for_what_they_predict(model, hazard_model):
    with raises_error("incompatible_model", "event_date"):
        forecast(model, PEOPLE, **YEAR)
    with raises_error("incompatible_model", "forecast"):
        predict(hazard_model, PEOPLE.assign(event_date="2005-01-01"))
    with raises_error("incompatible_model", "observed_until", "no single feature vector"):
        features(hazard_model, PEOPLE.assign(event_date="2005-01-01"))
    with raises_error("missing_column", "sex"):
        forecast(hazard_model, PEOPLE.drop(columns="sex"), **YEAR)


@pytest.mark.parametrize(
    ("cells", "code", "column"),
    [
        ({"event_date": "1900-01-01"}, "inconsistent_birth", "event_date"),
        ({"event_date": "1989-01-01"}, "inconsistent_birth", "event_date"),
        ({"event_date": "2100-01-01"}, "inconsistent_birth", "event_date"),
        ({"event_date": "", "observed_until": ""}, "missing_value", "observed_until"),
        ({"observed_until": "1989-01-01"}, "inconsistent_birth", "observed_until"),
        ({"observed_until": "ongoing"}, "invalid_date", "observed_until"),
        ({"observed_until": "01/02/2040"}, "ambiguous_date", "observed_until"),
        ({"observed_from": "1900-01-01"}, "inconsistent_birth", "observed_from"),
    ],
)
def test_invalid_observation_is_a_row_error(cohort, cells, code, column):
    table = cohort[:100].copy()
    table.loc[6, list(cells)] = list(cells.values())
    with raises_error(code, row=7, column=column):
        train(table, **QUICK)
    assert train(table, missing="drop", **QUICK).report["survival"]["people"] == 99


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"split_by": "score"}, {"threshold": 0.2}], ids=str)
def test_settings_that_distort_a_hazard_are_rejected(cohort, options):
    with raises_error("conflicting_settings", "observed_until", field=next(iter(options))):
        train(cohort[:100], **options)


def test_cohort_needs_events(cohort):
    with raises_error("too_few_rows", "event_date", "found 0"):
        train(cohort[:100].assign(event_date=""))
