"""Infers the date format from whole columns."""

import re
from collections.abc import Sequence
from typing import Any

from bernoullinet.births.fields import dates
from bernoullinet.births.fields.cells import BirthRowError, Columns, normalize_cell
from bernoullinet.errors import quote_value
from bernoullinet.settings.births import DateOrder

DATE_FIELDS = ("utc", "date", "event_date")
UNKNOWN_ORDER_REASON = "unknown date order"
MIN_SWAPPED_DATES = 8  # by chance, this many dates all have a day up to 12 in 1 of 1,700 columns

_ISO_DATE = re.compile(r"\d{4}-\d\d-(\d\d)")


class DateFormatProfile:
    """Tracks each date column's day/month order, and whether it contains times."""

    def __init__(self, in_table: bool = False) -> None:
        self._in_table = in_table
        self._examples: dict[str, dict[str, tuple[int, Any]]] = {}
        # Per field, the last two dates, or None once a date has a time other than a midnight artifact.
        self._midnight_dates: dict[str, list[str] | None] = {"utc": [], "date": []}
        # Per field, the first row of each ISO date, until one has a day above 12.
        self._swappable_rows: dict[str, dict[str, int]] = {field: {} for field in DATE_FIELDS if in_table}

    def add_rows(self, columns: Columns, rows: Sequence[int]) -> None:
        for field in DATE_FIELDS:
            for row, cell in zip(rows, columns.get(field, ()), strict=False):
                if not str(cell)[:4].isdigit() and (order := dates.detect_date_order(normalize_cell(cell))):
                    self._examples.setdefault(field, {}).setdefault(order, (row, cell))
                elif field in self._swappable_rows and (match := _ISO_DATE.match(cell)):
                    self._swappable_rows[field].setdefault(match[0], row)
                    if int(match[1]) > 12:
                        del self._swappable_rows[field]
        for field, recent in self._midnight_dates.items():
            if recent is not None:
                self._midnight_dates[field] = self._update_midnight_dates(field, recent, columns.get(field, ()))

    def _update_midnight_dates(self, field: str, recent: list[str], cells: Sequence[Any]) -> list[str] | None:
        for text in filter(None, map(normalize_cell, cells)):
            # A Z suffix marks a deliberate midnight: data frames and Parquet write date-only values without one.
            if not dates.detect_midnight(text) or (field == "utc" and (text.endswith("z") or not self._in_table)):
                return None
            recent = [*recent[-1:], text]
        return recent

    @property
    def date_only_fields(self) -> set[str]:
        """The fields in which midnight is an artifact of the exporter. A single date with 00:00 counts as explicit."""
        midnight_dates = {field: recent for field, recent in self._midnight_dates.items() if recent}
        precisions = {field: list(map(dates.detect_midnight, recent)) for field, recent in midnight_dates.items()}
        return {field for field in precisions if precisions[field] != ["minutes"]}

    @property
    def detected_orders(self) -> set[str]:
        """The day/month orders that the dates prove."""
        return {order for examples in self._examples.values() for order in examples} - {"either"}

    def resolve_orders(self, date_order: DateOrder | None) -> dict[str, DateOrder]:
        return {
            field: date_order or ("month_first" if "month_first" in examples else "day_first")
            for field, examples in self._examples.items()
        }

    def get_order_examples(self, field: str) -> dict[str, tuple[int, Any]]:
        """Return the (row, cell) of the first day-first date and of the first month-first date in `field`."""
        return {order: example for order, example in self._examples.get(field, {}).items() if order != "either"}

    def find_swap_error(self) -> BirthRowError | None:
        """Detect a spreadsheet that converted text dates in the wrong order, and left those that it could not."""
        for field, rows in self._swappable_rows.items():
            if len(rows) >= MIN_SWAPPED_DATES and (examples := self.get_order_examples(field)):
                (date, row), (_, text) = next(iter(rows.items())), next(iter(examples.values()))
                message = (
                    f"no date such as {date} has a day above 12, while {quote_value(text)} is text. A spreadsheet has "
                    "probably swapped the days and months; import the column as text"
                )
                return BirthRowError(row, "swapped days and months", field, message, "invalid_date")
        return None

    def find_order_error(self) -> BirthRowError | None:
        """Return an error for the first column whose date order is mixed or ambiguous, which invalidates all rows."""
        for field, examples in self._examples.items():
            if "day_first" in examples and "month_first" in examples:
                row, cell = examples["month_first"]
                message = (
                    f"{quote_value(cell)} is month-first, but {quote_value(examples['day_first'][1])} in the same "
                    "column is day-first; use one format for all dates"
                )
                return BirthRowError(row, "mixed date orders", field, message, "ambiguous_date")
            if list(examples) == ["either"]:
                row, cell = examples["either"]
                message = (
                    f"{quote_value(cell)} could be day-first or month-first, and no other date in the column "
                    "resolves it; set date_order to day_first or month_first, or write dates as 1924-04-24"
                )
                return BirthRowError(row, UNKNOWN_ORDER_REASON, field, message, "ambiguous_date")
        return None
