"""Imports the CUDA modules against the real GPU if there is one, else against the CPU emulator in cuda_emulator/."""

import os
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from bernoullinet.network.devices import resolve_device
from bernoullinet.network.formula_engine import FormulaEngine
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer

EMULATOR_DIRECTORY = Path(__file__).with_name("cuda_emulator")
HAS_GPU = resolve_device("cuda" if os.environ.get("REQUIRE_GPU") else "auto") != "cpu"

requires_emulator = pytest.mark.skipif(
    HAS_GPU, reason="on a real GPU, compute-sanitizer and the other tests cover this"
)


def _import_cuda_modules():
    """Import the CUDA modules, then remove the emulator from `sys.modules`, so that other tests detect no GPU."""
    names = ("cupy", "cupyx", "nvmath", "nvmath.bindings", "nvmath.bindings.cublas")
    saved_modules = {} if HAS_GPU else {name: sys.modules.pop(name) for name in names if name in sys.modules}
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            patch.syspath_prepend(EMULATOR_DIRECTORY)
        for name in ("fused", "wide", "prediction"):
            import_module(f"bernoullinet.network.cuda.{name}")
    module = sys.modules["cupy"]
    for name in () if HAS_GPU else names:
        del sys.modules[name]
    sys.modules.update(saved_modules)
    return module


cupy = _import_cuda_modules()
if HAS_GPU and os.environ.get("NO_MEMORY_POOL"):
    cupy.cuda.set_allocator(None)  # the pool rounds sizes up, which hides small overruns from a sanitizer
fused, plan, predictor, runtime, wide = (
    import_module(f"bernoullinet.network.cuda.{name}") for name in ("fused", "plan", "prediction", "runtime", "wide")
)


def make_random_task(dims, batch_size, optimizer="sgd", dtype="f4", member_count=2, epochs=2, row_count=90, seed=0):
    """Return a task whose members differ in labels, rows, lr and seed. Member 1 has no row weights or penalties."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, dims[0])).astype(dtype)

    def make_member(k):
        order, train_count = rng.permutation(row_count).astype(np.int32), row_count * 3 // 4 - row_count // 5 * (k % 3)
        lr = (0.002 if optimizer == "adam" else 0.03) * (1 + k % 3)
        base_member = MemberConfig(
            X[:, 0] + rng.normal(size=row_count) > 0, order[:train_count], lr, 2**32 * k + seed + k, order[train_count:]
        )
        weights = rng.integers(0, 5, row_count) / 2
        return (
            base_member
            if k == 1
            else replace(base_member, l1=rng.random(len(dims) - 1) / 100, l2=0.02, weights=weights)
        )

    return TrainingTask(X, dims, [make_member(k) for k in range(member_count)], epochs, batch_size, optimizer)


def build_fused_engine(task, shared_bytes=48 * 1024, block_count=1):
    adam = task.optimizer == "adam"
    encoded_count = task.encoding.feature_count if task.encoding else 0
    shape = (task.dims, task.X.dtype, task.batch_size, adam)
    return fused.FusedEngine(task, plan.plan_training(*shape, shared_bytes, encoded_count, block_count))


def assert_matches_formulas(task, engine):
    float64_task = replace(task, X=task.X.astype("f8"))
    np.random.seed(0)
    reference = Trainer(float64_task, engine=FormulaEngine(float64_task))
    initial_theta = reference.get_weights()
    reference.run()
    np.random.seed(0)
    actual, tolerance = Trainer(task, engine=engine).run(), 1e-4 if task.X.dtype == np.float32 else 1e-10
    assert (actual.device, actual.get_weights().dtype) == ("cuda", task.X.dtype)
    error = np.linalg.norm(actual.get_weights() - reference.get_weights(), axis=1)
    assert (error < tolerance * np.linalg.norm(reference.get_weights(), axis=1)).all()
    assert (error < 10 * tolerance * np.linalg.norm(reference.get_weights() - initial_theta, axis=1)).all()
    np.testing.assert_allclose(actual.history, reference.history, rtol=tolerance)
    assert np.array_equal(actual.best_epoch, reference.best_epoch)
