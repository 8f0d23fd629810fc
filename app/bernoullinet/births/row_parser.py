"""Parses one row of normalized cells into a birth."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields import dates, markers
from bernoullinet.births.fields.coordinates import parse_latitude, parse_longitude
from bernoullinet.births.fields.dates import DAY_SECONDS, END_JD, START_JD, UNIX_EPOCH_JD, BirthFieldError, TimeOfDay
from bernoullinet.births.geocoding.gazetteer import Town
from bernoullinet.births.geocoding.towns import check_town_distance, find_town
from bernoullinet.births.timezones import zones
from bernoullinet.births.timezones.local_time import LocalTime, find_stable_offset, resolve_offset
from bernoullinet.births.validation import MAX_PLACIDUS_LATITUDE, POLAR_MESSAGE
from bernoullinet.settings.births import DateOrder, HouseSystem

NO_TIME_REASON = "no birth time"
MAX_OFFSET_SECONDS = 16 * 3600
MAX_ROUNDING_SECONDS = 120  # between two statements of one moment
MAX_RANGE_SECONDS = 6 * 3600  # between the ends of an approximate time

_TIME_RANGE = re.compile(r"(?:^| )\d\d?[:h]\d\d ?-\d\d?(?::\d\d)?$")
_DECIMALS = re.compile(r"[-.0-9\n]+")
_FAST_PATH_PATTERNS = {  # each matches a whole column, one cell per line
    "utc": re.compile(r"(?:\d{4}-\d\d-\d\d[t ]\d\d:\d\d(?::\d\d)?z?\n)++", re.ASCII),
    "latitude": _DECIMALS,
    "longitude": _DECIMALS,
}
_UNTIMED_ADVICE = "Only a model trained with birth_times=unknown, which uses the date alone, accepts such a birth"
_NO_TIME_MESSAGE = f"expected a time of birth (a missing time does not default to noon or midnight). {_UNTIMED_ADVICE}"


class BirthCells(NamedTuple):
    """One row's normalized cells, named by role. The last fields exist only in tables, not in JSON births."""

    utc: str
    date: str
    time: str
    zone: str
    calendar: str
    place: str
    latitude: str
    longitude: str
    event_date: str
    event_calendar: str
    am_pm: str
    daylight: str
    untimed: str  # non-empty if a flag marks the time as a placeholder


