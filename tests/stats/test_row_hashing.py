import numpy as np
import pytest

from bernoullinet.datasets.dataset import center_blocks
from bernoullinet.stats.groups import hash_centered_rows, hash_rows


@pytest.mark.parametrize("order", "CF")
def test_centered_hash_equals_the_hash_of_a_dataset(order):
    X = np.random.default_rng(0).choice([0.0, -0.0, -1e-60, np.nan, 1e9 + 0.1, -2.5], (37, 5)).copy(order)
    origin = np.array([0, 0, 1e9, -2.5, 0.1])
    assert hash_centered_rows(X, origin).tolist() == hash_rows(center_blocks([X], origin)[0]).tolist()
