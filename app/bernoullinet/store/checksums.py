"""SHA-256 checksums inside stored JSON documents and safetensors files.

Earlier releases wrote none, so a missing checksum is accepted. An unknown key is not: it may be the checksum's own key,
corrupted.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from bernoullinet.errors import quote_value
from bernoullinet.store.files import read_arrays

CHECKSUM_KEY = "sha256"

Arrays = Mapping[str, NDArray[Any]]


class ChecksumError(ValueError):
    """Stored data is unreadable, or does not match its checksum."""


def add_checksum(fields: Mapping[str, Any], arrays: Arrays | None = None) -> dict[str, Any]:
    """Return `fields` plus a checksum of them and of the names, types, shapes and contents of `arrays`."""
    sorted_arrays = sorted((arrays or {}).items())
    layout = [(name, array.dtype.name, array.shape) for name, array in sorted_arrays]
    digest = hashlib.sha256(json.dumps([fields, layout], sort_keys=True).encode())
    for _, array in sorted_arrays:
        digest.update(array.data)
    return {**fields, CHECKSUM_KEY: digest.hexdigest()}


def verify_checksum(document: object, known_keys: Collection[str], arrays: Arrays | None = None) -> dict[str, Any]:
    """Return the fields of a `document` from `add_checksum`, or raise ChecksumError."""
    if not isinstance(document, dict):
        raise ChecksumError(f"expected a JSON object, found {type(document).__name__}")
    fields = {key: value for key, value in document.items() if key != CHECKSUM_KEY}
    if CHECKSUM_KEY in document:
        if add_checksum(fields, arrays)[CHECKSUM_KEY] != document[CHECKSUM_KEY]:
            raise ChecksumError("its contents do not match its checksum")
    elif unknown_keys := fields.keys() - known_keys:
        raise ChecksumError(f"it has no checksum, and an unknown key {quote_value(min(unknown_keys))}")
    return fields


def save_checked_arrays(arrays: Arrays, metadata: Mapping[str, str], path: Path) -> None:
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    save_file(contiguous_arrays, path, add_checksum(metadata, contiguous_arrays))


def load_checked_arrays(path: Path, metadata_keys: Collection[str] = ()) -> tuple[Arrays, dict[str, str]]:
    """Return a file's arrays and metadata, or raise ChecksumError."""
    try:
        arrays, metadata = read_arrays(path)
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:  # last two: dtypes NumPy lacks
        raise ChecksumError(f"it is truncated, or is not a safetensors file ({error})") from error
    return arrays, verify_checksum(metadata, metadata_keys, arrays)
