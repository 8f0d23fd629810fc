"""The generated function that checks a kernel's arguments and converts its result."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from bernoullinet.jit.compiler import compile_kernel, jit_kernel, make_array_type


def add_offset(X, offset, out):
    for i in range(len(out)):
        out[i] = X[i, -1] + offset


def allocate_matrix(row_count):
    return np.zeros(2 * row_count).reshape((row_count, 2)), row_count, row_count > 1


@pytest.fixture(scope="module")
def kernel():
    return compile_kernel(add_offset, make_array_type("i8", 2, "A"), int, make_array_type("f4", 1, writable=True))


@pytest.mark.parametrize("dtype", [np.int64, np.longlong])
def test_strided_and_read_only_arrays_are_read_in_place(kernel, dtype):
    X, out = np.broadcast_to(np.arange(12, dtype=dtype).reshape(3, 4)[::-1, ::2], (3, 2)), np.empty(3, "f4")
    assert kernel(X, np.int32(1), out) is None
    assert out.tolist() == [11, 7, 3]


@pytest.mark.parametrize(
    "out",
    [
        np.zeros(2, "f8"),
        np.zeros(2, "i4"),
        np.zeros(2, np.dtype("f4").newbyteorder()),
        np.zeros((2, 1), "f4"),
        np.zeros(4, "f4")[::2],
        np.frombuffer(bytes(8), "f4"),
        [0.0, 0.0],
        None,
    ],
)
def test_array_of_another_type_raises_type_error(kernel, out):
    with pytest.raises(TypeError, match="add_offset: expected out of array"):
        kernel(np.zeros((2, 2), "i8"), 1, out)


def test_invalid_scalar_or_argument_count_raises_type_error(kernel):
    with pytest.raises(TypeError, match="expected offset of int64"):
        kernel(np.zeros((2, 2), "i8"), None, np.zeros(2, "f4"))
    with pytest.raises(TypeError, match="expected 3 arguments"):
        kernel(np.zeros((2, 2), "i8"))


def test_returned_array_owns_its_memory_until_it_is_deleted():
    allocate = jit_kernel(allocate_matrix)
    allocate(1)
    tracemalloc.start()
    matrix, *scalars = allocate(100_000)
    assert (matrix.shape, matrix.any(), scalars) == ((100_000, 2), False, [100_000, True])
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    del matrix
    remaining_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes - remaining_bytes >= 1_600_000


def run_compiled_and_cached(program, directory):
    """Return two finished processes of `program`. The first compiles its kernels, and the second loads them."""
    command = [sys.executable, "-B", "-c", program]
    return [subprocess.run(command, cwd=directory, capture_output=True, text=True) for _ in range(2)]


@pytest.mark.long
def test_cached_kernel_returns_arrays_without_numba_and_raises_its_errors(tmp_path):
    (tmp_path / "toy.py").write_text(
        "import numpy as np\nfrom bernoullinet.jit.compiler import jit_kernel\n"
        "@jit_kernel\ndef allocate(count):\n    return np.zeros(count)\n"
    )
    program = "import sys, toy; print(toy.allocate(2), 'numba' in sys.modules); toy.allocate(-1)"
    processes = run_compiled_and_cached(program, tmp_path)
    assert [process.stdout for process in processes] == ["[0. 0.] True\n", "[0. 0.] False\n"]
    assert {process.stderr.splitlines()[-1] for process in processes} == {"ValueError: negative dimensions not allowed"}


@pytest.mark.long
def test_cached_kernel_raises_type_error_without_numba(tmp_path):
    (tmp_path / "toy.py").write_text(
        "from bernoullinet.jit.compiler import compile_kernel, make_array_type\n"
        "kernel = compile_kernel(lambda values: len(values), make_array_type('f4', 1))\n"
    )
    program = "import sys, toy; print('numba' in sys.modules); toy.kernel(None)"
    processes = run_compiled_and_cached(program, tmp_path)
    assert [process.stdout for process in processes] == ["True\n", "False\n"]
    assert all("TypeError: <lambda>: expected values of" in process.stderr for process in processes)
