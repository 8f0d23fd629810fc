"""Fits a model's scaling on the training rows, and applies it to a dataset."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import Split
from bernoullinet.encoding.inputs import compute_feature_offsets
from bernoullinet.encoding.ranges import TrainingRanges, fit_input_ranges, get_feature_bounds, round_to_digits
from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import TrainingFailedError, quote_value
from bernoullinet.inference.model import Scaling
from bernoullinet.network.piecewise import (
    FLOAT32_MAX,
    PiecewiseLinearEncoding,
    concatenate_encodings,
    make_identity_encoding,
)
from bernoullinet.network.predictor import build_scaling, scale_features
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats.arrays import Vector, iter_row_slices
from bernoullinet.stats.columns import sum_powers
from bernoullinet.training.binning import BINARY_STEP, MAX_REFINED_BINS, fit_robust_scaling, get_max_bins


def fit_scaling(dataset: Dataset, settings: TrainSettings, split: Split, ranges: TrainingRanges | None) -> Scaling:
    """Fit the map from features to first-layer inputs. Only a standardized, nonlinear ensemble gets bins."""
    low, high = get_feature_bounds(dataset.signature, ranges)
    inputs = dataset.signature.inputs
    for spec, trend in zip(inputs, compute_feature_offsets(inputs), strict=True):
        if spec.kind == "timestamp":  # a later date has the trend of the last one, and is no outlier
            low[trend], high[trend] = fit_input_ranges(dataset.values[:, [trend]], dataset.origin[[trend]])[0]
    may_be_empty = any(spec.may_be_empty and "empty" not in spec.extra_levels for spec in inputs)
    if _uses_bins(settings):
        scaling = fit_robust_scaling(dataset, split.non_test, low, high)
    elif settings.standardize:
        mean, scale, is_constant = _compute_mean_and_std(dataset, split.train)
        # `low` and `high` cover the held-out rows too. No training row is over sqrt(N) deviations from the mean.
        limit = np.where(is_constant, 0, np.where(np.isinf(low), FLOAT32_MAX, 2 * np.sqrt(len(split.train))))
        bounds = np.clip([(low - mean) / scale, (high - mean) / scale], -limit, limit).astype(np.float32)
        identity = make_identity_encoding(np.zeros(len(mean)))
        scaling = Scaling(mean, scale, replace(identity, low=bounds[0], high=bounds[1]))
    elif may_be_empty:
        mean, _, _ = _compute_mean_and_std(dataset, split.train)
        scaling = Scaling(np.zeros(len(low)), np.ones(len(low)), make_identity_encoding(mean))
    else:
        scaling = Scaling(np.zeros(len(low)), np.ones(len(low)), None)
    imputes_only = settings.missing == "fill" and not settings.population
    if scaling.piecewise is None or imputes_only or not may_be_empty:
        return scaling
    return replace(scaling, piecewise=concatenate_encodings([scaling.piecewise, _build_missing_indicators(dataset)]))


def count_max_inputs(signature: Signature, settings: TrainSettings, *, refined: bool = False) -> int:
    """Return an upper bound on the saved network's first-layer input count. `refined` allows for `refine_bins`."""
    feature_count = len(signature.feature_names)
    indicator_count = sum(column.may_be_empty for column in signature.inputs)
    bin_count = max(get_max_bins(feature_count), MAX_REFINED_BINS if refined else 0)
    return feature_count + indicator_count + (bin_count if _uses_bins(settings) else 0)


def _uses_bins(settings: TrainSettings) -> bool:
    is_linear = not any(candidate.resolve_hidden_dims() for candidate in settings.list_candidates())
    return settings.population and settings.standardize and not is_linear


def _compute_mean_and_std(dataset: Dataset, rows: NDArray[np.int32]) -> tuple[Vector, Vector, NDArray[np.bool_]]:
    """Return each feature's mean and standard deviation, and a mask of the constant features, whose deviation is 1.

    NaN counts as the mean. Both are rounded where a few rows determine them, so as not to leak those rows' values.
    """
    count, total, _, _ = sum_powers(dataset.values, rows)
    centre = total / np.maximum(count, 1)
    _, _, squares, fourth_powers = sum_powers(dataset.values, rows, centre)
    mean = dataset.origin + centre
    std = np.sqrt(squares / len(rows))
    constant = std <= 1e-9 * np.abs(centre) + 1e-15 * np.abs(mean)
    std[constant] = np.where(count < MIN_DISCLOSED_ROWS, np.maximum(np.abs(mean), 1), 1)[constant]
    needs_rounding = (count < MIN_DISCLOSED_ROWS) | (~constant & (squares**2 < MIN_DISCLOSED_ROWS * fourth_powers))
    std[needs_rounding] = round_to_digits(std[needs_rounding], 2)
    step = std[needs_rounding] / 10
    mean[needs_rounding] = step * np.rint(mean[needs_rounding] / step)
    return mean, std, constant


def _build_missing_indicators(dataset: Dataset) -> PiecewiseLinearEncoding:
    first_indices = np.array(compute_feature_offsets(dataset.signature.inputs), np.int32)
    counts = len(dataset.y) - sum_powers(dataset.values, np.arange(len(dataset.y)))[0, first_indices]
    missing_rate = (counts[counts > 0] / len(dataset.values)).astype(np.float32)
    zeros = np.zeros_like(missing_rate)
    return PiecewiseLinearEncoding(
        first_indices[counts > 0], zeros, zeros, missing_rate, zeros + BINARY_STEP, (1 - missing_rate) * BINARY_STEP
    )


def scale_dataset(dataset: Dataset, scaling: Scaling, *, overwrite: bool = False) -> NDArray[np.float32]:
    """Return the scaled X [N x features], with NaN for missing values. `overwrite` reuses `dataset.values` for it."""
    offset = scaling.mean - dataset.origin
    packed = build_scaling(len(offset), offset, scaling.scale)
    X = dataset.values if overwrite else np.empty(dataset.values.shape, np.float32)
    for block in iter_row_slices(X):
        values = dataset.values[block]
        chunk, finite = scale_features(values, packed)
        if not finite:
            invalid = np.isnan(chunk)
            if scaling.piecewise is not None:
                overflow = invalid & np.isfinite(values)
                chunk[overflow] = np.copysign(FLOAT32_MAX, (values - offset)[overflow])
                invalid = np.isinf(values)
            if invalid.any():
                row, column = np.argwhere(invalid)[0]
                raise _build_overflow_error(dataset, block.start + row, column)
        X[block] = chunk
    return X


def _build_overflow_error(dataset: Dataset, row: int, column: int) -> TrainingFailedError:
    name = quote_value(dataset.signature.feature_names[column])
    value = dataset.origin[column] + dataset.values[row, column]
    message = f"example {row + 1}, feature {name}: {value:g} is not finite in float32 after scaling"
    return TrainingFailedError(message, code="out_of_range")
