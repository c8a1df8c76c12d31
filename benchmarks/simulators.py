"""Three simulators, each beside the same task and Q-learning as one numba loop that is written by hand.

The loops check no index, observation or reward, keep no counts or episodes, and always break a tie one way.
"""

import math
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit
from peers import ALPHA, EPSILON, GAMMA
from timing import Row, best, one_core, rate

from gym_tdmc import Discretize, Simulator, Variable
from tdmc_agents import EpsilonGreedy, QLearning

STEPS, LIMIT, BINS = 10_000_000, 200, 20


class Queues(Simulator):
    """One server and two lines."""

    arrival: float = 0.35
    service: float = 0.8
    left = right = Variable(0)
    observation_space, action_space = MultiDiscrete([30, 30]), Discrete(2)

    def initial(self):
        self.left = self.right = 0
        return 0, 0

    def transition(self, action):
        served = self.rng.random() < self.service
        self.left = min(max(self.left - served * (action == 0), 0) + (self.rng.random() < self.arrival), 29)
        self.right = min(max(self.right - served * (action == 1), 0) + (self.rng.random() < self.arrival), 29)
        return (self.left, self.right), -self.left - 2.0 * self.right, False


class Inventory(Simulator):
    demand: float = 2.0
    stock = Variable(0)
    observation_space, action_space = Discrete(51), Discrete(6)

    def initial(self):
        self.stock = self.rng.integers(10)
        return self.stock

    def transition(self, order):
        held = min(self.stock + order, 50)
        sold = min(held, self.rng.poisson(self.demand))
        self.stock = held - sold
        return self.stock, 3.0 * sold - order - 0.1 * self.stock, False


class Spring(Simulator):
    """A mass on a spring, in noise, to be kept at rest."""

    noise: float = 0.05
    position = speed = Variable(0.0)
    observation_space, action_space = Box(-2.0, 2.0, (2,)), Discrete(3, start=-1)

    def initial(self):
        self.position, self.speed = self.rng.uniform(-1.0, 1.0), 0.0
        return self.position, self.speed

    def transition(self, push):
        speed = self.speed + 0.1 * (push - self.position) + self.rng.normal(0.0, self.noise)
        self.speed = min(max(speed, -2.0), 2.0)
        self.position = min(max(self.position + 0.1 * self.speed, -2.0), 2.0)
        return (self.position, self.speed), -self.position * self.position, False


@numba.njit(inline="always")
def choose(q, state, rng):
    if rng.random() < EPSILON:
        return int(rng.random() * q.shape[1])
    action = 0
    for other in range(1, q.shape[1]):
        action = other if q[state, other] > q[state, action] else action
    return action


@numba.njit(inline="always")
def update(q, state, action, reward, next_state):
    future = q[next_state, 0]
    for other in range(1, q.shape[1]):
        future = max(future, q[next_state, other])
    q[state, action] += ALPHA * (reward + GAMMA * future - q[state, action])


@numba.njit
def queues_by_hand(steps, rng):
    q = np.zeros((900, 2))
    for _ in range(steps // LIMIT):
        left = right = state = 0
        for _ in range(LIMIT):
            action = choose(q, state, rng)
            served = rng.random() < 0.8
            left = min(max(left - served * (action == 0), 0) + (rng.random() < 0.35), 29)
            right = min(max(right - served * (action == 1), 0) + (rng.random() < 0.35), 29)
            update(q, state, action, -left - 2.0 * right, 30 * left + right)
            state = 30 * left + right
    return q


@numba.njit
def inventory_by_hand(steps, rng):
    q = np.zeros((51, 6))
    for _ in range(steps // LIMIT):
        stock = int(rng.random() * 10)
        for _ in range(LIMIT):
            order = choose(q, stock, rng)
            held = min(stock + order, 50)
            sold = min(held, rng.poisson(2.0))
            update(q, stock, order, 3.0 * sold - order - 0.1 * (held - sold), held - sold)
            stock = held - sold
    return q


@numba.njit(inline="always")
def cell(position, speed):
    row, column = math.floor((position + 2.0) * (BINS / 4)), math.floor((speed + 2.0) * (BINS / 4))
    return min(row, BINS - 1) * BINS + min(column, BINS - 1)


@numba.njit
def spring_by_hand(steps, rng):
    q = np.zeros((BINS * BINS, 3))
    for _ in range(steps // LIMIT):
        position, speed = rng.uniform(-1.0, 1.0), 0.0
        state = cell(position, speed)
        for _ in range(LIMIT):
            action = choose(q, state, rng)
            speed = min(max(speed + 0.1 * (action - 1 - position) + rng.normal(0.0, 0.05), -2.0), 2.0)
            position = min(max(position + 0.1 * speed, -2.0), 2.0)
            next_state = cell(position, speed)
            update(q, state, action, -position * position, next_state)
            state = next_state
    return q


def _row(name: str, env: Any, by_hand: Any) -> Row:
    settings = {"learning_rate": ALPHA, "gamma": GAMMA, "exploration": EpsilonGreedy(EPSILON), "backend": "compiled"}
    ours, theirs = best(
        lambda: QLearning(TimeLimit(env, LIMIT), seed=0, **settings).learn(STEPS),
        lambda: by_hand(STEPS, np.random.default_rng(0)),
    )
    against = f"a numba loop {rate(STEPS / theirs)}"
    return f"`learn`, a simulator of {name}", rate(STEPS / ours), against, f"{theirs / ours:.2f}x", "15M/s and 0.67x"


def simulators() -> Iterator[Row]:
    with one_core():
        rows = [
            _row("two queues", Queues(), queues_by_hand),
            _row("an inventory", Inventory(), inventory_by_hand),
            _row("a spring", Discretize(Spring(), bins=BINS), spring_by_hand),
        ]
    yield from rows
