"""Routes that compute charts and their features, and search for a birthplace's coordinates."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Annotated, Any

import numpy as np
import orjson
from fastapi import APIRouter, Query, Request
from numpy.typing import NDArray
from pydantic import Field
from starlette.responses import Response, StreamingResponse

from bernoullinet.api.http.bodies import JSON_TYPE, RequestBody
from bernoullinet.api.http.context import is_csv_accepted
from bernoullinet.api.http.responses import JsonResponse
from bernoullinet.api.openapi import declare_body, declare_responses
from bernoullinet.api.schemas import Birth, BirthId
from bernoullinet.api.serving.fields import Name, Version
from bernoullinet.births.geocoding.towns import ATTRIBUTION, search_towns
from bernoullinet.births.parsing import BirthAnnotations, read_records
from bernoullinet.charts.recipes import (
    BLOCK_ROWS,
    feature_names,
    features,
    iter_export_lines,
    list_export_columns,
    make_recipe,
)
from bernoullinet.errors import InvalidInput
from bernoullinet.inference.model import Model
from bernoullinet.reports.doubtful_times import DoubtfulTimes, key_counts_by_code
from bernoullinet.settings.base import Options, parse_options
from bernoullinet.settings.births import HouseSystem, LocalTimeOptions, Recipe, RecipeOptions, Zodiac

Births = NDArray[np.float64]

BIRTH_BYTES = 384  # the memory for parsing one birth, beyond its JSON objects

router = APIRouter(tags=["charts"])


class ChartFields(LocalTimeOptions):
    houses: HouseSystem = "regiomontanus"
    """The house system."""
    zodiac: Zodiac = "tropical"
    """The zodiac. lahiri, which Vedic astrology uses, and fagan_bradley are sidereal."""


class FeatureFields(LocalTimeOptions, RecipeOptions):
    model: Name | None = None
    """A model whose recipe to use, instead of the recipe options."""
    version: Version | None = None
    """That model's version number. Defaults to the live version."""


class ChartsRequest(ChartFields):
    """Births to compute charts for."""

    births: list[Birth] = Field(min_length=1)


class FeaturesRequest(FeatureFields):
    """Births to compute features for."""

    births: list[Birth] = Field(min_length=1)


class Place(Options):
    name: str
    state: str
    """The state or province; empty if the country has none."""
    region: str
    """The country, preceded by the state for the United States."""
    latitude: float
    longitude: float
    population: int


class Places(Options):
    places: list[Place]
    credit: str
    """The attribution to display with the results."""


class Position(Options):
    """Geocentric and apparent, in degrees of the chosen zodiac."""

    longitude: float
    latitude: float
    speed: float
    """Degrees of longitude per day; negative when retrograde."""
    house: int
    sector: float
    """The Gauquelin position, from 1 up to 37."""


class Chart(Options):
    utc: str
    """The birth's resolved UTC time."""
    bodies: dict[str, Position]
    """sun, moon, mercury, venus, mars, jupiter, saturn, uranus, neptune and pluto."""
    mean_node: float
    ascendant: float
    midheaven: float
    cusps: list[float]
    """Houses 1 to 12."""
    place: Place | None = None
    """The town that the birth's `place` resolved to. Absent for a birth with coordinates."""
    doubt: str | None = None
    """Why the birth time may be wrong. Absent if there is no warning."""


class ChartsReply(Options):
    charts: list[Chart]
    ids: list[BirthId] | None = None
    """Each birth's `id`. Absent if none has one."""


class FeaturesReply(Options):
    recipe: Recipe
    feature_names: list[str]
    features: list[list[float]]
    """One row per birth."""
    ids: list[BirthId] | None = None
    """Each birth's `id`. Absent if none has one."""
    doubtful_times: DoubtfulTimes | None = None
    """The number of births whose time may be wrong, by cause. Absent if there are none."""


_UTC_BIRTH = {"utc": "1924-04-24T19:00:00Z", "latitude": 48.86, "longitude": 2.34}
_LOCAL_BIRTH = {"date": "1979-12-26", "time": "01:00", "latitude": "37s49", "longitude": "144e58"}
_CHART_EXAMPLES = {
    "universal time": {"births": [_UTC_BIRTH]},
    "local time": {"births": [_LOCAL_BIRTH], "houses": "placidus"},
}
_FEATURE_EXAMPLES = {
    "natal": {"births": [_UTC_BIRTH], "feature_groups": ["signs", "sectors"]},
    "event": {"births": [_LOCAL_BIRTH | {"event_date": "2005-06-18"}]},
}
_ERROR_STATUSES = (400, 413, 415, 422, 429)


@router.post(
    "/charts",
    name="charts",
    openapi_extra=declare_body(ChartsRequest, _CHART_EXAMPLES),
    responses=declare_responses(ChartsReply, *_ERROR_STATUSES),
)
async def create_charts(request: Request) -> Response:
    """The chart of each birth: the Sun to Pluto, the mean node, the angles and the cusps."""
    async with RequestBody(request) as body:
        records, fields = await _parse_body(body, ChartFields)
        return await body.run_in_thread(_build_charts_response, records, fields)


