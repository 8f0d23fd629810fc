import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.network import engines, formulas, predictor
from bernoullinet.network.cpu import work_queue
from bernoullinet.network.cpu.layout import BLOCK_ROWS
from bernoullinet.network.cpu.lookup import build_lookup_tables
from bernoullinet.network.engines import KernelEngine
from bernoullinet.network.formula_engine import FormulaEngine
from bernoullinet.network.predictor import Predictor, build_scaling
from bernoullinet.network.shuffle import shuffle_seeded, shuffle_unseeded
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer
from support.piecewise import add_random_encoding, make_ascending_encoding, make_random_encoding

layer_dims = st.tuples(st.integers(1, 70), st.lists(st.integers(1, 130), max_size=5)).map(lambda d: (d[0], *d[1], 1))


def make_random_task(
    dims, seed, batch_size=32, optimizer="adam", regularized=True, member_count=2, epochs=2, dtype="f8", row_count=None
):
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.integers(120, 300))
    X = rng.normal(size=(row_count, dims[0])).astype(dtype)

    def make_member(k):
        order = rng.permutation(row_count).astype(np.int32)
        train_count = row_count - 20 - 7 * k
        base_member = MemberConfig(
            X[:, 0] + rng.normal(size=row_count) > 0,
            order[:train_count],
            0.004 * (k + 1),
            seed + k,
            order[train_count:],
        )
        l1, l2 = rng.random(len(dims) - 1) / 100, 0.02
        regularized_member = replace(base_member, weights=rng.integers(0, 5, row_count) / 2, l1=l1, l2=l2)
        return regularized_member if regularized else base_member

    return TrainingTask(X, dims, [make_member(k) for k in range(member_count)], epochs, batch_size, optimizer)


@pytest.mark.parametrize("make_encoding", [make_random_encoding, make_ascending_encoding])
@given(layer_dims, st.integers(0, 999), st.integers(5, 150))
def test_kernel_with_piecewise_encoding_matches_the_formulas(make_encoding, dims, seed, batch_size):
    task = add_random_encoding(make_random_task(dims, seed, batch_size, epochs=3), seed, make_encoding)
    reference = Trainer(task, engine=FormulaEngine(task)).run()
    for engine in (KernelEngine(task), KernelEngine(task, 3)):
        actual = Trainer(task, engine=engine).run()
        np.testing.assert_allclose(actual.get_weights(), reference.get_weights(), atol=1e-6)
        np.testing.assert_allclose(actual.history, reference.history, rtol=1e-6)


