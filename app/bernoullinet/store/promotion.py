"""Decides whether a new version replaces the live one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.categories import LOG_COUNT
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import UNKNOWN_CODE, lookup_codes
from bernoullinet.errors import quote_value
from bernoullinet.inference.model import Model, have_different_label_columns
from bernoullinet.inference.row_hashes import HoldoutSample
from bernoullinet.reports.privacy import MIN_DISCLOSED_ROWS
from bernoullinet.reports.training import Report
from bernoullinet.settings.reading import Input
from bernoullinet.stats.metrics import Z_95, Array, compute_auc, compute_log_loss
from bernoullinet.stats.paired import compare_auc, compare_log_loss, compute_rank_correlation
from bernoullinet.store.paired_scores import PairedLogits, score_holdout_sample, score_synthetic_rows

# Two sound trainings differ a little, and enough rows make any difference significant. Smaller ones are accepted.
AUC_MARGIN = 0.02
LOG_LOSS_MARGIN = 0.06  # relative to the live version's log-loss
MIN_LOG_LOSS_MARGIN = 0.01
MAX_OPPOSITE_CORRELATION = -0.3
MIN_COMPARED_ROWS_PER_LABEL = 5
MIN_STABLE_LEVEL_ROWS = 2 * MIN_DISCLOSED_ROWS  # a level with fewer rows often becomes rare in another sample
MIN_EXPECTED_LEVELS = 5  # shared by two samples of one source; with fewer, they may share none by chance
MAX_LOST_ROW_FRACTION = 0.25  # of the rows of the live version's levels, in stable levels that the new one lacks
# The settings that define what a request's cells or the label mean, with the value that an unset one stands for.
SEMANTIC_SETTINGS = {
    "zone": None,
    "calendar": "gregorian",
    "date_order": None,
    "decimal": ".",
    "adb_category": None,
    "adb_event": None,
}


class PromotionDecision(NamedTuple):
    activate: bool
    reason: str


class _PairedTest(NamedTuple):
    is_worse: bool
    figures: str  # both versions' metrics


def decide_promotion(new: Model, live: Model) -> PromotionDecision:
    """Decide whether `new` replaces `live` automatically. `live` should have its row hashes."""
    if reason := _find_interface_change(new, live):
        return PromotionDecision(False, reason)
    sample = new.holdout
    if sample is None and new.created < live.created:
        return PromotionDecision(False, f"it was trained at {new.created}, before the live version ({live.created})")
    logits = score_holdout_sample(new, live, sample) if sample else score_synthetic_rows(new, live)
    test = _compare_on_holdout(new, live, sample, logits) if sample else None
    reason = _find_report_regression(new.report, live.report)
    reason = reason or _find_opposite_ranking(logits, live, "its test rows" if sample else "synthetic rows")
    if test is None:
        reason = reason or _compare_auc_intervals(new, live)
    elif test.is_worse:
        reason = reason or "a paired test finds it worse than the live version"
    summary = reason or "it has the live version's inputs and labels, and is not clearly worse"
    return PromotionDecision(reason is None, f"{summary}: {test.figures}" if test else summary)


def _find_interface_change(new: Model, live: Model) -> str | None:
    """Return a reason if a request to `live` would fail, or mean something else, with `new`."""
    if new.signature.recipe != live.signature.recipe:
        return "its chart recipe differs from the live version's"
    if bool(new.signature.time_features) != bool(live.signature.time_features):
        return "only one of it and the live version was trained with observed_until"
    if _list_required_inputs(new.signature) != _list_required_inputs(live.signature):
        return "its inputs differ from the live version's"
    new_labels, live_labels = (
        [(isinstance(value, bool), value) for value in model.signature.labels] for model in (new, live)
    )
    if new_labels != live_labels:
        difference = "positive label differs" if new_labels == live_labels[::-1] else "label values differ"
        return f"its {difference} from the live version's"
    if live.threshold != new.threshold and new.settings.get("threshold") is None:
        return f"the live version has threshold={live.threshold:g}, and `threshold` was not set for this one"
    if have_different_label_columns(new, live):
        names = quote_value(new.label_column), quote_value(live.label_column)
        return "its label column is {}, and the live version's is {}".format(*names)
    return _find_setting_change(new, live) or _find_input_incompatibility(new, live.signature)


def _find_setting_change(new: Model, live: Model) -> str | None:
    for name, default in SEMANTIC_SETTINGS.items():
        new_value, live_value = new.settings.get(name) or default, live.settings.get(name) or default
        if name == "date_order" and not live_value and name not in new.report.get("changed_settings", ()):
            continue  # an inferred order applies only to ambiguous dates, which the live version rejects
        if new_value != live_value:
            return (
                f"it has {_format_setting(name, new_value)}, and the live version {_format_setting(name, live_value)}"
            )
    return None


def _format_setting(name: str, value: Any) -> str:
    return f"no {name}" if value is None else f"{name}={quote_value(value)}"


def _list_required_inputs(signature: Signature) -> list[tuple[str, str]]:
    """Return each input's name and kind. Ranges and categories are omitted: they vary with the training rows."""
    return [(column.name, column.kind) for column in signature.inputs]


