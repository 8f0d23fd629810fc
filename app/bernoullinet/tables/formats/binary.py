"""Readers for formats with typed columns: Parquet, Arrow tables and NumPy's .npy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import NDArray

from bernoullinet.errors import InvalidInput, MalformedInputError, quote_value
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.arrow import TypedBatch
from bernoullinet.tables.cells import DecimalMarkResolver
from bernoullinet.tables.memory import build_header, compute_batch_scale, compute_batch_size, iter_row_slices
from bernoullinet.tables.source import Source
from bernoullinet.tables.table import Batch, Header, Table

BATCH_TEXT_BYTES = 2**23
MIN_PARQUET_BATCH_SCALE = 3  # Arrow decodes smaller batches a third slower
_COMMON_TYPE_IDS = {arrow_type.id for arrow_type in (pa.float64(), pa.float32(), pa.int64())}  # a fast path


def read_parquet(source: Source, options: ReadOptions) -> Table:
    with _open_parquet(source) as parquet:
        metadata, names = parquet.metadata, parquet.schema_arrow.names
        row_groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        source.check_uncompressed_size(sum(group.total_byte_size for group in row_groups))
        source.check_uncompressed_size(4 * sum(abs(group.num_rows) for group in row_groups) * metadata.num_columns)
        flat_columns = [column.path for column in parquet.schema if column.path == column.name]
        list_columns = [column.path.split(".")[0] for column in parquet.schema if column.max_repetition_level]
    if list_columns and source.max_bytes is not None:
        detail = "has a list type, whose size cannot be checked against the size limit; save the file without it"
        raise InvalidInput(
            f"column {quote_value(list_columns[0])} {detail}", code="unusable_column", column=list_columns[0]
        )
    header, decimal_marks = Header.from_names(names), DecimalMarkResolver(options.decimal)
    batch_size = compute_batch_size(len(names)) * max(compute_batch_scale(len(names)), MIN_PARQUET_BATCH_SCALE)

    def iter_batches() -> Iterator[Batch]:
        first_row, decoded_bytes = 1, 0
        with _open_parquet(source, read_dictionary=flat_columns) as parquet:  # strings are decoded after the size check
            for block in parquet.iter_batches(batch_size, use_threads=False):
                block.validate(full=True)
                sizes = np.zeros(len(block), np.int64)
                for column in block.columns:
                    sizes += _measure_decoded_bytes(column)
                decoded_bytes += int(sizes.sum())
                source.check_uncompressed_size(decoded_bytes)
                boundaries = np.flatnonzero(np.diff(sizes.cumsum() // BATCH_TEXT_BYTES)) + 1
                for start, end in pairwise([0, *boundaries.tolist(), len(block)]):
                    columns = list(map(_normalize_type, block[start:end].columns))
                    yield TypedBatch(header, np.arange(first_row + start, first_row + end), decimal_marks, columns)
                first_row += len(block)

    return Table(header, iter_batches, source.name, {"format": "parquet"})


@contextmanager
def _open_parquet(source: Source, read_dictionary: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    with source.open() as file:
        try:
            yield pq.ParquetFile(file, read_dictionary=read_dictionary, buffer_size=2**16, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise MalformedInputError(f"{quote_value(source.name)} is not a readable Parquet file: {error}") from None


def _measure_decoded_bytes(column: pa.Array) -> NDArray[np.integer] | int:
    """Return each cell's size in bytes after dictionary decoding, or 0 if `column` has no dictionary of strings."""
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    return pc.binary_length(column.dictionary).take(column.indices).fill_null(0).to_numpy()


def wrap_arrow_table(data: object, names: Sequence[str] | None, decimal: str | None) -> Table:
    try:
        arrow_table = pa.RecordBatchReader.from_stream(data).read_all()
    except pa.ArrowException as error:
        raise InvalidInput(
            f"expected an Arrow table, found {type(data).__name__}: {error}", code="wrong_type"
        ) from None
    header = build_header(arrow_table.column_names if names is None else names, arrow_table.num_columns)
    decimal_marks = DecimalMarkResolver(decimal)
    schema = pa.schema(map(_replace_view_types, arrow_table.schema))
    if schema != arrow_table.schema:
        arrow_table = arrow_table.cast(schema)

    def iter_batches() -> Iterator[Batch]:
        for span, row_numbers in iter_row_slices(*arrow_table.shape):
            (block,) = arrow_table[span].combine_chunks().to_batches()
            yield TypedBatch(header, row_numbers, decimal_marks, list(map(_normalize_type, block.columns)))

    return Table(header, iter_batches)


