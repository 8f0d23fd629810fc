"""Device selection, and recovery from GPU errors."""

from contextlib import contextmanager
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.network import costs, devices, engines, probe
from bernoullinet.network.engines import select_engine
from bernoullinet.network.formulas import count_parameters, initial_weights
from bernoullinet.network.predictor import Predictor
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer
from support.cuda import HAS_GPU, cupy, fused, make_random_task, plan, predictor, requires_emulator, runtime, wide
from support.errors import raises_error

SMALL, STUDY, WIDE = (8, 16, 9, 1), (128, 64, 32, 1), (256, 512, 256, 1)


@pytest.fixture
def large_gpu(monkeypatch):
    monkeypatch.setattr(costs, "THREAD_COUNT", 8)
    for module in (runtime, predictor):
        monkeypatch.setattr(module, "get_device", lambda: runtime.CudaDevice(132, 232_448))


@contextmanager
def exhaust_gpu_memory():
    if not HAS_GPU:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cupy.device_state, "free_bytes", 0)
            yield
        return
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=1)
    with cupy.cuda.using_allocator(pool.malloc):
        yield


@pytest.mark.parametrize(
    ("dims", "batch_size", "member_count", "expected_engine"),
    [
        (SMALL, 32, 1, "one block"),
        (STUDY, 32, 1000, "one block"),
        (STUDY, 512, 1000, "one block"),
        ((600, 32, 16, 1), 512, 2, "several blocks"),
        (STUDY, 25_600, 1, "wide"),
        (WIDE, 1024, 1, "wide"),
        ((*[4] * 40, 1), 32, 1, "wide"),
    ],
)
def test_gpu_engine_depends_on_task_shape(dims, batch_size, member_count, expected_engine, large_gpu, monkeypatch):
    monkeypatch.setattr(
        fused, "FusedEngine", lambda task, plan: "several blocks" if plan.block_count > 1 else "one block"
    )
    monkeypatch.setattr(wide, "WideEngine", lambda _: "wide")
    monkeypatch.setattr(engines, "_verified_kernels", set())
    monkeypatch.setattr(engines.probe, "verify_training", lambda *_: None)
    member = MemberConfig(np.zeros(25_600, "f4"), np.arange(25_600, dtype=np.int32), 0.01, 0)
    task = TrainingTask(np.zeros((25_600, dims[0]), "f4"), dims, [member] * member_count, 1, batch_size)
    assert select_engine(task, "cuda") == expected_engine


@requires_emulator
def test_auto_starts_cuda_only_for_work_that_repays_it(large_gpu):
    predict = Predictor(WIDE, initial_weights(WIDE, 0))
    assert [predict.select_device(row_count) for row_count in (1, 10_000, 10**8)] == ["cpu", "cpu", "cuda"]
    assert Trainer(make_random_task(SMALL, 32)).run().device == "cpu"
    assert not cupy.device_state.launch_log


