"""Near-identical births share a group, so that no split separates them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.datasets.groups import group_births
from bernoullinet.stats.groups import TIME_BLOCK_DAYS, assign_time_blocks

DAYS_PER_MINUTE = 1 / 1440


def make_uniform_births(days, birth_count, rng):
    return np.column_stack(
        [2_430_000 + days * rng.random(birth_count), np.full((birth_count, 3), [48.85, 2.35, np.nan])]
    )


@given(st.integers(0, 999), st.sampled_from([365, 36_500]), st.integers(1, 300))
def test_twins_share_a_block_in_any_order(seed, days, birth_count):
    rng = np.random.default_rng(seed)
    first_twin_days = make_uniform_births(days, birth_count, rng)[:, 0]
    birth_days = np.concatenate([first_twin_days, first_twin_days + 10 * DAYS_PER_MINUTE])
    blocks = assign_time_blocks(birth_days, TIME_BLOCK_DAYS)
    order = rng.permutation(len(birth_days))
    np.testing.assert_array_equal(blocks[:birth_count], blocks[birth_count:])
    np.testing.assert_array_equal(assign_time_blocks(birth_days[order], TIME_BLOCK_DAYS), blocks[order])
    assert all(np.ptp(birth_days[blocks == block]) < 3 * TIME_BLOCK_DAYS for block in np.unique(blocks))


@pytest.mark.parametrize("has_families", [False, True])
def test_dense_cohort_is_not_merged_into_one_group(has_families):
    births = make_uniform_births(21, 4000, np.random.default_rng(0))
    births = np.concatenate([births, births[:1200] + np.array([0, 0.001, 0, 0])])
    family = np.arange(5200) // 2 if has_families else None
    group_ids = group_births(births, family)
    assert np.bincount(group_ids).max() <= 0.05 * len(births)
    if has_families:
        np.testing.assert_array_equal(group_ids[::2], group_ids[1::2])
    else:
        np.testing.assert_array_equal(group_ids[:1200], group_ids[4000:])
