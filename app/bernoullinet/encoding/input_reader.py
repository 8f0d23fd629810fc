"""Parses and validates a model's input columns, identically in training and prediction."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.inputs import expand_numbers, list_input_features
from bernoullinet.encoding.temporal import TemporalReader
from bernoullinet.encoding.vocabulary import EMPTY_CODE, CategoryVocabulary, lookup_codes
from bernoullinet.errors import quote_value
from bernoullinet.settings.reading import FieldOrder, Input
from bernoullinet.tables.row_errors import RowErrorCollector
from bernoullinet.tables.table import Batch

MAX_MAGNITUDE = 1e38  # the difference of two such values still fits in float32
EMPTY_CELL_REASON = "empty cell"


@dataclass(frozen=True)
class InputCells:
    """The parsed inputs of a batch, in the model's input order."""

    numbers: NDArray[np.float64]  # [rows x numeric features], with angles and timestamps expanded; NaN if empty
    codes: list[NDArray[np.int32]]  # per category column: each row's code, EMPTY_CODE or UNKNOWN_CODE


class InputReader:
    """`inputs` maps column indices to their specs. A category input with no levels yet builds its vocabulary here."""

    def __init__(
        self,
        inputs: Mapping[int, Input],
        row_errors: RowErrorCollector,
        missing_hint: str | None,
        default_decimal: str | None = None,
        imputed_names: Collection[str] = (),
        date_order: FieldOrder | None = None,
    ) -> None:
        """An empty cell is an error unless its input `may_be_empty` or is in `imputed_names`.

        `missing_hint` is that error's suffix. If it is None, every empty cell is accepted.
        """
        self._imputed_names = imputed_names
        self._default_decimal = default_decimal
        self._decimals = {column: spec.decimal for column, spec in inputs.items() if spec.decimal}
        self.inputs = dict(inputs)
        self._row_errors = row_errors
        self._missing_hint = missing_hint
        self.number_columns = [column for column, spec in inputs.items() if spec.kind != "category"]
        self.category_columns = [column for column, spec in inputs.items() if spec.kind == "category"]
        self.vocabularies = {
            column: CategoryVocabulary() for column in self.category_columns if not list_input_features(inputs[column])
        }
        self.incomplete_row_count = 0  # valid rows that have an empty cell
        self.empty_cell_counts: Counter[int] = Counter()
        self._kinds = [inputs[column].kind for column in self.number_columns]
        self._temporal_readers = {
            column: TemporalReader(column, spec, date_order, row_errors)
            for column, spec in inputs.items()
            if spec.is_temporal
        }

    def set_default_decimals(self, batch: Batch) -> None:
        """Parse 1,234 and 1.234 in `batch` as in training, unless its table determines the decimal mark."""
        batch.decimal_marks.set_defaults(self._default_decimal, self._decimals)

    def read_batch(self, batch: Batch) -> InputCells:
        """Return the cells of the rows that have no error, from this reader or an earlier one."""
        is_valid = self._row_errors.get_valid_mask(batch)
        is_incomplete = np.zeros(len(batch), bool)
        numbers = self._parse_numbers(batch)
        if not (numbers.max(initial=0) <= MAX_MAGNITUDE and numbers.min(initial=0) >= -MAX_MAGNITUDE):  # or any is NaN
            self._check_magnitude(batch, numbers)
            is_incomplete |= self._check_empty(batch, np.isnan(numbers), self.number_columns)
        codes = [self._encode_category(batch, column) for column in self.category_columns]
        if codes:
            is_incomplete |= self._check_empty(batch, np.equal(codes, EMPTY_CODE).T, self.category_columns)
        self.incomplete_row_count += int(np.count_nonzero(is_incomplete & is_valid))
        if not is_valid.all():
            numbers = numbers[is_valid]
            codes = [column[is_valid] for column in codes]
        return InputCells(expand_numbers(numbers, self._kinds), codes)

    def _parse_numbers(self, batch: Batch) -> NDArray[np.float64]:
        """Return [rows x `number_columns`], with timestamps and durations in seconds."""
        if not self._temporal_readers:
            return self._row_errors.parse_numbers(batch, self.number_columns)
        plain_columns = [column for column in self.number_columns if column not in self._temporal_readers]
        numbers = self._row_errors.parse_numbers(batch, plain_columns)
        seconds = np.column_stack([reader.read_batch(batch) for reader in self._temporal_readers.values()])
        indices = [self.number_columns.index(column) - count for count, column in enumerate(self._temporal_readers)]
        return np.insert(numbers, indices, seconds, axis=1)

    def _encode_category(self, batch: Batch, column: int) -> NDArray[np.int32]:
        indices, texts = batch.factorize_column(column)
        if column in self.vocabularies:
            return self.vocabularies[column].encode(indices, texts)
        return lookup_codes(self.inputs[column].categories, texts)[indices]

    def _check_magnitude(self, batch: Batch, numbers: NDArray[np.float64]) -> None:
        is_too_large = np.abs(numbers) > MAX_MAGNITUDE
        for index in np.flatnonzero(is_too_large.any(axis=0)).tolist():
            column, describe = self.number_columns[index], partial(_describe_too_large, numbers[:, index])
            self._row_errors.add(batch, is_too_large[:, index], column, "too large", describe, code="out_of_range")

    def _check_empty(self, batch: Batch, is_empty: NDArray[np.bool_], columns: Sequence[int]) -> NDArray[np.bool_]:
        """Count the valid rows' empty cells, `is_empty` [rows x columns], and return a mask of the rows with any."""
        is_empty = is_empty & self._row_errors.get_valid_mask(batch)[:, None]
        for index in np.flatnonzero(is_empty.any(axis=0)).tolist():
            column, mask = columns[index], is_empty[:, index]
            self.empty_cell_counts[column] += int(mask.sum())
            spec = self.inputs[column]
            if self._missing_hint is not None and not spec.may_be_empty and spec.name not in self._imputed_names:
                describe = partial(self._describe_missing, batch, column)
                self._row_errors.add(batch, mask, column, EMPTY_CELL_REASON, describe, code="missing_value")
        return np.any(is_empty, axis=1)

    def _describe_missing(self, batch: Batch, column: int, row_index: int) -> str:
        return f"expected a value, found {_describe_empty(batch.get_cells(column)[row_index])}{self._missing_hint}"


def iter_parsed_batches[Parsed](
    batches: Iterable[Batch], parse: Callable[[Batch], Parsed], row_errors: RowErrorCollector, *, drop_invalid: bool
) -> Iterator[tuple[Batch, Parsed, NDArray[np.bool_]]]:
    """Yield each batch, the result of `parse`, and the mask of its valid rows."""
    # Without `drop_invalid`, output ends at the first error. The rest is only validated, so that one error lists all.
    for batch in batches:
        parsed = parse(batch)
        is_valid = row_errors.get_valid_mask(batch)
        if drop_invalid or not row_errors.reason_counts:
            yield batch, parsed, is_valid
        elif row_errors.is_full:
            return


def _describe_too_large(numbers: NDArray[np.float64], row_index: int) -> str:
    return f"expected a number within ±{MAX_MAGNITUDE:.2g}, found {numbers[row_index]:g}"


def _describe_empty(cell: object) -> str:
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return "an empty cell"
    return "NaN" if cell != cell else quote_value(cell)
