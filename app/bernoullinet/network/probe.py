"""Checks a GPU kernel against the formulas at its first use, and times a device on a workload's own shape."""

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from bernoullinet.errors import DeviceError
from bernoullinet.network import formulas
from bernoullinet.network.devices import record_fatal_gpu_error
from bernoullinet.network.formula_engine import FormulaEngine
from bernoullinet.network.formulas import ROW_OVERHEAD, Array
from bernoullinet.network.task import MemberConfig, StepRange, TrainingEngine, TrainingTask, load_weights

TOLERANCE = 1e-2  # relative. Rounding gives about 1e-5, and more where Adam divides by a gradient near 0.
TIMED_WORK = 1e8  # multiply-adds of one timed call: about 2 ms on a core
MAX_TIMED_STEPS = 256
MIN_TIMED_ROWS = {"cpu": 64, "cuda": 4096}  # from which a step's duration is proportional to its rows

type EngineFactory = Callable[[TrainingTask], TrainingEngine]


class LinearCost(NamedTuple):
    """The measured duration of a call, as a fixed part and a part for each row or step."""

    fixed_seconds: float
    unit_seconds: float

    def estimate_seconds(self, unit_count: float) -> float:
        return self.fixed_seconds + self.unit_seconds * unit_count


def measure_cost(run: Callable[[int], object], unit_count: int) -> LinearCost:
    """Fit a line to the fastest of three durations of `run(1)` and of `run(unit_count)`."""

    def measure_seconds(count: int) -> float:
        start = perf_counter()
        run(count)
        return perf_counter() - start

    short_seconds, long_seconds = (min(measure_seconds(count) for _ in range(3)) for count in (1, unit_count))
    unit_seconds = max(long_seconds - short_seconds, 0) / (unit_count - 1)
    return LinearCost(max(short_seconds - unit_seconds, 0), unit_seconds)


def measure_training_cost(create_engine: EngineFactory, task: TrainingTask, device: str) -> LinearCost:
    """Return the cost of a launch, and of each step in it, for one of `task`'s networks."""
    parameter_count = formulas.count_parameters(task.dims)
    affordable_rows = int(TIMED_WORK / (3 * (parameter_count + ROW_OVERHEAD)))
    batch_size = min(task.effective_batch_size, max(affordable_rows // 2, MIN_TIMED_ROWS[device]))
    step_count = min(max(affordable_rows // batch_size, 2), MAX_TIMED_STEPS)
    X = task.X[: batch_size * step_count]
    rows = np.resize(np.arange(len(X), dtype=np.int32), batch_size * step_count)
    member = replace(task.members[0], y=np.arange(len(X)) % 2, rows=rows, seed=0, validation_rows=None, weights=None)
    probe_task = replace(task, X=X, members=[member], batch_size=batch_size)
    theta = np.resize(np.random.default_rng(0).normal(0, 0.01, 1009).astype(X.dtype), (1, parameter_count))
    engine = load_weights(create_engine(probe_task), probe_task, theta)
    cost = measure_cost(lambda count: engine.train(np.arange(1), StepRange(range(1), range(count))), step_count)
    return cost._replace(unit_seconds=cost.unit_seconds * task.effective_batch_size / batch_size)


def verify_training(create_engine: EngineFactory, task: TrainingTask) -> None:
    """Take two steps of `task`'s shape on random rows. Raise DeviceError if they differ from the formulas."""
    rng, row_count = np.random.default_rng(0), task.batch_size + 1  # the second batch is short
    X = rng.normal(size=(row_count, task.X.shape[1])).astype(task.X.dtype)
    rows, weights = np.arange(row_count, dtype=np.int32), rng.uniform(0.5, 1.5, row_count)
    member = MemberConfig(rng.random(row_count), rows, 0.01, 0, rows, weights, l2=1e-3)
    probe_task = replace(task, X=X, members=[member])
    theta = formulas.initialize_ensemble(task.dims, [0], X.dtype)
    actual, expected = (
        _run_steps(load_weights(factory(probe_task), probe_task, theta), task.dims, theta)
        for factory in (create_engine, FormulaEngine)
    )
    for quantity, values in expected.items():
        require_match(quantity, actual[quantity], values)


def require_match(quantity: str, actual: Array, expected: Array) -> None:
    """Raise DeviceError, and disable the GPU in this process, unless `actual` is within TOLERANCE of `expected`."""
    is_finite = np.isfinite(expected)
    error = np.linalg.norm(actual[is_finite] - expected[is_finite].astype(np.float64))
    max_error = TOLERANCE * np.linalg.norm(expected[is_finite].astype(np.float64)) + 1e-5
    if not error <= max_error:
        cause = (
            f"self-check: {quantity} differs from the CPU's by {error:.2g}, where at most {max_error:.2g} is expected"
        )
        record_fatal_gpu_error(cause)
        raise DeviceError(f"The GPU failed ({cause}). Set device to cpu to run without it.")


def _run_steps(engine: TrainingEngine, dims: tuple[int, ...], theta: Array) -> dict[str, Array]:
    """Call every operation of `engine`, and return the results by name."""
    members, average, copy = np.arange(1), engine.pack(theta), engine.pack(theta)
    results = {"the training loss": engine.train(members, StepRange(range(1), range(2)))}
    results["the validation loss"] = engine.validate(members, slice(None))
    engine.update_average(average, members, 0.5)
    engine.copy_weights(copy, members)
    for name, packed in {"update": engine.theta, "average": average, "copy": copy}.items():
        for layer, (W, b) in enumerate(
            zip(*formulas.split_layers((engine.unpack(packed) - theta)[0], dims), strict=True)
        ):
            results[f"the {name} of layer {layer}"] = np.hstack([W, b])
    return results
