"""The default backend: a directory. Reads take no lock and write nothing, so a read-only one can be served."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from bernoullinet.errors import ConflictError, StorageFullError, quote_value
from bernoullinet.store.backends import SQLITE_PATH, FileWriter, Revision, StoreUnavailableError, Transaction
from bernoullinet.store.backends.locks import run_with_lock
from bernoullinet.store.files import (
    TEMPORARY_PREFIX,
    PendingFile,
    list_directory,
    make_directory,
    sync_directory,
    write_atomically,
)

if TYPE_CHECKING:
    from sqlalchemy import Engine

STALE_FILE_SECONDS = 3600  # a temporary file unmodified for this long is considered orphaned


class FilesystemBackend:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._is_initialized = False
        self._heartbeat_files: dict[str, IO[bytes]] = {}

    def __str__(self) -> str:
        return str(self.root)

    def initialize(self) -> None:
        self._ensure_directory("")
        self._is_initialized = True

    def _ensure_directory(self, directory: str) -> Path:
        """Create `directory` if it is missing, and return its path. `.state` is accessible only to its owner."""
        self._require_root()
        if (self.root / directory).is_file():
            raise ConflictError(
                f"model: the model directory contains a file named {quote_value(directory)}; choose another name"
            )
        if directory.startswith(".state"):
            make_directory(self.root / ".state", 0o700)
        return make_directory(self.root / directory)

    def list_directories(self, parent: str = "") -> dict[str, int]:
        self._require_root()
        modification_times = {}
        for name in list_directory(self.root / parent):
            path = self.root / parent / name
            with suppress(OSError):  # removed concurrently
                if path.is_dir():
                    modification_times[name] = path.stat().st_mtime_ns
        return modification_times

    def list_files(self, directory: str) -> list[str]:
        self._require_root()
        return [name for name in list_directory(self.root / directory) if not name.startswith(TEMPORARY_PREFIX)]

    def get_revision(self, path: str) -> Revision | None:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            stat_result = (self.root / path).stat()
            return Revision(stat_result.st_mtime_ns, stat_result.st_size)
        return None

    def read_file(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.root / path).read_bytes()
        return None

    def open_local_file(self, path: str, *, header_only: bool = False) -> AbstractContextManager[Path]:
        return nullcontext(self.root / path)

    def write_file(self, path: str, writer: FileWriter, *, reserve_bytes: int = 0) -> None:
        def write_and_check_space(temporary_path: Path) -> None:
            writer(temporary_path)
            if shutil.disk_usage(temporary_path.parent).free < reserve_bytes:
                raise StorageFullError("The disk that holds the model directory is full. Nothing was changed.")

        write_atomically(self.prepare_file(path, write_and_check_space))

    def prepare_file(self, path: str, writer: FileWriter) -> PendingFile:
        return PendingFile(self.prepare_path(path), writer, 0o600 if path.startswith(".state") else 0o644)

    def prepare_path(self, path: str) -> Path:
        """Create the parent directory of `path`, and return the absolute path."""
        directory, _, name = path.rpartition("/")
        return self._ensure_directory(directory) / name

    def remove_file(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def remove_directory(self, directory: str) -> None:
        shutil.rmtree(self.root / directory, ignore_errors=True)

    def run_transaction[Result](self, lock_name: str, operation: Callable[[Transaction], Result]) -> Result:
        lock_directory = self._ensure_directory(f".state/turns/{lock_name}")
        return run_with_lock(lock_directory, lambda staging: operation(_FilesystemTransaction(self, staging)))

    def open_database(self) -> "Engine":
        from bernoullinet.store.backends.database import create_sqlite_engine  # SQLAlchemy is slow to import

        return create_sqlite_engine(self.prepare_path(SQLITE_PATH))

    def prepare_lock_path(self, name: str) -> Path:
        return self.prepare_path(f".state/{name}")

    def remove_stale_data(self) -> None:
        temporary_patterns = (f"*/{TEMPORARY_PREFIX}*", f".state/**/{TEMPORARY_PREFIX}*")
        patterns = (*temporary_patterns, ".state/turns/*/turn-*", ".state/workers/[!.]*")
        for path in [path for pattern in patterns for path in self.root.glob(pattern)]:
            with suppress(FileNotFoundError):
                if time.time() - path.lstat().st_mtime < STALE_FILE_SECONDS:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def record_heartbeat(self, process_id: str) -> None:
        """Touch the process's heartbeat file, and hold an flock on it, which is released when the process dies."""
        import fcntl  # only servers and workers need POSIX

        path = self.prepare_path(f".state/workers/{process_id}")
        if process_id not in self._heartbeat_files or not path.exists():
            self._heartbeat_files[process_id] = path.open("ab")
            fcntl.flock(self._heartbeat_files[process_id], fcntl.LOCK_EX)
        os.utime(path)

    def read_heartbeats(self) -> dict[str, int]:
        import fcntl

        heartbeats = {}
        for path in self.root.glob(".state/workers/[!.]*"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    heartbeats[path.name] = os.fstat(file.fileno()).st_mtime_ns
        return heartbeats

    def _require_root(self) -> None:
        """Raise if the root has disappeared. Recreating it would make a lost volume look like an empty store."""
        if self._is_initialized and not self.root.is_dir():
            raise StoreUnavailableError("The model directory no longer exists.")


class _FilesystemTransaction:
    """Makes every change by a rename through `staging_directory`, which fails once the lock is lost."""

    def __init__(self, backend: FilesystemBackend, staging_directory: Path) -> None:
        self._backend = backend
        self._staging_directory = staging_directory

    def write_file(self, path: str, writer: FileWriter, *prerequisites: tuple[str, FileWriter]) -> None:
        files = [self._backend.prepare_file(*file) for file in (*prerequisites, (path, writer))]
        write_atomically(*files, staging_directory=self._staging_directory)

    def remove_file(self, path: str) -> None:
        if (target := self._backend.root / path).exists():
            target.replace(self._staging_directory / "old")
            sync_directory(target.parent)
