"""Training-job support: fingerprints, attempt counts, resumable stages, and validation without an ephemeris."""

import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.births.detection import build_births_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.evidence.fingerprint import compute_fingerprint
from bernoullinet.network.monitor import Monitor
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.pipeline import train_model
from support.births import MARS_FEATURES, add_events, compute_natal_features, make_births, sample_labels

BIRTHS, YEAR = make_births(600)
LABELS = sample_labels(3 * compute_natal_features(BIRTHS, MARS_FEATURES).sum(axis=1) - 1)
SMALL_SETTINGS = {"hidden_dims": [4], "epochs": 4, "feature_groups": ["sectors"]}


def build_births_dataset(records, labels, **settings):
    return build_dataset(build_births_table(records), TrainSettings(**settings), labels=labels)


@given(st.integers(0, 999), st.sampled_from([1e-3, 1, 1e6]), st.booleans())
def test_the_fingerprint_of_features_ignores_row_order(seed, scale, is_integer):
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 1, (200, 3)) * scale
    X, y, order = X.round() if is_integer else X, np.arange(200) % 2, rng.permutation(200)
    X[rng.random(X.shape) < 0.02] = np.nan

    def get_fingerprint(rows, labels):
        return compute_fingerprint(build_dataset(wrap_matrix(rows), TrainSettings(missing="fill"), labels=labels))

    assert get_fingerprint(X, y) == get_fingerprint(X[order], y[order]) == get_fingerprint(X, 1 - y)
    assert get_fingerprint(X, y) != get_fingerprint(X[1:], y[1:])
    assert (get_fingerprint(X, y) != get_fingerprint(X, y[order])) == (np.nanmax(X) > np.nanmin(X))


def test_tables_that_differ_only_in_their_last_feature_have_different_fingerprints():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 30)), rng.integers(2, size=200)
    tables = [wrap_matrix(X), wrap_matrix(np.column_stack([X[:, :-1], rng.normal(size=200)]))]
    first, second = (compute_fingerprint(build_dataset(table, TrainSettings(), labels=y)) for table in tables)
    assert first != second


def test_the_fingerprint_of_births_ignores_order_and_recipe():
    first = compute_fingerprint(build_births_dataset(BIRTHS, LABELS))
    assert first == compute_fingerprint(build_births_dataset(BIRTHS[::-1], 1 - LABELS[::-1], houses="equal"))
    assert first != compute_fingerprint(build_births_dataset(BIRTHS, LABELS[::-1]))


def test_only_a_different_analysis_of_the_same_births_counts_as_an_attempt(tmp_path):
    def run_attempt(records, labels, **settings):
        dataset = build_births_dataset(records, labels, **SMALL_SETTINGS | settings)
        report = train_model(
            dataset, TrainSettings(**SMALL_SETTINGS | settings), attempts=bernoullinet.Store(tmp_path).record_attempt
        ).report
        return report["evidence"]["earlier_attempts"], "Bonferroni" in " ".join(report["warnings"])

    assert run_attempt(BIRTHS, LABELS) == (0, False)
    assert run_attempt(BIRTHS[::-1], LABELS[::-1], seed=1, lr=0.1) == (0, False)
    assert run_attempt(BIRTHS, LABELS[::-1]) == (1, False)
    assert run_attempt(BIRTHS, LABELS, feature_groups=["sectors", "signs"]) == (2, True)
    assert run_attempt(BIRTHS, LABELS, hypotheses=[MARS_FEATURES]) == (3, True)
    assert run_attempt(BIRTHS, LABELS) == (3, True)
    assert run_attempt(BIRTHS[1:], LABELS[1:]) == (0, False)


class TrainingInterruptedError(Exception):
    pass


class InterruptingMonitor(Monitor):
    """Interrupts each stage once, and resumes from its checkpoint."""

    def __init__(self):
        self.checkpoints = {}

    def on_stage_start(self, trainer, stage):
        if stage in self.checkpoints:
            trainer.restore_state(self.checkpoints[stage])

    def on_launch(self, trainer, stage):
        if stage not in self.checkpoints and trainer.is_between_epochs:
            self.checkpoints[stage] = trainer.get_state()
            raise TrainingInterruptedError


