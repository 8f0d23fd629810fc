"""The level features of high-cardinality categories."""

import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import bernoullinet
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.splits import split_rows
from bernoullinet.errors import CorruptModelError
from bernoullinet.estimator import BernoulliClassifier
from bernoullinet.library import to_table
from bernoullinet.network.monitor import Monitor
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats.metrics import compute_auc
from bernoullinet.store.files import read_arrays
from bernoullinet.store.model_file import load_model, save_model
from bernoullinet.training.target_encoding import fit_target_encoding
from support import cohorts
from support.births import make_births
from support.interfaces import make_interface

SHOP_COUNT = 300
EFFECTS = np.random.default_rng(0).normal(0, 2, SHOP_COUNT)
SETTINGS = {"label": "y", "hidden_dims": [6], "epochs": 15, "lr": 0.02}


def make_rows(row_count=3600, seed=1, effects=EFFECTS):
    rng = np.random.default_rng(seed)
    shops, x = rng.integers(0, len(effects), row_count), rng.normal(size=row_count).round(3)
    y = (effects[shops] + x / 2 + rng.logistic(size=row_count) > 0).astype(int)
    return {"shop": [f"shop {shop}" for shop in shops], "x": x, "y": y}


def measure_new_auc(model):
    rows = make_rows(seed=9)
    return compute_auc(bernoullinet.predict(model, rows).probabilities, rows["y"])


def build_split_dataset(rows, **settings):
    settings = TrainSettings(label="y", **settings)
    dataset = build_dataset(to_table(rows, None, settings), settings)
    return dataset, split_rows(dataset, settings)


def encode_rows(dataset, split, weights=None):
    """Return each row's log-odds and adjusted log-odds."""
    first = dataset.signature.feature_names.index("shop (log-odds)")
    return fit_target_encoding(dataset, split, weights, Monitor(), refit=True).dataset.values[:, first : first + 2]


def flip_labels(dataset, rows):
    return replace(dataset, y=dataset.y ^ np.isin(np.arange(len(dataset.y)), rows))


@pytest.fixture(scope="module")
def model():
    return bernoullinet.train(make_rows(), device="cpu", **SETTINGS)


@pytest.fixture(params=["library", "http", "cli"])
def interface(request, tmp_path, capfd):
    return make_interface(request, tmp_path, capfd)


def test_every_level_is_learned_and_the_report_matches_new_rows(model):
    assert len(model.signature.inputs[0].categories) > 290 and model.dims[0] <= 21
    assert 0.8 < measure_new_auc(model) == pytest.approx(model.report["test"]["auc"], abs=0.04)
    evaluation = bernoullinet.evaluate(model, make_rows(seed=9))
    assert evaluation["test"]["auc"] == pytest.approx(measure_new_auc(model), abs=1e-3)


def test_each_interface_trains_and_predicts_alike(interface, model):
    rows = {"shop": ["shop 299", "SHOP 7", "new shop"], "x": [0.0, 1.0, -1.0]}
    assert interface.train(make_rows(), **SETTINGS).signature == model.signature
    expected = bernoullinet.predict(model, rows).probabilities
    assert np.allclose(interface.predict(rows).probabilities, expected, atol=1e-5)


def test_random_ids_add_nothing_to_the_reported_auc():
    rows = make_rows(effects=np.zeros(600))
    ordered_rows = rows | {"day": np.arange(len(rows["y"]))}  # a split by day gives both models the same test rows
    with_ids, without_ids = (
        bernoullinet.train(ordered_rows, columns=names, split_by="day", **SETTINGS) for names in (["shop", "x"], ["x"])
    )
    assert with_ids.report["base_rate"] == without_ids.report["base_rate"]
    assert with_ids.report["test"]["auc"] < without_ids.report["test"]["auc"] + 0.005
    assert not any(with_ids.signature.inputs[0].level_features["adjusted log-odds"])
    low, high = bernoullinet.train(rows, columns=["shop"], **SETTINGS).report["test"]["auc_interval"]
    assert low < 0.5 < high


