"""Reads the columns that are used only as ranks: `split_by`, and the covariates of the evidence baseline."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.temporal import FIELD_ORDERS, ORDER_REMEDIES, parse_timestamp
from bernoullinet.encoding.vocabulary import Vocabulary
from bernoullinet.errors import InvalidInput, Remedy, quote_value
from bernoullinet.settings.births import DateOrder
from bernoullinet.tables.table import Batch

EXPECTED_ORDER_VALUE = "expected a number, or a date such as 2024-03-26"


class OrderReader:
    """Parses each cell in every field order, since only the last row may show whether the day or month is first."""

    def __init__(self, column: int, name: str, date_order: DateOrder | None) -> None:
        self.column = column
        self._name = name
        self._field_orders = FIELD_ORDERS if date_order is None else (date_order,)
        self._is_date_column: bool | None = None

    def read_batch(self, batch: Batch) -> NDArray[np.float64]:
        """Return [rows x field orders]: NaN for an empty cell, and inf for one that is invalid in that order."""
        numbers = batch.parse_column(self.column)
        is_present = ~np.isnan(numbers)
        if self._is_date_column is None and is_present.any():
            self._is_date_column = bool(np.isinf(numbers[is_present]).mean() > 0.5)
        if not self._is_date_column:
            return np.repeat(numbers[:, None], len(self._field_orders), axis=1)
        indices, texts = batch.factorize_column(self.column)
        parsed = [[parse_timestamp(text, order) for order in self._field_orders] for text in texts]
        timestamps = np.array(parsed)[indices]
        timestamps[~is_present] = np.nan
        return timestamps

    def compute_ranks(self, candidates: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each row's chronological rank, from 0. Rows with equal timestamps have equal ranks."""
        valid_candidates = [candidate for candidate in candidates.T if np.isfinite(candidate).all()]
        rankings = [np.unique(candidate, return_inverse=True)[1] for candidate in valid_candidates]
        if not rankings:
            raise self._build_error("mix day-first and month-first formats. Write them as 2024-03-26")
        if not all(np.array_equal(rankings[0], ranking) for ranking in rankings[1:]):
            detail = "could be day-first or month-first. Set `date_order`, or write them as 2024-03-26"
            raise self._build_error(detail, ORDER_REMEDIES)
        return rankings[0].astype(np.float64)

    def _build_error(self, detail: str, remedies: Sequence[Remedy] = ()) -> InvalidInput:
        message = f"split_by: the dates in {quote_value(self._name)} {detail}"
        return InvalidInput(message, code="ambiguous_date", field="split_by", column=self._name, remedies=remedies)


class CovariateReader:
    """Converts a column to ranks: numbers in ascending order, then text in alphabetical order."""

    def __init__(self, column: int) -> None:
        self.column = column
        self._vocabulary = Vocabulary()

    def read_batch(self, batch: Batch) -> NDArray[np.int32]:
        return self._vocabulary.encode(*batch.factorize_column(self.column), count_spellings=False)

    def compute_ranks(self, codes: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return the rank of each code from `read_batch`, or NaN for an empty cell."""
        counts = np.bincount(codes[codes >= 0], minlength=len(self._vocabulary))
        sorted_codes = self._vocabulary.list_sorted_codes(counts)
        ranks = np.full(len(counts) + 1, np.nan)  # the last element serves EMPTY_CODE (-1)
        ranks[sorted_codes] = np.arange(len(sorted_codes))
        return ranks[codes]