@router.post(
    "/charts/features",
    name="chart_features",
    openapi_extra=declare_body(FeaturesRequest, _FEATURE_EXAMPLES),
    responses=declare_responses(FeaturesReply, *_ERROR_STATUSES, 404, 503, media_type="text/csv"),
)
async def compute_chart_features(request: Request) -> Response:
    """The features that training computes from each birth. With `Accept: text/csv`, each row starts with the birth."""
    model = None
    async with RequestBody(request) as body:
        records, fields = await _parse_body(body, FeatureFields)
        if fields.model or fields.version:
            model = (await body.service.resolve_model(body.context, fields.model, fields.version)).model
        return await body.run_in_thread(_build_features_response, records, fields, model, is_csv_accepted(body.headers))


@router.get("/places", name="places", responses=declare_responses(Places, 422))
def search_places(
    q: Annotated[str, Query(max_length=200, description="A name or prefix, then optionally a state or a country.")],
    limit: Annotated[int, Query(ge=1, le=50)] = 8,
) -> Response:
    """Search towns of 500 people or more, best match first. Case, accents and punctuation are ignored."""
    return JsonResponse({"places": [town.to_json() for town in search_towns(q, limit)], "credit": ATTRIBUTION})


async def _parse_body[Fields: Options](body: RequestBody, fields_class: type[Fields]) -> tuple[Any, Fields]:
    """Return the request's unvalidated `births`, and its other fields."""
    body.require_media_type(JSON_TYPE)
    document = await body.read_document()
    records = document.pop("births", None)
    if isinstance(records, list):
        body.reservation.reserve(BIRTH_BYTES * len(records))
    return records, parse_options(fields_class, document)


def _collect_ids(records: list[dict[str, Any]]) -> dict[str, Any]:
    return {"ids": [record.get("id") for record in records]} if any("id" in record for record in records) else {}


def _require_model_recipe(model: Model, fields: FeatureFields) -> Recipe:
    if model.signature.recipe is None:
        raise InvalidInput(
            "model: expected a model of births, found one without a recipe", code="incompatible_model", field="model"
        )
    if options := sorted(fields.model_fields_set & RecipeOptions.model_fields.keys()):
        message = f"{options[0]}: cannot be combined with `model`, which determines the recipe"
        raise InvalidInput(message, code="conflicting_settings", field=options[0])
    return model.signature.recipe


def _build_charts_response(records: Any, fields: ChartFields) -> Response:
    annotations = BirthAnnotations()
    births = read_records(records, options=fields, houses=fields.houses, annotations=annotations)
    from bernoullinet.charts.compute import compute_charts

    row_indices = count()

    def serialize_charts(block: Births) -> list[orjson.Fragment]:
        extra_fields = [annotations.serialize_row(next(row_indices)) for _ in block]
        charts = compute_charts(block, fields.houses, fields.zodiac)
        return list(map(orjson.Fragment, charts.serialize_json(extra_fields)))

    return _build_list_response(_collect_ids(records), "charts", births, serialize_charts)


def _build_features_response(records: Any, fields: FeatureFields, model: Model | None, as_csv: bool) -> Response:
    has_events = isinstance(records, list) and any(isinstance(row, dict) and row.get("event_date") for row in records)
    recipe = _require_model_recipe(model, fields) if model else make_recipe(fields, has_events)
    if model:
        stored = model.encoder.parse_options
        defaults = {name: getattr(fields, name) or stored.get(name) for name in LocalTimeOptions.model_fields}
        fields = fields.model_copy(update=defaults)
    annotations = BirthAnnotations()
    extra_fields = model.extra_birth_fields if model else ("id",)
    births = read_records(records, recipe, fields, annotations=annotations, extra_fields=extra_fields)
    if as_csv:
        rows = ("\n".join(iter_export_lines(recipe, block)) + "\n" for block in _iter_blocks(births))
        return StreamingResponse(chain([",".join(list_export_columns(recipe)) + "\n"], rows), media_type="text/csv")
    header: dict[str, Any] = {"recipe": recipe.model_dump(), "feature_names": feature_names(recipe)}
    header |= _collect_ids(records)
    if annotations.warnings:
        header["doubtful_times"] = key_counts_by_code(Counter(annotations.warnings.values()))
    return _build_list_response(header, "features", births, lambda block: features(recipe, block))


def _iter_blocks(births: Births) -> Iterator[Births]:
    return (births[start : start + BLOCK_ROWS] for start in range(0, len(births), BLOCK_ROWS))


def _build_list_response(
    header: dict[str, Any], name: str, births: Births, compute_rows: Callable[[Births], Any]
) -> Response:
    """Return `header` plus the list `name`. Output is about 25 times the input's size, so a long list is streamed."""
    if len(births) <= BLOCK_ROWS:
        return JsonResponse(header | {name: compute_rows(births)})

    def iter_chunks() -> Iterator[bytes]:
        prefix = orjson.dumps(header | {name: []}).removesuffix(b"]}")
        for block in _iter_blocks(births):
            yield prefix + orjson.dumps(compute_rows(block), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
            prefix = b","
        yield b"]}"

    return StreamingResponse(iter_chunks(), media_type="application/json")
