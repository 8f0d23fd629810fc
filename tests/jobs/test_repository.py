"""The job queue, repository and handlers, within one process."""

import os
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import text

from bernoullinet.cli import main
from bernoullinet.errors import NotFoundError, StorageFullError
from bernoullinet.jobs import attempt, handlers
from bernoullinet.jobs.queue import JobQueue
from bernoullinet.jobs.records import DATASET_METADATA_KEY
from bernoullinet.jobs.worker import clean_up_store
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store.arrays import load_dataclass, save_dataclass
from bernoullinet.store.backends import make_bytes_writer
from bernoullinet.store.model_store import ModelTransaction, Store
from support.errors import raises_error
from support.jobs import QUICK_REQUEST, prepare_request
from support.server import find_free_port


def open_queue(location, **settings):
    store = Store(location)
    return store, JobQueue(ServerConfig(**settings), store, lambda: None)


def submit_quick_job(queue, key=None):
    dataset, settings = prepare_request(QUICK_REQUEST)
    return queue.submit_job("train", "m", settings, dataset, key)


def test_dataset_round_trips_every_field(tmp_path):
    dataset = replace(prepare_request(QUICK_REQUEST)[0], groups=np.arange(200), warnings=["a warning"])
    save_dataclass(dataset, DATASET_METADATA_KEY, tmp_path / "data")
    np.testing.assert_equal(vars(load_dataclass(type(dataset), DATASET_METADATA_KEY, tmp_path / "data")), vars(dataset))


def test_jobs_created_in_the_same_second_paginate_in_order(store_location):
    _, queue = open_queue(store_location)
    ids = [submit_quick_job(queue).id for _ in range(7)]
    for states in ((), ("queued",), ("queued", "running")):
        assert [job.id for offset in (0, 3, 6) for job in queue.list_jobs(3, offset, states)] == ids[::-1]


def test_listing_jobs_writes_nothing_to_an_empty_directory(tmp_path):
    _, queue = open_queue(tmp_path)
    assert (queue.list_jobs(10, 0), queue.count_jobs("queued")) == ([], 0)
    assert not list(tmp_path.iterdir())


def test_a_job_that_has_published_cannot_be_cancelled(store_location, model):
    store, queue = open_queue(store_location)
    job = submit_quick_job(queue)
    store.run_transaction("m", lambda transaction: transaction.publish_version(model, True, job.id))
    for _ in range(10):  # must not evict the job's entry from the index
        store.publish("m", model)
    with raises_error("conflict", "succeeded"):
        queue.cancel_job(job.id)


def test_reused_key_of_a_deleted_job_publishes_a_new_version(store_location, model):
    store, queue = open_queue(store_location)

    def submit_and_publish():
        job = submit_quick_job(queue, "monthly")
        return store.run_transaction("m", lambda transaction: transaction.publish_version(model, True, job.id)).version

    assert [submit_and_publish(), submit_and_publish()] == [1, 1]
    with queue.repository.open_client() as client:
        client.delete_workflows([submit_quick_job(queue, "monthly").id])
    assert [submit_and_publish(), submit_and_publish()] == [2, 2]


def test_copy_reads_jobs_from_the_source_directory_regardless_of_database_url(tmp_path, monkeypatch):
    job = submit_quick_job(open_queue(tmp_path / "backup")[1])
    with monkeypatch.context() as patch:
        patch.setenv("BERNOULLINET_DATABASE_URL", f"postgresql://me@127.0.0.1:{find_free_port()}/jobs")
        assert main(["copy", str(tmp_path / "backup"), str(tmp_path / "models")]) == 0
    for directory in ("backup", "models"):
        store, queue = open_queue(tmp_path / directory)
        assert queue.get_job(job.id).state == "queued"
        assert store.backend.list_files(job.directory) == ["data.safetensors"]


def test_copy_replaces_a_workflow_from_an_older_release(tmp_path, store_location):
    job = submit_quick_job(open_queue(tmp_path / "source")[1])
    with open_queue(store_location)[1].repository.open_client() as client:
        client.enqueue({"workflow_name": "train", "workflow_id": job.id, "queue_name": "training"}, job.id)
    assert main(["copy", str(tmp_path / "source"), store_location]) == 0
    assert open_queue(store_location)[1].get_job(job.id) == job


