"""Deleting a model or a job leaves none of its data, even if the process is killed halfway."""

import json
import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import inspect, text

from bernoullinet.cli import main
from bernoullinet.jobs.deletion import JOURNAL_DIRECTORY
from bernoullinet.jobs.queue import JobQueue
from bernoullinet.jobs.repository import JobRepository
from bernoullinet.jobs.worker import clean_up_store
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store.backends import make_bytes_writer, postgres
from bernoullinet.store.model_store import JOBS_DIRECTORY, ROW_HASHES_DIRECTORY, Store
from support.errors import assert_names, assert_problem, raises_error
from support.jobs import ENDLESS_REQUEST, QUICK_REQUEST, open_server_store, prepare_request
from support.server import Server, wait_until

MARKER = "confidential-column"


def find_traces(store, marker=MARKER):
    """Return the files, or the PostgreSQL tables, that contain `marker`."""
    if not store.backend.is_remote:
        paths = [path for path in store.backend.root.rglob("*") if path.is_file()]
        return [str(path) for path in paths if marker.encode() in path.read_bytes()]
    engine = store.backend.open_database()
    schemas = set(inspect(engine).get_schema_names()) - {"information_schema"}
    tables = [f"{schema}.{table}" for schema in schemas for table in inspect(engine).get_table_names(schema)]
    with engine.connect() as connection:
        dumps = {table: str(connection.execute(text(f"SELECT * FROM {table}")).all()) for table in tables}
    return [table for table, dump in dumps.items() if marker in dump]


def open_queue(store):
    return JobQueue(ServerConfig(), store, lambda: None)


def submit_marked_job(queue, key=None):
    dataset, settings = prepare_request(QUICK_REQUEST)
    dataset = replace(dataset, warnings=[MARKER])
    return queue.submit_job("train", "m", settings.model_copy(update={"label": MARKER}), dataset, key)


def populate_store(store, queue, model):
    """Add a live version, a held-back one, and a cancelled job whose data has not been removed."""
    for _ in range(2):
        store.publish("m", replace(model, settings=model.settings | {"label": MARKER}), activate=False)
    job = submit_marked_job(queue)
    with queue.repository.open_client() as client:
        client.cancel_workflow(job.id)
    return job


def kill_at_write(patch, write_index):
    """Raise SystemExit at write number `write_index` and every later one, as if the process had died there."""
    calls = count()
    writes = [(Path, "replace"), (Path, "unlink"), (shutil, "rmtree"), (JobRepository, "erase_jobs")]
    writes += [(postgres.PostgresBackend, name) for name in ("remove_file", "remove_directory", "run_transaction")]

    def patch_write(owner, name):
        write = getattr(owner, name)

        def write_unless_killed(*arguments, **options):
            if next(calls) >= write_index:
                raise SystemExit
            return write(*arguments, **options)

        patch.setattr(owner, name, write_unless_killed)

    for owner, name in writes:
        patch_write(owner, name)


@pytest.mark.long
@pytest.mark.parametrize("target", ["model", "job"])
def test_deletion_killed_at_any_write_has_no_effect_or_completes_at_next_start(store_location, model, target):
    store = Store(store_location)
    queue = open_queue(store)
    job = None
    for write_index in count():
        job = job or populate_store(store, queue, model)
        versions, is_killed = store.list_versions("m"), False
        with pytest.MonkeyPatch.context() as patch:
            kill_at_write(patch, write_index)
            try:
                queue.delete_model("m") if target == "model" else queue.delete_job(job.id)
            except SystemExit:
                is_killed = True
        assert not store.list_versions("m") or store.get_live_version("m") == versions[0]
        clean_up_store(store, queue.repository, 30)
        if queue.list_jobs(1, 0):
            assert (is_killed, store.list_versions("m")) == (True, versions)
            continue
        if target == "job":
            assert store.list_versions("m") == versions
            assert not find_traces(store, job.id)
            queue.delete_model("m")
        assert not find_traces(store)
        for directory in (f"{ROW_HASHES_DIRECTORY}/m", JOURNAL_DIRECTORY, job.directory):
            assert store.backend.list_files(directory) == []
        job = None
        if not is_killed:
            break
    assert write_index >= 4


def test_replayed_deletion_spares_later_versions_and_a_job_that_reuses_the_key(store_location, model):
    store = Store(store_location)
    queue = open_queue(store)
    store.publish("m", model)
    queue.cancel_job(submit_marked_job(queue, "monthly").id)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store.backend, "remove_file", lambda _: None)  # keeps the journal entry
        queue.delete_model("m")
    job = submit_marked_job(queue, "monthly")
    assert store.publish("m", model).version == 2
    clean_up_store(store, queue.repository, 30)
    assert (store.list_versions("m"), queue.get_job(job.id).state) == ([2], "queued")
    assert store.backend.list_directories(JOBS_DIRECTORY).keys() == {job.id}


def test_corrupt_journal_entry_deletes_nothing(tmp_path, model):
    store = Store(tmp_path)
    store.publish("m", model)
    entry = {"model": "m", "versions": [1], "jobs": {}, "sha256": "0" * 64}
    store.backend.write_file(f"{JOURNAL_DIRECTORY}/0.json", make_bytes_writer(json.dumps(entry).encode()))
    clean_up_store(store, open_queue(store).repository, 30)
    assert (store.list_versions("m"), store.backend.list_files(JOURNAL_DIRECTORY)) == ([1], [])