@dataclass
class BirthParser:
    """`parse_row` sets `town` and `warning`. After a BirthFieldError, `current_field` is the field being parsed."""

    fields: Collection[str]  # the fields present in the input
    date_orders: Mapping[str, DateOrder]
    date_only_fields: Collection[str]  # fields in which 00:00 is a formatting artifact, not a time
    zone: str
    calendar: str | None
    houses: HouseSystem
    events: bool | None
    uses_times: bool = True  # False puts every birth at the local mean noon of its date
    header_offset: int | None = None  # a UTC offset from a column name, applied to all its times
    current_field: str = ""
    town: Town | None = None
    warning: str | None = None

    def parse_row(self, cells: BirthCells) -> tuple[float, float, float, float]:
        self.town = self.warning = None
        latitude, longitude = self._parse_place(cells)
        calendar = cells.calendar or self.calendar
        julian = self._is_julian("calendar", calendar) if calendar else False
        is_utc = bool(cells.utc) or not (cells.date or "date" in self.fields or "time" in self.fields)
        if not self.uses_times:
            day = self._parse_local_day(cells, is_utc, julian, latitude, longitude)
            seconds = day * DAY_SECONDS + DAY_SECONDS / 2 - zones.compute_lmt_offset(longitude)
        elif cells.untimed:
            message = f"that marks the time as a placeholder. {_UNTIMED_ADVICE}"
            raise BirthFieldError("missing_time", NO_TIME_REASON, message, "untimed")
        elif is_utc:
            am_pm = "" if "date" in self.fields else cells.am_pm
            day, time_of_day = self._parse_datetime("utc", cells.utc, "", am_pm, julian)
            seconds = day * DAY_SECONDS + time_of_day.seconds - (time_of_day.offset or 0)
            if cells.date:
                self._check_local_time(cells, julian, seconds)
        else:
            day, time_of_day = self._parse_datetime("date", cells.date, cells.time, cells.am_pm, julian)
            local_seconds = day * DAY_SECONDS + time_of_day.seconds
            explicit_offset = self.header_offset if time_of_day.offset is None else time_of_day.offset
            seconds = local_seconds - self._resolve_offset(local_seconds, latitude, longitude, explicit_offset, cells)
        birth_jd = dates.check_year_range(UNIX_EPOCH_JD + seconds / DAY_SECONDS, "utc" if is_utc else "date")
        if self.events or (cells.event_date and self.events is None):
            julian = self._is_julian("event_calendar", cells.event_calendar) if cells.event_calendar else julian
            return birth_jd, latitude, longitude, self._parse_event(cells.event_date, julian, birth_jd)
        return birth_jd, latitude, longitude, nan

    def try_fast_path(self, columns: Mapping[str, Sequence[str]]) -> NDArray[np.float64] | None:
        """Vectorized `parse_row`. Return None unless every row is a valid ISO timestamp and two decimal coordinates."""
        has_options = self.events or self.calendar or self.date_only_fields or not self.uses_times
        if has_options or columns.keys() != _FAST_PATH_PATTERNS.keys():
            return None
        lines = {field: "\n".join(columns[field]) + "\n" for field in _FAST_PATH_PATTERNS}
        if not all(_FAST_PATH_PATTERNS[field].fullmatch(text) for field, text in lines.items()):
            return None
        births = np.full((len(columns["utc"]), 4), nan)
        try:
            timestamps = np.array(lines["utc"].upper().replace("Z", "").splitlines(), "datetime64[s]")
            births[:, 0] = UNIX_EPOCH_JD + timestamps.astype(np.int64) / DAY_SECONDS
            births[:, 1] = np.array(columns["latitude"], np.float64)
            births[:, 2] = np.array(columns["longitude"], np.float64)
        except ValueError:
            return None
        max_latitude = MAX_PLACIDUS_LATITUDE if self.houses == "placidus" else 90
        in_range = (births[:, :3] > (START_JD, -max_latitude, -180)) & (births[:, :3] < (END_JD, max_latitude, 180))
        return births if in_range.all() else None

    def _parse_place(self, cells: BirthCells) -> tuple[float, float]:
        if cells.latitude and cells.longitude:
            self.current_field = "latitude"
            latitude = parse_latitude(cells.latitude)
            self.current_field = "longitude"
            longitude = parse_longitude(cells.longitude)
            if cells.place:
                check_town_distance(cells.place, latitude, longitude)
        elif cells.place and not (cells.latitude or cells.longitude):
            self.current_field = "place"
            self.town = find_town(cells.place)
            latitude, longitude = self.town.latitude, self.town.longitude
        elif "place" in self.fields and not (cells.latitude or cells.longitude):
            message = "expected the town of birth, or its coordinates"
            raise BirthFieldError("missing_place", "no birthplace", message, "place")
        elif self.uses_times or "latitude" in self.fields or "longitude" in self.fields:
            field = "longitude" if cells.latitude else "latitude"
            raise BirthFieldError("missing_place", "no coordinates", f"expected the birthplace's {field}", field)
        else:
            return 0.0, 0.0
        if self.houses == "placidus" and abs(latitude) > MAX_PLACIDUS_LATITUDE:
            field = "place" if self.town else "latitude"
            raise BirthFieldError("out_of_range", "no Placidus houses at the latitude", POLAR_MESSAGE, field)
        return latitude, longitude

    def _is_julian(self, field: str, calendar: str) -> bool:
        if calendar not in markers.IS_JULIAN:
            raise BirthFieldError("invalid_date", "unknown calendar", "expected gregorian or julian", field)
        return bool(markers.IS_JULIAN[calendar])

    def _parse_day(self, field: str, text: str, julian: bool) -> tuple[int, str | None]:
        self.current_field = field
        if not text:
            reason = {"utc": "no Universal Time", "date": "no birth date", "event_date": "no event date"}[field]
            expected = "the event date" if field == "event_date" else "the time of birth, as utc or as date and time"
            raise BirthFieldError("missing_value", reason, f"expected {expected}")
        day, time_text = dates.parse_date(text, self.date_orders.get(field), julian)
        dates.check_year_range(UNIX_EPOCH_JD + day, margin_days=1)  # the UTC offset may bring it into range
        return day, time_text

    def _parse_local_day(self, cells: BirthCells, is_utc: bool, julian: bool, latitude: float, longitude: float) -> int:
        """Return the local date at the birthplace as an epoch day, as a row without a time would give it."""
        field, text = ("date", cells.date) if cells.date or not is_utc else ("utc", cells.utc)
        day, time_text = self._parse_day(field, text, julian)
        # JavaScript writes a local midnight in UTC, such as 1980-01-19T23:00:00Z for the 20th in Paris.
        is_universal = field == "utc" or (text.endswith("z") and not dates.detect_midnight(text))
        if not (time_text and is_universal) or field in self.date_only_fields:
            return day
        time_of_day = dates.parse_time(time_text)
        timestamp = day * DAY_SECONDS + time_of_day.seconds - (time_of_day.offset or 0)
        if names := zones.find_land_zones(latitude, longitude):
            offset = zones.load_zone(names[0]).get_offset(timestamp, longitude)
        else:
            offset = zones.compute_lmt_offset(longitude)
        return int((timestamp + offset) // DAY_SECONDS)

    def _parse_datetime(self, field: str, date: str, time: str, am_pm: str, julian: bool) -> tuple[int, TimeOfDay]:
        day, time_text = self._parse_day(field, date, julian)
        time_of_day = dates.parse_time(time_text) if time_text else None
        has_time_column = field == "date" and "time" in self.fields
        if time_of_day and not time_of_day.seconds and (field in self.date_only_fields or has_time_column):
            time_of_day = None
        embedded_time = time_of_day
        if time:
            self.current_field = "time"
            time_of_day = dates.parse_time(f"{time}:00" if am_pm and time.isdigit() else time)
        if time_of_day is None and time_text and field == "utc":
            message = f"{_NO_TIME_MESSAGE}. If every birth was at midnight, write 00:00:00Z"
            raise BirthFieldError("missing_time", NO_TIME_REASON, message)
        if time_of_day is None:
            field = "time" if has_time_column else field
            raise BirthFieldError("missing_time", NO_TIME_REASON, _NO_TIME_MESSAGE, field)
        if am_pm or ("am_pm" in self.fields and field == "date"):
            time_of_day = apply_meridiem(time_of_day, time or time_text or "", am_pm)
        if time and embedded_time:
            if embedded_time.seconds != time_of_day.seconds:
                message = f"the date contains the time {time_text}"
                raise BirthFieldError("inconsistent_birth", "two birth times", message)
            if time_of_day.offset is None:
                time_of_day = embedded_time
        return day, time_of_day

    def _check_local_time(self, cells: BirthCells, julian: bool, timestamp: float) -> None:
        """Raise if the row's local date and time, as far as valid, contradict `timestamp`, which is from its `utc`."""
        offset = None if cells.daylight else dates.parse_offset(cells.zone)
        tolerance = MAX_OFFSET_SECONDS if offset is None else MAX_ROUNDING_SECONDS
        try:
            day, (seconds, _) = self._parse_datetime("date", cells.date, cells.time, cells.am_pm, julian)
        except BirthFieldError as error:
            if error.reason != NO_TIME_REASON:
                return
            day, seconds = self._parse_day("date", cells.date, julian)[0], DAY_SECONDS / 2
            tolerance = MAX_OFFSET_SECONDS + DAY_SECONDS // 2
        if abs(day * DAY_SECONDS + seconds - (offset or 0) - timestamp) > tolerance:
            local_time = " ".join(filter(None, (cells.date, cells.time, cells.zone)))
            message = f"expected the same moment as the local time {local_time}. Correct or clear one of the two"
            raise BirthFieldError("inconsistent_birth", "two birth times", message, "utc")

    def _resolve_offset(
        self, local_seconds: float, latitude: float, longitude: float, explicit_offset: int | None, cells: BirthCells
    ) -> float:
        """`explicit_offset` overrides a named zone's rules, but must equal any fixed offset in the zone cell."""
        if explicit_offset is not None:
            self._check_zone(cells.zone, explicit_offset, longitude)
            if _TIME_RANGE.search(cells.time or cells.date):
                _reject_time_range(LocalTime(local_seconds, latitude, longitude), explicit_offset)
            return explicit_offset
        zone = cells.zone or self.zone
        stable_offset = None if cells.daylight else find_stable_offset(local_seconds, latitude, longitude, zone)
        if stable_offset is not None:
            return stable_offset
        if cells.daylight and cells.daylight not in markers.DST_SECONDS:
            message = "expected yes, no, or the hours of daylight saving"
            raise BirthFieldError("invalid_time_zone", "unreadable daylight flag", message, "daylight")
        local = LocalTime(local_seconds, latitude, longitude)
        offset, self.warning = resolve_offset(local, zone, markers.DST_SECONDS.get(cells.daylight))
        return offset

    def _check_zone(self, zone: str, explicit_offset: int, longitude: float) -> None:
        zone_offset = zones.compute_lmt_offset(longitude) if zone == "lmt" else dates.parse_offset(zone)
        if zone_offset is None and zone:
            zones.parse_zone_name(zone)
        elif zone_offset not in (None, explicit_offset):
            message = f"the time has the offset {dates.format_offset(explicit_offset)}"
            raise BirthFieldError("inconsistent_birth", "two offsets", message, "zone")

    def _parse_event(self, text: str, julian: bool, birth_jd: float) -> float:
        """Return 12:00 UT on the event date. The fixed time lets any other person's event serve as a control date."""
        day, time_text = self._parse_day("event_date", text, julian)
        if time_text:
            dates.parse_time(time_text)
        noon_jd = dates.check_year_range(UNIX_EPOCH_JD + day + 0.5)
        if noon_jd < birth_jd - 1:
            message = "expected a date on or after the birth"
            raise BirthFieldError("inconsistent_birth", "event before the birth", message)
        return noon_jd


def _reject_time_range(local: LocalTime, offset: int) -> None:
    """Raise if a negative `offset` that is not the place's could be the end of a range, as in 8:00-9:00."""
    start = local.seconds % DAY_SECONDS
    duration = (-offset - start) % markers.HALF_DAY_SECONDS
    if start < MAX_OFFSET_SECONDS and 0 < duration <= MAX_RANGE_SECONDS and local.measure_error(offset):
        message = "expected one time of day, not a range. If that is a UTC offset, add seconds, as in 08:00:00-09:00"
        raise BirthFieldError("invalid_time", "a range of times", message)


def apply_meridiem(time_of_day: TimeOfDay, text: str, am_pm: str) -> TimeOfDay:
    """Apply the AM or PM of a separate column to `time_of_day`, which was parsed from `text`."""
    has_meridiem = text.rstrip(".").endswith("m") and "gmt" not in text
    is_unambiguous = has_meridiem or not 3600 <= time_of_day.seconds < 13 * 3600
    if is_unambiguous and not am_pm:
        return time_of_day
    if am_pm not in markers.AM_PM:
        raise BirthFieldError("invalid_time", "no AM or PM", "expected AM or PM", "am_pm")
    seconds = time_of_day.seconds % markers.HALF_DAY_SECONDS + markers.AM_PM[am_pm]
    if is_unambiguous and seconds != time_of_day.seconds:
        raise BirthFieldError("inconsistent_birth", "two birth times", f"the time is {text}", "am_pm")
    return time_of_day._replace(seconds=seconds)
