import gzip
import json
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT, skip_missing_prerequisite
from support.errors import assert_names, assert_problem
from support.models import make_birth_records, make_julian_day_rows, make_numeric_rows, make_records, train_cached_model
from support.server import UVICORN_COMMAND, Server

CLIENTS_PYTHON = ROOT / ".peers/clients/bin/python"
DATATYPES = {"f2": "FP16", "f4": "FP32", "f8": "FP64", "i8": "INT64", "u1": "UINT8", "b1": "BOOL"}


@pytest.fixture(scope="module", params=["serve", pytest.param("uvicorn", marks=pytest.mark.long)])
def server(request, multi_model_server):
    """Also runs the same models and limits under the `uvicorn` command."""
    if request.param == "serve":
        yield multi_model_server
        return
    settings = {"local_predict": True, "max_predict_bytes": 2**22, "train": False}
    with Server(multi_model_server.directory, command=UVICORN_COMMAND, **settings) as uvicorn_server:
        yield uvicorn_server


def build_tensor(data, shape, datatype="FP64", name="features"):
    return {"name": name, "shape": list(shape), "datatype": datatype, "data": data}


def post_infer(server, *inputs, model="numbers", **fields):
    return server.post(f"/v2/models/{model}/infer", content=json.dumps({"inputs": inputs, **fields}))


def post_binary_infer(server, X, model="numbers", padding=0, body_length=None, **changes):
    metadata = {"name": "x", "shape": X.shape, "datatype": DATATYPES[X.dtype.str[1:]]}
    head = json.dumps({"inputs": [metadata | {"parameters": {"binary_data_size": X.nbytes}} | changes]}) + " " * padding
    headers = {"Inference-Header-Content-Length": str(len(head))}
    return server.post(
        f"/v2/models/{model}/infer", content=(head.encode() + X.tobytes())[:body_length], headers=headers
    )


def extract_outputs(response):
    assert response.status_code == 200, response.text
    return {output["name"]: output["data"] for output in response.json()["outputs"]}


def assert_v2_error(response, code, *values, status=422, **fields):
    problem = assert_problem(response, status, code, *values, **fields)
    assert (response.headers["content-type"], problem["error"]) == ("application/json", problem["detail"])


def fetch_expected_outputs(server, model, **request):
    response = server.predict(model=model, **request)
    return {"probabilities": pytest.approx(response["probabilities"], abs=1e-5), "labels": response["labels"]}


