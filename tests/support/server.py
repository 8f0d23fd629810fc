"""A real server process, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil

from support import ROOT

API_KEY = "a-key-for-the-tests-alone"
BIN_DIRECTORY = Path(sys.executable).parent
UVICORN_COMMAND = (BIN_DIRECTORY / "uvicorn", "bernoullinet.api:app", "--timeout-keep-alive", "30")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout=90, interval=0.02):
    """Poll until `condition()` is truthy, and return its value. `timeout` guards against hangs; it tests no speed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(interval)
    return value


def make_toy_dataset(row_count=200, feature_count=8, seed=0):
    """Return `features` and `labels` for /train, with a positive label where x1 + x2 > 1."""
    X = np.random.default_rng(seed).random((row_count, feature_count))
    return {"features": X.tolist(), "labels": (X[:, 0] + X[:, 1] > 1).astype(int).tolist()}


def copy_example_model(directory):
    (Path(directory) / "example").mkdir(parents=True)
    shutil.copy(ROOT / "models/example/1.safetensors", Path(directory) / "example")
    return directory


class Server:
    """`with Server(directory, max_parameters=10) as server`. Keyword arguments become BERNOULLINET_* variables."""

    def __init__(self, directory, *flags, command=(BIN_DIRECTORY / "bernoullinet", "serve"), **settings):
        self.directory, self.port = Path(directory), find_free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", self.directory.with_name(f"server-{self.port}.log")
        self.command = [*command, "--port", str(self.port), *flags]
        settings = {"models": directory, "api_key": API_KEY, "device": "cpu"} | settings
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("BERNOULLINET_")}
        self.environment |= {f"BERNOULLINET_{name.upper()}": str(value) for name, value in settings.items()}
        self.client = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {API_KEY}"}, timeout=90)
        self.get, self.post, self.put, self.delete = (getattr(self.client, m) for m in ("get", "post", "put", "delete"))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, cwd=self.log.parent, start_new_session=True
            )
        wait_until(self._is_live, interval=0.005)
        return self

    def stop(self):
        """Send SIGTERM, as an orchestrator does, and wait for the exit."""
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        """Send SIGKILL to the server and its worker."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_for_worker(self):
        return wait_until(lambda: psutil.Process(self.process.pid).children())[0]

    def submit(self, **request):
        response = self.post("/train", json=request)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get_job(self, job_id):
        return self.get(f"/jobs/{job_id}").json()

    def wait(self, job_id):
        return wait_until(lambda: (job := self.get_job(job_id))["state"] not in ("queued", "running") and job)

    def train(self, **request):
        job = self.wait(self.submit(**request))
        assert job["state"] == "succeeded", job["error"]
        return job

    def predict(self, **request):
        response = self.post("/predict", json=request)
        assert response.status_code == 200, response.text
        return response.json()

    def _is_live(self):
        assert self.process.poll() is None, self.log.read_text()
        return is_listening(self.port) and self.get("/health/live").is_success
