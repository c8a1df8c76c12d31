"""Every planner takes whatever `make_env` does, with `env_args`."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

from gym_tdmc import TabularMDP
from tdmc_agents.planning import policy_values, reach_probabilities, solve, start_values

# Two sure moves to the right reach the goal, so the start is worth gamma.
LANE = {"desc": ["SFG"], "is_slippery": False}
RIGHT = np.full(3, 2)


@pytest.mark.parametrize(
    ("source", "env_args"),
    [
        ("FrozenLake-v1", LANE),
        (gym.spec("FrozenLake-v1"), LANE),
        (FrozenLakeEnv, LANE),
        (functools.partial(gym.make, "FrozenLake-v1"), LANE),
        (lambda: FrozenLakeEnv(**LANE), None),
        (FrozenLakeEnv(**LANE), {}),
        (TabularMDP.from_env(FrozenLakeEnv(**LANE)), {"max_episode_steps": 1}),
    ],
)
def test_every_form_gives_the_same_answers(source, env_args):
    goal = TabularMDP.from_env(FrozenLakeEnv(**LANE)).rewards > 0
    assert solve(source, 0.5, env_args=env_args).start_value == pytest.approx(0.5)
    assert policy_values(source, RIGHT, 0.5, env_args=env_args) == pytest.approx([0.5, 1, 0])
    assert start_values(source, RIGHT, 0.5, env_args=env_args) == pytest.approx(0.5)
    assert reach_probabilities(source, RIGHT, goal, env_args=env_args) == 1


def test_a_csv_takes_its_start(tmp_path):
    path = tmp_path / "lane.csv"
    path.write_text("state,action,next_state,probability,reward\na,go,b,1,0\nb,go,end,1,1\n")
    assert [solve(path, 0.5, env_args={"start": start}).start_value for start in "ab"] == pytest.approx([0.5, 1])


def test_arguments_that_would_be_ignored_are_refused():
    with pytest.raises(TypeError, match="made already"):
        solve(FrozenLakeEnv(), 0.5, env_args=LANE)
