import numpy as np
import pytest

from bernoullinet import load_model
from support.cuda import EMULATOR_DIRECTORY, HAS_GPU, requires_emulator
from support.server import Server, copy_example_model, make_toy_dataset

pytestmark = pytest.mark.long


def test_the_server_trains_and_predicts_on_cuda(tmp_path, monkeypatch):
    if not HAS_GPU:
        monkeypatch.setenv("PYTHONPATH", str(EMULATOR_DIRECTORY), prepend=":")
        monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed server does not delete its compiled kernels
    data = make_toy_dataset()
    with Server(tmp_path / "models", "--device", "cuda") as server:
        job = server.train(model="toy", epochs=3, evidence=HAS_GPU, **data)
        prediction = server.predict(model="toy", features=data["features"])
        metrics = server.get("/metrics").text
        resident = server.get("/models/toy").json()["resident"]
    assert (job["device"], resident) == ("cuda", {"1": "cuda"})
    assert 'bernoullinet_resident_weight_bytes{device="cuda",model="toy",version="1"}' in metrics
    assert any("predicted_rows" in line and 'device="cuda"' in line for line in metrics.splitlines())
    cpu_model = load_model(tmp_path / "models/toy/1.safetensors", device="cpu")
    np.testing.assert_allclose(prediction["probabilities"], cpu_model.predict_probability(data["features"]), atol=1e-5)


@requires_emulator
def test_fatal_gpu_error_fails_health_probes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EMULATOR_DIRECTORY), prepend=":")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_EMULATOR_ERROR_FILE", str(tmp_path / "cuda-error"))
    with Server(copy_example_model(tmp_path / "models"), "--device", "cuda", train=False) as server:

        def get_status_codes():
            prediction = server.post("/predict", json={"model": "example", "features": [[0.5] * 8]})
            probes = [server.get(path) for path in ("/health/live", "/health/ready", "/v2/health/live")]
            return [response.status_code for response in (prediction, *probes)]

        assert get_status_codes() == [200] * 4
        (tmp_path / "cuda-error").write_text("cudaErrorIllegalAddress")
        assert get_status_codes() == [503] * 4
