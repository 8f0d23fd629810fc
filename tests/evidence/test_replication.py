import numpy as np

from bernoullinet.charts import read_records
from bernoullinet.evidence.replication import run_replication_test
from support.births import MARS_FEATURES, compute_natal_features, make_births, sample_labels

RECORDS, YEAR = make_births(3000)
BIRTHS = read_records(RECORDS)
ERA = (YEAR - 1930) / 30
EFFECT = 0.6 * compute_natal_features(RECORDS, MARS_FEATURES).sum(axis=1)


def test_replication_detects_only_correct_signal_beyond_era():
    y = sample_labels(ERA + EFFECT)
    result = run_replication_test(BIRTHS, y, ERA + EFFECT)
    assert result["verdict"] == "detected" and result["combined_auc"] > result["baseline_auc"]
    assert run_replication_test(BIRTHS[::-1], y[::-1], (ERA + EFFECT)[::-1]) == result
    assert run_replication_test(BIRTHS, y, ERA - EFFECT)["p_value"] > 0.99
    for logits in (ERA, ERA**3, np.zeros(3000)):
        assert run_replication_test(BIRTHS, y, logits)["verdict"] == "not_detected"


def test_few_births_or_one_label_give_no_verdict():
    assert run_replication_test(BIRTHS[:60], sample_labels(ERA[:60]), ERA[:60])["verdict"] == "too_little_data"
    assert run_replication_test(BIRTHS, np.ones(3000, int), ERA)["verdict"] == "too_little_data"
