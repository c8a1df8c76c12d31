"""A hand-written environment's own `P` is read as its model, unless the environment is seen to depart from it."""

import math
import random

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.envs.registration import EnvSpec

from gym_tdmc import RewardDevaluation, TabularMDP
from gym_tdmc.dynamics.models import NoModelError
from tdmc_agents import QLearning, ValueIteration, solve
from tdmc_agents.planning import policy_values, start_values
from tdmc_agents.plots import plot_policy
from tdmc_scripts.solve import main

VALUES = pytest.approx([3.6, 4, 0])


class Corridor(gym.Env):
    """Action 1 moves on, and leaving state 1 pays 4 and ends."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, begin=lambda env: 0, fee=0):
        self.begin, self.fee, self.steps = begin, fee, 0
        self.P = {s: {0: [(1.0, s, 0.0, False)], 1: [(1.0, s + 1, 4.0 * s, s == 1)]} for s in range(2)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = int(self.begin(self))
        return self.s, {}

    def step(self, action):
        self.s, self.steps = self.s + int(action), self.steps + 1
        return self.s, 4.0 * (self.s == 2) - self.fee, self.s == 2, False, {}


def test_a_table_with_isd_needs_no_reset_or_step():
    class Hop(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
        P, isd = [[[(1.0, 1, 3.0, True)]], [[(1.0, 1, 0.0, True)]]], np.array([1.0, 0])

    best = solve(Hop(), gamma=0.9)
    assert (best.values.tolist(), best.start_value) == ([3, 0], 3)


@pytest.mark.parametrize("form", [lambda rows: dict(enumerate(rows)), list, np.array])
def test_the_forms_of_a_table_under_the_wrappers_of_make(form):
    env = gym.make(EnvSpec("Corridor-v0", Corridor, max_episode_steps=9))
    env.unwrapped.P = form([list(row.values()) for row in env.unwrapped.P.values()])
    assert solve(env, 0.9).values == VALUES
    assert solve(RewardDevaluation(env), 0.9).values.tolist() == [0, 0, 0]


def test_arrays_of_probabilities_and_rewards():
    env = Corridor()
    env.P, env.R = np.stack([np.eye(3), np.eye(3)[[1, 2, 2]]]), np.array([[0, 0], [0, 4], [0, 0]])
    assert solve(env, 0.9).values == VALUES


def test_a_fixed_start_is_found_by_reset_and_follows_edits():
    env = Corridor()
    assert solve(env, 0.9).start_value == pytest.approx(3.6)
    env.begin = lambda env: 1
    assert solve(env, 0.9).start_value == pytest.approx(4)


@pytest.mark.parametrize(
    ("begin", "chance"),
    [
        (lambda env: env.np_random.integers(2), 0.5),
        (lambda env: env.np_random.random() < 1e-9, 1e-9),
        (lambda env: random.random() < 1e-9, 1e-9),
        (lambda env: np.random.rand() < 1e-9, 1e-9),  # noqa: NPY002
    ],
)
def test_a_random_start_is_tabulated(begin, chance):
    assert TabularMDP.from_env(Corridor(begin)).start == pytest.approx([1 - chance, chance, 0], rel=1e-9)


@pytest.mark.parametrize("begin", [lambda env: env.np_random.normal() > 5, lambda env: 1 - getattr(env, "s", 0) % 2])
def test_a_start_that_cannot_be_found_is_not_guessed(begin):
    env = Corridor(begin)
    best = solve(env, 0.9)
    assert best.values == VALUES
    assert math.isnan(best.start_value)
    assert policy_values(env, best.policy, 0.9) == VALUES
    assert ValueIteration(env, gamma=0.9, backend="python").learn().values == VALUES
    with pytest.raises(NoModelError, match="attribute initial_state_distrib"):
        start_values(env, best.policy, 0.9)


def test_following_the_advice_gives_the_start(monkeypatch):
    monkeypatch.setattr(Corridor, "initial_state_distrib", None, raising=False)
    spec = EnvSpec("Corridor-v0", Corridor, kwargs={"begin": lambda env: env.np_random.normal() > 0})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert "start is unknown" in CliRunner().invoke(main, [spec.id]).output
    Corridor.initial_state_distrib = [0.5, 0.5, 0]
    assert "Value from the start: 3.8\n" in CliRunner().invoke(main, [spec.id, "--gamma", "0.9"]).output


def test_a_table_that_the_environment_departs_from_is_refused():
    env = Corridor(fee=1)
    with pytest.raises(NoModelError, match=r"reward -1\.0 .* TabularMDP\.from_P"):
        solve(env, 0.9)
    env.P[2] = {}
    assert solve(TabularMDP.from_P(env.P), 0.9).values == VALUES

    env = Corridor()
    solve(env, 0.9)
    env.P[0][1] = [(1.0, 0, 0.0, False)]
    with pytest.raises(NoModelError, match="in state 0, action 1 led to 1"):
        solve(env, 0.9)

    env = Corridor()
    env.isd = [0.5, 0.5, 0]
    with pytest.raises(NoModelError, match="100% of 200 resets"):
        solve(env, 0.9)


def test_reading_leaves_the_environment_and_the_global_generators_alone():
    env = Corridor(lambda env: random.random() < np.random.rand())  # noqa: NPY002
    env.reset(seed=0)

    def state():
        return repr((env.s, env.steps, env.np_random.bit_generator.state, random.getstate(), np.random.get_state()))  # noqa: NPY002

    before = state()
    solve(env, 0.9)
    assert state() == before


@pytest.mark.parametrize("P", [3.5, np.eye(2), "price", {"a": 1}, None])
def test_an_attribute_that_is_only_called_P_is_no_model(P):
    env = Corridor()
    env.P = P
    with pytest.raises(NoModelError):
        solve(env, 0.9)
    assert plot_policy(QLearning(env)).axes[-1].get_xlabel() == "State"


def test_the_advice_for_a_changed_lake_works():
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    with pytest.raises(NoModelError, match=r"such as env\.unwrapped"):
        solve(gym.wrappers.TransformReward(lake, lambda reward: reward + random.random()), 1)
    assert solve(lake.unwrapped, 1).start_value == 1
    lake.unwrapped.step = lambda action: None
    with pytest.raises(NoModelError, match=r"from_P\(env\.unwrapped\.P, env\.unwrapped\.initial_state_distrib\)"):
        solve(lake, 1)
    assert solve(TabularMDP.from_P(lake.unwrapped.P, lake.unwrapped.initial_state_distrib), 1).start_value == 1
