"""The fast path's error responses, and its framing of requests."""

import json
import socket
import sys

import psutil
import pytest

from support import ROOT
from support.server import Server, copy_example_model, wait_until
from support.sockets import EXAMPLE_BODY, Connection, build_raw_request


@pytest.fixture(scope="module")
def faulty_server(tmp_path_factory):
    command = (sys.executable, "-P", ROOT / "tests/support/faulty_server.py", "serve")
    with Server(
        copy_example_model(tmp_path_factory.mktemp("faulty") / "models"), "--no-train", command=command
    ) as server:
        yield server


@pytest.mark.parametrize("method_name", ["authorize", "get_features", "build_response"])
def test_unexpected_error_is_one_logged_500(faulty_server, method_name):
    """Each bug occurs once, so a second attempt at the request would hide it with a 200."""
    request = build_raw_request(EXAMPLE_BODY, f"X-Request-Id: {method_name}")
    with Connection(faulty_server) as connection:
        status, problem = connection.send_request(request)
    assert (status, problem["code"]) == (500, "internal_error")
    assert "bug" not in problem["detail"]
    records = [
        json.loads(line) for line in faulty_server.log.read_text().splitlines() if f"bug in {method_name}" in line
    ]
    assert [(record["level"], record["message"]) for record in records] == [("error", "unexpected error")]
    with Connection(faulty_server) as connection:
        assert connection.send_request(request)[0] == 200
    assert "bernoullinet_waiting_predictions 0.0" in faulty_server.get("/metrics").text


@pytest.mark.parametrize(
    ("path", "body", "has_key", "expected_status"),
    [
        ("/predict", b"{", True, 400),
        ("/predict", b'{"model": "example", "features": [[1, 2]]}', True, 422),
        ("/predict", b'{"features": [[1, 2]]}', True, 422),
        ("/predict", b'{"model": "absent", "features": [[1, 2]]}', True, 404),
        ("/predict", b'{"model": "absent", "features": [[1, 2]]}', False, 401),
        ("/v2/models/example/infer", b"{}", True, 422),
        ("/v2/models/absent/infer", b"{}", False, 401),
    ],
)
def test_errors_match_those_of_the_routes(faulty_server, path, body, has_key, expected_status):
    line = f"POST {path} HTTP/1.1"
    with Connection(faulty_server) as connection:
        response = connection.send_request(build_raw_request(body, line=line, key=has_key))
        routed_request = build_raw_request(body, "Content-Encoding: identity", line=line, key=has_key)
        assert response == connection.send_request(routed_request)
    assert response[0] == expected_status


@pytest.mark.parametrize(
    "header",
    [
        "Content-Length: 5",
        "Host: other",
        "Transfer-Encoding : gzip",
        "X-Note: a\nContent-Length: 5",
        "X-Note: a\rb",
        "X-Note: a\0b",
        " folded",
    ],
)
def test_ambiguous_head_is_rejected(faulty_server, header):
    """A proxy and the server must never disagree on where a request ends."""
    with Connection(faulty_server) as connection:
        assert connection.send_request()[0] == 200
        assert connection.send_request(build_raw_request(EXAMPLE_BODY, header))[0] == 400
        assert connection.is_closed()


def test_back_to_back_requests_are_answered_in_order_and_server_then_sleeps(faulty_server):
    """A lone connection is served without waiting for a batch, and its socket is then polled for the next request."""
    rows = [[k / 100] * 8 for k in range(100)]
    expected = faulty_server.predict(model="example", features=rows)["probabilities"]
    requests = [build_raw_request(json.dumps({"model": "example", "features": [row]}).encode()) for row in rows]
    with Connection(faulty_server) as connection:
        actual = [connection.send_request(request)[1]["probabilities"][0] for request in requests]
        process = psutil.Process(faulty_server.process.pid)
        wait_until(lambda: {process.status() for _ in range(50)} == {psutil.STATUS_SLEEPING})
    assert actual == pytest.approx(expected, abs=1e-6)


def test_request_inside_a_body_is_not_served(faulty_server):
    inner_request = build_raw_request()
    outer_request = build_raw_request(inner_request, "Expect: 100-continue")
    with Connection(faulty_server) as connection:
        connection.send(outer_request.removesuffix(inner_request))
        assert connection.readline() + connection.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert connection.send_request(inner_request)[1]["code"] == "malformed_input"
        assert connection.send_request()[0] == 200


def test_request_may_be_split_at_any_byte(faulty_server):
    request = build_raw_request()
    with Connection(faulty_server) as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        expected = connection.send_request()
        for offset in range(1, len(request), 7):
            connection.send(request[:offset])
            faulty_server.get("/health/live")  # the server has now read the first part
            assert connection.send_request(request[offset:] + request * (offset % 2)) == expected
            assert not offset % 2 or connection.read_response() == expected


@pytest.mark.parametrize(("cell", "expected_status"), [("0.5", 200), ("0.5,", 400), ('"0.5"', 200), ("1e39", 422)])
def test_large_body_gets_the_same_response_beside_another(faulty_server, cell, expected_status):
    """While another large request is in progress, a body is parsed on a thread."""
    body = json.dumps({"model": "example", "features": [[0.5] * 8] * 7000}).replace("0.5]]", f"{cell}]]")
    request = build_raw_request(body.encode())
    with Connection(faulty_server) as connection, Connection(faulty_server) as other:
        expected = connection.send_request(request)
        other.send(request[:-1])
        wait_until(lambda: "bernoullinet_prediction_bytes 0.0" not in faulty_server.get("/metrics").text)
        assert connection.send_request(request) == other.send_request(request[-1:]) == expected
        assert connection.send_request()[0] == 200
    assert expected[0] == expected_status
    metrics = faulty_server.get("/metrics").text
    assert "bernoullinet_prediction_bytes 0.0" in metrics and "bernoullinet_waiting_predictions 0.0" in metrics
