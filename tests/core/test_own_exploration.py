"""A user's exploration comes in by the same door as ours."""

import numpy as np
import pytest
from comparing import assert_same_agents

from tdmc_agents import Agent, Exploration, Linear, QLearning, Table, Variable, train_many
from tdmc_agents.storage.parsing import label, parse

LAKE = "FrozenLake-v1"


class Novelty(Exploration):
    parameter = "bonus"
    patience = Variable(1.0)

    def score(self, agent, state, action):
        doubt = self.level(agent, state) / (self.patience + agent.visit_counts[state, action])
        return Exploration.score(self, agent, state, action) + doubt


def test_it_chooses_as_it_says():
    agent = QLearning(LAKE, exploration=Novelty(bonus=2, patience=2), backend="python")
    agent.q_table[0], agent.visit_counts[0] = [0.6, 0, 0, 0], [8, 2, 0, 0]  # scores of 0.8, 0.5, 1 and 1
    assert agent.action_probabilities(0).tolist() == [0, 0, 0.5, 0.5]


@pytest.mark.slow
def test_it_compiles_saves_and_runs_many_seeds(folder):
    settings = {"exploration": Novelty(Linear(1, 0.1), patience=3)}
    agent = QLearning(LAKE, seed=1, backend="compiled", **settings).learn(500)
    assert_same_agents(agent, QLearning(LAKE, seed=1, backend="python", **settings).learn(500))
    assert np.array_equal(train_many(QLearning, LAKE, [1], 500, **settings)[0].q_table, agent.q_table)
    agent.save("agent")
    assert Agent.load("agent").exploration == agent.exploration == parse(label(agent.exploration))
    agent.hold_schedules()
    assert agent.exploration == Novelty(0.1, patience=3)


def test_mistakes_are_refused():
    with pytest.raises(ValueError, match="Did you mean 'patience'"):
        Novelty(1, patients=2)
    with pytest.raises(TypeError, match="built-in exploration"):
        type("Softmax", (Exploration,), {})
    with pytest.raises(TypeError, match="tables in a rule"):
        type("Counts", (Exploration,), {"counts": Table(3)})
