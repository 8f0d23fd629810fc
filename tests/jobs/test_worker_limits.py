"""Workers that start slowly or run out of memory."""

import time

import pytest

from bernoullinet.jobs.attempt import MAX_CRASHES
from support.jobs import SLOW_REQUEST, Worker, find_log_entries
from support.server import Server, find_free_port, wait_until

pytestmark = pytest.mark.long


def test_starting_worker_outlasts_the_heartbeat_timeout(tmp_path):
    """The worker cannot finish starting, since its database is down."""
    database_url = f"postgresql://127.0.0.1:{find_free_port()}/jobs"
    with Server(tmp_path / "models", worker_timeout=1, database_url=database_url) as server:
        wait_until(lambda: find_log_entries(server.log, "the job queue cannot be reached"), timeout=300)
        worker = server.wait_for_worker()
        worker.suspend()
        time.sleep(3)
        assert not find_log_entries(server.log, "the worker exited, and is being restarted")
        assert server.wait_for_worker() == worker


def test_job_that_kills_its_worker_fails_alone(tmp_path):
    """The test acts as the kernel's OOM killer, whenever the oversized job runs."""
    settings = {"train": False, "concurrent_jobs": 2, "checkpoint_seconds": 1000}
    with Server(tmp_path / "models", **settings) as server, Worker(server, "only") as worker:
        wait_until(worker.is_ready, timeout=300)
        neighbor_id = server.submit(model="neighbor", **SLOW_REQUEST | {"epochs": 1000})
        oversized_id = server.submit(model="oversized", **SLOW_REQUEST | {"epochs": 100_000})
        for crash_count in range(MAX_CRASHES):

            def is_running_again(crash_count=crash_count):
                starts = find_log_entries(worker.log, "job started")
                return sum(entry["job"] == oversized_id for entry in starts) > crash_count

            wait_until(is_running_again, timeout=300)
            time.sleep(0.3)  # lets a job that was dequeued with it start too
            worker.kill()
            worker.start()
        assert [server.wait(job_id)["state"] for job_id in (oversized_id, neighbor_id)] == ["failed", "succeeded"]
