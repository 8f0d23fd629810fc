"""SQLAlchemy engines for PostgreSQL and SQLite, and translation of their errors.

PostgreSQL connections keep no session state, since PgBouncer may run each transaction on another one.
"""

import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, text
from sqlalchemy.engine import ExceptionContext

from bernoullinet.errors import InvalidInput, StorageFullError
from bernoullinet.store.backends import StoreUnavailableError

SCHEMA = "bernoullinet"  # holds every PostgreSQL table, including DBOS's
MAX_CONNECTIONS = 10  # to PostgreSQL, per engine
IDLE_TRANSACTION_TIMEOUT_SECONDS = 10  # PostgreSQL then aborts a paused process's transaction and releases its locks
SQLITE_BUSY_TIMEOUT_SECONDS = 10
ADVISORY_LOCK = text("SELECT pg_advisory_xact_lock(hashtext('bernoullinet'), hashtext(:name))")

_DEFAULT_PARAMETERS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "5"}
_URL_HINT = "expected postgresql://USER:PASSWORD@HOST/DATABASE, with any @ in the password encoded as %40"
_URL_PASSWORD = re.compile(r"^(\w+://[^:/@]*:)(?!\d+[/?][^@]*=)([^@]*)(?=@)")  # not a port before ?user=a@b
_DISK_FULL_MESSAGE = "The database's disk is full. Nothing was changed."
_parse_statement = cache(text)
_is_translating_errors = ContextVar("is_translating_errors", default=False)


def create_postgres_engine(database_url: str) -> Engine:
    """Create an engine that connects lazily. Errors never quote `database_url`, which may contain a password."""
    parameters = _DEFAULT_PARAMETERS | _parse_url(database_url) | {"client_encoding": "UTF8"}
    engine = create_engine(
        "postgresql+psycopg://",
        creator=partial(_connect_or_create, parameters),
        execution_options={"redacted_url": _build_redacted_url(parameters)},
        pool_size=MAX_CONNECTIONS,
        max_overflow=0,
        pool_pre_ping=True,
        hide_parameters=True,
    )

    @event.listens_for(engine, "begin")
    def set_idle_timeout(connection: Connection) -> None:
        if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            timeout = f"'{IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {timeout}")

    @event.listens_for(engine, "handle_error")
    def raise_if_disk_full(context: ExceptionContext) -> None:
        """Translate this error at its source, because DBOS would retry it until the disk has room."""
        if _is_translating_errors.get() and getattr(context.original_exception, "sqlstate", None) == "53100":
            raise StorageFullError(_DISK_FULL_MESSAGE)

    return engine


