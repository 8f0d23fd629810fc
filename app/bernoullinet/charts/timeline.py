"""Computes an event recipe's features for many days of each birth, with the same values as `recipes.features`.

The transiting positions are computed once per day, and each natal chart, return chart and direction arc once.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.compute import Charts, cast_charts
from bernoullinet.charts.feature_groups import (
    DIRECTION_ORB_DAYS,
    Array,
    ChartCache,
    FeatureGroup,
    detect_aspects,
    stack_points,
)
from bernoullinet.charts.recipes import build_groups, shift_untimed_births
from bernoullinet.charts.timing import NAIBOD_DEGREES_PER_DAY, direction_arcs, return_days
from bernoullinet.settings.births import Recipe, Zodiac

# Each interval is shorter than the time between two returns of the body.
_RETURN_SEARCHES: dict[str, tuple[Literal["sun", "moon"], int]] = {
    "solar_return": ("sun", 364),
    "lunar_return": ("moon", 26),
}


class ChartTimeline:
    """The features of `recipe` on days from `first_day` to `last_day`, which are Julian days at 12:00 UT."""

    def __init__(self, recipe: Recipe, first_day: float, last_day: float, is_used: NDArray[np.bool_]) -> None:
        """Only the features in `is_used` [features] are computed."""
        self._recipe, self._first_day, self._last_day = recipe, first_day, last_day
        groups = build_groups(recipe)
        masks = np.split(is_used, np.cumsum([len(group.names) for group in groups[:-1]], dtype=np.intp))
        self._groups = [item for item in zip(recipe.groups, groups, masks, strict=True) if item[2].any()]

    def fill_features(self, births: Array, days: Array, out: NDArray[Any]) -> None:
        """Write `out` [births x days x used features].

        `days` [births x days] ascends along each row, and its rows all span the same length of time.
        """
        charts = ChartCache(shift_untimed_births(self._recipe, births), self._recipe.houses, self._recipe.zodiac)
        stop = 0
        for name, group, mask in self._groups:
            if group.pairs is not None and name.startswith("transits"):
                by_pair = mask.reshape(-1, len(group.pairs))
                is_used_pair = by_pair.any(axis=0)
                values = self._compute_transits(group.pairs[is_used_pair], charts.natal, days)
                mask = by_pair[:, is_used_pair].ravel()
            elif name in _RETURN_SEARCHES:
                values = _compute_returns(group, charts, days, *_RETURN_SEARCHES[name])
            elif name == "directions":
                values = _compute_directions(charts.natal, days)
            else:
                values = group.compute(charts).reshape(len(births), 1, -1)
            out[:, :, stop : (stop := stop + int(mask.sum()))] = values if mask.all() else values[:, :, mask]

    def _compute_transits(self, pairs: Array, natal: Charts, days: Array) -> NDArray[Any]:
        daily_points = _compute_daily_points(self._first_day, self._last_day, self._recipe.zodiac)
        transits = daily_points.take((days - self._first_day).astype(np.intp).ravel(), axis=0)
        values = detect_aspects(pairs, transits, stack_points(natal).repeat(days.shape[1], axis=0))
        return values.reshape(*days.shape, -1)


@lru_cache(maxsize=4)  # a server's clients tend to ask for the same range
def _compute_daily_points(first_day: float, last_day: float, zodiac: Zodiac) -> Array:
    """Return each day's longitudes. Those of the bodies do not depend on the place."""
    days = np.arange(first_day, last_day + 1, dtype=np.float64)
    return stack_points(cast_charts(np.zeros((len(days), 4)), "equal", zodiac, days))


def _compute_returns(
    group: FeatureGroup, charts: ChartCache, days: Array, body: Literal["sun", "moon"], interval: int
) -> NDArray[Any]:
    """Compute `group` on one day in every `interval`, and give each of `days` the values of its latest return."""
    search_days = days[:, :1] + np.arange(0, days[0, -1] - days[0, 0] + interval, interval)
    natal, search_count = charts.natal, search_days.shape[1]
    rows = np.arange(len(days)).repeat(search_count)
    searches = replace(charts, births=np.column_stack([charts.births[rows, :3], search_days.ravel()]))
    searches.natal = Charts(natal.births[rows], natal.bodies[rows], natal.points[rows], natal.cusps[rows], natal.zodiac)
    moments = return_days(searches.natal, search_days.ravel(), body).reshape(search_days.shape)
    next_search = np.ceil((days - days[:, :1]) / interval).astype(np.intp)
    latest = next_search - (np.take_along_axis(moments, next_search, axis=1) > days)
    row_offsets = search_count * np.arange(len(days))[:, None]
    return group.compute(searches).astype(np.float32).take(latest.clip(0) + row_offsets, axis=0)


def _compute_directions(natal: Charts, days: Array) -> NDArray[np.bool_]:
    arcs = direction_arcs(natal)
    elapsed = (days - natal.births[:, :1]) * NAIBOD_DEGREES_PER_DAY
    orb = DIRECTION_ORB_DAYS * NAIBOD_DEGREES_PER_DAY
    first, last = elapsed[:, 0, None, None, None], elapsed[:, -1, None, None, None]
    rows, promissors, rays, significators = np.nonzero((arcs >= first - 2 * orb) & (arcs <= last + 2 * orb))
    hits, day_indices = np.nonzero(np.abs(arcs[rows, promissors, rays, significators, None] - elapsed[rows]) <= orb)
    active = np.zeros((*days.shape, arcs.shape[1], arcs.shape[3]), bool)
    active[rows[hits], day_indices, promissors[hits], significators[hits]] = True
    return active.reshape(*days.shape, -1)
