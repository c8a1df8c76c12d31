"""What the classic control tasks share: constants, and coordinates that the environment keeps in one array."""

from typing import Any, ClassVar

import numpy as np

from gym_tdmc.dynamics.base import Constant, Dynamics, exact


class Physics(Dynamics):
    coordinates: ClassVar[tuple[str, ...]]
    """The variables that make up the environment's `state`."""

    def __init__(self, env: Any) -> None:
        for name in self.constants():
            setattr(self, name, exact(name, getattr(env, name), float))
        if getattr(env, "state", None) is not None:
            for name, value in zip(self.coordinates, self.exact_state(env), strict=True):
                setattr(self, name, exact("state", value, float))

    @classmethod
    def constants(cls) -> list[str]:
        return [name for name, field in cls._fields.items() if isinstance(field, Constant)]

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        plain, other = make(), make()
        cls.vary(other)
        for number, name in enumerate(cls.constants(), start=1):
            setattr(other, name, getattr(other, name) * (1 + number / 97))
        return [plain, other]

    @staticmethod
    def vary(env: Any) -> None:
        """Give an example the options that a plain one lacks."""
        raise NotImplementedError

    def exact_state(self, env: Any) -> Any:
        return env.state

    @classmethod
    def place_of(cls, env: Any) -> Any:
        return np.asarray(getattr(env, "state", None)).tolist()

    def write(self, env: Any) -> None:
        env.state = np.array([getattr(self, name) for name in self.coordinates])
