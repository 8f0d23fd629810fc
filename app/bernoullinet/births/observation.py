"""Reads the dates between which a person was observed: the columns observed_from and observed_until."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields import dates
from bernoullinet.births.fields.cells import format_cell_error, normalize_cell
from bernoullinet.births.reader import BirthReader
from bernoullinet.errors import ErrorCode
from bernoullinet.settings.births import DateOrder
from bernoullinet.tables.table import Batch, Table

Days = NDArray[np.float64]  # Julian days at 12:00 UT, or NaN for an empty cell

OBSERVATION_FIELDS = ("observed_from", "observed_until")


def find_observation_column(table: Table, field: str) -> int | None:
    """Any separator may replace the underscore of `field`: R writes observed.from."""
    columns = (table.find_column(field.replace("_", separator)) for separator in ("_", " ", "-", ".", ""))
    return next((column for column in columns if column is not None), None)


class ObservationReader:
    """Records invalid rows in `birth_reader.row_errors`. The dates are Gregorian."""

    def __init__(self, table: Table, birth_reader: BirthReader, columns: Mapping[str, int | None]) -> None:
        """`columns` is keyed by OBSERVATION_FIELDS."""
        self.table, self.birth_reader = table, birth_reader
        self._columns = {**columns, "event_date": birth_reader.fields.get("event_date")}
        self._orders: dict[int, DateOrder | None] = {}

    def read_batch(self, batch: Batch, births: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return [rows x 2]: observed_from or NaN, and the last day at risk, which is an event's or observed_until."""
        first, last, event = self.read_entry_days(batch, births), self._read_days(batch, "observed_until"), births[:, 3]
        expected = "the last date of observation, since event_date is empty"
        self.reject_rows(batch, np.isnan(last) & np.isnan(event), "observed_until", "no observed_until", expected)
        reason, expected = "observation ends before it starts", "a date on or after the birth and observed_from"
        self.reject_rows(batch, (last < first) | (last < births[:, 0] - 1), "observed_until", reason, expected)
        reason, expected = "event outside the observation", "a date from observed_from to observed_until"
        self.reject_rows(batch, (event < first) | (event > last), "event_date", reason, expected)
        return np.column_stack([first, np.fmin(event, last)])

    def read_entry_days(self, batch: Batch, births: NDArray[np.float64]) -> Days:
        days = self._read_days(batch, "observed_from")
        reason, expected = "observation before the birth", "a date on or after the birth"
        self.reject_rows(batch, days < births[:, 0] - 1, "observed_from", reason, expected)
        return days

    def reject_rows(self, batch: Batch, mask: NDArray[np.bool_], field: str, reason: str, expected: str) -> None:
        column = self._columns.get(field)
        if column is None or not mask.any():
            return
        code: ErrorCode = "missing_value" if reason == "no observed_until" else "inconsistent_birth"
        cells, errors, message = batch.get_texts(column), self.birth_reader.row_errors, f"expected {expected}"
        errors.add(batch, mask, column, reason, lambda index: format_cell_error(message, cells[index]), code=code)

    def _read_days(self, batch: Batch, field: str) -> Days:
        days = np.full(len(batch), np.nan)
        if (column := self._columns.get(field)) is None:
            return days
        for index, cell in enumerate(batch.get_texts(column)):
            try:
                if text := normalize_cell(cell):
                    days[index] = self._parse_day(text, column)
            except dates.BirthFieldError as error:
                detail = format_cell_error(str(error), cell)
                self.birth_reader.row_errors.add_row(batch, index, column, error.reason, detail, code=error.code)
        return days

    def _parse_day(self, text: str, column: int) -> float:
        implied_order = dates.detect_date_order(text)
        order = self._resolve_order(column) if implied_order else None
        if implied_order and order is None:
            message = "the order of day and month is ambiguous; set date_order, or write dates as 1924-04-24"
            raise dates.BirthFieldError("ambiguous_date", "unknown date order", message)
        day, time_text = dates.parse_date(text, order, julian=False)
        if time_text:
            dates.parse_time(time_text)
        return dates.check_year_range(dates.UNIX_EPOCH_JD + day + 0.5)

    def _resolve_order(self, column: int) -> DateOrder | None:
        """Return the `date_order` option, or else the only order that the column's cells or the births imply."""
        if column not in self._orders:
            texts = (normalize_cell(cell) for batch in self.table for cell in batch.get_texts(column))
            implied: set[DateOrder] = {
                order for order in map(dates.detect_date_order, texts) if order and order != "either"
            }
            implied = implied or set(self.birth_reader.date_profile.resolve_orders(None).values())
            self._orders[column] = self.birth_reader.options.date_order or (
                implied.pop() if len(implied) == 1 else None
            )
        return self._orders[column]
