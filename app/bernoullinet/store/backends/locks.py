"""An inter-process file lock with fencing, so that a paused holder can neither block nor overwrite later ones.

A holder may hang forever, or resume after its lock was broken. So it makes every change by a rename out of or into its
own staging directory, and each new holder removes those of earlier holders. A fenced process's renames fail, and it
retries.
"""

import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError

from bernoullinet.store.files import translate_disk_errors

LOCK_TIMEOUT_SECONDS = 5  # far longer than writing the largest model takes


def run_with_lock[Result](lock_directory: Path, operation: Callable[[Path], Result]) -> Result:
    """Call `operation` with a staging directory, under the lock. Retry if fenced; break the lock after a timeout."""
    from filelock import FileLock, Timeout

    while True:
        lock, staging_path = FileLock(lock_directory / "lock"), lock_directory / f"turn-{secrets.token_hex(8)}"
        try:
            with translate_disk_errors(), lock.acquire(LOCK_TIMEOUT_SECONDS, poll_interval=0.005):
                staging_path.mkdir()
                try:
                    _fence_previous_holders(staging_path)
                    return operation(staging_path)
                except (OSError, SafetensorError):
                    if staging_path.exists():
                        raise
                finally:
                    shutil.rmtree(staging_path, ignore_errors=True)
        except Timeout:
            with suppress(FileNotFoundError, PermissionError):  # Windows cannot unlink it, so keep waiting
                (lock_directory / "lock").unlink()  # the holder keeps its lock on the unlinked file


def _fence_previous_holders(staging_path: Path) -> None:
    """Move earlier holders' staging directories and temporary files into `staging_path`, which is removed later."""
    for other in [*staging_path.parent.glob("turn-*"), *staging_path.parent.glob(".tmp*")]:
        if other != staging_path:
            with suppress(FileNotFoundError):
                shutil.rmtree(other.rename(staging_path / other.name), ignore_errors=True)
