"""Writes a table's rows with extra columns as CSV, Parquet or JSON Lines, formatting a column at a time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from bernoullinet.tables.arrow import (
    ArrowArray,
    ArrowBatch,
    TypedBatch,
    from_arrow_strings,
    is_numeric,
    pa,
    pc,
    to_arrow_strings,
)
from bernoullinet.tables.cells import fold_text, format_cell
from bernoullinet.tables.csv_text import FORMULA_PATTERN, SIGNED_NUMBER_PATTERN, Dialect, format_csv_line
from bernoullinet.tables.formats.scanned import CsvBatch, JsonBatch
from bernoullinet.tables.memory import to_list_unless_numeric
from bernoullinet.tables.strings import Strings, join_strings
from bernoullinet.tables.table import Batch, Table, Values

_JSON_ESCAPED_BYTES = bytes(range(32)) + b'"\\'  # bytes that a JSON string must escape
_IS_FORMULA_START = np.isin(np.arange(256), list(b"\t\r\n -=+@\xef"))  # by the first byte of a FORMULA_PATTERN match


OutputFormat = Literal["csv", "parquet", "jsonl"]


class OutputBlock(NamedTuple):
    batch: Batch
    extra_columns: Sequence[NDArray[Any]]  # each has the same dtype in every block


def iter_file_chunks(
    table: Table,
    extra_names: list[str],
    blocks: Iterator[OutputBlock],
    format: OutputFormat,
    numeric_columns: Collection[int] = (),
) -> Iterator[bytes]:
    """Return a file of `blocks`, which are rows of `table`. The first chunk has rows.

    JSON Lines and Parquet store the text cells of `numeric_columns` as numbers.
    """
    if format == "csv":
        return _iter_csv_chunks(table, _merge_column_names(table.header.raw_names, extra_names), blocks)
    names = _deduplicate_names(_merge_column_names(table.names, extra_names))
    if format == "jsonl":
        return _iter_jsonl_chunks(names, blocks, numeric_columns)
    from bernoullinet.tables.formats.parquet_writer import iter_parquet_chunks

    def to_record_batch(block: OutputBlock) -> Any:
        columns = [_to_parquet_column(block.batch, k, k in numeric_columns) for k in range(len(table.names))]
        return pa.record_batch([*columns, *block.extra_columns], names)

    return iter_parquet_chunks(names, map(to_record_batch, blocks))


def _merge_column_names(input_names: Sequence[str], extra_names: list[str]) -> list[str]:
    """Append `extra_names` to `input_names`, prefixing any input that collides: label becomes input_label."""
    reserved_keys = set(map(fold_text, extra_names))
    used_keys = reserved_keys.union(map(fold_text, input_names))
    names = []
    for name in input_names:
        if fold_text(name) in reserved_keys:
            while fold_text(name) in used_keys:
                name = f"input_{name}"
        names.append(name)
    return names + extra_names


def _deduplicate_names(names: list[str]) -> list[str]:
    """Suffix repeated names, since JSON object keys must be unique: a second note becomes note_2."""
    original_names = set(names)
    unique_names: dict[str, None] = {}
    for name in names:
        candidate, suffix = name, 1
        while candidate in unique_names or (suffix > 1 and candidate in original_names):
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names[candidate] = None
    return list(unique_names)


def _iter_csv_chunks(table: Table, names: Sequence[str], blocks: Iterator[OutputBlock]) -> Iterator[bytes]:
    first_blocks = list(islice(blocks, 1))
    dialect = table.get_dialect()  # the decimal mark is known only after the first block is parsed
    first_rows = b"".join(_format_csv_rows(block, dialect) for block in first_blocks)
    yield dialect.preamble.encode() + format_csv_line(names, dialect) + first_rows
    yield from (_format_csv_rows(block, dialect) for block in blocks)


def _iter_jsonl_chunks(
    names: Sequence[str], blocks: Iterator[OutputBlock], numeric_columns: Collection[int]
) -> Iterator[bytes]:
    keys = [(b"," if index else b"{") + orjson.dumps(name) + b":" for index, name in enumerate(names)]
    for batch, extra_columns in blocks:
        columns = [_format_json_column(batch, column, column in numeric_columns) for column in range(len(batch.names))]
        columns += map(_format_json_values, extra_columns)
        yield join_strings(columns, [*keys, b"}\n"], b"null").data


def _format_csv_rows(block: OutputBlock, dialect: Dialect) -> bytes:
    batch = block.batch
    flags = batch.cells.flags if isinstance(batch, CsvBatch) else [True] * len(batch.names)
    columns = []
    for is_flagged, group in groupby(range(len(batch.names)), flags.__getitem__):
        run = list(group)
        if isinstance(batch, CsvBatch) and not is_flagged:
            columns.append(batch.cells.slice_text(run[0], run[-1]))
        else:
            columns += [_format_csv_column(batch, column, dialect) for column in run]
    columns += [_format_csv_values(values, dialect) for values in block.extra_columns]
    return join_strings(columns, [b"", *[dialect.separator.encode()] * (len(columns) - 1), b"\n"]).data


def _format_csv_column(batch: Batch, column: int, dialect: Dialect) -> Strings:
    if isinstance(batch, JsonBatch) and not batch.cells.flags[column]:
        return _trim_zero_fraction(batch.get_number_literals(column))
    if isinstance(batch, CsvBatch) and b'"' not in (texts := batch.cells.slice_text(column, column).compact()).data:
        return _escape_csv_cells(texts, dialect)
    if not isinstance(batch, ArrowBatch):
        return _format_csv_values(batch.get_values(column), dialect)
    array = batch.get_array(column)
    if pa.types.is_floating(array.type):
        return _format_csv_values(array.to_numpy(zero_copy_only=False), dialect)
    if pa.types.is_integer(array.type) or array.type in (pa.string(), pa.bool_(), pa.date32()):
        array = array.cast(pa.string())
    elif array.type == pa.timestamp("us"):
        array = pc.replace_substring(pc.replace_substring(array.cast(pa.string()), " ", "T"), ".000000", "")
    else:
        array = pa.array(batch.get_texts(column), pa.string())
    return _escape_csv_cells(from_arrow_strings(array), dialect)


def _format_csv_values(values: Values, dialect: Dialect) -> Strings:
    values = to_list_unless_numeric(values)
    if isinstance(values, np.ndarray) or set(map(type, values)) <= {int, float, type(None)}:
        with suppress(orjson.JSONEncodeError, OverflowError):  # an integer beyond 64 bits
            has_infinity = np.isinf(np.asarray(values, np.float64)).any()
            numbers = _format_texts(values) if has_infinity else _trim_zero_fraction(_format_numbers(values))
            numbers = numbers._replace(data=numbers.data.replace(b".", dialect.decimal.encode()))
            is_safe = dialect.separator in ",;\t|" and dialect.separator != dialect.decimal
            return numbers if is_safe else _quote_csv_cells(numbers.compact(), dialect)
    return _escape_csv_cells(_format_texts(values), dialect)


def _format_texts(cells: Values) -> Strings:
    texts = [cell if isinstance(cell, str) else format_cell(cell) for cell in cells]
    if (joined := "".join(texts)).isascii():
        return Strings.from_joined(joined.encode(), texts)
    encoded = [text.encode(errors="replace") for text in texts]  # replaces a lone surrogate
    return Strings.from_joined(b"".join(encoded), encoded)


def _escape_csv_cells(cells: Strings, dialect: Dialect) -> Strings:
    """Apply the rules of `format_csv_cell` to compact `cells`."""
    first_bytes = np.frombuffer(cells.data, np.uint8)[cells.starts[cells.starts < cells.ends]]
    if _IS_FORMULA_START[first_bytes].any():
        array = to_arrow_strings(cells)
        is_formula = pc.match_substring_regex(array, FORMULA_PATTERN)
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(array, SIGNED_NUMBER_PATTERN))
        if is_formula.true_count:
            cells = from_arrow_strings(pc.if_else(is_formula, pc.binary_join_element_wise("'", array, ""), array))
    return _quote_csv_cells(cells, dialect)


def _quote_csv_cells(cells: Strings, dialect: Dialect) -> Strings:
    if not any(byte in cells.data for byte in dialect.special_bytes):
        return cells
    array = to_arrow_strings(cells)
    needs_quotes = pc.match_substring_regex(array, dialect.quoting_pattern)
    if not needs_quotes.true_count:
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(array, '"', '""'), '"', "")
    return from_arrow_strings(pc.if_else(needs_quotes, quoted, array))


def _format_numbers(values: Values) -> Strings:
    """Format `values` as shortest round-trip strings, or "" if not finite. A 15-digit id gets no exponent."""
    values = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
    data = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    codes = np.frombuffer(data, np.uint8)
    ends = np.append(np.flatnonzero(codes == ord(",")), len(data) - 1)
    starts = np.append(1, ends[:-1] + 1)
    return Strings(data, starts, np.where(codes[starts] == ord("n"), starts, ends))


def _trim_zero_fraction(numbers: Strings) -> Strings:
    data, starts, ends = numbers
    codes = np.frombuffer(data, np.uint8)
    return Strings(data, starts, ends - 2 * ((codes[ends - 1] == ord("0")) & (codes[ends - 2] == ord("."))))


def _format_json_column(batch: Batch, column: int, is_number: bool) -> Strings:
    if isinstance(batch, JsonBatch) and not batch.cells.flags[column]:
        return batch.get_number_literals(column)
    if is_number and _is_text(batch, column):
        return _trim_zero_fraction(_format_numbers(batch.parse_column(column) + 0.0))
    if isinstance(batch, ArrowBatch):
        array = batch.get_array(column)
        if pa.types.is_floating(array.type):
            return _format_numbers(array.to_numpy(zero_copy_only=False))
        if is_numeric(array):
            return from_arrow_strings(array.cast(pa.string()))
        if _is_text(batch, column) and not any(map(from_arrow_strings(array).data.__contains__, _JSON_ESCAPED_BYTES)):
            return from_arrow_strings(pc.binary_join_element_wise('"', array, '"', ""))
    return _format_json_values(batch.get_values(column))


def _format_json_values(values: Values) -> Strings:
    if isinstance(values := to_list_unless_numeric(values), np.ndarray):
        return _format_numbers(values)
    data = orjson.dumps(values, format_cell, orjson.OPT_INDENT_2) + b"\n"
    line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    if len(line_ends) == len(values) + 2:  # one value per line, so none is nested
        return Strings(data, line_ends[:-2] + len("\n  "), np.append(line_ends[1:-2] - 1, line_ends[-2]))
    literals = [orjson.dumps(value, format_cell) for value in values]
    return Strings.from_joined(b"".join(literals), literals)


def _is_text(batch: Batch, column: int) -> bool:
    if isinstance(batch, ArrowBatch):
        return pa.types.is_string(batch.get_array(column).type)
    return str in map(type, batch.get_cells(column))


def _to_parquet_column(batch: Batch, column: int, is_number: bool) -> ArrowArray:
    """A typed column keeps its type. Any other becomes floats if `is_number`, or else strings."""
    if isinstance(batch, TypedBatch) and not _is_text(batch, column):
        return batch.get_array(column)
    if is_number:
        return pa.array(batch.parse_column(column), from_pandas=True)
    if isinstance(batch, ArrowBatch):
        return batch.get_array(column)
    cells = batch.get_cells(column)
    return to_arrow_strings(_format_texts(cells), [cell is not None for cell in cells])
