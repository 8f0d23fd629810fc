"""The ages in a model's training data: their range, and a smoothed density for conditional forecasts."""

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.ranges import BIRTH_STEP, compute_rounded_range, round_to_digits
from bernoullinet.encoding.temporal import DAYS_PER_YEAR
from bernoullinet.reports.forecast import Ages

MIN_BANDWIDTH_YEARS = 1.0  # so that the model file reveals no person's age
MIN_DENSITY = 1e-9  # far from all training ages, every day is equally likely


def summarize_ages(births: NDArray[np.float64], is_event: NDArray[np.bool_]) -> Ages:
    """Summarize `births` [N x 4]. The density is a Gaussian kernel estimate on the rows in `is_event`."""
    ages = np.maximum(births[:, 3] - births[:, 0], 0) / DAYS_PER_YEAR
    event_ages = ages[is_event]
    lower_quartile, upper_quartile = np.quantile(event_ages, [0.25, 0.75])
    spread = min(event_ages.std(), (upper_quartile - lower_quartile) / 1.34)
    bandwidth = max(0.9 * spread * len(event_ages) ** -0.2, MIN_BANDWIDTH_YEARS)  # Silverman's rule
    counts = np.bincount(event_ages.astype(np.intp))
    centres = np.arange(len(counts)) + 0.5
    grid = np.arange(BIRTH_STEP * np.ceil((len(counts) + 4 * bandwidth) / BIRTH_STEP))[:, None]
    kernels = sum(np.exp(-0.5 * ((grid - sign * centres) / bandwidth) ** 2) for sign in (1, -1))  # reflected at age 0
    density = (kernels * counts).sum(axis=1) / (len(event_ages) * bandwidth * np.sqrt(2 * np.pi))
    low, high = compute_rounded_range(ages, BIRTH_STEP)
    return {"range": [low, high], "density": round_to_digits(np.maximum(density, MIN_DENSITY), 3).tolist()}


def compute_log_density(ages: Ages | None, age_days: NDArray[np.float64]) -> NDArray[np.float64]:
    """Interpolate the log of the density at `age_days`. Without `ages`, it is constant."""
    if ages is None:
        return np.zeros(age_days.shape)
    density = np.maximum(ages["density"], MIN_DENSITY)
    return np.interp(age_days / DAYS_PER_YEAR, np.arange(len(density)), np.log(density))
