"""Sweeps: their results and their command."""

import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from gym_tdmc.making import make_env
from tdmc_agents import Linear, QLearning, Softmax, VisitCount, evaluate
from tdmc_agents.many.store import read_store
from tdmc_agents.plots.sensitivity import plot_sensitivity
from tdmc_agents.storage.parsing import label, parse
from tdmc_agents.sweeps import search
from tdmc_agents.sweeps.grid import grid_points
from tdmc_agents.sweeps.sweep import sweep
from tdmc_agents.sweeps.sweep_file import read_sweep_file
from tdmc_scripts.sweep import main

LAKE = "FrozenLake-v1"
BASE = {"algo": "q-learning", "env": LAKE, "grid": {"initial_q": [0, 1]}, "seeds": 3, "total_timesteps": 3000}
BASE |= {"fresh_seeds": 0, "store": "store", "n_jobs": 1}
FLAGS = ["--algo", "q-learning", "--env", LAKE, "--timesteps", "3000", "--seeds", "3"]
TASK = "state,action,next_state,probability,reward,terminated\nstart,small,end,1,1,true\nstart,large,end,1,{},true\n"
pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_each_result_is_that_of_the_lone_agent_and_the_winner_gets_new_seeds(n_jobs):
    grid, env_grid = {"learning_rate": [0.3, Linear(1, 0.1)]}, {"bins": [[1, 1, 6, 6], [1, 1, 1, 2]]}
    box = {"low": [-2, -2, -0.2, -2], "high": [2, 2, 0.2, 2]}
    result = sweep("q-learning", "CartPole-v1", grid, [4, 2], 2000, env_grid=env_grid, env_args=box, n_jobs=n_jobs)

    def score(point, seed):
        env = make_env("CartPole-v1", bins=point["env.bins"], **box)
        agent = QLearning(env, learning_rate=point["learning_rate"], seed=seed).learn(2000)
        return evaluate(agent, seed=2**62 + seed).mean

    expected = np.array([[score(point, seed) for point in result.points] for seed in (4, 2)])
    assert expected.shape == (2, 4)
    np.testing.assert_array_equal(result.values, expected)
    best = result.points[expected.mean(axis=0).argmax()]
    assert result.best.settings == {"learning_rate": best["learning_rate"]}
    assert result.best.env_args == {**box, "bins": best["env.bins"]}
    assert result.fresh_seeds == [5, 6]
    assert result.fresh_values.tolist() == [score(best, 5), score(best, 6)]


@pytest.mark.slow
def test_many_tiny_jobs_go_to_processes_in_batches(monkeypatch):
    arguments = BASE | {
        "grid": {"initial_q": [np.full((16, 4), q) for q in range(40)]},
        "total_timesteps": 500,
        "measure": "value",
        "store": None,
    }
    expected = sweep(**arguments).values
    monkeypatch.setattr(search, "MOST_JOBS_FOR_THREADS", 10)
    np.testing.assert_array_equal(sweep(**arguments | {"n_jobs": 2}).values, expected)


def test_one_discount_judges_every_gamma():
    grid = {"grid": {"gamma": [0, 0.9]}, "settings": {"initial_q": 1}, "env_args": {"is_slippery": False}}
    result = sweep(**BASE | grid, measure="regret", threshold=0)
    # The goal is six steps away. With gamma = 0 only the last of them is learned, so it is never reached.
    np.testing.assert_allclose(result.values, [[0.9**5, 0]] * 3)
    assert result.estimates.value.tolist() == [0, 1]
    assert result.best.settings["gamma"] == 0.9


def test_return_is_the_last_tenth_and_the_mean_breaks_ties_of_the_share():
    grid = {"grid": {"exploration_final_eps": [1, 0]}, "total_timesteps": None, "total_episodes": 2000}
    result = sweep(**BASE | grid, measure="return", threshold=0)
    lone = QLearning(LAKE, exploration_final_eps=0, seed=2).learn(total_episodes=2000)
    assert result.values[2, 1] == lone.episodes.returns[-200:].mean()
    assert result.estimates.value.tolist() == [1, 1]
    assert result.ranking == [1, 0]


def test_a_sample_is_seeded_distinct_and_can_grow():
    axes = {name: list(range(10)) for name in "abcdefghijklmnopqrstuvwxy"}
    small, large = grid_points(axes, 5, seed=1), grid_points(axes, 20, seed=1)
    assert len({tuple(point.values()) for point in large}) == 20
    assert all(point in large for point in small)
    assert small != grid_points(axes, 5, seed=2)
    assert grid_points({"a": [1, 2], "b": [3]}, 9) == [{"a": 1, "b": 3}, {"a": 2, "b": 3}]
    with pytest.raises(ValueError, match="Try a sample"):
        grid_points(axes)


@pytest.mark.parametrize(
    "value", [Linear(1, 0.1), VisitCount(), VisitCount(1, 1, 0.123456789), Softmax(Linear(1, 5, 0.5)), [[1], 2.5]]
)
def test_a_label_can_be_typed_back(value):
    assert parse(label(value)) == value


