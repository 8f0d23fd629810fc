"""The layer operations of `formulas.forward` and `formulas.backward`, using cuBLAS and preallocated buffers."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublas

from bernoullinet.network.cuda.runtime import StreamContext, launch_kernel, upload
from bernoullinet.network.formulas import Array, LayerOperations

WORKSPACE_BYTES = 2**25  # cuBLAS's recommended size for the largest GPUs
OP_N, OP_T = 0, 1


class CublasOperations(LayerOperations):
    """cuBLAS layer operations. Nothing is allocated after `__init__`, so a pass can be captured as a CUDA graph.

    cuBLAS is column-major, so the formulas' [n x N] matrix is stored as a C-ordered [N x n] array, and cuBLAS reads the
    C-ordered W [n_out x n_in] as its transpose.
    """

    def __init__(self, dims: Sequence[int], row_count: int, dtype: np.dtype[Any], *, training: bool) -> None:
        self._dtype, self._gemm = dtype, cublas.sgemm if dtype == np.float32 else cublas.dgemm
        self.H = [cupy.empty((row_count, n), dtype) for n in dims]
        self._deltas = [
            cupy.empty((row_count if training and layer else 0, n), dtype) for layer, n in enumerate(dims[:-1])
        ]
        self._ones = upload(np.ones((row_count if training else 0, 1), dtype))
        self._workspace = cupy.empty(WORKSPACE_BYTES, np.uint8)
        self._scalars = np.array([0, 1], dtype)
        self.accumulate = False  # whether to add to dW and db instead of overwriting them

    def bind_context(self, context: StreamContext) -> None:
        """Use `context`'s handle with this object's workspace: a graph stores its address and replays on any stream."""
        self._handle = context.cublas_handle
        cublas.set_workspace(self._handle, self._workspace.data.ptr, WORKSPACE_BYTES)

    def compute_activations(self, layer: int, W: Array, b: Array, H: Array) -> Array:
        Z = self.compute_logits(layer, W, b, H)
        launch_kernel("apply_bias_relu", self._dtype, Z.size, Z, b, *Z.shape)
        return Z

    def compute_logits(self, layer: int, W: Array, b: Array, H: Array) -> Array:
        """Return W H without the bias, which the next kernel adds."""
        return self._multiply(W, OP_T, H, OP_N, self.H[layer + 1][: len(H)])

    def compute_gradients(self, delta: Array, H: Array, dW: Array, db: Array) -> None:
        self._multiply(H, OP_N, delta, OP_T, dW, self.accumulate)
        self._multiply(self._ones[: len(H)], OP_N, delta, OP_T, db, self.accumulate)

    def propagate_delta(self, layer: int, W: Array, delta: Array, H: Array) -> Array:
        input_delta = self._multiply(W, OP_N, delta, OP_N, self._deltas[layer][: len(H)])
        launch_kernel("apply_relu_gradient", self._dtype, H.size, input_delta, H, H.size)
        return input_delta

    def _multiply(self, A: Array, op_a: int, B: Array, op_b: int, C: Array, accumulate: bool = False) -> Array:
        """Set C = op_a(A) op_b(B) in column-major order, in which each C-ordered array is read as its transpose."""
        (n, m), k = C.shape, A.shape[1 if op_a == OP_T else 0]
        zero = self._scalars.ctypes.data
        one = zero + self._dtype.itemsize
        a, b, c = ((matrix.data.ptr, matrix.shape[1]) for matrix in (A, B, C))
        self._gemm(self._handle, op_a, op_b, m, n, k, one, *a, *b, one if accumulate else zero, *c)
        return C
