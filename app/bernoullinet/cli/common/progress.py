"""A one-line progress bar, drawn only if standard error is a terminal."""

import shutil
import sys
import time
from typing import Self

from bernoullinet.cli.common.interrupts import SignalGuard
from bernoullinet.network.monitor import Monitor
from bernoullinet.network.trainer import Trainer

BAR_WIDTH = 30
REDRAW_SECONDS = 0.1


class ProgressBar(Monitor):
    def __init__(self, signal_guard: SignalGuard, *, hidden: bool = False) -> None:
        self._signal_guard = signal_guard
        self._is_visible = not hidden and sys.stderr.isatty()
        self._last_draw_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.show_line("")

    def show_line(self, line: str) -> None:
        if self._is_visible:
            print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)

    def on_stage_start(self, trainer: Trainer, stage: str) -> None:
        self._draw_epoch(trainer, stage)

    def on_launch(self, trainer: Trainer, stage: str) -> None:
        self.check_cancelled()
        if time.monotonic() - self._last_draw_time >= REDRAW_SECONDS:
            self._draw_epoch(trainer, stage)

    def on_progress(self, stage: str, done: int, total: int) -> None:
        self.check_cancelled()
        self.show_line(f"{stage} {_format_bar(done, total)}" + (f" {done} of {total}" if total > 1 else ""))

    def check_cancelled(self) -> None:
        self._signal_guard.raise_if_signaled()

    def _draw_epoch(self, trainer: Trainer, stage: str) -> None:
        self._last_draw_time = time.monotonic()
        epoch, epochs = trainer.epoch, trainer.task.epochs
        self.show_line(f"{stage} {_format_bar(epoch, epochs)} epoch {epoch} of {epochs}")


def _format_bar(done: int, total: int) -> str:
    filled_width = BAR_WIDTH * done // total
    return f"[{'#' * filled_width}{'-' * (BAR_WIDTH - filled_width)}]"
