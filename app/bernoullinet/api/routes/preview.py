"""POST /preview: shows how training would read a file, without queuing a job."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal

import numpy as np
from anyascii import anyascii
from fastapi import APIRouter, Request
from pydantic import Field
from starlette.responses import Response

from bernoullinet.api.http.bodies import RequestBody
from bernoullinet.api.http.problems import Problem, build_problem_response
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.http.uploads import build_table
from bernoullinet.api.openapi import declare_responses, register_schema
from bernoullinet.api.schemas import Upload
from bernoullinet.api.service import get_service
from bernoullinet.births.fields.dates import format_utc
from bernoullinet.births.reader import BirthReader
from bernoullinet.datasets.column_plan import ColumnPlan
from bernoullinet.datasets.labels import LabelReader
from bernoullinet.datasets.value_counts import ValueCounts, count_column_values, suggest_label_column
from bernoullinet.errors import InvalidInput
from bernoullinet.reports.base import Label
from bernoullinet.settings.base import CommaSeparated, Options, parse_options
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.table import Batch, Table

FIRST_ROW_COUNT = 6
MAX_FAULT_ROWS = 10
MAX_CELL_LENGTH = 200

Role = Literal[
    "label",
    "birth",
    "number",
    "angle",
    "category",
    "timestamp",
    "duration",
    "group",
    "weight",
    "covariate",
    "split_by",
    "by",
    "unused",
]
InputType = Literal["births", "events", "features", "study"]

router = APIRouter(tags=["train"])


class PreviewFields(TrainSettings):
    show_row: Annotated[tuple[Annotated[int, Field(ge=1, lt=2**62)], ...], Field(max_length=100), CommaSeparated] = ()
    """Row numbers to show in addition to the first rows, such as those named by an error."""
    study: bool = False
    """Read the file as a study would, with births and no label."""
    suggest_label: bool = True
    """Suggest a label column if none is given, and none is named label."""
    by: str | None = None
    """A study's group column."""


class PreviewForm(PreviewFields, Upload):
    """A file and its training settings."""


class PreviewValue(Options):
    value: str
    rows: int


class PreviewColumn(Options):
    name: str
    role: Role = "unused"
    note: str | None = None
    """The birth field that the column holds, or why the column is unused."""
    values: list[PreviewValue] | None = None
    """The distinct values, most frequent first, if there are at most 50 (5,000 for the label column)."""


class PreviewRow(Options):
    row: int
    """The row number in the file, as reported in errors."""
    cells: list[str]
    utc: str | None = None
    """The birth's resolved UTC time, if the birth is valid."""


class Preview(Options):
    file: dict[str, Any]
    """The file's name and detected format."""
    row_count: int
    takes: InputType | None = None
    """The type of training input, or `study`."""
    read_as: Literal["births", "table", "ambiguous"] | None = None
    """Whether charts are computed. If ambiguous, `fault` has a remedy for each reading. Null after another error."""
    label: str | None = None
    """The label column: the specified one, or else a suggestion."""
    is_label_suggested: bool = False
    """Whether `label` is a guess from the column's values, which the user should confirm."""
    positive_label: Label | None = None
    """The label value that would be the positive class."""
    model: str
    """A suggested model name, derived from the file name."""
    columns: list[PreviewColumn]
    rows: list[PreviewRow]
    fault: Problem | None = None
    """Why the column roles or labels could not be determined. POST /train reports errors in other cells."""


@router.post(
    "/preview",
    name="preview",
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": register_schema(PreviewForm)}}}
    },
    responses=declare_responses(Preview, 400, 413, 415, 422, 429, 507),
)
async def preview_file(request: Request) -> Response:
    """A file's first rows, each column's role in training, and the candidate label columns."""
    async with RequestBody(request, get_service(request).upload_quota) as body:
        document = await body.read_form()
        file, fields = document.pop("file"), parse_options(PreviewFields, document)
        table = await asyncio.to_thread(build_table, "file", file, fields)
        return JsonResponse((await asyncio.to_thread(_build_preview, table, fields)).model_dump())


