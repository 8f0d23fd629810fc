"""A job as a DBOS workflow: one step runs its handler, and its data is removed once the outcome is recorded."""

import logging
from collections.abc import Callable
from typing import Any

from dbos import DBOS
from dbos import error as dbos_error
from sqlalchemy.exc import DBAPIError

from bernoullinet.errors import BernoulliError, TrainingFailedError
from bernoullinet.jobs.attempt import AttemptInterruptedError, JobAttempt
from bernoullinet.jobs.handlers import JOB_HANDLERS
from bernoullinet.logs import log, log_event
from bernoullinet.store.backends import StoreUnavailableError


def run_workflow(attempt: JobAttempt) -> dict[str, Any]:
    """Return a successful job's fields, or raise TrainingFailedError, whose message and `code` DBOS records.

    DBOS records every DBOS call made here as a step, including its client's, so other work belongs inside the step.
    """
    job = attempt.job
    outcome: dict[str, Any] = {"error": job.error, "code": job.code}
    try:
        if not job.is_finished:
            outcome = DBOS.run_step({"name": job.kind}, _run_handler, JOB_HANDLERS[job.kind], attempt)
            attempt.store.backend.remove_directory(job.directory)  # idempotent, so it needs no step
            state = "failed" if "error" in outcome else "succeeded"
            log_event(
                logging.INFO, f"job {state}", job=job.id, version=outcome.get("version"), error=outcome.get("error")
            )
    except (DBAPIError, BernoulliError):  # the step's record or the removal has failed, but not the job
        raise AttemptInterruptedError from None
    if outcome.get("error"):
        raise TrainingFailedError(outcome["error"], code=outcome.get("code"))
    return outcome


def should_log(record: logging.LogRecord) -> bool:
    """Filter out the traceback that DBOS logs for a failed, interrupted, cancelled or deleted job."""
    expected_errors = (
        TrainingFailedError,
        AttemptInterruptedError,
        dbos_error.DBOSAwaitedWorkflowCancelledError,
        dbos_error.DBOSNonExistentWorkflowError,
    )
    return not (record.exc_info and isinstance(record.exc_info[1], expected_errors))


def _run_handler(handler: Callable[[JobAttempt], dict[str, Any]], attempt: JobAttempt) -> dict[str, Any]:
    try:
        return handler(attempt)
    except StoreUnavailableError:
        raise AttemptInterruptedError from None
    except BernoulliError as error:
        attempt.publish_losses()  # a failed job has no report to hold them
        return {"error": str(error), "code": error.code}
    except MemoryError:
        return {"error": "The worker has insufficient memory for this job.", "code": "out_of_memory"}
    except Exception as error:
        log.exception("job crashed", extra={"fields": {"job": attempt.job.id}})
        return {"error": f"Unexpected {type(error).__name__} in the worker. See its log.", "code": "internal_error"}
