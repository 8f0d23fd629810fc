"""Finalizes a model's inputs after all rows are read: group ids, category levels and excluded columns."""

import math

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.leakage import check_leakage, screen_leakage
from bernoullinet.datasets.training_rows import TrainingRowReader
from bernoullinet.encoding import categories
from bernoullinet.encoding.identifiers import (
    EMPTY_KEY,
    MAX_TEXT_CATEGORIES,
    MIN_GROUP_COUNT,
    IdentifierKeys,
    extract_numeric_keys,
    group_by_identifiers,
    has_constant_group_labels,
    screen_numeric_identifiers,
)
from bernoullinet.encoding.input_reader import InputReader
from bernoullinet.encoding.inputs import (
    HIGH_CARDINALITY_REASON,
    MAX_DISCRETE_VALUES,
    InputSelection,
    compute_feature_offsets,
    count_features,
)
from bernoullinet.encoding.vocabulary import EMPTY_CODE, UNKNOWN_CODE, CategoryVocabulary
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.stats.groups import GroupIds
from bernoullinet.tables.table import format_value_list

MIN_FREQUENT_FRACTION = 0.2  # of non-empty cells with a frequent value; at or below it, a column is free text
_REQUESTED_IDENTIFIER_WARNING = (
    "Column {} looks like an identifier, and was used as requested, so the held-out metrics describe new rows of known "
    "identifiers. To test on new identifiers, name it in `group` instead."
)

Codes = NDArray[np.int32]


def fit_groups(
    row_reader: TrainingRowReader, numbers: NDArray[np.float32], codes: dict[int, Codes], y: NDArray[np.uint8]
) -> tuple[GroupIds | None, list[str]]:
    """Return each row's group id, and the names of the detected identifier columns that define the groups."""
    # Identifiers are excluded from the inputs, except a numeric one without an id header: it may be a person's income.
    if row_reader.group_column is not None:
        return np.unique(row_reader.pop_collected("group"), return_inverse=True)[1], []
    selection = row_reader.selection
    identifiers = {}
    columns = []
    for reader in row_reader.identifier_readers:
        keys = row_reader.pop_collected(f"identifier {reader.column}")
        if not reader.is_identifier_column(keys, y):
            continue
        is_requested_category = reader.column in selection.explicit_columns and reader.column in codes
        if is_requested_category and not has_constant_group_labels(keys, y, MIN_GROUP_COUNT):
            # Grouping by the column would leave none of its levels to learn.
            selection.warnings.append(_REQUESTED_IDENTIFIER_WARNING.format(quote_value(reader.name)))
        else:
            identifiers[reader.name] = keys
            columns.append(reader.column)
    for column in sorted(row_reader.input_reader.vocabularies.keys() - selection.explicit_columns):
        if len(row_reader.input_reader.vocabularies[column]) <= MAX_TEXT_CATEGORIES:
            continue
        keys = np.where(codes[column] == EMPTY_CODE, EMPTY_KEY, codes[column].astype(np.int64) + 1)
        if has_constant_group_labels(keys, y):
            identifiers[selection.inputs[column].name] = keys
            columns.append(column)
    for column in columns:
        if column in selection.inputs:
            option = "categories" if column in codes else "columns"
            selection.exclude_or_warn(column, "looks like an identifier", option)
    groups, names = group_by_identifiers(identifiers)
    if groups is None:
        groups, names = group_by_identifiers(_find_numeric_identifiers(row_reader.input_reader, numbers, y))
    if names:
        warning = f"Rows with the same value of {format_value_list(names)} are grouped as one person."
        selection.warnings.append(f"{warning} Set `group` to use another column.")
    return groups, names


def _find_numeric_identifiers(
    reader: InputReader, numbers: NDArray[np.float32], y: NDArray[np.uint8]
) -> dict[str, IdentifierKeys]:
    inputs = [reader.inputs[column] for column in reader.number_columns]
    is_candidate = screen_numeric_identifiers(numbers, y).tolist()
    identifiers = {}
    for spec, k in zip(inputs, compute_feature_offsets(inputs), strict=True):
        if is_candidate[k] and spec.kind == "number" and (keys := extract_numeric_keys(numbers[:, k], y)) is not None:
            identifiers[spec.name] = keys
    return identifiers


def fit_inputs(
    row_reader: TrainingRowReader,
    numbers: NDArray[np.float32],
    origin: NDArray[np.float64],
    y: NDArray[np.uint8],
    label_codes: Codes,
    codes: dict[int, Codes],
    groups: GroupIds | None,
) -> tuple[NDArray[np.float32], NDArray[np.float64], list[Codes]]:
    """Run the checks that need all rows. Return the numbers, origin and category codes of the retained columns."""
    reader, selection = row_reader.input_reader, row_reader.selection
    source_columns = np.repeat(
        reader.number_columns, count_features(map(reader.inputs.__getitem__, reader.number_columns))
    ).tolist()
    incomplete_features = [k for k, column in enumerate(source_columns) if column in reader.empty_cell_counts]
    features = sorted({*screen_leakage(numbers, origin, y, int(label_codes.max()) + 1), *incomplete_features})
    for feature in features:
        column, values = source_columns[feature], numbers[:, feature]
        spec = reader.inputs[column]
        if reader.empty_cell_counts[column] and not row_reader.has_parent and all(map(math.isnan, values)):
            message = f"column {quote_value(spec.name)} has no values; name it in `ignore`"
            raise InvalidInput(message, code="unusable_column")
        if column in selection.inputs and spec.kind == "number":
            check_leakage(selection, column, values, y, label_codes, origin[feature])
        elif column in selection.inputs and spec.is_temporal and source_columns.index(column) == feature:
            # A column such as cancelled_at reveals the label by being empty.
            check_leakage(selection, column, np.isnan(values).astype(np.int32), y, label_codes)
    is_retained = [column in selection.inputs for column in source_columns]
    if not all(is_retained):
        numbers, origin = numbers.compress(is_retained, axis=1), origin[is_retained]
    _fit_categories(row_reader, codes, numbers, groups)
    for column in [column for column in codes if column in selection.inputs]:
        check_leakage(selection, column, codes[column], y, label_codes)
    if not selection.inputs:
        message = " ".join(["no input column remains to train on.", *selection.warnings])
        raise InvalidInput(message, code="unusable_column", field="columns")
    if not row_reader.has_parent and row_reader.missing in ("fill", "keep"):
        for column, spec in selection.inputs.items():
            if row_reader.missing == "fill" or column in reader.empty_cell_counts:
                selection.inputs[column] = spec.model_copy(update={"may_be_empty": True})
    codes = {column: codes[column] for column in selection.inputs if column in codes}
    one_hot_width = sum(count_features(selection.inputs[column] for column in codes))
    categories.check_one_hot_size(one_hot_width, len(numbers))
    return numbers, origin, list(codes.values())


