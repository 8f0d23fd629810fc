"""One attempt at a job. Retrying is safe after a crash at any point, and concurrently with a paused attempt."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from dbos import DBOS

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.errors import StorageFullError, TrainingFailedError
from bernoullinet.jobs.records import DATASET_METADATA_KEY, JobSpec, Losses, number_losses
from bernoullinet.jobs.repository import LOSSES_STREAM, PROGRESS_EVENT, JobRepository
from bernoullinet.logs import log_event
from bernoullinet.network.devices import resolve_device
from bernoullinet.network.monitor import MAIN_STAGE, Monitor
from bernoullinet.network.trainer import Trainer
from bernoullinet.settings.server import WorkerConfig
from bernoullinet.store.arrays import load_dataclass
from bernoullinet.store.backends import StoreUnavailableError
from bernoullinet.store.backends.database import translate_database_errors
from bernoullinet.store.checksums import ChecksumError, load_checked_arrays, save_checked_arrays
from bernoullinet.store.model_store import Store

REPORT_INTERVAL_SECONDS = 0.2
MAX_CHECKPOINT_TIME_FRACTION = 0.05
MAX_CRASHES = 4  # consecutive, with no checkpoint between them

# Held by a job that is retried after a crash, until its next checkpoint or its end. The jobs that died together thus
# retry one at a time, and later crashes count only against the one that causes them.
_recovery_lock = threading.Lock()


class AttemptInterruptedError(BaseException):
    """Ends the attempt but not the job. A BaseException, since DBOS records any Exception as the job's failure."""


