"""Formats training reports and evaluations as plain text."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from bernoullinet.errors import quote_value
from bernoullinet.reports.evaluation import Evaluation
from bernoullinet.reports.evidence import HypothesisResult, LeadingFeature
from bernoullinet.reports.training import Report

LINE_WIDTH = 100
MAX_LISTED_ROWS = 5  # for features and search candidates; --json has more
_EFFECT_HEADERS = ("among yes", "among no", "odds ratio", "interval", "p-value")
_METRIC_TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "accuracy": "Accuracy",
}


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_metric(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else f"{p_value:.3g}"


def _format_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {title: format_metric(metrics.get(key)) for key, title in _METRIC_TITLES.items()}


def format_report(report: Report) -> str:
    """Format a training report, with the verdict first because a metric alone can mislead."""
    sections = (
        _format_evidence,
        _format_hypotheses,
        _format_leading_features,
        *((_format_survival,) if "survival" in report else (_format_test_metrics, _format_thresholds)),
        _format_cross_validation,
        _format_search,
        _format_importance,
        _format_geocoding,
        _format_training_summary,
        _format_warnings,
    )
    texts = [format_section(report) for format_section in sections]
    return "\n\n".join(filter(None, texts)) or "This version has no training report."


def _format_evidence(report: Report) -> str:
    evidence = report.get("evidence")
    if not evidence or not evidence["summary"]:
        return ""
    lines = [f"Verdict: {evidence['verdict'].replace('_', ' ')}", textwrap.fill(evidence["summary"], LINE_WIDTH)]
    if evidence.get("baseline_auc") is not None:
        lines.append(f"AUC of the baseline, without the chart: {format_metric(evidence['baseline_auc'])}")
    if evidence.get("p_value") is not None:
        lines.append(f"p-value for what the chart adds: {evidence['p_value']:.3g}")
    if evidence.get("earlier_attempts"):
        lines.append(f"Other labels, recipes or hypotheses tried on these births: {evidence['earlier_attempts']:,}")
    simulations = evidence["simulations"]
    notes = (evidence.get("caveat"), simulations["summary"] if simulations else None)
    return "\n".join([*lines, *(textwrap.fill(note, LINE_WIDTH) for note in notes if note)])


def _format_hypotheses(report: Report) -> str:
    hypotheses = report["evidence"]["hypotheses"] if "evidence" in report else []
    rows = [(*_format_effect(hypothesis), hypothesis["verdict"].replace("_", " ")) for hypothesis in hypotheses]
    return format_table([("Hypothesis", *_EFFECT_HEADERS, "verdict"), *rows]) if rows else ""


def _format_leading_features(report: Report) -> str:
    """List the features that remain significant after correcting for the search over all features."""
    features = report["evidence"].get("leading", []) if "evidence" in report else []
    rows = [_format_effect(feature) for feature in features if feature["p_value"] < 0.05]
    return format_table([("Stands out", *_EFFECT_HEADERS), *rows]) if rows else ""


def _format_effect(effect: HypothesisResult | LeadingFeature) -> tuple[str, ...]:
    counts = effect.get("counts")
    classes = (counts["yes"], counts["no"]) if counts else ()
    rates = ["{present:,} of {rows:,} ({rate:.1%})".format_map(class_counts) for class_counts in classes]
    return (
        effect["name"] + ("" if effect["per"] == "presence" else f" (per {effect['per']})"),
        *(rates or ("", "")),
        format_metric(effect["odds_ratio"]),
        " to ".join(map(format_metric, effect["interval"] or ())),
        format_p_value(effect["p_value"]),
    )


def format_evaluation(evaluation: Evaluation) -> str:
    comparison, replication = evaluation["comparison"], evaluation["replication"]
    label = quote_value(evaluation["positive_label"])
    sections = [f"Version {evaluation['version']} of {evaluation['model']}, for {label}"]
    if replication:
        verdict = replication["verdict"].replace("_", " ")
        sections.append(f"Replication: {verdict}\n{textwrap.fill(replication['summary'], LINE_WIDTH)}")
    sections += [_format_test_metrics(evaluation), _format_thresholds(evaluation)]
    if comparison:
        sections.append(textwrap.fill(f"Against version {comparison['version']}: {comparison['summary']}", LINE_WIDTH))
    return "\n\n".join(filter(None, [*sections, _format_warnings(evaluation)]))


def _format_thresholds(report: Report | Evaluation) -> str:
    """List the model's threshold and those nearest to recall 0.5 and 0.9. --json has the full table."""
    table, model_threshold = report.get("thresholds"), report.get("threshold")
    if not table:
        return ""
    nearest_thresholds = [min(table, key=lambda row: abs(row["recall"] - recall))["threshold"] for recall in (0.5, 0.9)]
    rows = [
        (
            f"{row['threshold']:g}" + (" (in use)" if row["threshold"] == model_threshold else ""),
            *map(format_metric, (row["precision"], row["recall"], row["flagged"])),
        )
        for row in table
        if row["threshold"] in (model_threshold, *nearest_thresholds)
    ]
    return format_table([("Yes from", "precision", "recall", "share flagged"), *rows])


