"""Selects the chart features that a mixed model trains on. Hundreds of uninformative ones would worsen its fit."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices, Split
from bernoullinet.encoding.signature import Signature
from bernoullinet.inference.model import Model
from bernoullinet.network.formulas import flatten_layers, sigmoid, split_layers
from bernoullinet.network.piecewise import PiecewiseLinearEncoding, concatenate_encodings
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.stats.arrays import Vector
from bernoullinet.stats.linalg import sum_weighted, sum_weighted_squares
from bernoullinet.stats.metrics import compute_normal_tail
from bernoullinet.training.ensemble import Network, TrainingData, build_divergence_error, extract_networks

FALSE_DISCOVERY_RATE = 0.2
NO_CHART_WARNING = "No chart feature adds to the input columns, so the model's predictions do not depend on the chart."

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class FeatureSubset:
    """Maps data and networks between all of a model's features and the selected ones."""

    mask: Mask  # [features]
    piecewise: PiecewiseLinearEncoding | None  # the encoding of all features

    def restrict_signature(self, signature: Signature) -> Signature:
        names = tuple(signature.feature_names[index] for index in np.flatnonzero(self.mask))
        return signature.model_copy(update={"feature_names": names})

    def restrict_data(self, data: TrainingData) -> TrainingData:
        if self.mask.all():
            return data
        piecewise = self.piecewise and self.piecewise.select_inputs(self._input_mask)
        if piecewise:
            piecewise = replace(piecewise, feature=(self.mask.cumsum(dtype=np.int32) - 1)[piecewise.feature])
        return replace(data, X=data.X.compress(self.mask, axis=1), piecewise=piecewise)

    def restrict_parameters(self, parent: Model) -> NDArray[np.float32]:
        W, b = split_layers(parent.theta, parent.widths)
        theta: NDArray[np.float32] = flatten_layers([W[0][:, self._input_mask], *W[1:]], b)
        return theta

    def expand_network(self, network: Network) -> Network:
        """Return the equivalent network on all features. The unselected ones get zero weights."""
        if self.mask.all():
            return network
        selected, unselected = np.flatnonzero(self.mask).astype(np.int32), np.flatnonzero(~self.mask)
        bin_indices = len(self.mask) + np.arange(network.dims[0] - len(selected))
        order = np.argsort(np.concatenate([selected, bin_indices, unselected]))  # features precede bins
        W, b = split_layers(network.theta, network.dims)
        W[0] = np.pad(W[0], ((0, 0), (0, len(unselected))))[:, order]
        piecewise = network.piecewise
        if piecewise and self.piecewise:
            parts = [replace(piecewise, feature=selected[piecewise.feature]), self.piecewise.select_inputs(unselected)]
            piecewise = concatenate_encodings(parts).select_inputs(order)
        return Network((len(order), *network.dims[1:]), flatten_layers(W, b), piecewise)

    @property
    def _input_mask(self) -> Mask:
        return self.mask[self.piecewise.feature] if self.piecewise else self.mask


def select_features(
    data: TrainingData, signature: Signature, settings: NetworkSettings, split: Split, parent: Model | None
) -> FeatureSubset:
    """Select every feature, except a mixed model's chart features that neither `parent` uses nor predict a residual.

    The residuals are those of a network of the input columns alone. The test rows are not used.
    """
    mask = np.ones(len(signature.feature_names), bool)
    if not signature.is_mixed:
        return FeatureSubset(mask, data.piecewise)
    chart_offset = signature.chart_offset
    column_data = FeatureSubset(np.arange(len(mask)) < chart_offset, data.piecewise).restrict_data(data)
    member = column_data.build_member(settings, split.train, split.validation)
    trainer = column_data.train_members(settings, [member], "screening")
    logits = column_data.compute_logits(extract_networks(trainer), split.non_test)
    if not np.isfinite(logits).all():
        raise build_divergence_error(trainer, settings)
    z_scores = _compute_score_statistics(data, split.non_test, sigmoid(logits.astype(np.float64)), chart_offset)
    mask[chart_offset:] = _select_discoveries(np.array([2 * compute_normal_tail(abs(z)) for z in z_scores.tolist()]))
    if parent:
        is_used = split_layers(parent.theta, parent.widths)[0][0].any(axis=0)
        mask[data.piecewise.feature[is_used] if data.piecewise else is_used] = True
    return FeatureSubset(mask, data.piecewise)


def _compute_score_statistics(data: TrainingData, rows: RowIndices, p_hat: Vector, chart_offset: int) -> Vector:
    """Return each chart feature's z-score against the residuals `y - p_hat`.

    Its variance is the larger of the model-based and empirical estimates, since each is too low for some rare features.
    """
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows].astype(np.float64)
    residuals = weights * (data.y[rows] - p_hat)
    X = data.X[rows, chart_offset:]
    X -= data.X[:, chart_offset:].mean(axis=0, dtype=np.float64).astype(np.float32)
    variances = [sum_weighted_squares(X, variance) for variance in (weights**2 * p_hat * (1 - p_hat), residuals**2)]
    return sum_weighted(X, residuals) / np.sqrt(np.max(variances, axis=0) + 1e-9)


def _select_discoveries(p_values: Vector) -> Mask:
    """Apply the Benjamini-Hochberg procedure at FALSE_DISCOVERY_RATE."""
    sorted_values = np.sort(p_values)
    limits = FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1) / len(p_values)
    return np.less_equal(p_values, sorted_values[sorted_values <= limits].max(initial=-1))