def _build_preview(table: Table, fields: PreviewFields) -> Preview:
    label_column = table.find_column(fields.label or "label")
    row_count, value_counts = count_column_values(table, label_column, fields.label_separator)
    if not row_count:
        raise InvalidInput("file: expected at least one training row, found 0 rows", field="file", code="no_rows")
    plan = ColumnPlan(table, fields.model_copy(update={"recipe": "natal"}) if fields.study else fields)
    read_as: Literal["births", "table", "ambiguous"] | None = None
    input_type: InputType | None = None
    positive_label = first_problem = group_column = None
    requested_rows = list(fields.show_row)
    try:
        if fields.study:
            group_column = None if fields.by is None else table.require_column(fields.by, "by")
            plan.resolve_roles(has_label_list=True)
            input_type, read_as = "study", "births"
        else:
            needs_label = fields.suggest_label and label_column is None and not fields.label
            label = _suggest_label(plan, value_counts) if needs_label else None
            plan = ColumnPlan(table, fields.model_copy(update={} if label is None else {"label": table.names[label]}))
            plan.resolve_roles()
            read_as = "births" if plan.uses_chart_features else "table"
            plan.select_features()
            input_type = "events" if plan.is_event_list else "births" if plan.uses_chart_features else "features"
        if plan.label in value_counts:
            positive_label = _find_positive_label(table, plan.label, fields)
    except InvalidInput as error:
        read_as = "ambiguous" if error.code == "ambiguous_table" else read_as
        first_problem = Problem.model_validate_json(bytes(build_problem_response(error).body))
        requested_rows += [cell["row"] for cell in error.faults[:MAX_FAULT_ROWS]] or [error.row or 0]
    roles = _collect_roles(plan)
    if group_column is not None:
        roles[group_column] = ("by", None)
    batches = _iter_preview_batches(table, requested_rows)
    return Preview(
        file={"name": table.filename, **table.metadata},
        row_count=row_count,
        takes=input_type,
        read_as=read_as,
        label=None if plan.label is None else table.names[plan.label],
        is_label_suggested=label_column is None and not fields.label and plan.label is not None,
        positive_label=positive_label,
        model=_suggest_model_name(table.filename or ""),
        columns=[_build_preview_column(name, roles.get(i), value_counts.get(i)) for i, name in enumerate(table.names)],
        rows=[row for batch in batches for row in _build_preview_rows(batch, plan.births)],
        fault=first_problem,
    )


def _suggest_label(plan: ColumnPlan, value_counts: dict[int, ValueCounts]) -> int | None:
    """Return a likely label column. Until one is chosen, it counts as another column, which may make `plan` invalid."""
    with suppress(InvalidInput):
        plan.resolve_roles()
    return None if plan.is_event_list or plan.observation else suggest_label_column(value_counts, plan.reserved_columns)


def _find_positive_label(table: Table, column: int, fields: PreviewFields) -> Label | None:
    """Return the label value that training would treat as positive. Raise for labels that training would reject."""
    reader = LabelReader(fields, table.names[column])
    reader.detect_blank_class(text for batch in table for text in batch.factorize_column(column)[1])
    codes = np.concatenate([reader.read_column(batch, column) for batch in table])
    label_codes = codes[codes >= 0]  # neither empty nor ignored
    return reader.binarize_labels(label_codes).values[1] if len(label_codes) else None


def _suggest_model_name(file_name: str) -> str:
    """Derive a model name from `file_name`, transliterated because model names are ASCII."""
    words = re.findall(r"[A-Za-z0-9][A-Za-z0-9_.-]*", anyascii(PurePath(file_name).stem).replace("'", ""))
    return "-".join(words)[:64] or "model"


def _iter_preview_batches(table: Table, requested_rows: list[int]) -> Iterator[Batch]:
    rows_read = 0
    for batch in table:
        mask = (rows_read + np.arange(len(batch)) < FIRST_ROW_COUNT) | np.isin(batch.row_numbers, requested_rows)
        if mask.any():
            yield batch.take(mask)
        rows_read += len(batch)
        if rows_read >= FIRST_ROW_COUNT and batch.row_numbers.max(initial=0) >= max(requested_rows, default=0):
            return


def _collect_roles(plan: ColumnPlan) -> dict[int, tuple[Role, str | None]]:
    excluded = plan.selection.excluded
    roles: dict[int, tuple[Role, str | None]] = dict.fromkeys(plan.ignored, ("unused", "is in `ignore`"))
    roles |= {column: ("unused", excluded[name]) for column, name in enumerate(plan.table.names) if name in excluded}
    roles |= dict.fromkeys(plan.covariates, ("covariate", None))
    if plan.split_by is not None:
        roles[plan.split_by] = ("split_by", None)
    for role in ("group", "weight", "label"):
        if (column := getattr(plan, role)) is not None:
            roles[column] = (role, None)
    roles |= {column: ("birth", field) for field, column in plan.observation.items()}
    if plan.births:
        roles |= {column: ("birth", field) for field, column in plan.births.fields.items()}
    return roles | {column: (input_column.kind, None) for column, input_column in plan.selection.inputs.items()}


def _build_preview_column(
    name: str, role_and_note: tuple[Role, str | None] | None, counts: ValueCounts | None
) -> PreviewColumn:
    role, note = role_and_note or ("unused", None)
    values = None if counts is None else [PreviewValue(value=value, rows=rows) for value, rows in counts.list_counts()]
    return PreviewColumn(name=name, role=role, note=note, values=values)


def _build_preview_rows(batch: Batch, births: BirthReader | None) -> list[PreviewRow]:
    utc_by_row: dict[int, str] = {}
    if births:
        parsed_births, valid = births.read_batch(batch, drop=True)
        utc_by_row = dict(zip(batch.row_numbers[valid].tolist(), format_utc(parsed_births[valid, 0]), strict=True))
    cells = zip(*(batch.get_texts(column) for column in range(len(batch.names))), strict=True)
    return [
        PreviewRow(row=row, cells=[text[:MAX_CELL_LENGTH] for text in texts], utc=utc_by_row.get(row))
        for row, texts in zip(batch.row_numbers.tolist(), cells, strict=True)
    ]
