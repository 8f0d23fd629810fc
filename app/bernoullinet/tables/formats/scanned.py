"""Batches of scanned CSV or JSON Lines. Their numbers are parsed, and any other column is decoded on request."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from bernoullinet.tables.arrow import ArrowArray, ArrowBatch, pc, to_arrow_strings
from bernoullinet.tables.formats.line_scan import HAS_QUOTES, HAS_TEXT, compile_scanner, scan_csv, scan_json_lines
from bernoullinet.tables.memory import parse_object_column
from bernoullinet.tables.strings import Strings, join_strings
from bernoullinet.tables.table import Batch
from bernoullinet.tables.tokens import FAILED

MAX_BLOCK_SCALE = 4  # of a wide table's blocks; a scanned cell takes 16 bytes, however short its text
MIN_ARROW_BYTES = 2**20  # a smaller block is factorized in less time than Arrow takes to import


class Cells(NamedTuple):
    """The lines `data`, and the output of a kernel in `line_scan`."""

    data: bytes
    lines: NDArray[np.int64]
    spans: NDArray[np.int32]
    numbers: NDArray[np.float64]
    flags: list[int]

    def slice_text(self, first_column: int, last_column: int) -> Strings:
        """Return each row's text from the start of `first_column` to the end of `last_column`."""
        return Strings(self.data, self.spans[:, first_column, 0], self.spans[:, last_column, 1])

    def take(self, mask: NDArray[np.bool_]) -> "Cells":
        return self._replace(spans=self.spans[mask], numbers=self.numbers[mask])


def scan_csv_cells(data: bytes, line_count: int, width: int, separator: str) -> Cells | None:
    can_be_in_number = separator.isalnum() or separator in "+-."
    return None if can_be_in_number else _scan_cells(scan_csv, data, line_count, width, ord(separator))


def scan_json_cells(data: bytes, line_count: int, keys: tuple[str, ...]) -> Cells | None:
    """Return None unless each line is a flat object of some of `keys`."""
    if not keys:
        return None
    return _scan_cells(scan_json_lines, data, line_count, len(keys), *_encode_keys(keys, data.isascii()))


@lru_cache(maxsize=4)
def _encode_keys(keys: tuple[str, ...], ensure_ascii: bool) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    literals = [json.dumps(key, ensure_ascii=ensure_ascii).encode() for key in keys]
    return np.frombuffer(b"".join(literals), np.uint8), np.cumsum([0, *map(len, literals)])


def _scan_cells(kernel: Callable[..., int], data: bytes, line_count: int, width: int, *syntax: Any) -> Cells | None:
    capacity = min(line_count, len(data) // width)  # bounds the memory for sparse or blank lines
    lines, spans = np.empty(capacity, np.int64), np.empty((capacity, width, 2), np.int32)
    numbers, flags = np.empty((capacity, width)), np.zeros(width, np.uint8)
    count = compile_scanner(kernel)(np.frombuffer(data, np.uint8), *syntax, lines, spans, numbers, flags)
    return None if count in (0, FAILED) else Cells(data, lines[:count], spans[:count], numbers[:count], flags.tolist())


@dataclass(eq=False, repr=False)
class ScannedBatch(Batch):
    cells: Cells = field(kw_only=True)

    def _is_parsed(self, column: int) -> bool:
        return not self.cells.flags[column] & HAS_TEXT

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        values = self.cells.numbers.take(columns, axis=1)
        for index, column in enumerate(columns):
            if not self._is_parsed(column):
                values[:, index] = self.parse_column(column)
        return values


@dataclass(eq=False, repr=False)
class CsvBatch(ScannedBatch, ArrowBatch):
    columns: dict[int, ArrowArray]  # those built so far

    def _is_parsed(self, column: int) -> bool:
        return super()._is_parsed(column) and self.decimal_marks.get_column_mark(column) == "."

    def parse_column(self, column: int) -> NDArray[np.float64]:
        return self.cells.numbers[:, column].copy() if self._is_parsed(column) else super().parse_column(column)

    def get_cells(self, column: int) -> Sequence[Any]:
        data, spans = self.cells.data, self.cells.spans[:, column].T.tolist()
        return [data[start:end].decode().replace('""', '"') or None for start, end in zip(*spans, strict=True)]

    def get_array(self, column: int) -> ArrowArray:
        if column not in self.columns:
            texts = to_arrow_strings(self.cells.slice_text(column, column).compact())
            has_quotes = self.cells.flags[column] & HAS_QUOTES
            self.columns[column] = pc.replace_substring(texts, '""', '"') if has_quotes else texts
        return self.columns[column]

    def factorize_column(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        return (Batch if len(self.cells.data) < MIN_ARROW_BYTES else ArrowBatch).factorize_column(self, column)

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, row_numbers=self.row_numbers[mask], columns={}, cells=self.cells.take(mask))


@dataclass(eq=False, repr=False)
class JsonBatch(ScannedBatch):
    text_columns: dict[int, NDArray[np.object_]]  # the values of the columns that are not all numbers

    def get_number_literals(self, column: int) -> Strings:
        """Return the text of a column that has no flags, with "" for null and NaN."""
        data, starts, ends = self.cells.slice_text(column, column)
        return Strings(data, starts, np.where(np.isnan(self.cells.numbers[:, column]), starts, ends))

    def get_cells(self, column: int) -> Sequence[Any]:
        if self._is_parsed(column):
            return _decode_literals(self.get_number_literals(column))
        return self.text_columns[column].tolist()

    def parse_column(self, column: int) -> NDArray[np.float64]:
        return self.cells.numbers[:, column].copy() if self._is_parsed(column) else parse_object_column(self, column)

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        columns = {column: values[mask] for column, values in self.text_columns.items()}
        return replace(self, row_numbers=self.row_numbers[mask], text_columns=columns, cells=self.cells.take(mask))


def _decode_literals(literals: Strings) -> list[Any]:
    return orjson.loads(b"[%b]" % join_strings([literals], [b",", b""], b"null").data[1:])


def decode_json_columns(cells: Cells) -> dict[int, NDArray[np.object_]] | None:
    """Return the values of the columns that are not numbers, or None unless each is valid JSON of a single type."""
    columns = {}
    for column in np.flatnonzero(cells.flags).tolist():
        try:
            values = _decode_literals(cells.slice_text(column, column))
        except orjson.JSONDecodeError:
            return None
        if set(map(type, values)) - {type(None)} not in ({str}, {bool}, {int}):  # orjson rounds a huge integer
            return None
        columns[column] = np.array(values, object)
    return columns