@pytest.mark.long
def test_unmodified_clients_agree_with_predict_and_read_its_errors(server):
    if not CLIENTS_PYTHON.exists():
        skip_missing_prerequisite("`make clients` installs the V2 clients")
    request = {"url": server.url, "rows": make_numeric_rows(37, 1).tolist(), "records": make_records(5, 1)}
    script = Path(__file__).with_name("clients.py")
    result = subprocess.run([CLIENTS_PYTHON, script], input=json.dumps(request), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    results, expected = json.loads(result.stdout), fetch_expected_outputs(server, "numbers", features=request["rows"])
    for client, variant_count in (("triton", 8), ("kserve", 4)):
        assert list(results[client]["outputs"].values()) == [list(expected.values())] * variant_count
        assert results[client]["ready"] == [True, True, True, False]
        width_error, not_found_error = results[client]["errors"]
        assert_names(width_error, "8 values", 7)
        assert_names(not_found_error, "model named 'absent'")
    by_name = fetch_expected_outputs(server, "records", features=request["records"])
    assert list(results["triton"]["columns"].values()) == [list(by_name.values())] * 2
    assert results["triton"]["server"]["extensions"] == ["binary_tensor_data"]
    assert results["triton"]["model"]["inputs"] == [{"name": "features", "datatype": "FP32", "shape": [-1, 8]}]


@given(st.sampled_from([1, 3, 9, 300, 9000]), st.sampled_from(list(DATATYPES)), st.integers(0, 7))
def test_binary_tensors_of_any_type_and_alignment_agree_with_the_library(server, rows, dtype, padding):
    X = (make_numeric_rows(rows, padding) * 2 - 0.2).clip(0).astype(dtype)
    expected = train_cached_model("numbers").predict_probability(X)
    assert (
        np.abs(extract_outputs(post_binary_infer(server, X, padding=padding))["probabilities"] - expected).max() < 1e-6
    )


@pytest.mark.parametrize("rows", [3, 50])
def test_flat_and_nested_json_agree_with_predict(server, rows):
    X = make_numeric_rows(rows)
    expected = fetch_expected_outputs(server, "numbers", features=X.tolist(), threshold=0.9)
    for data in (X.tolist(), X.ravel().tolist()):
        response = post_infer(server, build_tensor(data, X.shape), id="a[1]", parameters={"threshold": 0.9})
        assert extract_outputs(response) == expected
        assert [response.json()[key] for key in ("model_name", "model_version", "id")] == ["numbers", "1", "a[1]"]


@pytest.mark.parametrize("rows", [3, 50])
def test_values_that_mismatch_their_shape_are_rejected(server, rows):
    X = make_numeric_rows(rows)
    ragged = [X[0, :7].tolist(), [*X[1], 0.5], *X[2:].tolist()]
    nested = [[X[0, :2].tolist(), [], *X[0, 2:]], *X[1:].tolist()]
    for data in (ragged, X.T.tolist(), X.ravel()[1:].tolist(), X[1:].tolist()):
        assert_v2_error(post_infer(server, build_tensor(data, X.shape)), "wrong_shape")
    assert_v2_error(post_infer(server, build_tensor(nested, X.shape)), "not_a_number", row=1)
    assert_v2_error(post_infer(server, build_tensor("text", X.shape)), "wrong_type", "'text'")
    assert_v2_error(post_infer(server, build_tensor(X.T.tolist(), X.T.shape)), "wrong_column_count", 8, rows)
    assert_v2_error(
        post_infer(server, build_tensor(X.ravel().tolist(), [X.size])), "wrong_column_count", "[rows, 8]", X.size
    )


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_infinite_number_is_rejected_with_its_location(server, value):
    X = make_numeric_rows(300)
    X[41, 2] = value
    for response in (post_binary_infer(server, X), post_infer(server, build_tensor(X.tolist(), X.shape))):
        assert_v2_error(response, "out_of_range", "row 42", column="x3")


def test_corrupt_binary_bodies_are_rejected(server):
    X = make_numeric_rows(3)
    assert_v2_error(post_binary_infer(server, X, body_length=-5), "wrong_shape", 192, 187)
    assert_v2_error(post_binary_infer(server, X, datatype="FP32"), "wrong_shape", 96, 192)
    assert_v2_error(post_binary_infer(server, X, shape=[2, 8], parameters={"binary_data_size": 128}), "wrong_shape", 64)
    assert_v2_error(post_binary_infer(server, X, datatype="BYTES", shape=[2**39, 2**39]), "wrong_shape", "UTF-8")
    assert_v2_error(post_binary_infer(server, X[:0]), "wrong_shape", [0, 8])
    assert_v2_error(post_binary_infer(server, X, datatype="FP8"), "invalid_value", "'FP8'")
    assert_v2_error(
        post_binary_infer(server, X, body_length=20), "malformed_input", "Inference-Header-Content-Length", status=400
    )
    assert_v2_error(server.post("/v2/models/numbers/infer", content=b"\x89PNG"), "malformed_input", "JSON", status=400)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from(["name", "data", "shape"]), inner),
)


@given(
    st.sampled_from(["name", "shape", "datatype", "parameters", "data", "cell", "inputs", "outputs", "id"]), json_values
)
def test_no_request_causes_a_server_error(server, field, value):
    for model, rows, width in (("numbers", 1, 8), ("numbers", 40, 8), ("records", 1, 3), ("births", 1, 3)):
        tensor = build_tensor([value if field == "cell" else 0.5, *[0.5] * (rows * width - 1)], [rows, width]) | {
            field: value
        }
        response = server.post(f"/v2/models/{model}/infer", content=json.dumps({"inputs": [tensor], field: value}))
        assert response.status_code == 200 or (response.status_code in (400, 422) and response.json()["error"])


