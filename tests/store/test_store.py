"""`Store`, which must behave identically on each storage backend."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load, save_file

from bernoullinet import Model, Store, load_model, save_model
from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.api.serving.registry import ModelRegistry
from bernoullinet.cli import main
from bernoullinet.errors import ConflictError, CorruptModelError, NotFoundError, UnavailableError
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store import model_file
from bernoullinet.store.backends import make_bytes_writer
from bernoullinet.store.copying import copy_models
from bernoullinet.store.files import read_arrays
from bernoullinet.store.index import load_index
from bernoullinet.store.model_store import RECENT_JOB_ENTRY_COUNT, ROW_HASHES_DIRECTORY
from support import ROOT
from support.errors import assert_names, raises_error
from support.server import copy_example_model, find_free_port

FORMAT_1_FILE = ROOT / "tests/fixtures/0.1.0/models/records/1.safetensors"


def list_version_numbers(page):
    return [version["version"] for version in page["versions"]]


def test_version_numbers_are_never_reused_and_live_version_is_deleted_last(store_location, model):
    store = Store(store_location)
    assert [store.publish("m", model).version for _ in range(2)] == [1, 2]
    with pytest.raises(ConflictError):
        store.delete_version("m", 2)
    store.delete_version("m", 1)
    store.delete_version("m", 2)
    assert store.list_models() == store.backend.list_files(f"{ROW_HASHES_DIRECTORY}/m") == []
    with pytest.raises(NotFoundError):
        store.load("m")
    assert store.publish("m", model, activate=False).version == store.get_live_version("m") == 3


def test_concurrent_writers_get_distinct_version_numbers_and_one_key(store_location, model):
    stores = [Store(store_location) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        keys = set(pool.map(Store.get_or_create_key, stores))
        versions = list(pool.map(lambda store: store.publish("m", model).version, stores * 3))
    assert sorted(versions) == stores[0].list_versions("m") == list(range(1, 13))
    assert len(keys) == 1


def test_model_trained_with_activate_false_is_not_activated(store_location, model):
    store, inactive_model = Store(store_location), replace(model, settings=model.settings | {"activate": False})
    published = [
        store.publish("m", model),
        store.publish("m", inactive_model),
        store.publish("m", inactive_model, activate=True),
    ]
    assert [publication.activated for publication in published] == [True, False, True]


def test_version_keeps_its_held_back_reason_until_it_is_promoted_or_deleted(store_location, model):
    store = Store(store_location)
    for _ in range(RECENT_JOB_ENTRY_COUNT + 4):
        store.publish("m", model, activate=False)
    assert store.describe_version("m", 2)["held_back"] == "activate is false"
    store.promote_version("m", 2)
    store.delete_version("m", 3)
    reasons = [version.get("held_back") for version in store.describe_model("m")["versions"]]
    assert reasons[:3] == [None, None, "activate is false"]
    assert "3" not in load_index(store.backend, "m").held_back


def test_delete_with_stale_expected_live_deletes_nothing(store_location, model):
    store = Store(store_location)
    store.publish("m", model)
    store.publish("m", model, activate=False)
    store.promote_version("m", 2)
    store.delete_version("m", 1, expected_live=2)
    with raises_error("conflict", "'m'", 2, 1):
        store.delete_version("m", 2, expected_live=1)
    assert store.list_versions("m") == [2]


def test_pages_start_at_the_newest_version_and_first_page_includes_the_live_one(store_location, model):
    store = Store(store_location)
    for _ in range(6):
        store.publish("m", model, activate=False)
    first, second = (store.describe_model("m", limit=2, offset=offset, with_reports=False) for offset in (0, 2))
    assert (list_version_numbers(first), list_version_numbers(second), first["total"], first["live"]) == (
        [1, 5, 6],
        [3, 4],
        6,
        1,
    )
    assert "report" not in first["versions"][0]
    assert store.describe_version("m", 3)["report"]["rows"] == model.report["rows"]


def test_large_version_round_trips_and_corrupt_version_is_reported(store_location):
    rng, store = np.random.default_rng(0), Store(store_location)
    large = Model.from_weights([rng.random((900, 900)), rng.random((1, 900))], [np.zeros(900), np.zeros(1)])
    store.publish("m", large)
    assert np.array_equal(store.load("m").theta, large.theta)
    store.backend.write_file("m/2.safetensors", make_bytes_writer(store.export_version("m", 1)[:-10]))
    intact, truncated = store.describe_model("m")["versions"]
    assert intact["dims"] == [900, 900, 1]
    assert truncated["error"].startswith("2.safetensors")
    with pytest.raises(CorruptModelError):
        store.promote_version("m", 2)


def test_training_row_hashes_are_stored_outside_the_model_file(store_location, model, tmp_path):
    store = Store(store_location)
    store.publish("m", model)
    assert np.array_equal(store.load("m").row_hashes.keys, model.row_hashes.keys)
    assert np.array_equal(store.load("m").row_hashes.origin, model.row_hashes.origin)
    save_model(model, tmp_path / "saved")
    for content in (
        store.backend.read_file("m/1.safetensors"),
        store.export_version("m", 1),
        (tmp_path / "saved").read_bytes(),
    ):
        assert not [name for name in load(content) if "seen" in name]
    save_model(replace(model, theta=model.theta + 1), tmp_path / "other")
    store.backend.write_file("m/1.safetensors", make_bytes_writer((tmp_path / "other").read_bytes()))
    assert store.load("m").row_hashes is None


def test_format_1_file_keeps_row_hashes_and_export_omits_them_and_the_filename(store_location, tmp_path):
    arrays, metadata = read_arrays(FORMAT_1_FILE)
    text = metadata["model"].replace('"rows_read":', '"file":{"name":"patients.csv"},"rows_read":')
    save_file(
        arrays, tmp_path / "old", metadata | {"model": text, "sha256": model_file._compute_checksum(text, arrays)}
    )
    store = Store(store_location)
    store.backend.write_file("m/1.safetensors", make_bytes_writer((tmp_path / "old").read_bytes()))
    old = store.load("m")
    assert (len(old.row_hashes.keys), old.report["data"]["file"]["name"]) == (80, "patients.csv")
    assert main(["export", "m", "-o", str(tmp_path / "out.safetensors"), "--models", store_location]) == 0
    assert b"patients" not in (tmp_path / "out.safetensors").read_bytes()
    exported, X = load_model(tmp_path / "out.safetensors"), np.ones((1, old.dims[0]))
    assert (exported.row_hashes, exported.predict_probability(X)) == (None, old.predict_probability(X))


def test_copy_round_trip_loses_and_overwrites_nothing(store_location, model, tmp_path):
    source, target, round_trip = Store(tmp_path / "source"), Store(store_location), Store(tmp_path / "back")
    for _ in range(4):
        source.publish("m", model)
    source.promote_version("m", 2)
    source.delete_version("m", 4)
    source.record_attempt("births", "mars")
    key = source.get_or_create_key()
    assert copy_models(source, target) == copy_models(source, target) == copy_models(target, round_trip) == {"m": 3}
    assert (round_trip.describe_model("m"), round_trip.get_or_create_key()) == (source.describe_model("m"), key)
    assert np.array_equal(round_trip.load("m").row_hashes.keys, model.row_hashes.keys)
    assert round_trip.record_attempt("births", "venus") == 1
    assert target.publish("m", model).version == 5
    with raises_error("conflict", "'m'", 5):
        copy_models(source, target)


def test_readiness_requires_the_default_model_and_the_directory(tmp_path, model):
    store = Store(copy_example_model(tmp_path / "models"))
    store.publish("example", model, activate=False)
    registry = ModelRegistry(store, "cpu", Metrics())
    registry.refresh_all()
    assert registry.get_unready_reason("example") is None
    assert_names(registry.get_unready_reason("exmaple"), "default_model")
    assert registry.live["example"].is_example, "add the new example's weights_digest to EXAMPLE_WEIGHTS"
    store.promote_version("example", 2)
    registry.refresh_all()
    assert not registry.live["example"].is_example

    shutil.move(tmp_path / "models", tmp_path / "unmounted")
    registry.refresh_all()
    assert_names(registry.get_unready_reason(None), "directory")
    assert list(registry.live) == ["example"]
    with pytest.raises(UnavailableError):
        store.publish("m", model)
    shutil.move(tmp_path / "unmounted", tmp_path / "models")
    registry.refresh_all()
    assert registry.get_unready_reason(None) is None


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/models",
        "postgresql://me@127.0.0.1:{port}/models?password=hunter2",
        "postgresql://me:my@hunter2@127.0.0.1:{port}/models",
        "postgresql://me:hunter2@127.0.0.1:port/models",
        "mysql://me:hunter2@127.0.0.1:{port}/models",
        '"postgresql://me:hunter2@127.0.0.1:{port}/models"',  # docker's --env-file keeps the quotes
        "jdbc:postgresql://127.0.0.1:{port}/models?password=hunter2",
    ],
)
def test_no_message_shows_the_password(url, capsys):
    url = url.format(port=find_free_port())
    assert main(["models", "--models", url]) == 1
    message = capsys.readouterr().err
    assert "database" in message
    assert "hunter2" not in message + repr(ServerConfig(models=url))


def test_settings_reach_a_child_process_unchanged(monkeypatch):
    config = ServerConfig(models="postgresql://me:pw@db/models", cors_origins="https://a.test", worker_timeout=2.5)
    for name, value in config.to_environment().items():
        monkeypatch.setenv(name, value)
    assert ServerConfig() == config


def test_non_postgres_database_url_is_rejected_without_being_echoed():
    with raises_error("invalid_value", "postgresql://") as raised:
        ServerConfig(database_url="mysql://user:secret@localhost/jobs")
    assert "secret" not in str(raised.value)


WINDOWS_SIMULATION = """
import fcntl, os, sys
import filelock  # imported first: it has its own Windows implementation

def fake_open(path, flags, *args, real_open=os.open, **kwargs):
    if os.path.isdir(path) and sys._getframe(1).f_globals["__name__"].startswith("bernoullinet"):
        raise PermissionError(13, "a directory cannot be opened", path)
    return real_open(path, flags, *args, **kwargs)

def fake_fsync(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(9, "fsync requires a writable file descriptor")

from bernoullinet import Store, load_model, save_model
os.open, os.fsync, sys.modules["fcntl"], sys.modules["resource"] = fake_open, fake_fsync, None, None
save_model(load_model(sys.argv[1]), "deep/er/model")
store = Store("models")
for _ in range(2):
    store.publish("m", load_model("deep/er/model"))
store.promote_version("m", 1)
store.delete_version("m", 2)
print(store.list_versions("m"), len(store.get_or_create_key()))
"""


@pytest.mark.skipif(os.name != "posix", reason="simulates Windows on a POSIX system")
def test_model_files_and_store_work_without_posix_only_calls(tmp_path):
    command = [sys.executable, "-c", WINDOWS_SIMULATION, FORMAT_1_FILE]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "[1] 48\n"
