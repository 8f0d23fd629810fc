"""Converts label values to 0 and 1."""

import math
import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.signature import POSITIVE_SEPARATOR
from bernoullinet.encoding.vocabulary import EMPTY_CODE, Vocabulary, normalize_value
from bernoullinet.errors import ErrorCode, InvalidInput, Remedy, RowError, quote_value
from bernoullinet.reports.base import Label
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.reading import ColumnOptions
from bernoullinet.tables.cells import detect_currency, format_cell, is_number, parse_cell_number
from bernoullinet.tables.row_errors import MAX_FAULTS
from bernoullinet.tables.table import Batch, Values, factorize_values, format_value_list

MISSING_LABELS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "."})
IGNORED_CODE = EMPTY_CODE - 1  # the code of a label in `ignore_labels`
MAX_NOISE_FRACTION = 0.05  # of rows outside the two main values; above it, a column is not binary
_POSITIVE_TEXT = re.compile(
    r"y|yes|t|true|j|ja|wahr|oui|vrai|s[iíì]|sim|да|pos|positive|\+|present|case|success|pass(ed)?|on"
)
_NEGATIVE_TEXT = re.compile(
    r"n|no|f|false|nein|nee|falsch|non|faux|n[aã]o|нет|neg|negative|-|absent|control|fail(ure|ed)?|off|none|other"
    r"|(not|non|no)[ _-].*"
)
_LIST_SEPARATORS = ("+", ";", ",", "|", "/", "&", "\n")


class _LabelCount(NamedTuple):
    code: int
    text: str  # the most frequent spelling
    row_count: int
    first_row: int


@dataclass(frozen=True)
class BinaryLabels:
    y: NDArray[np.uint8]
    values: tuple[Label, Label]  # negative, positive
    warnings: tuple[str, ...] = ()


