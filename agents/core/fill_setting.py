"""`FillSetting`: the one kind of keyword that only agents have."""

from typing import Any

import numpy as np

from gym_tdmc.compiler.settings import Setting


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
