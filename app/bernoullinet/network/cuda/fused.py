"""Trains small networks with train.cu: one or more thread blocks per network, and whole epochs per launch."""

import cupy
import numpy as np

from bernoullinet.network.cuda.engine import CudaEngine
from bernoullinet.network.cuda.plan import BARRIER_STRIDE, KernelPlan
from bernoullinet.network.cuda.runtime import acquire_stream, compile_fused_kernel, get_device, upload
from bernoullinet.network.formulas import ROW_OVERHEAD, Array, count_parameters
from bernoullinet.network.task import StepRange, TrainingTask

MAX_ORDER_VALUES = 2**24  # shuffled row indices held at once, unless one batch has more


class FusedEngine(CudaEngine):
    def __init__(self, task: TrainingTask, plan: KernelPlan) -> None:
        super().__init__(task)
        self._plan = plan
        with acquire_stream():
            self.concurrency = min(len(task.members), get_device().sm_count)
            self._kernel = compile_fused_kernel(plan)
            needs_global_gradient = plan.block_count > 1 or (plan.multi_tile and plan.shared_arrays <= 1)
            gradient_count = needs_global_gradient * len(task.members) * plan.block_count
            self._gradients = cupy.zeros((gradient_count, plan.size), self.dtype)
        order_budget = MAX_ORDER_VALUES / self.concurrency * (count_parameters(task.dims) + ROW_OVERHEAD)
        self.launch_budget = min(self.sm_launch_budget * plan.block_count, order_budget)

    def pack(self, theta: Array) -> Array:
        return super().pack(self._plan.packer.pack(theta))

    def unpack(self, packed: Array) -> Array:
        return self._plan.packer.unpack(super().unpack(packed))

    def train(self, active_members: Array, step_range: StepRange) -> Array:
        epochs, positions = step_range.epochs, self.get_positions(step_range)
        group_size = min(max(MAX_ORDER_VALUES // (len(epochs) * len(positions)), 1), len(active_members))
        with acquire_stream():
            indices = upload(active_members, np.int32)
            losses = cupy.empty((len(active_members), self._plan.block_count, len(epochs)), np.float64)
            orders = cupy.empty(group_size * len(epochs) * len(positions), np.int32)
            for start in range(0, len(active_members), group_size):
                group = slice(start, start + group_size)
                self.shuffle_rows(orders, indices[group], step_range)
                self._launch_kernel(indices[group], orders, losses[group], True, epochs, positions, self.batch_size)
            return losses.get().sum(axis=1)

    def validate(self, active_members: Array, positions: slice) -> Array:
        span, tile_span = range(max(self.validation_counts))[positions], self._plan.tile_rows * self._plan.block_count
        with acquire_stream():
            losses = cupy.empty((len(active_members), self._plan.block_count), np.float64)
            indices = upload(active_members, np.int32)
            self._launch_kernel(indices, self.row_indices, losses, False, range(1), span, tile_span)
            return losses.get().sum(axis=1)

    def _launch_kernel(
        self, members: Array, orders: Array, losses: Array, training: bool, epochs: range, span: range, batch_size: int
    ) -> None:
        data = (self.X, self.encoding, self.targets, self.row_indices, self.members, self.rates, members, orders)
        scalars = map(np.int32, (training, epochs.start, len(epochs), span.start, len(span), batch_size))
        arrival_counts = cupy.zeros(len(members) * BARRIER_STRIDE if self._plan.block_count > 1 else 0, np.int32)
        state = (self.theta, self.m, self.v, self._gradients, arrival_counts)
        self._kernel(len(members) * self._plan.block_count, *data, *state, losses, *scalars)
