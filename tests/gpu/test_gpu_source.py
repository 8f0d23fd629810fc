"""Compiles the CUDA source with NVRTC, and runs it under AddressSanitizer and ThreadSanitizer in the emulator."""

import ctypes
import re
from functools import partial
from importlib.metadata import PackageNotFoundError, files
from itertools import product

import numpy as np
import pytest

from bernoullinet.network.predictor import Predictor
from bernoullinet.network.trainer import Trainer
from support import skip_missing_prerequisite
from support.cuda import build_fused_engine, cupy, make_random_task, plan, requires_emulator, runtime, wide
from support.piecewise import add_random_encoding

pytestmark = pytest.mark.long

F4, F8 = np.dtype("f4"), np.dtype("f8")
SHARED_BYTES = {75: 65_536, 90: 232_448}
DIMS = (5, 9, 6, 1)

build_two_block_engine = partial(build_fused_engine, block_count=2)


def compile_with_nvrtc(source, architecture):
    """Return the cubin, compiled with the options that CuPy passes. A compiler warning fails the test."""
    try:
        wheel = {file.name: file.locate() for file in files("nvidia-cuda-nvrtc-cu12")}
    except PackageNotFoundError:
        skip_missing_prerequisite("nvidia-cuda-nvrtc-cu12 is not installed")
    ctypes.CDLL(next(path for name, path in wheel.items() if name.startswith("libnvrtc-builtins.so")))
    library, program, size = ctypes.CDLL(wheel["libnvrtc.so.12"]), ctypes.c_void_p(), ctypes.c_size_t()
    options = [option.encode() for option in (*runtime.NVRTC_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}")]
    assert library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    status = library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))

    def read_output(output_name):
        library[f"nvrtcGet{output_name}Size"](program, ctypes.byref(size))
        library[f"nvrtcGet{output_name}"](program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    assert (read_output("ProgramLog").decode().strip("\0"), status) == ("", 0)
    return read_output("CUBIN")


@pytest.mark.parametrize("architecture", SHARED_BYTES)
def test_nvrtc_compiles_every_kernel(architecture):
    shared_bytes = SHARED_BYTES[architecture]
    sources = {
        plan.plan_training((128, 64, 32, 1), F4, 32, True, shared_bytes).source: b"train",
        plan.plan_training((300, 32, 16, 1), F4, 64, True, shared_bytes, 40).source: b"train",
        plan.plan_training((128, 32, 1), F4, 64, True, shared_bytes, 128).source: b"train",
        plan.plan_training((600, 32, 16, 1), F4, 512, True, shared_bytes, 40, 32).source: b"train",
        plan.plan_prediction((300, 32, 16, 1), F4, shared_bytes, 41).source: b"predict",
        plan.plan_training((3, 1), F8, 100, False, shared_bytes).source: b"train",
        plan.plan_prediction((128, 64, 32, 1), F4, shared_bytes).source: b"predict",
        plan.build_steps_source(F4 if architecture == 75 else F8): b"shuffle_rows",
    }
    for source, name in sources.items():
        assert b".text." + name in compile_with_nvrtc(source, architecture)


def run_all_kernels(build_engine=build_fused_engine, use_encoding=True):
    """Train and predict with multi-tile batches, a partial batch, unequal members, validation and best weights."""
    task = make_random_task(DIMS, 70, "adam", epochs=1, row_count=200)
    task = add_random_encoding(task, 1) if use_encoding else task
    trainer = Trainer(task, engine=build_engine(task)).run()
    p_hat, _ = Predictor(task.dims, trainer.get_weights()[0], device="cuda", encoding=task.encoding)(task.X[:170])
    return np.concatenate([trainer.get_weights().ravel(), trainer.history.ravel(), p_hat])


@requires_emulator
@pytest.mark.parametrize(
    ("sanitizer", "build_engine"),
    [*product(("thread", "address"), (build_fused_engine, build_two_block_engine)), ("address", wide.WideEngine)],
)
def test_sanitizers_report_no_errors(sanitizer, build_engine, monkeypatch):
    expected = run_all_kernels(build_engine)
    monkeypatch.setattr(cupy.device_state, "sanitizer", sanitizer)
    np.testing.assert_allclose(run_all_kernels(build_engine), expected, atol=1e-6)


@requires_emulator
@pytest.mark.parametrize(
    ("sanitizer", "pattern", "replacement", "expected_report"),
    [
        ("thread", r"__syncthreads\(\);  // all threads read the output's delta", "//", "data race"),
        ("thread", r"barrier.wait\(\);  // every slice of the weights is updated", "//", "data race"),
        ("address", r" && position < tile.batch_end", "", "heap-buffer-overflow"),
    ],
)
def test_sanitizers_detect_an_injected_bug(sanitizer, pattern, replacement, expected_report, monkeypatch):
    compile_kernel = cupy.RawKernel

    def compile_mutated_kernel(code, name, options):
        code, match_count = re.subn(pattern, replacement, code)
        assert match_count == (name == "train")
        return compile_kernel(code, name, options)

    monkeypatch.setattr(cupy, "RawKernel", compile_mutated_kernel)
    monkeypatch.setattr(cupy.device_state, "sanitizer", sanitizer)
    with pytest.raises(AssertionError, match=expected_report):
        run_all_kernels(build_two_block_engine, use_encoding=False)
