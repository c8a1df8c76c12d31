"""The two-step task. `TwoStepEnv` steps this same code as Python."""

import math
from typing import Any

from gym_tdmc.compiler.fields import Table, Variable
from gym_tdmc.compiler.struct import restore, state_of
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.wrappers import Discretize

FIRST_END = 3
"""State 0 is the first stage, 1 and 2 are the second, and 3 to 6 follow the four second-stage options."""


class TwoStepDynamics(Dynamics):
    common = drift = low = high = Variable(0.0)
    reward_probabilities = Table(4)
    drawn = Variable(False)
    state = Variable(0)

    def __init__(self, env: Any = None, grid: Discretize | None = None) -> None:
        self.allocate()
        if env is not None:
            if type(env.task) is not TwoStepDynamics:
                raise NotCompilableError("its task has been replaced")
            restore(self, state_of(env.task))

    @staticmethod
    def place_of(env: Any) -> Any:
        return env.task.state

    def write(self, env: Any) -> None:
        env.task.reward_probabilities[:] = self.reward_probabilities
        env.task.drawn, env.task.state = self.drawn, self.state

    def forget(self) -> None:
        self.drawn = False

    def reset(self, rng: Any) -> int:
        for option in range(0 if self.drawn else 4):
            self.reward_probabilities[option] = self.low + (self.high - self.low) * rng.random()
        self.drawn, self.state = True, 0
        return 0

    def step(self, action: int, rng: Any) -> tuple[int, float, bool]:
        if self.state == 0:
            self.state = 1 + (action if rng.random() < self.common else 1 - action)
            return self.state, 0.0, False
        chosen = 2 * (self.state - 1) + action
        reward = 1.0 if rng.random() < self.reward_probabilities[chosen] else 0.0
        span = self.high - self.low
        for option in range(4):
            normal = math.sqrt(-2 * math.log(1 - rng.random())) * math.cos(2 * math.pi * rng.random())  # Box and Muller
            moved = (self.reward_probabilities[option] + self.drift * normal - self.low) % (2 * span)
            self.reward_probabilities[option] = self.low + min(moved, 2 * span - moved)
        self.state = FIRST_END + chosen
        return self.state, reward, True
