"""Scores a table in batches: a probability, and optionally an explanation, for each row."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.encoder import EncodedBatch, FeatureReader
from bernoullinet.inference.model import Model
from bernoullinet.settings.training import PredictOptions
from bernoullinet.tables.table import Batch, CancellationCheck, Table

if TYPE_CHECKING:
    from bernoullinet.inference.explanations import Explanations

MAX_FEATURE_CELLS = 2**21  # per batch, since one row of categories or one birth expands to hundreds of features
OVERFLOW_DETAIL = "the row's values overflow the network"


class ScoredBatch(NamedTuple):
    encoded: EncodedBatch
    probabilities: NDArray[np.float32]
    explanations: "Explanations | None"


class ScoredTable(NamedTuple):
    row_numbers: NDArray[np.int64]  # of the rows that were scored
    probabilities: NDArray[np.float32]
    explanations: "Explanations | None"


class Scorer:
    """Scores a table in bounded memory. The constructor raises for a missing column, before any output."""

    def __init__(
        self,
        table: Table,
        model: Model,
        options: PredictOptions | None = None,
        check_cancelled: CancellationCheck = lambda: None,
    ) -> None:
        """`check_cancelled` is called between batches, and aborts scoring by raising an exception."""
        self.table = model.encoder.resolve_header(table).with_cancellation(check_cancelled)
        self.model, self.notices = model, model.notices
        self.options = options or PredictOptions()
        self.reader = FeatureReader(model.encoder, self.table, self.options)
        self._check_cancelled = check_cancelled

    def __iter__(self) -> Iterator[ScoredBatch]:
        for encoded in self.reader.encode_batches(self._iter_batches()):
            probabilities = self.model.compute_probabilities(encoded.features)
            is_overflow = np.isnan(probabilities)
            if is_overflow.any():
                self.reader.row_errors.add(
                    encoded.batch, is_overflow, None, "too large", lambda _: OVERFLOW_DETAIL, code="out_of_range"
                )
                if self.options.missing != "drop" or is_overflow.all():
                    continue  # without missing=drop, the reader raises after the last batch
                encoded = encoded.filter_rows(~is_overflow)
                probabilities = probabilities[~is_overflow]
            explanations = self.model.explainer(encoded.features) if self.options.explain else None
            yield ScoredBatch(encoded, probabilities, explanations)

    def _iter_batches(self) -> Iterator[Batch]:
        step = max(MAX_FEATURE_CELLS // len(self.model.signature.feature_names), 1)
        for batch in self.table.prefetch_batches():
            for start in range(0, len(batch), step):
                self._check_cancelled()
                yield batch if len(batch) <= step else batch.take(np.arange(len(batch)) // step == start // step)

    def score_table(self) -> ScoredTable:
        row_numbers = [np.empty(0, np.int64)]
        probabilities = [np.empty(0, np.float32)]
        explanations = []
        for scored in self:
            row_numbers.append(scored.encoded.batch.row_numbers)
            probabilities.append(scored.probabilities)
            self.reader.collect_ids(scored.encoded.batch)
            if scored.explanations is not None:
                explanations.append(scored.explanations)
        all_explanations = self.model.explainer.concatenate_explanations(explanations) if self.options.explain else None
        return ScoredTable(np.concatenate(row_numbers), np.concatenate(probabilities), all_explanations)
