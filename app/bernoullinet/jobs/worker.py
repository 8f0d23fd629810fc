"""The worker process: runs jobs from DBOS, recovers the jobs of dead workers, and removes expired data."""

import logging
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from dbos import DBOS

from bernoullinet.errors import DeviceError
from bernoullinet.jobs.attempt import JobAttempt
from bernoullinet.jobs.database import open_job_repository
from bernoullinet.jobs.deletion import replay_deletions
from bernoullinet.jobs.heartbeat import HeartbeatMonitor
from bernoullinet.jobs.postgres_schema import USE_LISTEN_NOTIFY
from bernoullinet.jobs.records import JobSpec, parse_job_spec
from bernoullinet.jobs.repository import (
    APPLICATION_NAME,
    APPLICATION_VERSION,
    FINISHED_QUEUE,
    LONG_QUEUE,
    SERIALIZER,
    SHORT_QUEUE,
    WORKFLOW_NAME,
    JobRepository,
)
from bernoullinet.jobs.workflow import run_workflow, should_log
from bernoullinet.logs import configure_logging, log, log_event
from bernoullinet.network.devices import get_fatal_gpu_error, release_gpu_memory, resolve_device
from bernoullinet.settings.server import WorkerConfig
from bernoullinet.store.backends.database import SCHEMA
from bernoullinet.store.model_store import JOBS_DIRECTORY, Store
from bernoullinet.store.temporary import remove_orphaned_directories
from bernoullinet.training.pipeline import warm_up_training

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.004, 0.2  # just after job activity, and when idle
HEARTBEAT_SECONDS = 0.3
RETRY_SECONDS = 1
CLEANUP_SECONDS = 3600
SECONDS_PER_DAY = 86_400
GRACE_SECONDS = 8  # for running jobs to reach a checkpoint; container runtimes send SIGKILL after 10
DBOS_POLL_SECONDS = 1e6  # in effect never: only this worker wakes the queues, so it dequeues no job while stopping


