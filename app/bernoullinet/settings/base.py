"""The base class of all settings models, and their validation."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from bernoullinet.errors import ErrorCode, InvalidInput, quote_value
from bernoullinet.settings import read_docstrings

_ERROR_CODES: dict[str, ErrorCode] = {"extra_forbidden": "unknown_field", "missing": "missing_field"}


def _split_commas(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split_commas)  # accepts a list as a comma-separated string, as forms send it


class Options(BaseModel):
    """Settings from JSON, a form or the command line. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=read_docstrings, defer_build=True
    )


def convert_validation_error(error: ValidationError) -> InvalidInput:
    """Merge the first five pydantic errors into one InvalidInput. The first determines its `code` and `field`."""
    errors = error.errors(include_url=False)
    messages = []
    for entry in errors[:5]:
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in entry["loc"])[1:100]
        if entry["type"] == "extra_forbidden":
            messages.append(f"{path}: unknown field")
        elif entry["type"] == "missing":
            messages.append(f"{path}: this field is required")
        else:
            cause = entry["msg"].removeprefix("Value error, ")
            messages.append(f"{path}: {cause}, found {quote_value(entry['input'])}" if path else cause)
    field = next((str(part)[:100] for part in errors[0]["loc"]), None)
    if isinstance(original := errors[0].get("ctx", {}).get("error"), InvalidInput):  # raised by a validator
        return InvalidInput("; ".join(messages), code=original.code, field=field or original.field)
    return InvalidInput("; ".join(messages), code=_ERROR_CODES.get(errors[0]["type"]), field=field)


def parse_options[Parsed: BaseModel](model_class: type[Parsed], fields: Mapping[str, Any]) -> Parsed:
    try:
        parsed = model_class.model_validate(fields)
    except ValidationError as error:
        raise convert_validation_error(error) from None
    for name, value in fields.items():  # pydantic coerces True to 1
        if type(value) is bool and type(getattr(parsed, name, None)) in (int, float):
            raise InvalidInput(f"{name}: expected a number, found {value}", field=name)
    return parsed
