"""Cell normalization and row errors for the birth parsers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from bernoullinet.errors import ErrorCode, quote_value

MAX_CELL_LENGTH = 100

Columns = Mapping[str, Sequence[Any]]  # keyed by birth field or column role

_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "unknown", "?", "-", "."}
_SYMBOL_TRANSLATION = str.maketrans("\u2212\u2013\u00ba", "--°")


class BirthRowError(NamedTuple):
    row: int  # zero-based
    reason: str  # a fixed string per cause, used as a counter key
    column: str
    message: str
    code: ErrorCode


def normalize_cell(cell: object) -> str:
    """Return `cell` in lower case with normalized spaces and signs, or "" for a missing value."""
    text = str(cell).strip().lower()
    if len(text) > MAX_CELL_LENGTH:
        return "too long"
    if not text.isascii():
        text = " ".join(normalize("NFKC", text.translate(_SYMBOL_TRANSLATION)).split())
    return "" if text in _MISSING_MARKERS else text


def normalize_cells(cells: Sequence[object]) -> list[str]:
    return list(map(normalize_cell, cells))


def format_cell_error(message: str, cell: object) -> str:
    """Insert the cell's value into the first sentence of `message`. Later sentences are advice."""
    actual = "nothing" if cell is None or cell == "" else quote_value(cell)
    if not message.startswith("expected"):
        return f"found {actual}, but {message}"
    expected, separator, advice = message.partition(". ")
    return f"{expected}, found {actual}{separator}{advice}"
