import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet import Model, Store, predict, train
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.store.model_file import load_model
from support import ROOT
from support.errors import assert_problem, raises_error
from support.overload import count_server_errors, sum_metric
from support.server import make_toy_dataset, wait_until
from support.sockets import Connection, build_raw_request

JSON_HEADERS = {"Content-Type": "application/json"}
ROW = [0.9, 0.1, 0.4, 0.2, 0.5, 0.3, 0.2, 0.7]
EXAMPLE_MODEL = load_model(ROOT / "models/example/1.safetensors", "cpu")


@pytest.fixture(scope="module")
def server(launched_server):
    return launched_server


def post_features(server, features, **fields):
    return server.post(
        "/predict", content=json.dumps({"model": "example", "features": features} | fields), headers=JSON_HEADERS
    )


@pytest.mark.parametrize("row_count", [1, 3, 300, 60_000])
def test_response_matches_the_model_for_any_row_count(server, row_count):
    X = np.random.default_rng(row_count).random((row_count, 8))
    response = server.predict(model="example", features=X.tolist(), threshold=0.3)
    assert (response["model"], response["version"]) == ("example", 1)
    np.testing.assert_allclose(response["probabilities"], EXAMPLE_MODEL.compute_probabilities(X), atol=1e-6)
    assert response["labels"] == [int(p >= 0.3) for p in response["probabilities"]]
    assert np.mean((np.array(response["probabilities"]) > 0.5) == (X[:, 0] + X[:, 3] > 1)) > 0.95


def test_explanations_are_the_same_from_a_thread_and_in_a_batch(server):
    rows = np.random.default_rng(0).random((300, 8)).tolist()
    batch_explanations = post_features(server, rows, explain=True).json()["explanations"]
    with ThreadPoolExecutor(4) as pool:
        single_explanations = list(
            pool.map(lambda row: post_features(server, [row], explain=True).json()["explanations"][0], rows[:8])
        )
    for single, batched in zip(single_explanations, batch_explanations, strict=False):
        assert single["effects"] == pytest.approx(batched["effects"], abs=1e-4)


@pytest.mark.parametrize(("hidden_dims", "is_inline"), [([16], True), ([1000, 1000], False)])
def test_only_a_small_network_is_explained_on_the_event_loop(hidden_dims, is_inline):
    model = train(*make_toy_dataset().values(), hidden_dims=hidden_dims, epochs=1, population=False, device="cpu")
    loaded_model = LoadedModel("m", 1, model, None, Metrics())
    assert not loaded_model.can_explain_inline(1)
    loaded_model.explainer_loaded = True
    assert (loaded_model.can_explain_inline(1), loaded_model.can_explain_inline(1000)) == (is_inline, False)


def test_rows_may_be_objects_or_come_in_another_order(server):
    expected = post_features(server, [ROW]).json()
    names = [f"x{k}" for k in range(8, 0, -1)]
    assert post_features(server, [dict(zip(names, ROW[::-1], strict=True))]).json() == expected
    assert post_features(server, [ROW[::-1]], feature_names=names).json() == expected


@pytest.mark.parametrize(("row_count", "value"), [(2, 0.5), (2, 1e9), (2, 1e200), (2, None), (30_000, 1e9)])
def test_objects_parsed_as_a_matrix_get_the_same_response_as_other_objects(server, row_count, value):
    row = dict(zip(EXAMPLE_MODEL.signature.feature_names[::-1], ROW, strict=True))
    uniform_rows = [row] * (row_count - 1) + [row | {"x2": value}]
    response = post_features(server, uniform_rows).json()
    expected = post_features(server, [dict(reversed(row.items())), *uniform_rows[1:]]).json()
    assert response.pop("probabilities", []) == pytest.approx(expected.pop("probabilities", []), abs=1e-6)
    assert response == expected


