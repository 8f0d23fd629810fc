"""Selects the chart features that change the hazard, by forward selection, and merges them into the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.temporal import DAYS_PER_YEAR
from bernoullinet.inference.model import Model, Scaling
from bernoullinet.network.formulas import cross_entropy, flatten_layers, split_layers
from bernoullinet.network.piecewise import make_identity_encoding
from bernoullinet.stats.arrays import Labels
from bernoullinet.stats.groups import GroupIds
from bernoullinet.stats.linalg import Design, sum_weighted, sum_weighted_squares
from bernoullinet.stats.logistic import Baseline, fit_baseline
from bernoullinet.tables.table import CancellationCheck
from bernoullinet.training.chart_selection import FeatureSubset
from bernoullinet.training.ensemble import Network

Array = NDArray[np.float64]
Rows = NDArray[np.intp] | NDArray[np.int32]

SIGNIFICANCE_LEVEL = 0.02  # for each selection step, over all features (Bonferroni)
MAX_EFFECTS = 20
FOLD_COUNT = 4
AGE_KNOTS, DATE_KNOTS = 24, 10
MIN_RESIDUAL_FRACTION = 0.5  # of a feature's variance; with less, it is mostly a proxy for age or the calendar
RIDGE_PRECISION = 1.0  # of every coefficient except the intercept


class ChartEffects(NamedTuple):
    """Terms to add to the baseline's logits: `intercept` without the chart, or `compute_terms` with it."""

    intercept: float
    features: list[int]
    coefficients: Array
    neutral_values: Array  # the values of `features` at which the chart's term equals `intercept`

    def compute_terms(self, X: NDArray[np.float32]) -> Array:
        return self.intercept + np.sum((X[:, self.features] - self.neutral_values) * self.coefficients, axis=1)


def build_design(columns: Array, splines: Sequence[tuple[Array, Array]] = ()) -> Design:
    """Return an intercept, `columns` [N x width], and a linear spline for each (values, knots) of `splines`."""
    row_count, width = len(columns), columns.shape[1] + 1
    indices, values = [np.tile(np.arange(width), (row_count, 1))], [np.ones(row_count), columns]
    for x, knots in splines:
        left, fraction = np.divmod(np.interp(x, knots, np.arange(len(knots))), 1)
        indices += [width + left, width + left + 1]
        values += [1 - fraction, fraction]
        width += len(knots) + 1
    precision = np.append(1e-6, np.full(width - 1, RIDGE_PRECISION))
    return Design(np.column_stack(indices).astype(np.uint16), np.column_stack(values).astype(np.float32), precision)


def select_knots(values: Array, count: int) -> Array:
    return np.unique(np.quantile(values, np.linspace(0, 1, count)))


