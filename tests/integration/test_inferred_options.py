"""A model reads new files with the options that its training inferred."""

import numpy as np
import pytest

import bernoullinet
from support.errors import raises_error
from support.tables import as_csv

AMOUNTS = np.random.default_rng(0).uniform(0, 4000, 120).round(2)
LABELS = np.where(AMOUNTS > 2000, "yes", "no")
COMMA_AMOUNTS = [f"{amount:,.2f}".translate(str.maketrans(",.", ".,")) for amount in AMOUNTS]


def write_csv(path, columns, delimiter=";"):
    path.write_bytes(as_csv(list(columns), list(zip(*columns.values(), strict=True)), delimiter=delimiter))
    return path


def test_inferred_decimal_mark_applies_to_ambiguous_numbers(interface, tmp_path):
    model = interface.train(write_csv(tmp_path / "train.csv", {"amount": COMMA_AMOUNTS, "label": LABELS}), epochs=20)
    assert model.settings["decimal"] == "," and "decimal" not in model.report["changed_settings"]
    grouped, fractional = model.predict_probability(np.array([[3500], [3.5]]))
    assert grouped > 0.5 > fractional
    assert interface.predict({"amount": ["3.500"]}).probabilities == pytest.approx([grouped], abs=1e-5)
    assert interface.predict({"amount": ["3.500"]}, decimal=".").probabilities == pytest.approx([fractional], abs=1e-5)
    assert interface.predict({"amount": ["3.500", "3.5"]}).probabilities == pytest.approx([fractional] * 2, abs=1e-5)


def test_assumed_decimal_mark_is_not_saved(tmp_path):
    path = write_csv(tmp_path / "train.csv", {"amount": AMOUNTS.astype(int), "label": LABELS}, ",")
    model = bernoullinet.train(path, epochs=1)
    assert model.settings["decimal"] is None
    with raises_error("ambiguous_number", "1,234"):
        bernoullinet.features(model, [{"amount": "1,234"}])


def test_columns_with_different_decimal_marks_keep_their_own(tmp_path):
    path = write_csv(tmp_path / "train.csv", {"amount": COMMA_AMOUNTS, "rate": AMOUNTS[::-1], "label": LABELS})
    bernoullinet.save_model(bernoullinet.train(path, epochs=1), tmp_path / "model")
    model = bernoullinet.load_model(tmp_path / "model")
    new_path = write_csv(tmp_path / "new.csv", {"amount": ["2.500", "7"], "rate": ["2.500", "1.25"]})
    assert bernoullinet.features(model, new_path).tolist() == [[2500, 2.5], [7, 1.25]]


@pytest.mark.parametrize(("order", "expected"), [("day_first", "1950-02-01"), ("month_first", "1950-01-02")])
def test_inferred_date_order_applies_to_ambiguous_birth_dates(order, expected):
    birth = {"time": "12:30", "latitude": 48.85, "longitude": 2.35}
    template = "{day}/{month}/1950" if order == "day_first" else "{month}/{day}/1950"
    rows = [
        birth | {"birth_date": template.format(day=k % 28 + 1, month=k % 12 + 1), "label": k % 2} for k in range(60)
    ]
    model = bernoullinet.train(rows, recipe="natal", epochs=1, population=False)
    assert model.settings["date_order"] == order
    actual = bernoullinet.features(model, [birth | {"birth_date": "01/02/1950"}])
    assert np.array_equal(actual, bernoullinet.features(model, [birth | {"birth_date": expected}]))
