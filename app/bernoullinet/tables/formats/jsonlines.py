"""Readers for JSON Lines, whose rows are numbered by line, and for a JSON array of rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from bernoullinet.errors import InvalidInput, MalformedInputError, TooLargeError, quote_value
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.cells import DecimalMarkResolver, fold_text
from bernoullinet.tables.formats.scanned import MAX_BLOCK_SCALE, JsonBatch, decode_json_columns, scan_json_cells
from bernoullinet.tables.formats.size_estimates import estimate_text_size
from bernoullinet.tables.headers import SAMPLE_ROWS
from bernoullinet.tables.memory import (
    build_row_batch,
    compute_batch_scale,
    compute_batch_size,
    infer_row_width,
    wrap_rows,
)
from bernoullinet.tables.prefetch import prefetch_items
from bernoullinet.tables.source import Source, check_empty_rows, encode_utf8, read_line
from bernoullinet.tables.table import MAX_COLUMNS, Batch, Header, MalformedRow, Table

BLOCK_CHARACTERS = 2**21
SAMPLE_CHARACTERS = 2**16
_NONSTANDARD_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+"?)|\bNaN\b|(-?Infinity|(?<![\w.+-])-?[0-9]{20,}+(?![.eE]))')
_TO_DIGIT_MASK = bytes.maketrans(b"123456789:,[-\t\r\n", b"0" * 9 + b" " * 7)


class _LineBlock(NamedTuple):
    data: bytes  # complete lines
    first_line: int  # counted from 1
    line_count: int


def read_json_lines(source: Source, options: ReadOptions) -> Table:
    sample_rows = _read_sample_rows(source, options)
    keys: list[str] | None = None
    canonical_keys: dict[str, str] = {}
    if isinstance(sample_rows[0], dict):
        canonical_keys = _collect_keys(source, options)
        keys = list(dict.fromkeys(canonical_keys.values()))
        header = Header.from_names(keys)
    elif isinstance(sample_rows[0], list):
        header = Header.make_positional(infer_row_width(sample_rows))
    else:
        raise InvalidInput(
            f"expected an object or a list on each line, found {quote_value(sample_rows[0])}", code="wrong_type"
        )
    width, decimal_marks = len(header.raw_names), DecimalMarkResolver(options.decimal)
    has_key_variants = len(canonical_keys) > width
    batch_size = compute_batch_size(width)

    def iter_batches() -> Iterator[Batch]:
        cell_count = 0
        for block in _iter_blocks(source, options, BLOCK_CHARACTERS * compute_batch_scale(width, MAX_BLOCK_SCALE)):
            cell_count += block.line_count * width
            source.check_uncompressed_size(cell_count)
            cells = None if has_key_variants else scan_json_cells(block.data, block.line_count, tuple(keys or ()))
            if cells and (columns := decode_json_columns(cells)) is not None:
                yield JsonBatch(header, block.first_line + cells.lines, decimal_marks, columns, cells=cells)
                continue
            line_numbers, rows = _parse_lines(block)
            if has_key_variants:
                rows = [_normalize_keys(row, canonical_keys) for row in rows]
            for start in range(0, len(rows), batch_size):
                span = slice(start, start + batch_size)
                yield build_row_batch(header, line_numbers[span], rows[span], keys, decimal_marks)

    return Table(header, iter_batches, source.name, {"format": "jsonl"})


def read_json(source: Source, options: ReadOptions) -> Table:
    with source.open() as file:
        if source.max_bytes is not None and estimate_text_size(file, in_memory=True).memory_bytes > source.max_bytes:
            detail = f"needs more than the limit of {source.max_bytes:,} bytes of memory to load; save it as JSON Lines"
            raise TooLargeError(f"{quote_value(source.name)} {detail}")
    with source.open_text(options.encoding) as stream:
        document = stream.read()
    encode_utf8(document, options.encoding, 1)
    try:
        rows = _load_json(document)
    except orjson.JSONDecodeError as error:
        raise MalformedInputError(f"line {error.lineno}: {_describe_json_error(error)}", row=error.lineno) from None
    return replace(wrap_rows(rows, decimal=options.decimal), filename=source.name, metadata={"format": "json"})


def _read_sample_rows(source: Source, options: ReadOptions) -> list[Any]:
    for block in _iter_blocks(source, options, SAMPLE_CHARACTERS):
        line_numbers, rows = _parse_lines(block)
        if rows and isinstance(rows[0], MalformedRow):  # the file is probably in another format
            raise MalformedInputError(f"line {line_numbers[0]}: {rows[0].detail}", row=line_numbers[0])
        if rows:
            return rows[:SAMPLE_ROWS]
    return [None]


def _collect_keys(source: Source, options: ReadOptions) -> dict[str, str]:
    """Map every key in the file to its column name. Keys that differ only in case share a column."""
    canonical_keys: dict[str, str] = {}
    first_variants: dict[str, str] = {}
    blocks = _iter_blocks(source, options, BLOCK_CHARACTERS // 8)  # small, because a new key forces a slow parse
    for block in prefetch_items(blocks):
        if scan_json_cells(block.data, block.line_count, tuple(canonical_keys)):
            continue
        line_numbers, rows = _parse_lines(block)
        objects = [row for row in rows if isinstance(row, dict)]
        if set().union(*objects) <= canonical_keys.keys():
            continue
        for row in objects:
            for key in [key for key in row if key not in canonical_keys]:
                first_variant = first_variants.setdefault(fold_text(key), key)
                canonical_keys[key] = key if first_variant in row else first_variant
        if len(canonical_keys) > MAX_COLUMNS:
            message = f"expected at most {MAX_COLUMNS:,} distinct keys, found more in rows 1 to {line_numbers[-1]}"
            raise InvalidInput(message, code="too_many_columns")
    return canonical_keys


def _normalize_keys(row: object, canonical_keys: dict[str, str]) -> object:
    return {canonical_keys[key]: cell for key, cell in row.items()} if isinstance(row, dict) else row


def _iter_blocks(source: Source, options: ReadOptions, block_size: int) -> Iterator[_LineBlock]:
    lines_read = nonempty_count = 0
    with source.open_text(options.encoding) as stream:
        while block := stream.read(block_size) + read_line(stream):
            data = encode_utf8(block if block.endswith("\n") else block + "\n", options.encoding, lines_read + 1)
            lengths = np.diff(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), prepend=-1)
            nonempty_count += int(np.count_nonzero(lengths > len("{}\n")))
            check_empty_rows(lines_read + len(lengths), nonempty_count)
            yield _LineBlock(data, lines_read + 1, len(lengths))
            lines_read += len(lengths)


def _parse_lines(block: _LineBlock) -> tuple[list[int], list[Any]]:
    """Return the numbers and values of the non-blank lines. A line of invalid JSON becomes a `MalformedRow`."""
    numbered_lines = enumerate(block.data.decode().split("\n"), block.first_line)
    nonblank_lines = {number: line for number, line in numbered_lines if line and not line.isspace()}
    if not _has_big_integer(block.data):
        with suppress(orjson.JSONDecodeError):
            return list(nonblank_lines), list(map(orjson.loads, nonblank_lines.values()))
    return list(nonblank_lines), list(map(_parse_line, nonblank_lines.values()))


def _parse_line(line: str) -> Any:
    try:
        return _load_json(line.rstrip())
    except orjson.JSONDecodeError as error:
        return MalformedRow(_describe_json_error(error), "not JSON", code="malformed_input")


def _has_big_integer(data: bytes) -> bool:
    """Return whether `data` may contain an integer beyond 64 bits, such as a long id, which orjson rounds."""
    return b" " + b"0" * 20 in data.translate(_TO_DIGIT_MASK)


def _to_standard_json(match: re.Match[str]) -> str:
    """Replace NaN with null, and quote long integers and Infinity. The latter is then rejected as non-numeric."""
    string_literal, number_literal = match.groups()
    return string_literal or (f'"{number_literal}"' if number_literal else "null")


def _load_json(text: str) -> Any:
    if "NaN" in text or "Infinity" in text or _has_big_integer(text.encode()):  # json.dumps emits all three
        text = _NONSTANDARD_NUMBER.sub(_to_standard_json, text)
    return orjson.loads(text.removeprefix("\ufeff"))


def _describe_json_error(error: orjson.JSONDecodeError) -> str:
    return f"expected one JSON row per line, or one list of rows ({error.msg}, at character {error.colno})"
