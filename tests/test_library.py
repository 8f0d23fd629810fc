import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bernoullinet
from bernoullinet import BernoulliNet, InvalidInput, Model
from bernoullinet.network.formulas import forward, sigmoid
from support.errors import raises_error
from support.models import (
    QUICK_SETTINGS,
    make_birth_records,
    make_julian_day_rows,
    make_numeric_rows,
    make_records,
    train_cached_model,
)


def test_package_imports_lazily_and_library_needs_no_web_stack():
    program = """
import sys, bernoullinet
assert "numpy" not in sys.modules
bernoullinet.load_model, bernoullinet.predict, bernoullinet.charts
assert not {"fastapi", "sklearn", "onnx", "pyarrow", "jplephem", "dbos"} & set(sys.modules)
sys.modules["sklearn"] = None
from bernoullinet import *
bernoullinet.BernoulliClassifier
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.strip().endswith("pip install scikit-learn"), result.stderr


def test_records_frames_and_files_give_identical_models_and_predictions(tmp_path):
    frame = pd.DataFrame(make_records(200)).round(3)
    frame["old"] = np.where(frame["age"] + frame["sun"] / 20 > 60, "yes", "no")
    frame.to_csv(path := tmp_path / "people.csv", index=False)
    sources = (path, frame, frame.to_dict("records"))
    models = [bernoullinet.train(data, label="old", angles=["sun"], **QUICK_SETTINGS) for data in sources]
    assert all(np.array_equal(model.theta, models[0].theta) for model in models)
    predictions = [bernoullinet.predict(models[0], data) for data in (*sources, frame[frame.columns[::-1]])]
    assert all(np.array_equal(prediction.probabilities, predictions[0].probabilities) for prediction in predictions)
    assert np.mean(predictions[0].labels == frame["old"]) > 0.9


def test_dropped_rows_are_reported():
    rows = make_records(3)
    rows[1]["age"] = None
    for data in (rows, pd.DataFrame(rows), pd.DataFrame(rows).convert_dtypes()):
        prediction = bernoullinet.predict(train_cached_model("records"), data, missing="drop")
        assert (prediction.rows.tolist(), prediction.dropped) == ([1, 3], {"empty cell": 1})
        (outlier,) = bernoullinet.predict(train_cached_model("records"), data).unusual
        assert (outlier["row"], outlier["column"], outlier["reason"]) == (2, "age", "empty_cell")


def test_a_frames_columns_are_matched_by_name():
    model, X = train_cached_model("numbers"), make_numeric_rows(5)
    frame = pd.DataFrame(X, columns=model.signature.feature_names).assign(note="text")
    assert np.array_equal(model.predict_probability(frame[frame.columns[::-1]]), model.predict_probability(X))
    assert np.array_equal(model.predict_probability(pd.DataFrame(X)), model.predict_probability(X))
    with raises_error("missing_column", "'x2'", column="x2"):
        model.predict_probability(frame.drop(columns="x2"))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("sign", [1, -1])
def test_non_finite_value_is_not_masked_by_relu(value, sign):
    model = Model.from_weights([np.full((16, 16), sign), np.ones((1, 16))], [np.zeros(16), [0]])
    with raises_error("missing_value" if np.isnan(value) else "out_of_range", "row 1, column 2", row=1):
        model.predict_probability([1, value, *[1] * 14])


def test_from_weights_applies_names_labels_and_scaling():
    net, X = BernoulliNet(3, [4, 2], seed=3, dtype="float64"), make_numeric_rows(9)[:, :3] * 360
    mean, scale = X.mean(axis=0), X.std(axis=0)
    W, b = [array.tolist() for array in net.W], [array.tolist() for array in net.b]
    model = Model.from_weights(W, b, feature_names="abc", labels=np.array(["no", "yes"]), mean=mean, scale=scale)
    expected = sigmoid(forward(net.W, net.b, ((X - mean) / scale).T)[0][0])
    prediction = bernoullinet.predict(model, X[:, ::-1], feature_names=["c", "b", "a"])
    assert prediction.probabilities == pytest.approx(expected, abs=1e-6)
    assert prediction.labels.tolist() == np.where(expected >= 0.5, "yes", "no").tolist()


@pytest.mark.parametrize(
    ("overrides", "code", "values"),
    [
        ({"W": [np.ones((3, 2)), np.ones((1, 2))]}, "wrong_shape", ["b[0]", "[3 x 1]"]),
        ({"W": [np.ones((2, 3)), np.ones((2, 1))]}, "wrong_shape", ["W[1]", "[1 x 2]", "[2, 1]"]),
        ({"W": [np.full((2, 3), np.nan), np.ones((1, 2))]}, "invalid_value", ["W[0]", "nan"]),
        ({"b": [np.zeros(2)]}, "wrong_shape", ["W and b", "2 and 1"]),
        ({"feature_names": ["a", "b", "a"]}, "duplicate_column", ["feature_names", "'a'", 2]),
        ({"labels": ["yes", "yes"]}, "invalid_label", ["labels", "'yes'"]),
        ({"scale": [1, 0, 1]}, "invalid_value", ["scale", "found 0"]),
        ({"mean": [1, 2]}, "invalid_value", ["mean", "1 or 3", "[1.0, 2.0]"]),
    ],
)
def test_invalid_weights_are_rejected(overrides, code, values):
    with raises_error(code, *values):
        Model.from_weights(**{"W": [np.ones((2, 3)), np.ones((1, 2))], "b": [np.zeros(2), np.zeros(1)]} | overrides)


def test_train_rejects_invalid_arguments():
    X, y = make_numeric_rows(40), np.arange(40) % 2
    for arguments, settings, code, values in (
        ((X, y), {"epoch": 3}, "unknown_field", ["epoch"]),
        ((X.T, y), {}, "wrong_shape", ["8 rows", "40 labels"]),
        ((X, y[None]), {}, "wrong_shape", ["labels", "[1, 40]"]),
        ((X, y), {"class_weight": {2: 5}}, "invalid_label", ["class_weight", "0 or 1", 2]),
        ((X, y), {"continue_from": 1}, "wrong_type", ["continue_from", "Model"]),
    ):
        with raises_error(code, *values):
            bernoullinet.train(*arguments, **settings)


def test_continued_training_never_tests_on_ancestor_training_rows():
    X = np.vstack([make_numeric_rows(400), make_numeric_rows(300, 1)])
    y, model = X[:, 0] + X[:, 3] > 1, train_cached_model("numbers")
    unseen_counts = [len(X) - len(model.row_hashes.keys)]
    for seed in (1, 2):
        order = np.random.default_rng(seed).permutation(len(X))
        model = bernoullinet.train(X[order], y[order], continue_from=model, epochs=2, seed=seed)
        unseen_counts.append(len(X) - len(np.unique(model.row_hashes.keys)))
        assert model.report["rows"]["test"] == unseen_counts[-1] <= unseen_counts[-2]


def test_births_model_accepts_births_or_their_features():
    model, rows = train_cached_model("births"), make_birth_records(6, 1)
    by_birth, by_features = (bernoullinet.predict(model, data) for data in (rows, bernoullinet.features(model, rows)))
    assert np.array_equal(by_birth.probabilities, by_features.probabilities)
    assert by_birth.rows.tolist() == by_features.rows.tolist() == [1, 2, 3, 4, 5, 6]
    assert bernoullinet.predict(model, rows[2]).probabilities == pytest.approx(by_birth.probabilities[2:3], abs=1e-6)


@pytest.mark.parametrize("input_type", ["days", "records", "births"])
def test_parent_rows_are_recognized_in_any_order_for_each_input_type(input_type):
    rows = {"days": make_julian_day_rows, "records": make_records, "births": make_birth_records}[input_type](200)
    settings = {"days": {"missing": "fill"}, "records": {"angles": ["sun"]}, "births": {"feature_groups": ["signs"]}}
    if input_type == "days":
        rows[::3, 1] = np.nan
    y = np.arange(200) % 2
    parent = bernoullinet.train(rows, y, **QUICK_SETTINGS | settings[input_type] | {"test_fraction": 0})
    child_settings = {"missing": "fill"} if input_type == "days" else {}
    child = bernoullinet.train(rows[::-1], y[::-1], continue_from=parent, epochs=1, seed=5, **child_settings)
    assert child.report["test"] is None and child.signature == parent.signature


def test_named_values_are_matched_by_name_in_every_container():
    model, X = train_cached_model("numbers"), make_numeric_rows(3)
    frame = pd.DataFrame(X, columns=model.signature.feature_names).iloc[:, ::-1]
    expected = model.predict_probability(X)
    rows = [row for _, row in frame.iterrows()]
    for data in (rows, list(frame.itertuples()), frame.to_records(), frame.to_dict("list")):
        assert bernoullinet.predict(model, data).probabilities == pytest.approx(expected, abs=1e-6)
    assert bernoullinet.predict(model, rows[1]).probabilities == pytest.approx(expected[1:2], abs=1e-6)
    assert model.predict_probability(rows[1]) == pytest.approx(expected[1:2], abs=1e-6)
    for data in ([], object(), {"x1": [1, 2], "x2": [1]}):
        with pytest.raises(InvalidInput):
            bernoullinet.predict(model, data)


def test_identifiers_and_label_copies_are_excluded_from_a_frame():
    x = np.random.default_rng(0).random(100)
    frame = pd.DataFrame({"id": range(100), "x": x, "copy": (x > 0.5) * 2.0, "y": (x > 0.5).astype(int)})
    signature = bernoullinet.train(frame, label="y", **QUICK_SETTINGS).signature
    assert signature.feature_names == ("x",) and list(map(type, signature.labels)) == [int, int]
    labels = frame["y"].astype("Int64").mask(x < 0.1)
    report = bernoullinet.train(frame[["id", "x"]], labels, missing="drop", **QUICK_SETTINGS).report
    assert report["data"]["dropped"] == {"no label": (x < 0.1).sum()}
    assert sum("identifier" in warning for warning in report["warnings"]) == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"town": "category", "price": "category"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: pa.table(frame),
        lambda frame: pa.table(frame).set_column(1, "town", pa.array(frame["town"]).cast(pa.string_view())),
        lambda frame: pa.table(frame.astype({"town": "category"})),
    ],
)
def test_every_frame_type_parses_like_its_records(convert, monkeypatch):
    monkeypatch.setattr("bernoullinet.tables.memory.BATCH_CELLS", 300)
    rows = [
        {
            "x": k * k / 7 if k % 9 else None,
            "town": ["Gent", "Lyon", None][k % 3],
            "price": f"${k % 11}.50",
            "member": k % 4 == 0,
            "day": datetime(2020, 1, 1 + k % 28),
            "y": [0, 1, 1, 0, 1, 0, None][k % 7],
        }
        for k in range(100)
    ]
    frame = convert(pd.DataFrame(rows))
    expected, actual = (bernoullinet.train(data, label="y", missing="fill", **QUICK_SETTINGS) for data in (rows, frame))
    assert actual.signature == expected.signature and actual.signature.input_names == (
        "x",
        "town",
        "price",
        "member",
        "day",
    )
    np.testing.assert_array_equal(actual.theta, expected.theta)
    np.testing.assert_array_equal(bernoullinet.features(actual, frame), bernoullinet.features(actual, rows))


@pytest.mark.parametrize("convert", [pd.DataFrame.to_numpy, lambda frame: list(frame.itertuples(index=False))])
def test_values_extracted_from_a_frame_encode_like_the_frame(convert):
    frame = pd.DataFrame({"x": [k * k % 17 if k % 9 else None for k in range(60)], "member": [True, False] * 30})
    model = bernoullinet.train(frame, [0, 1, 1] * 20, missing="fill", **QUICK_SETTINGS)
    cells = convert(frame.convert_dtypes())  # with pandas' NA and NumPy's True
    np.testing.assert_array_equal(bernoullinet.features(model, cells), bernoullinet.features(model, frame))


@pytest.mark.parametrize(
    ("cell", "arrow_type", "convert"),
    [
        (b"a", pa.binary_view(), pa.table),
        (["a", "b"], pa.large_list(pa.string_view()), pa.table),
        (["a", "b"], pa.list_(pa.string_view(), 2), pa.table),
        ({"tags": ["a"]}, pa.struct({"tags": pa.list_(pa.string_view())}), pa.table),
        ([1, 2], None, pa.Table.to_pandas),
        ([1, 2], None, lambda table: table.to_pandas(types_mapper=pd.ArrowDtype)),
    ],
)
def test_list_or_binary_column_is_excluded_from_training(cell, arrow_type, convert):
    columns = {"x": np.arange(60) ** 2 / 7, "extra": pa.array([cell] * 60, arrow_type), "y": [0, 1, None] * 20}
    model = bernoullinet.train(convert(pa.table(columns)), label="y", missing="drop", **QUICK_SETTINGS)
    assert model.signature.input_names == ("x",) and model.report["data"]["rows"] == 40
