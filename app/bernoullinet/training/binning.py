"""Fits the default input encoding, robust scaling plus piecewise-linear quantile bins, and prunes unused bins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import RowIndices
from bernoullinet.encoding.categories import ADJUSTED_LOG_ODDS, LOG_ODDS
from bernoullinet.encoding.inputs import list_feature_spans
from bernoullinet.encoding.ranges import round_by_spacing, round_outwards, round_to_digits
from bernoullinet.inference.model import Scaling
from bernoullinet.network.formulas import split_layers
from bernoullinet.network.piecewise import (
    FLOAT32_MAX,
    PiecewiseLinearEncoding,
    concatenate_encodings,
    make_identity_encoding,
)
from bernoullinet.stats.arrays import Matrix, Vector
from bernoullinet.stats.columns import find_extremes
from bernoullinet.training.ensemble import Network

MAX_FEATURE_BINS = 12  # quantile bins per numeric feature
MIN_BIN_ROWS = 10
TAIL_FRACTION = 0.02  # the fraction of rows beyond each outermost knot
MAX_TOTAL_BINS = 900  # over all features; with many numeric features, each gets fewer bins
MAX_SAVED_INPUTS = 192  # limits a saved network's prediction time, unless its features alone approach it
MAX_REFINED_BINS = 448  # over all features, after `refine_bins`
ADDED_KNOTS = 288  # by `refine_bins`, at most
MAX_BIN_PARTS = 16
KNOT_LEVELS = 64  # the grid of a bin's possible inner knots
SPLIT_EXPONENT = 0.15  # each of a bin's n parts spans n ** -SPLIT_EXPONENT of the bin's output range
PRUNE_THRESHOLD = 0.01  # a bin's weight norm, relative to the largest input's
MAX_RESCALE_EXPONENT = 0.3  # an input is rescaled by its relative weight norm to at most this power
CLIP_IQRS = 3  # a feature's linear input is clipped this many interquartile ranges from the median
MAX_SPAN = 8  # of the linear input after scaling, so that a rare value is never a huge one
BINARY_STEP = 1.5  # between the two values of a binary input, however rare either is
CENTRE_LEVELS = 256  # quantization levels: the exact mean of a bin that one row reaches would leak its value
SAMPLE_ROWS, SAMPLE_VALUES = 20_000, 2**23


_NO_BINS = make_identity_encoding(np.empty(0))


class _FeatureFit(NamedTuple):
    mean: float
    scale: float
    linear: PiecewiseLinearEncoding  # the feature itself, scaled and clipped
    bins: PiecewiseLinearEncoding


def fit_robust_scaling(dataset: Dataset, rows: RowIndices, low: Vector, high: Vector) -> Scaling:
    """Fit the scaling and bins on `rows`. An infinite bound in `low` or `high` [features] is derived from the data."""
    width = dataset.values.shape[1]
    sample_size = max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), 1000)
    sample = rows if len(rows) <= sample_size else np.random.default_rng(0).choice(rows, sample_size, replace=False)
    sorted_values = np.ascontiguousarray(dataset.values[sample].T)
    sorted_values.sort(axis=1)
    step_counts = np.count_nonzero(sorted_values[:, 1:] > sorted_values[:, :-1], axis=1)
    # Bins of a target encoding would resolve its differences between folds, which reveal the rows' own labels.
    is_binned = np.ones(width, bool)
    for spec, span in zip(dataset.signature.inputs, list_feature_spans(dataset.signature.inputs), strict=True):
        for feature, name in enumerate(spec.level_features, span.stop - len(spec.level_features)):
            is_binned[feature] = name not in (LOG_ODDS, ADJUSTED_LOG_ODDS)
    numeric_count = int(np.count_nonzero(is_binned & (step_counts > 1)))  # the features with more than two values
    bin_count = min(MAX_FEATURE_BINS, MAX_TOTAL_BINS // max(numeric_count, 1) - 2)  # the two tails add a bin each
    (minimum,), (maximum,), counts = find_extremes(dataset.values)
    data_bounds = round_outwards(*np.where(counts, np.add([minimum, maximum], dataset.origin), 0))
    bounds = np.where(np.isinf(low)[:, None], data_bounds, np.column_stack([low, high]))
    bounds[minimum == maximum, 0] = bounds[minimum == maximum, 1]  # so that no other value reaches untrained weights
    fits = []
    for feature, (column, (lower, upper)) in enumerate(zip(sorted_values, bounds.tolist(), strict=True)):
        values = column[~np.isnan(column)].astype(np.float64) + dataset.origin[feature]
        fits.append(_fit_feature(feature, values.clip(lower, upper), lower, upper, bin_count * is_binned[feature]))
    piecewise = concatenate_encodings([*(column.linear for column in fits), *(column.bins for column in fits)])
    return Scaling(np.array([column.mean for column in fits]), np.array([column.scale for column in fits]), piecewise)


def _fit_feature(feature: int, values: Vector, low: float, high: float, bin_count: int) -> _FeatureFit:
    """Fit one feature from ascending `values`. Order statistics are rounded, since the model file exposes them."""
    if np.count_nonzero(np.diff(values)) < 2:  # two values at most
        middle = (low + high) / 2
        scale = (high - low) or 1.0
        start, stop = (low - middle) / scale, (high - middle) / scale
        linear = _build_encoding(feature, (values - middle) / scale, [start], [stop], BINARY_STEP)
        return _FeatureFit(middle, scale, linear, _NO_BINS)
    q1, median, q3 = _round_within(_take_quantiles(values, [0.25, 0.5, 0.75]), low, high).tolist()
    radius = CLIP_IQRS * (q3 - q1) or high - low
    start = max(low, median - radius)
    stop = min(high, median + radius)
    scale = max(float(values.clip(start, stop).std()), (stop - start) / MAX_SPAN)
    scale = float(round_to_digits(np.array([scale]), 3)[0])
    scaled_values = (values - median) / scale
    linear = _build_encoding(feature, scaled_values, [(start - median) / scale], [(stop - median) / scale], 1.0)
    bin_count = min(bin_count, len(values) // MIN_BIN_ROWS)
    if bin_count < 2:
        return _FeatureFit(median, scale, linear, _NO_BINS)
    inner = _round_within(_select_inner_knots(values, bin_count), low, high)
    knots = _drop_close_knots((np.concatenate([[low], inner, [high]]) - median) / scale)
    if len(knots) < 3:
        return _FeatureFit(median, scale, linear, _NO_BINS)
    bins = _build_encoding(feature, scaled_values, knots[:-1], knots[1:], 1 / np.diff(knots))
    return _FeatureFit(median, scale, linear, bins)


def _select_inner_knots(values: Vector, bin_count: int) -> Vector:
    """Return quantiles of the values strictly between the extremes, so that repeated zeros do not absorb the knots."""
    inner = values[(values > values[0]) & (values < values[-1])]
    unique_values = inner[np.diff(inner, prepend=-np.inf) > 0]
    if len(unique_values) < bin_count:
        return unique_values
    has_tails = TAIL_FRACTION * len(values) >= MIN_BIN_ROWS / 2
    tails = _take_quantiles(values, [TAIL_FRACTION, 1 - TAIL_FRACTION] if has_tails else [])
    tails = tails[(tails > values[0]) & (tails < values[-1])]
    return np.union1d(_take_quantiles(inner, np.arange(1, bin_count) / bin_count), tails)


def _take_quantiles(sorted_values: Vector, fractions: ArrayLike) -> Vector:
    return sorted_values[np.rint(np.multiply(fractions, len(sorted_values) - 1)).astype(np.intp)]


def _round_within(values: Vector, low: float, high: float) -> Vector:
    return round_by_spacing(np.concatenate([[low], values, [high]]))[1:-1].clip(low, high)


def _drop_close_knots(knots: Vector) -> NDArray[np.float32]:
    """Drop each of the ascending `knots` that is too close to its predecessor for float32."""
    knots = knots.clip(-FLOAT32_MAX / 4, FLOAT32_MAX / 4)
    return knots[np.diff(knots, prepend=-np.inf) > 1e-5 * (1 + np.abs(knots))].astype(np.float32)


def _build_encoding(
    feature: int, scaled_values: Vector, low: ArrayLike, high: ArrayLike, slope: ArrayLike
) -> PiecewiseLinearEncoding:
    """Build encoded inputs that are centred on the ascending `scaled_values`. NaN maps to each one's centre."""
    low = np.asarray(low, np.float32)
    high = np.asarray(high, np.float32)
    starts, stops = scaled_values.searchsorted([low, high]).tolist()
    inner_sums = [scaled_values[start:stop].sum() for start, stop in zip(starts, stops, strict=True)]
    totals = np.multiply(low, starts) + inner_sums + high * np.subtract(len(scaled_values), stops)
    centre = totals / len(scaled_values) if len(scaled_values) else low  # the mean of the values, clipped to each input
    step = np.maximum(high.astype(np.float64) - low, 1e-30) / CENTRE_LEVELS
    centre = (low + step * np.rint((centre - low) / step)).clip(low, high)
    zeros = np.zeros(len(low), np.float32)
    slopes = zeros + np.asarray(slope, np.float32)
    features = np.full(len(low), feature, np.int32)
    return PiecewiseLinearEncoding(features, low, high, centre.astype(np.float32), slopes, zeros)


