import json
import struct

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bernoullinet.api.http import json_body
from bernoullinet.errors import MalformedInputError
from support.errors import raises_error

numbers = st.floats(-1e200, 1e200).filter(lambda x: not 0 < abs(x) < 1e-200) | st.integers(-(2**53), 2**53)
texts = st.sampled_from(['"features":[[1]]', "]]", "],[", "},{", "}]", '"births":[{', "[", "🜨", "é", "\\", ":"])
values = st.recursive(numbers | texts, lambda inner: st.lists(inner, max_size=3), max_leaves=4)
matrices = st.integers(1, 4).flatmap(lambda n: st.lists(st.lists(numbers, min_size=n, max_size=n), min_size=1))
records = st.lists(st.dictionaries(texts, values | st.none(), max_size=2), max_size=4)
named_rows = st.lists(texts, min_size=1).flatmap(
    lambda keys: st.lists(st.fixed_dictionaries(dict.fromkeys(keys, numbers)))
)
other_fields = st.dictionaries(texts, values | st.fixed_dictionaries({"features": matrices}), max_size=2)
rows = matrices | named_rows | records | values


def parse_in_chunks(text, chunk_bytes=json_body.CHUNK_BYTES):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_body, "CHUNK_BYTES", chunk_bytes)
        patch.setattr(json_body, "MAX_LARGE_DEPTH", 20)
        actual = json_body.parse_document(text)
    if isinstance(actual.get("features"), np.ndarray):
        actual["features"] = actual["features"].tolist()
    if isinstance(names := actual.get("feature_names"), tuple):
        actual["features"] = [dict(zip(names, row, strict=True)) for row in actual["features"]]
        del actual["feature_names"]
    return actual


@pytest.mark.parametrize("chunk_bytes", [1, 30, json_body.CHUNK_BYTES])
@given(other_fields, st.sampled_from(["features", "births"]), rows, other_fields, st.sampled_from([None, 1]))
@example({}, "features", [[1, 2], [3, 4], [5]], {}, None)
@example({}, "features", [[[1, 2], []], [3, 4]], {}, None)
@example({"a": {"features": [[1]]}}, "features", [], {}, None)
@example({}, "features", [[1], 2], {"a": [[3]]}, None)
@example({}, "features", [{"a": 1, "b": 2}, {"b": 3, "a": 4}], {}, None)
@example({}, "features", [{"a": 1, "b": 2}, {"a": 3}, {"a": 4, "b": 5, "c": 6}], {}, None)
@example({}, "features", [{"a": 1}, [2]], {}, None)
@example({}, "features", [{"a": 1, "b": 2}], {"feature_names": ["b"]}, None)
@example({}, "features", [[2**53 + 1]], {}, None)
@example({"a": "features"}, "features", [[5e-324, 1.7e308, 10**30, True]], {}, None)
def test_parsed_document_matches_stdlib_json(chunk_bytes, before, field, rows, after, indent):
    document = before | {field: rows} | after
    assert parse_in_chunks(json.dumps(document, indent=indent).encode(), chunk_bytes) == document


@pytest.mark.parametrize("chunk_bytes", [1, 12, json_body.CHUNK_BYTES])
@pytest.mark.parametrize("rows", [b"[[-1.5e3, 0.25], [10, 0]]", b'[{"e": 1, "ee": 2}, {"e": 3, "ee": 4}]'])
def test_corrupt_json_is_rejected_exactly_when_stdlib_rejects_it(chunk_bytes, rows):
    valid_text = b'{"a": {"b": [1, "x,]"]}, "features": %b, "c": [[], {}]}' % rows
    for offset in range(len(valid_text)):
        for insertion in (b"", *(bytes([byte]) for byte in b',:[]{}"-+.e0 \\')):
            for text in (
                valid_text[:offset] + insertion + valid_text[offset:],
                valid_text[:offset] + insertion + valid_text[offset + 1 :],
            ):
                try:
                    expected = json.loads(text)
                except ValueError:
                    with pytest.raises(MalformedInputError):
                        parse_in_chunks(text, chunk_bytes)
                else:
                    assert parse_in_chunks(text, chunk_bytes) == expected, text


