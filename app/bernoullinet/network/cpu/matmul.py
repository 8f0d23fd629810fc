"""Dense matrix multiplication on one thread.

A BLAS call costs more than a small layer's whole product, and its thread pool stalls when the other cores are busy.
LLVM does not keep a tile of accumulators in registers by itself, so this module emits the tiles directly.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from bernoullinet.jit.compiler import compile_kernel, make_array_type
from bernoullinet.network.cpu.simd import (
    HAS_AVX512,
    I64,
    PAD_WIDTH,
    REGISTER_COUNT,
    IRValue,
    SimdBuilder,
    get_ptr,
    simd_intrinsic,
)
from bernoullinet.network.formulas import Array

NO_EPILOGUE, LINEAR, RELU, RELU_GRADIENT = range(4)

_TILE_WIDTHS = (4, 2, 1) if HAS_AVX512 else (2, 1)  # in vectors; narrower tiles cover the remaining columns
_MAX_TILE_HEIGHT = 8  # each row of a tile also needs an address register
_SHORT_TILE_HEIGHT = 4


def multiply_matrices(A: Array, B: Array) -> Array:
    """Return A @ B in float32. A may have any strides. B's width must be a multiple of `PAD_WIDTH`."""
    assert A.shape[1] == len(B) and B.shape[1] % PAD_WIDTH == 0
    C = np.zeros((len(A), B.shape[1]), np.float32)
    compile_matmul_kernel()(C, A, B)
    return C


@cache
def compile_matmul_kernel() -> Callable[..., None]:
    return compile_kernel(
        _add_product, make_array_type("f4", 2, writable=True), make_array_type("f4", 2, "A"), make_array_type("f4", 2)
    )


