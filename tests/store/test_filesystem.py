"""The filesystem backend under crashes, pauses and races, injected at each rename."""

import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from bernoullinet.store.backends import locks
from bernoullinet.store.model_store import Store
from support.server import wait_until


def publish_for_job(store, model):
    """Publish `model` on behalf of job `j`."""
    return store.run_transaction("m", lambda transaction: transaction.publish_version(model, True, "j"))


def interrupt_at_rename(patch, rename_index, interrupt):
    """Call `interrupt` just before rename number `rename_index`. Return a list that is empty until then."""
    replace, calls, reached = Path.replace, count(), []

    def replace_with_interrupt(path, target):
        if next(calls) == rename_index:
            reached.append(target)
            interrupt()
        return replace(path, target)

    patch.setattr(Path, "replace", replace_with_interrupt)
    return reached


def simulate_crash():
    raise SystemExit


def test_crash_at_any_step_of_publishing_leaves_one_version_or_none(tmp_path, model):
    for step in count():
        store = Store(tmp_path / str(step))
        store.publish("m", model)
        store.publish("m", model, activate=False)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
            reached = interrupt_at_rename(patch, step, simulate_crash)
            publish_for_job(store, model)
            simulate_crash()
        expected = ([1, 2, 3], 3) if store.find_publication("m", "j") else ([1, 2], 1)
        assert (store.list_versions("m"), store.get_live_version("m")) == expected
        assert publish_for_job(store, model).version == 3
        assert (store.list_versions("m"), store.get_live_version("m")) == ([1, 2, 3], 3)
        assert store.load("m").row_hashes is not None
        if not reached:
            break
    assert step >= 6


def test_version_is_renamed_only_after_all_that_it_needs_is_on_disk(tmp_path, monkeypatch, model):
    """After a power loss, a file has only what its fsync covered, and a directory only the entries that its own did."""
    fsync, replace = os.fsync, Path.replace
    synced_files, synced_entries, unsynced_paths = set(), set(), []

    def record_fsync(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            synced_entries.update((status.st_ino, name) for name in os.listdir(descriptor))  # noqa: PTH208
        else:
            synced_files.add(status.st_ino)

    def list_unsynced_paths():
        paths = [path for path in tmp_path.rglob("*") if "turns" not in path.parts]
        lost_entries = [path for path in paths if (path.parent.stat().st_ino, path.name) not in synced_entries]
        return lost_entries + [path for path in paths if path.is_file() and path.stat().st_ino not in synced_files]

    def check_and_replace(path, target):
        assert path.stat().st_ino in synced_files
        if target.name == "1.safetensors":
            unsynced_paths.append(list_unsynced_paths())
            assert len([*tmp_path.rglob("index*.json"), *tmp_path.rglob("1-*.safetensors")]) == 3
        return replace(path, target)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(Path, "replace", check_and_replace)
    Store(tmp_path / "new/models").publish("m", model)
    assert (unsynced_paths, list_unsynced_paths()) == ([[]], [])


def test_writer_paused_at_any_step_neither_blocks_nor_overwrites_others(tmp_path, monkeypatch, model):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 0.05)
    for step in range(6):
        store, resume_event = Store(tmp_path / str(step)), threading.Event()
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
            reached = interrupt_at_rename(patch, step, partial(resume_event.wait, 90))
            paused = pool.submit(publish_for_job, store, model)
            wait_until(lambda reached=reached: reached, interval=0.001)
            publication = publish_for_job(store, model)
            later_version = store.publish("m", model).version
            resume_event.set()
            assert paused.result(90) == publication
        assert store.list_versions("m") == [publication.version, later_version]
        assert store.get_live_version("m") == later_version


def test_writers_that_fence_each_other_get_distinct_version_numbers(tmp_path, monkeypatch, model):
    """The lock timeout is raised after 20 acquisitions, since a slow machine could otherwise livelock."""
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 0.01)
    store, fence, fence_counter = Store(tmp_path), locks._fence_previous_holders, count()

    def fence_and_count(staging_path):
        if next(fence_counter) == 20:
            monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 60)
        fence(staging_path)

    monkeypatch.setattr(locks, "_fence_previous_holders", fence_and_count)
    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(lambda _: store.publish("m", model).version, range(24), timeout=90))
    assert sorted(versions) == store.list_versions("m")
