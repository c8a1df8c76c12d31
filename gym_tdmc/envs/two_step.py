"""`TDMC-TwoStep-v0`: the two-step task of Daw, Gershman, Seymour, Dayan and Dolan (2011)."""

import math

from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.fields import Table, Variable
from gym_tdmc.compiler.settings import Setting
from gym_tdmc.envs.simulator import Simulator

FIRST_END = 3
"""State 0 is the first stage, 1 and 2 are the second, and 3 to 6 follow the four second-stage options."""


class TwoStepEnv(Simulator):
    """An episode is one trial of two choices. First action a leads to state a + 1 with probability `common`, and
    otherwise to the other second-stage state. The second choice pays 1 or 0, and ends in one of the states 3 to 6.

    After each trial the four chances of reward take a normal step of size `drift`, and reflect at `bounds`.
    They are drawn uniformly at the first reset, and again at any reset with a seed.
    """

    common = Setting(0.7, 0, 1)
    drift = Setting(0.025, 0)
    bounds: tuple[float, float] = (0.25, 0.75)
    low = high = Variable(0.0, saved=False)
    reward_probabilities = Table(4)
    drawn = Variable(False)
    state = Variable(0)

    def setup(self) -> None:
        self.low, self.high = (checked_number("A bound", bound, float, 0, 1) for bound in self.bounds)
        if self.low >= self.high:
            raise ValueError(f"bounds must be (low, high) with low < high, not {self.bounds}")
        self.observation_space, self.action_space = Discrete(FIRST_END + 4), Discrete(2)

    def initial(self) -> int:
        for option in range(0 if self.drawn else 4):
            self.reward_probabilities[option] = self.low + (self.high - self.low) * self.rng.random()
        self.drawn, self.state = True, 0
        return 0

    def transition(self, action: int) -> tuple[int, float, bool]:
        rng = self.rng
        if self.state == 0:
            self.state = 1 + (action if rng.random() < self.common else 1 - action)
            return self.state, 0.0, False
        if self.state >= FIRST_END:
            raise ResetNeeded("The trial is over. Call reset().")
        chosen = 2 * (self.state - 1) + action
        reward = 1.0 if rng.random() < self.reward_probabilities[chosen] else 0.0
        span = self.high - self.low
        for option in range(4):
            normal = math.sqrt(-2 * math.log(1 - rng.random())) * math.cos(2 * math.pi * rng.random())  # Box and Muller
            moved = (self.reward_probabilities[option] + self.drift * normal - self.low) % (2 * span)
            self.reward_probabilities[option] = self.low + min(moved, 2 * span - moved)
        self.state = FIRST_END + chosen
        return self.state, reward, True