@given(layer_dims, st.integers(4, 700), st.sampled_from(["f4", "f8"]), st.sampled_from("CF"), st.booleans())
def test_predictions_with_piecewise_encoding_match_the_formulas(dims, row_count, dtype, order, use_kernel):
    rng = np.random.default_rng(row_count)
    encoding = make_random_encoding(dims[0], rng).with_required_features(np.arange(dims[0]) == 0)
    X = np.asarray(rng.normal(100, 0.1, (row_count, dims[0])), dtype, order=order)
    X[:, 1:][rng.random((row_count, dims[0] - 1)) < 0.1] = np.nan
    X[:4, 0] = np.nan, -np.inf, np.finfo(dtype).max, np.finfo(dtype).min
    widths = (len(encoding), *dims[1:])
    theta = formulas.initial_weights(widths, row_count) + np.float32(0.01)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictor, "MAX_KERNEL_PARAMETERS", 10**9 if use_kernel else 0)
        p_hat, all_finite = Predictor(widths, theta, build_scaling(dims[0], 100, 0.1), "cpu", encoding)(X)
    inputs = formulas.encode_piecewise((X[2:].astype("f8").clip(0, 200).T - 100) / 0.1, **encoding.to_arrays())
    z, _ = formulas.forward(*formulas.split_layers(theta.astype("f8"), widths), inputs)
    assert not all_finite
    assert np.isnan(p_hat[:2]).all()
    np.testing.assert_allclose(p_hat[2:], formulas.sigmoid(z[0]), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("regularized", [False, True])
def test_float32_lookup_stays_close_to_float64(seed, regularized):
    task = make_random_task((20, 48, 16, 1), seed, 50, "sgd", regularized, dtype="f4")
    task = add_random_encoding(task, seed, make_ascending_encoding)
    assert len(build_lookup_tables(task.encoding, "f4").segments) >= 5
    float64_task = replace(task, X=task.X.astype("f8"))
    initial = Trainer(task, device="cpu").get_weights()
    actual = Trainer(task, initial, engine=KernelEngine(task)).run().get_weights()
    reference = Trainer(float64_task, initial, engine=FormulaEngine(float64_task)).run().get_weights()
    assert np.linalg.norm(actual - reference) < 1e-3 * np.linalg.norm(reference - initial)


@pytest.mark.parametrize("dims", [(256, 512, 1), (700, 256, 100, 1)])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_layers_with_padded_strides_and_several_chunks_match_the_formulas(dims, optimizer):
    task = make_random_task(dims, 0, 100, optimizer, member_count=1, epochs=1)
    reference = Trainer(task, engine=FormulaEngine(task)).run().get_weights()
    for engine in (KernelEngine(task), KernelEngine(task, 3)):
        np.testing.assert_allclose(Trainer(task, engine=engine).run().get_weights(), reference, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("max_gradient_size", [0, 10**6])
def test_threads_share_a_batch_of_several_rounds(monkeypatch, optimizer, max_gradient_size):
    monkeypatch.setattr(engines, "MAX_THREAD_GRADIENT_SIZE", max_gradient_size)
    task = make_random_task((9, 70, 20, 1), 0, 7 * BLOCK_ROWS + 1, optimizer, row_count=16 * BLOCK_ROWS)
    task = add_random_encoding(task, 0, make_ascending_encoding)
    reference = Trainer(task, engine=FormulaEngine(task)).run()
    actual = Trainer(task, engine=KernelEngine(task, 3)).run()
    np.testing.assert_allclose(actual.get_weights(), reference.get_weights(), atol=1e-6)
    np.testing.assert_allclose(actual.history, reference.history, rtol=1e-6)


def test_many_threads_share_one_lookup_gradient(monkeypatch):
    monkeypatch.setattr(engines, "MAX_THREAD_GRADIENT_SIZE", 0)
    task = make_random_task((9, 20, 1), 0, 80 * BLOCK_ROWS, member_count=1, row_count=81 * BLOCK_ROWS)
    task = add_random_encoding(task, 0, make_ascending_encoding)
    assert len(build_lookup_tables(task.encoding, "f8").segments)
    reference = Trainer(task, engine=FormulaEngine(task)).run().get_weights()
    np.testing.assert_allclose(Trainer(task, engine=KernelEngine(task, 80)).run().get_weights(), reference, atol=1e-6)


@pytest.mark.parametrize("dims", [(97, 64, 1), (100, 129, 96, 1), (600, 70, 191, 130, 1)])
@pytest.mark.parametrize("batch_size", [64, 127, 300])
@pytest.mark.parametrize("use_encoding", [False, True])
def test_sparse_products_match_the_formulas(dims, batch_size, use_encoding):
    task = make_random_task(dims, 0, batch_size, "sgd", batch_size == 127, member_count=1, epochs=1, row_count=420)
    task = add_random_encoding(task, 0, make_ascending_encoding) if use_encoding else task
    reference = Trainer(task, engine=FormulaEngine(task)).run().get_weights()
    for engine in (KernelEngine(task), KernelEngine(task, 3)):
        np.testing.assert_allclose(Trainer(task, engine=engine).run().get_weights(), reference, atol=1e-9)


def test_sparse_and_dense_products_predict_equal_bits():
    dims = (5, 150, 100, 333, 1)
    predict = Predictor(dims, formulas.initial_weights(dims, 0), device="cpu")
    X = np.random.default_rng(0).normal(size=(200, 5))
    X[7, 0] = np.nan
    dense_results = [predict(rows)[0] for rows in np.split(X, 10)]  # too few rows for the sparse product
    assert np.array_equal(predict(X)[0], np.concatenate(dense_results), equal_nan=True)
    assert np.flatnonzero(np.isnan(predict(X)[0])).tolist() == [7]


def test_weights_are_the_running_average_up_to_each_members_last_epoch():
    task = make_random_task((6, 9, 1), 0, epochs=4)
    unaveraged = Trainer(task, device="cpu")
    first, second, third, fourth = (unaveraged.run(epoch).get_weights() for epoch in (1, 2, 3, 4))
    members = [task.members[0], replace(task.members[1], epochs=2)]
    averaged = Trainer(replace(task, members=members, averaging_rate=0.3), device="cpu").run()
    np.testing.assert_allclose(averaged.get_weights()[0], (0.7 * (first + second + third) / 3 + 0.3 * fourth)[0])
    np.testing.assert_allclose(averaged.get_weights()[1], (first + second)[1] / 2)
    assert averaged.epochs_run.tolist() == [4, 2]
    assert averaged.compute_mean_losses()[0, 3] == pytest.approx(
        (averaged.history[0, 0, 3] + averaged.history[0, 1, 1]) / 2
    )


@given(layer_dims, st.integers(0, 999), st.integers(1, 150), st.sampled_from(["sgd", "adam"]), st.booleans())
def test_the_kernel_matches_the_formulas(dims, seed, batch_size, optimizer, regularized):
    task = make_random_task(dims, seed, max(batch_size, 5), optimizer, regularized)
    reference = Trainer(task, engine=FormulaEngine(task)).run()
    for engine in (KernelEngine(task), KernelEngine(task, 3)):
        actual = Trainer(task, engine=engine).run()
        np.testing.assert_allclose(actual.get_weights(), reference.get_weights(), atol=1e-6)
        np.testing.assert_allclose(actual.history, reference.history, rtol=1e-6)


@given(layer_dims, st.integers(0, 999), st.integers(40, 150))
def test_the_float32_kernel_stays_close_to_float64(dims, seed, batch_size):
    task = make_random_task(dims, seed, batch_size, "sgd", epochs=1, dtype="f4")
    float64_task = replace(task, X=task.X.astype("f8"))
    actual = Trainer(task, engine=KernelEngine(task)).run().get_weights()
    reference = Trainer(float64_task, engine=FormulaEngine(float64_task)).run().get_weights()
    assert actual.dtype == np.float32
    assert np.linalg.norm(actual - reference) < 1e-4 * np.linalg.norm(reference)


@given(layer_dims, st.integers(0, 3000), st.sampled_from(["f4", "f8", "i4"]), st.sampled_from("CF"), st.booleans())
def test_predictions_match_the_formulas(dims, row_count, dtype, order, use_kernel):
    rng = np.random.default_rng(row_count)
    X = np.asarray(rng.normal(100, 20, (row_count, dims[0])), dtype, order=order)[::-1]
    theta = formulas.initial_weights(dims, row_count) + np.float32(0.01)
    mean, scale = rng.normal(100, 1, dims[0]), rng.uniform(20, 40, dims[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(predictor, "MAX_KERNEL_PARAMETERS", 10**9 if use_kernel else 0)
        p_hat, all_finite = Predictor(dims, theta, build_scaling(dims[0], mean, scale), "cpu")(X)
    z, _ = formulas.forward(*formulas.split_layers(theta.astype("f8"), dims), ((X - mean) / scale).T)
    assert all_finite
    np.testing.assert_allclose(p_hat, formulas.sigmoid(z[0]), atol=1e-5)


@pytest.mark.parametrize("engine", [KernelEngine, lambda task: KernelEngine(task, 2), FormulaEngine])
@pytest.mark.parametrize("use_encoding", [False, True])
def test_weights_are_independent_of_launch_size_and_restarts(engine, use_encoding):
    task = replace(make_random_task((5, 20, 7, 1), 3, epochs=12, dtype="f4"), patience=4)
    task = add_random_encoding(task, 0) if use_encoding else task
    uninterrupted = Trainer(task, engine=engine(task)).run()
    short_launch_engine = engine(task)
    short_launch_engine.launch_budget = 1
    first = Trainer(task, engine=short_launch_engine)
    assert len(list(first.iter_launches(3))) > 12
    second = Trainer(task, engine=engine(task))
    second.restore_state(first.get_state())
    assert np.array_equal(second.run().get_weights(), uninterrupted.get_weights())
    assert np.array_equal(second.best_epoch, uninterrupted.best_epoch)


def test_early_stopping_restores_the_best_weights():
    task = replace(make_random_task((30, 64, 1), 0, regularized=False, member_count=1, epochs=200), patience=5)
    stopped = Trainer(task, device="cpu").run()
    best_epoch = int(stopped.best_epoch[0])
    assert stopped.epoch == best_epoch + 5 < 200
    assert best_epoch == np.nanargmin(stopped.history[1, 0]) + 1
    assert np.array_equal(
        stopped.get_weights(), Trainer(replace(task, patience=None), device="cpu").run(best_epoch).get_weights()
    )


def test_members_train_independently():
    task = replace(make_random_task((6, 33, 1), 1, member_count=5, epochs=30, dtype="f4"), patience=3)
    ensemble_weights = Trainer(task, device="cpu").run().get_weights()
    for member, weights in zip(task.members, ensemble_weights, strict=True):
        assert np.array_equal(Trainer(replace(task, members=[member]), device="cpu").run().get_weights()[0], weights)


@given(st.integers(1, 5000), st.integers(0, 2**40))
def test_epoch_order_is_a_permutation_computable_in_slices(row_count, seed):
    rows = np.arange(row_count, dtype=np.int32) * 3
    orders = shuffle_seeded(rows, seed, range(3), range(row_count))
    assert (np.sort(orders) == rows).all()
    assert np.array_equal(
        shuffle_seeded(rows, seed, range(2, 3), range(row_count // 2, row_count))[0], orders[2, row_count // 2 :]
    )


@given(st.integers(1, 3000), st.integers(1, 40), st.integers(0, 999))
def test_unseeded_shuffle_matches_numpy_permutation(row_count, epochs, seed):
    np.random.seed(seed)
    order = np.arange(row_count)
    expected = [order := np.random.permutation(order) for _ in range(2 * epochs)], np.random.random()
    np.random.seed(seed)
    order = np.arange(row_count, dtype=np.int32)
    assert np.array_equal([*shuffle_unseeded(order, epochs), *shuffle_unseeded(order, epochs)], expected[0])
    assert np.random.random() == expected[1]


@pytest.mark.parametrize("dims", [(40, 90, 33, 1), (40, 1), (40, 300, 200, 1)])
def test_result_is_independent_of_worker_thread_scheduling(monkeypatch, dims):
    task = add_random_encoding(make_random_task(dims, 2, batch_size=230, dtype="f4"), 2)
    threaded = Trainer(task, engine=KernelEngine(task, 3)).run()
    deferred_tasks = []
    monkeypatch.setattr(work_queue, "submit_to_pool", lambda function, _: deferred_tasks.append(function) or [])
    single_threaded = Trainer(task, engine=KernelEngine(task, 3)).run()
    for function in deferred_tasks:
        function()
    assert deferred_tasks
    assert np.array_equal(single_threaded.get_weights(), threaded.get_weights())
    assert np.array_equal(single_threaded.history, threaded.history)


def test_thread_pool_works_during_interpreter_shutdown():
    program = """
import atexit
from bernoullinet.jit.thread_pool import run_in_parallel
atexit.register(run_in_parallel, print, "abc")
"""
    environment = os.environ | {"BERNOULLINET_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).split() == [b"a", b"b", b"c"]


@pytest.mark.long
def test_encoding_compiles_when_numba_disables_avx():
    program = """
import numpy as np
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.network.predictor import build_scaling, scale_features
zeros, ones = np.zeros(3, "f4"), np.ones(3, "f4")
encoding = PiecewiseLinearEncoding(np.int32([0, 1, 0]), zeros, ones, zeros, ones, zeros)
print(scale_features(np.float32([[0.5, 2]]), build_scaling(2), encoding=encoding)[0].tolist())
"""
    environment = os.environ | {"NUMBA_ENABLE_AVX": "0"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"[[0.5, 1.0, 0.5]]"


def test_shuffle_is_uniform_over_positions():
    orders = shuffle_seeded(np.arange(30, dtype=np.int32), 7, range(30_000), range(30))
    counts = np.array([np.bincount(column, minlength=30) for column in orders.T])
    assert 0.85 < counts.min() / 1000 < counts.max() / 1000 < 1.15
