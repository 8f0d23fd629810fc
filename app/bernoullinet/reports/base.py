"""Types and validation settings shared by the report schemas."""

from typing import Annotated, TypedDict

from pydantic import ConfigDict, Field, with_config

from bernoullinet.settings import read_docstrings

Label = bool | int | float | str
SingleLineText = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=2000)]  # safe in HTTP headers
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


@with_config(ConfigDict(strict=True, allow_inf_nan=False, extra="allow", use_attribute_docstrings=read_docstrings))
class ReportSchema(TypedDict):
    """The base of every schema in a report or a stored model, from which pydantic takes the validation settings."""
