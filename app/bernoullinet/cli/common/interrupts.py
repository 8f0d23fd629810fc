"""Signal handling that never loses a Ctrl-C, and lets a command clean up on SIGTERM."""

import signal
import threading
from typing import Self

# Windows has no SIGHUP.
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class SignalGuard:
    """Converts SIGINT, SIGTERM and SIGHUP to exceptions, so that every `finally` block runs.

    An exception raised in a finalizer or in some imports is swallowed or replaced. So the signal is also recorded, and
    `raise_if_signaled` raises it again.
    """

    def __enter__(self) -> Self:
        self._received_signal: int | None = None
        stop_signals = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
        handled_signals = [number for number in stop_signals if signal.getsignal(number) != signal.SIG_IGN]
        self._previous_handlers = {number: signal.signal(number, self._handle_signal) for number in handled_signals}
        return self

    def __exit__(self, *_: object) -> None:
        for stop_signal, handler in self._previous_handlers.items():
            signal.signal(stop_signal, handler)
        self.raise_if_signaled()

    def _handle_signal(self, signal_number: int, _: object) -> None:
        self._received_signal = signal_number
        self.raise_if_signaled()

    def raise_if_signaled(self) -> None:
        if self._received_signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self._received_signal is not None:
            raise SystemExit(128 + self._received_signal)  # the shell's exit status for that signal

    def ignore_sigint(self) -> None:
        """Ignore further Ctrl-C presses, so that the remaining work completes."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.raise_if_signaled()
