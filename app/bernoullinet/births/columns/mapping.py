"""Maps a table's columns to birth roles."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from bernoullinet.births.columns.headers import Header, parse_header
from bernoullinet.births.columns.roles import (
    PLACE_ROLES,
    REGION_ROLES,
    ROLES_BY_NAME,
    RoleMatch,
    is_coordinate_pair,
    is_majority,
    match_role,
)
from bernoullinet.births.columns.sample import RowSample
from bernoullinet.births.fields.dates import detect_midnight, parse_offset
from bernoullinet.births.geocoding.towns import is_town
from bernoullinet.errors import InvalidInput, Remedy, quote_value
from bernoullinet.settings.births import Birth, BirthOptions
from bernoullinet.tables.column_types import is_identifier_header
from bernoullinet.tables.table import Table, format_value_list

MAPPABLE_ROLES = tuple(name.removesuffix("_column") for name in BirthOptions.model_fields if name.endswith("_column"))

_DATETIME_ROLES = ("date", "year", "month", "day", "time", "hour", "minute", "second")
_LOCAL_ROLES = (*_DATETIME_ROLES, "am_pm", "zone", "daylight")


@dataclass
class ColumnMapping:
    """The columns of each role. A role with several columns in `roles` is ambiguous."""

    table: Table
    options: BirthOptions
    roles: dict[str, list[int]] = field(default_factory=dict)
    matches: dict[int, RoleMatch] = field(default_factory=dict)  # by column, including columns that got no role
    unreserved: list[int] = field(default_factory=list)  # the columns that no option names

    @cached_property
    def sample(self) -> RowSample:
        return RowSample(self.table)

    @property
    def columns(self) -> set[int]:
        return {column for columns in self.roles.values() for column in columns}

    @property
    def has_date(self) -> bool:
        return "utc" in self.roles or "date" in self.roles or self.roles.keys() >= {"year", "month", "day"}

    @property
    def has_place(self) -> bool:
        return any(role in self.roles for role in PLACE_ROLES[1:]) or self.roles.keys() >= {"latitude", "longitude"}

    @property
    def has_time(self) -> bool:
        has_column = not self.roles.keys().isdisjoint({"utc", "time", "hour"})
        return has_column or not all(map(self.is_date_only, self.roles.get("date", ())))

    def is_date_only(self, column: int) -> bool:
        return not any(":" in text and not detect_midnight(text) for text in self.sample.get_nonempty(column))

    def find_candidates(self, role: str) -> list[int]:
        """Return the unused columns that an error may suggest for `role`. Coordinates need a matching header."""

        def is_valid(text: str) -> bool:
            if role != "place":
                return bool(ROLES_BY_NAME[role].accepts(text))
            return is_coordinate_pair(text) or (len(text) > 3 and is_town(text))

        unused = [i for i in self.unreserved if i not in self.columns and not is_identifier_header(self.table.names[i])]
        if role in ("latitude", "longitude"):
            return [column for column in unused if column in self.matches and self.matches[column].role == role]
        return [column for column in unused if is_majority(is_valid, self.sample.get_nonempty(column)[:9])]

    def get_header(self, column: int) -> Header:
        return parse_header(self.table.names[column])

    def names_birth(self, *roles: str) -> bool:
        """Return whether the header of any column in `roles` names a birth."""
        return any(self.get_header(column).names_birth for role in roles for column in self.roles.get(role, ()))

    def is_explicit(self, role: str) -> bool:
        return bool(getattr(self.options, f"{role}_column", None))

    def build_ignore_remedy(self, column: int) -> Remedy:
        name = self.table.names[column]
        return Remedy(f"Pass over column {quote_value(name)}", {"ignore": [*self.options.ignore, name]})

    def resolve_roles(self) -> dict[str, int]:
        """Return each role's column. Raise if a role has several."""
        role = next((role for role, columns in self.roles.items() if len(columns) > 1), None)
        if role is None:
            return {role: column for role, (column,) in self.roles.items()}
        names, option = [self.table.names[column] for column in self.roles[role]], f"{role}_column"
        message = f"the columns {format_value_list(names)} could each hold the births' {role}"
        if role not in MAPPABLE_ROLES:
            raise InvalidInput(f"{message}; name all but one in `ignore`", code="ambiguous_column", field="ignore")
        remedies = [Remedy(f"Use column {quote_value(name)}", {option: name}) for name in dict.fromkeys(names)]
        raise InvalidInput(f"{message}; set {option}", code="ambiguous_column", field=option, remedies=remedies)

    def build_role_remedy(self, column: int, role: str) -> Remedy:
        name = self.table.names[column]
        return Remedy(f"Use column {quote_value(name)} as the {role}", {f"{role}_column": name})

    def resolve_header_zone(self) -> str:
        """Return the zone in the date and time headers, such as Time (UTC), or "". Raise if it is ambiguous."""
        zones = {role: self.get_header(self.roles[role][0]).zone for role in _DATETIME_ROLES if role in self.roles}
        zone_role = next((role for role, zone in zones.items() if zone), None)
        if zone_role is None:
            return ""
        zone = zones[zone_role]
        is_exact = zone == "lmt" or parse_offset(zone) is not None
        # Next to Time (UTC), an unqualified date column is often local.
        is_consistent = zone != "utc" or len(set(zones.values())) == 1 or self.is_explicit(zone_role)
        if is_exact and is_consistent and "zone" not in self.roles:
            return zone
        zone_option = (self.options.zone or "").strip().lower()
        if zone_option and (zone != "utc" or zone_option == "auto" or parse_offset(zone_option) == 0):
            return ""
        name = self.table.names[self.roles[zone_role][0]]
        example = "UTC" if zone == "utc" else "America/New_York or -05:00"
        raise InvalidInput(
            f"the header {quote_value(name)} names a zone, so the zone of the date and time is ambiguous. If both "
            f"are in the same zone, set `zone`, for example to {example}",
            code="ambiguous_local_time",
            field="zone",
            column=name,
            remedies=[Remedy("Read date and time as Universal Time", {"zone": "UTC"})] if zone == "utc" else [],
        )


