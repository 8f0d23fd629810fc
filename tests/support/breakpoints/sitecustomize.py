"""Breakpoints that suspend a worker at a known point of a job, so that tests do not race with training.

A file MODEL.STAGE in directory $BREAKPOINTS is a breakpoint. The first worker to finish an epoch of that stage deletes
it, saves a checkpoint, and runs the file's action: `pause` sends itself SIGSTOP, and `wait` blocks until SIGTERM.
"""

import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def install_breakpoints():
    from bernoullinet.jobs.attempt import JobAttempt
    from bernoullinet.logs import log_event

    on_launch = JobAttempt.on_launch

    def check_breakpoint(attempt, trainer, stage):
        path = Path(os.environ["BREAKPOINTS"], f"{attempt.job.model}.{stage}")
        if trainer.is_between_epochs and path.exists():
            with suppress(FileNotFoundError):
                action = path.read_text()
                path.unlink()
                attempt._save_checkpoint(trainer, stage)
                log_event(logging.INFO, "breakpoint hit", breakpoint=path.name, epoch=trainer.epoch, pid=os.getpid())
                if action == "pause":
                    os.kill(os.getpid(), signal.SIGSTOP)
                else:
                    attempt._stop_event.wait()
        on_launch(attempt, trainer, stage)

    JobAttempt.on_launch = check_breakpoint


if {"worker", "bernoullinet.jobs.embedded"} & set(sys.orig_argv):
    install_breakpoints()
