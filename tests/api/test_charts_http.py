import csv
import io

import numpy as np
import psutil
import pytest

from bernoullinet.charts import Recipe, compute_charts, feature_names, features, read_records
from support.astrodatabank import build_entry, build_export
from support.errors import assert_problem
from support.server import Server, copy_example_model

BIRTHS = [
    {"date": f"{1946 + n % 51}-{1 + n % 12}-{1 + n % 28}", "time": f"{5 + n % 15}:{n % 60:02}"}
    | {"latitude": 45 + n % 4, "longitude": 2 + n % 3}
    for n in range(600)
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that has scored one feature vector. `mapped_before_births` lists its mapped files at that time."""
    with Server(copy_example_model(tmp_path_factory.mktemp("charts") / "models")) as server:
        server.predict(model="example", features=[[0.5] * 8])
        server.mapped_before_births = list_mapped_files(server)
        yield server


def list_mapped_files(server):
    """Return the paths of the server's memory-mapped files, or None on macOS, which does not list them."""
    process = psutil.Process(server.process.pid)
    return " ".join(region.path for region in process.memory_maps()) if hasattr(process, "memory_maps") else None


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list mapped files")
def test_the_ephemeris_loads_only_for_a_birth(server):
    server.post("/charts", json={"births": BIRTHS[:1]})
    for library in ("de440", "tzfpy"):
        assert library not in server.mapped_before_births and library in list_mapped_files(server)


@pytest.mark.parametrize("birth_count", [1, 600])
def test_charts_match_the_library(server, birth_count):
    response = server.post("/charts", json={"births": BIRTHS[:birth_count], "houses": "placidus"})
    assert response.json() == {"charts": compute_charts(read_records(BIRTHS[:birth_count]), "placidus").to_json()}


@pytest.mark.parametrize("birth_count", [1, 600])
def test_features_as_json_and_as_csv(server, birth_count):
    request = {
        "births": [birth | {"event_date": "2005-06-18"} for birth in BIRTHS[:birth_count]],
        "outer_planets": True,
    }
    response = server.post("/charts/features", json=request).json()
    recipe = Recipe(**response["recipe"])
    expected = features(recipe, read_records(request["births"]))
    assert recipe == Recipe(name="event", outer_planets=True) and response["feature_names"] == list(
        feature_names(recipe)
    )
    assert np.array_equal(np.array(response["features"], np.float32), expected)
    text = server.post("/charts/features", json=request, headers={"Accept": "text/csv"}).text
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["utc", "latitude", "longitude", "event_date", *response["feature_names"]]
    assert np.array_equal(np.array(rows)[:, 4:].astype(np.float32), expected)


@pytest.mark.parametrize("path", ["/charts", "/charts/features"])
@pytest.mark.parametrize(
    ("body", "code", "values"),
    [
        ({}, "wrong_type", ["births"]),
        ({"births": [[1, 2, 3]]}, "wrong_type", ["row 1"]),
        ({"births": BIRTHS[:1], "houses": "koch"}, "invalid_value", ["houses", "koch"]),
        ({"births": [*BIRTHS, BIRTHS[0] | {"time": None}]}, "missing_time", ["row 601", "time"]),
        ({"births": [BIRTHS[0] | {"latitude": 70, "zone": "LMT"}], "houses": "placidus"}, "out_of_range", ["porphyry"]),
    ],
)
def test_invalid_request_is_rejected(server, path, body, code, values):
    assert_problem(server.post(path, json=body), 422, code, *values)


@pytest.mark.parametrize("path", ["/charts", "/charts/features"])
def test_the_documented_examples_work(server, path):
    body = server.get("/openapi.json").json()["paths"][path]["post"]["requestBody"]
    examples = body["content"]["application/json"]["examples"].values()
    assert [server.post(path, json=example["value"]).status_code for example in examples] == [200, 200]


@pytest.mark.long
def test_birth_model_predicts_identically_from_births_files_and_features(server):
    recipe = Recipe(name="natal", groups=("signs",))
    X = features(recipe, read_records(BIRTHS))
    fire_sign_indices = [feature_names(recipe).index(f"moon_sign_{sign}") for sign in ("aries", "leo", "sagittarius")]
    labels = X[:, fire_sign_indices].sum(axis=1).astype(int).tolist()
    job = server.train(model="fire", births=BIRTHS, labels=labels, feature_groups=["signs"], seed=0)
    assert job["report"]["test"]["auc"] > 0.95
    expected = pytest.approx(server.predict(model="fire", features=X[:20].tolist())["probabilities"], abs=1e-5)
    assert server.predict(model="fire", births=BIRTHS[:20])["probabilities"] == expected
    assert [server.predict(model="fire", births=[birth])["probabilities"][0] for birth in BIRTHS[:20]] == expected
    table = "Born,Time,Lat,Lon\n" + "".join(",".join(map(str, birth.values())) + "\n" for birth in BIRTHS[:20])
    assert server.post("/predict", data={"model": "fire"}, files={"file": table}).json()["probabilities"] == expected


def test_training_on_astrodatabank_counts_excluded_entries(server):
    entries = [
        build_entry(n, jd=2420000 + 37.3 * n, category="Vocation : Law" if n % 2 else "Traits") for n in range(80)
    ]
    form = {"model": "law", "adb_category": "Vocation : Law", "min_rodden_rating": "A", "epochs": "1"}
    response = server.post("/train", data=form, files={"file": build_export(*entries, build_entry(80, rating="B"))})
    data = server.wait(response.json()["id"])["report"]["data"]
    assert (data["rows"], data["positive_rows"], data["positive_label"]) == (80, 40, "yes")
    assert data["file"]["entries_left_out"] == {"Rodden rating below A": 1}
