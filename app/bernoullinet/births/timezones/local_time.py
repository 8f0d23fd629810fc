"""Resolves a birth's UTC offset, in seconds east of Greenwich, and cross-checks its zone, DST flag and place."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from bernoullinet.births.fields.coordinates import CoordinateError, find_coordinate_error
from bernoullinet.births.fields.dates import DAY_SECONDS, BirthFieldError, format_offset, parse_offset
from bernoullinet.births.timezones import zones
from bernoullinet.births.timezones.regional_time import find_zone_override
from bernoullinet.births.timezones.zones import compute_lmt_offset, find_land_zones, load_zone
from bernoullinet.reports.doubtful_times import CAUSE_TEXTS

HOUR_SECONDS = 3600
ZONE_MISMATCH = "the zone contradicts the place"
OFFSHORE_WARNING = CAUSE_TEXTS["coordinates_at_sea"]
ZONE_WARNING = CAUSE_TEXTS["zone_differs_from_place"]

_ZONE_ADVICE = (
    "Correct the zone or the place. If the time was recorded in another zone, put the offset in the time, as in "
    "20:25+06:00, or in the column name, as in time (UTC+6)"
)

ResolvedOffset = tuple[float, str | None]  # the seconds, and why they are uncertain: one of CAUSE_TEXTS, or None


class LocalTime(NamedTuple):
    """A wall-clock time and its coordinates."""

    seconds: float  # since 1970
    latitude: float
    longitude: float

    @property
    def zones(self) -> tuple[str, ...]:
        return find_land_zones(self.latitude, self.longitude)

    @property
    def tolerance(self) -> float:
        """A record may differ from the tz database by DST, and before 1970 by one zone as well."""
        return HOUR_SECONDS if self.seconds >= 0 else 2 * HOUR_SECONDS

    def list_offsets(self) -> list[float]:
        """Return the offsets in use at the coordinates within a day of the time. Empty offshore."""
        local_zones = map(load_zone, self.zones)
        return [offset for zone in local_zones for offset in zone.get_adjacent_offsets(self.seconds, self.longitude)]

    def measure_error(self, offset: float) -> float:
        """Return the distance from `offset` to the nearest of the place's offsets, or infinity offshore."""
        return min((abs(offset - candidate) for candidate in self.list_offsets()), default=float("inf"))

    def find_coordinate_error(self, is_correct: Callable[["LocalTime"], bool]) -> CoordinateError | None:
        return find_coordinate_error(*self[1:], lambda *corrected: is_correct(LocalTime(self.seconds, *corrected)))


def find_stable_offset(local_seconds: float, latitude: float, longitude: float, zone: str) -> float | None:
    """Fast path: return the offset if the place has one zone, no nearby transition and no conflict, else None."""
    names = find_land_zones(latitude, longitude)
    if len(names) != 1 or find_zone_override(names[0], local_seconds, latitude, longitude):
        return None
    offset = load_zone(names[0]).get_stable_offset(local_seconds)
    return offset if not zone or zone == names[0].lower() or parse_offset(zone) == offset else None


def resolve_offset(local: LocalTime, zone: str, dst_seconds: int | None) -> ResolvedOffset:
    """`zone` is lower-case text or "". `dst_seconds` is the value of the DST column, if any."""
    if not zone:
        if not local.zones:
            message = (
                f"latitude {local.latitude:g}, longitude {local.longitude:g} is in no country's time zone. Check the "
                "coordinates (east and north are positive), or set the zone"
            )
            raise BirthFieldError("invalid_coordinates", "no zone at the coordinates", message, "longitude")
        return _resolve_by_rules(local, local.zones, dst_seconds)
    if zone == "lmt":
        return compute_lmt_offset(local.longitude) + (dst_seconds or 0), None
    fixed_offset = parse_offset(zone)
    if fixed_offset is None:
        return _resolve_named_zone(local, zones.parse_zone_name(zone), dst_seconds)
    if dst_seconds:
        return _resolve_dst_offset(local, fixed_offset, dst_seconds), None
    return fixed_offset, _check_offset(local, fixed_offset) if fixed_offset else None  # UTC is valid at any place


def _resolve_by_rules(local: LocalTime, names: tuple[str, ...], dst_seconds: int | None) -> ResolvedOffset:
    override = find_zone_override(names[0], *local) if names[0] in local.zones else None
    if override and override.zone and override.is_certain:
        names = (override.zone,)
    warning = override.cause if override and not override.zone else None
    candidates = {
        offset: name for name in names for offset in load_zone(name).list_valid_offsets(local.seconds, local.longitude)
    }
    if override and override.zone and not override.is_certain:
        override_offset = load_zone(override.zone).get_offset(local.seconds, local.longitude)
        if override_offset not in candidates:
            advice = _format_offset_advice([*candidates, override_offset])
            message = f"{override.cause}, so the UTC offset is ambiguous. {advice}"
            raise BirthFieldError("ambiguous_local_time", "local time in doubt", message)
    if dst_seconds is not None:
        candidates = _filter_by_dst(local, candidates, dst_seconds, trust_flag=warning is not None)
    if len(candidates) == 1:
        return next(iter(candidates)), warning
    advice = _format_offset_advice(list(candidates))
    if len(names) > 1:
        message = f"the coordinates are in both {' and '.join(names)}. {advice}"
        raise BirthFieldError("ambiguous_local_time", "several zones at the coordinates", message)
    message = f"this local time occurred twice in {names[0]}, at a backward offset transition. {advice}"
    raise BirthFieldError("ambiguous_local_time", "repeated local time", message)


def _format_offset_advice(offsets: list[float]) -> str:
    return f"Set the zone to {' or '.join(map(format_offset, offsets))}"


