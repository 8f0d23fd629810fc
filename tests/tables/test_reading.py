import contextlib
import datetime
import io
import json
import re
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bernoullinet.births.user_files import read_table
from bernoullinet.errors import InvalidInput, TooLargeError
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.cells import format_cell
from bernoullinet.tables.formats import binary, delimited, jsonlines
from bernoullinet.tables.formats.size_estimates import estimate_file_size
from bernoullinet.tables.row_errors import RowErrorCollector
from support.errors import raises_error
from support.tables import SERIALIZERS, as_csv, as_json_lines, as_parquet, as_workbook, as_xlsx

NAMES = ["name", "height", "count"]
ROWS = [["Zoë", 1.5, 3], ["O'Neil, Pat", -0.25, 1200], ['say "hi"', None, 0]]


def parse_table(data, max_bytes=None, **options):
    data = data.encode() if isinstance(data, str) else data
    return read_table(io.BytesIO(data), ReadOptions(**options), max_bytes=max_bytes)


def read_numbers(table, name):
    row_errors = RowErrorCollector()
    values = [
        row_errors.parse_numbers(batch, [table.require_column(name)])[row_errors.get_valid_mask(batch), 0]
        for batch in table
    ]
    row_errors.raise_if_errors()
    return np.concatenate(values).tolist()


def read_texts(table, name):
    return [text for batch in table for text in batch.get_texts(table.require_column(name))]


def read_row_numbers(table):
    return [row for batch in table for row in batch.row_numbers.tolist()]


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_every_format_yields_same_cells(serialize):
    table = parse_table(serialize(NAMES, ROWS))
    assert table.names == tuple(NAMES)
    assert read_texts(table, "name") == [row[0] for row in ROWS]
    np.testing.assert_array_equal(read_numbers(table, "height"), [1.5, -0.25, np.nan])
    assert read_texts(table, " COUNT ") == ["3", "1200", "0"]


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        ("a,b\n1.5,x\n2,y", [2, 3]),
        ("\ufeffa,b\r\n1.5,x\r\n2,y\r\n\r\n", [2, 3]),
        ("a,b\r1.5,x\r2,y\r", [2, 3]),
        ("a\tb\n1,5\tx\n2\ty\n", [2, 3]),
        ("a|b\n1.5|x\n2|y\n", [2, 3]),
        ("sep=;\na;b\n1,5;x\n2;y\n", [3, 4]),
        (' A , B \n 1.5 , "x"\n2, "y"\n', [2, 3]),
        ("Results, 2024,,\n\n,a,b,c\n0,1.5,x,1\n,,,\n   \n1,2,y,1\n", [4, 7]),
        ("Export\nBy:,me\n\na,b,c\n1.5,x,0\n2,y,0\n", [5, 6]),
        ("By,Kim\nDate,today\n\na,b\n1.5,x\n2,y\n", [5, 6]),
        ("a,b\n1.5,x,\n2,y,\n", [2, 3]),
        ("a,b,\n1.5,x,\n2,y\n", [2, 3]),
        ('a,b,c\n1.5,x,"two\nlines"\n2,y,6" tall\n', [2, 3]),
        ("a,b\n150%,x\n2e0,y\n", [2, 3]),
    ],
)
def test_csv_variants_yield_same_cells_and_keep_row_numbers(text, expected_rows):
    table = parse_table(text)
    assert (read_numbers(table, "a"), read_texts(table, "b"), read_row_numbers(table)) == (
        [1.5, 2],
        ["x", "y"],
        expected_rows,
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1.234,5;x\n1.234;y\n", {}, [1234.5, 1234]),
        ("a;b\n1\u00a0234,5;x\n\u22127;y\n", {}, [1234.5, -7]),
        ('a,b\n"1,234.5",x\n"1,234",y\n', {}, [1234.5, 1234]),
        ("a;b\n1,234;0,5\n2,500;1\n", {}, [1.234, 2.5]),
        ("a;b\n48.125;2,5\n2.5;1\n", {}, [48.125, 2.5]),
        ("a,b\n1.234,x\n2.500,y\n", {}, [1.234, 2.5]),
        ("a;b\n1.234;x\n2.500;y\n", {"decimal": ","}, [1234, 2500]),
        ("a\n1,5\n2,25\n", {}, [1.5, 2.25]),
        ("a,b\nTRUE,x\nfalse,y\n", {}, [1, 0]),
        ('a,b\n$30.32,x\n-$5,y\n$-6,y\n"($1,200.50)",z\n7,z\n', {}, [30.32, -5, -6, -1200.5, 7]),
        ('a,b\n"$1,234",x\n$950,y\n', {}, [1234, 950]),
        ("a;b\n30,32 €;x\n-1.200\u00a0€;y\n€ 5,-;z\n", {}, [30.32, -1200, 5]),
        ("a;b\nCHF 1'200.50;x\n12 chf;y\n", {}, [1200.5, 12]),
        ("a;b\nR$ 1.234,56;x\nR$7;y\n", {}, [1234.56, 7]),
    ],
)
def test_decimal_mark_is_inferred_from_file(text, options, expected):
    assert read_numbers(parse_table(text, **options), "a") == expected


