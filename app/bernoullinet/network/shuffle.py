"""Generates each epoch's row order.

A seeded order is a stateless function of (seed, epoch, position). A checkpoint therefore needs only the epoch, any
slice of an epoch can be generated independently, and thousands of networks can shuffle in parallel on a GPU.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir

from bernoullinet.jit.compiler import compile_kernel, intrinsic, jit_helper, leading_zeros, make_array_type, types
from bernoullinet.network.formulas import Array

FEISTEL_ROUNDS = 6


def shuffle_seeded(rows: Array, seed: int, epochs: range, positions: range) -> Array:
    """Return the `positions` of each epoch's permutation of `rows`, as int32 [epochs x positions]."""
    out = np.empty((len(epochs), len(positions)), np.int32)
    _compile_permute_kernel()(rows, seed & 0xFFFFFFFF, epochs.start, positions.start, out)
    return out


def shuffle_unseeded(order: Array, epoch_count: int) -> Array:
    """Return [epochs x rows]: the int32 array `order` after each of `epoch_count` in-place shuffles.

    Faster than `np.random.shuffle`, with the same results and final state of NumPy's global generator.
    """
    out, generator = np.empty((epoch_count, len(order)), np.int32), np.random.get_bit_generator()
    draw_address = ctypes.cast(generator.ctypes.next_uint32, ctypes.c_void_p).value
    with generator.lock:
        _compile_shuffle_kernel()(draw_address, generator.ctypes.state_address, order, out)
    return out


@cache
def _compile_shuffle_kernel() -> Callable[..., None]:
    return compile_kernel(_shuffle_rows, int, int, *(make_array_type("i4", ndim, writable=True) for ndim in (1, 2)))


@intrinsic
def _draw_uint32(_: Any, draw_address: Any, state_address: Any) -> Any:
    """Call a NumPy bit generator's `next_uint32`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [arguments[1].type])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), arguments[1:])

    return types.uint32(types.intp, types.intp), emit_ir


def _shuffle_rows(draw_address: int, state_address: int, order: Array, out: Array) -> None:
    """Apply a Fisher-Yates shuffle per row of `out`. A draw above the position is rejected, without a branch."""
    for epoch in range(len(out)):
        position = np.uint32(len(order) - 1)
        while position:
            mask = np.uint32(0xFFFFFFFF) >> leading_zeros(position)
            while position > mask >> np.uint32(1):
                draw = np.uint32(_draw_uint32(draw_address, state_address) & mask)
                swap_index = min(draw, position)
                order[position], order[swap_index] = order[swap_index], order[position]
                position = np.uint32(position - (draw <= position))
        for k in range(len(order)):
            out[epoch, k] = order[k]


@cache
def _compile_permute_kernel() -> Callable[..., None]:
    return compile_kernel(
        _permute_rows, make_array_type("i4", 1, "A"), int, int, int, make_array_type("i4", 2, writable=True)
    )


@partial(jit_helper, inline="always")
def _hash_uint32(x: int) -> np.uint32:
    """Return a 32-bit hash of `x` with full avalanche."""
    h = np.uint32(np.uint32(x ^ (x >> 16)) * np.uint32(0x7FEB352D))
    h = np.uint32(np.uint32(h ^ (h >> 15)) * np.uint32(0x846CA68B))
    return np.uint32(h ^ (h >> 16))


@partial(jit_helper, inline="always")
def _permute_index(index: int, key: int, radix: int) -> np.uint32:
    """Apply a Feistel permutation of range(radix^2): each round adds a keyed hash of one half to the other."""
    left = np.uint32((index + 0.5) / radix)
    right = np.uint32(index - left * radix)
    for round_index in range(FEISTEL_ROUNDS):
        round_hash = _hash_uint32(np.uint32(key + right + np.uint32(round_index << 16)))
        half_sum = np.uint32(left + (np.uint32((round_hash >> 16) * radix) >> 16))
        left, right = right, np.uint32(half_sum - radix if half_sum >= radix else half_sum)
    return np.uint32(left * radix + right)


def _permute_rows(rows: Array, seed: int, first_epoch: int, first_position: int, out: Array) -> None:
    radix = np.uint32(math.ceil(math.sqrt(len(rows))))
    for epoch in range(len(out)):
        key, order = _hash_uint32(np.uint32(_hash_uint32(np.uint32(seed)) + np.uint32(first_epoch + epoch))), out[epoch]
        for k in range(len(order)):  # a separate loop, so that it is vectorised
            order[k] = _permute_index(np.uint32(first_position + k), key, radix)
        for k in range(len(order)):
            index = np.uint32(order[k])
            while index >= len(rows):  # cycle walking restricts the permutation to range(len(rows))
                index = _permute_index(index, key, radix)
            order[k] = rows[index]
