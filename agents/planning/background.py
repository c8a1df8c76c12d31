"""Keeping Ctrl-C alive while machine code runs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

# A job of fewer array entries than this is over before anyone could notice the wait.
BRIEF = 100_000


def interruptibly(size: int, function: Callable[..., Result], *args: Any) -> Result:
    """Call a function that releases the GIL, on a job of `size` entries.

    Python only handles signals between calls, so a long call goes to a thread while this one waits. After Ctrl-C
    the call runs out on arrays that nobody reads. An executor's thread would also hold up the program's exit.
    """
    if size < BRIEF:
        return function(*args)
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future.result()
