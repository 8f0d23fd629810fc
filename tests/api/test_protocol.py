"""HTTP-level behaviour. Only `bernoullinet serve` limits connections and handles HTTP/2 upgrade requests."""

import gzip
import json
import socket
import struct
import subprocess
from contextlib import ExitStack

import pytest

from support.errors import assert_problem
from support.overload import count_server_errors
from support.server import Server, copy_example_model, wait_until
from support.sockets import AUTH_HEADER, EXAMPLE_BODY, Connection, build_raw_request

HEALTH_REQUEST = build_raw_request(b"", line="GET /health/live HTTP/1.1")


@pytest.fixture
def connection(launched_server):
    with Connection(launched_server) as connection:
        yield connection


def test_pipelined_responses_are_in_request_order(connection):
    connection.send(build_raw_request() + build_raw_request(b"{") + HEALTH_REQUEST + build_raw_request())
    responses = [connection.read_response() for _ in range(4)]
    assert [status for status, _ in responses] == [200, 400, 200, 200]
    assert responses[0] == responses[3] == connection.send_request() != responses[2]


def test_body_may_be_chunked_or_follow_100_continue(connection):
    expected = connection.send_request()
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (EXAMPLE_BODY[:9], EXAMPLE_BODY[9:], b""))
    for request in (build_raw_request(chunks, "Transfer-Encoding: chunked"), build_raw_request()):
        for byte in request:
            connection.send(bytes([byte]))
        assert connection.read_response() == expected
    connection.send(build_raw_request(EXAMPLE_BODY, "Expect: 100-continue")[: -len(EXAMPLE_BODY)])
    assert connection.readline() + connection.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    assert connection.send_request(EXAMPLE_BODY) == expected


def test_rejected_body_is_discarded_and_connection_is_reused(connection):
    connection.send(build_raw_request(b" " * 2**23, "X-Forwarded-For: 127.0.0.1", key=False) + build_raw_request())
    assert [connection.read_response()[0] for _ in range(2)] == [401, 200]


@pytest.mark.parametrize(
    "raw_request",
    [build_raw_request(EXAMPLE_BODY, "Connection: close"), build_raw_request(line="POST /predict HTTP/1.0")],
)
def test_connection_closes_on_request(connection, raw_request):
    assert connection.send_request(raw_request)[0] == 200
    assert connection.is_closed()


@pytest.mark.parametrize("length", ["9" * 18, "9" * 19, "0" * 5000 + "5"])
def test_huge_content_length_is_rejected(connection, length):
    assert connection.send_request(build_raw_request(b"", length=length))[0] == 413


@pytest.mark.parametrize("headers", [["X-Long: " + "a" * 40_000], [f"X-{k}: 1" for k in range(101)]])
def test_headers_over_the_limits_are_rejected(connection, headers):
    assert connection.send_request(build_raw_request(EXAMPLE_BODY, *headers))[0] == 431


def test_json_and_forms_may_be_compressed(launched_server):
    rows = {"model": "example", "features": [[0.5] * 8] * 20_000}
    file = "x1,x2,x3,x4,x5,x6,x7,x8\n" + ("0.5," * 7 + "0.5\n") * 20_000
    client = launched_server.client
    for fields in ({"json": rows}, {"data": {"model": "example"}, "files": {"file": file.encode()}}):
        uncompressed = client.build_request("POST", "/predict", **fields)
        headers = {"Content-Type": uncompressed.headers["content-type"], "Content-Encoding": "gzip"}
        compressed = gzip.compress(uncompressed.read())
        assert client.post("/predict", content=compressed, headers=headers).json() == launched_server.predict(**rows)
        for corrupt_body in (compressed[:-9], compressed + b"x", compressed * 2, b""):
            assert client.post("/predict", content=corrupt_body, headers=headers).status_code == 400


def test_a_trailing_slash_is_the_same_route(connection):
    assert (
        connection.send_request(build_raw_request(line="POST /predict/ HTTP/1.1", key=False))
        == connection.send_request()
    )
    assert connection.send_request(build_raw_request(b"", line="GET /health/ready/ HTTP/1.1", key=False))[0] == 200


