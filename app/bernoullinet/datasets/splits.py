"""Splits rows into training, validation and test partitions, stratified or by time, keeping each group together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.groups import group_births, group_duplicates
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.inference.row_hashes import TrainingRowHashes
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.stats.groups import GroupIds, count_distinct_codes, hash_rows, is_in_sorted, merge_groupings
from bernoullinet.tables.table import format_value_list

RowIndices = NDArray[np.int32]
Mask = NDArray[np.bool_]
_Partitioning = tuple[tuple[Mask, Mask, Mask], list[str]]  # the train, validation and test masks, and any warnings

TEST, VALIDATION, TRAIN = range(3)  # partition indices, as `partition_groups` assigns them
DUPLICATE_ROWS_WARNING = (
    "The data has so few distinct rows that identical rows are in both the training and held-out partitions. "
    "The held-out metrics describe these rows, and do not estimate performance on new ones."
)
NO_UNSEEN_ROWS_WARNING = "The parent version was trained on nearly all of these rows, so there is no test partition."


@dataclass(frozen=True)
class Split:
    train: RowIndices
    validation: RowIndices
    test: RowIndices
    groups: GroupIds  # [N]: a group stays in one partition, unless the split is by time
    row_hashes: NDArray[np.uint64]  # [N]: see `hash_dataset_rows`
    warnings: tuple[str, ...] = ()
    order: NDArray[np.float64] | None = None  # [N]: each row's chronological rank, if the split is by time

    @property
    def non_test(self) -> RowIndices:
        return np.sort(np.concatenate([self.train, self.validation]))

    def drop_test_rows(self) -> "Split":
        """Return the split of a dataset that has only the `non_test` rows."""
        rows = self.non_test
        train, validation = (rows.searchsorted(part).astype(np.int32) for part in (self.train, self.validation))
        order = None if self.order is None else self.order[rows]
        return Split(train, validation, rows[:0], self.groups[rows], self.row_hashes[rows], order=order)


def split_rows(dataset: Dataset, settings: NetworkSettings, parent_hashes: TrainingRowHashes | None = None) -> Split:
    """Split `dataset`, or raise InvalidInput. Rows in `parent_hashes` are excluded from the test partition."""
    y = dataset.y
    row_hashes = hash_dataset_rows(dataset)
    fractions = (settings.test_fraction, settings.validation_fraction)
    classes = np.flatnonzero(np.bincount(y))
    _require_min_rows(dataset, classes, fractions)
    if dataset.births is not None:  # a birth identifies the person, so equal features do not make duplicates
        groups = group_births(dataset.births, dataset.groups)
    else:
        groups = group_duplicates(dataset, row_hashes)
        groups = groups if dataset.groups is None else merge_groupings([groups, dataset.groups])
    is_seen = None if parent_hashes is None else is_in_sorted(row_hashes, parent_hashes.keys)
    if dataset.order is not None:
        result: _Partitioning | None = _split_by_time(dataset, dataset.order, settings, is_seen)
    else:
        result = _split_stratified(y, groups, settings, is_seen)
    warnings = []
    if result is None:
        warnings.append(DUPLICATE_ROWS_WARNING)
        groups = np.arange(len(y)) if dataset.groups is None else merge_groupings([dataset.groups])
        result = _split_stratified(y, groups, settings, is_seen)
    if result is not None:
        masks, split_warnings = result
        train, validation, test = (np.flatnonzero(mask).astype(np.int32) for mask in masks)
        return Split(train, validation, test, groups, row_hashes, (*warnings, *split_warnings), dataset.order)
    counts = " and ".join(
        f"{count_distinct_codes(groups[y == c])} with {quote_value(dataset.signature.labels[c])}" for c in classes
    )
    message = f"group: expected at least {1 + sum(map(bool, fractions))} groups with each label, found {counts}"
    if grouped_by := dataset.notes.get("grouped_by"):
        message += f". The rows are grouped by {format_value_list(grouped_by)}; set `group` to use another column"
    raise InvalidInput(message, code="too_few_rows", field="group")


def select_latest_rows(order: NDArray[np.float64], fraction: float) -> NDArray[np.bool_]:
    """Return a mask of the latest rows, as close to `fraction` of all as possible without separating equal `order`s."""
    timestamps, sizes = np.unique(order, return_counts=True)
    if not fraction or len(timestamps) < 2:
        return np.zeros(len(order), bool)
    later_counts = len(order) - np.cumsum(sizes)[:-1]
    return np.greater(order, timestamps[np.abs(later_counts - fraction * len(order)).argmin()])


def _split_by_time(
    dataset: Dataset, order: NDArray[np.float64], settings: NetworkSettings, is_seen: Mask | None
) -> _Partitioning:
    """Assign the latest rows to the test partition, and the latest of the rest to validation."""
    y = dataset.y
    test_fraction, validation_fraction = settings.test_fraction, settings.validation_fraction
    warnings = []
    test = select_latest_rows(order, test_fraction)
    if is_seen is not None and test.any():
        test &= ~is_seen
        if count_distinct_codes(y[test]) < count_distinct_codes(y):
            test[:] = False
            test_fraction = 0
            warnings.append(NO_UNSEEN_ROWS_WARNING)
    validation = np.zeros(len(y), bool)
    validation[~test] = select_latest_rows(order[~test], validation_fraction / (1 - test_fraction))
    train = ~(test | validation)
    holdouts = [("test", test, test_fraction), ("validation", validation, validation_fraction)]
    for name, mask, fraction in (*holdouts, ("training", train, 1)):
        if fraction and count_distinct_codes(y[mask]) < count_distinct_codes(y):
            actual = "no rows"
            if mask.any():
                actual = f"{mask.sum():,} rows, all labelled {quote_value(dataset.signature.labels[y[mask][0]])}"
            message = (
                f"split_by: expected both labels among the {name} rows, found {actual}. Rows with one timestamp stay "
                "together; change test_fraction or validation_fraction, or split by a finer column"
            )
            raise InvalidInput(message, code="single_class", field="split_by")
    if dataset.groups is not None and (overlap_count := np.isin(dataset.groups[test], dataset.groups[~test]).sum()):
        warnings.append(
            f"The split is by time, so {overlap_count:,} of the {test.sum():,} test rows belong to people or groups "
            "that also have earlier rows. The metrics may not generalize to new groups."
        )
    return (train, validation, test), warnings


def partition_groups(
    groups: GroupIds, y: NDArray[Any], fractions: Sequence[float], rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return each row's partition: an index in `fractions`, or `len(fractions)` for the rest. Groups stay whole."""
    sizes = np.bincount(groups)
    positive_counts = np.bincount(groups, y)
    partition_by_group = np.full(len(sizes), len(fractions), np.intp)
    # All-negative, all-positive and mixed groups are separate strata, so every partition gets its fraction of each.
    for stratum in (
        (positive_counts == 0) & (sizes > 0),
        (positive_counts == sizes) & (sizes > 0),
        (positive_counts > 0) & (positive_counts < sizes),
    ):
        group_ids = rng.permutation(np.flatnonzero(stratum))
        total = sizes[group_ids].sum()
        group_ids = group_ids[np.argsort(sizes[group_ids] > total * max(fractions, default=0), kind="stable")]
        midpoints = np.cumsum(sizes[group_ids]) - sizes[group_ids] / 2
        start = 0
        for partition, fraction in enumerate(fractions):
            remaining_partitions = 1 + sum(map(bool, fractions[partition + 1 :]))
            stop = int(np.searchsorted(midpoints, total * sum(fractions[: partition + 1])))
            stop = max(min(max(stop, start + 1), len(group_ids) - remaining_partitions), start) if fraction else start
            partition_by_group[group_ids[start:stop]] = partition
            start = stop
    return partition_by_group[groups]


