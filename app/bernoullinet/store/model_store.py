"""The model store: each model's versions and its live version. Any number of processes may share one."""

import hashlib
import logging
import os
import re
import secrets
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import orjson

from bernoullinet.errors import (
    ConflictError,
    CorruptModelError,
    InvalidInput,
    NotFoundError,
    StorageFullError,
    quote_value,
)
from bernoullinet.inference.model import Model
from bernoullinet.inference.row_hashes import TrainingRowHashes
from bernoullinet.logs import log_event
from bernoullinet.store.arrays import load_dataclass, save_dataclass
from bernoullinet.store.backends import Revision, Transaction, create_backend, make_bytes_writer
from bernoullinet.store.checksums import add_checksum, verify_checksum
from bernoullinet.store.files import read_arrays
from bernoullinet.store.index import (
    JobEntry,
    ModelIndex,
    Publication,
    list_index_files,
    load_index,
    repair_index,
    salvage_index,
    save_index,
)
from bernoullinet.store.model_file import load_model, read_model_metadata, write_model_file
from bernoullinet.store.temporary import create_temporary_directory

MODEL_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
KEY_PATH = ".state/key"
ROW_HASHES_DIRECTORY = ".state/seen"  # hashes of each version's training rows
ROW_HASHES_METADATA_KEY = "seen"  # part of the stored format
ATTEMPTS_DIRECTORY = ".state/attempts"
JOBS_DIRECTORY = ".state/jobs"  # one directory for each unfinished job, with its data and checkpoints
RECENT_JOB_ENTRY_COUNT = 8
_VERSION_FILE_PATTERN = re.compile(r"([1-9][0-9]{0,8})\.safetensors")


def validate_model_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(MODEL_NAME_PATTERN, name):
        expected = "a name of up to 64 letters, digits, '_', '-' and '.' that starts with a letter or digit"
        raise InvalidInput(f"model: expected {expected}, found {quote_value(name)}", field="model")
    return name


def build_version_path(name: str, version: int) -> str:
    return f"{validate_model_name(name)}/{version}.safetensors"


