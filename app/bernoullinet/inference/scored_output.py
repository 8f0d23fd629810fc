"""Serializes scored rows as a file: the input columns, followed by the prediction columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.inference.scoring import ScoredBatch, Scorer
from bernoullinet.network.formulas import apply_threshold
from bernoullinet.reports.base import Label
from bernoullinet.tables.cells import format_cell
from bernoullinet.tables.output import OutputBlock, OutputFormat, iter_file_chunks


def stream_scored_file(scorer: Scorer, format: OutputFormat = "csv") -> Iterator[bytes]:
    """Return the file's bytes in chunks. No chunk is produced before the first batch has been scored."""
    names = ["probability", "label"]
    if scorer.options.explain:
        names += ["base", *(f"effect_{name}" for name in scorer.model.explainer.inputs)]
    blocks = (OutputBlock(scored.encoded.batch, _build_prediction_columns(scorer, scored)) for scored in scorer)
    numeric_columns = {column for column, spec in scorer.reader.inputs.items() if spec.kind in ("number", "angle")}
    return iter_file_chunks(scorer.table, names, blocks, format, numeric_columns)


def _build_prediction_columns(scorer: Scorer, scored: ScoredBatch) -> list[NDArray[Any]]:
    """Return one array per prediction column. Text has dtype `object`."""
    labels = _to_label_array(scorer.model.signature.labels)
    threshold = scorer.model.resolve_threshold(scorer.options.threshold)
    columns = [scored.probabilities, labels[apply_threshold(scored.probabilities, threshold)]]
    if scored.explanations is not None:
        columns.append(np.full(len(scored.probabilities), scored.explanations.base, np.float32))
        columns.extend(scored.explanations.effects.T)
    return columns


def _to_label_array(labels: Sequence[Label]) -> NDArray[Any]:
    """Return `labels` with one dtype, as Parquet requires. A mixed pair such as 3 and "not 3" becomes text."""
    types = set(map(type, labels))
    if types == {bool} or types <= {int, float}:
        pair = np.array(labels)
        if pair.dtype != object:
            return pair
    return np.array(list(map(format_cell, labels)), object)
