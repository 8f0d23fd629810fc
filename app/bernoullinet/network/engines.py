"""The CPU training engine, and the selection of an engine for a task."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from threading import get_ident

import numpy as np

from bernoullinet.jit.thread_pool import THREAD_COUNT, run_in_parallel
from bernoullinet.network import costs, probe
from bernoullinet.network.cpu import kernel
from bernoullinet.network.cpu.layout import BLOCK_ROWS, get_layout
from bernoullinet.network.cpu.lookup import build_lookup_tables
from bernoullinet.network.cpu.passes import ADAM, EVALUATE, SGD
from bernoullinet.network.cpu.piecewise import pack_encoding
from bernoullinet.network.cpu.work_queue import run_on_threads
from bernoullinet.network.cuda.plan import KernelPlan
from bernoullinet.network.devices import resolve_device
from bernoullinet.network.formula_engine import HostEngine, get_validation_rows
from bernoullinet.network.formulas import Array
from bernoullinet.network.task import StepRange, TrainingEngine, TrainingTask

MIN_PARALLEL_WORK = 2e6  # multiply-adds that amortise waking another thread
MIN_LOOKUP_ROWS = 32  # per batch; with fewer, building the lookup tables costs more than they save
MAX_THREAD_GRADIENT_SIZE = 2**19  # weights; a larger gradient per thread would not stay in cache
MIN_GPU_SPEEDUP = 1.2  # below this, `auto` stays on the CPU: the timing leaves out the upload of the rows

_verified_kernels: set[Hashable] = set()


def select_engine(task: TrainingTask, device: str) -> TrainingEngine:
    """Return an engine for `task`. `auto` times both devices, unless the task is too short to repay the GPU's setup."""
    thread_count = min(THREAD_COUNT, costs.count_step_threads(task))
    if thread_count <= len(task.members):  # one thread per network
        thread_count = 1
    create_cpu_engine = partial(KernelEngine, thread_count=thread_count)
    is_short = device == "auto" and costs.estimate_cpu_training(task) < _estimate_gpu_setup(task)
    if is_short or resolve_device(device) == "cpu":
        return create_cpu_engine(task)
    create_gpu_engine, gpu_concurrency = _prepare_gpu_engine(task)
    if device == "auto":
        cpu_seconds = _extrapolate_seconds(create_cpu_engine, task, "cpu", THREAD_COUNT if thread_count == 1 else 1)
        if cpu_seconds < MIN_GPU_SPEEDUP * _extrapolate_seconds(create_gpu_engine, task, "cuda", gpu_concurrency):
            return create_cpu_engine(task)
    return create_gpu_engine(task)


def _estimate_gpu_setup(task: TrainingTask) -> float:
    """Return the seconds that this process would spend before the GPU's first step of `task`."""
    if not _verified_kernels:
        return costs.GPU_STARTUP_SECONDS
    return costs.GPU_TIMING_SECONDS if _select_gpu_kernel(task) in _verified_kernels else costs.GPU_COMPILE_SECONDS


def _select_gpu_kernel(task: TrainingTask) -> Hashable:
    """Return the fused kernel's plan, or a key of the wide engine's kernels, which serve every shape.

    The choice rests on an estimate and not on timing, so that one seed gives one model on a given GPU.
    """
    from bernoullinet.network.cuda.runtime import get_device

    return costs.select_training_plan(task, *get_device()) or (task.X.dtype, task.optimizer, task.encoding is None)


def _prepare_gpu_engine(task: TrainingTask) -> tuple[probe.EngineFactory, int]:
    """Return a verified factory of the GPU engine that suits `task`, and how many networks it trains at once."""
    from bernoullinet.network.cuda.fused import FusedEngine
    from bernoullinet.network.cuda.runtime import get_device
    from bernoullinet.network.cuda.wide import WideEngine

    create_engine: probe.EngineFactory
    if isinstance(key := _select_gpu_kernel(task), KernelPlan):
        create_engine, concurrency = partial(FusedEngine, plan=key), get_device().sm_count
        small_task = replace(task, batch_size=min(task.effective_batch_size, key.tile_rows * key.block_count + 1))
    else:
        create_engine, concurrency = WideEngine, 1
        small_task = replace(task, dims=(task.dims[0], 16, 8, 1), batch_size=8)
    if key not in _verified_kernels:
        probe.verify_training(create_engine, small_task)
        _verified_kernels.add(key)
    return create_engine, concurrency