class Store:
    """Versioned models at `location`: a directory, or a URL such as postgresql://user:password@host/database."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.backend = create_backend(location)

    def __repr__(self) -> str:
        return f"Store({str(self.backend)!r})"

    def list_modification_times(self) -> dict[str, int]:
        """Return the modification time, in nanoseconds, of each directory whose name is a valid model name."""
        directories = sorted(self.backend.list_directories().items())
        return {name: modified_ns for name, modified_ns in directories if re.fullmatch(MODEL_NAME_PATTERN, name)}

    def list_models(self) -> list[str]:
        """Return the names of the models that have a version, in sorted order."""
        return [name for name in self.list_modification_times() if self.list_versions(name)]

    def list_versions(self, name: str) -> list[int]:
        """Return the version numbers of the model `name`, oldest first."""
        matches = map(_VERSION_FILE_PATTERN.fullmatch, self.backend.list_files(validate_model_name(name)))
        return sorted(int(match[1]) for match in matches if match)

    def get_live_version(self, name: str) -> int:
        """Return the live version. Without an index, as when files were copied in manually, that is the newest."""
        while True:
            index = self._load_index(name)
            version = index.find_live_version(self.list_versions(name))
            if version is None:
                raise NotFoundError(f"model: no model named {quote_value(name)} exists")
            if version in (index.live, index.previous) or self._load_index(name) == index:  # else a writer changed it
                return version

    def get_revision(self, name: str, version: int) -> Revision | None:
        return self.backend.get_revision(build_version_path(name, version))

    def resolve_version(self, name: str, version: int | None = None) -> int:
        """Return `version`, or the live version if it is None. Raise NotFoundError if it does not exist."""
        if version is None:
            return self.get_live_version(name)
        if not self.get_revision(name, version):
            hint = f"its live version is {self.get_live_version(name)}"
            raise NotFoundError(f"version: model {quote_value(name)} has no version {quote_value(version)}; {hint}")
        return version

    def load(
        self, name: str, version: int | None = None, device: str = "auto", *, with_row_hashes: bool = True
    ) -> Model:
        """Load `version` of the model `name`, by default the live one. Raises NotFoundError or CorruptModelError.

        `with_row_hashes` also loads the private hashes of its training rows, which serving does not need.
        """
        version = self.resolve_version(name, version)
        model = self._read_version(name, version, partial(load_model, device=device))
        if not with_row_hashes:
            return replace(model, row_hashes=None)
        hashes_path = _build_row_hashes_path(name, version, model)
        try:
            with suppress(OSError), self.backend.open_local_file(hashes_path) as path:
                return replace(model, row_hashes=load_dataclass(TrainingRowHashes, ROW_HASHES_METADATA_KEY, path))
        except ValueError as error:  # the version then counts as imported, with unknown training rows
            log_event(logging.WARNING, "corrupt file ignored", path=hashes_path, error=str(error))
        return model  # format version 1 embeds the row hashes

    def export_version(self, name: str, version: int) -> bytes:
        """Return a version's file, validated, in the current format and without private data."""

        def read_sanitized(path: Path) -> bytes:
            model = load_model(path, "cpu")
            if model.row_hashes is None and read_arrays(path)[1]["format_version"] != "1":
                return path.read_bytes()
            with create_temporary_directory() as directory:
                write_model_file(model, Path(directory, "model"))
                return Path(directory, "model").read_bytes()

        return self._read_version(name, self.resolve_version(name, version), read_sanitized)

    def describe_model(
        self, name: str, *, limit: int | None = None, offset: int = 0, with_reports: bool = True
    ) -> dict[str, Any]:
        """Return a page of a model's versions. `offset` counts back from the newest; page 1 includes the live one."""
        live_version = self.get_live_version(name)
        versions = self.list_versions(name)
        page = set(versions[::-1][offset:][:limit])
        if offset == 0:
            page.add(live_version)
        descriptions, index = [], self._load_index(name)
        for version in sorted(page):
            with suppress(NotFoundError):
                descriptions.append(self._describe_version(name, version, with_reports, index))
        return {"name": name, "live": live_version, "total": len(versions), "versions": descriptions}

    def describe_version(self, name: str, version: int, *, with_report: bool = True) -> dict[str, Any]:
        """Return a version's signature, settings, report and `held_back`, or its `error` if the file is corrupt."""
        index = ModelIndex()
        with suppress(CorruptModelError):
            index = self._load_index(name)
        return self._describe_version(name, version, with_report, index)

    def _describe_version(self, name: str, version: int, with_report: bool, index: ModelIndex) -> dict[str, Any]:
        try:
            metadata = self._read_version(name, version, read_model_metadata, header_only=True)
        except CorruptModelError as error:
            return {"version": version, "error": str(error)}
        fields = metadata.model_dump(mode="json", exclude=None if with_report else {"report"})
        if reason := index.held_back.get(str(version)):
            fields["held_back"] = reason
        return {"version": version, **fields.pop("signature"), **fields}

    def publish(self, name: str, model: Model, *, activate: bool | None = None) -> Publication:
        """Save `model` as the next version of `name`, and activate it unless it is incompatible or clearly worse.

        `activate` defaults to the model's own training setting. The first version is always activated. The result has
        the new `version`, whether it was `activated`, and the `reason`.
        """
        should_activate = bool(model.settings.get("activate", True)) if activate is None else activate
        token = f"-{secrets.token_hex(8)}"  # makes a retry of the transaction idempotent
        return self.run_transaction(
            name, lambda transaction: transaction.publish_version(model, should_activate, token)
        )

    def find_publication(self, name: str, job_id: str) -> Publication | None:
        """Return what `job_id` published, or None. The entry is pruned some time after the job has finished."""
        entry = self._load_index(name).jobs.get(job_id)
        if entry and (entry.deleted or self.get_revision(name, entry.publication.version)):
            return entry.publication
        return None

    def promote_version(self, name: str, version: int) -> None:
        """Make `version` the live version of the model `name`. Raises NotFoundError or CorruptModelError."""
        self.load(name, version, "cpu", with_row_hashes=False)  # never activate a corrupt file
        self.run_transaction(name, lambda transaction: transaction.promote_version(version))

    def delete_version(self, name: str, version: int, *, expected_live: int | None = None) -> None:
        """Delete a version. Raise ConflictError if `expected_live` is set and is not the live version."""
        self.resolve_version(name, version)
        self.run_transaction(name, lambda transaction: transaction.delete_version(version, expected_live))

    def repair_models(self) -> None:
        """Restore each index from its valid copy, and remove the files that interrupted transactions left."""
        for name in {*self.list_models(), *self.backend.list_directories(ROW_HASHES_DIRECTORY)}:
            with suppress(InvalidInput, PermissionError):  # an index with no valid copy, or an unreadable directory
                self.run_transaction(name, ModelTransaction.repair_model)

    def run_transaction[Result](self, name: str, operation: Callable[["ModelTransaction"], Result]) -> Result:
        """Call `operation` while holding the model's lock. It may be retried, so it must be idempotent."""
        return self.backend.run_transaction(
            validate_model_name(name), lambda transaction: operation(ModelTransaction(self, name, transaction))
        )

    def get_or_create_key(self) -> str:
        """Return the API key shared by the servers of this store, creating it on first use."""

        def create_key(transaction: Transaction) -> None:
            if self.backend.read_file(KEY_PATH) is None:
                transaction.write_file(KEY_PATH, make_bytes_writer(f"{secrets.token_hex(24)}\n".encode()))

        while (key := self.backend.read_file(KEY_PATH)) is None:
            self.backend.run_transaction(".key", create_key)
        return key.decode().strip()

    def record_attempt(self, births_key: str, attempt_key: str) -> int:
        """Record that `attempt_key` was tested on `births_key`, and return the number of other attempts on them."""
        path = f"{ATTEMPTS_DIRECTORY}/{hashlib.sha256(births_key.encode()).hexdigest()[:32]}.json"

        def read_other_attempts() -> list[str]:
            try:
                attempts = parse_attempts(self.backend.read_file(path) or b"[]")
            except ValueError as error:
                log_event(logging.WARNING, "corrupt file discarded", path=path, error=str(error))
                return []
            return [other for other in attempts if other != attempt_key]

        def write_attempts(transaction: Transaction) -> None:
            document = add_checksum({"attempts": [*read_other_attempts(), attempt_key]})
            transaction.write_file(path, make_bytes_writer(orjson.dumps(document)))

        with suppress(StorageFullError):  # the model may still fit on the disk, and has priority
            self.backend.run_transaction(".attempts", write_attempts)
        return len(read_other_attempts())

    def _read_version[Result](
        self, name: str, version: int, reader: Callable[[Path], Result], header_only: bool = False
    ) -> Result:
        try:
            with self.backend.open_local_file(build_version_path(name, version), header_only=header_only) as path:
                return reader(path)
        except FileNotFoundError:
            message = f"version: version {version} of model {quote_value(name)} was deleted concurrently"
            raise NotFoundError(message) from None

    def _load_index(self, name: str) -> ModelIndex:
        return load_index(self.backend, validate_model_name(name))


