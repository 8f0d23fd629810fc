"""Empty cells, rare categories, codes, dates and headerless files."""

import numpy as np
import pytest

import bernoullinet
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import wrap_columns
from support import ROOT, get_reference_file
from support.errors import raises_error
from support.models import QUICK_SETTINGS

N = 400
_rng = np.random.default_rng(0)
X = _rng.normal(size=N).round(3)
RANDOM_BITS = _rng.integers(0, 2, N)
Y = (X + _rng.normal(size=N) > 0).astype(int)
SMALL_SETTINGS = {"label": "y", "hidden_dims": [6], "epochs": 15, "lr": 0.02}


def build_column_dataset(columns, /, **settings):
    table = wrap_columns([np.asarray(cells, object) for cells in columns.values()], list(columns), None)
    return build_dataset(table, TrainSettings(label="y", **settings))


def mask_cells(cells, empty):
    return [None if is_empty else cell for cell, is_empty in zip(list(cells), empty, strict=True)]


def test_missing_indicator_is_a_feature_and_complete_column_reports_empty_cells(interface):
    is_empty = np.where(np.arange(N) % 10 == 0, 1 - RANDOM_BITS, RANDOM_BITS)
    interface.train({"income": mask_cells(X, is_empty), "age": X[::-1], "y": RANDOM_BITS}, label="y")
    empty, present = interface.predict({"income": [None, 0], "age": [0, 0]}).probabilities
    assert empty > 0.75 and present < 0.25
    assert interface.predict({"income": [None, 1], "age": [0, None]}).outliers == [(3, "age")]


def test_missing_fill_makes_every_input_nullable():
    rows = {"x": X, "town": np.where(RANDOM_BITS, "Lyon", "Gent"), "y": Y}
    model = bernoullinet.train(rows, label="y", missing="fill", **QUICK_SETTINGS)
    assert 0.3 < bernoullinet.predict(model, [{"x": None, "town": None}]).probabilities[0] < 0.7


def test_matrix_may_have_nan_unless_the_model_has_no_typical_values():
    model = bernoullinet.train(np.c_[np.where(RANDOM_BITS, np.nan, X), X[::-1]], Y, **QUICK_SETTINGS)
    assert np.isfinite(model.predict_probability([[np.nan, 0.0], [0.0, np.nan]])).all()
    model = bernoullinet.train(np.c_[X, X[::-1]], Y, standardize=False, **QUICK_SETTINGS)
    with raises_error("missing_value", row=1, column="x2"):
        model.predict_probability([0.0, np.nan])


def test_fifty_one_categories_are_encoded_and_unseen_value_scores_as_rare(interface):
    rng = np.random.default_rng(1)
    state = rng.integers(0, 51, 1500)
    names = [f"island {row}" if row < 30 else f"state {k}" for row, k in enumerate(state)]
    model = interface.train({"state": names, "y": (rng.random(1500) < 0.1 + 0.8 * (state % 2)) * 1}, **SMALL_SETTINGS)
    assert len(model.signature.inputs[0].categories) == 51 and model.report["test"]["auc"] > 0.8
    result = interface.predict({"state": ["state 1", "Atlantis", "island 3", "state 2"]})
    odd, new, rare, even = result.probabilities
    assert even < new == rare < odd
    assert result.outliers == [(3, "state"), (4, "state")]


def test_unseen_value_scores_between_known_values_without_rare_level():
    model = bernoullinet.train(
        {"town": np.where(RANDOM_BITS, "Lyon", "Gent"), "x": X, "y": RANDOM_BITS | Y}, label="y", **QUICK_SETTINGS
    )
    gent, new, lyon = bernoullinet.predict(model, {"town": ["Gent", "Oslo", "Lyon"], "x": [-1] * 3}).probabilities
    assert gent < new < lyon


@pytest.mark.parametrize("level_count", [40, 300, 3000])
def test_every_frequent_value_is_a_level_and_the_feature_count_is_fixed(level_count):
    codes = np.r_[np.repeat(np.arange(level_count), 5), np.arange(20, 36)]
    columns = {"zip": [f"z{code}" for code in _rng.permutation(codes)], "y": np.arange(len(codes)) % 2}
    signature = build_column_dataset(columns).signature
    (spec,) = signature.inputs
    assert (len(spec.categories), len(signature.feature_names)) == (level_count, 19)
    assert spec.one_hot_categories == tuple(f"z{code}" for code in range(20, 36))


