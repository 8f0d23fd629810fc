"""Tables of NumPy arrays and Python values. Single predictions use this module, so it must not import pyarrow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, compress
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.tables.cells import DecimalMarkResolver
from bernoullinet.tables.headers import SAMPLE_ROWS
from bernoullinet.tables.table import Batch, Header, MalformedRow, Table, Values

BATCH_CELLS = 2**18
_NUMBER_TYPES = frozenset({float, int, bool, type(None)})
_TEXT_TYPES = frozenset({str, type(None)})


def compute_batch_size(width: int) -> int:
    return max(BATCH_CELLS // max(width, 1), 16)


def compute_batch_scale(width: int, limit: int = 6) -> int:
    """Return the batch size multiplier for columnar data, which amortizes the per-column overhead of wide tables."""
    return min(1 + width // 400, limit)


def iter_row_slices(row_count: int, width: int) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    batch_size = compute_batch_size(width) * compute_batch_scale(width)
    for start in range(0, row_count, batch_size):
        end = min(start + batch_size, row_count)
        yield slice(start, end), np.arange(start + 1, end + 1)


@dataclass(eq=False, repr=False)
class ColumnsBatch(Batch):
    columns: Sequence[NDArray[Any]]

    def get_cells(self, column: int) -> Sequence[Any]:
        return self.columns[column].tolist()

    def get_values(self, column: int) -> Values:
        return to_list_unless_numeric(self.columns[column])

    def parse_column(self, column: int) -> NDArray[np.float64]:
        values = self.columns[column]
        return values.astype(np.float64) if values.dtype.kind in "biuf" else parse_object_column(self, column)

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, row_numbers=self.row_numbers[mask], columns=[values[mask] for values in self.columns])


@dataclass(eq=False, repr=False)
class MatrixBatch(ColumnsBatch):
    columns: Any  # the transpose of a numeric matrix [rows x columns]

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, row_numbers=self.row_numbers[mask], columns=self.columns.T[mask].T)

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        if list(columns) == list(range(len(self.columns))):
            return np.array(self.columns.T, np.float64, order="C")
        return self.columns.T.take(columns, axis=1).astype(np.float64, copy=False)


class JsonMatrixBatch(MatrixBatch):
    """A matrix parsed from JSON, in which NaN represents null."""

    def get_cells(self, column: int) -> Sequence[Any]:
        cells = self.columns[column].astype(object)
        cells[np.isnan(self.columns[column])] = None
        return cells.tolist()


@dataclass(eq=False, repr=False)
class ObjectBatch(Batch):
    records: Sequence[Sequence[Any]]  # one sequence of Python values per row, each as long as the header

    def get_cells(self, column: int) -> Sequence[Any]:
        return self._columns[column]

    @cached_property
    def _columns(self) -> list[Sequence[Any]]:
        return list(zip(*self.records, strict=True)) or [()] * len(self.names)

    def parse_column(self, column: int) -> NDArray[np.float64]:
        return parse_object_column(self, column)

    def _take(self, mask: NDArray[np.bool_]) -> Self:
        return replace(self, row_numbers=self.row_numbers[mask], records=list(compress(self.records, mask)))

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        if len(columns) < 2:  # `itemgetter` returns tuples only for two or more indices
            return super().parse_matrix(columns)
        values = _try_convert_numbers(list(chain.from_iterable(map(itemgetter(*columns), self.records))))
        return super().parse_matrix(columns) if values is None else values.reshape(len(self), len(columns))


def to_list_unless_numeric(values: Values) -> Values:
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf" else values


def parse_object_column(batch: Batch, column: int) -> NDArray[np.float64]:
    cells = batch.get_cells(column)
    if (values := _try_convert_numbers(cells)) is not None:
        return values
    if _TEXT_TYPES.issuperset(map(type, cells)):
        return batch.parse_text_column(column)
    return np.array(batch.decimal_marks.parse_numbers(column, cells))


def _try_convert_numbers(cells: Sequence[Any]) -> NDArray[np.float64] | None:
    try:
        return np.fromiter(cells, np.float64, len(cells)) if _NUMBER_TYPES.issuperset(map(type, cells)) else None
    except OverflowError:
        return None


def wrap_matrix(
    X: NDArray[Any], names: Sequence[str] | None = None, batch_class: type[MatrixBatch] = MatrixBatch
) -> Table:
    """Wrap `X` [rows x columns] as a table. `names` defaults to x1, x2, ..."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        message = f"expected numbers shaped [rows, columns], found {X.dtype} shaped {list(X.shape)}"
        raise InvalidInput(message, code="wrong_shape")
    header = build_header(names, X.shape[1])

    def iter_batches() -> Iterator[Batch]:
        for span, row_numbers in iter_row_slices(*X.shape):
            yield batch_class(header, row_numbers, DecimalMarkResolver(), X[span].T)

    return Table(header, iter_batches)


