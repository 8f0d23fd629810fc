"""The forward, backward and update passes of the CPU kernels. Here one example is one row.

`table` points to a `Layout.table`, `layer` to one of its rows, and `workspace` to the memory that it describes.
`chunk` is (first row, end row, first column, end column) of a layer's weights.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from bernoullinet.jit.compiler import EXACT_MATH
from bernoullinet.network.cpu import sparse
from bernoullinet.network.cpu.layout import (
    BIASES,
    BLOCK_ROWS,
    DELTA,
    FIELD_COUNT,
    PADDED,
    STRIDE,
    TRANSPOSED,
    WEIGHTS,
    WIDTH,
    H,
)
from bernoullinet.network.cpu.matmul import LINEAR, RELU, RELU_GRADIENT, multiply_add, multiply_vector
from bernoullinet.network.cpu.simd import (
    PAD_WIDTH,
    IRValue,
    Pointer,
    SimdBuilder,
    allocate_scratch,
    get_ptr,
    jit_pass,
    simd_intrinsic,
    transpose_square,
)
from bernoullinet.network.formulas import BETA1, BETA2, Array

EVALUATE, SGD, ADAM = range(3)
PREFETCH_VALUES, MAX_PREFETCH_ROWS = 2048, 32  # how far ahead the rows of X are prefetched
FACTORIAL_9 = math.factorial(9)
FLUSH_THRESHOLD = 1e-30  # keeps Adam's moments from becoming subnormal, for which arithmetic is 100 times slower


@partial(jit_pass, fastmath=EXACT_MATH)
def _multiply_add(C: Any, addend: Any, A: Any, B: Any, shape: Any, epilogue: int) -> None:
    """Call `multiply_add`. Pass constants as `np.int64`, or Numba compiles a specialisation for each literal."""
    multiply_add(C, addend, A, B, shape, epilogue)


@jit_pass
def _view_rows(pointer: Pointer, stride: int) -> Any:
    """Return a row-major operand of `multiply_add`."""
    return pointer, stride, np.int64(PAD_WIDTH)


@jit_pass
def _view_panels(pointer: Pointer, panel_rows: int) -> Any:
    """Return a panel-major operand of `multiply_add`."""
    return pointer, np.int64(PAD_WIDTH), panel_rows * PAD_WIDTH


@jit_pass
def get_weight_offset(layer: Pointer, row: int, column: int) -> int:
    """Return the offset of a weight in `theta`. `column` is the first of a panel."""
    return layer[WEIGHTS] + column * layer[STRIDE] + row * PAD_WIDTH


@jit_pass
def get_row_ptr(workspace: Pointer, layer: Pointer, field: int, row: int) -> Pointer:
    """Return a pointer to `row` of a layer's activations or deltas. `field` is `H` or `DELTA`."""
    return get_ptr(workspace, layer[field] + row * layer[STRIDE])