def fit_parse_options(row_reader: TrainingRowReader) -> dict[str, str]:
    """Return the reading options that the cells implied. If decimal marks differ, store one in each input instead."""
    marks = row_reader.get_detected_decimals()
    date_orders = row_reader.birth_reader.date_profile.detected_orders if row_reader.birth_reader else set()
    input_orders = {spec.date_order for spec in row_reader.selection.inputs.values()}
    date_orders |= {order for order in ("day_first", "month_first") if order in input_orders}
    if len(set(marks.values())) > 1 and not row_reader.has_parent:
        inputs = row_reader.selection.inputs
        inputs |= {column: inputs[column].model_copy(update={"decimal": mark}) for column, mark in marks.items()}
    candidates = {"decimal": set(marks.values()), "date_order": date_orders}
    return {name: values.pop() for name, values in candidates.items() if len(values) == 1}


def _fit_categories(
    row_reader: TrainingRowReader, codes: dict[int, Codes], numbers: NDArray[np.float32], groups: GroupIds | None
) -> None:
    """Store each category's levels in its input, and replace its `codes` in place with level indices."""
    if not codes:
        return
    selection, row_numbers = row_reader.selection, row_reader.pop_collected("row")
    for column, vocabulary in row_reader.input_reader.vocabularies.items():
        support = categories.count_support(codes[column], len(vocabulary), groups)
        if column in selection.inputs and column not in selection.explicit_columns:
            _exclude_if_uninformative(selection, column, codes[column], support)
        if column not in selection.inputs:
            continue
        levels = categories.select_levels(vocabulary.list_sorted_codes(support), support)
        selection.warnings += _build_case_warnings(selection.inputs[column].name, vocabulary)
        level_by_code = np.full(len(vocabulary) + 1, UNKNOWN_CODE, np.int32)
        level_by_code[levels] = np.arange(len(levels))
        level_by_code[EMPTY_CODE] = EMPTY_CODE
        codes[column] = level_by_code[codes[column]]
        spellings = vocabulary.list_spellings()
        values = [spellings[code] for code in levels]
        selection.inputs[column] = categories.with_levels(
            selection.inputs[column], values, codes[column], numbers, is_ordered=row_reader.order_reader is not None
        )
    for column in codes:
        if column in selection.inputs and (rare_rows := row_numbers[codes[column] == UNKNOWN_CODE].tolist()):
            name = selection.inputs[column].name
            selection.warnings.append(_format_rare_warning(name, rare_rows, row_reader.has_parent))


def _exclude_if_uninformative(selection: InputSelection, column: int, codes: Codes, counts: NDArray[np.intp]) -> None:
    present_codes = codes[codes != EMPTY_CODE]
    distinct_count = np.count_nonzero(counts)
    if distinct_count == 1 and len(present_codes) == len(codes):
        selection.exclude_column(column, "has the same text in every row")
    elif np.count_nonzero(counts[present_codes] >= MIN_DISCLOSED_ROWS) <= MIN_FREQUENT_FRACTION * len(present_codes):
        rare_reason = f"has values that fewer than {MIN_DISCLOSED_ROWS} rows share"
        reason = HIGH_CARDINALITY_REASON if distinct_count > MAX_DISCRETE_VALUES else rare_reason
        selection.exclude_column(column, reason, "categories")


def _build_case_warnings(name: str, vocabulary: CategoryVocabulary) -> list[str]:
    prefix = f"Column {quote_value(name)} has common values that differ only in letter case"
    if vocabulary.cases_merged:
        return [f"{prefix}. They were merged. To keep them distinct, include the column in `categories`."]
    return [f"{prefix}. Each is a separate category."] if vocabulary.cases_distinct else []


def _format_rare_warning(name: str, row_numbers: list[int], has_parent: bool) -> str:
    """Cite row numbers and not values, because the report is distributed with the model."""
    location = f"row {row_numbers[0]}" if len(row_numbers) == 1 else f"rows {format_value_list(row_numbers, 4)}"
    prefix = f"Column {quote_value(name)} has"
    if has_parent:
        return f"{prefix} values unknown to the parent version, in {location}. They are encoded as rare."
    hint = " Check the spelling." if len(row_numbers) <= MAX_DISCRETE_VALUES else ""
    return f"{prefix} rare values, which share one level, in {location}.{hint}"
