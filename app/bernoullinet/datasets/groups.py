"""Groups the rows that are one person: duplicate records, and births that are nearly the same chart."""

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.encoding.inputs import MAX_DISCRETE_VALUES, list_feature_spans
from bernoullinet.stats.groups import TIME_BLOCK_DAYS, GroupIds, assign_time_blocks, hash_rows, merge_groupings
from bernoullinet.tables.column_types import count_unique

FINE_TIME_BLOCK_DAYS = 1 / 256
MAX_GROUP_FRACTION = 0.05  # of all rows, that proximity alone may chain into one group
MIN_CHANCE_FRACTION = 0.25  # a set of equal rows is coincidental if its expected size reaches this fraction of its size
MIN_MIXED_SET_SIZE = 30


def group_duplicates(dataset: Dataset, row_hashes: NDArray[np.uint64]) -> GroupIds:
    """Return group ids that only the duplicates of one record share. Equal rows have equal `row_hashes`.

    Equal rows are duplicates unless chance explains them (women in first class, say). The chance model assumes
    independent columns, so labels are used too, since duplicates agree on theirs. Equal rows are different people if a
    set of MIN_MIXED_SET_SIZE has both labels, or if most repeated rows are in mixed sets and all inputs are discrete.
    """
    if count_unique(row_hashes) == len(row_hashes):
        return np.arange(len(row_hashes))
    _, first_rows, set_ids, sizes = np.unique(row_hashes, return_index=True, return_inverse=True, return_counts=True)
    repeated_sets = np.flatnonzero(sizes > 1)
    positive_counts = np.bincount(set_ids, dataset.y)
    is_mixed = (positive_counts > 0) & (positive_counts < sizes)
    is_majority_mixed = 2 * sizes[is_mixed].sum() > sizes[repeated_sets].sum()
    expected_sizes = np.full(len(repeated_sets), float(len(row_hashes)))  # under independent columns
    min_expected_sizes = MIN_CHANCE_FRACTION * sizes[repeated_sets]
    for span in list_feature_spans(dataset.signature.inputs):
        unique_values, codes = np.unique(hash_rows(dataset.values[first_rows, span]), return_inverse=True)
        value_counts = np.bincount(codes, sizes)[codes[repeated_sets]]
        if len(unique_values) > MAX_DISCRETE_VALUES:  # a continuous value is frequent only if other sets have it too
            value_counts[value_counts == sizes[repeated_sets]] = 0
            is_majority_mixed = np.False_
        expected_sizes *= value_counts / len(row_hashes)
        if not is_majority_mixed and (expected_sizes < min_expected_sizes).all():
            break
    is_coincidental = is_mixed & (sizes >= MIN_MIXED_SET_SIZE)
    is_coincidental[repeated_sets] |= is_majority_mixed | (expected_sizes >= min_expected_sizes)
    return merge_groupings([np.where(is_coincidental[set_ids], len(sizes) + np.arange(len(row_hashes)), set_ids)])


def group_births(births: NDArray[np.float64], groups: GroupIds | None) -> GroupIds:
    """Return group ids that merge `groups` with births within about an hour of each other, such as twins."""
    # In dense data, families chain time blocks into one group too large to split. The grouping then falls back to
    # FINE_TIME_BLOCK_DAYS, and finally to identical time and coordinates.
    explicit_groups = [] if groups is None else [groups]
    exact_groups = merge_groupings([hash_rows(births[:, :3]), *explicit_groups])
    max_group_size = max(MAX_GROUP_FRACTION * len(births), 2 * int(np.bincount(exact_groups).max()))
    for block_days in (TIME_BLOCK_DAYS, FINE_TIME_BLOCK_DAYS):
        merged_groups = merge_groupings([assign_time_blocks(births[:, 0], block_days), exact_groups])
        if np.bincount(merged_groups).max() <= max_group_size:
            return merged_groups
    return exact_groups
