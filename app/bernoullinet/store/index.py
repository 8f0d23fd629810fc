"""A model's index: its live version and the version numbers in use. It is stored twice, since it cannot be rebuilt."""

import re
from contextlib import suppress
from dataclasses import dataclass

import orjson
from pydantic import BaseModel

from bernoullinet.errors import CorruptModelError
from bernoullinet.store.backends import FileWriter, StorageBackend, Transaction, make_bytes_writer
from bernoullinet.store.checksums import add_checksum, verify_checksum

INDEX_FILENAMES = ("index.json", "index.backup.json")  # in order of precedence


@dataclass(frozen=True)
class Publication:
    version: int
    activated: bool
    reason: str  # why it was or was not activated


class JobEntry(BaseModel):
    """The version that a job published. The entry is written first, and takes effect once the model file exists."""

    publication: Publication
    deleted: bool = False


class ModelIndex(BaseModel):
    last: int = 0  # the highest version number ever assigned
    live: int | None = None
    previous: int | None = None  # stays live until the file of `live` exists
    jobs: dict[str, JobEntry] = {}
    held_back: dict[str, str] = {}  # by version number: why it was not activated, until it is promoted or deleted

    def find_live_version(self, versions: list[int]) -> int | None:
        """Return the live one of `versions`, which are in ascending order."""
        return next((version for version in (self.live, self.previous, *versions[-1:]) if version in versions), None)


def parse_index(content: bytes) -> ModelIndex:
    """Raise ValueError if `content` is corrupt."""
    return ModelIndex.model_validate(verify_checksum(orjson.loads(content), ModelIndex.model_fields))


def load_index(backend: StorageBackend, name: str) -> ModelIndex:
    """Return the first valid copy, or an empty index if there is no copy. Raise CorruptModelError otherwise."""
    corrupt_paths = []
    for path in (f"{name}/{filename}" for filename in INDEX_FILENAMES):
        if (content := backend.read_file(path)) is not None:
            with suppress(ValueError):
                return parse_index(content)
            corrupt_paths.append(path)
    if corrupt_paths:
        raise CorruptModelError(
            f"{corrupt_paths[0]} is corrupt and has no valid backup, so the live version is unknown. "
            f"Promote a version to rebuild it, as in: bernoullinet models {name} --promote 1"
        )
    return ModelIndex()


def salvage_index(backend: StorageBackend, name: str) -> ModelIndex:
    """Return an index that has only the highest version number still legible in the corrupt copies."""
    content = b"".join(backend.read_file(f"{name}/{filename}") or b"" for filename in INDEX_FILENAMES)
    return ModelIndex(last=max(map(int, re.findall(rb'"(?:last|live|version)":(\d{1,8})', content)), default=0))


def list_index_files(name: str, index: ModelIndex) -> list[tuple[str, FileWriter]]:
    """Return the path and writer of the primary copy, and of the backup."""
    writer = make_bytes_writer(orjson.dumps(add_checksum(index.model_dump())))
    return [(f"{name}/{filename}", writer) for filename in INDEX_FILENAMES]


def save_index(transaction: Transaction, name: str, index: ModelIndex) -> None:
    """Write the backup first, so that it never lacks a version number that the primary copy has."""
    primary, backup = list_index_files(name, index)
    transaction.write_file(*primary, backup)


def repair_index(backend: StorageBackend, transaction: Transaction, name: str) -> None:
    """Rewrite both copies if they differ, as when one is corrupt or missing."""
    if len({backend.read_file(f"{name}/{filename}") for filename in INDEX_FILENAMES}) > 1:
        save_index(transaction, name, load_index(backend, name))
