"""Worker processes, and training requests with reproducible results."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np

from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.settings.training import TrainSettings
from bernoullinet.store.model_store import JOBS_DIRECTORY, Store
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.pipeline import train_model
from support.server import BIN_DIRECTORY, make_toy_dataset, wait_until

QUICK_REQUEST = make_toy_dataset() | {"epochs": 30}
SLOW_REQUEST = make_toy_dataset(2000) | {"hidden_dims": [128, 128], "early_stopping": False, "epochs": 500}  # about 1 s
ENDLESS_REQUEST = SLOW_REQUEST | {"epochs": 100_000}


def prepare_request(request):
    """Return the dataset and settings that the server would build from `request`."""
    settings = TrainSettings(**{name: value for name, value in request.items() if name in TrainSettings.model_fields})
    table = wrap_matrix(np.array(request["features"]))
    return build_dataset(table, settings, labels=request["labels"]), settings


def train_reference_model(request):
    """Train `request` in this process without interruption, as the reference for a job's model."""
    return train_model(*prepare_request(request), device="cpu")


def open_server_store(server):
    return Store(server.environment["BERNOULLINET_MODELS"])


def load_job_weights(server, job):
    return open_server_store(server).load(job["model"], job["version"], "cpu").theta


def list_job_files(server, job_id):
    return sorted(open_server_store(server).backend.list_files(f"{JOBS_DIRECTORY}/{job_id}"))


def read_gauge(server, name):
    return float(re.search(rf"^bernoullinet_{name} (\S+)", server.get("/metrics").text, re.MULTILINE)[1])


class Breakpoints:
    """Breakpoints that suspend the workers of `servers` during a job. See breakpoints/sitecustomize.py."""

    def __init__(self, *servers):
        self.directory = servers[0].log.with_name("breakpoints")
        self.directory.mkdir()
        for server in servers:
            paths = [str(Path(__file__).with_name("breakpoints")), server.environment.get("PYTHONPATH")]
            server.environment |= {
                "BREAKPOINTS": str(self.directory),
                "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            }

    def set_breakpoint(self, name, action="wait"):
        (self.directory / name).write_text(action)

    def wait_for_hit(self, name, *processes):
        """Wait until a log of `processes` shows a job at breakpoint `name`, and return that entry."""

        def find_hits():
            entries = (entry for process in processes for entry in find_log_entries(process.log, "breakpoint hit"))
            return [entry for entry in entries if entry["breakpoint"] == name]

        return wait_until(find_hits, timeout=300)[-1]


def find_log_entries(log, message):
    """Return the complete JSON entries of `log` whose message is `message`."""
    lines = [line for line in log.read_text().splitlines(keepends=True) if line.endswith("}\n") and line[0] == "{"]
    return [entry for entry in map(json.loads, lines) if entry["message"] == message]


def stream_events(server, job_id, last_event_id=None):
    """Yield each server-sent event's id and data."""
    headers = {} if last_event_id is None else {"Last-Event-ID": str(last_event_id)}
    with server.client.stream("GET", f"/jobs/{job_id}/events", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in response.iter_lines():
            if line.startswith("id: "):
                event_id = int(line[4:])
            elif line.startswith("data: "):
                yield event_id, json.loads(line[6:])


class Worker:
    """A `bernoullinet worker` process with `server`'s settings and its own working and temporary directory."""

    def __init__(self, server, name, parent=None):
        self.log = (parent or server.directory.parent) / f"worker-{name}" / "log"
        self.log.parent.mkdir()
        self.environment = server.environment | {"TMPDIR": str(self.log.parent)}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            command = [BIN_DIRECTORY / "bernoullinet", "worker"]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log, cwd=self.log.parent)
        return self

    def is_ready(self):
        return any(entry["pid"] == self.process.pid for entry in find_log_entries(self.log, "worker ready"))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)
