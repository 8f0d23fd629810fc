"""Time zone rules and boundaries, independent of the host's tz database."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import orjson
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import DAY_SECONDS, BirthFieldError, format_offset

WEEK_SECONDS = 7 * DAY_SECONDS
MAX_CACHED_WEEKS = 8000  # per zone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ZERO_DELTA = timedelta()
_ABBREVIATIONS = {"CET", "EET", "EST", "HST", "MET", "MST", "WET"}  # rejected: tzdata links each to one city's rules
_ALIASES = {  # tzdata links these to a neighbour, as it does their current names
    "Africa/Asmera": "Africa/Asmara",
    "Africa/Timbuktu": "Africa/Bamako",
    "America/Coral_Harbour": "America/Atikokan",
    "America/Virgin": "America/St_Thomas",
    "Arctic/Longyearbyen": "Europe/Oslo",
    "Atlantic/Jan_Mayen": "Europe/Oslo",
    "Iceland": "Atlantic/Reykjavik",
    "Pacific/Ponape": "Pacific/Pohnpei",
    "Pacific/Truk": "Pacific/Chuuk",
    "Pacific/Yap": "Pacific/Chuuk",
}


@cache
def _load_zone_names() -> dict[str, str]:
    names = files("tzdata").joinpath("zones").read_text("utf-8").split()
    return {name.lower(): _ALIASES.get(name, name) for name in names if name not in _ABBREVIATIONS}


@cache
def _load_early_zones() -> dict[str, Any]:
    """Load the pre-1970 `backzone` rules (scripts/early_zones.py) of zones that tzdata links to a neighbour."""
    return orjson.loads(files(__package__).joinpath("early_zones.json").read_bytes())


@cache
def load_zone_countries() -> dict[str, str]:
    """Return the country code of each zone name."""
    lines = files("tzdata").joinpath("zoneinfo/zone.tab").read_text("utf-8").splitlines()
    rows = (line.split("\t") for line in lines if not line.startswith("#"))
    return {name: country for country, _, name, *_ in rows}


class TimeZone:
    def __init__(self, name: str) -> None:
        with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
            self._rules = ZoneInfo.from_file(file)
        self._early_rules = _load_early_zones()["zones"].get(name)
        self._get_week_offset = lru_cache(MAX_CACHED_WEEKS)(self._compute_week_offset)

    def get_stable_offset(self, local_seconds: float) -> float | None:
        """Return the offset if it is constant over the week ± 1 day and is not local mean time (LMT), else None."""
        return self._get_week_offset(int(local_seconds // WEEK_SECONDS))

    def _compute_week_offset(self, week: int) -> float | None:
        # The two longitudes differ, so that LMT yields unequal offsets.
        start_offset = self.get_offset(week * WEEK_SECONDS - DAY_SECONDS, 0)
        return start_offset if start_offset == self.get_offset((week + 1) * WEEK_SECONDS + DAY_SECONDS, 1) else None

    def get_offset(self, timestamp: float, longitude: float) -> float:
        """Return the offset at `timestamp` (UT seconds since 1970). Before standard time, it is the longitude's LMT."""
        if self._early_rules and timestamp < 0:
            offset, is_lmt = self._early_rules["offsets"][bisect_right(self._early_rules["changes"], timestamp)]
        else:
            local_time = (_EPOCH + timedelta(0, timestamp)).astimezone(self._rules)
            offset = (local_time.utcoffset() or _ZERO_DELTA).total_seconds()
            is_lmt = local_time.tzname() == "LMT"
        if not is_lmt:
            return offset
        lmt_offset = compute_lmt_offset(longitude)
        day_shift = round((offset - lmt_offset) / DAY_SECONDS)  # Alaska and the Philippines have crossed the date line
        return lmt_offset + DAY_SECONDS * day_shift

    def get_adjacent_offsets(self, local_seconds: float, longitude: float) -> tuple[float, float]:
        before = self.get_offset(local_seconds - DAY_SECONDS, longitude)
        return before, self.get_offset(local_seconds + DAY_SECONDS, longitude)

    def get_dst_seconds(self, timestamp: float) -> float:
        """Return the daylight saving part of the offset at `timestamp`."""
        if self._early_rules and timestamp < 0:
            offsets = (self.get_offset(timestamp + days * DAY_SECONDS, 0) for days in (-240, -120, 0, 120, 240))
            return self.get_offset(timestamp, 0) - min(offsets)
        dst = (_EPOCH + timedelta(seconds=timestamp)).astimezone(self._rules).dst()
        return max((dst or _ZERO_DELTA).total_seconds(), 0)

    def may_be_dst(self, timestamp: float) -> bool:
        """Return whether a record may call the offset at `timestamp` daylight saving time.

        The tz database does not, where it has negative DST (Dublin), or DST that lasted for years (Oslo in 1941).
        """
        if self.get_dst_seconds(timestamp):
            return True
        offset = self.get_offset(timestamp, 0)
        nearby = (self.get_offset(timestamp + weeks * WEEK_SECONDS, 0) for weeks in range(-104, 105, 3))
        return any(offset - other == 3600 for other in nearby)

    def list_valid_offsets(self, local_seconds: float, longitude: float) -> list[float]:
        """Return the offsets valid at a local time: two in a backward transition. Raise in a forward one."""
        before, after = self.get_adjacent_offsets(local_seconds, longitude)
        if before == after:
            return [before]
        offsets = [offset for offset in (before, after) if self.get_offset(local_seconds - offset, longitude) == offset]
        if not offsets:
            message = (
                f"this local time does not exist: the offset changed from {format_offset(before)} to "
                f"{format_offset(after)}, as for daylight saving. Check the time, or set the zone to one of those "
                "offsets"
            )
            raise BirthFieldError("invalid_time", "skipped local time", message)
        return offsets


load_zone = cache(TimeZone)


def compute_lmt_offset(longitude: float) -> float:
    return longitude * 240


@lru_cache(maxsize=2**13)
def find_land_zones(latitude: float, longitude: float) -> tuple[str, ...]:
    """Return the zone names at the coordinates: none offshore, and several where zones overlap or are disputed."""
    import tzfpy  # loads the zone boundaries

    return _filter_land_zones(tuple(tzfpy.get_tzs(longitude, latitude)))


@cache
def _filter_land_zones(zone_names: tuple[str, ...]) -> tuple[str, ...]:
    names = [_load_zone_names().get(name.lower()) for name in zone_names]
    return tuple(name for name in names if name and not name.startswith("Etc/"))


def find_zone_names(births: NDArray[np.float64]) -> list[str]:
    """Return the IANA zone name at each birth's coordinates. Offshore, it is a name such as Etc/GMT+1."""
    import tzfpy

    return list(map(tzfpy.get_tz, births[:, 2].tolist(), births[:, 1].tolist()))


def count_offshore_births(births: NDArray[np.float64]) -> int:
    """Return the number of births outside every country and its coastal waters."""
    return list(map(find_land_zones, births[:, 1].tolist(), births[:, 2].tolist())).count(())


@lru_cache(maxsize=1024)
def parse_zone_name(text: str) -> str:
    """Return the IANA name for lower-case `text`."""
    if name := _load_zone_names().get(text.replace(" ", "_")):
        return name
    message = "expected an IANA name such as Europe/Paris, an offset such as +01:00, or LMT"
    raise BirthFieldError("invalid_time_zone", "unknown zone", message, "zone")