class ModelTransaction:
    """A transaction on one model. Loads index.json lazily, so a corrupt index fails only operations that need it."""

    def __init__(self, store: Store, name: str, transaction: Transaction) -> None:
        self._store = store
        self._name = name
        self._transaction = transaction

    @cached_property
    def _index(self) -> ModelIndex:
        index = self._store._load_index(self._name)
        versions = self._store.list_versions(self._name)
        index.last = max([index.last, *versions])
        index.live = index.previous = index.find_live_version(versions)
        return index

    def publish_version(self, model: Model, activate: bool, job_id: str) -> Publication:
        """Publish at most one version for `job_id`. Writing the model file commits the version and its activation."""
        index = self._index
        if job_id in index.jobs and (existing := self._store.find_publication(self._name, job_id)):
            return existing
        version = index.jobs[job_id].publication.version if job_id in index.jobs else index.last + 1
        publication = Publication(version, *self._decide_activation(model, activate))
        self._prune_job_entries()
        index.last = max(index.last, version)
        index.jobs[job_id] = JobEntry(publication=publication)
        if publication.activated:
            index.live = version
            index.held_back.pop(str(version), None)  # from an interrupted attempt
        else:
            index.held_back[str(version)] = publication.reason
        prerequisites = list_index_files(self._name, index)[::-1]
        if model.row_hashes is not None:
            writer = partial(save_dataclass, model.row_hashes, ROW_HASHES_METADATA_KEY)
            prerequisites.append((_build_row_hashes_path(self._name, version, model), writer))
        path = build_version_path(self._name, version)
        self._transaction.write_file(path, partial(write_model_file, model), *prerequisites)
        return publication

    def remove_job_entries(self, job_ids: Collection[str]) -> None:
        """Allow a new job that reuses one of `job_ids` to publish its own version."""
        if self._index.jobs.keys() & job_ids:
            self._index.jobs = {job_id: entry for job_id, entry in self._index.jobs.items() if job_id not in job_ids}
            self._save_index()

    def promote_version(self, version: int) -> None:
        self._recover_index()
        self._index.live = self._store.resolve_version(self._name, version)
        self._index.held_back.pop(str(version), None)
        self._save_index()

    def delete_version(self, version: int, expected_live: int | None) -> None:
        self._store.resolve_version(self._name, version)
        live_version, quoted_name = self._index.live, quote_value(self._name)
        if expected_live not in (None, live_version):
            raise ConflictError(f"live: the live version of {quoted_name} is {live_version}, not {expected_live}")
        if version == live_version and len(self._store.list_versions(self._name)) > 1:
            raise ConflictError(f"version: version {version} of {quoted_name} is live; promote another version first")
        self.delete_versions([version])

    def delete_versions(self, versions: Collection[int]) -> None:
        """Delete the live version last, and row hashes before their version, so that a crash exposes neither."""
        if not versions:
            return
        self._recover_index()
        for entry in self._index.jobs.values():
            if entry.publication.version in versions:
                entry.deleted = True
                entry.publication = replace(entry.publication, reason="it has been deleted")  # may quote the data
        for version in versions:
            self._index.held_back.pop(str(version), None)
        self._save_index()  # the index outlives the files, so a version number is never reused
        self._remove_row_hashes(lambda version: version in versions)
        for version in sorted(versions, key=lambda candidate: candidate == self._index.live):
            self._transaction.remove_file(build_version_path(self._name, version))

    def repair_model(self) -> None:
        """Remove only the row hashes of versions that the index has numbered, and whose file is gone."""
        repair_index(self._store.backend, self._transaction, self._name)
        last, versions = self._store._load_index(self._name).last, self._store.list_versions(self._name)
        self._remove_row_hashes(lambda version: version <= last and version not in versions)

    def _remove_row_hashes(self, should_remove: Callable[[int], bool]) -> None:
        directory = f"{ROW_HASHES_DIRECTORY}/{self._name}"
        for filename in self._store.backend.list_files(directory):
            if (match := re.match(r"(\d+)-", filename)) and should_remove(int(match[1])):
                self._transaction.remove_file(f"{directory}/{filename}")

    def _recover_index(self) -> None:
        """Replace an index that has no valid copy. Only for operations that do not depend on the live version."""
        try:
            self._store._load_index(self._name)
        except CorruptModelError:
            self._index = salvage_index(self._store.backend, self._name)
            self._index.last = max([self._index.last, *self._store.list_versions(self._name)])

    def _prune_job_entries(self) -> None:
        """Drop all but the most recent entries of finished jobs. A finished job has no directory."""
        open_jobs = self._store.backend.list_directories(JOBS_DIRECTORY)
        for job_id in list(self._index.jobs)[:-RECENT_JOB_ENTRY_COUNT]:
            if job_id not in open_jobs:
                del self._index.jobs[job_id]

    def _decide_activation(self, model: Model, activate: bool) -> tuple[bool, str]:
        from bernoullinet.store.promotion import decide_promotion  # slow to import, and a reader never needs it

        if self._index.live is None:
            return True, "it is the first version"
        if not activate:
            return False, "activate is false"
        try:
            live_model = self._store.load(self._name, self._index.live, "cpu")
        except CorruptModelError:
            return True, "the live version's file is corrupt"
        return decide_promotion(model, live_model)

    def _save_index(self) -> None:
        save_index(self._transaction, self._name, self._index)


def parse_attempts(content: bytes) -> list[str]:
    """Raise ValueError if `content` is corrupt. Release 0.2.0 stored a bare list."""
    document = orjson.loads(content)
    return document if isinstance(document, list) else list(verify_checksum(document, ()).get("attempts", ()))


def hash_weights(model: Model) -> str:
    return hashlib.sha256(model.theta.tobytes()).hexdigest()[:16]


def _build_row_hashes_path(name: str, version: int, model: Model) -> str:
    """The path includes a hash of the weights, so a manually replaced model file never gets another model's rows."""
    return f"{ROW_HASHES_DIRECTORY}/{name}/{version}-{hash_weights(model)}.safetensors"
