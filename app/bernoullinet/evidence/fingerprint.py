"""Dataset fingerprints that are invariant to row order and to the choice of positive label."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.stats.columns import find_extremes, sum_powers
from bernoullinet.stats.groups import hash_rows


def compute_fingerprint(dataset: Dataset) -> str:
    """Return the fingerprint. With births, only births and labels are hashed, so the choice of features is ignored."""
    if dataset.births is None:
        parts = [np.sort(np.bincount(dataset.y)), _compute_class_contrasts(dataset)]
    else:
        keys = compute_birth_keys(dataset.births)
        parts = sorted((np.sort(keys[dataset.y == label]) for label in (0, 1)), key=np.ndarray.tobytes)
    return compute_digest(*(part.tobytes() for part in parts))


def compute_birth_keys(births: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Hash each birth, rounded to the second, with its event date if any."""
    return hash_rows(np.nan_to_num(births * [86400, 1e4, 1e4, 1]).round())


def compute_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"|".join(parts)).hexdigest()[:32]


def _compute_class_contrasts(dataset: Dataset) -> np.ndarray:
    """Return the quantized difference of class means, relative to the range, for each feature.

    The values cannot be hashed directly: their rounding depends on `dataset.origin`, which depends on row order.
    """
    (low,), (high,), _ = find_extremes(dataset.values)
    counts, sums, _, _ = np.stack([sum_powers(dataset.values, np.flatnonzero(dataset.y == y)) for y in (0, 1)], axis=1)
    negative_mean, positive_mean = sums / np.maximum(counts, 1)
    contrasts = (
        np.abs(positive_mean - negative_mean) * counts.all(axis=0) / np.maximum(high.astype(float) - low, 1e-300)
    )
    return np.round(contrasts * 1e4 * np.pi).astype(np.int64)  # pi keeps simple fractions off rounding boundaries
