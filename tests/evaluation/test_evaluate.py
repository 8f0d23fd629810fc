import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import bernoullinet
from bernoullinet import Model, Store
from bernoullinet.cli import main
from bernoullinet.evaluation.evaluate import UNKNOWN_OVERLAP_WARNING
from support.errors import assert_names, assert_problem, raises_error
from support.models import make_birth_records, train_cached_model


def make_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"debt": rng.normal(size=row_count).round(5), "town": rng.choice(["Lyon", "Gent", "Köln"], row_count)}
    )
    frame["age"] = np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(20, 80, row_count))
    z = 2 * frame["debt"] + (frame["town"] == "Gent") - 1
    return frame.assign(bad=np.where(z + rng.logistic(size=row_count) > 0, "yes", "no"))


@pytest.fixture(scope="module")
def model():
    return bernoullinet.train(make_loans(600, 0), label="bad", threshold=0.3)


def test_metrics_match_scikit_learn(model):
    new_rows = make_loans(3000, 1)
    result, prediction = bernoullinet.evaluate(model, new_rows), bernoullinet.predict(model, new_rows)
    y, p_hat = new_rows["bad"] == "yes", prediction.probabilities.astype(float)
    expected = {
        "auc": metrics.roc_auc_score(y, p_hat),
        "average_precision": metrics.average_precision_score(y, p_hat),
        "log_loss": metrics.log_loss(y, p_hat),
        "brier": metrics.brier_score_loss(y, p_hat),
        "accuracy": metrics.accuracy_score(new_rows["bad"], prediction.labels),
    }
    assert {name: result["test"][name] for name in expected} == pytest.approx(expected, abs=1e-9)
    positive_rate = model.report["base_rate"]["probability"]
    assert result["base_rate"]["log_loss"] == pytest.approx(metrics.log_loss(y, np.full(len(y), positive_rate)))
    for row in result["thresholds"]:
        assert row["recall"] == pytest.approx(metrics.recall_score(y, p_hat >= row["threshold"]))
        assert row["precision"] == pytest.approx(metrics.precision_score(y, p_hat >= row["threshold"]))
    assert (result["rows_trained_on"], result["warnings"], result["replication"]) == (0, [], None)
    assert bernoullinet.evaluate(model, new_rows.drop(columns="bad"), new_rows["bad"].str.upper()) == result


def test_training_overlap_is_counted_or_reported_as_unknown(model, tmp_path):
    overlapping_rows = pd.concat([make_loans(600, 0)[:70], make_loans(200, 1)])
    result = bernoullinet.evaluate(model, overlapping_rows)
    assert (result["rows_trained_on"], "70 of 270" in result["warnings"][0]) == (70, True)
    bernoullinet.save_model(model, tmp_path / "m")
    result = bernoullinet.evaluate(bernoullinet.load_model(tmp_path / "m"), overlapping_rows)
    assert (result["rows_trained_on"], result["warnings"][0]) == (None, UNKNOWN_OVERLAP_WARNING)


def test_invalid_rows_are_rejected_or_dropped_with_their_labels(model):
    new_rows = make_loans(200, 1)
    invalid_rows = new_rows.astype(object)
    invalid_rows.loc[3, "bad"], invalid_rows.loc[8, "debt"] = None, "TBD"
    with raises_error("missing_value", "2 of 200", row=4):
        bernoullinet.evaluate(model, invalid_rows)
    expected = bernoullinet.evaluate(model, new_rows.drop([3, 8]))["test"]
    for arguments in ([invalid_rows], [invalid_rows.drop(columns="bad"), invalid_rows["bad"]]):
        result = bernoullinet.evaluate(model, *arguments, missing="drop")
        assert (result["test"], result["rows_read"], result["dropped"]["no label"]) == (expected, 200, 1)


@pytest.mark.parametrize(
    ("labels", "code", "values"),
    [
        ([0, 1] * 10, "invalid_label", ["'no'", "'yes'", "0 in 10 rows"]),
        (["yes", "no", "maybe", "no"] * 5, "invalid_label", ["'maybe' in 5 rows"]),
        (["yes"] * 20, "single_class", ["'yes'"]),
        (["yes", "no"], "wrong_shape", ["20 rows", "2 labels"]),
        (None, "missing_column", ["`label`", "`labels`"]),
    ],
)
def test_invalid_labels_are_rejected(model, labels, code, values):
    with raises_error(code, *values):
        bernoullinet.evaluate(model, make_loans(20, 1).drop(columns="bad"), labels)


