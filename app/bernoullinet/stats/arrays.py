"""Array type aliases, and iteration in cache-sized blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.thread_pool import run_in_parallel

BLOCK_VALUES = 2**17

Vector = NDArray[np.float64]
Matrix = NDArray[np.float32]
Indices = NDArray[np.intp]
Labels = NDArray[Any]


def iter_row_slices(values: NDArray[Any], row_count: int | None = None) -> Iterator[slice]:
    """Return slices over `row_count` rows (default: all of `values`), sized so that a float64 copy fits in cache."""
    step = BLOCK_VALUES // max(values.shape[1], 1) + 1
    return (slice(start, start + step) for start in range(0, len(values) if row_count is None else row_count, step))


def process_row_slices(function: Callable[[slice], object], values: NDArray[Any]) -> None:
    """Call `function` on each of `iter_row_slices(values)`, on the thread pool."""
    run_in_parallel(function, list(iter_row_slices(values)))


def map_in_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each item, in order, computed on the thread pool."""
    results: dict[int, Result] = {}
    run_in_parallel(lambda index: results.__setitem__(index, function(items[index])), range(len(items)))
    return [results[index] for index in range(len(items))]
