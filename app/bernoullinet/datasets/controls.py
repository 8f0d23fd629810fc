"""Matched control dates for a list of events that has no negative rows.

People born in the same year swap event dates. Each date then occurs once in each class, at nearly the same age, so
neither date nor age predicts the label. A matched set stays together in every split. Matching is deterministic, and
adding or removing a person changes only the neighbouring matches.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bernoullinet.births.fields.dates import to_calendar_months
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.errors import InvalidInput
from bernoullinet.stats.arrays import Indices
from bernoullinet.stats.groups import GroupIds, count_distinct_codes, merge_groupings

CONTROLS_CAVEAT = (
    "Scores compare a date with the event dates of other people born in the same year. "
    "They are relative to those control dates, and are not the chance that the event happens."
)
MIN_MATCHED_SETS = 3  # one each for the training, validation and test splits
POOL_SIZE, MIN_POOL_COUNT = 400, 10

Keys = NDArray[np.uint64]


def needs_controls(dataset: Dataset) -> bool:
    recipe = dataset.signature.recipe
    return recipe is not None and recipe.name == "event" and bool(dataset.y.all())


@dataclass(frozen=True)
class MatchedControls:
    """The matched events, followed by one control for each."""

    event_indices: Indices  # each row's event, as an index into the original events
    births: NDArray[np.float64]
    y: NDArray[np.uint8]
    groups: GroupIds  # the matched sets, merged with any explicit groups


def add_controls(dataset: Dataset) -> Dataset:
    """Return a dataset of the matched events followed by one control for each. Unmatched events are dropped."""
    assert dataset.births is not None
    controls = match_controls(dataset.births, dataset.groups)
    rows = controls.event_indices
    event_count, matched_count = len(dataset.births), len(rows) // 2
    unmatched = event_count - matched_count
    warning = f"Dropped {unmatched:,} of {event_count:,} events that have no matching person born in the same year."
    return replace(
        dataset,
        values=dataset.values[rows],  # a control keeps the input columns of its event
        y=controls.y,
        weights=None if dataset.weights is None else dataset.weights[rows],
        groups=controls.groups,
        births=controls.births,
        covariates=None if dataset.covariates is None else dataset.covariates[rows],
        order=None if dataset.order is None else dataset.order[rows],
        notes=dataset.notes | {"controls": {"events": event_count, "drawn": matched_count, "unmatched": unmatched}},
        warnings=[*dataset.warnings, warning] if unmatched else dataset.warnings,
    )


def match_controls(births: NDArray[np.float64], explicit_groups: GroupIds | None) -> MatchedControls:
    """Match the events of `births` [N x 4]. Raise InvalidInput if there are fewer than MIN_MATCHED_SETS."""
    keys, first_row, person_ids = np.unique(_hash_births(births), return_index=True, return_inverse=True)
    cohort = to_calendar_months(births[first_row, 0]) // 12
    if explicit_groups is not None:
        cohort += 10_000 * _assign_pools(merge_groupings([person_ids, explicit_groups])[first_row], keys)
    partner, matched_set = _match_people(cohort, np.bincount(person_ids), keys)
    controls = np.column_stack([births[first_row[partner[person_ids]], :3], births[:, 3]])
    set_ids = matched_set[person_ids]
    usable = (set_ids >= 0) & ~np.isin(set_ids, set_ids[controls[:, 3] + 1 < controls[:, 0]])  # control precedes birth
    set_count = count_distinct_codes(set_ids[usable])
    if set_count < MIN_MATCHED_SETS:
        raise InvalidInput(
            f"unlabelled events need control dates from people born in the same year: expected at least "
            f"{MIN_MATCHED_SETS} matched pairs, found {set_count} among {len(first_row):,} people",
            code="too_few_rows",
            field="births",
        )
    groups = set_ids
    if explicit_groups is not None:
        groups = merge_groupings([np.where(usable, set_ids, -1 - person_ids), explicit_groups])
    rows = np.tile(np.flatnonzero(usable), 2)
    y = np.repeat(np.array([1, 0], np.uint8), len(rows) // 2)
    return MatchedControls(rows, np.concatenate([births[usable], controls[usable]]), y, groups[rows])


def _hash_births(births: NDArray[np.float64]) -> Keys:
    """Return a deterministic pseudo-random key for each birth."""
    digests = (hashlib.blake2b(birth.tobytes(), digest_size=8).digest() for birth in births[:, :3] + 0.0)
    return np.frombuffer(b"".join(digests), "<u8")


def _assign_pools(groups: GroupIds, keys: Keys) -> Indices:
    """Return each person's matching pool. Without pools, matches would chain all groups into one unsplittable group."""
    _, first_indices, groups = np.unique(groups, return_index=True, return_inverse=True)
    if len(first_indices) == len(groups):
        return np.zeros(len(groups), np.intp)
    return (keys[first_indices] % max(len(groups) // POOL_SIZE, MIN_POOL_COUNT)).astype(np.intp)[groups]


def _match_people(cohort: Indices, event_counts: Indices, keys: Keys) -> tuple[Indices, Indices]:
    """Match people by cohort and closest `event_counts`. Return partners, and set ids (2 or 3 people; -1 if alone)."""
    order = np.lexsort((keys, event_counts, cohort))
    starts = _find_run_starts(cohort[order], keys[order] % 2**32)
    sizes = np.diff(starts, append=len(order))
    start = np.repeat(starts, sizes)
    size = np.repeat(sizes, sizes)
    index = np.arange(len(order))
    last_set_start = start + np.maximum(size // 2 - 1, 0) * 2
    set_start = np.minimum(start + (index - start) // 2 * 2, last_set_start)
    set_size = np.where(set_start == last_set_start, start + size - set_start, 2)
    partner, matched_set = np.empty((2, len(order)), np.intp)
    partner[order] = order[set_start + (index - set_start + 1) % set_size]
    matched_set[order] = np.where(set_size > 1, set_start, -1)
    return partner, matched_set


def _find_run_starts(cohort: Indices, keys: Keys) -> Indices:
    """Return the start indices of runs of two or more people: each cohort's start, and each local maximum of `keys`.

    Pairing within runs keeps matches stable: pairing a whole cohort would change every pair if one person were dropped.
    """
    padded = np.pad(cohort, 2, constant_values=cohort.min() - 1)
    is_cohort_start = cohort != padded[1:-3]
    is_interior = (cohort == padded[:-4]) & (cohort == padded[3:-1])
    is_peak = (keys > np.roll(keys, 1)) & (keys > np.roll(keys, -1))
    return np.flatnonzero(is_cohort_start | (is_interior & is_peak))
