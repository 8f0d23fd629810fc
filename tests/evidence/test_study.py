import csv
import json
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

import bernoullinet
from bernoullinet.charts import Recipe, compute_charts, read_records
from bernoullinet.cli import main
from bernoullinet.evidence.study.permutation import PLANETS, PermutationAccumulator
from bernoullinet.evidence.study.permuted_positions import PermutedPositions
from bernoullinet.html_report import model_page, study_page
from bernoullinet.reports.evidence import Study
from support import get_reference_file
from support.births import MARS_FEATURES, compute_natal_features, make_births, sample_labels
from support.errors import assert_problem, raises_error

BIRTHS, _ = make_births(3000)
ATHLETE = sample_labels(np.log(3) * compute_natal_features(BIRTHS, MARS_FEATURES).sum(axis=1) - 1.5)
PEOPLE = [birth | {"job": "athlete" if yes else "clerk"} for birth, yes in zip(BIRTHS, ATHLETE, strict=True)]


def run_study(births, **settings):
    result = bernoullinet.study(births, **settings)
    assert TypeAdapter(Study).validate_json(json.dumps(result, allow_nan=False)) == result
    return result


@given(st.integers(0, 999))
def test_moments_match_exhaustive_permutation(seed):
    is_exposed = np.random.default_rng(seed).random((1, 5, 5)) < 0.4
    excesses = []
    for order in permutations(range(5)):
        accumulator = PermutationAccumulator(1, 5)
        accumulator.add_strata(np.arange(5)[None], np.ascontiguousarray(is_exposed[None, :, :, order]))
        (statistic,) = accumulator.iter_statistics(np.arange(5))
        excesses.append(statistic.observed - statistic.expected)
    assert np.mean(excesses) == pytest.approx(0, abs=1e-6) and np.var(excesses) == pytest.approx(statistic.variance)


