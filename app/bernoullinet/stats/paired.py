"""Paired statistics of two models' logits on the same rows. Pairing cancels the sampling noise that they share."""

import numpy as np

from bernoullinet.network.formulas import cross_entropy
from bernoullinet.reports.evaluation import Difference
from bernoullinet.stats.groups import count_distinct_codes
from bernoullinet.stats.metrics import Z_95, Array

# The 97.5th percentile of Student's t, by degrees of freedom (dof). It is nearly linear in 1 / dof between entries.
T_95 = {np.inf: Z_95, 30: 2.042, 10: 2.228, 6: 2.447, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


def compare_log_loss(z: Array, other_z: Array, y: Array, groups: Array) -> Difference:
    """Return the log-loss of `z` minus that of `other_z`."""
    differences = cross_entropy(z, y) - cross_entropy(other_z, y)
    difference = float(differences.mean())
    return _estimate_difference(difference, (differences - difference) / len(y), groups)


def compare_auc(z: Array, other_z: Array, y: Array, groups: Array) -> Difference:
    """Return the AUC of `z` minus that of `other_z`."""
    placements = _compute_placements(z, y) - _compute_placements(other_z, y)
    difference = float(placements[y == 1].mean())
    return _estimate_difference(difference, (placements - difference) / np.bincount(y)[y], groups)


def compute_rank_correlation(z: Array, other_z: Array) -> float:
    """Return Spearman's correlation, or 0 if either array is constant."""
    ranks, other_ranks = _compute_centred_ranks(z), _compute_centred_ranks(other_z)
    return float(ranks @ other_ranks / max(np.linalg.norm(ranks) * np.linalg.norm(other_ranks), 1e-9))


def _compute_centred_ranks(z: Array) -> Array:
    sorted_z = np.sort(z)
    return (np.searchsorted(sorted_z, z, "left") + np.searchsorted(sorted_z, z, "right") - len(z)) / 2


def _compute_placements(z: Array, y: Array) -> Array:
    """Return DeLong's placement values: the fraction of the other class that each row is ranked correctly against."""
    placements = np.empty(len(z))
    order = np.argsort(z)  # searchsorted is much faster on sorted queries
    negatives, positives = (order[y[order] == label] for label in (0, 1))
    for indices, opposite_z in ((negatives, z[positives]), (positives, z[negatives])):
        rank_sum = np.searchsorted(opposite_z, z[indices], "left") + np.searchsorted(opposite_z, z[indices], "right")
        placements[indices] = rank_sum / (2 * len(opposite_z))  # ties count half
    placements[negatives] = 1 - placements[negatives]
    return placements


def _estimate_difference(estimate: float, influences: Array, groups: Array) -> Difference:
    """Return `estimate` with a 95% interval, clustered by `groups`. `influences` holds each row's influence value."""
    dof = max(count_distinct_codes(groups) - 1, 1)
    variance = np.sum(np.bincount(groups, influences) ** 2) * (dof + 1) / dof
    t = np.interp(1 / dof, [1 / tabulated for tabulated in T_95], list(T_95.values()))
    margin = float(t * np.sqrt(variance))
    return {"difference": estimate, "interval": [estimate - margin, estimate + margin]}
