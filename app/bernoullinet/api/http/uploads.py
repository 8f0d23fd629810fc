"""Converts a request's JSON rows or uploaded file to a Table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from bernoullinet.errors import ErrorCode, InvalidInput, quote_value
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.memory import JsonMatrixBatch, wrap_matrix, wrap_rows
from bernoullinet.tables.table import Table


@dataclass(frozen=True)
class UploadedFile:
    stream: IO[bytes]
    name: str
    max_bytes: int  # the limit on its decompressed size


def pop_rows(document: dict[str, Any]) -> tuple[str, Any]:
    """Remove `features`, `births` or a form's `file` from `document`, and return that field's name and value."""
    if isinstance(document.get("file"), UploadedFile):
        return "file", document.pop("file")
    features, births = document.pop("features", None), document.pop("births", None)
    if (features is None) == (births is None):
        actual = "neither" if features is None else "both"
        code: ErrorCode = "missing_field" if features is None else "conflicting_settings"
        message = f"features: expected either `features` or `births`, found {actual}"
        raise InvalidInput(message, field="features", code=code)
    field, rows = ("features", features) if births is None else ("births", births)
    if not isinstance(rows, np.ndarray | list):
        message = f"{field}: expected a list of rows, found {quote_value(rows)}"
        raise InvalidInput(message, field=field, code="wrong_type")
    return field, rows


def pop_list(document: dict[str, Any], name: str) -> list[Any] | None:
    values = document.pop(name, None)
    if not isinstance(values, list | None):
        message = f"{name}: expected a list with one value per row, found {quote_value(values)}"
        raise InvalidInput(message, field=name, code="wrong_type")
    return values


def require_rows(field: str, rows: Any) -> None:
    if not len(rows):
        raise InvalidInput(f"{field}: expected at least one row, found none", field=field, code="no_rows")


def build_table(field: str, rows: Any, options: ReadOptions, extra_fields: Sequence[str] = ()) -> Table:
    """`field` and `rows` are from `pop_rows`. `extra_fields` are those that a birth may have beside its own."""
    if field == "file":
        from bernoullinet.births.user_files import read_table

        return read_table(rows.stream, options, name=rows.name, max_bytes=rows.max_bytes)
    if field == "births" and rows:
        from bernoullinet.births.detection import build_births_table

        return build_births_table(rows, extra_fields, options.decimal)
    names = getattr(options, "feature_names", None)
    if isinstance(rows, np.ndarray):
        return wrap_matrix(rows, names, JsonMatrixBatch)
    return wrap_rows(rows, names, options.decimal)
