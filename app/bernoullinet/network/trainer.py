"""The training loop: epochs, early stopping, loss history and checkpoint state."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from bernoullinet.errors import DeviceError
from bernoullinet.network.engines import select_engine
from bernoullinet.network.formulas import ROW_OVERHEAD, Array, count_parameters, initialize_ensemble
from bernoullinet.network.shuffle import shuffle_unseeded
from bernoullinet.network.task import StepRange, TrainingEngine, TrainingTask, load_weights

MIN_IMPROVEMENT = 1e-5  # the smallest decrease in validation loss that resets patience
MAX_LAUNCH_EPOCHS = 1000


class Trainer:
    """Trains an ensemble in short launches, between which the caller can report progress, checkpoint or cancel.

    for _ in trainer.iter_launches():
        print(trainer.epoch)
    """

    def __init__(
        self, task: TrainingTask, theta: Array | None = None, device: str = "auto", engine: TrainingEngine | None = None
    ) -> None:
        """`theta` is the initial weights [members x parameters]. If None, each member initialises from its seed."""
        if theta is None:
            theta = initialize_ensemble(task.dims, [member.seed for member in task.members], task.X.dtype)
        self.task, self._initial_theta = task, np.asarray(theta, task.X.dtype)
        self._allows_cpu_fallback = device == "auto" and engine is None
        self._restored_state: Mapping[str, Array] | None = None
        self._weight_sums = _compute_weight_sums(task)
        self._batch_count = max(map(task.count_batches, task.members))
        self._validation_row_count = max(
            0 if m.validation_rows is None else len(m.validation_rows) for m in task.members
        )
        self._last_epochs = np.array([member.epochs or task.epochs for member in task.members])
        self._unseeded_order = next((m.rows.astype(np.int32) for m in task.members if m.seed is None), None)
        with self._fall_back_to_cpu():
            self._initialize_engine(engine or select_engine(task, device))

    def _initialize_engine(self, engine: TrainingEngine) -> None:
        task, member_count = self.task, len(self.task.members)
        self._engine = load_weights(engine, task, self._initial_theta)
        self._best_theta = engine.pack(self._initial_theta) if task.patience else None
        self._average_theta = engine.pack(self._initial_theta) if task.averaging_rate else None
        self.epoch = 0
        self.is_between_epochs = True
        self.epochs_run = np.zeros(member_count, np.int64)
        self.best_epoch = np.zeros(member_count, np.int64)
        self.best_loss = np.full(member_count, np.inf)
        self._stopped = np.zeros(member_count, bool)
        self.history = np.full((2, member_count, task.epochs), np.nan)  # training loss, validation loss

    @contextmanager
    def _fall_back_to_cpu(self) -> Iterator[None]:
        """With `auto`, restart on the CPU after a DeviceError, from the restored or initial state on the host."""
        try:
            yield
        except DeviceError as error:
            if not self._allows_cpu_fallback:
                raise
            logging.getLogger("bernoullinet").warning("Falling back to the CPU for training. %s", error)
            self._initialize_engine(select_engine(self.task, "cpu"))
            if self._restored_state is not None:
                self._load_state(self._restored_state)

    @property
    def device(self) -> str:
        return self._engine.device

    def iter_launches(self, until_epoch: int | None = None) -> Iterator[None]:
        """Train up to `until_epoch` (default: `task.epochs`), yielding after each launch."""
        last_epoch = self.task.epochs if until_epoch is None else min(until_epoch, self.task.epochs)
        with self._fall_back_to_cpu():
            yield from self._iter_launches(last_epoch)
        yield from self._iter_launches(last_epoch)  # does nothing unless the GPU failed

    def _iter_launches(self, last_epoch: int) -> Iterator[None]:
        row_work = count_parameters(self.task.dims) + ROW_OVERHEAD
        while self.epoch < last_epoch and len(active_members := np.flatnonzero(~self._stopped)):
            self.is_between_epochs = False
            wave_count = -(-len(active_members) // self._engine.concurrency)
            launch_rows = int(self._engine.launch_budget / (wave_count * row_work)) + 1
            launch_batches = launch_rows // (self.task.batch_size + 8) + 1  # an update costs about as much as 8 rows
            has_epoch_work = self._validation_row_count or self.task.averaging_rate
            epoch_count = 1 if has_epoch_work else min(max(launch_batches // self._batch_count, 1), MAX_LAUNCH_EPOCHS)
            stop_epoch = min(self.epoch + epoch_count, last_epoch, int(self._last_epochs[active_members].min()))
            epochs = range(self.epoch, stop_epoch)
            orders, losses = self._draw_unseeded_orders(epochs), 0.0
            for start in range(0, self._batch_count, launch_batches):
                if start:
                    yield
                step_range = StepRange(epochs, range(start, min(start + launch_batches, self._batch_count)), orders)
                losses += self._engine.train(active_members, step_range)
            mean_losses = losses / self._weight_sums[0, active_members, None]
            self.history[0, active_members, epochs.start : epochs.stop] = mean_losses
            self.epoch = self.epochs_run[active_members] = epochs.stop
            self._stopped[active_members] = ~np.isfinite(self.history[0, active_members, self.epoch - 1])
            if self.task.averaging_rate:  # early epochs get equal weight, and the initial weights none
                rate = max(self.task.averaging_rate, 1 / self.epoch)
                self._engine.update_average(self._average_theta, active_members, rate)
            self._stopped |= self._last_epochs <= self.epoch
            if self._validation_row_count:
                yield from self._validate_members(active_members, launch_rows)
            self.is_between_epochs = True
            yield

    def run(self, until_epoch: int | None = None) -> "Trainer":
        for _ in self.iter_launches(until_epoch):
            pass
        return self

    def get_weights(self) -> Array:
        """Return host weights [members x parameters]: the best so far with early stopping, else the latest."""
        with self._use_average_weights():
            return self._engine.unpack(self._engine.theta if self._best_theta is None else self._best_theta)

    def compute_mean_losses(self, members: Array | slice = slice(None)) -> Array:
        """Return [2 x epochs]: mean training and validation loss of `members`. A stopped member repeats its last."""
        epoch_counts = self.epochs_run[members]
        epoch_indices = np.minimum(np.arange(epoch_counts.max()), epoch_counts[:, None] - 1)
        return np.take_along_axis(self.history[:, members], epoch_indices[None], axis=2).mean(axis=1)

    def get_diverged_mask(self) -> Array:
        """Return a mask [members] that is true where the last training loss or any weight is not finite."""
        last_losses = self.history[0, np.arange(len(self.epochs_run)), self.epochs_run - 1]
        return ~(np.isfinite(last_losses) & np.isfinite(self._engine.unpack(self._engine.theta)).all(axis=1))

    def get_state(self) -> dict[str, Array]:
        """Return a checkpoint from which a seeded run resumes bit for bit. Requires `is_between_epochs`."""
        assert self.is_between_epochs
        packed = {"theta": self._engine.theta, "m": self._engine.m, "v": self._engine.v, "best": self._best_theta}
        packed["average"] = self._average_theta
        state = {name: self._engine.unpack(array) for name, array in packed.items() if array is not None and array.size}
        if self.task.encoding is not None:
            state["knots"] = self.task.encoding.low
        progress = {"epochs_run": self.epochs_run, "best_epoch": self.best_epoch, "best_loss": self.best_loss}
        return state | progress | {"stopped": self._stopped, "history": self.history[:, :, : self.epoch].copy()}

    def accepts_state(self, state: Mapping[str, Array]) -> bool:
        """Return whether the checkpoint `state` has this task's members, parameters and knots, and no more epochs."""
        # Knots derive from an earlier stage's weights, which differ if another device or thread count retrained it.
        if self.task.encoding and "knots" in state and not np.array_equal(state["knots"], self.task.encoding.low):
            return False
        return state["theta"].shape == self._initial_theta.shape and state["history"].shape[2] <= self.task.epochs

    def restore_state(self, state: Mapping[str, Array]) -> None:
        self._restored_state = state
        with self._fall_back_to_cpu():
            self._load_state(state)

    def _load_state(self, state: Mapping[str, Array]) -> None:
        for name in state.keys() & {"theta", "m", "v"}:
            setattr(self._engine, name, self._engine.pack(state[name]))
        if "best" in state:
            self._best_theta = self._engine.pack(state["best"])
        if "average" in state:
            self._average_theta = self._engine.pack(state["average"])
        self.epoch = state["history"].shape[2]
        self.history[:, :, : self.epoch] = state["history"]
        self.epochs_run[:], self._stopped[:] = state["epochs_run"], state["stopped"]
        self.best_epoch[:], self.best_loss[:] = state["best_epoch"], state["best_loss"]

    def _draw_unseeded_orders(self, epochs: range) -> Array | None:
        """Return the unseeded member's row orders, or None. Each epoch shuffles the previous epoch's order."""
        return None if self._unseeded_order is None else shuffle_unseeded(self._unseeded_order, len(epochs))

    @contextmanager
    def _use_average_weights(self) -> Iterator[None]:
        """Temporarily replace the engine's weights with their moving average, if averaging is enabled."""
        current_theta = self._engine.theta
        if self._average_theta is not None:
            self._engine.theta = self._average_theta
        try:
            yield
        finally:
            self._engine.theta = current_theta

    def _validate_members(self, active_members: Array, launch_rows: int) -> Iterator[None]:
        losses = np.zeros(len(active_members))
        for start in range(0, self._validation_row_count, launch_rows):
            if start:
                yield
            with self._use_average_weights():
                losses += self._engine.validate(active_members, slice(start, start + launch_rows))
        losses /= self._weight_sums[1, active_members]
        self.history[1, active_members, self.epoch - 1] = losses
        improved_mask = losses < self.best_loss[active_members] - MIN_IMPROVEMENT
        improved_members = active_members[improved_mask]
        self.best_loss[improved_members], self.best_epoch[improved_members] = losses[improved_mask], self.epoch
        if self._best_theta is not None:
            with self._use_average_weights():
                self._engine.copy_weights(self._best_theta, improved_members)
            self._stopped[active_members] |= self.epoch - self.best_epoch[active_members] >= (self.task.patience or 0)


def _compute_weight_sums(task: TrainingTask) -> Array:
    """Return [2 x members]: the weight sums of each member's training rows and of its validation rows."""
    pairs = [(member.weights, rows) for member in task.members for rows in (member.rows, member.validation_rows)]
    keys = [(id(weights), id(rows)) for weights, rows in pairs]
    totals = {key: _sum_row_weights(*pair) for key, pair in dict(zip(keys, pairs, strict=True)).items()}
    return np.array([totals[key] for key in keys]).reshape(-1, 2).T


def _sum_row_weights(weights: Array | None, rows: Array | None) -> float:
    """Return the weight sum of `rows`, or NaN if `rows` is None or the sum is 0."""
    if rows is None:
        return np.nan
    return (len(rows) if weights is None else float(weights[rows].sum(dtype=np.float64))) or np.nan
