"""Reads timestamp and duration inputs as seconds, and computes a timestamp's calendar features.

Unlike a birth date, a timestamp may be a month or a quarter, or have a 2-digit year.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import DAY_SECONDS, BirthFieldError, parse_date, parse_time
from bernoullinet.errors import ErrorCode, InvalidInput, Remedy, quote_value
from bernoullinet.settings.reading import FieldOrder, Input
from bernoullinet.tables.cells import MISSING_NUMBER_TOKENS
from bernoullinet.tables.row_errors import RowErrorCollector
from bernoullinet.tables.table import Batch, Table, format_location

DAYS_PER_YEAR = 365.2425
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
TIMESTAMP_FEATURE_SUFFIXES = (
    *("_trend", "_season_sin", "_season_cos", "_hour", "_hour_sin", "_hour_cos"),
    *(f"_weekday={weekday}" for weekday in WEEKDAYS),
)
FIELD_ORDERS: tuple[FieldOrder, ...] = ("day_first", "month_first", "year_first")
CENTURY_PIVOT = 68  # 68 is 2068 and 69 is 1969, as in POSIX

_SHORT_YEAR_LAST = re.compile(
    r"(?P<before>\d\d?[-/]\d\d?[-/]|\d\d\.\d\d\.|\d\d?[- /]?[a-z]{3,9}[- /]?|[a-z]{3,9}-)(?P<year>\d\d)(?P<after> .+)?"
)
_SHORT_YEAR_FIRST = re.compile(r"(?P<before>)(?P<year>\d\d)(?P<after>[-/.]\d\d[-/.]\d\d(?: .+)?)")
_PERIOD_PATTERNS = (
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/ ](?P<month>\d\d?|[a-z]{3,9})"),
    re.compile(r"(?P<month>\d\d?|[a-z]{3,9})[-/ ](?P<year>(?:19|20)\d\d)"),
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/ ]?q(?P<quarter>[1-4])"),
    re.compile(r"q(?P<quarter>[1-4])[-/ ]?(?P<year>(?:19|20)\d\d)"),
)
_SECONDS = r"(?:[.,]\d{1,9})?"
_DURATION_PATTERNS = (
    # As spreadsheets, Python and pandas write it. The sign of a day count does not apply to the clock part.
    re.compile(
        r"(?:(?P<days>-?\d{1,9}) days?,? \+?|(?P<sign>-)?)"
        rf"(?P<hours>\d{{1,9}}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d{_SECONDS}))?"
    ),
    re.compile(r"(?P<days>-?\d{1,9}) days?"),
    re.compile(  # ISO 8601
        r"(?P<sign>-)?p(?=t?\d)(?:(?P<days>\d{1,9})d)?"
        rf"(?:t(?:(?P<hours>\d{{1,9}})h)?(?:(?P<minutes>\d{{1,9}})m)?(?:(?P<seconds>\d{{1,12}}{_SECONDS})s)?)?"
    ),
)
_UNIT_SECONDS = {"days": DAY_SECONDS, "hours": 3600, "minutes": 60, "seconds": 1}
ORDER_REMEDIES = [Remedy(f"Read the {part} first", {"date_order": f"{part}_first"}) for part in ("day", "month")]


def compute_timestamp_features(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the features [rows x TIMESTAMP_FEATURE_SUFFIXES] of wall-clock `seconds` since 1970. NaN propagates."""
    days = seconds / DAY_SECONDS
    whole_days = np.floor(days)
    hours = seconds % DAY_SECONDS / 3600
    season, phase = 2 * np.pi * whole_days / DAYS_PER_YEAR, 2 * np.pi * hours / 24
    is_weekday = ((whole_days + 3) % 7)[:, None] == np.arange(7)  # 1970-01-01 was a Thursday
    features = np.column_stack([days, np.sin(season), np.cos(season), hours, np.sin(phase), np.cos(phase), is_weekday])
    features[np.isnan(seconds)] = np.nan
    return features


