"""Hypotheses, studies and evaluations on lists of events."""

import numpy as np
import pytest

import bernoullinet
from bernoullinet.charts import Recipe, feature_names, features, read_records
from bernoullinet.cli.study import format_study
from support.births import add_events, make_births
from support.errors import raises_error

TRANSIT, BIRTHDAY_TRANSIT = "transit_mars_conjunct_moon", "transit_sun_conjunct_sun"
SETTINGS = {"feature_groups": ["transits"], "hidden_dims": [], "population": False}


def make_events(count, seed=0, effect=False):
    """With `effect`, events under TRANSIT are four times as frequent."""
    rng = np.random.default_rng(seed)
    events = add_events(*make_births(4 * count if effect else count, seed, years=30), rng)
    if not effect:
        return events
    recipe = Recipe(name="event", groups=("transits",))
    is_exposed = features(recipe, read_records(events))[:, feature_names(recipe).index(TRANSIT)] > 0
    return [events[k] for k in np.flatnonzero(is_exposed | (rng.random(len(events)) < 0.25))[:count]]


def make_birthday_events(count):
    """Return events of which a sixth are within about a week of a birthday."""
    rng = np.random.default_rng(0)
    records, year = make_births(count, years=30)
    fraction = np.where(rng.random(count) < 1 / 6, rng.normal(0, 5 / 365, count), rng.random(count))
    days = ((year + rng.integers(20, 40, count) + fraction - 1970) * 365.2425).astype("datetime64[D]")
    return [record | {"event_date": str(day)} for record, day in zip(records, days, strict=True)]


def test_hypothesis_that_the_baseline_determines_is_not_testable():
    events = make_birthday_events(3000)
    model = bernoullinet.train(events, hypotheses=[BIRTHDAY_TRANSIT, TRANSIT], epochs=1, **SETTINGS)
    determined, testable = model.report["evidence"]["hypotheses"]
    assert (determined["verdict"], determined["odds_ratio"], determined["p_value"]) == ("not_testable", None, None)
    assert determined["counts"]["yes"]["present"] > 2 * determined["counts"]["no"]["present"]
    assert testable["verdict"] == "not_detected"
    study = bernoullinet.study(events, hypotheses=[BIRTHDAY_TRANSIT])
    assert study["verdict"] == "not_testable"
    assert study["hypotheses"][0]["observed"] == determined["counts"]["yes"]["present"]


def test_study_detects_a_transit_only_in_the_group_that_has_the_effect():
    groups = {"planted": make_events(800, effect=True), "null": make_events(700, 1), "small": make_events(20, 2)}
    rows = [event | {"kind": name} for name, events in groups.items() for event in events]
    study = bernoullinet.study(rows, hypotheses=[TRANSIT], by="kind")
    planted, null, small = study["hypotheses"]
    assert [result["verdict"] for result in (study, planted, null)] == ["detected", "detected", "not_detected"]
    assert small["verdict"] == "too_little_data" and small["observed"] is None
    assert planted["observed"] > 2 * planted["expected"] and planted["z"] > 4
    assert null["p_value"] == pytest.approx(min(2 * null["p_value_uncorrected"], 1), rel=0.01)
    assert [group["tested"] for group in study["data"]["groups"]] == [True, True, False]
    assert TRANSIT in format_study(study)


def test_study_rejects_a_transit_without_event_dates_or_beside_a_natal_feature():
    with raises_error("missing_field", "event_date"):
        bernoullinet.study(make_births(60)[0], hypotheses=[TRANSIT])
    with raises_error("unknown_feature", "mars_sector_1", field="hypotheses"):
        bernoullinet.study(make_events(60), hypotheses=[TRANSIT, "mars_sector_1"])


def test_study_of_a_transit_over_http_matches_the_library(server):
    request = {"births": make_events(600, effect=True), "hypotheses": [TRANSIT]}
    job = server.wait(server.post("/studies", json=request).json()["id"])
    assert job["result"]["hypotheses"] == bernoullinet.study(request["births"], hypotheses=[TRANSIT])["hypotheses"]


def test_evaluate_draws_control_dates_for_a_list_of_events():
    events = make_events(2000, effect=True)
    model = bernoullinet.train(events, evidence=False, l1=0.003, **SETTINGS)
    evaluation = bernoullinet.evaluate(model, make_events(1500, 1, effect=True), against=model)
    assert evaluation["rows_read"] == 1500 and evaluation["rows_trained_on"] == 0
    assert evaluation["test"]["rows"] == 2 * (1500 - sum(evaluation["dropped"].values()))
    assert evaluation["replication"]["verdict"] == "detected"
    assert evaluation["comparison"]["auc"]["difference"] == 0
    assert bernoullinet.evaluate(model, make_events(1500, 2))["replication"]["verdict"] == "not_detected"
    assert bernoullinet.evaluate(model, events)["rows_trained_on"] > 3000


def test_evaluate_gives_a_control_the_input_columns_of_its_event():
    events = [event | {"income": k % 7} for k, event in enumerate(make_events(400))]
    model = bernoullinet.train(events, recipe="event", columns=["income"], evidence=False, epochs=2, **SETTINGS)
    assert bernoullinet.evaluate(model, events)["test"]["auc"] == pytest.approx(0.5, abs=0.03)
