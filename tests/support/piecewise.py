"""Random piecewise-linear encodings."""

from dataclasses import replace

import numpy as np

from bernoullinet.network.piecewise import PiecewiseLinearEncoding


def make_random_encoding(feature_count, rng):
    """Return an encoding with one input per feature, then up to 40 bins for each of up to 4 features."""
    bin_features = np.repeat(rng.integers(feature_count, size=4), rng.integers(0, 40, 4) * (rng.random(4) < 0.7))
    feature = np.concatenate([np.arange(feature_count), bin_features]).astype(np.int32)
    low, width, centre, slope, empty = rng.normal(size=(5, len(feature))).astype("f4") / 2
    return PiecewiseLinearEncoding(feature, low, low + abs(width), centre, slope, empty)


def make_ascending_encoding(feature_count, rng):
    """Return an encoding whose bins ascend, as fitted ones do. Some are removed, and some indicate missing values."""
    features = np.sort(rng.integers(feature_count, size=5))
    bin_counts = rng.integers(12, 90, len(features))
    knots = [np.sort(rng.normal(size=count + 1)).astype("f4") for count in bin_counts]
    feature = np.concatenate([np.arange(feature_count), np.repeat(features, bin_counts)]).astype(np.int32)
    low = np.concatenate([np.full(feature_count, -2, "f4"), *(values[:-1] for values in knots)])
    high = np.concatenate([np.full(feature_count, 2, "f4"), *(values[1:] for values in knots)])
    fraction, rise, empty = rng.normal(size=(3, len(feature))).astype("f4") / 4
    centre, slope = low + fraction * (high - low), rise / np.maximum(high - low, 1e-3)
    is_bin = np.arange(len(feature)) >= feature_count
    high = np.where(is_bin & (rng.random(len(feature)) < 0.01), low, high)
    encoding = PiecewiseLinearEncoding(feature, low, high, centre, slope, empty)
    return encoding.select_inputs(~is_bin | (rng.random(len(feature)) < 0.9))


def add_random_encoding(task, seed, make_encoding=make_random_encoding):
    """Return `task` with a random encoding, missing values and weight averaging."""
    rng = np.random.default_rng(seed)
    piecewise = make_encoding(task.dims[0], rng)
    X = np.where(rng.random(task.X.shape) < 0.1, np.nan, task.X)
    return replace(task, X=X, dims=(len(piecewise), *task.dims[1:]), encoding=piecewise, averaging_rate=0.4)