def is_date_column(texts: Iterable[str]) -> bool:
    """Return whether more than half of the first 20 non-empty `texts` are dates."""
    sample = list(islice(filter(None, texts), 20))
    dates = [text for text in sample if any(math.isfinite(parse_timestamp(text, order)) for order in FIELD_ORDERS)]
    return 2 * len(dates) > len(sample)


def parse_timestamp(text: str, order: FieldOrder, *, local: bool = False) -> float:
    """Return Unix seconds, or inf if `text` is not a date in `order`. `local` ignores any UTC offset.

    A month or quarter maps to its first day.
    """
    if len(text) > 8 and text.isdigit():  # fromisoformat would read some Unix times as dates of the 18th century
        return math.inf
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(text)
        return timestamp.replace(tzinfo=UTC if local else timestamp.tzinfo or UTC).timestamp()
    expanded = _expand_short_year(text[:100].lower(), order)
    if order == "year_first" and expanded == text[:100].lower() and not text[:4].isdigit():
        return math.inf
    try:
        is_month_first = order == "month_first"
        day, time_text = parse_date(_expand_period(expanded), "month_first" if is_month_first else None, julian=False)
        time = parse_time(time_text or "00:00")
    except BirthFieldError:
        return math.inf
    return day * DAY_SECONDS + time.seconds - (0 if local else time.offset or 0)


def _expand_short_year(text: str, order: FieldOrder) -> str:
    match = (_SHORT_YEAR_FIRST if order == "year_first" else _SHORT_YEAR_LAST).fullmatch(text)
    if match is None:
        return text
    century = 20 if int(match["year"]) <= CENTURY_PIVOT else 19
    return f"{match['before']}{century}{match['year']}{match['after'] or ''}"


def _expand_period(text: str) -> str:
    for pattern in _PERIOD_PATTERNS:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            month = parts.get("month") or 3 * int(parts["quarter"]) - 2
            return f"{parts['year']}-{month}-01"
    return text


def parse_duration(text: str) -> float:
    """Return the seconds in 1:02:03, 1:02 (hours and minutes), 2 days 01:02:03 or PT1H2M3S, and otherwise inf."""
    for pattern in _DURATION_PATTERNS:
        if match := pattern.fullmatch(text.lower()):
            parts = match.groupdict()
            total = sum(
                float((parts.get(unit) or "0").replace(",", ".")) * size for unit, size in _UNIT_SECONDS.items()
            )
            return -total if parts.get("sign") else total
    return math.inf


def is_duration_column(texts: Sequence[str]) -> bool:
    """Return whether most `texts` are durations, unless they mix 59:30 with 1:02:03, where the former has minutes."""
    durations = {text: seconds for text in set(texts) if math.isfinite(seconds := parse_duration(text))}
    short, full = ([seconds for text, seconds in durations.items() if text.count(":") == n] for n in (1, 2))
    has_minutes_first = bool(short and full) and max(short) > max(*full, DAY_SECONDS)
    return sum(text in durations for text in texts) > 0.9 * len(texts) and not has_minutes_first


def is_temporal_text(text: str, spec: Input) -> bool:
    """Return whether `spec` is a timestamp or duration, and `text` is one too."""
    if spec.kind == "timestamp":
        return is_date_column([text])
    return spec.kind == "duration" and math.isfinite(parse_duration(text))


def _parse_local_timestamps(texts: Sequence[str], order: FieldOrder) -> NDArray[np.float64]:
    seconds = np.array([parse_timestamp(text, order, local=True) for text in texts])
    return np.where([text.lower() in MISSING_NUMBER_TOKENS for text in texts], np.nan, seconds)


