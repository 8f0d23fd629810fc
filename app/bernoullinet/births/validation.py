"""Validates a births array, and builds the error for invalid births."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.cells import BirthRowError
from bernoullinet.births.fields.dates import END_JD, START_JD, YEAR_RANGE_MESSAGE
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.settings.births import HOUSE_SYSTEMS, HouseSystem

MAX_LISTED_ERRORS = 5
MAX_PLACIDUS_LATITUDE = 66.5  # just below the polar circles' latitude, throughout 1600 to 2200
POLAR_MESSAGE = (
    f"Placidus houses are undefined beyond {MAX_PLACIDUS_LATITUDE} degrees north or south; set houses to "
    "regiomontanus, porphyry, equal or whole_sign"
)


def check_births(births: NDArray[np.float64], houses: HouseSystem, events: bool = False) -> NDArray[np.float64]:
    """Validate the shape and ranges of `births`, because the kernels do no bounds checking."""
    births = np.asarray(births, dtype=np.float64)
    if births.ndim != 2 or births.shape[1] != 4:
        message = f"births: expected an array of shape [N x 4], found {list(births.shape)}"
        raise InvalidInput(message, code="wrong_shape", field="births")
    if houses not in HOUSE_SYSTEMS:
        message = f"houses: expected one of {', '.join(HOUSE_SYSTEMS)}, found {quote_value(houses)}"
        raise InvalidInput(message, field="houses")
    max_latitude = MAX_PLACIDUS_LATITUDE if houses == "placidus" else 90
    in_range = (births >= (START_JD, -max_latitude, -180, START_JD)) & (births <= (END_JD, max_latitude, 180, END_JD))
    in_range = in_range if events else in_range[:, :3]
    if not in_range.all():
        row, column = np.argwhere(~in_range)[0].tolist()
        latitude_message = POLAR_MESSAGE if houses == "placidus" else "expected -90 to 90"
        expected = (YEAR_RANGE_MESSAGE, latitude_message, "expected -180 to 180", YEAR_RANGE_MESSAGE)[column]
        field = ("utc", "latitude", "longitude", "event_date")[column]
        message = f"{expected}; found {births[row, column]}"
        raise build_births_error(BirthRowError(row, "", field, message, "out_of_range"))
    return births


def build_births_error(first: BirthRowError, *others: BirthRowError) -> InvalidInput:
    errors = (first, *others)
    lines = [f"births, row {error.row + 1}, {error.column}: {error.message}" for error in errors[:MAX_LISTED_ERRORS]]
    if others:
        reasons = Counter(error.reason for error in errors).most_common()
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons)
        lines.append(f"{len(errors):,} births are invalid ({counts})")
    return InvalidInput("\n".join(lines), code=first.code, field="births", row=first.row + 1, column=first.column)
