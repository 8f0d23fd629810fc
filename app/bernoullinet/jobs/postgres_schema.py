"""Creates DBOS's tables in this application's PostgreSQL schema, and moves release 0.2.0's jobs there.

That release used DBOS's default schema, `dbos`, which other applications may share.
"""

import time

from dbos._migration import ensure_dbos_schema, run_dbos_migrations, should_migrate
from sqlalchemy import Connection, Engine, text

from bernoullinet.store.backends import StoreUnavailableError
from bernoullinet.store.backends.database import ADVISORY_LOCK, SCHEMA, create_schema, keep_transaction_alive

USE_LISTEN_NOTIFY = False  # LISTEN is session state, and its channels are shared by the whole database
LOCK_TIMEOUT_SECONDS = 30
_TRY_LOCK_SQL = "SELECT pg_try_advisory_xact_lock(hashtext('bernoullinet'), hashtext('.job tables'))"
_WORKFLOW_TABLES = (
    "workflow_status",  # first, since others refer to it
    "workflow_input",
    "workflow_output",
    "operation_outputs",
    "workflow_events",
    "workflow_events_history",
    "streams",
)


def migrate_job_tables(engine: Engine) -> None:
    """Do what `DBOS.migrate` does, but without its session lock and prepared statements, which PgBouncer breaks."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while should_migrate(engine, SCHEMA, USE_LISTEN_NOTIFY):
        if time.monotonic() > deadline:
            raise StoreUnavailableError(f"Another process has locked the job tables for {LOCK_TIMEOUT_SECONDS} s.")
        with engine.begin() as connection:
            create_schema(connection)
        # CREATE INDEX CONCURRENTLY waits for every snapshot, and a blocked or parameterized statement would hold one.
        with engine.begin() as connection, keep_transaction_alive(connection):
            if connection.exec_driver_sql(_TRY_LOCK_SQL).scalar():
                ensure_dbos_schema(engine, SCHEMA)
                run_dbos_migrations(engine, SCHEMA, USE_LISTEN_NOTIFY)
                return
        time.sleep(0.1)


def move_legacy_workflows(engine: Engine, application_name: str) -> None:
    """Move the workflows of `application_name` from the schema `dbos`, in one transaction. Other rows are untouched."""
    with engine.begin() as connection:
        if "application_name" not in _list_columns(connection, "dbos", "workflow_status"):
            return
        connection.execute(ADVISORY_LOCK, {"name": ".legacy jobs"})
        owner = {"owner": application_name}
        query = text("SELECT workflow_uuid FROM dbos.workflow_status WHERE application_name = :owner")
        workflow_ids = list(connection.scalars(query, owner))
        if not workflow_ids:
            return
        for table in _WORKFLOW_TABLES:
            shared_columns = _list_columns(connection, "dbos", table) & _list_columns(connection, SCHEMA, table)
            columns = ", ".join(shared_columns)
            select = f"SELECT {columns} FROM dbos.{table} WHERE workflow_uuid = ANY(:ids)"
            insert = f"INSERT INTO {SCHEMA}.{table} ({columns}) {select} ON CONFLICT DO NOTHING"
            connection.execute(text(insert), {"ids": workflow_ids})
        for table in reversed(_WORKFLOW_TABLES):
            connection.execute(text(f"DELETE FROM dbos.{table} WHERE workflow_uuid = ANY(:ids)"), {"ids": workflow_ids})
        for table in ("queues", "application_versions"):
            connection.execute(text(f"DELETE FROM dbos.{table} WHERE application_name = :owner"), owner)


def _list_columns(connection: Connection, schema: str, table: str) -> set[str]:
    """Return the table's quoted column names. The set is empty if the table is missing or the role cannot use it."""
    query = text(
        "SELECT quote_ident(attname) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid"
        " JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = :schema AND relname = :table AND attnum > 0"
        " AND NOT attisdropped AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
    )
    return set(connection.scalars(query, {"schema": schema, "table": table}))
