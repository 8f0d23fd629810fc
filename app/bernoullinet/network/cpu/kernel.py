"""The fused CPU kernels, which run whole epochs or whole predictions in one call without the GIL.

Layer sizes are runtime data (see `layout`), so one compiled kernel serves every network. Several threads can share
one call's work through `counters` (see `work_queue`).
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bernoullinet.jit.compiler import compile_kernel, make_array_type
from bernoullinet.network.cpu import lookup, passes
from bernoullinet.network.cpu.layout import BIASES, BLOCK_ROWS, DELTA, FIELD_COUNT, PADDED, STRIDE, WIDTH, H
from bernoullinet.network.cpu.passes import ADAM, EVALUATE
from bernoullinet.network.cpu.piecewise import encode_block
from bernoullinet.network.cpu.simd import PAD_WIDTH, Pointer, copy_elements, get_ptr, jit_pass
from bernoullinet.network.cpu.staging import scale_block
from bernoullinet.network.cpu.work_queue import (
    CLAIM_COUNTER,
    THREAD_COUNTER,
    claim_index,
    claim_next_task,
    wait_for_tasks,
)
from bernoullinet.network.formulas import BETA1, BETA2, EPSILON, Array

_TABLE_TYPE, _COUNTERS_TYPE = make_array_type("i8", 2), make_array_type("i8", 1, writable=True)


def _make_encoding_types(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    return make_array_type("i4", 2), make_array_type(dtype, 2)


def _make_input_types(input_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """Return the types of X, `scaling`, `runs` and `coefficients`."""
    return make_array_type(input_dtype, 2, "A"), make_array_type("f8", 2), *_make_encoding_types(dtype)


@cache
def compile_train_kernel(dtype: np.dtype[Any]) -> Callable[..., None]:
    state_type, vector_type = make_array_type(dtype, 1, writable=True), make_array_type(dtype, 1)
    data_types = (make_array_type(dtype, 2), vector_type, vector_type, make_array_type("i4", 2))
    encoding_types = 2 * _make_encoding_types(dtype)  # `PackedEncoding`, then `LookupTables`
    buffer_types = (*[state_type] * 5, make_array_type(dtype, 2, writable=True))
    network_types = (*encoding_types, _TABLE_TYPE, _TABLE_TYPE, *buffer_types)
    setting_types = (int, int, int, float, make_array_type("f8", 2), int, int)
    losses_type = make_array_type("f8", 2, writable=True)
    return compile_kernel(_train, *data_types, *network_types, *setting_types, losses_type, _COUNTERS_TYPE)


@cache
def compile_predict_kernel(input_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> Callable[..., int]:
    input_types = (*_make_input_types(input_dtype, dtype), _TABLE_TYPE, make_array_type(dtype, 1), bool)
    return compile_kernel(_predict, *input_types, make_array_type(dtype, 1, writable=True), _COUNTERS_TYPE)


@cache
def compile_scale_kernel(input_dtype: np.dtype[Any], dtype: np.dtype[Any]) -> Callable[..., int]:
    return compile_kernel(_scale, *_make_input_types(input_dtype, dtype), make_array_type(dtype, 2, writable=True))


def _train(
    X: Array,
    y: Array,
    weights: Array,
    orders: Array,
    runs: Array,
    coefficients: Array,
    segments: Array,
    bins: Array,
    table: Array,
    chunks: Array,
    theta: Array,
    gradient: Array,
    m: Array,
    v: Array,
    workspace: Array,
    positions: Array,
    mode: int,
    thread_count: int,
    batch_size: int,
    lr: float,
    penalties: Array,
    prior_steps: int,
    steps_per_epoch: int,
    losses: Array,
    counters: Array,
) -> None:
    """Run one epoch for each row of `orders` [epochs x rows], adding its loss sum to `losses` [threads x epochs].

    A batch is processed in rounds. Each thread's rows run forward and backward, then each weight chunk is updated.
    `gradient` holds zero or more buffers like `theta`, which are zero on entry and exit:

    - With one, a round is up to one block per thread, and each chunk accumulates the whole round's gradient.
    - With one for each of several threads, a round is the whole batch. Each thread accumulates its own rows'
      gradient, so only the gradients move between cores, and each chunk sums the buffers.
    - With none, for unpenalised SGD with single-round batches, the gradient is added straight to `theta`.

    Empty `weights` means all ones. `penalties` is [2 x layers]: L1, then L2.
    The first layer's inputs in `segments` use `lookup`, and `runs` and `coefficients` encode those before them.
    """
    layers, depth = get_ptr(table, 0), len(table) - 1
    epoch_count, epoch_rows = orders.shape
    W, workspace_ptr = get_ptr(theta, 0), get_ptr(workspace, 0)
    in_place, has_thread_gradients = len(gradient) == 0, len(gradient) > len(theta)
    G = W if in_place else get_ptr(gradient, 0)
    chunk_count = 0 if mode == EVALUATE else len(chunks)
    dense_count, lookup_state = lookup.count_dense_inputs(layers, segments), (segments, bins, positions)
    task_index = claim_index(counters, CLAIM_COUNTER)
    own_first_row = claim_index(counters, THREAD_COUNTER) * BLOCK_ROWS  # workspace rows that stay in this core's cache
    while task_index < chunk_count:  # the workspace may hold another network's transposed weights
        layer_index, chunk = _get_chunk(chunks, task_index)
        passes.transpose_weights(get_ptr(layers, layer_index * FIELD_COUNT), chunk, W, workspace_ptr)
        task_index = claim_next_task(counters, task_index)
    prior_tasks = chunk_count  # the number of tasks in all previous phases
    for epoch in range(epoch_count):
        step = prior_steps + epoch * steps_per_epoch
        position = batch_end = 0
        scale, rate, epsilon = 0.0, lr, 0.0
        while position < epoch_rows:
            if position == batch_end:
                step, batch_end = step + 1, min(position + batch_size, epoch_rows)
                scale = (-lr if in_place else 1.0) / (batch_end - position)
                if mode == ADAM:
                    v_correction = math.sqrt(1 - BETA2 ** float(step))
                    rate, epsilon = lr * v_correction / (1 - BETA1 ** float(step)), EPSILON * v_correction
            round_rows = batch_end - position
            if not has_thread_gradients:
                round_rows = min(thread_count * BLOCK_ROWS, round_rows)
            rows_per_thread = round_rows if thread_count == 1 else -(-round_rows // thread_count)
            while task_index < prior_tasks + thread_count:  # phase 1: forward and backward pass of each thread's rows
                wait_for_tasks(counters, prior_tasks)
                thread = task_index - prior_tasks
                first_row = own_first_row if has_thread_gradients else thread * rows_per_thread
                inputs = passes.get_row_ptr(workspace_ptr, layers, H, first_row)
                z = get_ptr(workspace_ptr, layers[depth * FIELD_COUNT + DELTA] + first_row)
                first = position + thread * rows_per_thread
                stop = min(first + rows_per_thread, position + round_rows)
                for start in range(first, stop, BLOCK_ROWS):
                    row_count, order = min(BLOCK_ROWS, stop - start), get_ptr(orders, epoch * epoch_rows + start)
                    passes.gather_rows(X, order, epoch_rows - start, row_count, inputs, layers[STRIDE])
                    if len(segments):
                        lookup.forward(layers, lookup_state, W, workspace_ptr, first_row, row_count)
                    encode_block(inputs, layers[STRIDE], row_count, runs, coefficients)
                    passes.forward(layers, depth, W, workspace_ptr, first_row, row_count, dense_count, z)
                    loss_sum = get_ptr(losses, thread * epoch_count + epoch)
                    passes.compute_output_delta(z, order, row_count, y, weights, scale, loss_sum)
                    passes.backward(layers, depth if chunk_count else 0, W, workspace_ptr, first_row, row_count)
                    for index in range(chunk_count if has_thread_gradients else 0):
                        thread_G, chunk_spec = get_ptr(G, thread * len(theta)), _get_chunk(chunks, index)
                        _add_gradient(layers, chunk_spec, lookup_state, thread_G, workspace_ptr, first_row, row_count)
                task_index = claim_next_task(counters, task_index)
            prior_tasks += thread_count
            position += round_rows
            while task_index < prior_tasks + chunk_count:  # phase 2: gradient and update of each weight chunk
                wait_for_tasks(counters, prior_tasks)
                layer_index, chunk = chunk_spec = _get_chunk(chunks, task_index - prior_tasks)
                layer = get_ptr(layers, layer_index * FIELD_COUNT)
                if not has_thread_gradients:
                    _add_gradient(layers, chunk_spec, lookup_state, G, workspace_ptr, np.int64(0), round_rows)
                if position == batch_end:
                    if not in_place:
                        l1, l2 = get_ptr(penalties, 0)[layer_index], get_ptr(penalties, depth)[layer_index]
                        _update_chunk(layer, chunk, (theta, gradient, m, v), mode, l1, l2, rate, epsilon)
                    passes.transpose_weights(layer, chunk, W, workspace_ptr)
                task_index = claim_next_task(counters, task_index)
            prior_tasks += chunk_count
    wait_for_tasks(counters, prior_tasks)


@jit_pass
def _get_chunk(chunks: Array, index: int) -> tuple[int, Any]:
    """Return a layer's index and a chunk of its weights from `Layout.weight_chunks`."""
    row = get_ptr(chunks, 5 * index)
    return row[0], (row[1], row[2], row[3], row[4])