@pytest.mark.long
def test_copy_into_the_job_database_also_copies_job_data(tmp_path, postgres, monkeypatch):
    url = postgres.get_url("both")
    monkeypatch.setenv("BERNOULLINET_DATABASE_URL", url)
    source, queue = open_queue(tmp_path / "source")
    job = submit_quick_job(queue)
    assert main(["copy", str(tmp_path / "source"), url]) == 0
    target, queue = open_queue(url)
    assert queue.list_jobs(10, 0) == [job]
    data = f"{job.directory}/data.safetensors"
    assert target.backend.read_file(data) == source.backend.read_file(data) is not None


def test_corrupt_job_record_is_reported_as_failed(store_location):
    store, queue = open_queue(store_location)
    job = submit_quick_job(queue)
    table = "bernoullinet.workflow_input" if store.backend.is_remote else "workflow_input"
    with queue.repository.engine.begin() as connection:
        connection.execute(text(f"UPDATE {table} SET inputs = 'invalid'"))
    assert [(listed_job.id, listed_job.state, listed_job.code) for listed_job in queue.list_jobs(10, 0)] == [
        (job.id, "failed", "corrupt_data")
    ]


def test_cleanup_removes_only_expired_records_and_orphaned_data(store_location, model, monkeypatch):
    store, queue = open_queue(store_location)
    store.publish("m", model)
    finished, waiting = submit_quick_job(queue), submit_quick_job(queue)
    queue.cancel_job(finished.id)
    store.backend.write_file(".state/jobs/orphaned/data", make_bytes_writer(b"?"))
    clean_up_store(store, queue.repository, 30)
    assert queue.get_job(finished.id).state == "cancelled"
    assert store.backend.list_directories(".state/jobs").keys() == {waiting.id, "orphaned"}

    later = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    clean_up_store(store, queue.repository, 30)
    with pytest.raises(NotFoundError):
        queue.get_job(finished.id)
    assert store.backend.list_directories(".state/jobs").keys() == {waiting.id}
    assert (queue.get_job(waiting.id).state, store.list_versions("m")) == ("queued", [1])


def test_cleanup_removes_stale_temporary_files(tmp_path, model):
    store = Store(tmp_path)
    store.publish("m", model)
    for name in ("m/.tmp-1", "m/notes.txt", ".state/seen/m/.tmp-2", ".state/workers/dead"):
        store.backend.prepare_path(name).touch()
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    (tmp_path / "m/.tmp-busy").touch()
    before = set(tmp_path.rglob("*"))
    store.backend.remove_stale_data()
    assert {path.name for path in before - set(tmp_path.rglob("*"))} == {".tmp-1", ".tmp-2", "dead"}


def test_model_is_published_on_a_full_disk_after_job_data_is_removed(tmp_path, monkeypatch):
    store, queue = open_queue(tmp_path)
    job = submit_quick_job(queue)
    job_attempt = attempt.JobAttempt(
        queue.get_spec(job.id), ServerConfig(device="cpu"), store, queue.repository, threading.Event()
    )

    def raise_storage_full(*_, **__):
        raise StorageFullError("The disk is full.")

    def run_transaction(name, operation, original=store.backend.run_transaction):
        return raise_storage_full() if store.backend.list_files(job.directory) else original(name, operation)

    monkeypatch.setattr(store.backend, "run_transaction", run_transaction)
    for owner, name in ((store.backend, "write_file"), (attempt.DBOS, "set_event"), (attempt.DBOS, "write_stream")):
        monkeypatch.setattr(owner, name, raise_storage_full)
    monkeypatch.setattr(job_attempt, "require_ownership", lambda: None)
    outcome = handlers.run_training(job_attempt)
    assert outcome["version"] == 1
    monkeypatch.setattr(ModelTransaction, "publish_version", raise_storage_full)
    assert handlers.run_training(job_attempt) == outcome  # a retry finds the version, and needs no data
