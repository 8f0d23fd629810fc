"""Runs a model of events on many days of each birth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.timeline import ChartTimeline
from bernoullinet.forecasting.time_features import Days, compute_time_feature
from bernoullinet.inference.model import Model
from bernoullinet.network.formulas import flatten_layers, split_layers
from bernoullinet.network.predictor import Predictor, build_scaling

MAX_BLOCK_CELLS = 2**20  # of the network's input matrix, which then stays in the CPU cache

Logits = NDArray[np.float32]


class People(NamedTuple):
    births: NDArray[np.float64]  # [N x 4]; the event day is ignored
    columns: NDArray[np.float64]  # [N x features of the user's own columns]
    entry_days: Days  # [N]: the first day of observation

    def select_rows(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "People":
        return People(self.births[rows], self.columns[rows], self.entry_days[rows])


class DailyScorer:
    """Scores days from `first_day` to `last_day`, without the chart features that the model gives no weight.

    A hazard model's baseline is the same network with every chart feature at its `scaling.mean`.
    """

    def __init__(self, model: Model, first_day: float, last_day: float, *, uses_chart: bool = True) -> None:
        signature = model.signature
        assert signature.recipe is not None
        self._time_features, self._time_start = signature.time_features, signature.chart_offset
        self._chart_start = self._time_start + len(self._time_features)
        is_used = _find_used_features(model) & uses_chart
        is_used[: self._chart_start] = True
        chart_mask = is_used[self._chart_start :]
        self._timeline = ChartTimeline(signature.recipe, first_day, last_day, chart_mask) if chart_mask.any() else None
        self._predictor = _build_predictor(model, is_used) if self._timeline or self._time_features else None
        self._mean = model.scaling.mean[is_used].astype(np.float64 if model.needs_float64 else np.float32)
        self.block_rows = MAX_BLOCK_CELLS // len(is_used) + 1
        self._buffer = self._mean[:0]  # the input matrix; reusing it avoids page faults, but is not thread-safe

    def compute_logits(self, people: People, days: Days) -> Logits:
        """Return [2 x people x days]: the logits, and those of the baseline, which are 0 unless it is a hazard."""
        step = max(self.block_rows // len(days), 1)
        blocks = [self._score_block(people, days[:, start : start + step]) for start in range(0, days.shape[1], step)]
        return np.concatenate(blocks, axis=2)

    def _score_block(self, people: People, days: Days) -> Logits:
        logits = np.zeros((2, *days.shape), np.float32)
        if self._predictor is None:
            return logits
        if len(self._buffer) < days.size:
            self._buffer = np.empty((days.size, len(self._mean)), self._mean.dtype)
        X = self._buffer[: days.size].reshape(*days.shape, -1)
        X[:, :, : self._time_start] = people.columns[:, None]
        for column, name in enumerate(self._time_features, self._time_start):
            X[:, :, column] = compute_time_feature(name, days, people.births[:, :1], people.entry_days[:, None])
        if self._time_features:
            X[:, :, self._chart_start :] = self._mean[self._chart_start :]
            logits[:] = self._predictor(X.reshape(days.size, -1), probabilities=False)[0].reshape(days.shape)
        if self._timeline:
            self._timeline.fill_features(people.births, days, X[:, :, self._chart_start :])
            logits[0] = self._predictor(X.reshape(days.size, -1), probabilities=False)[0].reshape(days.shape)
        return logits


def _find_used_features(model: Model) -> NDArray[np.bool_]:
    """Return a mask [features] of those with a non-zero weight in the first layer."""
    has_weight = split_layers(model.theta, model.widths)[0][0].any(axis=0)
    return has_weight if model.piecewise is None else np.bincount(model.piecewise.feature, has_weight) > 0


def _build_predictor(model: Model, is_used: NDArray[np.bool_]) -> Predictor:
    """Return a predictor that takes only the features in `is_used`. A hazard model uses a few out of hundreds."""
    if is_used.all():
        return model.predictor
    encoding, (W, b) = model.piecewise, split_layers(model.theta, model.widths)
    inputs = np.flatnonzero(is_used[encoding.feature] if encoding else is_used)
    if encoding:
        new_indices = np.cumsum(is_used, dtype=np.int32) - 1
        encoding = replace(encoding, feature=new_indices[encoding.feature]).select_inputs(inputs)
    scaling = build_scaling(int(is_used.sum()), model.scaling.mean[is_used], model.scaling.scale[is_used])
    theta = flatten_layers([W[0][:, inputs], *W[1:]], b)
    return Predictor((len(inputs), *model.widths[1:]), theta, scaling, "cpu", encoding)
