"""GPU inference for a trained network, whose weights stay on the device."""

from collections.abc import Sequence

import numpy as np

from bernoullinet.jit.thread_pool import run_in_parallel
from bernoullinet.network import formulas
from bernoullinet.network.cpu import kernel
from bernoullinet.network.cpu.piecewise import pack_encoding
from bernoullinet.network.cuda.blas import CublasOperations
from bernoullinet.network.cuda.plan import plan_prediction
from bernoullinet.network.cuda.runtime import (
    StreamContext,
    acquire_stream,
    compile_fused_kernel,
    get_device,
    launch_kernel,
    upload,
    upload_encoding,
)
from bernoullinet.network.formulas import Array
from bernoullinet.network.piecewise import PiecewiseLinearEncoding, make_identity_encoding

CHUNK_BYTES = 2**22  # inputs and outputs in one stream's pinned buffer
MAX_CHUNK_ACTIVATIONS = 2**24  # per stream, for a wide network
MAX_STREAMS = 8  # used concurrently by one call
BLOCKS_PER_SM = 2


class CudaPredictor:
    """Predicts in chunks. One thread scales its chunk into pinned memory while the GPU reads another thread's."""

    def __init__(
        self, dims: Sequence[int], theta: Array, scaling: Array, encoding: PiecewiseLinearEncoding | None
    ) -> None:
        self._dims, self._dtype, self._scaling = tuple(dims), theta.dtype, scaling
        self._encoded_features = encoding.feature_count if encoding else 0
        # The host only scales. Its identity encoding clips overflows, so that NaN reaches the GPU only if missing.
        identity = make_identity_encoding(np.full(self._encoded_features, np.nan)) if encoding else None
        self._host_encoding = pack_encoding(identity, theta.dtype)
        self._chunk_rows = max(CHUNK_BYTES // (((self._encoded_features or dims[0]) + 1) * theta.itemsize), 1)
        with acquire_stream():
            self._max_blocks = BLOCKS_PER_SM * get_device().sm_count
            self._plan = plan_prediction(self._dims, theta.dtype, get_device().shared_bytes, self._encoded_features)
            self._encoding = upload_encoding(encoding, theta.dtype)
            if self._plan:
                self._kernel = compile_fused_kernel(self._plan)
                self._theta = upload(self._plan.packer.pack(theta[None]))
            else:
                self._W, self._b = formulas.split_layers(upload(theta), dims)
                self._chunk_rows = max(min(self._chunk_rows, MAX_CHUNK_ACTIVATIONS // sum(dims)), 1)

    def __call__(self, X: Array, probabilities: bool, out: Array) -> None:
        """Write each row's probability or logit to `out`, or NaN if the row is not finite or overflows."""
        step = self._chunk_rows
        if len(X) > step:
            starts = range(0, len(X), step)
            run_in_parallel(
                lambda i: self._predict_chunk(X[i : i + step], probabilities, out[i : i + step]),
                starts,
                max_threads=MAX_STREAMS,
            )
        elif len(X):
            self._predict_chunk(X, probabilities, out)

    def _predict_chunk(self, X: Array, probabilities: bool, out: Array) -> None:
        row_count, input_bytes = len(X), X.size * out.itemsize
        with acquire_stream() as context:
            memory, address = context.get_pinned_buffer(input_bytes + out.nbytes)
            features = np.ndarray(X.shape, out.dtype, memory)
            outputs = np.ndarray(row_count, out.dtype, memory, input_bytes)
            scale_kernel = kernel.compile_scale_kernel(X.dtype, out.dtype)
            nonfinite_count = scale_kernel(X, self._scaling, *self._host_encoding, features)
            output_args = (np.uintp(address + input_bytes), np.int32(row_count), np.int32(probabilities))
            if self._plan:
                block_count = min(-(-row_count // self._plan.tile_rows), self._max_blocks)
                self._kernel(block_count, np.uintp(address), self._encoding, self._theta, *output_args)
                context.stream.synchronize()
            else:
                self._predict_with_cublas(context, features, np.uintp(address), output_args)
            out[:] = outputs
            if nonfinite_count:  # the encoding itself handles missing and large finite values
                out[(np.isinf(X) if self._encoded_features else ~np.isfinite(features)).any(axis=1)] = np.nan

    def _predict_with_cublas(
        self, context: StreamContext, features: Array, address: np.uintp, output_args: tuple[object, ...]
    ) -> None:
        operations = CublasOperations(self._dims, len(features), self._dtype, training=False)
        operations.bind_context(context)
        inputs = operations.H[0]
        if self._encoded_features:
            sizes = (*inputs.shape, self._encoded_features)
            launch_kernel("encode_inputs", self._dtype, inputs.size, address, self._encoding, inputs, *sizes)
        else:
            inputs.set(features)
        z, _ = formulas.forward(self._W, self._b, inputs, operations)
        launch_kernel("write_outputs", self._dtype, len(inputs), z, self._b[-1], *output_args)
        context.stream.synchronize()