def _format_test_metrics(report: Report | Evaluation) -> str:
    test, base_rate = report.get("test"), report.get("base_rate")
    if not test or not base_rate:
        return ""
    metrics, base_metrics = _format_metrics(test), _format_metrics(base_rate)
    metrics["AUC"] += " (95% interval {:.3f} to {:.3f})".format(*test["auc_interval"])
    rows = zip(metrics, metrics.values(), base_metrics.values(), strict=True)
    row_kind = "rows" if "rows_trained_on" in report else "held-out rows"  # an evaluation may include training rows
    return format_table([(f"On {test['rows']:,} {row_kind}", "this model", "base rate"), *rows])


def _format_survival(report: Report) -> str:
    survival = report["survival"]
    sections = ["{events:,} events among {people:,} people, in {person_years:,.0f} person-years.".format_map(survival)]
    if effects := [(effect["name"], format_metric(effect["hazard_ratio"])) for effect in survival["chart_effects"]]:
        sections.append(format_table([("Chart feature", "hazard ratio"), *effects]))
    else:
        sections.append("No chart feature improved on the baseline, so forecasts equal the baseline.")
    if test := survival["test"]:
        scores, risks = (test["model"], test["baseline"], test["age_only"]), test["calibration"]
        rows = [
            (f"On {test['people']:,} held-out people", "this model", "without the chart", "age only"),
            ("Integrated Brier score", *(f"{score['integrated_brier']:.4f}" for score in scores)),
            ("Concordance", *(format_metric(score["concordance"]) for score in scores)),
        ]
        risk_rows = zip(map(format_metric, risks["predicted"]), map(format_metric, risks["observed"]), strict=True)
        header = (f"Predicted risk in {test['horizon_days']:,} days", "Kaplan-Meier")
        sections += [format_table(rows), format_table([header, *risk_rows])]
    return "\n\n".join(sections)


def _format_cross_validation(report: Report) -> str:
    if not (folds := report.get("cross_validation")):
        return ""
    means, deviations = _format_metrics(folds["mean"]), _format_metrics(folds["deviation"])
    rows = zip(means, means.values(), deviations.values(), strict=True)
    return format_table([(f"Over {len(folds['folds'])} folds", "mean", "deviation"), *rows])


def _format_search(report: Report) -> str:
    if not (search := report.get("search")):
        return ""
    rows = [
        (
            candidate["hidden_dims"],
            *(f"{value:.3g}" for value in (candidate["lr"], candidate["l1"], candidate["l2"])),
            format_metric(candidate["validation_loss"]) or "diverged",
        )
        for candidate in search["candidates"][:MAX_LISTED_ROWS]
        if not candidate.get("screened_out")  # its loss is not comparable
    ]
    return format_table([(f"Best of {len(search['candidates'])} tried", "lr", "l1", "l2", "validation loss"), *rows])


def _format_importance(report: Report) -> str:
    """List only features above 3 standard errors: among hundreds, some appear important by chance."""
    importance = report.get("importance")
    ranked_features = importance["features"] if importance and report["beats_base_rate"] else []
    rows = [
        (feature["name"], format_metric(feature["loss_increase"]))
        for feature in ranked_features
        if feature["loss_increase"] > max(3 * feature["standard_error"], 0.0005)
    ]
    header = ("The model leans on", "log-loss added by shuffling")
    return format_table([header, *rows[:MAX_LISTED_ROWS]]) if rows else ""


def _format_geocoding(report: Report) -> str:
    places = report["data"].get("places", []) if "data" in report else []
    rows = [
        (quote_value(place["name"]), place["town"], place["latitude"], place["longitude"], place["rows"])
        for place in places
    ]
    return format_table([("Place", "was taken for", "latitude", "longitude", "rows"), *rows]) if rows else ""


def _format_training_summary(report: Report) -> str:
    if not report:
        return ""
    positive, negative = quote_value(report["positive_label"]), quote_value(report["negative_label"])
    rows = [("Labels", f"positive {positive}, negative {negative}")]
    if ensemble := report.get("population"):
        origin = f"learned from all {ensemble['rows']:,} rows, taught by networks in {ensemble['folds']} folds"
        rows.append(("Network", f"{origin}, on {report['device']}"))
        if "hidden_dims" in ensemble:
            rows.append(("Layers", "-".join(map(str, [ensemble["inputs"], *ensemble["hidden_dims"], 1]))))
    else:
        best_epoch_text = f"the weights are from epoch {report['best_epoch']:,}"
        rows.append(("Rows", ", ".join(f"{count:,} {split}" for split, count in report["rows"].items())))
        rows.append(("Epochs", f"{report['epochs']:,} on {report['device']}; {best_epoch_text}"))
    return format_table(rows)


def _format_warnings(report: Report | Evaluation) -> str:
    return "\n".join(
        textwrap.fill(f"Warning: {warning}", LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for warning in report.get("warnings", ())
    )
