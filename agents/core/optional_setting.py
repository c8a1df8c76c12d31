"""`OptionalSetting`: a number that follows another unless it is given."""

import math
from typing import Any

from gym_tdmc.compiler.settings import Setting


class OptionalSetting(Setting[float]):
    """A number or None. Compiled code sees None as NaN, so a rule reads it through `given_or`."""

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        super().__init__(math.nan, low, high)
        self.default, self.saved = None, False  # type: ignore[assignment]

    def __get__(self, agent: Any, owner: type | None = None) -> Any:
        value = super().__get__(agent)
        return None if agent is not None and math.isnan(value) else value

    def __set__(self, agent: Any, value: float | None) -> None:
        if value is None:
            self.bind(agent, value)
        else:
            super().__set__(agent, value)

    def bind(self, agent: Any, value: float | None) -> None:
        super().bind(agent, math.nan if value is None else value)


def given_or(setting: float | None, otherwise: float) -> float:
    if setting is None:
        return otherwise
    return otherwise if math.isnan(setting) else setting
