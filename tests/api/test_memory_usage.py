"""Requests without a key stay within their memory reservation. benchmarks/memory.py runs every case at full size."""

import sys

import pytest

from support.memory_usage import measure_case, measure_place_searches

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")]


@pytest.mark.parametrize(
    "case", ["numbers, explain, wide layer", "births, explain", "charts", "forecast", "forecast, CSV"]
)
def test_request_uses_no_more_memory_than_it_reserved(tmp_path, case):
    usage = measure_case(tmp_path / "models", case, 0.6)
    assert usage.status == 200
    assert 0 < usage.used_bytes <= usage.reserved_bytes


def test_place_searches_use_little_memory(tmp_path):
    assert measure_place_searches(tmp_path / "models") < 2**23


def test_request_above_the_quota_is_rejected(tmp_path):
    usage = measure_case(tmp_path / "models", "numbers, explain", 1.1)
    assert usage.status == 413
    assert usage.used_bytes < 2**26
