"""The feature groups of recipe version 1: each group's column names, and the function that computes them.

Saved models depend on every column name and value. To change one, add a new recipe version and keep this one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from bernoullinet.settings.births import BODIES, GroupName, HouseSystem, Orbs, Recipe, Zodiac

if TYPE_CHECKING:
    from bernoullinet.charts.compute import Charts

Array = NDArray[np.float64]

SIGNS = "aries taurus gemini cancer leo virgo libra scorpio sagittarius capricorn aquarius pisces".split()  # noqa: SIM905
ANGLES = ("ascendant", "midheaven")
ASPECTS = {"conjunct": 0.0, "sextile": 60.0, "square": 90.0, "trine": 120.0, "opposite": 180.0}
CLASSICAL_PLANETS = BODIES[:7]
MOON = BODIES.index("moon")
DIRECTION_ORB_DAYS = 180

_ONE_HOT = {count: np.eye(count, dtype=np.float32) for count in (12, 36)}


@dataclass
class ChartCache:
    """The natal and transit charts of a block of validated births, each cast on first use."""

    births: Array
    houses: HouseSystem
    zodiac: Zodiac

    def cast_at(self, days: Array | None) -> "Charts":
        from bernoullinet.charts.compute import cast_charts

        return cast_charts(self.births, self.houses, self.zodiac, days)

    @cached_property
    def natal(self) -> "Charts":
        return self.cast_at(None)

    @cached_property
    def transits(self) -> "Charts":
        return self.cast_at(self.births[:, 3])


@dataclass(frozen=True)
class FeatureGroup:
    names: list[str]
    compute: Callable[[ChartCache], NDArray[Any]]  # [N x ...], which flattens to the order of `names`
    pairs: Array | None = None  # for a group of aspects; see `detect_aspects`


def _build_names(*parts: Iterable[object]) -> list[str]:
    return ["_".join(map(str, combination)) for combination in product(*parts)]


def _list_planets(recipe: Recipe) -> Sequence[str]:
    return BODIES if recipe.outer_planets else CLASSICAL_PLANETS


def _exclude_untimed_moon(recipe: Recipe, bodies: Sequence[str]) -> list[str]:
    """Without birth times the Moon is excluded, since it moves further than most orbs in half a day."""
    return [body for body in bodies if body != "moon" or recipe.birth_times == "known"]


def _build_sin_cos_names(angles: Sequence[str]) -> list[str]:
    return [f"{angle}_{function}" for function in ("sin", "cos") for angle in angles]


def _encode_sin_cos(*degrees: Array) -> NDArray[np.float32]:
    radians = np.radians(np.concatenate(degrees, axis=1)).astype(np.float32)
    return np.concatenate([np.sin(radians), np.cos(radians)], axis=1)


def _encode_one_hot(position: Array, count: int = 12) -> NDArray[np.float32]:
    """One-hot encode the integer part of `position`, which is in [0, `count`)."""
    return _ONE_HOT[count].take(position.astype(np.intp), axis=0)


def define_longitudes(recipe: Recipe) -> FeatureGroup:
    angles = ANGLES if recipe.birth_times == "known" else ()
    points = slice(0 if angles else len(ANGLES), len(ANGLES) + 1)  # the mean node follows the angles
    names = _build_sin_cos_names(_build_names((*BODIES, *angles, "mean_node"), ["longitude"]))
    return FeatureGroup(names, lambda charts: _encode_sin_cos(charts.natal.longitudes, charts.natal.points[:, points]))


def define_signs(recipe: Recipe) -> FeatureGroup:
    """Without birth times there is no ascendant, and the Moon's columns are all 0 on a day when it changes sign."""
    planets = _list_planets(recipe)
    angles = ANGLES[:1] if recipe.birth_times == "known" else ()

    def compute(charts: ChartCache) -> NDArray[np.float32]:
        natal = charts.natal
        longitudes = np.concatenate([natal.longitudes[:, : len(planets)], natal.points[:, : len(angles)]], axis=1)
        one_hot = _encode_one_hot(longitudes / 30)
        if recipe.birth_times == "unknown":
            noon_longitude, half_day_motion = longitudes[:, MOON], natal.speeds[:, MOON] / 2
            changes_sign = (noon_longitude - half_day_motion) // 30 != (noon_longitude + half_day_motion) // 30
            one_hot[changes_sign, MOON] = 0
        return one_hot

    return FeatureGroup(_build_names((*planets, *angles), ["sign"], SIGNS), compute)


def define_house_positions(recipe: Recipe) -> FeatureGroup:
    names = _build_sin_cos_names(_build_names(BODIES, ["house"]))
    return FeatureGroup(names, lambda charts: _encode_sin_cos((charts.natal.house_positions - 1) * 30))


def define_houses(recipe: Recipe) -> FeatureGroup:
    planets = _list_planets(recipe)
    names = _build_names(planets, ["house"], range(1, 13))
    return FeatureGroup(names, lambda charts: _encode_one_hot(charts.natal.house_positions[:, : len(planets)] - 1))


