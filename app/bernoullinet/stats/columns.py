"""Statistics of each column of a float32 matrix, in one compiled pass over its rows. NaN is skipped."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import EXACT_MATH, compile_kernel, make_array_type
from bernoullinet.stats.arrays import Indices, Matrix, Vector, map_in_parallel

BLOCK_ROWS = 16_384  # per parallel task; fixed, so that a sum does not depend on the thread count


def find_extremes(values: Matrix, length: int = 1) -> tuple[Matrix, Matrix, Indices]:
    """Return the `length` smallest and largest values [length x columns], most extreme first, and the value counts.

    A column with fewer values is padded with inf among the smallest, and with -inf among the largest.
    """

    def scan_block(start: int) -> tuple[Matrix, Indices]:
        tails, counts = np.full((length, 2 * values.shape[1]), np.inf, np.float32), np.zeros(values.shape[1], int)
        _compile_extremes_kernel()(np.ascontiguousarray(values[start : start + BLOCK_ROWS]), tails, counts)
        return tails, counts

    tails, counts = zip(*map_in_parallel(scan_block, range(0, len(values), BLOCK_ROWS)), strict=True)
    low, negated_high = np.hsplit(np.sort(np.vstack(tails), axis=0)[:length], 2)
    return low, -negated_high, np.sum(counts, axis=0)


def sum_powers(values: Matrix, rows: NDArray[np.integer], centre: Vector | float = 0) -> Vector:
    """Return [4 x columns]: the sums of `(values[rows] - centre) ** k`, for k of 0 (the count), 1, 2 and 4."""
    values, centres = np.ascontiguousarray(values), np.zeros(values.shape[1]) + centre

    def sum_block(start: int) -> Vector:
        sums = np.zeros((4, values.shape[1]))
        _compile_powers_kernel()(values, rows[start : start + BLOCK_ROWS].astype(np.intp), centres, sums)
        return sums

    return np.sum(map_in_parallel(sum_block, range(0, len(rows) + 1, BLOCK_ROWS)), axis=0)


def _update_tails(values: Matrix, tails: Matrix, counts: Indices) -> None:
    """Insert each row, followed by its negation, into the ascending columns of `tails`. The inner loops vectorize."""
    width = values.shape[1]
    carried, limits = np.empty(2 * width, np.float32), tails[-1]
    for i in range(len(values)):
        row, negated, is_extreme = values[i], carried[width:], False
        for j in range(width):
            carried[j], negated[j] = row[j], -row[j]
            counts[j] += row[j] == row[j]
        for j in range(len(carried)):
            is_extreme |= carried[j] < limits[j]
        for k in range(len(tails) if is_extreme else 0):
            tail = tails[k]
            for j in range(len(carried)):
                new, old = carried[j], tail[j]
                tail[j], carried[j] = (new, old) if new < old else (old, new)


def _add_powers(values: Matrix, rows: Indices, centres: Vector, sums: Vector) -> None:
    counts, totals, squares, fourth_powers = sums[0], sums[1], sums[2], sums[3]
    for i in rows:
        row = values[i]
        for j in range(len(row)):
            is_present = row[j] == row[j]
            x = row[j] - centres[j] if is_present else 0.0
            counts[j] += is_present
            totals[j] += x
            squares[j] += x * x
            fourth_powers[j] += (x * x) * (x * x)


@cache
def _compile_extremes_kernel() -> Callable[..., Any]:
    tails, counts = make_array_type("f4", 2, writable=True), make_array_type(int, 1, writable=True)
    return compile_kernel(_update_tails, make_array_type("f4", 2), tails, counts, fastmath=EXACT_MATH)


@cache
def _compile_powers_kernel() -> Callable[..., Any]:
    inputs = make_array_type("f4", 2), make_array_type(np.intp, 1), make_array_type("f8", 1)
    return compile_kernel(_add_powers, *inputs, make_array_type("f8", 2, writable=True), fastmath=EXACT_MATH)
