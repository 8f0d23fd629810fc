"""Joins the columns that hold parts of one field, such as year, month and day. Cells are normalized."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from bernoullinet.births.fields import markers
from bernoullinet.births.fields.coordinates import parse_latitude, parse_longitude, split_coordinates
from bernoullinet.births.fields.dates import MONTH_NUMBERS, BirthFieldError

TIME_FLAGS = ("time_unknown", "time_known")

_DATE_PARTS = ("day", "month", "year")
_INTEGER = re.compile(r"(\d{1,4})(?:[.,]0*)?", re.ASCII)
_BASE_60 = re.compile(r"[0-5]?\d(?:[.,]\d+)?", re.ASCII)


class JoinRule(NamedTuple):
    field: str
    roles: tuple[str, ...]  # the arguments of `join`, None where absent; errors default to the first
    join: Callable[..., str]


def parse_bounded_int(text: str, minimum: int, maximum: int) -> int | None:
    match = _INTEGER.fullmatch(text)
    return int(match[1]) if match and minimum <= int(match[1]) <= maximum else None


def is_base_60(text: str) -> bool:
    return _BASE_60.fullmatch(text) is not None


def _parse_part(role: str, text: str | None, minimum: int, maximum: int) -> int:
    number = parse_bounded_int(text or "", minimum, maximum)
    if number is None:
        reason = f"unreadable {role}" if text else f"no {role}"
        message = f"expected the {role}, {minimum} to {maximum}"
        raise BirthFieldError("invalid_date" if role in _DATE_PARTS else "invalid_time", reason, message, role)
    return number


def _join_date(day: str | None, month: str | None, year: str | None) -> str:
    if not (day or month or year):
        return ""
    month = str(MONTH_NUMBERS.get((month or "").rstrip("."), month or ""))
    parts = _parse_part("year", year, 1600, 2200), _parse_part("month", month, 1, 12), _parse_part("day", day, 1, 31)
    return "-".join(map(str, parts))


def _join_time(hour: str, minute: str | None, second: str | None) -> str:
    if not hour:
        return ""
    if minute is None:
        return f"{_parse_part('hour', hour, 0, 24)}:00"
    if second and not is_base_60(second):
        raise BirthFieldError("invalid_time", "unreadable second", "expected the second, 0 to 59", "second")
    seconds = float(second.replace(",", ".")) if second else 0
    return f"{_parse_part('hour', hour, 0, 24)}:{_parse_part('minute', minute, 0, 59):02}:{seconds:06.3f}"


def _join_zone(hours: str, minutes: str | None) -> str:
    if not minutes or parse_bounded_int(hours.lstrip("+-"), 0, 16) is None:
        return hours
    return f"{re.split('[.,]', hours)[0]}:{_parse_part('zone_minutes', minutes.lstrip('+-'), 0, 59):02}"


def _join_daylight(hours: str | None, minutes: str | None) -> str:
    """Return the total minutes, which `markers.DST_SECONDS` accepts. A flag in `hours` defers to nonzero `minutes`."""
    if not minutes or (hours and markers.DST_SECONDS.get(minutes) == 0):
        return hours or ""
    whole_hours = parse_bounded_int(hours or "", 0, 2) or 0
    return str(60 * whole_hours + _parse_part("daylight_minutes", minutes, 0, 120))


def _merge_untimed_flag(role: str, flag: str, previous: str | None) -> str:
    """Return "yes" if `flag` marks the time as a placeholder, and otherwise the other flag's result, `previous`."""
    if flag and flag not in markers.YES_NO:
        raise BirthFieldError("invalid_value", "unreadable flag", "expected yes or no", role)
    return "yes" if bool(markers.YES_NO.get(flag)) == (role == "time_unknown") else previous or ""


def _extract_coordinate(index: int, longitude_first: bool | None, text: str) -> str:
    return split_coordinates(text, longitude_first)[index] if text else ""


