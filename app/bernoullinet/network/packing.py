"""Converts flat weights to and from the zero-padded layouts that the CPU and GPU kernels use."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bernoullinet.network.formulas import Array, flatten_layers


def allocate_aligned(shape: Sequence[int], dtype: Any) -> Array:
    """Return zeros aligned to a 64-byte cache line: a vector load that spans two lines costs twice as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class WeightPacker:
    def __init__(self, dims: Sequence[int], size: int, layers: Sequence[tuple[Any, int, int, int]]) -> None:
        """`layers` holds each W's offset, its strides per output and per input, and b's offset, in `size` values.

        W's offset may also be an array [n_out x 1], with one for each output.
        """
        W, b = [], []
        for (n_in, n_out), (start, out_stride, in_stride, bias_start) in zip(pairwise(dims), layers, strict=True):
            W.append(start + out_stride * np.arange(n_out)[:, None] + in_stride * np.arange(n_in))
            b.append(bias_start + np.arange(n_out))
        self.size = size
        self._packed_indices = flatten_layers(W, b)

    def pack(self, theta: Array) -> Array:
        """Convert flat weights [members x parameters] to [members x size]."""
        packed = allocate_aligned((len(theta), self.size), theta.dtype)
        for target, source in zip(packed, theta, strict=True):
            target[self._packed_indices] = source
        return packed

    def unpack(self, packed: Array) -> Array:
        return packed.take(self._packed_indices, axis=1)
