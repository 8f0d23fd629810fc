"""Fits the log-odds of each level of a high-cardinality category, as the random effects of a logistic model.

A level's `log-odds` are relative to the base rate. Its `adjusted log-odds` are relative to a linear model of the other
inputs, and to the effects of the other categories. No row's features are fitted to the labels of its own group.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import RowIndices, Split
from bernoullinet.encoding.categories import ADJUSTED_LOG_ODDS, LOG_ODDS
from bernoullinet.encoding.inputs import list_feature_spans
from bernoullinet.encoding.layout import FeatureLayout, decode_category
from bernoullinet.encoding.signature import Signature
from bernoullinet.inference.model import Model
from bernoullinet.network.formulas import sigmoid
from bernoullinet.network.monitor import Monitor
from bernoullinet.stats.arrays import Indices, Vector, iter_row_slices
from bernoullinet.stats.groups import is_in_sorted

FOLD_COUNT = 10
BACKFITTING_ROUNDS = 4
MAX_NEWTON_STEP = 2.0  # in log-odds; a longer step can overshoot where a level's rate is far from its offset's
PENALTIES = np.geomspace(0.1, 1000, 17)  # the candidate precisions of the normal prior on a column's effects
MIN_LOSS_DECREASE = 1.0  # summed over the held-out rows; effects that gain less are treated as noise
LINEAR_ROWS, LINEAR_FEATURES, LINEAR_STEPS = 20_000, 128, 30
LINEAR_PENALTY = 20.0
MAX_DEVIATIONS = 4  # a feature of the linear model is clipped this many standard deviations from its mean


@dataclass(frozen=True)
class _RandomEffects:
    """The model logit = offset + the sum over columns of `effects[column][codes[column]]`."""

    codes: list[Indices]  # per column: [N], indices into its effects
    prior_means: list[Vector]  # per column: [levels]
    offset: Vector  # [N]
    y: Vector  # [N]
    weights: Vector  # [N]

    def fit_effects(self, rows: RowIndices, penalties: list[float], folds: Indices | None = None) -> list[Vector]:
        """Fit by backfitting, one Newton step per column. With `folds` [N], also select `penalties`, in place."""
        y, weights = self.y[rows], self.weights[rows]
        codes = [column[rows] for column in self.codes]
        z = self.offset[rows] + sum(mean[column] for mean, column in zip(self.prior_means, codes, strict=True))
        shifts = [np.zeros(len(mean)) for mean in self.prior_means]
        for _ in range(BACKFITTING_ROUNDS):
            for index, (column, shift) in enumerate(zip(codes, shifts, strict=True)):
                p_hat = sigmoid(z)
                curvatures = weights * p_hat * (1 - p_hat)
                residuals = weights * (y - p_hat) + curvatures * shift[column]
                if folds is not None:
                    penalties[index] = _select_penalty(column, folds[rows], residuals, curvatures)
                totals, precisions = (np.bincount(column, values, len(shift)) for values in (residuals, curvatures))
                step = (totals / (precisions + penalties[index]) - shift).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
                shift += step
                z += step[column]
        return [mean + shift for mean, shift in zip(self.prior_means, shifts, strict=True)]


def _select_penalty(codes: Indices, folds: Indices, residuals: Vector, curvatures: Vector) -> float:
    """Cross-validate PENALTIES on a quadratic approximation of the loss. Return infinity if none has a real gain."""
    cells, size = codes * FOLD_COUNT + folds, (int(codes.max()) + 1) * FOLD_COUNT
    G, H = (np.bincount(cells, values, size).reshape(-1, FOLD_COUNT) for values in (residuals, curvatures))
    is_filled = H > 0
    other_G, other_H = ((sums.sum(axis=1, keepdims=True) - sums)[is_filled] for sums in (G, H))
    G, H = G[is_filled], H[is_filled]
    effects = (other_G / (other_H + penalty) for penalty in PENALTIES)
    decreases = [np.sum(effect * (G - H * effect / 2)) for effect in effects]
    return float(PENALTIES[np.argmax(decreases)]) if max(decreases) > MIN_LOSS_DECREASE else np.inf


@dataclass(frozen=True)
class TargetEncoding:
    dataset: Dataset  # with the features in place of the codes: out-of-fold, or from the non-test rows in a test row
    holdout_signature: Signature  # with the log-odds of the non-test rows
    signature: Signature  # with the log-odds of all the rows that the saved network learns


def fit_target_encoding(
    dataset: Dataset,
    split: Split,
    weights: NDArray[np.float32] | None,
    monitor: Monitor,
    *,
    parent: Model | None = None,
    refit: bool = False,
    overwrite: bool = False,
) -> TargetEncoding:
    """Encode the categories of `dataset` that have level features. `refit` includes the test rows in `signature`.

    The offsets and penalties are fitted on `split.train` alone. `overwrite` reuses `dataset.values` for the result.
    """
    signature = dataset.signature
    inputs = {index: spec for index, spec in enumerate(signature.inputs) if spec.level_features}
    if not inputs:
        return TargetEncoding(dataset, signature, signature)
    spans = {index: span for index, span in enumerate(list_feature_spans(signature.inputs)) if index in inputs}
    codes = {
        index: decode_category(spec, dataset.values[:, spans[index]]) % (len(spec.categories) + 2)
        for index, spec in inputs.items()
    }
    y, row_weights = dataset.y.astype(np.float64), np.ones(len(dataset.y)) if weights is None else weights.astype(float)
    other_features = np.delete(np.arange(signature.chart_offset), np.r_[*spans.values()])
    base_offset = _fit_linear_logits(dataset.values, other_features[:0], y, row_weights, split.train)
    linear_offset = _fit_linear_logits(dataset.values, other_features, y, row_weights, split.train)
    models = [(LOG_ODDS, [index], base_offset) for index in inputs] + [(ADJUSTED_LOG_ODDS, list(inputs), linear_offset)]
    prior_weight = _measure_absent_fraction(parent, split)
    non_test, folds = split.non_test, _assign_folds(split)
    values = dataset.values if overwrite else dataset.values.copy()
    layout = FeatureLayout(signature.inputs)
    for block in iter_row_slices(values):
        values[block] = layout.replace_codes(values[block])
    holdout_inputs, saved_inputs = list(signature.inputs), list(signature.inputs)
    for name, indices, offset in models:
        prior_means = [prior_weight * np.array(inputs[index].level_features[name]) for index in indices]
        model = _RandomEffects([codes[index] for index in indices], prior_means, offset, y, row_weights)
        penalties = [np.inf] * len(indices)
        model.fit_effects(split.train, penalties, folds)
        holdout_effects = [effects.round(3) for effects in model.fit_effects(non_test, penalties)]
        saved_effects = model.fit_effects(np.arange(len(y), dtype=np.int32), penalties) if refit else holdout_effects
        encoded = [effects[column] for effects, column in zip(holdout_effects, model.codes, strict=True)]
        for fold in range(FOLD_COUNT):
            monitor.check_cancelled()
            is_source = folds[non_test] != fold if split.order is None else folds[non_test] < fold
            rows, fold_effects = non_test[folds[non_test] == fold], model.fit_effects(non_test[is_source], penalties)
            for feature, effects, column in zip(encoded, fold_effects, model.codes, strict=True):
                feature[rows] = effects[column[rows]]
        for index, feature, holdout, saved in zip(indices, encoded, holdout_effects, saved_effects, strict=True):
            target = values[:, signature.feature_names.index(f"{inputs[index].name} ({name})")]
            np.copyto(target, feature, where=~np.isnan(target))
            for specs, effects in ((holdout_inputs, holdout), (saved_inputs, saved)):
                level_features = specs[index].level_features | {name: tuple(effects.round(3).tolist())}
                specs[index] = specs[index].model_copy(update={"level_features": level_features})
    signatures = (signature.model_copy(update={"inputs": tuple(specs)}) for specs in (holdout_inputs, saved_inputs))
    return TargetEncoding(replace(dataset, values=values), *signatures)


def _measure_absent_fraction(parent: Model | None, split: Split) -> float:
    """Return the weight of the parent's log-odds as a prior. Its rows that are here again would see their labels."""
    if parent is None or parent.row_hashes is None:
        return 1.0
    return 1 - float(is_in_sorted(parent.row_hashes.keys, np.sort(split.row_hashes)).mean())


