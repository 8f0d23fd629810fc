"""One handler for each job kind. A handler returns the `Job` fields that it sets."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from bernoullinet.errors import CorruptModelError, NotFoundError, StorageFullError
from bernoullinet.evidence.study.result import run_study
from bernoullinet.inference.model import Model
from bernoullinet.jobs.attempt import JobAttempt
from bernoullinet.reports.privacy import redact_report, redact_settings, remove_rare_places
from bernoullinet.settings.training import StudySettings, TrainSettings
from bernoullinet.store.index import Publication
from bernoullinet.store.model_store import ModelTransaction
from bernoullinet.training.attempts import record_study_attempt
from bernoullinet.training.pipeline import train_model


def run_training(attempt: JobAttempt) -> dict[str, Any]:
    name, model = str(attempt.job.model), None
    if publication := attempt.store.find_publication(name, attempt.job.id):  # by an attempt that then crashed
        with suppress(NotFoundError, CorruptModelError):
            model = attempt.store.load(name, publication.version, "cpu", with_row_hashes=False)
    else:
        model, publication = _train_and_publish(attempt, name)
    outcome = {"version": publication.version, "activated": publication.activated, "activation": publication.reason}
    if model is not None:
        report, settings = redact_report(model.report), redact_settings(model.settings)
        progress = {"epoch": report["epochs"], "epochs": settings["epochs"]}
        outcome |= {"report": report, "settings": settings, "progress": progress, "device": report["device"]}
    return dict(to_jsonable_python(outcome, inf_nan_mode="null"))  # as in the model file


def _train_and_publish(attempt: JobAttempt, name: str) -> tuple[Model, Publication]:
    store = attempt.store
    dataset = attempt.begin_attempt()
    settings = TrainSettings.model_validate(attempt.job.settings)
    parent = store.load(name, int(settings.continue_from), attempt.device) if settings.continue_from else None
    model = train_model(
        dataset, settings, parent=parent, device=attempt.device, monitor=attempt, attempts=store.record_attempt
    )

    def publish_model(transaction: ModelTransaction) -> Publication:
        attempt.require_ownership()  # under the model's lock, which cancellation also takes
        return transaction.publish_version(model, settings.activate, attempt.job.id)

    try:
        return model, store.run_transaction(name, publish_model)
    except StorageFullError:
        attempt.require_ownership()
        store.backend.remove_directory(attempt.job.directory)  # may free enough disk space
        return model, store.run_transaction(name, publish_model)


def run_birth_study(attempt: JobAttempt) -> dict[str, Any]:
    dataset = attempt.begin_attempt()
    settings = StudySettings.model_validate(attempt.job.settings)
    study = run_study(dataset, settings, attempt.check_cancelled)
    record_study_attempt(study, dataset, settings, attempt.store.record_attempt)
    return {"result": {**study, "data": remove_rare_places(study["data"])}}


JOB_HANDLERS: dict[str, Callable[[JobAttempt], dict[str, Any]]] = {"train": run_training, "study": run_birth_study}
