"""The training range of each numeric input and of the births, rounded so that a model file reveals no cell."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

from bernoullinet.encoding.inputs import compute_feature_offsets
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.temporal import DAYS_PER_YEAR
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.base import Options
from bernoullinet.stats.arrays import Indices, Vector
from bernoullinet.stats.columns import find_extremes

MIN_RANGE_STEPS = 20  # a range is rounded outwards to between 20 and 50 steps
BIRTH_STEP = 5  # years or degrees
JULIAN_DAY_2000 = 2451544.5
_ROUND_STEPS = np.outer([10.0**exponent for exponent in range(-300, 308)], [1, 2, 5]).ravel()

BirthPart = Literal["year", "latitude", "longitude", "event_year"]


def _validate_range(pair: tuple[float, float]) -> tuple[float, float]:
    low, high = pair
    if low > high:
        raise ValueError("expected [low, high] with low <= high")
    return pair


Range = Annotated[tuple[float, float], AfterValidator(_validate_range)]


class TrainingRanges(Options, title="Usual"):
    """The ranges of a model's training data, as rounded [low, high] pairs."""

    ranges: dict[str, Range] = {}  # noqa: RUF012
    """The range of each numeric input, by name."""
    births: dict[BirthPart, Range] = {}  # noqa: RUF012
    """The ranges of years and coordinates, for a model of births."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler.resolve_ref_schema(handler(source)) | {"ref": "Usual"}  # pins the OpenAPI schema name


def fit_training_ranges(
    signature: Signature, values: NDArray[np.float32], origin: Vector, births: Vector | None
) -> TrainingRanges:
    """Measure the scalar inputs in `origin + values` [rows x features] and, for a model of births, `births`."""
    inputs, offset = signature.inputs, signature.chart_offset
    features = {spec.name: k for spec, k in zip(inputs, compute_feature_offsets(inputs), strict=True) if spec.is_scalar}
    pairs = fit_input_ranges(values[:, :offset], origin[:offset])[list(features.values())]
    birth_ranges = fit_birth_ranges(births) if signature.recipe and births is not None else {}
    ranges = dict(zip(features, zip(*pairs.T.tolist(), strict=True), strict=True))
    return TrainingRanges.model_construct(ranges=ranges, births=birth_ranges)


def fit_birth_ranges(births: NDArray[np.float64]) -> dict[BirthPart, Range]:
    parts = {name: values for name, values in extract_birth_parts(births).items() if not np.isnan(values).all()}
    return {name: compute_rounded_range(values, BIRTH_STEP) for name, values in parts.items()}


def fit_input_ranges(values: NDArray[np.float32], origin: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the range [features x 2] of each column of `origin + values` [rows x features].

    A range of so few values that it would reveal them has one digit.
    """
    *tails, counts = find_extremes(values, MIN_DISCLOSED_ROWS)
    low_tail, high_tail = np.where(counts, tails + origin, 0)
    magnitudes = np.maximum(np.abs(low_tail[0]), np.abs(high_tail[0]))
    steps = np.where(counts < MIN_DISCLOSED_ROWS, _choose_round_steps(magnitudes), 0)
    return round_outwards(*_trim_outliers(low_tail, high_tail, counts, steps), steps)


def merge_training_ranges(parent: TrainingRanges | None, current: TrainingRanges) -> TrainingRanges | None:
    """Return the ranges for `continue_from`: the parent's input ranges, and the union of both birth ranges."""
    if parent is None:
        return None
    births = {}
    for name, (low, high) in current.births.items():
        parent_low, parent_high = parent.births.get(name, (low, high))
        births[name] = (min(low, parent_low), max(high, parent_high))
    return TrainingRanges(ranges=parent.ranges, births=births)


