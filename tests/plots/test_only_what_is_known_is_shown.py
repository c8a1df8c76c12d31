"""A tie is never drawn as a decision, and rounding noise is never printed as a value."""

import csv
import dataclasses
import re

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.quiver import Quiver

from gym_tdmc import TabularEnv, TabularMDP
from gym_tdmc.envs.gridworld import gridworld
from gym_tdmc.text import number_text
from tdmc_agents import QLearning, ValueIteration, solve
from tdmc_agents.plots import draw_grid, draw_mdp, plot_policy
from tdmc_scripts.solve import main

UP, RIGHT, DOWN, LEFT = (-1, 0), (0, 1), (1, 0), (0, -1)


def arrows(ax):
    """The directions drawn in each (row, column)."""
    found = {}
    for quiver in ax.findobj(Quiver):
        for x, y, right, down in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True):
            found.setdefault((round(y), round(x)), set()).add((np.sign(down), np.sign(right)))
    return found


def test_after_one_episode_only_the_last_step_has_an_arrow():
    agent = QLearning("TDMC-DynaMaze-v0", seed=0, backend="python").learn(total_episodes=1)
    ax = plot_policy(agent).axes[0]
    assert arrows(ax) == {(1, 8): {UP}}
    assert "No arrow: all actions tie." in ax.get_title()


def test_two_equally_short_ways_both_get_an_arrow():
    mdp = gridworld(["S.", ".G"])
    best, expected = solve(mdp, 0.9), {(0, 0): {RIGHT, DOWN}, (0, 1): {DOWN}, (1, 0): {RIGHT}}
    planner = ValueIteration(TabularEnv(mdp), gamma=0.9, backend="python").learn()
    planner.q_table[0, 1] += 1e-9  # within its tolerance
    for source in (best, planner, best.q_values, best.optimal_actions):
        assert arrows(plot_policy(source, mdp).axes[0]) == expected
    for table in (best.q_values, best.optimal_actions):
        draw_grid(ax := Figure().subplots(), mdp, table)
        assert arrows(ax) == expected
    draw_grid(ax := Figure().subplots(), mdp, np.zeros((4, 4)))
    assert arrows(ax) == {}


def test_a_graph_dashes_ties_and_counts_only_the_offered_actions():
    """State 0 has two best actions of three, state 1 two of two, and state 2 has only one action."""
    mdp = TabularMDP.from_outcomes([0, 0, 0, 1, 1, 2], [0, 1, 2, 0, 1, 2], [3] * 6, [1] * 6, [1, 1, 0, -2, -2, -1])
    best, agent = solve(mdp, 0.9), QLearning(TabularEnv(mdp), backend="python").learn(1)
    agent.q_table[:], agent.visit_counts[:] = np.where(mdp.available, best.q_values, 0), 1
    draw_mdp(own := Figure().subplots(), mdp, agent.q_table)
    for ax in (own, plot_policy(best, mdp).axes[0], plot_policy(agent).axes[0]):
        assert [arrow.get_linestyle() == "solid" for arrow in ax.findobj(FancyArrowPatch)] == [False, False, True]
    dots, rings = plot_policy(best, mdp, kind="chart").axes[1].lines
    assert np.array_equal(dots.get_ydata(), [np.nan, np.nan, 2, np.nan], equal_nan=True)
    assert rings.get_xydata().tolist() == [[0, 0], [0, 1]]


def test_a_slice_has_stripes_for_some_ties_and_white_for_all():
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.MultiDiscrete([2, 2]), gym.spaces.Discrete(3)
    agent = QLearning(env)
    agent.q_table[:3], agent.visit_counts[:3] = [[0, 1, 0], [1, 0, 1], [5, 5, 5]], 1
    image = plot_policy(agent).axes[1].images[0]
    expected = [[1] * 12 + [-1] * 12, [0] * 6 + [2] * 6 + [None] * 12]
    assert image.get_array().tolist() == expected
    assert image.to_rgba(np.array([-1.0])).tolist() == [[1, 1, 1, 1]]


def test_groups_of_states_share_out_their_ties():
    table = np.tile([[1.0, 1, 0], [0, 0, 0], [0, 1, 0]], (1000, 1))
    assert np.allclose(plot_policy(table).axes[1].images[0].get_array(), [[0.25], [0.75], [0]])


def test_noise_gets_no_colour():
    mdp = TabularMDP.from_outcomes(range(4), [0] * 4, [1, 2, 3, 0], [1] * 4, [0] * 4)
    noisy = dataclasses.replace(solve(mdp, 1), values=1 + np.array([0, 1e-10, -1e-10, 0]), error_bound=1e-9)
    assert plot_policy(noisy, kind="chart").axes[0].lines[0].get_ydata().tolist() == [1] * 4
    assert np.isnan(
        plot_policy(dataclasses.replace(noisy, error_bound=np.inf), kind="chart").axes[0].lines[0].get_ydata()
    ).all()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-7e-9, 8e-9, "0"),
        (1.23456789, 1e-12, "1.23457"),
        (1.23456789, 0.004, "1.23"),
        (1.23456789, 0.006, "1.2"),
        (3e-20, 1e-30, "3e-20"),
        (12345.6, 30, "1.23e+04"),
        (9.9996, 0.004, "10"),
        (3, 30, "?"),
        (3, np.inf, "?"),
        (0, 0, "0"),
    ],
)
def test_digits_end_where_the_error_begins(value, error, text):
    assert number_text(value, error, 6) == text


def tdmc_solve(line):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("options", ["", "--tol 1e-3", "--tol 1e-3 --method value_iteration"])
def test_solve_prints_and_writes_no_noise(folder, options):
    rows = "0,wait,0,1,0\n1,bet,0,0.4,0\n1,bet,2,0.6,0\n2,wait,2,1,1\n"
    (folder / "bet.csv").write_text("state,action,next_state,probability,reward\n" + rows)
    output = tdmc_solve(f"bet.csv --gamma 0.9 --csv answer.csv {options}")
    assert [line.split()[1] for line in output.splitlines()[3:6]] == ["0", "5.4", "10"]
    assert "Value from the start: 0\nError bound" in output
    with open("answer.csv", encoding="utf-8-sig") as file:
        written = [(float(row["value"]), float(row["q_value"])) for row in csv.DictReader(file)]
    assert written == [(0, 0), (5.4, 5.4), (10, 10)]


def test_solve_reports_the_return_within_the_time_limit(folder):
    """Trying pays 10 on one try in ten and is best with no limit. With two steps, a try and then the sure 2 is best."""
    rows = "a,try,a,0.9,0\na,try,end,0.1,10\na,settle,end,1,2\n"
    (folder / "try.csv").write_text("state,action,next_state,probability,reward\n" + rows)
    line = "try.csv --env-arg max_episode_steps=2"
    output = tdmc_solve(f"{line} --gamma 1")
    assert re.findall(r"(?:start:|returns) (\S+)", output) == ["10", "1.9", "2.8"]
    assert "time limit of 2 steps" in output
    assert "this policy returns 1.81 (1.9 undiscounted)" in tdmc_solve(f"{line} --gamma 0.9")
    assert "best policy returns 2.8 " in tdmc_solve(f"{line} --gamma 1 --horizon 50")
    assert "start: 2.8\nError bound" in tdmc_solve(f"{line} --gamma 1 --horizon 2")
    assert "this policy returns 10\n" in tdmc_solve("try.csv --gamma 1 --env-arg max_episode_steps=1000000000")
