"""The base class of the GPU training engines: uploads a task's data, shuffles rows and transfers weights."""

from collections.abc import Iterable
from typing import Any

import cupy
import numpy as np

from bernoullinet.network.cuda.runtime import acquire_stream, launch_kernel, upload, upload_encoding
from bernoullinet.network.devices import Device
from bernoullinet.network.formulas import Array
from bernoullinet.network.task import StepRange, TrainingTask

UPLOAD_CHUNK_BYTES = 2**24  # arrays are concatenated on the host up to this size per upload
SM_LAUNCH_WORK = 1e9  # float32 forward-pass multiply-adds per multiprocessor per launch


class CudaEngine:
    """Holds a task on the GPU. `members` has one row per network, which common.cuh reads as a `MemberConfig`."""

    device: Device = "cuda"
    theta: Array
    m: Array
    v: Array

    def __init__(self, task: TrainingTask) -> None:
        self.task, self.dtype = task, task.X.dtype
        self.sm_launch_budget = SM_LAUNCH_WORK / (1 if self.dtype == np.float32 else 8)
        self.max_row_count = max(len(member.rows) for member in task.members)
        self.batch_size = task.effective_batch_size
        targets = [array for member in task.members for array in (member.y, member.weights)]
        row_indices = [array for member in task.members for array in (member.rows, member.validation_rows)]
        lengths = [0 if array is None else len(array) for array in row_indices]
        seeds = [-1 if member.seed is None else member.seed & 0xFFFFFFFF for member in task.members]
        rates = _stack_columns(len(seeds), [member.lr for member in task.members], task.build_penalty_table())
        with acquire_stream():
            self.X, self.rates = upload(task.X), upload(rates, self.dtype)
            self.encoding = upload_encoding(task.encoding, self.dtype)
            self.targets, target_starts = _upload_concatenated(targets, self.dtype)
            self.row_indices, index_starts = _upload_concatenated(row_indices, np.dtype(np.int32))
            self.members = upload(_stack_columns(len(seeds), target_starts, index_starts, lengths, seeds), np.int64)
        self.validation_starts, self.validation_counts = index_starts[1::2], lengths[1::2]

    def pack(self, theta: Array) -> Array:
        with acquire_stream():
            return upload(theta, self.dtype)

    def unpack(self, packed: Array) -> Array:
        with acquire_stream():
            return packed.get()

    def allocate_zeros(self, shape: tuple[int, int]) -> Array:
        with acquire_stream():
            return cupy.zeros(shape, self.dtype)

    def copy_weights(self, best_theta: Array, member_indices: Array) -> None:
        self._launch_for_members("copy_members", best_theta, member_indices)

    def update_average(self, average: Array, member_indices: Array, rate: float) -> None:
        self._launch_for_members("average_members", average, member_indices, self.dtype.type(rate))

    def _launch_for_members(self, name: str, target: Array, member_indices: Array, *extra: object) -> None:
        count, size = len(member_indices), target.shape[1]
        if not count:
            return
        with acquire_stream():
            indices = upload(member_indices, np.int32)
            launch_kernel(name, self.dtype, count * size, target, self.theta, indices, count, np.int64(size), *extra)

    def get_positions(self, step_range: StepRange) -> range:
        """Return the positions within an epoch that `step_range` covers for the member with the most rows."""
        batches = step_range.batches
        return range(self.max_row_count)[batches.start * self.batch_size : batches.stop * self.batch_size]

    def shuffle_rows(self, orders: Array, active_members: Array, step_range: StepRange) -> None:
        """Fill `orders` [active members x epochs x positions]. `active_members` is a device array of indices."""
        epochs, positions = step_range.epochs, self.get_positions(step_range)
        unseeded_orders = np.zeros((len(epochs), 0 if step_range.unseeded_orders is None else len(positions)), np.int32)
        if step_range.unseeded_orders is not None:
            order_slice = step_range.unseeded_orders[:, positions.start : positions.stop]
            unseeded_orders[:, : order_slice.shape[1]] = order_slice
        count = len(active_members) * len(epochs) * len(positions)
        arrays = (self.row_indices, self.members, active_members, upload(unseeded_orders), orders)
        sizes = (count, epochs.start, len(epochs), positions.start, len(positions))
        launch_kernel("shuffle_rows", self.dtype, count, *arrays, *sizes)


def _stack_columns(member_count: int, *arrays: Array) -> Array:
    return np.hstack([np.reshape(array, (member_count, -1)) for array in arrays])


def _upload_concatenated(arrays: list[Array | None], dtype: np.dtype[Any]) -> tuple[Array, list[int]]:
    """Upload each distinct array once into one buffer. Return the buffer and each array's offset, or -1 for None."""
    unique_arrays = {id(array): array for array in arrays if array is not None}
    ends = np.cumsum([0, *map(len, unique_arrays.values())]).tolist()
    device_array, start = cupy.empty(ends[-1], dtype), 0
    for chunk in _iter_upload_chunks(unique_arrays.values(), dtype):
        device_array[start : start + len(chunk)].set(chunk)
        start += len(chunk)
    starts = dict(zip(unique_arrays, ends, strict=False))
    return device_array, [starts.get(id(array), -1) for array in arrays]


def _iter_upload_chunks(arrays: Iterable[Array], dtype: np.dtype[Any]) -> Iterable[Array]:
    pending_arrays, size = [], 0
    for array in arrays:
        pending_arrays.append(array)
        if (size := size + len(array)) * dtype.itemsize >= UPLOAD_CHUNK_BYTES:
            yield np.concatenate(pending_arrays, dtype=dtype, casting="unsafe")
            pending_arrays, size = [], 0
    if pending_arrays:
        yield np.concatenate(pending_arrays, dtype=dtype, casting="unsafe")
