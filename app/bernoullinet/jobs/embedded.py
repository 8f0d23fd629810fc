"""Supervises one worker subprocess for all the servers on a host that share a store.

The worker's standard input is a socket. The server sends a byte for each new job, and the worker one as a heartbeat,
which also tells whether it has finished starting.
"""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from bernoullinet.errors import BernoulliError
from bernoullinet.logs import configure_logging, log_event
from bernoullinet.settings.server import WorkerConfig
from bernoullinet.store.model_store import Store

POLL_SECONDS = 0.25
STOP_TIMEOUT_SECONDS = 9
STARTUP_TIMEOUT_SECONDS = 600  # without a heartbeat: imports and kernel compilation hold the GIL, at low priority
STARTING, READY = b"s", b"r"
NICENESS = 10  # predictions have CPU priority


class EmbeddedWorker:
    """Runs the worker in a new interpreter, because CUDA cannot be used after a fork."""

    def __init__(self, config: WorkerConfig, store: Store, stop_event: threading.Event) -> None:
        self._config = config
        self._backend = store.backend
        self._stop_event = stop_event
        self._server_socket, self._worker_socket = socket.socketpair()
        self._server_socket.setblocking(False)
        self._thread = threading.Thread(target=self._supervise_worker, name="worker supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def notify_worker(self) -> None:
        """Wake the worker, so that a new job does not wait for its next poll."""
        with suppress(BlockingIOError):
            self._server_socket.send(b".")

    def join(self) -> None:
        """After `stop_event` is set, wait for running jobs to checkpoint and for the worker to exit."""
        if self._thread.is_alive():
            self._thread.join()

    def _supervise_worker(self) -> None:
        from filelock import FileLock, Timeout

        delay = POLL_SECONDS
        while not self._stop_event.is_set():
            start_time = time.monotonic()
            try:
                with FileLock(self._backend.prepare_lock_path(f".beside-{socket.gethostname()}"), timeout=0):
                    exit_status = self._run_worker_process()
                # An early nonzero exit means that the worker cannot start, so back off exponentially.
                delay = min(2 * delay, 30) if exit_status > 0 and time.monotonic() - start_time < 60 else POLL_SECONDS
            except Timeout:
                delay = POLL_SECONDS
            except (OSError, BernoulliError) as error:
                log_event(logging.ERROR, "the worker could not be started", error=str(error))
                delay = min(2 * delay, 30)
            self._stop_event.wait(delay)

    def _run_worker_process(self) -> int:
        command = [sys.executable, "-P", "-m", __name__]
        environment = os.environ | self._config.to_environment()
        self._receive_heartbeats()  # discards the previous worker's
        process = subprocess.Popen(command, stdin=self._worker_socket.fileno(), env=environment)
        with suppress(ProcessLookupError):  # set now, so that threads started by its imports inherit it
            os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + NICENESS)
        heartbeat_age, timeout = 0.0, max(STARTUP_TIMEOUT_SECONDS, self._config.worker_timeout)
        while not self._stop_event.wait(POLL_SECONDS):
            heartbeat_age += POLL_SECONDS
            if heartbeats := self._receive_heartbeats():
                heartbeat_age = 0
                timeout = self._config.worker_timeout if READY in heartbeats else timeout
            if heartbeat_age > timeout:
                process.kill()
            if (exit_status := process.poll()) is not None:
                log_event(logging.ERROR, "the worker exited, and is being restarted", status=exit_status)
                return exit_status
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT_SECONDS)
        process.kill()
        return process.wait()

    def _receive_heartbeats(self) -> bytes:
        with suppress(BlockingIOError):
            return self._server_socket.recv(4096)
        return b""


def _run_embedded_worker() -> None:
    from bernoullinet.jobs.worker import Worker

    config = WorkerConfig()
    configure_logging(config.log_level)
    worker = Worker(config)

    def poll_server() -> None:
        server_socket = socket.socket(fileno=sys.stdin.fileno())
        server_socket.settimeout(POLL_SECONDS)
        with suppress(ConnectionError):
            while True:
                with suppress(TimeoutError):
                    server_socket.send(READY if worker.is_ready else STARTING)  # fails once the server has exited
                    server_socket.recv(4096)
                    worker.wake_event.set()
        worker.stop_event.set()

    threading.Thread(target=poll_server, daemon=True).start()
    worker.run()


if __name__ == "__main__":
    _run_embedded_worker()
