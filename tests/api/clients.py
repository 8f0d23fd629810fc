"""Queries a server with tritonclient and kserve. It runs in their own virtual environment: see clients.txt.

Reads the URL and the rows as JSON from stdin, and writes each client's results as JSON to stdout.
"""

import asyncio
import json
import sys

import httpx
import numpy as np
import tritonclient.http as triton
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def build_triton_input(name, values, binary):
    tensor = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return tensor.set_data_from_numpy(values, binary_data=binary)


def query_with_triton(url, X, records):
    client = triton.InferenceServerClient(url.removeprefix("http://"))
    json_outputs = [triton.InferRequestedOutput(name, binary_data=False) for name in ("probabilities", "labels")]
    results = {}
    for encoding, binary, options in (
        ("binary", True, {}),
        ("json", False, {"outputs": json_outputs}),
        ("gzip", True, {"request_compression_algorithm": "gzip", "response_compression_algorithm": "gzip"}),
        ("deflate", False, {"request_compression_algorithm": "deflate", "model_version": "1"}),
    ):
        for dtype in ("float32", "float64"):
            tensor = build_triton_input("features", X.astype(dtype), binary)
            results[f"{encoding} {dtype}"] = client.infer("numbers", [tensor], **options)
    columns = {}
    for binary in (True, False):
        inputs = [
            build_triton_input(
                name, np.array([row[name] for row in records], object if name == "town" else float), binary
            )
            for name in ("town", "age", "sun")
        ]
        result = client.infer("records", inputs)
        labels = [label.decode() for label in result.as_numpy("labels")]
        columns[f"binary {binary}"] = [result.as_numpy("probabilities").tolist(), labels]
    errors = []
    for model, rows in (("numbers", X[:, :7]), ("absent", X)):
        try:
            client.infer(model, [build_triton_input("features", rows, True)])
        except InferenceServerException as error:
            errors.append(str(error))
    return {
        "outputs": {
            encoding: [result.as_numpy(name).tolist() for name in ("probabilities", "labels")]
            for encoding, result in results.items()
        },
        "columns": columns,
        "errors": errors,
        "ready": [
            client.is_server_live(),
            client.is_server_ready(),
            *map(client.is_model_ready, ("numbers", "absent")),
        ],
        "server": client.get_server_metadata(),
        "model": client.get_model_metadata("numbers", "1"),
    }


def build_kserve_request(model, X, binary):
    tensor = InferInput("input-0", list(X.shape), np_to_triton_dtype(X.dtype))
    tensor.set_data_from_numpy(X, binary_data=binary)
    outputs = [RequestedOutput(name, {"binary_data": True}) for name in ("probabilities", "labels")]
    return InferRequest(model, [tensor], request_outputs=outputs if binary else None)


async def query_with_kserve(url, X):
    outputs, errors = {}, []
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        for binary in (True, False):
            for dtype in ("float32", "float64"):
                response = await client.infer(url, build_kserve_request("numbers", X.astype(dtype), binary), "numbers")
                outputs[f"binary {binary} {dtype}"] = [output.as_numpy().tolist() for output in response.outputs]
        for model, rows in (("numbers", X[:, :7]), ("absent", X)):
            try:
                await client.infer(url, build_kserve_request(model, rows, False), model)
            except httpx.HTTPStatusError as error:
                errors.append(str(error))
        ready = [await client.is_server_live(url), await client.is_server_ready(url)]
        ready += [await client.is_model_ready(url, model) for model in ("numbers", "absent")]
    return {"outputs": outputs, "errors": errors, "ready": ready}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    url, X = request["url"], np.array(request["rows"])
    print(
        json.dumps(
            {"triton": query_with_triton(url, X, request["records"]), "kserve": asyncio.run(query_with_kserve(url, X))}
        )
    )
