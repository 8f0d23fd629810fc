"""The reference engine, which uses only `formulas`. The GPU self-check and the tests compare kernels with it."""

import numpy as np

from bernoullinet.network import formulas
from bernoullinet.network.devices import Device
from bernoullinet.network.formulas import Array, count_parameters
from bernoullinet.network.packing import allocate_aligned
from bernoullinet.network.task import MemberConfig, StepRange, TrainingTask


class HostEngine:
    device: Device = "cpu"
    concurrency = 1
    theta: Array
    m: Array
    v: Array

    def allocate_zeros(self, shape: tuple[int, ...]) -> Array:
        return allocate_aligned(shape, self.theta.dtype)

    def copy_weights(self, best_theta: Array, member_indices: Array) -> None:
        best_theta[member_indices] = self.theta[member_indices]

    @np.errstate(all="ignore")  # the trainer reports a member that diverges
    def update_average(self, average: Array, member_indices: Array, rate: float) -> None:
        for index_run in np.split(member_indices, np.flatnonzero(np.diff(member_indices) != 1) + 1):
            member_slice = slice(index_run[0], index_run[-1] + 1)  # a contiguous slice avoids a copy
            formulas.update_average(average[member_slice], self.theta[member_slice], rate)


class FormulaEngine(HostEngine):
    launch_budget = 2e9

    def __init__(self, task: TrainingTask) -> None:
        self._task, self._penalties = task, task.build_penalty_table().tolist()
        self._gradient = np.empty(count_parameters(task.dims), task.X.dtype)

    def pack(self, theta: Array) -> Array:
        return np.array(theta)

    def unpack(self, packed: Array) -> Array:
        return packed.copy()

    def train(self, active_members: Array, step_range: StepRange) -> Array:
        task, losses = self._task, np.zeros((len(active_members), len(step_range.epochs)))
        for k, index in enumerate(active_members):
            member = task.members[index]
            for e, order in enumerate(step_range.get_row_orders(task, member)):
                completed_steps = step_range.count_prior_steps(task, member) + e * task.count_batches(member)
                for step, start in enumerate(range(0, len(order), task.batch_size), completed_steps + 1):
                    losses[k, e] += self._run_batch(index, order[start : start + task.batch_size], step)
        return losses

    def validate(self, active_members: Array, positions: slice) -> Array:
        batches = [(index, get_validation_rows(self._task.members[index], positions)) for index in active_members]
        return np.array([float(self._run_batch(index, rows, None)) for index, rows in batches])

    @np.errstate(all="ignore")  # the trainer reports a member that diverges
    def _run_batch(self, index: int, rows: Array, step: int | None) -> Array:
        """Return the summed loss of one batch. If `step` is not None, also apply that optimizer step."""
        task, member, theta = self._task, self._task.members[index], self.theta[index]
        y = np.asarray(member.y[rows], theta.dtype)
        weights = 1 if member.weights is None else np.asarray(member.weights[rows], theta.dtype)
        W, b = formulas.split_layers(theta, task.dims)
        X = task.X.take(rows, axis=0).T
        if task.encoding is not None:
            X = formulas.encode_piecewise(X, **task.encoding.to_arrays())
        z, H_cache = formulas.forward(W, b, X)
        if step is not None:
            dW, db = formulas.split_layers(self._gradient, task.dims)
            formulas.backward(W, weights * (formulas.sigmoid(z) - y) / len(rows), H_cache, dW, db)
            formulas.penalise(W, dW, *self._penalties[index])
            if task.optimizer == "adam":
                formulas.adam_step(theta, self._gradient, self.m[index], self.v[index], member.lr, step)
            else:
                formulas.sgd_step(theta, self._gradient, member.lr)
        return (weights * formulas.cross_entropy(z, y)).sum(dtype=np.float64)


def get_validation_rows(member: MemberConfig, positions: slice) -> Array:
    return np.empty(0, np.int32) if member.validation_rows is None else member.validation_rows[positions]
