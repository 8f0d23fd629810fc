"""Reads and writes one model version as a self-describing safetensors file. docs/models.md specifies the format."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import CorruptModelError, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.inference.row_hashes import TrainingRowHashes
from bernoullinet.network.formulas import count_parameters, flatten_layers, split_layers
from bernoullinet.reports.privacy import redact_report, redact_settings
from bernoullinet.settings.base import convert_validation_error
from bernoullinet.store.description import ModelMetadata, check_signature, parse_metadata
from bernoullinet.store.files import PendingFile, make_directory, read_arrays, write_arrays, write_atomically
from bernoullinet.store.scaling_arrays import (
    build_scaling_specs,
    count_first_layer_inputs,
    deserialize_scaling,
    serialize_scaling,
)

FORMAT = "bernoullinet"
READABLE_VERSIONS = ("1", "2", "3")
_RECIPE_FIELDS_V3 = {"orbs", "sector_count"}  # omitted at their defaults, since format version 2 has neither

Arrays = dict[str, NDArray[Any]]


def save_model(model: Model, path: str | PathLike[str]) -> None:
    """Write `model` to `path` atomically, without its training row hashes, which only a store keeps."""
    make_directory(Path(path).parent)
    write_atomically(PendingFile(Path(path), partial(write_model_file, model)))


def write_model_file(model: Model, path: Path) -> None:
    W, b = split_layers(model.theta, model.widths)
    arrays: Arrays = {f"W.{layer}": array for layer, array in enumerate(W)}
    arrays |= {f"b.{layer}": array for layer, array in enumerate(b)}
    arrays |= serialize_scaling(model.scaling)
    model_metadata = {name: getattr(model, name) for name in ModelMetadata.model_fields}
    model_metadata |= {"report": redact_report(model.report), "settings": redact_settings(model.settings)}
    omitted_fields = {"signature": {"recipe": _RECIPE_FIELDS_V3 - _find_recipe_fields_v3(model.signature)}}
    metadata_json = ModelMetadata(**model_metadata).model_dump_json(exclude=omitted_fields)
    checksum = _compute_checksum(metadata_json, arrays)
    format_version = _choose_format_version(model.signature)
    metadata = {"format": FORMAT, "format_version": format_version, "model": metadata_json, "sha256": checksum}
    write_arrays(path, arrays, metadata)


def _find_recipe_fields_v3(signature: Signature) -> set[str]:
    return _RECIPE_FIELDS_V3.intersection(
        signature.recipe.model_dump(exclude_defaults=True) if signature.recipe else ()
    )


def _choose_format_version(signature: Signature) -> str:
    """Return the lowest version that can represent `signature`, so that older releases read all that they can."""
    if signature.time_features or _find_recipe_fields_v3(signature):
        return "3"
    has_v3_inputs = any(spec.decimal or spec.is_temporal or spec.level_features for spec in signature.inputs)
    return "3" if signature.is_mixed or has_v3_inputs else "2"


def read_model_metadata(path: Path) -> ModelMetadata:
    """Read only the file's header, so the time does not depend on the model's size."""
    with _translate_read_errors(path.name), safe_open(path, "numpy") as file:
        return _parse_header(file.metadata() or {}, file.keys())


def load_model(
    path: str | PathLike[str], device: str = "auto", *, name: str | None = None, max_parameters: int | None = None
) -> Model:
    """Read and validate a model file, for `device` (auto, cpu or cuda). `name` identifies the file in errors.

    Raises CorruptModelError if the file is invalid, or its network has more than `max_parameters` parameters.
    """
    with _translate_read_errors(name or Path(path).name):
        arrays, metadata = read_arrays(Path(path))
        model_metadata = _parse_header(metadata, arrays)
        widths = (count_first_layer_inputs(arrays, model_metadata.dims[0]), *model_metadata.dims[1:])
        if max_parameters is not None and (parameter_count := count_parameters(widths)) > max_parameters:
            message = f"expected a network of at most {max_parameters:,} parameters, found {parameter_count:,}"
            raise CorruptModelError(message, code="too_large")
        if metadata.get("sha256") != _compute_checksum(metadata["model"], arrays):
            raise ValueError("its contents do not match its checksum")
        check_signature(model_metadata.signature)
        _check_arrays(model_metadata, widths, arrays)
        scaling = deserialize_scaling(arrays)
    layer_count = len(model_metadata.dims) - 1
    theta = flatten_layers(*([arrays[f"{prefix}.{layer}"] for layer in range(layer_count)] for prefix in "Wb"))
    row_hashes = TrainingRowHashes(arrays["seen.keys"], arrays["seen.origin"]) if "seen.keys" in arrays else None
    return Model(theta=theta, scaling=scaling, row_hashes=row_hashes, device=device, **dict(model_metadata))


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:  # last two: dtypes NumPy lacks
        cause = convert_validation_error(error) if isinstance(error, ValidationError) else str(error)
        if isinstance(error, SafetensorError):
            cause = f"it is truncated, or is not a safetensors file ({cause})"
        code = error.code if isinstance(error, CorruptModelError) else None
        raise CorruptModelError(f"{name} is not a valid model file: {str(cause)[:300]}", code=code) from error


def _parse_header(metadata: Mapping[str, str], array_names: Collection[str]) -> ModelMetadata:
    if metadata.get("format") != FORMAT:
        raise ValueError("it was not written by BernoulliNet")
    if (version := metadata.get("format_version")) not in READABLE_VERSIONS:
        message = f"format_version: expected 1 to {READABLE_VERSIONS[-1]}, found {quote_value(version)}"
        raise CorruptModelError(message, code="unsupported_format_version")
    model_metadata = parse_metadata(metadata.get("model", ""))
    if version == "1" and "fill" in array_names:  # format 1 imputes either every input or none
        return model_metadata.model_copy(update={"signature": model_metadata.signature.with_nullable_inputs()})
    return model_metadata


def _compute_checksum(metadata_json: str, arrays: Arrays) -> str:
    digest = hashlib.sha256(metadata_json.encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def _check_arrays(model_metadata: ModelMetadata, widths: tuple[int, ...], arrays: Arrays) -> None:
    feature_count = len(model_metadata.signature.feature_names)
    if (model_metadata.dims[0], model_metadata.dims[-1]) != (feature_count, 1):
        actual_dims = quote_value(list(model_metadata.dims))
        raise ValueError(f"expected layers from {feature_count} features to 1 output, found {actual_dims}")
    expected = build_scaling_specs(arrays, feature_count)
    for layer, (n_in, n_out) in enumerate(pairwise(widths)):
        expected |= {f"W.{layer}": ("float32", (n_out, n_in)), f"b.{layer}": ("float32", (n_out, 1))}
    if "seen.keys" in arrays:
        expected |= {"seen.keys": ("uint64", (arrays["seen.keys"].size,)), "seen.origin": expected["mean"]}
    actual = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) != actual.get(name):
            raise ValueError(f"array {quote_value(name)}: expected {expected.get(name)}, found {actual.get(name)}")
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"array {quote_value(name)} contains NaN or infinity")
