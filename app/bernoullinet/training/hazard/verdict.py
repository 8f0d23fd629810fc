"""A hazard model's verdict. It uses matched control dates, because slow transits are a proxy for age."""

from dataclasses import replace

import numpy as np

from bernoullinet.datasets.controls import add_controls
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.errors import InvalidInput
from bernoullinet.evidence import summary
from bernoullinet.evidence.verdict import build_evidence_report, make_untested_evidence
from bernoullinet.network.monitor import Monitor
from bernoullinet.reports.evidence import Evidence
from bernoullinet.settings.training import EvidenceSettings, TrainSettings

UNMATCHED_SUMMARY = "Too few of the people with an event were born in the same year to test the chart."


def disable_evidence(settings: TrainSettings) -> TrainSettings:
    return settings.model_copy(update=dict(EvidenceSettings(evidence=False)))


def match_events(cohort: Dataset) -> Dataset | None:
    """Return the cohort's events with a control date for each, or None if too few can be matched."""
    rows = cohort.y == 1
    arrays = {
        name: value[rows] for name, value in vars(cohort).items() if name != "origin" and type(value) is np.ndarray
    }
    try:
        return add_controls(replace(cohort, **arrays))
    except InvalidInput:
        return None


def build_cohort_evidence(matched: Dataset | None, settings: EvidenceSettings, monitor: Monitor) -> Evidence:
    """`matched` is the result of `match_events`, with its chart features."""
    if matched is not None:
        evidence = build_evidence_report(matched, settings, None, monitor)
        del evidence["caveat"]  # a hazard is not relative to the control dates
        return evidence
    evidence = make_untested_evidence()
    evidence["summary"] = UNMATCHED_SUMMARY if settings.evidence else summary.DISABLED_SUMMARY
    if settings.evidence:
        evidence["verdict"] = "too_little_data"
    return evidence
