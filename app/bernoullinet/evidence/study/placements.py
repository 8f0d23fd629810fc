"""Tests the planets' sectors and houses at birth against their permutation counts."""

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.recipes import compute_named_features
from bernoullinet.evidence.hypotheses import get_hypothesis_name
from bernoullinet.evidence.overall import classify_p_value
from bernoullinet.evidence.study import findings
from bernoullinet.evidence.study.permutation import (
    MIN_STRATUM_SIZE,
    PLANETS,
    CountStatistic,
    Exposure,
    count_exposures,
    parse_placement,
)
from bernoullinet.evidence.summary import append_sector_numbering, format_list
from bernoullinet.reports.evidence import PlanetSectors, StudyFindings, StudyHypothesis
from bernoullinet.settings.births import Recipe
from bernoullinet.settings.training import Hypothesis, StudySettings
from bernoullinet.tables.table import CancellationCheck

LIMITATIONS = (
    "These controls test only the sectors and houses of the Moon and the planets. An exchange of clock times leaves "
    "each date as it is, so it says nothing about signs, longitudes, aspects or speeds. Nor can it test the Sun's "
    "sector or house, the ascendant or the midheaven, which follow from the clock time and the season. To test any of "
    "those, train a model against a second group of people."
)
SMALL_GROUP_NOTE = f"It takes {MIN_STRATUM_SIZE} births to exchange times among."
LOW_VARIANCE_NOTE = (
    "Exchanging these births' times hardly changes the count: they are too few, or too alike in date or time."
)


def evaluate_placements(
    births: NDArray[np.float64],
    recipe: Recipe,
    settings: StudySettings,
    groups: findings.Groups,
    check: CancellationCheck,
) -> tuple[StudyFindings, set[str | None]]:
    """Return the findings, and the groups in which anything was tested."""
    planets = PLANETS if settings.outer_planets else PLANETS[:6]
    sectors = {planet: [f"{planet}_sector_{k + 1}" for k in range(recipe.sector_count)] for planet in planets}
    sector_names = {Exposure([name]): name for names in sectors.values() for name in names}
    testable = [hypothesis for hypothesis in settings.hypotheses if all(map(parse_placement, hypothesis.features))]
    hypothesis_names = {Exposure(hypothesis.features): get_hypothesis_name(hypothesis) for hypothesis in testable}
    counts = {
        group: count_exposures(births[rows], list(sector_names | hypothesis_names), recipe, check)
        for group, rows in groups.items()
        if len(rows) >= MIN_STRATUM_SIZE
    }
    hypothesis_tests, sector_tests = (
        [(names[key], group, counts[group][key]) for group in counts for key in names if counts[group][key].is_testable]
        for names in (hypothesis_names, sector_names)
    )
    results = []
    for hypothesis in settings.hypotheses:
        for group, rows in groups.items():
            result = findings.build_untested_result(hypothesis, group, len(rows), SMALL_GROUP_NOTE)
            if hypothesis not in testable:
                result["verdict"], result["note"] = "not_tested", _explain_untestable(hypothesis)
                if group in counts and not any(
                    name.endswith(("_sin", "_cos", "_speed")) for name in hypothesis.features
                ):
                    values = compute_named_features(recipe, hypothesis.features, births[rows], check)
                    result["observed"] = int(values.any(axis=1).sum())
            elif group in counts:
                _fill_statistics(result, counts[group][Exposure(hypothesis.features)], len(hypothesis_tests))
            results.append(result)

    p_value = None
    if tests := hypothesis_tests if settings.hypotheses else sector_tests:
        *_, p_value, name, group, count = min(
            (count.compute_p_value(), count.compute_p_value(len(tests)), name, group, count)
            for name, group, count in tests
        )
        verdict = classify_p_value(p_value)
        comparison = f"{count.observed:,} births against {count.expected:,.1f} expected"
        summary = findings.format_comparison(name, group, comparison, p_value)
    else:
        verdict = "not_tested" if settings.hypotheses and not testable else "too_little_data"
        note = results[0]["note"] if results else LOW_VARIANCE_NOTE if counts else SMALL_GROUP_NOTE
        summary = f"Nothing could be tested. {note}"
    subject = findings.describe_subject("people", settings.by)
    feature_text = findings.describe_hypotheses(settings.hypotheses) or "a planet in some sector"
    return {
        "question": f"Were {subject} born with {feature_text} more or less often than chance allows?",
        "verdict": verdict,
        "summary": append_sector_numbering(summary, settings.hypotheses, recipe.sector_count),
        "p_value": p_value,
        "hypotheses": results,
        "sectors": [
            _summarize_sectors(planet, group, [counts[group][Exposure([name])] for name in names], len(sector_tests))
            for group in counts
            for planet, names in sectors.items()
        ],
        "sector_count": recipe.sector_count,
        "cannot_test": LIMITATIONS,
        "method": _describe_method(list(planets), recipe.sector_count, len(hypothesis_tests), len(sector_tests)),
    }, {group for _, group, _ in hypothesis_tests + sector_tests}


