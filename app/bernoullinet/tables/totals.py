"""Detects a totals row at the end of a spreadsheet."""

from collections.abc import Sequence

import numpy as np

from bernoullinet.tables.table import Table

RELATIVE_TOLERANCE = 1e-3  # a spreadsheet sums at full precision, and exports rounded values


def find_totals_row(table: Table, columns: Sequence[int]) -> int | None:
    """Return the last row's number if its value in any of `columns` is the sum of the preceding rows, else None."""
    sums = np.zeros(len(columns))
    max_magnitudes = np.zeros(len(columns))
    last_values = np.zeros(len(columns))
    row = None
    for batch in table:
        values = np.nan_to_num(batch.parse_matrix(columns), posinf=0, neginf=0)
        previous_values = np.vstack([last_values, values[:-1]])
        sums += previous_values.sum(axis=0)
        max_magnitudes = np.maximum(max_magnitudes, np.abs(previous_values).max(axis=0))
        last_values = values[-1]
        row = int(batch.row_numbers[-1])
    # Small integers often match a sum by chance.
    is_significant = (np.abs(last_values) > 2 * max_magnitudes) | (last_values % 1 != 0)
    return row if (np.isclose(last_values, sums, RELATIVE_TOLERANCE, 0) & is_significant).any() else None
