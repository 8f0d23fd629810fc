"""Trains wide networks sequentially on cuBLAS, replaying each step as one CUDA graph."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import cupy
import numpy as np

from bernoullinet.network import formulas
from bernoullinet.network.cuda.blas import CublasOperations
from bernoullinet.network.cuda.engine import CudaEngine
from bernoullinet.network.cuda.runtime import (
    BLOCK_THREADS,
    StreamContext,
    acquire_stream,
    get_device,
    launch_kernel,
    upload,
)
from bernoullinet.network.formulas import ROW_OVERHEAD, Array, count_parameters
from bernoullinet.network.task import StepRange, TrainingTask

MAX_LAUNCH_STEPS = 1000
MAX_CHUNK_ACTIVATIONS = 2**26  # activations held at once; a larger batch is processed in chunks
VALIDATION_BATCH_SIZE = 4096  # used unless the training batch is larger
MAX_CACHED_GRAPHS = 256


class WideEngine(CudaEngine):
    concurrency = 1

    def __init__(self, task: TrainingTask) -> None:
        super().__init__(task)
        batch_rows = max(self.batch_size, min(max(self.validation_counts), VALIDATION_BATCH_SIZE))
        self._chunk_rows = max(min(batch_rows, MAX_CHUNK_ACTIVATIONS // sum(task.dims)), 1)
        self._graphs: dict[tuple[int, ...], Any] = {}
        parameter_count = count_parameters(task.dims)
        with acquire_stream():
            work = self.sm_launch_budget * get_device().sm_count
            self._operations = CublasOperations(task.dims, self._chunk_rows, self.dtype, training=True)
            self._gradient = cupy.empty(parameter_count, self.dtype)
            self._losses = cupy.zeros(self._chunk_rows, np.float64)
            self._order, self._rows = cupy.empty(self.max_row_count, np.int32), cupy.empty(self._chunk_rows, np.int32)
            self._cursor = cupy.empty(2, np.int64)
            sizes = [size for n_in, n_out in pairwise(task.dims) for size in (n_in * n_out, n_out)]
            self._end_offsets = upload(np.cumsum(sizes), np.int64)
        self.launch_budget = min(work, MAX_LAUNCH_STEPS * (self.batch_size + 8) * (parameter_count + ROW_OVERHEAD))

    def train(self, active_members: Array, step_range: StepRange) -> Array:
        positions = self.get_positions(step_range)
        with acquire_stream() as context:
            indices = upload(active_members, np.int32)
            losses = cupy.empty((len(active_members), len(step_range.epochs)), np.float64)
            for k, index in enumerate(active_members.tolist()):
                member = self.task.members[index]
                row_count = len(range(len(member.rows))[positions.start : positions.stop])
                for e in range(len(step_range.epochs)):
                    orders = None if step_range.unseeded_orders is None else step_range.unseeded_orders[e : e + 1]
                    epoch_steps = replace(step_range, epochs=step_range.epochs[e : e + 1], unseeded_orders=orders)
                    self.shuffle_rows(self._order, indices[k : k + 1], epoch_steps)
                    self._cursor.set(np.array([0, epoch_steps.count_prior_steps(self.task, member)], np.int64))
                    self._run_batches(context, index, row_count, True, losses[k][e : e + 1])
            return losses.get()

    def validate(self, active_members: Array, positions: slice) -> Array:
        with acquire_stream() as context:
            losses = cupy.empty(len(active_members), np.float64)
            for k, index in enumerate(active_members.tolist()):
                span = range(self.validation_counts[index])[positions]
                self._cursor.set(np.array([self.validation_starts[index] + span.start, 0], np.int64))
                self._run_batches(context, index, len(span), False, losses[k : k + 1])
            return losses.get()

    def _run_batches(self, context: StreamContext, index: int, row_count: int, training: bool, loss_sum: Array) -> None:
        """Process `row_count` rows from the cursor, and write their loss sum to `loss_sum`."""
        batch_size = self.batch_size if training else self._chunk_rows
        addresses = (self.theta.data.ptr, self.m.data.ptr, self.v.data.ptr)  # change when a checkpoint is restored
        for start in range(0, row_count, batch_size):
            batch_rows = min(batch_size, row_count - start)
            if (graph := self._graphs.get(key := (index, batch_rows, training, *addresses))) is not None:
                graph.launch(context.stream)
                continue
            self._operations.bind_context(context)
            step = partial(self._run_step, index, batch_rows, training)
            step()  # runs first outside a capture, so that kernels can be loaded
            if len(self._graphs) < MAX_CACHED_GRAPHS:
                self._graphs[key] = context.capture_graph(step)
        arguments = (self._losses, loss_sum, self._chunk_rows)
        launch_kernel("sum_losses", self.dtype, BLOCK_THREADS, *arguments, shared_bytes=8 * BLOCK_THREADS)

    def _run_step(self, index: int, batch_rows: int, training: bool) -> None:
        dims, dtype, operations = self.task.dims, self.dtype, self._operations
        W, b = formulas.split_layers(self.theta[index], dims)
        order, member = self._order if training else self.row_indices, (self.targets, self.members[index])
        for start in range(0, batch_rows, self._chunk_rows):
            X = operations.H[0][: min(self._chunk_rows, batch_rows - start)]
            sizes = (*X.shape, self.X.shape[1], self.task.encoding is not None)
            launch_kernel(
                "gather_batch", dtype, X.size, self.X, self.encoding, order, self._cursor, X, self._rows, *sizes
            )
            z, H_cache = formulas.forward(W, b, X, operations)
            counts = (len(z), batch_rows, start == 0)
            launch_kernel(
                "compute_loss", dtype, len(z), z, b[-1], self._rows, *member, self._cursor, self._losses, *counts
            )
            if training:
                operations.accumulate = start > 0
                formulas.backward(W, z, H_cache, *formulas.split_layers(self._gradient, dims), operations)
        if training:
            state = (self.theta[index], self._gradient, self.m[index], self.v[index], self.rates[index])
            settings = (self._end_offsets, self._cursor, len(W), self.task.optimizer == "adam")
            launch_kernel("update_weights", dtype, len(self._gradient), *state, *settings)
