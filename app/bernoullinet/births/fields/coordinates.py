"""Parsers for latitudes and longitudes in decimal, sexagesimal and atlas notation."""

import re
from collections.abc import Callable
from typing import NamedTuple

from bernoullinet.births.fields.dates import BirthFieldError

SWAP_ADVICE = "The latitude and the longitude are probably swapped"

_NUMBER = r"(\d{1,3}(?:\.\d+)?)"
_ATLAS = re.compile(r"(\d{1,3}) ?([nsew]) ?(\d\d?)(?:[:']?(?:(?<=\d\d)|(?<=[:']))(\d\d))?['\"]?")
_EAST_INTEGER = re.compile(r"[-+]?\d+e\d+")  # 2e1 is 2 degrees 1 minute east, which float() would parse as 20
_SEXAGESIMAL = re.compile(rf"([-+nsew]?) ?{_NUMBER}(?:[°: ] ?(?:{_NUMBER}(?:[': ] ?(?:{_NUMBER}\"?)?)?)?)? ?([nsew]?)")
_SYMBOL_TRANSLATION = str.maketrans(",\u2032\u2019\u201d", ".''\"")
_COORDINATE = r"(?:[^,;/]|(?<=\d),(?=\d))+?"  # a comma between digits may be a decimal separator
_PAIR_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?![-+]?\d+,\d+$)([^,]+),([^,]+)",
        rf"({_COORDINATE}) ?(?:[;/]|, ) ?({_COORDINATE})",
        r"(\S+) +(\S+)",
        r"([^a-z]+[nsew]) ?([^a-z]+[nsew])",
        r"([nsew][^a-z]+)([nsew][^a-z]+)",
    )
]
_ANTARCTIC_LATITUDE = -60  # a lower value is more likely a longitude in the Americas
_POINT = re.compile(r"point ?\((.*)\)")


class CoordinateError(NamedTuple):
    """A likely mistake in a pair of coordinates."""

    latitude: float  # corrected
    longitude: float
    field: str
    advice: str


def find_coordinate_error(lat: float, lon: float, is_correct: Callable[[float, float], bool]) -> CoordinateError | None:
    """Return the first sign error or swap whose corrected latitude and longitude satisfy `is_correct`."""
    for latitude, longitude, field, advice in (
        (lat, -lon, "longitude", "The longitude's sign is probably wrong: east is positive, so write {1:g}"),
        (-lat, lon, "latitude", "The latitude's sign is probably wrong: north is positive, so write {0:g}"),
        (-lat, -lon, "latitude", "The signs of both coordinates are probably wrong: north and east are positive"),
        (lon, lat, "latitude", SWAP_ADVICE),
    ):
        if abs(latitude) < 90 and is_correct(latitude, longitude):
            return CoordinateError(latitude, longitude, field, advice.format(latitude, longitude))
    return None


def split_coordinates(text: str, longitude_first: bool | None = None) -> tuple[str, str]:
    """Return (latitude, longitude). Hemisphere letters, POINT() or `longitude_first` override that input order."""
    if match := _POINT.fullmatch(text):
        text = match[1]
        longitude_first = True
    for pattern in _PAIR_PATTERNS:
        match = pattern.fullmatch(text.strip("()[] "))
        if match is None:
            continue
        first, second = (part.strip() for part in match.groups())
        if _parse_degrees(first, "n", "s") is None or _parse_degrees(second, "e", "w") is None:
            if _parse_degrees(second, "n", "s") is None or _parse_degrees(first, "e", "w") is None:
                continue
            return second, first
        if re.search("[nsew]", text):
            return first, second
        if longitude_first is None and (
            text.startswith("[") or (_parse_degrees(first, "n", "s") or 0) < _ANTARCTIC_LATITUDE
        ):
            message = "the coordinate order is ambiguous. Name the column lat_lon or lon_lat"
            raise BirthFieldError("invalid_coordinates", "unknown order of coordinates", message)
        return (second, first) if longitude_first else (first, second)
    message = "expected a latitude and a longitude, such as 41.88, -87.63 or 41n53 87w38"
    raise BirthFieldError("invalid_coordinates", "unreadable coordinates", message)


def parse_latitude(text: str) -> float:
    degrees = _parse_degrees(text, "n", "s")
    if degrees is None:
        message = "expected a latitude such as 47.18, -33.9 or 47n11"
        raise BirthFieldError("invalid_coordinates", "unreadable coordinates", message)
    if not -90 < degrees < 90:
        message = "expected a latitude strictly between -90 and 90"
        raise BirthFieldError("invalid_coordinates", "impossible coordinates", message)
    return degrees


def parse_longitude(text: str) -> float:
    degrees = _parse_degrees(text, "e", "w")
    if degrees is None:
        message = "expected a longitude such as 20.2, -74.0 or 20e12"
        raise BirthFieldError("invalid_coordinates", "unreadable coordinates", message)
    if not -180 <= degrees <= 180:
        message = "expected a longitude from -180 (west) to 180 (east)"
        raise BirthFieldError("invalid_coordinates", "impossible coordinates", message)
    return degrees


def _parse_degrees(text: str, positive: str, negative: str) -> float | None:
    if "e" not in text or not _EAST_INTEGER.fullmatch(text):
        try:
            return float(text.replace(",", "."))
        except ValueError:
            pass
    text = text.translate(_SYMBOL_TRANSLATION).replace("''", '"')
    if match := _ATLAS.fullmatch(text):
        degrees, hemisphere, minutes, seconds = match.groups()
    elif match := _SEXAGESIMAL.fullmatch(text):
        prefix, degrees, minutes, seconds, suffix = match.groups()
        hemisphere = prefix + suffix
    else:
        return None
    if hemisphere not in ("", "+", "-", positive, negative) or (minutes and "." in degrees):
        return None
    if max(float(minutes or 0), float(seconds or 0)) >= 60:
        return None
    magnitude = float(degrees)
    if minutes:
        magnitude = (magnitude * 3600 + float(minutes) * 60 + float(seconds or 0)) / 3600
    return -magnitude if hemisphere in ("-", negative) else magnitude
