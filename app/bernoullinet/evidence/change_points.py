"""Detects change points in the positive rate, such as a cut-off date, and adds them to the baseline's design.

A spline with fixed knots cannot fit a discontinuity, and its residuals would be attributed to slow planets.
"""

import heapq
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bernoullinet.stats.arrays import Labels, Vector
from bernoullinet.stats.linalg import Design
from bernoullinet.tables.table import CancellationCheck

MAX_CHANGE_POINTS = 12  # per axis
MIN_CHANGE_Z = 4.0  # in standard errors
PRIOR_STD = 2.0


def add_change_points(design: Design, axes: Iterable[Vector], y: Labels, check_cancelled: CancellationCheck) -> Design:
    """Return `design` plus an indicator for each segment between the change points of each axis [N]."""
    columns, width = [], len(design.precision)
    for x in axes:
        check_cancelled()
        order = np.argsort(x)
        positives = np.append(0, np.cumsum(y[order], dtype=np.float64))
        if change_points := _find_change_points(positives, is_boundary=np.diff(x[order]) > 0):
            column = np.empty(len(y), np.uint16)
            column[order] = width + np.searchsorted(change_points, np.arange(len(y)), side="right")
            columns.append(column)
            width += len(change_points) + 1
    if not columns:
        return design
    return Design(
        np.column_stack([design.columns, *columns]),
        np.column_stack([design.values, np.ones((len(y), len(columns)), np.float32)]),
        np.append(design.precision, np.full(width - len(design.precision), PRIOR_STD**-2)),
    )


def _find_change_points(positives: Vector, is_boundary: NDArray[np.bool_]) -> list[int]:
    """Run binary segmentation, largest z first. `positives[i]` is the number of positive labels before index i."""

    def find_best_split(start: int, stop: int) -> tuple[float, int, int, int]:
        size, left_size = stop - start, np.arange(1.0, stop - start)
        rate = (positives[stop] - positives[start]) / size
        excess = positives[start + 1 : stop] - positives[start] - rate * left_size
        z2 = is_boundary[start : stop - 1] * excess**2 / (rate * (1 - rate) * left_size * (1 - left_size / size) + 0.25)
        return (-z2.max(), start, start + 1 + int(z2.argmax()), stop) if size > 1 else (0.0, start, 0, stop)

    change_points, heap = list[int](), [find_best_split(0, len(positives) - 1)]
    while len(change_points) < MAX_CHANGE_POINTS and -heap[0][0] > MIN_CHANGE_Z**2:
        _, start, split, stop = heapq.heappop(heap)
        change_points.append(split)
        heapq.heappush(heap, find_best_split(start, split))
        heapq.heappush(heap, find_best_split(split, stop))
    return sorted(change_points)
