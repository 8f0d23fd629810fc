"""The storage backend interface, implemented for a directory and for PostgreSQL."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from bernoullinet.errors import ErrorCode, UnavailableError

if TYPE_CHECKING:
    from sqlalchemy import Engine

SQLITE_PATH = ".state/jobs.sqlite"  # the database of a backend that is not remote

FileWriter = Callable[[Path], object]  # writes a file's contents to the given local path


class StoreUnavailableError(UnavailableError):
    """The model directory or the database is temporarily unreachable."""

    code: ErrorCode = "store_unavailable"


class Revision(NamedTuple):
    modified_ns: int  # since the Unix epoch
    size: int


class Transaction(Protocol):
    """Writes made while holding a lock. None takes effect before an earlier one."""

    def write_file(self, path: str, writer: FileWriter, *prerequisites: tuple[str, FileWriter]) -> None:
        """Write `prerequisites` too, in one batch. They take effect in any order, but before `path`."""

    def remove_file(self, path: str) -> None: ...


class StorageBackend(Protocol):
    """Stores files at paths such as `champions/2.safetensors`. `str()` gives the location, without any password.

    Methods raise StoreUnavailableError if it is unreachable, and StorageFullError if its disk is full.
    """

    is_remote: bool

    def initialize(self) -> None:
        """Create the storage if it does not exist. Afterwards, its absence is an error."""

    def list_directories(self, parent: str = "") -> dict[str, int]:
        """Return the modification time, in nanoseconds, of each direct subdirectory of `parent`."""

    def list_files(self, directory: str) -> list[str]: ...

    def get_revision(self, path: str) -> Revision | None: ...

    def read_file(self, path: str) -> bytes | None:
        """Return a small file's contents, or None if it does not exist."""

    def open_local_file(self, path: str, *, header_only: bool = False) -> AbstractContextManager[Path]:
        """Yield a local path to the file, or raise FileNotFoundError. `header_only` may zero a safetensors' arrays."""

    def write_file(self, path: str, writer: FileWriter, *, reserve_bytes: int = 0) -> None:
        """Write a file atomically, provided that `reserve_bytes` of the disk remain free."""

    def remove_file(self, path: str) -> None: ...

    def remove_directory(self, directory: str) -> None: ...

    def run_transaction[Result](self, lock_name: str, operation: Callable[[Transaction], Result]) -> Result:
        """Call `operation` while holding the lock `lock_name`, and call it again if the lock is lost."""

    def open_database(self) -> "Engine":
        """Return an engine for the backend's own SQL database. It connects lazily."""

    def prepare_lock_path(self, name: str) -> Path:
        """Return the path of a lock file that is shared by, at least, this host's processes on this storage."""

    def remove_stale_data(self) -> None:
        """Remove the temporary files and heartbeats left by crashed processes."""

    def record_heartbeat(self, process_id: str) -> None: ...

    def read_heartbeats(self) -> dict[str, int]:
        """Return each process's last heartbeat time in nanoseconds, omitting processes that are known to be dead."""


def create_backend(location: str | os.PathLike[str]) -> StorageBackend:
    if isinstance(location, str) and re.search(r"[\w+]{2,}://", location):  # never treat a misspelt URL as a path
        from bernoullinet.store.backends.postgres import PostgresBackend

        return PostgresBackend(location)
    from bernoullinet.store.backends.filesystem import FilesystemBackend

    return FilesystemBackend(Path(location))


def make_bytes_writer(content: bytes) -> FileWriter:
    return lambda path: path.write_bytes(content)
