"""The network's formulas for NumPy and CuPy arrays: the kernels' reference, also used directly for wide networks.

One example is one column. Layer l has weights `W[l]` of shape [n_out x n_in] and biases `b[l]` of shape [n_out x 1].
NumPy dispatches operations on CuPy arrays to CuPy, so this module is device-independent. GPU training passes `forward`
and `backward` a `LayerOperations` subclass that calls cuBLAS directly.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Array = Any  # a NumPy or a CuPy array

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
ROW_OVERHEAD = 500  # the fixed cost of a row in any kernel, in multiply-adds


def count_parameters(dims: Sequence[int]) -> int:
    return sum((n_in + 1) * n_out for n_in, n_out in pairwise(dims))


def split_layers(theta: Array, dims: Sequence[int]) -> tuple[list[Array], list[Array]]:
    """Return `W` and `b` as views of the flat vector `theta`, laid out as W[0] (row-major), b[0], W[1] and so on."""
    W, b, start = [], [], 0
    for n_in, n_out in pairwise(dims):
        bias_start = start + n_out * n_in
        W.append(theta[start:bias_start].reshape(n_out, n_in))
        b.append(theta[bias_start : bias_start + n_out].reshape(n_out, 1))
        start = bias_start + n_out
    return W, b


def flatten_layers(W: Sequence[Array], b: Sequence[Array]) -> Array:
    return np.concatenate([part.ravel() for layer in zip(W, b, strict=True) for part in layer])


def initial_weights(dims: Sequence[int], seed: int | None, dtype: Any = np.float32) -> Array:
    """Return flat He-initialised weights: W ~ N(0, 2 / n_in), b = 0. `seed=None` uses NumPy's global generator."""
    return initialize_ensemble(dims, [seed], dtype)[0]


def initialize_ensemble(dims: Sequence[int], seeds: Sequence[int | None], dtype: Any = np.float32) -> Array:
    """Return `initial_weights` for each seed, as [seeds x parameters]."""
    theta = np.zeros((len(seeds), count_parameters(dims)), dtype)
    layer_specs, start = [], 0
    for n_in, n_out in pairwise(dims):
        layer_specs.append((slice(start, start + n_out * n_in), math.sqrt(2.0 / n_in), n_out * n_in))
        start += (n_in + 1) * n_out
    for weights, seed in zip(theta, seeds, strict=True):
        normal = np.random.normal if seed is None else np.random.default_rng(seed).normal
        for weight_slice, std, weight_count in layer_specs:
            weights[weight_slice] = normal(0.0, std, weight_count)
    return theta


def encode_piecewise(
    X: Array, feature: Array, low: Array, high: Array, centre: Array, slope: Array, empty: Array
) -> Array:
    """Return the first layer's inputs [inputs x N] for scaled X [features x N], in which NaN is a missing value."""
    values = X[feature]
    clipped_values = np.minimum(np.maximum(values, low[:, None]), high[:, None])
    return np.where(np.isnan(values), empty[:, None], (clipped_values - centre[:, None]) * slope[:, None])


def sigmoid(z: Array) -> Array:
    e = np.exp(-np.abs(z))
    return np.where(z >= 0, 1, e) / (1 + e)


def apply_threshold(p_hat: Array, threshold: float = 0.5) -> Array:
    """Return uint8 1 where `p_hat` >= `threshold`, else 0. Compares in float64, so `threshold` is not rounded."""
    return (p_hat >= np.float64(threshold)).view(np.uint8)


def cross_entropy(z: Array, y: Array) -> Array:
    """Return each example's loss. It is computed from the logit `z`, so it does not saturate for large |z|."""
    return np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z)))


