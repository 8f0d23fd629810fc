"""Equivalence of label and category values, and the counting of invalid rows."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.births.user_files import read_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.encoding.vocabulary import UNKNOWN_CODE, lookup_codes, normalize_value
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables import row_errors
from bernoullinet.tables.formats import delimited
from bernoullinet.tables.memory import wrap_rows
from support.errors import assert_names, raises_error
from support.models import QUICK_SETTINGS
from support.tables import as_csv


def build_labelled_dataset(labels, **settings):
    rows = [[i * i / 7] for i in range(len(labels))]
    return build_dataset(wrap_rows(rows), TrainSettings(**settings), labels=labels)


def build_csv_dataset(names, rows, **settings):
    return build_dataset(read_table(io.BytesIO(as_csv(names, rows))), TrainSettings(**settings))


@pytest.mark.parametrize(
    ("labels", "positive", "y"),
    [
        ([0, 1, 2, 3], "1,3", [0, 1, 0, 1]),
        ([0, 1, 2, 3], "1 or 3", [0, 1, 0, 1]),
        (["a", "B", "c", "b"], ["b", "C"], [0, 1, 1, 1]),
        (["Death, natural", "Death", "Birth"], "Death, natural", [1, 0, 0]),
        (["A+", "A", "A-", "B"], "A", [0, 1, 0, 0]),
        (["1,5", "1", "5"], 1, [0, 1, 0]),
        (["x", None, "✓", ""], ["x", "✓"], [1, 0, 1, 0]),
        ([1, float("nan"), 1], 1, [1, 0, 1]),
    ],
)
def test_positive_label_matching(labels, positive, y):
    assert build_labelled_dataset(labels, positive_label=positive).y.tolist() == y


@pytest.mark.parametrize("labels", [["x", "", "o"], ["x", "", "?"]])
def test_blank_among_two_labels_and_question_mark_are_missing_labels(labels):
    with raises_error("missing_value", field="labels"):
        build_labelled_dataset(labels, positive_label="x")


def test_positive_label_only_in_lists_is_rejected_with_separator():
    with raises_error("ambiguous_label", "`label_separator` to '+'"):
        build_labelled_dataset(["poet", "smith+baker", "smith"], positive_label="baker")


def test_accounting_dash_is_zero():
    dataset = build_csv_dataset(["fee", "label"], [[" $5.50 ", 0], [" $-   ", 1], ["$ -", 0]])
    assert (dataset.values + dataset.origin).ravel().tolist() == [5.5, 0, 0]


@pytest.mark.parametrize("separator", ["+", "; ", ", ", "|", "/", " & "])
def test_list_containing_positive_label_is_rejected_with_separator(separator):
    labels = ["poet", f"smith{separator}Baker", "baker", f"poet{separator}smith"]
    with raises_error("ambiguous_label", row=2) as raised:
        build_labelled_dataset(labels, positive_label="baker")
    (remedy,) = raised.value.remedies
    assert build_labelled_dataset(labels, positive_label="baker", **remedy.settings).y.tolist() == [0, 1, 1, 0]


def test_labels_similar_to_positive_label_are_reported():
    labels = ["high", "hihg", "low", "not high", *["very high"] * 5]
    absent_label, similar_labels = build_labelled_dataset(labels, positive_label=["high", "top"]).warnings
    assert_names(absent_label, "'top'")
    assert_names(similar_labels, "'high or top'", "'very high' in 5 rows", "row 2")
    assert not any(label in similar_labels for label in ("hihg", "low", "not high"))


def test_misspelled_third_label_is_rejected_with_its_row():
    with raises_error("too_many_values", "'Yse'", "row 7", row=7):
        build_labelled_dataset(["Yes", "No"] * 3 + ["Yse"])


def test_signs_and_currency_symbols_distinguish_values():
    texts = ["A", "A+", "A-", "A?", "5", "$5", "€5", ".", "..."]
    assert len(set(map(normalize_value, texts))) == len(texts)


@pytest.mark.parametrize(
    ("counts", "settings", "expected"),
    [
        ({"Rr": 30, "RR": 60, "rr": 5}, {}, ("RR", "Rr", "rr")),
        ({"M": 60, "m": 5, "F": 30}, {}, ("F", "M")),
        ({"Yes": 30, "yes": 20, "No": 30, "no": 20}, {}, ("No", "Yes")),
        ({"Polish": 30, "polish": 20, "wax": 30}, {}, ("Polish", "wax")),
        ({"Polish": 30, "polish": 20, "wax": 30}, {"categories": "c"}, ("Polish", "polish", "wax")),
    ],
)
def test_frequent_codes_are_case_sensitive(counts, settings, expected):
    cells = [text for text, count in counts.items() for _ in range(count)]
    dataset = build_csv_dataset(["c", "label"], [[cell, i % 2] for i, cell in enumerate(cells)], **settings)
    assert dataset.signature.inputs[0].categories == expected
    assert dataset.values.argmax(axis=1).tolist() == lookup_codes(expected, cells).tolist()


def test_spelling_that_matches_several_categories_is_unknown():
    assert lookup_codes(("AA", "Aa", "b"), ["Aa.", "aA", "B"]).tolist() == [1, UNKNOWN_CODE, 2]


INVALID_ROWS = {
    "not a number": ["soon", 1, 1],
    "too large": [1e39, 1, 1],
    "no label": [1, 1, None],
    "no weight": [1, None, 1],
    "weight out of range": [1, -1, 1],
    "wrong number of cells": [1, 1, 1, 1],
}


@given(st.lists(st.sampled_from([None, *INVALID_ROWS]), max_size=20), st.integers(1, 200))
def test_error_and_report_count_same_rows_for_any_block_size(reasons, block_size):
    reasons = [None] * 30 + reasons + ["no label"]
    rows = [INVALID_ROWS[reason] if reason else [i / 7, 1, i % 2] for i, reason in enumerate(reasons)]
    expected = {reason: reasons.count(reason) for reason in reasons if reason}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
        with pytest.raises(InvalidInput) as raised:
            build_csv_dataset(["x", "w", "label"], rows, weight="w")
        notes = build_csv_dataset(["x", "w", "label"], rows, weight="w", missing="drop").notes
    assert raised.value.reasons == notes["dropped"] == expected
    assert {error["reason"] for error in raised.value.faults} == expected.keys()
    assert all(reasons[error["row"] - 2] == error["reason"] for error in raised.value.faults)
    assert raised.value.row == 2 + next(i for i, reason in enumerate(reasons) if reason)


def test_each_remedy_works_and_states_dropped_row_count():
    rows = [["TBD" if i < 3 else i / 7, None if i % 4 == 0 else i / 3, i, i % 2] for i in range(40)]
    names = ["x", "gaps", "unwanted", "label"]
    with pytest.raises(InvalidInput) as raised:
        build_csv_dataset(names, rows, ignore=["unwanted"])
    row_counts = {
        remedy.description: len(build_csv_dataset(names, rows, **{"ignore": ["unwanted"], **remedy.settings}).y)
        for remedy in raised.value.remedies
    }
    assert row_counts == {
        "Leave out only these 3 rows": 37,
        "Train without 'x'": 40,
        "Leave out these 3 rows, and the 9 with an empty cell": 28,
    }


def test_ambiguous_number_is_never_dropped():
    rows = [["1,234" if i < 3 else i * 7, i % 2] for i in range(40)]
    with raises_error("ambiguous_number", "`decimal`"):
        build_csv_dataset(["x", "label"], rows, missing="drop")


def test_reading_stops_at_max_error_count(monkeypatch):
    monkeypatch.setattr(row_errors, "MAX_ERROR_COUNT", 10)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    with raises_error("missing_value") as raised:
        build_csv_dataset(["x", "label"], [[i / 8, i if i < 2 else None] for i in range(1000)])
    error_count = raised.value.reasons["no label"]
    assert 10 <= error_count < 98
    assert_names(str(raised.value), f"first {error_count + 2} ")


def test_label_list_stays_aligned_when_rows_are_dropped():
    table = wrap_rows([[0.5], [1.5, 9], [2.5], "junk", [4.5]])
    dataset = build_dataset(table, TrainSettings(missing="drop"), labels=[0, 0, 1, 1, 0])
    np.testing.assert_allclose(dataset.values[:, 0] + dataset.origin, [0.5, 2.5, 4.5])
    assert dataset.y.tolist() == [0, 1, 0]


def test_continued_training_reuses_positive_labels():
    rows = [[i * i / 7] for i in range(60)]
    parent = bernoullinet.train(rows, [i % 4 for i in range(60)], positive_label=[1, 3], **QUICK_SETTINGS)
    dataset = build_dataset(wrap_rows(rows[:4]), TrainSettings(), labels=[0, 3, 3, 2], parent=parent)
    assert (dataset.y.tolist(), dataset.signature.labels) == ([0, 1, 1, 0], ("not 1 or 3", "1 or 3"))


def test_headerless_file_may_contain_any_positive_label(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("".join(f"{i * i / 7},{i % 3}\n" for i in range(60)))
    model = bernoullinet.train(path, label="x2", positive_label=[1, 2], **QUICK_SETTINGS)
    assert len(bernoullinet.predict(model, path).rows) == 60


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{},{}]"])
def test_json_id_beyond_64_bits_keeps_its_digits(layout):
    ids = ["89014103211118510720", "-89014103211118510721"]
    others = '"x": 0.000123456789012345678901, "y": 100000000000000000000.5, "note": "no 89014103211118510720"'
    text = layout.format(*(f'{{"id":{digits}, {others}}}' for digits in ids))
    (batch,) = read_table(io.BytesIO(text.encode()))
    assert batch.get_texts(0) == ids
    assert [batch.get_cells(column)[0] for column in (1, 2, 3)] == [0.000123456789012345678901, 1e20, f"no {ids[0]}"]
