"""Decides from options, format and headers whether a table holds births. docs/charts.md states the rule."""

import re
from collections.abc import Collection
from typing import Literal

from bernoullinet.births.columns.mapping import ColumnMapping
from bernoullinet.settings.births import BirthOptions, RecipeOptions
from bernoullinet.tables.column_types import find_numeric_columns, is_identifier_header

# possible_births is an ordinary table that gets a warning.
TableKind = Literal["births", "ordinary", "possible_births", "ambiguous"]

_BIRTH_FORMATS = ("births", "aaf", "astrodatabank")
_SHARED_OPTIONS = ("ignore", "date_order")  # ordinary tables take these too
_NAME_HEADER = re.compile(r"(first|last|given|family|middle|sur|fore|vor|nach)?[ _.-]?name|pr[eé]nom|nom(e|bre)?")


def classify_table(mapping: ColumnMapping, reserved: Collection[int]) -> TableKind:
    """The first condition that holds decides. `reserved` holds the label and the other columns that options name."""
    options, roles = mapping.options, mapping.roles
    source_format = mapping.table.metadata.get("format")
    recipe = getattr(options, "recipe", None)
    if recipe == "none" or (getattr(options, "columns", None) and not recipe and source_format != "births"):
        return "ordinary"
    if list_birth_options(options) or source_format in _BIRTH_FORMATS:
        return "births"
    if not (mapping.has_date and mapping.has_place) or has_birth_inputs(mapping):
        return "ordinary"
    if has_birth_moment(mapping):
        return "births"
    if not mapping.has_time:
        return "possible_births" if _list_birth_date_columns(mapping) else "ordinary"
    if find_numeric_columns(mapping.table, mapping.columns.union(reserved)):
        return "possible_births"
    if "utc" in roles or (roles.keys() >= {"date", "time"} and not _has_other_columns(mapping)):
        return "births"
    return "ambiguous"


def list_birth_options(options: BirthOptions) -> list[str]:
    """Return the options that only births take, and that differ from their defaults."""
    fields = RecipeOptions.model_fields | BirthOptions.model_fields
    changed = [name for name, field in fields.items() if getattr(options, name, field.default) != field.default]
    return [name for name in changed if name not in _SHARED_OPTIONS]


def has_birth_inputs(mapping: ColumnMapping) -> bool:
    """Return whether `columns` or `categories` names a column of the moment or the place."""
    names = [name for option in ("columns", "categories") for name in getattr(mapping.options, option, None) or ()]
    return any(mapping.table.find_column(name) in mapping.columns for name in names)


def has_birth_moment(mapping: ColumnMapping) -> bool:
    """Return whether a date's header names a birth, and a time of day belongs to that date."""
    date_columns = _list_birth_date_columns(mapping)
    time_columns = mapping.roles.get("time") or mapping.roles.get("hour")
    if not date_columns or not time_columns:
        return not all(map(mapping.is_date_only, date_columns))
    has_other_date = any(
        column not in date_columns and match.role in ("date", "utc") for column, match in mapping.matches.items()
    )
    follows_date = any(column - 1 in date_columns for column in time_columns)
    return follows_date or mapping.names_birth("time", "hour") or not has_other_date


def _list_birth_date_columns(mapping: ColumnMapping) -> list[int]:
    columns = [column for role in ("utc", "date", "year", "month", "day") for column in mapping.roles.get(role, ())]
    return [column for column in columns if mapping.get_header(column).names_birth]


def _has_other_columns(mapping: ColumnMapping) -> bool:
    """Return whether a column is not part of the moment or the place, a name, an identifier or named by an option."""
    table, options = mapping.table, mapping.options
    option_names = filter(None, [*getattr(options, "covariates", ()), getattr(options, "split_by", None)])
    known = {column for column, match in mapping.matches.items() if not match.is_partial}
    known.update(i for i in map(table.find_column, option_names) if i is not None)
    names = [table.names[i] for i in mapping.unreserved if i not in known and table.header.raw_names[i]]
    return not all(is_identifier_header(name) or _NAME_HEADER.fullmatch(name.casefold()) for name in names)
