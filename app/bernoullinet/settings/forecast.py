"""The options of a forecast."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from bernoullinet.errors import InvalidInput
from bernoullinet.settings.births import BirthOptions
from bernoullinet.settings.reading import ReadOptions

MAX_DAYS = 50_000


def _to_date_text(value: object) -> str:
    """Accept any type that prints as a date, such as np.datetime64. Pydantic would read 2027 as a Unix timestamp."""
    if "-" not in str(value)[1:]:
        raise ValueError("expected a date such as 2027-01-01")
    return str(value)


Day = Annotated[date, Field(ge=date(1600, 1, 1), le=date(2200, 12, 31)), BeforeValidator(_to_date_text)]


class ForecastOptions(BirthOptions, ReadOptions):
    """Forecast range."""

    start: Day
    """The first day of the forecast, such as 2027-01-01."""
    end: Day
    """The last day of the forecast, inclusive. The range may have at most 50,000 days."""
    period: Literal["day", "week", "month", "year"] = "month"
    """The calendar period that each probability covers. Weeks start on Monday. The first and last may be partial."""
    missing: Literal["refuse", "drop"] = "refuse"
    """Whether a row with an invalid cell or birth is an error or is dropped."""

    @property
    def day_count(self) -> int:
        return (self.end - self.start).days + 1

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.day_count < 1:
            message = f"end: expected a date on or after `start`, {self.start}, found {self.end}"
            raise InvalidInput(message, code="conflicting_settings", field="end")
        if self.day_count > MAX_DAYS:
            message = f"end: expected a range of at most {MAX_DAYS:,} days, found {self.day_count:,}"
            raise InvalidInput(message, code="too_large", field="end")
        return self
