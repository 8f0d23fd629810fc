"""Real-world birth files. Through every interface, each yields the correct UTC time and coordinates, or an error."""

import datetime as dt
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.datetime import MAC_EPOCH

import bernoullinet
from bernoullinet.births.timezones.local_time import OFFSHORE_WARNING, ZONE_WARNING
from bernoullinet.births.timezones.regional_time import ZONE_OVERRIDES
from bernoullinet.charts import read_records
from bernoullinet.cli import main
from bernoullinet.errors import InvalidInput
from bernoullinet.reports.doubtful_times import DoubtfulTimes, key_counts_by_code
from support import get_reference_file
from support.errors import assert_names, assert_problem, raises_error
from support.models import QUICK_SETTINGS, make_birth_records, train_cached_model
from support.server import wait_until

DENVER = (39.74, -104.98)
LEEDS = (53.8, -1.55)
DENVER_BIRTH = ("1979-11-06T04:40:00Z", *DENVER)


def join_lines(*lines):
    return "\n".join(lines).encode()


def build_workbook(header, *rows, epoch=None, formats=()):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch or workbook.epoch
    for row in (header.split(","), *rows):
        workbook.active.append(row)
    for cell, number_format in dict(formats).items():
        workbook.active[cell].number_format = number_format
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def build_parquet(timestamps):
    return pd.DataFrame({"utc": timestamps, "latitude": LEEDS[0], "longitude": LEEDS[1]}).to_parquet()


VALID_FILES = {
    "am/pm": (join_lines("date,time,am_pm,lat,lon", "1979-11-05,9:40,p.m.,39.74,-104.98"), [DENVER_BIRTH]),
    "hemispheres": (join_lines("date,time,lat,NS,lon,EW", "1979-11-05,21:40,39.74,N,104.98,W"), [DENVER_BIRTH]),
    "west in the header": (join_lines("date,time,Lat,Longitude (W)", "1979-11-05,21:40,39.74,104.98"), [DENVER_BIRTH]),
    "zone of UTC": (join_lines("date,time,zone,lat,lon", "1979-11-06,04:40,UTC,39.74,-104.98"), [DENVER_BIRTH]),
    "daylight": (
        join_lines(
            "date,time,tz,summer time,lat,lon", "1999-06-01,12:00,0,yes,53.8,-1.55", "1999-06-01,12:00,1,yes,53.8,-1.55"
        ),
        [("1999-06-01T11:00:00Z", *LEEDS)] * 2,
    ),
    "universal pair": (join_lines("UT date,UT time,lat,lon", "1979-11-06,04:40,39.74,-104.98"), [DENVER_BIRTH]),
    "parts": (join_lines("day,month,year,hour,min,lat,lon", "5,Nov,1979,21,40,39.74,-104.98"), [DENVER_BIRTH]),
    "one column": (join_lines("Birthday,Hour,Position", '5 Nov 1979,21:40,"39.74, -104.98"'), [DENVER_BIRTH]),
    "town": (
        join_lines("dob,tob,city,state", "1979-11-05,21:40,Denver,CO"),
        [("1979-11-06T04:40:00Z", 39.73915, -104.9847)],
    ),
    "aaf": (
        join_lines(
            "#: saved by some program",
            "#A93:Roe,Kim,w,5.7.1979g,21:40,Denver,CO (US)",
            "#B93:*,39n45,105w00,7hw00,1",
            "#COM:born in a storm, at home",
            "#A93:Opening,*,e,1.1.1990,12:00,Denver,US",
            "#A93:Roe,Al,m,1.1.1880,12:00,Leeds,GB",
            "#B93:2407716.00417,53n48,1w30,*,L",
        ),
        [("1979-07-06T03:40:00Z", 39.75, -105), ("1880-01-01T12:06:00Z", 53.8, -1.5)],
    ),
    "regional time": (
        join_lines(
            "date,time,lat,lon",
            "1910-02-03,08:00,48.08,7.36",
            "1910-02-03,08:00,48.69,6.18",
            "1940-12-01,08:00,43.3,5.4",
        ),
        [
            ("1910-02-03T07:00:00Z", 48.08, 7.36),
            ("1910-02-03T07:50:39Z", 48.69, 6.18),
            ("1940-12-01T07:00:00Z", 43.3, 5.4),
        ],
    ),
    "workbook before 1900": (
        build_workbook(
            "date,time,lat,lon", (dt.date(1885, 2, 3), dt.time(8), *LEEDS), (dt.date(1925, 2, 3), dt.time(9), *LEEDS)
        ),
        [("1885-02-03T08:00:00Z", *LEEDS), ("1925-02-03T09:00:00Z", *LEEDS)],
    ),
    "negative zone cell": (
        build_workbook(
            "date,time,zone,lat,lon",
            ("1979-11-05", "21:40", -7 / 24, *DENVER),
            epoch=MAC_EPOCH,
            formats={"C2": "hh:mm"},
        ),
        [DENVER_BIRTH],
    ),
    "workbook with a midnight": (
        build_workbook("born,lat,lon", (dt.datetime(1990, 1, 5), *LEEDS), (dt.datetime(1990, 1, 6, 7), *LEEDS)),
        [("1990-01-05T00:00:00Z", *LEEDS), ("1990-01-06T07:00:00Z", *LEEDS)],
    ),
}

