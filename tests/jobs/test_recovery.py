"""Recovery of a server and its embedded worker from signals, crashes and storage failures during training."""

import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from bernoullinet.jobs.queue import JobQueue
from bernoullinet.settings.server import ServerConfig
from support.errors import assert_names
from support.jobs import (
    ENDLESS_REQUEST,
    QUICK_REQUEST,
    Breakpoints,
    find_log_entries,
    list_job_files,
    load_job_weights,
    open_server_store,
    read_gauge,
    stream_events,
    train_reference_model,
)
from support.server import Server, copy_example_model, make_toy_dataset, wait_until
from support.sockets import Connection, build_raw_request

pytestmark = pytest.mark.long


def test_a_job_survives_sigterm_and_kill_9_in_each_of_its_stages(tmp_path, store_location):
    server = Server(tmp_path / "models", models=store_location)
    breakpoints = Breakpoints(server)
    for stage in ("training", "refitting", "distilling"):
        breakpoints.set_breakpoint(f"m.{stage}")
    with server, ThreadPoolExecutor(1) as pool:
        job_id = server.submit(model="m", **QUICK_REQUEST)
        waiting_job_id = server.submit(model="other", **QUICK_REQUEST)
        stream = stream_events(server, job_id)
        next(stream)
        remaining_events = pool.submit(list, stream)
        breakpoints.wait_for_hit("m.training", server)
        server.stop()
        assert not any(
            job["finished"] for _, job in remaining_events.result()
        )  # raises unless the stream was closed cleanly
        assert [entry["job"] for entry in find_log_entries(server.log, "job parked")] == [job_id]
        assert JobQueue(ServerConfig(), open_server_store(server), lambda: None).get_job(job_id).state == "queued"

        server.start()
        breakpoints.wait_for_hit("m.refitting", server)
        assert server.get_job(waiting_job_id)["state"] == "queued"  # a requeued job keeps its queue position
        server.kill()

        server.start()
        breakpoints.wait_for_hit("m.distilling", server)
        server.wait_for_worker().kill()

        job = server.wait(job_id)
        resumed = [entry["stage"] for entry in find_log_entries(server.log, "job resumed")]
        assert resumed[-3:] == ["training", "refitting", "distilling"]
        expected = train_reference_model(QUICK_REQUEST)
        assert np.array_equal(load_job_weights(server, job), expected.theta)
        assert job["report"]["history"] == expected.report["history"]
        assert open_server_store(server).list_versions("m") == [1]
        assert server.wait(waiting_job_id)["state"] == "succeeded"
        assert not list_job_files(server, job_id)


def test_sigterm_lets_a_request_in_progress_finish(tmp_path):
    request = build_raw_request()
    with Server(copy_example_model(tmp_path / "models"), train=False) as server, Connection(server) as connection:
        connection.send(request[:-10])
        server.get("/health/live")
        server.process.terminate()
        wait_until(lambda: "Waiting for connections to close" in server.log.read_text())
        assert connection.send_request(request[-10:])[0] == 200
        server.process.wait(60)


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    directory = copy_example_model(tmp_path_factory.mktemp("limited") / "models")
    command = (sys.executable, "-m", "uvicorn", "bernoullinet.api:app")
    with Server(directory, command=command, max_waiting_jobs=2) as server:
        yield server


def test_jobs_over_max_waiting_jobs_are_rejected_until_the_queue_drains(limited_server):
    running_job_id = limited_server.submit(model="m", **ENDLESS_REQUEST)
    wait_until(lambda: limited_server.get_job(running_job_id)["state"] == "running")
    with ThreadPoolExecutor(5) as pool:
        responses = list(
            pool.map(lambda _: limited_server.post("/train", json=ENDLESS_REQUEST | {"model": "m"}), range(5))
        )
    assert sorted(response.status_code for response in responses) == [202, 202, 429, 429, 429]
    assert all(response.headers["retry-after"] for response in responses if response.status_code == 429)
    assert [read_gauge(limited_server, name) for name in ("waiting_jobs", "running_jobs", "workers")] == [2, 1, 1]
    assert len(list(limited_server.directory.glob(".state/jobs/*"))) == 3
    assert (limited_server.directory / ".state").stat().st_mode & 0o777 == 0o700
    for job in limited_server.get("/jobs").json():
        limited_server.post(f"/jobs/{job['id']}/cancel")
    limited_server.train(model="m", **QUICK_REQUEST)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="this system cannot limit another process")
def test_full_disk_rejects_or_fails_a_job_and_corrupts_nothing(limited_server):
    """RLIMIT_FSIZE simulates a full disk: writes fail partway through."""
    limited_server.train(model="full", **QUICK_REQUEST)
    processes, jobs = (
        (psutil.Process(limited_server.process.pid), limited_server.wait_for_worker()),
        limited_server.get("/jobs").json(),
    )
    before = limited_server.predict(model="full", features=[[0.5] * 8])
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (5 * 2**20, resource.RLIM_INFINITY))
    rejected = limited_server.post("/train", json=make_toy_dataset(4000, 400) | {"model": "full"})
    assert rejected.status_code == 507
    assert limited_server.get("/jobs").json() == jobs
    failed = limited_server.wait(
        limited_server.submit(
            model="full", **QUICK_REQUEST | {"hidden_dims": [1200, 1200], "epochs": 1, "population": False}
        )
    )
    assert (failed["state"], failed["code"]) == ("failed", "storage_full")
    assert limited_server.predict(model="full", features=[[0.5] * 8]) == before
    assert open_server_store(limited_server).list_versions("full") == [1]
    assert not list(limited_server.directory.rglob(".tmp*"))
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert limited_server.train(model="full", **QUICK_REQUEST)["activated"]


def test_jobs_run_after_their_database_is_deleted(limited_server):
    limited_server.train(model="again", **QUICK_REQUEST)
    for path in limited_server.directory.glob(".state/jobs.sqlite*"):
        path.unlink()
    wait_until(lambda: limited_server.get("/jobs").json() == [])
    assert limited_server.train(model="again", **QUICK_REQUEST)["version"] == 2


def test_job_that_repeatedly_crashes_its_worker_is_abandoned(limited_server):
    # No checkpoint is saved, because the first epoch takes minutes.
    request = make_toy_dataset(20_000) | {"hidden_dims": [2000, 2000], "batch_size": 1}
    job_id = limited_server.submit(model="crashing", **request)

    def count_starts():
        return [entry["job"] for entry in find_log_entries(limited_server.log, "job started")].count(job_id)

    for count in range(1, 5):
        wait_until(lambda count=count: count_starts() == count)
        limited_server.wait_for_worker().kill()
        limited_server.predict(model="example", features=[[0.5] * 8])
    job = limited_server.wait(job_id)
    assert (job["state"], job["code"]) == ("failed", "training_failed")
    assert_names(job["error"], 4)
    limited_server.train(model="crashing", **QUICK_REQUEST)


def test_worker_exits_when_its_server_is_killed(limited_server):
    worker = limited_server.wait_for_worker()
    limited_server.process.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
