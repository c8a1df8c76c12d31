"""What a user defines or assigns takes effect, or is refused."""

import numpy as np
import pytest

from tdmc_agents import (
    ControlAgent,
    DoubleQLearning,
    EpsilonGreedy,
    Hybrid,
    MonteCarlo,
    QLearning,
    SuccessorRepresentation,
    ValueIteration,
    Variable,
    override,
    solve,
)
from tdmc_agents.callbacks import Callback

LAKE = "FrozenLake-v1"


def helper(self, state):
    return 0.0


def calling(name):
    """An `update` that calls a helper."""
    scope = {}
    exec(f"def update(self, state, action, reward, next_state, terminated): return self.{name}(state)", scope)
    return scope["update"]


@pytest.mark.parametrize(
    ("parent", "name"),
    [
        *((ControlAgent, name) for name in ("progress", "visit", "choose", "offers", "rng", "episodes", "values")),
        (ControlAgent, "_states"),
        (QLearning, "step_size"),
        (QLearning, "max_value"),
        (MonteCarlo, "error"),
        (Hybrid, "mix"),
    ],
)
def test_a_helper_cannot_replace_one_of_ours(parent, name):
    with pytest.raises(TypeError, match=f"cannot define '{name}'"):
        type("Mine", (parent,), {name: helper, "notice": calling(name)})
    with pytest.raises(TypeError, match=f"cannot define '{name}'"):
        type("Mine", (type("Mixin", (), {name: helper}), parent), {"notice": calling(name)})


def test_a_method_of_the_interface_can_be_extended_but_is_no_helper():
    class Counts(QLearning):
        def predict(self, *arguments, **keywords):
            return super().predict(*arguments, **keywords)

    assert Counts(LAKE).predict(0, deterministic=True)[0] == 0
    with pytest.raises(TypeError, match="cannot define 'predict'"):

        class Mine(ControlAgent):
            def predict(self, state):
                return self.q_table[state, 0]

            def update(self, state, action, reward, next_state, terminated):
                return reward - self.predict(state)


def test_a_name_that_our_code_does_not_need_is_free():
    class Mine(ControlAgent):
        def error(self, state, action, reward):
            return reward - self.q_table[state, action]

        def update(self, state, action, reward, next_state, terminated):
            self.q_table[state, action] += 0.5 * self.error(state, action, reward)
            return 0.0

    (agent := Mine(LAKE, backend="python")).observe(14, 2, 1.0, 15, True)
    assert agent.q_table[14, 2] == 0.5


def test_a_replacement_that_is_meant_is_marked():
    class Quarter(QLearning):
        @override
        def step_size(self, state, action):
            return 0.25

        def notice(self, state, action):
            self.step_size(state, action)

    (agent := Quarter(LAKE, backend="python")).observe(14, 2, 1.0, 15, True)
    assert agent.q_table[14, 2] == 0.25


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("epsilon", 0, r"EpsilonGreedy\(epsilon\)"),
        ("exploration_rate", 0.0, r"EpsilonGreedy\(epsilon\)"),
        ("alpha", 0.9, "learning_rate"),
        ("lr_schedule", lambda _: 0, "learning_rate"),
        ("action_masks", np.ones((16, 4), bool), r"method action_masks\(\)"),
        ("gama", 0.5, "'gamma'"),
        ("lam", 0.5, "no setting"),
        ("Q", np.zeros((16, 4)), "q_table"),
        ("tie_breaks", "first", "'tie_break'"),
    ],
)
def test_an_assignment_that_nothing_reads_is_refused(name, value, advice):
    with pytest.raises(AttributeError, match=advice):
        setattr(QLearning(LAKE), name, value)


def test_notes_and_a_subclasss_own_attributes_can_be_assigned():
    class Counts(QLearning):
        def setup(self):
            self.calls = 0

    agent = Counts(LAKE, exploration=EpsilonGreedy(0.5))
    agent.label, agent._score, agent.calls = "first try", 0.7, 1
    assert (agent.label, agent._score, agent.calls) == ("first try", 0.7, 1)
    with pytest.raises(AttributeError, match=r"agent.exploration = EpsilonGreedy"):
        agent.exploration.epsilon = 0


def assign(agent, table):
    agent.q_table = table


def fill(agent, table):
    agent.q_table[:] = table


def fill_sources(agent, table):
    for source in agent._sources():
        source[:] = table


@pytest.mark.parametrize("algo", [DoubleQLearning, Hybrid])
@pytest.mark.parametrize("edit", [assign, fill, fill_sources])
@pytest.mark.parametrize("in_a_callback", [False, True])
def test_a_table_given_to_an_agent_with_two_is_kept(algo, edit, in_a_callback):
    best = solve(LAKE, gamma=0.99).q_values

    class Edit(Callback):
        def on_due(self):
            edit(self.model, best)

    agent = algo(
        LAKE,
        seed=0,
        backend="python",
        learning_rate=0,
        **{"planning_steps": 1, "threshold": 9} if algo is Hybrid else {},
    )
    if in_a_callback:
        agent.learn(30, Edit(20))
    else:
        edit(agent.learn(10), best)
        agent.learn(30)
    assert np.allclose([agent.q_table, *agent._sources()], best)


@pytest.mark.parametrize("algo", [SuccessorRepresentation, ValueIteration])
def test_a_table_that_would_not_last_is_refused(algo):
    with pytest.raises(AttributeError, match="would not last"):
        algo(LAKE).q_table = np.ones((16, 4))
    with pytest.raises(ValueError, match="would not last"):
        algo(LAKE, initial_q=np.ones((16, 4)))


def test_a_declared_setting_that_nothing_reads_is_refused():
    with pytest.raises(TypeError, match=r"declares epsilon.*EpsilonGreedy"):
        type("Greedy", (QLearning,), {"epsilon": 0.0})(LAKE)


def test_an_edit_between_observed_steps_is_never_dropped():
    agent = DoubleQLearning(LAKE, backend="python", learning_rate=0.5, gamma=1)
    agent.observe(0, 0, 1.0, 4, False)
    agent.q_table[:] = 3
    with pytest.raises(ValueError, match=r"agent.q_table = agent.q_table"):
        agent.observe(4, 0, 0.0, 8, False)
    agent.q_table = agent.q_table
    agent.observe(4, 0, 0.0, 8, False)
    assert agent.q_table[4, 0] == 3


@pytest.mark.slow
def test_a_rules_own_overflow_does_not_run_a_step_twice():
    class Doubles(QLearning):
        calls = Variable(0)

        def notice(self, state, action):
            self.calls += 1
            self.q_table[state, action] = 2 ** (62 + self.calls)

    agent = Doubles(LAKE, backend="stepped")
    with pytest.raises(OverflowError):
        agent.learn(5)
    assert agent.calls == 1
