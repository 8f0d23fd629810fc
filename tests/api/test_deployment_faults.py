"""Requests and settings that proxies, inference clients and orchestrators produce."""

import json
import re

import httpx
import numpy as np
import pytest

from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.middleware.proxies import TrustedProxies
from bernoullinet.settings.server import ServerConfig
from support import ROOT
from support.errors import assert_problem
from support.jobs import find_log_entries
from support.models import make_julian_day_rows, make_numeric_rows
from support.server import API_KEY, Server, copy_example_model, wait_until
from support.sockets import EXAMPLE_BODY, Connection, build_raw_request

RAW_HEADERS = {"Inference-Header-Content-Length": "0"}


@pytest.mark.parametrize(("peer", "expected"), [("::ffff:10.0.0.1", "192.0.2.7"), ("::ffff:11.0.0.1", None)])
@pytest.mark.parametrize("trusted_proxies", ["10.0.0.1", "10.0.0.0/8"])
def test_ipv4_proxy_is_trusted_on_a_dual_stack_socket(trusted_proxies, peer, expected):
    context = RequestContext("GET", "/", {b"x-forwarded-for": b"192.0.2.7, ::ffff:10.0.0.1"}, peer)
    proxies = TrustedProxies(ServerConfig(trusted_proxies=trusted_proxies))
    assert proxies.get_client_address(context) == (expected or peer)


@pytest.mark.parametrize("headers", [(), ("Content-Encoding: identity",)], ids=["fast path", "routes"])
def test_whitespace_after_a_header_value_is_ignored(server, headers):
    body = json.dumps({"inputs": [{"name": "x", "shape": [1, 8], "datatype": "FP32", "data": [0.5] * 8}]}).encode()
    headers += (f"Inference-Header-Content-Length: {len(body)}",)
    request = build_raw_request(body, *headers, line="POST /v2/models/example/infer HTTP/1.1")
    padded_request = re.sub(rb"((?:Length|Encoding): \w+)\r\n", rb"\1  \r\n", request).replace(b"json\r", b"json\t\r")
    with Connection(server) as connection:
        status, response = connection.send_request(padded_request)
        assert (status, response) == (200, connection.send_request(request)[1])


@pytest.mark.parametrize("row_count", [1, 3, 20_000])
@pytest.mark.parametrize(("name", "make_rows"), [("numbers", make_numeric_rows), ("days", make_julian_day_rows)])
def test_raw_binary_request_holds_the_input_that_the_metadata_describes(multi_model_server, name, make_rows, row_count):
    (tensor,) = multi_model_server.get(f"/v2/models/{name}").json()["inputs"]
    X = make_rows(row_count).astype({"FP32": "<f4", "FP64": "<f8"}[tensor["datatype"]])
    response = multi_model_server.post(f"/v2/models/{name}/infer", content=X.tobytes(), headers=RAW_HEADERS)
    assert response.status_code == 200, response.text
    json_length = int(response.headers["inference-header-content-length"])
    probabilities, labels = json.loads(response.content[:json_length])["outputs"]
    assert probabilities["shape"] == labels["shape"] == [row_count]
    assert "data" not in labels
    expected = multi_model_server.predict(model=name, features=X.tolist())["probabilities"]
    assert np.allclose(np.frombuffer(response.content, "<f4", row_count, json_length), expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("name", "size", "code", "value"),
    [("numbers", 33, "wrong_shape", 32), ("numbers", 0, "wrong_shape", 32), ("records", 32, "incompatible_model", 3)],
)
def test_raw_binary_request_needs_whole_rows_of_one_input(multi_model_server, name, size, code, value):
    response = multi_model_server.post(f"/v2/models/{name}/infer", content=bytes(size), headers=RAW_HEADERS)
    assert_problem(response, 422, code, value)


@pytest.mark.long
def test_cpu_counter_of_several_server_processes_never_decreases(tmp_path):
    with Server(copy_example_model(tmp_path / "models"), workers=2, train=False) as server:
        wait_until(lambda: len(find_log_entries(server.log, "ready")) == 2)
        headers = {"Authorization": f"Bearer {API_KEY}"}
        # A new connection each time, which either process may accept.
        texts = [httpx.get(f"{server.url}/metrics", headers=headers, verify=False).text for _ in range(40)]
    samples = [float(re.search(r"^process_cpu_seconds_total (\S+)", text, re.MULTILINE)[1]) for text in texts]
    assert samples == sorted(samples)
    assert 0 < samples[0] < samples[-1]


def test_manual_states_the_pipelining_limit(server):
    limit = int(re.search(r"(\d+) pipelined", (ROOT / "docs/deployment.md").read_text())[1])
    with Connection(server) as connection:
        connection.send(build_raw_request(EXAMPLE_BODY) * 2 * limit)
        assert [connection.read_response()[0] for _ in range(limit + 1)] == [200] * (limit + 1)
        assert connection.is_closed()
