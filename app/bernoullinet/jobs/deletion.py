"""Deletes a model or a job. A deletion is journaled first, so that a later process completes an interrupted one."""

import logging
import secrets
from contextlib import suppress

import orjson
from pydantic import BaseModel

from bernoullinet.errors import ConflictError, CorruptModelError, NotFoundError, quote_value
from bernoullinet.jobs.records import Job
from bernoullinet.jobs.repository import JobRepository
from bernoullinet.logs import log_event
from bernoullinet.store.backends import make_bytes_writer
from bernoullinet.store.checksums import add_checksum, verify_checksum
from bernoullinet.store.model_store import JOBS_DIRECTORY, ModelTransaction, Store

JOURNAL_DIRECTORY = ".state/deletions"


class _Deletion(BaseModel):
    """Identifies its targets exactly, so that a replay spares later versions, and a later job with the same id."""

    model: str | None
    versions: list[int] | None  # None if only jobs are deleted
    jobs: dict[str, str]  # each job's creation time, by its id


def delete_model(store: Store, repository: JobRepository | None, name: str) -> None:
    """Delete every version of `name`, and its jobs, which repeat the reports. `repository` is None without jobs."""
    was_interrupted = any(entry.model == name and entry.versions is not None for entry in _read_journal(store).values())
    versions = store.list_versions(name)
    jobs = [spec.job for spec in repository.iter_jobs() if spec.job.model == name] if repository else []
    if not (versions or jobs or was_interrupted):
        raise NotFoundError(f"model: no model named {quote_value(name)} exists")
    _run_deletion(store, repository, name, versions, jobs)


def delete_job(store: Store, repository: JobRepository | None, job_id: str) -> None:
    """Delete a finished job's record and files. A version that it published is kept."""
    if spec := repository and repository.find_job(job_id):
        _run_deletion(store, repository, spec.job.model, None, [spec.job])
    elif any(job_id in entry.jobs for entry in _read_journal(store).values()):
        replay_deletions(store, repository)
    else:
        raise NotFoundError(f"no job with id {quote_value(job_id)} exists")


def replay_deletions(store: Store, repository: JobRepository | None) -> None:
    """Complete every journaled deletion. Each step is idempotent."""
    for path, deletion in _read_journal(store).items():
        _apply_deletion(store, repository, deletion)
        store.backend.remove_file(path)


def _run_deletion(
    store: Store, repository: JobRepository | None, name: str | None, versions: list[int] | None, jobs: list[Job]
) -> None:
    for job in jobs:
        if not job.is_finished:
            raise ConflictError(f"job {job.id} is {job.state}; cancel it or let it finish, and then delete")
    deletion = _Deletion(model=name, versions=versions, jobs={job.id: job.created for job in jobs})
    writer = make_bytes_writer(orjson.dumps(add_checksum(deletion.model_dump())))
    path = f"{JOURNAL_DIRECTORY}/{secrets.token_hex(8)}.json"
    store.backend.run_transaction(".deletions", lambda transaction: transaction.write_file(path, writer))
    replay_deletions(store, repository)


def _apply_deletion(store: Store, repository: JobRepository | None, deletion: _Deletion) -> None:
    specs = {job_id: repository.find_job(job_id) if repository else None for job_id in deletion.jobs}
    job_ids = [job_id for job_id, spec in specs.items() if not spec or spec.job.created == deletion.jobs[job_id]]

    def delete_from_model(transaction: ModelTransaction) -> None:
        if deletion.versions is not None:
            transaction.delete_versions(deletion.versions)
        with suppress(CorruptModelError):
            transaction.remove_job_entries(job_ids)

    for job_id in job_ids:
        store.backend.remove_directory(f"{JOBS_DIRECTORY}/{job_id}")
    if deletion.model:
        store.run_transaction(deletion.model, delete_from_model)
    if repository:
        repository.erase_jobs(job_ids)


def _read_journal(store: Store) -> dict[str, _Deletion]:
    """Return each entry by its path. A corrupt entry is removed, since it could name the wrong targets."""
    deletions = {}
    for path in (f"{JOURNAL_DIRECTORY}/{filename}" for filename in store.backend.list_files(JOURNAL_DIRECTORY)):
        try:
            if (content := store.backend.read_file(path)) is not None:
                deletions[path] = _Deletion.model_validate(verify_checksum(orjson.loads(content), ()))
        except ValueError:
            log_event(logging.WARNING, "corrupt file discarded", path=path)
            store.backend.remove_file(path)
    return deletions
