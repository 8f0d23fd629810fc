"""Decodes and encodes Open Inference Protocol messages, as JSON or with the binary tensor extension."""

import math
import struct
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from bernoullinet.api.http import json_body
from bernoullinet.api.http.json_body import Bytes, Reserve
from bernoullinet.api.http.responses import BINARY_MEDIA_TYPE, JsonResponse
from bernoullinet.api.serving.requests import to_json_list
from bernoullinet.errors import ErrorCode, InvalidInput, MalformedInputError, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.network.formulas import apply_threshold
from bernoullinet.reports.base import Label
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.training import Threshold
from bernoullinet.tables.cells import format_cell

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
JSON_LENGTH_KEY = JSON_LENGTH_HEADER.lower().encode()
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    "BYTES": np.dtype(object),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}

_DATA_EXTRACTOR = json_body.MatrixExtractor("data", 3, allow_flat=True)

Count = Annotated[int, Field(ge=0, lt=2**40)]


class _V2Schema(BaseModel):
    """The base of V2 schemas. Unknown fields are ignored, since clients add their own."""

    model_config = ConfigDict(defer_build=True, use_attribute_docstrings=True)


class InputParameters(_V2Schema):
    binary_data_size: Count | None = None
    """The size of this tensor's binary data, which follows the JSON, in bytes."""


class InputTensor(_V2Schema):
    name: str
    shape: Annotated[list[Count], Field(min_length=1, max_length=2)]
    datatype: Annotated[str, Field(json_schema_extra={"enum": list(DTYPES)})]
    parameters: InputParameters | None = None
    data: Any = None
    """The values in row-major order, flat or nested."""


class OutputParameters(_V2Schema):
    binary_data: bool | None = None


class RequestedOutput(_V2Schema):
    name: Literal["probabilities", "labels"]
    parameters: OutputParameters | None = None


class InferParameters(_V2Schema):
    threshold: Threshold | None = None
    """The minimum probability for the positive label. Defaults to the model's threshold."""
    binary_data_output: bool = False


class InferRequest(_V2Schema):
    id: Annotated[str, Field(max_length=1000)] | None = None
    inputs: Annotated[list[InputTensor], Field(min_length=1, max_length=10_000)]
    """One tensor [rows, columns] of any name, or one tensor [rows] per column, with the column's name."""
    outputs: Annotated[list[RequestedOutput], Field(max_length=2)] | None = None
    parameters: InferParameters | None = None


def describe_inputs(model: Model) -> list[dict[str, Any]]:
    inputs, recipe = model.signature.inputs, model.signature.recipe
    numeric_datatype = "FP64" if model.needs_float64 else "FP32"
    datatypes = {column.name: numeric_datatype if column.kind in ("number", "angle") else "BYTES" for column in inputs}
    if recipe is not None:
        birth = {"utc": "BYTES", "latitude": "FP64", "longitude": "FP64"}
        birth |= {"event_date": "BYTES"} if recipe.name == "event" else {}
        return describe_columns(birth | datatypes | birth)  # an input may also be a birth's field
    if "BYTES" in datatypes.values():
        return describe_columns(datatypes)
    return [{"name": "features", "datatype": numeric_datatype, "shape": [-1, len(inputs)]}]


