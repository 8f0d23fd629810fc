"""Ridge logistic regression on a sparse design (the baseline), and score tests for added columns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bernoullinet.network.formulas import cross_entropy, sigmoid
from bernoullinet.stats import linalg
from bernoullinet.stats.arrays import Labels, Matrix, Vector
from bernoullinet.stats.dependence import Dependence
from bernoullinet.stats.linalg import Design
from bernoullinet.tables.table import CancellationCheck

RESIDUAL_RIDGE_SCALE = 0.05  # shrinkage leaves some era in the residuals, so residualize with a weaker ridge
MAX_NEWTON_STEPS = 50
CONVERGENCE_TOLERANCE = 0.02  # stop when a Newton step predicts a smaller gain in log-likelihood
HESSIAN_REUSE_GAIN = 20.0  # below this predicted gain, the Hessian is refactorized only every fourth step


@dataclass(frozen=True)
class ScoreStatistics:
    """Score statistics sum(x * residual), with an entry for each residualized column x."""

    score: Vector
    variance: Vector  # of `score` under the null hypothesis, including dependence between rows
    information: Vector  # Fisher information: the null variance for independent rows

    @property
    def z(self) -> Vector:
        return self.score / np.sqrt(self.variance + 1e-9)


@dataclass(frozen=True)
class Baseline:
    design: Design
    y: Labels
    coefficients: Vector
    logits: Vector

    @cached_property
    def residuals(self) -> Vector:
        return self.y - sigmoid(self.logits)

    @cached_property
    def variances(self) -> Vector:
        p_hat = sigmoid(self.logits)
        return p_hat * (1 - p_hat)

    @property
    def information(self) -> float:
        """The sum of p_hat * (1 - p_hat): a row contributes 1/4 at p_hat = 0.5, and 0 at p_hat = 0 or 1."""
        return float(self.variances.sum())

    def residualize(self, X: Matrix) -> Matrix:
        """Replace each column of X [N x columns] with its residual on the design, in place, and return X."""
        linalg.subtract_regression(self.design, self.variances, self._weak_ridge_factor, X)
        return X

    def compute_scores(self, X: Matrix, dependence: Dependence) -> ScoreStatistics:
        information = linalg.sum_weighted_squares(X, self.variances)
        # The empirical variance is unreliable for a rare class, and the model-based one for a misspecified baseline.
        independent_variance = np.maximum(information, linalg.sum_weighted_squares(X, self.residuals**2))
        variance = independent_variance + dependence.estimate_excess_variance(X, self.residuals, self.variances)
        return ScoreStatistics(linalg.sum_weighted(X, self.residuals), variance, information)

    @cached_property
    def _weak_ridge_factor(self) -> Vector:
        design = replace(self.design, precision=self.design.precision * RESIDUAL_RIDGE_SCALE)
        return linalg.factorize_hessian(design, self.variances)


def fit_baseline(
    design: Design,
    y: Labels,
    check_cancelled: CancellationCheck,
    initial: Vector | None = None,
    offset: Vector | float = 0.0,
) -> Baseline:
    """Fit by Newton's method from the `initial` coefficients, halving any step that increases the loss.

    `offset` is a fixed term of the logits.
    """

    def compute_loss(coefficients: Vector) -> tuple[Vector, float]:
        logits = offset + linalg.multiply(design, coefficients)
        return logits, cross_entropy(logits, y).sum() + np.sum(design.precision * coefficients**2) / 2

    coefficients = np.zeros(len(design.precision)) if initial is None else initial
    logits, loss = compute_loss(coefficients)
    predicted_gain = np.inf
    for iteration in range(MAX_NEWTON_STEPS):
        check_cancelled()
        p_hat = sigmoid(logits)
        if predicted_gain > HESSIAN_REUSE_GAIN or iteration % 4 == 0:
            factor = linalg.factorize_hessian(design, p_hat * (1 - p_hat))
        gradient = linalg.multiply_transposed(design, y - p_hat) - design.precision * coefficients
        step = linalg.solve_cholesky(factor, gradient)
        predicted_gain = float(gradient @ step) / 2
        logits, new_loss = compute_loss(coefficients + step)
        while new_loss > loss + CONVERGENCE_TOLERANCE:
            step /= 2
            logits, new_loss = compute_loss(coefficients + step)
        coefficients = coefficients + step
        loss = new_loss
        if predicted_gain < CONVERGENCE_TOLERANCE:
            break
    return Baseline(design, y, coefficients, logits)