# Each case is (file content, error code, values that the message must name).
INVALID_FILES = {
    "west-positive offset": (
        join_lines("date,time,zone,lat,lon", "1979-11-05,21:40,7,39.74,-104.98"),
        "inconsistent_birth",
        ["column 'zone'", "offset's sign", "-07:00"],
    ),
    "east-negative offset": (
        join_lines("date,time,zone,lat,lon", "1979-11-05,21:40,-1,48.2,16.4"),
        "inconsistent_birth",
        ["column 'zone'", "offset's sign", "+01:00"],
    ),
    "unsigned longitude": (
        join_lines("date,time,zone,lat,lon", "1979-11-05,21:40,-7,39.74,104.98"),
        "inconsistent_birth",
        ["column 'lon'", "-104.98"],
    ),
    "unsigned latitude": (
        join_lines("date,time,zone,lat,lon", "1979-11-05,21:40,Africa/Johannesburg,26.2,28.0"),
        "inconsistent_birth",
        ["column 'lat'", "-26.2"],
    ),
    "zone mismatch": (
        join_lines("date,time,zone,lat,lon", "1979-11-05,21:40,America/Chicago,39.74,-104.98"),
        "inconsistent_birth",
        ["America/Chicago", "America/Denver"],
    ),
    "1940 demarcation line": (
        join_lines("date,time,lat,lon", "1940-12-01,08:00,46.6,3.3"),
        "ambiguous_local_time",
        ["+02:00", "+01:00"],
    ),
    "no time": (join_lines("date,lat,lon", "1979-11-05,39.74,-104.98"), "missing_time", ["birth_times=unknown"]),
    "only the time in UTC": (
        join_lines("date,Time (UTC),lat,lon", "1979-11-05,21:40,39.74,-104.98"),
        "ambiguous_local_time",
        ["'Time (UTC)'", "`zone`"],
    ),
    "invalid month": (
        join_lines("year,month,day,time,lat,lon", "1979,13,5,21:40,39.74,-104.98"),
        "invalid_date",
        ["row 2, column 'month'", "'13'"],
    ),
    "placeholder noon": (
        join_lines("date,time,time_unknown,lat,lon", "1979-11-05,12:00,yes,39.74,-104.98"),
        "missing_time",
        ["'time_unknown'", "birth_times"],
    ),
    "ambiguous town": (
        join_lines("date,time,town", "1979-11-05,21:40,Springfield"),
        "ambiguous_town",
        ["Missouri", "Massachusetts"],
    ),
    "couples": (
        join_lines(
            "dob,tob,town,partner_dob,partner_tob,partner_town", "1979-11-05,21:40,Denver,1980-01-01,10:00,Leeds"
        ),
        "ambiguous_column",
        ["'dob', 'tob', 'town'", "'partner_dob', 'partner_tob', 'partner_town'"],
    ),
    "dates as timestamps": (
        build_parquet(pd.to_datetime(["1950-01-02", "1960-03-04"])),
        "missing_time",
        ["1950-01-02"],
    ),
    "dates as UTC timestamps": (
        build_parquet(pd.to_datetime(["1950-01-02", "1960-03-04"], utc=True)),
        "missing_time",
        ["1950-01-02"],
    ),
}


