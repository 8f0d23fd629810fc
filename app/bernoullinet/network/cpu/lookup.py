"""Trains the first layer's piecewise-linear bins by table lookup, at a cost per row that is independent of their count.

A segment is a run of encoded inputs that read one feature, over ascending disjoint intervals. For any value, the bins
before one index j are at their upper limit and those after it at their lower limit, so the value is described by its
position p = j + (the fraction of bin j below it). The segment's term of the layer's output is then
`intercepts[j] + p * slopes[j]`, where both tables are cumulative sums of the weights. In reverse, the deltas are
summed by j, and cumulative sums of those give the gradient. The result equals the matrix product's, up to rounding.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bernoullinet.network.cpu.layout import BIASES, BLOCK_ROWS, DELTA, FIELD_COUNT, PADDED, STRIDE, WIDTH, H
from bernoullinet.network.cpu.passes import get_row_ptr, get_weight_offset
from bernoullinet.network.cpu.simd import (
    PAD_WIDTH,
    IRValue,
    Pointer,
    SimdBuilder,
    add_scaled,
    allocate_scratch,
    allocate_zeros,
    copy_elements,
    get_ptr,
    jit_pass,
    simd_intrinsic,
    transpose_square,
)
from bernoullinet.network.cpu.staging import TILE_SIZE
from bernoullinet.network.formulas import Array
from bernoullinet.network.piecewise import FLOAT32_MAX, PiecewiseLinearEncoding

TABLE_COLUMNS = 2 * PAD_WIDTH  # outputs of the layer per table
ENTRY_SIZE = 2 * TABLE_COLUMNS  # a table entry holds intercepts, then slopes
TABLE_SIZE = 64 * ENTRY_SIZE
MAX_SEGMENT_BINS = TABLE_SIZE // ENTRY_SIZE - 2  # two more entries: above the last bin, and missing
MIN_MEAN_BINS = 6  # per segment; with fewer, the matrix product is faster
MAX_BIN_VALUE = 100.0  # the rounding error of a lookup is proportional to the magnitude of the bins' values

# Column indices of `LookupTables.bins`.
LOW, SPAN, INVERSE_SPAN = 0, 1, 2  # the bin's interval
BASE, RISE, EMPTY = 3, 4, 5  # its value at `LOW`, the increase over the interval, and its value for NaN
BIN_FIELD_COUNT = 6


class LookupTables(NamedTuple):
    segments: Array  # int32 [segments x 3]: feature, first input, end input; empty if lookup is not used
    bins: Array  # [inputs x BIN_FIELD_COUNT]


def build_lookup_tables(encoding: PiecewiseLinearEncoding | None, dtype: Any) -> LookupTables:
    """Return the tables for all inputs after the features themselves, or empty ones if lookup does not suit them."""
    if encoding is not None and len(encoding) > (first_bin := encoding.feature_count):
        feature, low, high = encoding.feature, encoding.low.astype(np.float64), encoding.high.astype(np.float64)
        span = high - low
        is_start = (feature[1:] != feature[:-1]) | (low[1:] < high[:-1]) | (span[:-1] == 0)
        bounds = [first_bin, *(np.flatnonzero(is_start[first_bin:]) + first_bin + 1).tolist(), len(encoding)]
        segments = [
            (feature[start], start, min(start + MAX_SEGMENT_BINS, stop))
            for first, stop in pairwise(bounds)
            for start in range(first, stop, MAX_SEGMENT_BINS)
        ]
        values = [(low - encoding.centre) * encoding.slope, span * encoding.slope, np.nan_to_num(encoding.empty)]
        inverse_span = 1 / np.where(span > 0, span, np.inf)
        bins = np.column_stack([low, span, inverse_span, *values])[first_bin:]
        is_precise = np.abs(bins[:, BASE:]).max() <= MAX_BIN_VALUE and np.abs(bins).max() <= FLOAT32_MAX
        if is_precise and len(bins) >= MIN_MEAN_BINS * len(segments):
            return LookupTables(np.array(segments, np.int32), bins.astype(dtype))
    return LookupTables(np.empty((0, 3), np.int32), np.empty((0, BIN_FIELD_COUNT), dtype))


@jit_pass
def count_dense_inputs(layer: Pointer, segments: Array) -> int:
    """Return the number of the first layer's leading inputs that are left to the matrix product."""
    return np.int64(get_ptr(segments, 0)[1]) if len(segments) else layer[WIDTH]  # type: ignore[return-value]


@jit_pass
def _get_segment(segments: Array, bins: Array, index: int) -> tuple[int, int, int, Pointer]:
    """Return a segment's feature, first input and bin count, and a pointer to its first row of `bins`."""
    first_input, segment = get_ptr(segments, 0)[1], get_ptr(segments, 3 * index)
    return segment[0], segment[1], segment[2] - segment[1], get_ptr(bins, (segment[1] - first_input) * BIN_FIELD_COUNT)


