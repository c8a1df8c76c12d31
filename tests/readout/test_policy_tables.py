"""A result is given in its owner's names and coordinates, and claims no more than is known."""

import copy
import csv
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from shaped_models import SPACES, car_rental, inventory, shaped_model

from gym_tdmc import Discretize, TabularEnv, TabularMDP
from gym_tdmc.envs.gridworld import gridworld
from gym_tdmc.spaces import Indexer
from tdmc_agents import Agent, ControlAgent, QLearning, Table, TDPrediction, ValueIteration, algorithm, solve
from tdmc_agents.core.algorithms import ALGORITHMS
from tdmc_agents.plots import plot_mdp, plot_policy
from tdmc_scripts.solve import main as solve_command

SHOP = TabularMDP.from_outcomes(
    *zip((0, 0, 1, 1, 1), (0, 1, 1, 1, 1), (1, 1, 2, 1, -4), (1, 2, 2, 1, -2), (3, 0, 2, 1, 7), strict=True),
    state_names=["open", "late", "closed", "flooded", "never"],
    action_names=["wait", "call", "leave"],
)
"""Nothing leads to the last two states, of which one has an action."""
STAIRS = TabularMDP.from_outcomes(
    *zip((0, 0, 3, 1, 1), (0, 2, 3, 1, 5), (3, 1, 5, 1, 2), strict=True),
    state_space=spaces.Dict(day=spaces.Discrete(2, start=1), value=spaces.Discrete(3)),
    action_space=spaces.Discrete(3, start=-2),
)


def rows(table, *columns):
    return [[None if cell is pd.NA or cell != cell else cell for cell in row] for row in table[[*columns]].to_numpy()]


@pytest.mark.parametrize("source", [lambda: solve(SHOP, 0.5), lambda: ValueIteration(SHOP, gamma=0.5).learn()])
def test_a_plan_by_hand(source):
    table = source().policy_table(q_values=True).round(7)
    assert table.index.tolist() == list(SHOP.state_names)
    assert rows(table, "observation", "action", "action_name", "value", "tied_with", "status", "q[call]") == [
        [0, 0, "wait", 0, ("call",), "live", 0],
        [1, 2, "leave", -2, (), "live", -4],
        [2, None, None, 0, (), "terminal", None],
        [3, 0, "wait", 7, (), "unreachable", None],
        [4, None, None, None, (), "unreachable", None],
    ]
    assert source().q_values("late").round(7).tolist() == [-np.inf, -4, -2]


def test_a_learner_shows_what_it_has_not_seen_or_tried():
    agent = QLearning(SHOP, learning_rate=1, mask_actions=False)
    agent.observe(1, 2, -2, 2, True)
    assert rows(agent.policy_table(), "action", "value", "tied_with", "visits", "tries", "status")[:2] == [
        [None, None, (), 0, 0, "unvisited"],
        [0, 0, ("call",), 1, 0, "masked"],
    ]
    told = QLearning(SHOP, initial_q=solve(SHOP, 0.5).q_values).policy_table()
    assert rows(told, "action", "value", "status")[1] == [2, -2, "unvisited"]
    assert ValueIteration(SHOP).policy_table()["action"].isna().all()


@pytest.mark.parametrize("states", SPACES, ids=str)
@pytest.mark.parametrize("actions", [SPACES[0], SPACES[1]], ids=str)
def test_each_row_is_what_predict_does(states, actions, folder):
    mdp, _ = shaped_model(states, actions)
    agent, solution = QLearning(mdp, seed=0, backend="python").learn(150), solve(mdp, 0.9)
    agent.save("agent")
    table, numbering = agent.policy_table(), Indexer(states)
    pd.testing.assert_frame_equal(Agent.load("agent").policy_table(), table)
    assert (table["status"] == "live").sum() > 2
    for state, (place, row) in enumerate(table.iterrows()):
        observation = numbering.element(state)
        assert np.ravel(place).tolist() == numbering._digits(observation).tolist()
        assert solution.q_values(observation).tolist() == solution.q_values[state].tolist()
        if row["status"] == "live":
            assert np.array_equal(row["action"], agent.predict(observation, deterministic=True)[0])
            assert row["value"] == agent.q_values(observation).max()
            agent.env.step(row["action"])
    assert agent.q_values(numbering.element(np.arange(3))).shape == (3, 6)