@pytest.fixture(scope="module")
def model(server):
    """A model whose output depends on the birth's time and coordinates. The server serves it as `births`."""
    model = train_cached_model("births")
    bernoullinet.save_model(model, path := server.directory.with_name("births.safetensors"))
    assert main(["import", str(path), "--model", "births", "--models", str(server.directory)]) == 0
    return model


@pytest.fixture
def run_chart(capsys):
    def run_chart(path, *flags):
        status = main(["chart", str(path), *flags])
        out, err = capsys.readouterr()
        return json.loads(out)["charts"] if status == 0 else err

    return run_chart


def to_records(rows):
    return [dict(zip(("utc", "latitude", "longitude"), row, strict=True)) for row in rows]


def post_predict_file(server, content):
    return server.post("/predict", data={"model": "births"}, files={"file": content})


@pytest.mark.parametrize("case", VALID_FILES)
def test_valid_file_yields_same_births_in_every_interface(case, tmp_path, run_chart, model, server):
    content, expected = VALID_FILES[case]
    (path := tmp_path / "file").write_bytes(content)
    assert [actual["utc"] for actual in run_chart(path)] == [utc for utc, _, _ in expected]
    expected_features = bernoullinet.features(model, to_records(expected))
    assert bernoullinet.features(model, path) == pytest.approx(expected_features, abs=1e-4)
    body = wait_until(lambda: (response := post_predict_file(server, content)).status_code != 404 and response).json()
    assert body["probabilities"] == pytest.approx(model.predict_probability(expected_features), abs=1e-4)


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_is_rejected_by_every_interface(case, tmp_path, run_chart, model, server):
    content, code, values = INVALID_FILES[case]
    (path := tmp_path / "file").write_bytes(content)
    with raises_error(code, *values) as raised:
        bernoullinet.predict(model, path)
    detail = str(raised.value).splitlines()[0]
    response = wait_until(lambda: (response := post_predict_file(server, content)).status_code != 404 and response)
    assert_problem(response, 422, code, detail)
    assert detail in run_chart(path)


@pytest.mark.parametrize(
    ("name", "ascendants"),
    [
        ("ampm-column.csv", [206.94]),
        ("hemisphere-columns.csv", [226.85, 206.94]),
        ("utc-in-two-columns.csv", [216.93]),
        ("split-date.csv", [206.94]),
        ("export.aaf", [206.94]),
        ("one-coordinate-column.csv", [206.94]),
        ("towns.csv", [206.9, 216.2, 177.5, 102.9]),
    ],
)
def test_reference_files_yield_expected_ascendants(name, ascendants, run_chart):
    assert [actual["ascendant"] for actual in run_chart(get_reference_file(f"cases/{name}"))] == pytest.approx(
        ascendants, abs=0.06
    )


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("zone-named-tz-str.csv", ["14:20"]),
        ("daylight-column.csv", ["13:20"]),
        ("local-time-in-doubt.csv", ["09:00"] * 2),
        ("births/work-shift.csv", ["05:10", "08:45", "10:20"]),
        ("births/dst-in-parts.csv", ["10:00"]),
        ("births/dst-flags.csv", ["11:00", "12:00", "10:00"]),
    ],
)
def test_reference_files_yield_expected_utc_times(name, times, run_chart):
    assert [actual["utc"][11:16] for actual in run_chart(get_reference_file(f"cases/{name}"))] == times


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("stale-julian-day.aaf", ["1983-03-19T02:25", "1984-03-17 20:25"]),
        ("longitude-sign.csv", ["longitude's sign", "48.86, 2.34"]),
    ],
)
def test_reference_files_with_contradictions_are_rejected(name, values, run_chart):
    assert_names(run_chart(get_reference_file(f"cases/births/{name}")), *values)


