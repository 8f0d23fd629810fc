"""Detects a usable GPU, and records fatal CUDA errors."""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, get_args

from bernoullinet.errors import DeviceError, InvalidInput, quote_value

Device = Literal["auto", "cpu", "cuda"]

_fatal_error: str | None = None


def validate_device(device: str) -> Device:
    """Like `resolve_device`, but without initialising the CUDA driver, which would be unusable after a fork."""
    if device not in get_args(Device):
        raise InvalidInput(f"device: expected auto, cpu or cuda, found {quote_value(device)}", field="device")
    return "cpu" if device == "cpu" else _select_device(_diagnose_packages(), device)


def resolve_device(device: str) -> Device:
    """Return `device`. If no GPU is usable, `auto` becomes `cpu`, and `cuda` raises DeviceError."""
    return "cpu" if validate_device(device) == "cpu" else _select_device(_fatal_error or _diagnose_gpu(), device)


def get_fatal_gpu_error() -> str | None:
    """Return the message of the error that has disabled CUDA in this process, or None."""
    return _fatal_error


def record_fatal_gpu_error(error: BaseException | str) -> None:
    global _fatal_error
    _fatal_error = f"the GPU has failed ({error}), and CUDA is unusable until the process restarts"


def _select_device(gpu_error: str | None, device: str) -> Device:
    if device == "auto":
        return "cpu" if gpu_error else "auto"
    if gpu_error:
        raise DeviceError(
            f"The device is set to cuda, but {gpu_error}. Set device to auto or cpu to run without a GPU."
        )
    return "cuda"


@cache
def _diagnose_packages() -> str | None:
    for package in ("cupy", "nvmath"):
        if find_spec(package) is None:
            return f"{package} is not installed; install the `cuda12` or `cuda13` extra"
    return None


@cache
def _diagnose_gpu() -> str | None:
    try:
        if not import_module("cupy").cuda.runtime.getDeviceCount():
            return "CuPy finds no GPU"
        import_module("bernoullinet.network.cuda.runtime")
    except OSError as error:
        return f"CuPy failed to initialise ({error}); its cache directory, CUPY_CACHE_DIR, must be writable"
    except Exception as error:  # a missing driver or a broken installation can raise any exception type
        return f"CuPy finds no usable GPU ({error})"
    return None


def release_gpu_memory() -> None:
    """Free the unused blocks of CuPy's memory pool, so that other processes can allocate them."""
    if runtime := sys.modules.get("bernoullinet.network.cuda.runtime"):
        runtime.release_memory()


def to_host(array: Any) -> Any:
    return array.get() if hasattr(array, "get") else array