class LabelReader:
    """Encodes labels as they are read. `binarize_labels` then determines which are positive."""

    def __init__(self, options: ColumnOptions, column: str | None, *, keep_text: bool = False) -> None:
        self.options, self.column = options, column
        self._keep_text = keep_text  # JSON distinguishes "1" from 1; CSV does not
        self._typed_values: dict[str, Label] = {}
        self._vocabulary = Vocabulary(MISSING_LABELS)
        self._first_rows: list[int] = []  # by code
        self._ignored_keys = {normalize_value(format_cell(value)) for value in options.ignore_labels}
        self.blank_is_negative = False

    def detect_blank_class(self, texts: Iterable[str]) -> None:
        """Scan the labels before reading. If every non-blank label is positive, treat a blank as the negative class."""
        positives = {normalize_value(value) for candidate in self._parse_positive_label() for value in candidate}
        text_by_key: dict[str, str] = {}
        has_blank = False
        for text in texts:
            key = normalize_value(text)
            has_blank |= not key
            if key not in MISSING_LABELS and key not in text_by_key and key not in self._ignored_keys:
                text_by_key[key] = text
                if (positives or len(text_by_key) > 1) and self._is_negative(text, positives):
                    return
        if not (has_blank and text_by_key):
            return
        if not positives:
            (only_label,) = text_by_key.values()
            remedy = Remedy("Count a blank as no", {"positive_label": only_label})
            detail = f"expected two classes, found only {quote_value(only_label)} and blanks. {remedy}"
            raise self._build_error(detail, None, remedy, code="single_class")
        self._vocabulary = Vocabulary(MISSING_LABELS - {""})
        self.blank_is_negative = True

    def read_column(self, batch: Batch, column: int) -> NDArray[np.int32]:
        if self._keep_text:
            indices, texts = self._factorize_values(batch.get_values(column), batch.row_numbers)
        else:
            indices, texts = batch.factorize_column(column)
        return self._encode_texts(indices, texts, batch.row_numbers)

    def read_values(self, values: Values, rows: NDArray[np.int64]) -> NDArray[np.int32]:
        """Encode labels that were passed as a separate list."""
        indices, texts = self._factorize_values(values, rows)
        self.detect_blank_class(texts)
        return self._encode_texts(indices, texts, rows)

    def binarize_labels(self, codes: NDArray[np.int32]) -> BinaryLabels:
        counts = self._count_labels(codes)
        if len(counts) == 1:
            detail = f"expected two classes, found only {self._format_counts(counts)}"
            raise self._build_error(detail, code="single_class")
        if self.options.positive_label is not None:
            return self._binarize_one_vs_rest(codes, counts)
        if len(counts) > 2 or self.options.label_separator is not None:
            raise self._build_multiclass_error(counts)
        (negative, positive), is_unambiguous = _infer_class_order(counts)
        values = self._parse_value(negative.text), self._parse_value(positive.text)
        assumption = f"{quote_value(values[1])} is positive and {quote_value(values[0])} negative"
        warning = f"Assumed that {assumption}; set `positive_label`."
        return BinaryLabels((codes == positive.code).astype(np.uint8), values, () if is_unambiguous else (warning,))

    def build_mismatch_error(self, codes: NDArray[np.int32], values: tuple[Label, Label]) -> InvalidInput:
        expected = f"expected the model's labels, {quote_value(values[0])} and {quote_value(values[1])}"
        return self._build_error(f"{expected}, found {self._format_counts(self._count_labels(codes))}")

    def _count_labels(self, codes: NDArray[np.int32]) -> list[_LabelCount]:
        counts = np.bincount(codes, minlength=len(self._vocabulary))
        spellings = self._vocabulary.list_spellings()
        sorted_codes = self._vocabulary.list_sorted_codes(counts)
        return [_LabelCount(code, spellings[code], int(counts[code]), self._first_rows[code]) for code in sorted_codes]

    def _factorize_values(self, values: Values, rows: NDArray[np.int64]) -> tuple[NDArray[np.intp], list[str]]:
        if not isinstance(values, np.ndarray) and not set(map(type, values)) <= {bool, int, float, str, type(None)}:
            index = next(i for i, value in enumerate(values) if not isinstance(value, Label | None))
            row = int(rows[index])
            raise self._build_error(f"row {row}: expected a number or string, found {quote_value(values[index])}", row)
        indices, unique_values = factorize_values(values)
        for value in unique_values:
            if isinstance(value, float) and math.isinf(value):
                raise self._build_error(f"expected a finite number or a string, found {value}")
            self._typed_values.setdefault(format_cell(value), value.strip() if isinstance(value, str) else value)
        return indices, list(map(format_cell, unique_values))

    def _encode_texts(self, indices: NDArray[np.intp], texts: list[str], rows: NDArray[np.int64]) -> NDArray[np.int32]:
        previous_size = len(self._vocabulary)
        codes = self._vocabulary.encode(indices, texts)
        if len(self._vocabulary) > previous_size:
            first_rows = np.full(len(self._vocabulary) + 1, rows[-1])  # the last element serves EMPTY_CODE
            np.minimum.at(first_rows, codes, rows)
            self._first_rows += first_rows[previous_size:-1].tolist()
        if self._ignored_keys:
            is_ignored = np.array([normalize_value(text) in self._ignored_keys for text in texts], bool)
            codes[is_ignored[indices]] = IGNORED_CODE
        return codes

    def _parse_positive_label(self) -> list[list[str]]:
        """Return the interpretations of `positive_label` by priority: a string is one value, or else a list of them."""
        positive = self.options.positive_label
        if positive is None:
            return []
        if isinstance(positive, tuple):
            return [list(map(format_cell, positive))]
        text = format_cell(positive)
        separators = [separator for separator in (POSITIVE_SEPARATOR, ",") if separator in text]
        return [[text], *([part.strip() for part in text.split(separator)] for separator in separators)]

    def _split_label(self, text: str) -> list[str]:
        separator = self.options.label_separator
        return [part.strip() for part in text.split(separator)] if separator else [text]

    def _is_negative(self, text: str, positive_keys: Set[str]) -> bool:
        return positive_keys.isdisjoint(map(normalize_value, self._split_label(text)))

    def _binarize_one_vs_rest(self, codes: NDArray[np.int32], counts: list[_LabelCount]) -> BinaryLabels:
        ascending_counts = sorted(counts, key=attrgetter("row_count"))
        parts = [part for value in ascending_counts for part in self._split_label(value.text) if part]
        spelling_by_key = {normalize_value(part): part for part in parts}
        candidates = self._parse_positive_label()
        matches = [texts for texts in candidates if spelling_by_key.keys() & map(normalize_value, texts)]
        if not matches:
            if self.options.label_separator is None:
                self._reject_list_cells(set(map(normalize_value, candidates[0])), counts)
            detail = f"no row has {quote_value(self.options.positive_label)}; found {self._format_counts(counts)}"
            raise InvalidInput(f"positive_label: {detail}", code="invalid_label", field="positive_label")
        positives = {
            normalize_value(text): text if text in parts else spelling_by_key.get(normalize_value(text), text)
            for text in matches[0]
        }
        positive = POSITIVE_SEPARATOR.join(positives.values())
        negatives = [value for value in counts if self._is_negative(value.text, positives.keys())]
        if not negatives:
            detail = f"expected two classes, but every row has {quote_value(positive)}"
            raise self._build_error(detail, code="single_class")
        if len(negatives) > 1 and self.options.label_separator is None:
            self._reject_list_cells(positives, negatives)
        has_single_negative = len(negatives) == 1 and negatives[0].text and self.options.label_separator is None
        negative = self._parse_value(negatives[0].text) if has_single_negative else f"not {positive}"
        absent_texts = [text for key, text in positives.items() if key not in spelling_by_key]
        warnings = [f"No row has the label {quote_value(text)}." for text in absent_texts]
        if suspects := _find_suspect_negatives(positives, negatives):
            listing = self._format_redacted_counts(suspects)
            warnings.append(f"Every label except {quote_value(positive)} is negative: {listing}.")
        y = np.isin(codes, [value.code for value in negatives], invert=True)
        return BinaryLabels(y.astype(np.uint8), (negative, self._parse_value(positive)), tuple(warnings))

    def _reject_list_cells(self, positives: Collection[str], negatives: list[_LabelCount]) -> None:
        """Raise if a negative cell lists a positive value: poet+baker would be negative for positive_label=baker."""
        for separator in _LIST_SEPARATORS:
            list_cells = [value for value in negatives if _contains_positive_item(value.text, separator, positives)]
            if list_cells:
                first = min(list_cells, key=attrgetter("first_row"))
                remedy = Remedy("Count each value of such a list", {"label_separator": separator})
                rows = _format_row_count(sum(value.row_count for value in list_cells))
                detail = (
                    f"the positive label is an item of a list in {rows}, such as {quote_value(first.text)} in row "
                    f"{first.first_row}. {remedy} If each cell is one value, set it to a character that no cell "
                    "contains"
                )
                raise self._build_error(detail, first.first_row, remedy, code="ambiguous_label")

    def _build_multiclass_error(self, counts: list[_LabelCount]) -> InvalidInput:
        rarest = min(counts, key=attrgetter("row_count"))
        row = rarest.first_row if rarest.row_count < MIN_DISCLOSED_ROWS else None
        location = "" if row is None else f" ({quote_value(rarest.text)} is in row {row})"
        by_count = sorted(counts, key=attrgetter("row_count"), reverse=True)
        values = dict.fromkeys(part for value in by_count[:4] for part in self._split_label(value.text)[:4] if part)
        remedies = [Remedy(f"Set {quote_value(text)} against the rest", {"positive_label": text}) for text in values]
        detail = f"expected two values, found {len(counts):,}: {self._format_counts(counts)}{location}"
        hint = "To train one or more values against the rest, name them in `positive_label`"
        if self.options.label_separator is not None or not is_nearly_binary([value.row_count for value in by_count]):
            return self._build_error(f"{detail}. {hint}", row, *remedies, code="too_many_values")
        rare_values = sorted(by_count[2:], key=attrgetter("first_row"))
        texts = [value.text for value in rare_values]
        rows = _format_row_count(sum(value.row_count for value in rare_values))
        remedy = Remedy(
            f"Leave out the {rows} labelled {format_value_list(texts)}",
            {"ignore_labels": [*self.options.ignore_labels, *texts]},
        )
        error = self._build_error(f"{detail}. {remedy} {hint}", row, remedy, *remedies[:2], code="too_many_values")
        expected = f"expected {quote_value(by_count[0].text)} or {quote_value(by_count[1].text)}"
        error.faults = [
            RowError(
                row=value.first_row,
                column=self.column,
                reason="rare label",
                detail=f"{expected}, found {self._format_counts([value])}",
            )
            for value in rare_values[:MAX_FAULTS]
        ]
        return error

    def _parse_value(self, text: str) -> Label:
        if text in self._typed_values:
            return self._typed_values[text]
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = parse_cell_number(text, None) if text[-1:].isdigit() and not detect_currency(text) else math.nan
        return (int(number) if number.is_integer() else number) if abs(number) < 2**53 else text

    def _format_counts(self, counts: list[_LabelCount]) -> str:
        order = sorted(counts, key=lambda value: (-value.row_count, value.code))
        parts = [
            f"{quote_value(self._parse_value(value.text))} in {_format_row_count(value.row_count)}"
            for value in order[:6]
        ]
        return ", ".join(parts) + (f" and {len(order) - 6:,} more" if len(order) > 6 else "")

    def _format_redacted_counts(self, counts: list[_LabelCount]) -> str:
        """Format counts for the report, which is distributed with the model. A rare value is cited only by row."""
        frequent = [value for value in counts if value.row_count >= MIN_DISCLOSED_ROWS]
        rare_rows = sorted(value.first_row for value in counts if value.row_count < MIN_DISCLOSED_ROWS)
        parts = [self._format_counts(frequent)] if frequent else []
        if len(rare_rows) == 1:
            parts.append(f"a rare value in row {rare_rows[0]}")
        elif rare_rows:
            parts.append(f"rare values in rows {format_value_list(rare_rows, 4)}")
        return ", and ".join(parts)

    def _build_error(
        self, detail: str, row: int | None = None, *remedies: Remedy, code: ErrorCode = "invalid_label"
    ) -> InvalidInput:
        if self.column is None:
            return InvalidInput(f"labels: {detail}", code=code, field="labels", row=row, remedies=remedies)
        message = f"the label column {quote_value(self.column)}: {detail}"
        return InvalidInput(message, code=code, row=row, column=self.column, remedies=remedies)


