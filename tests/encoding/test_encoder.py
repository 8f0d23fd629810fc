"""Training and prediction encode the same rows identically, through every interface."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bernoullinet
from bernoullinet import charts
from bernoullinet.births.user_files import read_table
from bernoullinet.cli import main
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings

ROW_COUNT = 40
QUICK_SETTINGS = {"hidden_dims": [4], "epochs": 2, "early_stopping": False, "l1": 0, "evidence": False, "label": "y"}


@st.composite
def draw_measurements(draw):
    """Draw rows and options where the value of a number such as 1.234 depends on `decimal`."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    decimal_mark = draw(st.sampled_from(".,"))
    rows = [
        {
            "size": f"{rng.integers(1, 9)}{decimal_mark}{rng.integers(100, 999)}",
            "town": str(rng.choice(["Lyon", "lyon ", "Köln"])),
            "sun": str(rng.integers(0, 720)),
        }
        for _ in range(ROW_COUNT)
    ]
    return rows, {"decimal": draw(st.sampled_from(".,")), "angles": draw(st.sampled_from([[], ["sun"]]))}


@st.composite
def draw_births(draw):
    """Draw births and options where the UTC time depends on `zone`, `calendar` and `date_order`."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    date, time = draw(st.sampled_from([("date", "time"), ("entered", "clock")]))
    rows = [
        {
            date: f"{rng.integers(1, 13):02}/{rng.integers(1, 13):02}/{rng.integers(1950, 1970)}",
            time: f"{rng.integers(5, 23):02}:{rng.integers(60):02}",
            "latitude": "48.86",
            "longitude": "2.34",
        }
        for _ in range(ROW_COUNT)
    ]
    options = {
        "zone": draw(st.sampled_from([None, "UTC", "+03:00", "LMT"])),
        "calendar": draw(st.sampled_from([None, "julian"])),
        "date_order": draw(st.sampled_from(["day_first", "month_first"])),
        "feature_groups": ["longitudes", "house_positions"],
    }
    return rows, options | ({} if date == "date" else {"date_column": date, "time_column": time})


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_labelled_csv(path, rows):
    return write_csv(path, [row | {"y": k % 2} for k, row in enumerate(rows)])


def compute_training_features(path, options):
    train_settings = TrainSettings(**QUICK_SETTINGS, **options)
    dataset = build_dataset(read_table(path, train_settings), train_settings)
    recipe = dataset.signature.recipe
    return charts.features(recipe, dataset.births) if recipe else dataset.values + dataset.origin


@settings(max_examples=14)
@given(draw_measurements() | draw_births())
def test_every_interface_reproduces_training_features(server, tmp_path, case):
    rows, options = case
    training_path, input_path = (
        write_labelled_csv(tmp_path / "training.csv", rows),
        write_csv(tmp_path / "new.csv", rows),
    )
    store, training_features = bernoullinet.Store(server.directory), compute_training_features(training_path, options)
    version = store.publish("encoded", bernoullinet.train(training_path, **QUICK_SETTINGS, **options)).version
    model, model_fields = store.load("encoded", version), {"model": "encoded", "version": version}
    for data in (rows, input_path):
        np.testing.assert_allclose(bernoullinet.features(model, data), training_features, rtol=1e-6, atol=1e-6)

    tensors = [
        {"name": k, "shape": [ROW_COUNT], "datatype": "BYTES", "data": [row[k] for row in rows]} for k in rows[0]
    ]
    inferred = server.post(f"/v2/models/encoded/versions/{version}/infer", json={"inputs": tensors})
    flags = ["--model", "encoded", "--version", str(version), "--models", str(server.directory)]
    assert not main(["predict", str(input_path), *flags, "-o", str(tmp_path / "scored.csv")])
    probabilities_by_interface = {
        "library": bernoullinet.predict(model, rows).probabilities,
        "JSON": server.predict(**model_fields, features=rows)["probabilities"],
        "one row at a time": [server.predict(**model_fields, features=[row])["probabilities"][0] for row in rows],
        "form": server.post("/predict", data=model_fields, files={"file": input_path.read_bytes()}).json()[
            "probabilities"
        ],
        "V2": inferred.json()["outputs"][0]["data"],
        "shell": np.concatenate(
            [batch.parse_column(batch.names.index("probability")) for batch in read_table(tmp_path / "scored.csv")]
        ),
    }
    expected = model.predict_probability(training_features)
    assert expected.std() > 1e-3
    for interface, actual in probabilities_by_interface.items():
        np.testing.assert_allclose(np.array(actual, float), expected, atol=1e-5, err_msg=interface)


@pytest.mark.parametrize(
    ("birth", "options", "utc"),
    [
        ({}, {}, "1960-02-01T10:00Z"),
        ({"zone": "+03:00"}, {}, "1960-02-01T07:00Z"),
        ({}, {"zone": "auto"}, "1960-02-01T09:00Z"),
        ({}, {"date_order": "month_first"}, "1960-01-02T10:00Z"),
        ({"date": "01/13/1960"}, {}, "1960-01-13T10:00Z"),
    ],
)
def test_request_options_and_cells_override_training_parse_options(birth, options, utc):
    coordinates = {"latitude": 48.86, "longitude": 2.34}
    rows = [coordinates | {"date": f"01/02/{1900 + k}", "time": "10:00", "y": k % 2} for k in range(ROW_COUNT)]
    model = bernoullinet.train(rows, **QUICK_SETTINGS, zone="UTC", date_order="day_first")
    continued = bernoullinet.train(rows, label="y", epochs=1, continue_from=model)
    expected = bernoullinet.features(model, [coordinates | {"utc": utc}])
    for version in (model, continued):
        actual = bernoullinet.features(
            version, [coordinates | {"date": "01/02/1960", "time": "10:00"} | birth], **options
        )
        np.testing.assert_array_equal(actual, expected)