def _filter_by_dst(
    local: LocalTime, candidates: dict[float, str], dst_seconds: int, trust_flag: bool
) -> dict[float, str]:
    """Return the `candidates` that agree with the DST flag. With `trust_flag`, the flag overrides the zone's rules."""
    dst_by_offset = {
        offset: load_zone(name).get_dst_seconds(local.seconds - offset) for offset, name in candidates.items()
    }
    matches = {offset: name for offset, name in candidates.items() if bool(dst_by_offset[offset]) == bool(dst_seconds)}
    if matches:
        return matches
    if trust_flag:
        return {offset - dst_by_offset[offset] + dst_seconds: name for offset, name in candidates.items()}
    matches = {
        offset: name for offset, name in candidates.items() if load_zone(name).may_be_dst(local.seconds - offset)
    }
    if dst_seconds and matches:
        return matches
    offset, name = next(iter(candidates.items()))
    regime = "daylight saving" if dst_by_offset[offset] else "standard"
    message = f"{name} was on {regime} time ({format_offset(offset)}) at that date. Correct or clear the cell"
    raise BirthFieldError("inconsistent_birth", "the daylight flag contradicts the place", message, "daylight")


def _resolve_dst_offset(local: LocalTime, fixed_offset: int, dst_seconds: int) -> float:
    """Sources differ on whether an offset next to a DST flag includes DST. Decide from the place's offsets."""
    if fixed_offset + dst_seconds in local.list_offsets():
        return fixed_offset + dst_seconds
    timestamp = local.seconds - fixed_offset
    for name in local.zones:
        zone = load_zone(name)
        if zone.get_offset(timestamp, local.longitude) == fixed_offset and zone.get_dst_seconds(timestamp):
            return fixed_offset
        if fixed_offset in local.list_offsets() and find_zone_override(name, *local):
            return fixed_offset + dst_seconds
        if zone.get_offset(timestamp, local.longitude) == fixed_offset and zone.may_be_dst(timestamp):
            return fixed_offset
    _check_offset(local, fixed_offset)
    advice = "Clear this cell, and give the total offset"
    message = f"the offset {format_offset(fixed_offset)} may or may not include DST. {advice}"
    raise BirthFieldError("ambiguous_local_time", "daylight saving in doubt", message, "daylight")


def _check_offset(local: LocalTime, fixed_offset: int) -> str | None:
    """Raise if the offset is impossible at the place. Return a warning if it is only plausible, else None."""
    offset_error = local.measure_error(fixed_offset)
    if offset_error == 0:
        return None
    solar_difference = fixed_offset - compute_lmt_offset(local.longitude)
    wrapped_difference = (solar_difference + DAY_SECONDS / 2) % DAY_SECONDS - DAY_SECONDS / 2
    if not local.zones and abs(wrapped_difference) <= 2.5 * HOUR_SECONDS:
        return OFFSHORE_WARNING
    negation_matches = offset_error > HOUR_SECONDS and local.measure_error(-fixed_offset) <= HOUR_SECONDS
    if not negation_matches and (offset_error <= local.tolerance or abs(solar_difference) <= HOUR_SECONDS / 2):
        return ZONE_WARNING if local.seconds >= 0 else None
    suspect = local.find_coordinate_error(lambda corrected: corrected.measure_error(fixed_offset) <= HOUR_SECONDS)
    if negation_matches and not (suspect and fixed_offset < 0):  # a minus sign is more often omitted than added
        negation = format_offset(-fixed_offset)
        advice = f"The offset's sign is probably wrong: east of Greenwich is positive, so write {negation}"
        advice += ", unless a coordinate's sign is wrong" if suspect else ""
        _raise_zone_mismatch(local, format_offset(fixed_offset), None, advice)
    _raise_zone_mismatch(local, format_offset(fixed_offset), suspect)


def _resolve_named_zone(local: LocalTime, name: str, dst_seconds: int | None) -> ResolvedOffset:
    offset, _ = resolved = _resolve_by_rules(local, (name,), dst_seconds)
    if name in local.zones:
        return resolved
    if name.startswith("Etc/") or name in ("UCT", "Universal", "Zulu", "Greenwich"):  # fixed offsets
        return resolve_offset(local, format_offset(offset), None)
    suspect = local.find_coordinate_error(lambda corrected: name in corrected.zones)
    offset_error = local.measure_error(offset)
    if not suspect and offset_error == 0:
        place_zone = local.zones[0]
        return (
            _resolve_by_rules(local, (place_zone,), dst_seconds) if find_zone_override(place_zone, *local) else resolved
        )
    if not suspect and local.seconds < 0 and offset_error <= local.tolerance:
        return offset, ZONE_WARNING  # the place may have been in that zone then
    suspect = suspect or local.find_coordinate_error(lambda corrected: corrected.measure_error(offset) == 0)
    if not suspect and not local.zones:
        return offset, _check_offset(local, round(offset))
    _raise_zone_mismatch(local, name, suspect)


def _raise_zone_mismatch(
    local: LocalTime, zone: str, suspect: CoordinateError | None, advice: str = _ZONE_ADVICE
) -> NoReturn:
    field, advice = (suspect.field, suspect.advice) if suspect else ("zone", advice)
    location = "offshore"
    if local.zones:
        location = f"in {local.zones[0]} ({format_offset(local.list_offsets()[0])} at that date)"
    coordinates = f"latitude {local.latitude:g}, longitude {local.longitude:g}"
    message = f"the zone {zone} contradicts {coordinates}, which is {location}"
    raise BirthFieldError("inconsistent_birth", ZONE_MISMATCH, f"{message}. {advice}", field)