def test_unknown_query_parameter_is_rejected(launched_server):
    for response in (
        launched_server.post("/predict?version=7", content=EXAMPLE_BODY),
        launched_server.get("/jobs?version=7"),
    ):
        assert_problem(response, 422, "unknown_field", field="version")
    assert "'limit'" in response.json()["detail"]
    assert launched_server.get("/jobs?limit=1").status_code == launched_server.get("/?from=mail").status_code == 200


def test_request_id_is_echoed_or_generated_and_logged(launched_server):
    def fetch_request_id(path, request_id=None):
        headers = {"X-Request-Id": request_id} if request_id else {}
        return launched_server.post(path, json=json.loads(EXAMPLE_BODY), headers=headers).headers["x-request-id"]

    for path in ("/predict", "/absent"):
        assert fetch_request_id(path, "order-17") == "order-17"
        assert len({fetch_request_id(path), fetch_request_id(path), fetch_request_id(path, "<b> x"), "<b> x"}) == 4
    wait_until(lambda: '"request_id":"order-17"' in launched_server.log.read_text())


def test_connection_reset_releases_memory_and_causes_no_server_error(launched_server):
    large_request = build_raw_request(json.dumps({"model": "example", "features": [[0.5] * 8] * 20_000}).encode())
    for request in (
        build_raw_request(),
        build_raw_request()[:-9],
        build_raw_request() * 3,
        HEALTH_REQUEST * 3,
        large_request,
    ) * 5:
        with Connection(launched_server) as connection:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.send(request)
    wait_until(lambda: "bernoullinet_prediction_bytes 0.0" in launched_server.get("/metrics").text)
    assert count_server_errors(launched_server) == 0
    assert launched_server.post("/predict", json=json.loads(EXAMPLE_BODY)).status_code == 200


def test_form_without_a_boundary_is_rejected(launched_server):
    response = launched_server.post("/predict", content=b"x", headers={"Content-Type": "multipart/form-data"})
    assert_problem(response, 400, "malformed_input", "boundary")


def test_http2_upgrade_is_ignored(server):
    upgrade_request = build_raw_request(
        EXAMPLE_BODY, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    )
    with Connection(server) as connection:
        expected = connection.send_request()
        connection.send(upgrade_request * 3 + upgrade_request[:-9])
        assert [connection.read_response() for _ in range(3)] == [expected] * 3
        assert connection.send_request(upgrade_request[-9:]) == expected
    command = ["curl", "-sf", "--http2", "--noproxy", "*", "-H", AUTH_HEADER, "--json", EXAMPLE_BODY]
    assert json.loads(subprocess.check_output([*command, f"{server.url}/predict"])) == expected[1]


def test_too_many_pipelined_requests_close_the_connection(server):
    with Connection(server) as connection:
        connection.send(HEALTH_REQUEST * 200)
        assert 32 <= connection.read().count(b"200 OK") < 200


def test_non_http_bytes_and_connect_get_a_problem_document(server):
    for raw_request, status in ((b"\x16\x03\x01 hello", 400), (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 405)):
        with Connection(server) as connection:
            assert connection.send_request(raw_request)[1]["status"] == status


def test_anonymous_connections_are_evicted_at_max_connections(tmp_path):
    with (
        Server(copy_example_model(tmp_path / "models"), "--no-train", max_connections=16) as server,
        ExitStack() as stack,
    ):
        idle_connections = [stack.enter_context(Connection(server)) for _ in range(40)]
        assert idle_connections[0].is_closed()
        authenticated_connections = []
        for _ in range(15):  # `server.client` holds the 16th connection
            authenticated_connections.append(stack.enter_context(Connection(server)))
            assert authenticated_connections[-1].send_request()[0] == 200
        assert all(connection.is_closed() for connection in idle_connections)
        assert stack.enter_context(Connection(server)).read_response()[0] == 503
        assert {connection.send_request()[0] for connection in authenticated_connections} == {200}
