"""Measures a server's peak memory during one request without a key, for each route and option that enlarges it."""

import gzip
import json
import re
from collections import deque, namedtuple
from pathlib import Path

import httpx

from bernoullinet import Store, train
from bernoullinet.api.routes.forecast import MAX_KEYLESS_BIRTH_DAYS
from support import cohorts
from support.jobs import find_log_entries
from support.models import train_cached_model
from support.overload import make_random_model, run_public_server
from support.server import wait_until

QUOTA_BYTES = 320 * 2**20  # of clients without a key, under the default settings
MAX_BODY_BYTES = 64 * 2**20
PROBE_ROWS = 20_000  # too many for a batch, which reserves nothing per row
Usage = namedtuple("Usage", "row_count status reserved_bytes used_bytes")

CSV = {"Accept": "text/csv"}
RECORD = {"age": 999, "sun": 1, "town": "x"}  # both `age` and `town` are unusual
BIRTH = {"utc": "1950-01-01T00:00Z", "latitude": 1, "longitude": 1}
LOCAL_BIRTH = {"date": "1950-01-01", "time": "12:00", "place": "Lyon"}
EVENT = BIRTH | {"event_date": "2000-01-01"}
FORECAST = {"model": "hazard", "start": "2000-01-01", "end": "2000-01-04", "period": "day"}
BROAD_PLACE_QUERIES = [*(first + second for first in "bcmps" for second in "aeiou"), "sa" + " s" * 15, "a" * 200]
MAX_FORECAST_BIRTHS = MAX_KEYLESS_BIRTH_DAYS // 4


def repeat_json(value, count):
    return b"[%b]" % b",".join([json.dumps(value, separators=",:").encode()] * count)


def define_json_case(path, field, row, headers=None, **fields):
    template = json.dumps(fields | {field: "ROWS"}).encode()
    headers = {"Content-Type": "application/json"} | (headers or {})
    return lambda row_count: (path, headers, template.replace(b'"ROWS"', repeat_json(row, row_count)))


def define_file_case(header, line, headers=None, **fields):
    def build_request(row_count):
        request = httpx.Request("POST", "/", data=fields, files={"file": header + line * row_count})
        return "/predict", {"Content-Type": request.headers["content-type"]} | (headers or {}), request.read()

    return build_request


def define_tensor_case(datatype, value):
    """A `value` of type bytes is sent as binary data."""

    def build_request(row_count):
        is_binary = isinstance(value, bytes)
        tensor = {"name": "x1", "shape": [row_count, 1], "datatype": datatype}
        tensor |= {"parameters": {"binary_data_size": len(value) * row_count}} if is_binary else {"data": "ROWS"}
        text = json.dumps({"inputs": [tensor]}).encode()
        if is_binary:
            return (
                "/v2/models/narrow/infer",
                {"Inference-Header-Content-Length": str(len(text))},
                text + value * row_count,
            )
        return "/v2/models/narrow/infer", {}, text.replace(b'"ROWS"', repeat_json(value, row_count))

    return build_request


CASES = {
    "numbers": define_json_case("/predict", "features", [1], model="narrow"),
    "numbers, explain": define_json_case("/predict", "features", [1], model="narrow", explain=True),
    "numbers, explain, drop": define_json_case(
        "/predict", "features", [1], model="narrow", explain=True, missing="drop"
    ),
    "numbers, explain, CSV": define_json_case("/predict", "features", [1], CSV, model="narrow", explain=True),
    "numbers, explain, wide layer": define_json_case("/predict", "features", [1], model="wide", explain=True),
    "8 numbers, explain": define_json_case("/predict", "features", [9] * 8, model="example", explain=True),
    "records": define_json_case("/predict", "features", RECORD, model="records"),
    "records, explain": define_json_case("/predict", "features", RECORD, model="records", explain=True),
    "births": define_json_case("/predict", "births", BIRTH, model="births"),
    "births with ids": define_json_case("/predict", "births", BIRTH | {"id": "x" * 200}, model="births"),
    "births, explain": define_json_case("/predict", "births", BIRTH, model="births", explain=True),
    "births, explain, CSV": define_json_case("/predict", "births", BIRTH, CSV, model="births", explain=True),
    "file": define_file_case(b"x1\n", b"1\n", model="narrow"),
    "file, explain": define_file_case(b"x1\n", b"1\n", model="narrow", explain="true"),
    "file, explain, CSV": define_file_case(b"x1\n", b"1\n", CSV, model="narrow", explain="true"),
    "JSON Lines, explain": define_file_case(b"", b'{"x1":1}\n', model="narrow", explain="true"),
    "tensor": define_tensor_case("FP32", 1),
    "tensor of strings": define_tensor_case("BYTES", "11"),
    "binary tensor": define_tensor_case("INT8", b"\1"),
    "binary tensor of strings": define_tensor_case("BYTES", b"\2\0\0\x0011"),
    "charts": define_json_case("/charts", "births", BIRTH),
    "charts of towns": define_json_case("/charts", "births", LOCAL_BIRTH),
    "chart features": define_json_case("/charts/features", "births", EVENT),
    "chart features, CSV": define_json_case("/charts/features", "births", EVENT, CSV),
    "forecast": define_json_case("/forecast", "births", BIRTH, **FORECAST),
    "forecast, CSV": define_json_case("/forecast", "births", BIRTH, CSV, **FORECAST),
}


