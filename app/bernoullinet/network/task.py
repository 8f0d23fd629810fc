"""The description of a training task, and the interface of the engines that run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from bernoullinet.network.devices import Device
from bernoullinet.network.formulas import Array
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.network.shuffle import shuffle_seeded


@dataclass(frozen=True)
class MemberConfig:
    """One network of an ensemble. `y` and `weights` have a value for each of the N rows of `TrainingTask.X`."""

    y: Array  # [N], from 0 to 1
    rows: Array  # int32 indices of the training rows
    lr: float
    seed: int | None  # seeds the row order; None uses NumPy's global generator
    validation_rows: Array | None = None  # int32 indices of the rows evaluated after each epoch
    weights: Array | None = None  # [N] loss weights; a mean near 1 preserves the scale of `lr`
    l1: float | Sequence[float] = 0.0  # one value, or one per layer
    l2: float | Sequence[float] = 0.0
    epochs: int | None = None  # stops this member before `TrainingTask.epochs`


@dataclass(frozen=True)
class TrainingTask:
    """An ensemble of networks of one shape that share one data matrix. A single network is an ensemble of one."""

    X: Array  # [N x features], scaled, C order, of the networks' dtype; finite except for NaN that `encoding` fills
    dims: tuple[int, ...]  # (first layer's input width, *hidden widths, 1)
    members: Sequence[MemberConfig]
    epochs: int
    batch_size: int
    optimizer: Literal["sgd", "adam"] = "sgd"
    patience: int | None = None  # stop a member after this many epochs without a lower validation loss
    encoding: PiecewiseLinearEncoding | None = None  # maps a row of X to the first layer's inputs
    averaging_rate: float | None = None  # per-epoch rate of a moving average of weights, validated and returned

    @property
    def effective_batch_size(self) -> int:
        return min(int(self.batch_size), max(len(member.rows) for member in self.members))

    def count_batches(self, member: MemberConfig) -> int:
        return -(-len(member.rows) // self.batch_size)

    def build_penalty_table(self) -> Array:
        """Return the L1 and L2 coefficients, in that order, as [members x 2 x layers]."""
        table = np.empty((len(self.members), 2, len(self.dims) - 1))
        for k, member in enumerate(self.members):
            table[k, 0], table[k, 1] = member.l1, member.l2
        return table


@dataclass(frozen=True)
class StepRange:
    """The steps of one launch: the `batches` of each of the `epochs`. A member with fewer batches skips the rest."""

    epochs: range
    batches: range
    unseeded_orders: Array | None = None  # [epochs x rows]: the row orders of the one member whose seed is None

    def count_prior_steps(self, task: TrainingTask, member: MemberConfig) -> int:
        return self.epochs.start * task.count_batches(member) + self.batches.start

    def get_row_orders(self, task: TrainingTask, member: MemberConfig) -> Array:
        """Return the indices of the rows that `member` trains on in this range, as int32 [epochs x rows]."""
        start, stop = self.batches.start * task.batch_size, self.batches.stop * task.batch_size
        if member.seed is None:
            assert self.unseeded_orders is not None
            return np.ascontiguousarray(self.unseeded_orders[:, start:stop])
        return shuffle_seeded(member.rows, member.seed, self.epochs, range(len(member.rows))[start:stop])


class TrainingEngine(Protocol):
    """Runs training steps on one device, which holds the weights [members x size] in an engine-specific layout."""

    device: Device
    launch_budget: float  # maximum forward-pass multiply-adds per launch, which bounds its duration
    concurrency: int  # members that run in parallel, each with the full `launch_budget`
    theta: Array
    m: Array  # Adam's moments; [members x 0] for SGD
    v: Array

    def pack(self, theta: Array) -> Array:
        """Copy flat host weights [members x parameters] to the engine's device and layout."""

    def unpack(self, packed: Array) -> Array:
        """Invert `pack`, returning a new host array."""

    def allocate_zeros(self, shape: tuple[int, int]) -> Array: ...

    def copy_weights(self, best_theta: Array, member_indices: Array) -> None:
        """Copy the rows `member_indices` of `theta` into `best_theta`."""

    def update_average(self, average: Array, member_indices: Array, rate: float) -> None:
        """Apply `formulas.update_average` to the rows `member_indices` of `average`."""

    def train(self, active_members: Array, step_range: StepRange) -> Array:
        """Train `active_members` over `step_range`. Return their weighted loss sums, [active members x epochs]."""

    def validate(self, active_members: Array, positions: slice) -> Array:
        """Return each active member's weighted loss sum over the slice `positions` of its validation rows."""


def load_weights(engine: TrainingEngine, task: TrainingTask, theta: Array) -> TrainingEngine:
    """Give `engine` the initial weights `theta` [members x parameters] and zero moments, and return it."""
    engine.theta = engine.pack(theta)
    moment_shape = (len(theta), engine.theta.shape[1] if task.optimizer == "adam" else 0)
    engine.m, engine.v = engine.allocate_zeros(moment_shape), engine.allocate_zeros(moment_shape)
    return engine
