"""Detects leakage: columns that reveal the label or the row, and inflate held-out scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.inputs import InputSelection
from bernoullinet.encoding.vocabulary import EMPTY_CODE
from bernoullinet.errors import quote_value
from bernoullinet.tables.column_types import MIN_DETECTION_ROWS, count_unique, is_row_counter

SAMPLE_ROWS = 2000
LEAK_ACCURACY = 0.98


def screen_leakage(
    numbers: NDArray[np.float32], origin: NDArray[np.float64], y: NDArray[np.uint8], label_count: int = 2
) -> list[int]:
    """Return the columns of `origin + numbers` [rows x columns] that `check_leakage` may flag, which are few.

    `label_count` is the number of distinct labels, which a copy of the label has too.
    """
    sample, y_sample = _sample_rows(numbers), _sample_rows(y)
    max_distinct_count = max(len(sample) // 10, label_count, 2)
    head = np.sort(sample[: 2 * max_distinct_count], axis=0)
    distinct_counts = np.sum(head[1:] > head[:-1], axis=0, dtype=np.int32) + 1
    may_be_counter = (distinct_counts == len(head)) & ((head[0] + origin) % 1 == 0)
    (discrete,) = np.nonzero(distinct_counts <= max_distinct_count)
    # If both classes often have one value, no lookup table is accurate. The origin is the median of some rows.
    is_origin = sample.take(discrete, axis=1) == 0
    origin_fractions = [is_origin[y_sample == label].sum(axis=0) / max(np.sum(y == label), 1) for label in (0, 1)]
    is_shared = np.min(origin_fractions, axis=0) > 2 * (1 - LEAK_ACCURACY)
    return [*np.flatnonzero(may_be_counter).tolist(), *discrete[~is_shared].tolist()]


def check_leakage(
    selection: InputSelection,
    column: int,
    values: NDArray[Any],
    y: NDArray[np.uint8],
    label_codes: NDArray[np.int32],
    origin: float = 0,
) -> None:
    """Flag `column` in `selection` if `origin + values` (numbers or codes) are a row counter or determine the label."""
    if len(y) < MIN_DETECTION_ROWS:
        return
    name, is_number = selection.inputs[column].name, selection.inputs[column].kind == "number"
    sample = _sample_rows(values)
    distinct_count = count_unique(sample)
    if distinct_count == len(sample) and is_number and is_row_counter(name, values.astype(np.float64) + origin):
        selection.exclude_or_warn(column, "looks like an identifier")
    in_sample = ~np.isnan(sample) if is_number else sample != EMPTY_CODE
    y_sample = _sample_rows(y)
    sample_accuracies = (_compute_lookup_accuracy(sample[rows], y_sample[rows]) for rows in (in_sample, ...))
    if distinct_count > len(sample) / 3 or max(sample_accuracies) <= 0.9:
        return
    is_present = ~np.isnan(values) if is_number else values != EMPTY_CODE
    accuracy = _compute_lookup_accuracy(values, y) if y.min() < y.max() else 0
    is_copy = accuracy == 1 and _is_one_to_one(values, label_codes)
    if not is_copy and len(y) / 2 < is_present.sum() < len(y) and count_unique(y[is_present]) == 2:
        present = values[is_present]
        is_exact = _compute_lookup_accuracy(present, y[is_present]) == 1
        is_copy = is_exact and _is_one_to_one(present, label_codes[is_present])
    if is_copy:
        selection.exclude_or_warn(column, "is a copy of the label")
        if column in selection.inputs:
            selection.label_copies.append(name)
    elif distinct_count <= len(sample) / 10 and accuracy >= LEAK_ACCURACY:
        extent = "every" if accuracy == 1 else "nearly every"
        warning = f"Column {quote_value(name)} alone predicts the label in {extent} row."
        selection.warnings.append(f"{warning} If it is not available at prediction time, name it in `ignore`.")


def _sample_rows(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // SAMPLE_ROWS + 1]


def _compute_lookup_accuracy(values: NDArray[Any], y: NDArray[np.uint8]) -> float:
    """Return the balanced accuracy of a lookup table from value to label, which is 1 if `y` has one class."""
    if count_unique(y) < 2:
        return 1
    negatives = np.sort(values.compress(y == 0))
    positives = np.sort(values.compress(y))
    unique_values, negative_counts = np.unique(negatives, return_counts=True)
    positive_counts = positives.searchsorted(unique_values, "right") - positives.searchsorted(unique_values)
    return 1 - float(np.minimum(negative_counts / len(negatives), positive_counts / len(positives)).sum() / 2)


def _is_one_to_one(values: NDArray[Any], label_codes: NDArray[np.int32]) -> bool:
    """Given that `values` determine y, return whether they are binary or map one-to-one to `label_codes`."""
    unique_values, codes = np.unique(values, return_inverse=True)
    pairs = np.unique(codes * (int(label_codes.max()) + 1) + label_codes)
    return len(unique_values) == 2 or len(unique_values) == len(pairs) == len(np.unique(label_codes))
