"""A CPU emulator of the subset of CuPy that BernoulliNet uses, with stricter checks than CuPy's.

Queued work runs only when its stream is synchronised, new memory holds NaN, argument types must match the kernel's
signature, and a graph rejects freed arrays. A missing synchronisation or a dangling pointer therefore fails a test.
"""

import os
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from host_kernels import HostKernel

device_state = SimpleNamespace(sm_count=8, shared_bytes=64 * 1024, free_bytes=2**32, sanitizer=None, launch_log=[])
device_state.fatal_error = None  # if set, every synchronisation raises it, like a sticky CUDA error
ERROR_FILE = os.environ.get("CUDA_EMULATOR_ERROR_FILE")  # another process sets `fatal_error` by writing this file
device_blocks, pinned_blocks, streams = (weakref.WeakValueDictionary() for _ in range(3))  # by address

_local, _blocks_lock = threading.local(), threading.Lock()


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


def allocate(blocks, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    block = np.full(size, 0xFF, np.uint8)
    with _blocks_lock:
        blocks[block.ctypes.data] = block
    return np.ndarray(shape, dtype, block)


def get_memory_view(blocks, address, dtype):
    """Return a `dtype` view from `address` to the end of the live allocation in `blocks` that contains it."""
    with _blocks_lock:
        matches = [(start, block) for start, block in blocks.items() if start <= address < start + len(block)]
    assert matches, f"address {address:#x} is not in a live allocation of the expected memory space"
    start, block = matches[0]
    assert address % np.dtype(dtype).itemsize == 0
    return block[address - start :].view(dtype)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert non_blocking
        self.ptr, self._queue, self._captured = id(self), [], None
        streams[self.ptr] = self

    def __enter__(self):
        _local.__dict__.setdefault("stack", []).append(self)
        return self

    def __exit__(self, *args):
        _local.stack.pop()

    def submit(self, function, *arrays):
        """Enqueue `function(*arrays)`. The queue keeps `arrays` alive; a captured graph does not."""
        if self._captured is None:
            self._queue.append((function, arrays))
        else:
            references = [(a.ctypes.data, a.shape, a.dtype, weakref.ref(a.base)) for a in arrays]
            self._captured.append((function, references))

    def assert_not_capturing(self):
        assert self._captured is None, "this operation is not allowed during graph capture"

    def synchronize(self):
        self.assert_not_capturing()
        queue, self._queue = self._queue, []
        if ERROR_FILE and Path(ERROR_FILE).exists():
            device_state.fatal_error = Path(ERROR_FILE).read_text()
        if device_state.fatal_error:
            raise RuntimeError(device_state.fatal_error)
        for function, arrays in queue:
            function(*arrays)

    def begin_capture(self):
        self.assert_not_capturing()
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        return graph


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes

    def launch(self, stream=None):
        device_state.launch_log.append("graph")
        for function, references in self._nodes:
            arrays = []
            for address, shape, dtype, block in references:
                assert block() is not None, "the graph uses memory that has been freed"
                arrays.append(np.ndarray(shape, dtype, block(), address - block().ctypes.data if all(shape) else 0))
            (stream or get_current_stream()).submit(function, *arrays)


def get_current_stream():
    assert getattr(_local, "stack", None), "CUDA call outside `with acquire_stream():`"
    return _local.stack[-1]


class ndarray:
    """A device array that supports views and copies, but no arithmetic."""

    def __init__(self, values):
        assert values.flags.c_contiguous
        self._values, self.shape, self.size, self.dtype = values, values.shape, values.size, values.dtype
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        assert isinstance(key, int | slice)
        return ndarray(self._values[key, ...])

    def reshape(self, *shape):
        return ndarray(self._values.reshape(*shape))

    def set(self, arr):
        """Like the driver, copy pageable memory immediately, and read pinned memory asynchronously."""
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        get_current_stream().assert_not_capturing()
        is_pinned = arr.base is not None and pinned_blocks.get(arr.base.ctypes.data) is arr.base
        get_current_stream().submit(np.copyto, self._values, arr if is_pinned else arr.copy())

    def get(self):
        get_current_stream().synchronize()
        return self._values.copy()


def empty(shape, dtype=float):
    get_current_stream().assert_not_capturing()
    if (size := np.prod(shape) * np.dtype(dtype).itemsize) > device_state.free_bytes:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    return ndarray(allocate(device_blocks, shape, dtype))


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    get_current_stream().submit(lambda values: values.fill(0), array._values)
    return array


class RawKernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, code, name, options=()):
        assert isinstance(options, tuple)
        self._kernel, self.name = HostKernel(code, name), name

    def __call__(self, grid, block, args, shared_mem=0):
        self.kernel(grid, block, args, shared_mem)

    def kernel(self, grid, block, args, shared_mem=0, enable_cooperative_groups=False):
        (block_count,), (thread_count,) = grid, block
        assert type(args) is tuple and block_count > 0 and 0 < thread_count <= 512
        assert not enable_cooperative_groups or block_count <= device_state.sm_count
        configuration = (int(block_count), thread_count, shared_mem, int(enable_cooperative_groups))
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= device_state.shared_bytes
        values = [
            _convert_argument(value, parameter_type)
            for value, parameter_type in zip(args, self._kernel.signature, strict=True)
        ]
        scalars = [None if isinstance(value, np.ndarray) else value for value in values]

        def run_kernel(*arrays):
            array_iterator = iter(arrays)
            arguments = [next(array_iterator) if value is None else value for value in scalars]
            self._kernel.run(configuration, arguments, device_state.sanitizer)

        device_state.launch_log.append(self.name)
        get_current_stream().submit(run_kernel, *(value for value in values if isinstance(value, np.ndarray)))


def _convert_argument(value, parameter_type):
    if parameter_type[0] != "*":
        assert isinstance(value, np.generic) and value.dtype == parameter_type, (
            f"{value!r} is passed as {parameter_type}"
        )
        return value
    if isinstance(value, np.uintp):
        return get_memory_view(pinned_blocks, int(value), parameter_type[1:])
    assert isinstance(value, ndarray) and value.dtype == parameter_type[1:], (
        f"{value.dtype} is passed as {parameter_type}"
    )
    return value._values


class Device:
    @property
    def attributes(self):
        return {"MultiProcessorCount": device_state.sm_count, "MaxSharedMemoryPerBlockOptin": device_state.shared_bytes}


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: device_state.launch_log.append("free_all_blocks"))


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    compiler=SimpleNamespace(CompileException=CompileException),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(getDeviceCount=lambda: 1),
)