def make_linear_model(*weights):
    return Model.from_weights([np.array([weights])], [np.zeros(1)])


def test_input_column_is_rejected_as_label(model, tmp_path):
    new_rows = make_loans(20, 1)
    with raises_error("conflicting_settings", "'town'", field="label"):
        bernoullinet.evaluate(model, new_rows.assign(town=new_rows["bad"]), label="town")
    (tmp_path / "label-first.csv").write_text("1,0.5,0\n0,0.7,1\n" * 5)
    with raises_error("conflicting_settings", "'x1'", field="label"):
        bernoullinet.evaluate(make_linear_model(1, 1), tmp_path / "label-first.csv", label="x1")


@pytest.mark.parametrize("model_labels", [(0, 1), (False, True), (1, 0)])
def test_boolean_and_integer_labels_are_equivalent(model_labels):
    model = Model.from_weights([[[1]]], [[0]], labels=model_labels)
    for labels in ([0, 1], [False, True]):
        assert bernoullinet.evaluate(model, [[-1], [1]], labels)["test"]["auc"] == model_labels[1]


def test_log_loss_is_not_clipped():
    assert bernoullinet.evaluate(make_linear_model(300), [[1], [-1]], [0, 1])["test"]["log_loss"] == pytest.approx(300)


@pytest.mark.parametrize(("settings", "group_count"), [({"group": "id"}, 4), ({"group": "id"}, 40), ({}, 40)])
def test_paired_interval_matches_t_test_over_groups(settings, group_count):
    """Each group has five rows. The group column is set in `group`, or was detected in training."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x1": rng.normal(size=group_count), "id": range(group_count), "label": np.arange(group_count) % 2}
    )
    report = {} if settings else {"data": {"grouped_by": ["id"]}}
    model = replace(make_linear_model(1), settings=settings, report=report)
    result = bernoullinet.evaluate(model, pd.concat([frame] * 5), against=make_linear_model(2))["comparison"]
    margins = frame["x1"] * (1 - 2 * frame["label"])
    expected = stats.ttest_rel(np.logaddexp(0, margins), np.logaddexp(0, 2 * margins)).confidence_interval()
    assert result["log_loss"]["interval"] == pytest.approx(expected, abs=1e-3)


def test_rows_of_a_single_group_are_treated_as_independent():
    frame = pd.DataFrame({"x1": np.linspace(-1, 1, 30), "site": "Gent", "label": np.arange(30) % 2})
    grouped = replace(make_linear_model(1), settings={"group": "site"})
    assert bernoullinet.evaluate(grouped, frame, against=make_linear_model(2)) == bernoullinet.evaluate(
        make_linear_model(1), frame, against=make_linear_model(2)
    )


def test_paired_intervals_have_nominal_coverage_under_the_null():
    """Each model uses one of two equally predictive features, so the true difference is 0."""
    rng, miss_counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        X = rng.normal(size=(300, 2))
        y = (X.sum(axis=1) + rng.logistic(size=300) > 0).astype(int)
        result = bernoullinet.evaluate(make_linear_model(1, 0), X, y, against=make_linear_model(0, 1))["comparison"]
        miss_counts += [result["better"] is not None, np.prod(result["auc"]["interval"]) > 0]
    assert 3 <= miss_counts.min() <= miss_counts.max() <= 18
    result = bernoullinet.evaluate(make_linear_model(1, 0), X, y, against=make_linear_model(1, 1))["comparison"]
    assert result["better"] == "against"
    assert result["auc"]["difference"] == pytest.approx(metrics.roc_auc_score(y, X[:, 0]) - result["test"]["auc"])


@pytest.mark.parametrize(("cause", "verdict"), [("era", "not_detected"), ("mars", "detected")])
def test_births_model_replicates_only_for_a_chart_effect(cause, verdict):
    births, rng = make_birth_records(3000), np.random.default_rng(0)
    recipe = bernoullinet.charts.Recipe(name="natal", groups=["sectors"])
    mars_index = bernoullinet.charts.feature_names(recipe).index("mars_sector_1")
    rising = bernoullinet.charts.features(recipe, bernoullinet.charts.read_records(births))[:, mars_index]
    z = 3 * rising - 1 if cause == "mars" else np.array([int(birth["utc"][:4]) - 1966 for birth in births]) / 5
    y = z + rng.logistic(size=3000) > 0
    settings = {"hidden_dims": [], "population": False, "evidence": False}
    model = bernoullinet.train(births[:1500], y[:1500], feature_groups=["longitudes", "sectors"], **settings)
    result = bernoullinet.evaluate(model, births[1500:], y[1500:])
    assert (result["beats_base_rate"], result["replication"]["verdict"]) == (True, verdict)
    training_result = bernoullinet.evaluate(model, births[:1500], y[:1500])
    assert training_result["rows_trained_on"] == 1500 - model.report["rows"]["test"]


def test_precomputed_features_replicate_against_births_and_covariates():
    """`f0` is only a proxy for `sex`, which the baseline adjusts for if the rows have that column."""
    rng = np.random.default_rng(0)
    sex = rng.integers(0, 2, 1600)
    frame = pd.DataFrame(make_birth_records(1600)).assign(**{f"f{k}": rng.normal(size=1600) for k in range(7)})
    frame = frame.assign(f0=frame["f0"] + 2 * sex, sex=np.where(sex, "f", "m"))
    frame["label"] = 2 * sex - 1 + rng.logistic(size=1600) > 0
    model = bernoullinet.train(frame[:600], covariates=["sex"], hidden_dims=[], population=False, lr=0.05)
    new_rows = frame[600:].copy()
    new_rows.loc[700, "latitude"] = 200

    result = bernoullinet.evaluate(model, new_rows)
    assert (result["test"]["rows"], result["replication"]["verdict"]) == (1000, "not_detected")
    assert_names(result["warnings"][0], "1 row", "birth", "replication")
    result = bernoullinet.evaluate(model, new_rows.drop(columns="sex"))
    assert (result["replication"]["verdict"], "'sex'" in result["warnings"][1]) == ("detected", True)
    result = bernoullinet.evaluate(model, new_rows.drop(columns="utc"))
    assert result["replication"] is None
    assert_names(result["warnings"][0], "replication", "births")


def test_chart_features_are_evaluated_without_replication():
    model, births, y = train_cached_model("births"), make_birth_records(60, 1), np.arange(60) % 2
    rows = bernoullinet.features(model, births).tolist()
    result = bernoullinet.evaluate(model, rows, y)
    assert result["test"]["log_loss"] == pytest.approx(bernoullinet.evaluate(model, births, y)["test"]["log_loss"])
    assert (result["rows_trained_on"], result["replication"]) == (None, None)
    assert_names(result["warnings"][0], "replication", "births", "features")
    rows[3][0] = None
    assert bernoullinet.predict(model, rows, missing="drop").dropped == {"empty cell": 1}


def test_event_model_with_a_label_column_requires_it():
    events = [birth | {"event_date": f"{1990 + k % 25}-05-1{k % 9}"} for k, birth in enumerate(make_birth_records(200))]
    rows = [event | {"married": k % 2} for k, event in enumerate(events)]
    model = bernoullinet.train(rows, label="married", hidden_dims=[], population=False, epochs=1, evidence=False)
    with raises_error("missing_column", field="label"):
        bernoullinet.evaluate(model, events)


def test_http_and_cli_evaluations_match_the_library(model, server, tmp_path, capsys):
    store, new_rows = Store(server.directory), make_loans(300, 1)
    other = bernoullinet.train(make_loans(600, 0), label="bad", columns=["age"], population=False, epochs=2)
    store.publish("loans", model)
    store.publish("loans", other)
    new_rows.to_csv(tmp_path / "new.csv", index=False)
    expected = {"model": "loans", "version": 1, **bernoullinet.evaluate(model, new_rows, against=other)}
    expected["comparison"]["version"] = 2
    assert expected["comparison"]["better"] == "model"

    fields = {"model": "loans", "against": 2}
    rows = json.loads(new_rows.drop(columns="bad").to_json(orient="records"))
    assert (
        server.post("/evaluate", json=fields | {"features": rows, "labels": list(new_rows["bad"])}).json() == expected
    )
    assert server.post("/evaluate", data=fields, files={"file": (tmp_path / "new.csv").read_bytes()}).json() == expected
    assert_problem(server.post("/evaluate", json=fields | {"features": []}), 422, "no_rows")
    flags = ["--model", "loans", "--against", "2", "--models", str(server.directory)]
    arguments = ["evaluate", str(tmp_path / "new.csv"), *flags]
    assert not main([*arguments, "--json"])
    assert json.loads(capsys.readouterr().out) == expected
    assert not main(arguments)
    assert "Against version 2: The model is better" in capsys.readouterr().out
