import io
import tracemalloc

import pytest

from bernoullinet.births.user_files import read_table
from bernoullinet.settings.training import PredictOptions
from support.astrodatabank import build_entry, build_event, build_export
from support.errors import raises_error


def read_export(data, **options):
    return read_table(io.BytesIO(data), PredictOptions(**options))


def list_rows(table):
    return [row for batch in table for row in batch.records]


@pytest.mark.parametrize("category", ["vocation:law", "Vocation : Law : Attorney", "25"])
def test_category_sets_labels_and_skipped_entries_are_counted(category):
    data = build_export(
        build_entry(1),
        build_entry(2, category="Vocation : Lawn care"),
        build_entry(3, time='time_unknown="yes"'),
        build_entry(4, rating="C"),
        build_entry(5, jd=2100000.5),
        build_entry(6, place=""),
        build_entry(7, category=None),
        build_entry(8, kind="Mundane"),
        build_entry(9, jd="soon"),
    )
    export = read_export(data, adb_category=category, min_rodden_rating="B")
    assert dict(zip(export.names, list_rows(export)[0], strict=True)) == {
        **{"adb_id": "1", "name": "Entrée & 1", "gender": "f", "utc": "1924-04-24T19:00:00Z"},
        **{"latitude": "45.1925", "longitude": "-74.0", "label": "yes"},
    }
    assert [record[-1] for record in list_rows(export)] == ["yes", "no"]
    reasons = ["no birth time", "Rodden rating below B", "outside 1600 to 2200", "no coordinates", "no research data"]
    assert export.metadata["entries_left_out"] == dict.fromkeys([*reasons, "not a person", "unreadable time"], 1)


def test_event_code_selects_dated_events():
    data = build_export(
        build_entry(
            1,
            events=build_event()
            + build_event()
            + build_event(year=1960, calendar="j")
            + build_event("Death by Disease"),
        ),
        build_entry(
            2,
            events=build_event(day=0)
            + build_event(month=0, day=0)
            + build_event(year=1900)
            + build_event(month=2, day=30),
        ),
        build_entry(3),
    )
    export = read_export(data, adb_event="Relationship : Marriage")
    assert [(record[0], record[-1]) for record in list_rows(export)] == [("1", "1950-06-17"), ("1", "1960-06-30")]
    assert export.metadata["entries_left_out"] == {"no usable date for the event": 1, "no such event": 1}
    other_reasons = ["repeated event", "event before the birth", "impossible date"]
    assert export.metadata["events_left_out"] == {"day or month unknown": 2} | dict.fromkeys(other_reasons, 1)


def test_unknown_category_is_rejected():
    with raises_error("invalid_value", "'Law'", "Vocation : Law : Attorney", field="adb_category"):
        read_export(build_export(build_entry(1)), adb_category="Law")


@pytest.mark.parametrize("doctype", ['[<!ENTITY e "text">]', '[<!ENTITY e SYSTEM "{}">]', 'SYSTEM "{}"'])
def test_xml_entities_are_never_resolved(tmp_path, doctype):
    (tmp_path / "other").write_text('<!ENTITY e "text">')
    data = build_export(
        build_entry(1, rating="&e;"), doctype=f"<!DOCTYPE x {doctype.format((tmp_path / 'other').as_uri())}>"
    )
    with raises_error("malformed_input", "entities", "'e'"):
        read_export(data)


@pytest.mark.parametrize(
    ("data", "code", "values"),
    [
        (build_export(build_entry(1), build_entry(2))[:-90], "malformed_input", ["XML", "line 15"]),
        (build_export(build_entry(1)).replace(b"UTF-8", b"none"), "malformed_input", ["encoding", "none"]),
        (b"<?xml version='1.0'?><workbook/>", "malformed_input", ["astrodatabank_export", "'workbook'"]),
        (build_export("<a>" * 200), "malformed_input", ["depth", 100]),
        (build_export(build_entry(1, rating="X")), "no_rows", ["Rodden rating below DD: 1"]),
    ],
)
def test_invalid_export_is_rejected(data, code, values):
    with raises_error(code, *values):
        read_export(data)


def test_peak_memory_is_a_fraction_of_file_size():
    data = build_export(
        *(build_entry(n).replace("<text_data/>", f"<text_data>{'words ' * 10_000}</text_data>") for n in range(500))
    )
    tracemalloc.start()
    export = read_export(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(list_rows(export)) == 500 and peak < len(data) / 4


@pytest.mark.parametrize(
    "query", ["Death", "Death by Accident | Death, Cause unspecified", ["Death by", "Death, Cause unspecified"]]
)
def test_death_query_excludes_deaths_of_relatives(query):
    codes = ["Death by Accident", "Death, Cause unspecified", "Death of Mother"]
    data = build_export(*(build_entry(n, events=build_event(code)) for n, code in enumerate(codes)))
    export = read_export(data, adb_event=query)
    assert [record[0] for record in list_rows(export)] == ["0", "1"]
