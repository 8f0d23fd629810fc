"""Chart feature vectors as the input of a model of births."""

from typing import get_args

import numpy as np
import pytest

import bernoullinet
from bernoullinet.charts import Recipe, features
from bernoullinet.charts.domains import ChartDomain
from bernoullinet.settings.births import GroupName
from support.births import make_births
from support.errors import assert_problem, raises_error
from support.models import QUICK_SETTINGS

BIRTHS = make_births(60, seed=1)[0]
MODEL = {"model": "sidereal"}


@pytest.fixture(scope="module")
def sidereal_model(server):
    settings = QUICK_SETTINGS | {"zodiac": "lahiri", "zone": "+02:00", "population": False, "evidence": False}
    model = bernoullinet.train(make_births(200)[0], np.arange(200) % 2, **settings)
    bernoullinet.Store(server.directory).publish("sidereal", model)
    server.predict(**MODEL, version=1, births=BIRTHS[:1])
    return model


@pytest.fixture(scope="module")
def vectors(server, sidereal_model):
    """The features of BIRTHS, keyed by name."""
    response = server.post("/charts/features", json=MODEL | {"births": BIRTHS}).json()
    return [dict(zip(response["feature_names"], row, strict=True)) for row in response["features"]]


def to_lists(rows):
    return [list(row.values()) for row in rows]


def post_tensors(server, rows, by_name):
    tensors = [{"name": "features", "shape": [len(rows), len(rows[0])], "data": to_lists(rows)}]
    if by_name:
        tensors = [{"name": name, "shape": [len(rows)], "data": [row[name] for row in rows]} for name in rows[0]]
    return server.post("/v2/models/sidereal/infer", json={"inputs": [t | {"datatype": "FP32"} for t in tensors]})


@pytest.mark.parametrize("row_count", [2, 60])
def test_vectors_by_name_or_in_order_give_the_probabilities_of_their_births(server, sidereal_model, vectors, row_count):
    expected = pytest.approx(bernoullinet.predict(sidereal_model, BIRTHS[:row_count]).probabilities, abs=1e-5)
    rows = vectors[:row_count]
    reversed_rows = [dict(reversed(row.items())) for row in rows]
    with_other_recipe = [dict.fromkeys(rows[0], 0) | birth for birth in BIRTHS[:row_count]]
    for variant in (rows, to_lists(rows), reversed_rows, [row | {"note": "a"} for row in rows], with_other_recipe):
        assert server.predict(**MODEL, features=variant)["probabilities"] == expected
        assert bernoullinet.predict(sidereal_model, variant).probabilities == expected
    for response in (post_tensors(server, rows, False), post_tensors(server, reversed_rows, True)):
        assert response.json()["outputs"][0]["data"] == expected


@pytest.mark.parametrize(
    ("changes", "expected_texts"),
    [
        ({"sun_longitude_sin": 250}, ["sun_longitude_sin", "-1 to 1", 250]),
        ({"mars_sign_aries": 1, "mars_sign_leo": 1}, ["exactly one", "mars_sign_aries", "mars_sign_leo"]),
        ({f"sun_sector_{sector}": 0 for sector in range(1, 13)}, ["sun_sector_1", "none"]),
        ({"sun_trine_moon": 0.5}, ["sun_trine_moon", "0 or 1", 0.5]),
        ({"moon_speed": 0}, ["moon_speed", "11 to 16"]),
        ({"mars_house_sin": 0.1, "mars_house_cos": 0.1}, ["mars_house_sin", "mars_house_cos", 0.02]),
    ],
)
def test_a_value_outside_its_domain_is_rejected(server, sidereal_model, vectors, changes, expected_texts):
    rows = [vectors[0], vectors[1] | changes]
    responses = [server.post("/predict", json=MODEL | {"features": variant}) for variant in (rows, to_lists(rows))]
    for response in (*responses, post_tensors(server, rows, False), post_tensors(server, rows, True)):
        assert_problem(response, 422, "out_of_range", *expected_texts, row=2)
    with raises_error("out_of_range", *expected_texts, row=2):
        bernoullinet.predict(sidereal_model, np.array(to_lists(rows)))
    assert server.predict(**MODEL, features=rows, missing="drop")["rows"] == [1]


def test_a_missing_feature_is_named(server, vectors):
    incomplete_row = {name: value for name, value in vectors[0].items() if name != "mars_speed"}
    for row, code in ((incomplete_row, "missing_column"), (vectors[0] | {"mars_speed": None}, "missing_value")):
        assert_problem(server.post("/predict", json=MODEL | {"features": [row]}), 422, code, column="mars_speed")


@pytest.mark.parametrize(
    "options",
    [
        {"groups": get_args(GroupName), "outer_planets": True, "houses": "placidus"},
        {"groups": ["longitudes", "signs", "speeds", "aspects", "transits"], "birth_times": "unknown"},
    ],
)
def test_computed_features_are_within_their_domain(options):
    rng, recipe = np.random.default_rng(0), Recipe(name="event", **options)
    days = rng.uniform(2_306_000, 2_500_000, 2000)
    X = features(recipe, np.column_stack([days, rng.uniform(-60, 60, 2000), rng.uniform(-180, 180, 2000), days + 9000]))
    domain = ChartDomain(recipe)
    assert domain.find_invalid_rows(X) == domain.find_invalid_rows(X.round(2)) == []


def test_chart_features_use_the_recipe_and_zone_of_a_model(server, sidereal_model):
    births = [{"date": "1990-06-01", "time": "08:00", "latitude": 48.9, "longitude": 20.0}]
    response = server.post("/charts/features", json=MODEL | {"version": 1, "births": births}).json()
    assert response["recipe"]["zodiac"] == "lahiri"
    assert np.array(response["features"]) == pytest.approx(bernoullinet.features(sidereal_model, births), abs=1e-6)
    for fields, status, code in (
        (MODEL | {"zodiac": "tropical"}, 422, "conflicting_settings"),
        ({"model": "example"}, 422, "incompatible_model"),
        (MODEL | {"version": 9}, 404, "not_found"),
    ):
        assert_problem(server.post("/charts/features", json=fields | {"births": births}), status, code)
    anonymous = server.post("/charts/features", json=MODEL | {"births": births}, headers={"Authorization": ""})
    assert anonymous.status_code == 401


@pytest.mark.parametrize("row_count", [3, 60])
def test_ids_are_returned(server, sidereal_model, row_count):
    ids = ["007", None, *range(row_count - 2)]
    births = [birth if id_ is None else birth | {"id": id_} for birth, id_ in zip(BIRTHS, ids, strict=False)]
    assert server.predict(**MODEL, births=births)["ids"] == bernoullinet.predict(sidereal_model, births).ids == ids
    for route in ("/charts", "/charts/features"):
        assert server.post(route, json={"births": births}).json()["ids"] == ids
    assert "ids" not in server.predict(**MODEL, births=BIRTHS[:row_count])
    births[0] |= {"utc": "never"}
    assert server.predict(**MODEL, births=births, missing="drop")["ids"] == ids[1:]
    file = ("births.csv", b"id,utc,latitude,longitude\n007,1950-01-01T10:00Z,48.9,2.3\n")
    assert server.post("/predict", data=MODEL, files={"file": file}).json()["ids"] == ["007"]


@pytest.mark.parametrize("empty_cell", [np.nan, ""])
def test_an_empty_id_is_returned_as_null(sidereal_model, empty_cell):
    births = [BIRTHS[0] | {"id": 0}, BIRTHS[1] | {"id": empty_cell}]
    assert bernoullinet.predict(sidereal_model, births).ids == [0, None]
