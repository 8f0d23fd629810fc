"""Inference for a trained network on the CPU or GPU."""

import logging
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from bernoullinet.errors import DeviceError
from bernoullinet.jit.thread_pool import THREAD_COUNT, run_in_parallel
from bernoullinet.network import formulas
from bernoullinet.network.cpu import kernel
from bernoullinet.network.cpu.layout import get_layout
from bernoullinet.network.cpu.piecewise import pack_encoding
from bernoullinet.network.cpu.work_queue import NO_COUNTERS, run_on_threads
from bernoullinet.network.devices import get_fatal_gpu_error, resolve_device, validate_device
from bernoullinet.network.formulas import ROW_OVERHEAD, Array
from bernoullinet.network.piecewise import PiecewiseLinearEncoding

if TYPE_CHECKING:
    from bernoullinet.network.cuda.prediction import CudaPredictor
    from bernoullinet.network.probe import LinearCost

MAX_KERNEL_PARAMETERS = 1_000_000  # above this, packing a copy of the weights costs more than the kernel saves
MIN_THREAD_WORK = 1.2e7  # multiply-adds per thread; waking one can take 100 microseconds
MAX_CALL_WORK = 1e10  # multiply-adds per kernel call, which cannot be interrupted
SCALE_CHUNK_VALUES = 1 << 19  # values scaled per parallel task
SELF_CHECK_ROWS = 37  # a whole tile and a partial one
GPU_RETRY_SECONDS = 30  # delay before `auto` retries the GPU after a failed prediction
MAX_CHUNK_ACTIVATIONS = 1 << 23  # activations held at once by `_predict_with_formulas`


def build_scaling(feature_count: int, mean: Array | None = None, scale: Array | None = None) -> Array:
    """Return float64 [2 x features]: the offset to subtract from each feature, then its multiplier."""
    scaling = np.empty((2, feature_count))
    scaling[0], scaling[1] = 0 if mean is None else mean, 1 if scale is None else 1 / scale
    return scaling


def as_float_array(X: Array) -> Array:
    """Return X as aligned, native float32 or float64, as the kernels require. Copies only to convert."""
    return X if X.dtype.char in "fd" and X.dtype.isnative and X.flags.aligned else X.astype(np.float64)


def scale_features(
    X: Array, scaling: Array, dtype: Any = np.float32, encoding: PiecewiseLinearEncoding | None = None
) -> tuple[Array, bool]:
    """Scale X [N x features] in float64 and encode it. Return C-ordered `dtype` inputs, and whether all are finite."""
    X = as_float_array(X)
    out = np.empty((len(X), len(encoding) if encoding else X.shape[1]), dtype)
    packed_encoding = pack_encoding(encoding, dtype)
    nonfinite_counts = []
    run_kernel, step = kernel.compile_scale_kernel(X.dtype, out.dtype), SCALE_CHUNK_VALUES // X.shape[1] + 1
    run_in_parallel(
        lambda i: nonfinite_counts.append(run_kernel(X[i : i + step], scaling, *packed_encoding, out[i : i + step])),
        range(0, len(X), step),
    )
    return out, not any(nonfinite_counts)


