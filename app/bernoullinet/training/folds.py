"""Plans the folds of a cross-validation or a search, and summarizes their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices, Split, partition_groups, select_latest_rows
from bernoullinet.errors import InvalidInput, TooLargeError
from bernoullinet.reports.training import CrossValidation, Figures
from bernoullinet.settings.training import TrainSettings
from bernoullinet.stats import metrics
from bernoullinet.stats.arrays import Vector
from bernoullinet.stats.groups import count_distinct_codes

MAX_TRAINER_VALUES = 2**25  # one trainer's networks x (parameters + epochs); each value takes about 32 bytes


def plan_folds(y: NDArray[np.uint8], settings: TrainSettings, split: Split, input_count: int) -> list[Split]:
    """Return the folds that `settings` require, or raise InvalidInput. A search's folds exclude `split.test`."""
    if not settings.folds and not settings.search:
        return []
    field = "search" if settings.search else "folds"
    if settings.continue_from:
        message = f"{field}: cannot be combined with continue_from, because it trains new networks"
        raise InvalidInput(message, code="conflicting_settings", field=field)
    candidates = settings.list_candidates()
    network_count = len(candidates) // len({c.hidden_dims for c in candidates}) * (settings.folds or 1)
    value_count = network_count * (settings.count_max_parameters(input_count) + settings.epochs)
    if value_count > MAX_TRAINER_VALUES:
        limit = f"expected networks x (parameters + epochs) of at most {MAX_TRAINER_VALUES:,} per hidden_dims"
        raise TooLargeError(f"{field}: {limit}, found {value_count:,} in {network_count:,} networks", field=field)
    rng = np.random.default_rng([settings.seed, 4])
    validation_fraction = settings.validation_fraction * settings.early_stopping

    def build_fold(rows: RowIndices, test: RowIndices) -> Split:
        """Take the early-stopping rows from `rows`. Stopping on `test` would bias the fold's metrics."""
        if split.order is None:
            is_validation = partition_groups(split.groups[rows], y[rows], [validation_fraction], rng) == 0
        else:
            is_validation = select_latest_rows(split.order[rows], validation_fraction)
        return replace(split, train=rows[~is_validation], validation=rows[is_validation], test=test)

    rows = split.non_test if settings.search else np.arange(len(y), dtype=np.int32)
    if not settings.folds:
        if not len(split.validation):
            message = "search: comparing candidates requires folds, or a validation_fraction above 0"
            raise InvalidInput(message, code="conflicting_settings", field=field)
        # An ensemble is refitted on its early-stopping rows, so those cannot also score it.
        is_refitted = settings.population
        folds = [build_fold(split.train, split.validation) if is_refitted else replace(split, test=split.validation)]
    elif split.order is None:
        indices = partition_groups(split.groups[rows], y[rows], [1 / settings.folds] * (settings.folds - 1), rng)
        folds = [build_fold(rows[indices != k], rows[indices == k]) for k in range(settings.folds)]
    else:  # each period after the first tests a model of the earlier ones
        periods = _assign_periods(split.order[rows], settings.folds + 1)
        folds = [build_fold(rows[periods < k], rows[periods == k]) for k in range(1, settings.folds + 1)]
    lacks_label = any(count_distinct_codes(y[subset]) < 2 for fold in folds for subset in (fold.train, fold.test))
    lacks_validation = settings.early_stopping and not all(len(fold.validation) for fold in folds)
    if not lacks_label and not lacks_validation:
        return folds
    if not settings.folds:
        message = "search: the training rows are too few to hold out early-stopping rows; set population=false"
        raise InvalidInput(message, code="too_few_rows", field="search")
    if split.order is not None:
        expected = f"{settings.folds + 1} time periods that each have both labels and several distinct split_by values"
        cause = f"with split_by, expected {expected}"
    else:
        minority_count = min(count_distinct_codes(split.groups[rows][y[rows] == label]) for label in (0, 1))
        actual = f"found only {minority_count:,} independent rows or groups with the rarer label"
        cause = f"expected both labels in the training and test rows of all {settings.folds} folds, {actual}"
    raise InvalidInput(f"folds: {cause}; use fewer folds", code="too_few_rows", field="folds")


def _assign_periods(order: Vector, period_count: int) -> Vector:
    """Return each row's period. The periods have similar sizes, and rows with equal `order` share one."""
    _, time_indices, sizes = np.unique(order, return_inverse=True, return_counts=True)
    midpoints = np.cumsum(sizes) - sizes / 2
    return np.asarray((midpoints * period_count // len(order))[time_indices])


def summarize_folds(
    y: NDArray[np.uint8], folds: list[Split], logits: list[NDArray[np.float32]], threshold: float
) -> CrossValidation:
    scores = [
        metrics.compute_scores(z, y[fold.test], fold.groups[fold.test], threshold)
        for z, fold in zip(logits, folds, strict=True)
    ]
    return {
        "rows": sum(len(fold.test) for fold in folds),
        "folds": scores,
        "mean": _aggregate_scores(scores, np.mean),
        "deviation": _aggregate_scores(scores, partial(np.std, ddof=1)),
    }


def _aggregate_scores(scores: Sequence[Mapping[str, Any]], statistic: Callable[[list[float]], Any]) -> Figures:
    return cast(Figures, {name: float(statistic([fold[name] for fold in scores])) for name in Figures.__annotations__})