@pytest.mark.parametrize("population", [True, False])
def test_each_fold_fits_its_own_log_odds(population):
    report = bernoullinet.train(make_rows(), folds=2, population=population, **SETTINGS).report
    assert 0.75 < report["cross_validation"]["mean"]["auc"] < report["test"]["auc"] + 0.02


def test_no_feature_depends_on_a_test_label_or_on_a_validation_rows_own_group():
    rows = make_rows() | {"visit": np.arange(3600) // 3}
    rows["shop"] = np.repeat(rows["shop"][::3], 3)
    dataset, split = build_split_dataset(rows | {"shop": [name[:7] for name in rows["shop"]]}, group="visit")
    expected = encode_rows(dataset, split)
    assert expected.any() and np.array_equal(encode_rows(flip_labels(dataset, split.test), split), expected)
    group_rows = np.flatnonzero(split.groups == split.groups[split.validation[0]])
    actual = encode_rows(flip_labels(dataset, group_rows), split)
    assert np.array_equal(actual[group_rows], expected[group_rows]) and not np.array_equal(actual, expected)


def test_duplicate_rows_do_not_reveal_their_labels():
    rows = {name: np.tile(values, 4) for name, values in make_rows(1500, effects=np.zeros(SHOP_COUNT)).items()}
    dataset, split = build_split_dataset(rows)
    assert compute_auc(encode_rows(dataset, split)[:, 0], dataset.y) < 0.53


def test_rows_of_weight_zero_have_no_effect():
    dataset, split = build_split_dataset(make_rows())
    weights = (np.arange(3600) % 2 * 2).astype(np.float32)
    actual = encode_rows(flip_labels(dataset, np.flatnonzero(weights == 0)), split, weights)
    assert actual.any() and np.array_equal(actual, encode_rows(dataset, split, weights))


def test_split_by_time_encodes_rows_from_earlier_labels():
    dataset, split = build_split_dataset(make_rows() | {"day": np.arange(3600)}, split_by="day")
    actual = encode_rows(flip_labels(dataset, split.validation), split)
    assert np.array_equal(actual[split.train], encode_rows(dataset, split)[split.train])


def test_split_by_time_does_not_reveal_a_levels_last_row():
    """Each machine has the same chance of failing on every day, so no input predicts the label."""
    rng = np.random.default_rng(0)
    lifetimes = rng.geometric(1 / 15, 400) + 4
    ages = np.concatenate([np.arange(lifetime) for lifetime in lifetimes])
    machines = np.repeat(np.arange(400), lifetimes)
    rows = pd.DataFrame({"machine": np.char.add("m", machines.astype(str)), "age": ages})
    rows = rows.assign(day=rng.integers(0, 300, 400)[machines] + ages, y=ages == lifetimes[machines] - 1)
    model = bernoullinet.train(rows, split_by="day", **SETTINGS)
    assert model.signature.inputs[0].level_features
    # Only the first 4 days, on which no machine fails, are distinguishable.
    assert model.report["test"]["auc"] < 0.7


def test_model_file_omits_rare_levels_and_rejects_short_tables(tmp_path):
    rows = make_rows()
    rows["shop"][:4] = ["secret shop"] * 4
    model, path = bernoullinet.train(rows, **SETTINGS | {"epochs": 1}), tmp_path / "model.safetensors"
    save_model(model, path)
    assert b"secret" not in path.read_bytes() and read_arrays(path)[1]["format_version"] == "3"
    assert load_model(path).signature == pickle.loads(pickle.dumps(model)).signature == model.signature
    shop, x = model.signature.inputs
    shop = shop.model_copy(update={"level_features": dict.fromkeys(shop.level_features, (0.0,))})
    save_model(replace(model, signature=model.signature.model_copy(update={"inputs": (shop, x)})), path)
    with pytest.raises(CorruptModelError, match="level_features"):
        load_model(path)


def test_onnx_and_explanations_agree_with_predict(model):
    rows = make_rows(50, seed=3)
    prediction = bernoullinet.predict(model, rows, explain=True)
    session = onnxruntime.InferenceSession(bernoullinet.to_onnx(model), providers=["CPUExecutionProvider"])
    (p_hat,) = session.run(None, {"features": bernoullinet.features(model, rows).astype(np.float32)})
    assert np.allclose(p_hat, prediction.probabilities, atol=1e-5)
    logits = [entry["base"] + entry["effects"]["shop"] + entry["effects"]["x"] for entry in prediction.explanations]
    assert np.allclose(1 / (1 + np.exp(-np.array(logits))), p_hat, atol=1e-4)


def test_empty_cell_is_a_level_if_training_had_any_and_otherwise_typical(model):
    low, empty, high = bernoullinet.predict(
        model, {"shop": [f"shop {EFFECTS.argmin()}", None, f"shop {EFFECTS.argmax()}"], "x": [0] * 3}
    ).probabilities
    assert low < 0.3 < empty < 0.7 < high
    rows = make_rows()
    rows["shop"][:200], rows["y"][:190] = [None] * 200, 1
    assert bernoullinet.predict(bernoullinet.train(rows, **SETTINGS), {"shop": [None], "x": [0]}).probabilities > 0.8


@pytest.mark.parametrize("rows", [make_rows(), make_rows(400, seed=2)], ids=["same rows", "few new rows"])
def test_continued_training_keeps_what_the_parent_learned(model, rows):
    child = bernoullinet.train(rows, label="y", epochs=5, continue_from=model)
    assert child.signature.feature_names == model.signature.feature_names
    assert measure_new_auc(child) > measure_new_auc(model) - 0.015


def test_retrained_version_is_compared_on_its_own_levels(model, tmp_path):
    store = bernoullinet.Store(tmp_path)
    store.publish("shops", model)
    store.publish("shops", bernoullinet.train(make_rows(seed=2), **SETTINGS))
    store.publish("shops", bernoullinet.train(make_rows(seed=3, effects=-EFFECTS), **SETTINGS))
    assert store.get_live_version("shops") == 2


def test_requested_identifier_is_learned_and_does_not_group_the_rows():
    rows = make_rows()
    rows["customer_id"] = rows.pop("shop")
    model = bernoullinet.train(rows, columns=["customer_id", "x"], **SETTINGS)
    assert model.report["test"]["auc"] > 0.8 and "grouped_by" not in model.report["data"]
    assert any("known identifiers" in warning for warning in model.report["warnings"])


def test_estimator_learns_the_levels():
    rows, new_rows = pd.DataFrame(make_rows()), pd.DataFrame(make_rows(seed=9))
    classifier = BernoulliClassifier(epochs=15, lr=0.02, random_state=0).fit(rows.drop(columns="y"), rows["y"])
    assert compute_auc(classifier.decision_function(new_rows.drop(columns="y")), new_rows["y"].to_numpy()) > 0.8


def test_mixed_model_learns_the_levels():
    rows = pd.DataFrame(make_births(1200, 0)[0]).assign(**make_rows(1200, effects=EFFECTS[:80]))
    model = bernoullinet.train(rows, recipe="natal", feature_groups=["signs"], columns=["shop", "x"], **SETTINGS)
    assert model.signature.inputs[0].level_features and model.report["test"]["auc"] > 0.75
    assert compute_auc(bernoullinet.predict(model, rows).probabilities, rows["y"].to_numpy()) > 0.8


@pytest.mark.long
def test_hazard_model_learns_the_levels():
    cohort = cohorts.simulate_cohort(1500, hazard_ratio=1)
    clinics = np.random.default_rng(0).integers(0, 40, len(cohort)) + 30 * (cohort["event_date"] != "")
    cohort = cohort.assign(clinic=[f"clinic {clinic}" for clinic in clinics])
    model = bernoullinet.train(cohort, columns=["clinic"], feature_groups=["transits"], evidence=False, epochs=15)
    (spec,) = model.signature.inputs
    log_odds = dict(zip(spec.categories, spec.level_features["log-odds"], strict=False))
    assert log_odds["clinic 0"] < 0 < log_odds["clinic 60"]
    survival = model.report["survival"]["test"]
    assert survival["model"]["concordance"] > survival["age_only"]["concordance"] + 0.05
