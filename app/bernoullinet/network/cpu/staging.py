"""The first step of CPU prediction: scales a block of input rows into the kernel's workspace."""

from functools import partial

import numpy as np
from llvmlite import ir

from bernoullinet.jit.compiler import EXACT_MATH
from bernoullinet.network.cpu.layout import BLOCK_ROWS
from bernoullinet.network.cpu.simd import (
    PAD_WIDTH,
    IRValue,
    Pointer,
    SimdBuilder,
    allocate_scratch,
    copy_elements,
    get_ptr,
    jit_pass,
    prefetch,
    simd_intrinsic,
    transpose_square,
)
from bernoullinet.network.formulas import Array
from bernoullinet.network.piecewise import FLOAT32_MAX

TILE_SIZE = PAD_WIDTH * BLOCK_ROWS


@partial(jit_pass, fastmath=EXACT_MATH)
def scale_block(
    X: Array, start: int, row_count: int, scaling: Array, out: Pointer, stride: int, for_encoding: bool
) -> None:
    """Write (X - mean) * factor for up to `BLOCK_ROWS` rows of any strides. `scaling` is [2 x features]."""
    feature_count = X.shape[1]
    row_stride, column_stride = X.strides[0] // X.itemsize, X.strides[1] // X.itemsize
    first_row = get_ptr(X, start * row_stride)
    tile, transposed_tile = allocate_scratch(first_row, TILE_SIZE), allocate_scratch(first_row, TILE_SIZE)
    tile_width = feature_count if column_stride == 1 else PAD_WIDTH
    for first_column in range(0, feature_count, tile_width):
        column_count = min(tile_width, feature_count - first_column)
        source, source_stride = first_row, row_stride
        if column_stride != 1:  # column-major input, as from `BernoulliNet`: read columns, transpose in registers
            columns = get_ptr(first_row, first_column * column_stride)
            _read_columns(tile, columns, row_count, column_count, row_stride, column_stride)
            for i in range(0, row_count, PAD_WIDTH):
                transpose_square(get_ptr(transposed_tile, i * PAD_WIDTH), PAD_WIDTH, get_ptr(tile, i), BLOCK_ROWS)
            source, source_stride = transposed_tile, PAD_WIDTH
        mean, factor = get_ptr(scaling, first_column), get_ptr(scaling, feature_count + first_column)
        for i in range(row_count):
            target = get_ptr(out, i * stride + first_column)
            _scale_row(target, get_ptr(source, i * source_stride), mean, factor, column_count, for_encoding)


@jit_pass
def _read_columns(
    tile: Pointer, source: Pointer, row_count: int, column_count: int, row_stride: int, column_stride: int
) -> None:
    """Copy `column_count` columns into `tile` [PAD_WIDTH x BLOCK_ROWS], and prefetch the next tile's columns."""
    for k in range(column_count):
        column, target = get_ptr(source, k * column_stride), get_ptr(tile, k * BLOCK_ROWS)
        if row_stride == 1:
            copy_elements(target, column, row_count)
            for i in range(0, BLOCK_ROWS + 1, PAD_WIDTH // 2):
                prefetch(get_ptr(column, PAD_WIDTH * column_stride + i))
        else:
            for i in range(row_count):
                copy_elements(get_ptr(target, i), get_ptr(column, i * row_stride), np.int64(1))


@simd_intrinsic
def _scale_row(
    simd: SimdBuilder, out: IRValue, source: IRValue, mean: IRValue, factor: IRValue, n: IRValue, for_encoding: IRValue
) -> None:
    """Set out[k] = (source[k] - mean[k]) * factor[k] for k < n, computing in float64.

    An infinite result becomes NaN, because ReLU can mask an infinity but propagates NaN. With `for_encoding`, NaN means
    a missing value and the encoding reports infinities, so finite inputs are clipped and non-finite ones pass through.
    """
    builder = simd.builder
    for k, lanes in simd.emit_lane_loops(n):
        f64_type, out_type = ir.VectorType(ir.DoubleType(), lanes), ir.VectorType(simd.element_type, lanes)
        raw_value, offset, multiplier = (
            builder.fpext(simd.load(simd.get_ptr(pointer, k), lanes), f64_type) for pointer in (source, mean, factor)
        )
        value = builder.fptrunc(builder.fmul(builder.fsub(raw_value, offset), multiplier), out_type)
        with builder.if_else(for_encoding) as (then, otherwise):
            with then:
                is_finite = builder.fcmp_ordered("==", builder.fsub(raw_value, raw_value), f64_type(None))
                clipped_value = simd.clip(value, out_type([-FLOAT32_MAX] * lanes), out_type([FLOAT32_MAX] * lanes))
                simd.store(builder.select(is_finite, clipped_value, value), simd.get_ptr(out, k))
            with otherwise:
                simd.store(builder.fadd(value, builder.fmul(value, out_type(None))), simd.get_ptr(out, k))
