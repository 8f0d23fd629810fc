"""Authorization for each model, rate limits, and what each class of client may see."""

import json
from itertools import count
from types import SimpleNamespace

import httpx
import pytest
from starlette.exceptions import HTTPException

from bernoullinet import Store
from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.middleware import access
from bernoullinet.api.middleware.proxies import TrustedProxies
from bernoullinet.api.service import Service
from bernoullinet.settings.server import ServerConfig
from support.errors import raises_error
from support.models import make_records, train_cached_model
from support.overload import sum_metric
from support.server import API_KEY, UVICORN_COMMAND, Server, copy_example_model

ROW = [[0.5] * 8]
BIRTH = {"births": [{"utc": "1950-01-01T12:00Z", "latitude": 48, "longitude": 2}]}
TENSOR = {"inputs": [{"name": "x", "shape": [1, 8], "datatype": "FP64", "data": ROW}]}
NEXT_KEY, PREDICT_KEY = "the-key-that-comes-next", "a-key-that-only-predicts"
NO_KEEP_ALIVE = httpx.Limits(max_keepalive_connections=0)  # so that a client has no socket left to close
_addresses = count(1)


@pytest.fixture(scope="module", params=["serve", pytest.param("uvicorn", marks=pytest.mark.long)])
def server(request, tmp_path_factory):
    """`records` and `open` are public. `numbers` and version 2 of `example` are private."""
    directory = copy_example_model(tmp_path_factory.mktemp("access") / "models")
    store = Store(directory)
    for name, input_type in (
        ("records", "records"),
        ("open", "numbers"),
        ("numbers", "numbers"),
        ("example", "numbers"),
    ):
        store.publish(name, train_cached_model(input_type))
    store.promote_version("example", 2)
    settings = {"api_key": f"{API_KEY}, {NEXT_KEY}", "predict_keys": PREDICT_KEY, "public_models": "records,open"}
    flags = {"command": UVICORN_COMMAND} if request.param == "uvicorn" else {}
    with Server(directory, **settings, **flags, keyless_rate=3, train=False) as server:
        yield server


def make_client(server, *, key=None, is_local=False):
    """Return an HTTP client. Each remote client has a distinct address."""
    headers = {} if is_local else {"X-Forwarded-For": f"192.0.2.{next(_addresses)}"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=server.url, headers=headers, timeout=90, limits=NO_KEEP_ALIVE)


def collect_statuses(client, model, version=None):
    """Return the set of statuses from every route that serves `model`."""
    v2 = f"/v2/models/{model}" + (f"/versions/{version}" if version else "")
    form = {"model": model, "version": version or ""}
    responses = [
        client.post("/predict", json={"model": model, "version": version, "features": ROW}),
        client.post("/predict", data=form, files={"file": b"0.5," * 7 + b"0.5\n"}),
        client.post(f"{v2}/infer", json=TENSOR),
        client.get(v2),
        client.get(f"{v2}/ready"),
    ]
    return {response.status_code for response in responses}


def test_local_client_without_key_gets_only_bundled_example_and_charts(server):
    client = make_client(server, is_local=True)
    assert collect_statuses(client, "example", 1) == {200}
    assert (
        collect_statuses(client, "example")
        == collect_statuses(client, "numbers")
        == collect_statuses(client, "absent")
        == {401}
    )
    assert client.post("/charts", json=BIRTH).status_code == 200


def test_public_models_exposes_only_the_listed_models(server):
    assert collect_statuses(make_client(server), "open") == {200}
    for model, version in (("numbers", None), ("example", 1), ("absent", None)):
        assert collect_statuses(make_client(server), model, version) == {401}
    assert make_client(server).post("/charts", json=BIRTH).status_code == 401
    assert make_client(server).get("/models/open").status_code == 401


@pytest.mark.parametrize(("setting", "private_status", "example_status"), [(True, 200, 200), (False, 401, 401)])
def test_local_predict_applies_to_every_model(tmp_path, setting, private_status, example_status):
    directory = copy_example_model(tmp_path / "models")
    Store(directory).publish("numbers", train_cached_model("numbers"))
    with Server(directory, "--no-train", local_predict=setting) as server:
        assert collect_statuses(make_client(server, is_local=True), "numbers") == {private_status}
        assert collect_statuses(make_client(server, is_local=True), "example") == {example_status}
        assert collect_statuses(make_client(server), "example") == {401}


def test_each_api_key_is_accepted_and_predict_key_only_predicts(server):
    for key, status in ((API_KEY, 200), (NEXT_KEY, 200), (PREDICT_KEY, 403), (f"{API_KEY}, {NEXT_KEY}", 401)):
        client = make_client(server, key=key)
        assert client.get("/models").status_code == client.get("/models/open/versions/1/file").status_code == status
        assert collect_statuses(client, "numbers") == {401 if status == 401 else 200}


@pytest.mark.parametrize(
    "keys", [{"api_key": "secret"}, {"api_key": f"{API_KEY},x"}, {"api_key": API_KEY, "predict_keys": " "}]
)
def test_short_key_is_rejected_without_being_echoed(tmp_path, keys):
    with raises_error("invalid_value", 16, field=list(keys)[-1]) as raised:
        Service(ServerConfig(models=tmp_path, device="cpu", **keys))
    assert "secret" not in str(raised.value)


