"""The greedy policy's value and regret, worked out from the environment's model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from tdmc_agents.measures.cohort import Cohort
from tdmc_agents.measures.scale import Scale
from tdmc_agents.measures.yardstick import Yardstick


@dataclass(frozen=True)
class Value:
    """The exact value from the start, under `gamma` or else the agent's own. Of an `episode`, it is the undiscounted
    return within the time limit."""

    gamma: float | None = None
    episode: bool = False

    def yardstick(self, env: Env, agents_gamma: float) -> Yardstick:
        if self.episode:
            return Yardstick.of_episode(env)
        return Yardstick.of(env, agents_gamma if self.gamma is None else self.gamma)

    def scale_in(self, env: Env, gamma: float) -> Scale:
        return Scale.of_rewards(env, to_the_end=self.yardstick(env, gamma).gamma == 1)

    def __call__(self, cohort: Cohort, policies: Any = None) -> NDArray[np.float64]:
        return self.yardstick(cohort.env, cohort.gamma).value(cohort.greedy_policy if policies is None else policies)


@dataclass(frozen=True)
class Regret(Value):
    """The best such value, less the greedy policy's."""

    def scale_in(self, env: Env, gamma: float) -> Scale:
        return replace(
            super().scale_in(env, gamma), bounds=(0, math.inf), tolerance=self.yardstick(env, gamma).tolerance
        )

    def __call__(self, cohort: Cohort, policies: Any = None) -> NDArray[np.float64]:
        return self.yardstick(cohort.env, cohort.gamma).regret(cohort.greedy_policy if policies is None else policies)
