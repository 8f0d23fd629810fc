"""Forecasts a table of births in bounded memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.errors import InvalidInput
from bernoullinet.forecasting.ages import compute_log_density
from bernoullinet.forecasting.daily_logits import DailyScorer, People
from bernoullinet.forecasting.periods import divide_range
from bernoullinet.forecasting.reading import PeopleReader
from bernoullinet.inference.model import Model
from bernoullinet.inference.scoring import OVERFLOW_DETAIL
from bernoullinet.settings.forecast import ForecastOptions
from bernoullinet.tables.table import Batch, CancellationCheck, Table

MAX_BLOCK_VALUES = 2**15  # births times periods, in one ForecastBlock
CONDITIONAL_CAVEAT = (
    "The model was trained on a list of events, so each probability assumes that the event falls between `start` and "
    "`end`. It is not the chance that the event happens."
)
NO_AGES_CAVEAT = "This version does not record its events' ages, so all ages count equally. Train it again."

Array = NDArray[np.float64]


class ForecastBlock(NamedTuple):
    batch: Batch
    rows: slice  # of `batch`
    probabilities: Array  # [rows x periods]
    baseline: Array


class Forecaster:
    """The constructor raises InvalidInput for a model that is not of events, or for a missing column."""

    def __init__(
        self, table: Table, model: Model, options: ForecastOptions, check_cancelled: CancellationCheck = lambda: None
    ) -> None:
        require_event_model(model)
        self.table = table.with_cancellation(check_cancelled)
        self.model = model
        self.date_range = divide_range(options)
        self.is_conditional = not model.signature.time_features
        self.reader = PeopleReader(model, self.table, options, self.date_range.days)
        self._check_cancelled = check_cancelled
        uses_chart = not self.is_conditional or _has_informative_chart(model)
        self._scorer = DailyScorer(model, *self.date_range.days[[0, -1]], uses_chart=uses_chart)

    @property
    def notices(self) -> dict[str, str]:
        """The model's `verdict`, and a `caveat` for a conditional forecast."""
        notices = {key: value for key, value in self.model.notices.items() if key == "verdict"}
        if self.is_conditional:
            caveats = [CONDITIONAL_CAVEAT, *([] if "ages" in self.model.report else [NO_AGES_CAVEAT])]
            notices["caveat"] = " ".join(caveats)
        return notices

    def __iter__(self) -> Iterator[ForecastBlock]:
        block_size = MAX_BLOCK_VALUES // len(self.date_range.periods) + 1
        for batch, people in self.reader.iter_people():
            for start in range(0, len(batch), block_size):
                rows = slice(start, start + block_size)
                probabilities, baseline = self._forecast_people(people.select_rows(rows))
                if (is_overflow := np.isnan(probabilities + baseline).any(axis=1)).any():
                    row = int(batch.row_numbers[rows][is_overflow][0])
                    raise InvalidInput(f"row {row}: {OVERFLOW_DETAIL}", code="out_of_range", row=row)
                yield ForecastBlock(batch, rows, probabilities, baseline)

    def _forecast_people(self, people: People) -> Array:
        """Return [2 x people x periods]: the probabilities, and the baseline's."""
        days = self.date_range.days
        result = np.empty((2, len(people.births), len(self.date_range.periods)))
        step = max(self._scorer.block_rows // len(days), 1)
        for start in range(0, len(people.births), step):
            self._check_cancelled()
            block = people.select_rows(slice(start, start + step))
            logits = self._scorer.compute_logits(block, np.tile(days, (len(block.births), 1))).astype(np.float64)
            birth_days = block.births[:, :1]
            if self.is_conditional:
                logits += compute_log_density(self.model.report.get("ages"), days - birth_days)
            logits[:, days < np.rint(birth_days)] = -np.inf
            result[:, start : start + step] = self._sum_periods(logits)
        return result

    def _sum_periods(self, logits: Array) -> Array:
        """Convert each day's log-weight, or else the log of its hazard, to each period's probability."""
        starts = self.date_range.period_starts
        if self.is_conditional:
            weights: Array = np.add.reduceat(np.exp(logits - logits.max(axis=-1, keepdims=True)), starts, axis=-1)
            return weights / weights.sum(axis=-1, keepdims=True)
        hazards = np.add.reduceat(np.exp(np.minimum(logits, 0)), starts, axis=-1)
        return np.exp(hazards - hazards.cumsum(axis=-1)) * -np.expm1(-hazards)


class ForecastTable(NamedTuple):
    row_numbers: NDArray[np.int64]
    probabilities: Array  # [rows x periods]
    baseline: Array


def collect_blocks(forecaster: Forecaster, blocks: Iterable[ForecastBlock]) -> ForecastTable:
    """Concatenate `blocks`, which come from `forecaster`, and collect its reader's `ids`."""
    empty = np.empty((0, len(forecaster.date_range.periods)))
    parts = [(np.empty(0, np.int64), empty, empty)]
    for batch, rows, probabilities, baseline in blocks:
        parts.append((batch.row_numbers[rows], probabilities, baseline))
        if rows.start == 0:
            forecaster.reader.collect_ids(batch)
    return ForecastTable(*map(np.concatenate, zip(*parts, strict=True)))


def require_event_model(model: Model) -> None:
    recipe = model.signature.recipe
    if recipe is None or recipe.name != "event":
        actual = "an ordinary table" if recipe is None else "births without events"
        message = f"model: a forecast requires a model trained on births with an event_date, found one of {actual}"
        raise InvalidInput(message, code="incompatible_model", field="model")


def _has_informative_chart(model: Model) -> bool:
    """Return whether the odds of a model of events are more than noise: by its verdict, or else by its test rows."""
    verdict = model.notices.get("verdict", "not_tested")
    return bool(model.report.get("beats_base_rate")) if verdict == "not_tested" else verdict == "detected"
