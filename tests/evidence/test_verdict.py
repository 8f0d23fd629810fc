import json
import re

import numpy as np
import pytest

import bernoullinet
from bernoullinet.charts.feature_groups import SIGNS
from support import get_reference_file
from support.births import MARS_FEATURES, compute_natal_features, make_births, sample_labels
from support.errors import raises_error

QUICK_SETTINGS = {"hidden_dims": [], "epochs": 3}  # the evidence does not depend on the model's own network
BIRTHS, YEAR = make_births(4000)
ERA = (YEAR - 1930) / 30
IN_SECTORS = compute_natal_features(BIRTHS, MARS_FEATURES).any(axis=1)


def compute_evidence(data, labels=None, **settings):
    report = bernoullinet.train(data, labels, **QUICK_SETTINGS | settings).report
    json.dumps(report, allow_nan=False)
    assert len(re.findall(r"\.(?: [A-Z]|$)", report["evidence"]["summary"].partition(" Sectors are numbered")[0])) == 2
    return report["evidence"]


@pytest.mark.long
def test_era_explains_the_champions():
    report = bernoullinet.train(get_reference_file("data/gauquelin/champions.csv"), label="champion").report
    evidence = report["evidence"]
    assert report["test"]["auc"] > 0.85
    assert evidence["baseline_auc"] >= 0.94
    assert evidence["verdict"] == "not_detected"
    assert "explains the model's" in evidence["summary"] and "mostly through era" in evidence["summary"]


def test_injected_effect_is_detected_independently_of_the_model():
    labels = sample_labels(ERA + np.log(3) * IN_SECTORS)
    evidence = compute_evidence(BIRTHS, labels)
    assert evidence["verdict"] == "detected" and evidence["combined_auc"] > evidence["baseline_auc"]
    assert compute_evidence(BIRTHS, labels, hidden_dims=[4], lr=0.1)["p_value"] == evidence["p_value"]
    assert compute_evidence(BIRTHS, labels, standardize=False)["p_value"] == evidence["p_value"]


def test_neither_the_seed_nor_the_order_of_the_rows_matters():
    order = np.random.default_rng(0).permutation(1500)
    charts = BIRTHS[:1000] + BIRTHS[:500]
    X = np.random.default_rng(1).normal(1000, 1, size=(1500, 2)).tolist()
    precomputed_rows = [birth | {"a": a, "b": b} for birth, (a, b) in zip(charts, X, strict=True)]
    labels = sample_labels(np.zeros(1500))
    for rows, names in ((charts, MARS_FEATURES), (precomputed_rows, ["a"])):
        first = compute_evidence(rows, labels, hypotheses=[names])
        second = compute_evidence([rows[k] for k in order], labels[order], hypotheses=[names], seed=7)
        for field in ("p_value", "leading", "hypotheses"):
            assert first[field] == second[field]


def test_the_leading_features_are_named_and_counted():
    labels = sample_labels(ERA + np.log(2.5) * IN_SECTORS)
    evidence = compute_evidence(BIRTHS, labels, hypotheses=[MARS_FEATURES])
    first, second, *others = evidence["leading"]
    assert {first["name"], second["name"]} == set(MARS_FEATURES) and " and ".join(MARS_FEATURES) in evidence["summary"]
    assert first["interval"][0] > 1 and first["p_value"] < 0.001
    assert all(other["name"].startswith("mars") or other["p_value"] > 0.05 for other in others)
    assert first["p_value"] > 200 * first["p_value_uncorrected"]
    counts = evidence["hypotheses"][0]["counts"]
    for name, label in (("yes", 1), ("no", 0)):
        is_exposed = IN_SECTORS[labels == label]
        assert counts[name] == {"rows": len(is_exposed), "present": is_exposed.sum(), "rate": is_exposed.mean()}