def _summarize_sectors(planet: str, group: str | None, counts: list[CountStatistic], test_count: int) -> PlanetSectors:
    p_values = [count.compute_p_value(test_count) for count in counts]
    is_tested = any(count.is_testable for count in counts)
    return {
        "planet": planet,
        "group": group,
        "births": counts[0].birth_count,
        "observed": [count.observed for count in counts],
        "expected": [round(count.expected, 2) for count in counts],
        "deviation": [round(count.variance**0.5, 2) for count in counts],
        "p_values": p_values,
        "p_value": min(p_values),
        "verdict": classify_p_value(min(p_values)) if is_tested else "too_little_data",
    }


def _fill_statistics(result: StudyHypothesis, count: CountStatistic, test_count: int) -> None:
    result["observed"] = count.observed
    result["expected"] = round(count.expected, 2)
    result["deviation"] = round(count.variance**0.5, 2)
    result["note"] = None if count.is_testable else LOW_VARIANCE_NOTE
    if count.is_testable:
        result["z"] = round(count.z, 2)
        result["p_value"] = p_value = count.compute_p_value(test_count)
        result["p_value_uncorrected"] = count.compute_p_value()
        result["verdict"] = classify_p_value(p_value)


def _explain_untestable(hypothesis: Hypothesis) -> str:
    name = next(name for name in hypothesis.features if not parse_placement(name))
    if name.startswith(("sun_sector", "sun_house", "ascendant", "midheaven")):
        return f"{name} follows from the clock time and the season, so an exchange of clock times cannot test it."
    if "_house_" in name:
        return f"A study counts births, and {name} is a number. Name sectors or houses."
    return f"An exchange of clock times leaves each date as it is, so it cannot test {name}."


def _describe_method(planets: list[str], sector_count: int, hypothesis_count: int, sector_test_count: int) -> list[str]:
    """Return the method's paragraphs. `hypothesis_count` and `sector_test_count` are the numbers of tests run."""
    correction_text = f"Each sector's p-value is corrected for all {sector_test_count:,} that were tested."
    if hypothesis_count:
        correction_text += (
            f" The named hypotheses are corrected apart, for their own {hypothesis_count:,}, and give the verdict."
        )
    return [
        f"Each group's births are sorted into sets of {MIN_STRATUM_SIZE} to {2 * MIN_STRATUM_SIZE - 1} that are "
        "alike in era, season and place. Within a set, each birth keeps its date and place, and is given the local "
        "time of each of the others in turn. The expected count is the mean under those times.",
        "The count's spread by chance is worked out over every way to deal the times out, and is widened for twins "
        "and for births that were entered twice. Nothing is drawn at random, so the same rows always give the same "
        "answer.",
        f"The daily circle of {format_list([name.title() for name in planets])} is cut into {sector_count} sectors. "
        f"Sector 1 begins as the planet rises, and sector {sector_count // 4 + 1} as it culminates. {correction_text}",
    ]
