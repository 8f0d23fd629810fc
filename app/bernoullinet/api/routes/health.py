"""The health probes and /metrics."""

import math
from contextlib import suppress

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import GaugeMetricFamily
from starlette.responses import PlainTextResponse, Response

from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.openapi import declare_responses
from bernoullinet.api.schemas import Health
from bernoullinet.api.service import get_service
from bernoullinet.errors import BernoulliError, UnavailableError
from bernoullinet.jobs.heartbeat import count_workers
from bernoullinet.network.devices import get_fatal_gpu_error

router = APIRouter(tags=["operations"])


@router.get("/health/live", name="live", responses=declare_responses(Health, 503))
async def check_liveness(request: Request) -> Response:
    """Check that the process responds. Fails if the server requires a GPU that has an unrecoverable error."""
    if get_service(request).device == "cuda" and (device_error := get_fatal_gpu_error()):
        raise UnavailableError(device_error, code="device_error")
    return JsonResponse({"status": "live"})


@router.get("/health/ready", name="ready", responses=declare_responses(Health, 503))
async def check_readiness(request: Request) -> Response:
    """Check that the live models are loaded and warmed up. A corrupt model fails this only if it is the default."""
    await check_liveness(request)
    service = get_service(request)
    registry = service.registry
    if reason := registry.get_unready_reason(service.config.default_model):
        raise UnavailableError(reason)
    return JsonResponse({"status": "ready", "models": len(registry.live), "damaged": len(registry.load_errors)})


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """Prometheus metrics."""
    service = get_service(request)
    job_counts = {"queued": math.nan, "running": math.nan}  # reported while the database is unavailable
    worker_count = 0
    with suppress(BernoulliError):
        worker_count = count_workers(service.store)
        job_counts = {state: service.jobs.count_jobs(state) for state in ("queued", "running")}
    version_gauge = GaugeMetricFamily(
        "bernoullinet_live_version", "The version being served, or 0.", labels=("model", "device")
    )
    versions = {model: loaded_model.version for model, loaded_model in service.registry.live.copy().items()}
    for model, version in (dict.fromkeys(service.registry.load_errors.copy(), 0) | versions).items():
        version_gauge.add_metric((model, service.device), version)
    weights_gauge = GaugeMetricFamily(
        "bernoullinet_resident_weight_bytes", "The weights of a loaded version.", labels=("model", "version", "device")
    )
    for loaded in service.registry.list_loaded():
        device = loaded.model.predictor.resident_device
        weights_gauge.add_metric((loaded.name, str(loaded.version), device), loaded.model.theta.nbytes)
    request_count = sum(quota.request_count for quota in service.prediction_quotas.values())
    reserved_bytes = sum(quota.reserved_bytes for quota in service.prediction_quotas.values())
    gauges = [
        version_gauge,
        weights_gauge,
        GaugeMetricFamily("bernoullinet_waiting_predictions", "Predictions in progress.", request_count),
        GaugeMetricFamily("bernoullinet_prediction_bytes", "Memory reserved by predictions.", reserved_bytes),
        GaugeMetricFamily("bernoullinet_waiting_jobs", "Jobs waiting for a worker.", job_counts["queued"]),
        GaugeMetricFamily("bernoullinet_running_jobs", "Jobs being run by a worker.", job_counts["running"]),
        GaugeMetricFamily("bernoullinet_workers", "Workers with a recent heartbeat.", worker_count),
    ]
    return Response(service.metrics.render_text(gauges), media_type=CONTENT_TYPE_LATEST)
