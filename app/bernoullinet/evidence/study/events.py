"""Tests hypotheses about events, such as transits, against the control dates and baseline that training uses."""

from collections.abc import Sequence
from math import copysign
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.recipes import compute_named_features
from bernoullinet.datasets.controls import match_controls
from bernoullinet.errors import InvalidInput
from bernoullinet.evidence.cohort import MIN_PEOPLE_PER_CLASS, Cohort, cross_validate_baseline
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.hypotheses import evaluate_hypotheses
from bernoullinet.evidence.overall import classify_p_value, round_significant
from bernoullinet.evidence.study import findings
from bernoullinet.reports.evidence import StudyFindings, StudyHypothesis, Verdict
from bernoullinet.settings.births import Recipe
from bernoullinet.settings.training import Hypothesis, StudySettings
from bernoullinet.tables.table import CancellationCheck

NOTES = {
    "too_little_data": "Too few events have both the feature and a control date from a person born in the same year.",
    "not_testable": "Age and date nearly determine the feature, so its raw counts cannot be tested.",
}
LIMITATIONS = (
    "Control dates test only features of an event, such as transits, returns and directions. They cannot test the "
    "birth chart, or a feature that amounts to an age, a date or a birthday."
)
METHOD = [
    "People born in the same year exchange their event dates. The expected count is the count at those control dates, "
    "and an event without a partner is left out.",
    "The p-value is that of a score test against a baseline of age, date, birthday, era, season and place, so it can "
    "disagree with the raw counts. It is corrected for every hypothesis in every group.",
]


def evaluate_events(
    births: NDArray[np.float64],
    recipe: Recipe,
    settings: StudySettings,
    groups: findings.Groups,
    check: CancellationCheck,
) -> tuple[StudyFindings, set[str | None]]:
    """Return the findings, Bonferroni-corrected for all tests, and the groups in which anything was tested."""
    hypotheses = settings.hypotheses
    by_group = [_evaluate_group(births[rows], recipe, hypotheses, name, check) for name, rows in groups.items()]
    results = [result for hypothesis_results in zip(*by_group, strict=True) for result in hypothesis_results]
    tested = [result for result in results if result["p_value_uncorrected"] is not None]
    for result in tested:
        result["p_value"] = corrected = round_significant(min((result["p_value_uncorrected"] or 0.0) * len(tested), 1))
        result["verdict"] = classify_p_value(corrected)
    verdict: Verdict
    if best := min(tested, key=lambda result: result["p_value_uncorrected"] or 0, default=None):
        verdict, p_value = best["verdict"], best["p_value"] or 0.0
        comparison = "its value at the events compared with control dates"
        if best["observed"] is not None:
            comparison = f"{best['observed']:,} events against {best['expected']:,} control dates"
        summary = findings.format_comparison(best["name"], best["group"], comparison, p_value)
    else:
        is_determined = any(result["verdict"] == "not_testable" for result in results)
        verdict = "not_testable" if is_determined else "too_little_data"
        p_value, summary = None, f"Nothing could be tested. {NOTES[verdict]}"
    subject, names = findings.describe_subject("events", settings.by), findings.describe_hypotheses(hypotheses)
    return {
        "question": f"Did {subject} coincide with {names} more or less often than control dates?",
        "verdict": verdict,
        "summary": summary,
        "p_value": p_value,
        "hypotheses": results,
        "sectors": [],
        "cannot_test": LIMITATIONS,
        "method": METHOD,
    }, {result["group"] for result in tested}


def _evaluate_group(
    births: NDArray[np.float64],
    recipe: Recipe,
    hypotheses: Sequence[Hypothesis],
    group: str | None,
    check: CancellationCheck,
) -> list[StudyHypothesis]:
    results = [
        findings.build_untested_result(item, group, len(births), NOTES["too_little_data"]) for item in hypotheses
    ]
    if len(births) < MIN_PEOPLE_PER_CLASS:
        return results
    try:
        controls = match_controls(births, None)
    except InvalidInput:  # too few people share a year of birth
        return results
    names = tuple(dict.fromkeys(name for hypothesis in hypotheses for name in hypothesis.features))
    values = compute_named_features(recipe, names, controls.births, check)
    cohort = Cohort(controls.births, controls.y, check, controls.groups)
    features = StandardizedFeatures(names, values, np.zeros(len(names)), cohort.rows)
    effects = evaluate_hypotheses(hypotheses, cohort, features, cross_validate_baseline(cohort, "").baseline)
    for result, effect in zip(results, effects, strict=True):
        result["births"] = len(cohort.y) // 2
        if counts := effect["counts"]:
            result["observed"], result["expected"] = counts["yes"]["present"], counts["no"]["present"]
            signed_exposure = features.compute_exposure(effect["features"])[0] * (2.0 * cohort.y - 1)
            set_differences = np.bincount(controls.groups[cohort.rows], signed_exposure)
            result["deviation"] = round(float(np.linalg.norm(set_differences)), 2)
        result["verdict"], result["note"] = effect["verdict"], NOTES.get(effect["verdict"])
        result["p_value_uncorrected"] = p_value = effect["p_value_uncorrected"]
        if p_value is not None and effect["odds_ratio"] is not None:
            result["z"] = round(copysign(NormalDist().inv_cdf(max(p_value / 2, 1e-300)), effect["odds_ratio"] - 1), 2)
    return results
