import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.births.user_files import read_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.dataset import center_blocks
from bernoullinet.datasets.leakage import check_leakage, screen_leakage
from bernoullinet.encoding.encoder import Encoder
from bernoullinet.encoding.inputs import InputSelection
from bernoullinet.inference.model import Model, Scaling
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.formats import delimited
from bernoullinet.tables.memory import wrap_matrix, wrap_rows
from support.errors import assert_names, raises_error
from support.tables import SERIALIZERS, as_csv

N = 60
_rng = np.random.default_rng(0)
X = _rng.normal(size=N).round(4).tolist()
Y = _rng.integers(0, 2, N).tolist()
COLOURS = _rng.choice(["red", "green", "blue"], N).tolist()


def build_table(columns, serialize=as_csv):
    return read_table(io.BytesIO(serialize(list(columns), list(zip(*columns.values(), strict=True)))))


def build_file_dataset(columns, serialize=as_csv, /, **settings):
    return build_dataset(build_table(columns, serialize), TrainSettings(**{"label": "y"} | settings))


def build_json_dataset(labels, features=None, weights=None, **settings):
    table = wrap_rows(features or [[x] for x in X[: len(labels)]])
    return build_dataset(table, TrainSettings(**settings), labels=labels, weights=weights)


def replace_cell(cells, index, value):
    return [*cells[:index], value, *cells[index + 1 :]]


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_every_format_yields_same_dataset(serialize):
    columns = {"x": X, "colour": COLOURS, "tall": [x > 0 for x in X], "y": Y}
    dataset, expected = build_file_dataset(columns, serialize), build_file_dataset(columns)
    assert dataset.signature == expected.signature
    assert dataset.signature.feature_names == ("x", "colour=blue", "colour=green", "colour=red", "tall")
    np.testing.assert_array_equal(dataset.values, expected.values)
    assert dataset.y.tolist() == Y


@pytest.mark.parametrize(
    ("negative", "positive"),
    [(0, 1), (1, 2), (-1, 1), (9, 10), (False, True), ("no", "yes"), ("nein", "ja"), ("control", "case")],
)
def test_any_two_labels_keep_their_values(negative, positive):
    labels = [positive if y else negative for y in Y]
    for dataset in (build_json_dataset(labels), build_file_dataset({"x": X, "y": labels})):
        assert (dataset.y.tolist(), dataset.warnings) == (Y, [])
        assert [(type(value), value) for value in dataset.signature.labels] == [
            (type(negative), negative),
            (type(positive), positive),
        ]


def test_json_string_labels_remain_strings():
    assert build_json_dataset(["1", "0", "1"]).signature.labels == ("0", "1")


def test_labels_ignore_case_and_whitespace():
    dataset = build_json_dataset(["YES ", "no", "yes", " No", "yes", "no"])
    assert (dataset.signature.labels, dataset.y.tolist()) == (("no", "yes"), [1, 0, 1, 0, 1, 0])


def test_inferred_positive_label_is_reported_and_can_be_overridden():
    assert_names(build_json_dataset(["dog", "cat"]).warnings[0], "'dog' is positive", "`positive_label`")
    assert build_json_dataset(["dog", "cat"], positive="Cat").signature.labels == ("dog", "cat")
    assert build_json_dataset([0, 1], positive_label="0").y.tolist() == [1, 0]


def test_one_vs_rest_labels():
    labels = ["physician+writer", "Writer", "physician", "screenwriter"]
    dataset = build_json_dataset(labels, positive="writer", label_separator="+")
    assert (dataset.signature.labels, dataset.y.tolist()) == (("not writer", "writer"), [1, 1, 0, 0])