def test_auto_counts_only_the_gpu_setup_that_remains(monkeypatch):
    monkeypatch.setattr(engines, "_verified_kernels", set())
    task, other_task = make_random_task(SMALL, 32), make_random_task(SMALL, 32, "adam")
    before_startup = engines._estimate_gpu_setup(task)
    select_engine(task, "cuda")
    assert engines._estimate_gpu_setup(task) < engines._estimate_gpu_setup(other_task) < before_startup


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=4),
    st.integers(1, 5000),
    st.booleans(),
    st.sampled_from([49_152, 65_536, 101_376, 232_448]),
)
def test_plan_fits_shared_memory_and_packs_every_weight(widths, batch_size, adam, shared_bytes):
    dims = (widths[0], *(1 + width // 20 for width in widths[1:]), 1)
    if training_plan := plan.plan_training(dims, np.dtype("f4"), batch_size, adam, shared_bytes):
        theta = np.arange(1, count_parameters(dims) + 1.0)[None]
        assert training_plan.shared_bytes <= shared_bytes
        assert np.array_equal(training_plan.packer.unpack(training_plan.packer.pack(theta)), theta)
        assert np.count_nonzero(training_plan.packer.pack(theta)) == theta.size
    else:
        assert 4 * 4 * (dims[0] + 2 * sum(dims[1:])) > 0.9 * shared_bytes or dims[0] > 2048


def test_out_of_memory_fails_only_the_current_call():
    task, predict = make_random_task(SMALL, 32), Predictor(WIDE, initial_weights(WIDE, 0), device="cuda")
    X = np.ones((3, 256))
    weights, p_hat = Trainer(task, device="cuda").run().get_weights(), predict(X)[0]
    for call in (lambda: Trainer(task, device="cuda").run(), lambda: predict(X)):
        with exhaust_gpu_memory(), raises_error("out_of_memory"):
            call()
    devices.release_gpu_memory()
    assert np.array_equal(Trainer(task, device="cuda").run().get_weights(), weights)
    assert np.array_equal(predict(X)[0], p_hat)


def test_out_of_memory_fails_warm_up_only_with_device_cuda(caplog):
    auto_predictor, cuda_predictor = (
        Predictor(WIDE, initial_weights(WIDE, 0), device=device) for device in ("auto", "cuda")
    )
    with exhaust_gpu_memory():
        auto_predictor.warm_up()
        with raises_error("out_of_memory"):
            cuda_predictor.warm_up()
    assert auto_predictor.select_device(10**9) == "cpu"
    assert "out of memory" in caplog.text


def test_stream_is_reusable_after_error_during_graph_capture():
    def raise_error():
        raise RuntimeError("cudaErrorLaunchFailure")

    with raises_error("device_error", "cudaErrorLaunchFailure"), runtime.acquire_stream() as first:
        first.capture_graph(raise_error)
    with runtime.acquire_stream() as second:
        assert second is first
        assert runtime.upload([1, 2]).get().tolist() == [1, 2]


@requires_emulator
def test_asynchronous_error_is_raised_on_synchronization():
    def raise_error():
        raise RuntimeError("cudaErrorIllegalAddress")

    with raises_error("device_error", "cudaErrorIllegalAddress"), runtime.acquire_stream() as context:
        context.stream.submit(raise_error)


@pytest.fixture
def gpu_preferred(monkeypatch):
    """Make device=auto select the GPU for every workload."""
    monkeypatch.setattr(costs, "estimate_cpu_training", lambda _: 1e9)
    monkeypatch.setattr(engines, "MIN_GPU_SPEEDUP", 0)
    gpu_then_cpu = cycle([probe.LinearCost(0, 1), probe.LinearCost(0, 2)])
    monkeypatch.setattr(probe, "measure_cost", lambda *_: next(gpu_then_cpu))


def test_auto_trains_on_cpu_when_gpu_is_out_of_memory(gpu_preferred, caplog):
    task = make_random_task(SMALL, 32)
    assert Trainer(task).run().device == "cuda"
    with exhaust_gpu_memory():
        trainer = Trainer(task).run()
    assert (trainer.device, "out of memory" in caplog.text) == ("cpu", True)
    assert np.array_equal(trainer.get_weights(), Trainer(task, device="cpu").run().get_weights())


def test_auto_trains_on_cpu_when_gpu_is_unavailable(gpu_preferred, monkeypatch):
    def raise_unavailable(**_):
        raise RuntimeError("cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr(runtime, "_idle_contexts", [])
    monkeypatch.setattr(cupy.cuda, "Stream", raise_unavailable)
    assert Trainer(make_random_task(SMALL, 32)).run().device == "cpu"
    with raises_error("device_error", "cudaErrorDevicesUnavailable"):
        Trainer(make_random_task(SMALL, 32), device="cuda")


@requires_emulator
@pytest.mark.parametrize("resumed", [False, True])
def test_auto_falls_back_to_cpu_when_gpu_fails_during_training(gpu_preferred, monkeypatch, resumed):
    task = make_random_task(SMALL, 32, "adam", epochs=4)
    trainer = Trainer(task)
    if resumed:
        trainer.restore_state(Trainer(task, device="cpu").run(1).get_state())
    assert trainer.run(2).device == "cuda"
    monkeypatch.setattr(cupy.device_state, "fatal_error", "cudaErrorIllegalAddress")
    assert np.array_equal(trainer.run().get_weights(), Trainer(task, device="cpu").run().get_weights())
    assert "IllegalAddress" in devices.get_fatal_gpu_error()
    assert devices.resolve_device("auto") == "cpu"


@requires_emulator
def test_stream_is_not_released_during_fatal_error_check(monkeypatch):
    context = runtime.acquire_stream()
    idle_flags = []
    monkeypatch.setattr(context.stream, "synchronize", lambda: idle_flags.append(context in runtime._idle_contexts))
    with raises_error("device_error"), context:
        raise RuntimeError("cudaErrorLaunchOutOfResources")
    assert idle_flags == [False, False] and context in runtime._idle_contexts


def test_auto_predicts_on_cpu_after_launch_failure_and_retries_gpu_later(gpu_preferred):
    theta, X = initial_weights(WIDE, 0), np.ones((3, 256))
    predict = Predictor(WIDE, theta)
    predict.warm_up()
    assert predict.select_device(3) == "cuda"
    with exhaust_gpu_memory():
        assert np.array_equal(predict(X)[0], Predictor(WIDE, theta, device="cpu")(X)[0])
    assert (predict.select_device(3), devices.get_fatal_gpu_error()) == ("cpu", None)
    predict._gpu_retry_time = 0
    assert predict.select_device(3) == "cuda"
