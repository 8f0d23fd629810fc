"""Sorts births into a cohort, and fits the baseline that the evidence tests compare features with."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.groups import group_births
from bernoullinet.evidence.change_points import add_change_points
from bernoullinet.evidence.design import build_design, extract_confounders
from bernoullinet.stats.arrays import Indices, Labels, Vector
from bernoullinet.stats.dependence import Dependence
from bernoullinet.stats.groups import GroupIds, count_distinct_codes
from bernoullinet.stats.linalg import multiply
from bernoullinet.stats.logistic import Baseline, fit_baseline
from bernoullinet.stats.metrics import compute_auc
from bernoullinet.tables.table import CancellationCheck

FOLD_COUNT = 8
MIN_EFFECTIVE_BLOCKS = 32  # minimum inverse Simpson index of the time blocks that form the folds
MIN_PEOPLE_PER_CLASS = 50
MIN_BASELINE_INFORMATION = 10.0  # about 40 rows at p_hat = 0.5
PERFECT_AUC = 0.995  # at this baseline AUC no feature can add anything, whatever the row count


class Cohort:
    """The inputs of a test other than the features. Each attribute is aligned with `rows`."""

    def __init__(
        self,
        births: NDArray[np.float64],
        y: Labels,
        check_cancelled: CancellationCheck,
        groups: GroupIds | None = None,
        covariates: dict[str, Vector] | None = None,
        weights: NDArray[np.floating] | None = None,
    ) -> None:
        """Sort `births` [N x 4] by time. `weights` only exclude the rows of weight 0."""
        covariates = covariates or {}
        rows = np.lexsort((*covariates.values(), y, *births.T[::-1]))
        self.rows = rows = rows if weights is None else rows[weights[rows] > 0]  # indices into the caller's rows
        self.y, self.check_cancelled = y[rows], check_cancelled
        births, groups = births[rows], None if groups is None else groups[rows]
        covariates = {name: column[rows] for name, column in covariates.items()}
        self.design = build_design(births, list(covariates.values()), check_cancelled)
        self.confounders = extract_confounders(births, covariates)
        self.person_ids = group_births(births, groups)
        self.dependence = Dependence.from_births(births, groups)
        self.folds = _assign_folds(births[:, 0], self.person_ids)

    def fit_labels(self, y: Labels) -> Baseline:
        design = add_change_points(self.design, self.confounders.values(), y, self.check_cancelled)
        return fit_baseline(design, y, self.check_cancelled)


def _assign_folds(birth_days: Vector, person_ids: GroupIds) -> Indices:
    """Assign long time blocks to folds round-robin. A person's or group's rows all take the fold of the earliest.

    The blocks lie on a fixed grid, so that a row's fold does not depend on which other rows are present.
    """
    _, first_rows = np.unique(person_ids, return_index=True)
    birth_days = birth_days[first_rows][person_ids]
    for block_days in 2.0 ** np.arange(12, -7, -1):
        blocks = np.floor(birth_days / block_days).astype(np.intp)
        fractions = np.unique(blocks, return_counts=True)[1] / len(blocks)
        if np.sum(fractions**2) <= 1 / MIN_EFFECTIVE_BLOCKS:
            return blocks % FOLD_COUNT
    return np.unique(birth_days, return_inverse=True)[1] % FOLD_COUNT


class BaselineFit(NamedTuple):
    held_out_logits: Vector  # each row's logit from a baseline fitted on the other half of the people
    auc: float | None = None  # of `held_out_logits`
    baseline: Baseline | None = None  # fitted on all rows; None if there is too little information to test
    untestable_reason: str | None = None  # set if the verdict is too_little_data


def cross_validate_baseline(cohort: Cohort, confounder_text: str) -> BaselineFit:
    """Fit and cross-validate the baseline. `confounder_text` lists its inputs, for use in `untestable_reason`."""
    y = cohort.y
    minority_count = min(count_distinct_codes(cohort.person_ids[y == label]) for label in (0, 1))
    if minority_count < MIN_PEOPLE_PER_CLASS:
        expected = f"it takes {MIN_PEOPLE_PER_CLASS} independent people or groups with each label"
        return BaselineFit(np.zeros(len(y)), untestable_reason=f"{expected}, and one label has {minority_count}")
    baseline = cohort.fit_labels(y)
    logits = np.empty(len(y))
    for half in (0, 1):  # people alternate between the halves in birth order
        train_rows, test_rows = (np.flatnonzero(cohort.person_ids % 2 == parity) for parity in (half, 1 - half))
        train_design = baseline.design.take(train_rows)
        half_fit = fit_baseline(train_design, baseline.y[train_rows], cohort.check_cancelled, baseline.coefficients)
        logits[test_rows] = multiply(baseline.design.take(test_rows), half_fit.coefficients)
    auc = compute_auc(logits, y)
    if baseline.information >= MIN_BASELINE_INFORMATION:
        return BaselineFit(logits, auc, baseline)
    if auc >= PERFECT_AUC:
        return BaselineFit(logits, auc)
    return BaselineFit(logits, auc, untestable_reason=f"{confounder_text} leave the label in doubt for too few rows")