def hash_dataset_rows(dataset: Dataset) -> NDArray[np.uint64]:
    """Return a hash of each row's features or, for a recipe, of its birth. The store persists these hashes."""
    if dataset.births is not None and dataset.signature.recipe:
        return hash_rows(dataset.births[:, :3])
    return hash_rows(dataset.values)


def _split_stratified(
    y: NDArray[np.uint8], groups: GroupIds, settings: NetworkSettings, is_seen: Mask | None
) -> _Partitioning | None:
    """Return a random split of the groups, stratified by label, or None if a partition would lack a class."""
    rng = np.random.default_rng(settings.seed)
    test_fraction = settings.test_fraction
    validation_fraction = settings.validation_fraction
    class_count = count_distinct_codes(y)
    warnings = []
    if is_seen is None:
        partitions = partition_groups(groups, y, [test_fraction, validation_fraction], rng)
    else:
        is_unseen = ~np.isin(groups, groups[is_seen])
        test = np.zeros(len(y), bool)
        test[is_unseen] = partition_groups(groups[is_unseen], y[is_unseen], [test_fraction], rng) == TEST
        if test_fraction and count_distinct_codes(y[test]) < class_count:
            test[:] = False
            test_fraction = 0
            warnings.append(NO_UNSEEN_ROWS_WARNING)
        partitions = np.full(len(y), TEST)
        non_test_fractions = [validation_fraction / (1 - test_fraction)]
        partitions[~test] = VALIDATION + partition_groups(groups[~test], y[~test], non_test_fractions, rng)
    masks = (partitions == TRAIN, partitions == VALIDATION, partitions == TEST)
    required_masks = compress(masks, (1, validation_fraction, test_fraction))
    if any(count_distinct_codes(y.compress(mask)) < class_count for mask in required_masks):
        return None
    return masks, warnings


def _require_min_rows(dataset: Dataset, classes: NDArray[np.intp], fractions: tuple[float, float]) -> None:
    names = ["training", *compress(("test", "validation"), fractions)]
    counts = np.bincount(dataset.y)
    if counts[classes].min() < len(names):
        expected = f"{len(names) * len(classes)} rows, {len(names)} with each label (one each for {', '.join(names)})"
        actual = " and ".join(f"{counts[c]:,} labelled {quote_value(dataset.signature.labels[c])}" for c in classes)
        raise InvalidInput(f"expected at least {expected}, found {actual}", code="too_few_rows", field="labels")
