import csv
import datetime
import io
import json
import signal
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bernoullinet
from bernoullinet.births.user_files import read_table
from bernoullinet.cli import main
from bernoullinet.inference.scored_output import stream_scored_file
from bernoullinet.inference.scoring import Scorer
from bernoullinet.settings.training import PredictOptions
from bernoullinet.store.model_store import Store
from bernoullinet.tables import output
from bernoullinet.tables.csv_text import DEFAULT_DIALECT, Dialect, format_csv_line
from bernoullinet.tables.formats import delimited, jsonlines, parquet_writer
from bernoullinet.tables.memory import wrap_rows
from support.models import QUICK_SETTINGS
from support.server import BIN_DIRECTORY, wait_until
from support.tables import SERIALIZERS, as_csv, as_json_lines, as_parquet, as_xlsx


def round_trip_cells(cells, dialect=DEFAULT_DIALECT):
    """Round-trip `cells` through the row writer and the column writer, whose output must be equal."""
    rows = [[cell] for cell in cells]
    expected = b"".join(format_csv_line(row, dialect) for row in [["a", "p"], *([cell, 0.1] for cell in cells)])
    for table in wrap_rows(rows, ["a"]), read_table(io.BytesIO(as_parquet(["a"], rows))):
        table.get_dialect = lambda: dialect
        blocks = [output.OutputBlock(batch, [np.full(len(batch), 0.1, np.float32)]) for batch in table]
        assert b"".join(output.iter_file_chunks(table, ["p"], iter(blocks), "csv")) == expected
    records = list(csv.reader(io.StringIO(expected.decode(), newline=""), delimiter=dialect.separator))[1:]
    assert {record[1] for record in records} == {f"0{dialect.decimal}1"}
    return [record[0] for record in records]


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", '=HYPERLINK("x","y")'])
def test_formulas_are_escaped(cell):
    assert round_trip_cells([cell]) == ["'" + cell]


def test_negative_numbers_are_not_escaped():
    cells = ["-1.5", "-1,5", "+3", "-2e-3", "-$3.50", "-3,50 €", "a-b"]
    assert round_trip_cells([*cells, None]) == [*cells, ""]
    assert round_trip_cells([-1.5, 2.0]) == ["-1.5", "2"]


def test_long_numbers_keep_their_digits():
    assert round_trip_cells([49301234567.0, 1.5, float("nan")]) == ["49301234567", "1.5", ""]


@given(
    st.lists(st.text('-=+@1e.,;|" \t\r\né', max_size=5), min_size=1, max_size=20),
    st.builds(Dialect, st.sampled_from(",;\t|."), st.sampled_from(".,")),
)
def test_text_round_trips_with_at_most_a_leading_apostrophe(cells, dialect):
    assert [cell.removeprefix("'") for cell in round_trip_cells(cells, dialect)] == cells


@cache
def get_model():
    x = np.linspace(-3, 3, 200)
    return bernoullinet.train({"x": x}, (x > 0).astype(int), **QUICK_SETTINGS)


def score_file(data, format="csv", **options):
    predict_options = PredictOptions(**options)
    table = read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), predict_options)
    return b"".join(stream_scored_file(Scorer(table, get_model(), predict_options), format))


