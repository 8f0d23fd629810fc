"""Callbacks to observe, checkpoint or cancel a training run."""

from bernoullinet.network.trainer import Trainer

MAIN_STAGE = "training"


class Monitor:
    """The base class, whose callbacks do nothing. A run has one or more named stages, each with its own trainer."""

    def run_stage(self, trainer: Trainer, stage: str = MAIN_STAGE) -> Trainer:
        self.on_stage_start(trainer, stage)
        for _ in trainer.iter_launches():
            self.on_launch(trainer, stage)
        return trainer

    def on_stage_start(self, trainer: Trainer, stage: str) -> None:
        """Called before a stage's first step. Restore a checkpoint here."""

    def on_launch(self, trainer: Trainer, stage: str) -> None:
        """Called after each kernel launch, many times per second. Raise to cancel the run."""

    def on_progress(self, stage: str, done: int, total: int) -> None:
        """Called before each of the `total` work items of a stage that has no trainer. Raise to cancel the run."""
        self.check_cancelled()

    def check_cancelled(self) -> None:
        """Called periodically during work other than training steps. Raise to cancel the run."""
