import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from bernoullinet.charts import read_records
from bernoullinet.evidence.change_points import add_change_points
from bernoullinet.evidence.design import build_design
from bernoullinet.evidence.hypotheses import _fit_log_odds
from bernoullinet.stats import linalg
from bernoullinet.stats.dependence import MAX_LAG_DAYS, Dependence
from bernoullinet.stats.logistic import fit_baseline
from support.births import add_events, make_births, sample_labels


def to_dense(design):
    matrix = np.zeros((len(design.columns), len(design.precision)))
    np.put_along_axis(matrix, design.columns.astype(int), design.values, axis=1)
    return matrix


def make_design(row_count, seed=0, years=100, events=False):
    records, year = make_births(row_count, seed, years)
    records = add_events(records, year, np.random.default_rng(seed)) if events else records
    return build_design(read_records(records), [], lambda: None), year


@given(st.integers(1, 60), st.integers(0, 99), st.sampled_from([0, 1, 100]), st.booleans())
def test_the_sparse_algebra_matches_dense(row_count, seed, years, events):
    design, _ = make_design(row_count, seed, years, events)
    rng, B = np.random.default_rng(seed), to_dense(design)
    weights, rhs = rng.random(row_count), rng.normal(size=B.shape[1])
    assert np.all(np.diff(design.columns.astype(int)) > 0)
    np.testing.assert_allclose(linalg.multiply(design, rhs), B @ rhs, atol=1e-9)
    np.testing.assert_allclose(linalg.multiply_transposed(design, weights), weights @ B, atol=1e-9)
    solution = linalg.solve_cholesky(linalg.factorize_hessian(design, weights), rhs)
    np.testing.assert_allclose((B.T * weights @ B + np.diag(design.precision)) @ solution, rhs, atol=1e-7)
    X = rng.normal(size=(row_count, 3)).astype(np.float32)
    residuals = X - B @ np.linalg.solve(B.T * weights @ B + np.diag(design.precision), B.T * weights @ X)
    linalg.subtract_regression(design, weights, linalg.factorize_hessian(design, weights), X)
    np.testing.assert_allclose(X, residuals, atol=1e-4)


def test_lapack_gives_the_same_cholesky_factor(monkeypatch):
    design, _ = make_design(linalg.GRAM_BLOCK_ROWS + 50, 0, 30, False)
    weights, B = np.random.default_rng(0).random(len(design.columns)), to_dense(design)
    factor = linalg.factorize_hessian(design, weights)
    np.testing.assert_allclose(factor @ factor.T, B.T * weights @ B + np.diag(design.precision), atol=1e-7)
    monkeypatch.setattr(linalg, "LAPACK_COLUMNS", 1)
    np.testing.assert_allclose(linalg.factorize_hessian(design, weights), factor, atol=1e-9)


@given(st.integers(1, 60), st.integers(0, 99), st.sampled_from([1, 30, 3000]))
def test_lag_bands_contain_each_near_pair_once(row_count, seed, span):
    rng = np.random.default_rng(seed)
    days, weights = span * rng.random(row_count), rng.normal(size=row_count)
    X = rng.normal(size=(row_count, 2)).astype(np.float32)
    dependence = Dependence.from_births(np.column_stack([days, np.full((row_count, 3), np.nan)]), None)
    actual = sum(linalg.sum_pair_products(X, weights, pairs) for pairs in dependence.lag_bands[0])
    terms = X * weights[:, None]
    is_near = np.triu(np.abs(days - days[:, None]) <= MAX_LAG_DAYS, 1)
    np.testing.assert_allclose(actual, np.einsum("ij,ik,jk->k", is_near, terms, terms), atol=1e-6)


def test_the_fit_and_an_odds_ratio_match_scikit_learn():
    design, year = make_design(3000)
    exposed = np.random.default_rng(5).random(3000) < 0.1 + (year - 1880) / 300
    y = sample_labels((year - 1930) / 30 + np.log(2) * exposed)
    baseline, B = fit_baseline(design, y, lambda: None), to_dense(design) / design.precision**0.5
    reference = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    np.testing.assert_allclose(baseline.logits, reference.fit(B, y).decision_function(B), atol=0.02)
    joint = reference.fit(np.column_stack([B, 100 * exposed]), y).coef_[0, -1] * 100
    residualized = baseline.residualize(exposed.astype(np.float32)[:, None])[:, 0]
    assert _fit_log_odds(residualized, baseline)[0] == pytest.approx(joint, abs=0.06)


def test_change_point_is_located_and_never_splits_ties():
    design, year = make_design(1000)
    extended_design = add_change_points(design, [year, np.zeros(1000)], year > 1923.4, lambda: None)
    assert extended_design.columns.shape[1] == design.columns.shape[1] + 1
    np.testing.assert_array_equal(extended_design.columns[:, -1] - len(design.precision), year > 1923.4)
