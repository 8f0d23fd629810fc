"""Validated training data: the common result of every input format, and what a job stores on disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.encoder import Encoder
from bernoullinet.encoding.signature import Signature
from bernoullinet.reports.training import DataNotes
from bernoullinet.tables.table import CancellationCheck

ORIGIN_SAMPLE_ROWS = 101
FEATURE_BLOCK_ROWS = 4096  # births whose chart features are computed between two cancellation checks


@dataclass(frozen=True)
class Dataset:
    """N examples, one per row.

    A feature's value is `origin + values`. Subtracting a typical value in float64 lets float32 represent Julian days
    or timestamps at full precision, in half the memory. NaN is a missing value, to be filled from the training rows.
    The level features of a category hold its level's code, since their values depend on the split.
    """

    signature: Signature
    values: NDArray[np.float32]  # [N x features]; chart features are appended when training starts
    origin: NDArray[np.float64]  # [features]
    y: NDArray[np.uint8]  # [N]; all ones for an event list whose control dates are not yet sampled
    weights: NDArray[np.float64] | None = None  # [N]
    groups: NDArray[np.int64] | None = None  # [N]; rows with the same group id stay in one partition
    births: NDArray[np.float64] | None = None  # [N x 4]: Julian day (UT), latitude, longitude, event's day or NaN
    covariates: NDArray[np.float64] | None = None  # [N x covariates], for the baseline; a category is its rank
    notes: DataNotes = field(default_factory=DataNotes)  # becomes `report.data`
    warnings: list[str] = field(default_factory=list)  # added to `report.warnings`
    order: NDArray[np.float64] | None = None  # [N]; each row's chronological rank, if `split_by` is set
    observation: NDArray[np.float64] | None = None  # [N x 2] for a cohort; see `ObservationReader.read_batch`

    def with_chart_features(self, check_cancelled: CancellationCheck) -> "Dataset":
        """Return a copy with the chart features of `births` appended to `values`, if the signature has a recipe."""
        if self.signature.recipe is None or self.births is None:
            return self
        offset, padding = len(self.origin), (0, len(self.signature.feature_names) - len(self.origin))
        values = np.pad(self.values, ((0, 0), padding))
        for start in range(0, len(values), FEATURE_BLOCK_ROWS):
            check_cancelled()
            block = slice(start, start + FEATURE_BLOCK_ROWS)
            values[block, offset:] = Encoder(self.signature).compute_chart_features(self.births[block])
        return replace(self, values=values, origin=np.pad(self.origin, padding))


def center_blocks(
    blocks: Iterable[NDArray[np.floating[Any]]], origin: NDArray[np.float64] | None = None, capacity: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    """Concatenate and center `blocks`, and return a dataset's `values` and `origin`. Block sizes affect neither.

    `capacity` is the expected row count. Allocating it at once gets huge pages, unlike growing the array.
    """
    block_iterator = iter(blocks)
    leading_blocks = []
    for block in block_iterator:
        leading_blocks.append(block)
        if sum(map(len, leading_blocks)) >= ORIGIN_SAMPLE_ROWS:
            break
    if origin is None:
        first_rows = np.concatenate([block[:ORIGIN_SAMPLE_ROWS] for block in leading_blocks])
        sample = first_rows[:ORIGIN_SAMPLE_ROWS].astype(np.float64, copy=False)
        median_index = np.maximum(np.count_nonzero(~np.isnan(sample), axis=0) - 1, 0) // 2
        origin = np.nan_to_num(np.sort(sample, axis=0)[median_index, np.arange(sample.shape[1])])
    values, row_count = np.empty((capacity, len(origin)), np.float32), 0
    for block in chain(leading_blocks, block_iterator):
        start, row_count = row_count, row_count + len(block)
        if row_count > len(values):
            values.resize((row_count, len(origin)), refcheck=False)  # concatenating would double the peak memory
        np.subtract(block, origin, out=values[start:row_count], casting="same_kind")
    return values[:row_count], origin
