"""The parts of a study's findings that births and events share."""

from collections.abc import Sequence

from bernoullinet.errors import quote_value
from bernoullinet.evidence.hypotheses import get_hypothesis_name
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL
from bernoullinet.evidence.summary import format_p_value
from bernoullinet.reports.evidence import StudyHypothesis
from bernoullinet.settings.training import Hypothesis
from bernoullinet.stats.arrays import Indices

Groups = dict[str | None, Indices]  # row indices by group name; without `by`, the only key is None

MAX_LISTED_NAMES = 3


def build_untested_result(hypothesis: Hypothesis, group: str | None, row_count: int, note: str) -> StudyHypothesis:
    return {
        "name": get_hypothesis_name(hypothesis),
        "features": list(hypothesis.features),
        "group": group,
        "births": row_count,
        "observed": None,
        "expected": None,
        "deviation": None,
        "z": None,
        "p_value": None,
        "p_value_uncorrected": None,
        "verdict": "too_little_data",
        "note": note,
    }


def describe_subject(noun: str, by: str | None) -> str:
    return f"these {noun}" if by is None else f"the {noun} of any {quote_value(by)}"


def describe_hypotheses(hypotheses: Sequence[Hypothesis]) -> str:
    names = list(map(get_hypothesis_name, hypotheses))
    return " or ".join(names) if len(names) <= MAX_LISTED_NAMES else f"any of {len(names)} named features"


def format_comparison(name: str, group: str | None, comparison: str, p_value: float) -> str:
    """Return a two-sentence summary of the most significant count."""
    subject = name if group is None else f"{name} among {quote_value(group)}"
    counts = f"{subject}, with {comparison} (corrected {format_p_value(p_value)})"
    if p_value < SIGNIFICANCE_LEVEL:
        return (
            f"A departure from chance was detected, most clearly for {counts}. This is an association in these rows "
            "and not a cause, and it needs confirming on people who had no part in suggesting it."
        )
    return f"No departure from chance was detected, though a small one cannot be ruled out. The nearest is {counts}."
