"""The outermost ASGI middleware: access control, header limits, error responses, metrics and request logging."""

import asyncio
import logging
from contextlib import suppress
from functools import cache, partial
from time import perf_counter
from typing import TYPE_CHECKING

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import RedirectResponse, Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from bernoullinet.api.http.context import RequestContext, check_header_size, merge_headers
from bernoullinet.api.http.problems import CLIENT_CLOSED_REQUEST, build_problem_response
from bernoullinet.api.http.responses import ResponseSender
from bernoullinet.api.middleware.proxies import PathPrefix
from bernoullinet.api.service import Service
from bernoullinet.api.serving.runtime_tuning import TRIM_THRESHOLD_BYTES, schedule_malloc_trim
from bernoullinet.errors import ForbiddenError, quote_value
from bernoullinet.logs import configure_logging, log, log_event, request_id
from bernoullinet.settings.server import ServerConfig

if TYPE_CHECKING:
    from bernoullinet.api.routes import Routes

_DEBUG_LOG_ROUTES = {"/predict", "/forecast", "/charts", "/places", "/metrics", "/jobs/{id}", "/static"}
_DEBUG_LOG_ROUTES |= {f"{start}/health/{probe}" for start in ("", "/v2") for probe in ("live", "ready")}
_DEBUG_LOG_ROUTES |= {
    f"/v2/models/{{name}}{part}/{end}" for part in ("", "/versions/{version}") for end in ("ready", "infer")
}


class _CorsMiddleware(CORSMiddleware):
    def preflight_response(self, request_headers: Headers) -> Response:
        """Also log a rejected origin, since a browser does not tell the page why its fetch failed."""
        if self.is_allowed_origin(origin := request_headers["origin"]):
            return super().preflight_response(request_headers)
        cause = f"Origin: expected an origin listed in --cors-origins, found {quote_value(origin)}"
        log_event(logging.WARNING, cause)
        return build_problem_response(ForbiddenError(cause))


@cache
def _load_routes() -> "Routes":
    """Import the routes lazily: they take a quarter of the startup time, and the fast path does not need them."""
    from bernoullinet.api.routes import Routes

    return Routes()


class Gateway:
    """The ASGI application that wraps the routes. The fast path also calls `record_request`."""

    def __init__(self, config: ServerConfig) -> None:
        configure_logging(config.log_level)
        self.service = Service(config)
        self._routes: Routes | None = None
        self.last_connection: object = None  # of the fast path; one that repeats has no others to batch with
        self.prefix = PathPrefix(config.root_path, _load_routes().paths if config.root_path else ())
        origins = config.cors_origins
        self._cors = _CorsMiddleware(self._handle_request, origins, ["*"], ["*"], expose_headers=["*"])
        self._app: ASGIApp = self._cors if origins else self._handle_request
        self._debug_logging = log.isEnabledFor(logging.DEBUG)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=partial(self.service.run_lifespan, _load_routes))(scope, receive, send)
        elif scope["type"] == "http":
            await (self._cors if scope["method"] == "OPTIONS" else self._app)(scope, receive, send)

    def record_request(self, context: RequestContext, route: str, status: int) -> None:
        """Record the metrics and log line, and release reserved memory. Call once per request, whatever its outcome."""
        seconds = perf_counter() - context.start_time
        self.service.metrics.record_request(context.method, route, status, seconds)
        if context.reservation is not None:
            if context.reservation.peak > TRIM_THRESHOLD_BYTES:
                schedule_malloc_trim()
            context.reservation.resize(0)
        is_routine = (route in _DEBUG_LOG_ROUTES and status < 400) or status == 429
        if self._debug_logging or not is_routine:
            log_event(
                logging.DEBUG if is_routine else logging.INFO,
                "request",
                method=context.method,
                path=context.path[:200],
                status=status,
                ms=round(seconds * 1e3, 2),
                reserved_bytes=context.reservation.peak if context.reservation else 0,
                client=self.service.proxies.get_client_address(context),
                request_id=context.id.decode(),
            )

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self.service
        root_path, path = self.prefix.split_path(scope)
        admitted = "context" in scope  # the fast path admitted the request, then fell back to the routes
        peer = scope["client"][0] if scope.get("client") else ""
        context = scope.get("context") or RequestContext(scope["method"], path, merge_headers(scope["headers"]), peer)
        scheme = service.proxies.get_scheme(context, scope["scheme"])
        scope.update(service=service, context=context, root_path=root_path, path=root_path + path, scheme=scheme)
        sender = ResponseSender(context, send, service.config.client_timeout)
        context_token = request_id.set(context.id.decode())
        try:
            if not admitted:
                check_header_size(scope["raw_path"] + scope["query_string"], scope["headers"])
                service.access.authorize(context)
            if self._routes is None:
                self._routes = await asyncio.to_thread(_load_routes)
            await (self._routes if path else RedirectResponse(f"{root_path}/"))(scope, receive, sender)
        except Exception as error:
            if not sender.status:
                with suppress(ClientDisconnect):
                    await build_problem_response(error, path)(scope, receive, sender)
            elif not sender.finished:
                raise
        finally:
            request_id.reset(context_token)
            route = getattr(scope.get("route"), "path", "other")
            self.record_request(context, route, sender.status or CLIENT_CLOSED_REQUEST)