def test_the_command_reports_failures_and_writes_everything_else(folder):
    flags = [*FLAGS, "--grid", "learning_rate=Linear(1,0.1),7,'=1+1'", "--env-grid", "map_name=4x4,8x8"]
    for number in (1, 2):
        done = CliRunner().invoke(main, flags)
        assert done.exit_code == 1
        assert "4 points failed" in done.output
        out = folder / f"runs/sweep_q-learning_{LAKE}_{number}"
        rows = list(csv.DictReader((out / "points.csv").read_text().splitlines()))
        assert [row["learning_rate"] for row in rows] == ["Linear(1, 0.1)"] * 2 + ["7"] * 2 + ["'=1+1"] * 2
        assert "between 0 and 1" in rows[2]["error"]
    assert "Trained 0 runs" in done.output
    assert json.loads((out / "winner.json").read_text())["env_args"] == {"map_name": rows[0]["env.map_name"]}
    assert (out / "sensitivity.png").read_bytes().startswith(b"\x89PNG")
    for row in rows[:2]:
        events = EventAccumulator(str(out / f"tensorboard/sweep_1/point_{row['point']}")).Reload()
        assert events.Scalars("sweep/score_mean")[0].value == pytest.approx(float(row["mean"]))
        start = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        hparams = metadata.parse_session_start_info_plugin_data(start).hparams
        assert hparams["env.map_name"].string_value == row["env.map_name"]


def test_flags_win_over_the_file_whose_csv_lies_beside_it(folder):
    (folder / "lab").mkdir()
    (folder / "lab/task.csv").write_text(TASK.format(2))
    text = 'algo = "q-learning"\nenv = "task.csv"\ntotal_episodes = 9\n[grid]\ngamma = [0.5, 1]\n'
    text += '[settings]\nexploration = "Softmax(Linear(1, 5))"\ninitial_q = 3\n'
    (folder / "lab/plan.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = CliRunner().invoke(
        main, ["lab/plan.toml", "--timesteps", "50", "--set", "gamma=0.7", "--grid", "initial_q=4,5"]
    )
    assert done.exit_code == 0, done.output
    frame = read_store("runs/sweep_store")
    assert set(zip(frame["settings.gamma"], frame["settings.initial_q"], strict=True)) == {(0.7, 4), (0.7, 5)}
    assert (frame["budget.steps"] == 50).all()
    assert frame["budget.episodes"].isna().all()
    assert frame["settings.exploration"][0]["kind"] == "Softmax"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "Did you mean 'seeds'"),
        ("grid = [1]", r"grid must be a table"),
        ("seeds = ", "line 1"),
        ("algo = 3", "algo must be text"),
        ('[grid]\nlearning_rate = ["Liner(1, 0)"]', "Did you mean 'Linear'"),
    ],
)
def test_a_bad_file_is_named(folder, text, message):
    (folder / "plan.toml").write_text(text + "\n")
    with pytest.raises(ValueError, match=f"plan.toml.*{message}"):
        read_sweep_file("plan.toml")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"gama": [1]}}, "Did you mean 'gamma'"),
        ({"grid": {"gamma": 0.9}}, "a list of one or more values for gamma"),
        ({"grid": {"gamma": []}}, "a list of one or more values for gamma"),
        ({"grid": {"seed": [1, 2]}}, "leave out seed"),
        ({"env_grid": {"bins": [3, 3, 6, 6]}}, "put it in a list"),
        ({"settings": {"initial_q": 1}}, "both fixed and in the grid"),
        ({"statistic": "share"}, "needs a threshold"),
        ({"measure": "reward"}, "measure cannot be 'reward'"),
        ({"env": "FrozenLak-v1"}, "2 of 2 points failed.*FrozenLake"),
        ({"env": gym.make_vec(LAKE, 2)}, "not a vector environment"),
        ({"settings": {"exploration": Softmax(1)}, "grid": {"exploration_final_eps": [0]}}, "contradicts"),
        ({"env": "TDMC-CartPole-v0", "measure": "regret", "total_timesteps": 10**14}, "NoModelError"),
        ({"measure": "return", "total_timesteps": 1}, "Raise the budget"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(**BASE | changes)


def test_the_sensitivity_plot_shows_the_best_result_with_each_value():
    result = sweep(**BASE | {"grid": {"initial_q": [0, 1, 2], "learning_rate": [0.1, 0.5]}}, measure="regret")
    means = result.values.mean(axis=0).reshape(3, 2)
    for ax, best in zip(plot_sensitivity(result).axes, (means.min(axis=1), means.min(axis=0)), strict=True):
        everything, profile, winner = (line.get_ydata() for line in ax.lines)
        np.testing.assert_allclose(everything, np.sort(means.ravel()))
        np.testing.assert_allclose(profile, best)
        np.testing.assert_allclose(winner, means.min())
