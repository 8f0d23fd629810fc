"""POST /train and POST /studies, which validate their data and queue a job."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from starlette.responses import Response

from bernoullinet.api.http.bodies import FORM_TYPE, JSON_TYPE, RequestBody
from bernoullinet.api.http.json_body import TRAINING_EXTRACTOR, parse_document
from bernoullinet.api.http.responses import build_created_response
from bernoullinet.api.http.uploads import build_table, pop_list, pop_rows
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.schemas import StudyFields, StudyForm, StudyRequest, TrainFields, TrainForm, TrainRequest
from bernoullinet.api.service import Service, get_service
from bernoullinet.jobs.records import Job
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.reading import list_named_columns
from bernoullinet.settings.training import StudySettings, TrainSettings
from bernoullinet.tables.table import Table

EARLY_QUEUE_CHECK_BYTES = 2**22  # above this size, a full queue is reported before the body is read

IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="A retry with the same key returns the original job.")
]

router = APIRouter(tags=["train"])

_ROWS = [[k % 6, k // 6] for k in range(36)]
_TRAIN_EXAMPLES = {
    "features": {
        "model": "demo",
        "feature_names": ["across", "up"],
        "features": _ROWS,
        "labels": ["yes" if across + up > 5 else "no" for across, up in _ROWS],
    }
}
_STUDY_EXAMPLES = {
    "births": {
        "hypotheses": ["mars_sector_1+mars_sector_4"],
        "births": [
            {"utc": f"{1900 + k}-{k % 12 + 1:02}-15T{7 * k % 24:02}:30:00Z", "latitude": 48.85, "longitude": 2.35}
            for k in range(48)
        ],
    }
}


@router.post(
    "/train",
    status_code=202,
    openapi_extra=declare_body(TrainRequest, _TRAIN_EXAMPLES, TrainForm),
    responses=declare_responses(Job, 400, 404, 409, 413, 415, 422, 429, 503, 507, status=202),
)
async def train(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
    """Validate the data, store it and queue a training job. `Location` is the job's URL.

    Most requests need only `file`, `model`, `label`, `positive_label`, `columns` and `missing`.
    """
    return await _enqueue_job(request, idempotency_key, TrainFields, _submit_training, ("labels", "weights"))


def _submit_training(
    service: Service,
    fields: TrainFields,
    load_table: Callable[[], Table],
    idempotency_key: str | None,
    **per_row_values: Any,
) -> Job:
    from bernoullinet.datasets.assembly import build_dataset
    from bernoullinet.training.pipeline import validate_training

    values = {name: getattr(fields, name) for name in TrainSettings.model_fields}
    settings = TrainSettings.model_construct(fields.model_fields_set & values.keys(), **values)
    version = settings.continue_from
    version = service.store.get_live_version(fields.model) if isinstance(version, str) else version
    parent = service.store.load(fields.model, version, "cpu") if version else None
    dataset = build_dataset(load_table(), settings, parent=parent, **per_row_values)
    validate_training(dataset, settings, parent=parent, max_parameters=service.config.max_parameters)
    return service.jobs.submit_job("train", fields.model, settings, dataset, idempotency_key, parent_version=version)


@router.post(
    "/studies",
    name="study",
    status_code=202,
    openapi_extra=declare_body(StudyRequest, _STUDY_EXAMPLES, StudyForm),
    responses=declare_responses(Job, 400, 409, 413, 415, 422, 429, 503, 507, status=202),
)
async def create_study(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
    """Queue a test of one or more groups of births against chance. The job's `result` is the study."""
    return await _enqueue_job(request, idempotency_key, StudyFields, _submit_study)


def _submit_study(
    service: Service, fields: StudyFields, load_table: Callable[[], Table], idempotency_key: str | None
) -> Job:
    from bernoullinet.evidence.study.reading import read_study_dataset

    settings = StudySettings.model_validate(fields.model_dump(include=set(StudySettings.model_fields)))
    return service.jobs.submit_job("study", None, settings, read_study_dataset(load_table(), settings), idempotency_key)


async def _enqueue_job[Fields: (TrainFields, StudyFields)](
    request: Request,
    idempotency_key: str | None,
    fields_class: type[Fields],
    submit: Callable[..., Job],
    per_row_fields: tuple[str, ...] = (),
) -> Response:
    """Call `submit(service, fields, load_table, idempotency_key)` on a thread, with `per_row_fields` as keywords."""
    service = get_service(request)
    service.registry.require_store()

    def parse_and_submit(document: dict[str, Any]) -> Job:
        field, rows = pop_rows(document)
        columns = {name: pop_list(document, name) for name in per_row_fields if field != "file"}
        fields: Fields = parse_options(fields_class, document)
        load_table = partial(build_table, field, rows, fields, ["id", *list_named_columns(vars(fields))])
        return submit(service, fields, load_table, idempotency_key, **columns)

    async with RequestBody(request, service.upload_quota) as body:
        body.require_media_type(JSON_TYPE, FORM_TYPE)  # reports an unsupported Content-Type before a full queue
        if not idempotency_key and int(request.headers.get("content-length", 0)) > EARLY_QUEUE_CHECK_BYTES:
            await asyncio.to_thread(service.jobs.require_capacity)
        document = await body.read_document(lambda text, _: parse_document(text, extractor=TRAINING_EXTRACTOR))
        job = await asyncio.to_thread(parse_and_submit, document)
    return build_created_response(request, job.model_dump(), 202, f"/jobs/{job.id}")