class JobAttempt(Monitor):
    """Reports progress and saves checkpoints. DBOS rejects a report once the job is cancelled or reassigned."""

    def __init__(
        self, spec: JobSpec, config: WorkerConfig, store: Store, repository: JobRepository, stop_event: threading.Event
    ) -> None:
        self.job = spec.job
        self.store = store
        self.device = resolve_device(config.device)
        self._data_path = f"{self.job.directory}/{spec.data}"
        self._repository = repository
        self._stop_event = stop_event
        self._checkpoint_interval = config.checkpoint_seconds
        self._next_checkpoint_time = time.monotonic() + self._checkpoint_interval
        self._next_report_time = time.monotonic() + REPORT_INTERVAL_SECONDS
        self._start_count = 0  # attempts since the last checkpoint
        self._stage_start_time = 0.0
        self._first_epoch = 0
        self._last_loss_epoch = 0
        self._pending_losses: Losses = []  # until the next progress report
        self.recovery_guard = ExitStack()  # closing it releases `_recovery_lock`, if this attempt holds it
        self._has_logged_full_disk = False
        self._has_checkpoint = False  # once true, the end of each stage is checkpointed too

    def begin_attempt(self) -> Dataset:
        """Count this attempt towards MAX_CRASHES, and load the job's dataset."""
        last_event = self._repository.get_progress(self.job.id)
        self._start_count = last_event.get("starts", 0) + 1
        if self._start_count > MAX_CRASHES:
            raise TrainingFailedError(
                f"The job was abandoned after its worker crashed {MAX_CRASHES} consecutive times. "
                "The most likely cause is insufficient memory for the data or the network."
            )
        if self._start_count > 1:
            self._acquire_recovery_lock()
        if last_event:  # DBOS has counted a first attempt already
            self.job.progress.epoch = last_event.get("progress", {}).get("epoch", 0)
            self._publish_progress()
        log_event(logging.INFO, "job started", job=self.job.id, model=self.job.model)
        try:
            with self.store.backend.open_local_file(self._data_path) as path:
                return load_dataclass(Dataset, DATASET_METADATA_KEY, path)
        except (FileNotFoundError, ValueError):
            message = "The job's data is missing or corrupt. Resubmit it."
            raise TrainingFailedError(message, code="corrupt_data") from None

    def _acquire_recovery_lock(self) -> None:
        while not _recovery_lock.acquire(timeout=REPORT_INTERVAL_SECONDS):
            if self._stop_event.is_set():
                raise AttemptInterruptedError
            self.require_ownership()
        self.recovery_guard.callback(_recovery_lock.release)

    def require_ownership(self) -> None:
        workflows = self._repository.list_active_workflows()
        if not any(row.id == self.job.id and row.worker == DBOS.executor_id for row in workflows):
            raise AttemptInterruptedError

    def run_stage(self, trainer: Trainer, stage: str = MAIN_STAGE) -> Trainer:
        super().run_stage(trainer, stage)
        self._update_progress(trainer, stage)
        if self._has_checkpoint and trainer.epoch > self._first_epoch:
            self._save_checkpoint(trainer, stage)
        self.job.progress.stage = self.job.progress.seconds_left = None
        return trainer

    def on_stage_start(self, trainer: Trainer, stage: str) -> None:
        checkpoint_path = self._build_checkpoint_path(stage)
        try:
            with suppress(FileNotFoundError), self.store.backend.open_local_file(checkpoint_path) as path:
                if trainer.accepts_state(state := load_checked_arrays(path)[0]):
                    trainer.restore_state(state)
                    log_event(logging.INFO, "job resumed", job=self.job.id, stage=stage, epoch=trainer.epoch)
                    self._has_checkpoint = True
                else:  # another release or worker shaped this stage, and later stages' checkpoints depend on its result
                    self._remove_checkpoints()
        except ChecksumError as error:
            log_event(logging.WARNING, "corrupt file discarded", path=checkpoint_path, error=str(error))
            self.store.backend.remove_file(checkpoint_path)
        self._stage_start_time = time.monotonic()
        self._first_epoch = trainer.epoch

    def on_launch(self, trainer: Trainer, stage: str) -> None:
        is_stopping = self._stop_event.is_set()
        if is_stopping or time.monotonic() >= self._next_report_time:
            self._update_progress(trainer, stage)
            self._publish_progress()
        if trainer.is_between_epochs and (is_stopping or time.monotonic() >= self._next_checkpoint_time):
            self._save_checkpoint(trainer, stage)
            self.check_cancelled()

    def on_progress(self, stage: str, done: int, total: int) -> None:
        self.job.progress.stage = stage
        self.job.progress.seconds_left = None  # the number of remaining effect sizes is unknown
        self.check_cancelled()

    def check_cancelled(self) -> None:
        is_stopping = self._stop_event.is_set()
        if is_stopping or time.monotonic() >= self._next_report_time:
            self._publish_progress()
        if is_stopping:
            log_event(logging.INFO, "job parked", job=self.job.id)
            raise AttemptInterruptedError

    def _update_progress(self, trainer: Trainer, stage: str) -> None:
        """Update `job.progress`, and collect the losses of new epochs."""
        progress = self.job.progress
        progress.stage = stage
        self.job.device = trainer.device
        epochs_done = trainer.epoch - self._first_epoch
        if epochs_done > 0 and not stage[-1].isdigit():  # a numbered stage does not predict its series' duration
            seconds_per_epoch = (time.monotonic() - self._stage_start_time) / epochs_done
            progress.seconds_left = round(seconds_per_epoch * (trainer.task.epochs - trainer.epoch), 1)
        if stage == MAIN_STAGE and trainer.epoch > self._last_loss_epoch:
            progress.epoch = trainer.epoch
            loss_pairs = trainer.compute_mean_losses()[:, self._last_loss_epoch :].T.round(6).tolist()
            self._pending_losses += number_losses(loss_pairs, self._last_loss_epoch + 1)
            self._last_loss_epoch = trainer.epoch

    def publish_losses(self) -> None:
        if self._pending_losses:
            with self._skip_if_disk_full():
                DBOS.write_stream(LOSSES_STREAM, self._pending_losses)
                self._pending_losses = []

    def _publish_progress(self) -> None:
        self.publish_losses()
        start_count = 0 if self._stop_event.is_set() else self._start_count  # a graceful stop does not count as a crash
        event = self.job.model_dump(include={"progress", "device"}) | {"starts": start_count}
        with self._skip_if_disk_full():
            DBOS.set_event(PROGRESS_EVENT, event)
        self._next_report_time = time.monotonic() + REPORT_INTERVAL_SECONDS

    @contextmanager
    def _skip_if_disk_full(self) -> Iterator[None]:
        """Let training continue without a progress report. Only the first failure is logged."""
        try:
            with translate_database_errors():
                yield
        except StorageFullError as error:
            if not self._has_logged_full_disk:
                log_event(logging.ERROR, "the job's progress cannot be stored", job=self.job.id, error=str(error))
            self._has_logged_full_disk = True

    def _save_checkpoint(self, trainer: Trainer, stage: str) -> None:
        start_time = time.monotonic()
        self._has_checkpoint = True
        # Checkpoints are optional, and a cancellation may remove the job's directory during the write, or before it.
        with suppress(StorageFullError, StoreUnavailableError, FileNotFoundError):
            writer = partial(save_checked_arrays, trainer.get_state(), {})
            self.store.backend.write_file(self._build_checkpoint_path(stage), writer)
            self._start_count = 1
            if all(row.id != self.job.id for row in self._repository.list_active_workflows()):
                self.store.backend.remove_directory(self.job.directory)
        min_interval = (time.monotonic() - start_time) / MAX_CHECKPOINT_TIME_FRACTION
        self._next_checkpoint_time = start_time + max(self._checkpoint_interval, min_interval)
        self._publish_progress()
        if self._start_count == 1:
            self.recovery_guard.close()

    def _remove_checkpoints(self) -> None:
        for name in self.store.backend.list_files(self.job.directory):
            if name.startswith("checkpoint-"):
                self.store.backend.remove_file(f"{self.job.directory}/{name}")

    def _build_checkpoint_path(self, stage: str) -> str:
        return f"{self.job.directory}/checkpoint-{stage}.safetensors"
