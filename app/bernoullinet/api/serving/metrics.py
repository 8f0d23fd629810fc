"""The server's Prometheus metrics."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from prometheus_client import Histogram, Metric

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
CPU_METRIC = "process_cpu_seconds"  # replaces ProcessCollector's, which counts only the process that was scraped
DURATION_BUCKETS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)
PROBABILITY_BUCKETS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"))
MAX_BUFFERED = 1024  # requests per label set, or batches, between flushes
MAX_BUFFERED_BATCH_ROWS = 4096  # a larger batch is recorded immediately

_Batch = tuple[int, NDArray[np.float32], int]  # request count, probabilities, unusual row count


class _Collectors:
    """Created at the first flush, since importing prometheus-client would delay the server's first response."""

    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

        disable_created_metrics()
        self.registry = CollectorRegistry()
        self.process = ProcessCollector(registry=None)
        common: dict[str, Any] = {"namespace": "bernoullinet", "registry": self.registry}
        self.durations = Histogram(
            "request_seconds", "Request duration.", ("method", "route", "status"), buckets=DURATION_BUCKETS, **common
        )
        self.batch_sizes = Histogram(
            "batch_requests", "Requests per batch.", ("model", "device"), buckets=(1, 4, 16, 64, 256), **common
        )
        self.probabilities = Histogram(
            "probability", "Predicted probabilities.", ("model", "version"), buckets=PROBABILITY_BUCKETS, **common
        )
        self.rows = Counter("predicted_rows", "Rows predicted.", ("model", "device"), **common)
        self.unusual_rows = Counter("unusual_rows", "Rows with an out-of-range input.", ("model",), **common)
        self.cpu_seconds = Counter(CPU_METRIC, "CPU time of all server processes.", registry=self.registry)


class Metrics:
    """Buffers observations and records them in bulk, at a tenth of the cost. Label cardinality is bounded, since
    labels come from route templates and stored models, never from a request."""

    def __init__(self) -> None:
        self._recorded_cpu_seconds = 0.0
        self._duration_buffers: defaultdict[tuple[str, str, int], list[float]] = defaultdict(list)
        self._batch_buffers: defaultdict[tuple[str, int, str], list[_Batch]] = defaultdict(list)
        self._flush_lock = threading.Lock()

    @cached_property
    def _collectors(self) -> _Collectors:
        """First read under `_flush_lock`, so that it is created once."""
        return _Collectors()

    def record_request(self, method: str, route: str, status: int, seconds: float) -> None:
        buffer = self._duration_buffers[method if method in METHODS else "other", route, status]
        buffer.append(seconds)
        if len(buffer) > MAX_BUFFERED:
            self.flush()

    def record_batch(
        self, model: str, version: int, device: str, request_count: int, p_hat: NDArray[Any], unusual_row_count: int
    ) -> None:
        buffer = self._batch_buffers[model, version, device]
        buffer.append((request_count, p_hat, unusual_row_count))
        if len(buffer) > MAX_BUFFERED or len(p_hat) > MAX_BUFFERED_BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        """Record the buffered observations. Other threads may append to the buffers concurrently."""
        with self._flush_lock:
            collectors, cpu_seconds = self._collectors, time.process_time()
            collectors.cpu_seconds.inc(cpu_seconds - self._recorded_cpu_seconds)
            self._recorded_cpu_seconds = cpu_seconds
            for labels, seconds in _drain_buffers(self._duration_buffers):
                _observe_values(collectors.durations.labels(*labels), seconds)
            for (model, version, device), batches in _drain_buffers(self._batch_buffers):
                request_counts, probabilities, unusual_row_counts = zip(*batches, strict=True)
                p_hat = np.concatenate(probabilities)
                _observe_values(collectors.batch_sizes.labels(model, device), request_counts)
                _observe_values(collectors.probabilities.labels(model, version), p_hat)
                collectors.rows.labels(model, device).inc(len(p_hat))
                collectors.unusual_rows.labels(model).inc(sum(unusual_row_counts))

    def render_text(self, gauges: Iterable["Metric"]) -> bytes:
        """Return the metrics in Prometheus text format. With several server processes, each reports the totals."""
        from prometheus_client import generate_latest, multiprocess

        self.flush()
        is_shared = MULTIPROCESS_DIRECTORY_VARIABLE in os.environ
        collector = multiprocess.MultiProcessCollector(None) if is_shared else self._collectors.registry
        process_families = [family for family in self._collectors.process.collect() if family.name != CPU_METRIC]
        families = [*collector.collect(), *process_families, *gauges]
        return generate_latest(SimpleNamespace(collect=lambda: families))


def _drain_buffers(buffers: dict[Any, list[Any]]) -> Iterator[tuple[Any, list[Any]]]:
    for labels, buffer in buffers.copy().items():
        if items := buffer[:]:
            del buffer[: len(items)]
            yield labels, items


def _observe_values(histogram: "Histogram", values: ArrayLike) -> None:
    """Vectorized `Histogram.observe`, which prometheus-client lacks."""
    values = np.asarray(values)
    histogram._sum.inc(float(values.sum(dtype=np.float64)))
    previous_count = 0
    for bucket, bound in zip(histogram._buckets, histogram._upper_bounds, strict=True):
        cumulative_count = int(np.count_nonzero(values <= np.float64(bound)))
        bucket.inc(cumulative_count - previous_count)
        previous_count = cumulative_count
