"""Builds ensemble trainers from settings, and extracts the trained networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.splits import RowIndices
from bernoullinet.errors import TrainingFailedError
from bernoullinet.network.formulas import cross_entropy, initialize_ensemble, split_layers
from bernoullinet.network.monitor import MAIN_STAGE, Monitor
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.network.predictor import Predictor
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer
from bernoullinet.settings.training import NetworkSettings
from bernoullinet.stats.arrays import Matrix, iter_row_slices

EMA_WEIGHT = 0.3  # the latest epoch's weight in the moving average of an ensemble member's parameters
FIRST_LAYER_INIT_SCALE = 0.4  # relative to He initialization, so that weights on irrelevant inputs start nearer 0
LATER_L2_FACTOR = 0.1  # the later layers' L2, relative to the first layer's default


class Network(NamedTuple):
    dims: tuple[int, ...]  # (first-layer inputs, *hidden_dims, 1)
    theta: NDArray[np.float32]
    piecewise: PiecewiseLinearEncoding | None

    def shrink_logits(self, base_logit: float, factor: float) -> "Network":
        """Return a network whose logit is `base_logit + factor * (z - base_logit)`, where z is this one's."""
        theta = self.theta.copy()
        W, b = split_layers(theta, self.dims)
        W[-1] *= factor
        b[-1][:] = base_logit + factor * (b[-1] - base_logit)
        return self._replace(theta=theta)


def extract_networks(trainer: Trainer) -> list[Network]:
    return [Network(trainer.task.dims, theta, trainer.task.encoding) for theta in trainer.get_weights()]


def build_divergence_error(trainer: Trainer, settings: NetworkSettings) -> TrainingFailedError:
    remedy = "Lower lr" + ("." if settings.standardize else ", or set standardize to true.")
    message = f"Training diverged: the weights were NaN or infinite by epoch {trainer.epoch}. {remedy}"
    return TrainingFailedError(message, code="training_diverged")


@dataclass(frozen=True)
class TrainingData:
    """A dataset in the trainer's format, with the device and monitor of its run. All members share these arrays."""

    X: Matrix  # [N x features], scaled
    y: NDArray[np.float32]  # [N]
    weights: NDArray[np.float32] | None  # [N], with a mean of 1
    piecewise: PiecewiseLinearEncoding | None
    device: str
    monitor: Monitor

    @property
    def all_rows(self) -> RowIndices:
        return np.arange(len(self.y), dtype=np.int32)

    def get_layer_dims(self, settings: NetworkSettings) -> tuple[int, ...]:
        return (len(self.piecewise) if self.piecewise else self.X.shape[1], *settings.resolve_hidden_dims(), 1)

    def build_member(
        self,
        settings: NetworkSettings,
        train: RowIndices,
        validation: RowIndices | None = None,
        index: int = 0,
        strength: float | None = None,
    ) -> MemberConfig:
        """Configure one member. `index` offsets its seed; for `strength`, see `NetworkSettings.resolve_penalties`."""
        l1, l2 = self.resolve_penalties(settings, train, strength)
        later_count = len(settings.resolve_hidden_dims())
        later_l1 = 0.0 if settings.population and settings.l1 is None else l1
        later_l2 = LATER_L2_FACTOR * l2 if settings.population and settings.l2 is None else l2
        return MemberConfig(
            self.y,
            train,
            settings.resolve_lr(),
            settings.seed + index * 0x9E3779B9,
            validation,
            self.weights,
            l1=(l1, *[later_l1] * later_count),
            l2=(l2, *[later_l2] * later_count),
        )

    def resolve_penalties(
        self, settings: NetworkSettings, rows: RowIndices, strength: float | None = None
    ) -> tuple[float, float]:
        """Return the first layer's (l1, l2). An ensemble uses the effective sample size, so skewed weights add more."""
        row_count = self.compute_effective_size(rows) if settings.population else len(rows)
        return settings.resolve_penalties(row_count, strength)

    def train_members(
        self,
        settings: NetworkSettings,
        members: list[MemberConfig],
        stage: str = MAIN_STAGE,
        theta: Matrix | None = None,
    ) -> Trainer:
        """Run one stage from initial `theta` [members x parameters]. Early stopping needs validation rows."""
        stops_early = settings.early_stopping and members[0].validation_rows is not None
        task = TrainingTask(
            self.X,
            self.get_layer_dims(settings),
            members,
            max(member.epochs or settings.epochs for member in members),
            settings.resolve_batch_size(max(len(member.rows) for member in members)),
            settings.optimizer,
            settings.patience if stops_early else None,
            self.piecewise,
            EMA_WEIGHT if settings.population else None,
        )
        if theta is None and settings.population:
            theta = self._initialize_parameters(task)
        return self.monitor.run_stage(Trainer(task, theta, self.device), stage)

    def fit_networks(
        self, settings: NetworkSettings, members: list[MemberConfig], stage: str, theta: Matrix | None = None
    ) -> list[Network]:
        """Return the networks from `train_members`, or raise TrainingFailedError if any diverged."""
        trainer = self.train_members(settings, members, stage, theta)
        if trainer.get_diverged_mask().any():
            raise build_divergence_error(trainer, settings)
        return extract_networks(trainer)

    def compute_logits(self, networks: Sequence[Network], rows: RowIndices) -> NDArray[np.float32]:
        """Return the mean logit of `networks` for `X[rows]`, copying one block at a time."""
        total = np.zeros(len(rows), np.float32)
        for dims, theta, piecewise in networks:
            predictor = Predictor(dims, theta, device=self.device, encoding=piecewise)
            for block in iter_row_slices(self.X, len(rows)):
                self.monitor.check_cancelled()
                total[block] += predictor(self.X.take(rows[block], axis=0), probabilities=False)[0]
        return total / np.float32(len(networks))

    def compute_loss(self, rows: RowIndices, z: NDArray[np.floating]) -> float:
        """Return the training objective, the weighted log-loss, of the logits `z` of `rows`."""
        if not np.isfinite(z).all():
            return np.inf
        return self._compute_weighted_mean(rows, cross_entropy(z.astype(np.float64), self.y[rows]))

    def compute_base_logit(self, rows: RowIndices) -> float:
        positive_rate = np.clip(self._compute_weighted_mean(rows, self.y[rows]), 1e-6, 1 - 1e-6)
        return float(np.log(positive_rate / (1 - positive_rate)))

    def compute_effective_size(self, rows: RowIndices) -> int:
        """Return Kish's effective sample size of `rows`, which is at least 1."""
        if self.weights is None:
            return len(rows)
        weights = self.weights[rows].astype(np.float64)
        return round(float(weights.sum() ** 2 / np.square(weights).sum())) if weights.any() else 1

    def _compute_weighted_mean(self, rows: RowIndices, values: NDArray[np.floating]) -> float:
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows].astype(np.float64)
        return float(np.sum(weights * values) / max(weights.sum(), 1e-30))

    def _initialize_parameters(self, task: TrainingTask) -> NDArray[np.float32]:
        """Return initial parameters with which each member predicts about its base rate for any row."""
        thetas: NDArray[np.float32] = initialize_ensemble(task.dims, [member.seed for member in task.members])
        for theta, member in zip(thetas, task.members, strict=True):
            W, b = split_layers(theta, task.dims)
            W[0] *= FIRST_LAYER_INIT_SCALE
            b[-1] += self.compute_base_logit(member.rows)
        return thetas