@pytest.mark.parametrize(
    ("data", "code", "values"),
    [
        ("a;b\n1;x\n1.234;y\n", "ambiguous_number", ["row 3, column 'a'", "'1.234'", "`decimal`"]),
        ("a\tb\n1\tx\n1,234\ty\n", "ambiguous_number", ["row 3, column 'a'", "'1,234'", "`decimal`"]),
        ("a,b\n1,x\n\nabout 2,y\n", "not_a_number", ["row 4, column 'a'", "'about 2'"]),
        ("a;b\n12 €;x\n1.234 €;y\n", "ambiguous_number", ["row 3, column 'a'", "'1.234 €'", "`decimal`"]),
        ("a,b\n$12,x\n£12,y\n", "not_a_number", ["row 3, column 'a'", "$", "'£12'"]),
        ("a,b\n$12,x\n$5-$9,y\n", "not_a_number", ["row 3, column 'a'", "'$5-$9'"]),
        ("a,b\n1,x\n1e999,y\n", "not_a_number", ["row 3, column 'a'", "'1e999'"]),
        ("a,b\n1,x\n2,y\n3\n4,z\n", "wrong_column_count", ["row 4:", "expected 2", "row 1", "found 1"]),
        ("a,b\n1,x\n2,5,y\n4,z\n", "wrong_column_count", ["row 3:", "expected 2", "row 1", "found 3"]),
        ("a,b,note\n1,0,\n2,5,1,\n3,1,\n", "wrong_column_count", ["row 3:", "expected 3", "row 1", "found 4"]),
        ("a,b,c\n1;2;3\n4;5;6\n", "missing_header", ["row 2:", "`header_row`"]),
        ('"a","b"\n"1",5,"x"\n"2",6,"y"\n', "wrong_column_count", ["row 2:", "expected 2", "row 1", "found 3"]),
        ('a,b\n1,x\n2,"y\n3,z\n', "malformed_input", ["row 3:", "quote"]),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "malformed_input", ["row 2:", "quote"]),
        ('a,b\n1,x\n2,"y', "malformed_input", ["row 3:", "quote"]),
        ("a,b\n1,x\n2,Zoë\n".encode("cp1252"), "unknown_encoding", ["row 3:", "`encoding`"]),
        ("a,b\n1,x\n".encode("utf-16"), "unknown_encoding", ["`encoding`"]),
        ("a,A ,a\n1,2,3\n", "duplicate_column", ["'a'"]),
        ("\n \n", "no_rows", []),
        ('{"a": 1}\n\n{"a": "x"}\n', "not_a_number", ["row 3, column 'a'"]),
        ('{"a": 1}\n{"a": -Infinity}\n', "not_a_number", ["row 2, column 'a'", "'-Infinity'"]),
        ('{"a": 1}\n{"a": 1,}\n', "malformed_input", ["row 2:", "JSON"]),
        ('{"a": 1,\n"b": 2}\n', "malformed_input", ["line 1:", "JSON"]),
        ('{"a": 1}\n[1]\n', "wrong_type", ["row 2:", "object", "[1]"]),
        (
            as_workbook(Data=[["Title"], [], ["a", "b"], [1, 2], ["#DIV/0!", 2]]),
            "not_a_number",
            ["row 5, column 'a'", "#DIV/0!"],
        ),
        (as_npy(np.array([{}], object)), "wrong_shape", ["object"]),
        (as_npy(np.zeros((4, 2)))[:-8], "malformed_input", ["56 bytes", "[4, 2]"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else type(value).__name__,
)
def test_invalid_file_is_rejected_with_location_and_code(data, code, values):
    with raises_error(code, *values):
        read_numbers(parse_table(data), "a")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encoding_option_decodes_file(encoding):
    table = parse_table(as_csv(NAMES, ROWS, encoding), encoding=encoding.removesuffix("-sig"))
    assert read_texts(table, "name")[0] == "Zoë"


def test_numeric_file_is_headerless_and_keeps_first_row():
    assert read_numbers(parse_table("1.5,2\n3,4\n"), "x1") == [1.5, 3]
    assert read_numbers(parse_table("2019,2020\n3,4\n", header_row=1), "2020") == [4]
    assert read_texts(parse_table("p,q\nr,s\n", header_row=0), "x2") == ["q", "s"]


@pytest.mark.parametrize("first", ["1.5,?,3", "1.5,NA,n/a", "1.5,,", "1.5,2,red"])
def test_first_row_with_missing_or_recurring_value_is_not_a_header(first):
    table = parse_table(f"{first}\n4,5,red\n7,8,blue\n" if "red" in first else f"{first}\n4,5,6\n7,8,9\n")
    assert (table.names, read_numbers(table, "x1")) == (("x1", "x2", "x3"), [1.5, 4, 7])


def test_name_and_years_are_a_header_even_if_repeated():
    assert parse_table("town,2019,2020\nUlm,1,2\ntown,2019,2020\nGent,3,4\n").names == ("town", "2019", "2020")


@pytest.mark.parametrize("text", ["1,2,3\n4,5\n6,7\n8\n9,10\n", "[1,2,3]\n[4,5]\n[6,7]\n8\n[9,10]\n"])
def test_row_with_wrong_column_count_is_marked_and_not_parsed(text):
    (batch,) = table = parse_table(text)
    assert (list(batch.malformed_rows), read_texts(table, "x1")) == ([1, 4], ["", "4", "6", "", "9"])
    assert list(batch.take(batch.row_numbers > 2).malformed_rows) == [4]


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("a,b\n1,Zoë\n".encode("cp1252"), [{"encoding": "cp1252"}]),
        ("a,b\n1,Zoë\n".encode("utf-16"), [{"encoding": "utf-16"}]),
        (b"a;b\n1.234;x\n", [{"decimal": "."}, {"decimal": ","}]),
        (as_workbook(Old=[["a"], [1], [2]], New=[["a"], [3], [4]]), [{"sheet": "Old"}, {"sheet": "New"}]),
    ],
    ids=["cp1252", "utf-16", "decimal", "sheet"],
)
def test_each_remedy_makes_the_file_readable(data, settings):
    with pytest.raises(InvalidInput) as raised:
        read_numbers(parse_table(data), "a")
    assert [remedy.settings for remedy in raised.value.remedies] == settings
    assert all(read_numbers(parse_table(data, **options), "a") for options in settings)


