"""Plain-language text for the verdict's `summary` and `method` fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.feature_groups import ANGLES, ASPECTS, SIGNS
from bernoullinet.errors import quote_value
from bernoullinet.evidence.overall import SIGNIFICANCE_LEVEL
from bernoullinet.reports.evidence import Evidence
from bernoullinet.reports.training import Scores
from bernoullinet.settings.births import BODIES, Recipe
from bernoullinet.settings.training import Hypothesis

CONFOUNDING_CAVEAT = "Era or place alone could explain the score"
NO_BIRTHS_SUMMARY = (
    "These rows give no birth time or place, so the features were not tested against era, season, place and clock "
    f"time. {CONFOUNDING_CAVEAT}; to find out, add utc, latitude and longitude to each row."
)
DISABLED_SUMMARY = f"The evidence test was switched off. {CONFOUNDING_CAVEAT}."

_POINT_WORDS = {*BODIES, *ANGLES, "asc", "mc", "node"}
_COORDINATE_WORDS = {"longitude", "lon", "diurnal", "sin", "cos"}
_POSITION_WORDS = {*SIGNS, *ASPECTS, *_COORDINATE_WORDS, "sign", "house", "sector", "retrograde"}
_CHART_ONLY_WORDS = {"ascendant", "midheaven", "zodiac", "natal"}


def has_chart_names(names: Sequence[str]) -> bool:
    """Return whether `names` look like chart features. One word such as sun, mercury or house is too ambiguous."""
    body_names = set()
    for name in set(re.sub(r"\d+", " ", "\0".join(names)).split("\0")):  # wide tables number their names
        words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
        if words & _CHART_ONLY_WORDS or (words & _POINT_WORDS and words & _POSITION_WORDS):
            return True
        body_names |= words.intersection(BODIES)
    return len(body_names) >= 3


def format_list(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def describe_sector_numbering(sector_count: int) -> str:
    if sector_count == 36:
        return "Sectors are numbered 1 to 36 from the planet's rising, as in charts."
    return "Sectors are numbered 1 to 12 from the planet's rising; sector_count=36 gives the 36 that charts show."


def append_sector_numbering(text: str, hypotheses: Sequence[Hypothesis], sector_count: int) -> str:
    """Return `text`, followed by the sectors' numbering if it or one of `hypotheses` names a sector."""
    names = [text, *(name for hypothesis in hypotheses for name in hypothesis.features)]
    return f"{text} {describe_sector_numbering(sector_count)}" if any("_sector_" in name for name in names) else text


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def describe_confounders(births: NDArray[np.float64], covariates: Sequence[str], recipe: Recipe | None = None) -> str:
    """Return the baseline's inputs as an English list."""
    confounders = ["era", "season", "place"]
    if recipe is None or recipe.birth_times == "known":
        confounders.append("clock time")
    if not np.isnan(births[:, 3]).any():
        confounders += ["age", "calendar"]
    if count := len(set(covariates)):
        confounders.append(quote_value(covariates[0]) if count == 1 else f"{count} covariates")
    return format_list(confounders)


@dataclass(frozen=True)
class SummaryFormatter:
    subject: str  # "the chart" or "the features"
    confounders: str

    def format_too_little_data(self, reason: str) -> str:
        return f"There is too little data to test {self.subject}: {reason}. {CONFOUNDING_CAVEAT}."

    def format_detected(self, evidence: Evidence, top_features: Sequence[str]) -> str:
        """Format a detection. `top_features` names the individually significant feature or pair, if any."""
        assert evidence["p_value"] is not None
        feature_clause = f", most clearly in {format_list(top_features)}" if top_features else ""
        return (
            f"An effect of {self.subject} was detected ({format_p_value(evidence['p_value'])}){feature_clause}, beyond "
            f"{self.confounders}, which score AUC {evidence['baseline_auc']:.3f} alone and "
            f"{evidence['combined_auc']:.3f} with {self.subject}. This is an association in these rows and not a "
            "cause, and it needs confirming on new ones."
        )

    def format_not_detected(self, evidence: Evidence, test: Scores | None, main_confounder: str | None) -> str:
        """Format a non-detection. `test` holds the model's held-out metrics."""
        assert evidence["p_value"] is not None and evidence["baseline_auc"] is not None
        verdicts = [hypothesis["verdict"] for hypothesis in evidence["hypotheses"]]
        caveat = "a small one cannot be ruled out"
        if evidence["leading"] and evidence["leading"][0]["p_value"] < SIGNIFICANCE_LEVEL:
            caveat = f"{evidence['leading'][0]['name']} stands out where each feature is tested alone"
        if detected_count := verdicts.count("detected"):
            caveat = f"the more sensitive test of named hypotheses detected {detected_count} of {len(verdicts)}"
        comparison = self._compare_auc(evidence["baseline_auc"], test, main_confounder)
        return (
            f"No overall effect of {self.subject} was detected ({format_p_value(evidence['p_value'])}), "
            f"though {caveat}. {comparison[0].upper()}{comparison[1:]}."
        )

    def describe_method(self, feature_count: int) -> list[str]:
        return [
            f"A baseline predicts the label from {self.confounders}, and from the day of the week. The question is "
            f"whether {self.subject} can explain anything that the baseline leaves.",
            f"First, each of {feature_count:,} features is tested on all the rows, as is each pair of one planet's "
            "signs, houses or sectors. The best result is corrected for the number tried.",
            "Second, the people are halved in seven ways, by blocks of time. Each half learns which features, and "
            "which products of two, seem to matter, and the other half checks them.",
            "The p-value comes from the mean of the two results, which errs towards finding nothing. People born "
            "close together share a chart, and both tests allow for that. Nothing is drawn at random, so the same "
            "rows always give the same answer.",
        ]

    def _compare_auc(self, baseline_auc: float, test: Scores | None, main_confounder: str | None) -> str:
        baseline_text = f"{self.confounders} alone score AUC {baseline_auc:.2f}"
        if test is None:
            return baseline_text
        model_text = f"the model's {test['auc']:.2f}"
        lower_bound = test["auc_interval"][0]
        if lower_bound <= 0.5:
            return f"{baseline_text}, and {model_text} is not clearly better than chance"
        if lower_bound > baseline_auc:
            return f"{baseline_text} against {model_text}, a lead that the test did not confirm"
        confounder_clause = f", mostly through {main_confounder}" if main_confounder else ""
        return f"{baseline_text}, which explains {model_text}{confounder_clause}"