def test_concurrent_requests_are_batched_and_fail_independently(server):
    rng = np.random.default_rng(0)
    requests = [rng.random((1 + k % 3, 7 if k % 10 == 9 else 8)) for k in range(60)]
    requests[4][0, 0] = 3e38
    before = sum_metric(server, "batch_requests_count")
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(server)) for _ in requests]
        for connection in connections:
            assert connection.send_request(build_raw_request(b"", line="GET /absent HTTP/1.1"))[0] == 404
        server.process.send_signal(signal.SIGSTOP)  # so that all requests arrive before the server reads any
        for connection, X in zip(connections, requests, strict=True):
            connection.send(build_raw_request(json.dumps({"model": "example", "features": X.tolist()}).encode()))
        server.process.send_signal(signal.SIGCONT)
        responses = [connection.read_response()[1] for connection in connections]
    for k, (response, X) in enumerate(zip(responses, requests, strict=True)):
        if k == 4 or X.shape[1] == 7:
            assert response["status"] == 422
        else:
            np.testing.assert_allclose(response["probabilities"], EXAMPLE_MODEL.compute_probabilities(X), atol=1e-5)
    assert sum_metric(server, "batch_requests_count") - before < 10


@pytest.mark.parametrize(
    ("features", "code", "values"),
    [
        ([ROW[:7], [*ROW, 1.0]], "wrong_column_count", ["row 1", 8, 7]),
        ([ROW, [*ROW, 1.0]], "wrong_column_count", ["row 2", 8, 9]),
        ([ROW[:7]], "wrong_column_count", [8, 7]),
        ([[[x] for x in ROW]], "not_a_number", ["row 1"]),
        ([[ROW[:2], [], *ROW[2:]]], "not_a_number", ["row 1"]),
        (ROW, "wrong_column_count", ["row 1"]),
        (None, "missing_field", ["features", "births"]),
        ("text", "wrong_type", ["features", "'text'"]),
        ([], "no_rows", []),
        ([[]], "wrong_column_count", [8, 0]),
        ([[float("inf"), *ROW[1:]]], "not_a_number", ["row 1"]),
        ([[10**400, *ROW[1:]]], "not_a_number", ["row 1"]),
        ([["x", *ROW[1:]]], "not_a_number", ["row 1"]),
        ([ROW, [*ROW[:7], 1e308]], "out_of_range", ["row 2", "column 8"]),
        ([[3e38, *ROW[1:]]], "out_of_range", ["row 1", "column 1"]),
        ([{"x1": 1}], "missing_column", ["x2"]),
    ],
)
def test_invalid_rows_are_rejected_with_their_location_and_next_request_is_served(server, features, code, values):
    response = post_features(server, features)
    assert response.headers["content-type"] == "application/problem+json"
    assert_problem(response, 422, code, *values)
    assert post_features(server, [ROW]).status_code == 200


@pytest.mark.parametrize("cell", [None, float("nan")])
def test_empty_cell_is_scored_and_listed_as_unusual(server, cell):
    response = post_features(server, [ROW, [*ROW[:2], cell, *ROW[3:]]]).json()
    assert 0 <= response["probabilities"][1] <= 1
    assert {"row": 2, "column": "x3", "reason": "empty_cell", "value": ""} in response["unusual"]


@pytest.mark.parametrize(
    ("fields", "status", "code", "values"),
    [
        ({"model": "../x"}, 422, "invalid_value", ["model", "../x"]),
        ({"model": None}, 422, "missing_field", ["default_model"]),
        ({"model": "absent"}, 404, "not_found", ["'absent'"]),
        ({"version": 9}, 404, "not_found", ["version", 9]),
        ({"threshold": 2}, 422, "invalid_value", ["threshold", 2]),
        ({"threshold": float("nan")}, 422, "invalid_value", ["threshold"]),
        ({"threshold": True}, 422, "invalid_value", ["threshold", True]),
        ({"treshold": 0.5}, 422, "unknown_field", ["treshold"]),
        ({"births": []}, 422, "conflicting_settings", ["features", "births"]),
    ],
)
def test_invalid_field_is_named(server, fields, status, code, values):
    assert_problem(post_features(server, [ROW], **fields), status, code, *values)


@pytest.mark.parametrize("body", [b"", b"\x89PNG", b"{", b"null", b"[1]", b'{"model": "\\ud800"}', b"[" * 10**5])
def test_malformed_body_gets_a_problem_document(server, body):
    response = server.post("/predict", content=body, headers=JSON_HEADERS)
    assert response.json()["status"] == response.status_code in (400, 422)


