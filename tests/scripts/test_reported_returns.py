"""Each number that `train` and `evaluate` print is what its label says."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from test_commands import MACHINE, saved, tdmc, train

from gym_tdmc.making import make_env
from tdmc_agents import Agent, QLearning, evaluate

pytestmark = pytest.mark.usefixtures("folder")

HEADINGS = "state,action,next_state,probability,reward\n"


def untrained(rows, gamma=1, **env_args):
    """The command that evaluates the policy that takes each state's first action."""
    Path("model.csv").write_text(rows)
    QLearning(make_env("model.csv", **env_args), gamma=gamma, seed=0).save("agent.zip")
    return "evaluate agent.zip"


@pytest.mark.slow
def test_the_return_within_a_time_limit_is_that_of_backward_induction():
    run, output = train("--env FrozenLake8x8-v1 --algo value-iteration --set gamma=1 --preset none --timesteps 9")
    table, policy = gym.make("FrozenLake8x8-v1").unwrapped.P, saved(run).greedy_policy

    def worth(values, state, action):
        return sum(p * (reward + (0 if end else values[after])) for p, after, reward, end in table[state][action])

    followed = best = np.zeros(64)
    for _ in range(200):
        followed = [worth(followed, state, policy[state]) for state in range(64)]
        best = [max(worth(best, state, action) for action in range(4)) for state in range(64)]
    assert f"time limit of 200 steps, undiscounted: {followed[0]:.5g}; the best possible is {best[0]:.5g}" in output
    assert "the optimum is" not in output


def test_episodes_that_were_cut_off_have_no_return():
    """Running and repairing pays 10 - 2 + 10 - 2 in four steps, and selling at the last pays 3 in place of -2."""
    line = untrained(MACHINE, gamma=0.5)
    output = tdmc(f"{line} --max-steps 4")
    assert "100 cut off at 4 steps, so the return is unknown; mean total reward until then 16 " in output
    assert "within the first 4 steps, undiscounted: 16; the best possible is 21" in output
    assert "with no time limit, at gamma 0.5: 12; the optimum is 12" in output
    assert "mean return" not in output + tdmc(line)


def test_the_shorter_of_the_limit_and_the_cap_counts():
    line = untrained(MACHINE, max_episode_steps=2)
    output = tdmc(f"{line} --max-steps 1e12")
    assert "mean return 8 (the same in each, so no standard error can be estimated)" in output
    assert "time limit of 2 steps, undiscounted: 8; the best possible is 13" in output
    assert "the first 1 steps, undiscounted: 10; the best possible is 10" in tdmc(f"{line} --max-steps 1")
    assert "1 episode: mean return 8; mean length 2" in tdmc(f"{line} --episodes 1")


def test_a_huge_limit_is_not_worked_out():
    output = tdmc(untrained(f"{HEADINGS}a,go,end,1,2\n", gamma=0.9, max_episode_steps=10**12))
    assert "would take too long" in output
    assert "at gamma 0.9: 2; the optimum is 2" in output


@pytest.mark.parametrize(("rewards", "shown"), [((0.1, 0.2, -0.3), "0"), ((1e-20, 2e-20, 0), "3e-20")])
def test_rounding_noise_is_zero_and_a_small_value_is_not(rewards, shown):
    rows = HEADINGS + "".join(f"{s},go,{t},1,{reward}\n" for s, t, reward in zip("abc", "bcd", rewards, strict=True))
    output = tdmc(f"{untrained(rows)} --max-steps 5")
    assert f"mean return {shown} (" in output
    assert f"undiscounted: {shown}; the best possible is {shown}\n" in output
    assert f"at gamma 1: {shown}; the optimum is {shown}\n" in output


def test_the_standard_error_is_that_of_the_episodes():
    output = tdmc(untrained(f"{HEADINGS}a,go,won,0.5,1\na,go,lost,0.5,0\n"))
    mean, error = map(float, re.search(r"mean return (\S+) \+/- (\S+) ", output).groups())
    assert error == pytest.approx((mean * (1 - mean) / 99) ** 0.5, abs=5e-4)


@pytest.mark.slow
def test_an_environment_that_was_not_saved_is_not_replaced_and_the_ways_out_work():
    env = gym.wrappers.TransformReward(gym.make("FrozenLake-v1", is_slippery=False), lambda reward: 2 * reward)
    QLearning(env, seed=0).learn(20_000).save("own.zip")
    assert "call tdmc_agents.evaluate(Agent.load('own.zip'), env)" in tdmc("evaluate own.zip", 1)
    assert evaluate(Agent.load("own.zip"), env).mean == 2
    assert "mean return 1 " in tdmc("evaluate own.zip --env FrozenLake-v1 --env-arg is_slippery=false")


def test_the_edits_in_a_recipe_are_named(monkeypatch):
    agent = QLearning("TDMC-CartPole-v0", seed=0, backend="python")
    monkeypatch.setattr(Agent, "env_recipe", agent.env_recipe | {"edits": {"gravity": 1.6}})
    agent.save("moon.zip")
    assert "TDMC-CartPole-v0 with its edits to gravity" in tdmc("evaluate moon.zip --episodes 1")


def test_the_advice_about_a_gif_works():
    QLearning("TDMC-TwoStep-v0", seed=0, backend="python").save("task.zip")
    assert "leave out --gif" in tdmc("evaluate task.zip --episodes 1 --gif task.gif", 1)
    assert "mean return" in tdmc("evaluate task.zip --episodes 1")
    assert "not a folder that can be written to" in tdmc("evaluate task.zip --gif task.zip/task.gif", 2)
