"""The job as clients see it (`Job`) and as its workflow's input (`JobSpec`)."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from bernoullinet.reports.base import Label
from bernoullinet.reports.evidence import Study
from bernoullinet.reports.training import Report
from bernoullinet.store.backends import StorageBackend
from bernoullinet.store.checksums import verify_checksum
from bernoullinet.store.model_store import JOBS_DIRECTORY

DATASET_METADATA_KEY = "dataset"  # part of the stored format of a job's data file
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Losses = list[tuple[int, float | None, float | None]]  # epoch, training loss, validation loss


def number_losses(loss_pairs: Iterable[Sequence[float | None]], first_epoch: int = 1) -> Losses:
    return [(epoch, training, validation) for epoch, (training, validation) in enumerate(loss_pairs, first_epoch)]


def may_have_jobs(backend: StorageBackend) -> bool:
    """Check without creating a job database, since a directory that never had a job may be read-only."""
    return backend.is_remote or any(name.startswith("jobs") for name in backend.list_files(".state"))


class _Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Progress(_Record):
    epoch: int = 0
    """The number of epochs completed in the stage `training`."""
    epochs: int = 0
    """The maximum number of epochs."""
    stage: str | None = None
    """The current stage, such as `training` or `distilling`. Null between stages."""
    seconds_left: float | None = None
    """The estimated seconds until this stage ends, without early stopping. Other stages may follow it."""


class Job(_Record):
    id: str
    kind: Literal["train", "study"] = "train"
    state: JobState = "queued"
    model: str | None = None
    """The name of the model that gets a new version."""
    version: int | None = None
    """The version that the job published."""
    activated: bool | None = None
    """Whether that version became the live one."""
    activation: str | None = None
    """The reason why it was or was not activated."""
    settings: dict[str, Any] = {}
    positive_label: Label | None = None
    """The label value whose probability the model predicts."""
    progress: Progress = Progress()
    device: str | None = None
    report: Report | None = None
    result: Study | None = None
    """The result of a study job."""
    error: str | None = None
    code: str | None = None
    """The stable code of a failed job's `error`. Null for other jobs, and for failures recorded by earlier releases."""
    created: str
    finished: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def directory(self) -> str:
        return f"{JOBS_DIRECTORY}/{self.id}"


class JobSpec(_Record):
    """A workflow's input. A finished job imported from another store or release carries its outcome and `losses`."""

    job: Job
    long: bool = False
    data: str = "data.safetensors"
    fingerprint: str | None = None  # a hash of the request, if it had an Idempotency-Key
    losses: Losses = []


def build_corrupt_spec(job_id: str, timestamp: str) -> JobSpec:
    """Return a failed job, to stand for a record that cannot be parsed."""
    error = "The job's record is corrupt. Submit the job again."
    job = Job(id=job_id, state="failed", error=error, code="corrupt_data", created=timestamp, finished=timestamp)
    return JobSpec(job=job)


def parse_job_spec(document: object) -> JobSpec:
    """Parse a workflow's input, or raise ValueError if it is corrupt."""
    return JobSpec.model_validate(verify_checksum(document, JobSpec.model_fields))