def wrap_columns(
    columns: Sequence[NDArray[Any]], names: Sequence[str] | None = None, decimal: str | None = None
) -> Table:
    """Wrap `columns`, each a numeric or object array [rows], as a table."""
    header, decimal_marks = build_header(names, len(columns)), DecimalMarkResolver(decimal)
    row_count = len(columns[0]) if columns else 0
    for name, values in zip(header.names, columns, strict=True):
        if values.shape != (row_count,):
            detail = f"expected {row_count:,} values, as in the first column, found shape {list(values.shape)}"
            raise InvalidInput(f"column {quote_value(name)}: {detail}", code="wrong_shape", column=name)

    def iter_batches() -> Iterator[Batch]:
        for span, row_numbers in iter_row_slices(row_count, len(columns)):
            yield ColumnsBatch(header, row_numbers, decimal_marks, [values[span] for values in columns])

    return Table(header, iter_batches)


def wrap_rows(rows: Sequence[Any], names: Sequence[str] | None = None, decimal: str | None = None) -> Table:
    """Wrap JSON `rows` as a table: all lists, or all objects keyed by column name. A missing key is an empty cell."""
    keys: Sequence[str] | None = None
    if len(rows) and isinstance(rows[0], dict):
        keys = names or _collect_keys(rows)
        header = _build_named_header(tuple(keys))
        if len(rows) * len(keys) > BATCH_CELLS + 50 * sum(len(row) for row in rows if isinstance(row, dict)):
            message = f"expected rows with the same keys, found {len(keys):,} keys that most rows lack"
            raise InvalidInput(message, code="too_many_columns")
    else:
        header = build_header(names, infer_row_width(rows, len(names or ())))
    decimal_marks, width = DecimalMarkResolver(decimal), len(header.raw_names)

    def iter_batches() -> Iterator[Batch]:
        batch_size = compute_batch_size(width)
        for start in range(0, len(rows), batch_size):
            block = rows[start : start + batch_size]
            yield build_row_batch(header, np.arange(start + 1, start + len(block) + 1), block, keys, decimal_marks)

    return Table(header, iter_batches)


def _collect_keys(rows: Sequence[Any]) -> list[str]:
    """Return the keys of all `rows`, in order of first appearance."""
    objects = [row for row in rows if isinstance(row, dict)]
    return list(rows[0] if len(set().union(*objects)) == len(rows[0]) else dict.fromkeys(chain.from_iterable(objects)))


def infer_row_width(rows: Sequence[Any], expected_width: int = 0) -> int:
    """Return `expected_width` if any of the first rows has that length, or else their most common length."""
    widths = [len(row) for row in rows[:SAMPLE_ROWS] if isinstance(row, list | tuple)]
    if not widths or (expected_width and expected_width in widths):
        return expected_width
    return max(widths, key=widths.count)


def build_row_batch(
    header: Header,
    row_numbers: Sequence[int] | NDArray[np.int64],
    rows: Sequence[Any],
    keys: Sequence[str] | None,
    decimal_marks: DecimalMarkResolver,
) -> ObjectBatch:
    """Build a batch from objects (if `keys` is given) or lists as long as `header`. Other rows are malformed."""
    width = len(header.raw_names)
    records: list[Sequence[Any]] = []
    malformed_rows = {}
    blank_record = [None] * width
    for index, row in enumerate(rows):
        if keys is not None and isinstance(row, dict):
            records.append(list(map(row.get, keys)))
        elif keys is None and isinstance(row, list | tuple) and len(row) == width:
            records.append(row)
        else:
            records.append(blank_record)
            malformed_rows[int(row_numbers[index])] = _describe_malformed_row(row, width if keys is None else None)
    return ObjectBatch(header, np.asarray(row_numbers, np.int64), decimal_marks, records, malformed_rows=malformed_rows)


def _describe_malformed_row(row: object, width: int | None) -> MalformedRow:
    if isinstance(row, MalformedRow):
        return row
    if width is None:
        return MalformedRow(f"expected an object, as in the first row, found {quote_value(row)}", code="wrong_type")
    if not isinstance(row, list | tuple):
        return MalformedRow(f"expected a list of values, found {quote_value(row)}", code="wrong_type")
    return MalformedRow(f"expected {width} values, as in the other rows, found {len(row)}")


def _build_named_header(names: tuple[str, ...]) -> Header:
    """Build a header from `names`. Small ones are cached, since a client sends the same names with every request."""
    return _get_cached_header(names) if sum(map(len, map(str, names))) < 20_000 else Header.from_names(names)


_get_cached_header = lru_cache(maxsize=32)(Header.from_names)


def build_header(names: Sequence[str] | None, width: int) -> Header:
    if names is None:
        return Header.make_positional(width)
    if len(names) != width:
        message = f"feature_names: expected {width} names, one per column, found {len(names)}"
        raise InvalidInput(message, code="wrong_shape", field="feature_names")
    return _build_named_header(tuple(names))
