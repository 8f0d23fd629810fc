"""Detects whether a table holds births, and returns a reader for them."""

from collections.abc import Collection, Sequence

from bernoullinet.births.checks.couples import reject_second_birth
from bernoullinet.births.classification import classify_table, has_birth_inputs, has_birth_moment, list_birth_options
from bernoullinet.births.columns.mapping import ColumnMapping, map_columns
from bernoullinet.births.columns.roles import COORDINATE_ROLES
from bernoullinet.births.parsing import BIRTH_FIELDS, transpose_records
from bernoullinet.births.reader import BirthReader
from bernoullinet.errors import InvalidInput, Remedy
from bernoullinet.settings.births import BirthOptions, Recipe
from bernoullinet.tables.column_types import find_numeric_columns
from bernoullinet.tables.memory import wrap_rows
from bernoullinet.tables.table import Table, format_value_list


def find_births(table: Table, options: BirthOptions, reserved: Collection[int] = ()) -> BirthReader | None:
    """Return a reader for the table's births, or None. `reserved` columns are excluded.

    An ordinary table may have births beside its features. Its reader is then `baseline_only`.
    """
    mapping = map_columns(table, options, reserved)
    kind = classify_table(mapping, reserved)
    if kind == "births":
        return _create_reader(mapping)
    if kind == "ambiguous":
        raise InvalidInput(
            f"the columns {_format_columns(mapping)} hold a moment and a place, which may be births or other events. "
            "To train on the births' charts, set recipe=natal; to train on the table's own columns, set recipe=none",
            code="ambiguous_table",
            field="recipe",
            remedies=[
                Remedy("Train on the births' charts", {"recipe": "natal"}),
                Remedy("Train on the table's own columns", {"recipe": "none"}),
            ],
        )
    if not _has_baseline_births(mapping, reserved):
        return None
    reject_second_birth(mapping)
    return BirthReader(mapping, None, baseline_only=True)


def _has_baseline_births(mapping: ColumnMapping, reserved: Collection[int]) -> bool:
    """Return whether an ordinary table has births, for the verdict's baseline, in addition to its features."""
    has_selection = bool(getattr(mapping.options, "columns", None))
    if not (mapping.has_date and mapping.has_place) or has_birth_inputs(mapping):
        return False
    is_declared = (
        mapping.is_explicit("utc")
        or mapping.is_explicit("date")
        or ("utc" in mapping.roles and not mapping.roles.keys().isdisjoint(COORDINATE_ROLES))
        or (has_selection and has_birth_moment(mapping))
    )
    return is_declared and (has_selection or bool(find_numeric_columns(mapping.table, {*mapping.columns, *reserved})))


def list_birth_warnings(table: Table, options: BirthOptions, reserved: Collection[int] = ()) -> list[str]:
    """Return a warning if an ordinary table may hold births."""
    mapping = map_columns(table, options, reserved)
    if classify_table(mapping, reserved) != "possible_births":
        return []
    settings = "recipe=natal" if mapping.has_time else "recipe=natal and birth_times=unknown"
    event_advice = ", or recipe=event for their events" if "event_date" in mapping.roles else ""
    return [
        f"No charts were computed from the columns {_format_columns(mapping)}. If they hold births, set {settings} to "
        f"train on their charts{event_advice}. recipe=none turns this warning off."
    ]


def _format_columns(mapping: ColumnMapping) -> str:
    return format_value_list(mapping.table.names[column] for column in sorted(mapping.columns))


def require_births(
    table: Table,
    options: BirthOptions,
    recipe: Recipe | None = None,
    reserved: Collection[int] = (),
    default_order: str | None = None,
) -> BirthReader:
    """Return a reader for births whose charts are needed. Raise InvalidInput if a required column is missing."""
    return _create_reader(map_columns(table, options, reserved), recipe, default_order)


def _create_reader(
    mapping: ColumnMapping, recipe: Recipe | None = None, default_order: str | None = None
) -> BirthReader:
    table, options = mapping.table, mapping.options
    reject_second_birth(mapping)
    recipe_name = recipe.name if recipe else getattr(options, "recipe", None)
    if recipe_name == "natal":
        mapping.roles.pop("event_date", None)
    needs_place = getattr(recipe or options, "birth_times", "known") == "known"
    missing_role = _find_missing_role(mapping, needs_place, needs_event=recipe_name == "event")
    if missing_role == "event_date" and table.filename is None:
        raise InvalidInput("births: each birth requires an event_date", code="missing_field", field="births")
    if missing_role and table.metadata.get("format") != "births":
        changed_options = list_birth_options(options)
        context = (
            " (the model requires them)" if recipe else f" (`{changed_options[0]}` is set)" if changed_options else ""
        )
        raise _build_missing_role_error(mapping, missing_role, f"expected births{context}")
    return BirthReader(mapping, recipe, False, default_order)


def build_births_table(records: object, extra_fields: Sequence[str] = (), decimal: str | None = None) -> Table:
    columns = transpose_records(records, extra_fields)
    empty_column = [None] * len(next(iter(columns.values())))
    required = ["date" if "date" in columns else "utc"]
    if "latitude" in columns or "longitude" in columns:
        required += ["latitude", "longitude"]
    fields = (*BIRTH_FIELDS, *extra_fields)
    columns = {field: columns.get(field, empty_column) for field in fields if field in columns or field in required}
    table = wrap_rows(list(zip(*columns.values(), strict=True)), list(columns), decimal)
    table.metadata["format"] = "births"
    return table


def _find_missing_role(mapping: ColumnMapping, needs_place: bool, needs_event: bool) -> str | None:
    if not mapping.has_date:
        return "date"
    if not mapping.has_place and (needs_place or mapping.roles.keys() & {"latitude", "longitude"}):
        return "longitude" if "latitude" in mapping.roles else "latitude"
    return "event_date" if needs_event and "event_date" not in mapping.roles else None


def _build_missing_role_error(mapping: ColumnMapping, role: str, prefix: str) -> InvalidInput:
    """Build the error for a missing `role`, with a remedy for each candidate column."""
    expected = {
        "date": "a column named utc, or date and time, or else the option utc_column or date_column",
        "latitude": "columns named latitude and longitude, or place, or else the options latitude_column and "
        "longitude_column, or place_column",
    }.get(role, f"a column named {role}, or else the option {role}_column")
    remedy_roles = ("place", role) if role == "latitude" else (role,)
    remedies = [mapping.build_role_remedy(i, key) for key in remedy_roles for i in mapping.find_candidates(key)[:2]]
    message = f"{prefix}, with {expected}; found the columns {format_value_list(mapping.table.names, 20)}"
    message = "\n".join([message, *map(str, remedies)])
    return InvalidInput(message, code="missing_column", field=f"{role}_column", remedies=remedies)
