"""`TDMC-Bandit-v0`: a bandit whose arms are fixed, drift or reverse."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Discrete

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.fields import Size, Table, Variable
from gym_tdmc.compiler.settings import Setting
from gym_tdmc.envs.simulator import Simulator


def _pair(name: str, given: Sequence[float], low: float = -math.inf, high: float = math.inf) -> list[float]:
    pair = [checked_number(f"Each of {name}", each, float, low, high) for each in np.ravel(given).tolist()]
    if len(pair) != 2 or pair[0] >= pair[1]:
        raise ValueError(f"{name} must be (low, high) with low < high, not {given!r}")
    return pair


class BanditEnv(Simulator):
    """An episode is one pull. `levels` holds each arm's chance of the higher of `pays` or, with `noise`, its mean.

    Args:
        arms: The first level of each arm, or how many arms to draw: uniformly within `bounds`, or from N(0, 1) if there
            are none. They are drawn at the first reset, and again at any reset with a seed.
        pays: The lower and the higher reward.
        noise: If it is given, a reward is normal around the arm's level, with this standard deviation.
        drift: The size of the normal step that each level takes after each pull.
        bounds: Where levels reflect. By default chances do at 0 and 1, and means nowhere.
        reverse_every, reverse_chance: After so many pulls, and with this probability after any pull, each arm takes
            the next one's level. Two arms swap.
    """

    arms: int | Sequence[float] = (0.8, 0.2)
    pays: Sequence[float] = (0.0, 1.0)
    noise: float | None = None
    drift = Setting(0.0, 0)
    bounds: Sequence[float] | None = None
    reverse_every = Setting(0, 0)
    reverse_chance = Setting(0.0, 0, 1)

    n_arms = Size()
    levels = Table("n_arms")
    drawn = Variable(False)
    since_reversal = Variable(0)
    low = high = loss = win = deviation = Variable(0.0, saved=False)
    is_normal = Variable(False, saved=False)

    def setup(self) -> None:
        self.is_normal = self.noise is not None
        self.deviation = checked_number("noise", self.noise or 0, float, 0)
        self.loss, self.win = _pair("pays", self.pays)
        if self.is_normal and (self.loss, self.win) != (0, 1):
            raise ValueError("With noise, an arm pays around its level, so leave out pays")
        widest = (-math.inf, math.inf) if self.is_normal else (0.0, 1.0)
        self.low, self.high = widest if self.bounds is None else _pair("bounds", self.bounds, *widest)
        self.drawn = np.ndim(self.arms) > 0
        self.n_arms = checked_number("The number of arms", np.size(self.arms) if self.drawn else self.arms, int, 2)
        for arm, level in enumerate(np.ravel(self.arms).tolist() if self.drawn else ()):
            name = "An arm's mean" if self.is_normal else "Without noise=, an arm is a chance, and"
            self.levels[arm] = checked_number(name, level, float, self.low, self.high)
        self.observation_space, self.action_space = Discrete(1), Discrete(self.n_arms)

    def initial(self) -> int:
        for arm in range(0 if self.drawn else self.n_arms):
            self.levels[arm] = self.rng.uniform(self.low, self.high) if self.high < math.inf else self.rng.normal()
        self.drawn = True
        return 0

    def transition(self, action: int) -> tuple[int, float, bool]:
        if self.is_normal:
            reward = self.rng.normal(self.levels[action], self.deviation)
        else:
            reward = self.win if self.rng.random() < self.levels[action] else self.loss
        for arm in range(self.n_arms if self.drift > 0 else 0):
            self.levels[arm] = self.reflected(self.rng.normal(self.levels[arm], self.drift))
        if self.reverse_every > 0:
            self.since_reversal += 1
        is_due = 0 < self.reverse_every <= self.since_reversal
        if is_due or (self.reverse_chance > 0 and self.rng.random() < self.reverse_chance):
            self.reverse()
        return 0, reward, True

    def reflected(self, level: float) -> float:
        if self.low <= level <= self.high:
            return level
        span = self.high - self.low
        moved = (level - self.low) % (2 * span)
        return self.low + min(moved, 2 * span - moved)

    def reverse(self) -> None:
        first = self.levels[0]
        for arm in range(self.n_arms - 1):
            self.levels[arm] = self.levels[arm + 1]
        self.levels[self.n_arms - 1], self.since_reversal = first, 0