def test_feature_has_same_p_value_as_hypothesis_and_as_leading_feature():
    """The baseline largely explains a Sun sign, so both tests add the same misspecification variance."""
    labels = sample_labels(3.0 * compute_natal_features(BIRTHS, ["sun_sign_leo"])[:, 0] - 1)
    (first, *_) = compute_evidence(BIRTHS[:2000], labels[:2000], feature_groups=["signs"])["leading"]
    (hypothesis,) = compute_evidence(BIRTHS[:2000], labels[:2000], hypotheses=[first["name"]])["hypotheses"]
    assert hypothesis["p_value"] == pytest.approx(first["p_value_uncorrected"], rel=1e-3)


def test_a_rare_feature_is_not_counted():
    rows = [birth | {"a": k % 2, "rare": int(k < 3)} for k, birth in enumerate(BIRTHS[:500])]
    evidence = compute_evidence(rows, sample_labels(np.zeros(500)), hypotheses=["a", "rare"])
    assert [hypothesis["counts"] is None for hypothesis in evidence["hypotheses"]] == [False, True]
    assert [feature["name"] for feature in evidence["leading"]] == ["a"]


@pytest.mark.parametrize("values", [("letters", "registry"), (1, 2.5), (None, "registry")])
def test_covariate_removes_its_confounding(values):
    """`source` is correlated with both the Mars sectors and the label."""
    source = sample_labels(4 * IN_SECTORS - 1.0, seed=1)[:2000]
    rows = [birth | {"source": values[k]} for birth, k in zip(BIRTHS, source, strict=False)]
    labels = sample_labels(3.0 * source - 1.5)
    assert compute_evidence(rows, labels, ignore=["source"])["verdict"] == "detected"
    model = bernoullinet.train(rows, labels, covariates=["source"], **QUICK_SETTINGS)
    evidence = model.report["evidence"]
    assert model.signature.recipe is not None and evidence["verdict"] == "not_detected"
    assert evidence["baseline_auc"] > 0.75 and "'source'" in evidence["summary"]


def test_twins_cause_no_false_positive_or_test_leakage():
    days = np.array([birth["utc"][:-1] for birth in BIRTHS[:1000]], "datetime64[s]") + np.timedelta64(10, "m")
    twins = [birth | {"utc": f"{day}Z"} for birth, day in zip(BIRTHS, days, strict=False)]
    report = bernoullinet.train(
        BIRTHS[:1000] + twins, np.tile(sample_labels(np.zeros(1000)), 2), early_stopping=False, epochs=30, l1=0
    ).report
    assert report["evidence"]["verdict"] == "not_detected" and report["test"]["auc"] < 0.6


def test_a_cohort_of_three_weeks_is_split_and_tested():
    births, _ = make_births(2000, years=21 / 365)
    weekend = ~np.is_busday(np.array([birth["utc"][:10] for birth in births], "datetime64[D]"))
    report = bernoullinet.train(births, sample_labels(-1.5 * weekend), **QUICK_SETTINGS).report
    assert report["evidence"]["verdict"] == "not_detected" and 300 < report["rows"]["test"] < 500


def test_distinct_births_with_equal_features_are_different_people():
    signs = compute_natal_features(BIRTHS, [f"moon_sign_{sign}" for sign in SIGNS]).argmax(axis=1)
    rows = [birth | {"moon_sign": SIGNS[k]} for birth, k in zip(BIRTHS, signs, strict=True)]
    evidence = compute_evidence(rows, sample_labels(ERA + (signs == 4)), columns=["moon_sign"])
    assert evidence["verdict"] == "detected" and "leo" in evidence["leading"][0]["name"]


@pytest.mark.parametrize(
    ("names", "mentions_charts"),
    [
        (["tenure", "house_value", "sign_up_day"], False),
        (["sun_hours", "mercury_ppm", "longitude"], False),
        (["age", "MoonSign", "income"], True),
        (["Sun", "Moon", "Mars"], True),
        (["a", "b", "Ascendant"], True),
    ],
)
def test_summary_mentions_charts_only_for_chart_like_column_names(names, mentions_charts):
    X = np.random.default_rng(0).random((60, 3))
    evidence = bernoullinet.train(X, np.arange(60) % 2, feature_names=names, **QUICK_SETTINGS).report["evidence"]
    assert evidence["verdict"] == "not_tested" and bool(evidence["summary"]) == mentions_charts