def get_max_bins(feature_count: int) -> int:
    """Return the number of bins that `prune_bins` keeps at most."""
    available_count = max(MAX_SAVED_INPUTS - feature_count, feature_count // 4)
    return min(available_count, feature_count * (MAX_FEATURE_BINS + 2), MAX_TOTAL_BINS)


def compute_input_weights(networks: Sequence[Network]) -> Vector:
    """Return the norm of each input's first-layer weights, summed over `networks`."""
    weight = np.full(networks[0].dims[0], 1e-30)
    for network in networks:
        W, _ = split_layers(network.theta, network.dims)
        weight += np.linalg.norm(W[0].astype(np.float64), axis=0)
    return weight


def prune_bins(piecewise: PiecewiseLinearEncoding, weight: Vector, sparsity: float) -> PiecewiseLinearEncoding:
    """Return `piecewise` without the bins of negligible `weight` [inputs].

    `sparsity`, from 0 to 1, is the confidence that few inputs are relevant. It controls how far inputs with small
    weights are also scaled down, which increases their effective penalty, as in the adaptive lasso.
    """
    keep_mask = _select_inputs(piecewise, weight, get_max_bins(piecewise.feature_count))
    return _rescale_inputs(piecewise, weight, MAX_RESCALE_EXPONENT * sparsity).select_inputs(keep_mask)


def refine_bins(piecewise: PiecewiseLinearEncoding, weight: Vector, X: Matrix) -> PiecewiseLinearEncoding:
    """Prune and rescale as `prune_bins` does, and split each bin into a number of parts proportional to its `weight`.

    A large weight means that the logit changes within the bin, so the knots concentrate at the label's thresholds.
    `X` is a sample of the scaled rows.
    """
    keep_mask = _select_inputs(piecewise, weight, MAX_REFINED_BINS - ADDED_KNOTS)
    piecewise = _rescale_inputs(piecewise, weight, MAX_RESCALE_EXPONENT).select_inputs(keep_mask)
    bin_weight = np.cumsum(np.where(_get_bin_mask(piecewise), weight[keep_mask], 0))
    knot_counts = np.diff(np.rint(ADDED_KNOTS * bin_weight / max(bin_weight[-1], 1e-30)), prepend=0).astype(int)
    parts = [piecewise.select_inputs(np.array([index])) for index in range(len(piecewise))]
    for index in np.flatnonzero(knot_counts):
        parts[index] = _split_bin(parts[index], X[:, piecewise.feature[index]], knot_counts[index])
    return concatenate_encodings(parts)


def _split_bin(
    parent: PiecewiseLinearEncoding, column: NDArray[np.float32], knot_count: int
) -> PiecewiseLinearEncoding:
    """Split a bin at quantiles of its values in `column`. Knots lie on a grid, since the model file exposes them."""
    low, high = float(parent.low[0]), float(parent.high[0])
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    positions = np.rint((values[(values > low) & (values < high)] - low) / (high - low) * KNOT_LEVELS)
    positions = positions[(positions > 0) & (positions < KNOT_LEVELS)]
    part_count = min(knot_count + 1, len(positions) // MIN_BIN_ROWS, MAX_BIN_PARTS)
    if part_count < 2:
        return parent
    inner = low + (high - low) / KNOT_LEVELS * _take_quantiles(positions, np.arange(1, part_count) / part_count)
    knots = _drop_close_knots(np.concatenate([[low], inner, [high]]))
    if len(knots) < 3:
        return parent
    step = parent.slope[0] * (high - low) / (len(knots) - 1) ** SPLIT_EXPONENT
    return _build_encoding(parent.feature[0], values, knots[:-1], knots[1:], step / np.diff(knots))


def _get_bin_mask(piecewise: PiecewiseLinearEncoding) -> NDArray[np.bool_]:
    """Return a mask of the inputs that are neither features nor missing-value indicators."""
    return np.logical_and(np.arange(len(piecewise)) >= piecewise.feature_count, piecewise.low < piecewise.high)


def _select_inputs(piecewise: PiecewiseLinearEncoding, weight: Vector, max_bins: int) -> NDArray[np.bool_]:
    """Return a mask of the inputs that are not bins, and of up to `max_bins` bins with the largest `weight`."""
    keep_mask = ~_get_bin_mask(piecewise)
    candidates = np.flatnonzero(~keep_mask & (weight > PRUNE_THRESHOLD * weight.max()))
    keep_mask[candidates[np.argsort(-weight[candidates], kind="stable")[:max_bins]]] = True
    return keep_mask


def _rescale_inputs(piecewise: PiecewiseLinearEncoding, weight: Vector, exponent: float) -> PiecewiseLinearEncoding:
    factor = ((weight / np.average(weight, weights=weight)) ** exponent).astype(np.float32)
    return replace(piecewise, slope=piecewise.slope * factor, empty=piecewise.empty * factor)
