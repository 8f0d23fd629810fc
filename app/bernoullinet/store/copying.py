"""Copies models from one store to another, verifying every file at both ends."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from bernoullinet.errors import ConflictError, CorruptModelError, quote_value
from bernoullinet.store.backends import StorageBackend, Transaction
from bernoullinet.store.checksums import load_checked_arrays
from bernoullinet.store.index import INDEX_FILENAMES, load_index, parse_index, save_index
from bernoullinet.store.model_file import load_model
from bernoullinet.store.model_store import (
    ATTEMPTS_DIRECTORY,
    KEY_PATH,
    ROW_HASHES_DIRECTORY,
    ROW_HASHES_METADATA_KEY,
    Store,
    build_version_path,
    parse_attempts,
)

Validators = Mapping[str, Callable[[Path], object]]  # by path; each raises ValueError if its file is corrupt


def copy_models(source: Store, target: Store) -> dict[str, int]:
    """Copy everything but jobs, overwriting only indexes, and return each model's version count. Safe to rerun."""
    names = list(source.list_modification_times())
    verify_files(source.backend, _list_validators(source, names) | _list_index_validators(names))
    verify_files(target.backend, _list_validators(target, names))
    for name in names:
        _check_version_conflicts(source, target, name)
    for name in names:
        digests = target.backend.run_transaction(name, partial(_copy_model, source, target, name))
        _compare_digests(target.backend, digests)
    verify_files(target.backend, _list_index_validators(names))
    copy_files(source.backend, target.backend, [KEY_PATH, *_list_paths(source, ATTEMPTS_DIRECTORY)])
    return {name: len(source.list_versions(name)) for name in source.list_models()}


def copy_files(source: StorageBackend, target: StorageBackend, paths: Iterable[str]) -> None:
    """Copy those of `paths` that `source` has and `target` lacks, and read each copy back."""
    for path in paths:
        if source.get_revision(path) and not target.get_revision(path):
            _compare_digests(target, {path: _copy_file(source, target, path)})


def verify_files(backend: StorageBackend, validators: Validators) -> None:
    """Raise CorruptModelError, naming the first corrupt file. Missing files are skipped."""
    for path, validate in validators.items():
        try:
            with suppress(FileNotFoundError), backend.open_local_file(path) as local_path:
                validate(local_path)
        except ValueError as error:
            remedy = "Promote a version to rewrite it" if path.endswith(INDEX_FILENAMES) else "Restore or remove it"
            message = f"{path} in {backend} is corrupt: {str(error)[:300]}. {remedy}, and copy again."
            raise CorruptModelError(message, code="corrupt_data") from error


def _list_paths(store: Store, directory: str) -> list[str]:
    return [f"{directory}/{filename}" for filename in store.backend.list_files(directory)]


def _list_validators(store: Store, names: list[str]) -> dict[str, Callable[[Path], object]]:
    validators: dict[str, Callable[[Path], object]] = {}
    for name in names:
        for version in store.list_versions(name):
            validators[build_version_path(name, version)] = partial(load_model, device="cpu", name="it")
        for path in _list_paths(store, f"{ROW_HASHES_DIRECTORY}/{name}"):
            validators[path] = partial(load_checked_arrays, metadata_keys=[ROW_HASHES_METADATA_KEY])
    for path in _list_paths(store, ATTEMPTS_DIRECTORY):
        validators[path] = lambda local_path: parse_attempts(local_path.read_bytes())
    return validators


def _list_index_validators(names: list[str]) -> dict[str, Callable[[Path], object]]:
    paths = [f"{name}/{filename}" for name in names for filename in INDEX_FILENAMES]
    return dict.fromkeys(paths, lambda local_path: parse_index(local_path.read_bytes()))


def _check_version_conflicts(source: Store, target: Store, name: str) -> None:
    for version in target.list_versions(name):
        path = build_version_path(name, version)
        if source.backend.read_file(path) != target.backend.read_file(path):
            raise ConflictError(
                f"Version {version} of {quote_value(name)} in the target is missing from the source, or differs "
                "from it. Copy to an empty store. Nothing was copied."
            )


def _copy_model(source: Store, target: Store, name: str, transaction: Transaction) -> dict[str, bytes]:
    """Copy the index first and the live version next, so that a server on `target` never serves another version."""
    if any(source.backend.get_revision(f"{name}/{filename}") for filename in INDEX_FILENAMES):
        save_index(transaction, name, load_index(source.backend, name))
    missing_versions = set(source.list_versions(name)) - set(target.list_versions(name))
    live_version = source.get_live_version(name) if missing_versions else None
    paths = _list_paths(source, f"{ROW_HASHES_DIRECTORY}/{name}")
    for version in sorted(missing_versions, key=lambda candidate: candidate != live_version):
        paths.append(build_version_path(name, version))
    return {path: _copy_file(source.backend, transaction, path) for path in paths}


def _copy_file(source: StorageBackend, target: StorageBackend | Transaction, path: str) -> bytes:
    """Return the digest of the source file. It is opened once, since a worker may replace a checkpoint meanwhile."""
    with source.open_local_file(path) as local_path, local_path.open("rb") as source_file:

        def write_copy(target_path: Path) -> None:
            source_file.seek(0)
            with target_path.open("wb") as target_file:
                shutil.copyfileobj(source_file, target_file)

        digest = hashlib.file_digest(source_file, "sha256").digest()
        target.write_file(path, write_copy)
    return digest


def _compare_digests(target: StorageBackend, expected_digests: dict[str, bytes]) -> None:
    for path, expected_digest in expected_digests.items():
        with target.open_local_file(path) as local_path, local_path.open("rb") as file:
            is_intact = hashlib.file_digest(file, "sha256").digest() == expected_digest
        if not is_intact:
            target.remove_file(path)
            message = f"{path} in {target} differed from the source when read back, and was removed. Copy again."
            raise CorruptModelError(message, code="corrupt_data")
