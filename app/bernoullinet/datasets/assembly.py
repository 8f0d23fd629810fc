"""Builds a `Dataset` from a table, whether its rows came from JSON or from a file."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.recipes import feature_names, make_recipe
from bernoullinet.datasets.column_plan import ColumnPlan
from bernoullinet.datasets.continuation import inherit_labels, inherit_origin, inherit_settings
from bernoullinet.datasets.dataset import Dataset, center_blocks
from bernoullinet.datasets.input_fitting import fit_groups, fit_inputs, fit_parse_options
from bernoullinet.datasets.labels import BinaryLabels, LabelReader
from bernoullinet.datasets.training_rows import TrainingRowReader
from bernoullinet.encoding.inputs import list_feature_names
from bernoullinet.encoding.layout import FeatureLayout
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import UNKNOWN_CODE
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.reports.training import DataNotes
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import to_list_unless_numeric
from bernoullinet.tables.table import Table, Values, format_reason_counts, format_value_list


def build_dataset(
    table: Table,
    settings: TrainSettings,
    *,
    labels: Values | None = None,
    weights: Values | None = None,
    parent: Model | None = None,
) -> Dataset:
    """Validate and encode `table`. Raises InvalidInput if it cannot be trained on.

    `labels` and `weights` [rows] replace the columns of `settings.label` and `settings.weight`. With a `parent` model
    to continue from, the rows are encoded with its inputs, origin and label values.
    """
    if parent:
        settings = inherit_settings(settings, parent, table)
    plan = ColumnPlan(table, settings, parent.encoder if parent else None)
    reader = _create_row_reader(plan, labels, weights)
    capacity = 0 if labels is None else len(labels)
    numbers, origin = center_blocks(reader.iter_number_blocks(), inherit_origin(parent) if parent else None, capacity)
    births = reader.pop_collected("births") if reader.birth_reader else None
    if reader.label_source is None:
        assert births is not None
        label_codes = np.zeros(len(numbers), np.int32)
        binary_labels = BinaryLabels(np.isfinite(births[:, 3]).astype(np.uint8), (0, 1))
    else:
        label_codes = reader.pop_collected("label")
        binary_labels = reader.label_reader.binarize_labels(label_codes)
    if parent:
        binary_labels = inherit_labels(binary_labels, parent)

    category_codes = {column: reader.pop_collected(column) for column in reader.input_reader.category_columns}
    groups, grouped_by = fit_groups(reader, numbers, category_codes, binary_labels.y)
    codes: list[NDArray[np.int32]] = []
    if plan.selection.inputs or not plan.uses_chart_features:
        y = binary_labels.y
        numbers, origin, codes = fit_inputs(reader, numbers, origin, y, label_codes, category_codes, groups)
    if codes:
        layout, number_origin = FeatureLayout(tuple(plan.selection.inputs.values())), origin
        numbers, origin = layout.assemble_codes(numbers, codes), np.zeros(len(layout.is_number))
        origin[layout.is_number] = number_origin

    covariates = [
        covariate.compute_ranks(reader.pop_collected(f"covariate {k}"))
        for k, covariate in enumerate(reader.covariate_readers)
    ]
    notes, warnings = _build_data_notes(table, reader, binary_labels)
    if plan.births:
        notes.update(plan.births.notes)
    warnings += plan.list_birth_warnings(grouped_by)
    names = (spec.name for spec in plan.selection.inputs.values() if spec.kind == "category")
    rare_counts = zip(names, (int(np.sum(column == UNKNOWN_CODE)) for column in codes), strict=True)
    if rare_cells := {name: count for name, count in rare_counts if count}:
        notes["rare_cells"] = rare_cells
    if grouped_by:
        notes["grouped_by"] = grouped_by
    if inferred_options := fit_parse_options(reader):
        notes["inferred_options"] = inferred_options
    return Dataset(
        _build_signature(plan, binary_labels),
        numbers,
        origin,
        binary_labels.y,
        weights=None if reader.weight_source is None else _pop_weights(reader, binary_labels),
        groups=groups,
        births=births,
        observation=reader.pop_collected("observation") if reader.observation_reader else None,
        covariates=np.column_stack(covariates) if covariates else None,
        notes=notes,
        warnings=warnings,
        order=reader.order_reader.compute_ranks(reader.pop_collected("order")) if reader.order_reader else None,
    )


def _create_row_reader(plan: ColumnPlan, labels: Values | None, weights: Values | None) -> TrainingRowReader:
    table = plan.table
    if next(iter(table), None) is None:
        message = "expected rows to train on, found 0 rows" + _format_list_length(labels, "labels")
        raise InvalidInput(message, code="no_rows")
    _validate_list_length(plan, "label", labels)
    _validate_list_length(plan, "weight", weights)
    plan.resolve_roles(has_label_list=labels is not None)
    if plan.label is None and labels is None and not plan.is_event_list:
        if table.filename is None:
            message = "labels: this field is required, unless `label` names a column"
            raise InvalidInput(message, code="missing_field", field="labels")
        message = f"label: expected the name of the label column; the columns are {format_value_list(table.names)}"
        raise InvalidInput(message, code="missing_field", field="label")
    plan.select_features()
    column = None if plan.label is None else table.names[plan.label]
    reader = LabelReader(plan.settings, column, keep_text=table.filename is None)
    codes = None
    if labels is not None:
        codes = reader.read_values(to_list_unless_numeric(labels), np.arange(1, len(labels) + 1))
    return TrainingRowReader(plan, reader, codes, None if weights is None else to_list_unless_numeric(weights))


def _build_signature(plan: ColumnPlan, binary_labels: BinaryLabels) -> Signature:
    inputs, recipe = tuple(plan.selection.inputs.values()), None
    if plan.parent and plan.parent.signature.recipe:
        recipe = plan.parent.signature.recipe
    elif plan.births and plan.uses_chart_features:
        recipe = make_recipe(plan.settings, plan.births.has_events)
    names = _require_unique_names((*list_feature_names(inputs), *(feature_names(recipe) if recipe else ())))
    return Signature(inputs=inputs, recipe=recipe, feature_names=names, labels=binary_labels.values)


def _format_list_length(values: Values | None, noun: str) -> str:
    return "" if values is None else f" and {len(values):,} {noun}"


def _validate_list_length(plan: ColumnPlan, role: str, values: Values | None) -> None:
    """Require that a separate list of labels or weights has one value per row, and no column has the same `role`."""
    if values is None:
        return
    if getattr(plan.settings, role) is not None:
        message = f"give either `{role}s` or a `{role}` column, not both"
        raise InvalidInput(message, code="conflicting_settings", field=role)
    row_count = sum(map(len, plan.table))
    if len(values) != row_count:
        actual = f"{row_count:,} rows{_format_list_length(values, role + 's')}"
        raise InvalidInput(f"{role}s: expected one for each row, found {actual}", code="wrong_shape", field=f"{role}s")


def _pop_weights(reader: TrainingRowReader, binary_labels: BinaryLabels) -> NDArray[np.float64]:
    weights = reader.pop_collected("weight")
    for y, value in enumerate(binary_labels.values):
        if (binary_labels.y == y).any() and not weights[binary_labels.y == y].any():
            message = f"weights: every row labelled {quote_value(value)} has weight 0"
            raise InvalidInput(message, code="single_class", field="weights")
    return weights


def _require_unique_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        message = f"two columns produce the feature {quote_value(name)}; rename one"
        raise InvalidInput(message, code="duplicate_column", column=name)
    return names


def _build_data_notes(table: Table, reader: TrainingRowReader, labels: BinaryLabels) -> tuple[DataNotes, list[str]]:
    """Return the report's `data` section and its warnings."""
    dropped, selection, input_reader = reader.drop_counts, reader.selection, reader.input_reader
    sorted_counts = sorted(input_reader.empty_cell_counts.items())
    empty_counts = {input_reader.inputs[column].name: count for column, count in sorted_counts}
    filled_counts = {name: count for name, count in empty_counts.items() if name not in selection.excluded}
    filled_counts = {} if reader.missing == "drop" else filled_counts
    notes: DataNotes = {
        "rows_read": reader.rows_read,
        "rows": len(labels.y),
        "rows_dropped": reader.rows_read - len(labels.y),
        "dropped": dropped,
        "empty_cells": empty_counts,
        "cells_filled": sum(filled_counts.values()),
        "positive_label": labels.values[1],
        "positive_rows": int(labels.y.sum()),
        "columns_left_out": selection.excluded,
    }
    if selection.label_copies:
        notes["label_copies"] = selection.label_copies
    if isinstance(reader.label_source, int):
        notes["label_column"] = table.names[reader.label_source]
    if table.filename is not None:
        notes["file"] = dict(table.metadata)
    warnings = [*labels.warnings, *selection.warnings, *(reader.birth_reader.warnings if reader.birth_reader else ())]
    for record_type in ("entries", "events"):
        if skipped := table.metadata.get(f"{record_type}_left_out"):
            reasons = format_reason_counts(skipped)
            warnings.append(f"Skipped {sum(skipped.values()):,} of the file's {record_type} ({reasons}).")
    if dropped:
        reasons = format_reason_counts(dropped)
        warnings.append(f"Dropped {notes['rows_dropped']:,} of {reader.rows_read:,} rows ({reasons}).")
    if filled_counts:
        names = format_value_list(filled_counts)
        warnings.append(f"Empty cells encoded as missing values: {notes['cells_filled']:,}, in {names}.")
    return notes, warnings
