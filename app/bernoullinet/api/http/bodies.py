"""Reads request bodies within limits, and runs their processing on threads."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from bernoullinet.api.http.context import RequestContext, get_media_type
from bernoullinet.api.http.json_body import parse_document
from bernoullinet.api.http.limits import MAX_SMALL_BODY_BYTES, MemoryReservation, ResourceQuota
from bernoullinet.api.http.throttle import MIN_THROTTLED_BYTES
from bernoullinet.api.http.uploads import UploadedFile
from bernoullinet.errors import InvalidInput, MalformedInputError, UnsupportedMediaTypeError, quote_value
from bernoullinet.store.files import translate_disk_errors

TIMEOUT_WINDOW_BYTES = 2**16  # each window of this many bytes must arrive within client_timeout
DECOMPRESS_CHUNK_BYTES = 2**18  # decompressed per step
MAX_IN_MEMORY_FILE_BYTES = 2**23  # a larger upload goes to disk, which takes a thread switch per chunk
JSON_TYPE, FORM_TYPE = "application/json", "multipart/form-data"


class RequestBody(AsyncExitStack[None]):
    """One request's body, with gzip or deflate decoded. On exit, it releases its request slot and any uploaded file.

    The slot is taken once the body is complete, and bytes are reserved as they arrive, so idle clients use no quota.
    """

    def __init__(self, request: Request, quota: ResourceQuota | None = None) -> None:
        """`quota` defaults to the client's quota for predictions."""
        super().__init__()
        self._request = request
        self.service = request.scope["service"]
        self.context: RequestContext = request.scope["context"]
        self.headers = self.context.headers
        self.quota: ResourceQuota = quota or self.service.prediction_quotas[self.context.trusted]
        self.quota.check_size(int(self.headers.get(b"content-length", 0)))
        self.reservation = self.context.reservation = MemoryReservation(self.quota)
        self.size = 0

    def require_media_type(self, *allowed_types: str) -> str:
        """Return the media type of Content-Type, which must be one of `allowed_types`."""
        media_type = get_media_type(self.headers).decode("latin-1")
        if media_type not in allowed_types:
            actual = quote_value(media_type) if media_type else "none"
            raise UnsupportedMediaTypeError(f"Content-Type: expected {' or '.join(allowed_types)}, found {actual}")
        return media_type

    async def read(self) -> bytearray:
        body = bytearray()
        async for chunk in self._iter_chunks():
            body += chunk  # appending in place avoids a second copy of a large body
        return body

    async def copy_to(self, file: IO[bytes]) -> None:
        with translate_disk_errors():
            async for chunk in self._iter_chunks():
                await asyncio.to_thread(file.write, chunk)
            file.flush()

    async def read_document(self, parse: Callable[..., dict[str, Any]] = parse_document) -> dict[str, Any]:
        """Return the fields of a JSON body, from `parse(text, reserve)`, or those of a form, as `read_form` does."""
        if self.require_media_type(JSON_TYPE, FORM_TYPE) == FORM_TYPE:
            return await self.read_form()
        text, reserve = await self.read(), self.reservation.reserve
        if self.size <= MIN_THROTTLED_BYTES:
            return parse(text, reserve)
        return await self.run_in_thread(parse, text, reserve)

    async def read_form(self) -> dict[str, Any]:
        """Return the form's fields, with lists and objects parsed as JSON, and an UploadedFile as `file`."""
        self.require_media_type(FORM_TYPE)
        try:
            with translate_disk_errors():
                parser = MultiPartParser(self._request.headers, self._iter_chunks(), max_files=1, max_fields=200)
                parser.spool_max_size = MAX_IN_MEMORY_FILE_BYTES
                form = await parser.parse()
        except MultiPartException as error:
            raise MalformedInputError(error.message) from None
        self.push_async_callback(form.close)
        if not isinstance(file := form.get("file"), UploadFile):
            raise InvalidInput("file: expected a form part that holds a file", field="file", code="missing_field")
        fields = {name: [_parse_form_value(text) for text in form.getlist(name) if text] for name in form}
        max_bytes = self.quota.expansion_ratio * self.quota.max_bytes
        fields["file"] = [UploadedFile(file.file, (file.filename or "file")[-100:], max_bytes)]
        return {name: values[0] if len(values) == 1 else values for name, values in fields.items() if values}

    async def run_in_thread[Result](
        self, function: Callable[..., Result], *arguments: Any, small: bool | None = None
    ) -> Result:
        """Call `function` on a thread, after the body is read. `small` picks the executor, by default by body size.

        If the client disconnects, a queued call is cancelled, and a running one stops at its next `check_cancelled`.
        """
        small = self.size <= MAX_SMALL_BODY_BYTES if small is None else small
        future = (self.quota.small_executor if small else self.quota.large_executor).submit(function, *arguments)
        task = asyncio.wrap_future(future)
        disconnect = asyncio.ensure_future(self._request.receive())  # the only message that can follow the body
        try:
            await asyncio.wait((task, disconnect), return_when=asyncio.FIRST_COMPLETED)
            self.reservation.cancelled = not task.done()
            if future.cancel():
                raise ClientDisconnect
            return await task  # even if cancelled, since its memory is in use until it stops
        except asyncio.CancelledError:
            self.reservation.cancelled = True
            raise
        finally:
            disconnect.cancel()
            del future, task  # avoids a reference cycle through an exception's traceback and this frame

    async def _iter_chunks(self) -> AsyncGenerator[bytes]:
        """Yield the decoded body, reserving each chunk, and then take a request slot."""
        encoding = self.headers.get(b"content-encoding", b"identity").lower().decode("latin-1")
        if encoding not in ("gzip", "deflate", "identity"):
            message = f"Content-Encoding: expected gzip, deflate or none, found {quote_value(encoding)}"
            raise UnsupportedMediaTypeError(message)
        async for chunk in self._receive_chunks() if encoding == "identity" else self._decompress_chunks():
            self.size += len(chunk)
            self.quota.check_size(self.size)
            self.reservation.reserve(len(chunk))
            yield chunk
        if self.quota.request_count >= self.quota.max_requests:
            raise self.quota.build_overload_error()
        self.quota.request_count += 1
        self.callback(self._release_slot)

    def _release_slot(self) -> None:
        self.quota.request_count -= 1

    async def _receive_chunks(self) -> AsyncIterator[bytes]:
        timeout, stream = self.service.config.client_timeout, self._request.stream()
        size = window_end = 0
        while True:
            if size >= window_end:
                deadline, window_end = asyncio.get_running_loop().time() + timeout, size + TIMEOUT_WINDOW_BYTES
            try:
                async with asyncio.timeout_at(deadline):
                    chunk = await anext(stream, None)
            except TimeoutError:
                cause = f"under {TIMEOUT_WINDOW_BYTES:,} bytes arrived in {timeout:g} seconds"
                raise HTTPException(408, f"The request body timed out: {cause}.", {"Connection": "close"}) from None
            if chunk is None:
                return
            size += len(chunk)
            self.quota.check_size(size)
            yield chunk

    async def _decompress_chunks(self) -> AsyncIterator[bytes]:
        decompressor = zlib.decompressobj(32 + zlib.MAX_WBITS)  # detects a gzip or zlib header
        async for data in self._receive_chunks():
            while not decompressor.unused_data:
                await self.quota.throttle.acquire(DECOMPRESS_CHUNK_BYTES)
                try:
                    chunk = decompressor.decompress(data, DECOMPRESS_CHUNK_BYTES)
                except zlib.error as error:
                    raise MalformedInputError(f"Content-Encoding: the body cannot be decompressed: {error}") from None
                data = decompressor.unconsumed_tail
                yield chunk
                if not data and len(chunk) < DECOMPRESS_CHUNK_BYTES:
                    break
        if decompressor.unused_data or not decompressor.eof:
            message = "Content-Encoding: expected one complete compressed stream, found truncated or extra data"
            raise MalformedInputError(message)


async def read_settings_body(request: Request) -> dict[str, Any]:
    """Read a JSON body of at most 64 KiB, for a request that holds settings and no rows."""
    async with RequestBody(request, ResourceQuota("settings", 2**16, max_requests=1, max_memory=2**16)) as body:
        body.require_media_type(JSON_TYPE)
        return parse_document(await body.read())


def _parse_form_value(text: Any) -> Any:
    with suppress(ValueError):
        if isinstance(text, str) and text.startswith(("[", "{")):
            return from_json(text)
    return text
