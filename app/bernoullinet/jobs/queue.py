"""The server's interface to jobs: submit, look up, cancel and delete. DBOS is imported on first use."""

import hashlib
import logging
import re
import threading
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import orjson
from pydantic import BaseModel

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.errors import (
    BernoulliError,
    ConflictError,
    CorruptModelError,
    NotFoundError,
    TooManyRequestsError,
    quote_value,
)
from bernoullinet.jobs.records import DATASET_METADATA_KEY, Job, JobSpec, JobState, Progress, may_have_jobs
from bernoullinet.logs import log_event
from bernoullinet.settings.server import ServerConfig
from bernoullinet.settings.training import TrainSettings
from bernoullinet.store.arrays import save_dataclass, split_fields
from bernoullinet.store.model_store import ModelTransaction, Store

if TYPE_CHECKING:
    from bernoullinet.jobs.repository import JobRepository

RESERVE_BYTES = 2**20  # disk space that an upload must leave free for jobs already accepted
LONG_JOB_COST = 1e12  # rows x weights x epochs x networks: about a minute on one core


class JobQueue:
    def __init__(self, config: ServerConfig, store: Store, notify_worker: Callable[[], None]) -> None:
        self._config = config
        self._store = store
        self._notify_worker = notify_worker
        self._admission_lock = threading.Lock()

    @cached_property
    def repository(self) -> "JobRepository":
        from bernoullinet.jobs.database import open_job_repository

        return open_job_repository(self._config, self._store.backend)

    def find_repository(self) -> "JobRepository | None":
        """Return None if the store has never had a job, so that a read creates no database."""
        return self.repository if may_have_jobs(self._store.backend) else None

    def warm_up(self) -> None:
        """Connect now, so that the first job does not wait for it. That job reports a failure."""
        with suppress(BernoulliError, OSError):
            self.repository.count_jobs("queued")

    def submit_job(
        self,
        kind: Literal["train", "study"],
        model_name: str | None,
        settings: BaseModel,
        dataset: Dataset,
        idempotency_key: str | None,
        parent_version: int | None = None,
    ) -> Job:
        """Store `dataset` and enqueue a job. Repeating a request with its `idempotency_key` returns the same job.

        `parent_version` is the version that `continue_from` resolved to, and with which `dataset` was encoded.
        """
        job = Job(
            id=_hash_idempotency_key(idempotency_key) if idempotency_key else uuid.uuid4().hex,
            kind=kind,
            model=model_name,
            settings=settings.model_dump(mode="json"),
            positive_label=dataset.signature.labels[1] if model_name else None,
            progress=Progress(epochs=getattr(settings, "epochs", 0)),
            created=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        )
        is_long = isinstance(settings, TrainSettings) and _estimate_cost(settings, dataset) > LONG_JOB_COST
        fingerprint = _compute_fingerprint(job, dataset) if idempotency_key else None
        if parent_version:  # after the fingerprint, since the live version may change before a retry
            job.settings["continue_from"] = parent_version
        spec = JobSpec(job=job, long=is_long, fingerprint=fingerprint)
        if not idempotency_key:
            self._add_job(spec, dataset)
            return job
        spec.data = f"data-{spec.fingerprint}.safetensors"  # so another request with this key cannot overwrite it
        if not self._find_job(job.id):
            self._remove_stale_publication(job)
            self._add_job(spec, dataset)
        stored_spec = self.get_spec(job.id)
        if stored_spec.job.is_finished:  # a duplicate request's job may have finished while this one wrote its data
            self._store.backend.remove_directory(job.directory)
        if stored_spec.fingerprint not in (fingerprint, None):
            raise ConflictError(f"Idempotency-Key: job {job.id} was started with this key and a different request")
        return stored_spec.job

    def require_capacity(self, excluded_id: str | None = None) -> None:
        from bernoullinet.jobs.database import require_same_database

        require_same_database(self._config, self._store.backend)
        limit = self._config.max_waiting_jobs
        if self.repository.count_jobs("queued", excluded_id) >= limit:
            raise TooManyRequestsError(
                f"The job queue is full (max_waiting_jobs={limit}). Retry after some jobs have started."
            )

    def count_jobs(self, state: JobState) -> int:
        return repository.count_jobs(state) if (repository := self.find_repository()) else 0

    def list_jobs(self, limit: int, offset: int, states: Collection[JobState] = ()) -> list[Job]:
        repository = self.find_repository()
        jobs = [spec.job for spec in repository.iter_jobs(states, limit, offset)] if repository else []
        return sorted((job for job in jobs if not states or job.state in states), key=lambda job: job.created)[::-1]

    def get_job(self, job_id: str) -> Job:
        return self.get_spec(job_id).job

    def get_spec(self, job_id: str) -> JobSpec:
        if spec := self._find_job(job_id):
            return spec
        raise NotFoundError(f"no job with id {quote_value(job_id)} exists")

    def cancel_job(self, job_id: str) -> Job:
        """Cancel under the model's lock, which publishing also takes, so a job is never cancelled and published."""
        job = self.get_job(job_id)

        def cancel_workflow(_: object = None) -> None:
            with suppress(CorruptModelError):
                if job.model and self._store.find_publication(job.model, job_id):
                    raise ConflictError(f"job {job_id} has already succeeded")
            with self.repository.open_client() as client:
                client.cancel_workflow(job_id)

        if not job.is_finished:
            if job.model:
                self._store.run_transaction(job.model, cancel_workflow)
            else:
                cancel_workflow()
            job = self.get_job(job_id)
        if job.state != "cancelled":
            raise ConflictError(f"job {job_id} has already {job.state}")
        self._store.backend.remove_directory(job.directory)
        return job

    def delete_job(self, job_id: str) -> None:
        from bernoullinet.jobs.deletion import delete_job

        delete_job(self._store, self.find_repository(), job_id)

    def delete_model(self, name: str) -> None:
        from bernoullinet.jobs.deletion import delete_model

        delete_model(self._store, self.find_repository(), name)

    def _find_job(self, job_id: str) -> JobSpec | None:
        return repository.find_job(job_id) if (repository := self.find_repository()) else None

    def _remove_stale_publication(self, job: Job) -> None:
        """Remove the index entry of an expired job with the same id, so its version is not attributed to `job`."""

        def remove_entry(transaction: ModelTransaction) -> None:
            if not self._find_job(job.id):  # otherwise a concurrent duplicate request published the version
                transaction.remove_job_entries([job.id])

        with suppress(CorruptModelError):
            if job.model and self._store.find_publication(job.model, job.id):
                self._store.run_transaction(job.model, remove_entry)

    def _add_job(self, spec: JobSpec, dataset: Dataset) -> None:
        job = spec.job
        self.require_capacity(excluded_id=job.id)
        try:
            writer = partial(save_dataclass, dataset, DATASET_METADATA_KEY)
            self._store.backend.write_file(f"{job.directory}/{spec.data}", writer, reserve_bytes=RESERVE_BYTES)
            with self._admission_lock:
                self.require_capacity(excluded_id=job.id)
                self.repository.add_job(spec)
        except FileNotFoundError:  # a duplicate request's job has finished and removed the shared directory
            if not self._find_job(job.id):
                raise
        except TooManyRequestsError:
            if not spec.fingerprint:  # with a key, a duplicate may need the data, so leave it to the cleanup
                self._store.backend.remove_directory(job.directory)
            raise
        self._notify_worker()
        log_event(logging.INFO, "job queued", job=job.id, model=job.model, rows=len(dataset.y))


def _estimate_cost(settings: TrainSettings, dataset: Dataset) -> float:
    """Estimate a job's cost without early stopping. One weight update costs about as much as 8 rows."""
    row_count = len(dataset.y)
    network_count = len(settings.list_candidates()) * (settings.folds or 1) * (16 if settings.population else 1)
    weight_count = settings.count_max_parameters(len(dataset.signature.feature_names))
    return row_count * (1 + 8 / settings.resolve_batch_size(row_count)) * weight_count * settings.epochs * network_count


def _hash_idempotency_key(key: str) -> str:
    """Return the job id for `key`. The standard form is a quoted string, but many clients omit the quotes."""
    if match := re.fullmatch(r'"(.+)"', key):
        key = re.sub(r'\\(["\\])', r"\1", match[1])
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _compute_fingerprint(job: Job, dataset: Dataset) -> str:
    digest = hashlib.sha256(orjson.dumps([job.kind, job.model, job.settings, dataset.signature.model_dump()]))
    arrays, _ = split_fields(dataset)
    for name, array in arrays.items():
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()[:32]
