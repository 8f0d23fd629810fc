import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

import bernoullinet
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training import pipeline
from bernoullinet.training.folds import plan_folds
from support.births import sample_labels
from support.errors import raises_error

X = np.random.default_rng(0).normal(size=(1500, 5))
Y = sample_labels(3 * X[:, 0] * X[:, 1] + X[:, 2])
DATASET = build_dataset(wrap_matrix(X), TrainSettings(), labels=Y)
SEARCH = {"hidden_dims": [[], [16]], "lr": [1e-6, 0.01], "l2": [0.0001]}


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.long
def test_search_selects_best_candidate_without_test_labels(folds, monkeypatch):
    settings = TrainSettings(search=SEARCH, folds=folds, epochs=30)
    model, split = pipeline.train_model(DATASET, settings), pipeline.validate_training(DATASET, settings)
    search = model.report["search"]
    assert (model.dims, model.settings["lr"], model.settings["l2"]) == ((5, 16, 1), 0.01, 0.0001)
    assert search["chosen"].items() <= search["candidates"][0].items() and len(search["candidates"]) == 4
    flipped_labels = Y.astype(np.uint8)
    flipped_labels[split.test] ^= 1
    monkeypatch.setattr(pipeline, "split_rows", lambda *_: split)
    other = pipeline.train_model(replace(DATASET, y=flipped_labels), settings).report
    assert other["search"] == search and other["test"]["auc"] < 0.3


def test_folds_test_each_row_once_and_validate_on_other_rows():
    settings = TrainSettings(folds=4, hidden_dims=[16], lr=0.01)
    folds = plan_folds(DATASET.y, settings, pipeline.validate_training(DATASET, settings), 5)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(Y)))
    for fold in folds:
        assert sorted(np.concatenate([fold.train, fold.validation, fold.test])) == list(range(len(Y)))
    report = pipeline.train_model(DATASET, settings).report
    assert report["cross_validation"]["mean"]["auc"] == pytest.approx(report["test"]["auc"], abs=0.05)
    noise_model = bernoullinet.train(X, sample_labels(np.zeros(len(X)), 1), folds=4, early_stopping=False, epochs=40)
    assert noise_model.report["cross_validation"]["mean"]["auc"] == pytest.approx(0.5, abs=0.05)


def test_folds_score_the_model_that_their_rows_would_save(monkeypatch):
    settings = TrainSettings(folds=2, epochs=10)
    fold = plan_folds(DATASET.y, settings, pipeline.validate_training(DATASET, settings), 5)[0]
    reported_loss = pipeline.train_model(DATASET, settings).report["cross_validation"]["folds"][0]["log_loss"]
    monkeypatch.setattr(pipeline, "split_rows", lambda *_: fold.drop_test_rows())
    dataset = replace(DATASET, values=DATASET.values[fold.non_test], y=DATASET.y[fold.non_test])
    ranges = pipeline.fit_training_ranges(DATASET.signature, DATASET.values, DATASET.origin, DATASET.births)
    monkeypatch.setattr(pipeline, "fit_training_ranges", lambda *_: ranges)
    p_hat = pipeline.train_model(dataset, TrainSettings(epochs=10)).compute_probabilities(X[fold.test])
    assert reported_loss == pytest.approx(reference.log_loss(Y[fold.test], p_hat), abs=1e-4)


def test_large_search_scores_only_its_finalists_as_ensembles():
    search = bernoullinet.train(X, Y, epochs=5, search={"lr": [1e-6, 1e-5, 0.003, 0.006, 0.01, 0.02]}).report["search"]
    assert [candidate.get("screened_out") for candidate in search["candidates"]] == [None] * 4 + [True] * 2
    assert {candidate["lr"] for candidate in search["candidates"][4:]} == {1e-6, 1e-5}


def test_diverged_candidate_ranks_last():
    report = bernoullinet.train(X, Y, optimizer="sgd", epochs=5, search={"lr": [1e6, 0.05]}).report
    json.dumps(report, allow_nan=False)
    assert [(c["lr"], c["validation_loss"] is None) for c in report["search"]["candidates"]] == [
        (0.05, False),
        (1e6, True),
    ]
    with raises_error("training_diverged", "candidate"):
        bernoullinet.train(X, Y, optimizer="sgd", epochs=5, search={"lr": [1e6]})


