"""Parsers and formatters for dates, times of day and UTC offsets. The parsers take lower-case text."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.errors import ErrorCode
from bernoullinet.settings.births import DateOrder

DAY_SECONDS = 86400
UNIX_EPOCH_JD = 2440587.5
START_JD, END_JD = 2305447.5, 2524958.5  # 1600-01-01 and 2201-01-01
YEAR_RANGE_MESSAGE = "expected a date from 1600 to 2200"

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(MONTHS, 1) for length in (3, 4, 9)}
_LOCALIZED_MONTHS = (
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
)
MONTH_NUMBERS |= {name: n for names in _LOCALIZED_MONTHS for n, name in enumerate(names.split(), 1)}
_TIME_SUFFIX = r"(?:(?:t|,? +(?:at )?)(?P<rest>.+))?"
# A weekday in the months' languages, or an article. Any other word, such as "before" or "abt", changes the meaning.
_WEEKDAY = (
    r"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun|die|mit|don|fre|sam|son|lun|mar|mer|jeu|ven|dim|mie|jue|vie|sab|dom|gio)"
    r"[a-z]*|the|on|am|le|el|il),? )?"
)
_YEAR_FIRST = re.compile(r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)" + _TIME_SUFFIX)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})" + _TIME_SUFFIX)
_OTHER_DATE_PATTERNS = [
    re.compile(pattern + _TIME_SUFFIX)
    for pattern in (
        _WEEKDAY + r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<m>[a-zäéû]+)\.?,?[- /]?(?P<y>\d{4})",
        _WEEKDAY + r"(?P<m>[a-z]+)\.?[- /](?P<d>\d\d?)(?:st|nd|rd|th)?,?[- /](?P<y>\d{4})",
        r"(?P<y>\d{4})[- /](?P<m>[a-z]+)[- /](?P<d>\d\d?)",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
    )
]
_TIME = re.compile(
    r"(\d\d?)(?:(?:[:h]|\.(?=\d\d ?[ap]))(\d\d)(?::(\d\d(?:[.,]\d+)?))?|h|(?= ?[ap]))"
    r"(?: ?([ap])\.? ?m\.?)? ?(z|ut|[-+ug].*)?"
)
# 120 and 10800 do not match: they are more likely minutes or seconds than 1:20 and 1:08.
_OFFSET = re.compile(r"(?:utc?|gmt)? ?([-+]?)(\d\d|\d(?!\d))(?::?([0-5]\d)(?::?([0-5]\d))?|[.,](0+|50*|250*|750*))?")
_ATLAS_OFFSET = re.compile(
    r"h?(?P<hours>\d\d?)h?(?P<minutes>\d\d)?(?P<side>[ew])(?P<after>\d\d?)?(?::(?P<seconds>\d\d))?"
)
_SPREADSHEET_EPOCH = re.compile(r"^1899-12-3[01][t ]")
_MIDNIGHT = re.compile(r"[t ](?:0?0|12(?=[0:.]* ?a)):00(:00(?:[.,]0+)?)?(?: ?a\.? ?m\.?)? ?(?:z|[-+ug].*)?$")


class BirthFieldError(Exception):
    """An invalid value. `reason` is a fixed counter key. `field`, if set, overrides the field being parsed."""

    def __init__(self, code: ErrorCode, reason: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.reason = reason
        self.field = field


class TimeOfDay(NamedTuple):
    seconds: float  # since midnight
    offset: int | None  # UTC offset in seconds, if the text has one


def detect_date_order(text: str) -> DateOrder | Literal["either"] | None:
    """Return the day/month order that `text` implies, or None if the order does not affect its value."""
    if text[:4].isdigit() or not (match := _YEAR_LAST.fullmatch(text)):
        return None
    first, second = int(match[1]), int(match[2])
    if first == second or not 1 <= min(first, second) <= 12 or max(first, second) > 31:
        return None
    return "day_first" if first > 12 else "month_first" if second > 12 else "either"


def detect_midnight(text: str) -> Literal["minutes", "seconds"] | None:
    """Return the precision of a 00:00 time after a date, or None if the time is absent or not midnight."""
    match = _MIDNIGHT.search(text)
    return match and ("seconds" if match[1] else "minutes")


def parse_date(text: str, order: DateOrder | None, julian: bool) -> tuple[int, str | None]:
    """Return days since 1970-01-01, and any text after the date."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, time_text = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        day, month, year, time_text = match.groups()
        if order == "month_first":
            day, month = month, day
    else:
        match = next(filter(None, (pattern.fullmatch(text) for pattern in _OTHER_DATE_PATTERNS)), None)
        if match is None or not (match["m"].isdigit() or match["m"] in MONTH_NUMBERS):
            message = "expected a date with a 4-digit year, such as 1924-04-24"
            raise BirthFieldError("invalid_date", "unreadable date", message)
        year, month, day, time_text = match["y"], MONTH_NUMBERS.get(match["m"], match["m"]), match["d"], match["rest"]
    return to_epoch_day(int(year), int(month), int(day), julian), time_text