def map_columns(table: Table, options: BirthOptions, reserved: Collection[int]) -> ColumnMapping:
    """Map all but the `reserved` columns. Only columns with a recognized header are sampled."""
    mapping = ColumnMapping(table, options)
    if table.metadata.get("format") == "births":
        columns = [(column, name) for column, name in enumerate(table.names) if name in Birth.model_fields]
        mapping.roles = {name: [column] for column, name in columns if column not in reserved}
        return mapping
    explicit = {
        role: table.require_column(name, f"{role}_column")
        for role in MAPPABLE_ROLES
        if (name := getattr(options, f"{role}_column"))
    }
    excluded = {*explicit.values(), *reserved, *map(table.find_column, options.ignore)}
    mapping.unreserved = [column for column in range(len(table.names)) if column not in excluded]
    _assign_roles(mapping)
    for role, column in explicit.items():
        is_pair = role == "place" and is_majority(is_coordinate_pair, mapping.sample.get_nonempty(column))
        mapping.roles["coordinates" if is_pair else role] = [column]
    _assign_reserved_regions(mapping, set(reserved).difference(map(table.find_column, options.ignore)))
    _choose_utc_or_local(mapping)
    _choose_field_or_parts(mapping)
    _choose_place(mapping)
    _drop_unused_roles(mapping)
    return mapping


def _assign_roles(mapping: ColumnMapping) -> None:
    """Assign each role to its matches of the highest rank."""
    headers = {column: mapping.get_header(column) for column in mapping.unreserved}
    cells = {
        column: mapping.sample.get_nonempty(column)
        for column, header in headers.items()
        if header.concepts or header.names_birth or header.zone
    }
    if not cells:
        return
    samples = mapping.sample.extend_per_column([column for column, texts in cells.items() if not texts])
    cells |= {column: sample.get_nonempty(column) for column, sample in samples.items()}
    best_rank: dict[str, int] = {}
    for column, texts in cells.items():
        follows_hour = column - 1 in mapping.roles.get("hour", ())
        is_minute = follows_hour and mapping.table.names[column].casefold() in ("m", "mm")  # otherwise the month
        match = RoleMatch("minute") if is_minute else match_role(headers[column], texts)
        if match is None:
            continue
        role = "utc" if match.role == "date" and headers[column].zone == "utc" else match.role
        mapping.matches[column] = match._replace(role=role)
        if match.is_partial:
            continue
        if match.rank > best_rank.get(role, -1):
            best_rank[role] = match.rank
            mapping.roles[role] = []
        if match.rank == best_rank[role]:
            mapping.roles[role].append(column)


def _assign_reserved_regions(mapping: ColumnMapping, reserved: set[int]) -> None:
    """Use a state or country column for geocoding even if it is also the label or the group."""
    for column in reserved if "place" in mapping.roles else ():
        match = match_role(mapping.get_header(column), mapping.sample.get_nonempty(column))
        if match and not match.is_partial and match.role in REGION_ROLES:
            mapping.roles.setdefault(match.role, [column])