class Predictor:
    """Applies scaling, encoding, the layers and the sigmoid to X [N x features]. Thread-safe."""

    def __init__(
        self,
        dims: Sequence[int],
        theta: Array,
        scaling: Array | None = None,
        device: str = "auto",
        encoding: PiecewiseLinearEncoding | None = None,
    ) -> None:
        """`dims[0]` is the first layer's input width, after encoding. `scaling` comes from `build_scaling`."""
        self.dims, self.device, self._dtype = tuple(dims), validate_device(device), theta.dtype
        self._feature_count = encoding.feature_count if encoding else dims[0]
        self._scaling = build_scaling(self._feature_count) if scaling is None else scaling
        self._encoding = encoding
        self._theta, self._layers = theta, formulas.split_layers(theta, dims)
        self._gpu_predictor: CudaPredictor | None = None
        self._costs: tuple[LinearCost, LinearCost] | None = None  # the GPU's and the CPU's, by row
        self._gpu_retry_time = 0.0  # monotonic time before which `auto` avoids the GPU
        self._parameter_count = len(theta)
        if self._parameter_count <= MAX_KERNEL_PARAMETERS:
            layout = get_layout(self.dims)
            packed_encoding = pack_encoding(encoding, self._dtype)
            self._kernel_arguments = (self._scaling, *packed_encoding, layout.table, layout.pack(theta[None])[0])
            self._row_work = layout.size + ROW_OVERHEAD

    def warm_up(self) -> None:
        """Upload the weights to the GPU, if any. Until then, `auto` uses it only for work that amortises startup."""
        if resolve_device(self.device) != "cpu":
            self._try_gpu_prediction(np.zeros((1, self._feature_count)), True, np.empty(1, self._dtype))

    @property
    def resident_device(self) -> str:
        """`cuda` if a copy of the weights is on a working GPU, else `cpu`."""
        return "cuda" if self._gpu_predictor and not get_fatal_gpu_error() else "cpu"

    def select_device(self, row_count: int) -> str:
        """Return the device that would predict `row_count` rows. Never blocks on the GPU."""
        if self.device != "auto":
            return self.device
        if self._costs:
            use_gpu = self._costs[0].estimate_seconds(row_count) < self._costs[1].estimate_seconds(row_count)
        else:
            from bernoullinet.network import costs

            use_gpu = costs.estimate_cpu_prediction(row_count * self._parameter_count) > 2 * costs.GPU_STARTUP_SECONDS
        return "cuda" if use_gpu and monotonic() >= self._gpu_retry_time and resolve_device("auto") != "cpu" else "cpu"

    def __call__(self, X: Array, *, probabilities: bool = True) -> tuple[Array, bool]:
        """Return each row's probability or logit [N], and whether all are finite. A row that overflows is NaN."""
        if X.shape[1:] != (self._feature_count,):
            raise ValueError(f"expected X of shape [N x {self._feature_count}], found {list(X.shape)}")
        X, out = as_float_array(X), np.empty(len(X), self._dtype)
        if self.select_device(len(X)) == "cuda" and self._try_gpu_prediction(X, probabilities, out):
            return out, not np.isnan(out).any()
        return out, self._predict_on_cpu(X, probabilities, out)

    def _predict_on_cpu(self, X: Array, probabilities: bool, out: Array) -> bool:
        if self._parameter_count > MAX_KERNEL_PARAMETERS:
            return self._predict_with_formulas(X, probabilities, out)
        run_kernel, work = kernel.compile_predict_kernel(X.dtype, self._dtype), len(X) * self._row_work
        if work < 2 * MIN_THREAD_WORK:
            return not run_kernel(X, *self._kernel_arguments, probabilities, out, NO_COUNTERS)
        step, thread_count = int(MAX_CALL_WORK / self._row_work), min(THREAD_COUNT, int(work / MIN_THREAD_WORK))
        nan_count = 0
        for i in range(0, len(X), step):
            run_chunk = partial(run_kernel, X[i : i + step], *self._kernel_arguments, probabilities, out[i : i + step])
            nan_count += run_on_threads(run_chunk, thread_count)
        return not nan_count

    def _try_gpu_prediction(self, X: Array, probabilities: bool, out: Array) -> bool:
        """Predict into `out` on the GPU. On DeviceError, raise if `device` is `cuda`, else return False."""
        try:
            (self._gpu_predictor or self._load_on_gpu())(X, probabilities, out)
        except DeviceError as error:
            if self.device == "cuda":
                raise
            logging.getLogger("bernoullinet").warning("Falling back to the CPU for prediction. %s", error)
            self._gpu_retry_time = monotonic() + GPU_RETRY_SECONDS
            return False
        return True

    def _load_on_gpu(self) -> "CudaPredictor":
        """Upload the weights, check the kernel against the formulas and, for `auto`, time both devices."""
        resolve_device("cuda")
        from bernoullinet.network import probe
        from bernoullinet.network.cuda.prediction import CudaPredictor

        predict_on_gpu = CudaPredictor(self.dims, self._theta, self._scaling, self._encoding)
        offset, multiplier = self._scaling
        X = offset + np.random.default_rng(0).normal(size=(SELF_CHECK_ROWS, self._feature_count)) / multiplier
        for probabilities, quantity in ((False, "the logit"), (True, "the probability")):
            actual, expected = np.empty((2, len(X)), self._dtype)
            predict_on_gpu(X, probabilities, actual)
            self._predict_with_formulas(X, probabilities, expected)
            probe.require_match(quantity, actual, expected)
        if self.device == "auto":
            row_work = self._parameter_count + ROW_OVERHEAD + 64 * self._feature_count  # bounds the size of X too
            row_count = max(int(probe.TIMED_WORK / row_work), probe.MIN_TIMED_ROWS["cpu"])
            X = np.resize(X, (row_count, self._feature_count))
            out = np.empty(len(X), self._dtype)
            self._costs = (
                probe.measure_cost(lambda count: predict_on_gpu(X[:count], True, out[:count]), len(X)),
                probe.measure_cost(lambda count: self._predict_on_cpu(X[:count], True, out[:count]), len(X)),
            )
        self._gpu_predictor = predict_on_gpu
        return predict_on_gpu

    @np.errstate(all="ignore")
    def _predict_with_formulas(self, X: Array, probabilities: bool, out: Array) -> bool:
        chunk_rows = MAX_CHUNK_ACTIVATIONS // sum(self.dims) + 1
        for start in range(0, len(X), chunk_rows):
            H, all_finite = scale_features(X[start : start + chunk_rows], self._scaling, self._dtype, self._encoding)
            z = formulas.forward(*self._layers, H.T)[0][0]
            finite_mask = np.isfinite(z) & (all_finite or np.isfinite(H).all(axis=1))
            out[start : start + chunk_rows] = np.where(finite_mask, formulas.sigmoid(z) if probabilities else z, np.nan)
        return not np.isnan(out).any()


def warm_up_prediction() -> None:
    """Load the prediction kernel that the server uses, compiling it if it is not cached."""
    kernel.compile_predict_kernel(np.dtype("f8"), np.dtype("f4"))
