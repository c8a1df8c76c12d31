import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tdmc_agents import Agent
from tdmc_scripts.main import main

LADDER = '''
import random

import gymnasium as gym


class Ladder(gym.Env):
    """Climbing works half the time, and the top pays. With `tiring`, only the first six tries can work."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, pay=8, tiring=False):
        self.pay, self.tiring = pay, tiring

    def reset(self, *, seed=None, options=None):
        self.rung = self.tries = 0
        return 0, {}

    def step(self, action):
        self.tries += 1
        self.rung += action == 1 and not (self.tiring and self.tries > 6) and random.random() < 0.5
        return self.rung, self.pay * (self.rung == 2), self.rung == 2, self.tries >= 20, {}
'''
ENV = "tabulated_ladder:Ladder"


@pytest.fixture(autouse=True)
def ladder(folder, monkeypatch):
    Path("tabulated_ladder.py").write_text(LADDER)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("tabulated_ladder", None)


def tdmc(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_solve_needs_no_option_and_knows_the_environments_own_limit():
    output = tdmc(f"solve {ENV} --gamma 0.5 --env-arg pay=9")
    assert "Value from the start: 2\n" in output  # 6 on the upper rung, and a third of that below
    assert "time limit of 20 steps" in output


def test_following_the_advice_adds_the_attribute():
    advice = re.search(r"--tabulate-state \w+", tdmc(f"solve {ENV} --gamma 1 --env-arg tiring=true", 1))[0]
    two_of_six = 1 - 7 / 64
    assert f"start: {8 * two_of_six}\n" in tdmc(f"solve {ENV} --gamma 1 --env-arg tiring=true {advice}")


@pytest.mark.slow
def test_a_run_compiles_is_recorded_and_is_scored_exactly():
    assert "(stepped)" in tdmc(f"train --env {ENV} --timesteps 1000 --out plain")
    output = tdmc(f"train --env {ENV} --tabulate --timesteps 1000 --seed 0")
    assert "(compiled)" in output
    assert "Exact expected return within the time limit of 20 steps" in output
    (run,) = Path("runs").iterdir()
    assert json.loads((run / "settings.json").read_text())["env_args"] == {"tabulate": True}
    assert "Exact expected return" in tdmc(f"evaluate {run} --trust")
    assert "Exact" not in tdmc(f"evaluate {run} --env {ENV}")
    assert np.array_equal(Agent.load(run / "agent.zip").greedy_policy[:2], [1, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("compare --algos q-learning sarsa --seeds 4 --timesteps 500 --jobs 2", "regret"),
        ("sweep --algo q-learning --grid learning_rate=0.1,0.5 --seeds 4 --timesteps 500 --measure regret", "regret"),
        ("devalue --algos q-learning value-iteration --seeds 4 --jobs 1", "reaching state 2"),
    ],
)
def test_the_other_commands_take_it(line, printed):
    assert printed in tdmc(f"{line} --env {ENV} --tabulate")