def _add_product(C: Array, A: Array, B: Array) -> None:
    M, N = C.shape
    out, left = (get_ptr(C, 0), N, PAD_WIDTH), (get_ptr(A, 0), A.strides[0] // A.itemsize, A.strides[1] // A.itemsize)
    multiply_add(out, out, left, (get_ptr(B, 0), N, PAD_WIDTH), (M, N, len(B)), LINEAR)


@simd_intrinsic
def multiply_add(simd: SimdBuilder, C: Any, addend: Any, A: Any, B: Any, shape: Any, epilogue: IRValue) -> None:
    """Set C = epilogue(addend + A B), where `shape` is (M, N, K), B is [K x N], and N is rounded up to whole vectors.

    A is (pointer, row stride, column stride), so it may be transposed. The others are (pointer, row stride, panel
    stride), so each may be row-major or panel-major, and `addend` may be a bias row or C itself. With
    `RELU_GRADIENT`, nothing is added: C is A B where `addend` is positive, and 0 elsewhere.
    """
    builder, (M, N, K), left = simd.builder, shape, I64(0)
    for vector_count in _TILE_WIDTHS:
        # The registers hold a tile's accumulators, one row of B and one element of A.
        width, max_height = vector_count * simd.lanes, min((REGISTER_COUNT - 1) // vector_count - 1, _MAX_TILE_HEIGHT)
        right = simd.align_stop(left, simd.round_up(N), width)
        with simd.emit_loop(left, right, width) as j:
            top = I64(0)
            for height in (max_height, _SHORT_TILE_HEIGHT, 1):
                bottom = simd.align_stop(top, M, height)
                if height % _SHORT_TILE_HEIGHT > 1:  # 32 rows are 4 x 6 + 2 x 4, which avoids slow 1-row tiles
                    is_uneven = simd.is_equal(builder.and_(builder.sub(M, bottom), I64(2)), 2)
                    is_uneven = builder.and_(is_uneven, builder.icmp_signed(">", bottom, top))
                    bottom = builder.select(is_uneven, builder.sub(bottom, I64(height)), bottom)
                with simd.emit_loop(top, bottom, height) as i:
                    sums = _emit_tile(simd, A, B, K, (i, j), height, width)
                    emit_epilogue(simd, C, addend, (i, j), sums, epilogue, (LINEAR, RELU, RELU_GRADIENT))
                top = bottom
        left = right


@simd_intrinsic
def multiply_vector(simd: SimdBuilder, out: IRValue, A: Any, x: IRValue, M: IRValue, K: IRValue) -> None:
    """Set out = A x for A [M x K], which is (pointer, row stride). x and `out` must be padded to whole panels."""
    builder, height = simd.builder, min(simd.lanes, _MAX_TILE_HEIGHT)
    with simd.emit_loop(0, M, height) as i:
        row_indices = (builder.add(i, I64(r)) for r in range(height))
        rows = [simd.get_ptr(A[0], builder.select(builder.icmp_signed("<", r, M), r, i), A[1]) for r in row_indices]
        sums = [simd.create_variable(simd.zero) for _ in rows]
        with simd.emit_loop(0, K, simd.lanes) as k:
            for total, row in zip(sums, rows, strict=True):
                simd.accumulate(total, simd.load(simd.get_ptr(row, k)), simd.load(simd.get_ptr(x, k)))
        vectors = list(map(builder.load, sums))
        for _ in range(simd.lanes.bit_length() - 1):  # add adjacent lanes, until each row has one
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            even_lanes, odd_lanes = (list(range(first, 2 * simd.lanes, 2)) for first in (0, 1))
            vectors = [builder.fadd(simd.shuffle(*pair, even_lanes), simd.shuffle(*pair, odd_lanes)) for pair in pairs]
        simd.store(simd.shuffle(vectors[0], vectors[0], list(range(height))), simd.get_ptr(out, i))


def get_element_ptr(simd: SimdBuilder, matrix: Any, corner: Any, row: int, column: int) -> IRValue:
    """Return a pointer to the element at (`row`, `column`) of the tile whose top left element is `corner`."""
    (pointer, row_stride, panel_stride), (i, j) = matrix, corner
    panel, panel_column = simd.builder.udiv(j, I64(PAD_WIDTH)), simd.builder.urem(j, I64(PAD_WIDTH))
    pointer = simd.get_ptr(simd.get_ptr(pointer, panel, panel_stride, panel_column), i, row_stride)
    return simd.get_ptr(simd.get_ptr(pointer, column // PAD_WIDTH, panel_stride, column % PAD_WIDTH), row, row_stride)


def _emit_tile(simd: SimdBuilder, A: Any, B: Any, K: IRValue, corner: Any, height: int, width: int) -> dict[Any, Any]:
    """Emit a tile of A B. Return a variable for each of its vectors, by row and first column."""
    builder, (a, a_row_stride, a_column_stride), (i, j) = simd.builder, A, corner
    columns, get_b_ptr = range(0, width, simd.lanes), partial(get_element_ptr, simd, B)
    sums = {(r, c): simd.create_variable(simd.zero) for r in range(height) for c in columns}
    a_rows = [simd.pin_to_register(simd.get_ptr(a, builder.add(i, I64(r)), a_row_stride)) for r in range(height)]
    # Prefetch what the hardware cannot predict: the next cache lines of a transposed A, or else the next panels of B,
    # of which each tile takes one.
    is_transposed = simd.is_equal(a_row_stride, 1)
    panel_index = builder.urem(builder.udiv(i, I64(height)), I64(-(-width // PAD_WIDTH)))
    next_panel = simd.get_ptr(get_b_ptr((0, j), 0, max(width, PAD_WIDTH)), panel_index, B[2])
    prefetch_start = builder.select(is_transposed, simd.get_ptr(a, i, 1, PAD_WIDTH + height), next_panel)
    prefetch_stride = builder.select(is_transposed, a_column_stride, B[1])
    with simd.emit_loop(0, K) as k:
        row = {c: simd.load(get_b_ptr((k, j), 0, c)) for c in columns}
        if height % _SHORT_TILE_HEIGHT > 1:
            simd.prefetch(simd.get_ptr(prefetch_start, k, prefetch_stride), level=1)
        for r in range(height):
            factor = simd.broadcast(builder.load(simd.get_ptr(a_rows[r], k, a_column_stride)))
            for c in columns:
                simd.accumulate(sums[r, c], factor, row[c])
    return sums


def emit_epilogue(
    simd: SimdBuilder, C: Any, addend: Any, corner: Any, sums: Any, epilogue: IRValue, variants: Sequence[int]
) -> None:
    """Apply `epilogue`, which is one of `variants`, to a tile's `sums`, and store the results in C.

    `addend` is added last: a small step's terms would each be rounded away if added to a weight one at a time.
    """
    builder = simd.builder
    for variant in variants:
        with builder.if_then(simd.is_equal(epilogue, variant)):
            for position, total in sums.items():
                value, term = builder.load(total), simd.load(get_element_ptr(simd, addend, corner, *position))
                if variant in (LINEAR, RELU):
                    value = builder.fadd(value, term)
                if variant == RELU:  # this form propagates NaN, which is detected at the output
                    value = builder.select(builder.fcmp_ordered("<", value, simd.zero), simd.zero, value)
                if variant == RELU_GRADIENT:
                    value = builder.select(builder.fcmp_ordered(">", term, simd.zero), value, simd.zero)
                simd.store(value, get_element_ptr(simd, C, corner, *position))