def define_sectors(recipe: Recipe) -> FeatureGroup:
    planets = _list_planets(recipe)
    count = recipe.sector_count

    def compute(charts: ChartCache) -> NDArray[np.float32]:
        return _encode_one_hot((charts.natal.sectors[:, : len(planets)] - 1) / (36 // count), count)

    return FeatureGroup(_build_names(planets, ["sector"], range(1, count + 1)), compute)


def define_speeds(recipe: Recipe) -> FeatureGroup:
    bodies = _exclude_untimed_moon(recipe, BODIES)
    indices = np.array(list(map(BODIES.index, bodies)))
    return FeatureGroup(_build_names(bodies, ["speed"]), lambda charts: charts.natal.speeds.take(indices, axis=1))


def define_aspects(recipe: Recipe) -> FeatureGroup:
    planets = _exclude_untimed_moon(recipe, _list_planets(recipe))
    return _define_aspect_group(recipe, list(combinations(planets, 2)), "")


def define_transits(recipe: Recipe, to_angles: bool = False) -> FeatureGroup:
    planets = _exclude_untimed_moon(recipe, _list_planets(recipe))
    return _define_aspect_group(recipe, list(product(planets, ANGLES if to_angles else planets)), "transit_")


def _define_aspect_group(recipe: Recipe, point_pairs: list[tuple[str, str]], prefix: str) -> FeatureGroup:
    """The second of each pair is natal. So is the first, unless there is a `prefix`."""
    orbs, points = (recipe.orbs or Orbs()).model_dump() | dict.fromkeys(ANGLES, 0.0), (*BODIES, *ANGLES)
    pairs = np.array([(points.index(a), points.index(b), (orbs[a] + orbs[b]) / 2) for a, b in point_pairs])

    def compute(charts: ChartCache) -> NDArray[np.bool_]:
        natal = stack_points(charts.natal)
        return detect_aspects(pairs, stack_points(charts.transits) if prefix else natal, natal)

    return FeatureGroup([f"{prefix}{a}_{aspect}_{b}" for aspect in ASPECTS for a, b in point_pairs], compute, pairs)


def detect_aspects(pairs: Array, first: Array, second: Array) -> NDArray[np.bool_]:
    """Return a mask [N x aspects x pairs]. A row of `pairs` is a column of `first`, a column of `second` and an orb."""
    a, b = pairs[:, :2].T.astype(np.intp)
    separation, distance = first.take(a, axis=1), second.take(b, axis=1)
    separation -= distance
    for _ in range(2):  # 180 - |180 - |difference||, without temporary arrays
        np.subtract(180.0, np.abs(separation, out=separation), out=separation)
    mask, orbs = np.empty((len(separation), len(ASPECTS), len(pairs)), bool), pairs[:, 2].copy()
    for index, angle in enumerate(ASPECTS.values()):  # one at a time, so that `distance` stays in the CPU cache
        mask[:, index] = np.abs(np.subtract(separation, angle, out=distance), out=distance) <= orbs
    return mask


def stack_points(charts: "Charts") -> Array:
    """Return the longitudes [N x 12] of BODIES and ANGLES."""
    return np.concatenate([charts.longitudes, charts.points[:, : len(ANGLES)]], axis=1)


def define_returns(recipe: Recipe, prefix: str, body: Literal["sun", "moon"]) -> FeatureGroup:
    """Define a return chart's features at the birthplace: the ascendant's shift from natal, and planets' houses."""
    planets = _list_planets(recipe)

    def compute(charts: ChartCache) -> NDArray[np.float32]:
        from bernoullinet.charts.timing import return_days

        return_chart = charts.cast_at(return_days(charts.natal, charts.births[:, 3], body))
        positions = return_chart.house_positions[:, : len(planets)] - 1
        sin_cos = _encode_sin_cos((return_chart.ascendant - charts.natal.ascendant)[:, None], positions * 30)
        return np.concatenate([sin_cos, positions.astype(np.intp) % 3 == 0], axis=1)

    angles = [f"{prefix}_ascendant_shift", *_build_names([prefix], planets, ["house"])]
    return FeatureGroup(_build_sin_cos_names(angles) + _build_names([prefix], planets, ["angular"]), compute)


def define_directions(recipe: Recipe) -> FeatureGroup:
    def compute(charts: ChartCache) -> NDArray[np.bool_]:
        from bernoullinet.charts.timing import NAIBOD_DEGREES_PER_DAY, direction_arcs

        arcs = direction_arcs(charts.natal)
        arcs -= ((charts.births[:, 3] - charts.births[:, 0]) * NAIBOD_DEGREES_PER_DAY)[:, None, None, None]
        active = np.abs(arcs, out=arcs) <= DIRECTION_ORB_DAYS * NAIBOD_DEGREES_PER_DAY
        return reduce(np.logical_or, active.transpose(2, 0, 1, 3))

    return FeatureGroup(_build_names(["direction"], CLASSICAL_PLANETS, ["to"], (*CLASSICAL_PLANETS, *ANGLES)), compute)


GROUPS_V1: dict[GroupName, Callable[[Recipe], FeatureGroup]] = {
    "longitudes": define_longitudes,
    "signs": define_signs,
    "house_positions": define_house_positions,
    "houses": define_houses,
    "sectors": define_sectors,
    "speeds": define_speeds,
    "aspects": define_aspects,
    "transits": define_transits,
    "transits_to_angles": partial(define_transits, to_angles=True),
    "solar_return": partial(define_returns, prefix="solar_return", body="sun"),
    "lunar_return": partial(define_returns, prefix="lunar_return", body="moon"),
    "directions": define_directions,
}
