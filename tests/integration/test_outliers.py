"""Outliers are clipped to the training range, and every interface reports them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bernoullinet
from bernoullinet.encoding.outliers import MAX_LISTED
from bernoullinet.encoding.ranges import compute_rounded_range, round_by_spacing
from support import get_reference_file
from support.births import make_births
from support.models import QUICK_SETTINGS, make_numeric_rows, train_cached_model

COLUMNS = arrays(np.float64, st.integers(1, 40), elements=st.floats(-1e9, 1e9, width=32), unique=True)


def test_outliers_are_clipped_and_reported(interface):
    model = interface.train(get_reference_file("cases/far-train.csv"), label="bought")
    result = interface.predict(get_reference_file("cases/far-values.csv"))
    assert result.outliers == [(3, "age"), (5, "income_k"), (6, "age")]  # the header is row 1
    (youngest, oldest), (_, richest) = model.usual.ranges.values()
    at_bounds = interface.predict({"age": [oldest, 70, youngest], "income_k": [50, richest, 50]})
    np.testing.assert_allclose(result.probabilities[[1, 3, 4]], at_bounds.probabilities, atol=1e-6)
    assert at_bounds.outliers == []


def test_text_summary_lists_outlier_row_numbers():
    rows = make_numeric_rows(110)
    rows[3:] = 40
    last_line = train_cached_model("numbers").encoder.find_outliers(rows).format_lines(max_entries=1)[-1]
    assert last_line.endswith(f": {', '.join(map(str, range(5, 104)))} and 7 more")


def test_response_includes_outliers_only_if_present(server):
    bernoullinet.Store(server.directory).publish("fenced", train_cached_model("numbers"))
    request = {"model": "fenced", "version": 1, "features": make_numeric_rows(3).tolist()}
    assert "unusual" not in server.predict(**request)
    request["features"][1][0] = 40
    assert [(outlier["row"], outlier["column"]) for outlier in server.predict(**request)["unusual"]] == [(2, "x1")]
    headers = server.post("/predict", json=request, headers={"Accept": "text/csv"}).headers
    assert (headers["BernoulliNet-Unusual"], headers["BernoulliNet-Unusual-Rows"]) == ("1", "2")


def test_birth_outside_training_years_or_region_is_reported(interface):
    records, _ = make_births(300, years=83)
    births = {name: [record[name] for record in records] for name in records[0]}
    interface.train(births | {"y": np.arange(300) % 2}, label="y", epochs=2, evidence=False, feature_groups=["signs"])
    new = {
        "utc": ["1950-03-01T12:00Z", "1994-03-01T12:00Z", "1950-03-01T12:00Z"],
        "latitude": [48.85, 48.85, -33.87],
        "longitude": [2.35, 2.35, 151.2],
    }
    assert interface.predict(new).outliers == [(3, "utc"), (4, "latitude"), (4, "longitude")]


@pytest.mark.parametrize(
    "convert", [np.array, np.float32, np.asfortranarray, np.int64, lambda X: X.astype(">f8"), np.ndarray.tolist]
)
def test_every_matrix_type_yields_same_outliers(convert):
    X = make_numeric_rows(5)
    assert bernoullinet.predict(train_cached_model("numbers"), convert(X)).unusual == []
    X[3, 1] = -7
    assert bernoullinet.predict(train_cached_model("numbers"), convert(X)).unusual == [
        {"row": 4, "column": "x2", "reason": "out_of_range", "value": -7, "usual": [0, 1]}
    ]


def test_outlier_list_is_truncated_and_count_is_complete():
    X = make_numeric_rows(70_000) + 5
    for data, options in ((X, {}), (X, {"missing": "drop"})):
        result = bernoullinet.predict(train_cached_model("numbers"), data, **options)
        assert (len(result.unusual), result.unusual_rows) == (MAX_LISTED, 70_000)


def test_outliers_keep_row_numbers_when_rows_are_dropped():
    rows = {"age": [None, 50, 500], "sun": [0, 0, 9999], "town": ["Oslo", "Oslo", "Gent"]}
    result = bernoullinet.predict(train_cached_model("records"), rows, missing="drop")
    assert [(outlier["row"], outlier["reason"], outlier["value"]) for outlier in result.unusual] == [
        (2, "new_category", "Oslo"),
        (3, "out_of_range", 500),
    ]


def test_in_distribution_rows_are_rarely_reported():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=6000), rng.lognormal(size=6000), rng.random(6000) < 0.003, np.full(6000, 0.1)]
    model = bernoullinet.train(X[:1000], X[:1000, 0] > 0, **QUICK_SETTINGS)
    assert bernoullinet.predict(model, X[1000:].astype(np.float32)).unusual_rows < 25


def test_training_outlier_does_not_widen_range():
    assert compute_rounded_range(np.r_[np.tile(np.arange(18.0, 80), 5), 1996]) == (18, 80)


@given(COLUMNS)
def test_range_tightly_encloses_short_column(values):
    low, high = compute_rounded_range(values)
    width = np.ptp(values) or abs(values[0])
    assert -1e-4 * width <= values.min() - low <= 0.06 * width
    assert -1e-4 * width <= high - values.max() <= 0.06 * width


@given(COLUMNS)
def test_rounded_knots_keep_their_order(values):
    assert (np.diff(round_by_spacing(np.sort(values))) > 0).all()
