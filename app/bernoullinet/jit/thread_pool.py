"""A shared thread pool for functions that release the GIL."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from bernoullinet.errors import InvalidInput, quote_value

QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # of cgroup versions 2 and 1


def count_available_cpus(cgroup_directory: Path) -> int:
    """Return the number of CPUs that this process may run on, within its container's CPU quota."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no quota is written as "max" or -1
            quota, period = (int(word) for name in names for word in (cgroup_directory / name).read_text().split())
            if quota > 0:
                return min(cpu_count, math.ceil(quota / period))
    return cpu_count


def _get_thread_count() -> int:
    """Return BERNOULLINET_THREADS if set, else the CPU count available to this process within its container quota."""
    setting = os.environ.get("BERNOULLINET_THREADS")
    if not setting:
        return count_available_cpus(Path("/sys/fs/cgroup"))
    if not (setting.isascii() and setting.isdigit() and 0 < int(setting) <= 4096):
        raise InvalidInput(
            f"threads: expected an integer from 1 to 4096, found {quote_value(setting)}", field="threads"
        )
    return int(setting)


THREAD_COUNT = _get_thread_count()


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="bernoullinet")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def submit_to_pool(function: Callable[[], object], thread_count: int) -> list[Future[object]]:
    """Submit `function` `thread_count` times. The calls may start late or never, so the caller must also run it."""
    futures = []
    try:
        for _ in range(thread_count):
            futures.append(_pool.submit(function))
    except RuntimeError as error:  # the pool shuts down when the main thread exits, while other threads continue
        if "shutdown" not in str(error):
            raise
    return futures


def run_in_parallel[Item](
    function: Callable[[Item], object], items: Sequence[Item], *, parallel: bool = True, max_threads: int = THREAD_COUNT
) -> None:
    """Call `function` on every item. The calling thread also processes items, so a busy pool never blocks it."""
    item_iterator = iter(items)

    def process_items() -> None:
        for item in item_iterator:
            function(item)

    futures = submit_to_pool(process_items, min(THREAD_COUNT, max_threads, len(items)) - 1 if parallel else 0)
    try:
        process_items()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()
