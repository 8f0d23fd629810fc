"""Inherits a parent model's settings, inputs, origin and labels for `continue_from`."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.labels import BinaryLabels
from bernoullinet.encoding.inputs import InputSelection
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import normalize_value
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.settings.births import Orbs, Recipe, RecipeOptions
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.cells import format_cell
from bernoullinet.tables.table import Table, format_value_list


def inherit_settings(settings: TrainSettings, parent: Model, table: Table) -> TrainSettings:
    """Return `settings` with the parent's columns, and its birth and label options where `settings` omits them."""
    if settings.missing == "fill" and not all(column.may_be_empty for column in parent.signature.inputs):
        message = "missing: 'fill' needs a `continue_from` version that accepts empty cells in every input; use 'drop'"
        raise InvalidInput(message, code="incompatible_model", field="missing")
    hidden_dims = parent.dims[1:-1]
    if "hidden_dims" in settings.model_fields_set and settings.hidden_dims not in (None, hidden_dims):
        raise _build_mismatch_error("hidden_dims", f"has hidden_dims={list(hidden_dims)}")
    if table.header.has_names:
        _reject_other_columns(settings, parent.signature.inputs, table)
    if parent.signature.recipe:
        _reject_other_recipe(settings, parent.signature.recipe)
    update = {
        "columns": tuple(column.name for column in parent.signature.inputs) or None,
        "label_separator": settings.label_separator or parent.settings.get("label_separator"),
        "positive_label": parent.signature.labels[1] if settings.positive_label is None else settings.positive_label,
    }
    return parent.encoder.merge_birth_options(settings, table).model_copy(update=update)


def _reject_other_columns(settings: TrainSettings, inputs: Sequence[Input], table: Table) -> None:
    kinds = {table.find_column(spec.name): spec.kind for spec in inputs}
    for field, kind in (("columns", None), ("angles", "angle"), ("categories", "category")):
        for name in getattr(settings, field) or ():
            actual_kind = kinds.get(table.require_column(name, field))
            if actual_kind is None:
                raise _build_mismatch_error(field, f"has no input {quote_value(name)}")
            if kind not in (None, actual_kind):
                raise _build_mismatch_error(field, f"reads {quote_value(name)} as kind {actual_kind}")
    named_columns = set(map(table.find_column, settings.explicit_input_names))
    omitted_names = [spec.name for spec in inputs if table.find_column(spec.name) not in named_columns]
    if settings.columns and omitted_names:
        raise _build_mismatch_error("columns", f"also has the inputs {format_value_list(omitted_names)}")


def _reject_other_recipe(settings: TrainSettings, recipe: Recipe) -> None:
    requested = settings.model_dump(include=set(RecipeOptions.model_fields), exclude_unset=True, exclude_none=True)
    inherited = recipe.model_dump() | {"recipe": recipe.name, "feature_groups": recipe.groups}
    inherited["orbs"] = (recipe.orbs or Orbs()).model_dump()
    if settings.orbs:
        requested["orbs"] = settings.orbs.model_dump()
    for field, value in requested.items():
        if set(value) != set(recipe.groups) if field == "feature_groups" else value != inherited[field]:
            raise _build_mismatch_error(field, f"has {field}={quote_value(inherited[field])}")


def _build_mismatch_error(field: str, cause: str) -> InvalidInput:
    message = f"{field}: the `continue_from` version {cause}; omit this setting, or train a new model"
    return InvalidInput(message, code="incompatible_model", field=field)


def inherit_inputs(table: Table, signature: Signature, reserved_columns: Collection[int]) -> InputSelection:
    inputs = signature.inputs
    available_columns = [column for column in range(len(table.names)) if column not in reserved_columns]
    if not table.header.has_names and len(available_columns) == len(inputs):
        columns = available_columns
    elif table.header.has_names or table.filename:
        columns = [table.require_column(column.name, "continue_from") for column in inputs]
    else:
        expected = f"{len(inputs)} values in each row, one per input of that version"
        message = f"continue_from: expected {expected}, found {len(available_columns)}"
        raise InvalidInput(message, code="wrong_column_count", field="continue_from")
    if conflicts := [table.names[column] for column in columns if column in reserved_columns]:
        detail = f"that version's inputs include {format_value_list(conflicts)}, which now have another role"
        raise InvalidInput(f"continue_from: {detail}", code="incompatible_model", field="continue_from")
    return InputSelection(dict(zip(columns, inputs, strict=True)), explicit_columns=set(columns))


def inherit_origin(parent: Model) -> NDArray[np.float64] | None:
    """Return the origin of the parent's numeric features, so that its training rows get the same hashes again."""
    if parent.row_hashes is None or not parent.signature.inputs:
        return None
    return parent.row_hashes.origin[np.flatnonzero(parent.encoder.layout.is_number)]


def inherit_labels(labels: BinaryLabels, parent: Model) -> BinaryLabels:
    """Return `labels` with the parent's label values if both normalize to the same pair, otherwise unchanged."""
    (negative, positive), (actual_negative, actual_positive) = (
        [normalize_value(format_cell(value)) for value in values] for values in (parent.signature.labels, labels.values)
    )
    is_same_pair = actual_positive == positive and negative in (actual_negative, normalize_value(f"not {positive}"))
    return replace(labels, values=parent.signature.labels) if is_same_pair else labels
