import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import bernoullinet
from bernoullinet import BernoulliClassifier
from support.models import make_numeric_rows

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "It requires a weight of 2 to equal a repeated row to 7 digits. A repeated row changes which rows share a "
        "mini-batch, and float32 sums differ in the 7th digit with their order."
    )
}


@pytest.mark.long
def test_scikit_learn_estimator_checks_pass():
    results = check_estimator(
        BernoulliClassifier(), expected_failed_checks=EXPECTED_FAILED_CHECKS, on_skip=None, on_fail=None
    )
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(EXPECTED_FAILED_CHECKS)
    assert sum(result["status"] == "passed" for result in results) > 50
    check_dataframe_column_names_consistency("BernoulliClassifier", BernoulliClassifier(epochs=2))


def test_estimator_works_in_pipeline_and_grid_search():
    X, y = load_breast_cancer(return_X_y=True)
    pipeline = make_pipeline(PCA(10), BernoulliClassifier(epochs=20, random_state=0))
    grid = {"bernoulliclassifier__hidden_dims": [(), (16,)], "bernoulliclassifier__lr": [1e-7, 0.01]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=3, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.98 and search.best_params_["bernoulliclassifier__lr"] == 0.01


def test_estimator_trains_same_model_as_library_and_can_be_saved(tmp_path):
    X = make_numeric_rows(200)
    y = np.where(X[:, 0] + X[:, 1] > 1.2, "yes", "no")
    settings = {"epochs": 5, "early_stopping": True, "class_weight": {"yes": 3}}
    estimator = BernoulliClassifier(**settings, random_state=7).fit(X, y, sample_weight=X[:, 2])
    model = bernoullinet.train(X, y, weights=X[:, 2], **settings, seed=7, test_fraction=0)
    assert np.array_equal(estimator.model_.theta, model.theta)
    bernoullinet.save_model(estimator.model_, tmp_path / "m")
    loaded = bernoullinet.load_model(tmp_path / "m")
    assert loaded.predict_probability(X) == pytest.approx(estimator.predict_proba(X)[:, 1], abs=1e-6)
    assert np.array_equal(loaded.predict_label(X), estimator.predict(X))


def make_frame_with_text_and_nulls():
    rng = np.random.default_rng(0)
    town = pd.Series(rng.choice(["Lyon", "Gent", None], 300))
    age = pd.Series(rng.integers(20, 80, 300), dtype="Int64").mask(rng.random(300) < 0.1)
    plan = pd.Categorical(rng.choice(["free", "paid"], 300))
    frame = pd.DataFrame({"name": [f"person {k}" for k in range(300)], "town": town, "age": age, "plan": plan})
    return frame, np.where(town.isna() | (age.fillna(0) > 60), "gone", "stayed")


def test_estimator_accepts_frame_with_text_and_nulls_like_train():
    frame, y = make_frame_with_text_and_nulls()
    weights = np.arange(300) % 5
    estimator = BernoulliClassifier(epochs=20, random_state=7).fit(frame, y, sample_weight=weights)
    has_weight = weights > 0
    model = bernoullinet.train(
        frame[has_weight], y[has_weight], weights=weights[has_weight], epochs=20, seed=7, test_fraction=0
    )
    assert estimator.model_.signature == model.signature and np.array_equal(estimator.model_.theta, model.theta)
    new_rows = frame[:20].assign(plan="student")
    assert estimator.predict_proba(new_rows)[:, 1] == pytest.approx(
        bernoullinet.predict(model, new_rows).probabilities, abs=1e-6
    )
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.predict(frame.drop(columns="age"))


def test_rare_class_with_many_noise_columns_beats_the_base_rate():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 15))).add_prefix("v").assign(state=rng.integers(50, size=5000))
    frame["state"] = "s" + frame["state"].astype(str)
    y = rng.random(5000) < 1 / (1 + np.exp(3.2 - frame["v0"].to_numpy()))
    p_hat = BernoulliClassifier(random_state=0).fit(frame[:2000], y[:2000]).predict_proba(frame[2000:])
    assert log_loss(y[2000:], p_hat) < 0.97 * log_loss(y[2000:], np.full(3000, y[:2000].mean()))


def test_missing_fill_accepts_a_null_unseen_in_training():
    frame, y = make_frame_with_text_and_nulls()
    frame.loc[0, "plan"] = None
    estimator = BernoulliClassifier(missing="fill", random_state=0)
    assert cross_val_score(estimator, frame, y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.95


def test_full_batch_sample_weight_equals_row_repetition():
    X, counts = make_numeric_rows(30), np.arange(30) % 4
    y = X[:, 0] > 0.5
    settings = {"optimizer": "sgd", "l1": 0, "l2": 0, "early_stopping": False, "standardize": False}
    estimator = BernoulliClassifier((5,), batch_size=99, random_state=0, **settings)
    weighted = estimator.fit(X, y, sample_weight=counts).predict_proba(X)
    assert weighted == pytest.approx(estimator.fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(X), abs=1e-5)
    assert np.abs(weighted - estimator.fit(X, y).predict_proba(X)).max() > 1e-2


@pytest.mark.parametrize("labels", [(False, True), (1, 2), (-1.0, 1.0), ("a", "A "), ("yes", "no")])
def test_class_weight_applies_to_the_named_class(labels):
    X, y = make_numeric_rows(400), np.array(labels)[np.arange(400) % 2]
    estimator = BernoulliClassifier((), epochs=60, lr=0.01, class_weight={labels[0]: 4}, random_state=0).fit(X, y)
    column = estimator.classes_.tolist().index(labels[0])
    assert estimator.predict_proba(X)[:, column].mean() == pytest.approx(0.8, abs=0.03)