def is_nearly_binary(row_counts: Sequence[int]) -> bool:
    """Return whether descending `row_counts` are of two values, ignoring rare ones such as a Yse among Yes and No."""
    if len(row_counts) <= 2:
        return len(row_counts) == 2
    _, second_count, *noise_counts = row_counts
    max_noise_count = max(1, MAX_NOISE_FRACTION * sum(row_counts))
    return noise_counts[0] < min(second_count, MIN_DISCLOSED_ROWS) and sum(noise_counts) <= max_noise_count


def _contains_positive_item(text: str, separator: str, positives: Collection[str]) -> bool:
    """Return whether `text` is a list that includes one of `positives`. "A+" and "1,5" are not lists."""
    keys = [key for key in map(normalize_value, text.split(separator)) if key]
    return len(keys) > 1 and any(key in positives for key in keys) and not (separator == "," and is_number(text))


def _find_suspect_negatives(positives: Collection[str], negatives: list[_LabelCount]) -> list[_LabelCount]:
    """Return the negative labels that may not be intended as negative."""
    # In a yes/no column, a third value is probably an unknown, a typo or a total. In other columns, a value is suspect
    # if one of its words is a positive label, or if it is rare and spelled almost like one.
    if len(negatives) < 2:
        return []
    if len(positives) == 1 and all(_POSITIVE_TEXT.fullmatch(key) or key == "1" for key in positives):
        return negatives
    words = [key for key in positives if not is_number(key)]
    suspects = []
    for value in negatives:
        key = normalize_value(value.text)[:100]
        is_misspelled = value.row_count < MIN_DISCLOSED_ROWS and get_close_matches(key, words, cutoff=0.75)
        if (is_misspelled or not set(words).isdisjoint(re.findall(r"\w+", key))) and not _NEGATIVE_TEXT.fullmatch(key):
            suspects.append(value)
    return suspects


def _format_row_count(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _infer_class_order(counts: list[_LabelCount]) -> tuple[list[_LabelCount], bool]:
    """Return two sorted labels as (negative, positive), and whether that is certain. If not, the second is positive."""
    keys = [normalize_value(value.text) for value in counts]
    polarities = [bool(_POSITIVE_TEXT.fullmatch(key)) - bool(_NEGATIVE_TEXT.fullmatch(key)) for key in keys]
    is_unambiguous = polarities[0] != polarities[1] or all(math.isfinite(parse_cell_number(key)) for key in keys)
    return (counts[::-1] if polarities[0] > polarities[1] else counts), is_unambiguous