CELLS = [None, 1, 2.5, 2**63 + 1, True, "é", "a\u2028b", "2020-01-02", '", "b": "', "{", [1], {"a": 1}]


@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "b", "é", 'c" +']), st.sampled_from(CELLS), min_size=1), min_size=1),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.integers(1, 200),
)
@settings(max_examples=200)
def test_json_lines_round_trip_for_any_block_size(objects, line_end, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonlines, "BLOCK_CHARACTERS", block_size)
        table = parse_table(line_end.join(json.dumps(row, ensure_ascii=block_size % 2) for row in objects))
        assert table.names == tuple(dict.fromkeys(key for row in objects for key in row))
        for name in table.names:
            assert read_texts(table, name) == [format_cell(row.get(name)) for row in objects]
        step = line_end.count("\n")
        assert read_row_numbers(table) == list(range(1, step * len(objects) + 1, step))


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab,;"\n é', max_size=6)), min_size=1, max_size=30),
    st.sampled_from(",;\t"),
    st.integers(1, 60),
)
def test_csv_round_trips_for_any_block_size(records, separator, block_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
        table = parse_table(as_csv(["n", "t"], records, delimiter=separator), separator=separator, decimal=".")
        assert read_numbers(table, "n") == [number for number, _ in records]
        assert read_texts(table, "t") == [text.strip() for _, text in records]
        assert read_row_numbers(table) == list(range(2, len(records) + 2))


@pytest.mark.parametrize("serialize", [as_xlsx, as_parquet])
def test_dates_and_times_are_iso_text(serialize):
    cells = [datetime.date(1924, 4, 24), datetime.time(20, 5), datetime.datetime(1924, 4, 24, 19, 0, 30)]
    table = parse_table(serialize(["date", "time", "utc"], [cells]))
    assert [read_texts(table, name)[0] for name in table.names] == ["1924-04-24", "20:05:00", "1924-04-24T19:00:30"]


def build_formatted_workbook(cells, epoch=openpyxl.utils.datetime.WINDOWS_EPOCH):
    """Return a workbook with one column of (value, number format) `cells`, starting at B2."""
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.epoch = epoch
    workbook.active["B2"] = "a"
    for row, (value, code) in enumerate(cells, 3):
        workbook.active.cell(row, 2, value).number_format = code
    workbook.save(file)
    return file.getvalue()


@pytest.mark.parametrize("epoch", [openpyxl.utils.datetime.WINDOWS_EPOCH, openpyxl.utils.datetime.MAC_EPOCH])
def test_workbook_dates_and_times_follow_number_format(epoch):
    cells = {
        "1850-03-04": (datetime.date(1850, 3, 4), "dd/mm/yyyy"),
        "1601-01-01T06:30:15": (datetime.datetime(1601, 1, 1, 6, 30, 15), "yyyy-mm-dd h:mm:ss"),
        "1899-12-29T00:00:00": (datetime.datetime(1899, 12, 29), "m/d/yy h:mm"),
        "1900-02-28": (datetime.date(1900, 2, 28), "mm-dd-yy"),
        "1904-01-01": (datetime.date(1904, 1, 1), '[$-en-US]d "of the month" mmmm yyyy'),
        "1984-03-18T00:00:00": (datetime.datetime(1984, 3, 18), "YYYY-MM-DD HH:MM"),
        "1984-03-18": (datetime.datetime(1984, 3, 18), "YYYY-MM-DD"),
        "00:00:00": (datetime.time(), "h:mm AM/PM"),
        "-08:00:00": (-8 / 24, "hh:mm"),
        "-03:30:00": (-3.5 / 24, "[h]:mm"),
        "36:00:00": (1.5, "[h]:mm:ss"),
        "-8": (-8, '0 "hours"'),
    }
    assert read_texts(parse_table(build_formatted_workbook(cells.values(), epoch)), "a") == list(cells)


def replace_zip_part(data, name, transform):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(file, "w") as copy:
        for part in archive.namelist():
            copy.writestr(part, transform(archive.read(part)) if part == name else archive.read(part))
    return file.getvalue()


def test_xlsxwriter_epoch_offset_is_corrected():
    """XlsxWriter stores 1850-03-04 as -18199, whereas openpyxl stores -18198."""
    version = b'<fileVersion appName="xl" lastEdited="4" lowestEdited="4" rupBuild="4505"/><workbookPr'
    data = build_formatted_workbook([(-18199, "yyyy-mm-dd")])
    data = replace_zip_part(data, "xl/workbook.xml", lambda xml: xml.replace(b"<workbookPr ", version + b" "))
    assert read_texts(parse_table(data), "a") == ["1850-03-04"]


def test_workbook_is_read_without_resource_module(tmp_path, monkeypatch):
    (tmp_path / "resource.py").write_text("raise ModuleNotFoundError('resource')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert read_texts(parse_table(as_xlsx(NAMES, ROWS)), "count") == ["3", "1200", "0"]


def test_offset_table_keeps_sheet_row_numbers():
    table = parse_table(as_workbook(Data=[[], [], [None, None, "a", "b"], [None, None, 1, 2], [], [None, None, 3, 4]]))
    assert (read_numbers(table, "b"), read_row_numbers(table)) == ([2, 4], [4, 6])


def test_notes_sheet_is_skipped_but_two_data_sheets_are_ambiguous():
    first, second = [["a"], [1], [2]], [["a"], [3], [4]]
    assert read_numbers(parse_table(as_workbook(Notes=[["Read me"], ["Ask Kim"]], Data=first)), "a") == [1, 2]
    with raises_error("ambiguous_sheet", "'Old', 'New'", field="sheet"):
        parse_table(as_workbook(Old=first, New=second))
    assert read_numbers(parse_table(as_workbook(Old=first, New=second), sheet="new"), "a") == [3, 4]


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2", "f2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_is_read_in_any_dtype_and_order(dtype, order):
    table = parse_table(as_npy(np.array([[1, 2], [3, 4], [5, 6]], dtype, order=order)))
    assert (table.names, read_numbers(table, "x2")) == (("x1", "x2"), [2, 4, 6])


def test_structured_array_fields_are_column_names():
    table = parse_table(as_npy(np.array([(1.5, "x"), (2, "y")], [("a", "f8"), ("b", "U3")])))
    assert (read_numbers(table, "a"), read_texts(table, "b")) == ([1.5, 2], ["x", "y"])


def test_parquet_list_column_is_rejected_only_under_size_limit():
    data = as_parquet(["a", "tags", "place"], [[1, [2, 3], {"city": "Ulm"}]])
    assert read_texts(parse_table(data), "tags") == ["[2, 3]"]
    with raises_error("unusable_column", "list", column="tags"):
        parse_table(data, max_bytes=10**6)


def test_json_lines_columns_include_keys_of_every_row():
    table = parse_table('{"a": NaN}\n{"A": 2, "b": "NaN or not"}\n')
    np.testing.assert_array_equal(read_numbers(table, "a"), [np.nan, 2])
    assert read_texts(table, "b") == ["", "NaN or not"]


@pytest.mark.parametrize(
    "data",
    [
        as_xlsx(["a"], [[f"{i}" + "x" * 30_000] for i in range(50)]),
        as_parquet(["a"], [[0]] * 300_000),
        as_parquet(["a"], [["x" * 10_000]] * 200),
    ],
    ids=["xlsx", "parquet-rows", "parquet-texts"],
)
def test_file_that_decompresses_past_limit_is_rejected(data):
    assert len(data) < 50_000
    with pytest.raises(TooLargeError):
        list(parse_table(data, max_bytes=1_000_000))


@pytest.mark.parametrize(("max_bytes", "megabytes"), [(None, 512), (2**30, 128)])
def test_distant_cell_does_not_exhaust_memory(max_bytes, megabytes):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active["A1"] = workbook.active["CQ1048576"] = 1
    workbook.save(file)
    with raises_error("too_large", f" {megabytes} MB", "cells", status=413):
        parse_table(file.getvalue(), max_bytes=max_bytes)


@pytest.mark.parametrize(("first", "empty"), [("a,b\n1,2\n", "\n"), ("a,b\n1,2\n", ",\r\n"), ('{"a": 1}\n', "{}\n")])
def test_excessive_empty_rows_are_rejected_early(first, empty):
    with raises_error("malformed_input", "empty rows") as raised:
        list(parse_table(first + empty * 5_000_000))
    counts = [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", str(raised.value))]
    assert 1_000_000 <= max(counts) < 3_000_000


def test_spreadsheet_empty_rows_are_skipped():
    assert read_numbers(parse_table("a,b\n1,2\n" + ",\n" * (2**20 - 2)), "a") == [1]


def test_json_list_over_memory_limit_is_rejected():
    with pytest.raises(TooLargeError):
        parse_table("[" + "[]," * 100_000 + "[]]", max_bytes=16 * 300_000)


def test_parquet_text_batches_are_bounded_by_bytes(monkeypatch):
    monkeypatch.setattr(binary, "BATCH_TEXT_BYTES", 5000)
    table = parse_table(as_parquet(["a", "b"], [[i, "x" * 1000] for i in range(100)]))
    assert max(map(len, table)) == 5
    assert (read_numbers(table, "a"), read_row_numbers(table)) == (list(range(100)), list(range(1, 101)))


@pytest.mark.parametrize("serialize", [*SERIALIZERS, lambda _, read_row_numbers: as_npy(np.array(read_row_numbers))])
def test_file_size_is_estimated_before_reading(serialize):
    estimate = estimate_file_size(io.BytesIO(serialize(["a", "b"], [[i, i] for i in range(1000)])))
    assert 1000 <= estimate.row_count < 10_000 and 2000 <= estimate.cell_count < 20_000 and estimate.memory_bytes > 0


def test_size_estimate_uses_parquet_row_count():
    file = io.BytesIO()
    pq.write_table(pa.table({"a": pa.nulls(3_000_000, pa.float64())}), file)
    assert file.tell() < 10_000 and estimate_file_size(file).row_count == 3_000_000
    assert estimate_file_size(io.BytesIO(file.getvalue()[:-20])).row_count == 0


def test_unsupported_format_error_names_the_format():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("data.csv", "a\n1\n")
    for data, format_name in [
        (archive.getvalue(), "zip archive"),
        (b"\x89PNG\r\n", "image"),
        (b"\xd0\xcf\x11\xe0", "xls"),
    ]:
        with raises_error("unsupported_media_type", format_name, status=415):
            parse_table(data)


SAMPLES = [save(NAMES, ROWS) for save in (as_csv, as_xlsx, as_parquet, as_json_lines)] + [as_npy(np.eye(3))]


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES), st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_corrupt_file_raises_only_invalid_input(sample, fraction, garbage, is_truncated):
    offset = int(fraction * len(sample))
    corrupted = sample[:offset] + garbage + (b"" if is_truncated else sample[offset + len(garbage) :])
    assert estimate_file_size(io.BytesIO(corrupted)).row_count >= 0
    with contextlib.suppress(InvalidInput):
        table = parse_table(corrupted, max_bytes=10**7)
        for batch in table:
            for column in range(len(table.names)):
                assert len(batch.get_texts(column)) == len(batch.parse_column(column)) == len(batch)


def dump_table(data, **options):
    """Return each row's number, texts and values, or the error's message."""
    try:
        table = parse_table(data, **options)
        columns = range(len(table.names))
        rows = []
        for batch in table:
            texts = zip(*map(batch.get_texts, columns), strict=True)
            rows += zip(batch.row_numbers.tolist(), texts, map(str, batch.parse_matrix(columns) + 0), strict=True)
            rows += batch.malformed_rows.items()
        return table.names, rows
    except InvalidInput as error:
        return str(error)


NUMBER_LITERALS = [
    "0",
    "-1.50",
    "1e-7",
    "2E3",
    "0.1234567890123456789012",
    "9007199254740993",
    "null",
    "NaN",
    "007",
    "",
]
CSV_LITERALS = [*NUMBER_LITERALS, ".5", "+1", " 2", "x", '""', '"3.5"', '"a,""b"""', '5"', 'a""b', ' "c"', '"d"e', '"']
CSV_LITERALS += [" ", "\xa0", "\u3000", "\u2003\t", "€", "é"]
JSON_LITERALS = [*NUMBER_LITERALS, "true", "tru", '"x"', r'"\u00e9\""', r'"\x"', '""', '"', "[1]", "1]", "2" * 22]


@given(st.lists(st.lists(st.sampled_from(CSV_LITERALS), min_size=2, max_size=2) | st.sampled_from([[], ["1"] * 3])))
@settings(max_examples=300)
def test_csv_kernel_matches_the_csv_module(rows):
    text = "\n".join(map(",".join, [["a", "b"], *rows]))
    actual = dump_table(text, separator=",", header_row=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "scan_csv_cells", lambda *_: None)
        assert actual == dump_table(text, separator=",", header_row=1)


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("abé"), st.sampled_from(JSON_LITERALS)), max_size=3), max_size=4),
    st.sampled_from(["", " "]),
)
@settings(max_examples=300)
def test_json_kernel_matches_orjson(rows, space):
    lines = ["{" + f",{space}".join(f'"{key}":{space}{literal}' for key, literal in row) + "}" for row in rows]
    text = "\n".join(['{"a": null, "b": null}', *lines])
    actual = dump_table(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonlines, "scan_json_cells", lambda *_: None)
        assert actual == dump_table(text)


