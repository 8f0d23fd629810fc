"""Estimates from a network's shape: how many threads to use, which GPU engine, and whether to start CUDA at all.

Once CUDA has started, `auto` chooses the device by the timings of probe.py.
"""

import numpy as np

from bernoullinet.jit.thread_pool import THREAD_COUNT
from bernoullinet.network.cuda.plan import KernelPlan, plan_training
from bernoullinet.network.formulas import ROW_OVERHEAD, count_parameters
from bernoullinet.network.task import TrainingTask

CPU_CORE_RATE = 6e10  # float32 multiply-adds per second per CPU core
GPU_SM_RATE = 1.4e11  # float32 multiply-adds per second per GPU streaming multiprocessor (SM)
FLOAT64_SLOWDOWN = 32  # relative to float32, on most GPUs
GPU_STARTUP_SECONDS = 3.0  # to create a CUDA context and compile a kernel
GPU_COMPILE_SECONDS = 1.0  # to compile one more kernel
GPU_TIMING_SECONDS = 0.05  # to time both devices
BARRIER_SECONDS = 2e-7  # minimum for one phase of the fused kernel
BLOCK_COUNTS = (1, 2, 4, 8, 16, 32, 64)  # thread blocks per network
EXCHANGE_SECONDS, BLOCK_EXCHANGE_SECONDS = 3e-6, 3e-8  # latency of a gradient exchange, and its increase per block
SM_BANDWIDTH, L2_BANDWIDTH = 7e10, 4.5e12  # bytes per second to the L2 cache, from one SM and from all
GRAPH_NODE_SECONDS = 3e-6  # minimum for one kernel in a CUDA graph
MIN_THREAD_WORK = 7.5e5  # multiply-adds of a batch's forward pass, per thread
MIN_THREAD_ROWS = 4  # rows of a batch, per thread
FEATURE_READ_WORK = 12  # multiply-adds of a forward pass that cost as much as reading one feature from memory


def _estimate_epochs(task: TrainingTask) -> int:
    """Return the expected epoch count. With early stopping, it is a low estimate."""
    return min(task.epochs, 2 * task.patience) if task.patience else task.epochs


def _get_batch_size(task: TrainingTask) -> int:
    return min(task.batch_size, len(task.members[0].rows))


def _estimate_steps(task: TrainingTask) -> int:
    return _estimate_epochs(task) * task.count_batches(task.members[0])


def _estimate_step_work(task: TrainingTask, row_count: int) -> float:
    """Return the multiply-adds of one step. The backward pass costs twice as much as the forward pass."""
    return 3.0 * row_count * (count_parameters(task.dims) + ROW_OVERHEAD)


def count_step_threads(task: TrainingTask) -> int:
    """Return the number of CPU threads that one training step can use efficiently."""
    row_count, row_work = _get_batch_size(task), count_parameters(task.dims) + FEATURE_READ_WORK * task.X.shape[1]
    return max(min(int(row_count * row_work / MIN_THREAD_WORK), row_count // MIN_THREAD_ROWS), 1)


def estimate_cpu_training(task: TrainingTask) -> float:
    core_count = min(THREAD_COUNT, max(count_step_threads(task), len(task.members)))
    rate = CPU_CORE_RATE * core_count * 4 / task.X.itemsize
    return len(task.members) * _estimate_steps(task) * _estimate_step_work(task, _get_batch_size(task)) / rate


def select_training_plan(task: TrainingTask, sm_count: int, shared_bytes: int) -> KernelPlan | None:
    """Return the fused kernel's plan with the shortest step, or None if cuBLAS graphs would be faster."""
    shape = (tuple(task.dims), task.X.dtype, task.effective_batch_size, task.optimizer == "adam")
    encoded_features = task.encoding.feature_count if task.encoding else 0
    block_counts = [count for count in BLOCK_COUNTS if count == 1 or count * len(task.members) <= sm_count]
    plans = filter(None, (plan_training(*shape, shared_bytes, encoded_features, count) for count in block_counts))
    return min([*plans, None], key=lambda plan: _estimate_gpu_step(task, plan, sm_count))


def _estimate_gpu_step(task: TrainingTask, plan: KernelPlan | None, sm_count: int) -> float:
    """Return the seconds of one step of every member, in the fused kernel of `plan` or else in cuBLAS graphs."""
    sm_rate = GPU_SM_RATE / (1 if task.X.dtype == np.float32 else FLOAT64_SLOWDOWN)
    batch_size, member_count = task.effective_batch_size, len(task.members)
    if plan is None:
        product_seconds = _estimate_step_work(task, batch_size) / (sm_rate * sm_count)
        return member_count * (product_seconds + 5 * len(task.dims) * GRAPH_NODE_SECONDS)
    slowdown = 1 if plan.shared_arrays else 2  # weights in global memory
    tile_seconds = _estimate_step_work(task, plan.tile_rows) / sm_rate * slowdown + 2 * len(task.dims) * BARRIER_SECONDS
    seconds = -(-batch_size // (plan.tile_rows * plan.block_count)) * tile_seconds
    if plan.block_count > 1:
        # Each block writes a gradient, reads as many values again to sum its slice, and reads the weights.
        bandwidth = min(SM_BANDWIDTH, L2_BANDWIDTH / (member_count * plan.block_count))
        seconds += EXCHANGE_SECONDS + BLOCK_EXCHANGE_SECONDS * plan.block_count
        seconds += 3 * plan.size * task.X.itemsize / bandwidth
    return -(-member_count // sm_count) * seconds


def estimate_cpu_prediction(multiply_adds: float) -> float:
    return multiply_adds / (CPU_CORE_RATE * THREAD_COUNT)
