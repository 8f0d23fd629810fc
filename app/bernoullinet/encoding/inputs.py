"""Selects a model's input columns, infers their types, and names the features that each produces."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from itertools import accumulate, chain, compress, pairwise, starmap

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.temporal import (
    TIMESTAMP_FEATURE_SUFFIXES,
    compute_timestamp_features,
    infer_field_order,
    is_date_column,
    is_duration_column,
)
from bernoullinet.encoding.vocabulary import normalize_value
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.reading import ColumnOptions, FieldOrder, Input
from bernoullinet.tables.cells import format_cell, is_number
from bernoullinet.tables.column_types import MAX_NUMERIC_CATEGORIES, is_identifier, is_identifier_header
from bernoullinet.tables.table import Batch, Table

SAMPLE_CELLS = 1000
MAX_DISCRETE_VALUES = 50
HIGH_CARDINALITY_REASON = "is text with many different values"
_FEATURE_SUFFIXES = {"angle": ("_sin", "_cos"), "timestamp": TIMESTAMP_FEATURE_SUFFIXES}
_CHART_HINT = " For charts of births, set `date_column`, and give times and coordinates."
_SPLIT_HINT = " To test the model on the latest rows, name it in `split_by`."
_INTERVAL_TEXT = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|(or )?more|[-\u2013] ?\d+)", re.IGNORECASE)
_BIRTH_HEADER = re.compile(r"birth|born|dob", re.IGNORECASE)


def list_feature_names(inputs: Sequence[Input]) -> tuple[str, ...]:
    return tuple(name for spec in inputs for name in list_input_features(spec))


def list_input_features(spec: Input) -> list[str]:
    if spec.kind == "number":
        return [spec.name]
    if spec.kind == "category":
        level_names = [f"{spec.name}={value}" for value in spec.one_hot_categories]
        return level_names + [f"{spec.name} ({name})" for name in (*spec.extra_levels, *spec.level_features)]
    return [spec.name + suffix for suffix in _FEATURE_SUFFIXES.get(spec.kind, ("",))]


def count_features(inputs: Iterable[Input]) -> list[int]:
    return [1 if spec.kind == "number" else len(list_input_features(spec)) for spec in inputs]


def compute_feature_offsets(inputs: Sequence[Input]) -> list[int]:
    return list(accumulate(count_features(inputs), initial=0))[:-1]


def list_feature_spans(inputs: Sequence[Input]) -> list[slice]:
    """Return the slice of each input's features."""
    return list(starmap(slice, pairwise(accumulate(count_features(inputs), initial=0))))


def expand_numbers(numbers: NDArray[np.float64], kinds: Sequence[str]) -> NDArray[np.float64]:
    """Return `numbers` [rows x columns] with each angle (degrees) and timestamp (seconds) replaced by its features."""
    blocks, start = [], 0
    for column, kind in enumerate(kinds):
        if kind in _FEATURE_SUFFIXES:
            expand = _compute_angle_features if kind == "angle" else compute_timestamp_features
            blocks += [numbers[:, start:column], expand(numbers[:, column])]
            start = column + 1
    return np.hstack([*blocks, numbers[:, start:]]) if blocks else numbers