@jit_pass
def forward(layer: Pointer, state: Any, theta: Pointer, workspace: Pointer, first_row: int, row_count: int) -> None:
    """Set the first layer's output to its biases plus the bins' terms. Its input rows must not be encoded yet.

    `state` is the `LookupTables` and a buffer [segments x workspace rows], which keeps the positions for the gradient.
    """
    segments, bins, positions = state
    next_layer = get_ptr(layer, FIELD_COUNT)
    inputs, outputs = get_row_ptr(workspace, layer, H, first_row), get_row_ptr(workspace, next_layer, H, first_row)
    n_out, stride = next_layer[PADDED], next_layer[STRIDE]
    for i in range(row_count):
        copy_elements(get_ptr(outputs, i * stride), get_ptr(theta, layer[BIASES]), n_out)
    table, columns = allocate_scratch(theta, TABLE_SIZE), allocate_scratch(theta, TILE_SIZE)
    p, offsets = allocate_scratch(theta, BLOCK_ROWS), allocate_scratch(get_ptr(segments, 0), BLOCK_ROWS)
    first_feature = -1  # `columns` holds the `PAD_WIDTH` features from this one
    for index in range(len(segments)):
        feature, start, bin_count, segment_bins = _get_segment(segments, bins, index)
        if first_feature != feature - feature % PAD_WIDTH:
            first_feature = feature - feature % PAD_WIDTH
            for i in range(0, row_count, PAD_WIDTH):
                square = get_ptr(inputs, i * layer[STRIDE] + first_feature)
                transpose_square(get_ptr(columns, i), BLOCK_ROWS, square, layer[STRIDE])
        _compute_positions(p, get_ptr(columns, feature % PAD_WIDTH * BLOCK_ROWS), row_count, segment_bins, bin_count)
        copy_elements(get_ptr(positions, index * positions.shape[1] + first_row), p, row_count)
        _compute_entry_offsets(offsets, p, row_count)
        for left in range(0, n_out, TABLE_COLUMNS):
            column_count = min(TABLE_COLUMNS, n_out - left)
            for column in range(0, column_count, PAD_WIDTH):
                W = get_ptr(theta, get_weight_offset(layer, start, left + column))
                _build_table(get_ptr(table, column), W, segment_bins, bin_count)
            for i in range(row_count):
                entry, out = get_ptr(table, offsets[i]), get_ptr(outputs, i * stride + left)
                _add_entry(out, entry, p[i])
                if column_count > PAD_WIDTH:
                    _add_entry(get_ptr(out, PAD_WIDTH), get_ptr(entry, PAD_WIDTH), p[i])


@jit_pass
def _compute_entry_offsets(offsets: Pointer, positions: Pointer, row_count: int) -> None:
    for i in range(row_count):
        offsets[i] = np.int32(positions[i]) * ENTRY_SIZE


@jit_pass
def _add_entry(out: Pointer, entry: Pointer, position: float) -> None:
    add_scaled(out, out, 1, entry)
    add_scaled(out, out, position, get_ptr(entry, TABLE_COLUMNS))


@jit_pass
def _build_table(table: Pointer, W: Pointer, bins: Pointer, bin_count: int) -> None:
    """Fill one panel of `table` from a segment's weights W [bin_count x PAD_WIDTH]."""
    zeros, total, missing = allocate_zeros(table), allocate_zeros(table), allocate_zeros(table)
    for k in range(bin_count):
        add_scaled(total, total, bins[k * BIN_FIELD_COUNT + BASE], get_ptr(W, k * PAD_WIDTH))
        add_scaled(missing, missing, bins[k * BIN_FIELD_COUNT + EMPTY], get_ptr(W, k * PAD_WIDTH))
    for k in range(bin_count):
        entry = get_ptr(table, k * ENTRY_SIZE)
        slopes = get_ptr(entry, TABLE_COLUMNS)
        add_scaled(slopes, zeros, bins[k * BIN_FIELD_COUNT + RISE], get_ptr(W, k * PAD_WIDTH))
        add_scaled(entry, total, -k, slopes)
        add_scaled(total, total, 1, slopes)
    above_entry, missing_entry = get_ptr(table, bin_count * ENTRY_SIZE), get_ptr(table, (bin_count + 1) * ENTRY_SIZE)
    for k in range(PAD_WIDTH):
        above_entry[k], missing_entry[k] = total[k], missing[k]
        above_entry[TABLE_COLUMNS + k] = missing_entry[TABLE_COLUMNS + k] = 0


