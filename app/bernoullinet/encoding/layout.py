"""Arranges parsed inputs as a feature matrix, and looks up the features of category levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.inputs import compute_feature_offsets, count_features
from bernoullinet.encoding.vocabulary import EMPTY_CODE, UNKNOWN_CODE
from bernoullinet.settings.reading import Input

_EXTRA_CODES = {"rare": UNKNOWN_CODE, "empty": EMPTY_CODE}


def list_one_hot_codes(spec: Input) -> list[int]:
    """Return the code of each one-hot feature of a category."""
    return [*range(len(spec.one_hot_categories)), *(_EXTRA_CODES[level] for level in spec.extra_levels)]


def decode_category(spec: Input, features: NDArray[Any]) -> NDArray[np.intp]:
    """Return each row's code from the category's `features`, as `FeatureLayout.assemble_codes` wrote them."""
    if spec.level_features:
        return np.nan_to_num(features[:, -1], nan=EMPTY_CODE).astype(np.intp)
    codes = np.where(features.any(axis=1), np.take(list_one_hot_codes(spec), features.argmax(axis=1)), UNKNOWN_CODE)
    return np.where(np.isnan(features[:, 0]), EMPTY_CODE, codes)


class FeatureLayout:
    """The position of each input's features in the feature matrix."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.is_number = np.repeat(np.array([spec.kind != "category" for spec in inputs], bool), count_features(inputs))
        edges = np.flatnonzero(np.diff(self.is_number, prepend=False, append=False)).tolist()
        self._number_runs = list(zip(edges[::2], edges[1::2], strict=True))
        self._without_empty_level: list[tuple[int, slice]] = []
        self.level_features: list[int] = []  # the indices of all inputs' `level_features`
        categories: list[int] = []  # for each of those, its index among the category inputs
        tables: list[Sequence[float]] = []
        one_hot_tables: list[NDArray[np.intp]] = []  # the one-hot feature of each code, or -1 for none
        for spec, start in zip(inputs, compute_feature_offsets(inputs), strict=True):
            if spec.kind == "category":
                codes, category = list_one_hot_codes(spec), len(one_hot_tables)
                span = slice(start, start + len(codes) + len(spec.level_features))
                one_hot_tables.append(np.full(len(spec.categories) + 2, -1))
                one_hot_tables[-1][codes] = span.start + np.arange(len(codes))
                self.level_features += range(span.start + len(codes), span.stop)
                categories += [category] * len(spec.level_features)
                tables += spec.level_features.values()
                if EMPTY_CODE not in codes:
                    self._without_empty_level.append((category, span))
        self._level_categories = np.array(categories, np.intp)
        self._one_hot_features, self._one_hot_offsets = _concatenate_tables(one_hot_tables, np.intp)
        self._level_values, self._level_offsets = _concatenate_tables(tables, np.float64)

    def assemble_codes(self, numbers: NDArray[Any], codes: Sequence[NDArray[np.int32]]) -> NDArray[Any]:
        """Return `assemble_features` with each level feature holding the level's code, which depends on no label."""
        return self.assemble_features(numbers, codes, keep_codes=True)

    def replace_codes(self, X: NDArray[Any]) -> NDArray[Any]:
        """Return the features of `X`, a matrix from `assemble_codes`."""
        codes = X[:, self.level_features]
        values = self._level_values[np.nan_to_num(codes).astype(np.intp) + self._level_offsets.T]
        X = X.copy()
        X[:, self.level_features] = np.where(np.isnan(codes), np.nan, values)
        return X

    def assemble_features(
        self, numbers: NDArray[Any], codes: Sequence[NDArray[np.int32]], *, keep_codes: bool = False
    ) -> NDArray[Any]:
        """Return the features [rows x features] for the `numbers` and `codes` of an `InputCells`."""
        # A category without the matching extra level is all zeros for an unknown value, and all NaN for an empty cell.
        if not codes:
            return numbers
        matrix = np.zeros((len(numbers), len(self.is_number)), numbers.dtype)
        number_offset = 0
        for start, end in self._number_runs:
            matrix[:, start:end] = numbers[:, number_offset : number_offset + end - start]
            number_offset += end - start
        all_codes = np.array(codes)
        feature_indices = self._one_hot_features[all_codes + self._one_hot_offsets]
        matrix.ravel()[(feature_indices + np.arange(0, matrix.size, matrix.shape[1]))[feature_indices >= 0]] = 1
        if self.level_features:
            level_codes = all_codes[self._level_categories]
            values = level_codes if keep_codes else self._level_values[level_codes + self._level_offsets]
            matrix[:, self.level_features] = values.T
        if (is_empty := all_codes == EMPTY_CODE).any():
            for category, feature_slice in self._without_empty_level:
                matrix[is_empty[category], feature_slice] = np.nan
        return matrix


def _concatenate_tables(tables: Sequence[Any], dtype: type) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Join tables whose last two entries serve the negative codes. Return the index of each code 0, as a column."""
    values = np.concatenate([np.empty(0, dtype), *(np.roll(table, 2) for table in tables)])
    return values, np.cumsum([2, *map(len, tables)])[:-1, None]
