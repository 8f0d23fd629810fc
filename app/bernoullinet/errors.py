"""Every error that a user can encounter, with its HTTP status and its stable `code`.

BernoulliError
    InvalidInput                    422  the request or file was parsed, and a value in it is invalid
        MalformedInputError         400  it could not be parsed
        TooLargeError               413
        UnsupportedMediaTypeError   415
        CorruptModelError           422
    UnauthorizedError               401
    ForbiddenError                  403
    NotFoundError                   404
    ConflictError                   409
    TrainingFailedError             422
    TooManyRequestsError            429
    UnavailableError                503
        DeviceError                 503
    StorageFullError                507
"""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

# Part of the API: a code is never renamed or reused. Each comment is its HTTP status and cause, for the reference.
ErrorCode = Literal[
    # Fields and settings
    "unknown_field",  # 422: The body or the query has a field that the route does not take.
    "missing_field",  # 422: A required field is absent.
    "invalid_value",  # 422: A setting or an argument has an invalid value.
    "conflicting_settings",  # 422: Two settings cannot be used together.
    "wrong_type",  # 422: An argument has the wrong type.
    "wrong_shape",  # 422: An array has the wrong shape.
    # Files and request bodies
    "malformed_input",  # 400 or 422: The body or the file cannot be parsed.
    "unsupported_media_type",  # 415: The format or the compression is not supported.
    "unknown_encoding",  # 422: The text cannot be decoded. Set `encoding`.
    "no_rows",  # 422: The data has no valid rows.
    "too_large",  # 413, 422 or 431: The body, a setting or the headers exceed a size limit.
    "too_many_columns",  # 422: The table exceeds the limit on columns.
    "missing_header",  # 422: The file needs a row of column names, or `header_row`.
    "ambiguous_sheet",  # 422: Several worksheets hold data. Set `sheet`.
    # Columns and cells
    "missing_column",  # 422: A required column is absent.
    "duplicate_column",  # 422: A column name occurs twice.
    "ambiguous_column",  # 422: A column could have several roles.
    "unusable_column",  # 422: A column has no values to train on.
    "wrong_column_count",  # 422: A row has too many or too few cells.
    "not_a_number",  # 422: A cell is not a finite number.
    "ambiguous_number",  # 422: A number's decimal mark is ambiguous. Set `decimal`.
    "missing_value",  # 422: A required cell is empty.
    "out_of_range",  # 422: A value is outside its domain.
    "too_many_values",  # 422: A column exceeds the limit on distinct values.
    # Labels and training
    "invalid_label",  # 422: A label is not one of the expected values.
    "ambiguous_label",  # 422: A label cell may list several values. Set `label_separator`.
    "single_class",  # 422: Every row has the same label.
    "too_few_rows",  # 422: There are too few rows for the requested splits or control dates.
    "incompatible_model",  # 422: The model cannot take this input, or be compared or continued as requested.
    "unknown_feature",  # 422: A hypothesis names a feature that the model lacks.
    "training_diverged",  # 422: The weights overflowed. Reduce `lr`, or scale the features.
    "training_failed",  # 422: Training failed for the cause that the message gives.
    # Births
    "births_required",  # 422: The operation needs births, and the data has none.
    "ambiguous_table",  # 422: The table may or may not hold births. Set `recipe` to natal or none.
    "invalid_date",  # 422: A date cannot be parsed.
    "ambiguous_date",  # 422: The order of day and month is ambiguous. Set `date_order`.
    "invalid_time",  # 422: A time of day cannot be parsed.
    "missing_time",  # 422: A birth has no time of day.
    "invalid_time_zone",  # 422: A time zone is unknown.
    "ambiguous_local_time",  # 422: A local time has no single UTC offset. Give the offset in `zone`.
    "invalid_coordinates",  # 422: A latitude or a longitude cannot be parsed.
    "missing_place",  # 422: A birth has neither coordinates nor a town.
    "unknown_town",  # 422: No town has that name.
    "ambiguous_town",  # 422: Several towns have that name. Add the state or the country.
    "inconsistent_birth",  # 422: Two fields of a birth contradict each other.
    # Access and limits
    "unauthorized",  # 401: The API key is missing or wrong.
    "forbidden",  # 403: The key may only predict, or the browser's origin is not allowed.
    "method_not_allowed",  # 405: The route does not take this HTTP method.
    "request_timeout",  # 408: The client exceeded `client_timeout`.
    "rate_limited",  # 429: The client exceeded `keyless_rate`. Wait for `Retry-After`.
    "queue_full",  # 429: Too many jobs or predictions are waiting. Wait for `Retry-After`.
    "overloaded",  # 503: The server has no free connection.
    "out_of_memory",  # 503: The server has no free memory.
    # Models, jobs and storage
    "not_found",  # 404: The model, version, job or route does not exist.
    "conflict",  # 409: The request contradicts the current state, as deleting the live version does.
    "corrupt_model",  # 422: A model file fails validation.
    "corrupt_data",  # none: A job's stored data or record is corrupt, or a file that `copy` read is.
    "unsupported_format_version",  # 422: A model file needs a later release.
    "store_unavailable",  # 503: The store is unreachable.
    "storage_full",  # 507: The store's disk is full.
    "device_error",  # 503: The GPU failed.
    "unavailable",  # 503: The model could not be loaded.
    "internal_error",  # 500: The server has a bug. Its log has the details.
]


