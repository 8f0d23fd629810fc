"""Corruption of each kind of stored file is detected, so no wrong model is published, served or copied."""

import shutil
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import inspect, text

from bernoullinet.cli import main
from bernoullinet.errors import CorruptModelError
from bernoullinet.jobs import attempt, handlers
from bernoullinet.jobs.queue import JobQueue
from bernoullinet.jobs.worker import clean_up_store
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store import copying
from bernoullinet.store.backends import make_bytes_writer
from bernoullinet.store.checksums import ChecksumError, load_checked_arrays, save_checked_arrays
from bernoullinet.store.model_store import ATTEMPTS_DIRECTORY, ROW_HASHES_DIRECTORY, Store
from support import ROOT
from support.errors import assert_names, raises_error
from support.jobs import QUICK_REQUEST, load_job_weights, prepare_request
from support.server import Server, make_toy_dataset

JOB_REQUEST = make_toy_dataset(60) | {"epochs": 4, "population": False, "early_stopping": False}


def flip_bit(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def iter_corruptions(store, path, count):
    """Flip one bit of the stored file at each of `count` evenly spaced offsets in turn, and then restore the file."""
    content = store.backend.read_file(path)
    for offset in np.linspace(0, len(content) - 1, count, dtype=int):
        store.backend.write_file(path, make_bytes_writer(flip_bit(content, offset)))
        yield offset
    store.backend.write_file(path, make_bytes_writer(content))


def find_only_path(store, directory, prefix=""):
    (filename,) = [name for name in store.backend.list_files(directory) if name.startswith(prefix)]
    return f"{directory}/{filename}"


def open_queue(store):
    return JobQueue(ServerConfig(), store, lambda: None)


@pytest.fixture
def store(store_location, model):
    """A store whose version 1 is live, 2 is held back and 3 is deleted."""
    store = Store(store_location)
    for offset in range(3):
        store.publish("m", replace(model, theta=model.theta + offset), activate=False)
    store.delete_version("m", 3)
    return store


@pytest.fixture
def run_job(store_location, monkeypatch):
    """Return the store, a queued job, and a function that runs it in this process and returns the published weights."""
    store = Store(store_location)
    queue = open_queue(store)
    dataset, settings = prepare_request(JOB_REQUEST)
    job = queue.submit_job("train", "m", settings, dataset, None)
    spec = queue.get_spec(job.id)
    for owner, name in ((attempt.DBOS, "set_event"), (attempt.DBOS, "write_stream")):
        monkeypatch.setattr(owner, name, lambda *_: None)
    monkeypatch.setattr(attempt.JobAttempt, "require_ownership", lambda _: None)

    def run_attempt():
        config = ServerConfig(device="cpu", checkpoint_seconds=1e-9)
        outcome = handlers.run_training(attempt.JobAttempt(spec, config, store, queue.repository, threading.Event()))
        store.run_transaction("m", lambda transaction: transaction.remove_job_entries([job.id]))
        return store.load("m", outcome["version"]).theta

    return store, job, run_attempt


def test_every_bit_flip_in_an_array_file_is_detected(tmp_path):
    path = tmp_path / "arrays"
    save_checked_arrays({"a": np.arange(6.0).reshape(2, 3), "e": np.zeros((3, 0))}, {"note": "text"}, path)
    assert load_checked_arrays(path)[1] == {"note": "text"}
    content = path.read_bytes()
    for offset in range(len(content)):
        path.write_bytes(flip_bit(content, offset))
        with pytest.raises(ChecksumError):
            load_checked_arrays(path, ["note"])


def test_corrupt_dataset_fails_the_job(run_job):
    store, job, run_attempt = run_job
    for _ in iter_corruptions(store, f"{job.directory}/data.safetensors", 20):
        with raises_error("corrupt_data"):
            run_attempt()
    assert store.list_versions("m") == []


@pytest.mark.long
def test_corrupt_checkpoint_is_discarded(run_job, caplog):
    store, job, run_attempt = run_job
    expected_weights = run_attempt()
    for _ in iter_corruptions(store, f"{job.directory}/checkpoint-training.safetensors", 8):
        assert np.array_equal(run_attempt(), expected_weights)
    assert caplog.messages.count("corrupt file discarded") == 8


def test_checkpoint_of_another_ensemble_size_is_discarded_with_later_ones(run_job):
    store, job, run_attempt = run_job
    expected_weights = run_attempt()
    with store.backend.open_local_file(f"{job.directory}/checkpoint-training.safetensors") as path:
        state = {name: np.concatenate([array, array]) for name, array in load_checked_arrays(path)[0].items()}
    for stage in ("training", "refitting"):
        path = f"{job.directory}/checkpoint-{stage}.safetensors"
        store.backend.write_file(path, partial(save_checked_arrays, state, {}))
    assert np.array_equal(run_attempt(), expected_weights)
    assert "checkpoint-refitting.safetensors" not in store.backend.list_files(job.directory)


@pytest.mark.long
def test_worker_publishes_only_the_job_whose_data_and_request_are_intact(store_location, tmp_path, model):
    store = Store(store_location)
    queue = open_queue(store)
    dataset, settings = prepare_request(QUICK_REQUEST)
    corrupt_request_job = queue.submit_job("train", "m", settings, dataset, None)
    inspector = inspect(queue.repository.engine)
    (schema,) = [name for name in inspector.get_schema_names() if inspector.has_table("workflow_input", name)]
    with queue.repository.engine.begin() as connection:
        connection.execute(text(f"UPDATE {schema}.workflow_input SET inputs = replace(inputs, '30', '31')"))
    corrupt_data_job, intact_job = (queue.submit_job("train", "m", settings, dataset, None) for _ in range(2))
    path = f"{corrupt_data_job.directory}/data.safetensors"
    content = store.backend.read_file(path)
    store.backend.write_file(path, make_bytes_writer(flip_bit(content, len(content) - 1)))  # the last row's label
    with Server(tmp_path / "models", models=store_location, concurrent_jobs=1) as server:
        assert np.array_equal(load_job_weights(server, server.wait(intact_job.id)), model.theta)
        assert [server.wait(job.id)["code"] for job in (corrupt_request_job, corrupt_data_job)] == ["corrupt_data"] * 2
        assert store.list_versions("m") == [1]


def test_corrupt_model_file_is_never_loaded(store):
    for _ in iter_corruptions(store, "m/1.safetensors", 30):
        with pytest.raises(CorruptModelError):
            store.load("m")


def test_corrupt_row_hashes_are_ignored(store):
    for _ in iter_corruptions(store, find_only_path(store, f"{ROW_HASHES_DIRECTORY}/m", "1-"), 10):
        assert store.load("m").row_hashes is None
    assert store.load("m").row_hashes is not None


def test_corrupt_attempt_count_does_not_fail_training(store_location):
    store = Store(store_location)
    assert [store.record_attempt("births", key) for key in ("mars", "venus")] == [0, 1]
    for _ in iter_corruptions(store, find_only_path(store, ATTEMPTS_DIRECTORY), 10):
        assert store.record_attempt("births", "mars") == 0


@pytest.mark.parametrize("filename", ["index.json", "index.backup.json"])
def test_corrupt_or_removed_index_changes_neither_live_version_nor_numbering(store, model, filename):
    content = store.backend.read_file(f"m/{filename}")
    store.backend.write_file(f"m/{filename}", make_bytes_writer(content.replace(b'"live":1', b'"live":2')))
    assert store.get_live_version("m") == 1
    for _ in iter_corruptions(store, f"m/{filename}", 30):
        assert store.get_live_version("m") == 1
    store.backend.remove_file(f"m/{filename}")
    assert store.publish("m", model, activate=False).version == 4
    assert store.get_live_version("m") == 1


def test_promotion_rebuilds_an_index_with_no_valid_copy(store, model):
    store.backend.remove_file("m/index.backup.json")
    store.backend.write_file("m/index.json", make_bytes_writer(store.backend.read_file("m/index.json")[:-9]))
    with raises_error("corrupt_model", "m/index.json", "--promote"):
        store.load("m")
    store.promote_version("m", 1)
    assert (store.publish("m", model, activate=False).version, store.get_live_version("m")) == (4, 1)


def test_cleanup_backs_up_the_index_of_an_earlier_release(tmp_path):
    store = Store(shutil.copytree(ROOT / "tests/fixtures/0.2.0/models", tmp_path / "models"))
    shutil.copy(tmp_path / "models/records/1.safetensors", tmp_path / "models/records/2.safetensors")
    clean_up_store(store, open_queue(store).repository, 30)
    store.backend.remove_file("records/index.json")
    assert store.get_live_version("records") == 1


def test_copy_names_each_corrupt_source_file_and_copies_nothing(store, store_location, tmp_path, capsys):
    dataset, settings = prepare_request(QUICK_REQUEST)
    job = open_queue(store).submit_job("train", "m", settings, dataset, None)
    store.record_attempt("births", "mars")
    paths = ["m/2.safetensors", "m/index.json", f"{job.directory}/data.safetensors"]
    paths += [find_only_path(store, f"{ROW_HASHES_DIRECTORY}/m", "2-"), find_only_path(store, ATTEMPTS_DIRECTORY)]
    for path in paths:
        for _ in iter_corruptions(store, path, 3):
            assert main(["copy", store_location, str(tmp_path / "target")]) == 1
            assert_names(capsys.readouterr().err, path, store.backend)
            assert not (tmp_path / "target").exists()
    assert main(["copy", store_location, str(tmp_path / "target")]) == 0


def test_copy_names_a_corrupt_target_file(store, tmp_path):
    target = Store(tmp_path / "target")
    copying.copy_models(store, target)
    for _ in iter_corruptions(target, "m/2.safetensors", 2):
        with raises_error("corrupt_data", "m/2.safetensors", target.backend):
            copying.copy_models(store, target)


def test_copy_reads_back_what_it_wrote(store, tmp_path, monkeypatch):
    def copy_with_bit_flip(source_file, target_file):
        is_corrupted = Path(source_file.name).name == "2.safetensors"
        target_file.write(flip_bit(source_file.read(), 100) if is_corrupted else source_file.read())

    target = Store(tmp_path / "target")
    with monkeypatch.context() as patch, raises_error("corrupt_data", "m/2.safetensors", target.backend):
        patch.setattr(shutil, "copyfileobj", copy_with_bit_flip)
        copying.copy_models(store, target)
    assert target.list_versions("m") == [1]
    assert copying.copy_models(store, target) == {"m": 2}
