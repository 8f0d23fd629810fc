"""The routes that exist for front ends: the page's files, the preview, the place search and the samples."""

import csv
import io
import re

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.reports.html import WEB_DIRECTORY
from bernoullinet.store.model_store import MODEL_NAME_PATTERN
from support.errors import assert_names, assert_problem


def post_preview(server, text, **fields):
    return server.post("/preview", files={"file": ("people.csv", text.encode())}, data=fields)


def fetch_preview(server, text, **fields):
    response = post_preview(server, text, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def extract_roles(document):
    return {column["name"]: (column["role"], column["note"]) for column in document["columns"]}


def search_places(server, query):
    response = server.get("/places", params={"q": query})
    assert response.status_code == 200, response.text
    return response.json()["places"]


def test_page_files_need_no_key_and_have_a_strict_content_security_policy(server):
    for path in ("/", "/static/js/main.js", "/static/index.html"):
        response = httpx.get(server.url + path)
        assert response.status_code == 200
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "unsafe" not in response.headers["content-security-policy"]
    assert httpx.get(server.url + "/static/absent.js").status_code == 404
    assert httpx.post(server.url + "/preview").status_code == 401


def test_page_references_no_external_host():
    texts = "".join(path.read_text() for path in WEB_DIRECTORY.rglob("*") if path.is_file())
    assert set(re.findall(r"https?://[\w./-]+", texts)) == {"http://www.w3.org/2000/svg"}


def test_preview_shows_resolved_births(server):
    rows = ["Ada;24.04.1924;20:00;48,85;2,35;yes", "Ben;25.04.1924;25:00;48,85;2,35;no"]
    document = fetch_preview(server, "\n".join(["Name;Born;Time;Lat;Lon;Champion", *rows]))
    assert (document["takes"], document["label"], document["row_count"]) == ("births", "Champion", 2)
    assert extract_roles(document)["Born"] == ("birth", "date")
    assert extract_roles(document)["Name"][0] == "unused"
    assert [(row["row"], row["utc"]) for row in document["rows"]] == [(2, "1924-04-24T19:00:00Z"), (3, None)]


def test_preview_counts_all_labels_of_a_sorted_file_and_shows_the_requested_row(server):
    text = "id,size,team,won\n" + "".join(
        f"{i},{i * 0.37:.2f},{'abc'[i % 3]},{int(i >= 299_990)}\n" for i in range(300_000)
    )
    document = fetch_preview(server, text, show_row="250002")
    assert extract_roles(document) == {
        "id": ("unused", "looks like an identifier"),
        "size": ("number", None),
        "team": ("category", None),
        "won": ("label", None),
    }
    assert document["columns"][3]["values"] == [{"value": "0", "rows": 299_990}, {"value": "1", "rows": 10}]
    assert document["columns"][1]["values"] is None
    assert [row["cells"][0] for row in document["rows"]] == ["0", "1", "2", "3", "4", "5", "250000"]


def test_a_preview_lists_the_many_values_of_a_named_label(server):
    text = "size,trade\n" + "".join(f"{i},trade {i}{'+writer' * (i % 2)}\n" for i in range(200))
    assert fetch_preview(server, text)["columns"][1]["values"] is None
    values = fetch_preview(server, text, label="trade", label_separator="+")["columns"][1]["values"]
    assert (values[0], len(values)) == ({"value": "writer", "rows": 100}, 201)


def test_a_preview_counts_spellings_as_training_does(server):
    document = fetch_preview(server, "height,won\n1.5,Yes\n1.6,yes\n1.7,Yes\n1.8,no\n1.9,No \n2.0,no\n2.1,no\n")
    assert document["label"] == "won"
    assert document["columns"][1]["values"] == [{"value": "no", "rows": 4}, {"value": "Yes", "rows": 3}]


def test_a_preview_suggests_a_label_with_a_mistyped_cell_and_shows_its_row(server):
    rows = [f"{i % 2},{i * 0.3:.1f},{'Yse' if i == 70 else ('Yes', 'No', 'No')[i % 3]},{i % 3}" for i in range(100)]
    document = fetch_preview(server, "\n".join(["flag,size,won,grade", *rows]))
    assert (document["label"], document["positive_label"]) == ("won", None)
    assert (document["fault"]["row"], document["fault"]["column"]) == (72, "won")
    assert document["rows"][-1]["cells"][2] == "Yse"


@given(stem=st.text(st.characters(categories=("L", "N", "S", "Zs"), include_characters="._-"), max_size=80))
def test_any_filename_yields_a_valid_model_name(server, stem):
    response = server.post("/preview", files={"file": (f"{stem}.csv", b"a,label\n1,0\n2,1\n")})
    assert re.fullmatch(MODEL_NAME_PATTERN, response.json()["model"])


def test_a_preview_suggests_no_label_for_a_list_of_events(server):
    rows = ["f,1924-04-24T19:00Z,48,2,1990-01-01", "m,1925-04-24T19:00Z,48,2,1991-01-01"]
    document = fetch_preview(server, "\n".join(["sex,utc,latitude,longitude,event_date", *rows]))
    assert (document["takes"], document["label"]) == ("events", None)


def test_preview_keeps_its_rows_when_column_roles_are_ambiguous(server):
    text = "date,time,latitude,longitude,label\n01/02/1950,10:00,51.5,0,1\n03/04/1950,10:00,51.5,0,0\n"
    document = fetch_preview(server, text)
    assert_names(document["fault"]["detail"], "date_order")
    assert (document["fault"]["column"], len(document["rows"])) == ("date", 2)
    assert fetch_preview(server, text, date_order="month_first")["rows"][0]["utc"] == "1950-01-02T10:00:00Z"


def test_preview_states_how_the_table_is_read(server):
    def build_text(extra_header, extra_cell):
        rows = [f"1980-01-{1 + n:02},10:15,Leeds,{extra_cell.format(n)},{n % 2}" for n in range(20)]
        return "\n".join([f"date,time,city,{extra_header},won", *rows])

    assert fetch_preview(server, build_text("name", "Person {}"))["read_as"] == "births"
    assert fetch_preview(server, build_text("amount", "{}.5"))["read_as"] == "table"
    assert fetch_preview(server, build_text("amount", "{}.5"), study="true")["read_as"] == "births"
    document = fetch_preview(server, text := build_text("product", "lamp"))
    assert (document["read_as"], document["fault"]["code"], document["label"]) == (
        "ambiguous",
        "ambiguous_table",
        "won",
    )
    readings = [fetch_preview(server, text, **remedy["settings"]) for remedy in document["fault"]["remedies"]]
    assert [(reading["read_as"], reading["fault"]) for reading in readings] == [("births", None), ("table", None)]


def test_preview_rejects_what_training_rejects(server):
    assert_problem(post_preview(server, "a,b\n"), 422, "no_rows")
    assert_problem(post_preview(server, "%PDF-1.7"), 415, "unsupported_media_type", "PDF")
    assert_problem(post_preview(server, "a,b\n1,2\n", colour="red"), 422, "unknown_field", field="colour")


@pytest.mark.parametrize(
    ("query", "name", "region"),
    [
        ("paris", "Paris", "France"),
        ("Paris, texas", "Paris", "Texas, United States"),
        ("springfield, IL, USA", "Springfield", "Illinois, United States"),
        ("st etienne", "Saint-Étienne", "France"),
        ("LODZ", "Łódź", "Poland"),
        ("München", "Munich", "Germany"),
        ("Москва", "Moscow", "Russia"),
        ("melbo", "Melbourne", "Australia"),
        ("vinci", "Vinci", "Italy"),
    ],
)
def test_place_search_accepts_common_spellings(server, query, name, region):
    best = search_places(server, query)[0]
    assert (best["name"], best["region"]) == (name, region)


def test_places_have_signed_coordinates_and_a_credit(server):
    place = search_places(server, "Buenos Aires")[0]
    assert (place["latitude"], place["longitude"]) == pytest.approx((-34.6, -58.4), abs=0.1)
    assert "GeoNames" in server.get("/places?q=x").json()["credit"]
    assert search_places(server, "Paris, Atlantis") == []


@given(query=st.text("pa ris,|\t\n.*é", max_size=8))
def test_any_query_returns_at_most_8_places(server, query):
    assert len(search_places(server, query)) <= 8


def test_samples_contain_their_documented_effects(server):
    era, mars = (list(csv.DictReader(io.StringIO(server.get(f"/samples/{name}").text))) for name in ("era", "mars"))
    years = {label: np.mean([int(row["utc"][:4]) for row in era if row["athlete"] == label]) for label in ("yes", "no")}
    assert years["yes"] - years["no"] > 25

    births = [{name: row[name] for name in ("utc", "latitude", "longitude")} for row in mars]
    response = server.post("/charts/features", json={"births": births, "feature_groups": ["sectors"]}).json()
    columns = [response["feature_names"].index(f"mars_sector_{sector}") for sector in (1, 4)]
    in_key_sector, is_athlete = (
        np.array(response["features"])[:, columns].any(axis=1),
        np.array([row["athlete"] == "yes" for row in mars]),
    )
    odds = [is_athlete[rows].mean() / (1 - is_athlete[rows].mean()) for rows in (in_key_sector, ~in_key_sector)]
    assert 4 < odds[0] / odds[1] < 6.5


def test_preview_of_a_cohort_resolves_births_without_an_event(server):
    rows = server.post("/preview", files={"file": server.get("/samples/transit").content}).json()["rows"]
    assert any("" in row["cells"] for row in rows) and all(row["utc"] for row in rows)
