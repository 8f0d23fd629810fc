"""Parses JSON request bodies. A numeric matrix is scanned into NumPy without creating Python objects.

The rest goes to pydantic's parser, which accepts NaN and huge numbers, so that validation can report their location.
"""

import secrets
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from bernoullinet.api.http.json_scan import load_kernels
from bernoullinet.errors import InvalidInput, MalformedInputError, quote_value
from bernoullinet.tables.tokens import FAILED, OPEN_ARRAY, OPEN_OBJECT

MAX_INLINE_MATRIX_BYTES, MAX_INLINE_NUMBERS = 2**22, 200_000  # a matrix within both limits is parsed in about 4 ms
CHUNK_BYTES = 2**16  # other JSON of this size is parsed within 1 ms, during which the parser holds the GIL
MAX_LARGE_DEPTH = 6  # nesting limit for values above CHUNK_BYTES, since each level rescans them
VALUE_BYTES, STRING_BYTES, CONTAINER_BYTES = 48, 40, 160  # approximate sizes as Python objects

Bytes = bytes | bytearray
Names = tuple[str, ...]
Extraction = tuple[NDArray[np.float64] | None, Names | None, Bytes]
# Reserves the bytes that the next step needs, and may raise. A size of 0 announces a long-running step.
Reserve = Callable[[int], None]

PLACEHOLDER = secrets.token_hex(8)  # replaces an extracted matrix, to identify the key that held it
_QUOTED_PLACEHOLDER = f'"{PLACEHOLDER}"'.encode()
_WHITESPACE = b" \t\r\n"
_CLOSING_BRACKETS = {OPEN_ARRAY: b"]", OPEN_OBJECT: b"}"}


def skip_reservation(_: int) -> None:
    """A `Reserve` callback that imposes no limit."""


class MatrixExtractor:
    """Extracts the numeric matrix under `key`, at nesting level `depth` of a JSON body."""

    def __init__(self, key: str, depth: int, *, allow_flat: bool = False, allow_objects: bool = False) -> None:
        self._key = np.frombuffer(key.encode(), np.uint8)
        self._depth = depth
        self._allow_flat = allow_flat
        self._allow_objects = allow_objects

    def extract(self, text: Bytes, reserve: Reserve) -> Extraction:
        """Return the matrix, any row keys, and `text` with PLACEHOLDER for the matrix; or else None, None, `text`."""
        buffer = np.frombuffer(text, np.uint8)
        if len(text) > MAX_INLINE_MATRIX_BYTES:
            reserve(0)
        if len(text) > 2 * MAX_INLINE_NUMBERS:
            number_count = load_kernels().estimate_matrix_size(buffer, self._key, self._depth)
            if number_count > MAX_INLINE_NUMBERS:
                reserve(8 * number_count)
        matrix, start, end, first, first_end = load_kernels().read_matrix(buffer, self._key, self._depth)
        if end == FAILED or (first == start and not self._allow_flat):
            return None, None, text
        names = None
        if text[first] == OPEN_OBJECT:
            names = _parse_keys(text[first:first_end]) if self._allow_objects else ()
            if len(names) != matrix.shape[1]:
                return None, None, text
        remainder = b"".join((text[:start], _QUOTED_PLACEHOLDER, text[end:]))
        return (matrix[0] if first == start else matrix), names, remainder


def _parse_keys(row: Bytes) -> Names:
    """Return the keys of the JSON object `row`, or () if it is invalid or exceeds CHUNK_BYTES."""
    with suppress(ValueError):
        if len(row) <= CHUNK_BYTES:
            return tuple(from_json(row))
    return ()


FEATURES_EXTRACTOR = MatrixExtractor("features", 1, allow_objects=True)
TRAINING_EXTRACTOR = MatrixExtractor("features", 1)  # objects often hold the label, whose 1 must not become 1.0


def parse_document(
    text: Bytes, reserve: Reserve = skip_reservation, extractor: MatrixExtractor = FEATURES_EXTRACTOR
) -> dict[str, Any]:
    """Parse a JSON object. Uniform numeric `features` become a float64 array, and any row keys `feature_names`."""
    return assemble_document(text, extractor.extract(text, reserve), reserve)