@pytest.mark.parametrize("name", sorted(set(ALGORITHMS) - {"dqn", "hybrid", "two-step-hybrid"}))
def test_every_agent_has_a_table(name):
    agent = algorithm(name)(gridworld(["S.G", ".#."]), seed=0, backend="python").learn(100)
    table = agent.policy_table()
    assert table.index.names == ["row", "column"]
    assert table.loc[[(0, 0), (0, 2), (1, 1)], "status"].tolist() == ["live", "terminal", "unreachable"]
    assert rows(table, "action", "value")[0] == [agent.greedy_policy[0], agent.values[0]]


@pytest.mark.parametrize("name", ["hybrid", "two-step-hybrid"])
def test_the_hybrids_have_one_in_the_two_step_task(name):
    agent = algorithm(name)("TDMC-TwoStep-v0", seed=0, backend="python").learn(100)
    assert rows(agent.policy_table(), "action", "value")[1] == [agent.greedy_policy[1], agent.values[1]]


def test_a_prediction_agent_shows_the_policy_that_it_was_given():
    agent = TDPrediction("Blackjack-v1", policy=lambda obs: [0.25, 0.75])
    row = agent.policy_table().loc[20, 10, 0]
    assert (row["action_name"], row["probability"], np.isnan(row["value"])) == ("hit", 0.75, True)
    with pytest.raises(ValueError, match="no action values"):
        agent.policy_table(q_values=True)


def test_cells_are_ranges():
    agent = QLearning(Discretize(gym.make("MountainCar-v0"), edges=[[-0.5, 0], [0]]))
    agent.q_table[3] = 0, 0, 1
    agent.visit_counts[3] = 1
    table = agent.policy_table()
    assert table.index[3] == (pd.Interval(-0.5, 0, "left"), pd.Interval(0, np.inf, "left"))
    assert table.loc[(-0.5, 0.01), "action_name"] == "push right"


@pytest.mark.slow
def test_dqn_has_a_table_and_rows(folder):
    agent = algorithm("dqn")(STAIRS, seed=0).learn(10)
    agent.save("agent")
    for each in (agent, algorithm("dqn").load("agent")):
        row, observation = each.policy_table().loc[1, 0], {"day": 1, "value": 0}
        assert row["action"] == each.predict(observation, deterministic=True)[0]
        assert row["value"] == pytest.approx(each.q_values(observation).max())
    pole = algorithm("dqn")("CartPole-v1", seed=0)
    assert pole.q_values(np.zeros(4, np.float32)).shape == (2,)
    with pytest.raises(ValueError, match="Discretize"):
        pole.policy_table()


def test_a_solutions_q_values_are_still_an_array():
    solution = solve(SHOP, 0.5)
    q = solution.q_values
    worked_out = q[:2], q + 1, q.argmax(1), np.argmax(q, 1), np.max(q, 1), q.copy(), q.T, q > 0, next(iter(q))
    assert {type(each) for each in (*worked_out, copy.deepcopy(q), pickle.loads(pickle.dumps(q)))} == {np.ndarray}
    assert (type(q.max()), type(np.sum(q)), q.shape) == (np.float64, np.float64, (5, 3))
    for again in (pickle.loads(pickle.dumps(solution)), copy.deepcopy(solution)):
        assert again.q_values("late").tolist() == q[1].tolist()
    with pytest.raises(ValueError, match="outside the space"):
        q(5)


def test_a_rule_may_keep_these_names_for_itself(folder):
    class Own(ControlAgent):
        def q_values(self, state):
            return self.q_table[state]

        def update(self, state, action, reward, next_state, terminated):
            self.q_values(state)[action] = reward
            return 0.0

    assert Own(SHOP, seed=0, backend="python").learn(50).policy_table().loc["late", "value"] == -2

    class Other(QLearning):
        q_values = policy_table = Table("n_states")

    agent = Other(SHOP)
    agent.q_values[1] = agent.policy_table[2] = 3
    agent.save("agent")
    assert (Other.load("agent").q_values[1], Other.load("agent").policy_table[2]) == (3, 3)


