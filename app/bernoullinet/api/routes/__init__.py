"""The FastAPI application. A route's `name=` pins its OpenAPI operation id and summary, which clients depend on."""

from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi.params import Query
from fastapi_offline import FastAPIOffline
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from bernoullinet.api.middleware.access import get_key_requirement
from bernoullinet.api.openapi import build_openapi_document
from bernoullinet.errors import ErrorCode, InvalidInput, quote_value
from bernoullinet.tables.table import format_value_list
from bernoullinet.version import __version__

_ROUTE_MODULES = "predict forecast evaluate train preview samples jobs models transfer charts v2 health page"


def create_routes() -> FastAPI:
    modules = [import_module(f"{__name__}.{name}") for name in _ROUTE_MODULES.split()]
    routes = FastAPIOffline(
        title="BernoulliNet",
        version=__version__,
        description="Train and serve small binary classification networks. Errors are RFC 9457 problem documents.",
        redirect_slashes=False,
        redoc_url=None,
        static_url="/docs/files",
        swagger_ui_parameters={"validatorUrl": None},
        routes=[route for module in modules for route in module.router.routes],
    )
    # Without FastAPI's exception middleware, every error propagates to the gateway, which builds its response.
    routes.middleware_stack = AsyncExitStackMiddleware(routes.router)
    routes.openapi = partial(build_openapi_document, routes)  # type: ignore[method-assign]
    return routes


class Routes:
    """The FastAPI application, wrapped to reject unknown query parameters rather than silently ignore them."""

    def __init__(self) -> None:
        self._app = create_routes()
        self.paths = [getattr(route, "path", "/") for route in self._app.routes]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["query_string"] and get_key_requirement(scope["context"].path) != "never":
            for route in self._app.routes:
                if hasattr(route, "dependant") and route.matches(scope)[0] is Match.FULL:
                    scope["route"] = route
                    _check_query_parameters(scope["query_string"], route)
                    break
        try:
            await self._app(scope, receive, send)
        except RequestValidationError as error:
            first_error = error.errors()[0]
            field = str(first_error["loc"][-1])
            code: ErrorCode = "missing_field" if first_error["type"] == "missing" else "invalid_value"
            message = f"{field}: {first_error['msg']}, found {quote_value(first_error.get('input'))}"
            raise InvalidInput(message, field=field, code=code) from None


def _check_query_parameters(query: bytes, route: Any) -> None:
    known_names = [field.alias for field in get_flat_params(route.dependant) if isinstance(field.field_info, Query)]
    for name, _ in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name not in known_names:
            expected = "none on this route, whose fields go in the body or path"
            if known_names:
                expected = f"only {format_value_list(known_names)}"
            message = f"query parameter {quote_value(name)}: expected {expected}"
            raise InvalidInput(message, field=name[:100], code="unknown_field")
