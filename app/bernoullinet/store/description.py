"""A model file's metadata, and the validation that makes an untrusted file safe to serve, list and train from."""

from typing import Annotated, Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema

from bernoullinet.encoding.categories import ADJUSTED_LOG_ODDS, LOG_ODDS
from bernoullinet.encoding.encoder import extract_parse_options
from bernoullinet.encoding.inputs import list_feature_names
from bernoullinet.encoding.ranges import TrainingRanges
from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import quote_value
from bernoullinet.inference.model import validate_signature
from bernoullinet.reports.base import ReportSchema, SingleLineText
from bernoullinet.reports.training import Report
from bernoullinet.settings.base import Options
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import PredictOptions, Threshold


class ModelMetadata(Options):
    dims: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=2, max_length=1000)]
    signature: Signature
    settings: dict[str, Any]
    report: Annotated[Report, GetPydanticSchema(lambda _, build: build(dict[str, Any]))]  # may be empty
    created: SingleLineText
    usual: TrainingRanges | None = None
    threshold: Threshold = 0.5


class _StoredSettings(ReportSchema, total=False):
    label: str | None
    group: str | None
    label_separator: Annotated[str, Field(min_length=1)] | None


class ValidatedSections(BaseModel):
    """Validates a non-empty report, and the settings that are read back. Other settings pass through unchecked."""

    model_config = ConfigDict(defer_build=True)

    report: Report | None
    settings: _StoredSettings
    reading: PredictOptions


def parse_metadata(text: str) -> ModelMetadata:
    metadata = ModelMetadata.model_validate_json(text)
    validate_signature(metadata.signature)
    numeric_inputs = {column.name for column in metadata.signature.inputs if column.is_scalar}
    if metadata.usual and (unknown_names := metadata.usual.ranges.keys() - numeric_inputs):
        raise ValueError(f"usual.ranges: {quote_value(min(unknown_names))} is not a numeric input")
    sections = {"report": metadata.report or None, "settings": metadata.settings}
    ValidatedSections.model_validate(sections | {"reading": extract_parse_options(metadata.settings)})
    try:
        orjson.dumps(metadata.model_dump())
    except orjson.JSONEncodeError as error:
        raise ValueError(f"its metadata cannot be serialised as JSON: {error}") from None
    return metadata


def _check_level_features(spec: Input) -> None:
    tables, size = spec.level_features, len(spec.categories) + 2
    has_log_odds = spec.kind == "category" and {LOG_ODDS, ADJUSTED_LOG_ODDS} <= tables.keys()
    if not has_log_odds or any(len(table) != size for table in tables.values()):
        expected = f"a category whose level_features include both log-odds, and have {size:,} numbers each"
        raise ValueError(f"input {quote_value(spec.name)}: expected {expected}")


def check_signature(signature: Signature) -> None:
    """Raise ValueError unless `feature_names` are those that this release derives from the inputs and the recipe."""
    if signature.recipe is None and not signature.inputs:
        raise ValueError("expected inputs or a recipe, found neither")
    for column in signature.inputs:
        if (column.kind == "category") != bool(column.categories or column.extra_levels):
            raise ValueError(
                f"input {quote_value(column.name)}: expected categories if and only if its kind is 'category'"
            )
        if column.level_features:
            _check_level_features(column)
    if signature.time_features and not (signature.recipe and signature.recipe.name == "event"):
        raise ValueError("time_features: expected none without the event recipe")
    expected = (*list_feature_names(signature.inputs), *signature.time_features)
    if signature.recipe is not None:
        from bernoullinet.charts import recipes

        expected += recipes.feature_names(signature.recipe)
    if signature.feature_names != expected:
        actual = quote_value(signature.feature_names)
        raise ValueError(f"feature_names: expected {quote_value(expected)}, from its inputs or recipe, found {actual}")
