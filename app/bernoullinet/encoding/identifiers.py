"""Detects identifier columns. Rows with the same identifier form one group, which stays in one partition."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bernoullinet.stats.groups import GroupIds, merge_groupings
from bernoullinet.tables.cells import MISSING_TOKENS
from bernoullinet.tables.column_types import MAX_NUMERIC_CATEGORIES, count_unique, is_person_header
from bernoullinet.tables.table import Batch

MAX_TEXT_CATEGORIES = 50
MIN_GROUP_COUNT = 10  # sufficient where both the header and the labels indicate an identifier
MAX_GROUP_FRACTION = 0.2  # of all rows; a more frequent value is a placeholder for "unknown"
SAMPLE_ROWS = 2000
EMPTY_KEY = 0


IdentifierKeys = NDArray[np.int64]


class IdentifierReader:
    """Hashes the cells of a column with an identifier header, and classifies the column after all rows are read."""

    def __init__(self, column: int, name: str) -> None:
        self.column = column
        self.name = name
        self._has_text = False
        self._has_fractions = False

    def read_batch(self, batch: Batch) -> IdentifierKeys:
        indices, texts = batch.factorize_column(self.column)
        if not self._has_text:
            numbers = batch.parse_column(self.column)
            self._has_text = bool(np.isinf(numbers).any())
            self._has_fractions |= bool(np.any(numbers[np.isfinite(numbers)] % 1))
        keys = [EMPTY_KEY if text in MISSING_TOKENS else hash(text) for text in map(str.casefold, texts)]
        return np.array(keys, np.int64)[indices]

    def is_identifier_column(self, keys: IdentifierKeys, y: NDArray[np.uint8]) -> bool:
        if self._has_fractions and not self._has_text:
            return False
        is_personal = is_person_header(self.name) or self.name.lower() == "id"
        max_categories = MAX_TEXT_CATEGORIES if self._has_text and not is_personal else MAX_NUMERIC_CATEGORIES
        has_many_values = count_unique(keys[keys != EMPTY_KEY]) > max_categories
        return has_many_values or has_constant_group_labels(keys, y, MIN_GROUP_COUNT)


def has_constant_group_labels(
    keys: IdentifierKeys, y: NDArray[np.uint8], min_groups: int = MAX_TEXT_CATEGORIES + 1
) -> bool:
    """Return whether at least `min_groups` keys repeat, each with one label. This marks an identifier of any header."""
    is_present = keys != EMPTY_KEY
    codes = np.unique(keys[is_present], return_inverse=True)[1]
    sizes = np.bincount(codes)
    positive_counts = np.bincount(codes, y[is_present])[sizes > 1]
    sizes = sizes[sizes > 1]
    positive_groups = int(np.count_nonzero(positive_counts == sizes))
    negative_groups = int(np.count_nonzero(positive_counts == 0))
    is_constant = positive_groups + negative_groups == len(sizes)
    return is_constant and len(sizes) >= min_groups and min(positive_groups, negative_groups) >= 3


def screen_numeric_identifiers(numbers: NDArray[np.float32], y: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask [columns] of candidates for `extract_numeric_keys`. A row sample eliminates nearly all columns."""
    step = len(y) // SAMPLE_ROWS + 1
    sample = numbers[::step]
    is_positive = y[::step] == 1
    has_fractions = (np.floor(sample[:MAX_TEXT_CATEGORIES]) < sample[:MAX_TEXT_CATEGORIES]).any(axis=0)
    opposite_class_rows = sample[is_positive != is_positive[0]]
    return ~(has_fractions | (opposite_class_rows == sample[0]).any(axis=0))


def extract_numeric_keys(numbers: NDArray[np.float32], y: NDArray[np.uint8]) -> IdentifierKeys | None:
    """Return the keys of a numeric column that is a person id, whatever its header, or None."""
    # In such a column most rows repeat an integer, and rows with the same integer have the same label. That also holds
    # for a thresholded score, but there the label changes only once or twice in sorted order.
    sample = slice(None, None, len(y) // SAMPLE_ROWS + 1)
    if not (_is_integer_and_class_disjoint(numbers[sample], y[sample]) and _is_integer_and_class_disjoint(numbers, y)):
        return None
    _, first_rows, codes, sizes = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
    keys = np.where(np.isnan(numbers), EMPTY_KEY, codes + 1)
    is_mostly_repeated = 2 * np.count_nonzero(sizes == 1) < len(y)
    is_interleaved = np.count_nonzero(np.diff(y[first_rows])) >= MIN_GROUP_COUNT
    return keys if is_mostly_repeated and is_interleaved and has_constant_group_labels(keys, y) else None


def _is_integer_and_class_disjoint(numbers: NDArray[np.float32], y: NDArray[np.uint8]) -> bool:
    return not np.any(numbers % 1 > 0) and not len(np.intersect1d(numbers[y == 0], numbers[y == 1]))


def group_by_identifiers(identifiers: Mapping[str, IdentifierKeys]) -> tuple[GroupIds | None, list[str]]:
    """Return the group ids defined by repeated identifiers, and the names of the columns used."""
    # Several columns, such as customer and product, can chain most rows into one group, so the finest is applied first.
    groupings = {name: _group_by_key(keys) for name, keys in identifiers.items() if count_unique(keys) < len(keys)}
    groups = None
    used_names: list[str] = []
    for name in sorted(groupings, key=lambda name: (not is_person_header(name), -groupings[name].max())):
        grouping = groupings[name]
        merged = grouping if groups is None else merge_groupings([groups, grouping])
        has_repeats = grouping.max() + 1 < len(grouping)
        if has_repeats and np.bincount(merged).max() <= MAX_GROUP_FRACTION * len(merged):
            groups = merged
            used_names.append(name)
    return groups, used_names


def _group_by_key(keys: IdentifierKeys) -> GroupIds:
    """Return each row's group id. A row with an empty or placeholder key is a group of its own."""
    _, codes, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    is_singleton = (keys == EMPTY_KEY) | (sizes[codes] > MAX_GROUP_FRACTION * len(keys))
    return merge_groupings([np.where(is_singleton, -1 - np.arange(len(keys)), codes)])
