"""Compiled JSON scanners, which release the GIL and create no Python objects. Only `read_matrix` validates input."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import EXACT_MATH, compile_kernel, jit_helper, make_array_type
from bernoullinet.tables.tokens import (
    CLOSE_ARRAY,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    FAILED,
    OPEN_ARRAY,
    OPEN_OBJECT,
    QUOTE,
    ByteArray,
    find_closing_quote,
    get_byte,
    jit_inline,
    matches_at,
    parse_number,
    skip_colon,
    skip_space,
)

Offsets = NDArray[np.int64]

MAX_KEYS = 4096  # per object that is parsed as a row


@jit_inline
def _skip_key(text: ByteArray, offset: int, keys: Offsets, column: int, is_first_row: bool) -> int:
    """Return the offset of a key's value. The first row records its key offsets, and later rows must match them."""
    if column == len(keys) or get_byte(text, offset) != QUOTE:
        return FAILED
    if is_first_row:
        keys[column, 0] = offset
        keys[column, 1] = find_closing_quote(text, offset)
    key = text[keys[column, 0] : keys[column, 1] + 1]
    return skip_colon(text, offset + len(key) - 1) if matches_at(text, offset, key) else FAILED


@partial(jit_helper, _nrt=False)
def _parse_row(
    text: ByteArray, opening: int, values: NDArray[np.float64], start_index: int, keys: Offsets
) -> tuple[int, int]:
    """Parse an array or object of numbers into `values[start_index:]`. Return its end offset and the new count."""
    is_object = get_byte(text, opening) == OPEN_OBJECT
    offset = opening
    for count in range(start_index, len(values)):
        offset = skip_space(text, offset + 1)
        if is_object:
            offset = _skip_key(text, offset, keys, count - start_index, start_index == 0)
        offset, value = parse_number(text, offset)
        if offset == FAILED or np.isinf(value):
            break
        values[np.uint64(count)] = value
        offset = skip_space(text, offset)
        if get_byte(text, offset) != COMMA:
            closed = get_byte(text, offset) == (CLOSE_OBJECT if is_object else CLOSE_ARRAY)
            return (offset + 1 if closed else FAILED), count + 1
    return FAILED, start_index


@partial(jit_helper, _nrt=False)
def _find_array(text: ByteArray, key: ByteArray, depth: int) -> int:
    """Return the offset of the array under the first `key` at nesting level `depth`, or FAILED."""
    offset = 0
    while offset < len(text):
        byte = text[offset]
        if byte == QUOTE:
            closing = find_closing_quote(text, offset)
            if depth == 0 and closing - offset - 1 == len(key) and matches_at(text, offset + 1, key):
                start = skip_colon(text, closing)
                if start != FAILED:
                    return start if get_byte(text, start) == OPEN_ARRAY else FAILED
            offset = closing
        depth += (byte in (CLOSE_ARRAY, CLOSE_OBJECT)) - (byte in (OPEN_ARRAY, OPEN_OBJECT))
        offset += 1
    return FAILED


@partial(jit_helper, _nrt=False)
def _count_commas(text: ByteArray) -> int:
    count = 0
    for chunk_start in range(0, len(text), 240):  # uint8 counters give the most SIMD lanes
        chunk = text[chunk_start : chunk_start + 240]
        block_count = np.uint8(0)
        for offset in range(len(chunk)):
            block_count = np.uint8(block_count + (chunk[offset] == COMMA))
        count += block_count  # type: ignore[assignment]
    return count


@partial(jit_helper, _nrt=False)
def _estimate_number_count(text: ByteArray, start: int) -> int:
    """Return an upper bound on the number count, or 0 unless the first value in the array at `start` is a number."""
    first = skip_space(text, start + 1)
    if get_byte(text, first) == OPEN_ARRAY:
        first = skip_space(text, first + 1)
    elif get_byte(text, first) == OPEN_OBJECT:
        first = skip_colon(text, find_closing_quote(text, skip_space(text, first + 1)))
    return 0 if start == FAILED or parse_number(text, first)[0] == FAILED else _count_commas(text) + 1


