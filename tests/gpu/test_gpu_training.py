import os
from dataclasses import replace

import numpy as np
import pytest

from bernoullinet import BernoulliNet
from bernoullinet.network.task import MemberConfig, StepRange, TrainingTask
from bernoullinet.network.trainer import Trainer
from support.cuda import (
    HAS_GPU,
    assert_matches_formulas,
    build_fused_engine,
    cupy,
    fused,
    make_random_task,
    runtime,
    wide,
)
from support.errors import raises_error

SMALL = (8, 16, 9, 1)
RANDOM_SHAPE_COUNT = int(os.environ.get("RANDOM_SHAPES", 30 if HAS_GPU else 3))  # each shape is compiled separately

parametrize_engines = pytest.mark.parametrize("engine", [build_fused_engine, wide.WideEngine])


@pytest.mark.parametrize(
    ("dims", "batch_size", "optimizer", "dtype", "shared_bytes", "tile_rows", "shared_arrays"),
    [
        (SMALL, 32, "sgd", "f4", 49_152, 32, 1),
        (SMALL, 32, "adam", "f4", 49_152, 32, 3),
        ((5, 7, 1), 100, "adam", "f8", 49_152, 64, 4),
        ((3, 1), 1, "sgd", "f8", 49_152, 4, 1),
        ((128, 64, 32, 1), 32, "adam", "f4", 65_536, 8, 1),
        ((70, 33, 50, 2, 21, 1), 23, "sgd", "f8", 36_000, 8, 0),
    ],
)
def test_each_kernel_plan_matches_the_formulas(
    dims, batch_size, optimizer, dtype, shared_bytes, tile_rows, shared_arrays
):
    task = make_random_task(dims, batch_size, optimizer, dtype, row_count=150 if batch_size > 64 else 90)
    engine = build_fused_engine(task, shared_bytes)
    assert (engine._plan.tile_rows, engine._plan.shared_arrays) == (tile_rows, shared_arrays)
    assert_matches_formulas(task, engine)


@pytest.mark.parametrize(
    ("dims", "batch_size", "optimizer", "dtype", "shared_bytes", "block_count", "multi_tile", "shared_arrays"),
    [
        (SMALL, 30, "adam", "f4", 49_152, 4, False, 1),
        ((70, 33, 50, 2, 21, 1), 40, "sgd", "f8", 36_000, 3, True, 0),
    ],
)
def test_blocks_that_share_a_network_match_the_formulas(
    dims, batch_size, optimizer, dtype, shared_bytes, block_count, multi_tile, shared_arrays
):
    """The last batch is so short that some blocks have no rows."""
    task = make_random_task(dims, batch_size, optimizer, dtype)
    engine = build_fused_engine(task, shared_bytes, block_count)
    assert (engine._plan.multi_tile, engine._plan.shared_arrays) == (multi_tile, shared_arrays)
    assert_matches_formulas(task, engine)


@parametrize_engines
@pytest.mark.parametrize("seed", range(RANDOM_SHAPE_COUNT))
def test_random_shapes_and_settings_match_the_formulas(engine, seed):
    rng = np.random.default_rng(seed)
    dims = (*rng.integers(1, 90, rng.integers(1, 6)).tolist(), 1)
    settings = (int(rng.integers(5, 100)), ["sgd", "adam"][seed % 2], "f8" if seed % 3 == 2 else "f4")
    task = make_random_task(dims, *settings, row_count=int(rng.integers(40, 160)), seed=seed)
    assert_matches_formulas(task, engine(task))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_wide_engine_splits_a_batch_into_chunks(optimizer, monkeypatch):
    monkeypatch.setattr(wide, "MAX_CHUNK_ACTIVATIONS", 7 * sum(SMALL))
    task = make_random_task(SMALL, 20, optimizer, "f8")
    assert_matches_formulas(task, wide.WideEngine(task))
    assert HAS_GPU or cupy.device_state.launch_log.count("graph") > 10


def test_fused_engine_shuffles_a_large_ensemble_in_groups(monkeypatch):
    task = make_random_task(SMALL, 32, member_count=5)
    engine = build_fused_engine(task)
    monkeypatch.setattr(fused, "MAX_ORDER_VALUES", 150)
    assert_matches_formulas(task, engine)


