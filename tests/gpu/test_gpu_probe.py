"""The self-check of each kernel at its first use, and the timings behind device=auto."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bernoullinet.network import costs, devices, engines, probe
from bernoullinet.network.formulas import initial_weights
from bernoullinet.network.predictor import Predictor
from bernoullinet.network.trainer import Trainer
from support.cuda import cupy, make_random_task, requires_emulator, runtime
from support.errors import raises_error

SMALL, DEEP, WIDE = (8, 16, 9, 1), (*[4] * 20, 1), (256, 512, 256, 1)
RELU, SIGMOID = "return z < 0 ? real(0) : z;", "/ (1 + e);"


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Forget the verified kernels and any failure, and let `auto` consider the GPU for every task."""
    monkeypatch.setattr(engines, "_verified_kernels", set())
    monkeypatch.setattr(devices, "_fatal_error", None)
    monkeypatch.setattr(engines, "_estimate_gpu_setup", lambda _: 0)
    monkeypatch.setattr(costs, "GPU_STARTUP_SECONDS", 0)


@pytest.fixture
def inject_fault(monkeypatch):
    """Return a function that replaces `old` with `new` in the source of every kernel compiled afterwards."""

    def replace_source(old, new):
        create_kernel = cupy.RawKernel
        monkeypatch.setattr(cupy, "RawKernel", lambda code, *args: create_kernel(code.replace(old, new), *args))
        runtime._compile_step_kernel.cache_clear()

    yield replace_source
    runtime._compile_step_kernel.cache_clear()


def use_simulated_clock(monkeypatch, gpu_seconds):
    """Make a timed call take `gpu_seconds` if it launched a kernel, and otherwise 1 second."""
    now = launch_count = 0

    def read_clock():
        nonlocal now, launch_count
        now += gpu_seconds if len(cupy.device_state.launch_log) > launch_count else 1
        launch_count = len(cupy.device_state.launch_log)
        return now

    monkeypatch.setattr(probe, "perf_counter", read_clock)


@pytest.mark.parametrize(
    ("dims", "old", "new", "quantity"),
    [
        (SMALL, RELU, "return z;", "training loss"),
        (SMALL, "return h > 0 ? delta : real(0);", "return delta;", "layer 0"),
        (DEEP, "average[offset] +=", "average[offset] -=", "average"),
    ],
)
def test_wrong_training_kernel_fails_cuda_with_the_cause(inject_fault, dims, old, new, quantity):
    inject_fault(old, new)
    with raises_error("device_error", "self-check", quantity):
        Trainer(make_random_task(dims, 32), device="cuda")
    with raises_error("device_error", "self-check"):
        devices.resolve_device("cuda")


def test_wrong_training_kernel_keeps_auto_on_the_cpu(inject_fault, caplog):
    inject_fault(RELU, "return z;")
    task = make_random_task(SMALL, 32)
    trainer = Trainer(task).run()
    assert (trainer.device, devices.resolve_device("auto"), "self-check" in caplog.text) == ("cpu", "cpu", True)
    assert np.array_equal(trainer.get_weights(), Trainer(task, device="cpu").run().get_weights())


@pytest.mark.parametrize("dims", [SMALL, WIDE])
def test_wrong_prediction_kernel_never_answers(inject_fault, caplog, dims):
    inject_fault(SIGMOID, "/ (2 + e);")
    theta, X = initial_weights(dims, 0), np.ones((3, dims[0]))
    auto_predictor, cuda_predictor = (Predictor(dims, theta, device=device) for device in ("auto", "cuda"))
    auto_predictor.warm_up()
    assert (auto_predictor.resident_device, auto_predictor.select_device(10**9)) == ("cpu", "cpu")
    assert "self-check: the probability" in caplog.text
    assert np.array_equal(auto_predictor(X)[0], Predictor(dims, theta, device="cpu")(X)[0])
    with raises_error("device_error", "self-check"):
        cuda_predictor(X)


@given(
    st.lists(st.integers(1, 200), min_size=1, max_size=6),
    st.integers(1, 65),
    st.sampled_from(["sgd", "adam"]),
)
def test_rounding_differences_pass_the_self_check(widths, batch_size, optimizer):
    """The CPU kernel sums in another order than the formulas, as a GPU does."""
    probe.verify_training(engines.KernelEngine, make_random_task((*widths, 1), batch_size, optimizer))
    assert devices.get_fatal_gpu_error() is None


def test_each_training_kernel_is_verified_once(monkeypatch):
    verified_optimizers, verify_training = [], probe.verify_training

    def record_verification(create_engine, task):
        verified_optimizers.append(task.optimizer)
        verify_training(create_engine, task)

    monkeypatch.setattr(probe, "verify_training", record_verification)
    task = make_random_task(SMALL, 32)
    for optimizer in ("sgd", "adam", "sgd", "adam"):
        assert Trainer(replace(task, optimizer=optimizer), device="cuda").device == "cuda"
    assert verified_optimizers == ["sgd", "adam"]


@requires_emulator
@pytest.mark.parametrize(("gpu_seconds", "expected_device"), [(0.1, "cuda"), (10, "cpu")])
def test_auto_chooses_the_device_that_was_timed_faster(monkeypatch, gpu_seconds, expected_device):
    use_simulated_clock(monkeypatch, gpu_seconds)
    monkeypatch.setattr(probe, "TIMED_WORK", 1e5)
    predictor = Predictor(SMALL, initial_weights(SMALL, 0))
    assert predictor.resident_device == "cpu"
    predictor.warm_up()
    assert (predictor.resident_device, predictor.select_device(1000)) == ("cuda", expected_device)
    assert Trainer(make_random_task(SMALL, 32)).device == expected_device


def test_cost_model_recovers_fixed_and_unit_seconds(monkeypatch):
    durations = []
    monkeypatch.setattr(probe, "perf_counter", lambda: sum(durations))
    assert probe.measure_cost(lambda count: durations.append(5 + 2 * count), 11) == (5, 2)


@pytest.mark.parametrize(("device", "expected_batch_size"), [("cpu", 64), ("cuda", 1024)])
def test_gpu_is_timed_on_a_whole_batch(monkeypatch, device, expected_batch_size):
    """A GPU takes as long for 64 rows as for 1,024, so extrapolating from 64 would overestimate it 16 times."""
    batch_sizes = []

    def create_engine(task):
        batch_sizes.append(task.batch_size)
        return engines.KernelEngine(task)

    monkeypatch.setattr(probe, "TIMED_WORK", 1e3)
    probe.measure_training_cost(create_engine, make_random_task(SMALL, 1024, row_count=4000), device)
    assert batch_sizes == [expected_batch_size]