def test_chart_names_unused_columns(tmp_path, capsys):
    (path := tmp_path / "file").write_bytes(join_lines("date,time,half,lat,lon", "1979-11-05,9:40,PM,39.74,-104.98"))
    assert main(["chart", str(path)]) == 0
    assert "'half'" in capsys.readouterr().err


def test_zone_mismatch_errors_name_the_wrong_sign(run_chart):
    _, *lines = run_chart(get_reference_file("cases/zone-contradicts-place.csv")).splitlines()
    assert all(f"{part}'s sign" in line for part, line in zip(("offset", "longitude", "latitude"), lines, strict=True))


def test_first_remedy_resolves_the_error(tmp_path, model):
    for lines in (
        ("date,Kello,lat,lon", "1979-11-05,21:40,39.74,-104.98"),
        ("date,time,Paikka", "1979-11-05,21:40,Denver"),
        ("date,Time (UTC),lat,lon", "1979-11-06,04:40,39.74,-104.98"),
        ("date,time,town,date2,time2,town2", "1979-11-05,21:40,Denver,1980-01-01,10:00,Leeds"),
    ):
        (path := tmp_path / "file").write_bytes(join_lines(*lines))
        with pytest.raises(InvalidInput) as raised:
            bernoullinet.features(model, path)
        actual = bernoullinet.features(model, path, **raised.value.remedies[0].settings)
        assert actual == pytest.approx(bernoullinet.features(model, to_records([DENVER_BIRTH])), abs=1e-3)


def test_chart_includes_uncertain_offset_warning(server, tmp_path, run_chart):
    people = [{"date": date, "time": "10:00", "place": "Denver, Colorado"} for date in ("1950-07-01", "1970-07-01")]
    (path := tmp_path / "file").write_text("\n".join(map(json.dumps, people)))
    for early, late in (server.post("/charts", json={"births": people}).json()["charts"], run_chart(path)):
        assert "United States before 1967" in early["doubt"] and "doubt" not in late
        assert (late["place"]["name"], late["place"]["state"]) == ("Denver", "Colorado")
    with pytest.warns(UserWarning, match="United States before 1967"):
        read_records(people)


def test_prediction_counts_uncertain_offsets(server, model, tmp_path, capsys):
    people = [{"date": f"{year}-07-01", "time": "10:00", "place": "Denver, Colorado"} for year in (1950, 1960, 1970)]
    request = {"model": "births", "births": people}
    response = wait_until(lambda: (response := server.post("/predict", json=request)).is_success and response).json()
    assert response["doubtful_times"] == {"united_states_before_1967": 2}
    assert "doubtful_times" not in server.post("/predict", json=request | {"births": people[2:]}).json()
    assert bernoullinet.predict(model, people).doubtful_times == response["doubtful_times"]
    csv_response = server.post("/predict", json=request, headers={"Accept": "text/csv"})
    assert csv_response.headers["BernoulliNet-Doubtful-Times"] == "2"
    pd.DataFrame(people).to_csv(path := tmp_path / "people.csv", index=False)
    assert main(["predict", str(path), "--model", "births", "--models", str(server.directory)]) == 0
    assert "United States before 1967: 2" in capsys.readouterr().err


def test_each_cause_of_an_uncertain_offset_has_a_code_in_the_schema():
    causes = {override.cause for override in ZONE_OVERRIDES if not override.zone} | {OFFSHORE_WARNING, ZONE_WARNING}
    assert key_counts_by_code(dict.fromkeys(causes, 1)).keys() == DoubtfulTimes.__optional_keys__


