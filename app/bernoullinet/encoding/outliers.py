"""Detects inputs far outside a model's training data. They are still scored, and reported as `unusual`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from heapq import merge
from itertools import accumulate, islice
from operator import itemgetter
from typing import Any, Literal, NamedTuple, NotRequired

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.inputs import compute_feature_offsets
from bernoullinet.encoding.ranges import BirthPart, Range, TrainingRanges, extract_birth_parts, get_feature_bounds
from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import quote_value
from bernoullinet.jit.compiler import compile_kernel, make_array_type
from bernoullinet.reports.base import ReportSchema
from bernoullinet.reports.doubtful_times import key_counts_by_code

MAX_LISTED = 100
RANGE_MARGIN = 0.25  # how far past a bound an outlier starts, as a fraction of the range's width
MAX_RARE_FRACTION = 0.02  # of rows like the training rows; the most that `new_category` may report

OutlierReason = Literal["out_of_range", "new_category", "empty_cell", "outside_era", "outside_region"]

_NO_INDICES = np.empty(0, np.intp)
_BIRTH_MARGINS: dict[BirthPart, tuple[OutlierReason, float]] = {
    "year": ("outside_era", 5),
    "event_year": ("outside_era", 5),
    "latitude": ("outside_region", 5),
    "longitude": ("outside_region", 10),
}


class UnusualInput(ReportSchema):
    """An input far outside the model's training data."""

    row: int
    """The row number, as in error messages: from 1, and including a file's header."""
    column: str
    reason: OutlierReason
    """out_of_range: a number is over a quarter of its training range's width outside it, and is scored as the edge
    unless standardize is off. new_category: a text is new or was rare, and is scored as rare; the columns with the most
    rare values are exempt. empty_cell: the column had none in training, so it is scored as a typical value.
    outside_era: a date is over 5 years outside. outside_region: a birthplace is over 5° of latitude or 10° of longitude
    outside."""
    value: float | str
    """For a date, its year. For an empty cell, an empty string."""
    usual: NotRequired[list[float]]
    """The training range, as [low, high]."""


class OutlierSet(NamedTuple):
    """The outliers that one check found in a batch."""

    row_indices: NDArray[np.intp]  # ascending indices of the rows that have an outlier
    entries: Iterator[UnusualInput]  # lazy, in the same order; each `row` is an index in the batch


def select_long_tail_categories(rare_counts: Mapping[str, int], row_count: int) -> frozenset[str]:
    """Return the columns with the most rare cells, such that the others together stay within MAX_RARE_FRACTION."""
    names = sorted(rare_counts, key=rare_counts.__getitem__)
    totals = accumulate(rare_counts[name] for name in names)
    return frozenset(name for name, total in zip(names, totals, strict=True) if total > MAX_RARE_FRACTION * row_count)


def collect_column_outliers(
    column: str, reason: OutlierReason, mask: NDArray[np.bool_], values: NDArray[Any], value_range: Range | None = None
) -> OutlierSet:
    row_indices = mask.nonzero()[0]
    entries = (_describe_outlier(int(index), column, reason, values[index], value_range) for index in row_indices)
    return OutlierSet(row_indices, entries)


def _describe_outlier(
    row_index: int, column: str, reason: OutlierReason, value: Any, value_range: Range | None
) -> UnusualInput:
    value = value[:100] if isinstance(value, str) else float(value)
    entry: UnusualInput = {"row": row_index, "column": column, "reason": reason, "value": value}
    if value_range is not None:
        entry["usual"] = list(value_range)
    return entry


class OutlierCollector:
    """Collects the first MAX_LISTED outliers, and counts all the rows that have one."""

    def __init__(self) -> None:
        self.entries: list[UnusualInput] = []
        self.first_rows: list[int] = []  # row numbers; one row may have many `entries`
        self.row_count = 0
        self.last_row_indices = _NO_INDICES  # of the outlier rows in the last batch that had any
        self.uncertain_time_counts: dict[str, int] = {}  # births whose time may be wrong, by cause

    def add_outliers(self, row_numbers: NDArray[np.int64], outlier_sets: Iterable[OutlierSet]) -> None:
        """Record `outlier_sets`, whose row indices refer to `row_numbers`."""
        outlier_sets = list(outlier_sets)
        if not outlier_sets:
            return
        row_indices = reduce(np.union1d, (outlier_set.row_indices for outlier_set in outlier_sets))
        self.last_row_indices = row_indices
        self.row_count += len(row_indices)
        self.first_rows += row_numbers[row_indices[: MAX_LISTED - len(self.first_rows)]].tolist()
        sorted_entries = merge(*(outlier_set.entries for outlier_set in outlier_sets), key=itemgetter("row"))
        for entry in islice(sorted_entries, MAX_LISTED - len(self.entries)):
            entry["row"] = int(row_numbers[entry["row"]])
            self.entries.append(entry)

    def to_response_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"unusual": self.entries, "unusual_rows": self.row_count} if self.row_count else {}
        if self.uncertain_time_counts:
            fields["doubtful_times"] = key_counts_by_code(self.uncertain_time_counts)
        return fields

    def format_lines(self, max_entries: int = 5) -> list[str]:
        """Return a text summary that details the first `max_entries` outliers."""
        if not self.row_count:
            return []
        lines = [f"Unusual rows: {self.row_count:,}. These inputs are outside the model's training data:"]
        for entry in self.entries[:max_entries]:
            if "usual" in entry:
                low, high = entry["usual"]
                detail = f"{entry['value']:.10g} is far outside the training range, {low:.10g} to {high:.10g}"
            elif entry["reason"] == "empty_cell":
                detail = "the cell is empty, and was scored as a typical value"
            else:
                detail = f"{quote_value(entry['value'])} is a new or rare value"
            lines.append(f"  row {entry['row']}, column {quote_value(entry['column'])}: {detail}")
        listed_rows = {entry["row"] for entry in self.entries[:max_entries]}
        if other_rows := [str(row) for row in self.first_rows if row not in listed_rows]:
            unlisted_count = self.row_count - len(self.first_rows)
            suffix = f" and {unlisted_count:,} more" if unlisted_count else ""
            lines.append(f"  other unusual rows: {', '.join(other_rows)}{suffix}")
        return lines