def assemble_document(text: Bytes, extraction: Extraction, reserve: Reserve) -> dict[str, Any]:
    """Finish `parse_document` for a `text` whose matrix is already extracted."""
    matrix, names, remainder = extraction
    document = parse_remainder(remainder, text, reserve)
    if matrix is None or document.get("features") != PLACEHOLDER:  # a later duplicate key may override the matrix
        return document
    if names is None:
        return document | {"features": matrix}
    if document.get("feature_names") is None:
        return document | {"features": matrix, "feature_names": names}
    return parse_remainder(text, text, reserve)  # `feature_names` selects among the keys


def parse_remainder(remainder: Bytes, full_text: Bytes, reserve: Reserve) -> dict[str, Any]:
    """Parse `remainder`, the text left after extracting the matrix from `full_text`."""
    try:
        document = _parse_value(remainder, reserve)
    except ValueError as error:
        if isinstance(error, InvalidInput):
            raise
        if remainder is not full_text and len(full_text) <= CHUNK_BYTES:
            return parse_remainder(full_text, full_text, reserve)  # to report the error's original line and column
        cause = str(error) if len(full_text) <= CHUNK_BYTES else str(error).partition(" at line ")[0]
        raise MalformedInputError(f"expected a JSON body in UTF-8: {cause[:200]}") from None
    if not isinstance(document, dict):
        raise InvalidInput(f"expected a JSON object, found {quote_value(document)}", code="wrong_type")
    return document


def _parse_value(text: Bytes, reserve: Reserve) -> Any:
    if text.startswith(BOM_UTF8):
        text = text[len(BOM_UTF8) :]
    if len(text) <= CHUNK_BYTES:
        return from_json(text)
    reserve(0)
    values, strings, containers = _count_values(text)
    reserve(len(text) // 2 + VALUE_BYTES * values + STRING_BYTES * strings + CONTAINER_BYTES * containers)
    return _parse_in_chunks(np.frombuffer(text, np.uint8), 1, reserve)


def _count_values(text: Bytes) -> tuple[int, int, int]:
    """Return the counts of values, strings and containers. Reject a body of mostly empty rows before parsing it."""
    values, strings, containers, empty_count = load_kernels().count_values(np.frombuffer(text, np.uint8))
    if empty_count > 10_000 and 2 * empty_count > values:
        message = f"expected non-empty rows, found {empty_count:,} empty rows. Remove them."
        raise InvalidInput(message, code="wrong_shape")
    return values, strings, containers


def _parse_in_chunks(text: NDArray[np.uint8], depth: int, reserve: Reserve) -> Any:
    """Parse a large value in chunks of members, so that other threads can take the GIL between chunks."""
    text = _strip_whitespace(text)
    if len(text) <= CHUNK_BYTES or text[0] not in _CLOSING_BRACKETS:
        return from_json(text.tobytes())
    if depth > MAX_LARGE_DEPTH:
        raise ValueError(f"a value over {CHUNK_BYTES:,} bytes is nested more than {MAX_LARGE_DEPTH} levels deep")
    opening, closing = text[:1].tobytes(), _CLOSING_BRACKETS[text[0]]
    if text[-1:].tobytes() != closing:
        raise ValueError(f"expected {closing.decode()} at the end of a value")
    content = _strip_whitespace(text[1:-1])
    members: Any = [] if opening == b"[" else {}
    add_members = members.extend if opening == b"[" else members.update
    start = 0
    while len(content) and start <= len(content):
        reserve(0)
        end, colon = load_kernels().find_chunk_end(content, start, CHUNK_BYTES)
        if end - start <= CHUNK_BYTES:
            chunk = from_json(opening + content[start:end].tobytes() + closing)
        elif opening == b"[":
            chunk = [_parse_in_chunks(content[start:end], depth + 1, reserve)]
        else:
            key = from_json(content[start : max(colon, start)].tobytes())
            if not isinstance(key, str):
                raise ValueError("key must be a string")
            chunk = {key: _parse_in_chunks(content[colon + 1 : end], depth + 1, reserve)}
        if not chunk:
            raise ValueError("expected a value before and after each comma")
        add_members(chunk)
        start = end + 1
    return members


def _strip_whitespace(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    while len(text) and text[0] in _WHITESPACE:
        block = text[:CHUNK_BYTES].tobytes()
        text = text[len(block) - len(block.lstrip(_WHITESPACE)) :]
    while len(text) and text[-1] in _WHITESPACE:
        block = text[-CHUNK_BYTES:].tobytes()
        text = text[: len(text) - len(block) + len(block.rstrip(_WHITESPACE))]
    return text
