from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bernoullinet.network import formulas
from bernoullinet.network import predictor as host_predictor
from bernoullinet.network.predictor import Predictor, build_scaling
from support.cuda import predictor

SMALL, UNALIGNED, WIDE = (8, 16, 9, 1), (37, 50, 3, 21, 1), (30, 400, 300, 1)


def make_prediction_case(dims, row_count, dtype="f4"):
    """Return a CUDA predictor, an input matrix and its expected float64 logits."""
    rng = np.random.default_rng(row_count)
    X, mean, scale = (
        rng.normal(1e6, 20, (row_count, dims[0])),
        rng.normal(1e6, 1, dims[0]),
        rng.uniform(20, 40, dims[0]),
    )
    noise = rng.normal(0, 0.01, formulas.count_parameters(dims)).astype(dtype)
    theta = formulas.initial_weights(dims, row_count, dtype) + noise
    z, _ = formulas.forward(*formulas.split_layers(theta.astype("f8"), dims), ((X - mean) / scale).T)
    return Predictor(dims, theta, build_scaling(dims[0], mean, scale), "cuda"), X, z[0]


@pytest.mark.parametrize(
    ("dims", "dtype"), [(SMALL, "f4"), (UNALIGNED, "f8"), ((1, 1), "f4"), (WIDE, "f4"), (WIDE, "f8")]
)
@pytest.mark.parametrize("row_count", [0, 1, 33, 700])
def test_predictions_match_the_formulas(dims, dtype, row_count):
    predict, X, z = make_prediction_case(dims, row_count, dtype)
    tolerance = 1e-5 if dtype == "f4" else 1e-12
    p_hat, all_finite = predict(X)
    assert (all_finite, p_hat.dtype, predict._gpu_predictor._plan is None) == (True, dtype, dims == WIDE)
    np.testing.assert_allclose(p_hat, formulas.sigmoid(z), atol=tolerance, rtol=0)
    np.testing.assert_allclose(predict(np.asfortranarray(X)[::-1], probabilities=False)[0], z[::-1], atol=tolerance)


@pytest.mark.parametrize("dims", [SMALL, WIDE])
def test_predictor_is_thread_safe_and_chunks_large_inputs(dims, monkeypatch):
    monkeypatch.setattr(predictor, "CHUNK_BYTES", 3000)
    predict, X, z = make_prediction_case(dims, 400)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda k: predict(X[k:])[0], range(0, 400, 37)))
    for p_hat in results:
        np.testing.assert_allclose(p_hat, formulas.sigmoid(z[-len(p_hat) :]), atol=1e-5)


@pytest.mark.parametrize(("dims", "device"), [(SMALL, "cuda"), (WIDE, "cuda"), (SMALL, "cpu")])
def test_only_non_finite_rows_predict_nan(dims, device, monkeypatch):
    monkeypatch.setattr(host_predictor, "MAX_KERNEL_PARAMETERS", 0)
    theta, X = np.ones(formulas.count_parameters(dims), "f4"), np.zeros((40, dims[0]))
    X[[1, 2, 3, 35], 0] = np.nan, -np.inf, -1e300, 3e38  # a ReLU would map the two negative values to 0
    p_hat, all_finite = Predictor(dims, theta, device=device)(X)
    assert (all_finite, np.flatnonzero(np.isnan(p_hat)).tolist()) == (False, [1, 2, 3, 35])
