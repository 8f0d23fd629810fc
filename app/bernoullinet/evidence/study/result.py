"""Runs a study and builds its report."""

from typing import cast

import numpy as np

from bernoullinet.births.fields.dates import to_calendar_months
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.evidence.fingerprint import compute_birth_keys, compute_digest
from bernoullinet.evidence.study.events import evaluate_events
from bernoullinet.evidence.study.placements import evaluate_placements
from bernoullinet.evidence.study.reading import group_study_rows
from bernoullinet.reports.evidence import Study, StudyData
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.settings.training import StudySettings
from bernoullinet.tables.table import CancellationCheck
from bernoullinet.version import __version__


def run_study(dataset: Dataset, settings: StudySettings, check_cancelled: CancellationCheck = lambda: None) -> Study:
    """Test `settings.hypotheses`, and the sectors of births, in each group of `dataset`, from `read_study_dataset`."""
    births, recipe = dataset.births, dataset.signature.recipe
    assert births is not None and recipe is not None
    all_groups = group_study_rows(dataset, settings)
    groups = {name: rows for name, rows in all_groups.items() if name is None or len(rows) >= MIN_DISCLOSED_ROWS}
    run_tests = evaluate_events if recipe.name == "event" else evaluate_placements
    findings, tested_groups = run_tests(births, recipe, settings, groups, check_cancelled)
    warnings = list(dataset.warnings)
    if suppressed_count := len(all_groups) - len(groups):
        omitted = f"Omitted {suppressed_count:,} groups with fewer than {MIN_DISCLOSED_ROWS} births"
        warnings.append(f"{omitted}, since their names could identify people.")
    years = 1970 + to_calendar_months(births[:, 0]) // 12
    data = {"places": [], "doubtful_times": {}, **dataset.notes, "years": [int(years.min()), int(years.max())]}
    data["groups"] = [
        {"name": name, "births": len(rows), "tested": name in tested_groups} for name, rows in groups.items() if name
    ]
    keys = compute_birth_keys(births)
    return {
        **findings,  # type: ignore[typeddict-item]  # the optional earlier_attempts is added by a job
        "recipe": recipe.name,
        "data": cast(StudyData, data),
        "data_fingerprint": compute_digest(*sorted(np.sort(keys[rows]).tobytes() for rows in all_groups.values())),
        "warnings": warnings,
        "release": __version__,
        "settings": settings.model_dump(mode="json"),
    }
