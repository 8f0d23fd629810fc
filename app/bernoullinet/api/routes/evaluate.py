"""POST /evaluate."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import RootModel
from starlette.responses import Response

from bernoullinet.api.http.bodies import RequestBody
from bernoullinet.api.http.limits import MemoryReservation
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.http.uploads import build_table, pop_list, pop_rows, require_rows
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.schemas import Rows, Upload
from bernoullinet.api.service import Service, get_service
from bernoullinet.api.serving.fields import Version, VersionFields
from bernoullinet.reports.base import Label
from bernoullinet.reports.evaluation import Evaluation
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.training import EvaluateOptions
from bernoullinet.tables.formats.size_estimates import estimate_file_size

ROW_BYTES = 160  # memory per row while the metrics are computed

router = APIRouter(tags=["predict"])

_ROWS = [[k / 10, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5] for k in range(10)]
_EXAMPLES = {"rows with labels": {"model": "example", "features": _ROWS, "labels": [0] * 5 + [1] * 5}}


class EvaluateFields(EvaluateOptions, VersionFields):
    against: Version | None = None
    """Another version of the model, to compare on the same rows."""


class EvaluateRequest(EvaluateFields, Rows):
    """Labelled rows."""

    labels: list[Label] | None = None
    """One label per row. Omit it if the rows have a label column."""


class EvaluateForm(EvaluateFields, Upload):
    """A file of labelled rows."""


class EvaluateReply(RootModel[Evaluation]):
    pass


@router.post(
    "/evaluate",
    openapi_extra=declare_body(EvaluateRequest, _EXAMPLES, EvaluateForm),
    responses=declare_responses(EvaluateReply, 400, 404, 413, 415, 422, 429, 503),
)
async def evaluate(request: Request) -> Response:
    """Compute the report's metrics on newly labelled rows, and optionally compare two versions on them."""
    service = get_service(request)
    async with RequestBody(request) as body:
        document = await body.read_document()
        evaluation = await body.run_in_thread(_evaluate_document, service, body.reservation, document, small=False)
    return JsonResponse(evaluation)


def _evaluate_document(service: Service, reservation: MemoryReservation, document: dict[str, Any]) -> Evaluation:
    from bernoullinet.evaluation.versions import VersionEvaluator

    field, rows = pop_rows(document)
    labels = None if field == "file" else pop_list(document, "labels")
    fields = parse_options(EvaluateFields, document)
    if field == "file":
        estimate = estimate_file_size(rows.stream)
        reservation.reserve(estimate.memory_bytes + ROW_BYTES * estimate.row_count)
    else:
        require_rows(field, rows)
        reservation.reserve(ROW_BYTES * len(rows))
    name = service.resolve_model_name(fields.model)
    versions = VersionEvaluator(service.store, name, fields.version, fields.against, service.device)
    table = build_table(field, rows, fields, [*versions.extra_birth_fields, fields.label or "label"])
    return versions.evaluate(table, fields, labels, reservation.check_cancelled)
