"""The training pipeline: from a dataset and settings to a model and its report."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.controls import add_controls, needs_controls
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import Split, split_rows
from bernoullinet.encoding.encoder import extract_parse_options
from bernoullinet.encoding.ranges import fit_training_ranges, merge_training_ranges
from bernoullinet.encoding.vocabulary import normalize_value
from bernoullinet.errors import InvalidInput, TooLargeError, quote_value
from bernoullinet.evidence.fingerprint import compute_fingerprint
from bernoullinet.evidence.verdict import build_evidence_report, validate_evidence_settings
from bernoullinet.forecasting.ages import summarize_ages
from bernoullinet.inference.model import Model
from bernoullinet.network.monitor import Monitor
from bernoullinet.reports.training import Report
from bernoullinet.settings.training import MAX_BATCH_ACTIVATIONS, EvidenceSettings, NetworkSettings, TrainSettings
from bernoullinet.stats.thresholds import DEFAULT_THRESHOLD, select_threshold
from bernoullinet.tables.cells import format_cell
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.attempts import AttemptRecorder, record_attempt
from bernoullinet.training.chart_selection import NO_CHART_WARNING
from bernoullinet.training.fitting import FitResult, fit_ensemble, fit_single_network
from bernoullinet.training.folds import plan_folds, summarize_folds
from bernoullinet.training.holdout import evaluate_holdout
from bernoullinet.training.importance import compute_importance
from bernoullinet.training.preparation import Preparer
from bernoullinet.training.row_records import RowRecorder
from bernoullinet.training.scaling import count_max_inputs
from bernoullinet.training.selection import select_settings
from bernoullinet.training.target_encoding import TargetEncoding
from bernoullinet.training.trials import deepen_layers, may_refine
from bernoullinet.version import __version__

UNKNOWN_ROWS_WARNING = (
    "The continue_from version does not record its training rows, so no rows can be held out for testing."
)


def validate_training(
    dataset: Dataset, settings: TrainSettings, *, parent: Model | None = None, max_parameters: int | None = None
) -> Split:
    """Return the split, or raise InvalidInput if `dataset` cannot be trained with `settings`. Trains nothing."""
    if dataset.observation is not None:
        from bernoullinet.training.hazard.case_base import sample_case_base  # loads the ephemeris
        from bernoullinet.training.hazard.verdict import disable_evidence

        validate_evidence_settings(dataset, settings)
        dataset, settings = sample_case_base(dataset, settings, parent).rows, disable_evidence(settings)
    return _plan_training(dataset, _apply_parent_settings(settings, parent), parent, max_parameters)[1]


def train_model(
    dataset: Dataset,
    settings: TrainSettings,
    *,
    parent: Model | None = None,
    device: str = "auto",
    monitor: Monitor | None = None,
    attempts: AttemptRecorder | None = None,
    overwrite: bool = False,
) -> Model:
    """Train a model. With `parent`, continue from its weights and reuse its scaling.

    `attempts` counts the analyses run on the same births. `overwrite` scales `dataset.values` in place, for a caller
    that no longer needs them. Raises InvalidInput for unusable data or settings, and TrainingFailedError on divergence.
    """
    monitor = monitor or Monitor()
    if dataset.observation is None:
        return _train_classifier(dataset, settings, parent, device, monitor, attempts, overwrite)[0]
    from bernoullinet.training.hazard.case_base import sample_case_base  # loads the ephemeris
    from bernoullinet.training.hazard.completion import complete_hazard_model
    from bernoullinet.training.hazard.verdict import build_cohort_evidence, disable_evidence, match_events

    validate_evidence_settings(dataset, settings)
    sample = sample_case_base(dataset, settings, parent)
    baseline, split, fit, encoding = _train_classifier(sample.rows, disable_evidence(settings), None, device, monitor)
    model = complete_hazard_model(dataset, sample, baseline, split, fit, encoding, settings, monitor)
    matched = match_events(dataset) if settings.evidence else None
    matched = matched and matched.with_chart_features(monitor.check_cancelled)
    model.report["evidence"] = build_cohort_evidence(matched, settings, monitor)
    model.report["changed_settings"] = _list_changed_settings(settings)
    model.report["data_fingerprint"] = compute_fingerprint(dataset)
    model.settings.update(settings.model_dump(mode="json", include=set(EvidenceSettings.model_fields)))
    record_attempt(model.report, dataset, settings, attempts)
    return model


def _train_classifier(
    dataset: Dataset,
    settings: TrainSettings,
    parent: Model | None,
    device: str,
    monitor: Monitor,
    attempts: AttemptRecorder | None = None,
    overwrite: bool = False,
) -> tuple[Model, Split, FitResult, TargetEncoding]:
    changed_settings = _list_changed_settings(settings)
    settings = _apply_parent_settings(settings, parent)
    data_fingerprint = compute_fingerprint(dataset)
    dataset, split, folds = _plan_training(dataset, settings, parent)
    monitor.check_cancelled()
    dataset = dataset.with_chart_features(monitor.check_cancelled)
    dataset_ranges = fit_training_ranges(dataset.signature, dataset.values, dataset.origin, dataset.births)
    ranges = merge_training_ranges(parent.usual, dataset_ranges) if parent else dataset_ranges
    recorder = RowRecorder(dataset, split, parent)
    preparer = Preparer(dataset, settings, _compute_row_weights(dataset, settings), ranges, parent, device, monitor)
    settings, search, fold_logits = select_settings(preparer, split, folds)
    overwrite &= dataset.births is None  # the verdict needs the values
    preparer = replace(preparer, settings=settings)
    encoding, scaling, subset, data, used_signature = preparer.prepare_data(split, overwrite=overwrite)
    if settings.population:
        fit = fit_ensemble(data, settings, split, used_signature)
    else:
        theta = subset.restrict_parameters(parent) if parent else None
        fit = fit_single_network(data, settings, split, theta)
    network = subset.expand_network(fit.network)
    if search:  # unless `hidden_dims` is set, the ensemble selects the layers after the search
        search["chosen"]["hidden_dims"] = list(network.dims[1:-1])

    threshold = _resolve_threshold(settings, parent, fit, dataset.y)
    holdout = evaluate_holdout(dataset.y, split, fit.test_logits, threshold)
    fold_summary = summarize_folds(dataset.y, folds, fold_logits, threshold) if settings.folds else None
    negative_label, positive_label = dataset.signature.labels
    history, names = fit.build_history(), used_signature.feature_names
    report: Report = {
        "positive_label": positive_label,
        "negative_label": negative_label,
        "rows": {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)},
        "test": holdout.test,
        "base_rate": holdout.base_rate,
        "beats_base_rate": holdout.beats_base_rate,
        "roc": holdout.roc,
        "calibration": holdout.calibration,
        "threshold": threshold,
        "thresholds": holdout.thresholds,
        "epochs": len(history["train_loss"]),
        "best_epoch": fit.best_epoch,
        "history": history,
        "device": fit.trainer.device,
        "data": dataset.notes,
        "warnings": [*dataset.warnings, *split.warnings, *holdout.warnings],
        "population": fit.ensemble_summary,
        "search": search,
        "cross_validation": fold_summary,
        "release": __version__,
        "changed_settings": changed_settings,
        "data_fingerprint": data_fingerprint,
        "evidence": build_evidence_report(dataset, settings, holdout.test, monitor),
        "importance": compute_importance(data, fit, names, split.test, settings.seed),
    }
    if used_signature.is_mixed and not used_signature.chart_feature_names:
        report["warnings"].append(NO_CHART_WARNING)
    if dataset.births is not None and dataset.signature.recipe and dataset.signature.recipe.name == "event":
        report["ages"] = summarize_ages(dataset.births, dataset.y == 1)
    record_attempt(report, dataset, settings, attempts)
    model = Model(
        signature=encoding.signature,
        dims=(len(subset.mask), *network.dims[1:]),
        theta=network.theta,
        scaling=replace(scaling, piecewise=network.piecewise),
        settings=_resolve_settings(settings, dataset, split, parent) | {"hidden_dims": list(network.dims[1:-1])},
        report=report,
        row_hashes=recorder.build_row_hashes(fit),
        device=device,
        usual=ranges,
        threshold=threshold,
        holdout=recorder.build_holdout_sample(fit, settings),
    )
    return model, split, fit, encoding


def _apply_parent_settings(settings: TrainSettings, parent: Model | None) -> TrainSettings:
    """With `parent`, return `settings` for a single network with the parent's `hidden_dims`."""
    if parent is None:
        return settings
    return settings.model_copy(update=settings.get_single_network_defaults() | {"hidden_dims": parent.dims[1:-1]})


