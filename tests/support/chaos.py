"""Chaos tests: run jobs and predictions while processes are killed and versions swapped, and count the failures.

The tests run short versions; benchmarks/chaos.py runs the full ones.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil

from bernoullinet.store.model_store import JOBS_DIRECTORY, Store
from support.jobs import (
    QUICK_REQUEST,
    SLOW_REQUEST,
    Breakpoints,
    Worker,
    find_log_entries,
    load_job_weights,
    open_server_store,
    train_reference_model,
)
from support.server import Server, wait_until

MODELS = ("a", "b", "c")
PAUSED_MODEL = "paused"
REQUESTS = [QUICK_REQUEST | {"seed": seed} for seed in range(3)] + [SLOW_REQUEST]
JOB_FAILURE_KEYS = (
    "not succeeded",
    "shared a version",
    "versions without a job",
    "wrong weights",
    "data files left",
    "files shared",
)


def make_replicas(directory, **settings):
    """Return two servers without workers, each with its own working and temporary directory."""
    servers = []
    for name in ("first", "second"):
        replica_directory = directory.with_name(name)
        replica_directory.mkdir()
        servers.append(Server(replica_directory / "models", train=False, **settings))
        servers[-1].environment["TMPDIR"] = str(replica_directory)
    return servers


class ChaosRunner:
    """Kills processes during jobs. With `database`, two replicas and two workers share only it; else one server."""

    def __init__(self, directory, database=None, seed=0):
        self.directory, self.database, self.random = directory, database, random.Random(seed)
        settings = {"worker_timeout": 5, "checkpoint_seconds": 0.1, "max_waiting_jobs": 1000}
        if database:
            self.servers = make_replicas(directory, models=database.get_url(f"chaos{seed}"), **settings)
        else:
            self.servers = [Server(directory, **settings)]
        self.breakpoints = Breakpoints(*self.servers)
        self.workers = [Worker(self.servers[0], name, directory.parent) for name in ("one", "two") if database]
        self.jobs, self.counts = {}, Counter()

    def run(self, job_count, kill_count):
        """Submit jobs in batches between the kills, so that every kill interrupts work. Return the counts."""
        with ExitStack() as stack, ThreadPoolExecutor(1) as client:
            for process in (*self.workers, *self.servers):
                stack.enter_context(process)
            request_indices = [-1 if index % 4 == 0 else index % 3 for index in range(job_count)]
            for step, indices in enumerate(np.array_split(np.arange(job_count), kill_count)):
                wait_until(self._has_worker, timeout=300, interval=0.1)
                self._drain_queue(max_remaining=2)
                pending = [client.submit(self._submit_job, int(index), request_indices[index]) for index in indices]
                time.sleep(self.random.uniform(0, 1))
                self._kill_random_process()
                [future.result() for future in pending]
                if step == kill_count // 3:
                    self._suspend_worker(job_count)
                if step == 2 * kill_count // 3 and self.database:
                    self._restart_database(job_count + 1, client)
            return self._count_failures()

    def _submit_job(self, index, request_index, model=None):
        """Submit a job, retrying at random replicas with the same Idempotency-Key until one returns 202."""
        request = REQUESTS[request_index] | {"model": model or MODELS[index % len(MODELS)]}
        key = {"Idempotency-Key": f"job {index}"}

        def try_submit():
            with suppress(httpx.TransportError):
                response = random.choice(self.servers).post("/train", json=request, headers=key)
                assert response.status_code in (202, 503), response.text
                return response.json().get("id")
            return None

        job_id = wait_until(try_submit, interval=0.1)
        self.jobs[job_id] = request_index
        return job_id

    def _has_worker(self):
        if self.workers:
            return any(worker.is_ready() for worker in self.workers)
        ready = {entry["pid"] for entry in find_log_entries(self.servers[0].log, "worker ready")}
        return any(child.pid in ready for child in psutil.Process(self.servers[0].process.pid).children())

    def _kill_random_process(self):
        if self.random.random() < 0.3:
            target = self.random.choice(self.servers)
        elif self.workers:
            target = self.random.choice([worker for worker in self.workers if worker.is_ready()])
        else:
            target = None
            (worker := self.servers[0].wait_for_worker()).kill()
            wait_until(lambda: not worker.is_running())
        if target:
            target.kill()
            target.start()
        self.counts["kills"] += 1

    def _suspend_worker(self, index):
        """Suspend a worker during a job, wait for another worker to finish the job, then resume the first."""
        self._drain_queue()
        self.breakpoints.set_breakpoint(f"{PAUSED_MODEL}.training", "pause")
        job_id = self._submit_job(index, -1, PAUSED_MODEL)
        pid = self.breakpoints.wait_for_hit(f"{PAUSED_MODEL}.training", *self.workers, *self.servers)["pid"]
        self.servers[0].wait(job_id)  # a server replaces its own worker if that hangs
        for worker in self.workers:
            if worker.process.pid == pid:
                worker.resume()
        self.counts["paused workers"] += 1

    def _restart_database(self, index, client):
        self.database.crash()
        pending = client.submit(self._submit_job, index, 0)
        time.sleep(1)
        self.database.start()
        pending.result()
        self.counts["database restarts"] += 1

    def _drain_queue(self, max_remaining=0):
        def is_drained():
            return self.servers[0].get(f"/jobs?state=queued&state=running&offset={max_remaining}").json() == []

        wait_until(is_drained, timeout=90 + 5 * len(self.jobs), interval=0.2)

    def _count_failures(self):
        store = open_server_store(self.servers[0])
        expected = {
            request_index: train_reference_model(REQUESTS[request_index]) for request_index in set(self.jobs.values())
        }
        self._drain_queue()
        finished = [self.servers[-1].get_job(job_id) for job_id in self.jobs]
        succeeded = [job for job in finished if job["state"] == "succeeded"]
        published = {(job["model"], job["version"]) for job in succeeded}
        logs = [process.log for process in (*self.servers, *self.workers)]
        return dict(self.counts) | {
            "jobs accepted": len(self.servers[0].get("/jobs?limit=1000").json()),
            "jobs sent": len(finished),
            "jobs resumed from a checkpoint": len(
                {e["job"] for log in logs for e in find_log_entries(log, "job resumed")}
            ),
            "not succeeded": len(finished) - len(succeeded),
            "shared a version": len(succeeded) - len(published),
            "versions without a job": len(
                {(name, v) for name in store.list_models() for v in store.list_versions(name)} - published
            ),
            "wrong weights": sum(
                not np.array_equal(load_job_weights(self.servers[0], job), expected[self.jobs[job["id"]]].theta)
                for job in succeeded
            ),
            "data files left": sum(
                len(store.backend.list_files(f"{JOBS_DIRECTORY}/{job}"))
                for job in store.backend.list_directories(JOBS_DIRECTORY)
            ),
            "files shared": len(list(self.directory.parent.rglob("models"))) if self.database else 0,
        }


def run_version_swaps(directory, swap_count, database=None):
    """Publish, promote and delete versions through one replica, while clients predict and probe at both."""
    location = database.get_url("swaps") if database else directory
    store, rows = Store(location), np.array(QUICK_REQUEST["features"][:3])
    first, second = make_replicas(directory, models=location)
    models = [train_reference_model(QUICK_REQUEST | {"seed": seed}) for seed in range(5)]
    expected, counts = {}, defaultdict(Counter)
    done, delays = threading.Event(), []

    def publish():
        model = models[len(expected) % len(models)]
        expected[len(expected) + 1] = model.compute_probabilities(rows)
        return store.publish("m", model, activate=False).version

    def poll_predictions(server):
        thread_counts = counts[threading.get_ident()]
        with httpx.Client(base_url=server.url, headers=server.client.headers, timeout=90) as client:
            while not done.is_set():
                response = client.post("/predict", json={"model": "m", "features": rows.tolist()})
                thread_counts["predictions"] += 1
                if not (response.is_success and client.get("/health/ready").is_success):
                    thread_counts["failed requests"] += 1
                elif not np.allclose(response.json()["probabilities"], expected[response.json()["version"]], 0, 1e-6):
                    thread_counts["wrong responses"] += 1

    live = publish()
    with first, second, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(poll_predictions, server) for server in (first, second) * 2]
        try:
            for swap in range(swap_count):
                old, live = live, store.list_versions("m")[0] if swap % 5 == 4 else publish()  # every fifth rolls back
                assert first.put("/models/m/live", json={"version": live}).is_success
                start = time.monotonic()
                if swap % 3 == 1:
                    assert first.delete(f"/models/m/versions/{old}").is_success
                wait_until(lambda: second.predict(model="m", features=rows.tolist())["version"] == live)  # noqa: B023
                delays.append(time.monotonic() - start)
        finally:
            done.set()
        [client.result() for client in clients]
    total = sum(counts.values(), Counter())
    totals = {name: total[name] for name in ("predictions", "failed requests", "wrong responses")}
    return {
        "swaps": swap_count,
        **totals,
        "seconds until the other replica served a version, at most": round(max(delays), 2),
    }
