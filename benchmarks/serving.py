"""Requests a second beside other model servers, each in its fastest form, and the time from start to first answer.

    python benchmarks/serving.py      # needs wrk and h2load (Debian's nghttp2-client), which share the machine

Ours runs with default settings and is sent its key. The peers run without access logs or authentication.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil

import bernoullinet
from common import ROOT, create_peer_environment, format_ratio, print_table
from load import Requests, measure_rate
from support.server import API_KEY, BIN_DIRECTORY, find_free_port, is_listening, make_toy_dataset, wait_until

CORES = sorted(os.sched_getaffinity(0))


class Case(NamedTuple):
    rows: int
    connections: int
    binary: bool = False
    server_cores: list[int] = CORES
    client_cores: list[int] = CORES


# Waking another core can take longer than a prediction. Left to the scheduler, a lone connection gets either case.
CASES = {
    "1 row, 1 connection, client on the same core": Case(1, 1, server_cores=CORES[:1], client_cores=CORES[:1]),
    "the same, client on another core": Case(1, 1, server_cores=CORES[:1], client_cores=CORES[-1:]),
    "1 row, 64 connections": Case(1, 64),
    "1,024 rows, 4 connections": Case(1024, 4),
    "the same, binary": Case(1024, 4, binary=True),
}
OURS = "BernoulliNet"
SERVERS = (OURS, "FastAPI", "mosec", "MLServer")
PACKAGES = {"mosec": "mosec==0.9.*", "MLServer": "mlserver==1.7.*"}
PEER_PYTHON = "3.12"  # the latest that MLServer supports
PEERS = ROOT / "benchmarks/peers.py"
BODY_COUNT = 8
INFER = "/v2/models/study/infer"


class RunningServer(NamedTuple):
    name: str
    process: psutil.Process
    port: int
    grpc_port: int

    def list_processes(self):
        return [self.process, *self.process.children(recursive=True)]


def get_peer_bin_directory(name):
    return create_peer_environment(name.lower(), PACKAGES[name], "numpy", python=PEER_PYTHON)


def build_command(name, port, grpc_port, directory):
    if name == OURS:
        options = ["--models", directory / "models", "--device", "cpu", "--port", port]
        return [BIN_DIRECTORY / "bernoullinet", "serve", *options]
    options = ["--log-level", "error", "--port", port]
    if name == "FastAPI":
        return [BIN_DIRECTORY / "uvicorn", "peers:app", "--no-access-log", *options]
    bin_directory = get_peer_bin_directory(name)
    if name == "mosec":
        return [bin_directory / "python", PEERS, "--address", "127.0.0.1", *options]
    ports = {"http_port": port, "grpc_port": grpc_port, "metrics_port": find_free_port()}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, "gzip_enabled": False}
    (directory / "settings.json").write_text(json.dumps(settings | ports))
    (directory / "model-settings.json").write_text(json.dumps({"name": "study", "implementation": "peers.Study"}))
    return [bin_directory / "python", bin_directory / "mlserver", "start", directory]


def build_requests(server, case):
    """Each server's fastest form. Binary is a V2 tensor for ours, gRPC for MLServer, and bare bytes for the others."""
    matrices = np.random.default_rng(1).random((BODY_COUNT, case.rows, 128)).round(6)
    tensor = {"name": "features", "shape": [case.rows, 128], "datatype": "FP32"}
    url = f"http://127.0.0.1:{server.port}"
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {API_KEY}"}
    if not case.binary:
        if server.name == "MLServer":
            path, documents = INFER, [{"inputs": [tensor | {"data": X.ravel().tolist()}]} for X in matrices]
        else:
            path = "/batched" if server.name == "mosec" and case.connections > 32 else "/predict"
            documents = [{"model": "study", "features": X.tolist()} for X in matrices]
        return Requests(url + path, [json.dumps(document).encode() for document in documents], headers)
    blocks = [X.astype("<f4").tobytes() for X in matrices]
    if server.name == "MLServer":
        argv = [get_peer_bin_directory(server.name) / "python", PEERS]
        message = subprocess.check_output(argv, input=blocks[0], env={"PEER": "MLServer"})
        url = f"http://127.0.0.1:{server.grpc_port}/inference.GRPCInferenceService/ModelInfer"
        return Requests(url, [message], {"Content-Type": "application/grpc", "te": "trailers"})
    headers["Content-Type"] = "application/octet-stream"
    if server.name != OURS:
        return Requests(f"{url}/raw", blocks, headers)
    tensor["parameters"] = {"binary_data_size": len(blocks[0])}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers["Inference-Header-Content-Length"] = str(len(head))
    return Requests(url + INFER, [head + block for block in blocks], headers)


