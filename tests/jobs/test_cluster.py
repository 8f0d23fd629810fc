"""Replicas and workers that share one PostgreSQL."""

import re

import httpx
import psutil
import pytest

from bernoullinet.cli import main
from support.chaos import JOB_FAILURE_KEYS, ChaosRunner, make_replicas, run_version_swaps
from support.errors import assert_problem
from support.jobs import ENDLESS_REQUEST, QUICK_REQUEST, Worker, find_log_entries, read_gauge, stream_events
from support.postgres import PASSWORD
from support.server import Server, copy_example_model, wait_until

pytestmark = pytest.mark.long

ROW = [[0.5] * 8]


def test_kills_pause_and_database_restart_lose_no_job(tmp_path, postgres):
    counts = ChaosRunner(tmp_path / "models", postgres).run(job_count=8, kill_count=3)
    assert {name: counts[name] for name in JOB_FAILURE_KEYS} == dict.fromkeys(JOB_FAILURE_KEYS, 0)
    assert counts["jobs accepted"] == counts["jobs sent"] == 10
    assert counts["jobs resumed from a checkpoint"] > 0


def test_replicas_share_jobs_and_predict_without_the_database(tmp_path, postgres):
    url = postgres.get_url("shared")
    first, second = make_replicas(tmp_path / "models", models=url, concurrent_jobs=2)
    with first, second, Worker(first, "only") as worker:
        jobs = [server.submit(model="m", **ENDLESS_REQUEST) for server in (first, second, first)]
        wait_until(lambda: all(second.get_job(job_id)["progress"]["epoch"] for job_id in jobs[:2]))
        assert second.get_job(jobs[2])["state"] == "queued"
        stream = stream_events(first, jobs[0])
        assert next(stream)[1]["state"] == "running"
        assert all(second.post(f"/jobs/{job_id}/cancel").is_success for job_id in jobs)
        assert list(stream)[-1][1]["state"] == "cancelled"
        assert second.wait(first.submit(model="m", **QUICK_REQUEST))["version"] == 1
        prediction = first.predict(model="m", features=ROW)
        assert main(["worker", "--check", "--models", url]) == 0

        postgres.crash()
        try:
            rejected = first.post("/train", json=QUICK_REQUEST | {"model": "m"})
            assert (rejected.status_code, rejected.headers["retry-after"]) == (503, "1")
            wait_until(lambda: find_log_entries(second.log, "the store cannot be reached"))
            assert first.predict(model="m", features=ROW) == second.predict(model="m", features=ROW) == prediction
            assert second.get("/health/ready").is_success
            assert second.get("/v2/models/m").json()["versions"] == ["1"]
            assert_problem(second.get("/models/m/versions/1/file"), 503, "store_unavailable")
            assert read_gauge(second, "workers") == 0
            assert main(["worker", "--check", "--models", url]) == 1
        finally:
            postgres.start()
        wait_until(lambda: first.get("/jobs").is_success)
        assert first.train(model="m", **QUICK_REQUEST)["version"] == 2

        postgres.drop("shared")
        wait_until(lambda: first.get("/jobs").json() == first.get("/models").json() == [])
        assert first.train(model="m", **QUICK_REQUEST)["version"] == 1
        worker.process.terminate()
        assert worker.process.wait(60) == 0
    assert PASSWORD not in rejected.text + "".join(process.log.read_text() for process in (first, second, worker))


def test_server_without_the_workers_database_url_rejects_jobs(tmp_path, postgres):
    """The models are in a directory, and only the job records are in PostgreSQL."""
    directory = tmp_path / "models"
    with Server(directory, train=False) as misconfigured_server:
        early_job_id = misconfigured_server.submit(model="m", **QUICK_REQUEST)  # before any worker has started
        with Server(directory, database_url=postgres.get_url("queue")) as server:
            assert server.wait(early_job_id)["state"] == "succeeded"
            assert PASSWORD not in " ".join(server.wait_for_worker().cmdline())
            rejected = misconfigured_server.post("/train", json=QUICK_REQUEST | {"model": "m"})
            assert_problem(rejected, 503, "store_unavailable", "BERNOULLINET_DATABASE_URL")
            assert PASSWORD not in rejected.text
            assert len(server.get("/jobs").json()) == 1


@pytest.mark.parametrize("backend", ["filesystem", "postgres"])
def test_no_request_fails_or_mixes_versions_during_swaps(tmp_path, postgres, backend):
    counts = run_version_swaps(tmp_path / "models", 6, postgres if backend == "postgres" else None)
    assert counts["predictions"] > 0
    assert (counts["failed requests"], counts["wrong responses"]) == (0, 0)


def test_server_processes_share_one_worker_and_their_metrics(tmp_path):
    with Server(copy_example_model(tmp_path / "models"), "--workers", "2", "--default-model", "example") as server:
        wait_until(lambda: len(find_log_entries(server.log, "ready")) == 2)
        server.train(model="m", **QUICK_REQUEST)
        for _ in range(40):  # a new connection each, so that both processes receive requests
            assert httpx.post(f"{server.url}/predict", json={"features": ROW}, verify=False).is_success
        pattern = r'bernoullinet_request_seconds_count\{[^}]*route="/predict"[^}]*\} 40\.0'
        wait_until(lambda: re.search(pattern, server.get("/metrics").text))
        assert len(find_log_entries(server.log, "worker ready")) == 1
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        wait_until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in children))