def test_large_levels_get_components_of_their_mean_numbers():
    codes = np.arange(1600) % 40
    columns = {
        "zip": [f"z{code}" for code in codes],
        "x": codes + _rng.normal(size=1600),
        "y": _rng.integers(0, 2, 1600),
    }
    spec, _ = build_column_dataset(columns | {"x": mask_cells(columns["x"], np.arange(1600) < 40)}).signature.inputs
    means = [int(value[1:]) for value in spec.categories]
    assert abs(np.corrcoef(means, spec.level_features["component 1"][:-2])[0, 1]) > 0.99
    assert "component 2" not in spec.level_features


def test_high_cardinality_text_is_excluded():
    actual = build_column_dataset({"note": [f"note {row // 2}" for row in range(N)], "x": X, "y": Y})
    assert actual.signature.feature_names == ("x",) and "note" in actual.notes["columns_left_out"]


@pytest.mark.parametrize("missing", ["keep", "drop", "refuse"])
def test_empty_cells_in_excluded_text_drop_no_rows(missing):
    cabins = mask_cells([f"C{row * 3 // 4}" for row in range(N)], np.arange(N) >= N // 3)
    actual = build_column_dataset({"cabin": cabins, "x": X, "y": Y}, missing=missing)
    assert (actual.signature.feature_names, len(actual.y)) == (("x",), N)


def test_continued_training_encodes_unseen_values_as_rare_and_rejects_new_empty_cells():
    rows = {"x": X, "town": np.where(RANDOM_BITS, "Lyon", "Gent"), "y": Y}
    parent = bernoullinet.train(rows, label="y", **QUICK_SETTINGS)
    child = bernoullinet.train(
        rows | {"town": np.where(RANDOM_BITS, "Lyon", "Oslo")}, label="y", epochs=1, continue_from=parent
    )
    assert child.signature == parent.signature
    assert any("'town'" in line and "unknown" in line for line in child.report["warnings"])
    with raises_error("missing_value", column="x"):
        bernoullinet.train(rows | {"x": np.where(RANDOM_BITS, np.nan, X)}, label="y", continue_from=parent)


def test_partly_numeric_codes_are_text(interface):
    model = interface.train(get_reference_file("cases/code-column.csv"), **SMALL_SETTINGS | {"label": "survived"})
    assert model.signature.feature_names == ("age",)
    assert "text" in model.report["data"]["columns_left_out"]["booking"]


def test_counts_with_open_ended_level_are_categorical():
    actual = build_column_dataset({"children": ["0", "1", "2", "3+"] * (N // 4), "y": Y})
    assert actual.signature.inputs[0].categories == ("0", "1", "2", "3+")


def test_word_in_numeric_column_is_rejected():
    with raises_error("not_a_number", "'TBD'", column="x"):
        build_column_dataset({"x": ["TBD"] * 60 + X[60:].tolist(), "y": Y})


def test_date_column_is_not_categorical(interface):
    model = interface.train(get_reference_file("cases/dates-train.csv"), **SMALL_SETTINGS | {"label": "bought"})
    assert [spec.kind for spec in model.signature.inputs] == ["number", "timestamp"]
    assert "chart" not in " ".join(model.report["warnings"])
    assert interface.predict(get_reference_file("cases/dates-new.csv")).outliers == []


def test_headerless_file_is_scored_with_training_header_row(interface):
    path = get_reference_file("cases/headerless-text.csv")
    interface.train(path, **SMALL_SETTINGS | {"label": "x4", "header_row": 0})
    actual = interface.predict(path).probabilities
    assert len(actual) == len(path.read_text().splitlines())
    np.testing.assert_array_equal(actual, interface.predict(path, header_row=0).probabilities)


@pytest.mark.parametrize(("line", "label"), [("{y},{x},{town}", "x1"), ("{id},{x},{town},{y}", "x4")])
def test_headerless_file_keeps_training_layout(tmp_path, line, label):
    towns = np.where(RANDOM_BITS, "Lyon", "Gent")
    lines = [line.format(id=row, x=X[row], town=towns[row], y=Y[row]) for row in range(N)]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    model = bernoullinet.train(tmp_path / "rows.csv", label=label, header_row=0, **QUICK_SETTINGS)
    expected = bernoullinet.predict(model, list(zip(X.tolist(), towns.tolist(), strict=True))).probabilities
    np.testing.assert_array_equal(bernoullinet.predict(model, tmp_path / "rows.csv").probabilities, expected)


def test_unknown_headers_are_not_parsed_as_data(tmp_path):
    model = bernoullinet.train(
        {"x": X, "town": np.where(RANDOM_BITS, "Lyon", "Gent"), "y": Y}, label="y", **QUICK_SETTINGS
    )
    (tmp_path / "rows.csv").write_text("size,city\n1,Lyon\n")
    with raises_error("missing_column", column="x"):
        bernoullinet.predict(model, tmp_path / "rows.csv")


def test_leading_id_in_headerless_row_is_rejected(interface, tmp_path):
    interface.store.publish(interface.name, bernoullinet.load_model(ROOT / "models/example/1.safetensors"))
    row, path = "0.9,0.1,0.2,0.8,0.3,0.4,0.5,0.6", tmp_path / "row.csv"
    path.write_text(f"{row},1\n")
    assert interface.predict(path).probabilities[0] > 0.9
    for line in (f"17,{row}\n", f"17,{row},1\n"):
        path.write_text(line)
        with interface.raises_error("wrong_column_count", "expected 8"):
            interface.predict(path)


@pytest.fixture(scope="module")
def age_model():
    visits = np.where(np.arange(N) % 7, RANDOM_BITS, np.nan)
    return bernoullinet.train(
        {"age": 20 + np.arange(N) % 60, "x": X, "visits": visits, "y": Y}, label="y", **QUICK_SETTINGS
    )


@pytest.mark.parametrize(
    "text", ["1001,43,0.5,1", "17,43,0.5,0", "25,43,0.5,", "A7,43,0.5,1\nA8,50,0.1,0", "7,43,0.5,1\n7,44,0.1,\n"]
)
def test_leading_id_is_rejected_if_last_input_resembles_label(age_model, tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    with raises_error("ambiguous_column", repr(text.split(",")[0]), " id "):
        bernoullinet.predict(age_model, tmp_path / "rows.csv", header_row=0)


@pytest.mark.parametrize("text", ["43,0.5,1,0", "43,0.5,1,", "43,0.5,1,1\n99,0.1,0,0"])
def test_headerless_row_may_end_with_label_or_separator(age_model, tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    expected = bernoullinet.predict(age_model, [43, 0.5, 1]).probabilities[0]
    assert bernoullinet.predict(age_model, tmp_path / "rows.csv").probabilities[0] == expected


def test_row_valid_with_and_without_id_is_ambiguous(tmp_path):
    model = bernoullinet.train({"count": np.arange(N) % 60, "flag": RANDOM_BITS, "y": Y}, label="y", **QUICK_SETTINGS)
    (tmp_path / "rows.csv").write_text("17,1,0\n")
    with raises_error("ambiguous_column", "'17'", " id "):
        bernoullinet.predict(model, tmp_path / "rows.csv")
    (tmp_path / "rows.csv").write_text("17,1,0\n17,0,1\n")
    assert len(bernoullinet.predict(model, tmp_path / "rows.csv").rows) == 2


def test_always_empty_last_input_requires_header(age_model, tmp_path):
    (tmp_path / "rows.csv").write_text("43,0.5,\n")
    with raises_error("wrong_column_count", "expected 3", "found 2", "header"):
        bernoullinet.predict(age_model, tmp_path / "rows.csv")
    (tmp_path / "rows.csv").write_text("age,x,visits\n43,0.5,\n")
    assert len(bernoullinet.predict(age_model, tmp_path / "rows.csv").rows) == 1
