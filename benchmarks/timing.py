"""Clocks, and the cores that a measurement may use."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

Row = tuple[str, ...]


def once(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best(*works: Callable[[], Any], repeats: int = 3) -> list[float]:
    """The least seconds that each takes, after a call to warm it. They take turns, so noise falls on all alike."""
    rounds = [[once(work) for work in works] for _ in range(repeats + 1)]
    return [min(times) for times in zip(*rounds[1:], strict=True)]


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Keep this thread, and those that it starts, on one core. Only Linux can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def python(*arguments: str, **environment: str) -> None:
    """Run Python in a new process and an empty folder. It keeps bytecode, as an installed package has it."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,
            check=True,
            capture_output=True,
        )


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def rate(steps_a_second: float) -> str:
    return f"{steps_a_second / 1e6:.3g}M/s" if steps_a_second >= 1e6 else f"{steps_a_second / 1e3:.3g}k/s"
