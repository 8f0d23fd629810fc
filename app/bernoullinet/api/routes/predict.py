"""POST /predict."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from bernoullinet.api.http.bodies import FORM_TYPE, JSON_TYPE, RequestBody
from bernoullinet.api.http.context import is_csv_accepted
from bernoullinet.api.http.limits import MAX_SMALL_BODY_BYTES
from bernoullinet.api.http.throttle import MIN_THROTTLED_BYTES
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.schemas import PredictForm, Prediction, PredictRequest
from bernoullinet.api.serving.predict_requests import FilePredictionRequest, JsonPredictionRequest
from bernoullinet.api.serving.requests import NeedsThreadError, RequestParser, reject_slow_parse
from bernoullinet.api.serving.responses import predict_unbatched
from bernoullinet.tables.formats.size_estimates import estimate_file_size

MAX_SMALL_FILE_CELLS = 2**17  # a file up to this size is scored in a few milliseconds

router = APIRouter(tags=["predict"])

_ROWS = [[0.9, 0.1, 0.4, 0.8, 0.5, 0.3, 0.2, 0.7], [0.1, 0.6, 0.4, 0.2, 0.5, 0.9, 0.2, 0.3]]
_EXAMPLES = {
    "rows as lists": {"model": "example", "features": _ROWS},
    "rows by name": {"model": "example", "features": [{f"x{k}": x for k, x in enumerate(_ROWS[0], 1)}]},
}


@router.post(
    "/predict",
    openapi_extra=declare_body(PredictRequest, _EXAMPLES, PredictForm),
    responses=declare_responses(Prediction, 400, 404, 413, 415, 422, 429, 503, media_type="text/csv"),
)
async def predict(request: Request) -> Response:
    """Each row's probability and label. With `Accept: text/csv`, the input rows with both as added columns."""
    async with RequestBody(request) as body:
        as_csv = is_csv_accepted(body.headers)
        if body.require_media_type(JSON_TYPE, FORM_TYPE) == FORM_TYPE:
            return await _predict_file(body, as_csv)
        return await predict_body(body, JsonPredictionRequest, as_csv)


async def predict_body(body: RequestBody, parse: RequestParser, as_csv: bool = False) -> Response:
    """Read a JSON or tensor request, and predict it in a batch or on a thread."""
    text = await body.read()
    if body.size > MIN_THROTTLED_BYTES:
        await body.quota.throttle.acquire(body.size)
    try:
        request = parse(body.context, text, reject_slow_parse)
        body.reservation.reserve(request.array_bytes)
    except NeedsThreadError:
        request = await body.run_in_thread(parse, body.context, text, body.reservation.reserve)
    del text  # frees a large body before the prediction
    request.loaded_model = await body.service.resolve_model(body.context, request.model_name, request.version)
    if not as_csv and request.prepare(request.loaded_model, body.size):
        future: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        body.service.batcher.submit(request, future.set_result)
        return await asyncio.shield(future)  # shutdown may cancel this task before the batch sets the result
    small = body.size <= MAX_SMALL_BODY_BYTES and request.is_small(request.row_count)
    return await body.run_in_thread(predict_unbatched, request, body.reservation, as_csv, small=small)


async def _predict_file(body: RequestBody, as_csv: bool) -> Any:
    request = FilePredictionRequest(body.context, await body.read_form())
    request.loaded_model = await body.service.resolve_model(body.context, request.model_name, request.version)

    def score_file(only_if_small: bool) -> Response | None:
        estimate = estimate_file_size(request.file.stream)
        if estimate.row_count > body.size:  # the file is compressed, so the row count is exact, not an upper bound
            body.reservation.check_capacity(request.estimate_response_bytes(estimate.row_count))
        if only_if_small and not (estimate.cell_count <= MAX_SMALL_FILE_CELLS and request.is_small(estimate.row_count)):
            return None
        body.reservation.reserve(estimate.memory_bytes)  # only now, since a queued file does not use it yet
        return predict_unbatched(request, body.reservation, as_csv)

    response = await body.run_in_thread(score_file, True) if body.size <= MAX_SMALL_BODY_BYTES else None
    return response or await body.run_in_thread(score_file, False, small=False)