class Worker:
    def __init__(self, config: WorkerConfig) -> None:
        self.id = f"{socket.gethostname()}-{secrets.token_hex(6)}"
        self.stop_event = threading.Event()
        self.wake_event = threading.Event()
        self.is_ready = False
        self._config = config
        self._store = Store(config.models)
        self._device = resolve_device(config.device)
        self._heartbeat_monitor = HeartbeatMonitor(config.worker_timeout)
        self._attempts: list[JobAttempt] = []
        self._interrupted_job_id: str | None = None  # the last job whose attempt ended without an outcome
        self._exit_status = 0

    def run(self) -> NoReturn:
        """Run jobs until SIGTERM, SIGINT or `stop_event`, then exit the process."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: threading.Thread(target=self.stop_event.set).start())
        dispatch_thread = threading.Thread(target=self._run_main_loop, name="dispatch", daemon=True)
        dispatch_thread.start()
        self.stop_event.wait()
        dispatch_thread.join(GRACE_SECONDS + 0.5)
        log_event(logging.INFO, "worker stopped", worker=self.id)
        os._exit(self._exit_status)

    def _run_main_loop(self) -> None:
        try:
            warm_up_training(self._device)
            repository = self._connect_repository()
            self._launch_dbos(repository)
        except Exception:
            log.exception("the worker could not start")
            self._stop_with_failure()
            return
        self.is_ready = True
        log_event(logging.INFO, "worker ready", worker=self.id, pid=os.getpid(), device=self._device)
        threading.Thread(target=self._run_cleanup_loop, args=(repository,), name="cleanup", daemon=True).start()
        while not self.stop_event.is_set():
            with _tolerate_outage():
                self._dispatch_jobs(repository)
        deadline = time.monotonic() + GRACE_SECONDS
        while self._attempts and time.monotonic() < deadline:
            time.sleep(0.02)
        with _tolerate_outage():
            DBOS.recover_workflows([self.id])  # re-enqueues this worker's unfinished jobs

    def _connect_repository(self) -> JobRepository:
        while not self.stop_event.is_set():
            with _tolerate_outage():
                self._store.backend.initialize()
                repository = open_job_repository(self._config, self._store.backend)
                self._register_queues(repository)
                return repository
        os._exit(0)

    def _launch_dbos(self, repository: JobRepository) -> None:
        DBOS(
            config={
                "name": APPLICATION_NAME,
                "system_database_engine": repository.engine,
                "dbos_system_schema": SCHEMA,
                "use_listen_notify": USE_LISTEN_NOTIFY,
                "application_version": APPLICATION_VERSION,
                "executor_id": self.id,
                "serializer": SERIALIZER,
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )
        configure_logging(self._config.log_level)  # replaces the handler that DBOS has just added
        DBOS.logger.addFilter(should_log)

        @DBOS.workflow(name=WORKFLOW_NAME, max_recovery_attempts=None)  # `JobAttempt` counts crashes instead
        def run_job(fields: dict[str, Any]) -> dict[str, Any]:
            return self._run_attempt(parse_job_spec(fields), repository)

        DBOS.listen_queues([SHORT_QUEUE, LONG_QUEUE, FINISHED_QUEUE])
        DBOS.launch()

    def _register_queues(self, repository: JobRepository) -> None:
        concurrency_by_queue = dict.fromkeys((SHORT_QUEUE, LONG_QUEUE), self._config.concurrent_jobs)
        concurrency_by_queue[FINISHED_QUEUE] = 4
        with repository.open_client() as client:
            for queue, concurrency in concurrency_by_queue.items():
                client.register_queue(queue, worker_concurrency=concurrency, polling_interval_sec=DBOS_POLL_SECONDS)

    def _dispatch_jobs(self, repository: JobRepository) -> None:
        poll_interval = MIN_POLL_SECONDS
        next_heartbeat_time = 0.0
        while not self.stop_event.is_set():
            workflows = repository.list_active_workflows()
            if time.monotonic() >= next_heartbeat_time:
                self._store.backend.record_heartbeat(self.id)  # after the query, so it stops if the database is lost
                self._recover_orphaned_jobs({row.id: row.worker for row in workflows if row.worker})
                with repository.open_client() as client:
                    if client.retrieve_queue(FINISHED_QUEUE) is None:  # the database has been recreated
                        self._register_queues(repository)
                next_heartbeat_time = time.monotonic() + HEARTBEAT_SECONDS
            for queue in {row.queue for row in workflows if not row.worker}:
                DBOS.wake_queue(queue)
            if {row.worker for row in workflows} == {self.id}:
                poll_interval = MAX_POLL_SECONDS  # a query would take the GIL from the job, whose end wakes this loop
            was_woken = self.wake_event.wait(poll_interval)
            poll_interval = MIN_POLL_SECONDS if was_woken else min(2 * poll_interval, MAX_POLL_SECONDS)
            self.wake_event.clear()

    def _recover_orphaned_jobs(self, worker_by_job: dict[str, str]) -> None:
        """Re-enqueue the jobs of dead workers. This worker counts as one if it owns a job that it is not running."""
        heartbeats = self._store.backend.read_heartbeats() if worker_by_job else {}
        owned_ids = {job_id for job_id, worker in worker_by_job.items() if worker == self.id}
        idle_ids = owned_ids - {attempt.job.id for attempt in self._attempts}
        if self._interrupted_job_id in idle_ids:
            heartbeats.pop(self.id, None)
        elif idle_ids:
            heartbeats[self.id] = 0
        if dead_workers := self._heartbeat_monitor.find_dead_workers(set(worker_by_job.values()), heartbeats):
            log_event(logging.WARNING, "taking over the jobs of workers that are gone", workers=dead_workers)
            DBOS.recover_workflows(dead_workers)
            self.wake_event.set()

    def _run_attempt(self, spec: JobSpec, repository: JobRepository) -> dict[str, Any]:
        attempt = JobAttempt(spec, self._config, self._store, repository, self.stop_event)
        self._attempts.append(attempt)
        try:
            return run_workflow(attempt)
        except BaseException:
            self._interrupted_job_id = spec.job.id
            raise
        finally:
            attempt.recovery_guard.close()
            with suppress(DeviceError):
                release_gpu_memory()
            if self._device == "cuda" and get_fatal_gpu_error():
                log_event(logging.ERROR, "the GPU has failed, so the worker stops", error=get_fatal_gpu_error())
                self._stop_with_failure()
            self._attempts.remove(attempt)
            self.wake_event.set()

    def _stop_with_failure(self) -> None:
        self._exit_status = 1
        self.stop_event.set()

    def _run_cleanup_loop(self, repository: JobRepository) -> None:
        while True:
            with _tolerate_outage():
                clean_up_store(self._store, repository, self._config.keep_jobs_days)
            time.sleep(CLEANUP_SECONDS)


def clean_up_store(store: Store, repository: JobRepository, keep_jobs_days: float) -> None:
    """Remove expired job records and unneeded data, complete interrupted deletions, and repair the indexes."""
    remove_orphaned_directories()
    repository.delete_expired_jobs(time.time() - keep_jobs_days * SECONDS_PER_DAY)
    job_directories = store.backend.list_directories(JOBS_DIRECTORY)
    active_ids = {row.id for row in repository.list_active_workflows()}
    for job_id, modified_ns in job_directories.items():
        is_old = time.time() - modified_ns / 1e9 > CLEANUP_SECONDS  # data is written before the record
        if is_old and job_id not in active_ids:
            store.backend.remove_directory(f"{JOBS_DIRECTORY}/{job_id}")
    store.backend.remove_stale_data()
    replay_deletions(store, repository)
    store.repair_models()


@contextmanager
def _tolerate_outage() -> Iterator[None]:
    """Log any exception and sleep for RETRY_SECONDS, to survive a temporary database or volume outage."""
    try:
        yield
    except Exception as error:
        log_event(logging.WARNING, "the job queue cannot be reached", error=f"{type(error).__name__}: {error}"[:400])
        time.sleep(RETRY_SECONDS)