def _compute_angle_features(degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    radians = np.radians(degrees % 360)
    return np.column_stack([np.sin(radians), np.cos(radians)])


@dataclass
class InputSelection:
    """The input columns by index, with the reasons and warnings for excluded columns."""

    inputs: dict[int, Input] = field(default_factory=dict)
    explicit_columns: set[int] = field(default_factory=set)  # requested by the user, so heuristics only warn
    explicit_categories: set[int] = field(default_factory=set)
    excluded: dict[str, str] = field(default_factory=dict)
    label_copies: list[str] = field(default_factory=list)  # copies of the label that remain inputs
    warnings: list[str] = field(default_factory=list)

    def exclude_or_warn(self, column: int, reason: str, option: str = "columns") -> None:
        name = self.inputs[column].name
        warning = f"Column {quote_value(name)} {reason}, and was used as requested. To exclude it, name it in `ignore`."
        if column not in self.explicit_columns:
            self.exclude_column(column, reason, option)
        elif warning not in self.warnings:
            self.warnings.append(warning)

    def exclude_column(self, column: int, reason: str, option: str | None = None) -> None:
        name = self.inputs.pop(column).name
        self.excluded[name] = reason
        hint = f" To train on it, include it in `{option}`." if option else ""
        self.warnings.append(f"Column {quote_value(name)} {reason}, and was excluded.{hint}")


def select_inputs(table: Table, options: ColumnOptions, reserved_columns: Collection[int]) -> InputSelection:
    """Select the inputs and infer their types. `reserved_columns` have another role or are ignored."""
    angles = _resolve_option_columns(table, options, "angles", reserved_columns)
    categories = _resolve_option_columns(table, options, "categories", reserved_columns)
    if options.columns is None:
        columns = [i for i in range(len(table.names)) if i not in reserved_columns]
    else:
        columns = _resolve_option_columns(table, options, "columns", reserved_columns)
    columns = list(dict.fromkeys([*columns, *angles, *categories]))
    # In-memory rows with separate labels count as explicit features. With a label column, they are treated as a file.
    is_feature_array = table.filename is None and table.find_column(options.label or "label") not in reserved_columns
    explicit_columns = {*(columns if options.columns is not None or is_feature_array else ()), *angles, *categories}
    selection = InputSelection(explicit_columns=explicit_columns, explicit_categories=set(categories))
    # A text field in a JSON object, such as a name, is still optional, as it is in a file.
    is_inferred = table.header.has_names and options.columns is None
    optional_text_columns = set(columns).difference(categories, () if is_inferred else selection.explicit_columns)
    names = table.names
    suspect_columns = {*angles, *categories, *(column for column in columns if is_identifier_header(names[column]))}
    samples = _sample_columns(table, columns, suspect_columns)
    for column in columns:
        name, sample = names[column], samples.get(column)
        if sample and not len(sample.numbers) and not table.header.raw_names[column]:
            continue
        table.header.find_column(name)  # raises for a duplicate header
        if sample is None:
            selection.inputs[column] = Input(name=name)
            continue
        is_text = column in categories or (column not in angles and sample.is_text())
        spec = Input(name=name, kind="category" if is_text else "angle" if column in angles else "number")
        selection.inputs[column] = spec
        if is_text and column in optional_text_columns:
            selection.explicit_columns.discard(column)
        may_be_temporal = is_text and column not in categories
        if may_be_temporal and is_date_column(sample.texts):
            _select_timestamp(selection, table, column, sample, options)
        elif may_be_temporal and is_duration_column(sample.texts) and len(sample.texts) >= MIN_DISCLOSED_ROWS:
            selection.inputs[column] = Input(name=name, kind="duration")
        elif is_text and column in optional_text_columns:
            if sample.is_free_text(rejects_empty_cells=options.missing in ("drop", "refuse")):
                selection.exclude_column(column, HIGH_CARDINALITY_REASON, "categories")
            elif sample.nonblank_count < sample.row_count / 5:
                selection.exclude_column(column, "is text and mostly empty", "categories")
        elif not len(sample.numbers) and column not in explicit_columns:
            selection.exclude_column(column, "is empty")
        elif len(sample.numbers) < min(MIN_DISCLOSED_ROWS, sample.row_count / 2) and column not in explicit_columns:
            # The column's range would disclose these cells.
            selection.exclude_column(column, f"has fewer than {MIN_DISCLOSED_ROWS} filled cells", "columns")
        elif spec.kind == "number" and is_identifier(name, sample.numbers):
            selection.exclude_or_warn(column, "looks like an identifier")
    return selection


def _select_timestamp(
    selection: InputSelection, table: Table, column: int, sample: "_ColumnSample", options: ColumnOptions
) -> None:
    name, is_explicit = table.names[column], column in selection.explicit_columns
    order: FieldOrder | None = getattr(options, "date_order", None)
    order, is_ambiguous = (order, False) if order else infer_field_order(table, column, sample.texts)
    selection.inputs[column] = Input(name=name, kind="timestamp", date_order=order)
    if is_explicit:
        return
    if len(sample.numbers) < MIN_DISCLOSED_ROWS:
        selection.exclude_column(column, f"has fewer than {MIN_DISCLOSED_ROWS} filled cells", "columns")
    elif is_ambiguous:
        selection.exclude_column(column, "holds dates that could be day-first or month-first")
        selection.warnings[-1] += " To train on it, set `date_order`."
    else:
        hint = _CHART_HINT if _BIRTH_HEADER.search(name) else _SPLIT_HINT if options.split_by is None else ""
        warning = f"Column {quote_value(name)} holds dates, and is an input. To exclude it, name it in `ignore`."
        selection.warnings.append(warning + hint)


def _resolve_option_columns(
    table: Table, options: ColumnOptions, option: str, reserved_columns: Collection[int]
) -> list[int]:
    columns = [table.require_column(name, option) for name in getattr(options, option)]
    for column in columns:
        if column in reserved_columns:
            name, roles = table.names[column], "the label, the group, the weight, part of a birth, or in `ignore`"
            message = f"{option}: {quote_value(name)} cannot be a feature, as it is {roles}"
            raise InvalidInput(message, code="conflicting_settings", field=option, column=name)
    return columns


@dataclass
class _ColumnSample:
    """The first SAMPLE_CELLS non-empty cells of a column."""

    row_count: int = 0  # rows scanned to collect them
    numbers: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # inf for a non-numeric cell
    texts: list[str] = field(default_factory=list)  # the non-numeric cells
    nonblank_count: int = 0  # in a text column, includes missing-value words such as "none"

    def add_batch(self, batch: Batch, column: int, values: NDArray[np.float64]) -> None:
        """Extend the sample with `values`, the parsed cells of `column` in `batch`."""
        (present_indices,) = (values == values).nonzero()
        sampled_indices = present_indices[: SAMPLE_CELLS - len(self.numbers)]
        sampled_values = values[sampled_indices]
        self.numbers = np.concatenate([self.numbers, sampled_values])
        row_count = int(sampled_indices[-1]) + 1 if len(self.numbers) == SAMPLE_CELLS else len(batch)
        self.row_count += row_count
        if len(text_indices := sampled_indices[np.isinf(sampled_values)]):
            cells = list(map(format_cell, batch.get_cells(column)[:row_count]))
            self.texts += [cells[i] for i in text_indices]
            self.nonblank_count += row_count - cells.count("")

    def is_text(self) -> bool:
        """Return whether the cells are mostly words, partly numeric codes, or ordinal levels such as 1, 2 and 3+."""
        # A numeric column with a few words remains numeric, and each word is reported as a row error.
        if not self.texts:
            return False
        word_counts = {text: count for text, count in Counter(self.texts).items() if not is_number(text)}
        word_fraction = sum(word_counts.values()) / max(len(self.numbers), 1)
        if word_fraction > 0.5 or (word_fraction >= 0.1 and len(word_counts) >= 5):
            return True
        interval_counts = [count for text, count in word_counts.items() if _INTERVAL_TEXT.fullmatch(text)]
        return sum(interval_counts) >= MIN_DISCLOSED_ROWS and len(np.unique(self.numbers)) <= MAX_NUMERIC_CATEGORIES

    def is_free_text(self, *, rejects_empty_cells: bool) -> bool:
        """Return whether the sample alone proves free text. Otherwise the decision waits until all rows are read."""
        # With `rejects_empty_cells` the threshold is lower, as rows dropped for this column could not be recovered.
        distinct_count = len(set(map(normalize_value, set(self.texts))))
        max_distinct_fraction = 0.6 if rejects_empty_cells and self.nonblank_count < self.row_count else 0.97
        return distinct_count > max(3, len(self.texts) * max_distinct_fraction)


def _sample_columns(table: Table, columns: list[int], required_columns: Set[int]) -> dict[int, _ColumnSample]:
    """Sample the `required_columns`, and those of `columns` that have anything but a number in their first cells."""
    batches, first_batches, row_count = iter(table), [], 0
    is_numeric = np.ones(len(columns), bool)
    while row_count < SAMPLE_CELLS and (batch := next(batches, None)):
        is_numeric &= np.isfinite(batch.parse_matrix(columns)[: SAMPLE_CELLS - row_count]).all(axis=0)
        first_batches.append(batch)
        row_count += len(batch)
    samples = {column: _ColumnSample() for column in sorted({*required_columns, *compress(columns, ~is_numeric)})}
    for batch in chain(first_batches, batches):
        columns = [column for column, sample in samples.items() if len(sample.numbers) < SAMPLE_CELLS]
        if not columns:
            break
        for column, values in zip(columns, batch.parse_matrix(columns).T, strict=True):
            samples[column].add_batch(batch, column, values)
    return samples