@pytest.mark.parametrize(
    ("arguments", "code", "values"),
    [
        ({"labels": [1, 1, 1]}, "single_class", ["1 in 3 rows"]),
        ({"labels": [0, 1, 2, 2]}, "too_many_values", ["found 3", "2 in 2 rows", "positive_label"]),
        ({"labels": [0, 1], "positive": 5}, "invalid_label", ["positive_label", 5]),
        ({"labels": [0, 1, 1], "features": [[1], [2]]}, "wrong_shape", ["2 rows", "3 labels"]),
        ({"labels": []}, "no_rows", ["0 rows"]),
        ({"labels": [0, None, 1]}, "missing_value", ["labels: row 2"]),
        ({"labels": [0, [1]]}, "invalid_label", ["labels: row 2"]),
        ({"labels": [0, 1], "features": [[1, 2], [3]]}, "wrong_column_count", ["row 2:", "expected 2"]),
        (
            {"labels": [0, 1], "features": [[1, 2], [3, np.nan]], "missing": "refuse"},
            "missing_value",
            ["row 2, column 2", "NaN"],
        ),
        ({"labels": [0, 1], "features": [[1, 2], [1e308, 1]]}, "out_of_range", ["row 2, column 1", "1e+308"]),
        ({"labels": [0, 1], "features": [[1, 2], [10**400, 1]]}, "not_a_number", ["row 2, column 1"]),
        ({"labels": [0, 1], "features": [[1, 2], [[3], 1]]}, "not_a_number", ["row 2, column 1"]),
        ({"labels": [0, 1], "weights": [1, -1]}, "out_of_range", ["weights: row 2"]),
        ({"labels": [0, 1], "weights": [1, 0]}, "single_class", ["weights:", "labelled 1", "weight 0"]),
        ({"labels": [0, 1], "weights": [1]}, "wrong_shape", ["2 rows", "1 weight"]),
    ],
)
def test_invalid_rows_are_rejected_with_location_or_counts(arguments, code, values):
    with raises_error(code, *values):
        build_json_dataset(**arguments)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("person_id", [7 * (i // 2) for i in range(N)]),
        ("n", _rng.permutation(N).tolist()),
        ("who", [f"person {i}" for i in range(N)]),
        ("result", ["won" if y else "lost" for y in Y]),
        ("flipped", [1 - y for y in Y]),
    ],
)
def test_identifiers_and_label_copies_are_excluded_unless_requested(name, cells):
    columns = {name: cells, "x": X, "y": Y}
    dataset = build_file_dataset(columns)
    assert dataset.signature.feature_names == ("x",)
    np.testing.assert_allclose(dataset.values[:, 0] + dataset.origin, X, atol=1e-6)
    assert name in dataset.notes["columns_left_out"] and repr(name) in dataset.warnings[0]
    assert [column.name for column in build_file_dataset(columns, columns=[name, "x"]).signature.inputs] == [name, "x"]


def test_explicit_matrix_keeps_label_copy_with_warning():
    dataset = build_dataset(wrap_matrix(np.c_[X, Y]), TrainSettings(), labels=np.array(Y))
    assert dataset.values.shape == (N, 2)
    assert_names(dataset.warnings[0], "'x2'", "copy of the label")


def test_category_that_determines_label_is_kept_with_warning():
    dataset = build_file_dataset({"colour": COLOURS, "y": [colour == "red" for colour in COLOURS]})
    assert dataset.values.shape == (N, 3)
    assert_names(dataset.warnings[0], "'colour'", "label", "`ignore`")


def test_sparse_remarks_are_excluded_but_mostly_none_category_is_kept():
    rare = [i % 10 == 0 for i in range(N)]
    remark, injury = (
        [word if is_rare else default for is_rare in rare] for word, default in [("checked", ""), ("mild", "none")]
    )
    dataset = build_file_dataset(
        {"remark": remark, "injury": injury, "source": ["survey"] * N, "blank": [""] * N, "y": Y}
    )
    assert dataset.signature.feature_names == ("injury=mild", "injury=none")
    assert set(dataset.notes["columns_left_out"]) == {"remark", "source", "blank"}


def test_objects_with_sparse_keys_are_rejected_before_expansion():
    with raises_error("too_many_columns", "2,000 keys"):
        wrap_rows([{f"key {i}": 1} for i in range(2000)])


def test_angles_wrap_around():
    dataset = build_file_dataset({"x": X[:3], "sun": [359, 1, 180], "y": [0, 1, 0]}, angles="Sun")
    assert dataset.signature.feature_names == ("x", "sun_sin", "sun_cos")
    np.testing.assert_allclose(
        (dataset.values + dataset.origin)[:, 1:], [[-0.0175, 1], [0.0175, 1], [0, -1]], atol=1e-3
    )


def test_evenly_spaced_measurements_are_not_identifiers():
    assert build_file_dataset({"depth": [i + 0.25 for i in range(N)], "y": Y}).warnings == []


def test_julian_days_keep_minute_precision():
    days = 2451545 + np.arange(N) / 1440
    dataset = build_file_dataset({"jd": days.tolist(), "y": Y})
    np.testing.assert_allclose(dataset.values[:, 0] + dataset.origin, days, rtol=0, atol=1e-7)


def test_empty_cells_are_kept_rejected_or_dropped():
    columns = {"x": replace_cell(X, 3, None), "colour": replace_cell(COLOURS, 5, ""), "y": replace_cell(Y, 9, "NA")}
    with raises_error("missing_value", "row 5, column 'x'", "`missing`", row=5, column="x"):
        build_file_dataset({"x": columns["x"], "y": Y}, missing="refuse")
    dropped = build_file_dataset(columns, missing="drop")
    assert (len(dropped.y), dropped.notes["dropped"]) == (N - 3, {"empty cell": 2, "no label": 1})
    assert not np.isnan(dropped.values).any()
    filled = build_file_dataset(columns, missing="fill")
    assert (len(filled.y), filled.notes["cells_filled"]) == (N - 1, 2)
    assert np.argwhere(np.isnan(filled.values)).tolist() == [[3, 0]]
    assert (filled.signature.feature_names[-1], (filled.values + filled.origin)[5, 1:].tolist()) == (
        "colour (empty)",
        [0, 0, 0, 1],
    )
    with raises_error("missing_value", row=11, column="y"):
        build_file_dataset(columns)
    kept = build_file_dataset(columns | {"full": X[::-1], "y": Y})
    assert [column.may_be_empty for column in kept.signature.inputs] == [True, True, False]


def test_empty_cell_in_excluded_column_drops_no_row():
    assert len(build_file_dataset({"who": replace_cell([f"p{i}" for i in range(N)], 3, ""), "x": X, "y": Y}).y) == N


def test_groups_and_weights_are_not_features():
    columns = {"x": X[:4], "family": ["Curie", "Bohr", "curie ", "Bohr"], "w": [1, 2, 0.5, 1], "y": [0, 1, 1, 0]}
    dataset = build_file_dataset(columns, group="family", weight="w")
    assert dataset.signature.feature_names == ("x",)
    assert (dataset.groups.tolist(), dataset.weights.tolist()) == ([0, 1, 0, 1], [1, 2, 0.5, 1])


@pytest.mark.parametrize(
    ("settings", "code", "values"),
    [
        ({"label": "colur"}, "missing_column", ["'colur'", "mean 'colour'"]),
        ({"label": None}, "missing_field", ["label:"]),
        ({"columns": "x,y"}, "conflicting_settings", ["columns:", "'y'"]),
        ({"ignore": "x,colour"}, "unusable_column", []),
        ({"angles": "colour"}, "not_a_number", ["row 2, column 'colour'"]),
    ],
)
def test_invalid_column_options_are_rejected(settings, code, values):
    with raises_error(code, *values):
        build_file_dataset({"x": X, "colour": COLOURS, "y": Y}, **settings)


BIRTHS = {"utc": [f"19{20 + i}-04-24T19:00:00Z" for i in range(N)], "latitude": [48.86] * N, "longitude": [2.34] * N}


def test_births_select_a_recipe_and_invalid_births_are_counted():
    columns = BIRTHS | {"utc": replace_cell(BIRTHS["utc"], 2, ""), "y": Y}
    with raises_error("missing_value", row=4, column="utc"):
        build_file_dataset(columns)
    dataset = build_file_dataset(columns, missing="drop")
    assert (dataset.signature.recipe.name, dataset.values.shape, dataset.births.shape) == (
        "natal",
        (N - 1, 0),
        (N - 1, 4),
    )
    assert dataset.y.tolist() == Y[:2] + Y[3:]
    assert sum(dataset.notes["dropped"].values()) == 1


def test_continued_training_reuses_parent_recipe():
    first = build_file_dataset(BIRTHS | {"y": Y}, feature_groups=["signs"])
    parent = Model(first.signature, (1, 1), np.zeros(2, np.float32), Scaling(np.zeros(1), np.ones(1)))
    continued = build_dataset(build_table(BIRTHS | {"x": X, "y": Y}), TrainSettings(label="y"), parent=parent)
    assert continued.signature == first.signature


def test_events_require_no_label():
    assert build_file_dataset(BIRTHS | {"event_date": ["2001-02-03"] * N}, label=None).y.tolist() == [1] * N


def test_births_with_precomputed_features_are_baseline_only():
    dataset = build_file_dataset(BIRTHS | {"x": X, "y": Y})
    assert (dataset.signature.recipe, dataset.signature.feature_names, dataset.births.shape) == (None, ("x",), (N, 4))


@given(st.permutations(["x", "colour", "sun", "y"]), st.integers(1, 2000))
def test_prediction_features_match_training_features(order, block_size):
    columns = {"x": replace_cell(X, 7, None), "colour": COLOURS, "sun": [100 * x for x in X], "y": Y}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
        trained = build_file_dataset(columns, angles="sun", missing="fill")
        shuffled = build_table({name.upper(): columns[name] for name in order})
        features = Encoder(trained.signature).encode_table(shuffled)
    np.testing.assert_allclose(features, trained.values + trained.origin, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "code", "values"),
    [
        ([{"x": 1}], "missing_column", ["'colour'"]),
        ([{"x": 1, "colour": "red"}, {"x": 1, "colour": ""}], "missing_value", ["row 2, column 'colour'"]),
        ([{"x": None, "colour": "red"}], "missing_value", ["row 1, column 'x'"]),
        ([{"x": 1e308, "colour": "red"}], "out_of_range", ["row 1, column 'x'"]),
        ([[1, "red", 0]], "wrong_column_count", ["expected 2", "found 3"]),
    ],
)
def test_rows_that_do_not_match_signature_are_rejected(rows, code, values):
    signature = build_file_dataset({"x": X, "colour": COLOURS, "y": Y}).signature
    with raises_error(code, *values):
        Encoder(signature).encode_table(wrap_rows(rows))


