"""The inputs of a hazard model that depend on the day: age, time under observation and the calendar."""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.ranges import JULIAN_DAY_2000
from bernoullinet.encoding.signature import SeasonFeature, TimeFeature, WeekdayFeature
from bernoullinet.encoding.temporal import DAYS_PER_YEAR

Days = NDArray[np.float64]  # Julian days

SEASON_FEATURES: tuple[TimeFeature, ...] = get_args(SeasonFeature)
WEEKDAY_FEATURES: tuple[TimeFeature, ...] = get_args(WeekdayFeature)


def compute_time_feature(name: TimeFeature, days: Days, birth_days: Days, entry_days: Days) -> NDArray[np.float64]:
    """Compute one feature on `days`. `entry_days` are the starts of observation. The arrays broadcast."""
    if name in WEEKDAY_FEATURES:
        return (days % 7 == WEEKDAY_FEATURES.index(name)).astype(np.float64)
    origin = birth_days if name == "event_age" else entry_days if name == "years_observed" else JULIAN_DAY_2000
    years = (days - origin) / DAYS_PER_YEAR
    if name in SEASON_FEATURES:
        return (np.sin if name == "event_season_sin" else np.cos)(2 * np.pi * years)
    return years
