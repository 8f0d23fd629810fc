"""Emulates cuBLAS GEMM: column-major matrices with leading dimensions, and `alpha` and `beta` passed by address."""

import ctypes
from functools import partial
from types import SimpleNamespace

import numpy as np
from cupy import device_blocks, get_memory_view, streams

_handles = []


class cuBLASError(Exception):
    pass


def create():
    _handles.append(SimpleNamespace())
    return len(_handles) - 1


def set_stream(handle, stream_id):
    _handles[handle] = SimpleNamespace(stream=streams[stream_id])  # like cuBLAS, also resets the workspace


def set_workspace(handle, workspace, workspace_size_in_bytes):
    assert len(get_memory_view(device_blocks, workspace, np.uint8)) >= workspace_size_in_bytes
    _handles[handle].workspace = workspace


def _run_gemm(c_type, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    alpha, beta, size = c_type.from_address(alpha).value, c_type.from_address(beta).value, ctypes.sizeof(c_type)

    def view_matrix(memory, row_count, column_count, stride):
        assert stride >= row_count > 0 and column_count > 0
        return np.ndarray((row_count, column_count), c_type, memory, strides=(size, stride * size))

    @np.errstate(all="ignore")
    def multiply(A, B, C, _):
        A = view_matrix(A, k, m, lda).T if transa else view_matrix(A, m, k, lda)
        B = view_matrix(B, n, k, ldb).T if transb else view_matrix(B, k, n, ldb)
        C = view_matrix(C, m, n, ldc)
        C[:] = alpha * (A @ B) + (beta * C if beta else 0)

    state = _handles[handle]
    state.stream.submit(
        multiply, *(get_memory_view(device_blocks, address, c_type) for address in (a, b, c, state.workspace))
    )


sgemm, dgemm = partial(_run_gemm, ctypes.c_float), partial(_run_gemm, ctypes.c_double)
