import io

import numpy as np
import pandas as pd
import pytest

import bernoullinet
from bernoullinet.births.detection import build_births_table, find_births, require_births
from bernoullinet.births.fields.dates import format_utc
from bernoullinet.births.user_files import read_table
from bernoullinet.charts.recipes import make_recipe
from bernoullinet.settings.births import BirthOptions, Recipe, RecipeOptions
from bernoullinet.settings.reading import ColumnOptions
from support import get_reference_file
from support.astrodatabank import build_entry, build_export
from support.errors import raises_error
from support.models import train_cached_model


class Settings(ColumnOptions, BirthOptions, RecipeOptions):
    pass


def parse_csv(text):
    return read_table(io.BytesIO(text.encode()))


def parse_utc_times(text, **options):
    rows = parse_csv(text)
    reader = require_births(rows, Settings(**options))
    return format_utc(np.concatenate([reader.read_batch(batch, drop=False)[0] for batch in rows])[:, 0])


def test_date_in_later_batch_resolves_date_order():
    rows = "date,time,zone,lat,lon\n" + "01/02/1950,10:00,UTC,48.5,2.5\n" * 70_000
    with raises_error("ambiguous_date", "date_order", row=2, column="date"):
        find_births(parse_csv(rows), Settings(missing="drop"))
    resolved_table = parse_csv(rows + "02/13/1950,10:00,UTC,48.5,2.5\n")
    first, *extra = resolved_table
    births, _ = find_births(resolved_table, Settings()).read_batch(first.take(np.arange(len(first)) == 0), drop=False)
    assert extra and format_utc(births[:, 0]) == ["1950-01-02T10:00:00Z"]


def test_date_column_of_only_midnights_has_no_times():
    rows = "date,zone,lat,lon\n1950-01-13 00:00:00,UTC,48.5,2.5\n1950-01-14 {}:00:00,UTC,48.5,2.5\n"
    assert parse_utc_times(rows.format("09")) == ["1950-01-13T00:00:00Z", "1950-01-14T09:00:00Z"]
    with raises_error("missing_time", row=2, column="date"):
        parse_utc_times(rows.format("00"))


def test_rows_may_mix_universal_and_local_times():
    rows = "utc,date,time,latitude,longitude\n1950-01-13 10:00,,,48.5,2.5\n,1950-01-13,10:00,48.5,2.5\n"
    assert parse_utc_times(rows) == ["1950-01-13T10:00:00Z", "1950-01-13T09:00:00Z"]
    assert parse_utc_times(rows, zone="UTC")[1] == "1950-01-13T10:00:00Z"


def test_two_columns_for_one_field_require_an_option():
    rows = "dob,date,lat,lon\n1950-01-13 10:00Z,1980-05-06,48.5,2.5\n"
    with raises_error("ambiguous_column", "'dob', 'date'", field="date_column"):
        parse_utc_times(rows)
    settings = Settings(event_date_column="date")
    assert make_recipe(settings, find_births(parse_csv(rows), settings).has_events) == Recipe(name="event")


def test_births_that_would_fail_in_training_are_rejected_at_parsing():
    rows = "utc,latitude,longitude\n1950-01-13 10:00,48.5,2.5\n1950-01-13 10:00,70,20\n"
    with raises_error("out_of_range", "Placidus", row=3, column="latitude"):
        parse_utc_times(rows, houses="placidus")
    with raises_error("missing_column", field="event_date_column"):
        require_births(parse_csv(rows), Settings(), Recipe(name="event"))


def test_training_warns_of_offshore_births():
    rows = parse_csv("utc,latitude,longitude\n1950-01-13 10:00,45.76,4.84\n1950-01-13 10:00,45.76,-4.84\n")
    reader = find_births(rows, Settings())
    assert reader.read_batch(next(iter(rows)), drop=False)[1].all()
    assert reader.warnings[0].startswith("1 ") and "offshore" in reader.warnings[0]


def test_json_birth_without_longitude_is_a_row_error():
    births = build_births_table([{"utc": "1950-01-13 10:00", "latitude": 1}])
    with raises_error("missing_place", row=1, column="longitude"):
        find_births(births, Settings()).read_batch(next(iter(births)), drop=False)


def test_open_gauquelin_export_is_parsed_unmodified():
    rows = read_table(get_reference_file("data/gauquelin/ogdb-time.csv"))
    reader = find_births(rows, Settings(), reserved={rows.require_column("OCCU")})
    births = np.concatenate(
        [births[valid_mask] for births, valid_mask in (reader.read_batch(batch, drop=True) for batch in rows)]
    )
    assert not reader.baseline_only and len(births) == 20_727
    assert [count for _, count in reader.dropped.most_common(3)] == [1758, 1614, 438]
    assert list(dict(reader.dropped.most_common(3))) == [
        "no Universal Time",
        "no coordinates",
        "a coordinate has the wrong sign",
    ]
    in_paris = (np.abs(births[:, 1] - 48.86) < 0.02) & (np.abs(np.abs(births[:, 2]) - 2.34) < 0.02)
    assert in_paris.sum() > 500 and (births[in_paris, 2] > 0).all()