def test_report_lists_towns_and_counts_uncertain_offsets():
    towns = ["Denver, CO", "Leeds", "Leeds", "Lyon France"]
    people = [{"date": f"{1951 + n % 9}-02-{1 + n % 27}", "time": "10:00", "town": towns[n % 4]} for n in range(80)]
    report = bernoullinet.train(people, np.arange(80) // 4 % 2, feature_groups=["signs"], **QUICK_SETTINGS).report
    assert [(place["name"], place["town"], place["rows"]) for place in report["data"]["places"]] == [
        ("Leeds", "Leeds, England, United Kingdom", 40),
        ("Denver, CO", "Denver, Colorado, United States", 20),
        ("Lyon France", "Lyon, Auvergne-Rhône-Alpes, France", 20),
    ]
    assert report["data"]["doubtful_times"] == {"united_states_before_1967": 20}
    assert any("UTC offset of 20 " in warning for warning in report["warnings"])


@pytest.mark.parametrize("parse_options", [{"zone": "UTC"}, {"calendar": "julian"}])
def test_prediction_reuses_training_parse_options(parse_options, tmp_path, server):
    people = [
        {"date": birth["utc"][:10], "time": "12:00", "latitude": 45.75, "longitude": 4.85}
        for birth in make_birth_records(60)
    ]
    model = bernoullinet.train(
        people, np.arange(60) % 2, feature_groups=["longitudes"], **parse_options, **QUICK_SETTINGS
    )
    bernoullinet.save_model(model, path := tmp_path / "model.safetensors")
    expected_features = bernoullinet.features(model, people, **parse_options)
    assert np.array_equal(bernoullinet.features(bernoullinet.load_model(path), people), expected_features)
    assert not np.allclose(bernoullinet.features(model, people, zone="auto", calendar="gregorian"), expected_features)

    name = f"read-by-{next(iter(parse_options))}"
    store_flags = ["--model", name, "--models", str(server.directory)]
    pd.DataFrame(people).to_csv(table := tmp_path / "people.csv", index=False)
    assert (
        main(["import", str(path), *store_flags])
        == main(["predict", str(table), "-o", str(tmp_path / "out.csv"), *store_flags])
        == 0
    )
    response = wait_until(
        lambda: (response := server.post("/predict", json={"model": name, "births": people})).is_success and response
    )
    for actual in (response.json()["probabilities"], pd.read_csv(tmp_path / "out.csv")["probability"].tolist()):
        assert actual == pytest.approx(model.predict_probability(expected_features), abs=1e-5)


@pytest.mark.parametrize(
    ("query", "state"),
    [
        ("Paris France", "Île-de-France"),
        ("London UK", "England"),
        ("Washington, D.C.", "District of Columbia"),
        ("Toronto, Ontario", "Ontario"),
        ("Sydney, NSW", "New South Wales"),
        ("Mumbai, Maharashtra", "Mahārāshtra"),
    ],
)
def test_place_search_and_chart_geocode_identically(server, query, state, capsys):
    first = server.get("/places", params={"q": query}).json()["places"][0]
    assert query.startswith(first["name"]) and first["state"] == state
    assert main(["chart", "--utc", "1990-01-01T10:00Z", "--place", query, "--zodiac", "lahiri"]) == 0
    request = {"births": [{"utc": "1990-01-01T10:00Z", "place": query}], "zodiac": "lahiri"}
    (chart,) = server.post("/charts", json=request).json()["charts"]
    assert [chart] == json.loads(capsys.readouterr().out)["charts"] and chart["place"] == first
    assert chart["bodies"]["sun"]["longitude"] == pytest.approx(257.0, abs=0.1)


def test_study_lists_towns_and_counts_uncertain_offsets():
    people = [
        {"date": f"{1951 + n % 9}-02-{1 + n % 27}", "time": f"{5 + n % 14}:00", "place": "Denver"} for n in range(60)
    ]
    data = bernoullinet.study(people)["data"]
    assert [place["town"] for place in data["places"]] == ["Denver, Colorado, United States"]
    assert list(data["doubtful_times"].values()) == [60]
