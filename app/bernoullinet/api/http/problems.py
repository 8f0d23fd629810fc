"""Converts exceptions to RFC 9457 problem documents. Every error response is built here."""

from http import HTTPStatus
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from bernoullinet.errors import BernoulliError, ErrorCode, InvalidInput
from bernoullinet.logs import log

PROBLEM_MEDIA_TYPE = "application/problem+json"
CLIENT_CLOSED_REQUEST = 499  # appears only in the log and the metrics

_HTTP_ERROR_CODES: dict[int, ErrorCode] = {  # for HTTPException, by status
    400: "malformed_input",
    401: "unauthorized",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    429: "rate_limited",
    431: "too_large",
}


class ProblemFault(BaseModel):
    row: int
    column: str | int | None = None
    reason: str
    detail: str


class ProblemRemedy(BaseModel):
    description: str
    settings: dict[str, Any]


class Problem(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """A stable snake_case identifier of the cause, such as `not_a_number`. Later releases may add codes."""
    detail: str
    """The error's location, the expected value and the actual value."""
    field: str | None = None
    row: int | None = None
    """Counted from 1."""
    column: str | int | None = None
    reasons: dict[str, int] | None = None
    """The number of invalid rows, by reason."""
    faults: list[ProblemFault] | None = None
    """The invalid rows, up to about 1,000, each with its invalid cell."""
    remedies: list[ProblemRemedy] | None = None
    """Possible fixes. Merge a remedy's `settings` into the request, and resend it."""


def build_problem_response(error: Exception, path: str = "") -> Response:
    """Return the response for `error`. Under /v2 it is plain JSON and adds `error`, as V2 clients require."""
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_CLOSED_REQUEST)
    headers: dict[str, str] = {}
    extensions: dict[str, Any] = {}
    if isinstance(error, InvalidInput):
        location = {"field": error.field, "row": error.row, "column": error.column}
        extensions |= {name: value for name, value in location.items() if value is not None}
        row_details = {"reasons": error.reasons, "faults": error.faults, "remedies": list(map(vars, error.remedies))}
        extensions |= {name: value for name, value in row_details.items() if value}
    if isinstance(error, BernoulliError):
        status, code, detail = error.status, error.code, str(error)
    elif isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, dict(error.headers or {})
        code = _HTTP_ERROR_CODES.get(status, "invalid_value" if status < 500 else "internal_error")
    elif isinstance(error, MemoryError):
        status, code, detail = 503, "out_of_memory", "The server has insufficient memory for this request."
    else:
        log.error("unexpected error", exc_info=error)
        status, code, detail = 500, "internal_error", "Unexpected server error. See the server log."
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if status in (429, 503):
        headers.setdefault("Retry-After", "1")
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code}
    sanitized = _replace_surrogates(document | {"detail": detail, **extensions})
    if f"{path}/".startswith("/v2/"):
        return Response(orjson.dumps({"error": sanitized["detail"], **sanitized}), status, headers, "application/json")
    return Response(orjson.dumps(sanitized), status, headers, PROBLEM_MEDIA_TYPE)


def _replace_surrogates(value: object) -> Any:
    """Replace lone surrogates in `value`'s strings, since they cannot be encoded as JSON."""
    if isinstance(value, dict):
        return {name: _replace_surrogates(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_replace_surrogates, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
