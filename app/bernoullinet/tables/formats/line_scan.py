"""Kernels that split CSV or JSON Lines into cells, and parse the numbers in the same pass.

Each kernel fills `lines` [rows] with each row's line index, `spans` [rows x columns x 2] with each cell's start and end
offsets, and `numbers` [rows x columns], with NaN for an empty cell. It adds HAS_TEXT and HAS_QUOTES to `flags`
[columns]. It returns the row count, or FAILED unless each line is blank or one well-formed row, and ends in a newline.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.jit.compiler import EXACT_MATH, compile_kernel, make_array_type
from bernoullinet.tables.tokens import (
    CLOSE_OBJECT,
    COLON,
    COMMA,
    FAILED,
    NEWLINE,
    OPEN_ARRAY,
    OPEN_OBJECT,
    PLUS,
    QUOTE,
    SPACE,
    TAB,
    ByteArray,
    find_closing_quote,
    get_byte,
    jit_inline,
    matches_at,
    parse_number,
)

Array = NDArray[Any]
HAS_TEXT, HAS_QUOTES = 1, 2  # a cell is neither empty nor a JSON number; a CSV cell is quoted
MAX_MISSED_KEY_BYTES = 128  # per byte of text; bounds the search for keys that are out of order


@jit_inline
def _parse_exact_number(text: ByteArray, start: int) -> tuple[int, float]:
    end, value = parse_number(text, start)
    return (FAILED if np.isinf(value) else end), value


@jit_inline
def _find_cell_end(text: ByteArray, start: int, separator: int) -> int:
    """Return the offset after the CSV cell at `start`, including its quotes. `text` must end with a newline."""
    offset = start
    if text[start] == QUOTE:
        while text[offset] == QUOTE:  # a doubled quote continues the cell
            offset += 1
            while text[offset] != QUOTE:
                if text[offset] == NEWLINE:
                    return FAILED
                offset += 1
            offset += 1
        return offset
    while text[offset] != separator and text[offset] != NEWLINE:
        if text[offset] == QUOTE and (text[start] == SPACE or text[offset - 1] == QUOTE):  # `a, "b"` or `a""b`
            return FAILED
        offset += 1
    return offset


@jit_inline
def _has_visible_character(text: ByteArray, start: int, end: int) -> bool:
    """Return whether the span has a character whose first byte starts no whitespace character."""
    while start < end and (text[start] <= SPACE or 0x80 <= text[start] <= 0xC2 or 0xE1 <= text[start] <= 0xE3):
        start += 1
    return start < end


def scan_csv(text: ByteArray, separator: int, lines: Array, spans: Array, numbers: Array, flags: Array) -> int:
    """A span excludes its cell's quotes. A row of empty cells is skipped. No number may contain `separator`."""
    offset = row = line = 0
    while offset < len(text):
        if text[offset] == NEWLINE:
            offset += 1
        elif row == len(lines):
            return FAILED
        else:
            has_content = is_visible = False
            for column in range(len(flags)):
                start = offset
                delimiter = NEWLINE if column == len(flags) - 1 else separator
                offset, value = _parse_exact_number(text, start)
                end = offset
                if get_byte(text, offset) != delimiter:
                    offset = _find_cell_end(text, start, separator)
                    if get_byte(text, offset) != delimiter:
                        return FAILED
                    is_quoted = text[start] == QUOTE
                    start, end = start + is_quoted, offset - is_quoted
                    number_end, value = _parse_exact_number(text, start) if start < end else (end, np.nan)
                    flags[column] |= HAS_TEXT * (number_end != end) + HAS_QUOTES * is_quoted
                spans[row, column, 0], spans[row, column, 1], numbers[row, column] = start, end, value
                if not is_visible:
                    has_content, is_visible = has_content or start < end, _has_visible_character(text, start, end)
                offset += 1
            if has_content and not is_visible:  # the row may be all whitespace
                return FAILED
            lines[row] = line
            row += has_content
        line += 1
    return row


@jit_inline
def _skip_blanks(text: ByteArray, offset: int) -> int:
    while get_byte(text, offset) in (SPACE, TAB):
        offset += 1
    return offset


@jit_inline
def _find_scalar_end(text: ByteArray, start: int) -> int:
    """Return the offset after the JSON string or word at `start`, which is not validated."""
    if get_byte(text, start) == QUOTE:
        return find_closing_quote(text, start) + 1
    offset = start
    while PLUS <= get_byte(text, offset) < OPEN_OBJECT and get_byte(text, offset) not in (COMMA, OPEN_ARRAY):
        offset += 1
    return offset if offset > start else FAILED


def scan_json_lines(
    text: ByteArray, keys: ByteArray, key_offsets: Array, lines: Array, spans: Array, numbers: Array, flags: Array
) -> int:
    """Column k's key is `keys[key_offsets[k] : key_offsets[k + 1]]`, with its quotes. Any other key fails the scan."""
    offset = row = line = missed_bytes = 0
    width = len(flags)
    while offset < len(text):
        offset = _skip_blanks(text, offset)
        has_member = get_byte(text, offset) == OPEN_OBJECT and row < len(lines)
        for column in range(width if has_member else 0):
            spans[row, column, 0], spans[row, column, 1], numbers[row, column] = 0, 0, np.nan
        column = -1
        while has_member:
            offset = _skip_blanks(text, offset + 1)
            for attempt in range(width + 1):  # the next column's key usually matches
                column = column + 1 if column + 1 < width else 0
                key = keys[key_offsets[column] : key_offsets[column + 1]]
                if matches_at(text, offset, key):
                    break
                missed_bytes += len(key)
                if attempt == width or missed_bytes > MAX_MISSED_KEY_BYTES * len(text):
                    return FAILED
            offset = _skip_blanks(text, offset + len(key))
            start = _skip_blanks(text, offset + 1)
            if get_byte(text, offset) != COLON or spans[row, column, 1]:  # the latter is a duplicate key
                return FAILED
            end, numbers[row, column] = _parse_exact_number(text, start)
            if end == FAILED:
                end = _find_scalar_end(text, start)
                flags[column] = HAS_TEXT
            spans[row, column, 0], spans[row, column, 1] = start, end
            offset = _skip_blanks(text, end)
            has_member = get_byte(text, offset) == COMMA
            if not has_member and get_byte(text, offset) != CLOSE_OBJECT:
                return FAILED
        if column >= 0:
            offset = _skip_blanks(text, offset + 1)
            lines[row] = line
            row += 1
        if get_byte(text, offset) != NEWLINE:
            return FAILED
        offset += 1
        line += 1
    return row


@cache
def compile_scanner(function: Callable[..., int]) -> Callable[..., int]:
    text = make_array_type(np.uint8, 1)
    syntax = (int,) if function is scan_csv else (text, make_array_type(np.int64, 1))
    outputs = [make_array_type(*array, writable=True) for array in (("i8", 1), ("i4", 3), ("f8", 2), ("u1", 1))]
    return compile_kernel(function, text, *syntax, *outputs, fastmath=EXACT_MATH)
