import datetime as dt
import zoneinfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bernoullinet.births.fields.dates import format_utc, to_epoch_day
from bernoullinet.births.timezones.zones import find_zone_names
from bernoullinet.charts import compute_charts, parse_births, read_records
from bernoullinet.settings.births import Birth, BirthOptions
from support.births import make_births
from support.errors import raises_error

PARIS = {"latitude": 48.853, "longitude": 2.349}


def compute_chart(**birth):
    return compute_charts(read_records([PARIS | birth])).to_json()[0]


def parse_utc(**birth):
    return format_utc(read_records([PARIS | birth])[:, 0])[0]


def test_local_mean_time_applies_before_standard_time():
    for zone in (None, "LMT", "Europe/Berlin"):
        ulm = compute_chart(date="1879-03-14", time="11:30", zone=zone, latitude=48.4, longitude=9.99)
        assert ulm["utc"] == "1879-03-14T10:50:02Z"
        assert ulm["ascendant"] == pytest.approx(101.646, abs=0.0005)


def test_local_mean_time_uses_historical_date_line():
    assert parse_utc(date="1840-06-02", time="12:00", latitude=14.6, longitude=121) == "1840-06-03T03:56:00Z"


def test_repeated_local_time_is_rejected_with_both_offsets():
    with raises_error("ambiguous_local_time", "Europe/Paris", "+02:00", "+01:00"):
        compute_chart(date="1983-09-25", time="02:30", zone="Europe/Paris")
    assert compute_chart(date="1983-09-25", time="02:30", zone="+02:00")["ascendant"] == pytest.approx(
        124.265, abs=0.002
    )
    assert compute_chart(date="1983-09-25", time="02:30", zone="+01:00")["ascendant"] == pytest.approx(
        135.213, abs=0.002
    )


@pytest.mark.filterwarnings("ignore:.*UTC offset")
@pytest.mark.parametrize(
    ("date", "zone", "expected"),
    [
        ("1930-01-15", "Europe/Amsterdam", "11:40:28"),
        ("1930-07-15", "Europe/Amsterdam", "10:40:28"),
        ("1962-07-15", "Europe/Oslo", "10:00:00"),
        ("1962-07-15", "Europe/Stockholm", "11:00:00"),
        ("1950-01-15", "Iceland", "13:00:00"),
        ("2150-07-15", "europe/amsterdam", "10:00:00"),
    ],
)
def test_each_zone_has_its_own_history(date, zone, expected):
    assert parse_utc(date=date, time="12:00", zone=zone) == f"{date}T{expected}Z"