def predict_probability(x):
    return bernoullinet.predict(get_model(), {"x": [x]}).probabilities[0]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,n\n2.5,é\n", {}, "x,n,probability,label\n2.5,é,0.P,1\n"),
        ("\ufeffx;n\r\n2,5;é\r\n", {}, "\ufeffx;n;probability;label\n2,5;é;0,P;1\n"),
        ("x;n\n2.5;a\n", {}, "x;n;probability;label\n2.5;a;0.P;1\n"),
        ("x;n\n2;a\n", {}, "x;n;probability;label\n2;a;0,P;1\n"),
        ("x;n\n2;a\n", {"decimal": "."}, "x;n;probability;label\n2;a;0.P;1\n"),
        ('x\tn\n2,5\t"a,=1"\n', {}, 'x\tn\tprobability\tlabel\n2,5\t"a,=1"\t0,P\t1\n'),
        ('x,n\n"2,5",a\n', {}, 'x,n,probability,label\n"2,5",a,"0,P",1\n'),
        ("sep=|\nx|n\n2.5|a\n", {}, "sep=|\nx|n|probability|label\n2.5|a|0.P|1\n"),
        ("x\n2.5\n", {}, "x,probability,label\n2.5,0.P,1\n"),
        ("x\n2,5\n", {}, "x;probability;label\n2,5;0,P;1\n"),
        ("x;n\n2,5;é\n", {"encoding": "cp1252"}, "\ufeffx;n;probability;label\n2,5;é;0,P;1\n"),
        ("x;n\n", {}, "x;n;probability;label\n"),
    ],
)
def test_scored_csv_keeps_input_dialect(text, options, expected):
    actual = score_file(text.encode(options.get("encoding", "utf-8")), **options).decode()
    digits = str(predict_probability(2 if "\n2;" in text else 2.5))[2:]
    assert actual == expected.replace("P", digits)


NAMES = ["code", "x", "label"]
ROWS = [["=1+1", 2.5, "old"], ["007", -2.0, None]]


@pytest.mark.parametrize(
    "serialize", [save for save in SERIALIZERS if save is not as_xlsx]
)  # xlsx stores "=1+1" as a formula
def test_parquet_and_json_lines_preserve_numbers_and_text(serialize):
    expected = [
        {
            "code": "=1+1",
            "x": 2.5,
            "input_label": "old",
            "probability": pytest.approx(predict_probability(2.5)),
            "label": 1,
        },
        {
            "code": "007",
            "x": -2,
            "input_label": None,
            "probability": pytest.approx(predict_probability(-2)),
            "label": 0,
        },
    ]
    assert pq.read_table(io.BytesIO(score_file(serialize(NAMES, ROWS), "parquet"))).to_pylist() == expected
    assert list(map(json.loads, score_file(serialize(NAMES, ROWS), "jsonl").splitlines())) == expected


@given(st.lists(st.tuples(st.floats(-1e300, 1e300) | st.none(), st.text() | st.none()), min_size=1))
def test_json_lines_round_trip_any_number_and_text(rows):
    names = ["a", 'the "b"']
    for table in wrap_rows(rows, names), read_table(io.BytesIO(as_parquet(names, rows))):
        lines = b"".join(
            output.iter_file_chunks(table, [], (output.OutputBlock(batch, []) for batch in table), "jsonl")
        )
        assert [tuple(json.loads(line)[name] for name in names) for line in lines.split(b"\n")[:-1]] == rows


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_scanned_and_parsed_json_lines_give_the_same_output(monkeypatch, format):
    data = '{"x": 2.0, "n": NaN, "s": "=é"}\n{"x": -1.5, "n": 7, "s": ""}\n{"n": null, "x": 3, "s": null}\n{"x": 1}'
    actual = score_file(data, format)
    monkeypatch.setattr(jsonlines, "scan_json_cells", lambda *_: None)
    assert actual == score_file(data, format)
    assert format != "csv" or actual.decode().splitlines()[1].startswith("2,,'=é,0.")


@given(st.lists(st.text('-=+@\uff1d1.,;" \té', max_size=4), min_size=1, max_size=10))
def test_text_of_a_scanned_csv_file_is_escaped_like_a_single_row(cells):
    table = read_table(
        io.BytesIO(as_csv(["x", "text"], [[1, cell] for cell in cells])), PredictOptions(header_row=1, separator=",")
    )
    blocks = [output.OutputBlock(batch, []) for batch in table]
    rows = [[1, cell or ""] for batch in table for cell in batch.get_cells(1)]
    assert [cell.strip() for _, cell in rows] == [cell.strip() for cell in cells]
    assert b"".join(output.iter_file_chunks(table, [], iter(blocks), "csv")) == b"".join(
        map(format_csv_line, [["x", "text"], *rows])
    )


