"""A model file must not reveal its training rows."""

import json
import re

import numpy as np
import pytest
from safetensors import safe_open

import bernoullinet
from bernoullinet.cli import main
from bernoullinet.html_report import model_page
from support import ROOT
from support.births import make_births
from support.models import QUICK_SETTINGS
from support.tables import as_workbook

N = 300


def read_model_contents(path):
    """Return a model file's metadata text, and every number in that text or in an array other than the weights."""
    with safe_open(path, "numpy") as file:
        text = file.metadata()["model"]
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    assert not [name for name in arrays if name.startswith("seen")]
    text_numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text), float)
    return text, np.concatenate(
        [text_numbers, *(array.ravel() for name, array in arrays.items() if name[0] not in "Wb")]
    )


def export_model(interface, tmp_path):
    path = tmp_path / "shared.safetensors"
    assert not main(["export", interface.name, "--models", str(interface.directory), "-o", str(path)])
    return path


def make_patient_columns():
    rng = np.random.default_rng(0)
    return {
        "income": 1000 + rng.lognormal(10, size=N),
        "dose": np.r_[np.zeros(N - 1), 123456.789],
        "biopsy": [None] * (N - 1) + [7654.321],
        "illness": ["Fabry"] + ["Pompe"] * 4 + rng.choice(["asthma", "gout"], N - 5).tolist(),
        "y": rng.integers(0, 2, N),
    }


@pytest.mark.parametrize("settings", [{}, {"early_stopping": False, "epochs": 2, "missing": "fill"}])
def test_model_file_omits_cells_rare_categories_and_filename(interface, tmp_path, settings):
    rows = make_patient_columns()
    interface.train(rows, label="y", columns=list(rows)[:-1], **settings)
    text, numbers = read_model_contents(export_model(interface, tmp_path))
    assert "asthma" in text and not re.search("Fabry|Pompe|ward 7|patients", text)
    model = interface.store.load(interface.name)
    sums = [123456.789 / count for count in (N, model.report["rows"]["train"])]
    cells = np.r_[rows["income"], 123456.789, 7654.321, sums]
    assert not np.isclose(numbers[:, None], cells, rtol=1e-6, atol=0).any()


@pytest.mark.parametrize("settings", [{}, {"sheet": "Oncology"}])
def test_model_file_and_html_report_omit_sheet_name(tmp_path, settings):
    (tmp_path / "rows.xlsx").write_bytes(as_workbook(Oncology=[["x", "label"], *([k % 7, k % 2] for k in range(40))]))
    model = bernoullinet.train(tmp_path / "rows.xlsx", **QUICK_SETTINGS | settings)
    bernoullinet.save_model(model, tmp_path / "m")
    assert model.report["data"]["file"]["sheet"] == "Oncology"
    assert "Oncology" not in read_model_contents(tmp_path / "m")[0] + model_page(model)


def test_sparse_column_is_excluded_or_rounded_to_one_digit():
    rows = make_patient_columns() | {"biopsy": [1234.56, 1234.99, *[None] * (N - 2)]}
    assert list(bernoullinet.train(rows, label="y", **QUICK_SETTINGS).report["data"]["columns_left_out"]) == ["biopsy"]
    assert bernoullinet.train(rows, label="y", columns="biopsy", **QUICK_SETTINGS).usual.ranges == {
        "biopsy": (1000, 2000)
    }


def test_model_file_omits_births(interface, tmp_path):
    records, _ = make_births(N)
    births = {name: [record[name] for record in records] for name in records[0]}
    interface.train(births | {"y": np.arange(N) % 2}, label="y", epochs=2, evidence=False, feature_groups=["signs"])
    text, numbers = read_model_contents(export_model(interface, tmp_path))
    assert not any(record["utc"][:10] in text for record in records)
    assert not np.isin(numbers, births["latitude"] + births["longitude"]).any() and numbers.max() < 2e6
    assert json.loads(text)["usual"]["births"]["year"] == [1880, 1980]


def test_value_of_one_person_in_many_rows_is_rare():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(120), 6)
    illness = np.where(person == 0, "Fabry", np.where(person % 2, "asthma", "gout"))
    model = bernoullinet.train(
        {"patient": person, "illness": illness, "label": rng.integers(0, 2, 720)}, **QUICK_SETTINGS
    )
    assert model.signature.feature_names == ("illness=asthma", "illness=gout", "illness (rare)")


def test_model_file_grows_with_the_network_and_not_with_the_row_count(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    for rows in (2_000, 20_000):
        X = rng.normal(size=(rows, 4))
        model = bernoullinet.train(X, X[:, 0] + rng.normal(size=rows) > 0, **QUICK_SETTINGS | {"epochs": 3})
        bernoullinet.save_model(model, tmp_path / "m")
        network_arrays = [model.theta, *model.scaling.piecewise.to_arrays().values()]
        sizes.append((tmp_path / "m").stat().st_size - sum(array.nbytes for array in network_arrays))
    assert sizes[1] - sizes[0] < 18_000 / 8  # less than one bit for each added row


def test_row_hashes_are_stored_but_not_exported(interface, tmp_path):
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=2 * N), "y": rng.integers(0, 2, 2 * N)}
    interface.train({name: column[:N] for name, column in rows.items()}, label="y", epochs=2, test_fraction=0)
    imported = bernoullinet.load_model(export_model(interface, tmp_path))
    assert interface.train(rows, label="y", epochs=1, continue_from=1).report["rows"]["test"] == pytest.approx(
        60, abs=2
    )
    report = bernoullinet.train(rows, label="y", epochs=1, continue_from=imported).report
    assert report["test"] is None and any("continue_from" in line and "held out" in line for line in report["warnings"])


@pytest.mark.parametrize("name", ["births", "records"])
def test_version_1_file_is_saved_as_version_2_with_same_predictions(tmp_path, name):
    old = bernoullinet.load_model(ROOT / f"tests/fixtures/0.1.0/models/{name}/1.safetensors")
    bernoullinet.save_model(old, tmp_path / "m")
    read_model_contents(tmp_path / "m")
    new = bernoullinet.load_model(tmp_path / "m")
    X = np.random.default_rng(0).normal(0, 50, (20, old.dims[0]))
    assert new.signature == old.signature and np.array_equal(new.predict_probability(X), old.predict_probability(X))
