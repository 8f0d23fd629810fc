"""The fast path for predictions. It avoids parser callbacks, tasks and ASGI messages, which cost more than inference.

It recognizes a strict subset of HTTP/1.1. The bytes of any other request, or of one that must wait, go unchanged to
uvicorn's parser and the routes.
"""

import asyncio
import re
import select
from dataclasses import dataclass
from functools import lru_cache, partial
from time import perf_counter

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bernoullinet.api.connections import BoundedProtocol
from bernoullinet.api.gateway import Gateway
from bernoullinet.api.http.context import MAX_HEADERS, RequestContext, get_media_type, is_csv_accepted
from bernoullinet.api.http.json_body import MAX_INLINE_MATRIX_BYTES
from bernoullinet.api.http.limits import EXEMPT_BYTES, MAX_SMALL_BODY_BYTES, MemoryReservation
from bernoullinet.api.http.problems import CLIENT_CLOSED_REQUEST, build_problem_response
from bernoullinet.api.http.throttle import MIN_THROTTLED_BYTES
from bernoullinet.api.serving.predict_requests import JsonPredictionRequest
from bernoullinet.api.serving.requests import NeedsThreadError, PredictionRequest, RequestParser, reject_slow_parse
from bernoullinet.api.serving.v2_requests import TensorPredictionRequest
from bernoullinet.api.serving.v2_tensors import JSON_LENGTH_KEY, is_raw_request
from bernoullinet.errors import BernoulliError
from bernoullinet.logs import request_id

MAX_HEAD_BYTES = 2**13
POLL_SECONDS = 0.0002  # a client on this host sends its next request within this time

_HEAD = re.compile(rb"POST ([!-~]+) HTTP/1\.1((?:\r\n[\w-]+:[ -~]*)+)")
_HEADER = re.compile(rb"\n([^:]+): *([^\r]*)")
_INFER_PATH = re.compile(r"/v2/models/([\w.-]{1,100})(?:/versions/(\d{1,9}))?/infer", re.ASCII)
_FALLBACK_HEADERS = frozenset((b"expect", b"content-encoding", b"transfer-encoding", b"upgrade"))


@dataclass(slots=True)
class _Head:
    """The request line and headers of a request that the fast path can serve."""

    path: str
    route: str  # the path's template
    parse: RequestParser
    model_name: str | None  # if the path holds it
    headers: dict[bytes, bytes]  # shared by all requests with this head
    body_size: int
    keep_alive: bool


@lru_cache(maxsize=512)
def _parse_head(text: bytes, gateway: Gateway) -> _Head | None:
    """Return None if the routes must serve the request. Cached, since most clients repeat a few heads."""
    match = _HEAD.fullmatch(text)
    if match is None:
        return None
    lines = _HEADER.findall(match[2])
    headers = {name.lower(): value.rstrip() for name, value in lines}
    length, config = headers.get(b"content-length", b""), gateway.service.config
    if not (len(headers) == len(lines) <= MAX_HEADERS and b"host" in headers and length.isdigit() and len(length) < 9):
        return None
    is_cors = b"origin" in headers and config.cors_origins
    is_large = int(length) > min(MAX_INLINE_MATRIX_BYTES, config.max_predict_bytes)
    if is_cors or is_large or not _FALLBACK_HEADERS.isdisjoint(headers):
        return None
    path = match[1].decode().removeprefix(gateway.prefix.strippable)
    common = headers, int(length), b"close" not in headers.get(b"connection", b"").lower()
    if path == "/predict" and get_media_type(headers) == b"application/json" and not is_csv_accepted(headers):
        return _Head(path, path, JsonPredictionRequest, None, *common)
    if (infer_path := _INFER_PATH.fullmatch(path)) and not is_raw_request(headers):  # parsing one needs the model
        name, version = infer_path.groups()
        route = "/v2/models/{name}/versions/{version}/infer" if version else "/v2/models/{name}/infer"
        return _Head(path, route, partial(TensorPredictionRequest, name, version), name, *common)
    return None


class _FastPathCycle:
    """Substitutes for uvicorn's RequestResponseCycle, so that pipelined requests and shutdown wait for this request."""

    def __init__(self) -> None:
        self.keep_alive = True
        self.response_started = False
        self.response_complete = True
        self.disconnected = False
        self.message_event = asyncio.Event()


