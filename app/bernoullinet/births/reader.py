"""Reads births from a table's batches, and accumulates counts for the report."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.checks.hemispheres import CoordinateSignCheck
from bernoullinet.births.columns.mapping import ColumnMapping
from bernoullinet.births.columns.roles import REGION_ROLES, ROLES_BY_NAME
from bernoullinet.births.date_profile import DATE_FIELDS, UNKNOWN_ORDER_REASON, DateFormatProfile
from bernoullinet.births.fields import markers
from bernoullinet.births.fields.cells import BirthRowError, normalize_cells
from bernoullinet.births.fields.dates import parse_offset
from bernoullinet.births.fields.parts import TIME_FLAGS
from bernoullinet.births.geocoding.gazetteer import Town
from bernoullinet.births.parsing import BirthAnnotations, parse_births
from bernoullinet.births.row_parser import NO_TIME_REASON
from bernoullinet.births.timezones.local_time import ZONE_MISMATCH
from bernoullinet.births.timezones.zones import count_offshore_births
from bernoullinet.errors import InvalidInput, Remedy, RowError, quote_value
from bernoullinet.reports.doubtful_times import key_counts_by_code
from bernoullinet.reports.training import DataNotes, ResolvedPlace
from bernoullinet.settings.births import BirthTimes, HouseSystem, Recipe
from bernoullinet.tables.row_errors import RowErrorCollector
from bernoullinet.tables.table import Batch, format_reason_counts

_DATE_ORDER_REMEDIES = [
    Remedy("Read the day first", {"date_order": "day_first"}),
    Remedy("Read the month first", {"date_order": "month_first"}),
]
# Optional roles and their cell predicates. If no cell passes, the header probably means something else.
_OPTIONAL_ROLES = {role: ROLES_BY_NAME[role].accepts for role in ("zone", "calendar", "am_pm")} | {
    "daylight": markers.DST_SECONDS.__contains__
}


class BirthReader:
    def __init__(
        self, mapping: ColumnMapping, recipe: Recipe | None, baseline_only: bool, default_order: str | None = None
    ) -> None:
        """`default_order` is the day/month order to use if neither the options nor the dates determine it."""
        table = mapping.table
        options = mapping.options
        for option in ("adb_category", "adb_event", "min_rodden_rating"):
            if getattr(options, option) and table.metadata.get("format") != "astrodatabank":
                raise InvalidInput(f"{option}: requires Astro-Databank XML", code="conflicting_settings", field=option)
        self.fields = mapping.resolve_roles()
        self.columns = list(self.fields.values())
        self.baseline_only = baseline_only  # the table's other columns are the features
        self.houses: HouseSystem = getattr(recipe or options, "houses", "regiomontanus")
        self.birth_times: BirthTimes = getattr(recipe or options, "birth_times", "known")
        self.options = options
        if table.metadata.get("format") == "astrodatabank":  # already Gregorian, whatever the model's calendar option
            self.options = options.model_copy(update={"calendar": None})
        self._is_json = table.metadata.get("format") == "births"  # fixed field names, so no header parsing
        zone = mapping.resolve_header_zone() if self.birth_times == "known" and not self._is_json else ""
        self._header_offset = parse_offset(zone)
        if zone == "lmt" or (self._header_offset and "daylight" in self.fields):  # the offset may exclude DST
            self.options, self._header_offset = options.model_copy(update={"zone": zone}), None
        self._sign_check = None if baseline_only or self._is_json else CoordinateSignCheck(mapping, self.fields)
        if self._sign_check:
            self._sign_check.check_regions()
        self.row_errors = RowErrorCollector()
        self.annotations = BirthAnnotations()  # for the last batch
        self._mapping = mapping
        self._is_training = recipe is None
        self._town_counts: Counter[tuple[str, Town]] = Counter()
        self.warning_counts: Counter[str] = Counter()  # uncertain times so far, by cause
        self._offshore_count = 0
        self._hemispheres = {} if self._is_json else self._read_header_hemispheres()
        self.has_events = (recipe.name if recipe else getattr(options, "recipe", None)) == "event"
        self.allows_empty_events = False
        self.date_profile = self._build_date_profile(default_order)

    def _read_header_hemispheres(self) -> dict[str, str]:
        """Return the hemisphere that a header such as Longitude (W) implies for every row."""
        hemispheres = {}
        for field, role, hemisphere in (("latitude", "north_south", "s"), ("longitude", "east_west", "w")):
            column = self.fields.get(field)
            if column is None or not self._mapping.get_header(column).is_inverted:
                continue
            texts = (text for batch in self._mapping.table for text in normalize_cells(batch.get_texts(column)))
            if any(text.startswith("-") for text in texts):
                name = self._mapping.table.names[column]
                raise InvalidInput(
                    f"column {quote_value(name)} has negative values, so their hemisphere is ambiguous. Write them "
                    f"with north and east positive, and name the column {field}",
                    code="invalid_coordinates",
                    column=name,
                )
            hemispheres[role] = hemisphere
        return hemispheres

    def _build_date_profile(self, default_order: str | None) -> DateFormatProfile:
        table = self._mapping.table
        is_single_row = table.filename is None and len(self._mapping.sample.rows) == 1
        profile = DateFormatProfile(in_table=not (self._is_json or is_single_row))
        for batch in table:
            date_columns = {field: batch.get_texts(self.fields[field]) for field in DATE_FIELDS if field in self.fields}
            profile.add_rows(date_columns, batch.row_numbers.tolist())
            self.has_events |= any(date_columns.get("event_date", ()))
        error = profile.find_swap_error() or (None if self.options.date_order else profile.find_order_error())
        if (
            error
            and error.reason == UNKNOWN_ORDER_REASON
            and default_order
            and profile.detected_orders <= {default_order}
        ):
            self.options = self.options.model_copy(update={"date_order": default_order})
        elif error:
            name, has_order_remedy = table.names[self.fields[error.column]], error.code == "ambiguous_date"
            examples = profile.get_order_examples(error.column) if has_order_remedy else {}
            raise InvalidInput(
                f"row {error.row}, column {quote_value(name)}: {error.message}",
                code=error.code,
                row=error.row,
                column=name,
                faults=[
                    RowError(row=row, column=name, reason=error.reason, detail=_describe_date_order(cell, order))
                    for order, (row, cell) in examples.items()
                ],
                remedies=_DATE_ORDER_REMEDIES if has_order_remedy else [],
            )
        return profile

    @property
    def dropped(self) -> Counter[str]:
        return self.row_errors.reason_counts

    def read_batch(self, batch: Batch, drop: bool) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return births [rows x 4] and a mask of the valid rows. Unless `drop` is set, an invalid row raises."""
        columns = {role: [hemisphere] * len(batch) for role, hemisphere in self._hemispheres.items()}
        columns |= {role: batch.get_texts(column) for role, column in self.fields.items()}
        self.annotations = BirthAnnotations()
        births, errors = parse_births(
            columns,
            self.options,
            houses=self.houses,
            events=None if self.allows_empty_events else self.has_events,
            birth_times=self.birth_times,
            date_profile=self.date_profile,
            annotations=self.annotations,
            header_offset=self._header_offset,
        )
        for error in errors:
            remedies = () if error.reason in self.dropped else self._build_remedies(error)
            column = self.fields.get(error.column)
            self.row_errors.add_row(batch, error.row, column, error.reason, error.message, remedies, code=error.code)
        if self._sign_check:
            self._sign_check.check_towns(batch, births, self.row_errors)
        if not drop:
            self.row_errors.raise_if_errors()
        is_valid = self.row_errors.get_valid_mask(batch)
        self.warning_counts.update(self.annotations.warnings.values())
        for row, town in self.annotations.towns.items():
            place_parts = (columns[role][row] for role in ("place", *REGION_ROLES) if role in columns)
            self._town_counts[", ".join(filter(None, place_parts)), town] += 1
        if self._is_training and self._mapping.has_place:
            self._offshore_count += count_offshore_births(births[is_valid])
        return births, is_valid

    def _build_remedies(self, error: BirthRowError) -> list[Remedy]:
        mapping = self._mapping
        if error.reason == ZONE_MISMATCH and error.column == "zone" and "zone" not in self.fields:
            return [Remedy("Read each time by the clocks of its place", {"zone": "auto"})]
        if error.column == "utc" and error.code == "inconsistent_birth" and self.fields["utc"] in mapping.unreserved:
            return [mapping.build_ignore_remedy(self.fields[role]) for role in ("utc", "date") if role in self.fields]
        if error.column in _OPTIONAL_ROLES and error.column in self.fields:
            column = self.fields[error.column]
            is_mismatch = not any(map(_OPTIONAL_ROLES[error.column], mapping.sample.get_nonempty(column)))
            return [mapping.build_ignore_remedy(column)] if is_mismatch and column in mapping.unreserved else []
        is_inferred = self._is_training and hasattr(mapping.options, "columns") and not self._is_json
        if error.code == "unknown_town" and is_inferred and not getattr(mapping.options, "recipe", None):
            return [Remedy("Train on the table's own columns", {"recipe": "none"})]
        if error.reason != NO_TIME_REASON:
            return []
        has_time = self.fields.keys() & {"time", *TIME_FLAGS}
        time_columns = [] if has_time else mapping.find_candidates("time")
        remedies = [mapping.build_role_remedy(column, "time") for column in time_columns[:3]]
        if self._is_training and getattr(mapping.options, "features", True):
            remedies.append(Remedy("Use only what the dates settle", {"birth_times": "unknown"}))
        return remedies

    @property
    def notes(self) -> DataNotes:
        """Report notes on the rows read so far."""
        notes = DataNotes()
        if self._town_counts:
            notes["places"] = [
                ResolvedPlace(name=name, town=town.full_name, latitude=town.latitude, longitude=town.longitude, rows=n)
                for (name, town), n in self._town_counts.most_common()
            ]
        if self.warning_counts:
            notes["doubtful_times"] = key_counts_by_code(self.warning_counts)
        return notes

    @property
    def warnings(self) -> list[str]:
        """Report warnings. They are stored with the model, so they contain counts but no cell values."""
        messages = []
        if self.warning_counts:
            messages.append(
                f"The UTC offset of {self.warning_counts.total():,} of the births is uncertain "
                f"({format_reason_counts(self.warning_counts)}). Give the offsets from the birth records in a zone "
                "column."
            )
        if self._offshore_count:
            messages.append(
                f"{self._offshore_count:,} of the births are offshore. Check that east and north are positive."
            )
        return messages


def _describe_date_order(cell: object, order: str) -> str:
    return f"{quote_value(cell)} is {order.replace('_', '-')}, and the column has dates in both orders"
