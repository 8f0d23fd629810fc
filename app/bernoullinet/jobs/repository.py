"""Job records in DBOS, backed by PostgreSQL or by a SQLite file in the model directory.

DBOS makes every write. Reads are SQL on its system tables, which costs a fraction of its client's queries.
"""

import json
import re
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from filelock import FileLock
from sqlalchemy import Engine

from bernoullinet.jobs.migrations import delete_legacy_workflows, migrate_legacy_jobs
from bernoullinet.jobs.postgres_schema import migrate_job_tables, move_legacy_workflows
from bernoullinet.jobs.records import Job, JobSpec, JobState, Losses, build_corrupt_spec, number_losses, parse_job_spec
from bernoullinet.store.backends import StorageBackend, StoreUnavailableError
from bernoullinet.store.backends.database import SCHEMA, execute_query, translate_database_errors
from bernoullinet.store.checksums import add_checksum
from bernoullinet.store.description import ValidatedSections

# These values are stored with every job, and must not change.
APPLICATION_NAME, WORKFLOW_NAME = "bernoullinet", "job"
APPLICATION_VERSION = "2"  # DBOS assigns a job only to workers of the version that enqueued it
SHORT_QUEUE, LONG_QUEUE = "short", "long"
FINISHED_QUEUE = "ended"  # holds jobs that were imported already finished
PROGRESS_EVENT, LOSSES_STREAM = "progress", "losses"
SERIALIZER = DBOSPortableJSONSerializer()
STATE_BY_STATUS: dict[str, JobState] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "succeeded",
    "ERROR": "failed",
    "CANCELLED": "cancelled",
}
_PROGRESS_JOIN = f"LEFT JOIN {{0}}.workflow_events e ON e.workflow_uuid = s.workflow_uuid AND key = '{PROGRESS_EVENT}'"
_SELECT_JOBS = f"""
SELECT s.workflow_uuid AS id, status, created_at, completed_at, e.value AS progress,
    coalesce(i.inputs, s.inputs) AS inputs, coalesce(o.output, s.output) AS output, coalesce(o.error, s.error) AS error
FROM {{0}}.workflow_status s {_PROGRESS_JOIN}
LEFT JOIN {{0}}.workflow_input i ON i.workflow_uuid = s.workflow_uuid
LEFT JOIN {{0}}.workflow_output o ON o.workflow_uuid = s.workflow_uuid
"""


