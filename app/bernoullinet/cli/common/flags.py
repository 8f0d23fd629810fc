"""Derives command-line flags from a settings model, so that the CLI and the HTTP API offer the same settings."""

import argparse
import json
import re
from collections.abc import Collection, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AliasChoices, BaseModel
from pydantic.fields import FieldInfo

from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.settings.base import parse_options


def add_option_flags(parser: argparse.ArgumentParser, model: type[BaseModel], skip: Collection[str] = ()) -> None:
    """Add a flag for each field of `model`. Lists are separated by commas or spaces, and nested values are JSON."""
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # so that `--zone -05:00` is a value and not a flag
    groups: dict[type, argparse._ArgumentGroup] = {}
    for name, field in model.model_fields.items():
        if name in skip:
            continue
        defining_class = next(base for base in reversed(model.__mro__) if name in getattr(base, "model_fields", ()))
        if defining_class not in groups:
            title = (defining_class.__doc__ or "Settings").partition(".")[0].strip()
            groups[defining_class] = parser.add_argument_group(title)
        aliases = field.validation_alias.choices if isinstance(field.validation_alias, AliasChoices) else []
        flags = dict.fromkeys(f"--{alias}".replace("_", "-") for alias in (name, *aliases))
        groups[defining_class].add_argument(
            *flags, dest=name, default=argparse.SUPPRESS, help=_format_help(field), **_build_argument_spec(field)
        )


def parse_option_flags[Model: BaseModel](args: argparse.Namespace, model: type[Model]) -> Model:
    """Validate the flags in `args` as `model`. Omitted flags keep the model's defaults."""
    values = {
        name: _parse_flag_value(name, field, value)
        for name, field in model.model_fields.items()
        if (value := getattr(args, name, None)) is not None
    }
    return parse_options(model, values)


def _flatten_annotation(annotation: Any) -> Iterator[Any]:
    """Yield the types in `annotation`, without NoneType and without `Annotated` constraints."""
    if get_origin(annotation) is Annotated:
        yield from _flatten_annotation(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _flatten_annotation(member)
    elif annotation is not NoneType:
        yield annotation


def _is_list(field_type: Any) -> bool:
    return (get_origin(field_type) or field_type) in (tuple, list, set, frozenset)


def _is_object(field_type: Any) -> bool:
    field_type = get_origin(field_type) or field_type
    return isinstance(field_type, type) and issubclass(field_type, dict | BaseModel)


def _build_argument_spec(field: FieldInfo) -> dict[str, Any]:
    field_types = list(_flatten_annotation(field.annotation))
    if field_types == [bool]:
        return {"action": argparse.BooleanOptionalAction}
    if str in field_types and any(map(_is_list, field_types)):  # a value may contain commas, so a list repeats the flag
        return {"action": "append", "metavar": "VALUE"}
    if any(map(_is_list, field_types)):
        return {"action": "extend", "nargs": "*", "metavar": "ITEM"}
    if any(map(_is_object, field_types)):
        return {"metavar": "JSON"}
    if all(get_origin(field_type) is Literal for field_type in field_types):
        choices = "|".join(str(value) for field_type in field_types for value in get_args(field_type))
        return {"metavar": f"{{{choices}}}"}
    return {"metavar": "N" if set(field_types) <= {int, float} else "VALUE"}


def _format_help(field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(default, tuple | list):
        default = ",".join(map(str, default)) or None
    if isinstance(default, bool):
        default = "on" if default else "off"
    text = (field.description or "") + ("" if default is None else f" Default: {default}.")
    return text.replace("%", "%%")


def _parse_flag_value(name: str, field: FieldInfo, value: Any) -> Any:
    if _build_argument_spec(field).get("action") == "append":
        return value[0] if len(value) == 1 else value
    if isinstance(value, list):
        if len(value) == 1 and value[0].startswith("["):
            return _parse_json(name, value[0])
        return [item for token in value for item in _parse_list_items(name, token)]
    if isinstance(value, str) and value.startswith("{") and any(map(_is_object, _flatten_annotation(field.annotation))):
        return _parse_json(name, value)
    return value


def _parse_list_items(name: str, token: str) -> list[Any]:
    if token.startswith("{"):
        return [_parse_json(name, token)]
    return [item.strip() for item in token.split(",") if item.strip()]


def _parse_json(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{name}: expected JSON, found {quote_value(text)} ({error})", field=name) from None