def test_pure_interaction_is_detected():
    X = np.random.default_rng(1).normal(size=(len(BIRTHS), 8))
    rows = [birth | {f"f{k}": x for k, x in enumerate(row)} for birth, row in zip(BIRTHS, X.tolist(), strict=True)]
    assert compute_evidence(rows, sample_labels(ERA + X[:, 0] * X[:, 1]))["p_value"] < 1e-4


@pytest.mark.parametrize(
    "labels",
    [
        YEAR > 1930.5,
        (YEAR > 1901.3) & (YEAR < 1952.7),
        sample_labels(np.where(YEAR > 1930.5, 4, -4)),
        sample_labels(YEAR // 1 % 2 * 3 - 1.5),
    ],
    ids=["cut-off", "window", "noisy cut-off", "odd years"],
)
def test_label_derived_from_date_is_not_detected(labels):
    assert compute_evidence(BIRTHS, labels)["verdict"] == "not_detected"


@pytest.mark.long
def test_duplicate_rows_do_not_inflate_significance():
    p_values = []
    for seed in range(4):
        labels = sample_labels(ERA[:400], seed)
        evidence = compute_evidence(
            BIRTHS[:400] * 10, np.tile(labels, 10), hypotheses=["moon_speed", "moon_longitude_sin"]
        )
        p_values += [evidence["p_value"], *(h["p_value_uncorrected"] for h in evidence["hypotheses"])]
    assert min(p_values) > 0.002


def test_precomputed_features_are_tested_only_with_births():
    X, labels = (
        compute_natal_features(BIRTHS, ["pluto_longitude_sin", "neptune_longitude_cos", "moon_speed"]),
        sample_labels(2 * ERA),
    )
    without_births = compute_evidence(
        X, labels, feature_names=["pluto_longitude_sin", "neptune_longitude_cos", "moon_speed"]
    )
    assert (without_births["verdict"], without_births["p_value"]) == ("not_tested", None)
    assert "Era or place" in without_births["summary"]
    rows = [birth | dict(zip("abc", row, strict=True)) for birth, row in zip(BIRTHS, X.tolist(), strict=True)]
    model = bernoullinet.train(rows, labels)
    assert model.signature.feature_names == ("a", "b", "c")
    assert model.report["test"]["auc"] > 0.8 and model.report["evidence"]["verdict"] == "not_detected"


@pytest.mark.parametrize("row_count", [6, 80])
def test_small_sample_gets_too_little_data_verdict(row_count):
    evidence = compute_evidence(BIRTHS[:row_count], np.arange(row_count) % 2, hypotheses=[MARS_FEATURES], simulations=5)
    assert (evidence["verdict"], evidence["p_value"], evidence["simulations"]) == ("too_little_data", None, None)
    assert evidence["hypotheses"][0]["verdict"] == "too_little_data"


def test_zero_weight_rows_are_excluded():
    labels, has_weight = sample_labels(ERA), np.arange(len(BIRTHS)) < 2000
    labels[~has_weight] = IN_SECTORS[~has_weight]
    assert compute_evidence(BIRTHS, labels)["verdict"] == "detected"
    assert compute_evidence(BIRTHS, labels, weights=has_weight * 1.0)["verdict"] == "not_detected"


def test_constant_location_time_and_year_is_not_detected():
    days = np.datetime64("1950-01-01") + np.arange(300)
    births = [{"utc": f"{day}T12:00:00Z", "latitude": 48.85, "longitude": 2.35} for day in days]
    assert compute_evidence(births, sample_labels(np.zeros(300)))["verdict"] == "not_detected"


@pytest.mark.parametrize("seed", range(3))
def test_outliers_do_not_mask_an_effect(seed):
    X = np.random.default_rng(1).normal(size=(1000, 8))
    labels = sample_labels(ERA[:1000] + X[:, 0])
    X[np.arange(7), np.arange(1, 8)] = 1e12
    rows = [birth | {f"f{k}": x for k, x in enumerate(row)} for birth, row in zip(BIRTHS, X.tolist(), strict=False)]
    assert compute_evidence(rows, labels, seed=seed)["p_value"] < 1e-6


def test_evidence_can_be_disabled():
    assert compute_evidence(BIRTHS[:200], sample_labels(ERA[:200]), evidence=False)["verdict"] == "not_tested"


def test_a_named_hypothesis_gets_its_odds_ratio_and_a_correction():
    labels = sample_labels(ERA + np.log(1.6) * IN_SECTORS)
    (uncorrected,) = compute_evidence(BIRTHS, labels, hypotheses="mars_sector_1 + mars_sector_4")["hypotheses"]
    hypotheses = [{"name": "Mars", "features": MARS_FEATURES}, "moon_speed", ["venus_sector_2"]]
    mars, moon, venus = compute_evidence(BIRTHS, labels, hypotheses=hypotheses, seed=5)["hypotheses"]
    assert uncorrected["verdict"] == "detected" and uncorrected["interval"][0] < 1.6 < uncorrected["interval"][1]
    assert (mars["name"], mars["odds_ratio"]) == ("Mars", pytest.approx(uncorrected["odds_ratio"]))
    assert mars["p_value"] == pytest.approx(3 * uncorrected["p_value"], rel=1e-3)
    assert mars["interval"][0] < uncorrected["interval"][0] and uncorrected["interval"][1] < mars["interval"][1]
    assert (moon["per"], venus["per"]) == ("standard deviation", "presence")
    assert moon["verdict"] == venus["verdict"] == "not_detected"


def test_hypothesis_is_adjusted_for_era():
    labels = sample_labels(2 * ERA)
    (pluto,) = compute_evidence(BIRTHS, labels, hypotheses=["pluto_longitude_cos"])["hypotheses"]
    assert abs(np.corrcoef(compute_natal_features(BIRTHS, ["pluto_longitude_cos"])[:, 0], labels)[0, 1]) > 0.5
    assert pluto["verdict"] != "detected"


@pytest.mark.long
def test_simulations_estimate_detectable_effect_size():
    detectable_ratios = []
    for row_count in (500, 3000):
        simulations = compute_evidence(BIRTHS[:row_count], sample_labels(ERA[:row_count]), simulations=8)["simulations"]
        assert simulations["false_positive_rate"] <= 0.25
        assert simulations["power"][0]["found"] < 0.8
        detectable_ratios.append(simulations["detectable_odds_ratio"] or np.inf)
    assert 1.5 < detectable_ratios[1] < min(detectable_ratios[0], 4)


@pytest.mark.parametrize(
    ("settings", "code", "values"),
    [
        ({"hypotheses": ["mars_sectr_1"]}, "unknown_feature", ["hypotheses[0]", "'mars_sector_1'", "'mars_sectr_1'"]),
        (
            {"hypotheses": [MARS_FEATURES], "birth_times": "unknown"},
            "unknown_feature",
            ["'mars_sector_1'", "birth times"],
        ),
        ({"hypotheses": [[]]}, "invalid_value", ["hypotheses"]),
        ({"hypotheses": [MARS_FEATURES], "evidence": False}, "conflicting_settings", ["evidence=false"]),
        ({"covariates": ["sex"]}, "missing_column", ["covariates", "'sex'"]),
        ({"simulations": 1001}, "invalid_value", ["simulations", 1001]),
    ],
)
def test_invalid_settings_are_rejected(settings, code, values):
    with raises_error(code, *values, field=next(iter(settings))):
        bernoullinet.train(BIRTHS[:100], np.arange(100) % 2, **settings)


def test_hypotheses_require_births():
    with raises_error("births_required", "utc", "latitude", "longitude", field="hypotheses"):
        bernoullinet.train(np.random.default_rng(0).random((100, 2)), np.arange(100) % 2, hypotheses=["x1"])
