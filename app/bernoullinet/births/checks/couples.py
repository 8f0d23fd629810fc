"""Rejects a table with two births per row, or whose date, time or town column may not be the birth's."""

from bernoullinet.births.columns.mapping import ColumnMapping
from bernoullinet.births.columns.roles import PLACE_ROLES
from bernoullinet.errors import InvalidInput, Remedy, quote_value
from bernoullinet.tables.table import format_value_list

_PERSON_WORDS = "partner spouse husband wife bride groom his her male female man woman twin other 1 2 a b"


def reject_second_birth(mapping: ColumnMapping) -> None:
    """Raise if a second date has its own place or time, as in a table of couples."""
    if not mapping.matches or mapping.is_explicit("date") or mapping.is_explicit("utc"):
        return
    groups = _group_birth_columns(mapping)
    if len(groups) < 2:
        _reject_unread_birth_column(mapping)
        _reject_other_date_parts(mapping)
        return
    first, second = ([mapping.table.names[column] for column in columns] for columns in groups[:2])
    raise InvalidInput(
        f"each row holds two births, in {format_value_list(first)} and in {format_value_list(second)}, and couples "
        "are not supported. To use one person, name the other's columns in `ignore`",
        code="ambiguous_column",
        field="ignore",
        remedies=[Remedy("Use the first person alone", {"ignore": [*mapping.options.ignore, *second]})],
    )


def _reject_unread_birth_column(mapping: ColumnMapping) -> None:
    """Raise if only an unread header names a birth, as with child_dob beside date, or "town where I was born"."""
    for column, (role, *_) in mapping.matches.items():
        header, name = mapping.get_header(column), mapping.table.names[column]
        is_named = role == "date" or (role in ("time", "place") and role in header.concepts)
        is_inferred = role in mapping.roles and not (mapping.names_birth(role) or mapping.is_explicit(role))
        if is_named and header.names_birth and is_inferred:
            raise InvalidInput(
                f"column {quote_value(name)} may hold the births' {role}. If it does, set {role}_column; if not, name "
                "it in `ignore`",
                code="ambiguous_column",
                field="ignore",
                column=name,
                remedies=[mapping.build_role_remedy(column, role), mapping.build_ignore_remedy(column)],
            )


def _reject_other_date_parts(mapping: ColumnMapping) -> None:
    """Raise if unread year, month and day columns hold other years than a date column such as Timestamp."""
    parts = {match.role: column for column, match in mapping.matches.items() if not match.is_partial}
    if "date" not in mapping.roles or mapping.names_birth("date") or not parts.keys() >= {"year", "month", "day"}:
        return
    column = mapping.roles["date"][0]
    cells = zip(mapping.sample.get_cells(parts["year"]), mapping.sample.get_cells(column), strict=True)
    agreements = [year[:4] in date for year, date in cells if year and date]
    if 2 * sum(agreements) < len(agreements):
        name = mapping.table.names[column]
        raise InvalidInput(
            f"column {quote_value(name)} has other dates than the year, month and day columns. If it holds the births' "
            "date, set date_column; if not, name it in `ignore`",
            code="ambiguous_column",
            field="ignore",
            column=name,
            remedies=[mapping.build_ignore_remedy(column), mapping.build_role_remedy(column, "date")],
        )


def _group_birth_columns(mapping: ColumnMapping) -> list[list[int]]:
    """Return the columns of each birth in a row, grouped by their headers' extra words or by repeated roles."""
    groups: dict[tuple[frozenset[str], int], dict[str, int]] = {}
    for column, role_match in mapping.matches.items():
        if role_match.role.startswith("event"):
            continue
        qualifier = mapping.get_header(column).extra_words if role_match.is_partial else frozenset()
        occurrence = 0
        while role_match.role in groups.setdefault((qualifier, occurrence), {}):
            occurrence += 1
        groups[qualifier, occurrence][role_match.role] = column
    births = []
    for (qualifier, occurrence), roles in groups.items():
        date_columns = [roles[role] for role in ("date", "utc", "year") if role in roles]
        has_place = any(role in roles for role in PLACE_ROLES)
        is_birth = "time" in roles or any(mapping.get_header(column).names_birth for column in date_columns)
        is_person = not qualifier or not qualifier.isdisjoint(_PERSON_WORDS.split())
        # A date and a place alone, such as job_date and job_city, are not a birth.
        is_second = (has_place and (is_birth or is_person)) or (is_birth and is_person and qualifier)
        if date_columns and (is_second or not (qualifier or occurrence)):
            births.append(sorted(roles.values()))
    return sorted(births)