@pytest.mark.parametrize(
    ("settings", "code", "values"),
    [
        ({"search": {"hidden_dims": [[4], [300, 300]]}}, "too_large", ["search", "50,000"]),
        (
            {"search": {"lr": [k / 100 for k in range(1, 30)]}, "folds": 20, "epochs": 100_000},
            "too_large",
            ["search", "580 networks"],
        ),
        (
            {"search": {"lr": [0.1]}, "early_stopping": False, "validation_fraction": 0},
            "conflicting_settings",
            ["search", "validation_fraction"],
        ),
        ({"folds": 3, "continue_from": 1}, "conflicting_settings", ["folds", "continue_from"]),
    ],
)
def test_validation_rejects_settings_before_training(settings, code, values):
    with raises_error(code, *values):
        pipeline.validate_training(DATASET, TrainSettings(**settings), max_parameters=50_000)


@pytest.mark.parametrize(
    ("settings", "code", "values"),
    [
        ({"folds": 8}, "too_few_rows", ["folds", " 8 ", " 6 "]),
        ({"search": {}}, "invalid_value", ["search", "hidden_dims", "lr"]),
        ({"search": {"epochs": [1]}}, "unknown_field", ["search.epochs"]),
        ({"search": {name: list(range(1, 8)) for name in ("lr", "l1", "l2")}}, "invalid_value", [256, 343]),
    ],
)
def test_invalid_settings_are_rejected(settings, code, values):
    with raises_error(code, *values):
        bernoullinet.train(X[:100], np.arange(100) < 6, **settings)


@pytest.mark.parametrize("hidden_dims", [[], [16], [16, 8]])
def test_importance_matches_shuffling_each_column(hidden_dims):
    settings = TrainSettings(hidden_dims=hidden_dims, lr=0.01)
    model, test_rows = pipeline.train_model(DATASET, settings), pipeline.validate_training(DATASET, settings).test
    importance, rng = model.report["importance"], np.random.default_rng(0)
    base_loss = reference.log_loss(Y[test_rows], model.compute_probabilities(X[test_rows]))
    assert importance["rows"] == len(test_rows)
    assert {f["name"] for f in importance["features"][: 3 if hidden_dims else 1]} <= {"x1", "x2", "x3"}
    for feature in importance["features"]:
        rows, column = np.tile(X[test_rows], (10, 1)), int(feature["name"][1:]) - 1
        rows[:, column] = rng.permutation(rows[:, column])
        loss_increase = reference.log_loss(np.tile(Y[test_rows], 10), model.compute_probabilities(rows)) - base_loss
        assert feature["loss_increase"] == pytest.approx(loss_increase, abs=3 * feature["standard_error"] + 1e-3)


def test_the_curves_agree_with_the_scores():
    settings = TrainSettings(population=False)  # so that the saved network is the one evaluated on the test rows
    model, test_rows = pipeline.train_model(DATASET, settings), pipeline.validate_training(DATASET, settings).test
    report, p_hat = model.report, model.compute_probabilities(X[test_rows])
    fpr, tpr = report["roc"]["false_positive_rate"], report["roc"]["true_positive_rate"]
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1) and len(fpr) <= 101
    assert report["test"]["auc"] == pytest.approx(reference.roc_auc_score(Y[test_rows], p_hat), abs=1e-4)
    assert report["test"]["average_precision"] == pytest.approx(
        reference.average_precision_score(Y[test_rows], p_hat), abs=1e-4
    )
    assert np.trapezoid(tpr, fpr) == pytest.approx(report["test"]["auc"], abs=0.005)
    bins = np.argsort(p_hat).reshape(10, -1)
    np.testing.assert_allclose(report["calibration"]["predicted"], p_hat[bins].mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(report["calibration"]["observed"], Y[test_rows][bins].mean(axis=1), atol=1e-4)


def test_importance_finds_the_informative_feature_among_many():
    X_wide = np.random.default_rng(2).normal(size=(3000, 200))
    importance = bernoullinet.train(X_wide, sample_labels(2 * X_wide[:, 123]), hidden_dims=[8]).report["importance"]
    top_feature = importance["features"][0]
    assert len(importance["features"]) == 50
    assert top_feature["name"] == "x124" and top_feature["loss_increase"] > 4 * top_feature["standard_error"]


def test_importance_finds_an_interaction_among_many_features():
    X_wide = np.random.default_rng(0).normal(size=(6000, 80))
    model = bernoullinet.train(X_wide, X_wide[:, 60] * X_wide[:, 70] > 0, hidden_dims=[32], population=False)
    assert {entry["name"] for entry in model.report["importance"]["features"][:2]} == {"x61", "x71"}
