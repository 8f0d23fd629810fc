from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.births.detection import build_births_table
from bernoullinet.births.fields.dates import to_calendar_months
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.controls import add_controls
from bernoullinet.datasets.splits import split_rows
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.folds import plan_folds
from support import get_reference_file
from support.births import add_events, make_births
from support.errors import assert_names, raises_error


def make_events(person_count, seed=0, years=10):
    """Return event records, one to three per person, and each record's person index."""
    rng, (records, year) = np.random.default_rng(seed), make_births(person_count, seed, years)
    person_ids = np.repeat(np.arange(person_count), rng.integers(1, 4, person_count))
    return add_events([records[k] for k in person_ids], year[person_ids], rng), person_ids


@given(st.integers(80, 200), st.integers(0, 999))
def test_splits_keep_people_together_and_balance_dates_across_labels(person_count, seed):
    settings = TrainSettings(seed=seed, folds=3)
    events = build_dataset(build_births_table(make_events(person_count, seed)[0]), settings)
    dataset = add_controls(events)
    split = split_rows(dataset, settings)
    folds = plan_folds(dataset.y, settings, split, 354)
    birth_days, day = dataset.births[:, 0], dataset.births[:, 3]
    assert set(map(tuple, dataset.births[dataset.y == 1])) <= set(map(tuple, events.births))
    for rows in (split.train, split.validation, split.test, *(fold.test for fold in folds)):
        negative_rows, positive_rows = (rows[dataset.y[rows] == label] for label in (0, 1))
        cohorts = to_calendar_months(birth_days) // 12
        assert Counter(zip(cohorts[negative_rows], day[negative_rows], strict=True)) == Counter(
            zip(cohorts[positive_rows], day[positive_rows], strict=True)
        )
        assert set(birth_days[negative_rows]) == set(birth_days[positive_rows])
        assert not set(birth_days[rows]) & set(np.delete(birth_days, rows))


def test_controls_are_determined_by_the_births():
    def sample_controls(records):
        dataset = add_controls(build_dataset(build_births_table(records), TrainSettings()))
        return set(map(tuple, dataset.births[dataset.y == 0]))

    records, year = make_births(1000, years=2)
    events = add_events(records, year, np.random.default_rng(0))
    assert sample_controls(events) == sample_controls(events[::-1])
    assert len(sample_controls(events) - sample_controls(events[10:])) <= 50


def test_real_deaths_score_as_chance_and_carry_the_caveat():
    model = bernoullinet.train(get_reference_file("data/gauquelin/deaths.csv"))
    report = model.report
    assert abs(report["test"]["auc"] - 0.5) < 0.05
    assert report["evidence"]["verdict"] == "not_detected"
    assert sum(report["rows"].values()) == 2 * report["data"]["controls"]["drawn"]
    birth = {"utc": "1915-03-17T10:20:00Z", "latitude": 45.9, "longitude": 0.7, "event_date": "2000-03-07"}
    assert "not the chance" in bernoullinet.predict(model, [birth]).caveat


def test_grouped_events_still_yield_a_test_split():
    records, person_ids = make_events(900, years=5)
    rows = [record | {"family": f"f{k // 3}"} for record, k in zip(records, person_ids, strict=True)]
    report = bernoullinet.train(rows, group="family", hidden_dims=[], epochs=1, feature_groups=["transits"]).report
    assert 0.05 < report["rows"]["test"] / sum(report["rows"].values()) < 0.35
    assert report["data"]["controls"]["unmatched"] < 20


def test_control_inherits_covariates_and_split_by_value():
    records, person_ids = make_events(300)
    rows = [
        record | {"source": f"s{k % 3}", "entered": k} for record, k in zip(records, person_ids.tolist(), strict=True)
    ]
    report = bernoullinet.train(rows, covariates=["source"], split_by="entered", hidden_dims=[], epochs=1).report
    assert report["rows"]["test"] and report["evidence"]["verdict"] == "not_detected"


def test_no_control_date_precedes_its_birth():
    records, year = make_births(300, years=3)
    days = ((year - 1970) * 365.2425 + 100).astype("datetime64[D]")
    rows = [record | {"event_date": str(day)} for record, day in zip(records, days, strict=True)]
    dataset = add_controls(build_dataset(build_births_table(rows), TrainSettings()))
    assert np.all(dataset.births[:, 3] + 1 >= dataset.births[:, 0])
    unmatched_count = dataset.notes["controls"]["unmatched"]
    assert unmatched_count > 0
    assert_names(dataset.warnings[-1], f"{unmatched_count} of 300")


def test_events_without_same_year_births_are_rejected():
    births = [{"utc": f"{y}-06-01T10:00Z", "latitude": 48.85, "longitude": 2.35} for y in range(1900, 1930)]
    with raises_error("too_few_rows", "same year", "found 0", "30 people", field="births"):
        bernoullinet.train([birth | {"event_date": "1970-01-01"} for birth in births])


def test_baseline_adjusts_user_supplied_negatives_for_age():
    records, year = make_births(1500)
    rng = np.random.default_rng(0)
    rows = add_events(records, year, rng) + add_events(records, year + 60 * rng.random(1500) - 19, rng)
    report = bernoullinet.train(rows, np.repeat([1, 0], 1500), hidden_dims=[], epochs=10).report
    evidence = report["evidence"]
    assert evidence["baseline_auc"] > 0.7 and report["test"]["auc"] > 0.55 and "caveat" not in evidence
    assert evidence["verdict"] == "not_detected" and "mostly through age" in evidence["summary"]
