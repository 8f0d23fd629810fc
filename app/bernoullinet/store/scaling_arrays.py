"""Converts a model's scaling and piecewise-linear encoding to and from the arrays of its file."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.inference.model import Scaling
from bernoullinet.network.piecewise import PiecewiseLinearEncoding, make_identity_encoding

Arrays = Mapping[str, NDArray[Any]]
ArraySpecs = dict[str, tuple[str, tuple[int, ...]]]  # each array's dtype and shape

_PIECEWISE_ARRAY_NAMES = {field.name: f"ramps.{field.name}" for field in fields(PiecewiseLinearEncoding)}


def serialize_scaling(scaling: Scaling) -> dict[str, NDArray[Any]]:
    piecewise = scaling.piecewise.to_arrays() if scaling.piecewise else {}
    arrays = {_PIECEWISE_ARRAY_NAMES[name]: values for name, values in piecewise.items()}
    return {"mean": scaling.mean, "scale": scaling.scale} | arrays


def count_first_layer_inputs(arrays: Arrays, feature_count: int) -> int:
    return max(arrays["ramps.feature"].size, feature_count) if "ramps.feature" in arrays else feature_count


def build_scaling_specs(arrays: Arrays, feature_count: int) -> ArraySpecs:
    """Return the expected arrays. Format 1 has `fill` if the model accepts empty cells, and format 2 has `ramps.*`."""
    expected: ArraySpecs = dict.fromkeys(("mean", "scale"), ("float64", (feature_count,)))
    if "ramps.feature" in arrays:
        shape = (count_first_layer_inputs(arrays, feature_count),)
        expected |= dict.fromkeys(_PIECEWISE_ARRAY_NAMES.values(), ("float32", shape))
        expected["ramps.feature"] = ("int32", shape)
    elif "fill" in arrays:
        expected["fill"] = expected["mean"]
    return expected


def deserialize_scaling(arrays: Arrays) -> Scaling:
    """Build a Scaling from finite arrays of the expected shapes. Raise ValueError if their values are invalid."""
    mean = arrays["mean"]
    scale = arrays["scale"]
    if (scale < 1e-300).any():
        raise ValueError("array 'scale': expected positive values")
    if "fill" in arrays:
        with np.errstate(over="ignore"):
            return Scaling(mean, scale, make_identity_encoding((arrays["fill"] - mean) * (1 / scale)))
    if "ramps.feature" not in arrays:
        return Scaling(mean, scale)
    piecewise = PiecewiseLinearEncoding(**{name: arrays[key] for name, key in _PIECEWISE_ARRAY_NAMES.items()})
    indices = np.arange(len(mean))
    if not np.array_equal(piecewise.feature[: len(indices)], indices) or not np.isin(piecewise.feature, indices).all():
        expected = f"0 to {indices[-1]} in order, then only indices in that range"
        raise ValueError(f"array 'ramps.feature': expected {expected}")
    if (piecewise.low > piecewise.high).any():
        raise ValueError("array 'ramps.low': expected each value to be at most the corresponding 'ramps.high'")
    return Scaling(mean, scale, piecewise)
