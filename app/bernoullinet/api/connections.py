"""uvicorn's HTTP protocol, with limits on connection count, header size and idle time."""

import asyncio
from typing import Any, ClassVar

import httptools
from starlette.exceptions import HTTPException
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from bernoullinet.api.gateway import Gateway
from bernoullinet.api.http.context import MAX_HEADER_BYTES, MAX_HEADERS, build_header_size_error, generate_request_id
from bernoullinet.api.http.problems import build_problem_response
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.errors import MalformedInputError, UnavailableError

MAX_PIPELINED_REQUESTS = 32  # queued requests per connection
LINGER_SECONDS = 2  # lets a client that is still sending read the error response


class _StopParsingError(Exception):
    """Raised from a parser callback to stop parsing."""


class BoundedProtocol(HttpToolsProtocol):
    app: Gateway
    cycle: Any
    scope: Any

    _untrusted: ClassVar[dict["BoundedProtocol", None]] = {}  # not yet trusted, oldest first

    # Attribute access is slower on an object with more than 30 attributes, unless they are slots.
    __slots__ = ("_closing", "_interval", "_timeout", "_timer", "_write_wait", "idle_time", "trusted", "unparsed_bytes")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        config = self.app.service.config
        self.trusted = False
        self.unparsed_bytes = 0  # since the parser last completed the headers, a body chunk or a request
        self.idle_time = 0.0  # seconds with no request in progress
        self._write_wait = 0.0  # seconds for which the write buffer has been non-empty
        self._closing = False
        self._timeout = config.client_timeout
        self._interval = min(config.client_timeout / 4, 1)
        self._timer = self.loop.call_later(self._interval, self.on_tick)
        if len(self.connections) > config.max_connections and not self._evict_untrusted():
            message = f"max_connections ({config.max_connections:,}) is reached."
            self.reject(UnavailableError(message, code="overloaded"))
            self._abort()
        else:
            self._untrusted[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._untrusted.pop(self, None)
        self._timer.cancel()

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        if self._closing:
            return
        self.unparsed_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._ignore_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if not self._closing:
                self.reject(MalformedInputError(f"expected an HTTP/1.1 request: {error}"))
        else:
            if self.unparsed_bytes and (
                self.unparsed_bytes > 2 * MAX_HEADER_BYTES or len(self.headers or ()) > MAX_HEADERS
            ):
                self.reject(build_header_size_error())

    def on_headers_complete(self) -> None:
        self.unparsed_bytes = 0
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:  # the queued requests are served; the client resends the rest
            self.cycle.keep_alive = False
            self._closing = True
            raise _StopParsingError
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.unparsed_bytes = 0
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self.idle_time = 0
        self._refresh_trusted()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._write_wait = 0
        super().resume_writing()

    def timeout_keep_alive_handler(self) -> None:
        """Disabled, since `on_tick` closes idle connections without resetting a timer for each request."""

    def on_tick(self) -> None:
        """Close a connection that is idle, or is not reading its response. RequestBody enforces the body timeout."""
        self._timer = self.loop.call_later(self._interval, self.on_tick)
        idle = self.cycle is None or self.cycle.response_complete
        buffered_bytes = self.transport.get_write_buffer_size()
        self.idle_time = self.idle_time + self._interval if idle else 0
        self._write_wait = self._write_wait + self._interval if buffered_bytes else 0
        if self._write_wait > self._timeout:
            self._abort()
        elif self.idle_time > self._timeout and not (self._closing or self.transport.is_closing()):
            if self.unparsed_bytes:
                self.reject(HTTPException(408, f"The request headers timed out after {self._timeout:g} seconds."))
            self.transport.close()

    def write_response(self, response: Response, request_id: bytes, keep_alive: bool) -> None:
        """Send a complete response in one write."""
        if type(response) is JsonResponse:
            headers = b"content-type: application/json\r\ncontent-length: %d\r\n" % len(response.body)
        else:
            headers = b"".join([b"%b: %b\r\n" % line for line in response.raw_headers if line[0] != b"connection"])
        for header in self.server_state.default_headers:
            headers += b"%b: %b\r\n" % header
        end = b"\r\n\r\n" if keep_alive else b"\r\nconnection: close\r\n\r\n"
        parts = STATUS_LINE[response.status_code], headers, b"x-request-id: ", request_id, end, response.body
        self.transport.write(b"".join(parts))

    def reject(self, error: Exception) -> None:
        """Send the problem document for a protocol-level `error`, and close the connection."""
        self._closing = True
        if self.cycle is not None and not self.cycle.response_complete:
            self.transport.close()  # a second response would corrupt the one in progress
        if self.transport.is_closing():
            return
        response = build_problem_response(error)
        self.write_response(response, generate_request_id(), keep_alive=False)
        self.app.service.metrics.record_request("other", "other", response.status_code, 0)
        self.transport.write_eof()
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def _ignore_upgrade(self, remainder: bytes) -> None:
        """Reparse the request without its Upgrade header, using a new parser, since an upgrade ends the old one."""
        method, version = self.parser.get_method(), self.parser.get_http_version()
        if method == b"CONNECT":
            self.reject(HTTPException(405))
            return
        lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.loop.call_soon(self._resume_parsing, b"\r\n".join([*lines, b"", remainder]))
        self.transport.pause_reading()

    def _resume_parsing(self, data: bytes) -> None:
        """Resume parsing in a later loop iteration, since repeated Upgrade requests would recurse without bound."""
        if not self.transport.is_closing():
            if not self.flow.read_paused:
                self.transport.resume_reading()
            self.data_received(data)

    def _refresh_trusted(self) -> bool:
        if not self.trusted and self.scope and "context" in self.scope:
            self.trusted = self.scope["context"].trusted
        return self.trusted

    def _evict_untrusted(self) -> bool:
        """Abort the oldest untrusted connection, so that anonymous clients cannot exhaust max_connections."""
        while self._untrusted:
            oldest = next(iter(self._untrusted))
            del self._untrusted[oldest]
            if not oldest._refresh_trusted():
                oldest._abort()
                return True
        return False

    def _abort(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
