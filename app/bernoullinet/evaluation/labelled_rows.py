"""Scores a labelled table in one pass, retaining only the per-row values that the metrics need."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.continuation import inherit_labels
from bernoullinet.datasets.controls import match_controls
from bernoullinet.datasets.groups import group_births
from bernoullinet.datasets.labels import BinaryLabels, LabelReader
from bernoullinet.encoding.encoder import EncodedBatch
from bernoullinet.encoding.vocabulary import EMPTY_CODE
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.evaluation.row_context import RowContext, RowContextReader, compute_chart_logits
from bernoullinet.inference.model import Model
from bernoullinet.inference.row_hashes import TrainingRowHashes
from bernoullinet.inference.scoring import Scorer
from bernoullinet.settings.reading import ColumnOptions
from bernoullinet.settings.training import EvaluateOptions, PredictOptions, ScoringOptions
from bernoullinet.stats.groups import count_distinct_codes, hash_centered_rows, hash_rows, is_in_sorted
from bernoullinet.tables.table import Batch, CancellationCheck, Table, Values, format_reason_counts, format_value_list

CONTROL_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class LabelledRows:
    row_numbers: NDArray[np.int64]  # each row's number in the table; a negative id for a control date
    z: NDArray[np.float64]  # logits
    y: NDArray[np.uint8]
    context: RowContext
    is_training_row: NDArray[np.bool_] | None
    label_column: str | None
    dropped: dict[str, int]
    unusual_row_count: int
    warnings: tuple[str, ...]

    def intersect_rows(self, other: "LabelledRows") -> "LabelledRows":
        """Return the rows that are also in `other`."""
        is_common = np.isin(self.row_numbers, other.row_numbers)
        if is_common.all():
            return self
        if count_distinct_codes(self.y[is_common]) < 2:
            message = "against: expected both labels among the rows that both models can score"
            raise InvalidInput(message, code="single_class", field="against")
        arrays = {name: value[is_common] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        dropped = self.dropped | {"unusable for the other model": int(np.sum(self.row_numbers[~is_common] >= 0))}
        return replace(self, **arrays, context=self.context.take(is_common), dropped=dropped)  # type: ignore[arg-type]


def score_labelled_rows(
    table: Table, model: Model, options: EvaluateOptions, labels: Values | None, check_cancelled: CancellationCheck
) -> LabelledRows:
    if labels is None and options.label is None and _is_event_list(table, model):
        return _score_events(table, model, options, check_cancelled)
    scorer = _LabelScorer(table, model, options, labels, check_cancelled)
    context_reader = RowContextReader(scorer.table, model, scorer.options)
    hashes = model.row_hashes
    if hashes and not (model.signature.recipe or hashes.is_distinctive):
        hashes = None
    chunks: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for rows, probabilities, _ in scorer:
        chunks["numbers"].append(rows.batch.row_numbers)
        chunks["logits"].append(_recover_logits(model, rows.features, probabilities))
        chunks["labels"].append(scorer.get_label_codes(rows.batch))
        context_reader.read_batch(rows)
        lacks_births = model.signature.recipe is not None and rows.births is None
        if hashes and not lacks_births:
            chunks["is_training_row"].append(_flag_training_rows(rows, hashes))
    dropped = dict(scorer.reader.drop_counts)
    if not chunks:
        raise _build_no_rows_error(dropped)
    arrays = {name: np.concatenate(chunks.pop(name)) for name in list(chunks)}
    parsed_labels = _match_model_labels(scorer.label_reader, arrays["labels"], model)
    return LabelledRows(
        row_numbers=arrays["numbers"],
        z=arrays["logits"],
        y=parsed_labels.y,
        context=context_reader.build_context(len(parsed_labels.y)),
        is_training_row=arrays.get("is_training_row"),
        label_column=scorer.label_reader.column,
        dropped=dropped,
        unusual_row_count=scorer.reader.outliers.row_count,
        warnings=(*parsed_labels.warnings, *context_reader.warnings),
    )


def _build_no_rows_error(dropped: dict[str, int]) -> InvalidInput:
    cause = f"all rows were dropped ({format_reason_counts(dropped)})" if dropped else "expected rows, found 0 rows"
    return InvalidInput(cause, code="no_rows")


def _is_event_list(table: Table, model: Model) -> bool:
    """Return whether `table` has no labels, and `model` is of events and expects no label column."""
    recipe = model.signature.recipe
    expects_labels = model.label_column is not None and "controls" not in model.report.get("data", {})
    has_labels = table.find_column(model.label_column or "label") is not None
    return recipe is not None and recipe.name == "event" and not expects_labels and not has_labels


def _score_events(
    table: Table, model: Model, options: EvaluateOptions, check_cancelled: CancellationCheck
) -> LabelledRows:
    """Score a list of events and the control dates that training would draw for it."""
    scoring_options = {field: getattr(options, field) for field in ScoringOptions.model_fields}
    scorer = Scorer(table, model, PredictOptions.model_construct(**scoring_options), check_cancelled)
    context_reader = RowContextReader(scorer.table, model, scorer.options)
    number_chunks, input_chunks = [], []
    for rows, _, _ in scorer:
        if rows.births is None:
            message = "labels: this field is required for feature vectors, which cannot be given control dates"
            raise InvalidInput(message, code="missing_field", field="labels")
        number_chunks.append(rows.batch.row_numbers)
        input_chunks.append(rows.features[:, : model.signature.chart_offset].copy())
        context_reader.read_batch(rows)
    dropped = dict(scorer.reader.drop_counts)
    if not number_chunks:
        raise _build_no_rows_error(dropped)
    numbers, inputs = np.concatenate(number_chunks), np.concatenate(input_chunks)
    context, groups = context_reader.build_context(len(numbers)), context_reader.build_identifier_groups(len(numbers))
    assert context.births is not None
    controls = match_controls(context.births, groups if count_distinct_codes(groups) < len(groups) else None)
    indices, births = controls.event_indices, controls.births
    if unmatched_count := len(numbers) - len(indices) // 2:
        dropped["no other person born in the same year"] = unmatched_count

    z = np.empty(len(births))
    chart_logits = np.empty(len(births)) if model.signature.is_mixed else None
    for start in range(0, len(births), CONTROL_BLOCK_ROWS):
        check_cancelled()
        block = slice(start, start + CONTROL_BLOCK_ROWS)
        X = np.hstack([inputs[indices[block]], model.encoder.compute_chart_features(births[block])])
        z[block] = _recover_logits(model, X, model.compute_probabilities(X))
        if chart_logits is not None:
            chart_logits[block] = compute_chart_logits(model, X)
    # A control's id includes its birth, so that two models are compared only on the controls that they share.
    control_ids = -1 - (hash_rows(np.column_stack([numbers[indices], births])) >> 1).astype(np.int64)
    covariates = {name: values[indices] for name, values in context.covariates.items()}
    hashes = model.row_hashes
    return LabelledRows(
        row_numbers=np.where(controls.y, numbers[indices], control_ids),
        z=z,
        y=controls.y,
        context=RowContext(group_births(births, controls.groups), births, covariates, chart_logits),
        is_training_row=is_in_sorted(hash_rows(births[:, :3]), hashes.keys) if hashes else None,
        label_column=None,
        dropped=dropped,
        unusual_row_count=scorer.reader.outliers.row_count,
        warnings=(f"The rows have no labels, so {len(z) // 2:,} control dates were added.", *context_reader.warnings),
    )


class _LabelScorer(Scorer):
    """Reads each row's label before its inputs, so that a missing label is handled like any other row error."""

    def __init__(
        self,
        table: Table,
        model: Model,
        options: EvaluateOptions,
        labels: Values | None,
        check_cancelled: CancellationCheck,
    ) -> None:
        table = model.encoder.resolve_header(table)
        if labels is not None and options.label is not None:
            raise InvalidInput("pass `labels` or set `label`, not both", code="conflicting_settings", field="label")
        self._column = _find_label_column(table, model, options) if labels is None else None
        name = None if self._column is None else table.names[self._column]
        scoring_options = {field: getattr(options, field) for field in ScoringOptions.model_fields}
        scoring_options["ignore"] = (*options.ignore, *filter(None, [name]))
        super().__init__(table, model, PredictOptions.model_construct(**scoring_options), check_cancelled)
        if self._column in self.reader.inputs:
            message = f"label: column {quote_value(name)} is an input of the model, so it cannot be the label"
            raise InvalidInput(message, code="conflicting_settings", field="label")

        separator = model.settings.get("label_separator")
        label_options = ColumnOptions(positive_label=model.signature.labels[1], label_separator=separator)
        self.label_reader = LabelReader(label_options, name, keep_text=table.filename is None)
        self._explicit_codes = None if labels is None else self._read_label_list(labels)
        if self._column is not None:
            texts = (text for batch in self.table for text in batch.factorize_column(self._column)[1])
            self.label_reader.detect_blank_class(texts)
        self._last_batch = (np.empty(0, np.int64), np.empty(0, np.int32))

    def get_label_codes(self, batch: Batch) -> NDArray[np.int32]:
        """Return the label codes of `batch`, which must be a subset of the batch that was read last."""
        row_numbers, codes = self._last_batch
        return codes[np.searchsorted(row_numbers, batch.row_numbers)]

    def _read_label_list(self, labels: Values) -> NDArray[np.int32]:
        row_count = sum(map(len, self.table))
        if len(labels) != row_count:
            actual = f"{row_count:,} rows and {len(labels):,} labels"
            raise InvalidInput(f"labels: expected one for each row, found {actual}", code="wrong_shape", field="labels")
        self.reader.row_errors.fields_by_reason["no label"] = "labels"
        return self.label_reader.read_values(labels, np.arange(1, row_count + 1))

    def _iter_batches(self) -> Iterator[Batch]:
        start = 0
        for batch in super()._iter_batches():
            if self._explicit_codes is None:
                assert self._column is not None
                codes = self.label_reader.read_column(batch, self._column)
            else:
                codes = self._explicit_codes[start : start + len(batch)]
            start += len(batch)
            self._last_batch = (batch.row_numbers, codes)
            empty = codes == EMPTY_CODE
            self.reader.row_errors.add(
                batch, empty, self._column, "no label", lambda _: "expected a label, found none", code="missing_value"
            )
            yield batch


