"""Worker liveness from heartbeats. DBOS can recover a worker's jobs, but does not detect that the worker has died."""

import time
from collections.abc import Collection

from bernoullinet.store.model_store import Store

MAX_HEARTBEAT_AGE_SECONDS = 10
DISCONNECTED_TIMEOUT_SECONDS = 2  # long enough to reconnect after a database restart


def count_workers(store: Store, host: str | None = None) -> int:
    healthy_workers = [
        worker
        for worker, heartbeat in store.backend.read_heartbeats().items()
        if time.time() - heartbeat / 1e9 < MAX_HEARTBEAT_AGE_SECONDS
    ]
    return sum(host in (None, worker.rpartition("-")[0]) for worker in healthy_workers)


class HeartbeatMonitor:
    """Measures the time since each worker's heartbeat changed. Hosts' clocks differ, so timestamps are not compared."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last_check_time = time.monotonic()
        self._heartbeats: dict[str, int] = {}
        self._heartbeat_ages: dict[str, float] = {}

    def find_dead_workers(self, workers: Collection[str], heartbeats: dict[str, int]) -> list[str]:
        """Return the `workers` whose heartbeat has timed out, because they have died or hang."""
        elapsed = min(time.monotonic() - self._last_check_time, 1)  # this process may have been paused or offline
        self._last_check_time = time.monotonic()
        stale_workers = [worker for worker in workers if heartbeats.get(worker) == self._heartbeats.get(worker)]
        self._heartbeat_ages = {worker: self._heartbeat_ages.get(worker, 0) + elapsed for worker in stale_workers}
        self._heartbeats = heartbeats
        timeouts = {
            worker: self._timeout if worker in heartbeats else DISCONNECTED_TIMEOUT_SECONDS for worker in stale_workers
        }
        return [worker for worker in stale_workers if self._heartbeat_ages[worker] > timeouts[worker]]
