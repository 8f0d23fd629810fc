"""Tests whether a saved model's score predicts new labels beyond a baseline fitted on the new births."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.evidence.cohort import Cohort, cross_validate_baseline
from bernoullinet.evidence.features import WINSOR_FRACTION
from bernoullinet.evidence.overall import classify_p_value, round_significant
from bernoullinet.evidence.screening import residualize_and_score
from bernoullinet.evidence.summary import describe_confounders, format_p_value
from bernoullinet.reports.evaluation import Replication
from bernoullinet.stats.arrays import Labels, Vector
from bernoullinet.stats.groups import GroupIds
from bernoullinet.stats.metrics import compute_auc, compute_normal_tail
from bernoullinet.tables.table import CancellationCheck


def run_replication_test(
    births: NDArray[np.float64],
    y: Labels,
    logits: NDArray[Any],
    *,
    groups: GroupIds | None = None,
    covariates: dict[str, Vector] | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Replication:
    """Test a model's `logits` against the labels `y`, for `births` [N x 4] that were not in its training set."""
    cohort = Cohort(births, y, check_cancelled, groups, covariates)
    confounder_text = describe_confounders(births, list(covariates or ()))
    fit = cross_validate_baseline(cohort, confounder_text)
    if fit.untestable_reason:
        summary = f"There is too little data to test the model's score against {confounder_text}"
        return build_untested_replication(f"{summary}: {fit.untestable_reason}.", fit.auc)

    p_value, combined_auc = 1.0, fit.auc
    if fit.baseline:
        score = logits[cohort.rows].astype(np.float64)
        score = score.clip(*np.quantile(score, [WINSOR_FRACTION, 1 - WINSOR_FRACTION]))
        column = ((score - score.mean()) / max(score.std(), 1e-6)).astype(np.float32)[:, None]
        scores, _ = residualize_and_score(column, fit.baseline, cohort.dependence)
        p_value = round_significant(compute_normal_tail(scores.z[0]))
        slope = max(scores.score[0], 0) / (scores.information[0] + 1e-9)
        combined_auc = compute_auc(fit.held_out_logits + slope * column[:, 0], cohort.y)
    verdict = classify_p_value(p_value)
    finding = "adds" if verdict == "detected" else "was not found to add"
    summary = (
        f"On these births, the model's score {finding} to {confounder_text} ({format_p_value(p_value)}). "
        f"Those score AUC {fit.auc:.3f} alone, and {combined_auc:.3f} with it."
    )
    return Replication(
        verdict=verdict, summary=summary, p_value=p_value, baseline_auc=fit.auc, combined_auc=combined_auc
    )


def build_untested_replication(summary: str, auc: float | None = None) -> Replication:
    return Replication(verdict="too_little_data", summary=summary, p_value=None, baseline_auc=auc, combined_auc=None)
