"""Piecewise-linear encoding, soft labels and weight averaging on the GPU."""

from dataclasses import replace

import numpy as np
import pytest

from bernoullinet.network import formulas
from bernoullinet.network.predictor import Predictor, build_scaling
from support.cuda import assert_matches_formulas, build_fused_engine, make_random_task, wide
from support.piecewise import add_random_encoding, make_random_encoding


@pytest.mark.parametrize(
    ("build_engine", "feature_count"), [(build_fused_engine, 8), (build_fused_engine, 5), (wide.WideEngine, 5)]
)
def test_training_with_piecewise_encoding_matches_the_formulas(build_engine, feature_count):
    task = add_random_encoding(make_random_task((feature_count, 9, 6, 1), 40, "adam", epochs=3), 1)
    soft_label_member = replace(task.members[1], y=np.random.default_rng(0).random(len(task.X)), epochs=2)
    task = replace(task, members=[task.members[0], soft_label_member], patience=5)
    engine = build_engine(task)
    assert engine.X.shape[1] == feature_count < task.dims[0]
    assert_matches_formulas(task, engine)


@pytest.mark.parametrize(("hidden_dims", "is_fused"), [((9,), True), ((400, 300), False)])
def test_predictions_with_piecewise_encoding_match_cpu(hidden_dims, is_fused):
    rng = np.random.default_rng(1)
    encoding = make_random_encoding(6, rng).with_required_features(np.arange(6) == 0)
    X = rng.normal(100, 0.1, (70, 6))
    X[:, 1:][rng.random((70, 5)) < 0.1] = np.nan
    X[:4, 0] = np.nan, -np.inf, 1e308, -1e308
    dims = (len(encoding), *hidden_dims, 1)
    network = (dims, formulas.initial_weights(dims, 0), build_scaling(6, 100, 0.1))
    gpu_predictor, cpu_predictor = (Predictor(*network, device, encoding) for device in ("cuda", "cpu"))
    p_hat, _ = gpu_predictor(X)
    assert (gpu_predictor._gpu_predictor._plan is not None, np.flatnonzero(np.isnan(p_hat)).tolist()) == (
        is_fused,
        [0, 1],
    )
    np.testing.assert_allclose(p_hat, cpu_predictor(X)[0], atol=1e-5)
