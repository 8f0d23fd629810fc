"""Batches backed by Arrow arrays, which are parsed and formatted a column at a time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import Deferred
from bernoullinet.tables.cells import UNPARSABLE, format_cell, parse_cell_number
from bernoullinet.tables.strings import Strings
from bernoullinet.tables.table import Batch

# Imported on first use: that takes a quarter of a short command's time, and a plain text file does not need them.
pa: Any = Deferred(partial(import_module, "pyarrow"))
pc: Any = Deferred(partial(import_module, "pyarrow.compute"))
ArrowArray = Any

_SIMPLE_NUMBER_PATTERNS: dict[str | None, str] = {
    mark: rf"^[-+]?[0-9]+([{mark}][0-9]+)?([eE][-+]?[0-9]+)?$" for mark in ".,"
} | {None: r"^[-+]?[0-9]+$"}


def is_numeric(column: ArrowArray) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type)


@dataclass(eq=False, repr=False)
class ArrowBatch(Batch):
    columns: Any  # the Arrow arrays, by column index

    def get_array(self, column: int) -> ArrowArray:
        return self.columns[column]

    def get_cells(self, column: int) -> Sequence[Any]:
        try:
            return self.get_array(column).to_pylist()
        except (OverflowError, ValueError):  # such as a date past the year 9999, or nanoseconds
            return self.get_array(column).cast(pa.string()).to_pylist()

    def parse_column(self, column: int) -> NDArray[np.float64]:
        array = self.get_array(column)
        if is_numeric(array) or pa.types.is_boolean(array.type):
            return _to_floats(array)
        if pa.types.is_temporal(array.type):
            return np.where(array.is_null().to_numpy(zero_copy_only=False), np.nan, UNPARSABLE)
        if not pa.types.is_string(array.type):
            return np.array([parse_cell_number(cell) for cell in self.get_cells(column)])
        mark = self.decimal_marks.get_column_mark(column)
        with suppress(pa.ArrowInvalid):
            if mark == ".":
                return _to_floats(array)
        return self._parse_formatted_numbers(column, pc.ascii_trim_whitespace(array), mark)

    def _parse_formatted_numbers(self, column: int, array: ArrowArray, mark: str | None) -> NDArray[np.float64]:
        with suppress(pa.ArrowInvalid):
            if mark == ".":
                return _to_floats(array)
            if mark == "," and b"." not in from_arrow_strings(array).data:
                return _to_floats(pc.replace_substring(array, ",", "."))
        is_simple = pc.match_substring_regex(array, _SIMPLE_NUMBER_PATTERNS[mark]).fill_null(False)
        complex_cells = array.filter(pc.invert(is_simple)).dictionary_encode(null_encoding="encode")
        texts = complex_cells.dictionary.to_pylist()
        if any(text and ("." in text or "," in text) for text in texts):
            return self.parse_text_column(column)
        simple_mask = is_simple.to_numpy(zero_copy_only=False)
        values = np.empty(len(array))
        values[simple_mask] = _to_floats(pc.replace_substring(array.filter(is_simple), ",", "."))
        complex_values = np.array(self.decimal_marks.parse_numbers(column, texts))
        values[~simple_mask] = complex_values[complex_cells.indices.to_numpy()]
        return values

    def factorize_column(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        array = self.get_array(column)
        if not (pa.types.is_string(array.type) or pa.types.is_integer(array.type)):
            return super().factorize_column(column)
        encoded = array.dictionary_encode(null_encoding="encode")
        return encoded.indices.to_numpy().astype(np.intp), list(map(format_cell, encoded.dictionary.to_pylist()))

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        arrow_mask = pa.array(mask)
        columns = [column.filter(arrow_mask) for column in self.columns]
        return replace(self, row_numbers=self.row_numbers[mask], columns=columns)


class TypedBatch(ArrowBatch):
    """A batch from a format with a schema, so each column has the same type in every batch."""


def _to_floats(array: ArrowArray) -> NDArray[np.float64]:
    return pc.call_function("cast", [array], _get_float_cast_options()).to_numpy(zero_copy_only=False)


@cache
def _get_float_cast_options() -> object:
    return pc.CastOptions.unsafe(pa.float64())  # `Array.cast` rebuilds these per call, which is slow


def to_arrow_strings(strings: Strings, is_present: Sequence[bool] | None = None) -> ArrowArray:
    """Convert compact `strings` to an array. It is null where not `is_present`, or by default where they are empty."""
    data, starts, ends = strings
    validity = np.packbits(starts < ends if is_present is None else is_present, bitorder="little")
    buffers = np.append(0, ends).astype(np.int32), data, validity
    return pa.StringArray.from_buffers(len(ends), *map(pa.py_buffer, buffers))


def from_arrow_strings(array: ArrowArray) -> Strings:
    """Convert a string `array` to compact strings."""
    array = array.fill_null("") if array.null_count else array
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[array.offset : array.offset + len(array) + 1]
    text = data[offsets[0] : offsets[-1]].to_pybytes() if data else b""
    return Strings(text, offsets[:-1] - offsets[0], offsets[1:] - offsets[0])
