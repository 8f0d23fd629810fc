"""Personal data that must not outlive a job or its process."""

import os
import signal
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest

from bernoullinet.births.user_files import read_table
from bernoullinet.evidence.study.reading import read_study_dataset
from bernoullinet.jobs.handlers import run_birth_study
from bernoullinet.jobs.queue import JobQueue
from bernoullinet.jobs.worker import clean_up_store
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.settings.server import ServerConfig
from bernoullinet.settings.training import StudySettings
from bernoullinet.store.backends import make_bytes_writer
from bernoullinet.store.model_store import Store
from bernoullinet.store.temporary import DIRECTORY_PREFIX, remove_orphaned_directories

KILLED_READER = """
import os, signal, sys
from bernoullinet.store.backends import create_backend

with create_backend(sys.argv[1]).open_local_file("directory/killed"):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.long
def test_cleanup_removes_the_downloads_of_killed_processes_only(postgres, tmp_path, monkeypatch):
    url = postgres.get_url("leaks")
    store = Store(url)
    for name in ("killed", "open"):
        store.backend.write_file(f"directory/{name}", make_bytes_writer(b"births"))
    process = subprocess.run([sys.executable, "-c", KILLED_READER, url], env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (process.returncode, len(list(tmp_path.rglob("killed")))) == (-signal.SIGKILL, 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with store.backend.open_local_file("directory/open") as path:
        clean_up_store(store, JobQueue(ServerConfig(), store, lambda: None).repository, 30)
        assert set(tmp_path.rglob("*")) == {path.parent, path}
    assert not list(tmp_path.iterdir())


def test_cleanup_keeps_directories_of_users_and_of_other_hosts(tmp_path, monkeypatch):
    foreign_names = {"bernoullinet-data-2024", "bernoullinet-tmp-models", "bernoullinet-tmp-0123456789ab-abcdefgh"}
    for name in (*foreign_names, f"{DIRECTORY_PREFIX}abcdefgh"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    remove_orphaned_directories()
    assert {path.name for path in tmp_path.iterdir()} == foreign_names


@pytest.mark.long
def test_study_job_result_omits_rare_towns(tmp_path):
    towns = ["Paris France"] * 59 + ["Bourges France"]
    rows = [f"{1900 + index}-{index % 12 + 1:02}-15,{7 * index % 24:02}:37,{town}" for index, town in enumerate(towns)]
    (tmp_path / "births.csv").write_text("\n".join(["birth_date,birth_time,town", *rows]))
    with (tmp_path / "births.csv").open("rb") as file:
        dataset = read_study_dataset(read_table(file, ReadOptions()), StudySettings())
    assert len(dataset.notes["places"]) == 2
    attempt = SimpleNamespace(
        begin_attempt=lambda: dataset,
        job=SimpleNamespace(settings={}),
        check_cancelled=lambda: None,
        store=Store(tmp_path / "models"),
    )
    result = run_birth_study(attempt)["result"]
    assert [place["rows"] for place in result["data"]["places"]] == [59]
    assert "Bourges" not in str(result)