@pytest.mark.parametrize("number_format", ["%r", "%.6f", "%.15e", "%.18E", "%.12g"])
def test_each_number_is_the_nearest_float(number_format):
    rng = np.random.default_rng(0)
    scales = (
        10.0 ** rng.integers(-6, 12, 50_000) if number_format == "%.6f" else 10.0 ** rng.integers(-200, 200, 50_000)
    )
    scales[::2] = 1
    literals = [number_format % value for value in (rng.normal(size=50_000) * scales).tolist()]
    literals = [text for text in literals if abs(float(text)) < 1e14 or abs(float(text)) > 1e25]  # no exact ties
    actual = json_body.parse_document(f'{{"features":[[{",".join(literals)}]]}}'.encode())["features"]
    assert actual.tobytes() == struct.pack(f"{len(literals)}d", *map(float, literals))


@pytest.mark.parametrize("text", ["9007199254740993.0", "1e23", "0.1000000000000000055511151231257827", "1e-320"])
def test_ties_and_long_numbers_are_rounded_correctly(text):
    assert parse_in_chunks(f'{{"features":[[{text}]]}}'.encode()) == {"features": [[float(text)]]}


def test_objects_of_numbers_become_a_matrix_with_names():
    actual = json_body.parse_document(rb'{"features": [{"\u00e9": 1, "b": null}, { "\u00e9" : 2,"b":3 }]}')
    assert actual["feature_names"] == ("é", "b")
    np.testing.assert_array_equal(actual["features"], [[1, np.nan], [2, 3]])
    assert parse_in_chunks(b'{"features": [{"a": 1, "a": 2}]}') == {"features": [{"a": 2}]}


def test_null_cells_become_nan_and_last_duplicate_key_is_used():
    actual = json_body.parse_document(b'\xef\xbb\xbf{"features": [[null, 1], [2, NaN]]}')["features"]
    np.testing.assert_array_equal(actual, [[np.nan, 1], [2, np.nan]])
    assert parse_in_chunks(b'{"features": [[1]], "features": [[2]]}') == {"features": [[2]]}


@pytest.mark.parametrize("rows", [[{"utc": "1950-01-01T12:00Z"}] * 9000, [[1, "a"]] * 30_000, [[1] * 10**5, [1]]])
def test_large_body_reserves_memory_and_is_parsed_in_chunks(monkeypatch, rows):
    """A single parser call would hold the GIL and block other requests."""
    sizes, reservations, from_json = [], [], json_body.from_json
    monkeypatch.setattr(json_body, "from_json", lambda text: sizes.append(len(text)) or from_json(text))
    text = json.dumps({"features": rows}).encode()
    assert json_body.parse_document(text, reservations.append) == {"features": rows}
    assert max(sizes) <= json_body.CHUNK_BYTES + 2 < len(text) < sum(reservations)


@pytest.mark.parametrize("row", [b"[]", b"{ }"])
def test_many_empty_rows_are_rejected_before_reserving_memory(row):
    reservations = []
    with raises_error("wrong_shape", "1,000,000"):
        json_body.parse_document(b'{"features":[%b]}' % b",".join([row] * 10**6), reservations.append)
    assert sum(reservations) == 0


def test_syntax_error_after_a_matrix_reports_its_original_position():
    with raises_error("malformed_input", "line 3 column 1"):
        json_body.parse_document(b'{"features": [[1],\n[2]],\n}')


def test_lone_surrogate_is_rejected_and_surrogate_pair_is_decoded():
    assert json_body.parse_document(rb'{"a":[NaN,"\ud83d\udf28"]}')["a"][1] == "🜨"
    with raises_error("malformed_input", "UTF-8"):
        json_body.parse_document(rb'{"a":["\uD83D"]}')