@jit_pass
def _add_gradient(
    layers: Pointer, chunk_spec: Any, lookup_state: Any, G: Pointer, workspace: Pointer, first_row: int, row_count: int
) -> None:
    """Add the gradient of `row_count` workspace rows to G, for a result of `_get_chunk`."""
    layer_index, chunk = chunk_spec
    layer = get_ptr(layers, layer_index * FIELD_COUNT)
    dense_count = layer[WIDTH] if layer_index else lookup.count_dense_inputs(layer, lookup_state[0])
    passes.add_gradient(layer, chunk, dense_count, G, workspace, first_row, row_count)
    if dense_count < layer[WIDTH]:
        lookup.add_gradient(layer, lookup_state, chunk, G, workspace, first_row, row_count)


@jit_pass
def _update_chunk(
    layer: Pointer, chunk: Any, state: Any, mode: int, l1: float, l2: float, rate: float, epsilon: float
) -> None:
    """Apply the optimizer step to each panel of `chunk`, then to its biases if it ends at the last row."""
    (top, bottom, left, right), to_dtype = chunk, state[0].dtype.type
    is_output = layer[FIELD_COUNT + PADDED] == 1
    for column in range(left, right + PAD_WIDTH * (bottom == layer[WIDTH]), PAD_WIDTH):
        start = passes.get_weight_offset(layer, top, column)
        count = layer[PADDED] if is_output else (bottom - top) * PAD_WIDTH
        if column >= right:
            start, count, l1, l2 = layer[BIASES] + left, max(right - left, PAD_WIDTH), 0.0, 0.0
        passes.sum_thread_gradients(state[1], len(state[0]), start, count)
        if mode == ADAM:
            passes.apply_adam_step(state, start, count, to_dtype(l1), to_dtype(l2), to_dtype(rate), to_dtype(epsilon))
        else:
            passes.apply_sgd_step(state, start, count, to_dtype(l1), to_dtype(l2), to_dtype(rate))


