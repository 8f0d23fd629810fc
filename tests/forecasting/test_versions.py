"""A hazard model can be exported, and is promoted only after a paired test."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from bernoullinet import Store, forecast, to_onnx, train
from bernoullinet.store.paired_scores import score_holdout_sample, score_synthetic_rows
from support import cohorts

SETTINGS = {"columns": cohorts.OWN_COLUMNS, "feature_groups": ["transits"], "evidence": False}
OVERFIT = {
    "population": False,
    "early_stopping": False,
    "epochs": 200,
    "lr": 0.01,
    "hidden_dims": [64, 64],
    "l1": 0,
    "l2": 0,
}


def test_onnx_odds_are_the_daily_hazard(cohort):
    model = train(cohort[:300].drop(columns="observed_from"), epochs=3, evidence=False, feature_groups=["transits"])
    assert model.signature.time_features == ("event_age", "years_since_2000")
    birth = {"utc": "1950-01-01T12:00Z", "latitude": 48.0, "longitude": 7.5}
    expected = forecast(model, [birth], start="2000-01-01", end="2000-01-01").baseline[0]
    X = model.scaling.mean[None].copy()
    X[0, :2] = 50, 0
    (p_hat,) = onnxruntime.InferenceSession(to_onnx(model, "float64")).run(None, {"features": X})
    np.testing.assert_allclose(p_hat / (1 - p_hat), expected, rtol=0.01)


@pytest.mark.long
def test_hazard_model_goes_live_unless_a_paired_test_finds_it_worse(tmp_path):
    cohort, later_cohort = (cohorts.simulate_cohort(3000, seed, hazard_ratio=4) for seed in (0, 1))
    store = Store(tmp_path)
    store.publish("m", train(cohort, **SETTINGS))
    for rows, settings, should_activate in (
        (cohort, OVERFIT, False),
        (later_cohort, OVERFIT, False),
        (cohort, {}, True),
    ):
        publication = store.publish("m", train(rows, **SETTINGS, **settings))
        assert publication.activated == should_activate
        assert "rows held out from both" in publication.reason


def test_holdout_rows_get_the_time_features_and_sampling_rate_of_the_live_version(hazard_model, cohort):
    rows = cohort.drop(columns="observed_from")
    new = train(rows, **SETTINGS, population=False, epochs=2)
    assert "years_observed" in set(hazard_model.signature.time_features) - set(new.signature.time_features)
    sample = new.holdout
    np.testing.assert_allclose(score_holdout_sample(new, new, sample).live, sample.logits, atol=1e-3)
    shifted = replace(sample, time_features=sample.time_features | {"years_observed": np.zeros(len(sample.y))})
    assert not np.allclose(*(score_holdout_sample(new, hazard_model, one).live for one in (sample, shifted)))


def test_time_feature_that_only_the_live_version_has_is_held_at_its_mean(hazard_model):
    signature = hazard_model.signature
    index = signature.feature_names.index("years_observed")
    scale = hazard_model.scaling.scale.copy()
    scale[index] = 1e-12  # the synthetic rows then have this feature at its mean
    reference = replace(hazard_model, scaling=replace(hazard_model.scaling, scale=scale))
    renamed = {
        field: tuple(name.replace("years_observed", "event_monday") for name in getattr(signature, field))
        for field in ("feature_names", "time_features")
    }
    new = replace(hazard_model, signature=signature.model_copy(update=renamed))
    expected = score_synthetic_rows(reference, hazard_model).live
    np.testing.assert_allclose(score_synthetic_rows(new, hazard_model).live, expected, atol=1e-4)
