"""The PostgreSQL backend, for hosts that share no disk. A file is stored as chunks of up to 1 MiB, one per row."""

import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, text

from bernoullinet.store.backends import FileWriter, Revision, StoreUnavailableError, Transaction
from bernoullinet.store.backends.database import (
    ADVISORY_LOCK,
    MAX_CONNECTIONS,
    build_busy_error,
    create_postgres_engine,
    create_schema,
    execute_query,
    format_redacted_url,
    keep_transaction_alive,
    translate_database_errors,
)
from bernoullinet.store.files import translate_disk_errors
from bernoullinet.store.temporary import create_temporary_directory

CHUNK_BYTES = 2**20
TRANSACTION_SLOT_TIMEOUT_SECONDS = 30

_SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS bernoullinet.files (
    folder text, name text, changed bigint NOT NULL, size bigint NOT NULL, PRIMARY KEY (folder, name)
);
CREATE TABLE IF NOT EXISTS bernoullinet.parts (
    folder text, name text, number integer, content bytea NOT NULL, PRIMARY KEY (folder, name, number),
    FOREIGN KEY (folder, name) REFERENCES bernoullinet.files ON DELETE CASCADE
);
ALTER TABLE bernoullinet.parts ALTER content SET STORAGE EXTERNAL;
CREATE UNLOGGED TABLE IF NOT EXISTS bernoullinet.beats (process text PRIMARY KEY, beat bigint, backend integer);
"""
_NOW_NS_SQL = "CAST(extract(epoch FROM clock_timestamp()) * 1e9 AS bigint)"
_FILE_CONDITION = "folder = :folder AND name = :name"


class PostgresBackend:
    is_remote = True

    def __init__(self, database_url: str) -> None:
        self.engine = create_postgres_engine(database_url)
        weakref.finalize(self, self.engine.dispose)
        self._has_tables = False
        # A transaction holds one connection while it reads through another, so transactions must not take them all.
        self._transaction_slots = threading.Semaphore(MAX_CONNECTIONS // 2)

    def __str__(self) -> str:
        return format_redacted_url(self.engine)

    def initialize(self) -> None:
        with translate_database_errors(), self.engine.begin() as connection:
            if connection.scalar(text("SELECT to_regclass('bernoullinet.beats')")) is None:
                create_schema(connection)
                connection.exec_driver_sql(_SCHEMA_SQL)
        self._has_tables = True

    def list_directories(self, parent: str = "") -> dict[str, int]:
        prefix = f"{parent}/" if parent else ""
        rows = self._execute_query(
            "SELECT split_part(substr(folder, length(:prefix) + 1), '/', 1), max(changed) FROM bernoullinet.files"
            " WHERE starts_with(folder, :prefix) GROUP BY 1",
            prefix=prefix,
        )
        return {name: modified_ns for name, modified_ns in rows if name}

    def list_files(self, directory: str) -> list[str]:
        rows = self._execute_query("SELECT name FROM bernoullinet.files WHERE folder = :path", path=directory)
        return [name for (name,) in rows]

    def get_revision(self, path: str) -> Revision | None:
        query = f"SELECT changed, size FROM bernoullinet.files WHERE {_FILE_CONDITION}"
        rows = self._execute_query(query, **_build_key(path))
        return Revision(*rows[0]) if rows else None

    def read_file(self, path: str) -> bytes | None:
        rows = self._execute_query(
            "SELECT content FROM bernoullinet.files LEFT JOIN bernoullinet.parts USING (folder, name)"
            f" WHERE {_FILE_CONDITION} ORDER BY number",
            **_build_key(path),
        )
        return b"".join(content or b"" for (content,) in rows) if rows else None

    def open_local_file(self, path: str, *, header_only: bool = False) -> AbstractContextManager[Path]:
        def download_snapshot(local_path: Path) -> None:
            with self._begin_transaction() as connection:
                connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
                _download_file(connection, path, local_path, header_only)

        return _write_temporary_file(path, download_snapshot)

    def write_file(self, path: str, writer: FileWriter, *, reserve_bytes: int = 0) -> None:
        """PostgreSQL does not report its free space, so `reserve_bytes` is ignored."""
        with _write_temporary_file(path, writer) as temporary_path, self._begin_transaction() as connection:
            _upload_file(connection, path, temporary_path)

    def remove_file(self, path: str) -> None:
        with self._begin_transaction() as connection:
            _PostgresTransaction(connection).remove_file(path)

    def remove_directory(self, directory: str) -> None:
        self._execute_query("DELETE FROM bernoullinet.files WHERE folder = :path RETURNING name", path=directory)

    def run_transaction[Result](self, lock_name: str, operation: Callable[[Transaction], Result]) -> Result:
        if not self._transaction_slots.acquire(timeout=TRANSACTION_SLOT_TIMEOUT_SECONDS):
            raise build_busy_error()
        try:
            with self._begin_transaction() as connection:
                connection.execute(ADVISORY_LOCK, {"name": lock_name})
                with keep_transaction_alive(connection):
                    return operation(_PostgresTransaction(connection))
        finally:
            self._transaction_slots.release()

    def open_database(self) -> Engine:
        return self.engine

    def prepare_lock_path(self, name: str) -> Path:
        digest = hashlib.sha256(f"{self}/{name}".encode()).hexdigest()[:16]
        return Path(tempfile.gettempdir(), f"bernoullinet-{os.getuid()}-{digest}.lock")

    def remove_stale_data(self) -> None:
        self._execute_query(f"DELETE FROM bernoullinet.beats WHERE beat < {_NOW_NS_SQL} - 3600e9 RETURNING process")

    def record_heartbeat(self, process_id: str) -> None:
        """Store the connection's pid with the heartbeat: that connection closes as soon as the process dies."""
        self._execute_query(
            f"INSERT INTO bernoullinet.beats VALUES (:process, {_NOW_NS_SQL}, pg_backend_pid()) ON CONFLICT (process)"
            " DO UPDATE SET beat = excluded.beat, backend = excluded.backend RETURNING process",
            process=process_id,
        )

    def read_heartbeats(self) -> dict[str, int]:
        query = "SELECT process, beat FROM bernoullinet.beats JOIN pg_stat_activity ON pid = backend"
        return dict(self._execute_query(query))

    def _execute_query(self, statement: str, **parameters: Any) -> list[Any]:
        with self._use_tables():
            return execute_query(self.engine, statement, **parameters)

    @contextmanager
    def _begin_transaction(self) -> Iterator[Connection]:
        with self._use_tables(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def _use_tables(self) -> Iterator[None]:
        try:
            if not self._has_tables:
                self.initialize()
            with translate_database_errors():
                yield
        except StoreUnavailableError:
            self._has_tables = False  # the database may be empty when it returns
            raise


class _PostgresTransaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def write_file(self, path: str, writer: FileWriter, *prerequisites: tuple[str, FileWriter]) -> None:
        for file_path, file_writer in (*prerequisites, (path, writer)):
            with _write_temporary_file(file_path, file_writer) as temporary_path:
                _upload_file(self._connection, file_path, temporary_path)

    def remove_file(self, path: str) -> None:
        self._connection.execute(text(f"DELETE FROM bernoullinet.files WHERE {_FILE_CONDITION}"), _build_key(path))


def _build_key(path: str) -> dict[str, Any]:
    directory, _, name = path.rpartition("/")
    return {"folder": directory, "name": name}


@contextmanager
def _write_temporary_file(path: str, writer: FileWriter) -> Iterator[Path]:
    """Yield a private file that `writer` has written. It keeps the filename of `path`, which errors quote."""
    with create_temporary_directory() as directory:
        temporary_path = directory / _build_key(path)["name"]
        with translate_disk_errors("temporary files"):
            writer(temporary_path)
        yield temporary_path


def _upload_file(connection: Connection, path: str, source: Path) -> None:
    upsert_file = text(
        f"INSERT INTO bernoullinet.files VALUES (:folder, :name, {_NOW_NS_SQL}, :size)"
        " ON CONFLICT (folder, name) DO UPDATE SET changed = excluded.changed, size = excluded.size"
    )
    insert_chunk = text("INSERT INTO bernoullinet.parts VALUES (:folder, :name, :number, :content)")
    connection.execute(upsert_file, _build_key(path) | {"size": source.stat().st_size})
    connection.execute(text(f"DELETE FROM bernoullinet.parts WHERE {_FILE_CONDITION}"), _build_key(path))
    with source.open("rb") as file:
        for chunk_index, content in enumerate(iter(partial(file.read, CHUNK_BYTES), b"")):
            connection.execute(insert_chunk, _build_key(path) | {"number": chunk_index, "content": content})


def _download_file(connection: Connection, path: str, target: Path, header_only: bool) -> None:
    size = connection.scalar(text(f"SELECT size FROM bernoullinet.files WHERE {_FILE_CONDITION}"), _build_key(path))
    if size is None:
        raise FileNotFoundError(path)
    select_chunk = text(f"SELECT content FROM bernoullinet.parts WHERE {_FILE_CONDITION} AND number = :number")
    required_bytes = size
    with target.open("wb") as file:
        for chunk_index, start in enumerate(range(0, size, CHUNK_BYTES)):
            if start >= required_bytes:
                break
            content = connection.scalar(select_chunk, _build_key(path) | {"number": chunk_index}) or b""
            if header_only and chunk_index == 0:
                required_bytes = 8 + int.from_bytes(content[:8], "little")
            file.write(content)
    os.truncate(target, size)
