import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet import BernoulliNet
from support.errors import raises_error

ARTICLE_LOSSES = [0.371220, 0.192306, 0.159639, 0.096445, 0.077185, 0.073090, 0.056457, 0.049763, 0.052344, 0.040783]


def make_article_example(**options):
    np.random.seed(42)
    X = np.random.rand(8, 500)
    y = (X[0] + X[3] > 1.0).astype(np.float64).reshape(1, 500)
    return X, y, BernoulliNet(input_dim=8, hidden_dims=[16, 9], lr=0.05, batch_size=32, **{"epochs": 100} | options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_article_example_prints_expected_output(dtype, capsys):
    X, y, net = make_article_example(dtype=dtype)
    net.train(X, y)
    lines = [f"Epoch {10 * k:4d} | loss = {loss:.4f}" for k, loss in enumerate(ARTICLE_LOSSES, 1)]
    assert capsys.readouterr().out.splitlines() == lines
    assert f"{np.mean(net.predict_label(X) == y):.2%}" == "99.40%"


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-6)])
def test_losses_match_the_article(dtype, tolerance):
    for k, expected in enumerate(ARTICLE_LOSSES, 1):
        X, y, net = make_article_example(dtype=dtype, epochs=10 * k)
        net.train(X, y, verbose=False)
        assert net.loss(net.forward(X)[0], y) == pytest.approx(expected, abs=tolerance)
        assert {array.dtype for array in (*net.W, *net.b, net.predict_probability(X))} == {np.dtype(dtype)}


@given(st.lists(st.integers(1, 5), max_size=3), st.integers(0, 1000))
def test_gradients_match_finite_differences(hidden_dims, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(3, 7)), rng.integers(0, 2, (1, 7))
    net = BernoulliNet(3, hidden_dims, seed=seed, dtype="float64")
    net.W = [W / 2 for W in net.W]
    net.b = [rng.normal(size=b.shape) / 2 for b in net.b]
    p_hat, H_cache = net.forward(X)
    dW, db = net.backward(p_hat, y, H_cache)
    for array, gradient in zip(net.W + net.b, dW + db, strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for step in (1e-6, -2e-6, 1e-6):
                array[index] += step
                losses.append(net.loss(net.forward(X)[0], y))
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-5)


def test_seeded_training_is_deterministic_and_preserves_global_rng_state():
    models = []
    for seed in (1, 1, 2):
        X, y, net = make_article_example(seed=seed, epochs=3)
        before = np.random.get_state()[1].copy()
        net.train(X, y, verbose=False)
        assert np.array_equal(np.random.get_state()[1], before)
        models.append(net.W[0])
    assert np.array_equal(models[0], models[1])
    assert not np.array_equal(models[0], models[2])


def test_1d_input_is_one_example():
    X, _, net = make_article_example()
    assert net.predict_probability(X[:, 0]) == pytest.approx(net.forward(X)[0][:, :1], abs=1e-6)


@pytest.mark.parametrize(
    ("mutate", "code", "values"),
    [
        (lambda X, y: (np.where(np.arange(500) == 6, np.nan, X), y), "not_a_number", ["X[0, 6]", "nan"]),
        (lambda X, y: (X.T, y), "wrong_shape", ["[8 x N]", "[500, 8]"]),
        (lambda X, y: (X, y + 1), "invalid_label", ["y[0, ", "found 2"]),
        (lambda X, y: (X, y * 0), "single_class", ["500 zeros", " 0 ones"]),
        (lambda X, y: (X[:, :0], y[:, :0]), "single_class", [" 0 zeros", " 0 ones"]),
        (lambda X, y: (X[:, :499], y), "wrong_shape", ["[1 x 499]", "[1, 500]"]),
    ],
)
def test_invalid_data_is_rejected(mutate, code, values):
    X, y, net = make_article_example()
    with raises_error(code, *values):
        net.train(*mutate(X, y))


@pytest.mark.parametrize("setting", [{"batch_size": -1}, {"lr": 0}, {"dtype": "int32"}, {"device": "tpu"}])
def test_invalid_setting_is_rejected_by_name(setting):
    ((name, value),) = setting.items()
    with raises_error("invalid_value", name, value, field=name):
        BernoulliNet(8, [4], **setting)


@pytest.mark.parametrize("hidden_dims", [16, "16", map(int, ["16", "9"])])
def test_hidden_dims_must_be_a_list(hidden_dims):
    with raises_error("invalid_value", "hidden_dims", "list", field="hidden_dims"):
        BernoulliNet(8, hidden_dims)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_value_is_detected_on_the_zero_copy_path(value):
    X, y, net = make_article_example()
    rows = np.array(X.T, np.float32, order="C")
    rows[6, 2], net.W[0][:, 2] = value, 1  # with positive weights, every ReLU maps -inf to 0
    with raises_error("not_a_number", "X[2, 6]", value, field="X"):
        net.train(rows.T, y, verbose=False)


def test_divergence_raises_and_preserves_previous_weights():
    X, y, net = make_article_example()
    before = net.W[0].copy()
    with raises_error("training_diverged"):
        net.train(X * 1e30, y, verbose=False)
    assert np.array_equal(net.W[0], before)


def test_saturated_logits_do_not_overflow():
    net = BernoulliNet(1, [])
    net.W[0][:] = 1
    p_hat, _ = net.forward([[-1000.0, 1000.0]])
    assert p_hat.tolist() == net.predict_probability([[-1000.0, 1000.0]]).tolist() == [[0.0, 1.0]]
    assert net.loss(p_hat, np.array([[1, 0]])) == pytest.approx(20.72, abs=0.01)
