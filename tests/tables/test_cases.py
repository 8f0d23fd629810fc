"""Real-world tables, each through the library, the CLI and HTTP."""

import numpy as np
import pytest

import bernoullinet
from bernoullinet.cli import main
from bernoullinet.errors import Remedy
from support import get_reference_file
from support.errors import assert_names, raises_error
from support.interfaces import make_interface
from support.tables import as_csv, as_json_lines, as_xlsx

QUICK_SETTINGS = {"hidden_dims": "4", "epochs": 2, "evidence": False}
N = 120
_rng = np.random.default_rng(0)
X = _rng.normal(size=N).round(3).tolist()
Y = _rng.permutation(np.arange(N) % 2).tolist()


@pytest.fixture(params=["library", "cli", pytest.param("http", marks=pytest.mark.long)])
def interface(request, tmp_path, capfd):
    return make_interface(request, tmp_path, capfd)


def train_report(interface, path, **settings):
    return interface.train(path, **QUICK_SETTINGS, **settings).report


def predict_probabilities(interface, path, **options):
    return interface.predict(path, **options).probabilities.tolist()


@pytest.fixture
def write_table(tmp_path):
    def write_table(table, serialize=as_csv, **dialect):
        """Write `table`, which is bytes or a dict of columns, to a new file and return its path."""
        if isinstance(table, dict):
            table = serialize(list(table), list(zip(*table.values(), strict=True)), **dialect)
        path = tmp_path / f"table-{len(list(tmp_path.iterdir()))}"
        path.write_bytes(table)
        return path

    return write_table


def test_currency_amounts_are_parsed_as_numbers(interface, write_table):
    dollars = [f"${1000 + 300 * x:,.2f}" for x in X]
    euros = [f"{30 + x:.2f} €".replace(".", ",") for x in X]
    report = train_report(interface, write_table({"fare": dollars, "fee": euros, "label": Y}, delimiter=";"))
    assert report["data"]["columns_left_out"] == {}
    formatted, plain = predict_probabilities(
        interface, write_table({"fare": ["$1,030.32", "1030.32"], "fee": ["30,32 €", "30,32"]}, delimiter=";")
    )
    assert formatted == plain


@pytest.mark.parametrize("serialize", [as_csv, as_xlsx])
def test_blank_label_is_negative_if_only_one_value_occurs(interface, write_table, serialize):
    path = write_table({"x": X, "label": ["x" if y else None for y in Y]}, serialize)
    with interface.raises_error("single_class", "'x'", "`positive_label` to x"):
        train_report(interface, path)
    report = train_report(interface, path, positive_label="X")
    assert (report["data"]["rows"], report["data"]["positive_rows"], report["negative_label"]) == (N, N / 2, "not x")


def test_totals_row_is_not_treated_as_blank_label(interface, write_table):
    path = write_table({"x": [*X, round(sum(X), 3)], "label": [*("x" if y else None for y in Y), None]})
    with interface.raises_error("invalid_value", "row 122", "totals", reasons={"row of totals": 1}):
        train_report(interface, path, positive_label="x")
    assert train_report(interface, path, positive_label="x", missing="drop")["data"]["dropped"] == {"row of totals": 1}


def test_point_in_whole_euro_amounts_is_ambiguous(interface, write_table):
    path = write_table({"rent": [f"{1100 + 300 * x:,.0f} €".replace(",", ".") for x in X], "label": Y})
    with interface.raises_error("ambiguous_number", "'rent'", "`decimal`"):
        train_report(interface, path)


def test_malformed_json_lines_are_counted_and_dropped(interface, write_table):
    lines = as_json_lines(["x", "label"], zip(X, Y, strict=True)).splitlines()
    lines[5] = b"connection lost"
    lines[-1] = lines[-1][:-4]
    path = write_table(b"\n".join(lines))
    with interface.raises_error("malformed_input", "2 of 120", "not JSON: 2", "row 6", "row 120"):
        train_report(interface, path)
    assert train_report(interface, path, missing="drop")["data"]["dropped"] == {"not JSON": 2}
    assert len(predict_probabilities(interface, path, missing="drop")) == N - 2


def test_non_numeric_weights_are_counted_and_dropped():
    rows = [[x] for x in X]
    weights = ["TBD", "2", "TBD", *[1] * (N - 3)]
    with raises_error("not_a_number", "2 of 120", "weights: row 3", "'TBD'", field="weights"):
        bernoullinet.train(rows, Y, weights=weights, **QUICK_SETTINGS)
    model = bernoullinet.train(rows, Y, weights=weights, missing="drop", device="cpu", **QUICK_SETTINGS)
    assert model.report["data"]["dropped"] == {"weight not a number": 2}


def test_rows_that_overflow_the_network_are_counted_and_dropped():
    model = bernoullinet.Model.from_weights([[[1e30], [1e30]], [[1, -1]]], [[0, 0], [0]])
    rows = [[1e30], ["TBD"], [0], [1e30]]
    with raises_error("out_of_range", "2 of 3", reasons={"too large": 2}):
        bernoullinet.predict(model, [[1e30], [0], [1e30]])
    result = bernoullinet.predict(model, rows, missing="drop")
    assert (result.rows.tolist(), result.dropped) == ([3], {"too large": 2, "not a number": 1})


def test_positive_label_accepts_several_values(interface, write_table):
    report = train_report(interface, write_table({"x": X, "label": np.arange(N) % 5}), positive_label=[1, 2, 3, 4])
    assert report["data"]["positive_rows"] == N * 4 / 5
    assert (report["negative_label"], report["positive_label"]) == (0, "1 or 2 or 3 or 4")


