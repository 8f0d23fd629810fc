"""POST /forecast and `bernoullinet forecast` give the library's numbers."""

import io

import httpx
import numpy as np
import pandas as pd
import pytest

from bernoullinet import Store, forecast
from bernoullinet.cli import main
from support import cohorts
from support.errors import assert_problem
from support.server import Server, copy_example_model

YEAR = {"start": "2005-01-01", "end": "2005-12-31"}
PEOPLE = cohorts.make_people(3, seed=9)
REQUEST = {"model": "hazard", "births": PEOPLE.to_dict("records"), **YEAR}


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory, hazard_model, event_model):
    directory = copy_example_model(tmp_path_factory.mktemp("forecast") / "models")
    Store(directory).publish("hazard", hazard_model)
    Store(directory).publish("events", event_model)
    return directory


@pytest.fixture(scope="module")
def forecast_server(store_directory):
    with Server(store_directory, public_models="events") as server:
        yield server


def assert_table_matches(table, expected):
    assert list(table.columns) == [*PEOPLE.columns, "start", "end", "probability", "baseline"]
    assert table["utc"].tolist() == PEOPLE["utc"].repeat(12).tolist()
    assert table[["start", "end"]].to_dict("records") == expected.periods * 3
    np.testing.assert_allclose(table["probability"], expected.probabilities.ravel())
    np.testing.assert_allclose(table["baseline"], expected.baseline.ravel())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_command_writes_a_row_for_each_birth_and_period(store_directory, hazard_model, tmp_path, suffix):
    PEOPLE.to_csv(tmp_path / "people.csv", index=False)
    flags = ["--models", store_directory, "--model", "hazard", "--start", YEAR["start"], "--end", YEAR["end"]]
    assert main(list(map(str, ["forecast", tmp_path / "people.csv", *flags, "-o", tmp_path / f"out.{suffix}"]))) == 0
    table = getattr(pd, f"read_{suffix}")(tmp_path / f"out.{suffix}")
    assert_table_matches(table, forecast(hazard_model, PEOPLE, **YEAR))


@pytest.mark.long
def test_route_takes_json_or_a_file(forecast_server, hazard_model):
    expected = forecast(hazard_model, PEOPLE, **YEAR)
    upload = {"data": {"model": "hazard", **YEAR}, "files": {"file": ("people.csv", PEOPLE.to_csv(index=False))}}
    for request in ({"json": REQUEST}, upload):
        assert forecast_server.post("/forecast", **request).json() == {
            "model": "hazard",
            "version": 1,
            "periods": expected.periods,
            "probabilities": expected.probabilities.tolist(),
            "baseline": expected.baseline.tolist(),
            "conditional": False,
            "verdict": "detected",
        }
        response = forecast_server.post("/forecast", headers={"Accept": "text/csv"}, **request)
        assert response.headers["BernoulliNet-Conditional"] == "false"
        assert_table_matches(
            pd.read_csv(io.StringIO(response.text))[[*PEOPLE, "start", "end", "probability", "baseline"]], expected
        )
    assert 'route="/forecast"' in forecast_server.get("/metrics").text


@pytest.mark.long
def test_route_has_the_access_rules_of_predict(forecast_server):
    url, births = f"{forecast_server.url}/forecast", PEOPLE[["utc", "latitude", "longitude"]].to_dict("records")
    assert_problem(httpx.post(url, json=REQUEST), 401, "unauthorized")
    content = httpx.post(
        url, json={"model": "events", "births": births, "start": "2090-01-01", "end": "2090-02-01"}
    ).json()
    assert content["conditional"] is True
    assert content["unusual"] and not any("usual" in entry for entry in content["unusual"])
    request = {"model": "events", "births": births * 10, "start": "2000-01-01", "end": "2099-12-31", "period": "year"}
    assert_problem(httpx.post(url, json=request), 413, "too_large", "1,000,000 without an API key")
    assert forecast_server.post("/forecast", json=request).status_code == 200


@pytest.mark.long
def test_route_reports_invalid_requests(forecast_server):
    def post_forecast(**changes):
        return forecast_server.post("/forecast", json=REQUEST | changes)

    assert_problem(post_forecast(births=REQUEST["births"] * 100, end="2105-01-01"), 413, "too_large", "10,000,000")
    assert_problem(post_forecast(end="2004-01-01"), 422, "conflicting_settings", field="end")
    assert_problem(post_forecast(model="example"), 422, "incompatible_model")
    assert_problem(post_forecast(births=[]), 422, "no_rows")
    assert_problem(post_forecast(births=[7]), 422, "wrong_type")
    births = [REQUEST["births"][0] | {"latitude": 99}, REQUEST["births"][1] | {"observed_from": "2001-01-01", "id": 7}]
    content = post_forecast(births=births, missing="drop").json()
    assert (content["rows"], content["ids"]) == ([2], [7])


@pytest.mark.long
def test_training_jobs_take_a_cohort_as_json(forecast_server, cohort):
    request = {"model": "job", "births": cohort[:300].to_dict("records"), "columns": cohorts.OWN_COLUMNS, "epochs": 3}
    for version in (1, 2):
        job = forecast_server.train(**request)
        assert (job["version"], job["report"]["survival"]["people"]) == (version, 300)
    response = forecast_server.post("/forecast", json=REQUEST | {"model": "job", "version": 2})
    assert np.shape(response.json()["probabilities"]) == (3, 12)
