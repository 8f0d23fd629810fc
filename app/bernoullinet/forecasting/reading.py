"""Reads the people to forecast: each one's birth, own columns and start of observation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import override

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.observation import ObservationReader, find_observation_column
from bernoullinet.charts.recipes import feature_names
from bernoullinet.encoding.encoder import EncodedBatch, FeatureReader
from bernoullinet.encoding.input_reader import InputCells
from bernoullinet.encoding.outliers import OutlierSet, collect_column_outliers, find_birth_outliers
from bernoullinet.encoding.ranges import JULIAN_DAY_2000, TrainingRanges
from bernoullinet.encoding.temporal import DAYS_PER_YEAR
from bernoullinet.errors import InvalidInput
from bernoullinet.forecasting.daily_logits import People
from bernoullinet.forecasting.time_features import Days
from bernoullinet.inference.model import Model
from bernoullinet.settings.forecast import ForecastOptions
from bernoullinet.settings.training import ScoringOptions
from bernoullinet.tables.table import Batch, Table


class PeopleReader(FeatureReader):
    """Its batches' births hold the first day of observation in place of an event's day."""

    def __init__(self, model: Model, table: Table, options: ForecastOptions, days: Days) -> None:
        signature = model.signature
        assert signature.recipe is not None
        # The smallest natal recipe stands in for the model's, so that births are validated and no event_date is read.
        recipe = signature.recipe.model_copy(update={"name": "natal", "groups": ("speeds",)})
        self._column_count = signature.chart_offset
        names = (*signature.feature_names[: self._column_count], *feature_names(recipe))
        signature = signature.model_copy(update={"recipe": recipe, "feature_names": names, "time_features": ()})
        scoring_options = {name: value for name, value in options if name in ScoringOptions.model_fields}
        super().__init__(replace(model.encoder, signature=signature), table, ScoringOptions(**scoring_options))
        if self._birth_reader is None:
            raise InvalidInput("births: expected births, found chart features", code="births_required", field="births")
        entry_column = table.find_column(model.settings.get("observed_from_column") or "observed_from")
        entry_column = find_observation_column(table, "observed_from") if entry_column is None else entry_column
        self._observation_reader = ObservationReader(table, self._birth_reader, {"observed_from": entry_column})
        self._first_day, self._last_day = days[0], days[-1]
        self._years = {"start": options.start.year, "end": options.end.year}
        self._uses_entry = "years_observed" in model.signature.time_features
        self._ages = model.report.get("ages")

    def iter_people(self) -> Iterator[tuple[Batch, People]]:
        for batch, features, births in self.encode_batches(self._table):
            assert births is not None
            yield batch, People(births, features[:, : self._column_count], births[:, 3])

    @override
    def _parse_batch(self, batch: Batch) -> tuple[NDArray[np.float64] | None, InputCells]:
        assert self._birth_reader is not None
        self._input_reader.set_default_decimals(batch)
        births = self._birth_reader.read_batch(batch, drop=True)[0]
        detail, is_unborn = "expected a birth on or before `end`", np.rint(births[:, 0]) > self._last_day
        self.row_errors.add(batch, is_unborn, None, "born after end", lambda _: detail, code="out_of_range")
        first_days = np.maximum(np.rint(births[:, 0]), self._first_day)
        births[:, 3] = first_days
        if self._uses_entry:
            entry_days = self._observation_reader.read_entry_days(batch, births)
            reason, expected = "observed_from after start", "a date on or before `start`"
            self._observation_reader.reject_rows(batch, entry_days > first_days + 1, "observed_from", reason, expected)
            births[:, 3] = np.fmin(entry_days, first_days)
        return births, self._input_reader.read_batch(batch)

    @override
    def _find_outliers(self, encoded: EncodedBatch, cells: InputCells) -> Iterator[OutlierSet]:
        """Also check the year and the age at both ends of the forecast."""
        assert encoded.births is not None
        births = encoded.births.copy()
        births[:, 3] = np.nan
        yield from super()._find_outliers(encoded._replace(births=births), cells)
        ranges = self._encoder.training_ranges.births if self._encoder.training_ranges else {}
        year_ranges = TrainingRanges(births={name: pair for name, pair in ranges.items() if name == "event_year"})
        for field, year in self._years.items():
            births[:, 3] = JULIAN_DAY_2000 + (year - 1999.5) * DAYS_PER_YEAR  # mid-year, which rounds to no other year
            yield from find_birth_outliers(year_ranges, births, partial(_get_field_name, field))
        if self._ages:
            low, high = self._ages["range"]
            first_ages, last_ages = ((day - births[:, 0]) / DAYS_PER_YEAR for day in (self._first_day, self._last_day))
            is_too_young = np.maximum(first_ages, 0) < low
            ages = np.floor(np.where(is_too_young, np.maximum(first_ages, 0), last_ages))
            if (is_outlier := is_too_young | (last_ages > high)).any():
                yield collect_column_outliers("age", "out_of_range", is_outlier, ages, (low, high))


def _get_field_name(field: str, _: object) -> str:
    return field