@dataclass(frozen=True)
class EffectSelector:
    X: NDArray[np.float32]  # [N x chart features]
    y: Labels
    baseline_logits: Array
    births: Array  # [N x 4]
    groups: GroupIds
    check_cancelled: CancellationCheck

    def fit_effects(self, rows: Rows) -> ChartEffects:
        """Fit the effects that are significant on `rows`, or none unless they lower the cross-validated loss."""
        critical_z = NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / 2 / self.X.shape[1])
        features = self._select_features(rows, MAX_EFFECTS, min_gain=critical_z**2 / 2)
        is_validated = bool(features) and self._cross_validate_gain(rows, len(features)) > 0
        return self._fit_coefficients(rows, features if is_validated else [])

    def _select_features(self, rows: Rows, max_count: int, min_gain: float) -> list[int]:
        """Add the feature with the best score statistic for as long as the log-likelihood rises by `min_gain`."""
        X, y, offset = self.X[rows], self.y[rows], self.baseline_logits[rows]
        X -= X.mean(axis=0, dtype=np.float64).astype(np.float32)
        # These terms absorb what the baseline missed of age and the calendar, which slow transits would otherwise fit.
        days, ages = self.births[rows, 3], self.births[rows, 3] - self.births[rows, 0]
        season = 2 * np.pi * days / DAYS_PER_YEAR
        confounders = np.column_stack([np.sin(season), np.cos(season), offset - offset.mean()])
        splines = [(ages, select_knots(ages, AGE_KNOTS)), (days, select_knots(days, DATE_KNOTS))]

        def fit_features(features: list[int]) -> Baseline:
            design = build_design(np.hstack([confounders, X[:, features]]), splines)
            return fit_baseline(design, y, self.check_cancelled, offset=offset)

        features: list[int] = []
        fit = fit_features(features)
        while len(features) < max_count:
            statistics = _compute_score_statistics(X, fit)
            best = int(statistics.argmax())
            new_fit = fit_features([*features, best])
            gain = np.sum(cross_entropy(fit.logits, y) - cross_entropy(new_fit.logits, y))
            if not statistics[best] or gain < min_gain:
                break
            features.append(best)
            fit = new_fit
        return features

    def _fit_coefficients(self, rows: Rows, features: list[int]) -> ChartEffects:
        X, y, offset = self.X[np.ix_(rows, features)].astype(np.float64), self.y[rows], self.baseline_logits[rows]
        mean = X.mean(axis=0)
        without_chart, with_chart = (
            fit_baseline(build_design(columns), y, self.check_cancelled, offset=offset).coefficients
            for columns in (X[:, :0], X - mean)
        )
        coefficients = with_chart[1:]
        shift = (without_chart[0] - with_chart[0]) * coefficients / max(np.sum(coefficients**2), 1e-12)
        return ChartEffects(float(without_chart[0]), features, coefficients, mean + shift)

    def _cross_validate_gain(self, rows: Rows, feature_count: int) -> float:
        """Return the summed loss that selecting `feature_count` features saves on people whom the selection omits."""
        folds = np.unique(self.groups[rows], return_inverse=True)[1] % FOLD_COUNT
        gain = 0.0
        for fold in range(FOLD_COUNT):
            train, validation = rows[folds != fold], rows[folds == fold]
            effects = self._fit_coefficients(train, self._select_features(train, feature_count, min_gain=0))
            y, offset = self.y[validation], self.baseline_logits[validation]
            chart_losses = cross_entropy(offset + effects.compute_terms(self.X[validation]), y)
            gain += float(np.sum(cross_entropy(offset + effects.intercept, y) - chart_losses))
        return gain


def _compute_score_statistics(X: NDArray[np.float32], fit: Baseline) -> Array:
    """Return z**2 for adding each column of the centred X to `fit`, or 0 if its design mostly determines the column."""
    residualized = fit.residualize(X.copy())
    information = sum_weighted_squares(residualized, fit.variances)
    is_testable = information > MIN_RESIDUAL_FRACTION * sum_weighted_squares(X, fit.variances)
    return np.where(is_testable, sum_weighted(residualized, fit.residuals) ** 2 / (information + RIDGE_PRECISION), 0)


def merge_networks(baseline: Model, effects: ChartEffects, signature: Signature, log_sampling_rate: float) -> Model:
    """Return a model with `signature`, whose features are those of `baseline` followed by the chart's.

    Its logit is the log of the daily hazard. Two extra ReLU units in each hidden layer carry the chart's term t,
    since relu(t) - relu(-t) = t.
    """
    offset, feature_count = baseline.dims[0], len(signature.feature_names)
    subset = FeatureSubset(np.arange(feature_count) < offset, make_identity_encoding(np.zeros(feature_count)))
    dims, theta, piecewise = subset.expand_network(Network(baseline.widths, baseline.theta, baseline.scaling.piecewise))
    W, b = split_layers(theta, dims)
    features = offset + np.array(effects.features, int)  # which are also inputs of the first layer
    mean = np.pad(baseline.scaling.mean, (0, feature_count - offset))
    mean[features] = effects.neutral_values.astype(np.float32)
    if effects.features:
        term = np.bincount(features, effects.coefficients, dims[0])  # t, as weights on a layer's inputs
        for layer in range(len(W) - 1):
            W[layer] = np.vstack([W[layer], term, -term])
            b[layer] = np.pad(b[layer], ((0, 2), (0, 0)))
            term = np.append(np.zeros(W[layer + 1].shape[1]), [1, -1])
            W[layer + 1] = np.pad(W[layer + 1], ((0, 0), (0, 2)))
        W[-1] = W[-1] + term
    b[-1] = b[-1] + effects.intercept + log_sampling_rate
    return Model(
        signature=signature,
        dims=(feature_count, *map(len, W)),
        theta=flatten_layers(W, b).astype(np.float32),
        scaling=Scaling(mean, np.append(baseline.scaling.scale, np.ones(feature_count - offset)), piecewise),
        settings=baseline.settings,
        device=baseline.device,
    )
