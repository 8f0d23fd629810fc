"""`Table` and `Batch`, the common representation of every file format and JSON request."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bernoullinet.errors import ErrorCode, InvalidInput, Remedy, quote_value
from bernoullinet.tables.cells import DecimalMarkResolver, detect_currency, fold_text, format_cell, is_number
from bernoullinet.tables.csv_text import Dialect
from bernoullinet.tables.prefetch import prefetch_items

MAX_COLUMNS = 16_384
MIN_PREFETCH_CELLS = 2**14  # a smaller batch is parsed in less time than a thread takes to start

CancellationCheck = Callable[[], None]  # raises to cancel the work
Values = Sequence[Any] | NDArray[Any]  # Python values, or an array of numbers


def format_value_list(values: Iterable[object], limit: int = 8) -> str:
    """Quote the first `limit` of `values` for a message, followed by a count of the rest."""
    values = list(values)
    suffix = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(quote_value, values[:limit])) + suffix


def format_reason_counts(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in Counter(counts).most_common())


def format_location(row: int, column: str | int | None) -> str:
    return f"row {row}" if column is None else f"row {row}, column {quote_value(column)}"


def factorize_values(values: Values) -> tuple[NDArray[np.intp], list[Any]]:
    """Return each value's index into the unique values, and those unique values in order of first appearance."""
    if not isinstance(values, np.ndarray):
        codes_by_value = {value: code for code, value in enumerate(dict.fromkeys(values))}
        return np.fromiter(map(codes_by_value.__getitem__, values), np.intp, len(values)), list(codes_by_value)
    uniques, _ = np.unique(values, return_counts=True)  # return_counts selects sorting, which is faster than hashing
    codes = uniques.searchsorted(values)
    first_indices = np.full(len(uniques), len(values))
    np.minimum.at(first_indices, codes, np.arange(len(values)))
    order = first_indices.argsort()
    return order.argsort()[codes], uniques[order].tolist()


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise InvalidInput(f"expected at most {MAX_COLUMNS:,} columns, found {width:,}", code="too_many_columns")