@dataclass(frozen=True)
class Remedy:
    """Settings that resolve an error when they are merged into the request's own."""

    description: str  # an imperative phrase for a button, such as "Leave out these 3 rows"
    settings: Mapping[str, Any]

    def __str__(self) -> str:
        changes = " and ".join(f"`{name}` to {_format_setting(value)}" for name, value in self.settings.items())
        return f"To {self.description[:1].lower()}{self.description[1:]}, set {changes}."


class RowError(TypedDict):
    """One invalid cell, or one invalid row where `column` is None."""

    row: int
    column: str | int | None
    reason: str
    detail: str


class BernoulliError(Exception):
    """The base class of the library's errors. Its message is written for the user.

    `code` is a stable identifier of the cause, for programs. It defaults to the class's own.
    """

    status = 500
    code: ErrorCode = "internal_error"

    def __init__(self, message: str, *, code: ErrorCode | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InvalidInput(BernoulliError, ValueError):
    """An invalid argument, field or cell. `field`, `row` (counted from 1) and `column` locate it.

    Where several rows are invalid, `reasons` counts them, `faults` lists about 1,000, and `code` is the first one's.
    """

    status = 422
    code: ErrorCode = "invalid_value"

    def __init__(
        self,
        message: str,
        *,
        code: ErrorCode | None = None,
        field: str | None = None,
        row: int | None = None,
        column: str | int | None = None,
        reasons: Mapping[str, int] | None = None,
        faults: Sequence[RowError] = (),
        remedies: Sequence[Remedy] = (),
    ) -> None:
        super().__init__(message, code=code)
        self.field, self.row, self.column = field, row, column
        self.reasons = dict(reasons or {})
        self.faults = list(faults)
        self.remedies = list(remedies)


class MalformedInputError(InvalidInput):
    status = 400
    code: ErrorCode = "malformed_input"


class TooLargeError(InvalidInput):
    status = 413
    code: ErrorCode = "too_large"


class UnsupportedMediaTypeError(InvalidInput):
    status = 415
    code: ErrorCode = "unsupported_media_type"


class CorruptModelError(InvalidInput):
    code: ErrorCode = "corrupt_model"


class UnauthorizedError(BernoulliError):
    status = 401
    code: ErrorCode = "unauthorized"


class ForbiddenError(BernoulliError):
    status = 403
    code: ErrorCode = "forbidden"


class NotFoundError(BernoulliError, LookupError):
    status = 404
    code: ErrorCode = "not_found"


class ConflictError(BernoulliError):
    status = 409
    code: ErrorCode = "conflict"


class TrainingFailedError(BernoulliError):
    status = 422
    code: ErrorCode = "training_failed"


class TooManyRequestsError(BernoulliError):
    status = 429
    code: ErrorCode = "queue_full"


class UnavailableError(BernoulliError):
    status = 503
    code: ErrorCode = "unavailable"


class DeviceError(UnavailableError):
    code: ErrorCode = "device_error"


class StorageFullError(BernoulliError):
    status = 507
    code: ErrorCode = "storage_full"


_VALUE_REPR = reprlib.Repr(maxstring=80, maxother=80)


def quote_value(value: object) -> str:
    """Return `value` as an error message quotes it: escaped, and truncated to 80 characters."""
    return _VALUE_REPR.repr(value)


def _format_setting(value: object) -> str:
    """Return a setting's value as a user would type it in a form or flag."""
    if isinstance(value, list | tuple):
        return ",".join(map(_format_setting, value))
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str) and value.isidentifier() else quote_value(value)
