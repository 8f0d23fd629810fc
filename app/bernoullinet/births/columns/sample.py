"""A sample of a table's rows, for inferring column roles."""

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from bernoullinet.births.fields.cells import normalize_cell
from bernoullinet.tables.table import Batch, Table

SAMPLE_ROWS = 60
MAX_MARKER_VALUES = 12  # a column with more distinct values is not a marker column, such as N/S or 0/1


class RowSample:
    def __init__(self, table: Table, batches: Sequence[Batch] | None = None) -> None:
        """By default, sample evenly spaced rows from the first batch."""
        self._table, self._texts = table, dict[int, list[str]]()
        self.batches = list(map(_take_evenly, islice(table, 1))) if batches is None else batches
        self.rows = [row for batch in self.batches for row in batch.row_numbers.tolist()]  # numbered as in the file

    def get_cells(self, column: int) -> list[str]:
        if column not in self._texts:
            self._texts[column] = [normalize_cell(text) for batch in self.batches for text in batch.get_texts(column)]
        return self._texts[column]

    def get_nonempty(self, column: int) -> list[str]:
        return [text for text in self.get_cells(column) if text]

    def extend_per_column(
        self, columns: Collection[int], max_values: int = MAX_MARKER_VALUES
    ) -> dict[int, "RowSample"]:
        """Return, per column with unsampled values, this sample plus one row for each, up to `max_values` values."""
        seen = {column: set(self.get_cells(column)) for column in columns}
        seen = {column: values for column, values in seen.items() if len(values) < max_values}
        extra_batches: dict[int, list[Batch]] = {}
        for batch in self._table if seen else ():
            for column, values in list(seen.items()):
                mask = np.zeros(len(batch), bool)
                codes, texts = batch.factorize_column(column)
                for code, text in enumerate(map(normalize_cell, texts)):
                    if text not in values and len(values) < max_values:
                        values.add(text)
                        mask[np.argmax(codes == code)] = True
                if mask.any():
                    extra_batches.setdefault(column, []).append(batch.take(mask))
                if len(values) == max_values:
                    del seen[column]
            if not seen:
                break
        return {column: RowSample(self._table, [*self.batches, *batches]) for column, batches in extra_batches.items()}


def _take_evenly(batch: Batch) -> Batch:
    if len(batch) <= SAMPLE_ROWS:
        return batch
    return batch.take(np.isin(np.arange(len(batch)), np.linspace(0, len(batch) - 1, SAMPLE_ROWS).astype(np.intp)))
