"""Resource limits of a public server under anonymous requests. The server is killed above `MEMORY_LIMIT`."""

import json

import pytest

from support import overload
from support.errors import assert_names
from support.overload import count_server_errors, send_and_read, send_without_reading, sum_metric
from support.server import UVICORN_COMMAND, wait_until
from support.sockets import build_raw_request

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def public_server(tmp_path_factory):
    with overload.run_public_server(tmp_path_factory.mktemp("limits") / "models", client_timeout=4) as server:
        yield server


@pytest.fixture(scope="module", params=["serve", "uvicorn"])
def launched_server(request, tmp_path_factory):
    if request.param == "serve":
        yield request.getfixturevalue("public_server")
        return
    with overload.run_public_server(
        tmp_path_factory.mktemp("limits") / "models", client_timeout=4, command=UVICORN_COMMAND
    ) as server:
        yield server


def assert_idle_and_healthy(server):
    wait_until(
        lambda: sum_metric(server, "waiting_predictions") + sum_metric(server, "prediction_bytes") == 0, interval=0.1
    )
    assert send_and_read(server, build_raw_request())[0] == 200
    assert server.peak < overload.MEMORY_LIMIT
    assert count_server_errors(server) == 0


def test_oversized_header_is_rejected(public_server):
    status, problem = overload.send_oversized_header(public_server)
    assert (status, problem["code"]) == (431, "too_large")
    assert_names(problem["detail"], "32,768")
    assert_idle_and_healthy(public_server)


def test_stalled_connections_are_closed(public_server):
    assert overload.send_stalled_requests(public_server) == {b"", b"HTTP/1.1 408"}
    assert_idle_and_healthy(public_server)


def build_many_objects_request():
    return build_raw_request(b'{"model":"example","features":[%b{}]}' % (b'{"a":1},' * 4 * 10**6), key=False)


@pytest.mark.parametrize(
    ("build_request", "expected", "value"),
    [
        (overload.build_long_parquet_request, (413, "too_large"), "rows"),
        (build_many_objects_request, (413, "too_large"), "rows"),
        (overload.build_empty_rows_request, (422, "wrong_shape"), "20,971,521"),
    ],
)
def test_rows_that_would_exhaust_memory_are_rejected_before_parsing(launched_server, build_request, expected, value):
    status, problem = send_and_read(launched_server, build_request())
    assert (status, problem["code"]) == expected
    assert_names(problem["detail"], value)
    assert_idle_and_healthy(launched_server)


def test_sparse_workbook_stays_within_memory_limit(launched_server):
    assert send_and_read(launched_server, overload.build_sparse_workbook_request())[0] in (200, 413, 422)
    assert_idle_and_healthy(launched_server)


def test_unread_response_is_counted_and_then_discarded(launched_server):
    with send_without_reading(launched_server, [overload.build_long_response_request()]) as (connection,):
        assert connection.readline() == b"HTTP/1.1 200 OK\r\n"
        assert sum_metric(launched_server, "prediction_bytes") > 15e6
        assert_idle_and_healthy(launched_server)
        assert len(connection.socket.recv(2**25)) < 15e6


def test_connections_that_never_read_are_closed(public_server):
    overload.wait_for_write_timeouts(public_server)
    assert_idle_and_healthy(public_server)


@pytest.mark.parametrize("key", [False, True])
def test_small_request_is_not_blocked_by_large_files_and_disconnect_cancels_work(launched_server, key):
    small_body = json.dumps({"model": "slow", "features": [[0.5] * 8] * 20, "missing": "drop"}).encode()  # on a thread
    initial_row_count = sum_metric(launched_server, "predicted_rows")
    with send_without_reading(launched_server, [overload.build_large_file_request(key)] * 2):
        wait_until(
            lambda: (
                sum_metric(launched_server, "waiting_predictions") == 2
                and sum_metric(launched_server, "prediction_bytes") > 13e7
            )
        )
        assert send_and_read(launched_server, build_raw_request(small_body, key=key))[0] == 200
        assert sum_metric(launched_server, "waiting_predictions") == 2
    assert_idle_and_healthy(launched_server)
    assert sum_metric(launched_server, "predicted_rows") == initial_row_count + 21


def test_slow_anonymous_uploads_do_not_block_other_clients(tmp_path):
    partial_request = build_raw_request(b" " * 60 * 2**20, key=False, length=2**26)
    large_body = json.dumps({"model": "example", "features": [[0.5] * 8] * 500_000}).encode()
    with overload.run_public_server(tmp_path / "models") as server, send_without_reading(server, [partial_request] * 5):
        wait_until(lambda: sum_metric(server, "prediction_bytes") == 300 * 2**20)
        assert send_and_read(server, build_raw_request(large_body + b" " * 2**22, key=False))[0] == 429
        assert send_and_read(server, build_raw_request(key=False))[0] == 200
        assert send_and_read(server, build_raw_request(large_body))[0] == 200


def test_concurrent_overload_stays_within_memory_limit(public_server):
    parquet, workbook, empty, headers = overload.send_all_concurrently(public_server)
    assert (parquet, headers) == (413, 431)
    assert workbook in (200, 413, 422, 429)
    assert empty in (422, 429)
    assert_idle_and_healthy(public_server)