@pytest.mark.parametrize("midnight", ["0:00", "00:00", "12:00:00 AM", "00:00:00.000000", "00:00:00+01:00"])
def test_every_midnight_format_counts_as_missing_time(midnight):
    rows = f"date,lat,lon\n1/13/1950 {midnight},48.5,2.5\n1/14/1950 {midnight},48.5,2.5\n"
    with raises_error("missing_time", row=2, column="date"):
        parse_utc_times(rows)
    assert parse_utc_times(rows + "1/15/1950 12:00 PM,48.5,2.5\n")[0] == "1950-01-12T23:00:00Z"


def test_unrecognized_date_header_requires_date_column():
    rows = "Syntynyt,Kello,lat,lon\n13.01.1950,10:00,48.5,2.5\n"
    with raises_error("missing_column", "'Syntynyt'", field="date_column"):
        parse_utc_times(rows)
    assert parse_utc_times(rows, date_column="Syntynyt", time_column="Kello") == ["1950-01-13T09:00:00Z"]
    assert find_births(parse_csv(rows), Settings(columns="lat,lon")) is None


def test_daylight_saving_column_is_applied():
    rows = "date,time,tz,DST,lat,lon\n1990-07-13,10:00,{},yes,48.5,2.5\n"
    for zone in ("+1", "+2", "Europe/Paris", ""):
        assert parse_utc_times(rows.format(zone)) == ["1990-07-13T08:00:00Z"]


def test_option_that_does_not_apply_to_births_is_rejected():
    rows = [{"utc": "1950-01-13 10:00", "latitude": 48.5, "longitude": 2.5, "sex": "f", "label": 1}]
    with raises_error("conflicting_settings", field="min_rodden_rating"):
        bernoullinet.train(rows, min_rodden_rating="AA")


def test_prediction_counts_skipped_export_entries(tmp_path):
    (path := tmp_path / "export.xml").write_bytes(
        build_export(build_entry(1), build_entry(2, time='time_unknown="yes"'))
    )
    result = bernoullinet.predict(train_cached_model("births"), path)
    assert len(result.probabilities) == 1 and result.dropped == {"no birth time": 1}


def test_study_warns_of_skipped_export_entries(tmp_path):
    (path := tmp_path / "export.xml").write_bytes(build_export(build_entry(1), build_entry(2, place="")))
    assert any("no coordinates: 1" in warning for warning in bernoullinet.study(path)["warnings"])


def test_feature_groups_accepts_comma_separated_text():
    assert Settings(feature_groups="signs, sectors").feature_groups == ("signs", "sectors")


def test_identifier_columns_do_not_prevent_birth_detection():
    rows = "".join(f"1950-01-13 10:00,48.5,2.5,{100 + i},{i % 3},{7 * i}\n" for i in range(30))
    reader = find_births(parse_csv("utc,latitude,longitude,subject,country_id,case number\n" + rows), Settings())
    assert not reader.baseline_only and not reader.warnings


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ("name,Syntynyt,Kello,Paikka\nAnn,1981-07-09,14:20,Leeds", "missing_column"),
        ("dob,time,sport\n1981-07-09,14:20,golf", "missing_column"),
        ("name,dob,town\nAnn,1981-07-09,Leeds", "missing_time"),
        (
            "dateA,timeA,latA,lonA,dateB,timeB,latB,lonB\n" + ",".join(["1981-07-09,14:20,40.7,-74"] * 2),
            "ambiguous_column",
        ),
    ],
)
def test_required_births_with_unrecognized_columns_are_rejected(rows, code):
    with raises_error(code):
        parse_utc_times(rows)


def test_reserved_country_column_still_disambiguates_town():
    rows = parse_csv("dob,time,town,country\n1981-07-09,14:20,London,Canada")
    births, _ = find_births(rows, Settings(), reserved={3}).read_batch(next(iter(rows)), drop=False)
    assert births[0, 2] == pytest.approx(-81.2, abs=0.1)


def test_birth_date_is_not_read_from_another_date_column():
    submitted_at = "2024-05-06 09:00"
    for columns, cells in (
        ("Date of birth,time", "1981-07-09,14:20"),
        ("birth_year,birth_month,birth_day,time", "1981,7,9,14:20"),
    ):
        assert parse_utc_times(f"Timestamp,{columns},lat,lon\n{submitted_at},{cells},53.8,-1.55") == [
            "1981-07-09T13:20:00Z"
        ]
    for columns in ("Timestamp,child_dob", "date,child_dob"):
        with raises_error("ambiguous_column", "date_column", column=columns.split(",")[1]):
            parse_utc_times(f"{columns},lat,lon\n{submitted_at},1981-07-09 14:20,53.8,-1.55")


def test_hour_column_does_not_override_full_timestamp():
    assert parse_utc_times("born,hour,lat,lon\n1981-07-09 14:20,14,53.8,-1.55") == ["1981-07-09T13:20:00Z"]


def test_dataframe_of_only_midnights_has_no_times():
    frame = pd.DataFrame({"utc": ["1940-12-12 00:00:00", "1941-02-03 00:00:00"], "latitude": 48.5, "longitude": 2.5})
    with raises_error("missing_time", "00:00:00Z", column="utc"):
        bernoullinet.features(train_cached_model("births"), frame)
    assert len(bernoullinet.features(train_cached_model("births"), frame.assign(utc=frame["utc"] + "Z"))) == 2
