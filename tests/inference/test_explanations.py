import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet import Model, Store
from bernoullinet.cli import main
from bernoullinet.network import formulas
from support.models import make_birth_records, train_cached_model


def make_people(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(20, 80, row_count), "noise": rng.normal(size=row_count)})
    frame = frame.assign(sun=rng.uniform(0, 360, row_count), town=rng.choice(["Lyon", "Gent", "Köln"], row_count))
    z = abs(frame["age"] - 50) / 5 - 3 + 2 * (frame["town"] == "Gent") + np.sin(np.radians(frame["sun"]))
    frame.loc[rng.random(row_count) < 0.05, "age"] = np.nan
    return frame, z + rng.logistic(size=row_count) > 0


@pytest.fixture(scope="module")
def model():
    return bernoullinet.train(*make_people(3000, 0), angles=["sun"])


def compute_logit(p_hat):
    return np.log(p_hat) - np.log1p(-np.asarray(p_hat, float))


def sum_contributions(explanation):
    return explanation["base"] + sum(explanation["effects"].values())


def test_effects_are_per_input_column_and_sum_to_the_logit(model):
    frame, _ = make_people(700, 1)
    prediction = bernoullinet.predict(model, frame, explain=True)
    np.testing.assert_allclose(
        list(map(sum_contributions, prediction.explanations)), compute_logit(prediction.probabilities), atol=1e-3
    )
    effects = pd.DataFrame([explanation["effects"] for explanation in prediction.explanations])
    assert list(effects) == ["age", "noise", "sun", "town"]
    assert effects["noise"].abs().mean() < 0.05 * effects["age"].abs().mean()
    by_town = effects["town"].groupby(frame["town"]).mean()
    assert by_town["Gent"] - by_town["Lyon"] == pytest.approx(2, abs=0.5)
    assert bernoullinet.predict(model, frame).explanations is None


@given(st.lists(st.integers(1, 12), max_size=3), st.integers(0, 999))
def test_effects_match_forward_mode_deeplift(hidden_dims, seed):
    """The reference propagates each input's contribution forwards; the implementation propagates backwards."""
    rng, dims = np.random.default_rng(seed), (5, *hidden_dims, 1)
    W, b = formulas.split_layers(rng.normal(size=formulas.count_parameters(dims)), dims)
    W[0][:, 2] = 0
    x, mean = rng.normal(size=(2, 5))
    contributions, h, h_baseline = np.diag((x - mean) / 2), (x - mean) / 2, np.zeros(5)
    for layer, (W_l, b_l) in enumerate(zip(W, b, strict=True)):
        z, z_baseline, contributions = W_l @ h + b_l[:, 0], W_l @ h_baseline + b_l[:, 0], W_l @ contributions
        h, h_baseline = np.maximum(z, 0), np.maximum(z_baseline, 0)
        if layer < len(hidden_dims):
            contributions = contributions * ((h - h_baseline) / (z - z_baseline + 1e-300))[:, None]
    (actual,) = bernoullinet.predict(Model.from_weights(W, b, mean=mean, scale=2), x, explain=True).explanations
    np.testing.assert_allclose(list(actual["effects"].values()), contributions[0], atol=1e-3)
    assert (actual["base"], actual["effects"]["x3"]) == (pytest.approx(z_baseline[0], abs=1e-3), 0)


def test_http_and_cli_explanations_match_the_library(model, server, tmp_path, capsys):
    Store(server.directory).publish("explained", model)
    frame = make_people(30, 1)[0].dropna()
    expected = pd.DataFrame(
        [explanation["effects"] for explanation in bernoullinet.predict(model, frame, explain=True).explanations]
    )
    frame.to_csv(tmp_path / "new.csv", index=False)
    form = {"data": {"model": "explained", "explain": "true"}, "files": {"file": (tmp_path / "new.csv").read_bytes()}}
    for response in (
        server.predict(model="explained", features=frame.to_dict("records"), explain=True),
        server.post("/predict", **form).json(),
    ):
        actual = pd.DataFrame([explanation["effects"] for explanation in response["explanations"]])
        pd.testing.assert_frame_equal(actual, expected, atol=1e-5)
    assert not main(
        ["predict", str(tmp_path / "new.csv"), "--model", "explained", "--explain", "--models", str(server.directory)]
    )
    for text in (capsys.readouterr().out, server.post("/predict", **form, headers={"Accept": "text/csv"}).text):
        np.testing.assert_allclose(pd.read_csv(io.StringIO(text)).filter(like="effect_"), expected, atol=1e-5)


def test_births_are_explained_by_chart_feature_with_their_verdict(server):
    model = train_cached_model("births")
    Store(server.directory).publish("explained-births", model)
    for rows in (
        {"births": make_birth_records(2)},
        {"features": bernoullinet.features(model, make_birth_records(2)).tolist()},
    ):
        response = server.predict(model="explained-births", **rows, explain=True)
        assert tuple(response["explanations"][1]["effects"]) == model.signature.feature_names
        assert sum_contributions(response["explanations"][1]) == pytest.approx(
            compute_logit(response["probabilities"][1]), abs=1e-3
        )
        assert response["verdict"] == model.report["evidence"]["verdict"]


def test_explanations_count_against_the_request_size_limit(server):
    names = [f"{k:0>3000}" for k in range(8)]
    Store(server.directory).publish("long-names", Model.from_weights([np.ones((1, 8))], [[0]], feature_names=names))
    request = {"model": "long-names", "features": [[0] * 8] * 50_000}
    statuses = [server.post("/predict", json=request | {"explain": explain}).status_code for explain in (False, True)]
    assert statuses == [200, 413]
