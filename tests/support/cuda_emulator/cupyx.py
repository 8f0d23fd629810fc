"""Emulates pinned host memory, which kernels access by address."""

from cupy import allocate, pinned_blocks


def empty_pinned(shape, dtype=float):
    return allocate(pinned_blocks, shape, dtype)