def test_json_rows_load_neither_pyarrow_nor_pandas():
    program = """
import sys
from bernoullinet.tables.memory import wrap_rows
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.encoding.encoder import Encoder
from bernoullinet.settings.training import TrainSettings
table = wrap_rows([{"a": 1, "b": "x"}, {"a": 2, "b": "y"}] * 5)
dataset = build_dataset(table, TrainSettings(), labels=[0] * 5 + [1] * 5)
print(Encoder(dataset.signature).encode_table(table).shape, {"pyarrow", "pandas"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "(10, 3) set()\n"


def test_rare_third_label_is_reported():
    table = build_table({"x": X, "label": [*Y[:-2], ".", 29]})
    dataset = build_dataset(table, TrainSettings(positive_label=1, missing="drop"))
    assert dataset.notes["dropped"] == {"no label": 1}
    assert_names(dataset.warnings[0], "negative", "row 61")


def test_date_column_warning_names_birth_options():
    dataset = build_dataset(
        build_table({"x": X, "born": [f"{1900 + i}-01-13" for i in range(N)], "label": Y}), TrainSettings()
    )
    assert dataset.signature.inputs[1].kind == "timestamp" and "date_column" in dataset.warnings[0]


@pytest.mark.parametrize("row_count", [12, 300, 5000])
@pytest.mark.parametrize("positive_rate", [0.5, 0.03])
def test_leakage_screen_keeps_every_column_that_the_check_flags(row_count, positive_rate):
    rng = np.random.default_rng(0)
    y = (np.arange(row_count) % round(1 / positive_rate) == 0).astype(np.uint8)
    columns = [rng.permutation(row_count) + 1e9, rng.normal(size=row_count), rng.integers(0, 3, row_count)]
    for level_count in (1, 2, 10):
        for error_rate in (0, 0.005, 0.02, 0.3):
            columns.append((y ^ (rng.random(row_count) < error_rate)) + 2 * rng.integers(0, level_count, row_count))
    numbers, origin = center_blocks([np.column_stack(columns)])
    selection = InputSelection({index: Input(name=f"x{index}") for index in range(len(columns))})
    candidates = screen_leakage(numbers, origin, y)
    for index in set(range(len(columns))).difference(candidates):
        check_leakage(selection, index, columns[index].astype(float), y, y.astype(np.int32))
    assert not selection.warnings
    assert {0, 3} <= set(candidates) and 1 not in candidates
