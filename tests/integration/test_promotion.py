"""Automatic promotion of new versions, and the caveats returned with predictions."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

import bernoullinet
from bernoullinet.inference.row_hashes import TrainingRowHashes
from bernoullinet.stats.metrics import compute_auc
from bernoullinet.store.paired_scores import score_holdout_sample
from bernoullinet.store.promotion import decide_promotion
from support.births import add_events, make_births
from support.errors import assert_names, raises_error
from support.promotion import SCENARIOS, make_rows, simulate_promotions, train_without_input

SMALL_SETTINGS = {"label": "y", "hidden_dims": [6], "epochs": 15, "lr": 0.02}
N = 400


def make_columns(seed=0, towns=("Lyon", "Gent", "Köln")):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=N)
    return {"x": x, "flag": rng.integers(0, 2, N), "town": rng.choice(towns, N), "y": (x + rng.normal(size=N) > 0) * 1}


def find_promotion_blocker(new, live):
    decision = decide_promotion(new, live)
    return None if decision.activate else decision.reason


def save_and_load(model, directory):
    """Return `model` as an upload has it: without test rows or row hashes."""
    bernoullinet.save_model(model, directory / "model.safetensors")
    return bernoullinet.load_model(directory / "model.safetensors")


def test_changed_ranges_and_categories_do_not_block_promotion(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    rows = make_columns(1, ("lyon", "Gent", "Oslo", "Bern"))
    interface.train(rows | {"x": 1.5 * rows["x"]}, **SMALL_SETTINGS)
    assert interface.live_version == 2


def test_incompatible_inputs_block_promotion():
    nullable_columns = make_columns() | {"flag": np.where(np.arange(N) % 9, make_columns()["flag"], np.nan)}
    live = bernoullinet.train(nullable_columns, **SMALL_SETTINGS)
    strict = bernoullinet.train(make_columns(), **SMALL_SETTINGS, missing="refuse")
    assert_names(find_promotion_blocker(strict, live), "empty", "'flag'")
    assert find_promotion_blocker(bernoullinet.train(make_columns(), **SMALL_SETTINGS), live) is None
    assert find_promotion_blocker(bernoullinet.train(make_columns(), **SMALL_SETTINGS, missing="fill"), live) is None
    recoded = bernoullinet.train(make_columns(0, ("LYS", "GNE", "CGN")), **SMALL_SETTINGS, missing="fill")
    assert_names(find_promotion_blocker(recoded, live), "3 of the 3", "'town'")


def test_label_leakage_blocks_promotion(interface):
    rows, settings = make_columns(), SMALL_SETTINGS | {"columns": ["x", "flag"]}
    interface.train(rows, **settings)
    leaky = interface.train(rows | {"flag": 1 - rows["y"]}, **settings)
    assert (leaky.report["test"]["auc"], interface.live_version) == (1, 1)
    assert (
        find_promotion_blocker(replace(interface.store.load(interface.name, 1), created=leaky.created), leaky) is None
    )


def test_noise_model_does_not_replace_model_from_weights(interface):
    interface.store.publish(interface.name, bernoullinet.Model.from_weights([[[2.0]]], [[0.0]], feature_names=["x"]))
    rows = make_columns()
    interface.train({"x": rows["x"], "y": rows["flag"]}, **SMALL_SETTINGS)
    assert interface.live_version == 1
    interface.train({"x": rows["x"], "y": rows["y"]}, **SMALL_SETTINGS)
    assert interface.live_version == 3


def test_activate_false_prevents_promotion(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    interface.train(make_columns(), **SMALL_SETTINGS, activate=False)
    assert interface.live_version == 1


def test_continued_training_rejects_different_hidden_dims(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    with interface.raises_error("incompatible_model", "hidden_dims", "[6]", field="hidden_dims"):
        interface.train(make_columns(1), label="y", hidden_dims=[9], continue_from=1)
    assert interface.train(make_columns(1), **SMALL_SETTINGS, continue_from=1).dims[1:] == (6, 1)


def test_class_weight_adds_prediction_caveat(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    assert interface.predict(make_columns()).caveat is None
    interface.train(make_columns(), **SMALL_SETTINGS, class_weight="balanced")
    assert "class_weight" in interface.predict(make_columns()).caveat


def test_event_model_returns_its_caveat(interface):
    records = add_events(*make_births(200, years=20), np.random.default_rng(0))
    events = {name: [record[name] for record in records] for name in records[0]}
    model = interface.train(events, epochs=1, hidden_dims=[2])
    assert interface.predict(events).caveat == model.report["evidence"]["caveat"]


def test_flipped_labels_block_promotion(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    rows = make_columns(1)
    flipped = interface.train(rows | {"y": 1 - rows["y"]}, **SMALL_SETTINGS)
    assert flipped.report["beats_base_rate"] and interface.live_version == 1


def test_flipped_upload_is_held_back_and_sound_upload_is_not(tmp_path):
    live, rows = bernoullinet.train(make_columns(), **SMALL_SETTINGS), make_columns(1, ("Gent", "Lyon", "Oslo"))
    assert find_promotion_blocker(save_and_load(bernoullinet.train(rows, **SMALL_SETTINGS), tmp_path), live) is None
    flipped = bernoullinet.train(rows | {"y": 1 - rows["y"]}, **SMALL_SETTINGS)
    assert_names(find_promotion_blocker(save_and_load(flipped, tmp_path), live), "opposite")


def test_opposite_ranking_to_a_noise_model_does_not_block_promotion():
    rows, settings = make_columns(), SMALL_SETTINGS | {"columns": ["x"]}
    noise = bernoullinet.train(rows | {"y": rows["flag"]}, **settings)
    assert not noise.report["beats_base_rate"]
    for y in (rows["y"], 1 - rows["y"]):
        assert find_promotion_blocker(bernoullinet.train(rows | {"y": y}, **settings), noise) is None


def test_older_upload_is_held_back(tmp_path):
    store, model = bernoullinet.Store(tmp_path / "models"), bernoullinet.train(make_columns(), **SMALL_SETTINGS)
    store.publish("m", model)
    publication = store.publish("m", save_and_load(replace(model, created="2020-01-01T00:00:00Z"), tmp_path))
    assert not publication.activated
    assert_names(publication.reason, "2020-01-01T00:00:00Z", model.created)


def test_another_label_column_blocks_promotion(interface):
    rows, settings = make_columns(), SMALL_SETTINGS | {"columns": ["x", "flag"]}
    interface.train(rows, **settings)
    interface.train(rows | {"z": rows["y"]}, **settings | {"label": "z"})
    assert interface.live_version == 1
    interface.train({name.upper() if name == "y" else name: values for name, values in rows.items()}, **settings)
    assert interface.live_version == 3


def test_evaluate_rejects_comparison_of_different_label_columns():
    rows, settings = make_columns(), SMALL_SETTINGS | {"columns": ["x"]}
    model, other = (bernoullinet.train(rows, **settings | {"label": label}) for label in ("y", "flag"))
    with raises_error("incompatible_model", "'y'", "'flag'", field="against"):
        bernoullinet.evaluate(model, rows, against=other)


@pytest.mark.parametrize(
    ("name", "live_value", "new_value", "is_blocked"),
    [
        ("zone", None, "LMT", True),
        ("calendar", None, "julian", True),
        ("calendar", None, "gregorian", False),
        ("date_order", "day_first", "month_first", True),
        ("date_order", None, "month_first", True),
        ("decimal", ".", ",", True),
        ("decimal", None, ".", False),
    ],
)
def test_reading_option_that_changes_a_request_blocks_promotion(name, live_value, new_value, is_blocked):
    births = [
        {"date": f"{1950 + k}-03-14", "time": f"{k % 24:02}:17", "latitude": 48, "longitude": 2} for k in range(40)
    ]
    settings = {"epochs": 1, "hidden_dims": [2], "population": False, "evidence": False, "test_fraction": 0}
    live, new = (bernoullinet.train(births, [0, 1] * 20, **settings, **{name: v}) for v in (live_value, new_value))
    reason = find_promotion_blocker(new, live)
    assert (reason is not None) == is_blocked
    if is_blocked:
        assert_names(reason, name, new_value)


def test_another_inferred_decimal_mark_blocks_promotion(tmp_path):
    rows, path = make_columns(), tmp_path / "rows.csv"

    def train_with_marks(*marks):
        cells = [[f"{x:.2f}".replace(".", mark) for x in rows["x"] * k] for k, mark in enumerate(marks, 1)]
        path.write_text("\n".join(["a;b;y", *(f"{a};{b};{y}" for a, b, y in zip(*cells, rows["y"], strict=True))]))
        return bernoullinet.train(path, **SMALL_SETTINGS, population=False)

    for live_marks, new_marks in (("..", ",,"), (".,", ",.")):
        live = train_with_marks(*live_marks)
        assert find_promotion_blocker(train_with_marks(*live_marks), live) is None
        assert_names(find_promotion_blocker(train_with_marks(*new_marks), live), "decimal")


def test_poor_continued_training_is_held_back(interface):
    X, y = make_rows(np.random.default_rng(0), 2400)
    rows = {f"x{k}": X[:, k] for k in range(5)} | {"y": y}
    settings = {"label": "y", "hidden_dims": [6], "population": False}
    live = interface.train({name: values[:1200] for name, values in rows.items()}, **settings)
    new_rows = {name: values[1200:] for name, values in rows.items()}
    poor = interface.train(new_rows, **settings, continue_from=1, early_stopping=False, epochs=5, lr=0.2, batch_size=16)
    assert (
        poor.report["beats_base_rate"]
        and poor.report["test"]["auc_interval"][1] > live.report["test"]["auc_interval"][0]
    )
    assert interface.live_version == 1


@pytest.mark.parametrize("interface", ["cli", "http"], indirect=True)
def test_continue_from_live_uses_the_live_version(interface):
    interface.train(make_columns(), **SMALL_SETTINGS)
    interface.train(make_columns(), **SMALL_SETTINGS | {"hidden_dims": [3]}, activate=False)
    child = interface.train(make_columns(1), label="y", epochs=2, continue_from="live")
    assert (child.settings["continue_from"], child.dims[1:]) == (1, (6, 1))


def test_job_reports_both_figures_and_retries_idempotently_after_the_live_version_changes(server):
    requests = [
        {"model": "retried-live", "features": X.tolist(), "labels": y.tolist(), "population": False}
        for X, y in (make_rows(np.random.default_rng(seed), 600) for seed in range(2))
    ]
    server.train(**requests[0])
    arguments = {"json": requests[1] | {"continue_from": "live"}, "headers": {"Idempotency-Key": "retried-live"}}
    job = server.wait(server.post("/train", **arguments).json()["id"])
    assert job["activated"] and len(re.findall(r"\d\.\d{3}", job["activation"])) == 4
    assert_names(job["activation"], f"{job['report']['test']['auc']:.3f}")
    assert server.post("/train", **arguments).json()["id"] == job["id"]


def test_default_model_is_compared_by_its_held_out_predictions_on_rows_that_it_learned(tmp_path):
    X, y = make_rows(np.random.default_rng(0), 1500)
    store, settings = bernoullinet.Store(tmp_path), {"hidden_dims": [8], "epochs": 30}
    live = bernoullinet.train(X, y, **settings)
    store.publish("m", live)
    worse = store.publish("m", train_without_input(X, y, **settings))
    assert not worse.activated
    assert_names(worse.reason, "300 rows", f"{live.report['test']['auc']:.3f}")
    assert store.publish("m", bernoullinet.train(X[::-1], y[::-1], **settings)).activated


def test_learned_rows_are_recognized_after_the_origin_and_categories_change():
    rows, settings = make_columns(), SMALL_SETTINGS | {"population": False}
    live = bernoullinet.train(
        rows, **settings | {"test_fraction": 0, "validation_fraction": 0, "early_stopping": False}
    )
    added = make_columns(1, ("Oslo", "Gent"))
    combined = {name: np.concatenate([added[name], rows[name]]) for name in rows}
    new = bernoullinet.train(combined, **settings)
    assert new.signature.feature_names != live.signature.feature_names
    logits = score_holdout_sample(new, live, new.holdout)
    x = new.holdout.values[:, 0] + new.holdout.origin[0]
    indices = np.abs(x[:, None] - combined["x"]).argmin(axis=1)
    np.testing.assert_array_equal(np.isnan(logits.live_held_out), indices >= N)
    expected = bernoullinet.predict(live, combined).probabilities[indices]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits.live)), expected, atol=1e-5)


@pytest.mark.parametrize("has_exact_hashes", [False, True])
def test_overfitted_live_version_without_held_out_predictions_does_not_block_promotion(has_exact_hashes):
    X, y = make_rows(np.random.default_rng(0), 1000)
    live = bernoullinet.train(X, y, hidden_dims=[64], early_stopping=False, epochs=300, lr=0.01, l1=0, l2=0)
    hashes = TrainingRowHashes(live.row_hashes.keys, live.row_hashes.origin) if has_exact_hashes else None
    new = bernoullinet.train(X, y, population=False, seed=1)
    assert decide_promotion(new, live).activate
    logits = score_holdout_sample(new, live, new.holdout)
    assert compute_auc(logits.live, new.holdout.y) > new.report["test"]["auc"] + 0.05
    assert decide_promotion(new, replace(live, row_hashes=hashes)).activate


def test_live_version_without_row_hashes_blocks_a_worse_version():
    X, y = make_rows(np.random.default_rng(0))
    live = replace(bernoullinet.train(X, y, population=False), row_hashes=None)
    assert_names(find_promotion_blocker(train_without_input(X, y, population=False), live), "paired")


def test_pickled_model_has_no_test_rows():
    model = bernoullinet.train(make_columns(), **SMALL_SETTINGS)
    assert model.holdout is not None and pickle.loads(pickle.dumps(model)).holdout is None


@pytest.mark.long
def test_simulated_retrainings():
    runs = [simulate_promotions(seed) for seed in range(10)]
    for scenario, expected in SCENARIOS.items():
        assert sum(run[scenario][0] == expected for run in runs) >= 9, scenario


@pytest.mark.parametrize(
    ("level_count", "prefix", "expected"),
    [(level_count, prefix, prefix == "shop") for level_count in (200, 600, 750) for prefix in ("shop", "store")],
)
def test_sparse_levels_block_promotion_only_if_renamed(level_count, prefix, expected):
    def train_on_shops(seed, prefix):
        rng = np.random.default_rng(seed)
        X, y = make_rows(rng, 2000)
        rows = {"x": X[:, 0], "shop": [f"{prefix}-{code}" for code in rng.integers(level_count, size=len(y))], "y": y}
        return bernoullinet.train(rows, columns=["x", "shop"], **SMALL_SETTINGS)

    live = train_on_shops(0, "shop")
    assert live.signature.inputs[1].level_features
    decision = decide_promotion(train_on_shops(1, prefix), live)
    assert (decision.activate, "rare categories" not in decision.reason) == (expected, expected)