def _find_input_incompatibility(new: Model, live: Signature) -> str | None:
    """Return a reason if `new` would reject or misread rows that `live` accepts, or lacks half of its categories."""
    for new_input, live_input in zip(new.signature.inputs, live.inputs, strict=True):
        if new_input == live_input:
            continue
        name = quote_value(new_input.name)
        if live_input.may_be_empty and not (new_input.may_be_empty or new_input.name in new.encoder.imputed_names):
            return f"its inputs differ from the live version's, which accepts empty cells in {name}; set `missing=fill`"
        if (mark := new_input.decimal or ".") != (live_mark := live_input.decimal or "."):
            return f"it has decimal={mark!r} in {name}, and the live version decimal={live_mark!r}"
        is_unknown = lookup_codes(new_input.categories, live_input.categories) == UNKNOWN_CODE
        unknown_count = int(is_unknown.sum())
        if 2 * unknown_count >= len(is_unknown) > 0 and not _is_sampling_noise(new, live_input, is_unknown):
            categories = f"{unknown_count:,} of the {len(live_input.categories):,} values of {name}"
            return f"its inputs differ from the live version's: it would score {categories} as rare categories"
    return None


def _is_sampling_noise(new: Model, live_input: Input, is_unknown: NDArray[np.bool_]) -> bool:
    """Return whether the levels in `is_unknown` are so sparse that other rows of the same source would omit them."""
    if LOG_COUNT not in live_input.level_features:
        return False
    # A level needs MIN_DISCLOSED_ROWS. If counts are Poisson and a fraction f of the cells belong to such levels, then
    # about f**2 of all values are levels, and a value that was a level in another sample is at least as likely to be.
    notes, name = new.report.get("data", {}), live_input.name
    cell_count = notes.get("rows", 0) - notes.get("empty_cells", {}).get(name, 0)
    expected_count = len(is_unknown) * (1 - notes.get("rare_cells", {}).get(name, 0) / max(cell_count, 1)) ** 2
    if expected_count >= MIN_EXPECTED_LEVELS and np.count_nonzero(~is_unknown) < expected_count / MIN_EXPECTED_LEVELS:
        return False
    counts = np.exp(live_input.level_features[LOG_COUNT][: len(is_unknown)]).round()
    return bool(counts[is_unknown & (counts >= MIN_STABLE_LEVEL_ROWS)].sum() < MAX_LOST_ROW_FRACTION * counts.sum())


def _find_opposite_ranking(logits: PairedLogits, live: Model, row_description: str) -> str | None:
    if (live_test := live.report.get("test")) and live_test["auc_interval"][0] <= 0.5:
        return None  # the live version's ranking may be noise
    is_scored = np.isfinite(logits.new) & np.isfinite(logits.live)
    correlation = compute_rank_correlation(logits.new[is_scored], logits.live[is_scored])
    if correlation > MAX_OPPOSITE_CORRELATION or correlation * np.sqrt(is_scored.sum()) > -Z_95:
        return None
    ranking = f"it ranks {row_description} in the opposite order to the live version"
    return f"{ranking} (rank correlation {correlation:.2f}), as if the labels were flipped"


