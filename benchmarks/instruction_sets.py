"""Runs a benchmark with the host's instruction set and, on an AVX-512 host, again with Numba and JAX held to AVX2."""

import argparse
import ctypes
import os
import subprocess
import sys
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
YNNPACK_AVX2_FLAGS = 0x7F  # SSE2, SSSE3, SSE4.1, AVX, F16C, AVX2 and FMA3


def run_per_instruction_set(run_benchmark, parser=None):
    """Call `run_benchmark(name)` for each instruction set that `--isa` selects. AVX2 gets a process of its own."""
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("--isa", choices=["host", "avx2", "both"], default="both")
    selection, features = parser.parse_args().isa, get_host_cpu_features()
    if not features.get("avx512f"):
        run_benchmark("AVX2" if features.get("avx2") else "host")
    elif AVX2_ENVIRONMENT.items() <= os.environ.items():
        limit_ynnpack_to_avx2()
        run_benchmark("AVX2")
    else:
        if selection != "avx2":
            run_benchmark("AVX-512")
        if selection != "host":
            subprocess.run([sys.executable, *sys.argv], env=os.environ | AVX2_ENVIRONMENT, check=True)


def limit_ynnpack_to_avx2():
    """Mask the CPU features cached by YNNPACK, which runs JAX's matrix products and ignores `--xla_cpu_max_isa`.

    It has no setting for this, so its private variable is located with `nm`. A jaxlib without it raises KeyError.
    """
    import jaxlib

    path = Path(jaxlib.__file__).with_name("libjax_common.so")
    lines = subprocess.check_output(["nm", "--defined-only", path], text=True).splitlines()
    offsets = {line.split()[-1]: int(line.split()[0], 16) for line in lines if "arch_flags" in line}
    load_address = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value  # `l_addr` of glibc's `link_map`
    ctypes.CFUNCTYPE(ctypes.c_uint64)(load_address + offsets["_ZN3ynn24get_supported_arch_flagsEv"])()
    flags = ctypes.c_uint64.from_address(load_address + offsets["_ZZN3ynn24get_supported_arch_flagsEvE5flags"])
    flags.value &= YNNPACK_AVX2_FLAGS