def _assign_folds(split: Split) -> Indices:
    """Return each row's fold: random by group or, in a split by time, its period among the non-test rows."""
    if split.order is None:
        return np.random.default_rng(0).permutation(split.groups.max() + 1)[split.groups] % FOLD_COUNT
    edges = np.quantile(split.order[split.non_test], np.arange(1, FOLD_COUNT) / FOLD_COUNT)
    return np.searchsorted(edges, split.order)


def _fit_linear_logits(
    values: NDArray[np.float32], features: Indices, y: Vector, weights: Vector, rows: RowIndices
) -> Vector:
    """Return each row's logit from a ridge logistic regression on the most relevant `features`, fitted on `rows`."""
    rate = np.clip(np.sum(weights[rows] * y[rows]) / max(weights[rows].sum(), 1e-30), 1e-6, 1 - 1e-6)
    base_logit = np.log(rate / (1 - rate))
    rows = np.random.default_rng(0).permutation(rows)[: min(LINEAR_ROWS, 2**23 // (len(features) + 1))]
    y, weights = y[rows], weights[rows]
    sample = np.ma.masked_invalid(values[rows[:, None], features].astype(np.float64))
    mean, std = sample.mean(axis=0).filled(0), sample.std(axis=0).filled(0)
    factor = np.divide(1, std, out=np.zeros_like(std), where=std > 0)

    def standardize(X: NDArray[np.float32]) -> Vector:
        return np.nan_to_num((X[:, features] - mean) * factor).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    X = standardize(values[rows])
    selected = np.argsort(-np.abs((weights * (y - rate)) @ X), kind="stable")[:LINEAR_FEATURES]
    features, mean, factor = features[selected], mean[selected], factor[selected]
    X = np.column_stack([np.ones(len(rows)), X[:, selected]])
    coefficients = np.zeros(X.shape[1])
    # p(1 - p) is at most 1/4, so steps with this fixed Hessian never increase the loss.
    inverse_hessian = np.linalg.inv((X.T * weights) @ X / 4 + LINEAR_PENALTY * np.eye(X.shape[1]))
    for _ in range(LINEAR_STEPS):
        residuals = weights * (y - sigmoid(base_logit + X @ coefficients))
        coefficients += inverse_hessian @ (residuals @ X - LINEAR_PENALTY * coefficients)
    logits = [standardize(values[block]) @ coefficients[1:] for block in iter_row_slices(values)]
    return np.asarray(base_logit + coefficients[0] + np.concatenate(logits))