def test_every_stage_resumes_to_the_same_report():
    settings = TrainSettings(
        folds=2, search={"hidden_dims": [[], [4]]}, simulations=1, hypotheses=[MARS_FEATURES], **SMALL_SETTINGS
    )
    dataset, monitor, report = build_births_dataset(BIRTHS, LABELS, **SMALL_SETTINGS), InterruptingMonitor(), None
    while report is None:
        try:
            report = train_model(dataset, settings, monitor=monitor).report
        except TrainingInterruptedError:
            continue
    assert report == train_model(dataset, settings).report
    assert {"search-1", "search-2", "training"} <= monitor.checkpoints.keys()
    assert all(re.fullmatch(r"[a-z0-9-]+", stage) for stage in monitor.checkpoints)


def test_simulations_report_progress_and_can_be_cancelled():
    class ProgressMonitor(Monitor):
        def on_progress(self, stage, done, total):
            progress_events.append((stage, done, total))
            if stage == "simulation-1":
                raise TrainingInterruptedError

    progress_events = []
    with pytest.raises(TrainingInterruptedError):
        train_model(
            build_births_dataset(BIRTHS, LABELS, **SMALL_SETTINGS),
            TrainSettings(simulations=2, **SMALL_SETTINGS),
            monitor=ProgressMonitor(),
        )
    assert progress_events == [
        ("evidence", 0, 1),
        ("simulation-0", 0, 2),
        ("simulation-0", 1, 2),
        ("simulation-1", 0, 2),
    ]


def test_validating_an_event_list_loads_no_ephemeris():
    script = """
import sys
from bernoullinet.births.detection import build_births_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.pipeline import validate_training
settings = TrainSettings(folds=2, hypotheses=["transit_mars_square_sun"])
dataset = build_dataset(build_births_table(%r), settings)
print(len(validate_training(dataset, settings).groups), "jplephem" in sys.modules)
"""
    records, year = make_births(40, years=1)
    script %= add_events(records, year, np.random.default_rng(0))
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert output.stdout.split()[1] == "False" and int(output.stdout.split()[0]) >= 78


@pytest.mark.parametrize("use_form", [False, True])
@pytest.mark.long
def test_the_settings_and_the_verdict_pass_through_the_service(server, use_form):
    births, labels = (
        BIRTHS[1 + use_form :],
        LABELS[1 + use_form :],
    )  # births that no other test has submitted to this server
    name, search = f"evidence-{int(use_form)}", '{"lr": [0.001, 0.01]}'
    if use_form:
        lines = [",".join(map(str, [*birth.values(), label])) for birth, label in zip(births, labels, strict=True)]
        fields = {"model": name, "epochs": 3, "hypotheses": "+".join(MARS_FEATURES), "search": search, "folds": 2}
        response = server.post(
            "/train", data=fields, files={"file": "\n".join(["utc,latitude,longitude,label", *lines])}
        )
        report = server.wait(response.json()["id"])["report"]
    else:
        settings = {"epochs": 3, "hypotheses": [MARS_FEATURES], "search": {"lr": [0.001, 0.01]}, "folds": 2}
        report = server.train(model=name, births=births, labels=labels.tolist(), **settings)["report"]
    assert report["evidence"]["hypotheses"][0]["verdict"] == "detected" and len(report["search"]["candidates"]) == 2
    assert server.predict(model=name, births=births[:1])["verdict"] == report["evidence"]["verdict"] == "detected"
    second_job = server.train(
        model=f"{name}-again", births=births[::-1], labels=labels[::-1].tolist(), epochs=1, seed=3
    )
    assert second_job["report"]["evidence"]["earlier_attempts"] == 1  # the same births, with no hypothesis
    assert second_job["report"]["evidence"]["p_value"] == report["evidence"]["p_value"]
