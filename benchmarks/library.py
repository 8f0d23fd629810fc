"""The library against onnxruntime, and BernoulliClassifier against scikit-learn's MLPClassifier."""

import warnings
from functools import partial

import numpy as np
import onnxruntime
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier

from bernoullinet import BernoulliClassifier, BernoulliNet, Model, to_onnx
from bernoullinet.jit.thread_pool import THREAD_COUNT
from common import format_ratio, print_table, time_contenders

NETWORKS = ((8, 16, 9), (128, 64, 32), (57, 200, 70))
CALLS = {1: 3000, 1024: 100, 1_000_000: 1}
FITS = ((500, 8, (16, 9), 32, 100), (25_600, 128, (64, 32), 32, 3), (50_000, 20, (100,), 200, 5))


def repeat_call(call, times):
    for _ in range(times):
        call()


def create_session(model, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(to_onnx(model, "float32"), options, providers=["CPUExecutionProvider"])


def benchmark_prediction():
    """onnxruntime runs our own export, with one thread and with every core; the faster one counts."""
    rng = np.random.default_rng(0)
    for features, *hidden in NETWORKS:
        net = BernoulliNet(features, hidden, seed=0)
        model = Model.from_weights(net.W, net.b, mean=rng.random(features), scale=1 + rng.random(features))
        sessions = {threads: create_session(model, threads) for threads in {1, THREAD_COUNT}}
        cells = []
        for rows, calls in CALLS.items():
            X = rng.random((rows, features), np.float32)
            runs = {"ours": partial(model.predict_probability, X)}
            runs |= {
                threads: partial(peer.run, ["probabilities"], {"features": X}) for threads, peer in sessions.items()
            }
            assert rows > 1024 or np.abs(runs["ours"]() - runs[1]()[0]).max() < 1e-5
            repeated = {name: partial(repeat_call, run, calls) for name, run in runs.items()}
            seconds = time_contenders(repeated, rounds=3, pause=0.05, warm_up=False)  # the median omits a cold run
            ours, peer = seconds.pop("ours") / calls, min(seconds.values()) / calls
            cells.append(f"{format_ratio(peer / ours)} ({ours * 1e6:,.0f} µs)")
        yield "-".join(map(str, model.dims)), *cells


def benchmark_fit():
    """Adam in float32, with equal layers, batches, rate and epochs. The AUC is on rows that neither saw."""
    rng = np.random.default_rng(0)
    for rows, features, hidden, batch, epochs in FITS:
        X, X_new = rng.standard_normal((2, rows, features), np.float32)
        y, y_new = (part[:, 0] * part[:, 1] + part[:, 2] > 0 for part in (X, X_new))
        shared = {"batch_size": batch, "random_state": 0}
        ours = BernoulliClassifier(hidden, lr=0.002, epochs=epochs, early_stopping=False, device="cpu", **shared)
        peer = MLPClassifier(hidden, learning_rate_init=0.002, max_iter=epochs, n_iter_no_change=epochs, **shared)
        seconds = time_contenders(
            {"ours": partial(ours.fit, X, y), "peer": partial(peer.fit, X, y)}, rounds=3, pause=0.1, warm_up=False
        )
        aucs = (f"{roc_auc_score(y_new, estimator.predict_proba(X_new)[:, 1]):.3f}" for estimator in (ours, peer))
        work = f"{'-'.join(map(str, ours.model_.dims))}, {rows:,} rows"
        yield work, format_ratio(seconds["peer"] / seconds["ours"]), " and ".join(aucs)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_table(["over onnxruntime", "1 row", "1,024 rows", "a million rows"], list(benchmark_prediction()))
    print_table(["fit", "over MLPClassifier", "held-out AUC, ours and theirs"], list(benchmark_fit()))
