"""Linear algebra for the baseline: sparse products, Cholesky factorization, and sums over pairs of rows.

The kernels are single-threaded. LAPACK's threads stall on systems of this size when the cores are shared, and NumPy
cannot reuse a Cholesky factor for a second solve.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import REORDERED_MATH, jit_kernel
from bernoullinet.stats.arrays import Indices, Matrix, Vector

ColumnIndices = NDArray[np.uint16]

GRAM_BLOCK_ROWS = 2048
LAPACK_COLUMNS = 1200  # from this width (several covariates), LAPACK's blocked factorization outweighs a stall

_kernel = partial(jit_kernel, fastmath=REORDERED_MATH)


@dataclass(frozen=True)
class Design:
    """A sparse matrix [N x width] with a fixed number of entries per row, in ascending column order."""

    columns: ColumnIndices  # [N x entries]
    values: Matrix  # [N x entries]
    precision: Vector  # [width]: the ridge penalty on each column's coefficient

    def take(self, rows: Indices) -> "Design":
        return Design(self.columns.take(rows, axis=0), self.values.take(rows, axis=0), self.precision)


@dataclass(frozen=True)
class RowPairs:
    """Pairs each row `order[i]` with the rows `order[start[i]:stop[i]]`. `start` and `stop` are non-decreasing."""

    order: Indices
    start: Indices
    stop: Indices


def multiply(design: Design, coefficients: Vector) -> Vector:
    return np.asarray(np.einsum("ij,ij->i", design.values, coefficients.take(design.columns)))


def multiply_transposed(design: Design, vector: Vector) -> Vector:
    return np.bincount(design.columns.ravel(), (design.values * vector[:, None]).ravel(), len(design.precision))


def factorize_hessian(design: Design, weights: Vector) -> Vector:
    """Return the lower-triangular L such that L L' is the weighted Gram matrix of `design` plus its ridge penalty."""
    L = np.diag(design.precision)
    _add_lower_gram(design.columns, design.values, weights, L)
    if len(L) >= LAPACK_COLUMNS:
        return np.asarray(np.linalg.cholesky(L), np.float64)
    _factorize_in_place(L)
    return L


def solve_cholesky(L: Vector, rhs: Vector) -> Vector:
    x = rhs.copy()
    _solve_columns_in_place(L, x[:, None])
    return x


def subtract_regression(design: Design, weights: Vector, L: Vector, X: Matrix) -> None:
    """Subtract from each column of X [N x columns], in place, its weighted ridge regression on `design`."""
    coefficients = np.zeros((len(design.precision), X.shape[1]))
    _add_moments(design.columns, design.values, weights, X, coefficients)
    _solve_columns_in_place(L, coefficients)
    _subtract_fitted(design.columns, design.values, coefficients.astype(np.float32), X)


def sum_weighted(X: Matrix, weights: Vector) -> Vector:
    """Return sum(weights * x) for each column x."""
    out = np.zeros(X.shape[1])
    _add_powers(X, weights, False, out)
    return out


def sum_weighted_squares(X: Matrix, weights: Vector) -> Vector:
    """Return sum(weights * x**2) for each column x."""
    out = np.zeros(X.shape[1])
    _add_powers(X, weights, True, out)
    return out


def sum_pair_products(X: Matrix, weights: Vector, pairs: RowPairs) -> Vector:
    """Return the sum over `pairs` (i, j) of weights[i] * x[i] * weights[j] * x[j], for each column x."""
    out, window = np.zeros((2, X.shape[1]))
    _add_pair_products(X, weights, pairs.order, pairs.start, pairs.stop, window, out)
    return out


def precompile() -> None:
    """Compile the kernels, or load them from the kernel cache."""
    one = np.ones(1)
    X = np.ones((1, 1), np.float32)
    design = Design(np.zeros((1, 1), np.uint16), X.copy(), one)
    L = factorize_hessian(design, one)
    subtract_regression(design, one, L, X)
    sum_pair_products(X, sum_weighted(X, one), RowPairs(*np.zeros((3, 1), np.intp)))


