"""POST /forecast."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from fastapi import APIRouter, Request
from pydantic import Field
from starlette.responses import Response

from bernoullinet.api.http.bodies import RequestBody
from bernoullinet.api.http.context import is_csv_accepted
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.http.uploads import UploadedFile, build_table, pop_list
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.schemas import Birth, ScoredRows, Upload
from bernoullinet.api.serving.fields import ModelFields
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.responses import build_csv_response, build_reader_fields
from bernoullinet.errors import InvalidInput, TooLargeError
from bernoullinet.reports.forecast import Period
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.forecast import ForecastOptions
from bernoullinet.tables.formats.size_estimates import estimate_file_size
from bernoullinet.tables.table import Table

if TYPE_CHECKING:
    from bernoullinet.forecasting.forecaster import ForecastBlock

MAX_BIRTH_DAYS = 10_000_000  # births times days, in one request
MAX_KEYLESS_BIRTH_DAYS = 1_000_000  # a few CPU-seconds, like the largest prediction without a key
MAX_SMALL_BIRTH_DAYS = 4000  # computed in a few milliseconds
WORKING_BYTES = 2**24  # the arrays of one block of days
DAY_BYTES = 1024  # a day's positions, and its period
VALUE_BYTES = 128  # a probability and its baseline, as arrays and as text

router = APIRouter(tags=["predict"])


class ForecastFields(ModelFields, ForecastOptions):
    pass


class ForecastRequest(ForecastFields):
    """Births to forecast."""

    births: list[Birth] = Field(min_length=1)


class ForecastForm(ForecastFields, Upload):
    """A file of births to forecast."""


class Forecast(ScoredRows):
    periods: list[Period]
    probabilities: list[list[float]]
    """For each birth and period: the chance that the first event falls in that period, given none before `start`."""
    baseline: list[list[float]]
    """The same without the chart. It equals `probabilities` if the chart added nothing in training."""
    conditional: bool
    """If true, the model was trained on a list of events: each row assumes an event in the range, and sums to 1."""


_BIRTH = {"date": "1990-06-01", "time": "08:00", "place": "Toronto"}
_EXAMPLES = {"a year": {"model": "weddings", "births": [_BIRTH], "start": "2027-01-01", "end": "2027-12-31"}}


@router.post(
    "/forecast",
    name="forecast",
    openapi_extra=declare_body(ForecastRequest, _EXAMPLES, ForecastForm),
    responses=declare_responses(Forecast, 400, 404, 413, 415, 422, 429, 503, media_type="text/csv"),
)
async def create_forecast(request: Request) -> Response:
    """Each birth's probability of the event in each period. With `Accept: text/csv`, a row per birth and period."""
    async with RequestBody(request) as body:
        document = await body.read_document()
        is_file = isinstance(document.get("file"), UploadedFile)
        rows = document.pop("file") if is_file else pop_list(document, "births")
        if not rows:
            message = "births: expected a list of one or more births"
            raise InvalidInput(message, code="missing_field" if rows is None else "no_rows", field="births")
        fields = parse_options(ForecastFields, document)
        loaded_model = await body.service.resolve_model(body.context, fields.model, fields.version)
        is_small = not is_file and len(rows) * fields.day_count <= MAX_SMALL_BIRTH_DAYS
        return await body.run_in_thread(_build_response, body, loaded_model, rows, fields, small=is_small)


def _check_size(table: Table, fields: ForecastFields, is_trusted: bool) -> None:
    limit, condition = (MAX_BIRTH_DAYS, "") if is_trusted else (MAX_KEYLESS_BIRTH_DAYS, " without an API key")
    birth_count = 0
    for batch in table:
        birth_count += len(batch)
        if birth_count * fields.day_count > limit:
            actual = f"at least {birth_count:,} births and {fields.day_count:,} days"
            raise TooLargeError(
                f"expected births times days to be at most {limit:,}{condition}, found {actual}. Send fewer births or "
                "a shorter range, or use the command line."
            )


def _build_response(body: RequestBody, loaded_model: LoadedModel, births: Any, fields: ForecastFields) -> Response:
    from bernoullinet.forecasting.forecaster import Forecaster, collect_blocks, require_event_model

    require_event_model(loaded_model.model)
    reservation, is_file = body.reservation, isinstance(births, UploadedFile)
    reservation.reserve(WORKING_BYTES + DAY_BYTES * fields.day_count)
    reservation.reserve(estimate_file_size(births.stream).memory_bytes if is_file else 0)
    table = build_table("file" if is_file else "births", births, fields, loaded_model.model.extra_birth_fields)
    _check_size(table, fields, body.context.trusted)
    forecaster = Forecaster(table, loaded_model.model, fields, reservation.check_cancelled)
    reader, periods = forecaster.reader, forecaster.date_range.periods
    totals = [np.empty(0, np.float32)]

    def iter_blocks() -> Iterator["ForecastBlock"]:
        for block in forecaster:
            reservation.reserve(VALUE_BYTES * block.probabilities.size)
            totals.append(block.probabilities.sum(axis=1).clip(max=1).astype(np.float32))
            yield block

    if is_csv_accepted(body.headers):
        from bernoullinet.forecasting.output import stream_forecast_file

        chunks = stream_forecast_file(forecaster, "csv", iter_blocks())
        notices = {"conditional": forecaster.is_conditional, **forecaster.notices}
        response = build_csv_response(chunks, loaded_model, reader, notices, reservation)
    else:
        rows, probabilities, baseline = collect_blocks(forecaster, iter_blocks())
        content: dict[str, Any] = {
            "model": loaded_model.name,
            "version": loaded_model.version,
            "periods": periods,
            "probabilities": probabilities,
            "baseline": baseline,
            "conditional": forecaster.is_conditional,
            **forecaster.notices,
            **build_reader_fields(reader, rows, fields.missing, body.context),
        }
        response = JsonResponse(content)
    loaded_model.record_batch(1, np.concatenate(totals), reader.outliers.row_count)
    return response
