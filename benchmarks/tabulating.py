"""Plain environments, as people write them: what tabulating costs, and how fast its result trains.

The cost is set against one real `step` for each branch of each state and action, which is the least that could do.
"""

import random
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from peers import ALPHA, EPSILON, GAMMA
from scipy import stats
from simulators import LIMIT, STEPS, choose, update
from timing import Row, best, duration, one_core, rate

from gym_tdmc import tabulate
from tdmc_agents import EpsilonGreedy, QLearning

REAL_STEPS = 20_000


class Inventory(gym.Env):
    observation_space, action_space = Discrete(51), Discrete(21)
    branches = 51 * 21 * int((stats.poisson(8).pmf(range(100)) > 1e-13).sum())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day, self.profit = 0, 0, 0.0
        return self.stock, {}

    def step(self, action):
        held = min(self.stock + action, 50)
        sold = min(held, self.np_random.poisson(8.0))
        self.stock = held - sold
        reward = 3.0 * sold - action - 0.1 * self.stock
        self.day += 1
        self.profit += reward
        return self.stock, reward, False, self.day >= LIMIT, {"profit": self.profit}


@numba.njit
def inventory_by_hand(steps, rng):
    q = np.zeros((51, 21))
    for _ in range(steps // LIMIT):
        stock = 0
        for _ in range(LIMIT):
            order = choose(q, stock, rng)
            held = min(stock + order, 50)
            sold = min(held, rng.poisson(8.0))
            update(q, stock, order, 3.0 * sold - order - 0.1 * (held - sold), held - sold)
            stock = held - sold
    return q


class Field(gym.Env):
    """A slippery grid, whose position is an array."""

    observation_space, action_space = Box(0, 63, (2,), int), Discrete(4)
    moves = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    branches = (64 * 64 - 1) * 4 * 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = np.zeros(2, int)
        return self.at.copy(), {}

    def step(self, action):
        if self.np_random.random() < 0.2:
            action = self.np_random.integers(4)
        self.at = np.clip(self.at + self.moves[action], 0, 63)
        return self.at.copy(), -1.0, bool((self.at == 63).all()), False, {}


class Machines(gym.Env):
    """Five machines wear, and one a day can be repaired."""

    observation_space, action_space = MultiDiscrete([3] * 5), Discrete(5)
    branches = 3**5 * 5 * 2**5

    def reset(self, *, seed=None, options=None):
        self.wear, self.log = [0] * 5, []
        return np.array(self.wear), {}

    def step(self, action):
        self.wear[action] = 0
        for machine in range(5):
            if random.random() < 0.1 * (machine + 1):
                self.wear[machine] = min(self.wear[machine] + 1, 2)
        self.log.append(action)
        return np.array(self.wear), 10 - sum(self.wear), False, False, {}


def _play(env: Any) -> None:
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=REAL_STEPS).tolist():
        if any(env.step(action)[2:4]):
            env.reset()


def _rows(name: str, env: Any, by_hand: Any = None) -> Iterator[Row]:
    ours, stepping = best(lambda: tabulate(env, progress_bar=False), lambda: _play(env))
    needed = stepping / REAL_STEPS * env.branches
    against = f"{env.branches:,} steps {duration(needed)}"
    yield f"`tabulate`, {name}", duration(ours), against, f"{ours / needed:.1f}x the time", "3x at most"
    settings = {"learning_rate": ALPHA, "gamma": GAMMA, "exploration": EpsilonGreedy(EPSILON), "backend": "compiled"}
    fast = gym.wrappers.TimeLimit(tabulate(env, progress_bar=False), LIMIT)
    works = [lambda: QLearning(fast, seed=0, **settings).learn(STEPS)]
    ours, *theirs = best(*works, *[lambda: by_hand(STEPS, np.random.default_rng(0))] * bool(by_hand))
    beside = (f"a numba loop {rate(STEPS / theirs[0])}", f"{theirs[0] / ours:.2f}x") if by_hand else ("", "")
    yield f"`learn`, {name}, tabulated", rate(STEPS / ours), *beside, "15M/s and 0.67x" if by_hand else "15M/s"


def tabulating() -> Iterator[Row]:
    with one_core():
        rows = [
            *_rows("an inventory", Inventory(), inventory_by_hand),
            *_rows("a grid of 4,096 cells", Field()),
            *_rows("five machines", Machines()),
        ]
    yield from rows
