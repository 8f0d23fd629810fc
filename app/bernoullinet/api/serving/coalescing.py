"""Encodes the records or births of concurrent requests as one table, whose setup costs as much as 20 to 50 rows.

A table infers date orders and decimal marks from all its rows. So that no request can affect another, only cells that
need no such inference are coalesced, and a request with an error or a warning is encoded again alone.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from bernoullinet.api.serving.predict_requests import JsonPredictionRequest
from bernoullinet.api.serving.requests import PredictionRequest
from bernoullinet.encoding.signature import Signature

CellCheck = Callable[[Any], object]

_NON_PARSING_OPTIONS = frozenset(("model", "version", "threshold", "explain"))


def _is_number(cell: object) -> bool:
    return type(cell) is float or type(cell) is int


def _match_text(pattern: str) -> CellCheck:
    match = re.compile(pattern).fullmatch
    return lambda cell: type(cell) is str and match(cell)


_is_text = _match_text(".+")
_is_iso_date = _match_text(r"\d{4}-\d\d-\d\d([T ](?!00:00)\d\d:[\d:.+Z-]+)?")  # a column of 00:00 may mean no time
_INPUT_CHECKS = {"number": _is_number, "angle": _is_number, "category": _is_text, "timestamp": _is_iso_date}
_BIRTH_CHECKS: dict[str, CellCheck] = {
    **dict.fromkeys(("utc", "date", "event_date"), _is_iso_date),
    **dict.fromkeys(("latitude", "longitude"), _is_number),
    **dict.fromkeys(("place", "zone"), _is_text),
    "time": _match_text(r"\d\d:\d\d(:\d\d)?"),
    "id": lambda cell: type(cell) in (int, str),
}


def encode_together(requests: Sequence[PredictionRequest]) -> None:
    """Set `X` for those of one model version's `requests` that can share a table."""
    if len(requests) < 2:
        return
    checks = _build_cell_checks(requests[0].loaded_model.model.signature)
    groups = defaultdict(list)
    for request in requests:
        if isinstance(request, JsonPredictionRequest) and (names := _get_column_names(request, checks)):
            groups[request.field, names].append(request)
    for group in groups.values():
        if len(group) > 1:
            _encode_group(group)


def _build_cell_checks(signature: Signature) -> dict[str, CellCheck]:
    inputs = {spec.name: _INPUT_CHECKS[spec.kind] for spec in signature.inputs if spec.kind in _INPUT_CHECKS}
    if signature.recipe is None:
        return inputs
    return {name: check for name, check in (_BIRTH_CHECKS | inputs).items() if _BIRTH_CHECKS.get(name, check) is check}


def _get_column_names(request: JsonPredictionRequest, checks: dict[str, CellCheck]) -> tuple[str, ...]:
    """Return the keys that all the request's rows have, or () unless every cell passes its column's check."""
    rows = request.rows
    if not (request.row_count and type(rows[0]) is dict and request.options.model_fields_set <= _NON_PARSING_OPTIONS):
        return ()
    if request.field == "features" and request.loaded_model.model.signature.recipe:  # its columns are detected by value
        return ()
    names = tuple(rows[0])
    for row in rows:
        if type(row) is not dict or tuple(row) != names:
            return ()
        for name, cell in row.items():
            if name not in checks or not checks[name](cell):
                return ()
    return names


def _encode_group(requests: list[JsonPredictionRequest]) -> None:
    merged = copy(requests[0])
    merged.rows = [row for request in requests for row in request.rows]
    try:
        X, outliers = merged.encode_rows()
    except Exception:  # each request then reports its own error
        return
    if outliers.uncertain_time_counts or outliers.row_count > len(outliers.first_rows):
        return
    start = 0
    for request in requests:
        end = start + request.row_count
        if not any(start < row_number <= end for row_number in outliers.first_rows):
            request.X, request.ids = X[start:end], merged.ids and merged.ids[start:end]
        start = end