def _join_sexagesimal(field: str, degrees: str, minutes: str | None, seconds: str | None) -> str:
    for role, text in ((f"{field}_minutes", minutes), (f"{field}_seconds", seconds)):
        if text and not is_base_60(text):
            raise BirthFieldError("invalid_coordinates", "unreadable coordinates", "expected 0 to 59", role)
    return f"{degrees.removesuffix('.0')}:{minutes or 0}:{seconds or 0}" if degrees else ""


def _apply_hemisphere(role: str, coordinate: str, hemisphere: str) -> str:
    if not coordinate:
        return ""
    parse, signs = (
        (parse_latitude, markers.NORTH_SOUTH) if role == "north_south" else (parse_longitude, markers.EAST_WEST)
    )
    degrees = parse(coordinate)
    is_signed = degrees <= 0 or re.search(r"[nsw]|e(?![-+]\d)", coordinate)
    if is_signed and not hemisphere:
        return coordinate
    if hemisphere not in signs:
        expected = "N or S" if role == "north_south" else "E or W"
        raise BirthFieldError("invalid_coordinates", "no hemisphere", f"expected {expected}", role)
    if is_signed and degrees * signs[hemisphere] < 0:
        message = f"the coordinate is {coordinate}. North and east are positive"
        raise BirthFieldError("inconsistent_birth", "two hemispheres", message, role)
    return repr(abs(degrees) * signs[hemisphere])


def _join_place(town: str, *regions: str | None) -> str:
    return ", ".join(filter(None, (town, *regions))) if town else ""


# Applied in order. A rule applies if the table has any of its roles other than the field itself.
JOIN_RULES = (
    JoinRule("date", _DATE_PARTS, _join_date),
    JoinRule("time", ("hour", "minute", "second"), _join_time),
    JoinRule("zone", ("zone", "zone_minutes"), _join_zone),
    JoinRule("daylight", ("daylight", "daylight_minutes"), _join_daylight),
    *(JoinRule("untimed", (role, "untimed"), partial(_merge_untimed_flag, role)) for role in TIME_FLAGS),
    *(
        JoinRule(field, (role,), partial(_extract_coordinate, index, longitude_first))
        for role, longitude_first in (("coordinates", None), ("lat_lon", False), ("lon_lat", True))
        for index, field in enumerate(("latitude", "longitude"))
    ),
    *(
        JoinRule(field, (field, f"{field}_minutes", f"{field}_seconds"), partial(_join_sexagesimal, field))
        for field in ("latitude", "longitude")
    ),
    JoinRule("latitude", ("latitude", "north_south"), partial(_apply_hemisphere, "north_south")),
    JoinRule("longitude", ("longitude", "east_west"), partial(_apply_hemisphere, "east_west")),
    JoinRule("place", ("place", "county", "state", "country"), _join_place),
)


class JoinedFields(NamedTuple):
    fields: dict[str, Sequence[str]]
    errors: dict[int, BirthFieldError]  # by row
    error_roles: dict[str, str]  # per joined field, the role that its errors are reported under


@lru_cache(maxsize=64)
def _select_join_rules(roles: frozenset[str]) -> list[JoinRule]:
    return [rule for rule in JOIN_RULES if roles.intersection(rule.roles) - {rule.field}]


def join_parts(columns: Mapping[str, Sequence[str]], row_count: int) -> JoinedFields:
    joined = JoinedFields(dict(columns), {}, {})
    for field, roles, join in _select_join_rules(frozenset(columns)):
        error_role = joined.error_roles.setdefault(field, roles[0])
        texts = []
        for row, parts in enumerate(zip(*(joined.fields.get(role, [None] * row_count) for role in roles), strict=True)):
            try:
                texts.append(join(*parts))
            except BirthFieldError as error:
                texts.append("")
                error.field = error.field or error_role
                joined.errors.setdefault(row, error.with_traceback(None))
        joined.fields[field] = texts
    return joined
