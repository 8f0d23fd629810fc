"""Fits the network to save, either directly or by distilling an ensemble."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby
from math import isfinite

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices, Split
from bernoullinet.encoding.encoder import map_features_to_inputs
from bernoullinet.encoding.signature import Signature
from bernoullinet.network.trainer import Trainer
from bernoullinet.reports.training import History, PenaltyTrial, Population
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.training.binning import compute_input_weights, prune_bins
from bernoullinet.training.budget import SPARSE_STRENGTH
from bernoullinet.training.distillation import distill_ensemble
from bernoullinet.training.ensemble import Network, TrainingData, build_divergence_error, extract_networks
from bernoullinet.training.trials import Trial, run_rounds

SPARSE_L1_INCREASE = 0.6  # the teachers' extra L1 at sparsity 1: the same rows selected their inputs, some by chance
DENSE_EPOCH_INCREASE = 0.4  # their extra epochs at sparsity 0: an ensemble tolerates more overfitting than one network
FINE_TUNING_EPOCH_FACTOR = FINE_TUNING_LR_FACTOR = 0.25

Logits = NDArray[np.float32]


@dataclass(frozen=True)
class FitResult:
    network: Network  # the network to save
    fitted_rows: RowIndices  # the rows that influenced `network`
    holdout_network: Network  # a network that was not trained on the test rows
    test_logits: Logits
    validation_rows: RowIndices  # the early-stopping rows; disjoint from the test rows
    validation_logits: Logits  # out-of-fold: each from networks that were not trained on that row
    trainer: Trainer  # of the main stage
    members: range  # those of `trainer` whose losses are reported
    best_epoch: int
    ensemble_summary: Population | None = None

    def build_history(self) -> History:
        """Return the mean loss curves. `validation_loss` is empty if there are no validation rows."""
        train, validation = (
            [loss if isfinite(loss) else None for loss in losses.round(6).tolist()]
            for losses in self.trainer.compute_mean_losses(np.array(self.members))
        )
        return {"train_loss": train, "validation_loss": validation if len(self.validation_rows) else []}


def fit_single_network(
    data: TrainingData, settings: NetworkSettings, split: Split, theta: NDArray[np.float32] | None
) -> FitResult:
    """Train one network on `split.train`, from `theta` if given. The same network is evaluated and saved."""
    member = data.build_member(settings, split.train, split.validation)
    trainer = data.train_members(settings, [member], theta=None if theta is None else theta[None])
    (network,) = extract_networks(trainer)
    logits = data.compute_logits([network], np.append(split.test, split.validation))
    test_logits, validation_logits = np.split(logits, [len(split.test)])
    if trainer.get_diverged_mask()[0] or not np.isfinite(test_logits).all():
        raise build_divergence_error(trainer, settings)
    return FitResult(
        network=network,
        fitted_rows=split.non_test,
        holdout_network=network,
        test_logits=test_logits,
        validation_rows=split.validation,
        validation_logits=validation_logits,
        trainer=trainer,
        members=range(1),
        best_epoch=int(trainer.best_epoch[0] if trainer.task.patience else trainer.epochs_run[0]),
    )


def fit_ensemble(data: TrainingData, settings: NetworkSettings, split: Split, signature: Signature) -> FitResult:
    """Cross-validate candidate networks, test the best, refit those on all rows, and distill them into one network."""
    trials = run_rounds(data, settings, split)
    best, shrinkage_factor = trials.best, trials.shrinkage_factor
    teacher_trials = trials.allocate_teachers(best.architecture.teacher_count)
    test_logits = np.full(len(split.test), (1 - shrinkage_factor) * trials.base_logit, np.float32)
    validation_logits = np.full(len(trials.validation_rows), (1 - shrinkage_factor) * trials.base_logit, np.float32)
    for trial, count in Counter(teacher_trials).items():
        weight = shrinkage_factor * count / len(teacher_trials)
        test_logits += weight * data.compute_logits(trial.networks, split.test)
        validation_logits += weight * trial.logits
    if not np.isfinite(test_logits).all():
        raise build_divergence_error(best.trainer, settings)

    base_logit = data.compute_base_logit(data.all_rows)
    sparsity = sum((trial.strength or 0) >= SPARSE_STRENGTH for trial in teacher_trials) / len(teacher_trials)
    if trials.trials[-1].architecture.is_refined:  # with this much signal, few inputs are selected by chance
        sparsity = 0
    teachers: list[Network] = []
    for index, (_, group) in enumerate(groupby(teacher_trials, lambda trial: trial.architecture), 1):
        stage = f"refitting-{index}" if teachers else "refitting"
        networks = _fit_teachers(list(group), sparsity, stage)
        teachers += [network.shrink_logits(base_logit, shrinkage_factor) for network in networks]
    network = distill_ensemble(data, map_features_to_inputs(signature), teachers, settings)
    return FitResult(
        network=network,
        fitted_rows=data.all_rows,
        holdout_network=best.networks[0].shrink_logits(trials.base_logit, shrinkage_factor),
        test_logits=test_logits,
        validation_rows=trials.validation_rows,
        validation_logits=validation_logits,
        trainer=best.trainer,
        members=best.members,
        best_epoch=best.epochs,
        ensemble_summary={
            "rows": len(data.y),
            "folds": len(best.networks),
            "penalties": [_describe_trial(trial, teacher_trials.count(trial)) for trial in trials.trials],
            "trust": shrinkage_factor,
            "inputs": network.dims[0],
            "hidden_dims": list(network.dims[1:-1]),
        },
    )


def _fit_teachers(trials: list[Trial], sparsity: float, stage: str) -> list[Network]:
    """Train one teacher per trial on all rows. With no validation rows, its epochs derive from `trial.epochs`."""
    architecture = trials[0].architecture
    data, settings, rows = architecture.data, architecture.settings, architecture.data.all_rows
    epoch_factor, lr, theta = 1 + DENSE_EPOCH_INCREASE * (1 - sparsity), settings.resolve_lr(), None
    if architecture.is_fine_tuned:
        epoch_factor, lr = FINE_TUNING_EPOCH_FACTOR, FINE_TUNING_LR_FACTOR * lr
        theta = np.array([trial.networks[0].theta for trial in trials])
    elif data.piecewise is not None and not architecture.is_refined:
        weight = compute_input_weights([network for trial in trials for network in trial.networks])
        data = replace(data, piecewise=prune_bins(data.piecewise, weight, sparsity))
    members = []
    for index, trial in enumerate(trials, 100):  # seed indices that no trial used
        strength = None if trial.strength is None else trial.strength * (1 + SPARSE_L1_INCREASE * sparsity)
        epochs = min(max(round(trial.epochs * epoch_factor), 1), settings.epochs)
        members.append(replace(data.build_member(settings, rows, None, index, strength), epochs=epochs, lr=lr))
    return data.fit_networks(settings, members, stage, theta)


def _describe_trial(trial: Trial, teacher_count: int) -> PenaltyTrial:
    data, (input_count, *hidden_dims, _) = trial.architecture.data, trial.architecture.dims
    return {
        "hidden_dims": hidden_dims,
        "inputs": input_count,
        "l1": data.resolve_penalties(trial.architecture.settings, data.all_rows, trial.strength)[0],
        "validation_loss": trial.loss if isfinite(trial.loss) else None,
        "best_epoch": trial.epochs,
        "teachers": teacher_count,
    }
