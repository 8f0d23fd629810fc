"""Models of a chart and input columns."""

import numpy as np
import pytest

import bernoullinet
from bernoullinet.charts import features, read_records
from bernoullinet.store.files import read_arrays
from bernoullinet.training.chart_selection import NO_CHART_WARNING
from support.births import MARS_FEATURES, add_events, compute_natal_features, make_births, sample_labels
from support.errors import assert_problem, raises_error
from support.interfaces import make_interface
from support.models import QUICK_SETTINGS, train_cached_model

SETTINGS = {"recipe": "natal", "feature_groups": ["signs"], "columns": ["age", "shift"], "hidden_dims": [6]}
SETTINGS |= {"epochs": 15, "lr": 0.02}


def make_rows(row_count, seed=0):
    """Return births with input columns, and labels that follow only those columns."""
    rng = np.random.default_rng([seed, 1])
    ages, shifts = rng.integers(20, 80, row_count), rng.choice(["AM", "PM"], row_count)
    births = zip(make_births(row_count, seed)[0], ages.tolist(), shifts.tolist(), strict=True)
    rows = [birth | {"age": age, "shift": shift} for birth, age, shift in births]
    return rows, sample_labels((ages - 50) / 10 + (shifts == "PM"), seed)


def to_columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(scope="module")
def mixed_model():
    return bernoullinet.train(*make_rows(600), device="cpu", **SETTINGS)


@pytest.fixture(params=["library", "http", "cli"])
def interface(request, tmp_path, capfd):
    return make_interface(request, tmp_path, capfd)


def test_a_file_trains_the_same_mixed_model_through_each_interface(interface, mixed_model):
    rows, labels = make_rows(600)
    model = interface.train(to_columns(rows) | {"label": labels.tolist(), "height": range(600)}, **SETTINGS)
    assert model.signature.feature_names[:4] == ("age", "shift=AM", "shift=PM", "sun_sign_aries")
    assert list(model.report["data"]["columns_left_out"]) == ["height"]
    new_rows = make_rows(20, 1)[0]
    new_rows[3]["age"] = 500
    result = interface.predict(to_columns(new_rows))
    assert result.probabilities == pytest.approx(bernoullinet.predict(mixed_model, new_rows).probabilities, abs=1e-5)
    assert result.outliers == [(5, "age")]
    with interface.raises_error("missing_column", "age"):
        interface.predict(to_columns(make_births(5)[0]))


def test_the_verdict_and_the_replication_test_only_the_chart(mixed_model):
    evidence = mixed_model.report["evidence"]
    assert mixed_model.report["test"]["auc"] > 0.8 and evidence["baseline_auc"] > 0.8
    assert evidence["verdict"] == "not_detected"
    replication = bernoullinet.evaluate(mixed_model, *make_rows(600, 2))["replication"]
    assert replication["verdict"] == "not_detected" and replication["baseline_auc"] > 0.8
    with raises_error("unknown_feature", "age", field="hypotheses"):
        bernoullinet.train(*make_rows(100), hypotheses=["age"], **SETTINGS)


def test_a_chart_without_signal_does_not_change_the_predictions(mixed_model):
    rows = [birth | {"age": 40, "shift": "AM"} for birth in make_births(20, 5)[0]]
    assert np.ptp(bernoullinet.predict(mixed_model, rows).probabilities) == 0
    assert NO_CHART_WARNING in mixed_model.report["warnings"]


@pytest.mark.parametrize("settings", [{}, {"population": False}, {"population": False, "standardize": False}])
def test_a_planted_chart_effect_is_learned_and_survives_continue_from(settings):
    births = make_births(3000)[0]
    rng = np.random.default_rng(0)
    scores, is_exposed = rng.normal(size=3000), compute_natal_features(births, MARS_FEATURES).any(axis=1)
    rows = [birth | {"score": score} for birth, score in zip(births, scores, strict=True)]
    labels = sample_labels(scores + 1.5 * is_exposed)
    settings = settings | {"recipe": "natal", "feature_groups": ["sectors"], "columns": ["score"], "evidence": False}
    model = bernoullinet.train(rows, labels, **settings, **QUICK_SETTINGS)
    continued = bernoullinet.train(rows[:200], labels[:200], continue_from=model, epochs=1, lr=1e-5, evidence=False)
    for version in (model, continued):
        p_hat = bernoullinet.predict(version, rows).probabilities
        logits = np.log(p_hat / (1 - p_hat)) - scores
        assert 0.7 < (logits[is_exposed].mean() - logits[~is_exposed].mean()) / 1.5 < 1.3


