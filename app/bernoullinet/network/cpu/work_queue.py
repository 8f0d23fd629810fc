"""A lock-free work queue that distributes the tasks of one kernel call among threads.

Every thread runs the same loops and executes the task indices that it claims. A task waits only for tasks that are
already claimed, so the result is the same with any number of threads, and a thread that starts late exits at once.

Tasks are indexed in loop order. A phase of `task_count` independent tasks that follows `prior_tasks` runs as:

    while task_index < prior_tasks + task_count:
        wait_for_tasks(counters, prior_tasks)
        run_task(task_index - prior_tasks)
        task_index = claim_next_task(counters, task_index)
    prior_tasks += task_count
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from bernoullinet.jit.thread_pool import submit_to_pool
from bernoullinet.network.cpu.simd import I32, IRValue, SimdBuilder, jit_pass, simd_intrinsic
from bernoullinet.network.formulas import Array

CLAIM_COUNTER, THREAD_COUNTER, COMPLETION_COUNTER = 0, 1, 8  # indices in `counters`; the last has its own cache line
NO_COUNTERS = np.empty(0, np.int64)  # passed as `counters` for a single thread


def run_on_threads[Result](run_kernel: Callable[[Array], Result], thread_count: int) -> Result:
    """Call `run_kernel(counters)` on `thread_count` threads. The kernel must wait for all tasks before returning."""
    if thread_count == 1:
        return run_kernel(NO_COUNTERS)
    counters = np.zeros(2 * COMPLETION_COUNTER, np.int64)
    futures = submit_to_pool(partial(run_kernel, counters), thread_count - 1)
    try:
        return run_kernel(counters)
    finally:
        for future in futures:
            future.cancel()


@jit_pass
def claim_index(counters: Array, counter: int) -> int:
    """Return the first task's index for `CLAIM_COUNTER`, or the calling thread's for `THREAD_COUNTER`."""
    return _fetch_add(counters, counter, 1) if len(counters) else 0


@jit_pass
def claim_next_task(counters: Array, task_index: int) -> int:
    """Mark task `task_index` as complete, and return the index of a newly claimed task."""
    if not len(counters):
        return task_index + 1
    _fetch_add(counters, COMPLETION_COUNTER, 1)
    return _fetch_add(counters, CLAIM_COUNTER, 1)


@jit_pass
def wait_for_tasks(counters: Array, task_count: int) -> None:
    """Spin until `task_count` tasks are complete."""
    while len(counters) and _fetch_add(counters, COMPLETION_COUNTER, 0) < task_count:
        _yield_cpu(counters)


@partial(simd_intrinsic, get_result_type=lambda dtype: dtype)
def _fetch_add(simd: SimdBuilder, counters: IRValue, index: IRValue, amount: IRValue) -> IRValue:
    """Atomically add `amount` to `counters[index]`, and return its previous value. Sequentially consistent."""
    return simd.builder.atomic_rmw("add", simd.get_ptr(counters.data, index), amount, "seq_cst")


@simd_intrinsic
def _yield_cpu(simd: SimdBuilder, counters: IRValue) -> None:
    """Yield the core to another thread without sleeping."""
    simd.call("SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)