@jit_pass
def _align_and_clear(memory: Array, count: int) -> Pointer:
    """Return a pointer to the first cache line boundary in `memory`, and zero `count` elements from there."""
    start = get_ptr(memory, -np.int64(memory.ctypes.data) % 64 // memory.itemsize)
    for k in range(count):
        start[k] = 0
    return start


def _scale(X: Array, scaling: Array, runs: Array, coefficients: Array, out: Array) -> int:
    """Write the first layer's inputs for X [N x features], of any strides, to `out`. Return the non-finite count."""
    width, stride = out.shape[1], coefficients.shape[1]
    memory = np.empty(BLOCK_ROWS * stride + PAD_WIDTH, out.dtype)
    padded_block, nonfinite_count = _align_and_clear(memory, min(BLOCK_ROWS, len(X)) * stride), 0
    for start in range(0, len(X), BLOCK_ROWS):
        row_count, block = min(BLOCK_ROWS, len(X) - start), get_ptr(out, start * width)
        scale_block(X, start, row_count, scaling, padded_block if stride else block, stride or width, stride > 0)
        encode_block(padded_block, stride, row_count, runs, coefficients)
        for i in range(row_count if stride else 0):
            copy_elements(get_ptr(block, i * width), get_ptr(padded_block, i * stride), width)
        for k in range(row_count * width):
            nonfinite_count += not abs(block[k]) < np.inf
    memory[0] = 0  # keeps `memory` alive while pointers into it are in use
    return nonfinite_count


def _predict(
    X: Array,
    scaling: Array,
    runs: Array,
    coefficients: Array,
    table: Array,
    theta: Array,
    probabilities: bool,
    out: Array,
    counters: Array,
) -> int:
    """Write each row's logit or probability to `out`, or NaN if the row overflows. Return the NaN count."""
    layers, depth, block_count = get_ptr(table, 0), len(table) - 1, -(-len(X) // BLOCK_ROWS)
    memory = np.empty(layers[depth * FIELD_COUNT + H] + PAD_WIDTH, theta.dtype)
    workspace_ptr = _align_and_clear(memory, min(BLOCK_ROWS, len(X)) * layers[STRIDE])
    task_index = claim_index(counters, CLAIM_COUNTER)
    while task_index < block_count:
        start = task_index * BLOCK_ROWS
        row_count, z = min(BLOCK_ROWS, len(X) - start), get_ptr(out, start)
        scale_block(X, start, row_count, scaling, workspace_ptr, layers[STRIDE], coefficients.shape[1] > 0)
        encode_block(workspace_ptr, layers[STRIDE], row_count, runs, coefficients)
        passes.forward(layers, depth, get_ptr(theta, 0), workspace_ptr, np.int64(0), row_count, layers[WIDTH], z)
        for i in range(row_count):
            logit = np.float64(z[i])
            e = passes.approximate_exp_neg(110.0 if abs(logit) > 110 else abs(logit))  # float32 underflows at e^-104
            output = (1.0 if logit >= 0 else e) / (1 + e) if probabilities else logit
            z[i] = output if abs(logit) < np.inf else np.nan
        task_index = claim_next_task(counters, task_index)
    memory[0] = 0  # keeps `memory` alive while pointers into it are in use
    wait_for_tasks(counters, block_count)
    outputs, nan_count = get_ptr(out, 0), 0
    for i in range(len(X)):
        nan_count += outputs[i] != outputs[i]
    return nan_count
