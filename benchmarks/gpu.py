"""Training, ensembles and prediction on a GPU, beside JAX, PyTorch, plain CuPy and CatBoost.

python benchmarks/gpu.py [12|13]     # the CUDA version; needs the matching extra

Each peer runs in an environment of its own, since their CUDA libraries' pins conflict. Compilation and graph capture
are excluded for everyone. In training, the data and first weights are on the device before the clock starts, and
BernoulliNet's time with its whole set-up has a column of its own. Prediction goes from host memory to host memory.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

import numpy as np

import bernoullinet
import ensemble
from bernoullinet.network import formulas
from bernoullinet.network.devices import resolve_device
from bernoullinet.network.predictor import Predictor
from bernoullinet.network.trainer import Trainer
from common import ROOT, create_peer_environment, format_ratio, print_table, time_contenders
from training import WORKLOADS, build_jax_fit, build_torch_run, make_batches

STEP, ENSEMBLE, PREDICTION, DEFAULT = UNITS = (
    "microseconds a step",
    "milliseconds for 1,000 networks",
    "microseconds a prediction",
    "seconds of default training",
)
MILLION = "1,000,000 rows of 40"
TARGETS = {
    STEP: {"article": 5, "study": 3, "wide": 1.3},
    ENSEMBLE: {"article": 4, "study": 2},
    PREDICTION: {"1": 3, "1024": 2, "1000000": 2},
    DEFAULT: {MILLION: 1},
}
TORCH = {"12": "torch==2.10.*", "13": "torch>=2.11"}  # the last release built for CUDA 12, and the first for 13
NETWORK_COUNT, ROUNDS = 1000, 5
DEVICES = ("cpu", "cuda", "auto")
# By workload and network count. Each training takes about a second on the faster device.
DEVICE_EPOCHS = {
    ("article", 1): 20_000,
    ("study", 1): 100,
    ("wide", 1): 60,
    ("article", NETWORK_COUNT): 2000,
    ("study", NETWORK_COUNT): 9,
}
STUDY = WORKLOADS["study"].dims


def time_call(run, rounds=ROUNDS):
    return time_contenders({"run": run}, rounds)["run"]


def count_rounds(rows):
    return ROUNDS if len(rows) > 10_000 else 301


def time_training(workload, count):
    """Median seconds of training alone, and with its set-up. A first, equal run captures the graphs."""
    task, durations = replace(ensemble.build_task(workload, count), epochs=2 * workload.epochs), []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        trainer = Trainer(task, device="cuda").run(workload.epochs)
        captured = time.perf_counter()
        trainer.run()
        durations.append((time.perf_counter() - captured, captured - start))
        assert not trainer.get_diverged_mask().any()
    return [median(column) for column in zip(*durations[1:], strict=True)]


def build_jax_run(workload, precision):
    import jax

    fit, start = build_jax_fit(workload)
    arguments = jax.device_put((start, *workload.make_data(), make_batches(workload)))
    with jax.default_matmul_precision(precision):
        fit = jax.jit(fit).lower(*arguments).compile()
    return lambda: jax.block_until_ready(fit(*arguments))


def build_torch_network(dims):
    import torch

    layers = [part for a, b in pairwise(dims) for part in (torch.nn.Linear(a, b), torch.nn.ReLU())]
    return torch.nn.Sequential(*layers[:-1]).cuda()


def build_torch_graph_run(workload):
    """An epoch as one CUDA graph."""
    import torch

    net = build_torch_network(workload.dims)
    optimizer = torch.optim.SGD(net.parameters(), workload.lr, fused=True)
    X, y = (torch.tensor(part, device="cuda") for part in workload.make_data())
    orders = torch.tensor(make_batches(workload), device="cuda").reshape(workload.epochs, -1, workload.batch_size)
    order = orders[0].clone()

    def run_epoch():
        for rows in order:
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(net(X[rows])[:, 0], y[rows]).backward()
            optimizer.step()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_epoch()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        run_epoch()

    def run():
        for rows in orders:
            order.copy_(rows)
            graph.replay()
        torch.cuda.synchronize()

    return run


def build_cupy_run(workload):
    """The formulas with CuPy in NumPy's place."""
    import cupy

    X, y, batches, theta = map(
        cupy.asarray, (*workload.make_data(), make_batches(workload), formulas.initial_weights(workload.dims, 0))
    )
    gradient = cupy.empty_like(theta)
    (W, b), (dW, db) = formulas.split_layers(theta, workload.dims), formulas.split_layers(gradient, workload.dims)

    def run():
        for rows in batches:
            z, H_cache = formulas.forward(W, b, X[rows].T)
            formulas.backward(W, (formulas.sigmoid(z) - y[rows]) / len(rows), H_cache, dW, db)
            formulas.sgd_step(theta, gradient, workload.lr)
        return float(theta[0])

    return run


def measure_steps(name, make):
    for case in TARGETS[STEP]:
        yield STEP, case, name, time_call(make(WORKLOADS[case])) * 1e6 / WORKLOADS[case].steps


def measure_predictions(name, predict):
    for case in TARGETS[PREDICTION]:
        X = np.random.default_rng(0).random((int(case), STUDY[0]), np.float32)
        yield PREDICTION, case, name, time_call(lambda X=X: predict(X), count_rounds(X)) * 1e6


def make_million_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 40)).astype(np.float32)
    return X, (X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + rng.logistic(size=len(X)) > 0).astype(int)


