"""Temporary directories that a later process removes if their owner is killed."""

import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The hash keeps the cleanup from matching a name that a person chose, or a directory of another host that shares
# TMPDIR: over NFS, a lock on a directory is local to its host.
DIRECTORY_PREFIX = f"bernoullinet-tmp-{hashlib.sha256(platform.node().encode()).hexdigest()[:12]}-"


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a private directory. On POSIX it is flocked, and the lock is released when the process dies."""
    while True:
        with tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX) as directory, _try_lock(directory) as is_locked:
            if is_locked is not False and Path(directory).is_dir():  # otherwise a cleanup locked it first
                yield Path(directory)
                return


def remove_orphaned_directories() -> None:
    with suppress(FileNotFoundError):  # no temporary directory is writable
        for directory in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*"):
            with _try_lock(str(directory)) as is_locked:
                if is_locked:
                    shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _try_lock(directory: str) -> Iterator[bool | None]:
    """Yield True if the lock was acquired, False if another holder has it, and None if it cannot be locked."""
    descriptor, is_locked = None, None
    try:
        with suppress(ImportError, OSError):  # Windows, NFS, or another user's directory
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_locked = True
            except BlockingIOError:
                is_locked = False
        yield is_locked
    finally:
        if descriptor is not None:
            os.close(descriptor)
