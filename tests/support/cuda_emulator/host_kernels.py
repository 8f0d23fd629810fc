"""Compiles CUDA source with g++ through shim.h, and runs its kernels on the CPU."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

SHIM_PATH = Path(__file__).with_name("shim.h")
COMPILER_COMMAND = ["g++", "-std=c++17", "-O1", "-fno-gnu-unique", "-pthread"]
SANITIZER_FLAGS = {
    "thread": ["-DPROGRAM", "-DREAL_THREADS", "-fsanitize=thread"],
    "address": ["-DPROGRAM", "-fsanitize=address,alignment,bounds", "-fno-sanitize-recover=all"],
}
LIBRARY_FLAGS = ["-shared", "-fPIC", "-Wl,-Bsymbolic"]

_build_directory = tempfile.TemporaryDirectory(prefix="host-kernels-")
_lock = threading.RLock()  # the shim stores a launch's state in global variables


class SanitizerError(AssertionError):
    pass


def _compile_source(code, flags):
    target = Path(_build_directory.name) / hashlib.sha256(repr((code, flags)).encode()).hexdigest()
    with _lock:
        if not target.exists():
            names = re.findall(r"^KERNEL (?:__launch_bounds__\(\w+\) )?(\w+)\(", code, re.MULTILINE)
            cases = "".join(f'if (!strcmp(argv[1], "{name}")) return shim::replay(BODY({name}));' for name in names)
            epilogue = "".join(f"EXPORT({name})" for name in names)
            epilogue = f"int main(int, char** argv) {{ {cases} return 2; }}" if "-DPROGRAM" in flags else epilogue
            command = [*COMPILER_COMMAND, *flags, "-include", SHIM_PATH, "-xc++", "-", "-o", target]
            result = subprocess.run(command, input=f"{code}\n{epilogue}", text=True, capture_output=True)
            assert result.returncode == 0, result.stderr
    return target


class HostKernel:
    def __init__(self, code, name):
        self._code, self._name = code, name
        library, signature_buffer = ctypes.CDLL(_compile_source(code, LIBRARY_FLAGS)), ctypes.create_string_buffer(256)
        library[f"signature_{name}"](signature_buffer)
        self.signature, self._launch = signature_buffer.value.decode().split(), library[f"launch_{name}"]
        self._launch.restype = ctypes.c_bool

    def run(self, configuration, values, sanitizer=None):
        """Run the kernel with `configuration`: its blocks, threads, shared bytes and cooperative flag.

        `values` holds a NumPy scalar per scalar parameter, and a C-ordered array per pointer.
        """
        if sanitizer:
            return self._run_sanitized([*configuration, len(values)], values, sanitizer)
        arguments = [np.array(value.ctypes.data if isinstance(value, np.ndarray) else value) for value in values]
        pointers = (ctypes.c_void_p * len(arguments))(*(argument.ctypes.data for argument in arguments))
        with _lock:
            barriers_match = self._launch(*configuration, pointers)
        assert barriers_match, f"the threads of {self._name} did not all reach the same barrier"

    def _run_sanitized(self, header, values, sanitizer):
        message = [np.int64(header).tobytes()]
        for value in values:
            size = value.nbytes if isinstance(value, np.ndarray) else -1
            message += [np.int64(size).tobytes(), value.tobytes().ljust(8 if size < 0 else 0, b"\0")]
        options = {"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0 symbolize=0", "ASAN_OPTIONS": "detect_leaks=0"}
        command = [_compile_source(self._code, SANITIZER_FLAGS[sanitizer]), self._name]
        result = subprocess.run(command, input=b"".join(message), capture_output=True, env=os.environ | options)
        if result.returncode:
            raise SanitizerError(result.stderr.decode())
        offset = 0
        for value in values:
            if isinstance(value, np.ndarray):
                output_bytes = result.stdout[offset : offset + value.nbytes]
                if output_bytes != value.tobytes():
                    value.flat = np.frombuffer(output_bytes, value.dtype)
                offset += value.nbytes