def _compare_on_holdout(new: Model, live: Model, sample: HoldoutSample, logits: PairedLogits) -> _PairedTest | None:
    """Test on the rows that have a held-out logit from both versions. Return None if there are too few rows."""
    test = _run_paired_test(sample, logits.new, logits.live_held_out, "rows held out from both")
    if test and (test.is_worse or np.isfinite(logits.live_held_out).mean() >= 0.5):
        return test
    # Rows that `live` learned flatter it, so a test that includes them counts only if its own held-out AUC agrees.
    biased_test = _run_paired_test(sample, logits.new, logits.live, "test rows, which the live one may have learned")
    new_test, live_test = new.report.get("test"), live.report.get("test")
    is_confirmed = not live_test or (new_test and new_test["auc_interval"][1] < live_test["auc"])
    if biased_test and biased_test.is_worse and is_confirmed:
        return biased_test
    return test or (biased_test and biased_test._replace(is_worse=False))


def _run_paired_test(sample: HoldoutSample, z: Array, live_z: Array, row_description: str) -> _PairedTest | None:
    is_scored = np.isfinite(live_z)
    z, live_z, y, groups = z[is_scored], live_z[is_scored], sample.y[is_scored], sample.groups[is_scored]
    if np.bincount(y, minlength=2).min() < MIN_COMPARED_ROWS_PER_LABEL:
        return None
    auc, log_loss = compare_auc(z, live_z, y, groups), compare_log_loss(z, live_z, y, groups)
    live_log_loss = compute_log_loss(live_z, y)
    log_loss_margin = max(LOG_LOSS_MARGIN * live_log_loss, MIN_LOG_LOSS_MARGIN)
    has_worse_auc = auc["interval"][1] < 0 and auc["difference"] < -AUC_MARGIN
    has_worse_log_loss = log_loss["interval"][0] > 0 and log_loss["difference"] > log_loss_margin
    figures = (
        f"on {len(y):,} {row_description}, its AUC is {compute_auc(z, y):.3f} against the live version's "
        f"{compute_auc(live_z, y):.3f}, and its log-loss {compute_log_loss(z, y):.3f} against {live_log_loss:.3f}"
    )
    return _PairedTest(has_worse_auc or (has_worse_log_loss and sample.is_calibrated), figures)


def _find_report_regression(new: Report, live: Report) -> str | None:
    leaked_inputs = [name for name in _get_label_copies(new) if name not in _get_label_copies(live)]
    if leaked_inputs:
        name = quote_value(leaked_inputs[0])
        return f"its input {name} is a copy of the label, so its metrics will not generalise to new rows"
    new_beats = new.get("beats_base_rate")
    live_beats = live.get("beats_base_rate")
    if live_beats and not new_beats:
        predicate = "does not beat" if new.get("test") else "has no held-out rows to show that it beats"
        return f"it {predicate} the base rate, and the live version does"
    if new_beats is False and live_beats is None:
        return "it does not beat the base rate, and the live version has no held-out metrics to compare"
    return None


def _compare_auc_intervals(new: Model, live: Model) -> str | None:
    """Compare the two reports, whose rows differ. This is the only test of quality for a version without test rows."""
    new_test, live_test = new.report.get("test"), live.report.get("test")
    if not new_test or not live_test or _get_label_copies(live.report):
        return None
    if new_test["auc_interval"][1] >= live_test["auc_interval"][0]:
        return None
    figures = f"its AUC is {new_test['auc']:.3f} against {live_test['auc']:.3f}"
    return f"its AUC interval lies entirely below the live version's: {figures}"


def _get_label_copies(report: Report) -> list[str]:
    return report.get("data", {}).get("label_copies", [])