def read_memory_bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def reset_peak_memory(pid):
    """Reset VmHWM, and return the resident size in bytes."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return read_memory_bytes(pid, "VmRSS")


def send_rows(server, case, row_count):
    """Send `row_count` rows, compressed. Return the status, the uncompressed size and the logged reservation."""
    path, headers, body = CASES[case](row_count)
    headers = headers | {"Content-Encoding": "gzip", "X-Request-Id": str(row_count)}
    with httpx.stream(
        "POST", server.url + path, headers=headers, content=gzip.compress(body, 1), timeout=300
    ) as stream:
        deque(stream.iter_raw(), maxlen=0)
    (entry,) = wait_until(
        lambda: [entry for entry in find_log_entries(server.log, "request") if entry["request_id"] == str(row_count)]
    )
    return stream.status_code, len(body), entry["reserved_bytes"]


def measure_case(directory, case, fraction):
    """Measure a request that fills `fraction` of the memory quota or of the body limit, whichever is reached first.

    Each case has a new server, since memory that the allocator kept from an earlier request would hide its use.
    The server is killed above `overload.MEMORY_LIMIT`.
    """
    Store(directory).publish("wide", make_random_model(1, 2048, 1))
    for input_type in ("records", "births"):
        Store(directory).publish(input_type, train_cached_model(input_type))
    is_forecast = case.startswith("forecast")
    if is_forecast:
        cohort = cohorts.simulate_cohort(1500, hazard_ratio=4)
        Store(directory).publish("hazard", train(cohort, ignore=cohorts.OWN_COLUMNS, evidence=False))
    with run_public_server(directory, log_level="debug") as server:
        send_rows(server, case, 100)  # loads the libraries and kernels
        initial_bytes = reset_peak_memory(server.pid)
        _, body_bytes, small_reservation = send_rows(server, case, PROBE_ROWS)
        row_bytes = (send_rows(server, case, 2 * PROBE_ROWS)[2] - small_reservation) / PROBE_ROWS
        max_rows = PROBE_ROWS + (QUOTA_BYTES - small_reservation) / row_bytes
        max_rows = min(max_rows, MAX_FORECAST_BIRTHS) if is_forecast else max_rows
        row_count = int(fraction * min(max_rows, MAX_BODY_BYTES / body_bytes * PROBE_ROWS))
        status, _, reserved_bytes = send_rows(server, case, row_count)
        return Usage(row_count, status, reserved_bytes, read_memory_bytes(server.pid, "VmHWM") - initial_bytes)


def measure_place_searches(directory):
    """Return the peak growth in bytes over the broadest searches of GET /places, which reserves no memory."""
    with run_public_server(directory) as server:
        httpx.get(f"{server.url}/places?q=Lyon, France", timeout=300).raise_for_status()  # loads the gazetteer
        initial_bytes = reset_peak_memory(server.pid)
        for query in BROAD_PLACE_QUERIES:
            httpx.get(f"{server.url}/places", params={"q": query, "limit": 50}, timeout=300).raise_for_status()
        return read_memory_bytes(server.pid, "VmHWM") - initial_bytes