def test_host_zone_files_are_not_read(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Kathmandu").write_text("not a zone")
    zoneinfo.reset_tzpath([str(tmp_path)])
    try:
        assert parse_utc(date="2000-01-01", time="12:00", latitude=27.7, longitude=85.3) == "2000-01-01T06:15:00Z"
    finally:
        zoneinfo.reset_tzpath()


def test_zone_is_derived_from_coordinates():
    melbourne = compute_chart(date="1979-12-26", time="01:00", latitude="37.81 S", longitude="144.96 E")
    assert melbourne["utc"] == "1979-12-25T14:00:00Z"
    assert melbourne["bodies"]["moon"]["longitude"] == pytest.approx(354.907, abs=0.001)
    assert parse_utc(date="1930-01-15", time="12:00", latitude=52.37, longitude=4.9) == "1930-01-15T11:40:28Z"
    births = np.array([[0, 52.37, 4.9, 0], [0, -37.81, 144.96, 0], [0, 52.37, 4.9, 0]])
    assert find_zone_names(births) == ["Europe/Amsterdam", "Australia/Melbourne", "Europe/Amsterdam"]


def test_julian_calendar_dates_are_converted():
    julian_chart = compute_chart(utc="1602-05-01T02:06:00Z", calendar="julian")
    assert julian_chart["utc"] == "1602-05-11T02:06:00Z"
    assert julian_chart["bodies"]["sun"]["longitude"] == pytest.approx(49.987, abs=0.001)
    assert parse_utc(utc="1700-02-29 12:00", calendar="julian") == "1700-03-11T12:00:00Z"


def test_atlas_coordinates_are_parsed():
    actual = compute_chart(date="2001-01-01", time="01:01", zone="+01:00", latitude="47n11", longitude="20e12")
    assert actual["ascendant"] == pytest.approx(203.079, abs=0.002)


@pytest.mark.parametrize(
    ("text", "degrees"),
    [
        *[("2e1", 2 + 1 / 60), ("74w0", -74), ("45E1133", 45.1925), ("45°11'33\"W", -45.1925), ("W 3.5", -3.5)],
        *[("4.875E+01", 48.75), ("\uff14\uff18\uff0e5", 48.5), ("2\u00ba30\u203236\u2033 E", 2.51)],
        *[("-0:30", -0.5), ("2,35", 2.35), ("\u22122.35", -2.35), ("2.35°", 2.35), (1e-7, 1e-7), ("2.5E", 2.5)],
    ],
)
def test_longitude_formats_are_parsed(text, degrees):
    assert read_records([{"utc": "2000-01-01 00:00", "latitude": 0, "longitude": text}])[0, 2] == pytest.approx(degrees)


@pytest.mark.parametrize(
    "birth",
    [
        {"utc": "1924-04-25T00:00:00.000Z"},
        {"utc": "1924-04-24 24:00"},
        {"utc": "1924-04-25T01:00:00+01:00"},
        {"date": "1924-04-24", "time": "24:00", "zone": "UTC"},
        {"date": "1924-04-24", "time": dt.timedelta(days=1), "zone": "UTC"},
        {"date": dt.date(1924, 4, 25), "time": dt.datetime(1899, 12, 30, 1)},
        {"date": "25/4/1924", "time": "1 AM"},
        {"date": "Friday, 25 April 1924", "time": "1.00 am"},
        {"date": "le 25 avril 1924", "time": "01:00:00 a. m."},
        {"date": "4/25/1924 12:00 am", "zone": 0},
        {"date": "25. 4. 1924", "time": "1h00"},
        {"date": "April 24, 1924", "time": "7:00 p.m.", "zone": "UTC-5", "latitude": 40.7, "longitude": -74},
        {"date": "25-Apr-1924", "time": "05:30", "zone": 5.5, "latitude": 19.1, "longitude": 72.9},
        {"date": "19240425", "time": "00:09:21", "zone": "+00:09:21"},
        {"date": "1924-04-25T00:00:00", "time": "01:00:00"},
        {"date": "1924-04-25T01:00+01:00", "zone": "Europe/Paris"},
    ],
)
def test_timestamp_formats_are_parsed(birth):
    assert parse_utc(**birth) == "1924-04-25T00:00:00Z"


@pytest.mark.parametrize(
    ("birth", "column", "code", "values"),
    [
        ({"date": "1983-03-27", "time": "02:30"}, "time", "invalid_time", ["02:30", "+01:00", "+02:00"]),
        ({"date": "1950-01-01"}, "date", "missing_time", ["birth_times"]),
        ({"date": "1950-01-01", "time": "unknown"}, "time", "missing_time", ["birth_times"]),
        ({"date": "1950-01-01 00:00:00"}, "date", "missing_time", ["birth_times"]),
        ({"date": "1950-01-01T00:00:00.000Z"}, "date", "missing_time", ["birth_times"]),
        ({"date": "1/1/1950 12:00:00 AM"}, "date", "missing_time", ["birth_times"]),
        ({"date": "1950-01-01", "time": "10:00", "zone": -300}, "zone", "invalid_time_zone", ["IANA", -300]),
        ({"date": "1950-01-01", "time": "10:00", "zone": 10800}, "zone", "invalid_time_zone", ["IANA", 10800]),
        ({"utc": [["1950-01-01 10:00"]]}, "utc", "wrong_type", ["[['1950-01-01 10:00']]"]),
        ({"utc": "1950-01-01"}, "utc", "missing_time", ["birth_times"]),
        ({"utc": "1900-02-29 10:00"}, "utc", "invalid_date", ["Gregorian", "1900-02-29"]),
        ({"utc": "1599-12-31 23:59"}, "utc", "out_of_range", [1600, 2200]),
        ({"date": "0001-01-01", "time": "10:00"}, "date", "out_of_range", [1600, 2200]),
        ({"date": "24/04/24", "time": "10:00"}, "date", "invalid_date", ["year", "24/04/24"]),
        ({"date": "abt 3 MAY 1950", "time": "10:00"}, "date", "invalid_date", ["abt 3 MAY 1950"]),
        ({"date": "before May 3, 1950", "time": "10:00"}, "date", "invalid_date", ["before May 3, 1950"]),
        ({"date": "01/02/1950", "time": "10:00"}, "date", "ambiguous_date", ["day_first", "month_first"]),
        ({"date": "1950-01-01", "time": "24:01"}, "time", "invalid_time", ["00:00", "24:00", "24:01"]),
        ({"date": "1950-01-01 09:00", "time": "10:00"}, "time", "inconsistent_birth", ["09:00", "10:00"]),
        ({"date": "1950-01-01", "time": "10:00", "zone": "EST"}, "zone", "invalid_time_zone", ["IANA", "EST"]),
        ({"date": "1950-01-01", "time": "10:00", "zone": "../../zones"}, "zone", "invalid_time_zone", ["IANA"]),
        ({"date": "1950-01-01", "time": "10:00", "zone": "5.30"}, "zone", "invalid_time_zone", ["IANA", "5.30"]),
        ({"date": "1950-01-01", "time": "10:00Z", "zone": "+01:00"}, "zone", "inconsistent_birth", ["+00:00"]),
        ({"date": "1950-01-01", "time": "10:00", "longitude": -30}, "longitude", "invalid_coordinates", [-30, "zone"]),
        (
            {"date": "1990-01-01", "time": "10:00", "latitude": 43.8, "longitude": 87.6},
            "time",
            "ambiguous_local_time",
            ["+08:00", "+06:00"],
        ),
        ({"utc": "1950-01-01 10:00", "date": "1950-01-01"}, "utc", "inconsistent_birth", ["date"]),
        ({"utc": "1950-01-01 10:00", "latitude": "20e12"}, "latitude", "invalid_coordinates", ["47n11", "20e12"]),
        ({"utc": "1950-01-01 10:00", "latitude": True}, "latitude", "invalid_coordinates", ["47n11", True]),
        ({"utc": "1950-01-01 10:00", "latitude": 91}, "latitude", "invalid_coordinates", [-90, 91]),
        ({"utc": "1950-01-01 10:00", "longitude": None}, "longitude", "missing_place", []),
        ({"utc": "1950-01-01 10:00", "event_date": "1949-01-01"}, "event_date", "inconsistent_birth", ["1949-01-01"]),
        ({"utc": "1950-01-01 10:00", "timezone": "UTC"}, "timezone", "unknown_field", ["timezone"]),
    ],
)
def test_invalid_birth_is_rejected_with_location_and_code(birth, column, code, values):
    with raises_error(code, *values, field="births", row=2, column=column):
        read_records([PARIS | {"utc": "2000-01-01 10:00"}, PARIS | birth])


def test_date_order_is_inferred_from_whole_column():
    def parse_first_date(dates, **options):
        columns = {"utc": [f"{date} 10:00" for date in dates], "latitude": [0, 0], "longitude": [0, 0]}
        return format_utc(parse_births(columns, BirthOptions(**options)).births[:1, 0])[0][:10]

    assert parse_first_date(["01/02/1950", "13/02/1950"]) == "1950-02-01"
    assert parse_first_date(["01/02/1950", "02/13/1950"]) == "1950-01-02"
    assert parse_first_date(["01/02/1950", "03/04/1950"], date_order="month_first") == "1950-01-02"
    with raises_error("ambiguous_date", "13/02/1950", "02/13/1950"):
        parse_first_date(["13/02/1950", "02/13/1950"])


@given(st.dates(dt.date(1600, 1, 1), dt.date(2200, 12, 31)))
def test_epoch_days_match_standard_library(date):
    assert to_epoch_day(date.year, date.month, date.day, julian=False) == (date - dt.date(1970, 1, 1)).days


@settings(deadline=None, max_examples=300)
@given(
    st.sampled_from(list(Birth.model_fields)), st.text("0123456789-/:.,+ tzneap\u0662\u00b2") | st.text() | st.floats()
)
def test_any_cell_yields_a_valid_birth_or_a_row_error(field, cell):
    columns = {name: [value] for name, value in (PARIS | {"date": "1950-01-13", "time": "10:00", field: cell}).items()}
    births, row_errors = parse_births(columns, BirthOptions(date_order="day_first"))
    assert np.isnan(births).all() if row_errors else np.isfinite(compute_charts(births).bodies).all()


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"utc": "1950-02-30T10:00Z"},
        {"utc": "1950-02-03 24:00"},
        {"utc": "1950-02-03T10:00:60Z"},
        {"utc": "1950-02-03T10:00+01:00"},
        {"utc": "1599-02-03T10:00Z"},
        {"utc": "1950-02-03T10:00Z\n1950-02-03T10:00Z"},
        {"latitude": "90"},
        {"latitude": ""},
        {"latitude": "1-2"},
        {"longitude": "2e1"},
    ],
)
def test_batch_parsing_matches_single_row_parsing(overrides):
    records, _ = make_births(40)
    records[7] |= overrides
    batch_result = parse_births({field: [record[field] for record in records] for field in records[0]})
    row_results = [parse_births({field: [cell] for field, cell in record.items()}) for record in records]
    np.testing.assert_array_equal(batch_result.births, np.concatenate([result.births for result in row_results]))
    assert [error.reason for error in batch_result.faults] == [error.reason for error in row_results[7].faults]
