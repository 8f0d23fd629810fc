"""Stores written by earlier releases. The fixtures are immutable: a change that breaks one needs a migration."""

import json
import shutil

import numpy as np
import psycopg
import pytest

from bernoullinet import Store
from bernoullinet.cli import main
from bernoullinet.datasets.dataset import Dataset
from bernoullinet.jobs.database import find_job_repository
from bernoullinet.jobs.records import DATASET_METADATA_KEY
from bernoullinet.network.monitor import Monitor
from bernoullinet.settings.training import TrainSettings
from bernoullinet.store.arrays import load_dataclass
from bernoullinet.store.checksums import load_checked_arrays
from bernoullinet.training.pipeline import train_model
from support import ROOT
from support.jobs import Worker, find_log_entries, load_job_weights, stream_events
from support.server import Server

FIXTURES = ROOT / "tests/fixtures"


def assert_same_predictions(server, expected):
    for request, old in expected["predictions"]:
        new = server.predict(**request, version=old["version"])
        assert new["labels"] == old["labels"]
        assert np.allclose(new["probabilities"], old["probabilities"], 0, 1e-5)
    for request, old in expected.get("forecasts", []):
        new = server.post("/forecast", json=request).json()
        for name in ("probabilities", "baseline"):
            assert np.allclose(new[name], old[name], 1e-4, 0)


def test_format_2_predicts_and_its_jobs_finish(tmp_path):
    release, directory = FIXTURES / "0.2.0", tmp_path / "models"
    expected = json.loads((release / "expected.json").read_text())
    shutil.copytree(release / "models", directory)
    shutil.copytree(release / "state", directory / ".state")
    with Server(directory) as server:
        assert_same_predictions(server, expected)
        assert server.get_job(expected["ended"])["state"] == "succeeded"
        assert [server.wait(job_id)["version"] for job_id in expected["waiting"]] == [2, 2]
    assert len(Store(directory).load("records", 1).row_hashes.keys) == 100


def restore_store(fixture, location, request):
    if fixture.name == "filesystem":
        shutil.copytree(fixture / "models", location)
        shutil.copytree(fixture / "state", f"{location}/.state")
        return
    with psycopg.connect(request.getfixturevalue("postgres").get_url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {location.rpartition('/')[2]}")
    with psycopg.connect(location) as connection:
        connection.execute((fixture / "dump.sql").read_text())


class CheckpointRestorer(Monitor):
    def __init__(self, state):
        self.state = state

    def on_stage_start(self, trainer, stage):
        if stage == "refitting":
            trainer.restore_state(self.state)


def resume_in_process(location, job_id):
    """Return the weights that this machine reaches from a stored job's data and its checkpoint of `refitting`."""
    backend = Store(location).backend
    spec = find_job_repository(backend).find_job(job_id)
    with backend.open_local_file(f"{spec.job.directory}/{spec.data}") as path:
        dataset = load_dataclass(Dataset, DATASET_METADATA_KEY, path)
    with backend.open_local_file(f"{spec.job.directory}/checkpoint-refitting.safetensors") as path:
        monitor = CheckpointRestorer(load_checked_arrays(path)[0])
    return train_model(dataset, TrainSettings.model_validate(spec.job.settings), device="cpu", monitor=monitor).theta


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_killed_job_resumes_from_its_checkpoint(tmp_path, store_location, request, release):
    fixture = FIXTURES / release / ("postgres" if store_location.startswith("postgresql") else "filesystem")
    expected = json.loads((fixture / "expected.json").read_text())
    restore_store(fixture, store_location, request)
    local_weights = resume_in_process(store_location, expected["killed"])
    with Server(tmp_path / "models", models=store_location) as server:
        assert_same_predictions(server, expected)
        assert server.get_job(expected["finished"])["state"] == "succeeded"
        resumed, queued = server.wait(expected["killed"]), server.wait(expected["queued"])
        assert (resumed["version"], queued["version"]) == (2, 2)
        assert {entry["job"] for entry in find_log_entries(server.log, "job resumed")} == {resumed["id"]}
        assert np.array_equal(load_job_weights(server, resumed), local_weights)
    # The first stage is retrained, which amplifies another CPU's rounding to 0.25. A misread checkpoint gives over 2.
    assert np.allclose(local_weights, expected["weights"], 0, 0.5)


def test_format_1_predicts_and_its_jobs_finish(tmp_path, store_location):
    """Covers the original directory, and a copy of it in PostgreSQL."""
    release = FIXTURES / "0.1.0"
    expected, directory = json.loads((release / "expected.json").read_text()), tmp_path / "models"
    shutil.copytree(release / "models", directory)
    shutil.copytree(release / "jobs", directory / ".state/jobs", copy_function=shutil.copy)
    corrupt_job = directory / ".state/jobs" / ("d" * 32)
    corrupt_job.mkdir()
    (corrupt_job / "request.json").write_text('{"format_version": 1, "jo')
    if store_location.startswith("postgresql"):
        assert main(["copy", str(directory), store_location]) == 0
    else:
        shutil.move(directory, store_location)
    with Server(directory, models=store_location, train=False) as server, Worker(server, "only") as worker:
        assert_same_predictions(server, expected)
        finished = server.get_job(expected["ended"])
        outcome = json.loads((release / "jobs" / finished["id"] / "outcome.json").read_text())
        assert {name: finished[name] for name in outcome} | {"progress": None} == outcome | {"progress": None}
        assert server.get_job(corrupt_job.name)["code"] == "corrupt_data"
        assert [server.wait(job_id)["version"] for job_id in expected["waiting"]] == [2, 2]
        interrupted = server.wait(expected["parked"])
        assert [entry["job"] for entry in find_log_entries(worker.log, "job resumed")] == [interrupted["id"]]
        # The tolerance covers rounding differences between CPUs.
        assert np.allclose(load_job_weights(server, interrupted), expected["parked weights"], 0, 0.02)
        for job in (finished, interrupted):
            ((_, replay),) = stream_events(server, job["id"])
            assert [epoch for epoch, *_ in replay["losses"]] == list(range(1, job["report"]["epochs"] + 1))
        jobs = server.get("/jobs").json()
        server.stop()
        assert server.start().get("/jobs").json() == jobs  # the migration runs only once
        assert len(jobs) == 6