@pytest.mark.parametrize("serialize", SERIALIZERS)
def test_batch_without_rows_has_empty_columns(serialize):
    batch = next(iter(parse_table(serialize(NAMES, ROWS)))).take(np.zeros(len(ROWS), bool))
    assert [batch.get_texts(column) for column in range(len(NAMES))] == [[], [], []]


def test_json_kernel_bounds_the_search_by_key_length():
    data = b'{"a": 1}\n' * 100
    assert jsonlines.scan_json_cells(data, 100, ("b" * 100, "a"))
    assert jsonlines.scan_json_cells(data, 100, ("b" * 10_000, "a")) is None


def test_well_formed_lines_need_no_python_parser(monkeypatch):
    monkeypatch.delattr(delimited._CsvReader, "_parse_with_csv")
    monkeypatch.delattr(jsonlines, "build_row_batch")
    sparse_lines = '{"name": "Zo\\u00eb", "count": 3}\n\n{"count": 1200, "ok": true, "name": null}\n{"count": 0}'
    for data in (as_csv(NAMES, ROWS), sparse_lines):
        table = parse_table(data)
        assert read_numbers(table, "count") == [3, 1200, 0] and read_texts(table, "name")[0] == "Zoë"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_later_passes_resume_after_the_cached_block(monkeypatch, encoding, line_end):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 10_000)
    text = line_end.join(["name,count", *(f"Zoë,{count}" for count in range(3000))])
    table = parse_table(text.encode(encoding), encoding=encoding)
    next(iter(table))
    assert read_numbers(table, "count") == list(range(3000))
    assert read_row_numbers(table) == list(range(2, 3002)) and set(read_texts(table, "name")) == {"Zoë"}
