"""Validates the evidence settings, and builds `report.evidence`."""

import math
from collections.abc import Sequence

import numpy as np

from bernoullinet.datasets.controls import CONTROLS_CAVEAT
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.encoding.inputs import list_feature_spans
from bernoullinet.errors import InvalidInput, Remedy, TooLargeError
from bernoullinet.evidence import summary
from bernoullinet.evidence.cohort import Cohort, cross_validate_baseline
from bernoullinet.evidence.design import find_main_confounder
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.hypotheses import evaluate_hypotheses, find_leading_features, validate_hypotheses
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL, classify_p_value, run_overall_test
from bernoullinet.evidence.simulations import simulate_power
from bernoullinet.network.monitor import Monitor
from bernoullinet.reports.evidence import Evidence
from bernoullinet.reports.training import Scores
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import EvidenceSettings
from bernoullinet.stats.arrays import Matrix, Vector
from bernoullinet.stats.metrics import compute_auc

MAX_SIMULATED_ROWS = 50_000_000
MAX_BASELINE_INPUTS = 50  # the baseline's fitting time is cubic in its column count


def validate_evidence_settings(dataset: Dataset, settings: EvidenceSettings) -> None:
    for field in ("hypotheses", "covariates", "simulations"):
        if getattr(settings, field) and not settings.evidence:
            message = f"{field}: requires evidence=true, found evidence=false"
            raise InvalidInput(message, code="conflicting_settings", field=field)
        if getattr(settings, field) and dataset.births is None:
            detail = "expected each row's utc, latitude and longitude for the baseline, found rows without them"
            raise InvalidInput(f"{field}: {detail}", code="births_required", field=field)
    signature = dataset.signature
    hint = ". Set feature_groups, outer_planets or sector_count to add features" if signature.recipe else ""
    if signature.recipe and signature.recipe.birth_times == "unknown":
        hint += "; sectors, houses and angles require birth times"
    expected = "a chart feature" if signature.is_mixed else "a feature of the model"
    validate_hypotheses(settings.hypotheses, signature.chart_feature_names or signature.feature_names, expected, hint)
    if settings.evidence and signature.is_mixed and (count := len(signature.inputs)) > MAX_BASELINE_INPUTS:
        message = f"columns: the verdict's baseline takes at most {MAX_BASELINE_INPUTS} input columns, found {count:,}"
        remedies = [Remedy("Train without a verdict", {"evidence": False})]
        raise InvalidInput(message, code="too_many_columns", field="columns", remedies=remedies)
    if (simulated_rows := settings.simulations * len(dataset.y)) > MAX_SIMULATED_ROWS:
        limit_text = f"expected simulations * rows to be at most {MAX_SIMULATED_ROWS:,}, found {simulated_rows:,}"
        raise TooLargeError(f"simulations: {limit_text}", field="simulations")


def make_untested_evidence() -> Evidence:
    return {
        "verdict": "not_tested",
        "summary": "",
        "hypotheses": [],
        "baseline_auc": None,
        "combined_auc": None,
        "p_value": None,
        "simulations": None,
        "leading": [],
    }


def build_evidence_report(
    dataset: Dataset, settings: EvidenceSettings, test: Scores | None, monitor: Monitor
) -> Evidence:
    """Run the evidence test on a dataset with computed features. The model's `test` metrics only affect the summary."""
    evidence = make_untested_evidence()
    if "controls" in dataset.notes:
        evidence["caveat"] = CONTROLS_CAVEAT
    if dataset.births is None:
        if summary.has_chart_names(dataset.signature.feature_names):
            evidence["summary"] = summary.NO_BIRTHS_SUMMARY
    elif settings.evidence:
        _fill_evidence(evidence, dataset, settings, test, monitor)
        if (recipe := dataset.signature.recipe) and "sectors" in recipe.groups:
            evidence["sector_count"] = count = recipe.sector_count
            evidence["summary"] = summary.append_sector_numbering(evidence["summary"], settings.hypotheses, count)
            if "method" in evidence:
                evidence["method"][1] += f" {summary.describe_sector_numbering(count)}"
    else:
        evidence["summary"] = summary.DISABLED_SUMMARY
    return evidence


