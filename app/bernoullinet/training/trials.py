"""Selects the ensemble's penalty, bins and layers without the test rows, in two rounds of successive halving.

The first round tries every L1 strength on small networks with quantile bins. If the labels carry enough information,
the second tries two of the strengths on deeper networks, with knots and input scales derived from the first's weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices, Split, partition_groups
from bernoullinet.network.formulas import count_parameters
from bernoullinet.network.monitor import MAIN_STAGE
from bernoullinet.network.trainer import Trainer
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.training.binning import compute_input_weights, refine_bins
from bernoullinet.training.budget import (
    MAX_RETRAINED_ROWS,
    MIN_REFINED_TEACHERS,
    count_folds,
    count_teachers,
    select_strengths,
)
from bernoullinet.training.ensemble import Network, TrainingData, build_divergence_error, extract_networks

SOFTMAX_TEMPERATURE = 4.0  # a strength whose summed loss exceeds the best by this gets 1/e as many teachers
MAX_SOFTMAX_ROWS = 1000  # caps that sum's rows: more of them do not average out the effect of a network's seed
CHANCE_GAIN = 3.0  # the summed loss by which selecting epochs and a strength beats the base rate on random labels
PRIOR_ROWS = 10  # the base rate's weight as a prior, in rows: networks are overconfident on small samples
MIN_SHRINKAGE_FACTOR = 0.05  # above 0, so that the logits still rank the rows
DEEP_HIDDEN_DIMS = (64, 64, 32)
MIN_REFINEMENT_GAIN = 1250  # the log-loss below the base rate's, summed over all rows, that justifies a second round
MAX_PILOT_ROWS = 50_000  # the first round's training rows
FINALIST_COUNT = 2  # the strengths that reach the second round
KNOT_SAMPLE_ROWS = 10_000

Fold = tuple[RowIndices, RowIndices]  # training rows, validation rows


@dataclass(frozen=True, eq=False)
class Architecture:
    """What the trials of one round share: the input encoding in `data`, and the layers in `settings`."""

    data: TrainingData
    settings: NetworkSettings
    is_refined: bool = False  # whether `refine_bins` made the encoding

    @property
    def is_fine_tuned(self) -> bool:
        """Whether the rows are so many that one trial is run, and its network is fine-tuned as the only teacher."""
        return self.is_refined and len(self.data.y) > MAX_RETRAINED_ROWS

    @property
    def teacher_count(self) -> int:
        count = count_teachers(len(self.data.y), count_parameters(self.dims))
        return 1 if self.is_fine_tuned else max(count, MIN_REFINED_TEACHERS) if self.is_refined else count

    @property
    def dims(self) -> tuple[int, ...]:
        return self.data.get_layer_dims(self.settings)


@dataclass(frozen=True, eq=False)
class Trial:
    """The result of one architecture and L1 strength, with one network per fold."""

    architecture: Architecture
    strength: float | None  # None if `settings.l1` is set
    trainer: Trainer
    members: range  # the networks' indices in `trainer`
    networks: list[Network]
    epochs: int  # the networks' mean best epoch
    logits: NDArray[np.float64]  # out-of-fold, for `TrialResults.validation_rows`
    loss: float  # of `logits`; infinite if any network diverged


@dataclass(frozen=True)
class TrialResults:
    validation_rows: RowIndices  # the union of the folds' early-stopping rows
    effective_size: int  # the effective sample size of `validation_rows`
    trials: list[Trial]
    base_logit: float  # the log-odds of the positive rate in the training and validation rows
    base_loss: float  # of always predicting `base_logit`

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.loss)

    @property
    def shrinkage_factor(self) -> float:
        """The fraction of the best trial's gain over the base rate that exceeds chance, reduced for small samples."""
        gain = (self.base_loss - self.best.loss) * self.effective_size
        excess_fraction = 1 - CHANCE_GAIN / max(gain, CHANCE_GAIN)
        return max(excess_fraction * self.effective_size / (self.effective_size + PRIOR_ROWS), MIN_SHRINKAGE_FACTOR)

    def allocate_teachers(self, teacher_count: int) -> list[Trial]:
        """Return each teacher's trial. They are allocated by a softmax of the losses, so that near ties share them."""
        losses = np.array([trial.loss for trial in self.trials])
        weights = np.exp((losses.min() - losses) * min(self.effective_size, MAX_SOFTMAX_ROWS) / SOFTMAX_TEMPERATURE)
        cumulative_counts = np.rint(np.cumsum(weights) / weights.sum() * teacher_count).astype(int)
        return [self.trials[index] for index in cumulative_counts.searchsorted(np.arange(teacher_count), "right")]


