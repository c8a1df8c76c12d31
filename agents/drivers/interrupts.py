"""Holding Ctrl-C, and other requests to stop, back for the moment that it takes to reach a consistent state."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGXCPU", "SIGBREAK") if hasattr(signal, name)
]
"""Ctrl-C, `kill`, a closed terminal, a limit on processor time, and Windows' Ctrl-Break."""
ECHO_SECONDS = 2.0
"""Shells and schedulers send one request to stop as several signals, within this time."""


def in_main_thread() -> bool:
    """Only there can signals be handled."""
    return threading.current_thread() is threading.main_thread()


class Interrupts:
    """Makes the Python handlers of `STOP_SIGNALS` wait between `hold` and `release`, and calls `hurry` when one does.

    A second request does not wait, so that it breaks out of code that hangs. A signal with no handler is left alone.
    """

    def __init__(self, hurry: Callable[[], None] = lambda: None) -> None:
        self.hurry = hurry
        self.holding = False
        self.waiting: dict[int, Any] = {}
        self.waiting_since = 0.0
        self.previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in STOP_SIGNALS:
            if in_main_thread() and callable(handler := signal.getsignal(number)):
                self.previous[number] = handler
                signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)
        self.release()

    def _handle(self, number: int, frame: Any) -> None:
        if not self.waiting:
            self.waiting_since = time.monotonic()
        insists = number == signal.SIGINT or time.monotonic() - self.waiting_since > ECHO_SECONDS
        if not self.holding or (self.waiting and insists):
            self._deliver()
            self.previous[number](number, frame)
        else:
            self.waiting[number] = frame
            self.hurry()

    def _deliver(self) -> None:
        waiting, self.waiting = self.waiting, {}
        for number, frame in waiting.items():
            self.previous[number](number, frame)

    def hold(self) -> None:
        self.holding = True

    def release(self) -> None:
        self.holding = False
        if self.waiting:
            self._deliver()