@jit_pass
def gather_rows(X: Array, order: Pointer, order_length: int, row_count: int, out: Pointer, stride: int) -> None:
    """Copy the rows of X at the first `row_count` indices in `order` to `out`, and prefetch those that follow."""
    width = X.shape[1]
    distance = min(PREFETCH_VALUES // width + 1, MAX_PREFETCH_ROWS)
    for i in range(row_count):
        later_row = get_ptr(X, order[min(i + distance, order_length - 1)] * width)
        _copy_row(get_ptr(out, i * stride), get_ptr(X, order[i] * width), width, later_row)


@simd_intrinsic
def _copy_row(simd: SimdBuilder, out: IRValue, source: IRValue, width: IRValue, later_row: IRValue) -> None:
    """Like `copy_elements`, and prefetch `later_row` at the same pace, which keeps the memory bus busy."""
    for k, lanes in simd.emit_lane_loops(width):
        simd.store(simd.load(simd.get_ptr(source, k), lanes), simd.get_ptr(out, k))
        if lanes > 1:
            simd.prefetch(simd.get_ptr(later_row, k))
    simd.prefetch(simd.get_ptr(later_row, width, 1, -1))


@jit_pass
def forward(
    table: Pointer,
    depth: int,
    theta: Pointer,
    workspace: Pointer,
    first_row: int,
    row_count: int,
    dense_count: int,
    z: Pointer,
) -> None:
    """Pass `row_count` workspace rows from `first_row` through all `depth` layers, and write their logits to z.

    If the first layer has more than `dense_count` inputs, its output already holds the others' terms and the biases.
    """
    layer, n_in = table, dense_count
    for index in range(depth - 1):
        next_layer = get_ptr(layer, FIELD_COUNT)
        H_in = (get_row_ptr(workspace, layer, H, first_row), layer[STRIDE], np.int64(1))
        H_out = _view_rows(get_row_ptr(workspace, next_layer, H, first_row), next_layer[STRIDE])
        W = _view_panels(get_ptr(theta, layer[WEIGHTS]), layer[STRIDE])
        addend = H_out if n_in < layer[WIDTH] else _view_rows(get_ptr(theta, layer[BIASES]), np.int64(0))
        shape = (row_count, next_layer[WIDTH], n_in)
        if index and sparse.is_faster(H_in, row_count, n_in, shape[1]):
            sparse.multiply_add(H_out, addend, H_in, W, shape, np.int64(RELU))
        else:
            _multiply_add(H_out, addend, H_in, W, shape, np.int64(RELU))
        layer, n_in = next_layer, next_layer[WIDTH]
    H_last, w = get_row_ptr(workspace, layer, H, first_row), get_ptr(theta, layer[WEIGHTS])
    products, bias = allocate_scratch(z, BLOCK_ROWS), theta[layer[BIASES]]
    multiply_vector(products, (H_last, layer[STRIDE]), w, row_count, layer[WIDTH])
    for i in range(row_count):
        z[i] = products[i] + bias


@jit_pass
def approximate_exp_neg(a: float) -> float:
    """Return exp(-a) to 12 digits for a <= 40, and to 8 for a <= 110. Unlike libm's `exp`, it vectorises."""
    x, e, coefficient = a * (-1 / 256), 1 / FACTORIAL_9, 1 / FACTORIAL_9
    for degree in range(9, 0, -1):  # the Taylor series, by Horner's rule
        coefficient *= degree
        e = e * x + coefficient
    for _ in range(8):
        e *= e
    return e


@jit_pass
def compute_output_delta(
    z: Pointer, order: Pointer, row_count: int, y: Array, weights: Array, scale: float, losses: Pointer
) -> None:
    """Replace the logits z with scale * weight * (p_hat - y), and add their weighted loss sum to `losses[0]`."""
    logit, label = allocate_scratch(losses, BLOCK_ROWS), allocate_scratch(losses, BLOCK_ROWS)
    weight, odds = allocate_scratch(losses, BLOCK_ROWS), allocate_scratch(losses, BLOCK_ROWS)
    for i in range(row_count):
        logit[i] = z[i]
        label[i] = get_ptr(y, 0)[order[i]]
        weight[i] = get_ptr(weights, 0)[order[i]] if len(weights) else 1.0
    for i in range(row_count):
        odds[i] = e = approximate_exp_neg(40.0 if abs(logit[i]) > 40 else abs(logit[i]))
        z[i] = scale * weight[i] * ((1.0 if logit[i] >= 0 else e) / (1 + e) - label[i])
    loss, likelihood = 0.0, 1.0
    for i in range(row_count):
        loss += weight[i] * (max(logit[i], 0.0) - label[i] * logit[i])
        if weight[i] == 1:
            likelihood *= 1 + odds[i]  # a product needs only one logarithm per block
        else:
            loss += weight[i] * math.log1p(odds[i])
    losses[0] += loss + math.log(likelihood)


@jit_pass
def backward(table: Pointer, depth: int, theta: Pointer, workspace: Pointer, first_row: int, row_count: int) -> None:
    """Backpropagate the deltas of `row_count` rows from the output to the first hidden layer."""
    for index in range(depth - 1, 0, -1):
        layer, next_layer = get_ptr(table, index * FIELD_COUNT), get_ptr(table, (index + 1) * FIELD_COUNT)
        if next_layer[PADDED] == 1:
            W_T = _view_rows(get_ptr(theta, layer[WEIGHTS]), np.int64(PAD_WIDTH))
        else:
            W_T = _view_panels(get_ptr(workspace, layer[TRANSPOSED]), next_layer[STRIDE])
        H_in = _view_rows(get_row_ptr(workspace, layer, H, first_row), layer[STRIDE])
        delta_in = _view_rows(get_row_ptr(workspace, layer, DELTA, first_row), layer[STRIDE])
        delta = (get_row_ptr(workspace, next_layer, DELTA, first_row), next_layer[STRIDE], np.int64(1))
        shape = (row_count, layer[WIDTH], next_layer[WIDTH])
        if sparse.is_faster(delta, row_count, shape[2], shape[1]):
            sparse.multiply_add(delta_in, H_in, delta, W_T, shape, np.int64(RELU_GRADIENT))
        else:
            _multiply_add(delta_in, H_in, delta, W_T, shape, np.int64(RELU_GRADIENT))


@jit_pass
def add_gradient(
    layer: Pointer, chunk: Any, dense_count: int, G: Pointer, workspace: Pointer, first_row: int, row_count: int
) -> None:
    """Add the gradient of `row_count` rows to `chunk` of G, for the first `dense_count` inputs.

    A chunk that ends at the last row includes the biases of its columns.
    """
    top, bottom, left, right = chunk
    next_layer, zero, one, linear = get_ptr(layer, FIELD_COUNT), np.int64(0), np.int64(1), np.int64(LINEAR)
    H_in = get_ptr(get_row_ptr(workspace, layer, H, first_row), top)
    delta = get_ptr(get_row_ptr(workspace, next_layer, DELTA, first_row), left)
    dW_ptr, db_ptr = get_ptr(G, get_weight_offset(layer, top, left)), get_ptr(G, layer[BIASES] + left)
    if next_layer[PADDED] == 1:
        dW, shape = _view_rows(dW_ptr, zero), (one, layer[PADDED], row_count)
        _multiply_add(dW, dW, (delta, zero, one), _view_rows(H_in, layer[STRIDE]), shape, linear)
        total = delta[0]
        for i in range(1, row_count):
            total += delta[i]
        db_ptr[0] += total
        return
    dW, delta_rows = _view_panels(dW_ptr, layer[STRIDE]), _view_rows(delta, next_layer[STRIDE])
    shape = (max(min(bottom, dense_count) - top, 0), min(right, next_layer[WIDTH]) - left, row_count)  # type: ignore[arg-type]
    if sparse.is_faster(delta_rows, row_count, shape[1], shape[0]):
        sparse.add_gradient(dW, _view_rows(H_in, layer[STRIDE]), delta_rows, shape)
    else:
        _multiply_add(dW, dW, (H_in, one, layer[STRIDE]), delta_rows, shape, linear)
    if bottom == layer[WIDTH]:
        db, ones = _view_rows(db_ptr, zero), allocate_scratch(workspace, 1)
        ones[0] = 1
        _multiply_add(db, db, (ones, zero, zero), delta_rows, (one, right - left, row_count), linear)


@jit_pass
def transpose_weights(layer: Pointer, chunk: Any, theta: Pointer, workspace: Pointer) -> None:
    """Refresh `chunk` of the transposed weights, which `backward` reads between hidden layers."""
    top, bottom, left, right = chunk
    next_layer, is_first = get_ptr(layer, FIELD_COUNT), layer[WEIGHTS] == 0
    if not is_first and next_layer[PADDED] > 1:
        for row in range(top, bottom, PAD_WIDTH):
            for column in range(left, right, PAD_WIDTH):
                target = get_ptr(workspace, layer[TRANSPOSED] + row * next_layer[STRIDE] + column * PAD_WIDTH)
                transpose_square(target, PAD_WIDTH, get_ptr(theta, get_weight_offset(layer, row, column)), PAD_WIDTH)


@jit_pass
def sum_thread_gradients(gradient: Array, size: int, start: int, count: int) -> None:
    """Move `count` values of each later buffer in `gradient` into the first. Each buffer has `size` values."""
    total = get_ptr(gradient, start)
    for offset in range(size, len(gradient), size):
        term = get_ptr(total, offset)
        for k in range(count):
            total[k] += term[k]
            term[k] = 0


@jit_pass
def _compute_penalty_gradient(weight: float, l1: float, l2: float) -> float:
    return l2 * weight + (math.copysign(l1, weight) if weight != 0 else np.float32(0))  # type: ignore[return-value]


@jit_pass
def apply_sgd_step(state: Any, start: int, count: int, l1: float, l2: float, lr: float) -> None:
    """Apply a penalised SGD update to `count` weights of `state`, (theta, G, m, v), and zero their gradient."""
    theta, G = get_ptr(state[0], start), get_ptr(state[1], start)
    for k in range(count):
        theta[k] -= lr * (G[k] + _compute_penalty_gradient(theta[k], l1, l2))
        G[k] = 0


@jit_pass
def apply_adam_step(state: Any, start: int, count: int, l1: float, l2: float, rate: float, epsilon: float) -> None:
    """Like `apply_sgd_step`, for Adam. `rate` and `epsilon` include the bias corrections."""
    to_dtype = state[0].dtype.type
    theta, G = get_ptr(state[0], start), get_ptr(state[1], start)
    m, v = get_ptr(state[2], start), get_ptr(state[3], start)
    for k in range(count):
        g = G[k] + _compute_penalty_gradient(theta[k], l1, l2)
        new_m = m[k] + to_dtype(1 - BETA1) * (g - m[k])
        new_v = v[k] + to_dtype(1 - BETA2) * (g * g - v[k])
        new_theta = theta[k] - rate * new_m / (math.sqrt(new_v) + epsilon)
        theta[k] = to_dtype(0) if abs(new_theta) < to_dtype(math.sqrt(FLUSH_THRESHOLD)) else new_theta
        m[k] = to_dtype(0) if abs(new_m) < to_dtype(FLUSH_THRESHOLD) else new_m
        v[k] = to_dtype(FLUSH_THRESHOLD) if new_v < to_dtype(FLUSH_THRESHOLD) else new_v
        G[k] = 0
