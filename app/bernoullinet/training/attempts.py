"""Counts distinct analyses of the same births, to warn of multiple testing. An identical rerun does not count."""

from collections.abc import Callable

import numpy as np

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.evidence.fingerprint import compute_birth_keys, compute_digest, compute_fingerprint
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL
from bernoullinet.reports.evidence import Study
from bernoullinet.reports.training import Report
from bernoullinet.settings.births import Recipe
from bernoullinet.settings.training import StudySettings, TrainSettings

AttemptRecorder = Callable[[str, str], int]  # records (births key, analysis key); returns the count of other analyses


def record_attempt(report: Report, dataset: Dataset, settings: TrainSettings, recorder: AttemptRecorder | None) -> None:
    evidence = report["evidence"]
    evidence["earlier_attempts"] = None
    if recorder is None or dataset.births is None or not settings.evidence:
        return
    births_key = _compute_births_key(dataset)
    analysis = (
        compute_fingerprint(dataset),
        _serialize_recipe(dataset.signature.recipe) if dataset.signature.recipe else None,
        sorted(dataset.signature.feature_names),
        sorted(sorted(hypothesis.features) for hypothesis in settings.hypotheses),
        sorted(settings.covariates),
        settings.group,
        settings.weight,
    )
    evidence["earlier_attempts"] = other_count = recorder(births_key, compute_digest(repr(analysis).encode()))
    verdicts = [evidence["verdict"], *(hypothesis["verdict"] for hypothesis in evidence["hypotheses"])]
    if other_count and "detected" in verdicts:
        count = other_count + 1
        report["warnings"].append(
            f"These births have been tested with {count:,} different labels, recipes, covariates or hypotheses, and "
            f"the p-values assume one test. Use a significance level of {SIGNIFICANCE_LEVEL / count:.2g} (Bonferroni)."
        )


def _serialize_recipe(recipe: Recipe) -> str:
    """Stored digests have no `sector_count`, which the feature names imply, and no default `orbs`."""
    return recipe.model_dump_json(exclude={"sector_count"}, exclude_none=True)


def record_study_attempt(study: Study, dataset: Dataset, settings: StudySettings, recorder: AttemptRecorder) -> None:
    hypotheses = sorted(sorted(hypothesis.features) for hypothesis in settings.hypotheses)
    analysis = (study["data_fingerprint"], hypotheses, settings.houses, settings.zodiac, settings.outer_planets)
    study["earlier_attempts"] = recorder(_compute_births_key(dataset), compute_digest(repr(analysis).encode()))


def _compute_births_key(dataset: Dataset) -> str:
    assert dataset.births is not None
    return compute_digest(np.unique(compute_birth_keys(dataset.births * [1, 1, 1, 0])).tobytes())
