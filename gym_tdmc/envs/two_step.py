"""`TDMC-TwoStep-v0`: the two-step task of Daw, Gershman, Seymour, Dayan and Dolan (2011)."""

import math
from typing import Any

import gymnasium as gym
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.fields import Table, Variable
from gym_tdmc.compiler.struct import Struct

FIRST_END = 3
"""State 0 is the first stage, 1 and 2 are the second, and 3 to 6 follow the four second-stage options."""


class TwoStep(Struct):
    """The task, written once: `TwoStepEnv` steps it as Python, and compiled runs compile it."""

    common = drift = low = high = Variable(0.0, saved=False)
    reward_probabilities = Table(4)
    drawn = Variable(False)
    state = Variable(0)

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


class TwoStepEnv(gym.Env[Any, Any]):
    """An episode is one trial of two choices. First action a leads to state a + 1 with probability `common`, and
    otherwise to the other second-stage state. The second choice pays 1 or 0, and ends in one of the states 3 to 6.

    After each trial the four chances of reward take a normal step of size `drift`, and reflect at `bounds`.
    They are drawn uniformly at the first reset, and again at any reset with a seed.
    """

    def __init__(
        self,
        common: float = 0.7,
        drift: float = 0.025,
        bounds: tuple[float, float] = (0.25, 0.75),
        render_mode: None = None,
    ) -> None:
        self.task = task = TwoStep()
        task.allocate()
        task.common = checked_number("common", common, float, 0, 1)
        task.drift = checked_number("drift", drift, float, 0)
        task.low, task.high = (checked_number("A bound", bound, float, 0, 1) for bound in bounds)
        if task.low >= task.high:
            raise ValueError(f"bounds must be (low, high) with low < high, not {bounds}")
        if render_mode is not None:
            raise ValueError("The two-step task has no picture, so render_mode must be None")
        self.observation_space, self.action_space = gym.spaces.Discrete(FIRST_END + 4), gym.spaces.Discrete(2)

    @property
    def reward_probabilities(self) -> NDArray[Any]:
        return self.task.reward_probabilities

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.task.forget()
        return self.task.reset(self.np_random), {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise ValueError(f"There is no action {action!r}. Give 0 or 1.")
        if self.task.state >= FIRST_END:
            raise gym.error.ResetNeeded("The trial is over. Call reset().")
        return *self.task.step(int(action), self.np_random), False, {}


def settings_of(env: TwoStepEnv, found: dict[str, Any]) -> dict[str, Any]:
    """The task holds the state too."""
    return found | {"task": [getattr(env.task, name, None) for name in ("common", "drift", "low", "high")]}