@contextmanager
def run_server(name, directory):
    """Start a server on ports of its own. Gives it, and the seconds until it first predicted."""
    ports, log_file = (find_free_port(), find_free_port()), directory / f"{name}.log"
    argv = list(map(str, build_command(name, *ports, directory)))
    environment = os.environ | {"PEER": name, "BERNOULLINET_API_KEY": API_KEY}
    environment |= {} if name == OURS else {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(PEERS.parent)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with httpx.Client() as client, log_file.open("wb") as log:
        start = time.perf_counter()
        server = RunningServer(name, psutil.Popen(argv, env=environment, cwd=directory, stdout=log, stderr=log), *ports)
        url, bodies, headers = build_requests(server, Case(1, 1))

        def can_predict():
            assert server.process.poll() is None, log_file.read_text()[-2000:]
            return is_listening(server.port) and client.post(url, content=bodies[0], headers=headers).is_success

        try:
            wait_until(can_predict, interval=0.005)
            yield server, time.perf_counter() - start
        finally:
            for process in server.list_processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.process.wait()
            wait_until(lambda: not any(map(is_listening, ports)), 10)  # or a survivor could respond for the next one


def set_affinity(server, case):
    os.sched_setaffinity(0, case.client_cores)
    for process in server.list_processes():
        for thread in process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, case.server_cores)


def measure_rates(servers, case, rounds, seconds):
    """Return each server's median rate. Short runs are interleaved after a warm-up, so noise affects all equally."""
    server_requests = [build_requests(server, case) for server in servers]
    results = defaultdict(list)
    for _ in range(rounds + 1):
        for server, requests in zip(servers, server_requests, strict=True):
            set_affinity(server, case)
            results[server.name].append(measure_rate(requests, case.connections, seconds))
            time.sleep(0.15 if case.rows > 1 else 0.05)  # for the requests that were still in flight
    print(case, {name: list(map(round, samples[1:])) for name, samples in results.items()}, file=sys.stderr)
    return [statistics.median(samples[1:]) for samples in results.values()]


def measure_startup(directory, rounds):
    """Each server's median seconds, after a start that fills its caches."""
    results = defaultdict(list)
    for name in SERVERS * (rounds + 1):
        with run_server(name, directory) as (_, seconds):
            results[name].append(seconds)
    return [statistics.median(durations[1:]) for durations in results.values()]


def publish_model(store):
    """Publish a model with the peers' layers. Unlike theirs, it also scales, clips and range-checks its inputs."""
    data = make_toy_dataset(2000, 128)
    X, y = np.array(data["features"]), data["labels"]
    store.publish("study", bernoullinet.train(X, y, hidden_dims=(64, 32), epochs=2, population=False, device="cpu"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.35, help="of each run")
    parser.add_argument("--starts", type=int, default=3, help="timed starts of each server")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        directory = Path(scratch)
        publish_model(bernoullinet.Store(directory / "models"))
        seconds = measure_startup(directory, args.starts)
        servers = [stack.enter_context(run_server(name, directory))[0] for name in SERVERS]
        log_file = directory / f"{OURS}.log"
        wait_until(lambda: "worker ready" in log_file.read_text(), interval=0.2)  # its startup occupies a core
        for title, case in CASES.items():
            results = measure_rates(servers, case, args.rounds, args.seconds)
            rows.append([title, *(f"{rate:,.0f}" for rate in results), format_ratio(results[0] / max(results[1:]))])
    rows.append(
        ["seconds to start and answer", *(f"{s:.2f}" for s in seconds), format_ratio(min(seconds[1:]) / seconds[0])]
    )
    print_table(["requests a second", *SERVERS, "ratio"], rows)


if __name__ == "__main__":
    main()
