"""The OpenAPI document. Routes that parse their own bodies declare them with `declare_body`."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from bernoullinet.api.http.problems import PROBLEM_MEDIA_TYPE, Problem
from bernoullinet.api.middleware.access import get_key_requirement

_REF_TEMPLATE = "#/components/schemas/{model}"
_ERROR_DESCRIPTIONS = {
    400: "The request body is malformed.",
    401: "The API key is missing or invalid.",
    403: "The API key is restricted to predictions.",
    404: "The model, version or job does not exist.",
    409: "The request conflicts with the resource's current state.",
    413: "The request exceeds a size limit.",
    415: "This route does not support the Content-Type.",
    422: "A value in the request is invalid; `detail` identifies it.",
    429: "The queue is full, or an anonymous client exceeded its rate limit; `Retry-After` gives the delay.",
    503: "A resource that the request needs is unavailable.",
    507: "The disk is full.",
}
# The `security` value and error statuses of each key requirement. 422 is for an unknown query parameter.
_ACCESS_DECLARATIONS: dict[str, tuple[list[dict[str, list[str]]], tuple[int, ...]]] = {
    "never": ([], ()),
    "optional": ([{"key": []}, {}], (401, 422, 429)),
    "always": ([{"key": []}], (401, 422, 403)),
}
_registered_models: list[type[BaseModel]] = []


def register_schema(model: type[BaseModel]) -> dict[str, str]:
    """Return a `$ref` to `model`'s schema, which is built only when the OpenAPI document is requested."""
    _registered_models.append(model)
    return {"$ref": _REF_TEMPLATE.format(model=model.__name__)}


def declare_body(
    body: type[BaseModel], examples: dict[str, Any], form: type[BaseModel] | None = None
) -> dict[str, Any]:
    """Return a route's `openapi_extra` for a JSON body and, optionally, a multipart form."""
    named_examples = {name: {"summary": name, "value": value} for name, value in examples.items()}
    content: dict[str, Any] = {"application/json": {"schema": register_schema(body), "examples": named_examples}}
    if form is not None:
        content["multipart/form-data"] = {"schema": register_schema(form)}
    return {"requestBody": {"required": True, "content": content}}


def declare_responses(
    schema: type[BaseModel] | dict[str, Any] | None,
    *error_statuses: int,
    status: int = 200,
    media_type: str | None = None,
) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`. Given a JSON `schema`, `media_type` is only mentioned in the description, so that
    generated clients have one response type."""
    response: dict[str, Any] = {}
    if schema is not None:
        json_schema = schema if isinstance(schema, dict) else register_schema(schema)
        response["content"] = {"application/json": {"schema": json_schema}}
        response["description"] = f"JSON, or {media_type} if the request asks for it." if media_type else "JSON."
    elif media_type:
        response["content"] = {media_type: {"schema": {"type": "string"}}}
    return {status: response, **{error: _declare_error_response(error) for error in error_statuses}}


def build_openapi_document(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        document = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
        models = dict.fromkeys(_registered_models)
        _, definitions = models_json_schema([(model, "validation") for model in models], ref_template=_REF_TEMPLATE)
        schemas = definitions["$defs"]
        for schema in schemas.values():
            _rename_defaults(schema)
        document["components"] = {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                _complete_operation(path, operation)
        app.openapi_schema = document
    return app.openapi_schema


def _complete_operation(path: str, operation: dict[str, Any]) -> None:
    """Add the security requirement, and the error responses that all routes with that requirement share."""
    operation["security"], error_statuses = _ACCESS_DECLARATIONS[get_key_requirement(path)]
    responses = operation["responses"]
    for status in error_statuses:
        responses.setdefault(str(status), _declare_error_response(status))
    if "HTTPValidationError" in str(responses.get("422")):
        responses["422"] = _declare_error_response(422)
    for response in responses.values() if path.startswith("/v2") else ():
        if PROBLEM_MEDIA_TYPE in response.get("content", ()):
            response["content"] = {"application/json": response["content"][PROBLEM_MEDIA_TYPE]}


def _declare_error_response(status: int) -> dict[str, Any]:
    content = {PROBLEM_MEDIA_TYPE: {"schema": register_schema(Problem)}}
    return {"description": _ERROR_DESCRIPTIONS[status], "content": content}


def _rename_defaults(schema: dict[str, Any]) -> None:
    """Rename `default` to `x-default`, since client generators treat a field with a `default` as required."""
    for field in schema.get("properties", {}).values():
        default = field.pop("default", None)
        if default is not None:
            field["x-default"] = default
