"""The piecewise-linear encoding on the CPU: expands a block of scaled rows in place to the first layer's inputs."""

from typing import Any, NamedTuple

import numpy as np

from bernoullinet.network.cpu.layout import pad_width
from bernoullinet.network.cpu.simd import VECTOR_BYTES, IRValue, SimdBuilder, simd_intrinsic
from bernoullinet.network.formulas import Array
from bernoullinet.network.packing import allocate_aligned
from bernoullinet.network.piecewise import PiecewiseLinearEncoding


class PackedEncoding(NamedTuple):
    """A run fills lanes of one vector of inputs from one vector of features. Runs are in descending order of input."""

    runs: Array  # int32 [runs x (2 + lanes)]: first input, first feature, then each lane's feature after that, or -1
    coefficients: Array  # [5 x padded inputs]: low, high, centre, slope, empty; [5 x 0] for no encoding


def pack_encoding(encoding: PiecewiseLinearEncoding | None, dtype: Any) -> PackedEncoding:
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    if encoding is None:
        return PackedEncoding(np.empty((0, 2 + lanes), np.int32), np.empty((5, 0), dtype))
    runs: list[list[int]] = []
    for index, feature in reversed(list(enumerate(encoding.feature.tolist()))):
        start = index - index % lanes
        if not runs or runs[-1][0] != start or not 0 <= feature - runs[-1][1] < lanes:
            runs.append([start, max(feature + 1 - lanes, 0), *[-1] * lanes])
        runs[-1][2 + index - start] = feature - runs[-1][1]
    coefficients = allocate_aligned((5, pad_width(len(encoding))), dtype)
    coefficients[:, : len(encoding)] = encoding.low, encoding.high, encoding.centre, encoding.slope, encoding.empty
    return PackedEncoding(np.array(runs, np.int32), coefficients)


@simd_intrinsic
def encode_block(
    simd: SimdBuilder, block: IRValue, stride: IRValue, row_count: IRValue, runs: Any, coefficients: Any
) -> None:
    """Apply `formulas.encode_piecewise` in place to rows that start with their features. Infinity becomes NaN."""
    builder, width = simd.builder, simd.builder.extract_value(coefficients.shape, 1)
    with simd.emit_loop(0, builder.extract_value(runs.shape, 0)) as index:
        *header, lane_ptr = (simd.get_ptr(runs.data, index, 2 + simd.lanes, field) for field in range(3))
        start, first_feature = (builder.sext(builder.load(pointer), index.type) for pointer in header)
        indices = simd.load(lane_ptr)
        is_filled = builder.icmp_signed(">=", indices, indices.type(None))
        indices = builder.and_(indices, indices.type([simd.lanes - 1] * simd.lanes))
        low, high, centre, slope, empty = (
            simd.load(simd.get_ptr(coefficients.data, k, width, start)) for k in range(5)
        )
        with simd.emit_loop(0, row_count) as row:
            value = simd.permute(simd.load(simd.get_ptr(block, row, stride, first_feature)), indices)
            result = builder.fmul(builder.fsub(simd.clip(value, low, high), centre), slope)
            result = simd.multiply_add(result, value, simd.zero)
            result = builder.select(builder.fcmp_unordered("uno", value, value), empty, result)
            target = simd.get_ptr(block, row, stride, start)
            previous = simd.load(simd.pin_to_register(target))  # prevents a masked store, which is slow on AMD CPUs
            simd.store(builder.select(is_filled, result, previous), target)
