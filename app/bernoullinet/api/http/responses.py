"""A JSON response that is cheaper to build than Starlette's, and chunked sending with a timeout."""

import asyncio
from functools import cached_property
from typing import Any

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Send

from bernoullinet.api.http.context import RequestContext

BINARY_MEDIA_TYPE = "application/octet-stream"
CHUNK_BYTES = 2**17  # the client must read each chunk within client_timeout


class JsonResponse(Response):
    media_type = "application/json"
    background = None

    def __init__(self, content: Any, status_code: int = 200) -> None:
        self.status_code = status_code
        self.body = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)

    @cached_property
    def raw_headers(self) -> list[tuple[bytes, bytes]]:  # type: ignore[override]
        """Built on demand, since the fast path formats these headers itself."""
        return [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(self.body))]


def build_created_response(request: Request, content: Any, status_code: int, path: str) -> Response:
    """Return a JSON response whose Location is the route `path`."""
    response = JsonResponse(content, status_code)
    response.headers["Location"] = request.scope.get("root_path", "") + path
    return response


def build_download_response(content: str | bytes, file_name: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, headers=headers, media_type=media_type)


class ResponseSender:
    """Wraps ASGI `send` to write in chunks, so that unread bytes stay here and count against the memory quota."""

    def __init__(self, context: RequestContext, send: Send, timeout: float) -> None:
        self._context = context
        self._send = send
        self._timeout = timeout
        self.status = 0
        self.finished = False  # the response is complete, or the client disconnected

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            headers = [*message["headers"], (b"x-request-id", self._context.id)]
            await self._send_with_timeout({**message, "headers": headers})
            return
        body, more_body = message.get("body", b""), message.get("more_body", False)
        reservation = self._context.reservation
        if reservation is not None and (len(body) > reservation.size or (body and not more_body)):
            reservation.resize(len(body))
        for start in range(0, max(len(body), 1), CHUNK_BYTES):
            end = start + CHUNK_BYTES
            chunk = bytes(body[start:end])
            await self._send_with_timeout({**message, "body": chunk, "more_body": more_body or end < len(body)})
            if end < len(body):
                await asyncio.sleep(0)  # yield to other tasks, since `send` never blocks for a fast client
        self.finished = not more_body

    async def _send_with_timeout(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                await self._send(message)
        except (TimeoutError, OSError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "closed" not in str(error):  # uvloop's error for a connection reset
                raise
            self.finished = True
            raise ClientDisconnect from None
