import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import bernoullinet
from bernoullinet import BernoulliClassifier, Store
from bernoullinet.cli import main
from bernoullinet.stats.thresholds import select_threshold
from bernoullinet.training import pipeline
from support.errors import assert_names, raises_error


def make_imbalanced_dataset(row_count, seed):
    """Return X and y, with about 5% positive labels."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    return X, (X[:, 0] + rng.logistic(size=row_count) > 3.4).astype(int)


@pytest.fixture(scope="module")
def model():
    return bernoullinet.train(*make_imbalanced_dataset(4000, 0), threshold="recall=0.8")


@given(st.integers(0, 999), st.sampled_from([0, 1, 5]))
def test_each_rule_matches_exhaustive_search(seed, decimals):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=200).round(decimals)
    y = (3 * z + rng.logistic(size=200) > 2).astype(int)
    p_hat = 1 / (1 + np.exp(-z))
    precision, recall, _ = (array[:-1] for array in metrics.precision_recall_curve(y, p_hat))
    flagged = {rule: p_hat >= select_threshold(rule, z, y) for rule in ("best_f1", "recall=0.8", "precision=0.6")}
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
    assert metrics.f1_score(y, flagged["best_f1"]) == pytest.approx(f1.max())
    assert y[flagged["recall=0.8"]].sum() / y.sum() == pytest.approx(recall[recall >= 0.8].min())
    assert y[flagged["precision=0.6"]].sum() / y.sum() == pytest.approx(recall[precision >= 0.6].max())


def test_minimum_recall_generalizes_to_new_rows(model):
    X, y = make_imbalanced_dataset(40_000, 1)
    assert 0.72 < metrics.recall_score(y, model.predict_label(X)) < 0.88
    assert metrics.recall_score(y, model.predict_label(X, 0.5)) < 0.1
    assert model.report["threshold"] == model.threshold in [row["threshold"] for row in model.report["thresholds"]]


def test_threshold_selection_ignores_test_rows(monkeypatch):
    X, y = make_imbalanced_dataset(2000, 0)
    splits, split_rows = [], pipeline.split_rows
    monkeypatch.setattr(
        pipeline, "split_rows", lambda *a: splits[0] if splits else splits.append(split_rows(*a)) or splits[0]
    )
    first = bernoullinet.train(X, y, threshold="best_f1")
    y[splits[0].test] ^= 1
    second = bernoullinet.train(X, y, threshold="best_f1")
    assert first.threshold == second.threshold and first.report["test"] != second.report["test"]


@pytest.mark.parametrize(
    ("settings", "code", "values"),
    [
        ({"threshold": "f2"}, "invalid_value", ["0 to 1", "best_f1", "'f2'"]),
        ({"threshold": 1.5}, "invalid_value", ["0 to 1", 1.5]),
        (
            {"threshold": "best_f1", "early_stopping": False, "validation_fraction": 0},
            "conflicting_settings",
            ["validation_fraction"],
        ),
    ],
)
def test_invalid_threshold_setting_is_rejected(settings, code, values):
    with raises_error(code, *values, field="threshold"):
        bernoullinet.train(*make_imbalanced_dataset(400, 0), **settings)


def test_unreachable_precision_is_rejected():
    with raises_error("training_failed", "precision=0.9", "0.50"):
        select_threshold("precision=0.9", np.array([3.0, 2, 1]), np.array([0, 1, 0]))


def test_every_interface_uses_model_threshold_unless_overridden(model, server, tmp_path):
    store = Store(server.directory)
    store.publish("rare", model)
    X = make_imbalanced_dataset(60, 2)[0]
    pd.DataFrame(X, columns=["x1", "x2"]).to_csv(tmp_path / "new.csv", index=False)
    tensor = {"name": "features", "shape": X.shape, "datatype": "FP64", "data": X.ravel().tolist()}
    for overrides, threshold in (({}, model.threshold), ({"threshold": 0.2}, 0.2)):
        expected = (model.predict_probability(X) >= threshold).astype(int).tolist()
        assert 0 < sum(expected) < 60
        assert bernoullinet.predict(store.load("rare"), X, **overrides).labels.tolist() == expected
        assert server.predict(model="rare", features=X.tolist(), **overrides)["labels"] == expected
        assert server.predict(model="rare", features=X[:20].tolist(), **overrides)["labels"] == expected[:20]
        v2_response = server.post("/v2/models/rare/infer", json={"inputs": [tensor], "parameters": overrides})
        assert v2_response.json()["outputs"][1]["data"] == expected
        flags = ["--model", "rare", "--models", str(server.directory), *(f"--{k}={v}" for k, v in overrides.items())]
        assert not main(["predict", str(tmp_path / "new.csv"), *flags, "-o", str(tmp_path / "out.csv")])
        assert pd.read_csv(tmp_path / "out.csv")["label"].tolist() == expected
    properties = {entry.key: entry.value for entry in onnx.load_from_string(bernoullinet.to_onnx(model)).metadata_props}
    assert json.loads(properties["threshold"]) == server.get("/models/rare").json()["versions"][0]["threshold"] < 0.2


def test_estimator_accepts_a_threshold():
    X, y = make_imbalanced_dataset(600, 0)
    estimator = BernoulliClassifier(threshold=0.06, random_state=0).fit(X, y)
    assert np.array_equal(estimator.predict(X), estimator.predict_proba(X)[:, 1] >= 0.06) and estimator.predict(X).any()


def test_version_without_the_live_threshold_is_not_activated(model, tmp_path):
    store = Store(tmp_path)
    store.publish("m", model)
    default_threshold_model = replace(model, threshold=0.5, settings=model.settings | {"threshold": None})
    publication = store.publish("m", default_threshold_model)
    assert not publication.activated
    assert_names(publication.reason, "`threshold`", f"{model.threshold:g}")
    assert store.publish("m", replace(model, threshold=0.07)).activated


def test_cross_validation_accuracy_uses_model_threshold():
    X, y = make_imbalanced_dataset(600, 0)
    report = bernoullinet.train(X, y, threshold=0, folds=3, epochs=2).report
    assert report["cross_validation"]["mean"]["accuracy"] == pytest.approx(y.mean(), abs=0.001)
