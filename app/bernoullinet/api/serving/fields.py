"""The fields of a prediction request. Separate from schemas.py, which serving does not need to import."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from bernoullinet.settings.base import Options
from bernoullinet.settings.training import PredictOptions
from bernoullinet.store.model_store import MODEL_NAME_PATTERN, validate_model_name

Name = Annotated[
    str, BeforeValidator(validate_model_name), Field(json_schema_extra={"pattern": f"^{MODEL_NAME_PATTERN}$"})
]
Version = Annotated[int, Field(ge=1, lt=10**9)]


class ModelFields(Options):
    model: Name | None = None
    """The model's name. Optional if the server has a default model."""
    version: Version | None = None
    """The version number. Defaults to the live version."""


class VersionFields(ModelFields):
    """Selects the model version for the rows."""

    feature_names: tuple[str, ...] | None = None
    """The names of the values in each row, if they are not in the model's input order."""


class PredictFields(PredictOptions, VersionFields):
    pass
