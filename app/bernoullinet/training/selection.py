"""Scores each candidate of a search, or the one set of settings, as the model that it would save, on every fold."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count, groupby
from math import inf
from typing import NamedTuple, cast, override

import numpy as np

from bernoullinet.datasets.splits import Split
from bernoullinet.errors import TrainingFailedError
from bernoullinet.network.monitor import MAIN_STAGE, Monitor
from bernoullinet.network.trainer import Trainer
from bernoullinet.reports.training import Candidate, SearchResult, Tuning
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.ensemble import TrainingData, extract_networks
from bernoullinet.training.fitting import Logits, fit_ensemble
from bernoullinet.training.preparation import Preparer

MAX_FINALISTS = 4  # the candidates that are scored as ensembles; with more, single networks screen them first

FoldLogits = list[Logits]  # for the test rows of each fold


class _Score(NamedTuple):
    candidate: TrainSettings
    loss: float  # infinite if training diverged
    logits: FoldLogits


class _NumberedStageMonitor(Monitor):
    """Renames the stages to `prefix`-1, `prefix`-2 and so on, so that each has its own checkpoint."""

    def __init__(self, monitor: Monitor, prefix: str) -> None:
        self._monitor, self._stages = monitor, (f"{prefix}-{number}" for number in count(1))

    @override
    def run_stage(self, trainer: Trainer, stage: str = MAIN_STAGE) -> Trainer:
        return self._monitor.run_stage(trainer, next(self._stages))

    @override
    def check_cancelled(self) -> None:
        self._monitor.check_cancelled()


def select_settings(
    preparer: Preparer, split: Split, folds: list[Split]
) -> tuple[TrainSettings, SearchResult | None, FoldLogits]:
    """Return the best candidate's settings, the report's `search`, and that candidate's logits for each fold."""
    settings = preparer.settings
    if not folds:
        return settings, None, []
    monitor = _NumberedStageMonitor(preparer.monitor, "search" if settings.search else "folds")
    preparer, dataset = replace(preparer, monitor=monitor), preparer.dataset
    labels = TrainingData(
        dataset.values, dataset.y.astype(np.float32), preparer.weights, None, preparer.device, monitor
    )
    test_rows = np.concatenate([fold.test for fold in folds])

    def rank_candidates(candidates: list[TrainSettings], predict: Callable[..., list[FoldLogits]]) -> list[_Score]:
        pairs = zip(candidates, predict(preparer, candidates, folds), strict=True)
        scores = [_Score(candidate, labels.compute_loss(test_rows, np.concatenate(z)), z) for candidate, z in pairs]
        return sorted(scores, key=lambda score: score.loss)

    candidates, screened_out = settings.list_candidates(), []
    if settings.population and len(candidates) > MAX_FINALISTS:
        ranked = rank_candidates(candidates, _predict_with_networks)
        candidates, screened_out = [score.candidate for score in ranked[:MAX_FINALISTS]], ranked[MAX_FINALISTS:]
    scores = rank_candidates(candidates, _predict_with_ensembles if settings.population else _predict_with_networks)
    best = scores[0]
    if best.loss == inf:
        location = "every candidate of the search" if settings.search else "a fold"
        message = f"Training diverged: the weights were NaN or infinite in {location}. Lower lr."
        raise TrainingFailedError(message, code="training_diverged")
    entries = [
        cast(Candidate, dict(_describe_candidate(labels, tried, split), validation_loss=loss if loss < inf else None))
        for tried, loss, _ in scores + screened_out
    ]
    for entry in entries[len(scores) :]:
        entry["screened_out"] = True
    search: SearchResult = {"chosen": _describe_candidate(labels, best.candidate, split), "candidates": entries}
    return best.candidate, search if settings.search else None, best.logits


def _predict_with_ensembles(
    preparer: Preparer, candidates: list[TrainSettings], folds: list[Split]
) -> list[FoldLogits]:
    """Train and distill each candidate's ensemble on the non-test rows of each fold. Divergence gives NaN."""
    logits: list[FoldLogits] = [[] for _ in candidates]
    for fold in folds:
        prepared, rows = preparer.prepare_data(fold), fold.non_test
        data, inner_split = prepared.data, fold.drop_test_rows()
        weights = None if data.weights is None else data.weights[rows]
        inner_data = replace(data, X=data.X[rows], y=data.y[rows], weights=weights)
        for candidate, candidate_logits in zip(candidates, logits, strict=True):
            try:
                network = fit_ensemble(inner_data, candidate, inner_split, prepared.signature).network
                candidate_logits.append(data.compute_logits([network], fold.test))
            except TrainingFailedError:
                candidate_logits.append(np.full(len(fold.test), np.nan, np.float32))
    return logits


def _predict_with_networks(preparer: Preparer, candidates: list[TrainSettings], folds: list[Split]) -> list[FoldLogits]:
    """Train one network per candidate and fold. Those with the same data and `hidden_dims` share a trainer."""
    logits: list[FoldLogits] = [[] for _ in candidates]
    for batch in [[fold] for fold in folds] if preparer.uses_labels else [folds]:
        data = preparer.prepare_data(batch[-1]).data  # in a split by time, the last fold has the most rows
        for _, group in groupby(enumerate(candidates), lambda pair: pair[1].hidden_dims):
            pairs = [(index, fold) for index, _ in group for fold in batch]
            members = [data.build_member(candidates[index], fold.train, fold.validation) for index, fold in pairs]
            trainer = data.train_members(candidates[pairs[0][0]], members)
            results = zip(pairs, extract_networks(trainer), trainer.get_diverged_mask(), strict=True)
            for (index, fold), network, has_diverged in results:
                z = data.compute_logits([network], fold.test)
                logits[index].append(np.full_like(z, np.nan) if has_diverged else z)
    return logits


def _describe_candidate(data: TrainingData, candidate: TrainSettings, split: Split) -> Tuning:
    l1, l2 = data.resolve_penalties(candidate, split.train)
    return {"hidden_dims": list(candidate.resolve_hidden_dims()), "lr": candidate.resolve_lr(), "l1": l1, "l2": l2}
