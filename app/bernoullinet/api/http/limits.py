"""Limits on requests' concurrency, memory and threads. Anonymous clients have a separate quota."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from starlette.requests import ClientDisconnect

from bernoullinet.api.http.throttle import ITERATION_BYTES, ParseThrottle
from bernoullinet.errors import TooLargeError, TooManyRequestsError
from bernoullinet.jit.thread_pool import THREAD_COUNT
from bernoullinet.settings.server import MiB, ServerConfig

LARGE_TASK_NICENESS = 8
MAX_SMALL_BODY_BYTES = 2**18  # a request up to this size is processed in a few milliseconds
EXEMPT_BYTES = 2**14  # always granted, since max_connections bounds the total


def _lower_thread_priority() -> None:
    """Give the event loop CPU priority over this thread. Only Linux has per-thread priorities."""
    if sys.platform == "linux":
        os.nice(LARGE_TASK_NICENESS)


@dataclass(eq=False)
class ResourceQuota:
    """The limits of one class of request. Small tasks have their own executor, and never queue behind large ones."""

    request_type: str
    max_bytes: int  # of one body
    max_requests: int
    max_memory: int
    expansion_ratio: int = 16  # an uploaded file's decompressed size limit, as a multiple of `max_bytes`
    thread_count: int = max(THREAD_COUNT, 2)
    iteration_bytes: int = ITERATION_BYTES
    request_count: int = 0  # requests whose body is received and whose response is not yet built
    reserved_bytes: int = 0

    def __post_init__(self) -> None:
        self.lock = threading.Lock()
        self.throttle = ParseThrottle(self.iteration_bytes)
        self.small_executor = ThreadPoolExecutor(self.thread_count, "small")
        self.large_executor = ThreadPoolExecutor(self.thread_count, "large", _lower_thread_priority)

    def check_size(self, size: int) -> None:
        if size > self.max_bytes:
            expected = f"expected a {self.request_type} request of at most {self.max_bytes:,} bytes"
            raise TooLargeError(f"{expected}, found at least {size:,}")

    def build_overload_error(self) -> TooManyRequestsError:
        return TooManyRequestsError(f"Too many {self.request_type} requests are in progress. Retry shortly.")


def create_prediction_quotas(config: ServerConfig) -> dict[bool, ResourceQuota]:
    """Return the quotas by whether the client is trusted."""
    body_bytes = max(config.max_predict_bytes, 64 * MiB)
    trusted = ResourceQuota("prediction", config.max_predict_bytes, config.max_waiting_predictions, 8 * body_bytes)
    anonymous = replace(
        trusted,
        max_requests=max(trusted.max_requests // 4, 1),
        max_memory=5 * body_bytes,
        thread_count=trusted.thread_count // 2,
        iteration_bytes=ITERATION_BYTES // 8,
    )
    return {True: trusted, False: anonymous}


def create_upload_quota(config: ServerConfig) -> ResourceQuota:
    memory = 2 * max(config.max_train_bytes, 64 * MiB)
    return ResourceQuota("training or upload", config.max_train_bytes, config.max_waiting_jobs, memory, 4)


@dataclass(eq=False)
class MemoryReservation:
    """The memory reserved for one request, held until its response is sent."""

    quota: ResourceQuota
    size: int = 0
    peak: int = 0
    cancelled: bool = False

    def check_cancelled(self) -> None:
        """Raise ClientDisconnect if the request is cancelled. Long-running work calls this between steps."""
        if self.cancelled:
            raise ClientDisconnect

    def check_capacity(self, size: int) -> None:
        """Raise TooLargeError if `size` more bytes would exceed the quota even on an idle server."""
        if self.size + size > self.quota.max_memory:
            expected = f"expected a request that needs at most {self.quota.max_memory / MiB:,.0f} MiB of memory"
            actual = f"found one that needs at least {(self.size + size) / MiB:,.0f} MiB"
            raise TooLargeError(f"{expected}, {actual}. Send fewer rows per request, or use the command line.")

    def reserve(self, size: int) -> None:
        """Reserve `size` more bytes before allocating them, from any thread. Also raises if cancelled."""
        self.check_cancelled()
        self.check_capacity(size)
        quota = self.quota
        total = self.size + size
        with quota.lock:
            if size > 0 and total > EXEMPT_BYTES and quota.reserved_bytes + size > quota.max_memory:
                raise quota.build_overload_error()
            quota.reserved_bytes += size
            self.size += size
        self.peak = max(self.peak, total)

    def resize(self, size: int) -> None:
        """Set the reservation to `size` without checking limits, for memory already allocated or freed."""
        with self.quota.lock:
            self.quota.reserved_bytes += size - self.size
            self.size = size
