"""Wraps the rows read from an astrology program's export as a table."""

from collections import Counter

from bernoullinet.errors import InvalidInput
from bernoullinet.tables.memory import wrap_rows
from bernoullinet.tables.table import Table, format_reason_counts


def wrap_entries(
    rows: list[list[str]], names: list[str], filename: str, format: str, entry_count: int, skip_counts: Counter[str]
) -> Table:
    """`skip_counts` holds the number of entries that gave no row, by reason."""
    if not rows:
        message = f"none of the file's {entry_count:,} entries is usable ({format_reason_counts(skip_counts)})"
        raise InvalidInput(message.removesuffix(" ()"), code="no_rows")
    table = wrap_rows(rows, names)
    table.filename, table.skipped_counts = filename, skip_counts
    table.metadata.update(format=format, entries=entry_count, entries_left_out=dict(skip_counts))
    return table