def test_size_limit_applies_to_the_decompressed_body(server):
    def post_encoded(body, encoding="gzip"):
        return server.post("/v2/models/numbers/infer", content=body, headers={"Content-Encoding": encoding})

    request = json.dumps({"inputs": [build_tensor([0.5] * 8, [1, 8])]}).encode()
    bomb = gzip.compress(request + b" " * 2**23)
    for _ in range(20):  # would exhaust the memory quota if a rejected body kept its reservation
        assert_v2_error(post_encoded(bomb), "too_large", "4,194,304", status=413)
    assert_v2_error(
        post_encoded(gzip.compress(request)[:-4]), "malformed_input", "Content-Encoding", "truncated", status=400
    )
    assert_v2_error(post_encoded(request), "malformed_input", "Content-Encoding", "incorrect header check", status=400)
    assert_v2_error(post_encoded(request, "br"), "unsupported_media_type", "'br'", status=415)
    assert len(extract_outputs(post_encoded(gzip.compress(request)))["labels"]) == 1


def test_float64_keeps_julian_days_and_nan_is_filled(server):
    X = make_julian_day_rows(5, 1)
    X[2, 1] = np.nan
    rows = [[None if np.isnan(value) else value for value in row] for row in X.tolist()]
    expected = fetch_expected_outputs(server, "days", features=rows)
    assert extract_outputs(post_binary_infer(server, X, "days")) == expected
    assert extract_outputs(post_infer(server, build_tensor(rows, X.shape), model="days")) == expected
    assert server.get("/v2/models/days").json()["inputs"][0]["datatype"] == "FP64"


@pytest.mark.parametrize(
    ("model", "field", "rows"), [("records", "features", make_records(4)), ("births", "births", make_birth_records(4))]
)
def test_tensors_named_in_the_metadata_agree_with_predict(server, model, field, rows):
    metadata = server.get(f"/v2/models/{model}").json()
    inputs = [
        build_tensor([row[tensor["name"]] for row in rows], [4], tensor["datatype"], tensor["name"])
        for tensor in metadata["inputs"]
    ]
    response, expected = post_infer(server, *inputs, model=model), server.predict(model=model, **{field: rows})
    assert extract_outputs(response) == fetch_expected_outputs(server, model, **{field: rows})
    assert response.json().get("parameters", {}).get("verdict") == expected.get("verdict")
    assert [tensor["datatype"] for tensor in response.json()["outputs"]] == [
        tensor["datatype"] for tensor in metadata["outputs"]
    ]
    short_tensor = inputs[1] | {"shape": [3], "data": inputs[1]["data"][:3]}
    assert_v2_error(post_infer(server, inputs[0], short_tensor, inputs[2], model=model), "wrong_shape", [4], [3])


def test_unknown_names_are_rejected_in_the_v2_error_format(server):
    row = build_tensor([0.5] * 8, [1, 8])
    assert_v2_error(post_infer(server, row, model="numbers/versions/2"), "not_found", "version 2", status=404)
    assert_v2_error(server.get("/v2/models/numbers/versions/latest"), "not_found", "'latest'", status=404)
    assert_v2_error(
        post_infer(server, row, outputs=[{"name": "scores"}]), "invalid_value", "'probabilities'", "'labels'"
    )
    assert_v2_error(post_infer(server, row, model=".state"), "invalid_value", "'.state'", field="model")
    assert_v2_error(server.get("/v2/repository/index"), "not_found", status=404)
    assert list(extract_outputs(post_infer(server, row, outputs=[{"name": "labels"}]))) == ["labels"]


def test_health_routes_are_public_and_other_v2_routes_are_authorized_like_predict(server):
    request = {"inputs": [build_tensor([0.5] * 8, [1, 8])]}
    with httpx.Client(base_url=server.url) as client:
        for headers, status in (({}, 200), ({"Host": "models.example.com"}, 401)):
            for path in ("/v2", "/v2/models/numbers", "/v2/models/numbers/versions/1/ready"):
                assert client.get(path, headers=headers).status_code == status
            response = client.post("/v2/models/numbers/infer", json=request, headers=headers)
            assert response.status_code == status
            assert client.get("/v2/health/ready", headers=headers).json() == {"live": True, "ready": True}
        assert_v2_error(response, "unauthorized", "Authorization", status=401)
        assert client.get("/models/numbers/versions/1/file").status_code == 401
        assert client.get("/models/numbers/versions/1/onnx").status_code == 401
        assert client.post("/models/numbers/versions", content=b"").status_code == 401