def test_version_deletion_killed_at_any_write_leaves_no_orphaned_row_hashes(tmp_path, model):
    for write_index in count():
        store = Store(tmp_path / str(write_index))
        store.publish("m", model)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            kill_at_write(patch, write_index)
            store.delete_version("m", 1)
            raise SystemExit
        if not store.list_versions("m"):
            break
    store.repair_models()
    assert not find_traces(store, "__metadata__")


def test_cleanup_removes_row_hashes_that_have_no_version(store_location, model):
    store = Store(store_location)
    for _ in range(2):
        store.publish("m", model, activate=False)
    store.backend.remove_file("m/2.safetensors")
    clean_up_store(store, open_queue(store).repository, 30)
    assert [filename[0] for filename in store.backend.list_files(f"{ROW_HASHES_DIRECTORY}/m")] == ["1"]


def test_repair_does_not_write_to_a_directory_that_is_not_a_model(tmp_path):
    index_path = tmp_path / "website/index.json"
    index_path.parent.mkdir()
    index_path.write_text("{}")
    Store(tmp_path).repair_models()
    assert (list(index_path.parent.iterdir()), index_path.read_text()) == ([index_path], "{}")


def test_repair_keeps_the_row_hashes_of_a_model_that_was_moved_away(tmp_path, model):
    store = Store(tmp_path / "models")
    store.publish("m", model)
    (tmp_path / "models/m").rename(tmp_path / "m")
    store.repair_models()
    assert not (tmp_path / "models/m").exists()
    (tmp_path / "m").rename(tmp_path / "models/m")
    assert store.load("m").row_hashes is not None


def test_repair_keeps_the_row_hashes_of_an_unreadable_model(tmp_path, model):
    store = Store(tmp_path)
    store.publish("m", model)

    def deny_access(function):  # chmod has no effect on root
        def call_unless_denied(path):
            if Path(path).is_relative_to(tmp_path / "m"):
                raise PermissionError(path)
            return function(path)

        return call_unless_denied

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "listdir", deny_access(os.listdir))
        patch.setattr(Path, "read_bytes", deny_access(Path.read_bytes))
        store.repair_models()
    assert store.load("m").row_hashes is not None


def test_unfinished_job_blocks_deletion(store_location, model):
    store = Store(store_location)
    queue = open_queue(store)
    store.publish("m", model)
    job = submit_marked_job(queue)
    with raises_error("conflict", job.id, "queued"):
        queue.delete_model("m")
    with raises_error("conflict", job.id, "queued"):
        queue.delete_job(job.id)
    assert store.list_versions("m") == [1]


def test_commands_list_and_delete(store_location, model, capsys):
    def run_command(*arguments):
        return main([*arguments, "--models", store_location]), "".join(capsys.readouterr())

    store = Store(store_location)
    store.publish("jobless", model)
    assert run_command("models", "jobless", "--delete-all")[0] == 0
    assert run_command("jobs", "0" * 32, "--delete")[0] == 1
    queue = open_queue(store)
    first_job, second_job = (populate_store(store, queue, model) for _ in range(2))
    assert_names(run_command("jobs")[1], first_job.id, second_job.id, "cancelled")
    assert json.loads(run_command("jobs", first_job.id, "--json")[1])["id"] == first_job.id
    assert [run_command("jobs", first_job.id, "--delete")[0] for _ in range(2)] == [0, 1]
    assert [job["id"] for job in json.loads(run_command("jobs", "--json")[1])["jobs"]] == [second_job.id]
    assert [run_command("models", "m", "--delete-all")[0] for _ in range(2)] == [0, 1]
    assert (store.list_models(), find_traces(store)) == ([], [])


@pytest.mark.long
def test_routes_leave_no_trace_of_trained_and_cancelled_jobs(tmp_path, store_location):
    names = {"model": "m", "feature_names": [f"{MARKER}-{index}" for index in range(8)]}
    with Server(tmp_path / "models", models=store_location, checkpoint_seconds=0.01) as server:
        store = open_server_store(server)
        first_job, second_job = (server.train(**QUICK_REQUEST, **names) for _ in range(2))
        assert server.delete(f"/jobs/{first_job['id']}").status_code == 204
        assert_problem(server.delete(f"/jobs/{first_job['id']}"), 404, "not_found")
        assert store.list_versions("m") == [1, 2]

        job_id = server.submit(**ENDLESS_REQUEST, **names)
        wait_until(lambda: len(store.backend.list_files(f"{JOBS_DIRECTORY}/{job_id}")) > 1)
        assert_problem(server.delete("/models/m"), 409, "conflict", job_id)
        server.post(f"/jobs/{job_id}/cancel").raise_for_status()
        assert server.delete("/models/m").status_code == 204
        assert_problem(server.delete("/models/m"), 404, "not_found")
        assert_problem(server.post("/predict", json={"model": "m", "features": [[0] * 8]}), 404, "not_found")
        assert server.get("/jobs").json() == []

        assert server.train(**QUICK_REQUEST, model="m")["version"] == 3
        server.stop()
        assert [find_traces(store, marker) for marker in (MARKER, job_id, second_job["id"])] == [[], [], []]
        assert job_id not in store.backend.list_directories(JOBS_DIRECTORY)
        assert "Traceback" not in server.log.read_text()
