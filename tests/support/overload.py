"""Resource-exhausting requests that a public server must limit, for tests and benchmarks. Most carry no key."""

import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import pairwise

import numpy as np
import openpyxl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from bernoullinet import Model, Store
from support.server import Server, copy_example_model, wait_until
from support.sockets import Connection, build_raw_request

MEMORY_LIMIT = 1_500_000_000
FEATURE_NAMES = [f"x{k}" for k in range(1, 9)]


def make_random_model(*dims):
    rng = np.random.default_rng(0)
    W = [rng.normal(0, n_in**-0.5, (n_out, n_in)) for n_in, n_out in pairwise(dims)]
    return Model.from_weights(W, [np.zeros(n_out) for n_out in dims[1:]])


@contextmanager
def run_public_server(directory, **settings):
    """Yield a server with `public_predict`. `peak` is its maximum RSS, and it is killed above `MEMORY_LIMIT`."""
    Store(copy_example_model(directory)).publish("narrow", make_random_model(1, 1))
    Store(directory).publish("slow", make_random_model(8, 768, 768, 1))
    stopped = threading.Event()
    with Server(directory, train=False, public_predict=True, **settings) as server, ThreadPoolExecutor(1) as pool:
        server.pid = server.process.pid
        process = psutil.Process(server.pid)
        server.peak = 0

        def watch_memory():
            while not stopped.wait(0.01):
                server.peak = max(server.peak, process.memory_info().rss)
                if server.peak > MEMORY_LIMIT:
                    process.kill()

        pool.submit(watch_memory)
        try:
            yield server
        finally:
            stopped.set()


def sum_metric(server, prefix):
    lines = server.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"bernoullinet_{prefix}"))


def count_server_errors(server):
    """Return the number of responses with status 500 since `server` started."""
    samples = re.findall(r'request_seconds_count\{.*status="500".*\} (\S+)', server.get("/metrics").text)
    return sum(map(float, samples))


def build_file_request(model, content, key=False):
    part = b'--edge\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    body = part % (b"model", b"", model.encode()) + part % (b"file", b'; filename="rows"', content) + b"--edge--\r\n"
    return build_raw_request(body, "Content-Type: multipart/form-data; boundary=edge", key=key)


def send_and_read(server, request):
    with Connection(server) as connection:
        return connection.send_request(request)


def send_oversized_header(server):
    """Send up to 500 MB of one header, and return the response."""
    with Connection(server) as connection:
        connection.send(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\nX-Long: " + b"a" * 10**6)
        response = connection.read_response()
        with suppress(ConnectionError):
            for _ in range(499):
                connection.send(b"a" * 10**6)
        return response


def send_stalled_requests(server):
    """Send incomplete requests, and return the distinct response prefixes received before the server closes."""
    prefixes = b"", build_raw_request(key=False)[:30], build_raw_request(b"", key=False, length=100)
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(server)) for _ in range(60)]
        for index, connection in enumerate(connections):
            connection.send(prefixes[index % 3])
        return {connection.read()[:12] for connection in connections}


@cache
def build_long_parquet_request():
    rows, file = pa.table({"x1": np.ones(10**6, np.int8)}), io.BytesIO()
    with pq.ParquetWriter(file, rows.schema) as writer:
        for _ in range(33):
            writer.write_table(rows)
    return build_file_request("narrow", file.getvalue())


@cache
def build_sparse_workbook_request():
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(FEATURE_NAMES)
    workbook.active.append([0.5] * 8)
    workbook.active["CQ1048576"] = 1
    workbook.save(file)
    return build_file_request("example", file.getvalue())


@cache
def build_empty_rows_request():
    return build_raw_request(b'{"model":"example","features":[%b[]]}' % (b"[]," * (20 * 2**20)), key=False)


@cache
def build_long_response_request():
    return build_raw_request(b'{"model":"narrow","features":[%b[1]]}' % (b"[1]," * 10**6), key=False)


@cache
def build_large_file_request(key):
    """Build a request whose file takes most of a minute to score on one core."""
    return build_file_request("slow", ",".join(FEATURE_NAMES).encode() + b"\n" + b"1,0,1,0,1,0,1,0\n" * 2 * 10**6, key)


@contextmanager
def send_without_reading(server, requests):
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(server)) for _ in requests]
        for connection, request in zip(connections, requests, strict=True):
            with suppress(ConnectionError):
                connection.send(request)
        yield connections


def wait_for_write_timeouts(server):
    """Never read the responses, and wait until the server has closed every connection."""
    with send_without_reading(server, [build_long_response_request()] * 8) as connections:
        ports = {connection.socket.getsockname()[1] for connection in connections}
        process = psutil.Process(server.pid)
        wait_until(lambda: not any(c.raddr and c.raddr.port in ports for c in process.net_connections()), 200, 0.25)


def make_requests():
    """Build and cache the requests, so that building them does not compete with a measurement for CPU."""
    return (
        build_long_parquet_request(),
        build_sparse_workbook_request(),
        build_empty_rows_request(),
        build_long_response_request(),
        build_large_file_request(False),
        build_large_file_request(True),
    )


def send_all_concurrently(server):
    """Send every type of request concurrently, and return the response statuses."""
    requests = make_requests()[:3]
    with ThreadPoolExecutor(6) as pool:
        with send_without_reading(server, [build_large_file_request(key) for key in (False, False, True, True)]):
            responses = [pool.submit(send_and_read, server, request) for request in requests]
            responses.append(pool.submit(send_oversized_header, server))
            write_timeouts = pool.submit(wait_for_write_timeouts, server)
            send_stalled_requests(server)
        write_timeouts.result()
        return [response.result()[0] for response in responses]
