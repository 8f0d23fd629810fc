"""Training on the CPU through `BernoulliNet.train`, beside JAX. Compilation is excluded.

python benchmarks/training.py [--isa host|avx2|both] [--all]     # --all adds PyTorch and scikit-learn
"""

import argparse
import sys
import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bernoullinet import BernoulliNet
from common import format_ratio, print_table, time_contenders
from instruction_sets import run_per_instruction_set


class Workload(NamedTuple):
    dims: tuple
    row_count: int
    batch_size: int
    epochs: int
    optimizer: str = "sgd"

    @property
    def lr(self):
        return 0.001 if self.optimizer == "adam" else 0.01

    @property
    def steps(self):
        return self.row_count // self.batch_size * self.epochs

    def make_data(self, by_feature=False):
        """X [N x input_dim], which has one example after another in memory, or else one feature; and y [N]."""
        X = np.random.default_rng(0).random((self.row_count, self.dims[0]), np.float32)
        return np.asfortranarray(X) if by_feature else X, (X[:, 0] + X[:, 2] > 1).astype(np.float32)

    def __str__(self):
        return f"{'-'.join(map(str, self.dims))}, batch {self.batch_size:,}" + ", Adam" * (self.optimizer == "adam")


WORKLOADS = {
    "article": Workload((8, 16, 9, 1), 512, 32, 100),
    "study": Workload((128, 64, 32, 1), 25_600, 32, 3),
    "wide": Workload((256, 512, 256, 1), 102_400, 1024, 1),
}
SHAPES = [
    Workload((3, 7, 1), 2000, 1, 1),
    Workload((2000, 1), 6400, 64, 2),
    Workload((41, 33, 21, 17, 9, 5, 1), 7000, 7, 1, optimizer="adam"),
    Workload((77, 101, 50, 1), 81_920, 4096, 1),
    Workload((700, 1001, 333, 1), 3200, 32, 1),
    Workload((700, 1001, 333, 1), 10_240, 512, 1, optimizer="adam"),
]


def build_our_run(workload, by_feature=False):
    (X, y), (width, *hidden, _) = workload.make_data(by_feature), workload.dims
    net = BernoulliNet(
        width, hidden, workload.lr, workload.epochs, workload.batch_size, optimizer=workload.optimizer, device="cpu"
    )
    return lambda: net.train(X.T, y[None], verbose=False)


def build_jax_fit(workload):
    """(parameters, X, y, batches of row numbers) -> parameters, as one `lax.scan`; and parameters to start from."""
    import jax
    import jax.numpy as jnp

    def compute_loss(parameters, H, y):
        *hidden, (w, b) = parameters
        for W, bias in hidden:
            H = jax.nn.relu(H @ W + bias)
        z = (H @ w + b)[:, 0]
        return jnp.mean(jax.nn.softplus(z) - y * z)

    def fit(parameters, X, y, batches):
        def step(state, rows):
            p, m, v, t = state
            g = jax.grad(compute_loss)(p, X[rows], y[rows])
            if workload.optimizer == "adam":
                m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
                v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
                g = jax.tree.map(lambda m, v: m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v)
            return (jax.tree.map(lambda p, g: p - workload.lr * g, p, g), m, v, t + 1), None

        zeros = jax.tree.map(jnp.zeros_like, parameters) if workload.optimizer == "adam" else None
        return jax.lax.scan(step, (parameters, zeros, zeros, 1.0), batches)[0][0]

    rng = np.random.default_rng(0)
    start = [
        (rng.normal(0, (2 / a) ** 0.5, (a, b)).astype("f4"), np.zeros(b, "f4")) for a, b in pairwise(workload.dims)
    ]
    return fit, jax.device_put(start)


def make_batches(workload):
    return (
        np.stack([np.random.permutation(workload.row_count) for _ in range(workload.epochs)])
        .astype("i4")
        .reshape(-1, workload.batch_size)
    )


def build_jax_run(workload, by_feature=False):
    """JAX's arrays have one order in memory, so for the other it takes X.T and turns it back."""
    import jax

    (fit, start), (X, y) = build_jax_fit(workload), workload.make_data()
    X, y = jax.device_put((X.T.copy() if by_feature else X, y))
    fit, transpose = jax.jit(fit), jax.jit(lambda X: X.T)
    return lambda: jax.block_until_ready(fit(start, transpose(X) if by_feature else X, y, make_batches(workload)))


def build_torch_run(workload, device="cpu"):
    import torch

    layers = [part for a, b in pairwise(workload.dims) for part in (torch.nn.Linear(a, b), torch.nn.ReLU())]
    net = torch.nn.Sequential(*layers[:-1]).to(device)
    optimizer = (torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD)(
        net.parameters(), workload.lr, fused=True
    )
    X, y = (torch.tensor(part, device=device) for part in workload.make_data())

    def run():
        for rows in torch.tensor(make_batches(workload), device=device):
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(net(X[rows])[:, 0], y[rows]).backward()
            optimizer.step()
        return layers[0].bias[0].item()

    return run


def build_sklearn_run(workload):
    from sklearn.neural_network import MLPClassifier

    X, y = workload.make_data()
    settings = {"batch_size": workload.batch_size, "learning_rate_init": workload.lr, "max_iter": workload.epochs}
    net = MLPClassifier(
        workload.dims[1:-1], solver=workload.optimizer, momentum=0, alpha=0, n_iter_no_change=10**6, **settings
    )
    return lambda: net.fit(X, y)


def run_benchmark(instruction_set):
    warnings.simplefilter("ignore")
    peers = {"JAX": build_jax_run} | (
        {"PyTorch": build_torch_run, "scikit-learn": build_sklearn_run} if "--all" in sys.argv else {}
    )
    rows = []
    short_wide = WORKLOADS["wide"]._replace(row_count=25_600)  # the full row count suits a GPU
    for workload in (WORKLOADS["article"], WORKLOADS["study"], short_wide, *SHAPES):
        runs = [
            build_our_run(workload, by_feature=True),
            build_jax_run(workload, by_feature=True),
            build_our_run(workload),
        ]
        runs += [peer(workload) for peer in peers.values()]
        times = time_contenders(dict(enumerate(runs)), rounds=5, pause=0.03, min_seconds=0.05).values()
        our_transposed, jax_transposed, our_time, *peer_times = (seconds / workload.steps * 1e6 for seconds in times)
        steps = (f"{step:,.{2 if step < 1 else 1 if step < 100 else 0}f}" for step in (our_time, *peer_times))
        rows.append(
            [workload, *steps, format_ratio(min(peer_times) / our_time), format_ratio(jax_transposed / our_transposed)]
        )
    print_table([f"microseconds a step, {instruction_set}", "ours", *peers, "ratio", "by feature"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--all", action="store_true", help="add PyTorch, which must be installed, and scikit-learn")
    run_per_instruction_set(run_benchmark, parser)
