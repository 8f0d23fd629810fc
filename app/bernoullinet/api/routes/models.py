"""The /models routes."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from starlette.responses import Response

from bernoullinet.api.http.bodies import read_settings_body
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.openapi import declare_body, declare_responses, register_schema
from bernoullinet.api.schemas import ModelInfo, ModelVersion, Promotion
from bernoullinet.api.service import Service, get_service
from bernoullinet.errors import CorruptModelError, NotFoundError
from bernoullinet.settings.base import parse_options
from bernoullinet.store.model_store import validate_model_name

VERSION_PAGE_SIZE = 100

router = APIRouter(tags=["models"])

Name = Annotated[str, Path(description="The model's name.", examples=["example"])]
Version = Annotated[int, Path(description="The version's number.", ge=1, lt=10**9, examples=[1])]
Limit = Annotated[int, Query(ge=1, le=1000, description="The maximum number of entries to return.")]
Offset = Annotated[int, Query(ge=0, le=10**9, description="The number of entries to skip.")]
IncludeReports = Annotated[bool, Query(description="Include the reports.")]
ExpectedLive = Annotated[
    int | None, Query(ge=1, description="The expected live version. If another is live, nothing is deleted.")
]


@router.get("/models", responses=declare_responses({"type": "array", "items": register_schema(ModelInfo)}, 422, 503))
def list_models(request: Request, limit: Limit = 1000, offset: Offset = 0, reports: IncludeReports = False) -> Response:
    """The models in name order, each with the first page of its versions."""
    service = get_service(request)
    models = []
    for name in service.store.list_models()[offset : offset + limit]:
        with suppress(NotFoundError):
            models.append(get_model_info(service, name, reports=reports))
    return JsonResponse(models)


@router.get("/models/{name}", responses=declare_responses(ModelInfo, 404, 422, 503))
def get_model(
    request: Request, name: Name, limit: Limit = VERSION_PAGE_SIZE, offset: Offset = 0, reports: IncludeReports = True
) -> Response:
    """One model, with a page of its versions, their inputs and their reports. `offset` counts from the newest."""
    return JsonResponse(get_model_info(get_service(request), name, limit=limit, offset=offset, reports=reports))


@router.delete(
    "/models/{name}", status_code=204, responses=declare_responses(None, 404, 409, 422, 503, 507, status=204)
)
def delete_model(request: Request, name: Name) -> Response:
    """Delete every version of a model permanently, with its jobs. Cancel any unfinished job of the model first."""
    service = get_service(request)
    service.jobs.delete_model(validate_model_name(name))
    service.registry.refresh_model(name)
    return Response(status_code=204)


@router.get("/models/{name}/versions/{version}", responses=declare_responses(ModelVersion, 404, 422, 503))
def get_version(request: Request, name: Name, version: Version) -> Response:
    """One version, with its inputs and its report."""
    store = get_service(request).store
    return JsonResponse(store.describe_version(name, store.resolve_version(name, version)))


@router.put(
    "/models/{name}/live",
    openapi_extra=declare_body(Promotion, {"the first version": {"version": 1}}),
    responses=declare_responses(ModelInfo, 400, 404, 413, 415, 422, 503, 507),
)
async def set_live_version(request: Request, name: Name) -> Response:
    """Promote a version, or roll back to one. No request is dropped."""
    service = get_service(request)
    promotion = parse_options(Promotion, await read_settings_body(request))
    await asyncio.to_thread(service.store.promote_version, name, promotion.version)
    return JsonResponse(await asyncio.to_thread(get_model_info, service, name))


@router.delete(
    "/models/{name}/versions/{version}",
    status_code=204,
    responses=declare_responses(None, 404, 409, 422, 503, status=204),
)
def delete_version(request: Request, name: Name, version: Version, live: ExpectedLive = None) -> Response:
    """Delete a version permanently; its number is never reused. The live version must be the last one deleted."""
    service = get_service(request)
    service.store.delete_version(name, version, expected_live=live)
    service.registry.refresh_model(name)
    return Response(status_code=204)


def get_model_info(
    service: Service, name: str, limit: int = VERSION_PAGE_SIZE, offset: int = 0, reports: bool = False
) -> dict[str, Any]:
    """Refresh the model in this server's registry, and return its description from the store."""
    store = service.store
    service.registry.refresh_model(validate_model_name(name))
    try:
        info = store.describe_model(name, limit=limit, offset=offset, with_reports=reports)
    except CorruptModelError as error:
        return {"name": name, "live": None, "total": 0, "versions": [], "ready": False, "error": str(error)}
    error_text = service.registry.load_errors.get(name)
    loaded_versions = (loaded for loaded in service.registry.list_loaded() if loaded.name == name)
    resident = {str(loaded.version): loaded.model.predictor.resident_device for loaded in loaded_versions}
    return info | {"ready": error_text is None, "error": error_text, "resident": resident}