class OutlierBounds:
    """Each feature's lower and upper bound, beyond which a value is an outlier. So is NaN in `imputed_names`."""

    def __init__(self, signature: Signature, training_ranges: TrainingRanges, imputed_names: Collection[str]) -> None:
        input_offsets = zip(signature.inputs, compute_feature_offsets(signature.inputs), strict=True)
        self._imputed_names = {feature: spec.name for spec, feature in input_offsets if spec.name in imputed_names}
        is_imputed = np.isin(np.arange(len(signature.feature_names)), list(self._imputed_names))
        self._feature_names = signature.feature_names
        self._ranges = training_ranges.ranges
        low, high = get_feature_bounds(signature, training_ranges)
        with np.errstate(over="ignore"):
            # For a constant feature, the margin covers float32's rounding error.
            margin = np.where(low < high, RANGE_MARGIN * (high - low), 1e-6 * np.abs(high))
            bounds = np.array([low - margin, high + margin, is_imputed])
            self._bounds = {np.dtype(dtype): bounds.astype(dtype) for dtype in ("f4", "f8")}

    def find_outliers(self, X: NDArray[Any]) -> Sequence[OutlierSet]:
        """Scan `X` [rows x features] in one compiled pass, since most batches have no outlier."""
        flags = X.flags
        if X.dtype not in self._bounds or not (flags.aligned and flags.forc):
            return self.find_outliers(np.array(X, X.dtype if X.dtype in self._bounds else np.float64, order="C"))
        bounds, is_outlier = self._bounds[X.dtype], np.zeros(len(X), bool)
        scan = _compile_scan_kernel(X.dtype)
        if not scan(X if flags.c_contiguous else X.T, not flags.c_contiguous, bounds, is_outlier):
            return ()
        row_indices = is_outlier.nonzero()[0]
        return [OutlierSet(row_indices, self._iter_entries(X, row_indices[:MAX_LISTED], bounds))]

    def _iter_entries(
        self, X: NDArray[Any], row_indices: NDArray[np.intp], bounds: NDArray[Any]
    ) -> Iterator[UnusualInput]:
        rows = X[row_indices]
        is_empty = np.isnan(rows) & (bounds[2] > 0)
        for cell in np.flatnonzero((rows < bounds[0]) | (rows > bounds[1]) | is_empty)[:MAX_LISTED].tolist():
            row, feature = divmod(cell, len(self._feature_names))
            row_index, name = row_indices.item(row), self._feature_names[feature]
            if is_empty.item(cell):
                yield _describe_outlier(row_index, self._imputed_names[feature], "empty_cell", "", None)
            else:
                yield _describe_outlier(row_index, name, "out_of_range", rows.item(cell), self._ranges[name])


def find_birth_outliers(
    training_ranges: TrainingRanges, births: NDArray[np.float64], get_column_name: Callable[[BirthPart], str]
) -> Iterator[OutlierSet]:
    """Check `births` [rows x 4]. `get_column_name` returns the name of the column that supplies a birth part."""
    parts = extract_birth_parts(births)
    for name, (low, high) in training_ranges.births.items():
        reason, margin = _BIRTH_MARGINS[name]
        values = parts[name]
        is_outlier = (values < low - margin) | (values > high + margin)
        if is_outlier.any():
            values = np.floor(values) if reason == "outside_era" else values
            yield collect_column_outliers(get_column_name(name), reason, is_outlier, values, (low, high))


def _mark_out_of_bounds(
    values: NDArray[Any], is_transposed: bool, bounds: NDArray[Any], is_outlier: NDArray[np.bool_]
) -> bool:
    """Set `is_outlier` for rows outside `bounds`, and return whether any is. `values` is X.T if `is_transposed`."""
    low, high, is_imputed = bounds[0], bounds[1], bounds[2]
    for i in range(len(values)):
        vector = values[i]
        if is_transposed:
            lower, upper, reports_nan = low[i], high[i], is_imputed[i] > 0
            for row in range(len(vector)):
                value = vector[row]
                is_outlier[row] |= (value < lower) | (value > upper) | ((value != value) & reports_nan)
        else:
            is_outside = False
            for feature in range(len(vector)):
                value, reports_nan = vector[feature], is_imputed[feature] > 0
                is_outside |= (value < low[feature]) | (value > high[feature]) | ((value != value) & reports_nan)
            is_outlier[i] = is_outside
    has_outliers = False
    for row in range(len(is_outlier)):
        has_outliers |= is_outlier[row]
    return has_outliers


@cache
def _compile_scan_kernel(dtype: np.dtype[Any]) -> Callable[..., bool]:
    matrix_type, mask_type = make_array_type(dtype, 2), make_array_type(bool, 1, writable=True)
    return compile_kernel(_mark_out_of_bounds, matrix_type, bool, matrix_type, mask_type)


def precompile_outlier_scan() -> None:
    for dtype in ("f4", "f8"):
        _compile_scan_kernel(np.dtype(dtype))
