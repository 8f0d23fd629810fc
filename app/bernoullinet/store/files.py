"""Atomic, durable file writes."""

import errno
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from bernoullinet.errors import StorageFullError

TEMPORARY_PREFIX = ".tmp-"


@contextmanager
def translate_disk_errors(location: str = "the model directory") -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        # safetensors reports the operating system's error only in its message.
        if os.strerror(errno.EROFS) in str(error):
            raise StorageFullError(f"The disk that holds {location} is read-only. Nothing was changed.") from error
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            raise
        raise StorageFullError(f"The disk that holds {location} is full. Nothing was changed.") from error


def list_directory(directory: Path) -> list[str]:
    """Return the entry names in `directory`, or an empty list if it is missing or unreadable."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return os.listdir(directory)  # noqa: PTH208
    return []


class PendingFile(NamedTuple):
    path: Path
    writer: Callable[[Path], object]  # writes the contents to the given temporary path
    mode: int = 0o644


def write_atomically(*files: PendingFile, staging_directory: Path | None = None) -> None:
    """Write temporary files and rename them, through `staging_directory` if given, once all are on disk.

    The last of `files` is renamed only after the other renames are durable.
    """
    # Not inside `staging_directory`: a writer might recreate it after it has been removed to fence this process.
    renames = [
        ((staging_directory or file.path).parent / f"{TEMPORARY_PREFIX}{secrets.token_hex(8)}", file.path)
        for file in files
    ]
    try:
        with translate_disk_errors():
            for file, (temporary_path, _) in zip(files, renames, strict=True):
                temporary_path.touch(file.mode)
                file.writer(temporary_path)
                temporary_path.chmod(file.mode)
            _sync_concurrently(_sync_file, [temporary_path for temporary_path, _ in renames])
            for group in (renames[:-1], renames[-1:]):
                for source, target in group:
                    (source.replace(staging_directory / "new") if staging_directory else source).replace(target)
                _sync_concurrently(sync_directory, list({target.parent for _, target in group}))
    except BaseException:
        for temporary_path, _ in renames:
            temporary_path.unlink(missing_ok=True)
        raise


def _sync_concurrently(sync: Callable[[Path], None], paths: list[Path]) -> None:
    """A disk flushes several files in about the time of one."""
    list(_get_executor(os.getpid()).map(sync, paths) if len(paths) > 1 else map(sync, paths))


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return one executor for each `process_id`, since threads do not survive a fork."""
    return ThreadPoolExecutor(4, "fsync")


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:  # Windows requires write access for fsync
        os.fsync(file.fileno())


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path, metadata)


def read_arrays(path: Path) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118


def make_directory(path: Path, mode: int = 0o777) -> Path:
    """Create `path` and its missing parents durably."""
    if not path.is_dir():
        if path.parent != path:
            make_directory(path.parent)
        with translate_disk_errors():
            path.mkdir(mode, exist_ok=True)
        sync_directory(path.parent)
    return path


def sync_directory(path: Path) -> None:
    """Flush a directory's entries to disk. Windows cannot open a directory, and journals its entries instead."""
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
