"""Placeholder words, binary strings, constant columns, empty cells and rare categories."""

import numpy as np
import pyarrow as pa
import pytest

import bernoullinet
from bernoullinet.estimator import BernoulliClassifier
from support.errors import raises_error
from support.tables import as_parquet

RNG = np.random.default_rng(0)
AGES = RNG.integers(20, 80, 200).astype(float)
COLOURS = RNG.choice(["red", "green", "blue"], 200)
LABELS = np.where(AGES + 15 * (COLOURS == "red") + RNG.normal(0, 5, 200) > 55, "yes", "no")
COLUMNS = {"age": AGES, "colour": COLOURS, "label": LABELS}


def test_placeholder_word_among_numbers_is_an_empty_cell():
    words = ["unknown", "Unknown", "not recorded", "N.A.", "\\N"] * 4
    colours = ["unknown"] * 20 + COLOURS[20:].tolist()
    model = bernoullinet.train(COLUMNS | {"age": words + list(map(str, AGES[20:])), "colour": colours}, epochs=1)
    assert model.report["data"]["empty_cells"] == {"age": 20}
    assert "unknown" in model.signature.inputs[1].categories


def test_parquet_binary_strings_are_text(tmp_path):
    rows = [[str(cell).encode() for cell in row] for row in zip(*COLUMNS.values(), strict=True)]
    (tmp_path / "rows").write_bytes(as_parquet(list(COLUMNS), rows))
    model = bernoullinet.train(tmp_path / "rows", epochs=1)
    assert model.signature.labels == ("no", "yes")
    assert model.signature.feature_names == ("age", "colour=blue", "colour=green", "colour=red")


@pytest.mark.parametrize("population", [True, False])
def test_constant_column_has_no_effect(population):
    X = np.column_stack([AGES, np.full(200, 1234.0)])
    model = bernoullinet.train(X, LABELS, population=population, epochs=5)
    assert len(set(model.predict_probability(np.array([[50, 1234], [50, 1201], [50, 1e6]])).tolist())) == 1


def test_single_network_scores_its_own_extreme_row():
    X = np.append(np.linspace(1e-5, 2e-5, 18), 1e38)[:, None]
    for seed in range(8):  # the extreme row is held out for some seeds
        model = bernoullinet.train(X, np.arange(19) % 2, population=False, epochs=3, seed=seed)
        assert np.isfinite(bernoullinet.predict(model, X).probabilities).all()


def test_unexpected_empty_cell_is_scored_and_reported(interface):
    interface.train(COLUMNS, epochs=10)
    rows = {"age": [30, "", 75, 50], "colour": ["red", "red", "red", ""]}
    result = interface.predict(rows)
    assert result.outliers == [(3, "age"), (5, "colour")]
    assert result.probabilities[0] < result.probabilities[1] < result.probabilities[2]


@pytest.mark.parametrize("order", "CF")
def test_empty_cell_in_a_matrix_is_scored_as_with_fill(order):
    X = np.column_stack([AGES, AGES[::-1]])
    new_rows = np.array([[50, 50], [50, np.nan]], order=order)
    kept, filled, strict = (
        bernoullinet.train(X, LABELS, epochs=3, missing=mode) for mode in ("keep", "fill", "refuse")
    )
    actual, expected = bernoullinet.predict(kept, new_rows), bernoullinet.predict(filled, new_rows)
    assert actual.unusual == [{"row": 2, "column": "x2", "reason": "empty_cell", "value": ""}] and not expected.unusual
    assert np.array_equal(actual.probabilities, expected.probabilities)
    with raises_error("missing_value", row=2, column="x2"):
        bernoullinet.predict(strict, new_rows)


def test_long_tail_of_categories_is_not_unusual():
    rng = np.random.default_rng(1)
    shops = np.char.add("shop ", rng.zipf(1.3, 1200).astype(str))
    columns = {"shop": shops, "colour": rng.choice(["red", "blue"], 1200), "label": rng.integers(0, 2, 1200)}
    model = bernoullinet.train({name: values[:600] for name, values in columns.items()}, epochs=1)
    assert model.report["data"]["rare_cells"]["shop"] > 150
    assert bernoullinet.predict(model, {name: values[600:] for name, values in columns.items()}).unusual_rows == 0
    (outlier,) = bernoullinet.predict(model, {"shop": "new", "colour": "pink"}).unusual
    assert (outlier["column"], outlier["reason"]) == ("colour", "new_category")


def test_classifier_takes_arrow_text_as_it_does_pandas():
    frame, weights = pa.table({"age": AGES, "colour": COLOURS}), np.arange(200) % 5
    actual, expected = (
        BernoulliClassifier(epochs=3, random_state=0).fit(X, LABELS, weights).predict_proba(X)
        for X in (frame, frame.to_pandas())
    )
    assert np.array_equal(actual, expected)
