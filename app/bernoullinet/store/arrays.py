"""Serialises a dataclass to safetensors: array fields as tensors, and the other fields as one JSON metadata entry."""

from dataclasses import fields
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel

from bernoullinet.store.checksums import load_checked_arrays, save_checked_arrays


def split_fields(record: Any) -> tuple[dict[str, NDArray[Any]], str]:
    """Return the array fields of `record`, and its other fields as JSON. Field names are part of the stored format."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    arrays = {name: np.ascontiguousarray(value) for name, value in values.items() if isinstance(value, np.ndarray)}
    other_fields = {name: value for name, value in values.items() if name not in arrays}
    return arrays, orjson.dumps(other_fields, default=BaseModel.model_dump).decode()


def save_dataclass(record: Any, metadata_key: str, path: Path) -> None:
    arrays, other_fields = split_fields(record)
    save_checked_arrays(arrays, {metadata_key: other_fields}, path)


def load_dataclass[Record](record_class: type[Record], metadata_key: str, path: Path) -> Record:
    """Raise ValueError if the file is corrupt. A field that it lacks gets its default, so needs no migration."""
    arrays, metadata = load_checked_arrays(path, [metadata_key])
    other_fields = orjson.loads(metadata.get(metadata_key, ""))
    for name, hint in get_type_hints(record_class).items():
        if isinstance(hint, type) and issubclass(hint, BaseModel):
            other_fields[name] = hint.model_validate(other_fields[name])
    return record_class(**other_fields, **arrays)