@_kernel
def _add_lower_gram(columns: ColumnIndices, values: Matrix, weights: Vector, out: Vector) -> None:
    """Accumulate the lower triangle one design entry at a time, so that the rows of `out` in use stay in cache."""
    for block_start in range(0, len(columns), GRAM_BLOCK_ROWS):
        for j in range(columns.shape[1]):
            for i in range(block_start, min(block_start + GRAM_BLOCK_ROWS, len(columns))):
                row, weighted = columns[i, j], weights[i] * values[i, j]
                for k in range(j + 1):
                    out[row, columns[i, k]] += weighted * values[i, k]


@_kernel
def _factorize_in_place(L: Vector) -> None:
    """Overwrite the lower triangle with its Cholesky factor, four rows at a time to reduce reads of earlier rows."""
    n = len(L)
    for start in range(0, n, 4):
        solved_columns = start if start + 4 <= n else 0
        for j in range(solved_columns):
            a = b = c = d = 0.0
            for k in range(j):
                a += L[start, k] * L[j, k]
                b += L[start + 1, k] * L[j, k]
                c += L[start + 2, k] * L[j, k]
                d += L[start + 3, k] * L[j, k]
            totals = (a, b, c, d)
            for i in range(4):
                L[start + i, j] = (L[start + i, j] - totals[i]) / L[j, j]
        for i in range(start, min(start + 4, n)):
            for j in range(solved_columns, i + 1):
                remainder = L[i, j]
                for k in range(j):
                    remainder -= L[i, k] * L[j, k]
                L[i, j] = remainder / L[j, j] if j < i else remainder**0.5


@_kernel
def _solve_columns_in_place(L: Vector, X: Vector) -> None:
    """Solve L L' x = b in place, for every column b of X."""
    for i in range(len(X)):
        row = X[i]
        for k in range(i):
            factor, solved_row = L[i, k], X[k]
            for j in range(len(row)):
                row[j] -= factor * solved_row[j]
        for j in range(len(row)):
            row[j] /= L[i, i]
    for i in range(len(X) - 1, -1, -1):
        row = X[i]
        for k in range(i + 1, len(X)):
            factor, solved_row = L[k, i], X[k]
            for j in range(len(row)):
                row[j] -= factor * solved_row[j]
        for j in range(len(row)):
            row[j] /= L[i, i]


@_kernel
def _add_moments(columns: ColumnIndices, values: Matrix, weights: Vector, X: Matrix, out: Vector) -> None:
    for i in range(len(X)):
        row = X[i]
        for k in range(columns.shape[1]):
            factor, moments = weights[i] * values[i, k], out[columns[i, k]]
            for j in range(len(row)):
                moments[j] += factor * row[j]


@_kernel
def _subtract_fitted(columns: ColumnIndices, values: Matrix, coefficients: Matrix, X: Matrix) -> None:
    for i in range(len(X)):
        row = X[i]
        for k in range(columns.shape[1]):
            factor, slopes = values[i, k], coefficients[columns[i, k]]
            for j in range(len(row)):
                row[j] -= factor * slopes[j]


@_kernel
def _add_powers(X: Matrix, weights: Vector, squared: bool, out: Vector) -> None:
    for i in range(len(X)):
        weight = weights[i]
        for j in range(X.shape[1]):
            term = weight * X[i, j]
            out[j] += term * X[i, j] if squared else term


@_kernel
def _add_pair_products(
    X: Matrix, weights: Vector, order: Indices, start: Indices, stop: Indices, window: Vector, out: Vector
) -> None:
    """Accumulate with a sliding `window`, which holds the weighted sum of the rows `order[left:right]`."""
    left = right = 0
    for i in range(len(order)):
        if start[i] >= stop[i]:
            continue
        if start[i] >= right:
            for j in range(len(window)):
                window[j] = 0
            left = right = start[i]
        for k in range(left, start[i]):
            weight, row = weights[order[k]], X[order[k]]
            for j in range(len(row)):
                window[j] -= weight * row[j]
        for k in range(right, stop[i]):
            weight, row = weights[order[k]], X[order[k]]
            for j in range(len(row)):
                window[j] += weight * row[j]
        left, right = start[i], stop[i]
        weight, row = weights[order[i]], X[order[i]]
        for j in range(len(row)):
            out[j] += weight * row[j] * window[j]