def is_date(text: str) -> bool:
    """Check the syntax only: the day need not exist."""
    return not is_time(text) and any(p.fullmatch(text) for p in (_YEAR_FIRST, _YEAR_LAST, *_OTHER_DATE_PATTERNS))


def is_time(text: str) -> bool:
    """Check the syntax only: the time may be out of range."""
    return _TIME.fullmatch(_strip_spreadsheet_epoch(text)) is not None


def _strip_spreadsheet_epoch(time: str) -> str:
    """Spreadsheets store a time of day as a duration from their epoch, so 24:00 appears as one day."""
    return "24:00" if time in ("1 day, 0:00:00", "1900-01-01t00:00:00") else _SPREADSHEET_EPOCH.sub("", time)


def to_epoch_day(year: int, month: int, day: int, julian: bool) -> int:
    """Return days since 1970-01-01."""
    is_leap = year % 4 == 0 and (julian or year % 100 != 0 or year % 400 == 0)
    if not (1 <= month <= 12 and 1 <= day <= (31, 28 + is_leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)[month - 1]):
        calendar = "Julian" if julian else "Gregorian"
        message = f"expected a day that exists in the {calendar} calendar"
        raise BirthFieldError("invalid_date", "impossible date", message)
    year -= month < 3  # count years from March, so that a leap day comes last
    days = 365 * year + year // 4 + (153 * ((month + 9) % 12) + 2) // 5 + day
    return days - 719471 if julian else days - year // 100 + year // 400 - 719469


@lru_cache(maxsize=2048)
def parse_time(text: str) -> TimeOfDay:
    match = _TIME.fullmatch(_strip_spreadsheet_epoch(text))
    offset = parse_offset(match[5]) if match and match[5] else None
    if match is None or (match[5] and offset is None):
        message = "expected a time of day such as 19:30, 19:30:15 or 7:30 pm"
        raise BirthFieldError("invalid_time", "unreadable time", message)
    hour, minute, second = int(match[1]), int(match[2] or 0), float(match[3].replace(",", ".")) if match[3] else 0.0
    is_valid = minute < 60 and second < 61
    if match[4]:
        is_valid &= 1 <= hour <= 12
        hour = hour % 12 + (12 if match[4] == "p" else 0)
    seconds = hour * 3600 + minute * 60 + second
    if not is_valid or seconds > (DAY_SECONDS if hour >= 24 else DAY_SECONDS + 1):
        raise BirthFieldError("invalid_time", "impossible time", "expected a time of day from 00:00 to 24:00")
    return TimeOfDay(seconds, offset)


@lru_cache(maxsize=256)
def parse_offset(text: str) -> int | None:
    """Parse +01:00, -0500, UTC+1, 5.5 or 6hw00 into seconds east of Greenwich. Return None for other text."""
    if match := _ATLAS_OFFSET.fullmatch(text):
        minutes = match["minutes"] or match["after"] or "0"
        text = f"{'-' if match['side'] == 'w' else '+'}{match['hours']}:{minutes:0>2}:{match['seconds'] or '00'}"
    if text in ("z", "ut", "utc", "gmt"):
        return 0
    if not (match := _OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes, seconds, fraction = match.groups()
    offset = round(float(f"{hours}.{fraction or 0}") * 3600) + int(minutes or 0) * 60 + int(seconds or 0)
    return None if offset > 16 * 3600 else -offset if sign == "-" else offset


def check_year_range(julian_day: float, field: str | None = None, margin_days: int = 0) -> float:
    """Return `julian_day`, or raise if it is more than `margin_days` outside the supported years."""
    if not START_JD - margin_days <= julian_day < END_JD + margin_days:
        raise BirthFieldError("out_of_range", "outside 1600 to 2200", YEAR_RANGE_MESSAGE, field)
    return julian_day


def format_offset(offset: float) -> str:
    minutes, seconds = divmod(abs(round(offset)), 60)
    return f"{'-' if offset < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")


def format_utc(julian_days: NDArray[np.float64]) -> list[str]:
    """Return Gregorian ISO 8601 timestamps rounded to the second, such as 1924-04-24T19:00:00Z."""
    seconds = np.rint((julian_days - UNIX_EPOCH_JD) * DAY_SECONDS).astype(np.int64).astype("datetime64[s]")
    return np.datetime_as_string(seconds, timezone="UTC").tolist()


def to_calendar_months(julian_days: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the number of Gregorian months since January 1970."""
    return np.floor(julian_days - UNIX_EPOCH_JD).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
