"""Reads a study's births and groups into a dataset that a job can store. Computes no charts."""

from pathlib import PurePath
from typing import Any, get_args

import numpy as np

from bernoullinet.births.detection import require_births
from bernoullinet.births.timezones.zones import count_offshore_births
from bernoullinet.charts.recipes import feature_names
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import EMPTY_CODE, Vocabulary, normalize_value
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.evidence.hypotheses import validate_hypotheses
from bernoullinet.evidence.study.findings import Groups
from bernoullinet.reports.training import DataNotes
from bernoullinet.settings.births import EventGroup, NatalGroup, Recipe
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import StudySettings
from bernoullinet.tables.table import Batch, Table, format_reason_counts

MAX_GROUPS = 500


def read_study_dataset(table: Table, settings: StudySettings) -> Dataset:
    """Read `table`. If `settings.by` is set, `groups` indexes the categories of the signature's only input."""
    recipe = _choose_recipe(settings)
    signature = Signature(recipe=recipe, feature_names=feature_names(recipe), labels=(0, 1))
    expected = "a feature of a birth chart" if recipe.name == "natal" else "a feature of an event, like the others"
    validate_hypotheses(settings.hypotheses, signature.feature_names, expected)
    if next(iter(table), None) is None:
        raise InvalidInput("expected births to study, found 0 rows", code="no_rows")
    by_column = None if settings.by is None else table.require_column(settings.by, "by")
    excluded = {table.require_column(name, "ignore") for name in settings.ignore}
    if by_column is not None:
        excluded.add(by_column)
    reader = require_births(table, settings, recipe, excluded)
    vocabulary = Vocabulary()
    unused = set(range(len(table.names))) - excluded - set(reader.columns)
    label_candidates: dict[int, set[str]] = {column: set() for column in sorted(unused) if by_column is None}
    blocks, code_blocks = [], []
    for batch in table:
        _update_label_candidates(label_candidates, batch)
        block, usable = reader.read_batch(batch, drop=True)
        if by_column is not None:
            codes = vocabulary.encode(*batch.factorize_column(by_column))
            is_empty = codes == EMPTY_CODE
            reader.row_errors.add(
                batch, is_empty, by_column, "no group", lambda _: "expected a group, found none", code="missing_value"
            )
            code_blocks.append(codes[usable])
        blocks.append(block[usable])
        if settings.missing == "refuse" and reader.row_errors.is_full:
            break
    births = np.concatenate(blocks)
    if settings.missing == "refuse" or not len(births):
        reader.row_errors.raise_if_errors()

    row_count = len(births)
    rows_read = reader.row_errors.rows_read
    dropped = dict(reader.dropped.most_common())
    warnings = reader.warnings
    if offshore_count := count_offshore_births(births):
        remedy = "Check their signs, which affect the sectors"
        warnings.append(f"{offshore_count:,} births have offshore coordinates. {remedy}.")
    if dropped:
        warnings.append(f"Dropped {rows_read - row_count:,} of {rows_read:,} rows ({format_reason_counts(dropped)}).")
    if table.skipped_counts:
        warnings.append(f"Skipped some of the export's entries ({format_reason_counts(table.skipped_counts)}).")
    if label := next((table.names[column] for column, values in label_candidates.items() if len(values) == 2), None):
        cause = f"All {row_count:,} births form one group, but column {quote_value(label)} has two values"
        warnings.append(f"{cause}. To test each value separately, set `by` to that column.")
    notes = DataNotes(rows_read=rows_read, rows=row_count, rows_dropped=rows_read - row_count, dropped=dropped)
    notes.update(reader.notes)
    if table.filename:
        notes["file"] = {"name": PurePath(table.filename).name}
    if by_column is not None:
        column = Input(name=table.names[by_column], kind="category", categories=tuple(vocabulary.list_spellings()))
        signature = signature.model_copy(update={"inputs": (column,)})
    dataset = Dataset(
        signature,
        np.empty((row_count, 0), np.float32),
        np.zeros(0),
        np.ones(row_count, np.uint8),
        groups=np.concatenate(code_blocks).astype(np.int64) if code_blocks else None,
        births=births,
        notes=notes,
        warnings=warnings,
    )
    group_study_rows(dataset, settings)  # raises if there are more than MAX_GROUPS
    return dataset


def _choose_recipe(settings: StudySettings) -> Recipe:
    """Return an event recipe if any hypothesis names a feature of an event, and otherwise a natal one."""
    options: dict[str, Any] = {"houses": settings.houses, "zodiac": settings.zodiac, "outer_planets": True}
    names = {name for hypothesis in settings.hypotheses for name in hypothesis.features}
    event_recipe = Recipe(name="event", groups=get_args(EventGroup), **options)
    if names.isdisjoint(feature_names(event_recipe)):
        return Recipe(name="natal", groups=get_args(NatalGroup), sector_count=settings.sector_count, **options)
    return event_recipe


def _update_label_candidates(candidates: dict[int, set[str]], batch: Batch) -> None:
    """Add the batch's values to `candidates`, and remove any column with more than two distinct values."""
    for column, values in list(candidates.items()):
        values.update(filter(None, batch.factorize_column(column)[1]))
        if len(values) > 2:
            del candidates[column]


def group_study_rows(dataset: Dataset, settings: StudySettings) -> Groups:
    """Return each group's row indices, largest group first. A category may list several groups."""
    if dataset.groups is None:
        return {None: np.arange(len(dataset.y))}
    (column,) = dataset.signature.inputs
    spellings: dict[str, str] = {}
    codes_by_group: dict[str, list[int]] = {}
    for code in sorted(np.unique(dataset.groups).tolist(), key=column.categories.__getitem__):
        text = column.categories[code]
        for part in text.split(settings.by_separator) if settings.by_separator else [text]:
            if name := part.strip():
                codes_by_group.setdefault(spellings.setdefault(normalize_value(name), name), []).append(code)
    if len(codes_by_group) > MAX_GROUPS:
        actual = f"found {len(codes_by_group):,} in column {quote_value(column.name)}"
        message = f"by: expected at most {MAX_GROUPS} groups, {actual}. If a cell lists several, set `by_separator`"
        raise InvalidInput(message, code="too_many_values", field="by")
    rows = {name: np.flatnonzero(np.isin(dataset.groups, codes)) for name, codes in codes_by_group.items()}
    return {name: rows[name] for name in sorted(rows, key=lambda name: (-len(rows[name]), name))}