def _parse_url(database_url: str) -> dict[str, Any]:
    """Parse with libpq. SQLAlchemy's driver suffix and unencoded characters in the password are accepted too."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    url, is_postgres = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", database_url)
    url = _URL_PASSWORD.sub(lambda match: match[1] + quote(unquote(match[2]), safe=""), url)
    try:
        parameters = conninfo_to_dict(url) if is_postgres else None
    except (ProgrammingError, ValueError) as error:
        unknown_name = re.search(r'query parameter: ("\w+")', str(error)) if url.count("@") < 2 else None
        cause = f"libpq has no parameter {unknown_name[1]}" if unknown_name else _URL_HINT
        raise InvalidInput(f"invalid database URL: {cause}") from None
    if (
        parameters is None
        or "@" in f"{parameters.get('host')}{parameters.get('dbname')}"
        or not re.fullmatch(r"[\d,]*", str(parameters.get("port", "")))
    ):
        raise InvalidInput(f"invalid database URL: {_URL_HINT}")
    if not parameters.get("dbname"):
        raise InvalidInput(f"the database URL has no database name: {_URL_HINT}")
    return parameters


def _build_redacted_url(parameters: dict[str, Any]) -> str:
    hosts, ports = (parameters.get(name, "").split(",") for name in ("host", "port"))
    hosts = [f"[{host}]" if ":" in host else quote(host, safe="") for host in hosts]
    addresses = [f"{host}:{port}".removesuffix(":") for host, port in zip(hosts, cycle(ports))]
    return f"postgresql://{','.join(addresses)}/{parameters['dbname']}"


def _connect_or_create(parameters: dict[str, Any]) -> Any:
    """Connect to the database. Create it first if it is missing and the role has permission."""
    import psycopg
    from psycopg import sql

    connect = partial(psycopg.connect, prepare_threshold=None, **parameters)
    try:
        return connect()
    except psycopg.OperationalError as error:
        if parameters["dbname"] not in str(error):  # the cause is not a missing database
            raise
    with suppress(psycopg.Error), connect(dbname="postgres", autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(parameters["dbname"])))
    return connect()


def create_sqlite_engine(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))  # not parsed from a string: the path may contain % or ?
    options = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, "isolation_level": "IMMEDIATE"}
    engine = create_engine(url, connect_args=options, max_overflow=-1, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, record: Any) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")
        record.info["inode"] = path.stat().st_ino

    @event.listens_for(engine, "checkout")
    def check_inode(_: object, record: Any, __: object) -> None:
        """Discard a pooled connection whose database file has been deleted or replaced."""
        with suppress(OSError):
            if path.stat().st_ino == record.info["inode"]:
                return
        raise exc.DisconnectionError

    return engine


def execute_query(engine: Engine, statement: str, **parameters: Any) -> list[Any]:
    """Return the rows of one statement, without the round trips of a transaction. On SQLite it must be read-only."""
    with engine.connect() as connection:
        if engine.name != "sqlite":
            connection.execution_options(isolation_level="AUTOCOMMIT")
        return list(connection.execute(_parse_statement(statement), parameters))


def create_schema(connection: Connection) -> None:
    """Create SCHEMA if it is missing, under a lock that lasts until the end of the transaction."""
    connection.execute(ADVISORY_LOCK, {"name": ".tables"})
    if connection.scalar(text(f"SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'")):
        return  # CREATE SCHEMA IF NOT EXISTS needs the privilege even so
    query = text("SELECT has_database_privilege(current_database(), 'CREATE'), quote_ident(current_user)")
    may_create, role = connection.execute(query).one()
    if not may_create:
        raise StoreUnavailableError(
            f"The database has no schema {SCHEMA}, and role {role} lacks the CREATE privilege on the database. "
            f"As its owner, run: CREATE SCHEMA {SCHEMA} AUTHORIZATION {role}"
        )
    connection.execute(text(f"CREATE SCHEMA {SCHEMA}"))


@contextmanager
def keep_transaction_alive(connection: Connection) -> Iterator[None]:
    """Send empty queries from a thread, so that the idle timeout ends the transaction only if this process pauses."""
    driver_connection: Any = connection.connection.driver_connection
    stop_event = threading.Event()

    def send_queries() -> None:
        with suppress(connection.dialect.loaded_dbapi.Error):  # the transaction's next statement reports it
            while not stop_event.wait(IDLE_TRANSACTION_TIMEOUT_SECONDS / 4):
                driver_connection.execute("")

    thread = threading.Thread(target=send_queries, name="transaction keepalive", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def format_redacted_url(engine: Engine) -> str:
    return str(engine.get_execution_options()["redacted_url"])


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Convert a DBAPIError to StorageFullError if the disk is full, and otherwise to StoreUnavailableError."""
    token = _is_translating_errors.set(True)
    try:
        yield
    except exc.TimeoutError:
        raise build_busy_error() from None
    except exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        if "disk is full" in cause:  # SQLite's message
            raise StorageFullError(_DISK_FULL_MESSAGE) from None
        raise StoreUnavailableError(f"The database is unavailable: {cause}") from None
    finally:
        _is_translating_errors.reset(token)


def build_busy_error() -> StoreUnavailableError:
    return StoreUnavailableError(f"Timed out waiting for one of this process's {MAX_CONNECTIONS} database connections.")