def test_anonymous_rate_limit_applies_per_address(server):
    def post_from(address, **headers):
        headers["X-Forwarded-For"] = address
        return client.post("/predict", json={"model": "open", "features": ROW}, headers=headers)

    with make_client(server) as client:
        responses = [post_from(f"198.51.100.{k}, 2001:db8::{k}") for k in range(70)]  # one /64 prefix
        assert [response.status_code for response in responses[:30]] == [200] * 30
        rejected = next(response for response in responses if response.status_code == 429)
        assert 1 <= int(rejected.headers["retry-after"]) <= 10
        assert post_from("2001:db8:1::1").status_code == 200
        assert post_from("2001:db8::1", Authorization=f"Bearer {PREDICT_KEY}").status_code == 200


def test_rate_limit_resets_with_each_window(tmp_path, monkeypatch):
    config = ServerConfig(public_predict=True, keyless_rate=1)
    control = access.AccessControl(config, Store(tmp_path), TrustedProxies(config))
    context = RequestContext("POST", "/predict", {}, "192.0.2.1")
    for now in (100, 100 + access.RATE_WINDOW_SECONDS):
        monkeypatch.setattr(access, "time", SimpleNamespace(monotonic=lambda now=now: now))
        for _ in range(access.RATE_WINDOW_SECONDS):
            control.authorize(context)
        with pytest.raises(HTTPException, match="429") as raised:
            control.authorize(context)
        assert raised.value.headers == {"Retry-After": str(access.RATE_WINDOW_SECONDS)}


def test_large_request_with_wrong_key_counts_once_against_anonymous_limit(server):
    large_body = json.dumps({"model": "open", "features": ROW}).ljust(2**18 + 1)
    with make_client(server, key="not-one-of-the-keys") as client:
        responses = [
            client.post("/predict", content=large_body, headers={"Content-Type": "application/json"}) for _ in range(30)
        ]
    assert [response.status_code for response in responses] == [200] * 30
    assert responses[0].json() == server.predict(model="open", features=ROW)


def test_training_row_statistics_require_the_api_key(server):
    request = {"model": "records", "features": [make_records(1)[0] | {"age": 900, "town": "Oslo"}]}
    assert server.predict(**request)["unusual"][0]["usual"] == pytest.approx([20, 80], abs=3)
    for client in (make_client(server), make_client(server, key=PREDICT_KEY)):
        response = client.post("/predict", json=request)
        assert [(item["column"], item["value"]) for item in response.json()["unusual"]] == [
            ("age", 900),
            ("town", "Oslo"),
        ]
        responses = [response, client.get("/v2/models/records")]
        for rows in ([{"age": 30, "sun": 3, "town": None}], [{"age": 30}], [[1, 2, 3, 4, 5, 6]], [[1, 2, {}]]):
            responses.append(client.post("/predict", json=request | {"features": rows}))
        assert not [word for word in ("Lyon", "Gent", '"usual"') for item in responses if word in item.text]


def test_unusual_rows_are_reported_in_each_format_and_counted(server):
    rows = [*ROW, [0.5, 70, *[0.5] * 6], *ROW]
    before = [sum_metric(server, name) for name in ('unusual_rows_total{model="numbers"', "probability_count")]
    response = server.predict(model="numbers", features=rows)
    assert [(item["row"], item["column"]) for item in response["unusual"]] == [(2, "x2")]
    assert "unusual" not in server.predict(model="numbers", features=ROW)
    assert server.predict(model="numbers", features=rows * 4000)["unusual_rows"] == 4000
    tensor = TENSOR["inputs"][0] | {"shape": [3, 8], "data": rows}
    parameters = server.post("/v2/models/numbers/infer", json={"inputs": [tensor]}).json()["parameters"]
    assert (json.loads(parameters["unusual"]), parameters["unusual_rows"]) == (response["unusual"], 1)
    csv = server.post("/predict", json={"model": "numbers", "features": rows * 2}, headers={"Accept": "text/csv"})
    assert (csv.headers["BernoulliNet-Unusual"], csv.headers["BernoulliNet-Unusual-Rows"]) == ("2", "2,5")
    after = [sum_metric(server, name) for name in ('unusual_rows_total{model="numbers"', "probability_count")]
    assert [b - a for a, b in zip(before, after, strict=True)] == [4004, 12_013]


def test_probability_histogram_matches_the_responses(server):
    names = [f'probability_bucket{{le="{edge}",model="records"' for edge in (0.1, 0.5, 0.9)]
    names.append('probability_sum{model="records"')
    before = [sum_metric(server, name) for name in names]
    probabilities = [
        p for rows in (3, 200) for p in server.predict(model="records", features=make_records(rows))["probabilities"]
    ]
    expected = [*(sum(p <= edge for p in probabilities) for edge in (0.1, 0.5, 0.9)), sum(probabilities)]
    assert [sum_metric(server, name) - start for name, start in zip(names, before, strict=True)] == pytest.approx(
        expected
    )
