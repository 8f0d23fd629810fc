"""Per-request state, and limits on request headers."""

import re
import secrets
from itertools import chain, count
from time import perf_counter

from starlette.exceptions import HTTPException

from bernoullinet.api.http.limits import MemoryReservation
from bernoullinet.errors import TooLargeError

MAX_HEADER_BYTES = 2**15
MAX_HEADERS = 100
MAX_LENGTH_DIGITS = 18

_SAFE_ID = re.compile(rb"[\w.:;/=+@|-]{1,200}")
_ID_FORMAT = f"{secrets.token_hex(8)}-%x".encode()  # the prefix distinguishes this process's request ids from others'
generate_request_id = map(_ID_FORMAT.__mod__, count()).__next__

Headers = dict[bytes, bytes]  # by lower-case name


class RequestContext:
    """The state of one request. `AccessControl.authorize` sets its permissions."""

    def __init__(self, method: str, path: str, headers: Headers, peer: str) -> None:
        """`path` excludes any proxy prefix, and `peer` is the connection's remote address."""
        self.start_time = perf_counter()
        self.method = method
        self.path = path
        self.peer = peer
        self.headers = headers
        self.has_full_access = False  # it sent the full-access API key
        self.trusted = False  # it may use any model, has no rate limit, and gets the larger quota
        self.is_local = False
        self.reservation: MemoryReservation | None = None
        client_id = headers.get(b"x-request-id")
        self.id = client_id if client_id and _SAFE_ID.fullmatch(client_id) else generate_request_id()


def merge_headers(lines: list[tuple[bytes, bytes]]) -> Headers:
    """Return the last value of each header, except that the lines of X-Forwarded-For form one list."""
    hops = [value for name, value in lines if name == b"x-forwarded-for"]
    return dict(lines) | ({b"x-forwarded-for": b",".join(hops)} if hops else {})


def get_media_type(headers: Headers) -> bytes:
    return headers.get(b"content-type", b"").partition(b";")[0].strip().lower()


def is_csv_accepted(headers: Headers) -> bool:
    return b"text/csv" in headers.get(b"accept", b"")


def check_header_size(url: bytes, headers: list[tuple[bytes, bytes]]) -> None:
    if len(headers) > MAX_HEADERS or len(url) + sum(map(len, chain(*headers))) > MAX_HEADER_BYTES:
        raise build_header_size_error()
    if any(name == b"content-length" and len(value) > MAX_LENGTH_DIGITS for name, value in headers):
        raise TooLargeError(f"Content-Length: expected a number of at most {MAX_LENGTH_DIGITS} digits, found more")


def build_header_size_error() -> HTTPException:
    expected = f"at most {MAX_HEADERS} headers, and {MAX_HEADER_BYTES:,} bytes of headers and URL"
    return HTTPException(431, f"expected {expected}, found more", {"Connection": "close"})
