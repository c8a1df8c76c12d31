"""What every dynamics has."""

from typing import Any

from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.wrappers import Discretize


class NotCompilableError(ValueError):
    """An environment must be stepped. The message is the reason."""


class Dynamics(Struct):
    """The twin of one environment class. It knows no learning rule, and no wrapper but the grid that it is seen by.

    The constructor reads the environment's attributes and state, and raises `NotCompilableError` if it cannot match
    them. `write` puts the state back. States and actions are row-major numbers.
    """

    def __init__(self, env: Any, grid: Discretize | None) -> None:
        raise NotImplementedError

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        """New environments of the class `make`, plain one first, that take the twin through all its branches."""
        return [make()]

    @staticmethod
    def place_of(env: Any) -> Any:
        """The environment's state within its episode, in a form that can be kept and compared."""
        raise NotImplementedError

    def write(self, env: Any) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop whatever outlasts an episode but not a reset with a seed."""

    def reset(self, rng: Stream) -> int:
        """Start an episode, and return its first state."""
        raise NotImplementedError

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        """The next state, the reward, and whether the episode terminated."""
        raise NotImplementedError

    def place(self, state: int) -> int:
        """Start an episode in a given state."""
        raise ValueError("Only a table environment can start in a given state")
