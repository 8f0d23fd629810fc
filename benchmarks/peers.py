"""The peers' servers, each around the same NumPy forward pass of the study network. `serving.py` starts them."""

import os
import sys
from itertools import pairwise

import numpy as np

PEER = os.environ.get("PEER")
DIMS = (128, 64, 32, 1)
LAYERS = [
    (np.random.default_rng(a).normal(0, (2 / a) ** 0.5, (a, b)).astype("f4"), np.zeros(b, "f4"))
    for a, b in pairwise(DIMS)
]


def forward(rows):
    H = np.asarray(rows, "f4")
    for W, b in LAYERS[:-1]:
        H = np.maximum(H @ W + b, 0)
    W, b = LAYERS[-1]
    return 1 / (1 + np.exp(-(H @ W + b).ravel()))


def decode_rows(raw):
    return np.frombuffer(raw, "<f4").reshape(-1, DIMS[0])


def build_response(p_hat):
    return {"probabilities": p_hat.tolist(), "labels": (p_hat >= 0.5).astype(int).tolist()}


def predict_batch(requests):
    matrices = [np.asarray(request["features"], "f4") for request in requests]
    p_hat, ends = forward(np.concatenate(matrices)), np.cumsum([len(matrix) for matrix in matrices])
    return [build_response(part) for part in np.split(p_hat, ends[:-1])]


if PEER == "FastAPI":
    from fastapi import FastAPI, Request, Response
    from pydantic import BaseModel

    class PredictRequest(BaseModel):
        features: list[list[float]]

    class PredictResponse(BaseModel):
        probabilities: list[float]
        labels: list[int]

    app = FastAPI()

    @app.post("/predict")
    async def predict(request: PredictRequest) -> PredictResponse:
        return PredictResponse(**build_response(forward(request.features)))

    @app.post("/raw")
    async def predict_raw(request: Request) -> Response:
        return Response(forward(decode_rows(await request.body())).tobytes())

elif PEER == "MLServer":
    from mlserver import MLModel
    from mlserver.codecs import NumpyCodec
    from mlserver.types import InferenceResponse

    class Study(MLModel):
        async def predict(self, payload):
            p_hat = forward(NumpyCodec.decode_input(payload.inputs[0]))
            return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("p", p_hat)])

    if __name__ == "__main__":  # prints a gRPC message that holds the rows on standard input as raw contents
        from mlserver.grpc.dataplane_pb2 import ModelInferRequest

        raw = sys.stdin.buffer.read()
        tensor = {"name": "features", "datatype": "FP32", "shape": decode_rows(raw).shape}
        message = ModelInferRequest(model_name="study", inputs=[tensor], raw_input_contents=[raw]).SerializeToString()
        sys.stdout.buffer.write(b"\0" + len(message).to_bytes(4, "big") + message)

elif PEER == "mosec":
    import mosec

    class Batched(mosec.Worker):
        def forward(self, requests):
            return predict_batch(requests)

    class Unbatched(mosec.Worker):
        def forward(self, request):
            return build_response(forward(request["features"]))

    class Raw(mosec.Worker):
        def deserialize(self, data):
            return decode_rows(data)

        def forward(self, rows):
            return forward(rows)

        def serialize(self, p_hat):
            return p_hat.tobytes()

    if __name__ == "__main__":
        server = mosec.Server()
        batched = mosec.Runtime(Batched, max_batch_size=32, max_wait_time=1)
        server.register_runtime(
            {"/batched": [batched], "/predict": [mosec.Runtime(Unbatched)], "/raw": [mosec.Runtime(Raw)]}
        )
        server.run()
