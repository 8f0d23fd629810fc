"""Detects swapped coordinates or a wrong sign, by comparing them with a town, state or country in the same row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from math import isnan

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.columns.mapping import ColumnMapping
from bernoullinet.births.columns.roles import COORDINATE_ROLES, REGION_ROLES
from bernoullinet.births.columns.sample import RowSample
from bernoullinet.births.fields.cells import normalize_cells
from bernoullinet.births.fields.coordinates import (
    SWAP_ADVICE,
    CoordinateError,
    find_coordinate_error,
    parse_latitude,
    parse_longitude,
)
from bernoullinet.births.fields.dates import BirthFieldError
from bernoullinet.births.fields.parts import join_parts
from bernoullinet.births.geocoding.regions import load_regions, normalize_name
from bernoullinet.births.geocoding.towns import TOWN_CACHE_SIZE, find_error_by_town, try_find_town
from bernoullinet.births.timezones import zones
from bernoullinet.errors import InvalidInput, Remedy, quote_value
from bernoullinet.tables.row_errors import RowErrorCollector
from bernoullinet.tables.table import Batch

MAX_REGIONS = 300  # maximum distinct states or countries for which a row is checked


class CoordinateSignCheck:
    """Compares the coordinates in `fields` with the columns whose headers name a town, a state or a country."""

    def __init__(self, mapping: ColumnMapping, fields: dict[str, int]) -> None:
        self._mapping = mapping
        self._fields = fields
        self._coordinate_columns = [fields[role] for role in COORDINATE_ROLES if role in fields]
        ignored = set(map(mapping.table.find_column, mapping.options.ignore))
        headers = {i: mapping.get_header(i) for i in range(len(mapping.table.names)) if i not in ignored}
        self._region_columns = [
            column
            for role in REGION_ROLES[1:]
            for column, header in headers.items()
            if self._coordinate_columns and header.concepts == {role} and not header.extra_words
        ]
        towns = [column for column, match in mapping.matches.items() if match.role == "place" and not match.is_partial]
        is_unread = self._coordinate_columns and "place" not in fields
        self._town_column = max(towns, key=lambda i: mapping.matches[i].rank) if towns and is_unread else None

    def check_towns(self, batch: Batch, births: NDArray[np.float64], row_errors: RowErrorCollector) -> None:
        """Add an error for each row whose town is at a reflection of its coordinates. `births` is [rows x 4]."""
        if (column := self._town_column) is None:
            return
        mapping, names = self._mapping, self._mapping.table.names
        ignore = [*mapping.options.ignore, *(names[i] for i in self._coordinate_columns)]
        use_town = Remedy(f"Use column {quote_value(names[column])} instead", {"ignore": ignore})
        remedies = [use_town, mapping.build_ignore_remedy(column)]
        cells = [batch.get_texts(i) for i in (column, *self._region_columns)]
        rows = zip(births[:, 1:3].tolist(), *map(normalize_cells, cells), strict=True)
        for index, (point, town, *regions) in enumerate(rows):
            if town and not isnan(point[0]) and (error := _check_town(town, tuple(regions), *point)):
                reason = (
                    "the coordinates are swapped" if error.advice == SWAP_ADVICE else "a coordinate has the wrong sign"
                )
                detail = _describe_error(cells[0][index], point, error)
                row_errors.add_row(batch, index, column, reason, detail, remedies, code="inconsistent_birth")

    def check_regions(self) -> None:
        """Raise on one mismatch if no coordinate is signed, and otherwise on a majority, as when west is positive."""
        mapping, sample = self._mapping, self._mapping.sample
        if not self._region_columns or any(mapping.get_header(i).is_inverted for i in self._coordinate_columns):
            return
        texts = [text for column in self._coordinate_columns for text in sample.get_cells(column)]
        is_signed = any("-" in text or any(map(str.isalpha, text)) for text in texts)
        is_signed |= bool(self._fields.keys() & {"north_south", "east_west"})
        samples = {} if is_signed else sample.extend_per_column(self._region_columns, MAX_REGIONS)
        for column in self._region_columns:
            mismatches = list(self._iter_region_mismatches(samples.get(column, sample), column))
            if len(mismatches) <= len(sample.get_nonempty(column)) / 2:  # one apparent swap may be a former border
                mismatches = [
                    (row, detail) for row, detail in mismatches if not is_signed and SWAP_ADVICE not in detail
                ]
            if mismatches:
                (row, detail), name = mismatches[0], mapping.table.names[column]
                raise InvalidInput(
                    f"row {row}, column {quote_value(name)}: {detail}",
                    code="inconsistent_birth",
                    row=row,
                    column=name,
                    remedies=[mapping.build_ignore_remedy(column)],
                )

    def _iter_region_mismatches(self, sample: RowSample, column: int) -> Iterator[tuple[int, str]]:
        fields = join_parts({role: sample.get_cells(i) for role, i in self._fields.items()}, len(sample.rows)).fields
        regions = [text for batch in sample.batches for text in batch.get_texts(column)]
        rows = zip(sample.rows, regions, fields["latitude"], fields.get("longitude", ()), strict=False)
        for row, region, latitude, longitude in rows:
            with suppress(BirthFieldError):  # reported when the row is read
                point = parse_latitude(latitude), parse_longitude(longitude)
                if error := _check_country(region, *point):
                    yield row, _describe_error(region, point, error)


@lru_cache(maxsize=TOWN_CACHE_SIZE)
def _check_town(name: str, regions: tuple[str, ...], latitude: float, longitude: float) -> CoordinateError | None:
    """For an unknown town, fall back to the country after the last comma."""
    if town := try_find_town(", ".join(filter(None, (name, *regions)))) or try_find_town(name):
        return find_error_by_town(town, latitude, longitude)
    return _check_country(name.rpartition(",")[2], latitude, longitude) if "," in name else None


def _check_country(region: str, latitude: float, longitude: float) -> CoordinateError | None:
    """If `region` is a state, test against its country."""
    countries = {code[:2] for code in load_regions().codes.get(normalize_name(region), ())}

    def is_inside(*point: float) -> bool:
        return any(zones.load_zone_countries().get(zone) in countries for zone in zones.find_land_zones(*point))

    is_outside = countries and not is_inside(latitude, longitude)
    return find_coordinate_error(latitude, longitude, is_inside) if is_outside else None


def _describe_error(place: str, point: Sequence[float], error: CoordinateError) -> str:
    location = f"at {error.latitude:g}, {error.longitude:g}, not at {point[0]:g}, {point[1]:g}"
    return (
        f"{quote_value(place)} is {location}. {error.advice}. If the column is not the birthplace, name it in `ignore`"
    )
