import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.cli import main
from support.models import make_birth_records, make_julian_day_rows, make_numeric_rows, make_records, train_cached_model


def run_onnx(content, X):
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[session.get_inputs()[0].type]
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    return session.run(None, {"features": X.astype(dtype)})[0], dtype, metadata


@pytest.mark.parametrize(
    ("input_type", "rows", "dtype"),
    [
        ("numbers", make_numeric_rows(333, 1).tolist(), np.float32),
        ("days", [*make_julian_day_rows(50, 1).tolist(), [None, 0.5, None]], np.float64),
        ("records", make_records(50, 1), np.float32),
        ("births", make_birth_records(50, 1), np.float32),
    ],
)
def test_onnxruntime_reproduces_predict(multi_model_server, input_type, rows, dtype):
    expected = multi_model_server.predict(
        model=input_type, **{"births" if input_type == "births" else "features": rows}
    )
    X = bernoullinet.features(train_cached_model(input_type), rows)
    p_hat, input_dtype, metadata = run_onnx(multi_model_server.get(f"/models/{input_type}/versions/1/onnx").content, X)
    assert p_hat.shape == (len(rows),) and np.abs(p_hat - expected["probabilities"]).max() < 1e-5
    assert input_dtype is dtype
    assert metadata["feature_names"] == list(train_cached_model(input_type).signature.feature_names)
    assert metadata["labels"] == list(train_cached_model(input_type).signature.labels)
    assert metadata.get("verdict") == expected.get("verdict")


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(-3, 9), st.integers(-4, 4))
def test_export_preserves_any_layers_and_scaling(dims, mean_digits, scale_digits):
    net, mean, scale = bernoullinet.BernoulliNet(dims[0], dims[1:], seed=1), 10.0**mean_digits, 10.0**scale_digits
    model = bernoullinet.Model.from_weights(net.W, net.b, mean=mean, scale=scale)
    X = np.random.default_rng(0).normal(mean, scale, (17, dims[0]))
    assert np.abs(run_onnx(bernoullinet.to_onnx(model), X)[0] - model.predict_probability(X)).max() < 1e-5


def test_the_command_exports_the_live_version(multi_model_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["export", "numbers", "--dtype", "float64", "--models", str(multi_model_server.directory)]) == 0
    p_hat, dtype, _ = run_onnx((tmp_path / "numbers-1.onnx").read_bytes(), X := make_numeric_rows(5))
    assert dtype is np.float64 and np.abs(p_hat - train_cached_model("numbers").predict_probability(X)).max() < 1e-5
    assert main(["export", "--model", "numbers", "--version", "2", "--models", str(multi_model_server.directory)]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["numbers-1.onnx"]