@jit_pass
def add_gradient(
    layer: Pointer, state: Any, chunk: Any, G: Pointer, workspace: Pointer, first_row: int, row_count: int
) -> None:
    """Add the gradient of `row_count` rows to the bins' weights in the first layer's `chunk` of G."""
    (segments, bins, positions), (top, bottom, first_column, end_column) = state, chunk
    next_layer = get_ptr(layer, FIELD_COUNT)
    deltas, stride = get_row_ptr(workspace, next_layer, DELTA, first_row), next_layer[STRIDE]
    table, offsets = allocate_scratch(G, TABLE_SIZE), allocate_scratch(get_ptr(segments, 0), BLOCK_ROWS)
    for index in range(len(segments)):
        _, start, bin_count, segment_bins = _get_segment(segments, bins, index)
        if start >= bottom or start + bin_count <= top:
            continue
        p = get_ptr(positions, index * positions.shape[1] + first_row)
        for left in range(first_column, end_column, TABLE_COLUMNS):
            column_count = min(TABLE_COLUMNS, end_column - left)
            for k in range((bin_count + 2) * ENTRY_SIZE):
                table[k] = 0
            for first in range(0, row_count, BLOCK_ROWS):
                _compute_entry_offsets(offsets, get_ptr(p, first), min(BLOCK_ROWS, row_count - first))
                for i in range(first, min(first + BLOCK_ROWS, row_count)):
                    entry, delta = get_ptr(table, offsets[i - first]), get_ptr(deltas, i * stride + left)
                    _add_delta(entry, delta, p[i])
                    if column_count > PAD_WIDTH:
                        _add_delta(get_ptr(entry, PAD_WIDTH), get_ptr(delta, PAD_WIDTH), p[i])
            for column in range(0, column_count, PAD_WIDTH):
                dW = get_ptr(G, get_weight_offset(layer, start, left + column))
                _add_table_gradient(dW, get_ptr(table, column), segment_bins, bin_count, top - start, bottom - start)


@jit_pass
def _add_delta(entry: Pointer, delta: Pointer, position: float) -> None:
    slopes = get_ptr(entry, TABLE_COLUMNS)
    add_scaled(entry, entry, 1, delta)
    add_scaled(slopes, slopes, position, delta)


@jit_pass
def _add_table_gradient(dW: Pointer, table: Pointer, bins: Pointer, bin_count: int, top: int, bottom: int) -> None:
    """Add to the rows `top` to `bottom` of dW the gradient that `table` holds for the output of `_build_table`."""
    total, above, term = allocate_zeros(table), allocate_zeros(table), allocate_zeros(table)
    for k in range(bin_count + 1):
        add_scaled(total, total, 1, get_ptr(table, k * ENTRY_SIZE))
    missing = get_ptr(table, (bin_count + 1) * ENTRY_SIZE)
    for k in range(bin_count - 1, max(top, 0) - 1, -1):
        entry = get_ptr(table, k * ENTRY_SIZE)
        add_scaled(above, above, 1, get_ptr(entry, ENTRY_SIZE))
        if k < bottom:
            row, fields = get_ptr(dW, k * PAD_WIDTH), get_ptr(bins, k * BIN_FIELD_COUNT)
            add_scaled(term, get_ptr(entry, TABLE_COLUMNS), -k, entry)
            add_scaled(term, term, 1, above)
            add_scaled(term, row, fields[RISE], term)
            add_scaled(term, term, fields[BASE], total)
            add_scaled(row, term, fields[EMPTY], missing)


@simd_intrinsic
def _compute_positions(
    simd: SimdBuilder, out: IRValue, values: IRValue, n: IRValue, bins: IRValue, bin_count: IRValue
) -> None:
    """Write the position of `n` values, rounded up to a multiple of 4 vectors. NaN's is `bin_count + 1`."""
    builder, lanes = simd.builder, 4 * simd.lanes  # four independent sums hide the latency of an addition
    missing = simd.broadcast(builder.sitofp(builder.add(bin_count, bin_count.type(1)), simd.element_type), lanes)
    with simd.emit_loop(0, n, lanes) as i:
        vector, zero = simd.load(simd.get_ptr(values, i), lanes), missing.type(None)
        total = simd.create_variable(zero)
        with simd.emit_loop(0, bin_count) as k:
            low, span, inverse_span = (
                simd.broadcast(builder.load(simd.get_ptr(bins, k, BIN_FIELD_COUNT, field)), lanes)
                for field in (LOW, SPAN, INVERSE_SPAN)
            )
            simd.accumulate(total, simd.clip(builder.fsub(vector, low), zero, span), inverse_span)
        is_missing = builder.fcmp_unordered("uno", vector, vector)
        simd.store(builder.select(is_missing, missing, builder.load(total)), simd.get_ptr(out, i))
