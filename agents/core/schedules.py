"""Numbers that change as learning goes on: learning rates, epsilon, temperature."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.fields import Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.struct import Struct

INTERVALS = 1024
"""A schedule of progress is sampled at this many equal intervals of the budget, and interpolated between them."""
PROGRESS = np.linspace(0, 1, INTERVALS + 1)


@dataclass(frozen=True)
class Linear:
    """From `start` to `end` over the first `fraction` of the budget, and then `end`."""

    start: float
    end: float
    fraction: float = 1.0

    def __post_init__(self) -> None:
        for name in ("start", "end", "fraction"):
            object.__setattr__(self, name, checked_number(name, getattr(self, name), float, 0))

    def _share(self, progress_remaining: Any) -> Any:
        elapsed = 1 - np.asarray(progress_remaining)
        return np.minimum(elapsed / self.fraction, 1) if self.fraction else np.ones_like(elapsed)

    def __call__(self, progress_remaining: Any) -> Any:
        share = self._share(progress_remaining)
        return np.where(share < 1, self.start + (self.end - self.start) * share, self.end)[()]


@dataclass(frozen=True)
class Exponential(Linear):
    """From `start` to `end` by a constant factor over the first `fraction` of the budget, and then `end`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.start, self.end) == 0:
            raise ValueError(f"An exponential schedule cannot start or end at 0: {self}")

    def __call__(self, progress_remaining: Any) -> Any:
        share = self._share(progress_remaining)
        return np.where(share < 1, self.start * (self.end / self.start) ** share, self.end)[()]


@dataclass(frozen=True)
class VisitCount:
    """`start * (scale / (scale + n - 1)) ** power` on visit n, and never below `floor`. The default is 1 / n.

    A learning rate counts the visits to the state and action. Exploration counts those to the state.
    """

    start: float = 1.0
    scale: float = 1.0
    power: float = 1.0
    floor: float = 0.0

    def __post_init__(self) -> None:
        for name in ("start", "scale", "power", "floor"):
            least = 1e-9 if name == "scale" else 0
            object.__setattr__(self, name, checked_number(name, getattr(self, name), float, least))


@dataclass(frozen=True)
class Sampled:
    """Values at equal intervals from the start of the budget to its end. Any other function becomes one of these."""

    values: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))

    def __call__(self, progress_remaining: Any) -> Any:
        return np.interp(1 - np.asarray(progress_remaining), np.linspace(0, 1, len(self.values)), self.values)

    def __repr__(self) -> str:
        return f"Sampled({self.values[0]:g} ... {self.values[-1]:g})"


Schedule = float | Linear | VisitCount | Sampled


def as_schedule(name: str, value: Any) -> Schedule:
    """A number, one of our schedules, or any function of `progress_remaining`, as plain data."""
    if type(value) in (Linear, Exponential, VisitCount, Sampled):
        return value
    if callable(value):
        return Sampled(
            tuple(
                checked_number(f"{name}({left:g})", np.asarray(value(left)).item(), float)
                for left in (1 - PROGRESS).tolist()
            )
        )
    return checked_number(name, value, float)


@functools.lru_cache(maxsize=256)
def _points(schedule: Schedule) -> tuple[NDArray[np.float64], float, float]:
    """The value and the slope at each sample, and the least and the greatest value."""
    if isinstance(schedule, VisitCount):
        values = np.append(np.full(INTERVALS, schedule.start), schedule.floor)
    else:
        values = schedule(1 - PROGRESS) if callable(schedule) else np.full(INTERVALS + 1, schedule)
    return np.stack([values, np.diff(values, append=values[-1])], axis=1), values.min(), values.max()


class Rate(Struct):
    """A schedule as compiled code reads it."""

    points = Table(INTERVALS + 1, 2, shared=True)
    constant = by_visits = Variable(False)
    start = scale = power = floor = Variable(0.0)

    def __init__(self, name: str, value: Any, low: float = 0.0, high: float = math.inf) -> None:
        self.schedule = schedule = as_schedule(name, value)
        self.points, least, greatest = _points(schedule)
        if not low <= least <= greatest <= high:
            span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise ValueError(f"{name} must be {span}, and {schedule!r} is not")
        if isinstance(schedule, VisitCount):
            self.by_visits = True
            self.start, self.scale, self.power, self.floor = (
                schedule.start,
                schedule.scale,
                schedule.power,
                schedule.floor,
            )
        elif least == greatest:
            self.constant, self.start = True, least

    @property
    def held(self) -> Schedule:
        """The schedule as it is once the budget is spent."""
        return self.schedule if self.by_visits else float(self.points[-1, 0])

    def at(self, progress: float, visits: int) -> float:
        """The value when `progress` of the budget is spent, on visit number `visits`."""
        if self.constant:
            return self.start
        if self.by_visits:
            decay = self.scale / (self.scale + max(visits - 1, 0))
            return max(self.floor, self.start * (decay**self.power if rarely(self.power != 1) else decay))
        position = progress * INTERVALS
        point = min(int(position), INTERVALS)
        return self.points[point, 0] + self.points[point, 1] * (position - point)
