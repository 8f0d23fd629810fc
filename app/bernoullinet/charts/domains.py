"""The values that each chart feature can take, for checking feature vectors that a caller computed."""

import re
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.recipes import feature_names
from bernoullinet.errors import ErrorCode
from bernoullinet.jit.compiler import compile_kernel, make_array_type
from bernoullinet.settings.births import Recipe

UNIT_CIRCLE_TOLERANCE = 0.02  # on sin² + cos², which admits values rounded to two decimals
SPEED_RANGES = {  # degrees a day, with a margin
    "sun": (0.9, 1.1),
    "moon": (11, 16),
    "mercury": (-1.6, 2.5),
    "venus": (-0.8, 1.5),
    "mars": (-0.6, 1),
}
SLOW_PLANET_SPEED_RANGE = (-0.3, 0.4)

_ONE_HOT_NAME = re.compile(r"(.+_sign)_[a-z]+|(.+_(?:house|sector))_\d+")


class DomainViolation(NamedTuple):
    feature: int  # an index in the checked row
    detail: str
    code: ErrorCode = "out_of_range"


class ChartDomain:
    """Checks rows in which `recipe`'s features start at `offset`. A feature's name determines its domain."""

    def __init__(self, recipe: Recipe, offset: int = 0) -> None:
        self._names, self._offset = feature_names(recipe), offset
        indices = {name: index for index, name in enumerate(self._names)}
        pairs = [(index, indices[f"{name[:-3]}cos"]) for name, index in indices.items() if name.endswith("_sin")]
        one_hot_groups = []  # start, stop and the minimum count of ones
        for prefix, members in groupby(self._names, _get_one_hot_prefix):
            if prefix:
                group = [indices[name] for name in members]
                may_be_unset = prefix == "moon_sign" and recipe.birth_times == "unknown"
                one_hot_groups.append((group[0], group[-1] + 1, int(not may_be_unset)))
        self._pairs = np.array(pairs, np.int32).reshape(-1, 2)
        self._one_hot_groups = np.array(one_hot_groups, np.int32).reshape(-1, 3)
        self._bounds = np.array([_get_bounds(name) for name in self._names], np.float32).T.copy()

    def find_invalid_rows(self, X: NDArray[Any]) -> list[int]:
        """Return the indices of the rows of `X` [rows x features] that no chart can produce."""
        if X.dtype.char not in "fd" or not (X.dtype.isnative and X.flags.c_contiguous and X.flags.aligned):
            X = np.array(X, np.float64, order="C")
        scan, row_indices, row = _compile_scan_kernel(X.dtype), [], -1
        while (row := scan(X, row + 1, self._offset, self._bounds, self._one_hot_groups, self._pairs)) >= 0:
            row_indices.append(row)
        return row_indices

    def describe_violation(self, row: NDArray[Any]) -> DomainViolation:
        """Describe the first violation in `row` [features], which `find_invalid_rows` reported."""
        values, names = row[self._offset :].astype(np.float64), self._names
        low, high, is_binary = self._bounds
        is_valid = np.where(is_binary, (values == 0) | (values == 1), (values >= low) & (values <= high))
        if not is_valid.all():
            index = int(is_valid.argmin())
            unit = " degrees a day" if names[index].endswith("_speed") else ""
            expected = "0 or 1" if is_binary[index] else f"{low[index]:g} to {high[index]:g}{unit}"
            code: ErrorCode = "missing_value" if np.isnan(values[index]) else "out_of_range"
            return DomainViolation(self._offset + index, f"expected {expected}, found {values[index]:.9g}", code)
        for start, stop, min_count in self._one_hot_groups.tolist():
            ones = (start + np.flatnonzero(values[start:stop])).tolist()
            if not min_count <= len(ones) <= 1:
                expected = f"{'exactly' if min_count else 'at most'} one of {names[start]} to {names[stop - 1]} to be 1"
                actual = " and ".join(names[index] for index in ones) or "none"
                return DomainViolation(self._offset + [start, *ones][-1], f"expected {expected}, found {actual}")
        norms = np.square(values[self._pairs]).sum(axis=1)
        pair_index = np.abs(norms - 1).argmax()
        sine, cosine = self._pairs[pair_index].tolist()
        detail = f"expected the squares of {names[sine]} and {names[cosine]} to sum to 1, found {norms[pair_index]:.3g}"
        return DomainViolation(self._offset + sine, detail)


def _get_one_hot_prefix(name: str) -> str | None:
    match = _ONE_HOT_NAME.fullmatch(name)
    return match[1] or match[2] if match else None


def _get_bounds(name: str) -> tuple[float, float, bool]:
    """Return a feature's lowest and highest value, and whether it takes only those two."""
    if name.endswith("_speed"):
        return (*SPEED_RANGES.get(name.removesuffix("_speed"), SLOW_PLANET_SPEED_RANGE), False)
    return (-1, 1, False) if name.endswith(("_sin", "_cos")) else (0, 1, True)


def _find_invalid_row(
    X: NDArray[Any],
    first_row: int,
    offset: int,
    bounds: NDArray[np.float32],
    one_hot_groups: NDArray[np.int32],
    pairs: NDArray[np.int32],
) -> int:
    """Return the index of the first invalid row from `first_row` on, or -1."""
    low, high, is_binary = bounds[0], bounds[1], bounds[2]
    for row in range(first_row, len(X)):
        values = X[row, offset:]
        is_valid = True
        for index in range(len(values)):
            value = values[index]
            is_valid &= (value >= low[index]) & (value <= high[index])
            is_valid &= (is_binary[index] == 0) | (value == 0) | (value == 1)
        for group in range(len(one_hot_groups)):
            one_count = 0
            for index in range(one_hot_groups[group, 0], one_hot_groups[group, 1]):
                one_count += values[np.uint32(index)] != 0  # an unsigned index needs no wraparound check
            is_valid &= (one_count >= one_hot_groups[group, 2]) & (one_count <= 1)
        for pair in range(len(pairs)):
            sine, cosine = values[pairs[pair, 0]], values[pairs[pair, 1]]
            is_valid &= abs(sine * sine + cosine * cosine - 1) <= UNIT_CIRCLE_TOLERANCE
        if not is_valid:
            return row
    return -1


@cache
def _compile_scan_kernel(dtype: np.dtype[Any]) -> Callable[..., int]:
    matrix_type, bounds_type, indices_type = (make_array_type(item, 2) for item in (dtype, np.float32, np.int32))
    argument_types = (matrix_type, int, int, bounds_type, indices_type, indices_type)
    return compile_kernel(_find_invalid_row, *argument_types)


def precompile_domain_scan() -> None:
    for dtype in ("f4", "f8"):
        _compile_scan_kernel(np.dtype(dtype))