class PredictionProtocol(BoundedProtocol):
    __slots__ = ("_chunks", "_context", "_cycle", "_head", "_is_parsing", "_missing_bytes", "_poll_deadline", "_quota")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._chunks: list[bytes] = []  # the head and the body so far, while a fast-path request is arriving
        self._is_parsing = False  # uvicorn's parser is inside a request
        self._cycle = _FastPathCycle()
        self._poll_deadline = 0.0
        self._poller = select.poll()
        self._poller.register(transport.get_extra_info("socket").fileno(), select.POLLIN)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._chunks:
            self._chunks = []
            self.app.record_request(self._context, self._head.route, CLIENT_CLOSED_REQUEST)

    def data_received(self, data: bytes) -> None:  # type: ignore[override]
        chunks = self._chunks
        if not chunks:
            head_size = data.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)
            if head_size < 0 or not self._try_start(head := data[:head_size]):
                super().data_received(data)
                return
            chunks.append(head)
            data = data[head_size + 4 :]
        chunks.append(data)
        self._missing_bytes -= len(data)
        if self._missing_bytes < 0 or (self._context.reservation is not None and not self._try_reserve(len(data))):
            self._fall_back()
        elif not self._missing_bytes:
            self._on_body_complete(data if len(chunks) == 2 else b"".join(chunks[1:]))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_parsing = True
        if self._chunks:  # `_fall_back` is passing on a request that is already admitted
            self._chunks = []
            self.scope["context"] = self._context

    def on_message_complete(self) -> None:
        self._is_parsing = False
        super().on_message_complete()

    def on_tick(self) -> None:
        if self._chunks and self._missing_bytes and perf_counter() - self._context.start_time > self._interval:
            self._fall_back()
        super().on_tick()

    def _try_start(self, text: bytes) -> bool:
        """Start a request on the fast path if the connection is idle and the head `text` allows it."""
        cycle, gateway = self.cycle, self.app
        if self._is_parsing or self._closing or self.flow.write_paused or (cycle and not cycle.response_complete):
            return False
        head = _parse_head(text, gateway)
        if head is None:
            return False
        context = RequestContext("POST", head.path, head.headers, self.client[0] if self.client else "")
        try:
            gateway.service.access.authorize(context)
        except (BernoulliError, HTTPException):  # the routes reject it too, and discard its body
            return False
        except Exception as error:
            self.reject(error)
            return False
        self._quota = gateway.service.prediction_quotas[context.trusted]
        if head.body_size > EXEMPT_BYTES:
            context.reservation = MemoryReservation(self._quota)
        self._head, self._context, self._missing_bytes = head, context, head.body_size
        self.trusted |= context.trusted
        self.unparsed_bytes = 0
        self.cycle = cycle = self._cycle
        cycle.response_complete = False
        cycle.keep_alive = head.keep_alive
        return True

    def _try_reserve(self, size: int) -> bool:
        """Reserve `size` bytes. The routes read an anonymous client's large body, interleaved with other requests."""
        context = self._context
        assert context.reservation is not None
        try:
            context.reservation.reserve(size)
        except BernoulliError:
            return False
        return context.trusted or self._head.body_size <= MAX_SMALL_BODY_BYTES

    def _on_body_complete(self, text: bytes) -> None:
        head, quota, reservation = self._head, self._quota, self._context.reservation
        is_large_json = len(text) > MAX_SMALL_BODY_BYTES and JSON_LENGTH_KEY not in head.headers
        if quota.request_count >= quota.max_requests:
            self._fall_back()
        elif is_large_json and reservation and quota.reserved_bytes > reservation.size:  # other requests are waiting
            self._parse_in_thread(text)
        elif len(text) > MIN_THROTTLED_BYTES and not quota.throttle.try_acquire(len(text)):
            self._fall_back()
        else:
            self._submit(head.parse, text)

    def _parse_in_thread(self, text: bytes) -> None:
        """Parse a large JSON body on another core, since the scanner releases the GIL. Reading pauses meanwhile."""

        def resume(future: asyncio.Future[PredictionRequest]) -> None:
            self._quota.request_count -= 1
            if self.transport.is_closing():  # `connection_lost` records the request
                future.exception()  # prevents asyncio's warning about an unretrieved exception
            else:
                self.transport.resume_reading()
                self._submit(lambda *_: future.result(), text)

        self._chunks[1:] = [text]
        self._quota.request_count += 1
        self.transport.pause_reading()
        parse = partial(self._head.parse, self._context, text, reject_slow_parse)
        self.loop.run_in_executor(self._quota.small_executor, parse).add_done_callback(resume)

    def _submit(self, parse: RequestParser, text: bytes) -> None:
        """Schedule the response, which may be an error, unless the request must wait, in the routes."""
        context, service, response = self._context, self.app.service, None
        try:
            if self._head.model_name:
                service.access.authorize_model_name(context, self._head.model_name)
            request = parse(context, text, reject_slow_parse)
            if context.reservation is not None:
                context.reservation.reserve(request.array_bytes)
            model = service.registry.get_loaded(request.model_name or service.config.default_model, request.version)
            if model is not None and not context.trusted:
                service.access.authorize_version(context, model)
            if model is None or not request.prepare(model, len(text)):
                raise NeedsThreadError
        except NeedsThreadError:
            self._fall_back()
            return
        except Exception as error:
            token = request_id.set(context.id.decode())  # for the log record of an unexpected error
            response = build_problem_response(error, context.path)
            request_id.reset(token)
        self._chunks.clear()
        self._quota.request_count += 1
        is_alone, self.app.last_connection = self.app.last_connection is self, self
        if response is not None:
            self._send_response(response)
            return
        service.batcher.submit(request, self._send_response, wait=not is_alone)
        if is_alone and self._cycle.response_complete:
            self._poll_socket()

    def _poll_socket(self) -> None:
        """Wait for the next of back-to-back requests without sleeping, since waking takes as long as serving one."""
        is_back_to_back = self._context.start_time < self._poll_deadline
        self._poll_deadline = perf_counter() + POLL_SECONDS
        while is_back_to_back and not self._poller.poll(0) and perf_counter() < self._poll_deadline:
            pass

    def _fall_back(self) -> None:
        """Pass the bytes received so far to uvicorn's parser and the routes."""
        if self._context.reservation is not None:
            self._context.reservation.resize(0)
        self._cycle.response_complete = True
        super().data_received(b"".join((self._chunks[0], b"\r\n\r\n", *self._chunks[1:])))
        self.cycle.keep_alive &= self._cycle.keep_alive  # shutdown may have cleared it

    def _send_response(self, response: Response) -> None:
        context, cycle = self._context, self._cycle
        self._quota.request_count -= 1
        cycle.response_complete = True
        if self.transport.is_closing():
            self.app.record_request(context, self._head.route, CLIENT_CLOSED_REQUEST)
            return
        self.write_response(response, context.id, cycle.keep_alive)
        self.app.record_request(context, self._head.route, response.status_code)
        self.idle_time = 0
        if not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()
