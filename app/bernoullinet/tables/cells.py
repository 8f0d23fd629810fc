"""Converts single cells to text and to numbers, and detects decimal marks."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from statistics import mode
from typing import NamedTuple

import numpy as np

UNPARSABLE = math.inf
MISSING_TOKENS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."})
# Empty among numbers or dates. A label or an id may have these as values.
MISSING_NUMBER_TOKENS = MISSING_TOKENS | {
    *("unknown", "unk", "not known", "don't know", "missing", "undefined", "unspecified", "unavailable", "no data"),
    *(f"not {word}" for word in ("available", "applicable", "recorded", "reported", "stated", "specified")),
    *("n.a.", "n.a", "n.d.", "n/d", "nat", "--", "\u2014", "\\n", "(blank)", "(null)"),
}

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}  # signs and digits
_TO_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | _FULL_WIDTH_TO_ASCII
_TO_DIGIT_SHAPE = str.maketrans("23456789", "1" * 8)  # keeps a number's syntax, and leaves few distinct cells
_SINGLE_DIGIT_RUN = re.compile(r"\D*+(?:\d[\d.,' ]*+(?:e[-+]?\d++)?\D*+)?")  # rejects ids and dates early
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group_mark} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?",
        re.ASCII,
    )
    for mark, group_mark in (".,", ",.")
}
_CURRENCY = (
    r"(?:(?:us|ca|au|nz|hk|mx|[acrs])?\$|[¢-¥฿₠-₿]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln|czk"
    r"|huf|zar|kr\.?|zł|kč|rs\.?)"
)
_CURRENCY_PATTERN = re.compile(_CURRENCY)
_DIGITS = r"(?P<digits>[\d.,](?:[\d.,' ]*\d)?)(?:[.,]--?)?"
_AMOUNT_PATTERNS = [
    re.compile(rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY}) ?(?P<inner>[-+]?){_DIGITS}"),
    re.compile(rf"(?P<sign>[-+]?)(?P<inner>){_DIGITS} ?(?P<currency>{_CURRENCY})"),
]
_ZERO_AMOUNT = re.compile(rf"{_CURRENCY} *-|- *{_CURRENCY}")  # 0 in a spreadsheet's accounting format
_TO_FLOAT_SYNTAX = {mark: str.maketrans(mark, ".", group_mark + " '") for mark, group_mark in (".,", ",.")}


def fold_text(text: str) -> str:
    """Normalize `text` for comparison: NFKC, case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _is_empty(cell: object) -> bool:
    """Return whether `cell` is None or unequal to itself, like NaN and pandas' NaT and NA."""
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # bool(pd.NA) raises
        return True
    except ValueError:  # an array, which is how pandas stores a list
        return False


