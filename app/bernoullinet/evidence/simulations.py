"""Estimates the test's false positive rate and power, by simulating labels for the user's births."""

import numpy as np

from bernoullinet.evidence.cohort import Cohort
from bernoullinet.evidence.features import StandardizedFeatures
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL, run_overall_test
from bernoullinet.network.formulas import sigmoid
from bernoullinet.network.monitor import Monitor
from bernoullinet.reports.evidence import Simulations
from bernoullinet.stats.arrays import Matrix
from bernoullinet.stats.linalg import sum_weighted_squares
from bernoullinet.stats.logistic import Baseline
from bernoullinet.stats.metrics import compute_wilson_interval

ODDS_RATIOS = (1.25, 1.5, 2.0, 3.0, 5.0, 10.0)
TARGET_POWER = 0.8
MAX_EXPOSED_FRACTION = 1 / 6  # of the rows that a simulated effect applies to
MAX_SIMULATED_FEATURES = 32


def simulate_power(
    cohort: Cohort, features: StandardizedFeatures, baseline: Baseline, run_count: int, monitor: Monitor
) -> Simulations:
    """Run the test `run_count` times with no effect, then at each of ODDS_RATIOS until TARGET_POWER is reached."""
    rng = np.random.default_rng(0)

    def count_detections(effects: Matrix, stage: str) -> int:
        """Sample labels from the baseline's logits plus one row of `effects` per run, and count detections."""
        count = 0
        for run in range(run_count):
            monitor.on_progress(stage, run, run_count)
            probabilities = sigmoid(baseline.logits + effects[run % len(effects)])
            y = (rng.random(len(probabilities)) < probabilities).astype(np.uint8)
            count += run_overall_test(cohort, features, cohort.fit_labels(y)).p_value < SIGNIFICANCE_LEVEL
        return count

    exposures = _sample_exposures(cohort, features, baseline, rng)
    false_positives = count_detections(np.zeros((1, len(cohort.rows)), np.float32), "simulation-0")
    curve = [(1.0, false_positives / run_count)]
    for step, ratio in enumerate(ODDS_RATIOS if len(exposures) else (), 1):
        detected = count_detections(np.log(ratio) * exposures, f"simulation-{step}")
        curve.append((ratio, detected / run_count))
        if detected >= TARGET_POWER * run_count:
            break
    exposed_fraction = float(np.mean(exposures > 0)) if len(exposures) else None
    detectable_ratio = None
    if len(curve) > 1 and curve[-1][1] >= TARGET_POWER:
        ratios, powers = zip(*curve[-2:], strict=True)
        detectable_ratio = float(np.exp(np.interp(TARGET_POWER, powers, np.log(ratios))))
    null_summary = f"With no effect, the test reported one in {false_positives} of {run_count} runs."
    return {
        "runs": run_count,
        "false_positive_rate": false_positives / run_count,
        "false_positive_interval": compute_wilson_interval(false_positives, run_count),
        "exposed_share": exposed_fraction,
        "power": [{"odds_ratio": ratio, "found": detected} for ratio, detected in curve[1:]],
        "detectable_odds_ratio": detectable_ratio,
        "summary": f"{null_summary} {_describe_power(detectable_ratio, exposed_fraction)}",
    }


def _describe_power(detectable_ratio: float | None, exposed_fraction: float | None) -> str:
    if exposed_fraction is None:
        return "The baseline explains nearly all of each feature tried, so no effect could be planted."
    effect = f"one feature, present in {exposed_fraction:.0%} of the rows, {TARGET_POWER:.0%} of the time"
    if detectable_ratio is None:
        return f"It would not find {effect} even at an odds ratio of {ODDS_RATIOS[-1]:g}."
    return f"It would find {effect} at an odds ratio of about {detectable_ratio:.2g}."


def _sample_exposures(
    cohort: Cohort, features: StandardizedFeatures, baseline: Baseline, rng: np.random.Generator
) -> Matrix:
    """Return centred indicators [features x rows] of high values of random features, skipping confounded ones."""
    X = features.to_matrix()
    exposures = []
    for column in rng.permutation(X.shape[1])[: 8 * MAX_SIMULATED_FEATURES]:
        cohort.check_cancelled()
        values = X[:, [column]]
        exposed = values > np.quantile(values, 1 - MAX_EXPOSED_FRACTION)
        if not exposed.any():
            exposed = values == values.max()
        centred = (exposed - exposed.mean()).astype(np.float32)
        raw_information = sum_weighted_squares(centred, baseline.variances)[0]
        if sum_weighted_squares(baseline.residualize(centred.copy()), baseline.variances)[0] > raw_information / 2 > 0:
            exposures.append(centred[:, 0])
        if len(exposures) == MAX_SIMULATED_FEATURES:
            break
    return np.array(exposures, np.float32)