def _list_best_orders(texts: Sequence[str]) -> tuple[list[FieldOrder], str | None]:
    """Return the orders that parse the most `texts`, and the first text on which those orders disagree."""
    texts = [text for text in texts if not text[:4].isdigit()]  # a leading year makes the order irrelevant
    parsed = {order: _parse_local_timestamps(texts, order) for order in FIELD_ORDERS}
    counts = {order: np.isfinite(seconds).sum() for order, seconds in parsed.items()}
    orders = [order for order in FIELD_ORDERS if counts[order] == max(counts.values())]
    first = parsed[orders[0]]
    is_ambiguous = np.any([(parsed[order] != first) & ~np.isnan(first) for order in orders], axis=0)
    return orders, texts[is_ambiguous.argmax()] if is_ambiguous.any() else None


def infer_field_order(table: Table, column: int, sample: Sequence[str]) -> tuple[FieldOrder | None, bool]:
    """Return the order that the column's dates prove, if any, and whether they are ambiguous without one."""
    orders, ambiguous_text = _list_best_orders(sample)
    for batch in table if ambiguous_text else ():  # a sorted file may start with only days up to 12
        orders, text = _list_best_orders([*sample, *batch.factorize_column(column)[1]])
        if text is None:
            ambiguous_text = None
            break
    return orders[0] if len(orders) == 1 else None, ambiguous_text is not None


class TemporalReader:
    """Parses one timestamp or duration column. A timestamp's offset is ignored, so that its hour is the local one."""

    def __init__(self, column: int, spec: Input, date_order: FieldOrder | None, row_errors: RowErrorCollector) -> None:
        self._column = column
        self._is_timestamp = spec.kind == "timestamp"
        self._order = date_order or spec.date_order
        self._is_order_explicit = date_order is not None
        self._row_errors = row_errors

    def read_batch(self, batch: Batch) -> NDArray[np.float64]:
        """Return each row's seconds. Empty and invalid cells are NaN; the latter are row errors."""
        indices, texts = batch.factorize_column(self._column)
        if self._is_timestamp:
            seconds = self._parse_timestamps(batch, indices, texts)[indices]
            reason, expected = "not a date", "a date such as 2024-03-26 or 2024-03-26 14:30"
        else:
            seconds = np.array(list(map(parse_duration, texts)))[indices]
            if np.isinf(seconds).any():
                seconds = np.where(np.isinf(seconds), batch.parse_column(self._column), seconds)
            reason, expected = "not a duration", "a duration such as 1:02:03, or a number of seconds"

        def describe(row_index: int) -> str:
            return f"expected {expected}, found {quote_value(texts[indices[row_index]])}"

        is_invalid = np.isinf(seconds)
        code: ErrorCode = "invalid_date" if self._is_timestamp else "not_a_number"
        if is_invalid.any():
            self._row_errors.add(batch, is_invalid, self._column, reason, describe, code=code)
        return np.where(is_invalid, np.nan, seconds)

    def _parse_timestamps(self, batch: Batch, indices: NDArray[np.intp], texts: list[str]) -> NDArray[np.float64]:
        """Raise if the field order is in doubt: dropping only the invalid rows would leave the others misread."""

        def build_error(text: str, cause: str) -> InvalidInput:
            row = int(batch.row_numbers[(indices == texts.index(text)).argmax()])
            name = batch.get_column_name(self._column)
            hint = "set `date_order`, or write dates as 2024-03-26"
            message = f"{format_location(row, name)}: {quote_value(text)} {cause}; {hint}"
            return InvalidInput(message, code="ambiguous_date", row=row, column=name, remedies=ORDER_REMEDIES)

        if self._order is None:
            orders, ambiguous_text = _list_best_orders(texts)
            if ambiguous_text is not None:
                raise build_error(ambiguous_text, "could be day-first or month-first")
            if len(orders) > 1:
                return _parse_local_timestamps(texts, orders[0])
            self._order = orders[0]
        seconds = _parse_local_timestamps(texts, self._order)
        if not self._is_order_explicit:
            for text in (texts[index] for index in np.flatnonzero(np.isinf(seconds))):
                if any(math.isfinite(parse_timestamp(text, order)) for order in FIELD_ORDERS):
                    raise build_error(
                        text, f"is not {self._order}, unlike the column's other dates or its training data"
                    )
        return seconds
