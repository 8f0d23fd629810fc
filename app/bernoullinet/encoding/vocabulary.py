"""Maps the distinct values of a label, category or group column to integer codes."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bernoullinet.tables.cells import detect_currency, fold_text, format_cell, parse_cell_number

EMPTY_CODE = -1
UNKNOWN_CODE = -2
MIN_SPELLING_ROWS = 5  # a spelling with this count, and this fraction of its value's rows, is not a typo
MIN_SPELLING_FRACTION = 0.1

LookupTables = dict[Callable[[str], str], dict[str, int]]


def normalize_value(text: str) -> str:
    """Return the key under which texts are one value: Red, red and "red.", or 1 and 1.0."""
    return _normalize_keeping_case(text).casefold()


def _normalize_keeping_case(text: str) -> str:
    normalized = " ".join(unicodedata.normalize("NFKC", text).split())
    stripped = normalized.rstrip(".,;: ")
    if not stripped[-1:].isalnum():
        return normalized
    number = parse_cell_number(stripped, None) if stripped[-1].isdigit() else math.nan
    return format_cell(number + 0.0) if abs(number) < 2**53 and not detect_currency(stripped) else stripped


def get_sort_key(key: str) -> tuple[float, str, str]:
    """Sort numbers in ascending order, then text in alphabetical order."""
    number = parse_cell_number(key)
    return (number if math.isfinite(number) else math.inf, key.casefold(), key)


def lookup_codes(values: tuple[str, ...], texts: Sequence[str]) -> NDArray[np.int32]:
    """Return each text's index in a model's `values`, or EMPTY_CODE or UNKNOWN_CODE."""
    lookups = _get_lookup_tables(id(values), values)
    exact = lookups[str]
    return np.array([exact[text] if text in exact else _lookup_normalized(lookups, text) for text in texts], np.int32)


def _lookup_normalized(lookups: LookupTables, text: str) -> int:
    for key, codes in lookups.items():
        if (code := codes.get(key(text))) is not None:
            return code
    return UNKNOWN_CODE


@lru_cache(maxsize=128)
def _get_lookup_tables(_identity: int, values: tuple[str, ...]) -> LookupTables:
    """Keyed by identity, so that a copy of a model does not compare every value. The copies share their tables."""
    return _build_lookup_tables(values)


@lru_cache(maxsize=1024)
def _build_lookup_tables(values: tuple[str, ...]) -> LookupTables:
    """Return one table per normalization, strictest first. A key that several `values` share is omitted."""
    lookups: LookupTables = {}
    for key in (str, _normalize_keeping_case, fold_text, normalize_value):
        keys = list(map(key, values))
        counts = Counter(keys)
        lookups[key] = {text: code for code, text in enumerate(keys) if counts[text] == 1} | {"": EMPTY_CODE}
    return lookups


class Vocabulary:
    """Assigns codes to values incrementally, and counts each value's spellings."""

    def __init__(self, empty_keys: Collection[str] = ("",), key: Callable[[str], str] = normalize_value) -> None:
        self.codes: dict[str, int] = {}
        self._empty_keys, self._key_function = empty_keys, key
        self._spelling_counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.codes)

    def encode(
        self, indices: NDArray[np.intp], texts: Sequence[str], *, count_spellings: bool = True
    ) -> NDArray[np.int32]:
        """Return each row's code, or EMPTY_CODE, from the `indices` and `texts` of `Batch.factorize_column`."""
        if count_spellings:
            for text, count in zip(texts, np.bincount(indices, minlength=len(texts)).tolist(), strict=True):
                self._spelling_counts[text] += count
        keys = map(self._key_function, texts)
        codes = [EMPTY_CODE if key in self._empty_keys else self.codes.setdefault(key, len(self.codes)) for key in keys]
        return np.array(codes, np.int32)[indices]

    def list_spellings(self) -> list[str]:
        """Return each code's most frequent spelling."""
        spelling_by_key = {self._key_function(text): text for text, _ in reversed(self._spelling_counts.most_common())}
        return [spelling_by_key[key] for key in self.codes]

    def list_sorted_codes(self, counts: NDArray[np.intp]) -> list[int]:
        """Return the codes with nonzero `counts`, sorted by value, and so independent of the row order."""
        return [self.codes[key] for key in sorted(self.codes, key=get_sort_key) if counts[self.codes[key]]]


class CategoryVocabulary(Vocabulary):
    """Defers case folding until all rows are read: case is usually noise, but is significant in AA, Aa and aa."""

    def __init__(self) -> None:
        super().__init__(key=_normalize_keeping_case)
        self.cases_merged = False  # whether frequent spellings were merged into one value
        self.cases_distinct = False

    def merge_case_variants(self, codes: NDArray[np.int32], *, case_sensitive: bool = False) -> NDArray[np.int32]:
        """Merge spellings that differ only in case, and return the remapped `codes`."""
        # Frequent spellings remain distinct. If some are capitalizations of a word, such as Male and male, the column
        # counts as inconsistently typed, and all are merged unless `case_sensitive` is set.
        counts = np.bincount(codes[codes != EMPTY_CODE], minlength=len(self))
        variant_counts: dict[str, dict[str, int]] = defaultdict(dict)
        for key, code in self.codes.items():
            variant_counts[key.casefold()][key] = int(counts[code])
        distinct_keys = {key for key, variants in variant_counts.items() if len(_list_frequent_spellings(variants)) > 1}
        spelling_lists = (_list_frequent_spellings(variant_counts[key]) for key in distinct_keys)
        self.cases_merged = not case_sensitive and any(map(_is_capitalized_word, spelling_lists))
        if self.cases_merged:
            distinct_keys = set()
        self.cases_distinct = bool(distinct_keys)

        def merge_key(key: str) -> str:
            return key if key.casefold() in distinct_keys else key.casefold()

        old_keys = list(self.codes)
        self._key_function = lambda text: merge_key(_normalize_keeping_case(text))
        self.codes = {}
        new_codes = [self.codes.setdefault(merge_key(key), len(self.codes)) for key in old_keys]
        return np.array([*new_codes, EMPTY_CODE], np.int32)[codes]


def _list_frequent_spellings(spelling_counts: dict[str, int]) -> list[str]:
    min_count = max(MIN_SPELLING_ROWS, MIN_SPELLING_FRACTION * sum(spelling_counts.values()))
    return [spelling for spelling, count in spelling_counts.items() if count >= min_count]


def _is_capitalized_word(spellings: list[str]) -> bool:
    """Return whether `spellings` are standard capitalizations of one word, as opposed to case-sensitive codes."""
    word = spellings[0].lower()
    standard_forms = {word, word.upper(), word.title(), word.capitalize()}
    return len(set(filter(str.isalpha, word))) > 2 and standard_forms.issuperset(spellings)
