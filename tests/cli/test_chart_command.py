import csv
import io
import json

import numpy as np
import pytest

from bernoullinet.charts import Recipe, feature_names, features, read_records
from bernoullinet.cli import main
from support.astrodatabank import build_entry, build_event, build_export
from support.errors import assert_names

BIRTHS = """Name;Birth date;Time;Lat;Lon;champion
=1+1;24/04/1924;20:00;48,86;2,34;1
No time;01/02/1950;;48,86;2,34;0
Last;01/02/1950;24:00;47n11;20e12;0
"""


@pytest.fixture
def run_chart(capsys, tmp_path):
    def run_chart(*arguments, file=None):
        if file is not None:
            (tmp_path / "births").write_bytes(file)
        status = main(["chart", *([str(tmp_path / "births")] if file else []), *arguments])
        return status, *capsys.readouterr()

    return run_chart


def test_one_birth_from_flags(run_chart):
    flags = "--date 1979-12-25 --time 09:00 --zone -05:00 --latitude -12.05 --longitude 77w03 --houses equal"
    status, out, _ = run_chart(*flags.split())
    (chart,) = json.loads(out)["charts"]
    assert (status, chart["utc"]) == (0, "1979-12-25T14:00:00Z")
    assert chart["cusps"][1] == pytest.approx(chart["ascendant"] + 30)


def test_error_names_the_flag(run_chart):
    status, out, err = run_chart("--date", "1983-09-25", "--time", "02:30", "--latitude", "48.9", "--longitude", "2.3")
    assert (status, out) == (1, "")
    assert_names(err, "--time", "'02:30'")


def test_invalid_row_prevents_all_output_unless_it_is_dropped(run_chart):
    status, out, err = run_chart(file=BIRTHS.encode())
    assert (status, out) == (1, "") and "row 3, column 'Time'" in err
    status, out, err = run_chart("--missing", "drop", file=BIRTHS.encode())
    actual = [(chart["row"], chart["utc"]) for chart in json.loads(out)["charts"]]
    assert actual == [(2, "1924-04-24T19:00:00Z"), (4, "1950-02-01T23:00:00Z")]
    assert "1: no birth time" in err


def test_feature_table_contains_births_exact_features_and_other_columns(run_chart):
    header, *rows = csv.reader(io.StringIO(run_chart("--missing", "drop", "--features", file=BIRTHS.encode())[1]))
    recipe = Recipe(name="natal")
    assert header == ["utc", "latitude", "longitude", *feature_names(recipe), "Name", "champion"]
    assert [row[-2:] for row in rows] == [["'=1+1", "1"], ["Last", "0"]]
    births = read_records([dict(zip(header[:3], row, strict=False)) for row in rows])
    assert np.array_equal(np.array([row[3:-2] for row in rows], np.float32), features(recipe, births))


def test_event_features_from_astrodatabank(run_chart):
    data = build_export(build_entry(1, events=build_event()), build_entry(2))
    _, out, err = run_chart("--features", "--adb-event", "Relationship", "--keep", "adb_id", file=data)
    (row,) = csv.DictReader(io.StringIO(out))
    assert (row["event_date"], row["adb_id"]) == ("1950-06-17", "1") and "direction_sun_to_moon" in row
    assert "1: no such event" in err
