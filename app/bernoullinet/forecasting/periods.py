"""Divides a date range into calendar periods."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import UNIX_EPOCH_JD
from bernoullinet.reports.forecast import Period
from bernoullinet.settings.forecast import ForecastOptions

_DATETIME_UNITS = {"day": "D", "week": "W", "month": "M", "year": "Y"}
_MONDAY_TO_THURSDAY = np.timedelta64(3, "D")  # NumPy's weeks start on Thursday


@dataclass(frozen=True)
class DateRange:
    days: NDArray[np.float64]  # every day, as the Julian day at 12:00 UT
    period_starts: NDArray[np.intp]  # indices into `days`
    periods: list[Period]


def divide_range(options: ForecastOptions) -> DateRange:
    """Return the periods from `options.start` to `options.end`. The first and last may be partial."""
    dates = np.arange(np.datetime64(options.start), np.datetime64(options.end) + np.timedelta64(1, "D"))
    shifted = dates + _MONDAY_TO_THURSDAY if options.period == "week" else dates
    starts = np.unique(shifted.astype(f"datetime64[{_DATETIME_UNITS[options.period]}]"), return_index=True)[1]
    ends = np.append(starts[1:], len(dates)) - 1
    texts = zip(dates[starts].astype(str).tolist(), dates[ends].astype(str).tolist(), strict=True)
    periods = [Period(start=start, end=end) for start, end in texts]
    return DateRange(dates.astype(np.int64).astype(np.float64) + UNIX_EPOCH_JD + 0.5, starts, periods)
