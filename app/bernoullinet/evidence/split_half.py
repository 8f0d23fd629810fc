"""The split-half test: fit a linear probe to the baseline's residuals on half of the people, and score it on the rest.

The probe has a coefficient for each feature and pairwise interaction, shrunk by its posterior probability of being
null. It detects effects spread over many features, and pure interactions. It is deterministic and independent of the
training settings, so tuning a model cannot change its p-value.
"""

import numpy as np

from bernoullinet.evidence.cohort import FOLD_COUNT, Cohort
from bernoullinet.evidence.features import WINSOR_FRACTION
from bernoullinet.evidence.screening import Screening
from bernoullinet.network.formulas import sigmoid
from bernoullinet.stats.arrays import Indices, Matrix, Vector, iter_row_slices
from bernoullinet.stats.linalg import sum_weighted, sum_weighted_squares
from bernoullinet.stats.logistic import Baseline

SHRINKAGE_SLOPE = 0.3  # a term's posterior log-odds of being non-null rise by this times z**2
PRIOR_MAIN_EFFECTS = 2.0  # prior expected number of non-null features
PRIOR_INTERACTIONS = 0.1  # prior expected number of non-null interactions
MAX_FACTORS = 1024  # features whose pairwise interactions are tested
MAX_INTERACTIONS = 16  # per half; the other coefficients would shrink to almost 0
GRAM_BLOCK_ROWS = 4096

# The rows of a Hadamard matrix give seven mutually orthogonal splits of the eight folds into halves. TRAIN_FOLDS
# [halves x folds] holds each split and its complement, so that each half is the training half once.
_HADAMARD = np.array(
    [[(split & fold).bit_count() % 2 for fold in range(FOLD_COUNT)] for split in range(1, FOLD_COUNT)], bool
)
TRAIN_FOLDS = np.concatenate([_HADAMARD, ~_HADAMARD])


def run_split_half_test(cohort: Cohort, baseline: Baseline, screening: Screening) -> tuple[float, Vector]:
    """Return the mean of the halves' z-scores, and each row's summed held-out probe outputs, times one fitted scale."""
    outputs = _fit_main_effects(cohort, baseline, screening) + _fit_interactions(cohort, baseline, screening)
    cohort.check_cancelled()
    outputs = np.clip(outputs, *np.quantile(outputs, [WINSOR_FRACTION, 1 - WINSOR_FRACTION], axis=0)).astype(np.float32)
    outputs = baseline.residualize(outputs)
    held_out = outputs * ~TRAIN_FOLDS.T[cohort.folds]
    offsets = held_out.sum(axis=1, keepdims=True)

    test_outputs = baseline.residualize(held_out)
    train_outputs = outputs - test_outputs
    test_outputs -= train_outputs * _compute_null_slopes(test_outputs, train_outputs, cohort, baseline)
    scores = baseline.compute_scores(test_outputs, cohort.dependence)
    z = scores.score / np.sqrt(scores.variance + 1e-30)

    information = sum_weighted_squares(offsets, baseline.variances)[0]
    scale = max(sum_weighted(offsets, baseline.residuals)[0], 0) / (information + 1e-30)
    return float(z.mean()), scale * offsets[:, 0].astype(np.float64)


def _compute_null_slopes(test: Matrix, train: Matrix, cohort: Cohort, baseline: Baseline) -> Matrix:
    """Return the regression slope of each test half's score on its training half's, under the null hypothesis.

    It is not exactly 0, because the halves share one baseline and have time neighbours across block boundaries.
    """
    columns = np.hstack([test + train, test - train, train])
    variances = cohort.dependence.estimate_model_variance(columns, baseline.residuals, baseline.variances)
    sum_variance, difference_variance, train_variance = np.split(variances, 3)
    covariance = (sum_variance - difference_variance) / 4
    return np.clip(covariance / np.maximum(train_variance, 1e-30), -1, 1).astype(np.float32)


def _fit_main_effects(cohort: Cohort, baseline: Baseline, screening: Screening) -> Matrix:
    """Fit each half's main-effect probe, and return its output on every row [N x halves]."""
    X = screening.residualized
    fold_scores = [sum_weighted(X, baseline.residuals * (cohort.folds == fold)) for fold in range(FOLD_COUNT)]
    std = np.where(screening.is_tested, np.sqrt(screening.scores.variance / 2), np.inf)
    z = TRAIN_FOLDS @ np.array(fold_scores) / std
    slopes = _shrink_scores(z, PRIOR_MAIN_EFFECTS / max(int(screening.is_tested.sum()), 1)) / std
    return X @ slopes.T.astype(np.float32)


def _fit_interactions(cohort: Cohort, baseline: Baseline, screening: Screening) -> Matrix:
    """Fit each half's probe of pairwise products, squares included, and return its output [N x halves]."""
    X, scores = screening.residualized, screening.scores
    outputs = np.zeros((len(X), len(TRAIN_FOLDS)), np.float32)
    factors = np.flatnonzero(screening.is_tested & (scores.information > scores.variance / 4))[:MAX_FACTORS]
    if not len(factors):
        return outputs
    left, right = np.triu_indices(len(factors))
    fold_scores, variance = _compute_interaction_moments(cohort, baseline, X, factors)
    inflation = np.median(scores.variance[factors] / scores.information[factors])
    std = np.sqrt(inflation * (variance[left, right] + 1) / 2)
    z = TRAIN_FOLDS.astype(np.float32) @ fold_scores[:, left, right] / std
    top = np.unique(np.argpartition(-np.abs(z), min(MAX_INTERACTIONS, len(left) - 1))[:, :MAX_INTERACTIONS])
    slopes = _shrink_scores(z[:, top], PRIOR_INTERACTIONS / len(left)) / std[top]
    for block in iter_row_slices(X):
        products = X[block].take(factors[left[top]], axis=1) * X[block].take(factors[right[top]], axis=1)
        outputs[block] = products @ slopes.T.astype(np.float32)
    return outputs


def _compute_interaction_moments(
    cohort: Cohort, baseline: Baseline, X: Matrix, factors: Indices
) -> tuple[Matrix, Matrix]:
    """Return each product's score by fold [folds x factors x factors], and its total variance [factors x factors]."""
    fold_scores = np.zeros((FOLD_COUNT, len(factors), len(factors)), np.float32)
    variance = np.zeros(fold_scores.shape[1:], np.float32)
    row_std = np.sqrt((baseline.variances + baseline.residuals**2) / 2).astype(np.float32)
    for fold in np.unique(cohort.folds):
        rows = np.flatnonzero(cohort.folds == fold)
        residuals = (baseline.residuals - baseline.residuals[rows].mean()).astype(np.float32)
        for block in np.array_split(rows, len(rows) // GRAM_BLOCK_ROWS + 1):
            cohort.check_cancelled()
            chunk = X[block].take(factors, axis=1)
            fold_scores[fold] += (chunk * residuals[block, None]).T @ chunk
            chunk *= chunk
            chunk *= row_std[block, None]
            variance += chunk.T @ chunk
    return fold_scores, variance


def _shrink_scores(z: Vector, prior_odds: float) -> Vector:
    """Multiply each z-score by its posterior probability of being non-null."""
    return z * sigmoid(SHRINKAGE_SLOPE * z**2 + np.log(prior_odds))
