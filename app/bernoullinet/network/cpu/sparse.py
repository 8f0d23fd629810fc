"""Matrix products that skip the zeros of the left operand. ReLU zeroes about half of the activations and deltas.

Each multiply-add needs a load of its own here, so only large products are faster than with `matmul.multiply_add`,
which also describes the operands. Both add their terms in the same order, so finite results are equal bit for bit.
"""

from functools import partial
from typing import Any

import numpy as np

from bernoullinet.jit.compiler import EXACT_MATH, cgutils
from bernoullinet.network.cpu.layout import BLOCK_ROWS, CHUNK_COLUMNS, MAX_CHUNK_WEIGHTS
from bernoullinet.network.cpu.matmul import NO_EPILOGUE, RELU, RELU_GRADIENT, emit_epilogue
from bernoullinet.network.cpu.simd import (
    HAS_AVX512,
    I64,
    PAD_WIDTH,
    IRValue,
    Pointer,
    SimdBuilder,
    add_scaled,
    allocate_scratch,
    get_ptr,
    jit_pass,
    simd_intrinsic,
    transpose_square,
)

MASK_BITS = 64  # columns of A per bit mask, and rows of a tile of B
MAX_TILE_VECTORS = 8 if HAS_AVX512 else 12  # per row of a tile of B, which stays in the L1 cache
MIN_DENSE_WIDTH = 96  # columns of B that amortise finding each nonzero element of A
MAX_DENSITY = 0.65  # the fraction of nonzero elements above which the dense product is faster
SAMPLE_SIZE = 512  # elements from which the density is estimated
DELTA_BLOCK_SIZE = CHUNK_COLUMNS * MASK_BITS
CHUNK_CAPACITY = MAX_CHUNK_WEIGHTS + DELTA_BLOCK_SIZE  # `Layout` rounds a chunk up by fewer than `MASK_BITS` rows


@jit_pass
def is_faster(A: Any, row_count: int, column_count: int, dense_width: int) -> bool:
    """Return whether to skip the zeros of row-major A, or its transpose, if B has `dense_width` columns."""
    if min(row_count, column_count) < MASK_BITS or dense_width < MIN_DENSE_WIDTH:
        return False
    sample_rows, nonzero_count = SAMPLE_SIZE // column_count + 1, 0
    for i in range(sample_rows):
        for k in range(column_count):
            nonzero_count += A[0][i * A[1] + k] != 0
    return nonzero_count < MAX_DENSITY * sample_rows * column_count


@jit_pass
def multiply_add(C: Any, addend: Any, A: Any, B: Any, shape: Any, epilogue: int) -> None:
    """Set C = epilogue(addend + A B) for up to `BLOCK_ROWS` rows. Only B may be panel-major. `addend` may not be C."""
    M, N, K = shape
    for k in range(0, K, MASK_BITS):
        A_block, B_block = (get_ptr(A[0], k), A[1]), (get_ptr(B[0], k * B[1]), B[1], B[2])
        block_epilogue = epilogue if k + MASK_BITS >= K else NO_EPILOGUE
        _multiply_block(C, addend, A_block, B_block, (M, N, min(MASK_BITS, K - k)), block_epilogue, k > 0)


