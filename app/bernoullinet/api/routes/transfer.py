"""Routes that upload model files, and download them, their ONNX exports and HTML reports."""

import asyncio
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from bernoullinet.api.http.bodies import RequestBody
from bernoullinet.api.http.context import get_media_type
from bernoullinet.api.http.responses import BINARY_MEDIA_TYPE, build_created_response, build_download_response
from bernoullinet.api.openapi import declare_responses
from bernoullinet.api.routes.jobs import JobId
from bernoullinet.api.routes.models import Name, Version
from bernoullinet.api.service import Service, get_service
from bernoullinet.errors import InvalidInput, NotFoundError, quote_value
from bernoullinet.html_report import model_page, study_page
from bernoullinet.settings.base import Options
from bernoullinet.store.files import translate_disk_errors
from bernoullinet.store.index import Publication
from bernoullinet.store.model_file import load_model
from bernoullinet.store.model_store import validate_model_name
from bernoullinet.store.temporary import create_temporary_directory

router = APIRouter(tags=["models"])

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _FILE_SCHEMA}, "required": ["file"]}
_FILE_RESPONSES = declare_responses(None, 404, 422, 503, media_type=BINARY_MEDIA_TYPE)
_UPLOAD_BODY = {
    "required": True,
    "content": {BINARY_MEDIA_TYPE: {"schema": _FILE_SCHEMA}, "multipart/form-data": {"schema": _FORM_SCHEMA}},
}

InputDtype = Annotated[
    Literal["float32", "float64"] | None,
    Query(description="The input dtype. Defaults to float32, unless a feature needs float64 precision."),
]
Activate = Annotated[bool, Query(description="Activate it under the same rules as a trained version.")]


class Uploaded(Options):
    model: str
    version: int
    activated: bool
    """Whether the new version went live."""
    reason: str
    """Why the version was or was not activated."""


@router.get(
    "/models/{name}/versions/{version}/report",
    response_class=Response,
    responses=declare_responses(None, 404, 422, 503, media_type="text/html"),
)
def download_report(request: Request, name: Name, version: Version) -> Response:
    """A version's report as one self-contained, printable HTML file."""
    model = get_service(request).store.load(name, version, "cpu")
    return build_download_response(model_page(model, name, version), f"{name}-{version}.html", "text/html")


@router.get(
    "/jobs/{id}/report", response_class=Response, responses=declare_responses(None, 404, 503, media_type="text/html")
)
def download_study(request: Request, id: JobId) -> Response:
    """A finished study as one HTML file."""
    study = get_service(request).jobs.get_job(id).result
    if study is None:
        raise NotFoundError(f"job {id} is not a finished study. A model's report is at /models/NAME/versions/N/report")
    return build_download_response(study_page(study), "study.html", "text/html")


@router.get("/models/{name}/versions/{version}/file", response_class=Response, responses=_FILE_RESPONSES)
def download_version(request: Request, name: Name, version: Version) -> Response:
    """A version's safetensors file, for another server or for the library."""
    content = get_service(request).store.export_version(name, version)
    return build_download_response(content, f"{name}-{version}.safetensors", BINARY_MEDIA_TYPE)


@router.get("/models/{name}/versions/{version}/onnx", response_class=Response, responses=_FILE_RESPONSES)
def export_version(request: Request, name: Name, version: Version, dtype: InputDtype = None) -> Response:
    """A version as ONNX, with its scaling built in and its feature names in the metadata."""
    from bernoullinet.store.onnx_export import to_onnx

    content = to_onnx(get_service(request).store.load(name, version, "cpu", with_row_hashes=False), dtype)
    return build_download_response(content, f"{name}-{version}.onnx", BINARY_MEDIA_TYPE)


@router.post(
    "/models/{name}/versions",
    status_code=201,
    openapi_extra={"requestBody": _UPLOAD_BODY},
    responses=declare_responses(Uploaded, 400, 413, 422, 429, 503, 507, status=201),
)
async def upload_version(request: Request, name: Name, activate: Activate = True) -> Response:
    """Validate a model file and add it as the next version. Send it as the body, or as a form's `file` part."""
    service = get_service(request)
    validate_model_name(name)
    async with RequestBody(request, service.upload_quota) as body:
        with (
            translate_disk_errors("temporary files"),
            create_temporary_directory() as directory,
            (directory / "upload").open("wb") as temporary_file,
        ):
            if get_media_type(body.headers) == b"multipart/form-data":
                fields = await body.read_form()
                part = fields.pop("file")
                if fields:
                    message = f"expected only `file` (`activate` goes in the query), found {quote_value(min(fields))}"
                    raise InvalidInput(message, code="unknown_field")
                await asyncio.to_thread(shutil.copyfileobj, part.stream, temporary_file)
                temporary_file.flush()
            else:
                await body.copy_to(temporary_file)
            publication = await asyncio.to_thread(_publish_upload, service, name, Path(temporary_file.name), activate)
    path = f"/models/{name}/versions/{publication.version}/file"
    return build_created_response(request, {"model": name, **asdict(publication)}, 201, path)


def _publish_upload(service: Service, name: str, path: Path, activate: bool) -> Publication:
    model = load_model(path, "cpu", name="The upload", max_parameters=service.config.max_parameters)
    publication = service.store.publish(name, model, activate=activate)
    service.registry.refresh_model(name)
    return publication
