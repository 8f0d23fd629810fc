"""The error rates that the manual promises, on the scenarios of `benchmarks/evidence.py` with other seeds."""

from importlib import import_module

import numpy as np
import pytest
from scipy.stats import binom

from support import ROOT, get_reference_file

pytestmark = pytest.mark.long

PROMISED_FALSE_POSITIVE_RATE = 0.05
NULL_RUN_COUNT = 40  # for each scenario: 840 p-values in all, of which at most 57 (6.8%) may be detections
EFFECT_RUN_COUNT = 8
SIGNIFICANCE = 0.01


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("evidence")


def sample_people(benchmark, count):
    return benchmark.BirthSample(get_reference_file("data/gauquelin/births.csv"), count, np.random.default_rng(1))


def count_detections(benchmark, run_count, *, null):
    """Return the detection count of each scenario with no effect, or of each with one."""
    people = sample_people(benchmark, 10_000)
    return [
        count
        for index, (effect, *_) in enumerate(benchmark.iter_scenarios(people))
        if (effect == benchmark.NULL) == null
        for *_, count in benchmark.count_detections(people, run_count, 1, index)
    ]


def test_false_positive_rate_is_at_most_5_percent(benchmark):
    """One-sided binomial tests, of all scenarios together and of each alone with Bonferroni's correction."""
    counts = count_detections(benchmark, NULL_RUN_COUNT, null=True)
    assert sum(counts) <= binom.isf(SIGNIFICANCE, NULL_RUN_COUNT * len(counts), PROMISED_FALSE_POSITIVE_RATE)
    assert max(counts) <= binom.isf(SIGNIFICANCE / len(counts), NULL_RUN_COUNT, PROMISED_FALSE_POSITIVE_RATE)


def test_planted_effects_are_detected(benchmark):
    counts = count_detections(benchmark, EFFECT_RUN_COUNT, null=False)
    assert sum(counts) >= 0.8 * EFFECT_RUN_COUNT * len(counts)


def test_dropping_1_percent_of_births_changes_z_little(benchmark):
    stable_counts = [row[-1] for row in benchmark.measure_stability(sample_people(benchmark, 5000), 3, seed=1)]
    assert sum(stable_counts) >= 0.85 * 3 * len(stable_counts)
