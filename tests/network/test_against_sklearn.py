"""Compares the optimizers and penalties with scikit-learn's independent implementations."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet
from sklearn.neural_network import MLPClassifier

from bernoullinet.network import formulas
from bernoullinet.network.engines import KernelEngine
from bernoullinet.network.formula_engine import FormulaEngine
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer

ROW_COUNT = 64
X = np.random.default_rng(0).normal(size=(ROW_COUNT, 5))
Y = (X[:, 0] - X[:, 1] + np.random.default_rng(1).normal(size=ROW_COUNT) > 0).astype(float)


def build_full_batch_trainer(engine, dims, epochs, optimizer, lr, **penalties):
    member = MemberConfig(Y, np.arange(ROW_COUNT, dtype=np.int32), lr, 0, **penalties)
    task = TrainingTask(X, dims, [member], epochs, ROW_COUNT, optimizer)
    return Trainer(task, engine=engine(task))


@pytest.mark.parametrize("engine", [FormulaEngine, KernelEngine])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_l2_steps_match_scikit_learn(engine, optimizer):
    dims, step_count, l2 = (5, 7, 1), 40, 0.05
    trainer = build_full_batch_trainer(engine, dims, step_count, optimizer, 0.01, l2=l2)
    initial_theta = trainer.get_weights()[0]
    reference = MLPClassifier(
        (7,), solver=optimizer, alpha=l2 * ROW_COUNT, learning_rate_init=0.01, momentum=0, epsilon=1e-10
    )
    reference.partial_fit(X, Y, classes=[0, 1])  # allocates `coefs_` and `intercepts_`
    del reference._optimizer
    W, b = formulas.split_layers(initial_theta, dims)
    reference.coefs_, reference.intercepts_ = [array.T.copy() for array in W], [array[:, 0].copy() for array in b]
    for _ in range(step_count):
        reference.partial_fit(X, Y)
    expected = formulas.flatten_layers(
        [array.T for array in reference.coefs_], [array[:, None] for array in reference.intercepts_]
    )
    assert np.abs(expected - initial_theta).max() > 0.02
    np.testing.assert_allclose(trainer.run().get_weights()[0], expected, atol=1e-4)


@pytest.mark.parametrize("engine", [FormulaEngine, KernelEngine])
def test_l1_and_l2_converge_to_elastic_net_optimum(engine):
    """The optimum is a fixed point of reweighted least squares, whose step scikit-learn solves here."""
    l1, l2 = 0.03, 0.02
    theta = build_full_batch_trainer(engine, (5, 1), 20_000, "sgd", 0.02, l1=l1, l2=l2).run().get_weights()[0]
    (W,), (b,) = formulas.split_layers(theta, (5, 1))
    z = X @ W[0] + b[0]
    p_hat = 1 / (1 + np.exp(-z))
    variance = p_hat * (1 - p_hat)
    reference = ElasticNet(alpha=(l1 + l2) / variance.mean(), l1_ratio=l1 / (l1 + l2), tol=1e-10)
    reference.fit(X, z + (Y - p_hat) / variance, sample_weight=variance)
    assert 0 < np.count_nonzero(reference.coef_) < 5
    np.testing.assert_allclose([*W[0], *b[0]], [*reference.coef_, reference.intercept_], atol=3e-3)
