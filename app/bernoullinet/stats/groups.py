"""Integer group ids for rows: counting, merging, and grouping by time or by value."""

import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import EXACT_MATH, compile_kernel, make_array_type
from bernoullinet.stats.arrays import process_row_slices

TIME_BLOCK_DAYS = 1 / 16

GroupIds = NDArray[np.int64]


def merge_groupings(groupings: Sequence[NDArray[Any]]) -> GroupIds:
    """Return connected component ids: two rows are connected if any of `groupings` gives them the same value."""
    # Components are numbered by their first row, so the ids do not depend on the values in `groupings`.
    codes = [np.unique(grouping, return_inverse=True)[1] for grouping in groupings]
    roots = np.arange(len(codes[0]))
    while True:
        previous_roots = roots.copy()
        for code in codes:
            min_roots = np.full(len(roots), len(roots))
            np.minimum.at(min_roots, code, roots)
            np.minimum.at(roots, roots.copy(), min_roots[code])
            roots = np.minimum(roots, min_roots[code])
            while not np.array_equal(roots[roots], roots):
                roots = roots[roots]
        if len(codes) == 1 or np.array_equal(roots, previous_roots):
            return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]


def count_distinct_codes(codes: NDArray[np.integer[Any]]) -> int:
    """Return the number of distinct labels or group ids. np.unique would hash them, which is many times slower."""
    return int(np.count_nonzero(np.bincount(codes)))


def assign_time_blocks(days: NDArray[np.float64], block_days: float) -> GroupIds:
    """Return each row's block id, in chronological order, for blocks of about `block_days`."""
    # The boundary is the widest gap that overlaps each interval of that length. Fixed boundaries would separate twins.
    unique_days, inverse = np.unique(days, return_inverse=True)
    gaps = np.diff(unique_days)
    interval = np.floor(unique_days / block_days)
    # A gap overlaps the intervals in which it starts and ends. An interval between those contains no other gap.
    gap_intervals = np.concatenate([interval[:-1], interval[1:]])
    gap_indices = np.tile(np.arange(len(gaps)), 2)
    gap_order = np.lexsort((gap_indices, -gaps[gap_indices], gap_intervals))
    _, first_indices = np.unique(gap_intervals[gap_order], return_index=True)
    is_boundary = np.diff(interval) > 1
    is_boundary[gap_indices[gap_order[first_indices]]] = True
    for end in (0, -1) if len(gaps) else ():  # the outermost gaps have no neighbour to compare with
        is_boundary[end] &= gaps[end] >= block_days
    return np.append(0, np.cumsum(is_boundary))[inverse]


@lru_cache(maxsize=8)
def _make_hash_factors(word_count: int) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.shake_128(b"rows").digest(8 * word_count), "<u8") | np.uint64(1)


def hash_rows(values: NDArray[np.floating[Any]]) -> NDArray[np.uint64]:
    factors = _make_hash_factors(values.shape[1] * values.itemsize // 4)
    hashes = np.empty(len(values), np.uint64)

    def hash_block(block: slice) -> None:
        words = np.add(values[block], 0, order="C").view(np.uint32)  # adding 0 turns -0.0 into 0.0
        hashes[block] = np.einsum("ij,j->i", words, factors)

    process_row_slices(hash_block, values)
    return hashes


def hash_centered_rows(X: NDArray[np.float64], origin: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Return `hash_rows` of `X - origin` in float32, without a copy of `X`, which may be in either order."""
    hashes = np.zeros(len(X), np.uint64)
    is_transposed = X.flags.f_contiguous
    values = X.T if is_transposed else np.ascontiguousarray(X)
    compile_hash_kernel()(values, is_transposed, origin, _make_hash_factors(len(origin)), hashes)
    return hashes


@cache
def compile_hash_kernel() -> Any:
    inputs = make_array_type("f8", 2), bool, make_array_type("f8", 1), make_array_type("u8", 1)
    return compile_kernel(_add_centered_words, *inputs, make_array_type("u8", 1, writable=True), fastmath=EXACT_MATH)


def _add_centered_words(values: Any, is_transposed: bool, origin: Any, factors: Any, hashes: Any) -> None:
    for i in range(len(values)):
        total = np.uint64(0)
        for j in range(values.shape[1]):
            column = i if is_transposed else j
            word = np.float32(np.float32(values[i, j] - origin[column]) + np.float32(0)).view(np.uint32)
            if is_transposed:
                hashes[j] += np.uint64(word) * factors[i]
            else:
                total += np.uint64(word) * factors[j]
        if not is_transposed:
            hashes[i] = total


def is_in_sorted(keys: NDArray[np.uint64], sorted_keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.equal(sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip"), keys)