@pytest.mark.parametrize(("houses", "zodiac"), [("placidus", "tropical"), ("whole_sign", "lahiri")])
def test_permuted_positions_match_computed_charts(houses, zodiac):
    births = read_records(BIRTHS[:60])
    positions = PermutedPositions(
        births, np.arange(60).reshape(2, 30), PLANETS, Recipe(name="natal", houses=houses, zodiac=zodiac)
    )
    shifted_births = np.repeat(births, 30, axis=0)
    shifted_births[:, 0] += positions.shifts.ravel()
    charts = compute_charts(shifted_births, houses, zodiac)
    for actual, expected in (
        (positions.compute_sectors(), (charts.sectors - 1) // 3),
        (positions.compute_houses(), charts.house_positions // 1 - 1),
    ):
        matches = actual == expected[:, 1:].T.reshape(-1, 2, 30, 30)
        assert matches.mean(axis=(1, 2, 3)).min() > 0.995 and np.einsum("psii->psi", matches).all()


def test_mars_effect_is_detected_in_gauquelin_champions():
    with get_reference_file("data/gauquelin/champions.csv").open() as file:
        champions = [row for row in csv.DictReader(file) if row.pop("champion") == "1"]
    result = run_study(champions, hypotheses=[MARS_FEATURES])
    (mars,) = result["hypotheses"]
    assert mars["observed"] == 432 and 350 <= mars["expected"] <= 368
    assert result["verdict"] == "detected" and result["p_value"] == mars["p_value"] < 0.001


def test_groups_share_one_table_and_one_correction():
    rows = [*PEOPLE, *(birth | {"job": "Athlete + spy"} for birth in BIRTHS[:5])]
    settings = {"hypotheses": [MARS_FEATURES, "mars_house_12"], "by": "job", "by_separator": "+"}
    result = run_study(rows, **settings)
    groups = [tuple(group.values()) for group in result["data"]["groups"]]
    assert groups == [("clerk", 3000 - ATHLETE.sum(), True), ("Athlete", ATHLETE.sum() + 5, True), ("spy", 5, False)]
    _, athletes, spies, _, by_house, _ = result["hypotheses"]
    assert athletes["verdict"] == by_house["verdict"] == "detected" and spies["verdict"] == "too_little_data"
    assert athletes["p_value"] == pytest.approx(4 * athletes["p_value_uncorrected"], rel=1e-3)
    (mars,) = (row for row in result["sectors"] if (row["planet"], row["group"]) == ("mars", "Athlete"))
    assert mars["observed"][0] + mars["observed"][3] == athletes["observed"]
    assert sum(mars["expected"]) == pytest.approx(mars["births"], abs=0.1) and mars["verdict"] == "detected"
    assert run_study(rows[::-1], **settings) == result


def test_small_groups_are_suppressed():
    jobs = ["clerk"] * 200 + ["baker"] * 30 + ["judge"] * 10 + ["pope"]
    rows = [birth | {"job": job} for birth, job in zip(BIRTHS, jobs, strict=False)]
    result = run_study(rows, by="job", hypotheses=["sun_sign_leo"])
    assert "pope" not in json.dumps(result) and "1 group" in result["warnings"][-1]
    assert [hypothesis["observed"] is None for hypothesis in result["hypotheses"]] == [False, False, True]
    assert [group["tested"] for group in result["data"]["groups"]] == [True, False, False]
    assert run_study(rows[-1:], by="job", hypotheses=[MARS_FEATURES])["verdict"] == "too_little_data"


def test_html_report_omits_towns_with_a_single_birth():
    rows = [{"utc": birth["utc"], "place": "Lyon, France"} for birth in BIRTHS[:100]]
    rows[0]["place"] = "Grenoble, France"
    result = run_study(rows)
    model = bernoullinet.train(rows, np.arange(100) % 2, hidden_dims=[], epochs=1, evidence=False)
    for report, page in ((result, study_page(result)), (model.report, model_page(model))):
        assert "Grenoble" in json.dumps(report) and "Grenoble" not in page and "Lyon" in page


def test_unused_binary_column_triggers_a_warning():
    def has_unused_label_warning(rows, **settings):
        return any("'job'" in warning and "`by`" in warning for warning in run_study(rows, **settings)["warnings"])

    rows = [person | {"name": f"n{k}"} for k, person in enumerate(PEOPLE[:100])]
    assert has_unused_label_warning(rows)
    assert not has_unused_label_warning(rows, by="job") and not has_unused_label_warning(rows, ignore=["job"])
    assert not has_unused_label_warning([row for row in rows if row["job"] == "clerk"])


def test_birth_hour_and_duplicates_cause_no_false_positive():
    mornings = [birth for birth in BIRTHS if "04" <= birth["utc"][11:13] <= "09"]
    once, thrice = (run_study(mornings * copies, hypotheses=["venus_sector_1"]) for copies in (1, 3))
    assert min(planet["p_value"] for result in (once, thrice) for planet in result["sectors"]) > 0.05
    assert once["hypotheses"][0]["observed"] > 1.5 * len(mornings) / 12 and once["verdict"] == "not_detected"
    assert thrice["hypotheses"][0]["deviation"] > 2.7 * once["hypotheses"][0]["deviation"]


@pytest.mark.parametrize(
    ("feature", "note"),
    [
        ("moon_sign_leo", "leaves each date"),
        ("moon_speed", "leaves each date"),
        ("sun_sector_1", "follows from the clock"),
        ("ascendant_sign_leo", "follows from the clock"),
        ("mars_house_sin", "is a number"),
    ],
)
def test_untestable_feature_is_reported_with_its_reason(feature, note):
    result = run_study(BIRTHS[:100], hypotheses=[["mars_sector_1", feature]])
    (hypothesis,) = result["hypotheses"]
    assert result["verdict"] == hypothesis["verdict"] == "not_tested" and hypothesis["p_value"] is None
    assert note in hypothesis["note"] and feature in result["summary"]


def test_too_few_births_or_one_clock_time_give_no_verdict():
    noon = [{"utc": birth["utc"][:10] + "T12:00Z", "latitude": 48.85, "longitude": 2.35} for birth in BIRTHS[:500]]
    for births in (BIRTHS[:1], noon):
        assert (
            run_study(births)["verdict"]
            == run_study(births, hypotheses=[MARS_FEATURES])["verdict"]
            == "too_little_data"
        )


@pytest.mark.parametrize(
    ("rows", "settings", "code", "values"),
    [
        (BIRTHS[:50], {"hypotheses": ["mars_sectr_1"]}, "unknown_feature", ["'mars_sectr_1'", "'mars_sector_1'"]),
        (BIRTHS[:50], {"by": "job"}, "missing_column", ["by", "'job'"]),
        ([*PEOPLE[:50], BIRTHS[50] | {"job": ""}], {"by": "job"}, "missing_value", ["row 51", "'job'", "group"]),
        (
            [birth | {"name": f"n{k}"} for k, birth in enumerate(BIRTHS[:501])],
            {"by": "name"},
            "too_many_values",
            ["by", 500],
        ),
        ([BIRTHS[0] | {"utc": "soon"}], {"missing": "drop"}, "invalid_date", ["row 1", "'soon'"]),
        ([{"a": 1}], {}, "missing_column", ["births", "utc", "'a'"]),
        (BIRTHS[:50], {"seed": 1}, "unknown_field", ["seed"]),
    ],
)
def test_invalid_study_is_rejected(rows, settings, code, values):
    with raises_error(code, *values):
        run_study(rows, **settings)


def test_dropped_rows_are_counted():
    rows = [*PEOPLE[:50], BIRTHS[50] | {"job": ""}, PEOPLE[51] | {"utc": "soon"}]
    result = run_study(rows, by="job", missing="drop")
    assert (result["data"]["rows"], sum(result["data"]["dropped"].values())) == (50, 2)
    assert "2 of 52" in result["warnings"][-1]


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("\n".join(",".join(map(str, row)) for row in [PEOPLE[0], *map(dict.values, PEOPLE)]))
    return path


def test_cli_prints_table_or_json_and_writes_html_report(csv_path, capsys):
    command = ["study", str(csv_path), "--by", "job", "--hypotheses", "+".join(MARS_FEATURES)]
    expected = run_study(PEOPLE, by="job", hypotheses=[MARS_FEATURES])
    expected["data"]["file"] = {"name": "people.csv"}
    assert main([*command, "--json"]) == 0 and json.loads(capsys.readouterr().out) == expected
    assert main([*command, "--report", str(csv_path.with_suffix(".html"))]) == 0
    lines = capsys.readouterr().out.splitlines()
    athletes = expected["hypotheses"][1]
    assert lines[0] == "Verdict: detected"
    assert any(
        line.split()[:4] == ["athlete", "+".join(MARS_FEATURES), str(athletes["births"]), str(athletes["observed"])]
        for line in lines
    )
    assert expected["data_fingerprint"] in csv_path.with_suffix(".html").read_text()


def test_a_job_gives_the_same_study(server, csv_path):
    settings = {"by": "job", "hypotheses": "+".join(MARS_FEATURES)}
    by_job = run_study(PEOPLE, **settings)
    requests = [
        ({"data": settings, "files": {"file": ("people.csv", csv_path.read_bytes())}}, by_job),
        ({"json": settings | {"features": PEOPLE}}, by_job),
        ({"json": {"births": BIRTHS[:200]}}, run_study(BIRTHS[:200])),
    ]
    for request, expected in requests:
        response = server.post("/studies", **request)
        assert response.status_code == 202 and response.headers["location"] == f"/jobs/{response.json()['id']}"
        job = server.wait(response.json()["id"])
        assert job["result"]["data"].pop("file", None) == ({"name": "people.csv"} if "files" in request else None)
        assert job["result"].pop("earlier_attempts") == 0  # an identical study is not another attempt
        assert (job["kind"], job["model"], job["result"]) == ("study", None, expected)
    error_response = server.post("/studies", json={"births": BIRTHS[:50], "hypotheses": ["mars_sectr_1"]})
    assert_problem(error_response, 422, "unknown_feature", "'mars_sectr_1'", field="hypotheses")


def test_study_page_omits_sheet_name():
    result = run_study(BIRTHS[:100])
    result["settings"]["sheet"] = "Patients of Dr Rieux"
    assert "Rieux" not in study_page(result)
