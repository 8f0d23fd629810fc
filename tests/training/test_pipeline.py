import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn import metrics as reference

from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats import metrics
from bernoullinet.stats.groups import merge_groupings
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.pipeline import train_model, validate_training
from support.errors import raises_error

RNG = np.random.default_rng(0)
X = RNG.random((600, 8))
Y = X[:, 0] + X[:, 3] > 1


def prepare_training(X, y, **fields):
    settings = TrainSettings(**fields)
    return build_dataset(wrap_matrix(X), settings, labels=np.asarray(y, int)), settings


def fit_model(X, y, **fields):
    return train_model(*prepare_training(X, y, **fields), device="cpu")


def test_scaling_is_fitted_on_training_rows_only():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    model, rows = fit_model(X, y, population=False), validate_training(*prepare_training(X, y, population=False)).train
    assert model.report["test"]["auc"] > 0.97
    np.testing.assert_allclose(model.scaling.mean, X[rows].mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(model.scaling.scale, X[rows].std(axis=0), rtol=1e-6)


def test_julian_days_keep_precision_and_constant_column_has_unit_scale():
    days = np.column_stack([2_451_545 + X[:, 0] / 24, np.full(600, 0.1)])
    model = fit_model(days, X[:, 0] > 0.5)
    assert model.scaling.scale[1] == 1
    assert np.mean(model.predict_label(days) == (X[:, 0] > 0.5)) > 0.97


def test_training_is_deterministic_given_the_seed():
    first, repeated, other = (fit_model(X, Y, seed=seed, epochs=5).theta for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_single_network_report_matches_test_set_metrics():
    model, rows = fit_model(X, Y, population=False), validate_training(*prepare_training(X, Y, population=False)).test
    p_hat, test = model.compute_probabilities(X[rows]).astype(float), model.report["test"]
    assert (test["rows"], model.report["beats_base_rate"]) == (120, True)
    assert test["log_loss"] == pytest.approx(reference.log_loss(Y[rows], p_hat), abs=1e-5)
    assert test["brier"] == pytest.approx(reference.brier_score_loss(Y[rows], p_hat), abs=1e-5)
    assert test["accuracy"] == reference.accuracy_score(Y[rows], p_hat >= 0.5)
    assert len(model.report["history"]["validation_loss"]) == model.report["epochs"]


def test_random_labels_and_excessive_lr_do_not_beat_the_base_rate():
    noise_report = fit_model(X, RNG.random(600) < 0.5, early_stopping=False, l1=0, l2=0).report
    assert noise_report["test"]["auc_interval"][0] < 0.5 < noise_report["test"]["auc_interval"][1]
    for report in (
        noise_report,
        fit_model(X, Y, lr=10, optimizer="sgd", standardize=False, hidden_dims=[16, 9]).report,
    ):
        assert report["beats_base_rate"] is False
        assert "does not beat the base rate" in " ".join(report["warnings"])


def test_weight_overflow_fails_training():
    with raises_error("training_diverged"):
        fit_model(X * 1e30, Y, standardize=False, optimizer="sgd")


def test_rare_class_is_stratified_and_base_rate_accuracy_is_reported():
    y = np.arange(600) < 6
    split, report = validate_training(*prepare_training(X, y)), fit_model(X, y).report
    assert [y[rows].sum() for rows in (split.train, split.validation, split.test)] == [4, 1, 1]
    assert report["base_rate"]["accuracy"] == pytest.approx(0.99, abs=0.005)


def test_no_hidden_layer_is_logistic_regression():
    model = fit_model(X, Y, hidden_dims=[])
    assert (model.dims, model.report["beats_base_rate"]) == ((8, 1), True)


@given(st.integers(30, 300), st.integers(0, 999))
def test_split_partitions_rows_and_keeps_duplicates_together(unique_count, seed):
    indices = np.random.default_rng(seed).integers(0, unique_count, 400)
    split = validate_training(*prepare_training(X[indices], Y[indices], seed=seed))
    subsets = (split.train, split.validation, split.test)
    assert sorted(np.concatenate(subsets)) == list(range(400))
    assert sum(len(set(indices[rows])) for rows in subsets) == len(set(indices))


@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25)), min_size=1, max_size=40))
def test_merged_groups_are_the_transitive_closure(pairs):
    a, b = np.array(pairs).T
    adjacency = (a[:, None] == a) | (b[:, None] == b)
    for _ in range(6):
        adjacency = adjacency @ adjacency
    groups = merge_groupings([a, b])
    assert np.array_equal(groups[:, None] == groups, adjacency)


@given(st.integers(0, 999), st.integers(0, 3))
def test_ranking_metrics_match_scikit_learn_with_ties(seed, decimals):
    y = np.arange(60) % 3 == 0
    z = (np.random.default_rng(seed).normal(size=60) + y).round(decimals)
    assert metrics.compute_auc(z, y) == pytest.approx(reference.roc_auc_score(y, z))
    assert metrics.compute_scores(z, y, np.arange(60))["average_precision"] == pytest.approx(
        reference.average_precision_score(y, z)
    )


def test_normal_tail_is_accurate_for_large_z():
    assert metrics.compute_normal_tail(1.644854) == pytest.approx(0.05)
    assert metrics.compute_normal_tail(10) * 1e24 == pytest.approx(7.619853)


def test_log_loss_is_not_clipped():
    assert metrics.compute_log_loss(np.float32([100, -1000]), np.array([0, 0])) == pytest.approx(50)


@pytest.mark.parametrize(("shift", "true_auc"), [(0, 0.5), (2.3262, 0.95)])
def test_auc_interval_has_nominal_coverage(shift, true_auc):
    y = np.arange(80) < 20
    aucs = [metrics.compute_auc(z + shift * y, y) for z in np.random.default_rng(1).normal(size=(400, 80))]
    intervals = np.array([metrics.compute_auc_interval(auc, 20, 60) for auc in aucs])
    assert np.mean((intervals[:, 0] <= true_auc) & (true_auc <= intervals[:, 1])) > 0.92
    assert np.mean(np.diff(intervals)) < 0.3
