"""Reader for AAF, the exchange format of astrology programs.

A record starts with `#A93:surname,first name,type,date,time,town,country`, optionally followed by
`#B93:Julian day,latitude,longitude,standard offset,time type`. `*` marks an unknown field.
"""

import re
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

from bernoullinet.births.fields.dates import (
    BirthFieldError,
    check_year_range,
    format_offset,
    format_utc,
    parse_offset,
)
from bernoullinet.births.formats.entries import wrap_entries
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.source import Source, encode_utf8, read_line
from bernoullinet.tables.table import Table

COLUMNS = ["name", "gender", "utc", "date", "time", "zone", "calendar", "place", "latitude", "longitude"]

_DATE_PATTERN = re.compile(r"(\d\d?)\.(\d\d?)\.(\d{3,4}) ?([gj]?)", re.IGNORECASE)
_MIN_JD_DECIMALS = 4  # with fewer decimals, a Julian day can be wrong by most of a minute, or by hours
_NON_PERSON_TYPES = ("e", "l", "o")  # events, countries and organisations
# Seconds added to the offset, by time type: summer, war, double and half time. m is the mean time of a meridian.
_DST_SECONDS = {"0": 0, "m": 0, "1": 3600, "w": 3600, "2": 7200, "h": 1800}


def read_export(source: Source, options: ReadOptions) -> Table:
    """Return one row per person. Unparsable fields pass through, so that `parse_births` reports them."""
    records = _read_records(source, options.encoding)
    rows = [_build_row(a93, b93) for a93, b93 in records if a93[2].lower() not in _NON_PERSON_TYPES]
    skip_counts = +Counter({"not a person": len(records) - len(rows)})
    return wrap_entries(rows, COLUMNS, source.name, "aaf", len(records), skip_counts)


def _read_records(source: Source, encoding: str | None) -> list[tuple[list[str], list[str]]]:
    """Return the fields of each #A93 line, and those of its #B93 line or an empty list."""
    records, b93 = list[tuple[list[str], list[str]]](), list[str]()
    with source.open_text(encoding) as text:
        for line_number, line in enumerate(iter(partial(read_line, text), ""), 1):
            encode_utf8(line, encoding, line_number)
            tag, _, content = line.lstrip("\ufeff").partition(":")
            fields = ["" if field.strip() == "*" else field.strip() for field in content.split(",")]
            if tag.upper() == "#A93":
                records.append((fields + [""] * (6 - len(fields)), b93 := []))
            elif tag.upper().startswith(("#A93", "#SUB")):  # a secondary chart, which ends the record
                b93 = []
            elif tag.upper() == "#B93" and not b93:
                b93 += fields
    return records


def _build_row(a93: list[str], b93: list[str]) -> list[str]:
    surname, first_name, record_type, date, time, *place_parts = a93
    julian_day, latitude, longitude, offset, time_type, *_ = b93 + [""] * 5
    zone = _format_zone(offset.lower(), time_type.lower())
    calendar = utc = ""
    if match := _DATE_PATTERN.fullmatch(date):
        date, calendar = f"{match[3]:0>4}-{match[2]:0>2}-{match[1]:0>2}", match[4] or "g"
    is_rounded = len(julian_day.partition(".")[2]) < _MIN_JD_DECIMALS and bool(zone)
    if time and calendar.lower() != "j" and not is_rounded:
        with suppress(ValueError, BirthFieldError):
            (utc,) = format_utc(np.array([check_year_range(float(julian_day))]))
    name, gender = f"{first_name} {surname}".strip(), record_type.lower().replace("w", "f")
    place = "" if latitude or longitude else ", ".join(filter(None, place_parts))
    return [name, gender, utc, date, time, zone, calendar, place, latitude, longitude]


def _format_zone(offset: str, time_type: str) -> str:
    if time_type == "l":
        return "LMT"
    seconds = parse_offset(offset)
    if seconds is None:
        return offset
    if time_type not in _DST_SECONDS:
        return f"{offset},{time_type or '*'}"
    return format_offset(seconds + _DST_SECONDS[time_type])
