"""The JSON and file requests of POST /predict, and their responses."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response

from bernoullinet.api.http import json_body
from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.json_body import Bytes, Names, Reserve
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.http.uploads import UploadedFile, build_table, pop_rows, require_rows
from bernoullinet.api.serving.fields import PredictFields
from bernoullinet.api.serving.loaded_model import Probabilities
from bernoullinet.api.serving.requests import PredictionRequest, to_json_list
from bernoullinet.errors import InvalidInput, MalformedInputError, quote_value
from bernoullinet.network.formulas import apply_threshold
from bernoullinet.settings.base import parse_options
from bernoullinet.tables.memory import infer_row_width
from bernoullinet.tables.table import Table, format_value_list

MAX_CACHED_FIELDS_BYTES = 4096
MIN_VECTORIZED_ROWS = 32  # below this, Python lists are faster than NumPy arrays


class PredictRouteRequest(PredictionRequest):
    options: PredictFields

    def build_response(self, p_hat: Probabilities, extra_fields: dict[str, Any]) -> Response:
        loaded_model = self.loaded_model
        label_pair = loaded_model.model.signature.labels
        threshold = loaded_model.model.resolve_threshold(self.options.threshold)
        if len(p_hat) < MIN_VECTORIZED_ROWS:
            probabilities = p_hat.tolist()
            labels = [label_pair[p >= threshold] for p in probabilities]
        else:
            probabilities = to_json_list(p_hat)
            labels = to_json_list(np.array(label_pair, object).take(apply_threshold(p_hat, threshold)))
        content = {
            "model": loaded_model.name,
            "version": loaded_model.version,
            "probabilities": probabilities,
            "labels": labels,
            **loaded_model.model.notices,
            **extra_fields,
        }
        return JsonResponse(content)


class JsonPredictionRequest(PredictRouteRequest):
    def __init__(self, context: RequestContext, text: Bytes, reserve: Reserve) -> None:
        extraction = json_body.FEATURES_EXTRACTOR.extract(text, reserve)
        matrix, names, remainder = extraction
        fields = None
        if matrix is not None and len(remainder) <= MAX_CACHED_FIELDS_BYTES:
            fields = _parse_fields_cached(bytes(remainder), names)
        self.field = "features"
        self.rows: Any = matrix
        if fields is None:
            document = json_body.assemble_document(text, extraction, reserve)
            self.field, self.rows = pop_rows(document)
            fields = parse_options(PredictFields, document)
        self.context, self.options = context, fields
        self.model_name, self.version = fields.model, fields.version
        self.row_count = len(self.rows)
        self.array_bytes = 0 if matrix is None else matrix.nbytes

    def get_features(self) -> NDArray[Any] | None:
        model = self.loaded_model.model
        if self.options.missing == "drop" or not model.encoder.is_feature_matrix(self.rows):
            return None
        names = self.options.feature_names
        if names is None:
            return self.rows
        return _reorder_columns(self.rows, names, model.signature.feature_names)

    def to_table(self) -> Table:
        field, signature = self.field, self.loaded_model.model.signature
        require_rows(field, self.rows)
        if field == "births" and signature.recipe is None:
            cause = f"model {self.loaded_model.name!r} was trained on features, so it expects `features`"
            raise InvalidInput(f"births: {cause}", field=field, code="incompatible_model")
        if signature.recipe is None and self.options.feature_names is None and not isinstance(self.rows[0], dict):
            self._check_row_lengths([column.name for column in signature.inputs])
        return build_table(field, self.rows, self.options, self.loaded_model.model.extra_birth_fields)

    def build_nan_error(self, X: NDArray[Any], p_hat: Probabilities) -> InvalidInput:
        """Prefer the encoder's error, which suggests a remedy for missing values and identifies columns by name."""
        model = self.loaded_model.model
        if self.options.feature_names or np.isnan(X).any():
            try:
                model.encoder.encode_table(self.to_table(), self.options)
            except InvalidInput as error:
                return error
        return super().build_nan_error(X, p_hat)

    def _check_row_lengths(self, names: list[str]) -> None:
        rows = self.rows
        if isinstance(rows, np.ndarray):
            rows = rows[:1].tolist()
        elif self.options.missing == "drop" and infer_row_width(rows, len(names)) == len(names):
            return
        for row_number, row in enumerate(rows, 1):
            if not isinstance(row, list) or len(row) != len(names):
                actual = len(row) if isinstance(row, list) else f"{quote_value(row)} instead of a list"
                message = f"row {row_number}: expected {len(names)} values ({format_value_list(names)}), found {actual}"
                raise InvalidInput(message, field=self.field, row=row_number, code="wrong_column_count")


class FilePredictionRequest(PredictRouteRequest):
    def __init__(self, context: RequestContext, form: dict[str, Any]) -> None:
        self.file: UploadedFile = form.pop("file")
        self.context, self.options = context, parse_options(PredictFields, form)
        self.model_name, self.version = self.options.model, self.options.version

    def to_table(self) -> Table:
        return build_table("file", self.file, self.options)


@lru_cache(maxsize=64)
def _parse_fields_cached(remainder: bytes, names: Names | None) -> PredictFields | None:
    """Parse the fields beside the matrix, cached since clients repeat them. Return None if a full parse is needed."""
    try:
        document = json_body.parse_remainder(remainder, remainder, json_body.skip_reservation)
    except MalformedInputError:
        return None
    if document.pop("features", None) != json_body.PLACEHOLDER or "births" in document:
        return None
    if names is None:
        return parse_options(PredictFields, document)
    return None if "feature_names" in document else parse_options(PredictFields, document | {"feature_names": names})


def _reorder_columns(X: NDArray[Any], actual: Names, expected: Names) -> NDArray[Any] | None:
    """Return X with its columns in `expected` order, or None if the names differ or X is too large to copy inline."""
    if actual == expected:
        return X
    if X.size > json_body.MAX_INLINE_NUMBERS or sorted(actual) != sorted(expected):
        return None
    indices = {name: index for index, name in enumerate(actual)}
    return X.take([indices[name] for name in expected], axis=1)