@parametrize_engines
@pytest.mark.parametrize("budget", [1, 1e9])
def test_multi_epoch_launch_with_unseeded_member_matches_the_formulas(engine, budget):
    task = make_random_task(SMALL, 32, "adam", member_count=3, epochs=3)
    first, second, third = (replace(member, validation_rows=None) for member in task.members)
    task = replace(task, members=[first, replace(second, seed=None), third])
    budgeted_engine = engine(task)
    budgeted_engine.launch_budget = budget
    assert_matches_formulas(task, budgeted_engine)


@parametrize_engines
def test_early_stopping_is_independent_of_launch_size_and_restarts(engine):
    task = make_random_task(SMALL, 32, "adam", member_count=3, epochs=9)
    task = replace(task, members=[replace(member, lr=0.08) for member in task.members], patience=2)
    uninterrupted, cpu_trainer = Trainer(task, engine=engine(task)).run(), Trainer(task, device="cpu").run()
    assert len(set(uninterrupted.epochs_run)) > 1
    assert np.array_equal(uninterrupted.best_epoch, cpu_trainer.best_epoch)
    np.testing.assert_allclose(uninterrupted.get_weights(), cpu_trainer.get_weights(), atol=1e-3)
    short_launch_engine = engine(task)
    short_launch_engine.launch_budget = 30_000
    first, second = Trainer(task, engine=short_launch_engine), Trainer(task, engine=engine(task)).run(1)
    assert len(list(first.iter_launches(2))) > 4
    second.restore_state(first.get_state())
    assert np.array_equal(second.run().get_weights(), uninterrupted.get_weights())


def test_checkpoint_is_portable_between_devices():
    task = make_random_task(SMALL, 32, "adam", epochs=3)
    gpu_trainer, cpu_trainer = Trainer(task, device="cuda"), Trainer(task, device="cpu")
    gpu_trainer.restore_state(Trainer(task, device="cpu").run(1).get_state())
    cpu_trainer.restore_state(gpu_trainer.run(2).get_state())
    np.testing.assert_allclose(
        cpu_trainer.run().get_weights(), Trainer(task, device="cpu").run().get_weights(), atol=1e-5
    )


@pytest.mark.parametrize("count", [1, 2, 17, 1024, 1025, 70_001])
def test_gpu_shuffle_matches_cpu_shuffle(count):
    member = MemberConfig(np.zeros(count), np.arange(count, dtype=np.int32)[::-1], 0.1, 2**40 + 2**31 + count)
    task = TrainingTask(np.zeros((count, 1), "f4"), (1, 1), [member], 9, 3)
    engine, step_range = wide.WideEngine(task), StepRange(range(5, 8), range(count // 7, count))
    with runtime.acquire_stream():
        orders = cupy.empty((3, len(engine.get_positions(step_range))), np.int32)
        engine.shuffle_rows(orders, runtime.upload([0], np.int32), step_range)
        assert np.array_equal(orders.get(), step_range.get_row_orders(task, member))


@parametrize_engines
def test_diverging_member_does_not_affect_other_members(engine):
    task = make_random_task(SMALL, 32)
    diverging_task = replace(task, members=[replace(task.members[0], lr=1e30), task.members[1]])
    trainer = Trainer(diverging_task, engine=engine(diverging_task)).run()
    assert trainer.get_diverged_mask().tolist() == [True, False]
    assert np.array_equal(trainer.get_weights()[1], Trainer(task, engine=engine(task)).run().get_weights()[1])


def test_article_example_runs_on_cuda(capsys):
    np.random.seed(42)
    X = np.random.rand(8, 500)
    y = X[:1] + X[3] > 1.0
    net = BernoulliNet(8, [16, 9], lr=0.05, epochs=10, device="cuda")
    net.train(X, y)
    assert capsys.readouterr().out == "Epoch   10 | loss = 0.3712\n"
    net.epochs = 1
    with raises_error("training_diverged"):
        net.train(X * 1e30, y)