def test_dates_are_written_as_iso_8601():
    timestamps = [datetime.datetime(1850, 1, 2, 3, 4), datetime.datetime(2020, 1, 2, 0, 0, 0, 500), None]
    assert round_trip_cells(timestamps) == ["1850-01-02T03:04:00", "2020-01-02T00:00:00.000500", ""]
    assert round_trip_cells([datetime.date(850, 1, 2)]) == ["0850-01-02"]


def test_parquet_output_keeps_input_types():
    data = as_parquet(["id", "x", "day", "tags"], [[2**60 + 1, 2, datetime.date(1850, 1, 2), [1, 2]]])
    actual = pq.read_table(io.BytesIO(score_file(data, "parquet")))
    assert actual.select(range(4)).equals(pq.read_table(io.BytesIO(data)))
    assert actual.schema.field("probability").type == pa.float32()
    row = json.loads(score_file(data, "jsonl"))
    assert (row["id"], row["day"], row["tags"]) == (2**60 + 1, "1850-01-02", [1, 2])


def test_parquet_row_groups_allow_initially_empty_columns(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30)
    monkeypatch.setattr(parquet_writer, "ROW_GROUP_BYTES", 200)
    rows = [[i / 100, None if i < 50 else "late", i] for i in range(100)]
    file = pq.ParquetFile(io.BytesIO(score_file(as_csv(["x", "note", "note"], rows), "parquet")))
    assert file.num_row_groups > 2
    assert file.read(["x", "note", "note_2"]).to_pylist()[-1] == {"x": 0.99, "note": "late", "note_2": "99"}
    assert pq.read_table(io.BytesIO(score_file("x,n\n", "parquet"))).column_names == ["x", "n", "probability", "label"]


def test_json_lines_with_mixed_types_yield_one_parquet_schema(monkeypatch):
    monkeypatch.setattr(jsonlines, "BLOCK_CHARACTERS", 1)
    data = as_json_lines(["x", "n"], [[1, None], [1.5, 7], ["2", "a"], [3, [1]]])
    actual = pq.read_table(io.BytesIO(score_file(data, "parquet"))).to_pydict()
    assert (actual["x"], actual["n"]) == ([1, 1.5, 2, 3], [None, "7", "a", "[1]"])


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Store(Path("models")).publish("m", get_model())
    return tmp_path


def test_output_extension_selects_format(working_directory):
    Path("new.csv").write_text("x;n\n2,5;=a\n")
    for name in ("out.Parquet", "out.jsonl", "out.txt"):
        assert main(["predict", "new.csv", "--model", "m", "--device", "cpu", "-o", name]) == 0
    assert pq.read_table("out.Parquet")["n"].to_pylist() == ["=a"]
    assert json.loads(Path("out.jsonl").read_text())["x"] == 2.5
    assert Path("out.txt").read_text().startswith("x;n;probability;label\n2,5;'=a;0,")


def test_sigterm_leaves_no_partial_file(working_directory):
    Path("new.csv").write_text("x\n" + "1.5\n" * 8_000_000)
    Path("out.jsonl").write_text("earlier")
    command = [
        BIN_DIRECTORY / "bernoullinet",
        "predict",
        "new.csv",
        "--model",
        "m",
        "--device",
        "cpu",
        "-o",
        "out.jsonl",
    ]
    with subprocess.Popen(command) as process:
        wait_until(lambda: list(working_directory.glob(".*.partial")), interval=0.002)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(path.name for path in working_directory.iterdir()) == ["models", "new.csv", "out.jsonl"]
    assert Path("out.jsonl").read_text() == "earlier"


def test_cancellation_stops_scoring_between_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 30)
    batches = []

    def check_cancelled():
        if len(batches) == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        for batch in Scorer(
            read_table(io.BytesIO(b"x\n" + b"1.5\n" * 1000)), get_model(), check_cancelled=check_cancelled
        ):
            batches.append(batch)
    assert len(batches) == 2
