"""The Open Inference Protocol (V2) over REST."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request
from starlette.responses import Response

from bernoullinet.api.http.bodies import RequestBody
from bernoullinet.api.http.responses import BINARY_MEDIA_TYPE, JsonResponse
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.routes import health
from bernoullinet.api.routes.models import Name
from bernoullinet.api.routes.predict import predict_body
from bernoullinet.api.service import get_service
from bernoullinet.api.serving import v2_tensors
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.v2_requests import TensorPredictionRequest, parse_version
from bernoullinet.version import __version__

MODEL_PATH = "/v2/models/{name}"
VERSION_PATH = "/v2/models/{name}/versions/{version}"

router = APIRouter(tags=["open inference protocol"])

_OBJECT_SCHEMA = {"type": "object"}
_ROW = [0.9, 0.1, 0.4, 0.8, 0.5, 0.3, 0.2, 0.7]
_EXAMPLES = {"one row": {"inputs": [{"name": "features", "shape": [1, 8], "datatype": "FP32", "data": _ROW}]}}
_INFER_OPENAPI: dict[str, Any] = {
    "openapi_extra": declare_body(v2_tensors.InferRequest, _EXAMPLES),
    "responses": declare_responses(_OBJECT_SCHEMA, 400, 404, 413, 415, 422, 429, 503, media_type=BINARY_MEDIA_TYPE),
}
_MODEL_RESPONSES = declare_responses(_OBJECT_SCHEMA, 404, 503)


async def _declare_version(version: Annotated[str, Path(description="The version's number.", examples=["1"])]) -> None:
    """Documents the path parameter of a route whose function also serves the live version."""


_VERSION = [Depends(_declare_version)]


@router.get("/v2", name="server_metadata", responses=declare_responses(_OBJECT_SCHEMA))
async def get_server_metadata() -> Response:
    """The server's name, version and protocol extensions."""
    return JsonResponse({"name": "bernoullinet", "version": __version__, "extensions": ["binary_tensor_data"]})


@router.get("/v2/health/live", name="server_live", responses=declare_responses(_OBJECT_SCHEMA, 503))
async def check_server_live(request: Request) -> Response:
    """The same check as /health/live."""
    await health.check_liveness(request)
    return JsonResponse({"live": True})


@router.get("/v2/health/ready", name="server_ready", responses=declare_responses(_OBJECT_SCHEMA, 503))
async def check_server_ready(request: Request) -> Response:
    """The same check as /health/ready. The specification names the field `live`, and KServe's client reads `ready`."""
    await health.check_readiness(request)
    return JsonResponse({"live": True, "ready": True})


@router.get(VERSION_PATH, name="version_metadata", dependencies=_VERSION, responses=_MODEL_RESPONSES)
@router.get(MODEL_PATH, name="model_metadata", responses=_MODEL_RESPONSES)
async def get_model_metadata(request: Request, name: Name) -> Response:
    """A model's versions, and the input and output tensors of the given version, or else the live one."""
    model = (await _resolve_model(request, name)).model
    outputs = {"probabilities": "FP32", "labels": v2_tensors.build_label_tensor(model.signature.labels)[0]}
    versions = list(map(str, get_service(request).registry.versions.get(name, ())))
    tensors = {"inputs": v2_tensors.describe_inputs(model), "outputs": v2_tensors.describe_columns(outputs)}
    return JsonResponse({"name": name, "versions": versions, "platform": "bernoullinet", **tensors})


@router.get(f"{VERSION_PATH}/ready", name="version_ready", dependencies=_VERSION, responses=_MODEL_RESPONSES)
@router.get(f"{MODEL_PATH}/ready", name="model_ready", responses=_MODEL_RESPONSES)
async def check_model_ready(request: Request, name: Name) -> Response:
    """Check that the given version, or else the live one, is loaded."""
    return JsonResponse({"name": (await _resolve_model(request, name)).name, "ready": True})


@router.post(f"{VERSION_PATH}/infer", name="infer_with_version", dependencies=_VERSION, **_INFER_OPENAPI)
@router.post(f"{MODEL_PATH}/infer", **_INFER_OPENAPI)
async def infer(request: Request, name: Name) -> Response:
    """The `probabilities` and `labels` of the given version, or else the live one. Tensors may be binary."""
    get_service(request).access.authorize_model_name(request.scope["context"], name)
    async with RequestBody(request) as body:  # Content-Type is not checked, since V2 clients do not set it
        parse = partial(TensorPredictionRequest, name, request.path_params.get("version"))
        if v2_tensors.is_raw_request(body.headers):
            loaded_model = await _resolve_model(request, name)
            parse = partial(TensorPredictionRequest, name, str(loaded_model.version), raw_model=loaded_model.model)
        return await predict_body(body, parse)


async def _resolve_model(request: Request, name: str) -> LoadedModel:
    version = parse_version(request.path_params.get("version"))
    return await get_service(request).resolve_model(request.scope["context"], name, version)
