"""Computes a recipe's named feature columns from births. The ephemeris is loaded on first use."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import format_utc
from bernoullinet.births.validation import check_births
from bernoullinet.charts.feature_groups import GROUPS_V1, ChartCache, FeatureGroup
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.births import RECIPE_VERSION, Recipe, RecipeOptions

BLOCK_ROWS = 256  # keeps a block's intermediate arrays in the CPU cache


def make_recipe(options: RecipeOptions, has_events: bool) -> Recipe:
    if options.recipe == "none":
        message = "recipe: expected natal or event, since chart features are required; found 'none'"
        raise InvalidInput(message, code="conflicting_settings", field="recipe")
    name = options.recipe or ("event" if has_events else "natal")
    fields = ("houses", "outer_planets", "zodiac", "birth_times", "orbs", "sector_count")
    shared_options = {field: getattr(options, field) for field in fields}
    try:
        return parse_options(Recipe, {"name": name, "groups": options.feature_groups or (), **shared_options})
    except InvalidInput as error:
        raise InvalidInput(f"feature_groups: {error}", code="conflicting_settings", field="feature_groups") from None


@lru_cache(maxsize=64)
def build_groups(recipe: Recipe) -> list[FeatureGroup]:
    if recipe.version > RECIPE_VERSION:
        raise InvalidInput(
            f"the model needs chart recipe version {recipe.version}, and this release supports up to version "
            f"{RECIPE_VERSION}; upgrade bernoullinet",
            code="unsupported_format_version",
        )
    return [GROUPS_V1[group](recipe) for group in recipe.groups]


def feature_names(recipe: Recipe) -> tuple[str, ...]:
    """Return the names of the columns that `features` computes for `recipe`, in order."""
    return tuple(name for group in build_groups(recipe) for name in group.names)


def features(recipe: Recipe, births: NDArray[np.float64]) -> NDArray[np.float32]:
    """Compute [N x features] from `births` [N x 4]: Julian day (UT), latitude, longitude, event day or NaN."""
    groups = build_groups(recipe)
    births = shift_untimed_births(recipe, check_births(births, recipe.houses, events=recipe.name == "event"))
    values = np.empty((len(births), sum(len(group.names) for group in groups)), np.float32)
    for start in range(0, len(births), BLOCK_ROWS):
        charts = ChartCache(births[start : start + BLOCK_ROWS], recipe.houses, recipe.zodiac)
        parts = [group.compute(charts).reshape(len(charts.births), -1) for group in groups]
        np.concatenate(parts, axis=1, out=values[start : start + BLOCK_ROWS], casting="same_kind")
    return values


def shift_untimed_births(recipe: Recipe, births: NDArray[np.float64]) -> NDArray[np.float64]:
    """If `recipe` uses no birth times, return `births` at noon, in local mean time, of their local dates."""
    if recipe.birth_times == "known":
        return births
    offset_days = births[:, 2] / 360
    return np.column_stack([np.rint(births[:, 0] + offset_days) - offset_days, births[:, 1:]])


def compute_named_features(
    recipe: Recipe, names: Sequence[str], births: NDArray[np.float64], check_cancelled: Callable[[], None]
) -> NDArray[np.float32]:
    """Return the columns `names` of `features(recipe, births)`. Only their groups are computed."""
    groups = zip(recipe.groups, build_groups(recipe), strict=True)
    recipe = recipe.model_copy(update={"groups": tuple(key for key, group in groups if set(names) & set(group.names))})
    columns = list(map(feature_names(recipe).index, names))
    values = np.empty((len(births), len(names)), np.float32)
    for start in range(0, len(births), BLOCK_ROWS):
        check_cancelled()
        values[start : start + BLOCK_ROWS] = features(recipe, births[start : start + BLOCK_ROWS])[:, columns]
    return values


def list_export_columns(recipe: Recipe) -> list[str]:
    """Return an exported table's column names: the birth, which the verdict needs, followed by its features."""
    return ["utc", "latitude", "longitude", *(["event_date"] if recipe.name == "event" else []), *feature_names(recipe)]


def iter_export_lines(recipe: Recipe, births: NDArray[np.float64]) -> Iterator[str]:
    """Yield each birth's exported row as CSV, without a line ending. No cell needs quotes."""
    for start in range(0, len(births), BLOCK_ROWS):
        block = births[start : start + BLOCK_ROWS]
        birth_columns = [format_utc(block[:, 0]), map(str, block[:, 1].tolist()), map(str, block[:, 2].tolist())]
        if recipe.name == "event":
            birth_columns.append([text[:10] for text in format_utc(block[:, 3])])
        text = orjson.dumps(features(recipe, block), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].decode()
        yield from map(",".join, zip(*birth_columns, text.replace(".0,", ",").split("],["), strict=True))


def precompile(recipe: Recipe | None = None) -> None:
    """Compile `recipe`'s kernels, or load them from the kernel cache. With None, compile all of them."""
    features(recipe or Recipe(name="event"), np.array([[2440000.0, 48.0, 2.0, 2450000.0]]))
