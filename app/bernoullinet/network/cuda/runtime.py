"""The CUDA runtime: device properties, kernel compilation, and the pool of streams that all GPU work uses."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from types import TracebackType
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from nvmath.bindings import cublas

from bernoullinet.errors import DeviceError
from bernoullinet.network.cuda.plan import KernelPlan, build_steps_source
from bernoullinet.network.devices import record_fatal_gpu_error
from bernoullinet.network.formulas import Array
from bernoullinet.network.piecewise import PiecewiseLinearEncoding

BLOCK_THREADS = 256  # for the kernels in steps.cu
BLOCKS_PER_SM = 8
NVRTC_OPTIONS = ("--std=c++17",)

# CuPy's other errors, including a missing CUDA library, are RuntimeErrors.
_CUDA_ERRORS = (
    RuntimeError,
    cupy.cuda.memory.OutOfMemoryError,
    cupy.cuda.compiler.CompileException,
    cublas.cuBLASError,
)


class CudaDevice(NamedTuple):
    sm_count: int
    shared_bytes: int  # maximum shared memory per block


@cache
def get_device() -> CudaDevice:
    with acquire_stream():
        attributes = cupy.cuda.Device().attributes
    return CudaDevice(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])


def compile_fused_kernel(plan: KernelPlan) -> Callable[..., None]:
    """Return a launcher, `(block_count, *arguments)`, for `plan`. CuPy caches the compiled kernel on disk."""
    kernel = cupy.RawKernel(plan.source, "train" if plan.training else "predict", NVRTC_OPTIONS)
    kernel.max_dynamic_shared_size_bytes = plan.shared_bytes
    # RawKernel's own `enable_cooperative_groups` would also link the device runtime library, which is not needed.
    launch = partial(kernel.kernel, shared_mem=plan.shared_bytes, enable_cooperative_groups=plan.block_count > 1)
    block_shape = (plan.thread_count,)
    return lambda block_count, *arguments: launch((block_count,), block_shape, arguments)


@lru_cache
def _compile_step_kernel(name: str, dtype: np.dtype[Any]) -> Any:
    return cupy.RawKernel(build_steps_source(dtype), name, NVRTC_OPTIONS)


def launch_kernel(
    name: str, dtype: np.dtype[Any], element_count: int, *arguments: object, shared_bytes: int = 0
) -> None:
    """Launch the steps.cu kernel `name` over `element_count` elements. A Python int is passed as a C int."""
    block_count = min(-(-element_count // BLOCK_THREADS), BLOCKS_PER_SM * get_device().sm_count)
    c_arguments = tuple(np.int32(value) if isinstance(value, int) else value for value in arguments)
    _compile_step_kernel(name, dtype)((block_count,), (BLOCK_THREADS,), c_arguments, shared_mem=shared_bytes)


def upload(array: Array, dtype: Any = None) -> Array:
    """Copy `array` to the device. `cupy.asarray` would also allocate and retain a pinned host copy."""
    array = np.ascontiguousarray(array, dtype)
    device_array = cupy.empty(array.shape, array.dtype)
    device_array.set(array)
    return device_array


def upload_encoding(encoding: PiecewiseLinearEncoding | None, dtype: np.dtype[Any]) -> Array:
    """Upload the [6 x inputs] table that `PiecewiseLinearInput` in common.cuh reads, or an empty array."""
    return upload([] if encoding is None else list(encoding.to_arrays().values()), dtype)


def release_memory() -> None:
    """Return the memory pool's unused blocks to the driver, for other processes."""
    with acquire_stream():
        cupy.get_default_memory_pool().free_all_blocks()


class StreamContext:
    """A CUDA stream with its own pinned buffer and cuBLAS handle, used by one thread at a time.

    Inside `with acquire_stream():`, CuPy's calls go to this stream. Exiting synchronises it, so arrays can be passed
    between contexts, and converts CUDA errors to `DeviceError`.
    """

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._pinned_buffer, self._pinned_address = np.empty(0, np.uint8), 0

    def __enter__(self) -> "StreamContext":
        try:
            self.stream.__enter__()
        except _CUDA_ERRORS as error:
            raise _to_device_error(error) from error
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.stream.synchronize()
        except _CUDA_ERRORS as sync_error:
            error = error or sync_error
        finally:
            self.stream.__exit__(None, None, None)
        if isinstance(error, _CUDA_ERRORS):
            self._detect_fatal_error()
        _idle_contexts.append(self)  # after the check, which another thread's capture on this stream would fail
        if isinstance(error, _CUDA_ERRORS):
            raise _to_device_error(error) from error

    def _detect_fatal_error(self) -> None:
        """Record a sticky error, such as a fault inside a kernel, which every later CUDA call reports again."""
        try:
            self.stream.synchronize()
        except _CUDA_ERRORS as error:
            record_fatal_gpu_error(error)

    def get_pinned_buffer(self, size: int) -> tuple[Array, int]:
        """Return a pinned host buffer of at least `size` bytes, which kernels can access, and its address."""
        if len(self._pinned_buffer) < size:
            self._pinned_buffer = cupyx.empty_pinned(1 << (size - 1).bit_length(), np.uint8)
            self._pinned_address = self._pinned_buffer.ctypes.data
        return self._pinned_buffer, self._pinned_address

    @cached_property
    def cublas_handle(self) -> int:
        """The cuBLAS handle. cuBLAS is called directly, because CuPy's matmul does not support graph capture."""
        handle = cublas.create()
        cublas.set_stream(handle, self.stream.ptr)
        return handle

    def capture_graph(self, function: Callable[[], None]) -> Any:
        """Capture `function`'s launches as a graph without running them. The graph does not keep its arrays alive."""
        self.stream.begin_capture()
        try:
            function()
        except BaseException:
            with suppress(*_CUDA_ERRORS):
                self.stream.end_capture()
            raise
        return self.stream.end_capture()


_idle_contexts: list[StreamContext] = []


def acquire_stream() -> StreamContext:
    """Return an idle `StreamContext`, or a new one if all are in use."""
    try:
        return _idle_contexts.pop()
    except IndexError:
        pass
    try:
        return StreamContext()
    except _CUDA_ERRORS as error:
        raise _to_device_error(error) from error


def _to_device_error(error: BaseException) -> DeviceError:
    if isinstance(error, MemoryError) or any(marker in str(error) for marker in ("MemoryAllocation", "ALLOC_FAILED")):
        remedy = "Use fewer rows or a smaller network, or set device to auto or cpu."
        return DeviceError(f"The GPU ran out of memory ({error}). {remedy}", code="out_of_memory")
    return DeviceError(f"The GPU failed ({error}). Set device to cpu to run without it.")
