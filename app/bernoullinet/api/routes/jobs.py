"""The /jobs routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Path, Query, Request
from starlette.responses import Response, StreamingResponse

from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.openapi import declare_responses, register_schema
from bernoullinet.api.routes.models import IncludeReports, Limit, Offset
from bernoullinet.api.service import Service, get_service
from bernoullinet.errors import NotFoundError, UnavailableError
from bernoullinet.jobs.records import Job, JobSpec, JobState

MIN_POLL_INTERVAL, MAX_POLL_INTERVAL = 0.002, 0.2  # seconds; starts short, since a job may finish immediately
KEEPALIVE_SECONDS = 15

router = APIRouter(tags=["train"])

JobId = Annotated[str, Path(description="The id that POST /train returned.")]
States = Annotated[list[JobState] | None, Query(description="Only the jobs in these states.")]
LastEventId = Annotated[int, Header(ge=0, le=10**9, description="The id of the last event received.")]


@router.get("/jobs", responses=declare_responses({"type": "array", "items": register_schema(Job)}, 422, 503))
def list_jobs(
    request: Request, limit: Limit = 100, offset: Offset = 0, state: States = None, reports: IncludeReports = False
) -> Response:
    """The jobs, newest first."""
    jobs = get_service(request).jobs.list_jobs(limit, offset, state or ())
    omitted_fields = {} if reports else {"report": None, "result": None}
    return JsonResponse([job.model_dump() | omitted_fields for job in jobs])


@router.get("/jobs/{id}", responses=declare_responses(Job, 404, 503))
def get_job(request: Request, id: JobId) -> Response:
    """One job. Once its state is `succeeded`, this server predicts with any version that the job made live."""
    return JsonResponse(_get_spec_and_refresh(get_service(request), id).job.model_dump())


@router.delete("/jobs/{id}", status_code=204, responses=declare_responses(None, 404, 409, 503, 507, status=204))
def delete_job(request: Request, id: JobId) -> Response:
    """Delete a finished job and its result permanently. A version that it published is kept."""
    get_service(request).jobs.delete_job(id)
    return Response(status_code=204)


@router.post("/jobs/{id}/cancel", responses=declare_responses(Job, 404, 409, 503, 507))
def cancel_job(request: Request, id: JobId) -> Response:
    """Stop a queued or running job. It publishes nothing, and its data is removed."""
    return JsonResponse(get_service(request).jobs.cancel_job(id).model_dump())


@router.get(
    "/jobs/{id}/events",
    name="job_events",
    response_class=StreamingResponse,
    responses=declare_responses(None, 404, 422, 503, media_type="text/event-stream"),
)
def stream_job_events(request: Request, id: JobId, last_event_id: LastEventId = 0) -> Response:
    """Server-sent events, ending with the job's final state.

    Each event's data is the job, plus `losses`: an `[epoch, training loss, validation loss]` for each epoch since the
    previous event. Its id is the last such epoch, so a client that reconnects misses none.
    """
    service = get_service(request)
    _get_spec_and_refresh(service, id)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_iter_events(service, id, last_event_id), headers=headers, media_type="text/event-stream")


def _get_spec_and_refresh(service: Service, job_id: str) -> JobSpec:
    spec = service.jobs.get_spec(job_id)
    if spec.job.model and spec.job.version:
        loaded_model = service.registry.live.get(spec.job.model)
        if loaded_model is None or loaded_model.version != spec.job.version:
            service.registry.refresh_model(spec.job.model)
    return spec


async def _iter_events(service: Service, job_id: str, epoch: int) -> AsyncIterator[bytes]:
    """Yield the job's events. If the stream ends early, the client reconnects to this server or a replica."""
    previous_job = None
    offset = 0
    last_sent_time = time.monotonic()
    poll_interval = MIN_POLL_INTERVAL
    while not service.stopping.is_set():
        try:
            spec = await asyncio.to_thread(_get_spec_and_refresh, service, job_id)
            if (job := spec.job) != previous_job:
                losses, offset = await asyncio.to_thread(service.jobs.repository.read_losses, spec, offset)
        except (NotFoundError, UnavailableError):
            return
        if job != previous_job:
            previous_job = job
            losses = [row for row in losses if row[0] > epoch]
            epoch = max((row[0] for row in losses), default=epoch)
            last_sent_time = time.monotonic()
            yield b"id: %d\ndata: %b\n\n" % (epoch, orjson.dumps(job.model_dump() | {"losses": losses}))
        elif time.monotonic() - last_sent_time > KEEPALIVE_SECONDS:
            last_sent_time = time.monotonic()
            yield b": waiting\n\n"
        if job.is_finished:
            return
        poll_interval = min(1.05 * poll_interval, MAX_POLL_INTERVAL)
        await asyncio.sleep(poll_interval)