def _fill_evidence(
    evidence: Evidence, dataset: Dataset, settings: EvidenceSettings, test: Scores | None, monitor: Monitor
) -> None:
    monitor.on_progress("evidence", 0, 1)
    births, signature = dataset.births, dataset.signature
    assert births is not None
    covariates = _collect_covariates(dataset, settings.covariates)
    cohort = Cohort(births, dataset.y, monitor.check_cancelled, dataset.groups, covariates, dataset.weights)
    tested = slice(signature.chart_offset if signature.is_mixed else 0, None)
    names = signature.feature_names[tested]
    features = StandardizedFeatures(names, dataset.values[:, tested], dataset.origin[tested], cohort.rows)
    confounder_text = summary.describe_confounders(births[cohort.rows], list(covariates), signature.recipe)
    formatter = summary.SummaryFormatter("the chart" if signature.recipe else "the features", confounder_text)
    fit = cross_validate_baseline(cohort, confounder_text)
    baseline = fit.baseline
    evidence["baseline_auc"] = fit.auc
    evidence["hypotheses"] = evaluate_hypotheses(settings.hypotheses, cohort, features, baseline)
    if fit.untestable_reason:
        evidence["verdict"] = "too_little_data"
        evidence["summary"] = formatter.format_too_little_data(fit.untestable_reason)
        return

    evidence["method"] = formatter.describe_method(len(names))
    evidence["combined_auc"] = fit.auc
    p_value = 1.0
    top_features = []
    if baseline:
        overall = run_overall_test(cohort, features, baseline)
        p_value = overall.p_value
        evidence["combined_auc"] = compute_auc(fit.held_out_logits + overall.logit_offsets, cohort.y)
        evidence["leading"] = find_leading_features(features, baseline, overall.screening)
        if overall.screening.log_bonferroni < math.log(SIGNIFICANCE_LEVEL):
            top_features = [names[column] for column in overall.screening.top_columns]
        if settings.simulations:
            evidence["simulations"] = simulate_power(cohort, features, baseline, settings.simulations, monitor)
    evidence["p_value"] = p_value
    evidence["verdict"] = classify_p_value(p_value)
    if evidence["verdict"] == "detected":
        evidence["summary"] = formatter.format_detected(evidence, top_features)
    else:
        main_confounder = find_main_confounder(cohort.confounders, fit.held_out_logits)
        evidence["summary"] = formatter.format_not_detected(evidence, test, main_confounder)


def _collect_covariates(dataset: Dataset, names: Sequence[str]) -> dict[str, Vector]:
    """Return `dataset.covariates` by their `names`, sorted. A mixed model's input columns are covariates too."""
    covariates = dict(zip(names, () if dataset.covariates is None else dataset.covariates.T, strict=True))
    inputs = dataset.signature.inputs if dataset.signature.is_mixed else ()
    for spec, span in zip(inputs, list_feature_spans(inputs), strict=True):
        covariates[spec.name] = _decode_input(spec, dataset.values[:, span], dataset.origin[span])
    return {name: covariates[name] for name in sorted(covariates)}


def _decode_input(spec: Input, values: Matrix, origin: Vector) -> Vector:
    """Return one number per row for an input's features: its value, angle or level index. NaN is an empty cell."""
    if spec.level_features:
        return values[:, -1].astype(np.float64)
    if spec.kind == "category":
        return np.asarray(np.einsum("ij,j->i", values, np.arange(1, values.shape[1] + 1, dtype=np.float32)), np.float64)
    features = (values + origin).T
    return np.asarray(np.arctan2(*features) if spec.kind == "angle" else features[0])