def _resolve_threshold(settings: TrainSettings, parent: Model | None, fit: FitResult, y: NDArray[np.uint8]) -> float:
    if isinstance(settings.threshold, str):
        return select_threshold(settings.threshold, fit.validation_logits, y[fit.validation_rows])
    if settings.threshold is None:
        return parent.threshold if parent else DEFAULT_THRESHOLD
    return settings.threshold


def _list_changed_settings(settings: TrainSettings) -> list[str]:
    """List the settings that differ from their defaults. Other defaults depend on `population`, whose own is True."""
    defaults = TrainSettings(population=settings.population).model_copy(update={"population": True})
    return [name for name, value in defaults if getattr(settings, name) != value]


def _resolve_settings(settings: TrainSettings, dataset: Dataset, split: Split, parent: Model | None) -> dict[str, Any]:
    """Return `settings` with defaults resolved, except those that vary between ensemble members."""
    resolved = settings.model_dump(mode="json") | {"lr": settings.resolve_lr()}
    if not settings.population:
        resolved["l1"], resolved["l2"] = settings.resolve_penalties(len(split.train))
        resolved["batch_size"] = settings.batch_size or settings.resolve_batch_size(len(split.train))
    if parent:
        resolved |= {**parent.encoder.parse_options, **extract_parse_options(resolved)}
    inferred_options = dataset.notes.get("inferred_options", {})
    return resolved | {name: value for name, value in inferred_options.items() if not resolved.get(name)}


