"""Effect estimates for prespecified hypotheses and for the top-ranked features of the screening."""

from collections.abc import Sequence
from difflib import get_close_matches
from statistics import NormalDist
from typing import Any, cast

import numpy as np

from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.evidence.cohort import Cohort
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL, classify_p_value, round_significant
from bernoullinet.evidence.screening import MIN_FEATURE_INFORMATION, Screening, residualize_and_score
from bernoullinet.network.formulas import sigmoid
from bernoullinet.reports.evidence import ClassCounts, Counts, HypothesisResult, LeadingFeature
from bernoullinet.settings.training import Hypothesis
from bernoullinet.stats.arrays import Labels, Matrix, Vector
from bernoullinet.stats.logistic import Baseline, ScoreStatistics
from bernoullinet.stats.metrics import compute_normal_tail

MAX_LOG_ODDS = 10.0
MIN_RESIDUAL_FRACTION = 0.15  # of a feature's information; below it, the residual is mostly the baseline's misfit
LEADING_FEATURE_COUNT = 5
MIN_DISCLOSED_COUNT = 10  # with fewer exposed or unexposed rows, counts could identify individuals

_EFFECT_FIELDS = ("odds_ratio", "interval", "p_value", "p_value_uncorrected")


def validate_hypotheses(
    hypotheses: Sequence[Hypothesis], names: Sequence[str], description: str, hint: str = ""
) -> None:
    """Raise InvalidInput if a hypothesis uses a feature not in `names`. `description` says what `names` holds."""
    valid_names = set(names) if hypotheses else set()
    for index, hypothesis in enumerate(hypotheses):
        for name in hypothesis.features:
            if name not in valid_names:
                suggestions = get_close_matches(name[:100].lower(), names[:2000], 3) or names[:3]
                expected = f"expected {description}, such as {', '.join(map(quote_value, suggestions))}"
                message = f"hypotheses[{index}]: {expected}; found {quote_value(name)}{hint}"
                raise InvalidInput(message, code="unknown_feature", field="hypotheses")


def get_hypothesis_name(hypothesis: Hypothesis) -> str:
    return hypothesis.name or "+".join(hypothesis.features)


def evaluate_hypotheses(
    hypotheses: Sequence[Hypothesis], cohort: Cohort, features: StandardizedFeatures, baseline: Baseline | None
) -> list[HypothesisResult]:
    """Test each hypothesis. If `baseline` is None, every verdict is too_little_data."""
    results = []
    for hypothesis in hypotheses:
        cohort.check_cancelled()
        exposure, is_binary = features.compute_exposure(hypothesis.features)
        result: dict[str, Any] = {"name": get_hypothesis_name(hypothesis), "features": list(hypothesis.features)}
        result |= _describe_exposure(exposure, is_binary, cohort.y) | dict.fromkeys(_EFFECT_FIELDS)
        results.append(cast(HypothesisResult, result | _test_exposure(exposure, cohort, baseline, len(hypotheses))))
    return results


def find_leading_features(
    features: StandardizedFeatures, baseline: Baseline, screening: Screening
) -> list[LeadingFeature]:
    tested_columns = np.flatnonzero(screening.is_tested)
    ranking = np.argsort(-np.abs(screening.scores.z[tested_columns]), kind="stable")
    leading = []
    for column in tested_columns[ranking[:LEADING_FEATURE_COUNT]]:
        name = features.names[column]
        result = {"name": name} | _describe_exposure(*features.compute_exposure([name]), baseline.y)
        effect = _estimate_effect(screening.residualized, screening.scores, column, baseline, len(tested_columns))
        leading.append(cast(LeadingFeature, result | effect))
    return leading


def _describe_exposure(exposure: Vector, is_binary: bool, y: Labels) -> dict[str, Any]:
    """Return the report fields `per` and `counts`."""

    def count_class(label: int) -> ClassCounts:
        row_count, exposed_count = int(np.sum(y == label)), int(exposure[y == label].sum())
        return {"rows": row_count, "present": exposed_count, "rate": exposed_count / max(row_count, 1)}

    is_disclosed = is_binary and min(exposure.sum(), (1 - exposure).sum()) >= MIN_DISCLOSED_COUNT
    counts = Counts(yes=count_class(1), no=count_class(0)) if is_disclosed else None
    return {"per": "presence" if is_binary else "standard deviation", "counts": counts}


def _test_exposure(exposure: Vector, cohort: Cohort, baseline: Baseline | None, test_count: int) -> dict[str, Any]:
    """Return the report field `verdict`, and _EFFECT_FIELDS if `exposure` can be tested."""
    if baseline is None:
        return {"verdict": "too_little_data"}
    centred = exposure - np.average(exposure, weights=baseline.variances)
    raw_information = float(baseline.variances @ centred**2)
    X = (exposure - exposure.mean()).astype(np.float32)[:, None]
    scores, _ = residualize_and_score(X, baseline, cohort.dependence)
    if raw_information >= MIN_FEATURE_INFORMATION and scores.information[0] < MIN_RESIDUAL_FRACTION * raw_information:
        return {"verdict": "not_testable"}
    if scores.information[0] < MIN_FEATURE_INFORMATION:
        return {"verdict": "too_little_data"}
    effect = _estimate_effect(X, scores, 0, baseline, test_count)
    return effect | {"verdict": classify_p_value(effect["p_value"])}


def _estimate_effect(
    residualized: Matrix, scores: ScoreStatistics, column: int, baseline: Baseline, test_count: int
) -> dict[str, Any]:
    """Return _EFFECT_FIELDS for `column`. `interval` and `p_value` are Bonferroni-corrected for `test_count` tests."""
    log_odds, information = _fit_log_odds(residualized[:, column].astype(np.float64), baseline)
    inflation = scores.variance[column] / scores.information[column]  # relative to independent rows
    margin = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2 / test_count) * (inflation / information) ** 0.5
    bounds = np.exp(np.clip([log_odds - margin, log_odds + margin], -100, 100))
    p_value = 2 * compute_normal_tail(abs(scores.z[column]))
    return {
        "odds_ratio": round_significant(np.exp(log_odds)),
        "interval": [round_significant(bound) for bound in bounds],
        "p_value": round_significant(min(p_value * test_count, 1)),
        "p_value_uncorrected": round_significant(p_value),
    }


def _fit_log_odds(residualized: Vector, baseline: Baseline) -> tuple[float, float]:
    """Return the maximum-likelihood coefficient and its information. Residualizing approximates a joint refit."""
    log_odds = 0.0
    for _ in range(30):
        p_hat = sigmoid(baseline.logits + log_odds * residualized)
        information = max(float(np.sum(p_hat * (1 - p_hat) * residualized**2)), 1e-9)
        step = np.clip(np.sum((baseline.y - p_hat) * residualized) / information, -1, 1)
        log_odds = float(np.clip(log_odds + step, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        if abs(step) < 1e-6:
            break
    return log_odds, information