def run_rounds(data: TrainingData, settings: NetworkSettings, split: Split) -> TrialResults:
    """Return the trials from which to allocate teachers. They exclude a first round on a sample of the rows."""
    architecture = Architecture(data, settings)
    row_count, parameter_count = len(data.y), count_parameters(architecture.dims)
    folds = build_validation_folds(data.y, split, count_folds(row_count, parameter_count), settings.seed)
    strengths: Sequence[float | None] = select_strengths(row_count, parameter_count) if settings.l1 is None else [None]
    if not settings.standardize or not settings.resolve_hidden_dims():  # there are no bins
        return run_trials(architecture, folds, strengths)

    rng = np.random.default_rng([settings.seed, 7])
    is_sampled = len(split.train) > MAX_PILOT_ROWS
    pilot_folds = [_sample_fold(fold, rng) for fold in folds] if is_sampled else folds
    first = run_trials(architecture, pilot_folds, strengths)
    if (first.base_loss - first.best.loss) * data.compute_effective_size(data.all_rows) > MIN_REFINEMENT_GAIN:
        architecture = _refine_architecture(first.trials, rng.choice(split.train, KNOT_SAMPLE_ROWS))
    elif not is_sampled:
        return first
    # Refinement shrinks the unimportant inputs itself, so the weakest L1 qualifies even if it lost the first round.
    finalists = dict.fromkeys([first.best, first.trials[0], *sorted(first.trials, key=lambda trial: trial.loss)])
    strengths = [trial.strength for trial in finalists][: 1 if architecture.is_fine_tuned else FINALIST_COUNT]
    second = run_trials(architecture, folds, strengths, "refining")
    return second if is_sampled else replace(second, trials=first.trials + second.trials)


def may_refine(row_count: int) -> bool:
    """Return whether `row_count` labels, of at most one bit each, can reach MIN_REFINEMENT_GAIN."""
    return row_count * log(2) > MIN_REFINEMENT_GAIN


def deepen_layers[Settings: NetworkSettings](settings: Settings) -> Settings:
    return settings.model_copy(update={"hidden_dims": DEEP_HIDDEN_DIMS}) if settings.hidden_dims is None else settings


def _refine_architecture(trials: list[Trial], sample_rows: RowIndices) -> Architecture:
    """Return the architecture of `trials` with refined bins and, unless `hidden_dims` is set, deeper layers."""
    data, settings = trials[0].architecture.data, trials[0].architecture.settings
    assert data.piecewise is not None
    weight = compute_input_weights([network for trial in trials if trial.loss < np.inf for network in trial.networks])
    piecewise = refine_bins(data.piecewise, weight, data.X[np.unique(sample_rows)])
    return Architecture(replace(data, piecewise=piecewise), deepen_layers(settings), is_refined=True)


def _sample_fold(fold: Fold, rng: np.random.Generator) -> Fold:
    """Sample about MAX_PILOT_ROWS training rows, and the same fraction of the validation rows."""
    train, validation = (rng.permutation(rows)[: len(rows) * MAX_PILOT_ROWS // len(fold[0]) + 1] for rows in fold)
    return train, validation


def build_validation_folds(y: NDArray[np.float32], split: Split, fold_count: int, seed: int) -> list[Fold]:
    """Return up to `fold_count` (training rows, validation rows) pairs. The first pair is `split`'s own.

    The validation sets are disjoint and of similar size. A split by time may validate only on the latest rows, so its
    pairs are all identical.
    """
    folds = [(split.train, split.validation)]
    if split.order is not None:
        return folds * fold_count
    if fold_count == 1:
        return folds
    fraction = len(split.validation) / len(split.train)
    extra_count = min(fold_count - 1, max(round(1 / fraction), 1))
    has_remainder = fraction * (extra_count + 0.5) < 1  # otherwise, partition the training rows equally
    fractions = [fraction] * extra_count if has_remainder else [1 / extra_count] * (extra_count - 1)
    rng = np.random.default_rng([seed, 5])
    fold_indices = partition_groups(split.groups[split.train], y[split.train], fractions, rng)
    for index in range(extra_count):
        validation_rows = split.train[fold_indices == index]
        train_rows = np.concatenate([split.train[fold_indices != index], split.validation])
        if all(y[rows].any() and not y[rows].all() for rows in (validation_rows, train_rows)):  # each has both labels
            folds.append((train_rows, validation_rows))
    return folds


def run_trials(
    architecture: Architecture, folds: list[Fold], strengths: Sequence[float | None], stage: str = MAIN_STAGE
) -> TrialResults:
    data, settings = architecture.data, architecture.settings
    pairs = [(strength, fold) for strength in strengths for fold in folds]
    members = [data.build_member(settings, *fold, index, strength) for index, (strength, fold) in enumerate(pairs)]
    trainer = data.train_members(settings, members, stage)
    networks = extract_networks(trainer)
    diverged = trainer.get_diverged_mask()
    concatenated_rows = np.concatenate([validation for _, validation in folds])
    validation_rows, inverse, counts = np.unique(concatenated_rows, return_inverse=True, return_counts=True)
    trials = []
    for index, strength in enumerate(strengths):
        indices = range(index * len(folds), (index + 1) * len(folds))
        fold_networks = networks[indices.start : indices.stop]
        fold_logits = [data.compute_logits([net], rows) for net, (_, rows) in zip(fold_networks, folds, strict=True)]
        logits = np.bincount(inverse, np.concatenate(fold_logits)) / counts
        loss = np.inf if diverged[indices].any() else data.compute_loss(validation_rows, logits)
        epochs = max(int(np.ceil(trainer.best_epoch[indices].mean())), 1)
        trials.append(Trial(architecture, strength, trainer, indices, fold_networks, epochs, logits, loss))
    if all(trial.loss == np.inf for trial in trials):
        raise build_divergence_error(trainer, settings)
    base_logit = data.compute_base_logit(np.concatenate(folds[0]))
    base_loss = data.compute_loss(validation_rows, np.full(len(validation_rows), base_logit))
    effective_size = data.compute_effective_size(validation_rows)
    return TrialResults(validation_rows, effective_size, trials, base_logit, base_loss)
