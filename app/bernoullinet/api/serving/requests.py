"""The base class of parsed prediction requests, shared by all routes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from starlette.responses import Response

from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.json_body import CHUNK_BYTES, Bytes, Reserve
from bernoullinet.api.serving.loaded_model import MAX_BATCH_MULTIPLY_ADDS, MAX_INLINE_ROWS, LoadedModel, Probabilities
from bernoullinet.encoding.encoder import FeatureReader
from bernoullinet.encoding.outliers import OutlierCollector
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.training import PredictOptions
from bernoullinet.tables.table import Table

MAX_INLINE_TABLE_ROWS = 50  # the event loop encodes or explains this many rows of objects, categories or births
MAX_SMALL_EXPLANATION_BYTES = 2**22
EFFECT_BYTES = 28  # one explanation effect, as text and in its array
BASE_BYTES = 48  # the rest of one explanation, as text
ROW_BYTES = 96  # per row, while the response is serialized

ResponseCallback = Callable[[Response], object]
RequestParser = Callable[[RequestContext, Bytes, Reserve], "PredictionRequest"]


class NeedsThreadError(Exception):
    pass


def reject_slow_parse(_: int) -> None:
    """A `Reserve` callback that always raises. The parser calls it only for work too slow for the event loop."""
    raise NeedsThreadError


class PredictionRequest(ABC):
    context: RequestContext
    model_name: str | None
    version: int | None
    options: PredictOptions
    row_count: int
    array_bytes: int  # the size of the parsed numeric arrays
    loaded_model: LoadedModel
    X: NDArray[Any] | None = None  # [rows x features], set by `prepare` or by encoding
    outliers: OutlierCollector | None = None  # set by encoding; rows that need no encoding are checked with their batch
    ids: list[int | str | None] | None = None  # set by encoding, if the births have ids
    response: Response
    on_response: ResponseCallback

    def get_features(self) -> NDArray[Any] | None:
        """Return the rows as the feature matrix X, or None if they need encoding."""
        return None

    @abstractmethod
    def to_table(self) -> Table:
        """Return the rows as a Table, for the model's encoder."""

    @abstractmethod
    def build_response(self, p_hat: Probabilities, extra_fields: dict[str, Any]) -> Response:
        """Build the response, including the optional `extra_fields`."""

    def build_nan_error(self, X: NDArray[Any], p_hat: Probabilities) -> InvalidInput:
        """Return the error that explains a NaN in `p_hat`."""
        return self.loaded_model.model.build_nan_error(X, p_hat)

    def prepare(self, loaded_model: LoadedModel, body_bytes: int) -> bool:
        """Set `X` if the rows need no encoding, and return whether the request is small enough to join a batch.

        Any per-row cost beyond one forward pass must be accounted for here and in `estimate_response_bytes`.
        """
        self.loaded_model = loaded_model
        self.X = self.get_features()
        is_small_table = self.row_count <= MAX_INLINE_TABLE_ROWS and body_bytes <= CHUNK_BYTES
        if self.options.explain and not (is_small_table and loaded_model.can_explain_inline(self.row_count)):
            return False
        is_cheap = self.X is not None or (is_small_table and self.options.missing != "drop")
        return is_cheap and self.row_count <= loaded_model.max_batch_rows

    def encode_rows(self) -> tuple[NDArray[Any], OutlierCollector]:
        """Set and return `X` and `outliers`, and set `ids`."""
        reader = FeatureReader(self.loaded_model.model.encoder, self.to_table(), self.options)
        self.X = np.ascontiguousarray(reader.encode_table())
        self.outliers, self.ids = reader.outliers, reader.ids
        return self.X, self.outliers

    def estimate_response_bytes(self, row_count: int) -> int:
        """Return the memory needed to build the response for `row_count` rows."""
        signature = self.loaded_model.model.signature
        text_bytes = max(len(orjson.dumps(label)) for label in signature.labels)
        if self.options.explain:
            names = signature.input_names
            text_bytes += BASE_BYTES + len(orjson.dumps(names)) + EFFECT_BYTES * len(names)
        return row_count * (ROW_BYTES + 3 * text_bytes)

    def is_small(self, row_count: int) -> bool:
        """Return whether `row_count` rows can be processed in a few milliseconds."""
        fits_memory = not self.options.explain or self.estimate_response_bytes(row_count) <= MAX_SMALL_EXPLANATION_BYTES
        return fits_memory and row_count * len(self.loaded_model.model.theta) <= MAX_BATCH_MULTIPLY_ADDS


def build_outlier_fields(outliers: OutlierCollector, context: RequestContext) -> dict[str, Any]:
    """Return the response's outlier fields. `usual` reveals training data, so it requires the full-access key."""
    fields = outliers.to_response_fields()
    if outliers.row_count and not context.has_full_access:
        fields["unusual"] = [{key: entry[key] for key in entry if key != "usual"} for entry in fields["unusual"]]
    return fields


def to_json_list(values: NDArray[Any]) -> Any:
    """Convert `values` for orjson. A long array is serialized here in chunks, releasing the GIL between them."""
    if len(values) <= MAX_INLINE_ROWS:
        return _to_serializable(values)
    slices = (values[start : start + MAX_INLINE_ROWS] for start in range(0, len(values), MAX_INLINE_ROWS))
    chunks = [orjson.dumps(_to_serializable(part), option=orjson.OPT_SERIALIZE_NUMPY) for part in slices]
    text = b",".join([chunk[1:-1] for chunk in chunks])
    del chunks
    return orjson.Fragment(b"[%b]" % text)


def _to_serializable(values: NDArray[Any]) -> Any:
    """Widen floats to float64, so that a client that applies the threshold reproduces the response's labels."""
    return values.astype(np.float64) if values.dtype.kind == "f" else values.tolist()