@dataclass(frozen=True)
class Header:
    raw_names: tuple[str, ...]  # trimmed; "" for an unnamed column
    has_names: bool = True  # False if the names are generated: x1, x2, ...

    @staticmethod
    @lru_cache(maxsize=16)
    def make_positional(width: int) -> "Header":
        _check_width(width)
        return Header(tuple(f"x{i + 1}" for i in range(width)), has_names=False)

    @staticmethod
    def from_names(names: Sequence[object]) -> "Header":
        _check_width(len(names))
        return Header(tuple(map(format_cell, names)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name or f"column {i + 1}" for i, name in enumerate(self.raw_names))

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            indices.setdefault(fold_text(name), []).append(i)
        return indices

    def find_column(self, name: str) -> int | None:
        """Return the index of column `name`, or None. Case is ignored unless it distinguishes two columns."""
        indices = self._indices_by_name.get(name) or self._indices_by_name.get(fold_text(name))
        if indices is None:
            return None
        exact_matches = indices if len(indices) == 1 else [i for i in indices if self.names[i] == name.strip()]
        if len(exact_matches) != 1:
            raise InvalidInput(
                f"columns {indices[0] + 1} and {indices[1] + 1} are both named {quote_value(name)}; rename one of them",
                code="duplicate_column",
                column=name,
            )
        return exact_matches[0]

    def require_column(self, name: str, option: str | None = None) -> int:
        """Return the index of column `name`, or raise InvalidInput. `option` is the setting that specified it."""
        index = self.find_column(name)
        if index is not None:
            return index
        candidates = [key for key in self._indices_by_name if len(key) < 100]
        hint = ""
        if matches := get_close_matches(fold_text(name)[:100], candidates, n=1):
            hint = f" (did you mean {quote_value(self.names[self._indices_by_name[matches[0]][0]])}?)"
        prefix = f"{option}: " if option else ""
        raise InvalidInput(
            f"{prefix}no column is named {quote_value(name)}{hint}; found {format_value_list(self.names)}",
            code="missing_column",
            field=option,
            column=name,
        )


@dataclass(frozen=True)
class MalformedRow:
    """A row that does not match the header: it has the wrong cell count or type, or is invalid JSON."""

    detail: str
    reason: str = "wrong number of cells"
    code: ErrorCode = "wrong_column_count"


@dataclass(eq=False, repr=False)
class Batch(ABC):
    """Consecutive rows of a table. Columns are addressed by index."""

    header: Header
    row_numbers: NDArray[np.int64]  # in the input file, counted from 1
    decimal_marks: DecimalMarkResolver  # for parsing numbers stored as text
    # By row number. These rows' cells read as empty.
    malformed_rows: Mapping[int, MalformedRow] = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    @abstractmethod
    def get_cells(self, column: int) -> Sequence[Any]:
        """Return `column` as unparsed Python values."""

    @abstractmethod
    def parse_column(self, column: int) -> NDArray[np.float64]:
        """Return `column` as floats: NaN for an empty cell, and infinite for one that is not a finite number."""

    @abstractmethod
    def _take(self, mask: NDArray[np.bool_]) -> Self: ...

    def take(self, mask: NDArray[np.bool_]) -> Self:
        subset = self._take(mask)
        if malformed := self.malformed_rows:
            subset.malformed_rows = {row: malformed[row] for row in subset.row_numbers.tolist() if row in malformed}
        return subset

    def get_values(self, column: int) -> Values:
        """Like `get_cells`, but return a column that is stored as a numeric NumPy array as that array."""
        return self.get_cells(column)

    def get_texts(self, column: int) -> list[str]:
        """Return `column` as trimmed strings, with "" for an empty cell."""
        return list(map(format_cell, self.get_cells(column)))

    def factorize_column(self, column: int) -> tuple[NDArray[np.intp], list[str]]:
        """Return `column` as indices into a list of strings, so that each distinct value is processed once."""
        cells = self.get_values(column)
        # Mixed types are formatted first, because 1 and True are equal as keys.
        if isinstance(cells, np.ndarray) or set(map(type, cells)) - {type(None)} in ({str}, {int}, {bool}):
            codes, uniques = factorize_values(cells)
            return codes, list(map(format_cell, uniques))
        return factorize_values(list(map(format_cell, cells)))

    def parse_text_column(self, column: int) -> NDArray[np.float64]:
        """Implement `parse_column` for a text column, parsing each distinct value once."""
        codes, texts = self.factorize_column(column)
        return np.array(self.decimal_marks.parse_numbers(column, texts))[codes]

    def get_column_name(self, column: int | None) -> str | int | None:
        """Return `column`'s name for messages, or its number (from 1) if the table has no header."""
        if column is None:
            return None
        return self.names[column] if self.header.has_names else int(column) + 1

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return `parse_column` of each of `columns` as a new array [rows x columns], which the caller may modify."""
        values = np.empty((len(columns), len(self)))
        for index, column in enumerate(columns):
            values[index] = self.parse_column(column)
        return values.T

    def describe_invalid_number(self, index: int, column: int) -> str:
        """Return the error detail for the cell at `index`, which `parse_column` returned as infinite."""
        cell = self.get_cells(column)[index]
        if self._has_other_currency(cell, column):
            currency = self.decimal_marks.currencies[column]
            return f"expected an amount in {currency}, as in earlier rows, found {quote_value(cell)}"
        mark = self.decimal_marks.explicit_mark
        mark_clause = f" with the decimal mark {quote_value(mark)}" if is_number(cell) else ""
        return f"expected a finite number{mark_clause}, found {quote_value(cell)}"

    def raise_if_ambiguous(self, unparsable: NDArray[np.bool_], column: int) -> None:
        """Raise if an `unparsable` cell is only ambiguous, like 1,234. Dropping those would lose all large values."""
        if self.decimal_marks.explicit_mark:
            return
        cells = self.get_cells(column)
        indices = {cells[index]: index for index in np.flatnonzero(unparsable)[::-1] if isinstance(cells[index], str)}
        ambiguous = [cell for cell in indices if is_number(cell) and not self._has_other_currency(cell, column)]
        if ambiguous:
            first = min(indices[cell] for cell in ambiguous)
            row = int(self.row_numbers[first])
            name = self.get_column_name(column)
            detail = f"the decimal mark in {quote_value(cells[first])} is ambiguous with a thousands separator"
            marks = {"point": ".", "comma": ","}
            remedies = [Remedy(f"Read numbers with a decimal {word}", {"decimal": marks[word]}) for word in marks]
            message = f"{format_location(row, name)}: {detail}; set `decimal` to . or ,"
            raise InvalidInput(message, code="ambiguous_number", row=row, column=name, remedies=remedies)

    def _has_other_currency(self, cell: object, column: int) -> bool:
        currency = detect_currency(cell)
        return bool(currency) and currency != self.decimal_marks.currencies.get(column, currency)


@dataclass
class Table:
    """Named columns, read one batch at a time. A table can be iterated more than once."""

    header: Header
    iter_batches: Callable[[], Iterable[Batch]]
    filename: str | None = None  # None for in-memory data
    metadata: dict[str, Any] = field(default_factory=dict)  # how the file was read, as JSON for the report
    get_dialect: Callable[[], Dialect] = Dialect  # for writing these rows as CSV
    read_headerless: Callable[[], "Table"] | None = None  # set only if the header row was auto-detected
    may_have_empty_tail: bool = False  # whether rows may have an empty column beyond the header's last
    skipped_counts: Counter[str] = field(default_factory=Counter)  # records that the reader skipped, by reason

    def __iter__(self) -> Iterator[Batch]:
        return (batch for batch in self.iter_batches() if len(batch))

    def with_cancellation(self, check: CancellationCheck) -> "Table":
        """Return a copy of the table that calls `check` before yielding each batch, in every pass."""

        def iter_batches() -> Iterator[Batch]:
            for batch in self.iter_batches():
                check()
                yield batch

        return replace(self, iter_batches=iter_batches)

    def prefetch_batches(self) -> Iterator[Batch]:
        """Iterate over the batches. For a large file, the next batch is parsed on a background thread."""
        batches = iter(self)
        if first_batch := next(batches, None):
            is_large = self.filename is not None and len(first_batch) * len(self.names) >= MIN_PREFETCH_CELLS
            batches = chain([first_batch], batches)
            yield from prefetch_items(batches) if is_large else batches

    @property
    def names(self) -> tuple[str, ...]:
        return self.header.names

    def find_column(self, name: str) -> int | None:
        return self.header.find_column(name)

    def require_columns(self, names: Sequence[str]) -> list[int]:
        indices = {name: index for index, name in enumerate(self.names)}
        unique_indices = indices if len(indices) == len(self.names) else {}
        return [unique_indices[name] if name in unique_indices else self.require_column(name) for name in names]

    def require_column(self, name: str, option: str | None = None) -> int:
        try:
            return self.header.require_column(name, option)
        except InvalidInput as error:
            if len(self.names) == 1 and "separator" in self.metadata:
                error.args = (f"{error} (set `separator` to the file's delimiter)",)
            elif option == "label" and "header_row" in self.metadata:
                error.args = (f"{error} (set `header_row` to the row that has the column names)",)
            raise
