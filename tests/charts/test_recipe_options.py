"""The recipe options `orbs` and `sector_count`, and the numbering that results state."""

import csv
import io
import json

import numpy as np
import pytest
from safetensors import safe_open

import bernoullinet
from bernoullinet.charts import Recipe, compute_charts, feature_names, features, read_records
from bernoullinet.cli import main
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.births import BODIES, RecipeOptions
from support.errors import assert_names, raises_error
from support.models import QUICK_SETTINGS, make_birth_records, train_cached_model

MARS = BODIES.index("mars")


def compute_columns(recipe, births):
    return dict(zip(feature_names(recipe), features(recipe, births).T, strict=True))


def read_file_metadata(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def test_orbs_apply_to_aspects_and_transits():
    births = read_records(make_birth_records(400))
    births[:, 3] = births[:, 0] + np.linspace(1000, 9000, 400)
    natal = compute_charts(births).longitudes
    transit = compute_charts(births[:, [3, 1, 2, 3]]).longitudes
    groups = ("aspects", "transits")
    columns = compute_columns(Recipe(name="event", groups=groups, orbs={"mars": 2}), births)
    defaults = compute_columns(Recipe(name="event", groups=groups), births)
    for name, difference in (
        ("sun_square_mars", natal[:, 0] - natal[:, MARS]),
        ("transit_sun_square_mars", transit[:, 0] - natal[:, MARS]),
    ):
        assert np.array_equal(columns[name], np.abs(difference % 180 - 90) <= (18 + 2) / 2)
        assert columns[name].sum() < defaults[name].sum()
    assert all(np.array_equal(columns[name], defaults[name]) for name in columns if "mars" not in name)


def test_default_orbs_give_an_equal_recipe():
    assert Recipe(name="natal", orbs={"mars": 6.5}, sector_count=12) == Recipe(name="natal")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"orbs": {"vulcan": 3}}, "unknown_field"),
        ({"orbs": {"mars": -1}}, "invalid_value"),
        ({"sector_count": 18}, "invalid_value"),
    ],
)
def test_invalid_recipe_option_is_rejected(options, code):
    with raises_error(code, field=next(iter(options))):
        parse_options(RecipeOptions, options)


def test_command_line_exports_the_sector_that_the_chart_shows(capsys):
    birth = {"utc": "1924-04-24T19:00Z", "latitude": 48.86, "longitude": 2.34}
    flags = [f"--{name}={value}" for name, value in birth.items()]
    assert main(["chart", *flags, "--features", "--sector-count", "36", "--orbs", '{"mars": 3}']) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    sector = int(compute_charts(read_records([birth])).sectors[0, MARS])
    assert [number for number in range(1, 37) if float(row[f"mars_sector_{number}"])] == [sector]


@pytest.mark.parametrize("sector_count", [12, 36])
def test_verdict_and_study_state_the_sector_numbering(sector_count, tmp_path):
    records = make_birth_records(600)
    sectors = compute_charts(read_records(records)).sectors[:, MARS]
    expected_count = np.sum((sectors - 1) // (36 / sector_count) == 9)
    options = {"hypotheses": ["mars_sector_10"], "sector_count": sector_count}
    settings = QUICK_SETTINGS | options | {"evidence": True, "orbs": {"mars": 3}}
    model = bernoullinet.train(records, np.arange(600) % 2, feature_groups="sectors,aspects", **settings)
    evidence, study = model.report["evidence"], bernoullinet.study(records, **options)
    for result in (evidence, study):
        assert result["sector_count"] == sector_count
        assert_names(result["summary"], f"1 to {sector_count}")
    assert sum(counts["present"] for counts in evidence["hypotheses"][0]["counts"].values()) == expected_count
    (mars,) = (entry for entry in study["sectors"] if entry["planet"] == "mars")
    assert len(mars["observed"]) == sector_count
    assert mars["observed"][9] == study["hypotheses"][0]["observed"] == expected_count
    bernoullinet.save_model(model, path := tmp_path / "model.safetensors")
    recipe = bernoullinet.load_model(path).signature.recipe
    assert (recipe.sector_count, recipe.orbs.mars) == (sector_count, 3)
    assert read_file_metadata(path)["format_version"] == "3"


def test_default_recipe_is_saved_in_format_version_2(tmp_path):
    bernoullinet.save_model(train_cached_model("births"), path := tmp_path / "model.safetensors")
    metadata = read_file_metadata(path)
    assert metadata["format_version"] == "2"
    assert json.loads(metadata["model"])["signature"]["recipe"].keys().isdisjoint({"orbs", "sector_count"})


def test_form_accepts_orbs_and_sector_count(server):
    text = "utc,lat,lon\n1924-04-24T19:00Z,48.86,2.34\n"
    fields = {"orbs": '{"mars": 3}', "sector_count": "36"}
    assert server.post("/preview", files={"file": ("a.csv", text.encode())}, data=fields).json()["read_as"] == "births"
    body = {"births": make_birth_records(1), "orbs": {"mars": 3}, "sector_count": 36}
    response = server.post("/charts/features", json=body).json()
    assert response["recipe"]["orbs"]["mars"] == 3 and "mars_sector_36" in response["feature_names"]
