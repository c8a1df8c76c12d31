"""The two-step task, whose code is its environment's own."""

from typing import Any

from gym_tdmc.compiler.struct import restore, state_of
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.envs.two_step import TwoStep


class TwoStepDynamics(TwoStep, Dynamics):
    def __init__(self, env: Any) -> None:
        if type(env.task) is not TwoStep:
            raise NotCompilableError("its task has been replaced")
        self.allocate()
        self.common, self.drift, self.low, self.high = env.task.common, env.task.drift, env.task.low, env.task.high
        restore(self, state_of(env.task))

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        return [make()]

    @classmethod
    def place_of(cls, env: Any) -> Any:
        return env.task.state

    def write(self, env: Any) -> None:
        env.task.reward_probabilities[:] = self.reward_probabilities
        env.task.drawn, env.task.state = self.drawn, self.state
