"""Counts each column's values, to suggest a label column before training."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from bernoullinet.datasets.labels import MISSING_LABELS, is_nearly_binary
from bernoullinet.encoding.vocabulary import normalize_value
from bernoullinet.tables.table import Batch, Table

MAX_VALUES = 50
MAX_LABEL_VALUES = 5000


@dataclass
class ValueCounts:
    max_values: int = MAX_VALUES
    separator: str | None = None
    spelling_counts: Counter[str] = field(default_factory=Counter)

    @property
    def exceeds_limit(self) -> bool:
        return len(self.spelling_counts) > self.max_values

    def add_batch(self, batch: Batch, column: int) -> None:
        codes, texts = batch.factorize_column(column)
        for text, row_count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
            parts = text.split(self.separator) if self.separator else [text]
            self.spelling_counts.update({value: row_count for value in map(str.strip, parts) if value and row_count})
            if self.exceeds_limit:
                return

    def list_counts(self) -> list[tuple[str, int]]:
        """Return (value, row count) pairs, most frequent first. Variants such as Yes and yes merge into the top one."""
        spelling_by_key: dict[str, str] = {}
        merged_counts: Counter[str] = Counter()
        for text, row_count in self.spelling_counts.most_common():
            key = normalize_value(text)
            if key not in MISSING_LABELS:
                merged_counts[spelling_by_key.setdefault(key, text)] += row_count
        return merged_counts.most_common()

    def is_binary(self) -> bool:
        return is_nearly_binary([row_count for _, row_count in self.list_counts()])


def count_column_values(
    table: Table, label_column: int | None, label_separator: str | None
) -> tuple[int, dict[int, ValueCounts]]:
    """Return the row count, and each low-cardinality column's counts. Reads all rows, as files are often sorted."""
    row_count = 0
    counts_by_column = {column: ValueCounts() for column in range(len(table.names))}
    if label_column is not None:
        counts_by_column[label_column] = ValueCounts(MAX_LABEL_VALUES, label_separator)
    for batch in table:
        row_count += len(batch)
        for column, value_counts in list(counts_by_column.items()):
            value_counts.add_batch(batch, column)
            if value_counts.exceeds_limit:
                del counts_by_column[column]
    return row_count, counts_by_column


def suggest_label_column(counts_by_column: dict[int, ValueCounts], reserved_columns: Collection[int]) -> int | None:
    """Return the last binary column that is not in `reserved_columns`, or None."""
    for column, value_counts in reversed(counts_by_column.items()):
        if column not in reserved_columns and value_counts.is_binary():
            return column
    return None