def _replace_view_types(field: pa.Field) -> pa.Field:
    """Replace string and binary view types, also nested ones. Polars uses them, and Arrow cannot filter them."""
    arrow_type = field.type
    if pa.types.is_string_view(arrow_type):
        return field.with_type(pa.large_string())
    if pa.types.is_binary_view(arrow_type):
        return field.with_type(pa.large_binary())
    if pa.types.is_struct(arrow_type):
        return field.with_type(pa.struct(map(_replace_view_types, arrow_type)))
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        return field.with_type(pa.large_list(_replace_view_types(arrow_type.value_field)))
    return field


def _normalize_type(column: pa.Array) -> pa.Array:
    if column.type.id in _COMMON_TYPE_IDS:
        return column
    if pa.types.is_dictionary(column.type):
        return _normalize_type(column.dictionary).take(column.indices)
    arrow_type = column.type
    if pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type) or pa.types.is_decimal(arrow_type):
        return column.cast(pa.string())
    if (
        pa.types.is_binary(arrow_type)
        or pa.types.is_large_binary(arrow_type)
        or pa.types.is_fixed_size_binary(arrow_type)
    ):
        with suppress(pa.ArrowInvalid):  # some writers omit the UTF-8 annotation of strings
            return column.cast(pa.string())
    if pa.types.is_timestamp(arrow_type):
        return column.cast(pa.timestamp("us", arrow_type.tz), safe=False)
    return column.cast(pa.float32()) if pa.types.is_float16(arrow_type) else column


def read_npy(source: Source, options: ReadOptions) -> Table:
    """Read an array [rows x columns], whose columns are named x1, x2, ..., or a structured array with named fields."""
    with source.open() as file:
        shape, fortran_order, dtype = read_npy_header(source, file)
        data_offset = file.tell()
        data_bytes = file.seek(0, 2) - data_offset
    fields = [dtype[name] for name in dtype.names] if dtype.names else [dtype]
    has_supported_types = all(field_type.kind in "biufUM" for field_type in fields)
    if len(shape) != (1 if dtype.names else 2) or min(shape) < 0 or not has_supported_types:
        message = f"expected an array of numbers shaped [rows, columns], found {dtype} shaped {list(shape)}"
        raise InvalidInput(message, code="wrong_shape")
    row_count, width = shape[0], 1 if dtype.names else shape[1]
    if data_bytes != row_count * width * dtype.itemsize or (row_count and not data_bytes):
        raise MalformedInputError(
            f"{quote_value(source.name)} has {data_bytes:,} bytes of data, which does not match shape {list(shape)}"
        )
    header = Header.from_names(dtype.names) if dtype.names else Header.make_positional(width)
    decimal_marks = DecimalMarkResolver(options.decimal)

    def read_items(file: BinaryIO, first_index: int, count: int) -> NDArray[Any]:
        file.seek(data_offset + first_index * dtype.itemsize)
        return np.frombuffer(file.read(count * dtype.itemsize), dtype)

    def iter_batches() -> Iterator[Batch]:
        with source.open() as file:
            for span, row_numbers in iter_row_slices(row_count, len(header.raw_names)):
                first_index, count = span.start, len(row_numbers)
                if fortran_order and not dtype.names:
                    columns = [read_items(file, i * row_count + first_index, count) for i in range(width)]
                else:
                    block = read_items(file, first_index * width, count * width)
                    columns = [block[name] for name in dtype.names or ()] or list(block.reshape(count, width).T)
                yield TypedBatch(header, row_numbers, decimal_marks, list(map(_to_arrow, columns)))

    return Table(header, iter_batches, source.name, {"format": "npy"})


def read_npy_header(source: Source, file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise MalformedInputError(
            f"{quote_value(source.name)} is not a readable .npy file: {str(error)[:200]}"
        ) from None


def _to_arrow(column: NDArray[Any]) -> pa.Array:
    if column.dtype.kind in "UM":
        texts = np.ascontiguousarray(column, column.dtype.newbyteorder("=")).astype(str)
        code_points = texts.view(np.uint32)
        if np.any((code_points > 0x10FFFF) | (code_points >> 11 == 0xD800 >> 11)):
            raise MalformedInputError("the .npy array contains a string with an invalid Unicode code point")
        return pa.array(texts.tolist(), pa.string())
    needs_float64 = column.dtype.kind == "f" and column.itemsize not in (4, 8)
    return pa.array(np.ascontiguousarray(column, np.float64 if needs_float64 else column.dtype.newbyteorder("=")))
