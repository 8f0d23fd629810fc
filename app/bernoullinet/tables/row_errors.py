"""Collects invalid rows, to raise one error for all of them or to report how many were dropped."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from bernoullinet.errors import ErrorCode, InvalidInput, Remedy, RowError, quote_value
from bernoullinet.tables.cells import format_cell
from bernoullinet.tables.table import Batch, format_location, format_reason_counts

MAX_EXAMPLES = 5  # row errors listed in a message; exceeded only to list one per reason
MAX_FAULTS = 1000  # row errors listed in an error's `faults`
MAX_ERROR_COUNT = 1_000_000  # reading stops at this many invalid rows, unless they are being dropped

Mask = NDArray[np.bool_]
_get_row = itemgetter("row")


class RowErrorCollector:
    """Collects row errors from a table's batches, in order. Each row is counted once, under its first reason."""

    def __init__(self) -> None:
        self.reason_counts: Counter[str] = Counter()
        self.skipped_counts: Counter[str] = Counter()  # rows that a setting drops, which are not errors
        self.rows_read = 0
        self.error_columns: set[int | None] = set()  # columns with an invalid cell; None means a whole-row error
        self.fields_by_reason: dict[str, str] = {}  # the field name, for reasons about a list passed beside the table
        self._examples: dict[str, list[RowError]] = {}
        self._faults: dict[int, RowError] = {}  # by row
        self._codes: dict[str, ErrorCode] = {}  # by reason
        self._remedies: list[Remedy] = []
        self._batch: Batch | None = None
        self._valid_mask: Mask = np.ones(0, bool)

    def get_valid_mask(self, batch: Batch) -> Mask:
        """Return the mask of `batch`'s rows that have no error so far. Later errors update it in place."""
        if batch is not self._batch:
            self._batch = batch
            self._valid_mask = np.ones(len(batch), bool)
            self.rows_read += len(batch)
            malformed = batch.malformed_rows
            for reason in dict.fromkeys(error.reason for error in malformed.values()):
                rows = [row for row, error in malformed.items() if error.reason == reason]
                mask, code = np.isin(batch.row_numbers, rows), malformed[rows[0]].code
                self.add(batch, mask, None, reason, lambda index: malformed[batch.row_numbers[index]].detail, code=code)
        return self._valid_mask

    def drop_invalid_rows(self, batch: Batch) -> Batch:
        """Return `batch` without its invalid rows. The result can be passed to `add` and `add_row`."""
        valid_mask = self.get_valid_mask(batch)
        if valid_mask.all():
            return batch
        self._batch = batch.take(valid_mask)
        self._valid_mask = valid_mask[valid_mask]
        return self._batch

    def skip_rows(self, batch: Batch, mask: Mask, reason: str) -> None:
        """Drop the rows in `mask` without an error. Later errors in them are not recorded."""
        valid_mask = self.get_valid_mask(batch)
        self.skipped_counts[reason] += int((mask & valid_mask).sum())
        valid_mask[mask] = False

    def add(
        self,
        batch: Batch,
        mask: Mask,
        column: int | None,
        reason: str,
        describe: Callable[[int], str],
        remedies: Sequence[Remedy] = (),
        *,
        code: ErrorCode = "invalid_value",
    ) -> None:
        """Record the rows in `mask` under the short, fixed `reason`. `describe(index)` returns one row's detail."""
        if mask.any():
            self.error_columns.add(column)
        indices = np.flatnonzero(mask & self.get_valid_mask(batch))
        for index in indices[:MAX_EXAMPLES].tolist():
            self.add_row(batch, index, column, reason, describe(index), remedies, code=code)
        if len(indices) > MAX_EXAMPLES:
            self.reason_counts[reason] += len(indices) - MAX_EXAMPLES
            self._valid_mask[indices] = False
            self._add_brief_faults(batch, indices[MAX_EXAMPLES:], column, reason)

    def _add_brief_faults(self, batch: Batch, indices: NDArray[np.intp], column: int | None, reason: str) -> None:
        """List rows by `reason` and cell alone, since a `describe` callback may convert a whole column per call."""
        indices = indices[: MAX_FAULTS - len(self._faults)]
        cells = batch.get_cells(column) if column is not None and len(indices) else None
        for index, row in zip(indices.tolist(), batch.row_numbers[indices].tolist(), strict=True):
            detail = reason if cells is None else f"{reason}, found {quote_value(format_cell(cells[index]))}"
            self._faults[row] = RowError(row=row, column=batch.get_column_name(column), reason=reason, detail=detail)

    def add_row(
        self,
        batch: Batch,
        index: int,
        column: int | None,
        reason: str,
        detail: str,
        remedies: Sequence[Remedy] = (),
        *,
        code: ErrorCode = "invalid_value",
    ) -> None:
        """Record an error for the row at `index`. `remedies` are settings, other than `missing`, that resolve it."""
        self.error_columns.add(column)
        if not self.get_valid_mask(batch)[index]:
            return
        self._valid_mask[index] = False
        self.reason_counts[reason] += 1
        self._codes.setdefault(reason, code)
        self._remedies += [remedy for remedy in remedies if remedy not in self._remedies]
        row = int(batch.row_numbers[index])
        error = RowError(row=row, column=batch.get_column_name(column), reason=reason, detail=detail)
        if len(self._faults) < MAX_FAULTS:
            self._faults[row] = error
        examples = self._examples.setdefault(reason, [])
        if len(examples) < MAX_EXAMPLES or row < examples[-1]["row"]:
            examples.append(error)
            examples.sort(key=_get_row)
            del examples[MAX_EXAMPLES:]

    def parse_numbers(self, batch: Batch, columns: Sequence[int]) -> NDArray[np.float64]:
        """Parse `columns` to [rows x columns]. Empty and non-numeric cells are NaN; the latter are row errors."""
        values = batch.parse_matrix(columns)
        unparsable = np.isinf(values)
        if unparsable.any():
            for index in np.flatnonzero(unparsable.any(axis=0)).tolist():
                batch.raise_if_ambiguous(unparsable[:, index], columns[index])
                describe = partial(batch.describe_invalid_number, column=columns[index])
                self.add(batch, unparsable[:, index], columns[index], "not a number", describe, code="not_a_number")
            values[unparsable] = np.nan
        return values

    @property
    def is_full(self) -> bool:
        return self.reason_counts.total() >= MAX_ERROR_COUNT

    def raise_if_errors(self, remedies: Sequence[Remedy] = (), *, incomplete_count: int = 0) -> None:
        """Raise InvalidInput if any row is invalid, with the collected remedies followed by `remedies`.

        `incomplete_count` is the number of other rows that `missing=drop` would drop for having an empty cell.
        """
        error_count = self.reason_counts.total()
        if not error_count:
            return
        all_remedies = [*self._remedies, *remedies]
        if error_count + incomplete_count < self.rows_read:
            suffix = f", and the {incomplete_count:,} with an empty cell" if incomplete_count else ""
            all_remedies.append(Remedy(f"Leave out {format_row_phrase(error_count)}{suffix}", {"missing": "drop"}))
        errors = self._select_examples()
        raise InvalidInput(
            self._format_message(errors, all_remedies),
            code=self._codes[errors[0]["reason"]],
            field=self.fields_by_reason.get(errors[0]["reason"]),
            row=errors[0]["row"],
            column=errors[0]["column"],
            reasons=dict(self.reason_counts.most_common()),
            faults=sorted((self._faults | {error["row"]: error for error in errors}).values(), key=_get_row),
            remedies=all_remedies,
        )

    def _format_message(self, errors: list[RowError], remedies: list[Remedy]) -> str:
        error_count = self.reason_counts.total()
        if error_count == 1:
            return ". ".join(filter(None, [self._format_error(errors[0]), " ".join(map(str, remedies))]))
        total_text = f"the first {self.rows_read:,}" if self.is_full else f"{self.rows_read:,}"
        lines = [f"{error_count:,} of {total_text} rows are invalid ({format_reason_counts(self.reason_counts)}):"]
        lines += [f"  {self._format_error(error)}" for error in errors]
        if error_count > len(errors):
            lines.append(f"  and {error_count - len(errors):,} more")
        return "\n".join([*lines, *map(str, remedies)])

    def _format_error(self, error: RowError) -> str:
        field = self.fields_by_reason.get(error["reason"])
        return f"{field + ': ' if field else ''}{format_location(error['row'], error['column'])}: {error['detail']}"

    def _select_examples(self) -> list[RowError]:
        """Return the first error of each reason, plus the earliest others up to MAX_EXAMPLES, sorted by row."""
        first_errors = [examples[0] for examples in self._examples.values()]
        other_errors = sorted((error for examples in self._examples.values() for error in examples[1:]), key=_get_row)
        free_slots = max(MAX_EXAMPLES - len(first_errors), 0)
        return sorted(first_errors + other_errors[:free_slots], key=_get_row)


def format_row_phrase(count: int) -> str:
    return "this row" if count == 1 else f"these {count:,} rows"
