"""Formats CSV cells and lines, escaping text that a spreadsheet would evaluate as a formula."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bernoullinet.tables.cells import format_cell

# These patterns must behave the same in Python's `re` and in Arrow's RE2, which formats whole batches.
FORMULA_PATTERN = r"^[\t\r]|^[ \n]*[-=+@＝＋－＠]"  # noqa: RUF001
SIGNED_NUMBER_PATTERN = r"^ *[-+][$€£¥]?[0-9.,]*([eE][-+]?[0-9]+)?( ?[%$€£¥])? {0,9}$"
_FORMULA_REGEX = re.compile(FORMULA_PATTERN)
_SIGNED_NUMBER_REGEX = re.compile(SIGNED_NUMBER_PATTERN)
_NUMBER_TYPES = (float, int, np.floating)


@dataclass(frozen=True)
class Dialect:
    """The conventions that a spreadsheet needs in order to parse a CSV file correctly."""

    separator: str = ","
    decimal: str = "."
    preamble: str = ""  # a byte-order mark, a `sep=` line, both or neither

    @cached_property
    def quoting_pattern(self) -> str:
        """Matches cells that need quotes. It includes other locales' separators, after which a formula could start."""
        return rf'[";\t\r\n\x{ord(self.separator):02x}]|,([^0-9]|$)'

    @cached_property
    def special_bytes(self) -> bytes:
        """A cell that contains none of these bytes needs no quotes."""
        return f'";\t\r\n,{self.separator}'.encode()


DEFAULT_DIALECT = Dialect()


def format_csv_cell(cell: object, dialect: Dialect = DEFAULT_DIALECT) -> str:
    text = cell if isinstance(cell, str) else format_cell(cell)
    if isinstance(cell, _NUMBER_TYPES):
        text = text.replace(".", dialect.decimal)
    elif _FORMULA_REGEX.search(text) and not _SIGNED_NUMBER_REGEX.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(dialect.quoting_pattern, text) else text


def format_csv_line(cells: Iterable[object], dialect: Dialect = DEFAULT_DIALECT) -> bytes:
    return (dialect.separator.join(format_csv_cell(cell, dialect) for cell in cells) + "\n").encode(errors="replace")
