"""Caches compiled kernels on disk, and links them into the process with llvmlite alone."""

import builtins
import ctypes
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple

METHOD_SYMBOL = "kernel_method"  # the PyMethodDef in each object file
COMPILER_VARIABLES = ("NUMBA_ENABLE_AVX", "NUMBA_OPT", "NUMBA_BOUNDSCHECK")  # in addition to the target CPU's

_IMPORT_PATTERN = re.compile(rb"\nfrom ([\w.]+) import (\([^)]*|.*)")


class MachineCode(NamedTuple):
    object_file: bytes
    constants: list[Any]  # the Python objects that it reads


class CacheEntry:
    """The cache file of one function and signature. Its checksum covers the sources, so a stale file is a miss."""

    def __init__(self, function: Callable[..., Any], signature: str) -> None:
        key = f"{function.__code__.co_filename} {function.__qualname__} {signature} {_describe_target()}"
        name = f"{function.__name__}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"
        self._paths = [directory / name for directory in _list_cache_directories(function)]
        self._key = (key + _hash_sources(function.__module__) + _hash_compiler()).encode()

    def read(self) -> MachineCode | None:
        for path in self._paths:
            with suppress(OSError):
                checksum, _, payload = path.read_bytes().partition(b"\n")
                if checksum == self._compute_checksum(payload):
                    return pickle.loads(payload)
        return None

    def write(self, code: MachineCode) -> None:
        """Write to the first writable directory. If there is none, the next process compiles again."""
        payload = pickle.dumps(code)
        for path in self._paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self._compute_checksum(payload) + b"\n" + payload)
                return

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._key + payload).hexdigest().encode()


def get_cache_file_path(function: Callable[..., Any]) -> Path:
    """Return a path in the kernel cache for `function`'s result. The file name includes a hash of its sources."""
    name = f"{function.__name__}.{_hash_sources(function.__module__)[:16]}"
    directories = _list_cache_directories(function)
    for directory in directories:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
        if any(directory.glob(f"{name}*")) or os.access(directory, os.W_OK):
            return directory / name
    return directories[0] / name


@cache
def get_cpu_features() -> str:
    """Return the LLVM features that kernels are compiled for, such as "+avx2,-avx512f"."""
    from llvmlite import binding

    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    with suppress(RuntimeError):  # LLVM cannot detect them on every platform
        return binding.get_host_cpu_features().flatten()
    return ""


def load_function(code: MachineCode) -> Callable[..., Any]:
    """Link `code` in an engine of its own, since symbol names are unique only within one object file."""
    from llvmlite import binding

    _initialize_linker()
    target_machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    method_address = engine.get_global_value_address(METHOD_SYMBOL)
    engine.detach()  # never unloaded, because a daemon thread may run the kernel while the interpreter exits
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(method_address, code.constants, None)


@cache
def _initialize_linker() -> None:
    """Register the C functions and Python objects that Numba's generated code uses, under Numba's names."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    runtime = _load_numba_extension("numba.core.runtime._nrt_python")
    runtime.memsys_use_cpython_allocator()
    for name, address in runtime.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
    for name, address in _load_numba_extension("numba._helperlib").c_helpers.items():
        binding.add_symbol(f"numba_{name}", address)
    binding.add_symbol("_Py_NoneStruct", id(None))
    for name, value in vars(builtins).items():
        if isinstance(value, type) and issubclass(value, BaseException):
            binding.add_symbol(f"PyExc_{name}", id(value))  # Numba expects the class, where CPython exports a pointer


def _load_numba_extension(name: str) -> Any:
    """Load one of Numba's C extensions without running its packages' `__init__`."""
    if name in sys.modules:
        return sys.modules[name]
    spec = PathFinder.find_spec(name, [str(_find_numba_directory().joinpath(*name.split(".")[1:-1]))])
    assert spec
    module = module_from_spec(spec)
    sys.modules.pop(name, None)  # so that a later `import numba` binds it to its package
    return module


@cache
def _find_numba_directory() -> Path:
    spec = find_spec("numba")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _list_cache_directories(function: Callable[..., Any]) -> list[Path]:
    """Return NUMBA_CACHE_DIR if it is set, else the source's `__pycache__` and then the user's cache directory."""
    if directory := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(directory)]
    user_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return [Path(function.__code__.co_filename).with_name("__pycache__"), Path(user_directory, "bernoullinet")]


@cache
def _describe_target() -> str:
    from llvmlite import binding

    cpu_name = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
    options = [os.environ.get(name) for name in COMPILER_VARIABLES]
    return f"{sys.version} {binding.get_process_triple()} {cpu_name} {get_cpu_features()} {options}"


@cache
def _hash_compiler() -> str:
    """Return a hash of Numba's version, which fixes llvmlite's, and of the code generator."""
    paths = _find_numba_directory() / "_version.py", Path(__file__).with_name("codegen.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@cache
def _hash_sources(module_name: str) -> str:
    """Return the SHA-256 of a module's source and, transitively, of its top-level `from` imports in the package."""
    package = module_name.partition(".")[0]
    sources: dict[str, bytes] = {}
    pending_names = [module_name]
    while pending_names:
        name = pending_names.pop()
        if name in sources or name.partition(".")[0] != package or name not in sys.modules:
            continue
        sources[name] = Path(str(sys.modules[name].__file__)).read_bytes()
        for module, members in _IMPORT_PATTERN.findall(b"\n" + sources[name]):
            pending_names.append(module.decode())
            pending_names += [(module + b"." + member).decode() for member in re.findall(rb"\w+", members)]
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