def _find_label_column(table: Table, model: Model, options: EvaluateOptions) -> int:
    if options.label is not None:
        column: int | None = table.require_column(options.label, "label")
    else:
        column = table.find_column(model.settings.get("label") or "label")
    if column is None:
        actual = format_value_list(table.names)
        message = f"label: expected a label column, found {actual}. Set `label`, or pass `labels`"
        raise InvalidInput(message, code="missing_column", field="label")
    return column


def _match_model_labels(reader: LabelReader, codes: NDArray[np.int32], model: Model) -> BinaryLabels:
    """Map `codes` to the model's labels. Other values are negative only if they were in training, else they raise."""
    labels = model.signature.labels
    spellings = (int(labels[1]), bool(labels[1])) if set(labels) == {0, 1} else (labels[1],)  # 1 equals true
    for positive_label in spellings:
        reader.options = reader.options.model_copy(update={"positive_label": positive_label})
        try:
            parsed_labels = inherit_labels(reader.binarize_labels(codes), model)
        except InvalidInput as error:
            if error.field != "positive_label":
                raise
        else:
            if parsed_labels.values == labels:
                return parsed_labels
    raise reader.build_mismatch_error(codes, labels)


def _flag_training_rows(rows: EncodedBatch, hashes: TrainingRowHashes) -> NDArray[np.bool_]:
    keys = hash_centered_rows(rows.features, hashes.origin) if rows.births is None else hash_rows(rows.births[:, :3])
    return is_in_sorted(keys, hashes.keys)


def _recover_logits(model: Model, X: NDArray[Any], probabilities: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the logits of the served `probabilities`. Those saturated at 0 or 1 are recomputed from the network."""
    p_hat = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        z = np.log(p_hat) - np.log1p(-p_hat)
    saturated = np.isinf(z)
    if saturated.any():
        z[saturated] = model.predictor(X[saturated], probabilities=False)[0]
    return z
