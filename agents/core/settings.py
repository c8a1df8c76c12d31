"""The keywords of an agent's constructor. Each is declared once, with its default and its limits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gym_tdmc.checks import N, checked_number
from gym_tdmc.compiler.fields import Size, Variable


class Keyword:
    """An attribute that the constructor accepts, and that is checked whenever it is set."""

    name: str
    default: Any


class Setting(Variable[N], Keyword):
    """A numeric keyword that the rule can read. Settings are saved by name, apart from what is learned."""

    def __init__(self, default: N, low: float = -math.inf, high: float = math.inf) -> None:
        super().__init__(default)  # type: ignore[arg-type]
        self.low, self.high = low, high

    def __set__(self, agent: Any, value: N) -> None:
        self.bind(agent, checked_number(self.name, value, self.kind, self.low, self.high))


class FillSetting(Setting[float]):
    """A keyword that gives tables their first values, and so is fixed once they exist. It is a number or a table."""

    def __init__(self, default: float) -> None:
        super().__init__(default)
        self.saved = False

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return super().__get__(agent) if agent is None or self.name not in vars(agent) else vars(agent)[self.name]

    def __set__(self, agent: Any, value: Any) -> None:
        if "visit_counts" in agent._held:
            if not np.array_equal(value, self.__get__(agent)):
                raise AttributeError(f"{self.name} fills the tables when the agent is made. Assign to a table instead.")
        elif isinstance(value, str) or np.ndim(value) == 0:
            super().__set__(agent, value)
        else:
            vars(agent)[self.name] = agent._initial_table(value)


class SizeSetting(Size, Keyword):
    """A keyword that sizes a table, and so is fixed once the agent exists."""

    def __init__(self, default: int) -> None:
        super().__init__()
        self.default = default

    def __set__(self, agent: Any, value: int) -> None:
        super().__set__(agent, checked_number(self.name, value, int, 1))


class Option(Keyword):
    """A keyword that only Python reads. `accept(agent, value)` checks a value, acts on it, and returns what to keep."""

    def __init__(self, default: Any, accept: Callable[[Any, Any], Any]) -> None:
        self.default, self.accept, self.__doc__ = default, accept, accept.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        return self if agent is None else vars(agent).get(self.name, self.default)

    def __set__(self, agent: Any, value: Any) -> None:
        vars(agent)[self.name] = self.accept(agent, value)


def option(default: Any) -> Callable[[Callable[[Any, Any], Any]], Option]:
    """Declare an `Option` by decorating its `accept` function."""
    return lambda accept: Option(default, accept)
