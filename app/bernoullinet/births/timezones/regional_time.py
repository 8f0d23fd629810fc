"""Regional overrides of the tz database, which before 1970 is accurate only for each zone's main city."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bernoullinet.births.timezones.zones import load_zone_countries
from bernoullinet.reports.doubtful_times import CAUSE_TEXTS

# Approximate historical borders, as longitude by latitude (WEST) or latitude by longitude (NORTH). The tz database's
# notes on France list the towns on the 1940 demarcation line.
_ALSACE_WEST = {
    47.45: 7.13, 47.6: 7.03, 47.75: 7.0, 47.82: 6.85, 48.0: 6.95, 48.15: 7.08, 48.3: 7.15, 48.5: 7.12, 48.6: 6.9,
    48.7: 6.6, 48.8: 6.4, 48.9: 6.25, 48.97: 6.05, 49.1: 5.98, 49.5: 5.92,
}  # fmt: skip
_UNOCCUPIED_WEST = {43.15: -1.25, 43.5: -0.77, 43.9: -0.5, 44.55: -0.25, 45.0: 0.15, 45.7: 0.4, 46.6: 0.6, 47.3: 1.0}
_UNOCCUPIED_NORTH = {
    1.0: 47.3, 2.1: 47.2, 3.0: 46.85, 3.3: 46.56, 4.0: 46.5, 4.85: 46.78, 5.5: 47.03, 5.8: 46.9, 6.0: 46.53,
}  # fmt: skip
_BORDER_MARGIN = 0.12  # degrees; within this distance of a border, the side is unknown


class ZoneOverride(NamedTuple):
    """A region and period in which local time differed from the zone's rules."""

    country: str  # present-day country code
    start: str
    end: str
    area: Callable[[float, float], bool] | None  # takes a latitude and a longitude; None is the whole country
    cause: str
    zone: str | None = None  # the zone that applied or may have applied; None only produces a warning
    is_certain: bool = False  # True applies `zone`; False requires an explicit offset where the two zones differ


def _interpolate_border(border: dict[float, float], coordinate: float) -> float:
    return float(np.interp(coordinate, list(border), list(border.values())))


def _is_in_alsace(latitude: float, longitude: float, margin: float = _BORDER_MARGIN) -> bool:
    return latitude > 47.4 and longitude > _interpolate_border(_ALSACE_WEST, latitude) + margin


def _is_in_unoccupied_france(latitude: float, longitude: float, margin: float = _BORDER_MARGIN) -> bool:
    if 46.1 < latitude < 46.5 and 5.85 < longitude < 6.15:
        return margin < 0  # the line curved around Gex, so this whole box is within the margin
    is_south = latitude < _interpolate_border(_UNOCCUPIED_NORTH, longitude) - margin
    return is_south and longitude > _interpolate_border(_UNOCCUPIED_WEST, latitude) + margin


_NEAR_ALSACE = partial(_is_in_alsace, margin=-_BORDER_MARGIN)
_NEAR_UNOCCUPIED_FRANCE = partial(_is_in_unoccupied_france, margin=-_BORDER_MARGIN)
_ALSACE = "Alsace-Lorraine kept German time until 1918"
_FRONT = CAUSE_TEXTS["western_front_1914_to_1918"]
_INVASION = CAUSE_TEXTS["invasion_of_1940"]
_VICHY = "unoccupied France kept its own time from 1940 to 1942"
_POLAND = CAUSE_TEXTS["poland_before_1946"]
_UKRAINE = CAUSE_TEXTS["ukraine_before_1945"]

# The first match applies. Monaco used the time of unoccupied France. The periods for Belgium, Poland and Ukraine
# span the tz database's transitions for Brussels, Warsaw and (in `backzone`) Uzhhorod.
ZONE_OVERRIDES = (
    ZoneOverride("FR", "1891-03-15", "1892-04-01", _is_in_alsace, _ALSACE, "Europe/Berlin", is_certain=True),
    ZoneOverride("FR", "1893-04-02", "1918-11-11", _is_in_alsace, _ALSACE, "Europe/Berlin", is_certain=True),
    ZoneOverride("FR", "1891-03-15", "1919-01-01", _NEAR_ALSACE, _ALSACE, "Etc/GMT-1"),
    ZoneOverride("FR", "1914-08-04", "1918-11-11", lambda lat, lon: lat > 49.3 and lon > 2.7, _FRONT),
    ZoneOverride("FR", "1940-06-14", "1942-03-10", _is_in_unoccupied_france, _VICHY, "Europe/Monaco", is_certain=True),
    ZoneOverride("FR", "1940-06-14", "1942-03-10", _NEAR_UNOCCUPIED_FRANCE, _VICHY, "Europe/Monaco"),
    ZoneOverride("FR", "1940-05-10", "1940-07-01", None, _INVASION),
    ZoneOverride("BE", "1914-08-04", "1918-11-12", None, _FRONT),
    ZoneOverride("BE", "1940-05-10", "1940-06-01", None, _INVASION),
    ZoneOverride("PL", "1880-01-01", "1922-06-01", lambda _, lon: lon < 17.7, _POLAND, "Europe/Berlin"),
    ZoneOverride("PL", "1880-01-01", "1946-01-01", None, _POLAND),
    ZoneOverride("UA", "1880-01-01", "1945-06-30", lambda _, lon: lon < 26, _UKRAINE, "Europe/Vienna"),
    ZoneOverride("UA", "1880-01-01", "1945-06-30", None, _UKRAINE),
    ZoneOverride("US", "1883-11-18", "1967-04-01", None, CAUSE_TEXTS["united_states_before_1967"]),
    ZoneOverride("CA", "1883-11-18", "1970-01-01", None, CAUSE_TEXTS["canada_before_1970"]),
)


def find_zone_override(zone_name: str, local_seconds: float, latitude: float, longitude: float) -> ZoneOverride | None:
    """`local_seconds` is wall-clock time since 1970."""
    for start, end, override in _list_overrides(zone_name) if local_seconds < 0 else ():
        if start <= local_seconds < end and (not override.area or override.area(latitude, longitude)):
            return override
    return None


@cache
def _list_overrides(zone_name: str) -> list[tuple[int, int, ZoneOverride]]:
    """Return the overrides of the zone's country, each after its start and end in seconds since 1970."""
    overrides = [override for override in ZONE_OVERRIDES if override.country == load_zone_countries().get(zone_name)]
    periods = np.array([(override.start, override.end) for override in overrides], "datetime64[s]").astype(int).tolist()
    return [(start, end, override) for (start, end), override in zip(periods, overrides, strict=True)]
