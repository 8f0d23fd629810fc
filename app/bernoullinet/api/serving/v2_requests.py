"""The Open Inference Protocol's implementation of PredictionRequest."""

import re
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from starlette.responses import Response

from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.json_body import Bytes, Reserve
from bernoullinet.api.serving import v2_tensors
from bernoullinet.api.serving.loaded_model import Probabilities
from bernoullinet.api.serving.requests import PredictionRequest
from bernoullinet.errors import InvalidInput, NotFoundError, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.settings.training import PredictOptions
from bernoullinet.tables.memory import wrap_columns, wrap_matrix
from bernoullinet.tables.table import MAX_COLUMNS, Table


def parse_version(version: str | None) -> int | None:
    if version is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", version):
        raise NotFoundError(f"version: expected a version number, found {quote_value(version)}")
    return None if version is None else int(version)


class TensorPredictionRequest(PredictionRequest):
    options = PredictOptions()

    def __init__(
        self,
        name: str,
        version: str | None,
        context: RequestContext,
        body: Bytes,
        reserve: Reserve,
        raw_model: Model | None = None,
    ) -> None:
        """`raw_model` is the model whose one input tensor `body` holds, if it has no JSON."""
        self.context = context
        self.model_name = name
        self.version = parse_version(version)
        self._infer_request, self._arrays = v2_tensors.decode_request(
            body, context.headers.get(v2_tensors.JSON_LENGTH_KEY), reserve, raw_model
        )
        self.row_count = len(self._arrays[0])
        self.array_bytes = sum([values.nbytes for values in self._arrays])

    def get_features(self) -> NDArray[Any] | None:
        X = self._arrays[0]
        is_one_matrix = len(self._arrays) == 1 and X.ndim == 2
        return X if is_one_matrix and self.loaded_model.model.encoder.is_feature_matrix(X) else None

    def to_table(self) -> Table:
        names = [tensor.name for tensor in self._infer_request.inputs]
        row_count = self.row_count
        if len(names) > 1:
            for name, column in zip(names, self._arrays, strict=True):
                if column.shape not in ((row_count,), (row_count, 1)):
                    cause = f"expected a column shaped [{row_count}] or [{row_count}, 1], found {list(column.shape)}"
                    raise InvalidInput(f"input {quote_value(name)}: {cause}", field="inputs", code="wrong_shape")
            return wrap_columns([column.ravel() for column in self._arrays], names)
        X = self._arrays[0]
        signature = self.loaded_model.model.signature
        width = len(signature.input_names)
        matrix = X.reshape(row_count, -1)
        if matrix.shape[1] != width and (X.ndim == 1 or signature.recipe or X.shape[1] > MAX_COLUMNS):
            cause = f"expected shape [rows, {width}], found {list(X.shape)}"
            raise InvalidInput(f"input {quote_value(names[0])}: {cause}", field="inputs", code="wrong_column_count")
        return wrap_columns(list(matrix.T)) if X.dtype == np.object_ else wrap_matrix(matrix)

    def build_response(self, p_hat: Probabilities, extra_fields: dict[str, Any]) -> Response:
        """V2 parameters must be scalars, so a list or an object is sent as a JSON string."""
        loaded_model = self.loaded_model
        metadata: dict[str, Any] = {"model_name": loaded_model.name, "model_version": str(loaded_model.version)}
        parameters = {
            name: orjson.dumps(value).decode() if isinstance(value, list | dict) else value
            for name, value in (loaded_model.model.notices | extra_fields).items()
        }
        if parameters:
            metadata["parameters"] = parameters
        return v2_tensors.encode_response(self._infer_request, metadata, loaded_model.model, p_hat)
