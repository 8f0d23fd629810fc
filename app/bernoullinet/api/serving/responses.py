"""Computes prediction responses, with synchronous functions that run on the event loop or on a thread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
from numpy.typing import NDArray
from starlette.responses import Response

from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.limits import MemoryReservation
from bernoullinet.api.http.problems import build_problem_response
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.requests import PredictionRequest, build_outlier_fields
from bernoullinet.encoding.encoder import FeatureReader
from bernoullinet.inference.model import Model
from bernoullinet.inference.scored_output import stream_scored_file
from bernoullinet.inference.scoring import ScoredBatch, Scorer
from bernoullinet.tables.table import CancellationCheck

if TYPE_CHECKING:
    from bernoullinet.inference.explanations import Explanations

CHUNK_MULTIPLY_ADDS = 4e9  # between checks for client disconnection
FEATURE_BYTES = 40  # per value of a batch, while it is encoded, scored and explained


def predict_batch(requests: Sequence[PredictionRequest], check_cancelled: CancellationCheck = lambda: None) -> None:
    """Set the `response` of one model version's requests, in one forward pass. An invalid request fails alone."""
    loaded_model = requests[0].loaded_model
    model = loaded_model.model
    blocks: list[Any] = [request.X for request in requests]
    X = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if len(X) <= loaded_model.max_batch_rows:
        p_hat, all_valid = model.predictor(X)
    else:
        p_hat = np.concatenate(list(map(model.compute_probabilities, _iter_row_chunks(model, X, check_cancelled))))
        all_valid = False
    batch_outliers = model.encoder.find_outliers(X)
    if model.invalidate_rows(X, p_hat, batch_outliers):
        all_valid = False
    valid_p_hats = []
    start = unusual_row_count = 0
    for request, block in zip(requests, blocks, strict=True):
        request_p_hat = p_hat[start : start + len(block)]
        start += len(block)
        if not all_valid and np.isnan(request_p_hat).any():
            error = request.build_nan_error(block, request_p_hat)
            request.response = build_problem_response(error, request.context.path)
            continue
        outliers = request.outliers
        if outliers is None and batch_outliers.row_count:
            outliers = batch_outliers if block is X else model.encoder.find_outliers(block)
        unusual_row_count += outliers.row_count if outliers else 0
        extra_fields = build_outlier_fields(outliers, request.context) if outliers else {}
        if request.ids is not None:
            extra_fields["ids"] = request.ids
        if request.options.explain:
            parts = [model.explainer(rows) for rows in _iter_row_chunks(model, block, check_cancelled)]
            explanations = model.explainer.concatenate_explanations(parts)
            extra_fields["explanations"] = _serialize_explanations(explanations, check_cancelled)
            loaded_model.explainer_loaded = True
        request.response = request.build_response(request_p_hat, extra_fields)
        valid_p_hats.append(request_p_hat)
    if valid_p_hats:
        valid_p_hat = p_hat if all_valid else np.concatenate(valid_p_hats)
        loaded_model.record_batch(len(valid_p_hats), valid_p_hat, unusual_row_count)


def predict_unbatched(request: PredictionRequest, reservation: MemoryReservation, as_csv: bool) -> Response:
    """Predict a request that is too large for a batch, within the limits of `reservation`."""
    if request.X is not None and not as_csv:
        reservation.reserve(request.estimate_response_bytes(request.row_count))
        predict_batch([request], reservation.check_cancelled)
        return request.response
    scorer = _ReservingScorer(request, reservation)
    if as_csv:
        chunks, notices = stream_scored_file(scorer), scorer.model.notices
        response = build_csv_response(chunks, request.loaded_model, scorer.reader, notices, reservation)
    else:
        rows, p_hat, explanations = scorer.score_table()
        extra_fields = build_reader_fields(scorer.reader, rows, request.options.missing, request.context)
        if explanations is not None:
            extra_fields["explanations"] = _serialize_explanations(explanations, reservation.check_cancelled)
        response = request.build_response(p_hat, extra_fields)
    request.loaded_model.record_batch(1, np.concatenate(scorer.probability_chunks), scorer.reader.outliers.row_count)
    return response


class _ReservingScorer(Scorer):
    """Reserves response memory per batch of rows, since a file's row count is unknown until its end."""

    def __init__(self, request: PredictionRequest, reservation: MemoryReservation) -> None:
        super().__init__(request.to_table(), request.loaded_model.model, request.options, reservation.check_cancelled)
        self._request = request
        self._reservation = reservation
        self.probability_chunks = [np.empty(0, np.float32)]

    def __iter__(self) -> Iterator[ScoredBatch]:
        for index, batch in enumerate(super().__iter__()):
            if index == 0:  # later batches reuse this memory
                self._reservation.reserve(FEATURE_BYTES * batch.encoded.features.size)
            self._reservation.reserve(self._request.estimate_response_bytes(len(batch.probabilities)))
            self.probability_chunks.append(batch.probabilities)
            yield batch


def _iter_row_chunks(model: Model, X: NDArray[Any], check_cancelled: CancellationCheck) -> Iterator[NDArray[Any]]:
    chunk_rows = int(CHUNK_MULTIPLY_ADDS / len(model.theta)) + 1
    for start in range(0, len(X), chunk_rows):
        check_cancelled()
        yield X[start : start + chunk_rows]


def _serialize_explanations(explanations: "Explanations", check_cancelled: CancellationCheck) -> orjson.Fragment:
    """Serialize row by row, to bound the live Python objects and let other threads take the GIL."""
    text = bytearray()  # not a list: each result of `orjson.dumps` keeps a buffer of several KiB, however short it is
    for explanation in explanations:
        check_cancelled()
        text += orjson.dumps(explanation)
        text += b","
    return orjson.Fragment(b"".join((b"[", memoryview(text)[:-1], b"]")))


def build_reader_fields(
    reader: FeatureReader, rows: NDArray[np.int64], missing: str, context: RequestContext
) -> dict[str, Any]:
    """Return the optional fields of a response to a table, whose row numbers `rows` were scored."""
    fields = build_outlier_fields(reader.outliers, context)
    if reader.ids is not None:
        fields["ids"] = reader.ids
    if missing == "drop" or reader.drop_counts:
        fields |= {"rows": rows, "dropped": reader.drop_counts}
    return fields


def build_csv_response(
    chunks: Iterable[bytes],
    loaded_model: LoadedModel,
    reader: FeatureReader,
    notices: Mapping[str, object],
    reservation: MemoryReservation,
) -> Response:
    """Score all rows before sending any, so that an invalid last row gives an error instead of a truncated file."""
    content = bytearray()
    for chunk in chunks:
        reservation.reserve(len(chunk))
        content += chunk
    outliers = reader.outliers
    metadata: dict[str, Any] = {"model": loaded_model.name, "version": loaded_model.version}
    metadata |= {"dropped": reader.drop_counts.total(), "unusual": outliers.row_count}
    metadata |= notices
    if outliers.uncertain_time_counts:
        metadata["doubtful-times"] = sum(outliers.uncertain_time_counts.values())
    if outliers.row_count:
        metadata["unusual-rows"] = ",".join(map(str, outliers.first_rows))
    headers = {
        f"BernoulliNet-{name.title()}": orjson.dumps(value).strip(b'"').decode("ascii", "ignore")
        for name, value in metadata.items()
    }
    return Response(memoryview(content), headers=headers, media_type="text/csv")