def test_list_valued_labels_require_label_separator(interface):
    path = get_reference_file("cases/label-lists.csv")
    with interface.raises_error("ambiguous_label", "49 rows", "`label_separator` to '+'"):
        train_report(interface, path, label="job", positive_label="baker")
    assert (
        train_report(interface, path, label="job", positive_label="baker", label_separator="+")["data"]["positive_rows"]
        == 87
    )


def test_trailing_period_does_not_create_a_category(interface, write_table):
    levels = ["high.", *["low", "mid", "high"] * 40][:N]
    report = train_report(
        interface, write_table({"tier": ["pro.", *["pro", "basic"] * 60][:N], "label": levels}), positive_label="high"
    )
    assert (report["data"]["positive_rows"], report["positive_label"]) == (40, "high")
    assert not any("rare" in warning for warning in report["warnings"])
    with_period, without_period, other = predict_probabilities(
        interface, write_table({"tier": ["pro.", "pro", "basic"]})
    )
    assert with_period == without_period != other


def test_codes_that_differ_in_case_are_different_categories(interface, write_table):
    train_report(interface, write_table({"gene": ["AA", "Aa", "aa"] * 40, "label": Y}))
    assert len(set(predict_probabilities(interface, write_table({"gene": ["AA", "Aa", "aa"]})))) == 3


def test_numeric_first_row_with_missing_value_is_not_a_header(interface, write_table):
    path = write_table(as_csv([X[0], "?", Y[0]], [[x, x * x, y] for x, y in zip(X[1:], Y[1:], strict=True)]))
    assert train_report(interface, path, label="x3")["data"]["rows"] == N
    assert len(predict_probabilities(interface, path)) == N


def build_invalid_csv():
    """Return a CSV with "TBD" in rows 3 to 22, an extra cell in row 30, a short row 40, and no label in row 50."""
    rows = [[x, x * x, y] for x, y in zip(X, Y, strict=True)]
    for row in rows[1:21]:
        row[1] = "TBD"
    rows[28].append(7)
    rows[38].pop()
    rows[48][2] = None
    return as_csv(["x", "size", "label"], rows)


def test_one_error_reports_all_invalid_rows_and_its_remedy_works(interface, write_table):
    reasons = {"not a number": 20, "wrong number of cells": 2, "no label": 1}
    values = ["23 of 120", "not a number: 20", "row 3, column 'size'", "'TBD'", "row 30: ", "`missing` to drop"]
    with interface.raises_error("not_a_number", *values, reasons=reasons, row=3, column="size") as raised:
        train_report(interface, write_table(build_invalid_csv()))
    if interface.has_error_attributes:
        locations = [(error["row"], error["column"]) for error in raised.value.faults]
        assert len(locations) == 23 and locations == sorted(locations)
        assert {(3, "size"), (4, "size"), (5, "size"), (30, None), (50, "label")} < set(locations)
        assert raised.value.remedies == [Remedy("Leave out these 23 rows", {"missing": "drop"})]
    data = train_report(interface, write_table(build_invalid_csv()), missing="drop")["data"]
    assert (data["rows_read"], data["rows"], data["dropped"]) == (N, N - 23, reasons)
    with interface.raises_error("not_a_number", "22 of 120"):
        predict_probabilities(interface, write_table(build_invalid_csv()))
    assert len(predict_probabilities(interface, write_table(build_invalid_csv()), missing="drop")) == N - 22


def test_births_without_coordinates_are_counted_in_one_error(interface, write_table):
    longitudes = [None if i % 10 == 3 else 2.3 for i in range(N)]
    timestamps = [f"{1860 + i}-03-04T{i % 24:02}:30:00Z" for i in range(N)]
    path = write_table({"utc": timestamps, "latitude": [48.8] * N, "longitude": longitudes, "label": Y})
    with interface.raises_error("missing_place", "12 of 120", "row 5, column 'longitude'", "`missing` to drop"):
        train_report(interface, path, feature_groups="longitudes")
    assert train_report(interface, path, feature_groups="longitudes", missing="drop")["data"]["rows_dropped"] == 12
    with interface.raises_error("missing_place", "12 of 120"):
        predict_probabilities(interface, path)


def test_json_request_applies_decimal_and_missing_like_the_library(server):
    rows = [[f"{1.5 + x / 10:.3f}"] for x in X]  # such as 1.513, which is 1513 with a decimal comma
    server.train(model="marks", features=rows, labels=Y, decimal=",", **QUICK_SETTINGS)
    model = bernoullinet.train(rows, Y, decimal=",", device="cpu", **QUICK_SETTINGS)
    for cell, mark in [("1.513", None), ("1.513", ","), ("1513,0", ","), ("1,513", ".")]:
        for features in ([[cell]], [{"x1": cell}], [[cell]] * 20):
            body = server.predict(model="marks", features=features, decimal=mark)
            expected = bernoullinet.predict(model, [[1513]]).probabilities[0]
            assert body["probabilities"][0] == pytest.approx(expected, abs=1e-5)
    body = server.predict(model="marks", features=[[1000, 5], [1000], ["TBD"], [1010]], missing="drop")
    assert (body["rows"], body["dropped"]) == ([2, 4], {"wrong number of cells": 1, "not a number": 1})


def test_chart_command_counts_all_invalid_births(write_table, capfd):
    rows = [{"utc": "1984-03-18T02:25Z", "latitude": latitude, "longitude": 2} for latitude in (48, None, None)]
    assert main(["chart", str(write_table(as_json_lines(list(rows[0]), [row.values() for row in rows])))]) == 1
    assert_names(capfd.readouterr().err, "2 of 3", "no coordinates: 2")
