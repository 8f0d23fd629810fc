"""Selects a category column's levels. All other values share the rare level, and are not stored."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.vocabulary import EMPTY_CODE, UNKNOWN_CODE
from bernoullinet.errors import TooLargeError
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.reading import Input

MAX_PLAIN_LEVELS = 32  # a column with more levels gets level features, and only ONE_HOT_LEVELS are one-hot
ONE_HOT_LEVELS = 16
MAX_COMPONENTS = 8
MAX_PROFILED_FEATURES = 32  # the numeric features whose means per level give the components
MIN_PROFILE_ROWS = 30  # per level, on average; with fewer, the network cannot learn how levels interact with inputs
MAX_ONE_HOT_CELLS = 2**28
MIN_PERSON_GROUPS = 100  # from this count up, groups are assumed to be people or families, and not sites
LOG_ODDS, ADJUSTED_LOG_ODDS = "log-odds", "adjusted log-odds"
LOG_COUNT = "log count"


def count_support(codes: NDArray[np.int32], value_count: int, groups: NDArray[np.int64] | None) -> NDArray[np.intp]:
    """Return each code's row count or, with at least MIN_PERSON_GROUPS `groups`, its count of distinct groups."""
    is_present = codes != EMPTY_CODE
    if groups is None or groups.max() + 1 < MIN_PERSON_GROUPS:
        return np.bincount(codes[is_present], minlength=value_count)
    pair_codes = groups[is_present] * value_count + codes[is_present]
    pairs, _ = np.unique(pair_codes, return_counts=True)  # faster with return_counts
    return np.bincount(pairs % max(value_count, 1), minlength=value_count)


def select_levels(sorted_codes: Sequence[int], counts: NDArray[np.intp]) -> list[int]:
    """Return the codes that have at least MIN_DISCLOSED_ROWS, in `sorted_codes` order but the one-hot ones first."""
    codes = [code for code in sorted_codes if counts[code] >= MIN_DISCLOSED_ROWS]
    if len(codes) <= MAX_PLAIN_LEVELS:
        return codes
    top_codes = set(sorted(codes, key=lambda code: -counts[code])[:ONE_HOT_LEVELS])
    return sorted(codes, key=lambda code: code not in top_codes)


def with_levels(
    spec: Input, values: Sequence[str], codes: NDArray[np.int32], numbers: NDArray[np.float32], *, is_ordered: bool
) -> Input:
    """Return `spec` with its levels set. `codes` holds each row's index in `values`, UNKNOWN_CODE or EMPTY_CODE.

    `numbers` [rows x features] are the numeric inputs. Any log-odds are zeros, until training has split the rows.
    `is_ordered`, for a split by time, omits the counts and components, which would reveal each level's later rows.
    """
    extra_levels: list[Literal["rare", "empty"]] = []
    if (codes == UNKNOWN_CODE).any() or not values:
        extra_levels.append("rare")
    if (codes == EMPTY_CODE).any():
        extra_levels.append("empty")
    spec = spec.model_copy(update={"categories": tuple(values), "extra_levels": tuple(extra_levels)})
    if len(values) <= MAX_PLAIN_LEVELS:
        return spec
    counts = np.bincount(codes[codes >= 0])
    tables = {LOG_ODDS: 0.0 * counts, ADJUSTED_LOG_ODDS: 0.0 * counts}
    if not is_ordered:
        tables[LOG_COUNT] = np.log(counts)
    if not is_ordered and counts.mean() >= MIN_PROFILE_ROWS:
        components = _compute_components(codes[codes >= 0], numbers[codes >= 0, :MAX_PROFILED_FEATURES], counts)
        tables |= {f"component {number}": component for number, component in enumerate(components, 1)}
    level_features = {name: (*table.round(1).tolist(), 0.0, 0.0) for name, table in tables.items()}
    return spec.model_copy(update={"one_hot_count": ONE_HOT_LEVELS, "level_features": level_features})


def _compute_components(
    codes: NDArray[np.int32], numbers: NDArray[np.float32], counts: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return [components x levels]: the principal components of the levels' mean `numbers`, with unit variance.

    They let the network tell the levels apart, and treat similar ones alike. Their basis is not stored.
    """
    means = np.zeros((numbers.shape[1], len(counts)))
    for level_means, values in zip(means, numbers.T, strict=True):
        column = np.ma.masked_invalid(values.astype(np.float64))
        level_means[:] = np.bincount(codes, ((column - column.mean()) / column.std()).filled(0).clip(-4, 4)) / counts
    _, singular_values, components = np.linalg.svd(means, full_matrices=False)
    components = components[singular_values > 1e-6][:MAX_COMPONENTS] * np.sqrt(len(counts))
    return np.asarray(components * np.sign(np.sum(components**3, axis=1, keepdims=True)))  # LAPACK's sign is arbitrary


def check_one_hot_size(one_hot_width: int, row_count: int) -> None:
    if one_hot_width * row_count > MAX_ONE_HOT_CELLS:
        excess = f"{one_hot_width:,} categories in {row_count:,} rows exceed the limit of {MAX_ONE_HOT_CELLS:,}"
        raise TooLargeError(f"{excess} one-hot cells; name some text columns in `ignore`")
