"""However an environment keeps its state and its randomness, a copy behaves as it does and leaves it alone."""

import functools
import random
from typing import ClassVar

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from scipy import stats

from gym_tdmc.any_env.copying import copy_env, faithful
from gym_tdmc.dynamics.models import NoModelError
from tdmc_agents import QLearning, evaluate, solve, train_many

PYTHON = {"backend": "python"}


class Line(gym.Env):
    """Five steps to the end. Each subclass keeps its place in another way."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.restart()
        return self.place(), {}

    def step(self, action):
        self.advance()
        return self.place(), 1.0, self.place() == 5, False, {}


class Engine:
    count = 0

    def begin(self):
        self.count = 0

    def tick(self):
        self.count += 1


class WithEngine(Line):
    def __init__(self):
        self.engine, self.price = Engine(), 1

    def restart(self):
        self.engine.begin()

    def advance(self):
        self.engine.tick()

    def place(self):
        return self.engine.count


class WithTableOfFunctions(WithEngine):
    def __init__(self):
        super().__init__()
        self.moves = {"on": [lambda: self.engine.tick()]}

    def advance(self):
        self.moves["on"][0]()


class WithDefaultArgument(WithEngine):
    def __init__(self):
        super().__init__()
        self.move = functools.partial(lambda engine=self.engine: engine.tick())

    def advance(self):
        self.move()


class WithView(Line):
    def __init__(self):
        self.board = np.zeros((3, 2), int, order="F")
        self.rows = [self.board[1, ::-1]]

    def restart(self):
        self.board[:] = 0

    def advance(self):
        self.rows[0][0] += 1

    def place(self):
        return int(self.board[1, 1])


class WithListInClass(Line):
    path: ClassVar = []

    def restart(self):
        self.path.clear()

    def advance(self):
        self.path.append(0)

    def place(self):
        return len(self.path)


class WithBoundBuiltin(WithListInClass):
    def __init__(self):
        self.path, self.library = [], np
        self.push = self.path.append

    def advance(self):
        self.push(0)


KINDS = [WithEngine, WithTableOfFunctions, WithDefaultArgument, WithView, WithListInClass, WithBoundBuiltin]


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_moves_and_the_original_does_not(kind):
    env = kind()
    env.reset()
    env.step(0)
    copied = copy_env(env)
    assert [copied.step(0)[0], copied.step(0)[0], env.step(0)[0]] == [2, 3, 2]


@pytest.mark.parametrize("kind", [WithTableOfFunctions, WithView])
def test_it_moves_in_a_worker_too(kind):
    sent = cloudpickle.loads(cloudpickle.dumps(faithful(kind())))
    assert [sent.reset()[0], sent.step(0)[0]] == [0, 1]


def test_state_that_is_reached_through_the_class_is_not_split():
    class Both(WithListInClass):
        def advance(self):
            Both.path.append(0)

    copied = copy_env(Both())
    assert [copied.reset()[0], copied.step(0)[0]] == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_reset_between_runs_starts_a_new_episode(kind):
    agent = QLearning(kind(), **PYTHON).learn(2)
    agent.env.reset()
    assert agent.learn(5, reset_num_timesteps=False).episodes.lengths.tolist() == [5]


def test_an_edited_setting_does_not_end_the_episode():
    agent = QLearning(WithEngine(), **PYTHON).learn(2)
    agent.env.unwrapped.price = agent.env.unwrapped.engine.colour = 2
    assert agent.learn(3, reset_num_timesteps=False).episodes.lengths.tolist() == [5]


class Lottery(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self, draw):
        self.parts = {"draw": draw}

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.parts["draw"](), True, False, {}


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.default_rng().normal,
        lambda: np.random.RandomState().normal,
        lambda: random.Random().random,
        lambda: random.random,
        lambda: stats.norm().rvs,
    ],
)
def test_each_seed_draws_its_own_numbers_and_draws_them_again(source):
    def scores():
        agent = QLearning(Lottery(source()), **PYTHON)
        runs = train_many(QLearning, Lottery(source()), 3, 5, n_jobs=1, **PYTHON)
        return [evaluate(agent, n_episodes=2, seed=seed).mean for seed in range(3)] + [
            runs[seed].q_table.item() for seed in range(3)
        ]

    first = scores()
    assert len(set(first)) == 6
    assert scores() == first


def test_evaluating_leaves_the_original_generator_alone():
    generator = np.random.default_rng(7)
    evaluate(QLearning(Lottery(generator.normal), **PYTHON), n_episodes=2)
    assert generator.normal() == np.random.default_rng(7).normal()


class Tempting(gym.Env):
    """Action 1 would pay more, and is forbidden."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, forbidden):
        self.P = {0: {0: [(1, 1, 1, True)], 1: forbidden}, 1: {0: [(1, 1, 0, True)], 1: [(1, 1, 0, True)]}}

    def action_masks(self):
        return np.array([True, False])

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return *self.P[0][action][0][1:], False, {}


def test_a_planner_does_not_take_what_a_mask_forbids():
    class Lake(FrozenLakeEnv):
        def action_masks(self):
            return np.array([True, False, True, True])

    class Masker(gym.Wrapper):
        action_masks = Lake.action_masks

    for env in (Lake(), Masker(FrozenLakeEnv()), Tempting([(1, 1, 10, True)])):
        with pytest.raises(NoModelError, match="forbid"):
            solve(env, gamma=0.9)
    assert solve(Tempting([]), gamma=0.9).values[0] == 1
