"""Declares kernels, and loads each from the disk cache or compiles it.

Importing Numba takes longer than most commands do, so only a cache miss imports it. A module that defines kernels
must therefore not import Numba itself: it uses the `Deferred` names below.
"""

import sys
import threading
from collections.abc import Callable, Set
from functools import cache, cached_property, partial, wraps
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bernoullinet.jit import machine_code

# Sets of LLVM fastmath flags. None assumes finite values, because an overflow must propagate to the output, where it
# is reported.
EXACT_MATH: Set[str] = frozenset()
FUSED_MATH: Set[str] = frozenset({"contract", "arcp", "nsz"})
REORDERED_MATH: Set[str] = frozenset({"contract", "reassoc"})  # lets reductions be vectorised

COMPILATION_NOTICE = "Compiling kernels for this CPU. This takes a few seconds, and the result is cached."

_load_lock = threading.RLock()


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    ndim: int
    layout: str
    writable: bool


class Deferred:
    """A proxy for a Numba module, helper or intrinsic, which `create` returns when an attribute is first read."""

    def __init__(self, create: Callable[[], Any]) -> None:
        self._create = create

    @cached_property
    def _target(self) -> Any:
        return self._create()

    @property
    def _numba_type_(self) -> Any:
        """The type that Numba gives this object where compiled code calls it."""
        return _import_codegen().resolve_type(self._target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)


types: Any = Deferred(partial(import_module, "numba.core.types"))
cgutils: Any = Deferred(partial(import_module, "numba.core.cgutils"))
leading_zeros: Any = Deferred(lambda: import_module("numba.cpython.unsafe.numbers").leading_zeros)
trailing_zeros: Any = Deferred(lambda: import_module("numba.cpython.unsafe.numbers").trailing_zeros)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Wrap `definition` as a Numba intrinsic. Its callers omit the first argument."""
    return Deferred(lambda: import_module("numba.extending").intrinsic(definition))


def jit_helper(function: Callable[..., Any], fastmath: Set[str] = EXACT_MATH, **options: Any) -> Any:
    """Wrap `function` as a helper that only kernels call. It is optimised and cached only as part of its callers."""
    return Deferred(lambda: _import_codegen().create_helper(function, fastmath, **options))


def jit_kernel(function: Callable[..., Any], fastmath: Set[str] = EXACT_MATH) -> Any:
    """Wrap `function` as a kernel that calls `compile_kernel` for each new combination of argument types."""
    get_overload = cache(partial(compile_kernel, function, fastmath=fastmath))
    return wraps(function)(lambda *arguments: get_overload(*map(_infer_type, arguments))(*arguments))


def compile_kernel(
    function: Callable[..., Any], *argument_types: Any, fastmath: Set[str] = FUSED_MATH
) -> Callable[..., Any]:
    """Return `function` as machine code that releases the GIL. An array of another type raises TypeError.

    Each of `argument_types` is from `make_array_type`, or is a scalar type such as `int`, `float` or `bool`. The kernel
    borrows its arrays, so it may return numbers, new arrays and tuples of them, but no view of an argument.
    """
    signature = tuple(item if isinstance(item, ArrayType) else np.dtype(item) for item in argument_types)
    entry = machine_code.CacheEntry(function, f"{signature} {sorted(fastmath)}")
    with _load_lock:
        if (code := entry.read()) is None:
            _print_compilation_notice()
            code = _import_codegen().compile_function(function, signature, fastmath)
            entry.write(code)
        return machine_code.load_function(code)


def make_array_type(dtype: Any, ndim: int, layout: str = "C", *, writable: bool = False) -> ArrayType:
    """Return the type of an array argument. `layout` is "C", "F", or "A" for any strides."""
    return ArrayType(np.dtype(dtype), ndim, layout, writable)


def _infer_type(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return type(value)
    flags = value.flags
    layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
    return ArrayType(value.dtype, value.ndim, layout, flags.writeable)


def _import_codegen() -> Any:
    from bernoullinet.jit import codegen

    return codegen


@cache
def _print_compilation_notice() -> None:
    """Print `COMPILATION_NOTICE` once if stderr is a terminal, overwriting any progress bar."""
    if sys.stderr and sys.stderr.isatty():
        print(f"\r{COMPILATION_NOTICE}\x1b[K", file=sys.stderr, flush=True)
