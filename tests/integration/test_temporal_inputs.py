"""Timestamps and durations as inputs."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import bernoullinet
from bernoullinet.encoding.temporal import is_duration_column, parse_duration
from bernoullinet.store.files import read_arrays
from support.errors import raises_error
from support.tables import SERIALIZERS

RNG = np.random.default_rng(0)
TIMES = [datetime(2022, 1, 1) + timedelta(minutes=minutes) for minutes in RNG.integers(0, 10**6, 400).tolist()]
WAITS = [timedelta(seconds=seconds) for seconds in RNG.integers(0, 7200, 400).tolist()]
LABELS = [
    int(time.weekday() >= 5 or time.hour >= 18 or wait.seconds > 6000) for time, wait in zip(TIMES, WAITS, strict=True)
]
COLUMNS = {"booked": TIMES, "wait": WAITS, "label": LABELS}


@pytest.fixture(scope="module")
def temporal_model():
    return bernoullinet.train(COLUMNS, population=False, epochs=2)


def train_on_dates(texts, **settings):
    columns = {"booked": texts, "x": np.cos(np.arange(len(texts))), "label": LABELS[: len(texts)]}
    return bernoullinet.train(columns, population=False, epochs=1, **settings)


def encode_date(model, text, **options):
    return bernoullinet.features(model, {"booked": text, "x": 0}, **options).tolist()


def test_weekday_hour_and_duration_are_learned_and_apply_to_later_dates(interface):
    model = interface.train(COLUMNS, epochs=40)
    assert [spec.kind for spec in model.signature.inputs] == ["timestamp", "duration"]
    assert model.report["test"]["auc"] > 0.9
    booked = ["2031-03-05 09:00", "2031-03-08 09:00", "2031-03-05 21:00", "2031-03-05 09:00"]
    result = interface.predict({"booked": booked, "wait": ["0:10:00", "600", "PT10M", "1:58:00"]})
    assert (result.probabilities > 0.5).tolist() == [False, True, True, True] and not result.outliers


def test_features_use_the_local_time(temporal_model):
    (row,) = bernoullinet.features(temporal_model, {"booked": "2024-03-31T18:00+09:00", "wait": "1:02:03"})
    actual = dict(zip(temporal_model.signature.feature_names, row, strict=True))
    expected = dict.fromkeys(actual, 0) | {"booked_trend": 19813.75, "booked_season_sin": 1, "booked_weekday=sun": 1}
    assert actual == pytest.approx(expected | {"booked_hour": 18, "booked_hour_sin": -1, "wait": 3723}, abs=0.03)


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_every_format_gives_the_same_features(temporal_model, serialize, tmp_path):
    rows = [(TIMES[0], WAITS[0]), (None, WAITS[1]), (TIMES[2], timedelta(hours=49))]
    (tmp_path / "rows").write_bytes(serialize(["booked", "wait"], rows))
    times, waits = zip(*rows, strict=True)
    expected = bernoullinet.features(
        temporal_model, {"booked": np.array(times, "M8[ns]"), "wait": np.array(waits, "m8[ns]")}
    )
    np.testing.assert_array_equal(bernoullinet.features(temporal_model, tmp_path / "rows"), expected)


def test_trend_does_not_extrapolate(temporal_model):
    X = bernoullinet.features(temporal_model, {"booked": ["2030-01-01"] * 2, "wait": [60, 60]})
    X[1, 0] += 10_000
    assert len(set(temporal_model.predict_probability(X).tolist())) == 1


def test_model_file_has_format_version_3(temporal_model, tmp_path):
    bernoullinet.save_model(temporal_model, tmp_path / "model")
    assert read_arrays(tmp_path / "model")[1]["format_version"] == "3"
    assert bernoullinet.load_model(tmp_path / "model").signature == temporal_model.signature


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ({"booked": "soon"}, "invalid_date"),
        ({"booked": 1701011200000}, "invalid_date"),
        ({"booked": "01/02/2024"}, "ambiguous_date"),
        ({"wait": "1:75"}, "not_a_number"),
    ],
)
def test_invalid_cell_is_rejected(temporal_model, cells, code):
    with raises_error(code, *cells.values(), row=1, column=next(iter(cells))):
        bernoullinet.predict(temporal_model, {"booked": "2024-01-02", "wait": 5} | cells)


def test_inferred_field_order_is_saved():
    model = train_on_dates([f"{time:%m/%d/%Y %H:%M}" for time in TIMES])
    assert model.settings["date_order"] == "month_first"
    assert encode_date(model, "01/02/2024") == encode_date(model, "2024-01-02")
    assert encode_date(model, "01/02/2024", date_order="day_first") == encode_date(model, "2024-02-01")
    with raises_error("ambiguous_date", "25/02/2024", "month_first"):
        encode_date(model, "25/02/2024", missing="drop")


def test_ambiguous_dates_are_excluded_unless_requested():
    texts = [f"01/{month:02}/{year}" for year in range(2015, 2020) for month in range(1, 13)]
    assert list(train_on_dates(texts).report["data"]["columns_left_out"]) == ["booked"]
    assert train_on_dates(texts, date_order="day_first").signature.inputs[0].kind == "timestamp"
    with raises_error("ambiguous_date", "01/02/2015", column="booked"):
        train_on_dates(texts, columns=["booked"])


def test_date_that_only_positive_rows_have_is_a_copy_of_the_label():
    model = train_on_dates([time if label else None for time, label in zip(TIMES, LABELS, strict=True)])
    assert model.report["data"]["columns_left_out"] == {"booked": "is a copy of the label"}


def test_duration_formats():
    expected = {"1:02": 3720, "-0:00:01,5": -1.5, "-1 days +23:00:00": -3600, "2 days": 172800, "P1DT1M": 86460}
    assert {text: parse_duration(text) for text in expected} == expected
    assert not is_duration_column(["59:30", "1:02:03"]) and is_duration_column(["14:30", "09:02:03"])