def test_json_births_carry_the_input_columns(server):
    rows, labels = make_rows(300)
    request = {"model": "mixed-json", "births": rows}
    job = server.wait(server.post("/train", json=request | SETTINGS | {"labels": labels.tolist()}).json()["id"])
    assert job["state"] == "succeeded", job["error"]
    model = bernoullinet.Store(server.directory).load("mixed-json", 1, "cpu")
    expected = bernoullinet.predict(model, rows[:3]).probabilities
    response = server.post("/predict", json=request | {"births": rows[:3], "version": 1, "explain": True}).json()
    assert response["probabilities"] == pytest.approx(expected, abs=1e-6)
    assert list(response["explanations"][0]["effects"])[:3] == ["age", "shift", "sun_sign_aries"]
    assert server.post("/evaluate", json=request | {"labels": labels.tolist()}).json()["rows_trained_on"] == 300
    assert_problem(server.post("/predict", json=request | {"births": [rows[0] | {"agee": 3}]}), 422, "unknown_field")
    invalid_rows = [rows[0], rows[1] | {"age": "old"}, rows[2] | {"utc": "never"}]
    response = server.post("/predict", json=request | {"births": invalid_rows, "missing": "drop"}).json()
    assert response["rows"] == [1] and response["probabilities"] == pytest.approx(expected[:1], abs=1e-6)

    columns = to_columns(rows[:3])
    tensors = server.get("/v2/models/mixed-json").json()["inputs"]
    tensors = [tensor | {"shape": [3], "data": columns[tensor["name"]]} for tensor in tensors]
    outputs = server.post("/v2/models/mixed-json/infer", json={"inputs": tensors}).json()["outputs"]
    assert outputs[0]["data"] == pytest.approx(expected, abs=1e-6)


def test_explanations_and_onnx_agree_with_the_probabilities(mixed_model):
    import onnxruntime

    rows = make_rows(10, 3)[0]
    result = bernoullinet.predict(mixed_model, rows, explain=True)
    logits = result.explanations.base + result.explanations.effects.sum(axis=1)
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(result.probabilities, abs=1e-4)
    X = bernoullinet.features(mixed_model, rows).astype(np.float32)
    assert np.array_equal(X[:, 3:], features(mixed_model.signature.recipe, read_records(make_births(10, 3)[0])))
    session = onnxruntime.InferenceSession(bernoullinet.to_onnx(mixed_model))
    assert session.run(None, {"features": X})[0] == pytest.approx(result.probabilities, abs=1e-5)


def test_only_a_mixed_model_needs_format_version_3(mixed_model, tmp_path):
    for model, expected in ((train_cached_model("births"), "2"), (mixed_model, "3")):
        bernoullinet.save_model(model, tmp_path / "model")
        assert read_arrays(tmp_path / "model")[1]["format_version"] == expected
        assert bernoullinet.load_model(tmp_path / "model").signature == model.signature


def test_continue_from_keeps_the_chart_and_the_columns(mixed_model):
    model = bernoullinet.train(*make_rows(300, 4), continue_from=mixed_model, epochs=2, device="cpu")
    assert model.signature == mixed_model.signature and model.report["test"]["auc"] > 0.75


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"columns": ["age", "shift", "height"]}, "'height'"),
        ({"columns": ["age"]}, "'shift'"),
        ({"categories": ["age"]}, "number"),
        ({"orbs": {"mars": 3}}, "continue_from"),
        ({"zodiac": "lahiri"}, "tropical"),
        ({"feature_groups": ["houses"]}, "signs"),
    ],
)
def test_continue_from_rejects_other_features(mixed_model, settings, value):
    rows, labels = make_rows(100, 4)
    with raises_error("incompatible_model", value, field=next(iter(settings))):
        bernoullinet.train(to_columns(rows) | {"height": range(100)}, labels, continue_from=mixed_model, **settings)


def test_continue_from_accepts_the_parents_own_settings(mixed_model):
    model = bernoullinet.train(*make_rows(100, 4), continue_from=mixed_model, **SETTINGS | {"epochs": 1})
    assert model.signature == mixed_model.signature


def test_id_is_not_listed_as_an_unused_column():
    rows, labels = make_rows(100, 4)
    model = bernoullinet.train(to_columns(rows) | {"id": range(100)}, labels, recipe="natal", epochs=1, evidence=False)
    (warning,) = (warning for warning in model.report["warnings"] if warning.startswith("Unused"))
    assert "'age'" in warning and "'id'" not in warning


def test_events_train_with_input_columns_that_are_empty_or_part_of_the_birth():
    rng = np.random.default_rng(0)
    events = add_events(*make_births(300, years=10), rng)
    rows = [event | {"score": None if k % 9 == 0 else rng.normal()} for k, event in enumerate(events)]
    settings = {"recipe": "event", "feature_groups": ["transits"], "columns": ["score", "latitude"]}
    model = bernoullinet.train(rows, **settings, **QUICK_SETTINGS)
    assert model.signature.input_names[:3] == ("score", "latitude", "transit_sun_conjunct_sun")
    assert np.isfinite(bernoullinet.predict(model, rows[:2]).probabilities).all()