def describe_columns(datatypes: dict[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in datatypes.items()]


def is_raw_request(headers: dict[bytes, bytes]) -> bool:
    """Return whether the body has no JSON, and holds only the bytes of the model's one input."""
    return headers.get(JSON_LENGTH_KEY) == b"0"


def _build_raw_request(model: Model, size: int) -> InferRequest:
    """Return the request that a raw body of `size` bytes stands for. Its outputs are binary."""
    tensor, *others = describe_inputs(model)
    if others or tensor["datatype"] == "BYTES":
        message = f"{JSON_LENGTH_HEADER}: 0 needs a model with one numeric input tensor, found {1 + len(others)} inputs"
        raise InvalidInput(message, code="incompatible_model")
    width = tensor["shape"][1]
    row_bytes = width * DTYPES[tensor["datatype"]].itemsize
    if size % row_bytes or not size:
        message = f"expected rows of {width:,} {tensor['datatype']} values ({row_bytes:,} bytes), found {size:,} bytes"
        raise InvalidInput(message, code="wrong_shape")
    tensor |= {"shape": [size // row_bytes, width], "parameters": {"binary_data_size": size}}
    return InferRequest(inputs=[InputTensor(**tensor)], parameters=InferParameters(binary_data_output=True))


def decode_request(
    body: Bytes, json_length: bytes | None, reserve: Reserve, raw_model: Model | None = None
) -> tuple[InferRequest, list[NDArray[Any]]]:
    """Return the request, and each input as an array of its declared shape. Non-numeric values have object dtype."""
    start = len(body) if json_length is None else _parse_json_length(json_length, len(body))
    text = body if start == len(body) else body[:start]
    request = _build_raw_request(raw_model, len(body)) if raw_model else _parse_request(text, reserve)
    arrays = []
    for tensor in request.inputs:
        if tensor.datatype not in DTYPES:
            cause = f"expected a datatype among {', '.join(DTYPES)}, found {quote_value(tensor.datatype)}"
            raise _build_tensor_error(tensor, cause, code="invalid_value")
        if 0 in tensor.shape:
            raise _build_tensor_error(tensor, f"expected at least one row and one column, found shape {tensor.shape}")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            cause = f"expected either `data` or `binary_data_size`, found {'neither' if size is None else 'both'}"
            raise _build_tensor_error(tensor, cause, code="missing_field" if size is None else "conflicting_settings")
        if size is None:
            values = _decode_json_tensor(tensor)
        else:
            if size > len(body) - start:
                cause = f"expected {size:,} bytes after the JSON, found {len(body) - start:,}"
                raise _build_tensor_error(tensor, cause)
            if tensor.datatype == "BYTES" and len(body) > json_body.CHUNK_BYTES:
                reserve(size + 2 * json_body.VALUE_BYTES * min(math.prod(tensor.shape), size // 4))
            elif size > json_body.MAX_INLINE_MATRIX_BYTES:
                reserve(8 * size // DTYPES[tensor.datatype].itemsize)  # for a copy or a conversion to float64
            values = _decode_binary_tensor(tensor, memoryview(body)[start : start + size])
            start += size
        arrays.append(values.reshape(tensor.shape))
    if start != len(body):
        message = f"inputs: expected the body to end after the last tensor, found {len(body) - start:,} extra bytes"
        raise InvalidInput(message, field="inputs", code="wrong_shape")
    return request, arrays


def build_label_tensor(labels: tuple[Label, Label]) -> tuple[str, NDArray[Any]]:
    """Return a V2 datatype that can hold the negative and positive `labels`, and both as an array of that type."""
    label_types = set(map(type, labels))
    for datatype, allowed in (("BOOL", {bool}), ("INT64", {int}), ("FP64", {int, float})):
        with suppress(OverflowError):
            if label_types <= allowed:
                return datatype, np.array(labels, DTYPES[datatype])
    return "BYTES", np.array([label if isinstance(label, str) else format_cell(label) for label in labels], object)


def encode_response(request: InferRequest, metadata: dict[str, Any], model: Model, p_hat: NDArray[Any]) -> Response:
    """Return a response with `metadata` and the requested outputs, each as JSON or binary as requested."""
    options = request.parameters or InferParameters()
    requested = {output.name: output.parameters and output.parameters.binary_data for output in request.outputs or ()}
    outputs, blocks = [], []
    for name, binary in (requested or {"probabilities": None, "labels": None}).items():
        binary = options.binary_data_output if binary is None else binary
        datatype, values = "FP32", p_hat
        if name == "labels":
            datatype, label_pair = build_label_tensor(model.signature.labels)
            if binary and datatype == "BYTES":
                prefixed = [struct.pack("<I", len(text)) + text for text in map(str.encode, label_pair)]
                label_pair = np.array(prefixed, object)
            values = label_pair.take(apply_threshold(p_hat, model.resolve_threshold(options.threshold)))
        output = {"name": name, "datatype": datatype, "shape": values.shape}
        if binary:
            blocks.append(b"".join(values) if datatype == "BYTES" else values.tobytes())
            outputs.append(output | {"parameters": {"binary_data_size": len(blocks[-1])}})
        else:
            outputs.append(output | {"data": to_json_list(values)})
    response = JsonResponse(metadata | ({} if request.id is None else {"id": request.id}) | {"outputs": outputs})
    if not blocks:
        return response
    headers = {JSON_LENGTH_HEADER: str(len(response.body))}
    return Response(b"".join([response.body, *blocks]), headers=headers, media_type=BINARY_MEDIA_TYPE)


def _parse_json_length(header: bytes, size: int) -> int:
    if header.isdigit() and len(header) < 20 and int(header) <= size:
        return int(header)
    actual = quote_value(header.decode("latin-1"))
    cause = f"expected a byte count of at most the body's {size:,} bytes, found {actual}"
    raise MalformedInputError(f"{JSON_LENGTH_HEADER}: {cause}")


def _parse_request(text: Bytes, reserve: Reserve) -> InferRequest:
    """Parse the JSON. The first tensor's `data` becomes an array if it is numeric."""
    numbers, _, remainder = _DATA_EXTRACTOR.extract(text, reserve)
    document = json_body.parse_remainder(remainder, text, reserve)
    inputs = document.get("inputs")
    for tensor in inputs if numbers is not None and isinstance(inputs, list) else ():
        if isinstance(tensor, dict) and tensor.get("data") == json_body.PLACEHOLDER:
            tensor["data"] = numbers
            return parse_options(InferRequest, document)
    return parse_options(InferRequest, document if numbers is None else json_body.parse_remainder(text, text, reserve))


def _decode_json_tensor(tensor: InputTensor) -> NDArray[Any]:
    data, count = tensor.data, math.prod(tensor.shape)
    if isinstance(data, list):
        if data and isinstance(data[0], list) and len(tensor.shape) == 2:
            for row_number, row in enumerate(data, 1):
                if not isinstance(row, list) or len(row) != tensor.shape[1]:
                    actual = len(row) if isinstance(row, list) else quote_value(row)
                    cause = f"row {row_number}: expected {tensor.shape[1]} values, found {actual}"
                    raise _build_tensor_error(tensor, cause, row_number)
            data = [value for row in data for value in row]
        values = np.fromiter(data, object, len(data))
        with suppress(OverflowError):
            values = values.astype(np.float64) if {float, int}.issuperset(map(type, data)) else values
        data = values
    if not isinstance(data, np.ndarray):
        raise _build_tensor_error(tensor, f"expected `data` to be a list, found {quote_value(data)}", code="wrong_type")
    if data.shape not in ((count,), tuple(tensor.shape)):
        actual = " rows of ".join(f"{size:,}" for size in data.shape)
        raise _build_tensor_error(tensor, f"expected {count:,} values for shape {tensor.shape}, found {actual}")
    return data


def _decode_binary_tensor(tensor: InputTensor, data: memoryview) -> NDArray[Any]:
    count, dtype = math.prod(tensor.shape), DTYPES[tensor.datatype]
    if tensor.datatype == "BYTES":
        return _decode_strings(tensor, data, count)
    if len(data) != count * dtype.itemsize:
        expected = f"{count * dtype.itemsize:,} bytes for {tensor.datatype} shaped {tensor.shape}"
        raise _build_tensor_error(tensor, f"expected {expected}, found {len(data):,}")
    values = np.frombuffer(data, dtype)
    return values if values.flags.aligned else np.frombuffer(bytes(data), dtype)


def _decode_strings(tensor: InputTensor, data: memoryview, count: int) -> NDArray[Any]:
    strings: list[str] = []
    end = 0
    with suppress(struct.error, UnicodeError):
        while len(strings) < count:
            (length,) = struct.unpack_from("<I", data, end)
            strings.append(str(data[end + 4 : (end := end + 4 + length)], "utf-8"))
    if (len(strings), end) != (count, len(data)):
        cause = f"expected {count:,} UTF-8 strings, each with a 4-byte length prefix, found other bytes"
        raise _build_tensor_error(tensor, cause)
    return np.fromiter(strings, object, count)


def _build_tensor_error(
    tensor: InputTensor, cause: str, row: int | None = None, code: ErrorCode = "wrong_shape"
) -> InvalidInput:
    return InvalidInput(f"input {quote_value(tensor.name)}: {cause}", field="inputs", row=row, code=code)