def get_feature_bounds(
    signature: Signature, training_ranges: TrainingRanges | None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the lower and upper bounds [features]. They are infinite for features that are not plain numbers."""
    low, high = np.full(len(signature.feature_names), -np.inf), np.full(len(signature.feature_names), np.inf)
    ranges = training_ranges.ranges if training_ranges else {}
    for spec, feature in zip(signature.inputs, compute_feature_offsets(signature.inputs), strict=True):
        if spec.name in ranges:
            low[feature], high[feature] = ranges[spec.name]
    return low, high


def extract_birth_parts(births: NDArray[np.float64]) -> dict[BirthPart, NDArray[np.float64]]:
    """Convert `births` [rows x 4] to the units of `TrainingRanges.births`."""
    years = 2000 + (births[:, [0, 3]] - JULIAN_DAY_2000) / DAYS_PER_YEAR
    return {"year": years[:, 0], "latitude": births[:, 1], "longitude": births[:, 2], "event_year": years[:, 1]}


def compute_rounded_range(values: NDArray[Any], step: float = 0) -> tuple[float, float]:
    """Return multiples of `step` that enclose `values`, except a few outliers. `step=0` derives it from the width."""
    ordered = np.sort(values[~np.isnan(values)])[:, None] if not np.isnan(values).all() else np.zeros((1, 1))
    low, high = round_outwards(*_trim_outliers(ordered, ordered[::-1], np.array([len(ordered)]), step), step)[
        0
    ].tolist()
    return low, high


def _trim_outliers(
    low_tail: Vector, high_tail: Vector, counts: Indices, steps: Vector | float
) -> tuple[Vector, Vector]:
    """Return each column's extremes, except a few distant ones. A tail [values x columns] starts at its extreme."""
    ranks = np.minimum(np.arange(MIN_DISCLOSED_ROWS)[:, None], counts // 50)
    low_tail, high_tail = (tail[ranks, np.arange(len(counts))] for tail in (low_tail, high_tail))
    max_distance = np.maximum(high_tail[-1] - low_tail[-1], steps)
    max_distance[max_distance == 0] = np.inf  # a nearly constant column keeps all its values
    low = low_tail.min(axis=0, where=low_tail >= low_tail[-1] - max_distance, initial=np.inf)
    return low, high_tail.max(axis=0, where=high_tail <= high_tail[-1] + max_distance, initial=-np.inf)


def round_outwards(low: Vector, high: Vector, steps: Vector | float = 0) -> NDArray[np.float64]:
    """Return [columns x 2]: the multiples of `steps` that enclose `low` and `high`. Steps of 0 follow the width."""
    widths = np.where(high > low, high - low, np.abs(high))
    steps = np.where(steps > 0, steps, _choose_round_steps(widths / MIN_RANGE_STEPS))
    tolerance = 1e-4  # float32 may place a round value just past a multiple of the step
    multiples = np.column_stack([np.floor(low / steps + tolerance), np.ceil(high / steps - tolerance)])
    return _multiply_steps(multiples, steps[:, None])


def round_by_spacing(values: NDArray[Any]) -> NDArray[np.float64]:
    """Round each value, such as a knot, by at most a quarter of the distance to the nearest other value."""
    unique_values, inverse = np.unique(np.asarray(values, np.float64), return_inverse=True)
    gaps = np.diff(unique_values, prepend=-np.inf, append=np.inf)
    nearest_gaps = np.minimum(gaps[:-1], gaps[1:]) if len(unique_values) > 1 else np.abs(unique_values) / 10
    steps = _choose_round_steps(nearest_gaps / 2)
    return _multiply_steps(np.rint(unique_values / steps), steps)[inverse]


def round_to_digits(values: NDArray[np.float64], digits: int) -> NDArray[np.float64]:
    return np.array([float(f"{value:.{digits}g}") for value in values.tolist()], np.float64)


def _choose_round_steps(limits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the largest value of the form {1, 2, 5} * 10**n that is at most each of `limits`."""
    return _ROUND_STEPS[np.maximum(_ROUND_STEPS.searchsorted(limits, "right") - 1, 0)]


def _multiply_steps(multiples: NDArray[np.float64], steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the products with 15 significant digits, so that 3 * 0.1 is 0.3, and without a negative zero."""
    products, inverse = np.unique(multiples * steps + 0.0, return_inverse=True)
    return round_to_digits(products, 15)[inverse]