def measure_default_training(name, fit):
    X, y = make_million_rows()
    yield DEFAULT, MILLION, name, time_call(lambda: fit(X, y), rounds=1)


def measure_devices():
    """Yield each workload's name and its seconds on each of DEVICES, with the set-up that `auto` adds."""

    def time_devices(run, rounds):
        seconds = time_contenders({device: partial(run, device) for device in DEVICES}, rounds)
        return list(seconds.values())

    X, y = make_million_rows()
    yield f"default training, {MILLION}", time_devices(lambda device: bernoullinet.train(X, y, device=device), 1)
    for (case, count), epochs in DEVICE_EPOCHS.items():
        task = replace(ensemble.build_task(WORKLOADS[case], count), epochs=epochs)
        name = f"training {count:,} x {WORKLOADS[case]}, {epochs:,} epochs"
        yield name, time_devices(lambda device, task=task: Trainer(task, device=device).run().get_weights(), 1)
    predictors = {device: Predictor(STUDY, formulas.initial_weights(STUDY, 0), device=device) for device in DEVICES}
    predictors["auto"].warm_up()
    for row_count in map(int, TARGETS[PREDICTION]):
        rows = np.random.default_rng(0).random((row_count, STUDY[0]), np.float32)
        seconds = [time_call(partial(predictors[device], rows), count_rounds(rows)) for device in DEVICES]
        yield f"predicting {row_count:,} rows", seconds


def measure_ours():
    for unit, count in ((STEP, 1), (ENSEMBLE, NETWORK_COUNT)):
        for case in TARGETS[unit]:
            scale = 1e6 / WORKLOADS[case].steps if unit == STEP else 1e3
            for name, duration in zip(
                ("BernoulliNet", "with set-up"), time_training(WORKLOADS[case], count), strict=True
            ):
                yield unit, case, name, duration * scale
    yield from measure_predictions("BernoulliNet", Predictor(STUDY, formulas.initial_weights(STUDY, 0), device="cuda"))
    yield from measure_default_training("BernoulliNet", lambda X, y: bernoullinet.train(X, y, device="cuda"))


def measure_cupy():
    import cupy

    layers = formulas.split_layers(cupy.asarray(formulas.initial_weights(STUDY, 0)), STUDY)
    yield from measure_steps("CuPy", build_cupy_run)
    yield from measure_predictions(
        "CuPy", lambda X: formulas.sigmoid(formulas.forward(*layers, cupy.asarray(X).T)[0]).get()
    )


def measure_jax():
    import jax

    assert jax.devices("gpu")
    for name, precision in {"JAX": "float32", "JAX, TF32": "tensorfloat32"}.items():
        yield from measure_steps(name, lambda workload, precision=precision: build_jax_run(workload, precision))
        for case in TARGETS[ENSEMBLE]:
            yield (
                ENSEMBLE,
                case,
                name,
                time_call(ensemble.build_jax_run(WORKLOADS[case], NETWORK_COUNT, precision=precision)) * 1e3,
            )


def measure_torch():
    import torch

    net = build_torch_network(STUDY)
    yield from measure_steps("PyTorch", lambda workload: build_torch_run(workload, "cuda"))
    yield from measure_steps("PyTorch, graph", build_torch_graph_run)
    with torch.inference_mode():
        yield from measure_predictions("PyTorch", lambda X: net(torch.from_numpy(X).cuda()).sigmoid().cpu())


def measure_catboost():
    from catboost import CatBoostClassifier

    quiet = {"task_type": "GPU", "verbose": False, "allow_writing_files": False}
    yield from measure_default_training("CatBoost", lambda X, y: CatBoostClassifier(**quiet).fit(X, y))


def run_contender(python, contender):
    """A contender's figures, from a process that has the GPU to itself."""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    output = subprocess.check_output([python, __file__, "--measure", contender], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def main(cuda="13"):
    resolve_device("cuda")
    results = run_contender(sys.executable, "ours") + run_contender(sys.executable, "cupy")
    for peer, requirement in {"jax": f"jax[cuda{cuda}]", "torch": TORCH[cuda], "catboost": "catboost"}.items():
        results += run_contender(
            create_peer_environment(f"gpu-{peer}-{cuda}", "--editable", ROOT, requirement) / "python", peer
        )
    for unit in UNITS:
        rows = []
        for case, target in TARGETS[unit].items():
            times = {name: value for *key, name, value in results if key == [unit, case]}
            fastest = min(value for name, value in times.items() if name not in ("BernoulliNet", "with set-up"))
            ratio = f"{format_ratio(fastest / times['BernoulliNet'])} (target {target:g}x)"
            rows.append([case, *(f"{value:,.1f}" for value in times.values()), ratio])
        print_table([unit, *times, "over the fastest peer"], rows)
    rows = [
        [name, *(f"{value * 1e3:,.3f}" for value in seconds), f"{seconds[2] / min(seconds[:2]):.2f} (target 1.2)"]
        for name, seconds in run_contender(sys.executable, "devices")
    ]
    print_table(["milliseconds", *DEVICES, "auto over the faster"], rows)


CONTENDERS = {
    "ours": measure_ours,
    "devices": measure_devices,
    "cupy": measure_cupy,
    "jax": measure_jax,
    "torch": measure_torch,
    "catboost": measure_catboost,
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(list(CONTENDERS[sys.argv[2]]())))
    else:
        main(*sys.argv[1:])