def _choose_utc_or_local(mapping: ColumnMapping) -> None:
    """Choose between UTC and local columns, and combine a UTC timestamp that spans several columns."""
    roles = mapping.roles
    utc_roles = {
        role: utc_columns
        for role in _DATETIME_ROLES
        if (utc_columns := [column for column in roles.get(role, ()) if mapping.get_header(column).zone == "utc"])
    }
    is_local_explicit = mapping.is_explicit("date") and not mapping.is_explicit("utc")
    if is_local_explicit or "utc" not in roles:
        roles.pop("utc", None)
        local_times = [column for column in roles.get("time", ()) if column not in utc_roles.get("time", ())]
        if local_times and not (is_local_explicit and "date" in utc_roles):
            roles["time"] = local_times
    elif utc_roles.keys() & {"time", "hour"} or (mapping.is_explicit("time") and "date" not in roles):
        time_roles = utc_roles or {"time": roles["time"]}
        _drop_roles(mapping, [role for role in _LOCAL_ROLES if role != "am_pm" or "date" in roles])
        roles |= {"date": roles.pop("utc"), **time_roles}
    elif "date" not in roles and "time" in roles and mapping.is_date_only(roles["utc"][0]):
        roles["date"] = roles.pop("utc")
    elif not _checks_local_time(mapping):
        has_local_time = "date" in roles or "time" in roles
        _drop_roles(mapping, [role for role in _LOCAL_ROLES if role != "am_pm" or has_local_time])


def _checks_local_time(mapping: ColumnMapping) -> bool:
    """Return whether the local columns are read beside the UTC column, which they must then agree with.

    Otherwise UTC is used alone, since a row in which a file's own UTC column is empty has an unreliable zone.
    """
    if mapping.is_explicit("date") or mapping.is_explicit("utc"):
        return mapping.is_explicit("date")
    if mapping.names_birth("date", "day") and not mapping.names_birth("utc"):  # such as a form's submission time
        return True
    return "date" in mapping.roles and mapping.table.find_column("utc") is not None


def _choose_field_or_parts(mapping: ColumnMapping) -> None:
    """Prefer a complete date or time column to its parts, unless only the parts' headers name a birth."""
    roles = mapping.roles
    for role, parts in (("date", ("year", "month", "day")), ("time", ("hour",))):
        has_both = roles.keys() >= {role, *parts} and not mapping.is_explicit(role)
        if has_both and mapping.names_birth(parts[0]) and not mapping.names_birth(role):
            del roles[role]
    if "hour" in roles and "date" in roles and not mapping.is_date_only(roles["date"][0]):
        del roles["hour"]


def _choose_place(mapping: ColumnMapping) -> None:
    """Prefer coordinates to a town, unless `place_column` is set or no sampled row has both."""
    roles = mapping.roles
    if mapping.names_birth("coordinates", "lat_lon", "lon_lat") and not mapping.names_birth("latitude"):
        _drop_roles(mapping, ["latitude", "longitude"])
    unread = [
        match for column, match in mapping.matches.items() if match.role == "place" and column not in mapping.columns
    ]
    if any(not match.is_partial or mapping.names_birth("place") for match in unread):
        # With both birthplace and city columns, an unqualified country could belong to either.
        _drop_roles(mapping, [role for role in REGION_ROLES if not mapping.names_birth(role)])
    coordinates = [roles[role][0] for role in PLACE_ROLES if role in roles and role != "place"]
    if not coordinates or "place" not in roles or mapping.is_explicit("place"):
        return
    pairs = zip(mapping.sample.get_cells(coordinates[0]), mapping.sample.get_cells(roles["place"][0]), strict=True)
    if len(roles["place"]) > 1 or any(coordinate and town for coordinate, town in pairs):
        del roles["place"]


def _drop_unused_roles(mapping: ColumnMapping) -> None:
    for name in [*ROLES_BY_NAME, "lon_lat"]:
        role = ROLES_BY_NAME.get(name, ROLES_BY_NAME["lat_lon"])
        is_superseded = any(other in mapping.roles for other in role.superseded_by)
        if is_superseded or (role.requires and not any(other in mapping.roles for other in role.requires)):
            mapping.roles.pop(name, None)


def _drop_roles(mapping: ColumnMapping, roles: Collection[str]) -> None:
    for role in roles:
        mapping.roles.pop(role, None)
