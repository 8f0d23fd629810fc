"""PostgreSQL as it is deployed: shared, pooled, remote, full, and with restricted roles."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import quote

import psycopg
import pytest
from dbos import DBOS, DBOSClient

from bernoullinet import Store
from bernoullinet.jobs.records import Job, JobSpec
from bernoullinet.jobs.repository import JobRepository
from bernoullinet.jobs.worker import clean_up_store
from bernoullinet.store.backends import create_backend, database, make_bytes_writer
from support import ROOT
from support.errors import assert_problem, raises_error
from support.jobs import ENDLESS_REQUEST, QUICK_REQUEST, find_log_entries
from support.postgres import PASSWORD
from support.server import Server, find_free_port, wait_until

pytestmark = pytest.mark.long

JOB = Job(id="a" * 32, model="é", created="2027-01-01T00:00:00Z")


def open_repository(url):
    backend = create_backend(url)
    return JobRepository(backend, backend.open_database())


def list_job_ids(url):
    return {spec.job.id for spec in open_repository(url).iter_jobs()}


def assert_stores_files_and_jobs(url):
    backend, repository = create_backend(url), open_repository(url)
    backend.write_file("m/é.json", make_bytes_writer(b"\xff"))
    assert (backend.list_files("m"), backend.read_file("m/é.json")) == (["é.json"], b"\xff")
    repository.add_job(JobSpec(job=JOB))
    assert [spec.job for spec in repository.iter_jobs()] == [JOB]


def test_upgrade_moves_its_own_jobs_and_leaves_another_dbos_application_alone(postgres):
    fixture, url = ROOT / "tests/fixtures/0.2.0/postgres", postgres.get_url("cohabited")
    expected = json.loads((fixture / "expected.json").read_text())
    postgres.execute_sql("CREATE DATABASE cohabited")
    postgres.execute_sql((fixture / "dump.sql").read_text(), "cohabited")
    DBOS.migrate(url)
    other_client = DBOSClient(system_database_url=url)
    for name in ("train", "job", "cancelled"):
        other_client.enqueue({"workflow_name": name, "workflow_id": name, "queue_name": "short"})
    other_client.cancel_workflow("cancelled")
    other_client.destroy()
    other_rows_query = "SELECT * FROM dbos.workflow_status WHERE application_name IS NULL ORDER BY 1"
    other_rows = postgres.execute_sql(other_rows_query, "cohabited")
    ((stream_length,),) = postgres.execute_sql(
        f"SELECT count(*) FROM dbos.streams WHERE workflow_uuid = '{expected['killed']}'", "cohabited"
    )

    with ThreadPoolExecutor(3) as pool:  # replicas start together
        assert list(pool.map(lambda _: len(list_job_ids(url)), range(3))) == [4, 4, 4]
    repository = open_repository(url)
    jobs = {spec.job.id: spec.job for spec in repository.iter_jobs()}
    states = [jobs[expected[name]].state for name in ("finished", "killed", "queued")]
    assert states == ["succeeded", "running", "queued"]
    assert (jobs[expected["finished"]].version, jobs[expected["killed"]].progress.epoch) == (1, 30)
    assert repository.read_losses(repository.find_job(expected["killed"]))[1] == stream_length > 0
    assert repository.count_jobs("queued") == 1

    clean_up_store(Store(url), repository, keep_jobs_days=0)
    assert list_job_ids(url) == {expected["killed"], expected["queued"]}
    assert postgres.execute_sql("SELECT * FROM dbos.workflow_status ORDER BY 1", "cohabited") == other_rows
    assert len(other_rows) == 3
    for table, row_count in {"workflow_input": 3, "workflow_output": 0, "streams": 0, "queues": 0}.items():
        assert postgres.execute_sql(f"SELECT count(*) FROM dbos.{table}", "cohabited") == [(row_count,)]


def test_service_works_behind_pgbouncer_and_leaves_no_session_state(tmp_path, postgres):
    postgres.execute_sql("CREATE DATABASE pooled")
    with postgres.run_pgbouncer("pooled") as url, Server(tmp_path / "models", models=url) as server:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: server.get("/jobs").status_code, range(40))) == {200}
        assert [server.train(model="m", **QUICK_REQUEST)["version"] for _ in range(2)] == [1, 2]
        assert not find_log_entries(server.log, "the job queue cannot be reached")
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other_client:
            for _ in range(20):
                assert other_client.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)
                assert other_client.execute("SELECT * FROM pg_listening_channels()").fetchall() == []


def test_concurrent_transactions_share_a_capped_pool_without_deadlock(postgres):
    backend = create_backend(postgres.get_url("capped"))
    backend.initialize()
    connection_counts = []

    def increment_counter(transaction):
        count = int(backend.read_file("counter") or 0)  # through a second connection
        transaction.write_file("counter", make_bytes_writer(b"%d" % (count + 1)))
        connection_counts.extend(postgres.execute_sql("SELECT count(*) FROM pg_stat_activity WHERE datname = 'capped'"))

    with ThreadPoolExecutor(40) as pool:
        list(pool.map(lambda _: backend.run_transaction("counter", increment_counter), range(40)))
    assert backend.read_file("counter") == b"40"
    assert max(connection_counts) <= (10,)


def test_transaction_outlasts_the_idle_timeout_while_its_process_runs(postgres, monkeypatch):
    """A publish leaves its connection idle while it downloads the live version through another."""
    monkeypatch.setattr(database, "IDLE_TRANSACTION_TIMEOUT_SECONDS", 2)
    backend = create_backend(postgres.get_url("distant"))

    def write_after_delay(transaction):
        time.sleep(3)
        transaction.write_file("m/2.safetensors", make_bytes_writer(b"2"))

    backend.run_transaction("m", write_after_delay)
    assert backend.read_file("m/2.safetensors") == b"2"
    with raises_error("store_unavailable"), database.translate_database_errors(), backend.engine.begin() as connection:
        query = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction' AND datname = 'distant'"
        wait_until(lambda: not postgres.execute_sql(query), interval=0.2)
        connection.exec_driver_sql("SELECT 1")  # as a paused process would, which sends no keepalive


def test_role_without_create_privilege_needs_only_its_schema(postgres):
    postgres.execute_sql("CREATE DATABASE restricted")
    postgres.execute_sql(f"CREATE ROLE tenant LOGIN PASSWORD '{PASSWORD}'")
    DBOS.migrate(postgres.get_url("restricted"))  # another application's schema, which the role cannot read
    url = postgres.get_url("restricted").replace("tester", "tenant")
    for use_database in (create_backend(url).initialize, open_repository(url).list_active_workflows):
        with raises_error("store_unavailable", "CREATE SCHEMA bernoullinet AUTHORIZATION tenant"):
            use_database()
    postgres.execute_sql("CREATE SCHEMA bernoullinet AUTHORIZATION tenant", "restricted")
    assert_stores_files_and_jobs(url)


def test_sql_ascii_database_is_usable(postgres):
    postgres.execute_sql("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    assert_stores_files_and_jobs(postgres.get_url("ascii"))


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:{password}@127.0.0.1:{closed_port},127.0.0.1:{port}/urls?target_session_attrs=read-write",
        "postgresql://tester:{password}@{socket}:{port}/urls",
        "postgresql://tester:{password}@localhost:{port}/urls?host={socket}",
        "postgres://?dbname=urls&host={socket}&port={port}&user=tester&password={password}",
        "postgresql+psycopg://tester:{password}@127.0.0.1:{port}?dbname=urls",
    ],
)
def test_urls_are_read_as_libpq_reads_them(postgres, template):
    socket = quote(str(postgres.directory), safe="")
    url = template.format(password=PASSWORD, port=postgres.port, closed_port=find_free_port(), socket=socket)
    assert_stores_files_and_jobs(url)
    assert str(create_backend(url)).endswith(f":{postgres.port}/urls")


def test_password_may_hold_characters_that_libpq_requires_encoded(postgres):
    postgres.execute_sql("CREATE ROLE careless LOGIN CREATEDB PASSWORD 'a/b?c%'")
    assert create_backend(f"postgresql://careless:a/b?c%@127.0.0.1:{postgres.port}/careless").list_directories() == {}


def test_unknown_url_parameter_is_named():
    with raises_error("invalid_value", "ssl_mode"):
        create_backend("postgresql://127.0.0.1/models?ssl_mode=require")


@contextmanager
def mount_small_disk(postgres):
    path = postgres.directory / "disk"
    path.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m,mode=700", "tmpfs", path]).returncode:
        pytest.skip("this user may not mount a tmpfs")
    try:
        shutil.chown(path, postgres.user)
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def test_full_disk_rejects_new_jobs_and_does_not_stop_running_ones(tmp_path, postgres):
    with mount_small_disk(postgres) as disk:
        postgres.execute_sql(f"CREATE TABLESPACE small LOCATION '{disk}'")
        postgres.execute_sql("CREATE DATABASE crowded TABLESPACE small")
        try:
            with Server(tmp_path / "models", models=postgres.get_url("crowded")) as server:
                job_id = server.submit(model="endless", **ENDLESS_REQUEST)
                wait_until(lambda: server.get_job(job_id)["progress"]["epoch"])
                with suppress(OSError):
                    (disk / "ballast").write_bytes(bytes(24 * 2**20))
                wait_until(lambda: find_log_entries(server.log, "the job's progress cannot be stored"), timeout=60)
                assert_problem(server.post("/train", json=ENDLESS_REQUEST | {"model": "m"}), 507, "storage_full")
                (disk / "ballast").unlink()
                epoch = server.get_job(job_id)["progress"]["epoch"]
                wait_until(lambda: server.get_job(job_id)["progress"]["epoch"] > epoch)
                assert server.post(f"/jobs/{job_id}/cancel").is_success
                assert server.train(model="m", **QUICK_REQUEST)["version"] == 1
        finally:
            postgres.drop("crowded")
            postgres.execute_sql("DROP TABLESPACE small")