class LayerOperations:
    """The operations of one layer with input H. Subclasses use the index `layer` to select their buffers."""

    def compute_logits(self, layer: int, W: Array, b: Array, H: Array) -> Array:
        Z = W @ H
        Z += b
        return Z

    def compute_activations(self, layer: int, W: Array, b: Array, H: Array) -> Array:
        Z = self.compute_logits(layer, W, b, H)
        return np.maximum(Z, 0, out=Z)

    def compute_gradients(self, delta: Array, H: Array, dW: Array, db: Array) -> None:
        np.matmul(delta, H.T, out=dW)
        delta.sum(axis=1, keepdims=True, out=db)

    def propagate_delta(self, layer: int, W: Array, delta: Array, H: Array) -> Array:
        delta = W.T * delta if len(delta) == 1 else W.T @ delta
        delta *= H > 0
        return delta


_ARRAY_OPERATIONS = LayerOperations()


def forward(
    W: Sequence[Array], b: Sequence[Array], X: Array, operations: LayerOperations = _ARRAY_OPERATIONS
) -> tuple[Array, list[Array]]:
    """Return the logits [1 x N] of X [input_dim x N], and the input H [n_in x N] of every layer."""
    H_cache, last_layer = [X], len(W) - 1
    for layer in range(last_layer):
        H_cache.append(operations.compute_activations(layer, W[layer], b[layer], H_cache[layer]))
    return operations.compute_logits(last_layer, W[last_layer], b[last_layer], H_cache[last_layer]), H_cache


def backward(
    W: Sequence[Array],
    delta: Array,
    H_cache: Sequence[Array],
    dW: list[Array],
    db: list[Array],
    operations: LayerOperations = _ARRAY_OPERATIONS,
) -> None:
    """Fill `dW` and `db` from the output's delta [1 x N], which is (p_hat - y) / N."""
    for layer in reversed(range(len(W))):
        operations.compute_gradients(delta, H_cache[layer], dW[layer], db[layer])
        if layer:
            delta = operations.propagate_delta(layer, W[layer], delta, H_cache[layer])


def penalise(W: Sequence[Array], dW: Sequence[Array], l1: Sequence[float], l2: Sequence[float]) -> None:
    """Add the gradient of l1 |W| + l2 W^2 / 2 to `dW`, per layer. Biases are not penalised."""
    for W_l, dW_l, l1_l, l2_l in zip(W, dW, l1, l2, strict=True):
        if l1_l:
            dW_l += l1_l * np.sign(W_l)
        if l2_l:
            dW_l += l2_l * W_l


def sgd_step(theta: Array, gradient: Array, lr: float) -> None:
    gradient *= lr
    theta -= gradient


def update_average(average: Array, theta: Array, rate: float) -> None:
    """Update the exponential moving `average` of `theta` in place."""
    average += rate * (theta - average)


def adam_step(theta: Array, gradient: Array, m: Array, v: Array, lr: float, step: int) -> None:
    """Apply Kingma and Ba's Adam update in place. `step` counts from 1."""
    m += (1 - BETA1) * (gradient - m)
    v += (1 - BETA2) * (gradient * gradient - v)
    theta -= lr / (1 - BETA1**step) * m / (np.sqrt(v / (1 - BETA2**step)) + EPSILON)


def compute_contributions(
    W: Sequence[Array], b: Sequence[Array], X: Array, matmul: Callable[[Array, Array], Array] = np.matmul
) -> Array:
    """Return each input's contribution [inputs x N] to the logit, relative to the reference example `X[:, 0]`.

    Uses DeepLIFT's rescale rule (Shrikumar et al., 2017): backpropagation with each ReLU's derivative replaced by the
    secant slope between example and reference. An example's contributions therefore sum to its logit difference.
    """
    H, slopes = X, []
    for W_l, b_l in zip(W[:-1], b[:-1], strict=True):
        Z = matmul(W_l, H) + b_l
        H = np.maximum(Z, 0)
        Z = Z - Z[:, :1]
        slopes.append(np.divide(H - H[:, :1], Z, out=(H > 0).astype(Z.dtype), where=Z != 0))
    multiplier = W[-1].T
    for W_l, slope in zip(W[-2::-1], slopes[::-1], strict=True):
        multiplier = matmul(W_l.T, multiplier * slope)
    return multiplier * (X - X[:, :1])