def format_cell(cell: object) -> str:
    """Return `cell` as trimmed CSV text. Dates and times are ISO 8601."""
    if isinstance(cell, str):
        return cell.strip()
    if _is_empty(cell):
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta):
        return _format_duration(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace").strip()
    return str(cell)


def _format_duration(duration: datetime.timedelta) -> str:
    """Format `duration` as a spreadsheet does, such as -08:00:00 or 36:30:00."""
    minutes, remainder = divmod(abs(duration), datetime.timedelta(minutes=1))
    fraction = f".{remainder.microseconds:06}".rstrip(".0")
    return f"{'-' if duration.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{remainder.seconds:02}{fraction}"


def parse_cell_number(cell: object, mark: str | None = ".") -> float:
    """Return `cell` as a float, NaN if it is empty, or UNPARSABLE. `mark` is the decimal mark, or None if unknown."""
    if isinstance(cell, str):
        return _parse_number_text(cell, mark)
    if isinstance(cell, float | int | Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:
            return UNPARSABLE
    return math.nan if _is_empty(cell) else UNPARSABLE


def _normalize_text(text: str) -> str:
    return (text if text.isascii() else text.translate(_TO_ASCII)).strip().lower()


class _Amount(NamedTuple):
    digits: str  # including the sign
    currency: str


def _parse_amount(text: str) -> _Amount | None:
    """Parse normalized `text` as money, such as $30.32, -30,32 € or CHF 30.-. Parentheses mean a negative amount."""
    if len(text) > 50 or not _CURRENCY_PATTERN.search(text):
        return None
    is_negative = text.endswith(")") and text.count("(") == 1
    unbracketed = text[:-1].replace("(", "") if is_negative else text
    for pattern in _AMOUNT_PATTERNS:
        if match := pattern.fullmatch(unbracketed):
            return _Amount("-" * is_negative + match["sign"] + match["inner"] + match["digits"], match["currency"])
    return None


def detect_currency(cell: object) -> str:
    """Return the currency symbol or code in `cell`, or "" if it is not an amount of money."""
    amount = _parse_amount(_normalize_text(cell)) if isinstance(cell, str) else None
    return amount.currency.upper().rstrip(".") if amount else ""


def _parse_number_text(text: str, mark: str | None) -> float:
    text = _normalize_text(text)
    if text in MISSING_NUMBER_TOKENS:
        return math.nan
    if text in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES[text]
    if not _SINGLE_DIGIT_RUN.fullmatch(text):
        return UNPARSABLE
    digits = text.removesuffix("%").removesuffix("°").rstrip()
    if _ZERO_AMOUNT.fullmatch(text):
        return 0.0
    if amount := _parse_amount(text):
        digits = amount.digits
        if mark is None and "," in digits and amount.currency in "$£¥" and not text.endswith(amount.currency):
            mark = "." if _AMBIGUOUS_NUMBER.fullmatch(digits) else None  # in $1,234 the comma groups thousands
    if mark is None and _AMBIGUOUS_NUMBER.fullmatch(digits):
        return UNPARSABLE
    for candidate in mark or ".,":
        if _NUMBER_PATTERNS[candidate].fullmatch(digits):
            float_text = digits.translate(_TO_FLOAT_SYNTAX[candidate])
            return float(float_text + "e-2" if text.endswith("%") and "e" not in float_text else float_text)
    return UNPARSABLE


def is_number(cell: object) -> bool:
    marks = ".," if isinstance(cell, str) and not cell.isalnum() else "."
    return any(math.isfinite(parse_cell_number(cell, mark)) for mark in marks)


def detect_decimal_marks(cells: Iterable[object]) -> set[str]:
    """Return the decimal marks that `cells` require: 2,5 requires a comma, while 1,234 parses with either mark."""
    texts = "\0".join([cell for cell in cells if isinstance(cell, str)])
    marks: set[str] = set()
    for shape in set(texts.translate(_TO_DIGIT_SHAPE).split("\0")):
        found_marks = "." * shape.count(".") + "," * shape.count(",")
        if len(found_marks) > 1 or not marks.issuperset(found_marks):
            valid_marks = [mark for mark in ".," if math.isfinite(_parse_number_text(shape, mark))]
            marks.update(valid_marks if len(valid_marks) == 1 else ())
    return marks


def _is_point_ambiguous(cell: object) -> bool:
    """Return whether `cell` suggests that a point may be a thousands separator, as in 1.234 €."""
    return isinstance(cell, str) and ("," in cell or ("." in cell and detect_currency(cell) in ("€", "EUR")))


class DecimalMarkResolver:
    """Resolves each column's decimal mark from `explicit_mark`, else the column's cells, else the rest of the file.

    If no cell determines the mark, 1,234 is ambiguous. So is 1.234, unless `assume_point` is true.
    """

    def __init__(
        self, explicit_mark: str | None = None, sample: Iterable[object] = (), *, assume_point: bool = True
    ) -> None:
        marks = {explicit_mark} if explicit_mark else detect_decimal_marks(sample)
        self.explicit_mark, self._has_evidence = explicit_mark, bool(marks)
        self._is_point_assumed = not marks and assume_point
        self._file_mark = "." if self._is_point_assumed else marks.pop() if len(marks) == 1 else None
        self._column_marks: dict[int, str] = {}
        self._default_marks: Mapping[int, str] = {}
        self._default_mark: str | None = None
        self.currencies: dict[int, str] = {}  # the first currency seen in each column

    def parse_numbers(self, column: int, cells: Sequence[object]) -> list[float]:
        """Parse `cells` of `column` with `parse_cell_number`. An amount in a second currency is UNPARSABLE."""
        mark = self._resolve_mark(column, cells)
        values = [parse_cell_number(cell, mark) for cell in cells]
        text_cells = {i: cell for i, cell in enumerate(cells) if isinstance(cell, str) and values[i] != UNPARSABLE}
        if _CURRENCY_PATTERN.search("\n".join(text_cells.values()).lower()):
            for index, cell in text_cells.items():
                if (currency := detect_currency(cell)) and self.currencies.setdefault(column, currency) != currency:
                    values[index] = UNPARSABLE
        return values

    def set_defaults(self, mark: str | None, marks_by_column: Mapping[int, str]) -> None:
        """Set the marks from training: `marks_by_column` yields to a column's cells, and `mark` to any cell."""
        self._default_mark, self._default_marks = mark, marks_by_column

    def get_detected_mark(self, column: int) -> str | None:
        """Return the mark that the cells read so far have shown for `column`, or None if it is only assumed."""
        return self._column_marks.get(column, self._file_mark if self._has_evidence else None)

    def get_file_mark(self) -> str | None:
        """Return the file's predominant decimal mark, based on the rows read so far."""
        if self._column_marks and (self._is_point_assumed or self._file_mark is None):
            return mode(self._column_marks.values())
        return self._file_mark

    def get_column_mark(self, column: int) -> str | None:
        column_mark = self.explicit_mark or self._column_marks.get(column) or self._default_marks.get(column)
        return column_mark or self.get_detected_mark(column) or self._default_mark or self._file_mark

    def _resolve_mark(self, column: int, cells: Sequence[object]) -> str | None:
        """Return the decimal mark for `cells`, or None if only cells that are unambiguous alone can be parsed."""
        if self.explicit_mark is None and column not in self._column_marks:
            marks = detect_decimal_marks(cells)
            has_default = self._default_mark is not None or column in self._default_marks
            if len(marks) == 1:
                self._column_marks[column] = marks.pop()
            elif marks or (self._is_point_assumed and not has_default and any(map(_is_point_ambiguous, cells))):
                return None
        return self.get_column_mark(column)
