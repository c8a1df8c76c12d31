"""Holding Ctrl-C back for the moment that it takes to reach a consistent state."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


class Interrupts:
    """Makes Ctrl-C wait between `hold` and `release`, and calls `hurry` when it comes. A second one never waits."""

    def __init__(self, hurry: Callable[[], None] = lambda: None) -> None:
        self.hurry = hurry
        self.holding = False
        self.waiting: tuple[Any, ...] = ()
        self.previous: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGINT)):
            self.previous = signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self.previous is not None:
            signal.signal(signal.SIGINT, self.previous)

    def _handle(self, *signal_and_frame: Any) -> None:
        if self.holding and not self.waiting:
            self.waiting = signal_and_frame
            self.hurry()
        else:
            self.previous(*signal_and_frame)

    def hold(self) -> None:
        self.holding = True

    def release(self) -> None:
        self.holding = False
        if self.waiting:
            waiting, self.waiting = self.waiting, ()
            self.previous(*waiting)