def estimate_matrix_size(text: ByteArray, key: ByteArray, depth: int) -> int:
    return _estimate_number_count(text, _find_array(text, key, depth))


def read_matrix(text: ByteArray, key: ByteArray, depth: int) -> tuple[NDArray[np.float64], int, int, int, int]:
    """Return the numbers under `key` as [rows x width], then the start and end offsets of the array and its first row.

    The end is FAILED unless `key` holds an array of numbers, which counts as one row, or an array of numeric rows:
    arrays of equal length, or objects with the same keys in the same order.
    """
    start = _find_array(text, key, depth)
    values = np.empty(_estimate_number_count(text, start))
    first = skip_space(text, start + 1)
    opening_byte = get_byte(text, first)
    keys = np.empty((MAX_KEYS if opening_byte == OPEN_OBJECT else 0, 2), np.int64)
    first = first if opening_byte in (OPEN_ARRAY, OPEN_OBJECT) else start
    end, width = _parse_row(text, first, values, np.int64(0), keys)  # a literal 0 would compile a second specialization
    first_end = end
    count = width
    while first != start and end != FAILED:
        offset = skip_space(text, end)
        if get_byte(text, offset) == CLOSE_ARRAY:
            end = offset + 1
            break
        opening = skip_space(text, offset + 1)
        if get_byte(text, offset) != COMMA or get_byte(text, opening) != opening_byte:
            end = FAILED
            break
        end, total = _parse_row(text, opening, values, count, keys[:width])
        end = end if total == count + width else FAILED
        count = total
    if end == FAILED:
        return np.empty((0, 0)), start, FAILED, first, first_end
    return values[:count].reshape((count // width, width)), start, end, first, first_end


def count_values(text: ByteArray) -> tuple[int, int, int, int]:
    """Return the counts of values, strings, containers and empty containers."""
    values = 1
    strings = containers = empty = offset = 0
    while offset < len(text):
        byte = text[offset]
        if byte == COMMA:
            values += 1
        elif byte == QUOTE:
            offset = find_closing_quote(text, offset)
            strings += get_byte(text, offset + 1) != COLON
        elif byte in (OPEN_ARRAY, OPEN_OBJECT):
            containers += 1
            is_empty = get_byte(text, skip_space(text, offset + 1)) in (CLOSE_ARRAY, CLOSE_OBJECT)
            empty += is_empty
            values += not is_empty
        offset += 1
    return values, strings, containers, empty


def find_chunk_end(text: ByteArray, start: int, max_bytes: int) -> tuple[int, int]:
    """Scan a container's members from `start`: as many as fit in `max_bytes`, and at least one.

    Return the offset of the comma after them, or else the text's length, and the offset of the first member's colon.
    """
    end = colon = FAILED
    depth = 0
    offset = start
    while offset < len(text) and (end == FAILED or offset - start <= max_bytes):
        byte = text[offset]
        if byte == QUOTE:
            offset = find_closing_quote(text, offset)
        elif depth == 0 and byte == COMMA:
            end = offset
        elif depth == 0 and byte == COLON and colon == FAILED:
            colon = offset
        depth += (byte in (OPEN_ARRAY, OPEN_OBJECT)) - (byte in (CLOSE_ARRAY, CLOSE_OBJECT))
        offset += 1
    return (len(text) if end == FAILED or offset - start <= max_bytes else end), colon


class Kernels(NamedTuple):
    estimate_matrix_size: Callable[..., Any]
    read_matrix: Callable[..., Any]
    count_values: Callable[..., Any]
    find_chunk_end: Callable[..., Any]


@cache
def load_kernels() -> Kernels:
    """Compile the scanners without fastmath, since `parse_number` relies on exact IEEE arithmetic."""
    text, compile_exact = make_array_type(np.uint8, 1), partial(compile_kernel, fastmath=EXACT_MATH)
    return Kernels(
        compile_exact(estimate_matrix_size, text, text, int),
        compile_exact(read_matrix, text, text, int),
        compile_exact(count_values, text),
        compile_exact(find_chunk_end, text, int, int),
    )
