"""A row of a batch with settings of its own is, bit for bit, the lone agent with those settings."""

import gymnasium as gym
import numpy as np
import pytest
from comparing import assert_same_agents

from gym_tdmc.compiler.batch import Batch
from tdmc_agents import DoubleQLearning, EpsilonGreedy, Linear, QLearning, Softmax, ValueIteration, VisitCount
from tdmc_agents.core.budget import Budget
from tdmc_agents.many.batched import BatchedCohort
from tdmc_agents.many.row_settings import set_rows, varies_by_row
from tdmc_agents.run import Run

LAKE = "FrozenLake-v1"


@pytest.mark.parametrize(
    ("algo", "rows"),
    [
        (QLearning, {"gamma": [0.5, 0.9, 1], "learning_rate": [0.1, Linear(0.5, 0), VisitCount()]}),
        (QLearning, {"exploration_final_eps": [0, 0.2, 0.2], "exploration_fraction": [0.1, 0.1, 0.9]}),
        (QLearning, {"exploration": [EpsilonGreedy(0.1), EpsilonGreedy(Linear(1, 0)), EpsilonGreedy(1)]}),
        (DoubleQLearning, {"initial_q": [0, 1, -2.5]}),
    ],
)
def test_each_row_is_the_lone_agent(algo, rows):
    seeds, env = [4, 4, 7], gym.make(LAKE)
    cohort = BatchedCohort(Run(algo, env=env), seeds, env, row_settings=rows)
    cohort.learn(Budget(2000), np.array([2000]), {}, keep_episodes=True)
    for row, agent in enumerate(map(cohort.pack().agent, range(3))):
        alone = algo(LAKE, seed=seeds[row], **{name: values[row] for name, values in rows.items()}).learn(2000)
        assert_same_agents(agent, alone)
        assert agent.settings == alone.settings


def test_an_explorations_parameter_goes_by_its_own_name():
    set_rows(agents := Batch(QLearning(LAKE, exploration=Softmax(1)), 2), {"beta": [2, 3]})
    assert agents["_explorer.rate.start"].tolist() == [2, 3]


def test_what_cannot_differ_between_rows_is_refused():
    assert not varies_by_row(QLearning, "exploration", [Softmax(1), EpsilonGreedy(1)])
    assert not varies_by_row(ValueIteration, "gamma", [0.5, 0.9])
    for rows, message in [({"tie_break": ["first"] * 2}, "cannot differ"), ({"gamma": [0.5, 2]}, "between 0 and 1")]:
        with pytest.raises(ValueError, match=message):
            set_rows(Batch(QLearning(LAKE), 2), rows)