@jit_pass
def add_gradient(dW: Any, H: Any, delta: Any, shape: Any) -> None:
    """Add H^T delta to a chunk dW. Its transpose is computed first, so that `delta` is the left operand."""
    n_in, n_out, K = -(-shape[0] // PAD_WIDTH) * PAD_WIDTH, -(-shape[1] // PAD_WIDTH) * PAD_WIDTH, shape[2]
    dW_T, block = (allocate_scratch(dW[0], CHUNK_CAPACITY), n_in, H[2]), allocate_scratch(dW[0], DELTA_BLOCK_SIZE)
    for k in range(0, K, MASK_BITS):
        row_count = min(MASK_BITS, K - k)
        for i in range(0, row_count, PAD_WIDTH):
            for j in range(0, n_out, PAD_WIDTH):
                square = get_ptr(delta[0], (k + i) * delta[1] + j)
                transpose_square(get_ptr(block, j * MASK_BITS + i), MASK_BITS, square, delta[1])
        delta_T, H_block = (block, np.int64(MASK_BITS)), (get_ptr(H[0], k * H[1]), H[1], H[2])
        _multiply_block(dW_T, dW_T, delta_T, H_block, (n_out, n_in, row_count), np.int64(NO_EPILOGUE), k > 0)
    for j in range(0, n_out, PAD_WIDTH):
        for i in range(0, n_in, PAD_WIDTH):
            transpose_square(block, PAD_WIDTH, get_ptr(dW_T[0], j * n_in + i), n_in)
            for row in range(PAD_WIDTH):
                out = get_ptr(dW[0], j // PAD_WIDTH * dW[2] + (i + row) * PAD_WIDTH)
                add_scaled(out, out, 1, get_ptr(block, row * PAD_WIDTH))


@partial(jit_pass, fastmath=EXACT_MATH)
def _multiply_block(C: Any, addend: Any, A: Any, B: Any, shape: Any, epilogue: int, accumulate: bool) -> None:
    """Call `_multiply_tiles`, so that its code is emitted once."""
    _multiply_tiles(C, addend, A, B, shape, epilogue, accumulate)


@simd_intrinsic
def _multiply_tiles(
    simd: SimdBuilder, C: Any, addend: Any, A: Any, B: Any, shape: Any, epilogue: IRValue, accumulate: IRValue
) -> None:
    """Like `multiply_add`, for K <= `MASK_BITS`. With `accumulate`, the sums start from C instead of 0."""
    builder, (M, N, K), (b, row_stride, panel_stride) = simd.builder, shape, B
    C, addend = (*C[:2], PAD_WIDTH), (*addend[:2], PAD_WIDTH)  # a constant panel stride simplifies the addresses
    masks = cgutils.alloca_once(builder, I64, BLOCK_ROWS)
    with simd.emit_loop(0, M) as i:
        row = simd.load(simd.get_ptr(A[0], i, A[1]), MASK_BITS)
        mask = builder.bitcast(builder.fcmp_unordered("!=", row, row.type(None)), I64)
        builder.store(builder.and_(mask, builder.lshr(I64(-1), builder.sub(I64(MASK_BITS), K))), simd.get_ptr(masks, i))
    max_width, panel_count = MAX_TILE_VECTORS * simd.lanes, simd.divide_up(N, PAD_WIDTH)
    tile_count, buffer = simd.divide_up(N, max_width), simd.allocate(MASK_BITS * max_width)
    is_row_major = simd.is_equal(panel_stride, PAD_WIDTH)
    with simd.emit_loop(0, tile_count) as tile_index:  # tiles of about equal width, since a narrow one is slow
        bounds = tile_index, builder.add(tile_index, I64(1))
        first, stop = (builder.udiv(builder.mul(index, panel_count), tile_count) for index in bounds)
        left, width = (builder.mul(count, I64(PAD_WIDTH)) for count in (first, builder.sub(stop, first)))
        with builder.if_then(builder.not_(is_row_major)), simd.emit_loop(first, stop) as p, simd.emit_loop(0, K) as k:
            values = simd.load(simd.get_ptr(simd.get_ptr(b, p, panel_stride), k, row_stride), PAD_WIDTH)
            simd.store(values, simd.get_ptr(simd.get_ptr(buffer, builder.sub(p, first), PAD_WIDTH), k, width))
        tile = (
            builder.select(is_row_major, simd.get_ptr(b, left), buffer),
            builder.select(is_row_major, row_stride, width),
        )
        for column_count in range(PAD_WIDTH, max_width + 1, PAD_WIDTH):
            with builder.if_then(simd.is_equal(width, column_count)), simd.emit_loop(0, M) as i:
                out, mask = simd.get_ptr(C[0], i, C[1], left), builder.load(simd.get_ptr(masks, i))
                sums = {(0, c): simd.create_variable(simd.zero) for c in range(0, column_count, simd.lanes)}
                with builder.if_then(accumulate):
                    for (_, c), total in sums.items():
                        builder.store(simd.load(simd.get_ptr(out, c)), total)
                for c in range(0, column_count, PAD_WIDTH):
                    simd.prefetch(simd.get_ptr(out, 1, C[1], c), level=1)
                _emit_row(simd, sums, simd.get_ptr(A[0], i, A[1]), mask, tile)
                emit_epilogue(simd, C, addend, (i, left), sums, epilogue, (NO_EPILOGUE, RELU, RELU_GRADIENT))


def _emit_row(simd: SimdBuilder, sums: Any, factors: Pointer, mask: IRValue, tile: Any) -> None:
    """For each set bit k of `mask`, add `factors[k]` times row k of `tile`, (pointer, row stride), to `sums`."""
    builder, remaining_bits = simd.builder, simd.create_variable(mask)
    with simd.emit_loop(0, builder.ctpop(mask)):
        bits = builder.load(remaining_bits)
        builder.store(builder.and_(bits, builder.sub(bits, I64(1))), remaining_bits)
        k = builder.cttz(bits, cgutils.true_bit)
        factor = simd.broadcast(builder.load(simd.get_ptr(factors, k)))
        row = simd.pin_to_register(simd.get_ptr(tile[0], k, tile[1]))
        for (_, column), total in sums.items():
            simd.accumulate(total, factor, simd.load(simd.get_ptr(row, column)))
