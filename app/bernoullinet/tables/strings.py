"""Columns of UTF-8 strings as spans of a buffer, and a kernel that joins them into lines."""

from collections.abc import Callable, Sequence, Sized
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import compile_kernel, make_array_type
from bernoullinet.tables.tokens import ByteArray, jit_inline

Offsets = NDArray[np.integer[Any]]


class Strings(NamedTuple):
    """Row k's string is `data[starts[k] : ends[k]]`. An empty string represents an empty cell."""

    data: bytes
    starts: Offsets
    ends: Offsets

    @staticmethod
    def from_joined(data: bytes, items: Sequence[Sized]) -> "Strings":
        """Split `data`, which is `items` joined."""
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        ends = lengths.cumsum()
        return Strings(data, ends - lengths, ends)

    def compact(self) -> "Strings":
        """Return the same strings in a buffer that holds nothing else."""
        return join_strings([self], [b"", b""])


def join_strings(columns: Sequence[Strings], delimiters: Sequence[bytes], default: bytes = b"") -> Strings:
    """Concatenate each row's strings, with `delimiters` before, between and after them. `default` replaces ""."""
    lengths = np.full(len(columns[0].starts), sum(map(len, delimiters)))
    for _, starts, ends in columns:
        lengths += np.where(starts == ends, len(default), ends - starts) if default else ends - starts
    row_starts = lengths.cumsum() - lengths
    output, offsets = np.empty(lengths.sum(), np.uint8), row_starts.copy()
    for index, (data, starts, ends) in enumerate(columns):
        texts = (data, delimiters[index], default, delimiters[-1] if index == len(columns) - 1 else b"")
        arrays = (np.frombuffer(text, np.uint8) for text in texts)
        compile_append_kernel()(*arrays, starts.astype(np.int64), ends.astype(np.int64), output, offsets)
    return Strings(output.tobytes(), row_starts, offsets)


@jit_inline
def _copy_bytes(source: ByteArray, start: int, end: int, output: ByteArray, offset: int) -> int:
    for index in range(end - start):
        output[np.uint64(offset + index)] = source[np.uint64(start + index)]
    return offset + end - start


def append_strings(
    data: ByteArray,
    prefix: ByteArray,
    default: ByteArray,
    suffix: ByteArray,
    starts: Offsets,
    ends: Offsets,
    output: ByteArray,
    offsets: Offsets,
) -> None:
    """Write each row's string to `output` at that row's entry in `offsets`, and advance the entry."""
    for row in range(len(offsets)):
        offset = _copy_bytes(prefix, 0, len(prefix), output, offsets[row])
        offset = _copy_bytes(data, starts[row], ends[row], output, offset)
        if starts[row] == ends[row]:
            offset = _copy_bytes(default, 0, len(default), output, offset)
        offsets[row] = _copy_bytes(suffix, 0, len(suffix), output, offset)


@cache
def compile_append_kernel() -> Callable[..., None]:
    text, offsets = make_array_type(np.uint8, 1), make_array_type(np.int64, 1)
    outputs = [make_array_type(dtype, 1, writable=True) for dtype in (np.uint8, np.int64)]
    return compile_kernel(append_strings, text, text, text, text, offsets, offsets, *outputs)