class JobRepository:
    def __init__(self, backend: StorageBackend, engine: Engine) -> None:
        self.engine = engine
        weakref.finalize(self, engine.dispose)
        self._backend = backend
        self._client = DBOSClient(
            system_database_engine=engine,
            dbos_system_schema=SCHEMA,
            application_name=APPLICATION_NAME,
            serializer=SERIALIZER,
            retry_connection_errors=False,
            lazy=True,
        )
        self._is_migrated = False
        self._migration_lock = threading.Lock()
        for schema in (Job, JobSpec, ValidatedSections):  # deferred at import, and slow enough to delay the first job
            schema.model_rebuild()

    @contextmanager
    def open_client(self) -> Iterator[DBOSClient]:
        """Yield the DBOS client. Migrate on first use and after an outage, since the database may return empty."""
        try:
            with translate_database_errors():
                with self._migration_lock:
                    if not self._is_migrated:
                        self._migrate_database()
                        self._is_migrated = True
                yield self._client
        except (StoreUnavailableError, OSError) as error:
            self._is_migrated = False
            raise StoreUnavailableError(str(error)) from None

    def add_job(self, spec: JobSpec) -> None:
        """Enqueue `spec`. Do nothing if a job with its id exists."""
        with self.open_client():
            self._enqueue_job(spec)

    def find_job(self, job_id: str) -> JobSpec | None:
        """Return the spec of a job, whose `job` has its current state and result."""
        if not re.fullmatch("[0-9a-f]{32}", job_id):
            return None
        rows = self._execute_query(f"{_SELECT_JOBS} WHERE s.workflow_uuid = :id", id=job_id)
        return _parse_row(rows[0]) if rows else None

    def iter_jobs(self, states: Collection[JobState] = (), limit: int = 2**62, offset: int = 0) -> Iterator[JobSpec]:
        """Yield a page of the jobs in `states`, by default in any, newest first."""
        statuses = ", ".join(f"'{name}'" for name, state in STATE_BY_STATUS.items() if state in states or not states)
        clauses = f"WHERE status IN ({statuses}) ORDER BY created_at DESC LIMIT :limit OFFSET :offset"
        return map(_parse_row, self._execute_query(f"{_SELECT_JOBS} {clauses}", limit=limit, offset=offset))

    def list_active_workflows(self) -> list[Any]:
        """Return the `id`, `queue` and `worker` of each queued or running workflow. A queued one has no worker."""
        return self._execute_query(
            "SELECT workflow_uuid AS id, queue_name AS queue, CASE status WHEN 'PENDING' THEN executor_id END AS worker"
            " FROM {0}.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"
        )

    def count_jobs(self, state: JobState, excluded_id: str | None = None) -> int:
        """Count the jobs that are `queued`, or those that are `running`."""
        workflows = [row for row in self.list_active_workflows() if row.queue != FINISHED_QUEUE]
        return sum(row.id != excluded_id and bool(row.worker) == (state == "running") for row in workflows)

    def get_progress(self, job_id: str) -> dict[str, Any]:
        """Return what earlier attempts at a running job reported. A first attempt may crash before it reports."""
        source = f"{{0}}.workflow_status s {_PROGRESS_JOIN} WHERE s.workflow_uuid = :id AND recovery_attempts > 1"
        rows = self._execute_query(f"SELECT e.value FROM {source}", id=job_id)
        return json.loads(rows[0].value or '{"starts": 1}') if rows else {}

    def read_losses(self, spec: JobSpec, offset: int = 0) -> tuple[Losses, int]:
        """Return the losses from the stream's entry `offset` on, with each epoch once, and the next entry's offset."""
        condition = f"workflow_uuid = :id AND key = '{LOSSES_STREAM}' AND \"offset\" >= :offset"
        query = f'SELECT value FROM {{0}}.streams WHERE {condition} ORDER BY "offset"'
        entries = [json.loads(value) for (value,) in self._execute_query(query, id=spec.job.id, offset=offset)]
        report_losses: Losses = []  # the epochs after a job's last progress report are only in its result
        if history := spec.job.report and spec.job.report.get("history"):
            report_losses = number_losses(zip_longest(history["train_loss"], history["validation_loss"]))
        losses: dict[int, Any] = {
            row[0]: tuple(row) for entry in (report_losses, spec.losses, *entries) for row in entry
        }
        return list(losses.values()), offset + len(entries)

    def export_specs(self) -> Iterator[JobSpec]:
        """Yield every job, oldest first, as a spec for another repository's `add_job`."""
        for spec in reversed(list(self.iter_jobs())):
            yield spec.model_copy(update={"losses": self.read_losses(spec)[0]}) if spec.job.is_finished else spec

    def delete_expired_jobs(self, cutoff_seconds: float) -> None:
        """Delete the records of the jobs that finished before the Unix time `cutoff_seconds`."""
        query = "SELECT workflow_uuid FROM {0}.workflow_status WHERE completed_at <= :cutoff LIMIT 500"
        while rows := self._execute_query(query, cutoff=max(cutoff_seconds, 0) * 1000):
            with self.open_client() as client:
                client.delete_workflows([job_id for (job_id,) in rows])

    def erase_jobs(self, job_ids: list[str]) -> None:
        """Delete job records. SQLite keeps deleted rows in free pages and in its log, so both are rewritten."""
        with self.open_client() as client:
            client.delete_workflows(job_ids)
            if self.engine.dialect.name == "sqlite":
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("VACUUM")
                    if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                        raise StoreUnavailableError("The job database is busy, so the deletion is incomplete. Retry.")

    def _execute_query(self, template: str, **parameters: Any) -> list[Any]:
        """Return the rows of a query, in whose `template` the schema is `{0}`."""
        schema = "main" if self.engine.name == "sqlite" else SCHEMA
        with self.open_client():
            return execute_query(self.engine, template.format(schema), **parameters)

    def _migrate_database(self) -> None:
        backend = self._backend
        with nullcontext() if backend.is_remote else FileLock(backend.prepare_lock_path("upgrade.lock")):
            if self.engine.name == "sqlite":
                DBOS.migrate(str(self.engine.url))
            else:
                migrate_job_tables(self.engine)
                move_legacy_workflows(self.engine, APPLICATION_NAME)
            delete_legacy_workflows(self._client)
            if not backend.is_remote:
                migrate_legacy_jobs(backend, self._enqueue_job)

    def _enqueue_job(self, spec: JobSpec) -> None:
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW_NAME,
            "workflow_id": spec.job.id,
            "queue_name": FINISHED_QUEUE if spec.job.is_finished else LONG_QUEUE if spec.long else SHORT_QUEUE,
            "app_version": APPLICATION_VERSION,
        }
        with self.engine.begin() as connection:  # `enqueue` would retry forever on a locked database
            self._client.enqueue_in_transaction(connection, options, add_checksum(spec.model_dump(mode="json")))
        if spec.job.state == "cancelled":
            self._client.cancel_workflow(spec.job.id)


def _parse_row(row: Any) -> JobSpec:
    """Parse a row of _SELECT_JOBS, whose values are in DBOS's portable JSON. A corrupt one is a failed job."""
    try:
        spec = parse_job_spec(json.loads(row.inputs)["positionalArgs"][0])
        if not spec.job.is_finished:
            state = STATE_BY_STATUS[row.status]
            fields = dict(spec.job) | json.loads(row.output if state == "succeeded" else row.progress or "{}")
            if state == "failed":
                error = json.loads(row.error)
                code = error.get("code")  # release 0.2.0 stored an HTTP status here
                fields |= {"error": error["message"], "code": code if isinstance(code, str) else None}
            finished = _format_timestamp(row.completed_at) if row.completed_at else None
            spec.job = Job.model_validate(fields | {"state": state, "finished": finished})
    except (ValueError, LookupError, TypeError):
        return build_corrupt_spec(row.id, _format_timestamp(row.created_at))
    return spec


def _format_timestamp(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
