"""Parses columns or JSON records into a births array: [N x 4] of Julian day (UT), latitude, longitude, event day."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from math import nan
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from bernoullinet.births.date_profile import DateFormatProfile
from bernoullinet.births.fields import dates
from bernoullinet.births.fields.cells import BirthRowError, Columns, format_cell_error, normalize_cell, normalize_cells
from bernoullinet.births.fields.dates import BirthFieldError
from bernoullinet.births.fields.parts import join_parts
from bernoullinet.births.geocoding.gazetteer import Town
from bernoullinet.births.geocoding.towns import TOWN_CACHE_SIZE
from bernoullinet.births.row_parser import BirthCells, BirthParser
from bernoullinet.births.timezones import zones
from bernoullinet.births.validation import build_births_error
from bernoullinet.errors import ErrorCode, InvalidInput, quote_value
from bernoullinet.settings.births import Birth, BirthTimes, HouseSystem, LocalTimeOptions, Recipe

BIRTH_FIELDS = tuple(Birth.model_fields)
MIN_FAST_PATH_ROWS = 16  # below this, the row-by-row parser is faster

_CONTAINER_TYPES = frozenset({list, dict})
_DEFAULT_OPTIONS = LocalTimeOptions()


class ParsedBirths(NamedTuple):
    births: NDArray[np.float64]  # [N x 4]; all NaN in an invalid row
    faults: list[BirthRowError]


class BirthAnnotations:
    """The geocoded towns and time warnings of the valid births, by zero-based row."""

    def __init__(self) -> None:
        self.towns: dict[int, Town] = {}
        self.warnings: dict[int, str] = {}

    def serialize_row(self, row: int) -> bytes:
        """Return the JSON members to append to a row's chart."""
        return _serialize_annotations(self.towns.get(row), self.warnings.get(row))


@lru_cache(maxsize=TOWN_CACHE_SIZE)
def _serialize_annotations(town: Town | None, warning: str | None) -> bytes:
    place = b',"place":' + orjson.dumps(town.to_json()) if town else b""
    return place + (b',"doubt":' + orjson.dumps(format_time_warning(warning)) if warning else b"")


def format_time_warning(warning: str) -> str:
    return f"The UTC offset is uncertain: {warning}. Check the place, and set the zone to the birth record's offset."


def parse_births(
    columns: Columns,
    options: LocalTimeOptions = _DEFAULT_OPTIONS,
    *,
    houses: HouseSystem = "regiomontanus",
    events: bool | None = None,
    birth_times: BirthTimes = "known",
    date_profile: DateFormatProfile | None = None,
    annotations: BirthAnnotations | None = None,
    header_offset: int | None = None,
) -> ParsedBirths:
    """Parse `columns`, keyed by field or role, into an [N x 4] array and a list of row errors.

    `events`: event_date is required (True), optional (None) or ignored (False); without one the event day is NaN.
    `date_profile` covers the whole table if `columns` is one batch; without it, an ambiguous date order raises
    InvalidInput. `annotations` is filled in; without it, uncertain times emit a warning. `header_offset` is a UTC
    offset in seconds for the times that have none.
    """
    row_count = len(next(iter(columns.values())))
    if events is False:
        columns = {role: cells for role, cells in columns.items() if role != "event_date"}
    if date_profile is None:
        date_profile = DateFormatProfile()
        date_profile.add_rows(columns, range(row_count))
        if not options.date_order and (row_error := date_profile.find_order_error()):
            raise build_births_error(row_error)
    joined = join_parts({role: normalize_cells(cells) for role, cells in columns.items()}, row_count)
    parser = BirthParser(
        fields=joined.fields,
        date_orders=date_profile.resolve_orders(options.date_order),
        date_only_fields=date_profile.date_only_fields,
        zone=_parse_zone_option(options),
        calendar=options.calendar,
        houses=houses,
        events=events,
        uses_times=birth_times == "known",
        header_offset=header_offset,
    )
    if row_count >= MIN_FAST_PATH_ROWS and (births := parser.try_fast_path(joined.fields)) is not None:
        return ParsedBirths(births, [])
    collected = BirthAnnotations() if annotations is None else annotations
    rows = []
    row_errors = []
    empty_column = [""] * row_count
    texts = [joined.fields.get(name, empty_column) for name in BirthCells._fields]
    for row, cells in enumerate(map(BirthCells._make, zip(*texts, strict=True))):
        try:
            if row in joined.errors:
                raise joined.errors[row]
            rows.append(parser.parse_row(cells))
        except BirthFieldError as error:
            rows.append((nan, nan, nan, nan))
            role = error.field or parser.current_field
            row_errors.append(_build_row_error(row, error, joined.error_roles.get(role, role), columns, options))
            continue
        if parser.town:
            collected.towns[row] = parser.town
        if parser.warning:
            collected.warnings[row] = parser.warning
    if annotations is None and collected.warnings:
        row, warning = next(iter(collected.warnings.items()))
        message = f"{len(collected.warnings):,} of the births, first row {row + 1}: {format_time_warning(warning)}"
        warnings.warn(message, stacklevel=2)
    return ParsedBirths(np.array(rows, dtype=np.float64).reshape(-1, 4), row_errors)