@given(st.binary(max_size=12), st.integers(0, 90))
def test_corrupt_body_never_causes_a_server_error(server, noise, offset):
    body = json.dumps({"model": "example", "features": [ROW], "threshold": 0.5}).encode()
    assert (
        server.post("/predict", content=body[:offset] + noise + body[offset:], headers=JSON_HEADERS).status_code < 500
    )


def test_other_media_types_are_rejected(server):
    response = server.post("/predict", content="{}", headers={"Content-Type": "text/plain"})
    assert_problem(response, 415, "unsupported_media_type", "text/plain")


def test_client_disconnects_leave_no_pending_request(server):
    body = json.dumps({"model": "example", "features": [ROW]}).encode()
    for k in range(1000):
        with Connection(server) as connection:
            connection.send(build_raw_request(body[: None if k % 2 else 20], length=len(body)))
    assert post_features(server, [ROW]).status_code == 200
    assert wait_until(lambda: sum_metric(server, "waiting_predictions") + sum_metric(server, "prediction_bytes") == 0)
    assert count_server_errors(server) == 0


def test_a_file_is_scored_as_json_or_as_csv(server):
    header, row = ",".join(f"X{k}" for k in range(1, 9)), ",".join(map(str, ROW))
    form = {"data": {"model": "example"}, "files": {"file": ("rows.csv", f"note,{header}\n=1+1,{row}\n")}}
    expected = post_features(server, [ROW]).json()
    assert server.post("/predict", **form).json() == expected
    response = server.post("/predict", **form, headers={"Accept": "text/csv"})
    names, cells = (line.replace('"', "").split(",") for line in response.text.splitlines())
    assert (names[0], names[-2:], cells[0]) == ("note", ["probability", "label"], "'=1+1")
    assert float(cells[-2]) == pytest.approx(expected["probabilities"][0], abs=1e-6)
    assert response.headers["BernoulliNet-Version"] == "1"


@pytest.mark.parametrize("value", [-2e38, 1e100])
def test_huge_number_is_rejected_in_every_format_although_binning_would_clip_it(server, value):
    X = np.array([ROW, [*ROW[:7], value]])
    named_rows = [dict(zip(EXAMPLE_MODEL.signature.feature_names, row, strict=True)) for row in X.tolist()]
    tensor = {"name": "x", "shape": [2, 8], "datatype": "FP64", "data": X.tolist()}
    v2_response = server.post("/v2/models/example/infer", json={"inputs": [tensor]})
    for response in (post_features(server, X.tolist()), post_features(server, named_rows), v2_response):
        assert (response.status_code, response.json()["row"], response.json()["column"]) == (422, 2, "x8")
    with raises_error("out_of_range", "column 8", row=2):
        predict(EXAMPLE_MODEL, X)


def test_probability_histogram_is_labelled_by_version(server):
    for version in (1, 2):
        Store(server.directory).publish("histogram", Model.from_weights([np.ones((1, 8))], [[version]]))
        server.predict(model="histogram", features=[ROW] * version, version=version)
    lines = server.get("/metrics").text.splitlines()
    for version in (1, 2):
        assert f'bernoullinet_probability_count{{model="histogram",version="{version}"}} {version}.0' in lines


def test_versions_swap_under_load_without_a_failure(server):
    for seed in (1, 2):
        weights = np.random.default_rng(seed).normal(size=(1, 8))
        Store(server.directory).publish("swapped", Model.from_weights([weights], [[0]]))
    expected = {v: server.predict(model="swapped", features=[ROW], version=v)["probabilities"] for v in (1, 2)}
    assert expected[1] != expected[2]

    def poll_predictions():
        with httpx.Client(base_url=server.url, headers=server.client.headers) as client:
            while not swap_future.done():
                response = client.post("/predict", json={"model": "swapped", "features": [ROW]}).json()
                assert response["probabilities"] == expected[response["version"]]
                assert client.get("/health/ready").status_code == 200

    def swap_versions():
        for version in (1, 2) * 5:
            assert server.put("/models/swapped/live", json={"version": version}).json()["live"] == version
            assert server.predict(model="swapped", features=[ROW])["version"] == version

    with ThreadPoolExecutor(3) as pool:
        swap_future = pool.submit(swap_versions)
        for task in (pool.submit(poll_predictions), pool.submit(poll_predictions), swap_future):
            task.result()
