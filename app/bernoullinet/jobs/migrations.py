"""Migrates the jobs of release 0.1.0, which were directories of JSON files, into DBOS. Their data is not moved."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from dbos import DBOSClient

from bernoullinet.inference.model import format_utc_now
from bernoullinet.jobs.records import Job, JobSpec, build_corrupt_spec, number_losses
from bernoullinet.store.backends import StorageBackend
from bernoullinet.store.model_store import JOBS_DIRECTORY


def delete_legacy_workflows(client: DBOSClient) -> None:
    """Delete 0.1.0's workflows. They held only the job ids, which the migrated workflows reuse."""
    if legacy_workflows := client.list_workflows(name="train", load_input=False, load_output=False):
        client.delete_workflows([workflow.workflow_id for workflow in legacy_workflows])


def migrate_legacy_jobs(backend: StorageBackend, add_job: Callable[[JobSpec], None]) -> None:
    """Delete each request.json only after enqueuing its job, so that a crash neither loses nor duplicates one."""
    specs = [
        _load_legacy_spec(backend, job_id)
        for job_id in backend.list_directories(JOBS_DIRECTORY)
        if re.match("[0-9a-f]", job_id) and backend.get_revision(f"{JOBS_DIRECTORY}/{job_id}/request.json")
    ]
    for spec in sorted(specs, key=lambda spec: spec.job.created):
        add_job(spec)
        backend.remove_file(f"{spec.job.directory}/request.json")
        if spec.job.is_finished:
            backend.remove_directory(spec.job.directory)
    backend.remove_directory(".state/open")


def _load_legacy_spec(backend: StorageBackend, job_id: str) -> JobSpec:
    def read_json(filename: str) -> dict[str, Any]:
        with suppress(orjson.JSONDecodeError):  # progress.json was written without fsync
            return orjson.loads(backend.read_file(f"{JOBS_DIRECTORY}/{job_id}/{filename}") or b"{}")
        return {}

    try:
        fields = read_json("request.json")["job"] | read_json("progress.json")
        job = Job.model_validate(fields | {"state": "queued"} | read_json("outcome.json"))
    except (ValueError, LookupError, TypeError):
        return build_corrupt_spec(job_id, format_utc_now())
    if not job.is_finished:
        job.settings["population"] = False  # 0.1.0 trained one network, which the checkpoint holds
        return JobSpec(job=job, long=True)  # 0.1.0 had a single queue
    content = backend.read_file(f"{JOBS_DIRECTORY}/{job_id}/losses") or b""
    loss_pairs = np.frombuffer(content, "<f8", len(content) // 16 * 2).reshape(-1, 2).round(6).tolist()
    return JobSpec(job=job, losses=number_losses(loss_pairs))
