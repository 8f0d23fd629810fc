"""Judges a hazard model on held-out people, as survival models are judged."""

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import END_JD
from bernoullinet.datasets.splits import Split
from bernoullinet.forecasting.daily_logits import DailyScorer
from bernoullinet.inference.model import Model
from bernoullinet.reports.forecast import RiskCalibration, SurvivalScores, SurvivalTest
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats.logistic import fit_baseline
from bernoullinet.stats.survival import compute_concordance, compute_integrated_brier, estimate_survival
from bernoullinet.tables.table import CancellationCheck
from bernoullinet.training.hazard.case_base import CaseBaseSample
from bernoullinet.training.hazard.chart_effects import Array, build_design, select_knots

MAX_TEST_PEOPLE = 4000
HORIZON_QUANTILE = 0.8  # of the durations; later, few people remain and the censoring weights are unstable
INTERVAL_COUNT = 56  # the hazard is evaluated on one day of each interval up to the horizon
AGE_ONLY_KNOTS = 8
MAX_RISK_GROUPS, MIN_RISK_GROUP_SIZE = 10, 30


def evaluate_survival(
    model: Model, sample: CaseBaseSample, split: Split, settings: TrainSettings, check_cancelled: CancellationCheck
) -> SurvivalTest:
    """Test `model`, which was not trained on `split.test`."""
    rng = np.random.default_rng([settings.seed, 31])
    indices = _select_test_people(sample, split, settings.test_fraction, rng)
    people, durations = sample.people.select_rows(indices), sample.durations[indices]
    is_event = ~np.isnan(people.births[:, 3])
    horizon = int(np.quantile(durations, HORIZON_QUANTILE))
    edges = np.unique(np.linspace(0, horizon, INTERVAL_COUNT + 1).round())
    offsets = edges[:-1] + np.floor(rng.random(len(edges) - 1) * np.diff(edges))
    days = np.minimum(people.entry_days, END_JD - horizon - 0.5)[:, None] + offsets
    scorer = DailyScorer(model, days.min(), days.max())
    logits, baseline_logits = np.empty((2, *days.shape))
    step = max(scorer.block_rows // len(offsets), 1)
    for start in range(0, len(days), step):
        check_cancelled()
        block = slice(start, start + step)
        logits[block], baseline_logits[block] = scorer.compute_logits(people.select_rows(block), days[block])

    def compute_survival(log_hazards: Array) -> Array:
        return np.exp(-np.cumsum(np.exp(np.minimum(log_hazards, 0)) * np.diff(edges), axis=1))

    def score_curves(survival: Array) -> SurvivalScores:
        return {
            "integrated_brier": round(compute_integrated_brier(survival, durations, is_event, edges[1:]), 6),
            "concordance": round(compute_concordance(-survival[:, -1], durations, is_event), 6),
        }

    survival = compute_survival(logits)
    return {
        "people": len(indices),
        "events": int(is_event.sum()),
        "horizon_days": horizon,
        "model": score_curves(survival),
        "baseline": score_curves(compute_survival(baseline_logits)),
        "age_only": score_curves(
            compute_survival(_predict_from_age(sample, split, days - people.births[:, :1].round()))
        ),
        "calibration": _compare_risks(1 - survival[:, -1], durations, is_event, horizon),
    }


def _select_test_people(
    sample: CaseBaseSample, split: Split, test_fraction: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return the test groups' people. Groups with no sampled row are drawn too, since they have no events."""
    is_test = rng.random(sample.groups.max() + 1) < test_fraction
    is_test[sample.groups[sample.person]] = False
    is_test[sample.groups[sample.person[split.test]]] = True
    return rng.permutation(np.flatnonzero(is_test[sample.groups]))[:MAX_TEST_PEOPLE]


def _predict_from_age(sample: CaseBaseSample, split: Split, age_days: Array) -> Array:
    """Return the log of the daily hazard at `age_days`, from a spline of age that is fitted without the test rows."""
    rows = split.non_test
    ages = sample.births[rows, 3] - sample.births[rows, 0]
    knots = select_knots(ages, AGE_ONLY_KNOTS)
    design = build_design(np.empty((len(rows), 0)), [(ages, knots)])
    coefficients = fit_baseline(design, sample.rows.y[rows], lambda: None).coefficients
    return coefficients[0] + np.interp(age_days, knots, coefficients[1:-1]) + sample.log_sampling_rate


def _compare_risks(risks: Array, durations: Array, is_event: NDArray[np.bool_], horizon: int) -> RiskCalibration:
    group_count = max(min(len(risks) // MIN_RISK_GROUP_SIZE, MAX_RISK_GROUPS), 1)
    groups = np.array_split(np.argsort(risks, kind="stable"), group_count)
    survival = [estimate_survival(durations[rows], is_event[rows], np.array([horizon]))[0] for rows in groups]
    return {
        "predicted": [round(float(risks[rows].mean()), 6) for rows in groups],
        "observed": [round(float(1 - value), 6) for value in survival],
        "people": list(map(len, groups)),
    }
