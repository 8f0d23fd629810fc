"""Matches a model's inputs to the columns of a table to be scored."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from bernoullinet.encoding.ranges import Range, TrainingRanges
from bernoullinet.encoding.signature import POSITIVE_SEPARATOR, Signature
from bernoullinet.encoding.temporal import is_temporal_text
from bernoullinet.encoding.vocabulary import EMPTY_CODE, UNKNOWN_CODE, lookup_codes, normalize_value
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.settings.births import Birth
from bernoullinet.settings.reading import Input
from bernoullinet.tables.cells import MISSING_TOKENS, format_cell, is_number
from bernoullinet.tables.table import Batch, Table, format_value_list

_POSITIONAL_NAME = re.compile(r"x([1-9]\d{0,4})")


def match_columns(table: Table, signature: Signature, label_column: str | None) -> list[int]:
    """Return each input's column index: by name, or without a header by position, skipping any `label_column`."""
    names = tuple(column.name for column in signature.inputs)
    width = len(table.names)
    if table.header.has_names and table.names != names:
        return table.require_columns(names)
    if width == len(names):
        return list(range(width))
    message = f"expected {len(names)} values in each row ({format_value_list(names)}), found {width}"
    if width < len(names) and table.may_have_empty_tail:
        message += ". A last column that is empty in every row is counted only if there is a header row"
    elif width > len(names) and table.filename is not None:
        columns, label_index = _infer_training_positions(names, label_column)
        if label_index == width and max(columns) < width:
            return columns
        is_last = label_index == width - 1
        if max(*columns, label_index) < width and (is_last or label_column is not None):
            non_label = _find_non_label_cell(table, label_index, signature)
            if non_label is None:
                return columns
            location = "the last column" if is_last else f"column {label_index + 1}"
            message += f", and {location} is not the label: it contains {quote_value(non_label)}"
            message += ". Remove the extra columns, such as an id, or add a header row"
    raise InvalidInput(message, code="wrong_column_count", field="features")


def find_non_birth_columns(table: Table, input_names: Iterable[str]) -> list[int]:
    """Return the input columns to exclude from birth detection. One named as a birth's field serves in both roles."""
    columns = [table.find_column(name) for name in input_names if name.casefold() not in Birth.model_fields]
    return [column for column in columns if column is not None]


def reject_leading_id(
    table: Table, columns: Sequence[int], signature: Signature, training_ranges: TrainingRanges | None
) -> None:
    """Raise if a headerless table's one extra column may be a leading id, and not a trailing label or separator."""
    # Both alignments are compared with the training data. An id has no fraction and, in a tie, must be unique.
    inputs = signature.inputs
    width = len(table.names)
    shifted_columns = list(range(1, len(inputs) + 1))
    has_extra_column = width == len(inputs) + 1 or (width == len(inputs) and table.may_have_empty_tail)
    if table.header.has_names or not has_extra_column or columns == shifted_columns:
        return
    if (batch := next(iter(table), None)) is None:
        return
    ids = batch.parse_column(0)
    if np.any(ids[np.isfinite(ids)] % 1) or not all(texts := batch.get_texts(0)):
        return
    ranges = training_ranges.ranges if training_ranges else {}
    mismatches, shifted_mismatches = (
        sum(not _matches_input(batch, column, spec, ranges) for column, spec in zip(alignment, inputs, strict=True))
        for alignment in (columns, shifted_columns)
    )
    if shifted_mismatches < mismatches or (shifted_mismatches == mismatches and len(set(texts)) == len(texts)):
        actual = width if width > len(inputs) else f"{width} and possibly an empty one"
        message = (
            f"expected {len(inputs)} values in each row ({format_value_list(signature.input_names)}), found {actual}, "
            f"and the first value, {quote_value(texts[0])}, may be an extra id column. Add a header row, or remove any "
            "extra column"
        )
        raise InvalidInput(message, code="ambiguous_column", field="features")


def _matches_input(batch: Batch, column: int, spec: Input, ranges: Mapping[str, Range]) -> bool:
    """Return whether at least half of the cells in `column` are within the training range or levels of `spec`."""
    if column == len(batch.names):
        return spec.may_be_empty
    if spec.kind == "category":
        indices, texts = batch.factorize_column(column)
        codes = lookup_codes(spec.categories, texts)[indices]
        is_empty = codes == EMPTY_CODE
        is_known = codes >= 0
    elif spec.is_temporal:
        is_empty = np.isnan(batch.parse_column(column))
        is_known = np.array([is_temporal_text(text, spec) for text in batch.get_texts(column)])
    else:
        values = batch.parse_column(column)
        low, high = ranges.get(spec.name, (-np.inf, np.inf))
        is_empty = np.isnan(values)
        is_known = np.isfinite(values) & (values >= low) & (values <= high)
    return bool(np.mean(is_known | (is_empty & spec.may_be_empty)) >= 0.5)


def resolve_header_row(table: Table, signature: Signature, label_column: str | None) -> Table:
    """Return `table`, parsed again without a header if its first row has text but is valid input data."""
    if table.read_headerless is None or signature.recipe is not None:
        return table
    if any(table.find_column(column.name) is not None for column in signature.inputs):
        return table
    try:
        headerless = table.read_headerless()
        columns = match_columns(headerless, signature, label_column)
        first_batch = next(iter(headerless))
    except InvalidInput:
        return table
    match_count = 0
    for column, spec in zip(columns, signature.inputs, strict=True):
        if spec.kind == "category":
            match_count += int(lookup_codes(spec.categories, first_batch.get_texts(column)[:1])[0] > UNKNOWN_CODE)
        elif np.isinf(first_batch.parse_column(column)[0]) and not is_temporal_text(
            first_batch.get_texts(column)[0], spec
        ):
            return table
        else:
            match_count += 1
    return headerless if match_count else table


def _infer_training_positions(names: tuple[str, ...], label_column: str | None) -> tuple[list[int], int]:
    """Return the inputs' and the label's indices in a headerless training file. By default the label is last."""
    matches = [_POSITIONAL_NAME.fullmatch(name) for name in (*names, label_column or "")]
    positions = [int(match[1]) - 1 for match in matches if match]
    if len(positions) == len(matches):
        return positions[:-1], positions[-1]
    return list(range(len(names))), len(names)


def _find_non_label_cell(table: Table, column: int, signature: Signature) -> str | None:
    """Return a cell of the first batch that shows that `column` is not the label column, or None."""
    negative, positive = (normalize_value(format_cell(value)) for value in signature.labels)
    positives = {positive, *map(normalize_value, positive.split(POSITIVE_SEPARATOR))}
    for batch in islice(table, 1):
        texts = batch.factorize_column(column)[1]
        keys = set(map(normalize_value, texts))
        non_labels = [text for text in texts if normalize_value(text) not in MISSING_TOKENS | positives | {negative}]
        if negative.startswith("not ") and (positives & keys or not all(map(is_number, non_labels))):
            return None  # one-vs-rest: any other value is a valid negative
        if non_labels:
            return non_labels[0]
    return None
