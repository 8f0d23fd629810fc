"""Evaluates a saved model on new labelled rows, optionally against a second model."""

import numpy as np

from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.evaluation.labelled_rows import LabelledRows, score_labelled_rows
from bernoullinet.inference.model import Model, have_different_label_columns
from bernoullinet.reports.evaluation import Comparison, Evaluation, Replication
from bernoullinet.settings.training import EvaluateOptions
from bernoullinet.stats.groups import count_distinct_codes
from bernoullinet.stats.metrics import compute_scores
from bernoullinet.stats.paired import compare_auc, compare_log_loss
from bernoullinet.tables.table import CancellationCheck, Table, Values, format_reason_counts
from bernoullinet.training.holdout import compute_holdout_metrics

UNKNOWN_OVERLAP_WARNING = (
    "Overlap between these rows and the training set is unknown. Any overlap makes the metrics optimistic."
)


def evaluate_table(
    table: Table,
    model: Model,
    options: EvaluateOptions,
    labels: Values | None = None,
    against: Model | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Evaluation:
    """Evaluate `model` on `table`, and compare it with `against` if given. Raise InvalidInput for unusable input.

    `labels`, one per row, replaces the label column. `check_cancelled` is called periodically, and raises to cancel.
    """
    if against is not None and against.signature.labels != model.signature.labels:
        actual = f"with the same labels, found {list(model.signature.labels)} and {list(against.signature.labels)}"
        raise InvalidInput(f"against: expected two models {actual}", code="incompatible_model", field="against")
    if against is not None and have_different_label_columns(model, against):
        actual = f"found {quote_value(model.label_column)} and {quote_value(against.label_column)}"
        message = f"against: expected two models of the same label column, {actual}. Evaluate each separately"
        raise InvalidInput(message, code="incompatible_model", field="against")
    rows = score_labelled_rows(table, model, options, labels, check_cancelled)
    comparison = None
    other_warnings = []
    if against is not None:
        other_options = options.model_copy(update={"label": rows.label_column})
        other_rows = score_labelled_rows(table, against, other_options, labels, check_cancelled)
        rows, other_rows = rows.intersect_rows(other_rows), other_rows.intersect_rows(rows)
        comparison = _compare_models(rows, other_rows, against.resolve_threshold(options.threshold))
        other_warnings = _describe_overlap(other_rows, "the other model")

    threshold = model.resolve_threshold(options.threshold)
    base_rate = model.report.get("base_rate")
    positive_rate = base_rate["probability"] if base_rate else float(rows.y.mean())
    holdout = compute_holdout_metrics(rows.z, rows.y, rows.context.groups, positive_rate, threshold)
    assert holdout.test and holdout.base_rate and holdout.roc and holdout.calibration and holdout.thresholds
    caveats = [model.notices["caveat"]] if "caveat" in model.notices else []
    negative_label, positive_label = model.signature.labels
    return {
        "positive_label": positive_label,
        "negative_label": negative_label,
        "threshold": threshold,
        "test": holdout.test,
        "base_rate": holdout.base_rate,
        "beats_base_rate": bool(holdout.beats_base_rate),
        "roc": holdout.roc,
        "calibration": holdout.calibration,
        "thresholds": holdout.thresholds,
        "rows_read": int(np.sum(rows.row_numbers >= 0)) + sum(rows.dropped.values()),
        "dropped": rows.dropped,
        "rows_trained_on": None if rows.is_training_row is None else int(rows.is_training_row.sum()),
        "unusual_rows": rows.unusual_row_count,
        "replication": _run_replication(rows, check_cancelled),
        "comparison": comparison,
        "warnings": [*_collect_warnings(rows), *other_warnings, *holdout.warnings, *caveats],
    }


def _compare_models(rows: LabelledRows, other_rows: LabelledRows, other_threshold: float) -> Comparison:
    y, groups = rows.y, rows.context.groups
    log_loss = compare_log_loss(rows.z, other_rows.z, y, groups)
    auc = compare_auc(rows.z, other_rows.z, y, groups)

    low, high = log_loss["interval"]
    finding = "Neither model is clearly better"
    if low > 0 or high < 0:
        finding = "The model is better than the other" if high < 0 else "The other model is better"
    summary = (
        f"{finding} on these {len(y):,} rows: the model's log-loss differs by {log_loss['difference']:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f}), and its AUC by {auc['difference']:+.3f}."
    )
    return {
        "test": compute_scores(other_rows.z, y, groups, other_threshold),
        "log_loss": log_loss,
        "auc": auc,
        "better": "model" if high < 0 else "against" if low > 0 else None,
        "summary": summary,
    }


def _collect_warnings(rows: LabelledRows) -> list[str]:
    warnings = [*rows.warnings, *_describe_overlap(rows, "the model")]
    if rows.is_training_row is None:
        warnings.append(UNKNOWN_OVERLAP_WARNING)
    if rows.dropped:
        warnings.append(f"Dropped {sum(rows.dropped.values()):,} rows ({format_reason_counts(rows.dropped)}).")
    if rows.unusual_row_count:
        warnings.append(f"{rows.unusual_row_count:,} rows have an input far outside the training range.")
    return warnings


def _describe_overlap(rows: LabelledRows, subject: str) -> list[str]:
    if rows.is_training_row is None or not rows.is_training_row.any():
        return []
    overlap = f"{rows.is_training_row.sum():,} of {len(rows.y):,} rows were in training"
    return [f"{overlap}, so {subject}'s metrics are optimistic."]


def _run_replication(rows: LabelledRows, check_cancelled: CancellationCheck) -> Replication | None:
    if rows.context.births is None:
        return None
    from bernoullinet.evidence import replication  # needed only for births

    is_new = ~np.isnan(rows.context.births[:, 0])
    if rows.is_training_row is not None:
        is_new &= ~rows.is_training_row
    context = rows.context.take(is_new)
    assert context.births is not None
    y, z = rows.y[is_new], rows.z[is_new] if context.chart_logits is None else context.chart_logits
    if count_distinct_codes(y) < 2:
        return replication.build_untested_replication("A replication needs new births with each label.")
    return replication.run_replication_test(
        context.births, y, z, groups=context.groups, covariates=context.covariates, check_cancelled=check_cancelled
    )
