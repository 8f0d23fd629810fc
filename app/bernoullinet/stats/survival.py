"""Survival metrics for right-censored `durations` [N], where `is_event` [N] is false for a censored person."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

CONCORDANCE_BLOCK_ROWS = 256


def estimate_survival(durations: Array, is_event: Mask, times: Array) -> Array:
    """Return the Kaplan-Meier estimate of the probability of no event up to and including each of `times`."""
    unique_times, indices, counts = np.unique(durations, return_inverse=True, return_counts=True)
    at_risk = np.cumsum(counts[::-1])[::-1]
    curve = np.cumprod(1 - np.bincount(indices, is_event) / at_risk)
    return np.append(1, curve)[np.searchsorted(unique_times, times, side="right")]


def compute_integrated_brier(survival: Array, durations: Array, is_event: Mask, times: Array) -> float:
    """Return the mean Brier score of `survival` [N x times] at evenly spaced `times`, weighted for censoring (Graf)."""
    uncensored = estimate_survival(durations, ~is_event, np.concatenate([durations - 0.5, times]))
    weights = np.divide(1, uncensored, out=np.zeros(len(uncensored)), where=uncensored > 0)
    has_ended = durations[:, None] <= times
    event_losses = survival**2 * (is_event * weights[: len(durations)])[:, None]
    return float(np.where(has_ended, event_losses, (1 - survival) ** 2 * weights[len(durations) :]).mean())


def compute_concordance(risks: Array, durations: Array, is_event: Mask) -> float:
    """Return Harrell's concordance index. Tied risks count half, and no comparable pair gives 0.5."""
    events = np.flatnonzero(is_event)
    pair_count, sign_sum = 0, 0.0
    for start in range(0, len(events), CONCORDANCE_BLOCK_ROWS):
        rows = events[start : start + CONCORDANCE_BLOCK_ROWS, None]
        is_comparable = (durations > durations[rows]) | ((durations == durations[rows]) & ~is_event)
        pair_count += int(is_comparable.sum())
        sign_sum += float(np.sign(risks[rows] - risks)[is_comparable].sum())
    return 0.5 + 0.5 * sign_sum / max(pair_count, 1)
