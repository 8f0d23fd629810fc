"""Classifies a column from its header and values, as an identifier, a row counter or a quantity."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bernoullinet.tables.table import MAX_COLUMNS, Table

MAX_NUMERIC_CATEGORIES = 20  # a column with at most this many distinct values is categorical, whatever its header
MIN_DETECTION_ROWS = 10  # with fewer rows, any column may match a pattern by chance
MAX_IDENTIFIER_HEADER_LENGTH = 200  # bounds the matching time and the size of a cache entry

_ID_HEADER = (
    r"(?i:(u|uu|gu|geo)?id|index|idx|key|row(names?)?|no\.?|nr\.?|number|#|.*[ _.-](id|no|nr|key)\.?|id[ _.-].*)"
    r"|.*[a-z]I[dD]|Unnamed: \d+|__index_level_\d+__"
)
_PERSON_HEADER = re.compile(
    r"(person|patient|participant|respondent|individual|customer|client|user|member|employee|student|player|household)"
    r"([ _.-]?(id|no|nr|number|code|key|name))?|(subject|family)[ _.-]?(id|no|nr|number|code)",
    re.IGNORECASE,
)
_PERSONAL_DATA_HEADER = r"subject|(full[ _.-]?)?name|e-?mail"
_IDENTIFIER_HEADER = re.compile(f"{_ID_HEADER}|(?i:{_PERSON_HEADER.pattern}|{_PERSONAL_DATA_HEADER})")
_CODE_HEADER = re.compile(r"[ _.-](id|no|nr|number|index|row)\.?$", re.IGNORECASE)
_QUANTITY_HEADER = re.compile(r"date|day|time|year|epoch|\bjd|\bage\b", re.IGNORECASE)


def count_unique(values: NDArray[Any]) -> int:
    """Return `len(np.unique(values))`, several times faster."""
    sorted_values = np.sort(values)
    previous = sorted_values[:-1]
    is_change = (previous != sorted_values[1:]) & (previous == previous)  # NaN is one value
    return int(np.count_nonzero(is_change)) + bool(len(values))


def is_person_header(name: str) -> bool:
    return _PERSON_HEADER.fullmatch(name) is not None


def is_identifier_header(name: str) -> bool:
    return len(name) <= MAX_IDENTIFIER_HEADER_LENGTH and _match_identifier_header(name)


@lru_cache(maxsize=MAX_COLUMNS)
def _match_identifier_header(name: str) -> bool:
    return _IDENTIFIER_HEADER.fullmatch(name) is not None


def is_identifier(name: str, numbers: ArrayLike) -> bool:
    """Require an identifier header and many distinct integers. A header such as mars_key is not sufficient."""
    if not is_identifier_header(name):
        return False
    values = np.asarray(numbers)
    max_categories = min(MAX_NUMERIC_CATEGORIES, len(values) / 2)
    return bool(np.all(values == np.floor(values))) and len(np.unique(values)) > max_categories


def is_row_counter(name: str, values: NDArray[Any]) -> bool:
    """Return whether `values` are unique integers with few gaps, and no NaN."""
    if len(values) < MIN_DETECTION_ROWS or _QUANTITY_HEADER.search(name) or (values != np.floor(values)).any():
        return False
    if np.ptp(values) >= 1.5 * len(values):
        return False
    return count_unique(values) == len(values)


def _is_code_column(name: str, values: NDArray[np.float64]) -> bool:
    """Return whether a column holds codes, such as country_id, and so does not indicate a table of features."""
    has_code_header = _CODE_HEADER.search(name) is not None and not np.any(values % 1)
    return has_code_header or is_identifier(name, values) or is_row_counter(name, values)


def find_numeric_columns(table: Table, excluded_columns: Collection[int]) -> list[str]:
    """Return the names of the columns that, in the first batch, are mostly filled, all numeric and not codes."""
    names = []
    for batch in islice(table, 1):
        for column, name in enumerate(table.names):
            if column not in excluded_columns and table.header.raw_names[column]:
                values = batch.parse_column(column)
                finite = values[np.isfinite(values)]
                if 2 * len(finite) > len(values) and not np.isinf(values).any() and not _is_code_column(name, finite):
                    names.append(name)
    return names
