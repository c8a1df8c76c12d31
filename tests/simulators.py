"""Simulators that several tests share, so that each is compiled once."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit

from gym_tdmc import Discretize, Setting, Simulator, Table, Variable


class Queue(Simulator):
    """The chance of service wears down from one episode to the next."""

    arrival = Setting(0.6, 0, 10)
    cost: float = 3
    waiting = Variable(0)
    service = Variable(1.0)
    served = Table(2, dtype=np.int64)
    observation_space, action_space = Discrete(20), Discrete(2)

    def initial(self):
        self.waiting = self.rng.integers(3)
        self.service = max(self.service * 0.99, 0.5)
        return self.waiting

    def leaving(self, action):
        return min(self.waiting, self.rng.binomial(1 + action, self.service))

    def transition(self, action):
        left = self.leaving(action)
        self.served[action] += left
        self.waiting = min(self.waiting - left + self.rng.poisson(self.arrival), 19)
        return self.waiting, -self.waiting - self.cost * action, self.waiting == 19


class Boat(Simulator):
    wind: float = 0.05
    x = y = Variable(0.0)
    observation_space, action_space = Box(-1.0, 1.0, (2,)), MultiDiscrete([3, 2], start=[-1, 1])

    def initial(self):
        self.x, self.y = self.rng.uniform(-0.5, 0.5), 0
        return self.x, 0

    def transition(self, action):
        rudder, speed = action
        self.x = math.tanh(self.x + 0.1 * rudder + self.rng.normal(scale=self.wind))
        self.y = min(self.y + 2**-speed / 8, 1)
        return (self.x, self.y), -abs(self.x), self.y == 1


def queue(**settings):
    return TimeLimit(Queue(**settings), 30)


def boat(**settings):
    return Discretize(Boat(**settings), bins=5)


def trace(env, seed=0, steps=60):
    """All that an environment gives under seeded random actions."""
    env.action_space.seed(seed)
    seen = [np.ravel(env.reset(seed=seed)[0]).tolist()]
    for _ in range(steps):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append((np.ravel(observation).tolist(), reward, terminated, truncated))
        if terminated or truncated:
            seen.append(np.ravel(env.reset()[0]).tolist())
    return seen
