"""Exports a model as an ONNX graph, from `features` [rows x features] to `probabilities` [rows]."""

from typing import Any, Literal

import numpy as np
import orjson
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.network.formulas import split_layers
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.version import __version__

OPSET, IR_VERSION = 13, 7  # low, so that old runtimes can load the file


class _GraphBuilder:
    """Builds a sequential graph: each node's first input is `last_output`."""

    def __init__(self, input_name: str) -> None:
        self.last_output = input_name
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_constant(self, name: str, values: ArrayLike, dtype: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_node(self, operator: str, output: str, *other_inputs: str, **attributes: Any) -> None:
        self.nodes.append(helper.make_node(operator, [self.last_output, *other_inputs], [output], **attributes))
        self.last_output = output


def to_onnx(model: Model, dtype: Literal["float32", "float64"] | None = None) -> bytes:
    """Return `model` as an ONNX file's bytes. `dtype` is the input's: by default float32, unless that is too coarse."""
    if dtype not in (None, "float32", "float64"):
        raise InvalidInput(f"dtype: expected float32 or float64, found {quote_value(dtype)}", field="dtype")
    input_dtype = np.dtype(dtype or ("float64" if model.needs_float64 else "float32"))
    graph = _GraphBuilder("features")
    scaling = model.scaling
    # Steep bins amplify rounding errors.
    scaling_dtype = np.float64 if model.needs_float64 or model.piecewise else input_dtype
    if scaling_dtype != input_dtype:
        graph.add_node("Cast", "widened", to=TensorProto.DOUBLE)
    graph.add_node("Sub", "centred", graph.add_constant("mean", scaling.mean, scaling_dtype))
    graph.add_node("Mul", "scaled", graph.add_constant("factor", 1 / scaling.scale, scaling_dtype))
    if scaling_dtype != np.float32:
        graph.add_node("Cast", "narrowed", to=TensorProto.FLOAT)
    if model.piecewise:
        _add_piecewise_encoding(graph, model.piecewise)
    for layer, (W, b) in enumerate(zip(*split_layers(model.theta, model.widths), strict=True)):
        if layer:
            graph.add_node("Relu", f"H.{layer}")
        weights = graph.add_constant(f"W.{layer}", W, np.float32), graph.add_constant(f"b.{layer}", b[:, 0], np.float32)
        graph.add_node("Gemm", f"Z.{layer}", *weights, transB=1)
    graph.add_node("Sigmoid", "p_hat")
    graph.add_node("Reshape", "probabilities", graph.add_constant("flat", [-1], np.int64))

    input_type = helper.np_dtype_to_tensor_dtype(input_dtype)
    features = helper.make_tensor_value_info("features", input_type, ["rows", model.dims[0]])
    probabilities = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows"])
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "bernoullinet", [features], [probabilities], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="bernoullinet",
        producer_version=__version__,
    )
    properties = model.signature.model_dump(mode="json") | model.notices | {"threshold": model.threshold}
    helper.set_model_props(proto, {key: orjson.dumps(value).decode() for key, value in properties.items()})
    return proto.SerializeToString()


def _add_piecewise_encoding(graph: _GraphBuilder, piecewise: PiecewiseLinearEncoding) -> None:
    """Add the piecewise-linear encoding. Max and Min are undefined for NaN, so IsNaN tests the gathered input."""
    graph.add_node("Gather", "read", graph.add_constant("ramps.feature", piecewise.feature, np.int64), axis=1)
    for operator, name in (("Max", "low"), ("Min", "high"), ("Sub", "centre"), ("Mul", "slope")):
        coefficients = graph.add_constant(f"ramps.{name}", getattr(piecewise, name), np.float32)
        graph.add_node(operator, f"after.{name}", coefficients)
    encoded_output = graph.last_output
    graph.last_output = "read"
    graph.add_node("IsNaN", "is_empty")
    graph.add_node("Where", "H.0", graph.add_constant("ramps.empty", piecewise.empty, np.float32), encoded_output)