def _build_row_error(
    row: int, error: BirthFieldError, role: str, columns: Columns, options: LocalTimeOptions
) -> BirthRowError:
    if role in ("latitude", "longitude") and "place" in columns and not (role in columns and columns[role][row]):
        role = role if error.reason == "no coordinates" else "place"
    cell = columns[role][row] if role in columns else None
    if role == "zone" and not cell:
        cell = options.zone
    return BirthRowError(row, error.reason, role, format_cell_error(str(error), cell), error.code)


def read_records(
    records: object,
    recipe: Recipe | None = None,
    options: LocalTimeOptions = _DEFAULT_OPTIONS,
    houses: HouseSystem = "regiomontanus",
    annotations: BirthAnnotations | None = None,
    extra_fields: Sequence[str] = ("id",),
) -> NDArray[np.float64]:
    """Parse a list of dicts into an [N x 4] array for `recipe` or `houses`. Raise InvalidInput if any is invalid."""
    columns = transpose_records(records, extra_fields)
    result = parse_births(
        {field: cells for field, cells in columns.items() if field in BIRTH_FIELDS},
        options,
        houses=recipe.houses if recipe else houses,
        events=recipe.name == "event" if recipe else None,
        birth_times=recipe.birth_times if recipe else "known",
        annotations=annotations,
    )
    if result.faults:
        raise build_births_error(*result.faults)
    return result.births


def transpose_records(records: object, extra_fields: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Return the values of each field that `records` use. `extra_fields` are allowed beside a birth's own."""
    if not isinstance(records, list | tuple) or not records:
        message = f"births: expected a list of one or more births, found {quote_value(records)}"
        code: ErrorCode = "no_rows" if isinstance(records, list | tuple) else "wrong_type"
        raise InvalidInput(message, code=code, field="births")
    allowed_fields = dict.fromkeys([*BIRTH_FIELDS, *extra_fields])
    seen_fields: set[str] = set()
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            message = f"births, row {row + 1}: expected an object with a time and a place, found {quote_value(record)}"
            raise InvalidInput(message, code="wrong_type", field="births", row=row + 1)
        if not seen_fields.issuperset(record):
            if unknown_keys := [key for key in record if key not in allowed_fields]:
                location = f"births, row {row + 1}, {quote_value(unknown_keys[0])}"
                message = f"{location}: unknown field; expected one of {', '.join(allowed_fields)}"
                column = str(unknown_keys[0])
                raise InvalidInput(message, code="unknown_field", field="births", row=row + 1, column=column)
            seen_fields.update(record)
        if record.get("utc") and (record.get("date") or record.get("time")):
            message = "expected either utc or date and time, not both"
            raise build_births_error(BirthRowError(row, "", "utc", message, "inconsistent_birth"))
    fields = [field for field in allowed_fields if field in seen_fields]
    if seen_fields.isdisjoint(BIRTH_FIELDS):
        fields.insert(0, "utc")
    columns = {field: [record.get(field) for record in records] for field in fields}
    for field, cells in columns.items():
        if not _CONTAINER_TYPES.isdisjoint(map(type, cells)):
            row = next(row for row, cell in enumerate(cells) if type(cell) in _CONTAINER_TYPES)
            message = format_cell_error("expected text or a number", cells[row])
            raise build_births_error(BirthRowError(row, "", field, message, "wrong_type"))
    return columns


def _parse_zone_option(options: LocalTimeOptions) -> str:
    text = normalize_cell(options.zone)
    if text == "auto":
        return ""
    if text and text != "lmt" and dates.parse_offset(text) is None:
        try:
            zones.parse_zone_name(text)
        except BirthFieldError as error:
            message = f"zone: {format_cell_error(str(error), options.zone)}"
            raise InvalidInput(message, code=error.code, field="zone") from None
    return text