def _extrapolate_seconds(
    create_engine: probe.EngineFactory, task: TrainingTask, device: str, concurrency: int
) -> float:
    """Return the seconds of one epoch of `task`, from the timing of a few steps."""
    wave_count = -(-len(task.members) // concurrency)
    cost = probe.measure_training_cost(create_engine, task, device)
    return wave_count * cost.estimate_seconds(task.count_batches(task.members[0]))


class KernelEngine(HostEngine):
    """Runs the fused CPU kernel: one network per thread if `thread_count` is 1, else sequentially on that many."""

    def __init__(self, task: TrainingTask, thread_count: int = 1) -> None:
        self.launch_budget = 1e9 * thread_count
        self._task, self._thread_count, self._layout = task, thread_count, get_layout(task.dims, thread_count)
        self._kernel, self._empty_gradient = kernel.compile_train_kernel(task.X.dtype), np.empty(0, task.X.dtype)
        self._mode = ADAM if task.optimizer == "adam" else SGD
        self._penalties = task.build_penalty_table()
        # Threads exchange either their rows' activations or their gradients.
        has_smaller_gradients = thread_count > 1 and thread_count * self._layout.size < task.batch_size * sum(task.dims)
        is_single_round = task.batch_size <= thread_count * BLOCK_ROWS and not has_smaller_gradients
        has_thread_gradients = not is_single_round and self._layout.size <= MAX_THREAD_GRADIENT_SIZE
        self._gradient_size = self._layout.size * (thread_count if has_thread_gradients else 1)
        self._updates_in_place = (self._mode == SGD and is_single_round) & ~self._penalties.any(axis=(1, 2))
        self._thread_buffers: dict[int, tuple[Array, ...]] = {}
        allows_lookup = len(task.dims) > 2 and task.batch_size >= MIN_LOOKUP_ROWS
        lookup_tables = build_lookup_tables(task.encoding if allows_lookup else None, task.X.dtype)
        self._segment_count, dense_encoding = len(lookup_tables.segments), task.encoding
        if task.encoding and self._segment_count:
            dense_encoding = task.encoding.select_inputs(np.arange(task.encoding.feature_count))
        encoding = (*pack_encoding(dense_encoding, task.X.dtype), *lookup_tables)
        self._network_tables = (*encoding, self._layout.table, self._layout.weight_chunks)
        self._targets = [
            [np.ascontiguousarray(() if array is None else array, task.X.dtype) for array in (member.y, member.weights)]
            for member in task.members
        ]

    def pack(self, theta: Array) -> Array:
        return self._layout.pack(theta)

    def unpack(self, packed: Array) -> Array:
        return self._layout.unpack(packed)

    def train(self, active_members: Array, step_range: StepRange) -> Array:
        task, losses = self._task, np.zeros((len(active_members), self._thread_count, len(step_range.epochs)))

        def train_member(k: int) -> None:
            member = task.members[active_members[k]]
            orders, prior_steps = step_range.get_row_orders(task, member), step_range.count_prior_steps(task, member)
            self._launch_kernel(active_members[k], orders, self._mode, task.batch_size, losses[k], prior_steps)

        row_count = len(active_members) * len(step_range.epochs) * len(step_range.batches) * task.batch_size
        self._run_members(train_member, len(active_members), row_count)
        return losses.sum(axis=1)

    def validate(self, active_members: Array, positions: slice) -> Array:
        losses = np.zeros((len(active_members), self._thread_count, 1))
        member_rows = [get_validation_rows(self._task.members[index], positions) for index in active_members]
        batch_size = self._thread_count * BLOCK_ROWS

        def validate_member(k: int) -> None:
            self._launch_kernel(active_members[k], member_rows[k][None], EVALUATE, batch_size, losses[k])

        row_count = sum(map(len, member_rows)) // 3  # a forward pass is a third of a step
        self._run_members(validate_member, len(active_members), row_count)
        return losses.sum(axis=(1, 2))

    def _run_members(self, function: Callable[[int], None], member_count: int, row_count: int) -> None:
        parallel = self._thread_count == 1 and row_count * self._layout.size > MIN_PARALLEL_WORK
        run_in_parallel(function, range(member_count), parallel=parallel)

    def _get_thread_buffers(self) -> tuple[Array, ...]:
        """Return the calling thread's gradient, workspace and lookup positions, which are reused for every member."""
        if get_ident() not in self._thread_buffers:
            positions_shape = (self._segment_count, self._thread_count * BLOCK_ROWS)
            shapes = ((self._gradient_size,), (self._layout.workspace_size,), positions_shape)
            self._thread_buffers[get_ident()] = tuple(map(self.allocate_zeros, shapes))
        return self._thread_buffers[get_ident()]

    def _launch_kernel(
        self, index: int, orders: Array, mode: int, batch_size: int, losses: Array, prior_steps: int = 0
    ) -> None:
        task, member = self._task, self._task.members[index]
        gradient, *buffers = self._get_thread_buffers()
        data = (task.X, *self._targets[index], orders, *self._network_tables)
        gradient = self._empty_gradient if self._updates_in_place[index] else gradient
        state = (self.theta[index], gradient, self.m[index], self.v[index], *buffers)
        settings = (mode, self._thread_count, batch_size, member.lr, self._penalties[index])
        steps = (prior_steps, task.count_batches(member))
        run_on_threads(partial(self._kernel, *data, *state, *settings, *steps, losses), self._thread_count)