def _check_network_size(dataset: Dataset, settings: TrainSettings, max_parameters: int | None) -> None:
    is_refinable = settings.population and settings.standardize and may_refine(len(dataset.y))
    settings = deepen_layers(settings) if is_refinable else settings
    parameters = settings.count_max_parameters(count_max_inputs(dataset.signature, settings, refined=is_refinable))
    if max_parameters is not None and parameters > max_parameters:
        field = "search" if settings.search and settings.search.hidden_dims else "hidden_dims"
        limit = f"expected a network of at most {max_parameters:,} parameters, found {parameters:,}"
        raise InvalidInput(f"{field}: {limit}", code="too_large", field=field)
    unit_count = max(sum(candidate.resolve_hidden_dims()) for candidate in settings.list_candidates())
    if (activation_count := settings.resolve_batch_size(len(dataset.y)) * unit_count) > MAX_BATCH_ACTIVATIONS:
        limit = f"expected batch_size x hidden units of at most {MAX_BATCH_ACTIVATIONS:,}, found {activation_count:,}"
        raise TooLargeError(f"batch_size: {limit}", field="batch_size")


def _plan_training(
    dataset: Dataset, settings: TrainSettings, parent: Model | None, max_parameters: int | None = None
) -> tuple[Dataset, Split, list[Split]]:
    """Return the dataset with any control rows added, its split and its folds. Computes no charts."""
    if settings.missing == "fill" or (parent and parent.signature == parent.signature.with_nullable_inputs()):
        # Jobs stored by 0.1.0 lack this flag.
        dataset = replace(dataset, signature=dataset.signature.with_nullable_inputs())
    if parent is not None and parent.signature != dataset.signature:
        message = "continue_from: the data's inputs or labels differ from that version's"
        raise InvalidInput(message, code="incompatible_model", field="continue_from")
    if needs_controls(dataset):
        dataset = add_controls(dataset)
    _check_network_size(dataset, settings, max_parameters)
    validate_evidence_settings(dataset, settings)
    if isinstance(settings.threshold, str) and not settings.validation_fraction:
        cause = "a rule is evaluated on the validation rows, so it requires a validation_fraction above 0"
        raise InvalidInput(f"threshold: {cause}", code="conflicting_settings", field="threshold")
    _compute_class_weights(dataset, settings)  # raises for an unknown label
    if parent is not None and parent.row_hashes is None:
        split = split_rows(dataset, settings.model_copy(update={"test_fraction": 0.0}))
        split = replace(split, warnings=(*split.warnings, UNKNOWN_ROWS_WARNING))
    else:
        split = split_rows(dataset, settings, parent.row_hashes if parent else None)
    return dataset, split, plan_folds(dataset.y, settings, split, count_max_inputs(dataset.signature, settings))


def _compute_class_weights(dataset: Dataset, settings: NetworkSettings) -> NDArray[np.float64] | None:
    if settings.class_weight is None:
        return None
    if settings.class_weight == "balanced":
        return 1 / np.maximum(np.bincount(dataset.y, dataset.weights, minlength=2), 1e-300)
    weights, labels = np.ones(2), dataset.signature.labels
    keys = [normalize_value(format_cell(label)) for label in labels]
    for label, weight in settings.class_weight.items():
        if normalize_value(label) not in keys:
            expected = f"expected {quote_value(labels[0])} or {quote_value(labels[1])}, found {quote_value(label)}"
            raise InvalidInput(f"class_weight: {expected}", code="invalid_label", field="class_weight")
        weights[keys.index(normalize_value(label))] = weight
    return weights


def _compute_row_weights(dataset: Dataset, settings: NetworkSettings) -> NDArray[np.float32] | None:
    """Return each row's weight times its class weight, normalized to a mean of 1."""
    weights, class_weights = dataset.weights, _compute_class_weights(dataset, settings)
    if class_weights is not None:
        weights = class_weights[dataset.y] * (1 if weights is None else weights)
    return None if weights is None else (weights / weights.mean()).astype(np.float32)


def warm_up_training(device: str) -> None:
    """Load the kernels before the first job, by training on a few synthetic rows."""
    X = np.random.default_rng(0).random((40, 2))
    settings = TrainSettings(epochs=1)
    train_model(build_dataset(wrap_matrix(X), settings, labels=X[:, 0] > 0.5), settings, device=device)
