"""100 of the article's networks trained at once on the CPU, beside JAX's `vmap`. Compilation is excluded.

python benchmarks/ensemble.py [--isa host|avx2|both]

Each network has its own labels and weights. JAX is timed in its two modes: with one order of the rows for all
networks, which is the faster, and with an order for each, as BernoulliNet has.
"""

import numpy as np

from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer
from common import format_ratio, print_table, time_contenders
from instruction_sets import run_per_instruction_set
from training import WORKLOADS, build_jax_fit, make_batches

NETWORK_COUNT = 100


def make_labels(workload, count):
    """The workload's labels for each network, with a different tenth of them flipped."""
    flipped = np.random.default_rng(0).random((count, workload.row_count)) < 0.1
    return np.abs(workload.make_data()[1] - flipped)


def build_task(workload, count):
    rows = np.arange(workload.row_count, dtype=np.int32)
    members = [MemberConfig(y, rows, workload.lr, seed) for seed, y in enumerate(make_labels(workload, count))]
    return TrainingTask(
        workload.make_data()[0], workload.dims, members, workload.epochs, workload.batch_size, workload.optimizer
    )


def build_our_run(workload, count, device="cpu"):
    """From host arrays to trained weights, with their initialisation."""
    task = build_task(workload, count)
    return lambda: Trainer(task, device=device).run().get_weights()


def build_jax_run(workload, count, own_orders=False, precision="float32"):
    """The data, the first weights and the orders are on the device before the clock starts."""
    import jax

    fit, start = build_jax_fit(workload)
    start = jax.tree.map(lambda part: jax.numpy.stack([part] * count), start)
    batches = np.stack([make_batches(workload) for _ in range(count)]) if own_orders else make_batches(workload)
    arguments = jax.device_put((start, workload.make_data()[0], make_labels(workload, count), batches))
    with jax.default_matmul_precision(precision):
        fit_all = jax.jit(jax.vmap(fit, (0, None, 0, 0 if own_orders else None))).lower(*arguments).compile()
    return lambda: jax.block_until_ready(fit_all(*arguments))


def run_benchmark(instruction_set):
    workload = WORKLOADS["article"]
    runs = {"ours": build_our_run(workload, NETWORK_COUNT), "JAX, one order": build_jax_run(workload, NETWORK_COUNT)}
    runs["JAX, an order each"] = build_jax_run(workload, NETWORK_COUNT, own_orders=True)
    our_seconds, *peers = times = time_contenders(runs, rounds=3, pause=0.05).values()
    row = [
        f"{NETWORK_COUNT} of the first network at once",
        *(f"{t * 1e3:,.0f}" for t in times),
        format_ratio(min(peers) / our_seconds),
    ]
    print_table([f"milliseconds, {instruction_set}", *runs, "ratio"], [row])


if __name__ == "__main__":
    run_per_instruction_set(run_benchmark)
