"""Infers a column's role in a birth from its header. The cells only choose among the roles that the header allows."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from bernoullinet.births.columns.headers import Header
from bernoullinet.births.fields import dates, markers
from bernoullinet.births.fields.coordinates import parse_latitude, parse_longitude, split_coordinates
from bernoullinet.births.fields.dates import BirthFieldError
from bernoullinet.births.fields.parts import is_base_60, parse_bounded_int
from bernoullinet.births.timezones import zones
from bernoullinet.settings.births import BODIES

CellPredicate = Callable[[str], object]  # takes one normalized, non-empty cell

# A column whose header has one of these words is not part of a birth.
_OTHER_EVENT_WORDS = (
    "death died dod tod deces marriage married wedding divorce burial baptism created updated modified added"
)
_OTHER_CONTEXT_WORDS = "entered submitted registered current present residence home work gauquelin"
NON_BIRTH_WORDS = frozenset([*_OTHER_EVENT_WORDS.split(), *_OTHER_CONTEXT_WORDS.split(), *BODIES])

_ABBREVIATION = re.compile(r"[ecmp][sdw]t|[cew]es?t|wet|mes?z|[bijkh]st|a[ecw][sd]t|nz[sd]t|msk|lmt")
_UTC_OFFSET = re.compile(r"[-+]\d\d:\d\d(?::\d\d)?|[-+][01]\d[034][05]|(?:utc?|gmt) ?[-+].*")


def _make_parse_predicate(parse: Callable[[str], object]) -> Callable[[str], bool]:
    def can_parse(text: str) -> bool:
        try:
            parse(text)
        except BirthFieldError:
            return False
        return True

    return can_parse


def _make_range_predicate(minimum: int, maximum: int) -> CellPredicate:
    return lambda text: parse_bounded_int(text, minimum, maximum) is not None


def _is_month(text: str) -> bool:
    return text.rstrip(".") in dates.MONTH_NUMBERS or parse_bounded_int(text, 1, 12) is not None


def _is_alphabetic(text: str) -> bool:
    return sum(map(str.isalpha, text)) > sum(map(str.isdigit, text))


def _is_zone(text: str) -> bool:
    return bool(_ABBREVIATION.fullmatch(text)) or dates.parse_offset(text) is not None or _is_zone_name(text)


class Role(NamedTuple):
    name: str
    headers: str  # accepted sets of header concepts, separated by |
    accepts: CellPredicate  # a majority of the cells must pass
    header_suffices: bool = False  # the first header assigns the role whatever the cells are; they then fail per row
    requires: tuple[str, ...] = ()  # the role is dropped unless one of these roles is present
    superseded_by: tuple[str, ...] = ()  # the role is dropped if one of these roles is present


_is_zone_name = _make_parse_predicate(zones.parse_zone_name)
is_coordinate_pair = _make_parse_predicate(lambda text: split_coordinates(text, False))
_PAIR_ROLES = ("coordinates", "lat_lon", "lon_lat")
_DATE_ROLES = ("date", "utc", "year")

# A column gets the first role that matches its header and cells.
ROLES = (
    Role("time", "time|hour|time hour|day time|", dates.is_time, header_suffices=True),
    Role("date", "date|date time|time|day|date hour|", dates.is_date, header_suffices=True),
    Role("year", "year|date year", _make_range_predicate(1000, 2999), requires=("day",), superseded_by=("date",)),
    Role("month", "month|date month", _is_month, header_suffices=True, requires=("year",)),
    Role("day", "day|day month|date day|date", _make_range_predicate(1, 31), header_suffices=True, requires=("year",)),
    Role("hour", "hour|time hour", _make_range_predicate(0, 24), requires=_DATE_ROLES, superseded_by=("time",)),
    Role("minute", "minute|time minute", _make_range_predicate(0, 59), requires=("hour",)),
    Role("second", "second|time second", is_base_60, requires=("hour",)),
    Role("am_pm", "ampm|time ampm|hour ampm", markers.AM_PM.__contains__, header_suffices=True, requires=_DATE_ROLES),
    Role("time_known", "time known|hour known", bool, requires=_DATE_ROLES),
    Role("time_unknown", "time unknown|hour unknown", bool, requires=_DATE_ROLES),
    Role("zone", "zone|time zone|zone hour|time zone hour|time zone place|hour|", _is_zone, header_suffices=True),
    Role(
        "zone_minutes", "zone minute|time zone minute", lambda text: is_base_60(text.lstrip("+-")), requires=("zone",)
    ),
    Role("daylight", "daylight|daylight time|daylight hour|daylight zone", bool),
    Role("daylight_minutes", "daylight minute", bool),
    Role("calendar", "calendar", markers.IS_JULIAN.__contains__, header_suffices=True),
    Role("north_south", "latitude side|side", markers.NORTH_SOUTH.get, header_suffices=True, requires=("latitude",)),
    Role("east_west", "longitude side|side", markers.EAST_WEST.get, header_suffices=True, requires=("longitude",)),
    Role("latitude", "latitude|latitude place", _make_parse_predicate(parse_latitude), header_suffices=True),
    Role("longitude", "longitude|longitude place", _make_parse_predicate(parse_longitude), header_suffices=True),
    Role("latitude_minutes", "latitude minute", bool, requires=("latitude",)),
    Role("latitude_seconds", "latitude second", bool, requires=("latitude",)),
    Role("longitude_minutes", "longitude minute", bool, requires=("longitude",)),
    Role("longitude_seconds", "longitude second", bool, requires=("longitude",)),
    Role(
        "lat_lon", "latitude longitude|coordinates latitude longitude", is_coordinate_pair, superseded_by=("latitude",)
    ),
    Role("coordinates", "coordinates|place|place coordinates", is_coordinate_pair, superseded_by=("latitude",)),
    Role("place", "place|place state|place country|place state country|", _is_alphabetic),
    Role("county", "county", _is_alphabetic, requires=("place",)),
    Role("state", "state|state country", _is_alphabetic, requires=("place",)),
    Role("country", "country", _is_alphabetic, requires=("place",)),
    Role("event_date", "event date", dates.is_date, header_suffices=True),
    Role("event_calendar", "event calendar", bool),
)
ROLES_BY_NAME = {role.name: role for role in ROLES}
PLACE_ROLES = ("latitude", "place", *_PAIR_ROLES)
COORDINATE_ROLES = ("latitude", "longitude", *_PAIR_ROLES)
REGION_ROLES = ("county", "state", "country")

_ROLE_CONCEPTS = {role.name: [frozenset(concepts.split()) for concepts in role.headers.split("|")] for role in ROLES}


class RoleMatch(NamedTuple):
    """A candidate role for a column."""

    role: str
    is_partial: bool = False  # a partial match, such as partner_date, assigns no role
    rank: int = 0  # breaks ties between header matches for one role: the higher wins


def is_majority(predicate: CellPredicate, cells: Sequence[str]) -> bool:
    return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)


def match_role(header: Header, cells: Sequence[str]) -> RoleMatch | None:
    """Return a column's best role, if any. `cells` is a sample of its normalized, non-empty cells."""
    if header.extra_words & NON_BIRTH_WORDS:
        return None
    if header.extra_words == {"offset"} and not header.concepts:  # an offset of anything, unless written as +01:00
        return RoleMatch("zone") if is_majority(_UTC_OFFSET.fullmatch, cells) else None
    concepts = header.concepts - {"utc"}
    if header.zone and not concepts and cells and all(map(markers.YES_NO.__contains__, cells)):
        return None  # such as is_utc with 0 and 1, which may be a flag or an offset
    has_keyword = bool(concepts or header.names_birth or header.zone)
    is_partial = bool(header.extra_words) and not header.is_inverted
    candidates = [
        role for role in ROLES if has_keyword and concepts in _ROLE_CONCEPTS[role.name] and _is_compatible(role, header)
    ]
    matches = chain(
        (role for role in candidates if is_majority(role.accepts, cells)),
        (role for role in candidates if not is_partial and _is_named_by(role, concepts, has_cells=bool(cells))),
    )
    if (role := next(matches, None)) is None:
        return None
    name = "lon_lat" if role.name == "lat_lon" and header.longitude_first else role.name
    # "date" next to "birth date" may be an event date, so both have equal rank.
    return RoleMatch(name, is_partial, rank=int(header.names_birth or (name == "date" and "date" in concepts)))


def _is_named_by(role: Role, concepts: frozenset[str], has_cells: bool) -> bool:
    """Return whether a header's `concepts` assign `role` although the cells do not fit it."""
    if role.name == "place":
        return bool(concepts) and not has_cells
    is_canonical = concepts == _ROLE_CONCEPTS[role.name][0] or concepts in ({"time", "zone"}, {"date", "time"})
    return role.header_suffices and (is_canonical or (role.name == "date" and not concepts))


def _is_compatible(role: Role, header: Header) -> bool:
    """A bare "UTC" header may hold offsets but not towns, and a bare "born" header towns but not offsets."""
    if role.name == "zone" and "zone" not in header.concepts:
        return bool(header.zone)
    return not (role.name == "place" and header.zone)