def test_an_environments_own_table_keeps_its_spaces():
    class Own(gym.Env):
        observation_space, action_space = STAIRS.state_space, STAIRS.action_space
        P, initial_state_distrib = STAIRS.to_P(), STAIRS.start

    assert TabularEnv(TabularMDP.from_env(Own())).observation_space == STAIRS.state_space
    table = solve(Own(), 1).policy_table()
    assert table.index.names == ["day", "state_value"]
    assert table["action"].dropna().to_dict() == {(1, 0): 0, (2, 0): -1}


def test_the_command_speaks_in_coordinates(folder, capsys):
    (folder / "stairs_model.py").write_text(
        f"import dataclasses, pickle\nmdp = dataclasses.replace(pickle.loads({pickle.dumps(STAIRS)}), "
        "lost_probability=1e-13)"
    )
    solve_command(["stairs_model:mdp", "--gamma", "1", "--csv", "answer.csv"], standalone_mode=False)
    output = capsys.readouterr().out
    assert [line.split() for line in output.splitlines()[2:6]] == [
        ["day", "state_value", "value", "action"],
        ["1", "0", "7", "0"],
        ["2", "0", "2", "-1"],
        ["2", "2", "0", "(terminal)"],
    ]
    assert "cannot be reached are left out: 3" in output
    assert "a probability of up to 1e-13" in output
    with open("answer.csv", encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[:2] == [
            ["day", "state_value", "action", "value", "q_value", "optimal", "chosen"],
            ["1", "0", "-2", "7.0", "3.0", "0", "0"],
        ]


@pytest.mark.slow
def test_the_car_rental_is_the_books_map():
    """Figure 4.2 of Sutton and Barto has five cars moved at the top left, and four moved back at the bottom right."""
    solution = solve(car_rental(), 0.9)
    moved = solution.policy_table()["action"].unstack().to_numpy(int)
    assert (moved[20, 0], moved[0, 20], moved[10, 10], moved[0, 0]) == (5, -4, 0, 0)
    for source in (solution, QLearning(car_rental(), initial_q=solution.q_values)):
        values, actions, _, bar = plot_policy(source, dims=(1, 0)).axes
        assert np.allclose(values.images[0].get_array(), solution.values.reshape(21, 21))
        assert [int(text.get_text()) for text in actions.texts] == moved.ravel().tolist()
        assert [label.get_text() for label in bar.get_yticklabels()] == list(map(str, range(-5, 6)))


@pytest.mark.parametrize("sizes", [(50, 20), (10, 8)])
def test_an_inventory_is_order_against_stock(sizes):
    mdp = inventory(*sizes)
    solution = solve(mdp, 0.95)
    assert plot_policy(solution).axes[1].lines[0].get_ydata().tolist() == solution.policy.tolist()
    rewards = plot_mdp(mdp).axes[0].images[0].get_array()
    assert np.array_equal(rewards.mask, ~mdp.available.T)
    assert rewards[0, 0] == 0


def test_a_chart_is_marked_with_the_real_numbers():
    shapes = spaces.Dict(debt=spaces.Discrete(30, start=-20)), spaces.Discrete(21, start=-10)
    ax = plot_policy(solve(shaped_model(*shapes)[0], 0.5)).axes[1]
    assert ax.get_xlabel() == "debt"
    for axis, low in ((ax.xaxis, -20), (ax.yaxis, -10)):
        assert [int(label.get_text()) for label in axis.get_ticklabels()] == (axis.get_ticklocs() + low).tolist()


def test_a_state_with_no_action_is_not_drawn_as_a_decision():
    figure = plot_policy(solve(STAIRS, 1))
    drawn = figure.axes[1].images[0].get_array()
    assert np.argwhere(~drawn.mask).tolist() == [[0, 0], [0, 1]]
    assert figure.get_supxlabel() == "Grey: terminal or unreachable."
