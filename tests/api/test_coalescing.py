"""Requests that are encoded in one batch get the responses that they would get alone."""

import asyncio
import json
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.json_body import skip_reservation
from bernoullinet.api.serving import requests
from bernoullinet.api.serving.batching import Batcher
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.api.serving.predict_requests import JsonPredictionRequest
from support.models import QUICK_SETTINGS, make_records, train_cached_model

DATES = ["1961-03-04", "1975-12-30", "1961-02-30", "03/04/1961", "25/04/1961", "04/25/1961"]
TIMESTAMPS = [f"{date}{time}" for date in DATES for time in ("T08:30:00Z", " 00:00", " 23:15")]
CELLS = {  # the first two of each are valid and usual
    "age": [30, 41.5, 500, "1,234", "1,5", "1.5", None, True],
    "sun": [10, 200.5, "10"],
    "town": ["Lyon", "Gent", "lyon ", "Oslo", "", 1, True],
    "seen": ["1961-03-04T08:30:00Z", "1975-12-30 23:15", *TIMESTAMPS],
    "utc": ["1961-03-04T08:30:00Z", "1975-12-30T23:15:00Z", "1850-01-01T10:00Z", *TIMESTAMPS],
    "date": [*DATES, "1944-09-01", "1976-09-26"],
    "time": ["08:30", "23:15", "00:00", "00:30", "830", "8.30"],
    "latitude": [48.85, 45, -33.9, 91, "48,85", None],
    "longitude": [2.35, 7, "2e21"],
    "place": ["Lyon, France", "Milan, Italy", "Nowhere At All", "Springfield"],
    "id": [1, "a", 1.0, "1", None],
}
FORMS = [
    ("features", ("age", "sun", "town", "seen")),
    ("births", ("utc", "latitude", "longitude", "id")),
    ("births", ("date", "time", "place")),
]


@cache
def load_model(field):
    if field == "births":
        return LoadedModel("m", 1, train_cached_model("births"), None, Metrics())
    rows = [
        row | {"seen": f"{1955 + k % 30}-{1 + k % 12:02}-{1 + k % 28:02} {k % 24:02}:10"}
        for k, row in enumerate(make_records(300))
    ]
    model = bernoullinet.train(rows, np.arange(300) % 2, angles=["sun"], **QUICK_SETTINGS)
    assert [column.kind for column in model.signature.inputs] == ["number", "angle", "category", "timestamp"]
    return LoadedModel("m", 1, model, None, Metrics())


def predict_in_one_batch(field, row_lists):
    async def submit_all():
        batcher, futures = Batcher(None), []
        for rows in row_lists:
            context = RequestContext("POST", "/predict", {}, "")
            request = JsonPredictionRequest(context, json.dumps({field: rows}).encode(), skip_reservation)
            assert request.prepare(load_model(field), 0)
            futures.append(asyncio.Future())
            batcher.submit(request, futures[-1].set_result)
        return [json.loads(response.body) for response in await asyncio.gather(*futures)]

    return asyncio.run(submit_all())


def assert_same_as_alone(field, row_lists):
    for rows, actual in zip(row_lists, predict_in_one_batch(field, row_lists), strict=True):
        (expected,) = predict_in_one_batch(field, [rows])
        assert actual.pop("probabilities", []) == pytest.approx(expected.pop("probabilities", []), abs=1e-6)
        assert actual == expected


@pytest.mark.parametrize(("field", "names"), FORMS)
@given(st.data())
def test_request_is_not_affected_by_others_in_its_batch(field, names, data):
    varied_name = data.draw(st.sampled_from(names))
    cells = {name: st.sampled_from(CELLS[name][: None if name == varied_name else 2]) for name in names}
    rows = st.lists(
        st.fixed_dictionaries(cells).map(lambda row: {name: row[name] for name in names}), min_size=1, max_size=2
    )
    assert_same_as_alone(field, data.draw(st.lists(rows, min_size=2, max_size=4)))


def test_unexpected_exception_fails_only_its_request(monkeypatch):
    build_response = JsonPredictionRequest.build_response

    def fail_for_two_rows(request, p_hat, extra_fields):
        if len(p_hat) == 2:
            raise RuntimeError("injected")
        return build_response(request, p_hat, extra_fields)

    monkeypatch.setattr(JsonPredictionRequest, "build_response", fail_for_two_rows)
    row = {name: CELLS[name][0] for name in FORMS[0][1]}
    first, failed, last = predict_in_one_batch("features", [[row], [row] * 2, [row] * 3])
    assert (len(first["probabilities"]), failed["status"], len(last["probabilities"])) == (1, 500, 3)


@pytest.mark.parametrize(("field", "names"), FORMS)
def test_usual_requests_share_one_table(monkeypatch, field, names):
    tables, create_reader = [], requests.FeatureReader
    monkeypatch.setattr(requests, "FeatureReader", lambda *args: tables.append(args[1]) or create_reader(*args))
    responses = predict_in_one_batch(field, [[{name: CELLS[name][k % 2] for name in names}] for k in range(20)])
    assert len(tables) == 1
    assert responses[0] == responses[2] != responses[1]


def test_midnight_is_not_interpreted_by_another_request():
    births = [{"date": date, "place": "Lyon, France"} for date in ("1961-03-04 0:00:00", "1975-12-30 23:15")]
    assert_same_as_alone("births", [[birth] for birth in births])


def test_id_beyond_64_bits_is_text_and_fails_no_request():
    birth = {"utc": "1961-03-04T08:30:00Z", "latitude": 48.85, "longitude": 2.35}
    responses = predict_in_one_batch("births", [[birth | {"id": value}] for value in (2**64 - 1, 2**64)])
    assert [response.get("ids") for response in responses] == [[2**64 - 1], [str(2**64)]]
