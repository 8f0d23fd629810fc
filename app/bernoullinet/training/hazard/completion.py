"""Completes a hazard model from its trained baseline: the chart's effects, the survival metrics and the report."""

from dataclasses import replace
from typing import get_args

import numpy as np

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import RowIndices, Split, hash_dataset_rows
from bernoullinet.encoding.layout import FeatureLayout
from bernoullinet.encoding.ranges import TrainingRanges, fit_birth_ranges
from bernoullinet.encoding.signature import TimeFeature
from bernoullinet.encoding.temporal import DAYS_PER_YEAR
from bernoullinet.forecasting.ages import summarize_ages
from bernoullinet.forecasting.time_features import compute_time_feature
from bernoullinet.inference.model import Model
from bernoullinet.network.monitor import Monitor
from bernoullinet.reports.forecast import ChartEffect
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.ensemble import Network
from bernoullinet.training.fitting import FitResult
from bernoullinet.training.hazard.case_base import CaseBaseSample
from bernoullinet.training.hazard.chart_effects import ChartEffects, EffectSelector, merge_networks
from bernoullinet.training.hazard.validation import evaluate_survival
from bernoullinet.training.holdout import evaluate_holdout
from bernoullinet.training.row_records import RowRecorder
from bernoullinet.training.target_encoding import TargetEncoding


def complete_hazard_model(
    cohort: Dataset,
    sample: CaseBaseSample,
    baseline: Model,
    split: Split,
    fit: FitResult,
    encoding: TargetEncoding,
    settings: TrainSettings,
    monitor: Monitor,
) -> Model:
    """`baseline` to `encoding` are the results of training on `sample.rows`. The verdict is left to the caller."""
    chart_names = cohort.signature.chart_feature_names
    names = (*baseline.signature.feature_names, *chart_names)
    input_count = len(cohort.signature.inputs)
    update = {"inputs": baseline.signature.inputs[:input_count], "feature_names": names}
    signature = cohort.signature.model_copy(update=update | {"time_features": sample.time_features})
    # `sample.rows` centres the one-hot features too, unlike other datasets.
    values = np.hstack([cohort.values[sample.person], sample.rows.values[:, len(cohort.origin) :]])
    origin = np.append(cohort.origin, sample.rows.origin[len(cohort.origin) :])
    dataset = replace(sample.rows, signature=signature, values=values, origin=origin, births=sample.births)
    dataset = dataset.with_chart_features(monitor.check_cancelled)
    X, y = dataset.values[:, -len(chart_names) :], dataset.y

    def fit_chart(network: Network, rows: RowIndices) -> tuple[Model, ChartEffects]:
        scaling = replace(baseline.scaling, piecewise=network.piecewise)
        model = replace(baseline, dims=(baseline.dims[0], *network.dims[1:]), theta=network.theta, scaling=scaling)
        logits = model.predictor(sample.rows.origin + encoding.dataset.values, probabilities=False)[0].astype(float)
        effects = EffectSelector(X, y, logits, sample.births, split.groups, monitor.check_cancelled).fit_effects(rows)
        return merge_networks(model, effects, signature, sample.log_sampling_rate), effects

    model, effects = fit_chart(fit.network, fit.fitted_rows)
    ratios = zip(effects.features, np.exp(effects.coefficients).round(4).tolist(), strict=True)
    chart_effects = [ChartEffect(name=chart_names[feature], hazard_ratio=ratio) for feature, ratio in ratios]
    test, holdout_effects = None, effects
    if len(split.test):
        holdout_model = model
        if fit.holdout_network is not fit.network:
            holdout_model, holdout_effects = fit_chart(fit.holdout_network, split.non_test)
        columns = FeatureLayout(encoding.holdout_signature.inputs[:input_count]).replace_codes(sample.people.columns)
        holdout_sample = replace(sample, people=sample.people._replace(columns=columns))
        test = evaluate_survival(holdout_model, holdout_sample, split, settings, monitor.check_cancelled)

    # The baseline's held-out logits and metrics lack the chart, which promotion must take into account.
    stale_warnings = evaluate_holdout(y, split, fit.test_logits, baseline.threshold).warnings
    terms = holdout_effects.compute_terms(X).astype(np.float32)
    validation_logits = fit.validation_logits + terms[fit.validation_rows]
    fit = replace(fit, test_logits=fit.test_logits + terms[split.test], validation_logits=validation_logits)
    holdout = evaluate_holdout(y, split, fit.test_logits, baseline.threshold)
    report = baseline.report.copy()
    report["test"], report["beats_base_rate"] = holdout.test, holdout.beats_base_rate
    report["roc"], report["calibration"], report["thresholds"] = holdout.roc, holdout.calibration, holdout.thresholds
    report["warnings"] = [text for text in report["warnings"] if text not in stale_warnings] + holdout.warnings
    report["ages"] = summarize_ages(sample.births, y == 1)
    report["survival"] = {
        "people": len(cohort.y),
        "events": int(cohort.y.sum()),
        "person_years": round(float(sample.durations.sum()) / DAYS_PER_YEAR, 1),
        "sampled_days": int((y == 0).sum()),
        "chart_effects": chart_effects,
        "test": test,
    }
    input_ranges = baseline.usual.ranges if baseline.usual else {}
    ranges = {name: pair for name, pair in input_ranges.items() if name not in sample.time_features}
    usual = TrainingRanges(ranges=ranges, births=fit_birth_ranges(sample.births))
    return _record_rows(replace(model, report=report, usual=usual), dataset, sample, split, fit, settings)


def _record_rows(
    model: Model, dataset: Dataset, sample: CaseBaseSample, split: Split, fit: FitResult, settings: TrainSettings
) -> Model:
    """Add the row hashes and the holdout sample that promotion needs. The logits of `fit` must include the chart."""
    recorder = RowRecorder(dataset, replace(split, row_hashes=hash_dataset_rows(dataset)), None)
    if holdout := recorder.build_holdout_sample(fit, settings):
        rows = recorder.sample_rows
        days = sample.births[rows, 3], sample.births[rows, 0], sample.people.entry_days[sample.person[rows]]
        time_features = {name: compute_time_feature(name, *days) for name in get_args(TimeFeature)}
        holdout = replace(holdout, log_sampling_rate=sample.log_sampling_rate, time_features=time_features)
    return replace(model, row_hashes=recorder.build_row_hashes(fit), holdout=holdout)
