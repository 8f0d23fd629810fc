"""Serializes a forecast as a file, with one row for each birth and period."""

from collections.abc import Iterable, Iterator

import numpy as np

from bernoullinet.forecasting.forecaster import ForecastBlock, Forecaster
from bernoullinet.tables.arrow import ArrowBatch, pa
from bernoullinet.tables.memory import iter_row_slices
from bernoullinet.tables.output import OutputBlock, OutputFormat, iter_file_chunks

FORECAST_COLUMNS = ["start", "end", "probability", "baseline"]


def stream_forecast_file(
    forecaster: Forecaster, format: OutputFormat = "csv", blocks: Iterable[ForecastBlock] | None = None
) -> Iterator[bytes]:
    """Return the file's bytes in chunks: the input columns as text, followed by FORECAST_COLUMNS."""
    return iter_file_chunks(
        forecaster.table, FORECAST_COLUMNS, _iter_output_blocks(forecaster, blocks or forecaster), format
    )


def _iter_output_blocks(forecaster: Forecaster, blocks: Iterable[ForecastBlock]) -> Iterator[OutputBlock]:
    periods = forecaster.date_range.periods
    bounds = np.array([(period["start"], period["end"]) for period in periods], object).T
    for batch, rows, probabilities, baseline in blocks:
        mask = np.zeros(len(batch), bool)
        mask[rows] = True
        people = batch.take(mask)
        texts = [pa.array(people.get_texts(column), pa.string()) for column in range(len(batch.names))]
        person_indices = np.arange(len(people)).repeat(len(periods))
        extra_columns = [*np.tile(bounds, len(people)), probabilities.ravel(), baseline.ravel()]
        for span, row_numbers in iter_row_slices(len(person_indices), len(texts)):
            columns = [text.take(person_indices[span]) for text in texts]
            repeated = ArrowBatch(batch.header, row_numbers, batch.decimal_marks, columns)
            yield OutputBlock(repeated, [column[span] for column in extra_columns])
