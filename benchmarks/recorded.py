"""Reading, counting and replaying a log of a million steps, beside pandas's parser alone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from timing import Row, best, duration, one_core

from gym_tdmc import TabularMDP
from tdmc_agents import QLearning, Softmax
from tdmc_agents.drivers.recorded import Record, Replays

ROWS, STATES, ACTIONS, TRIALS = 1_000_000, 1000, 4, 200


def spaces(n_states: int, n_actions: int) -> gym.Env[int, int]:
    env: gym.Env[int, int] = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Discrete(n_states), gym.spaces.Discrete(n_actions)
    return env


def logs() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    path = rng.integers(STATES, size=ROWS + 1)
    log = pd.DataFrame({"state": path[:-1], "action": rng.integers(ACTIONS, size=ROWS), "next_state": path[1:]})
    log = log.assign(reward=rng.normal(size=ROWS), terminated=rng.random(ROWS) < 0.01)
    named = log.assign(**{column: "room " + log[column].astype(str) for column in ("state", "next_state")})
    agent = QLearning(spaces(STATES, ACTIONS))
    bandit = Record(2, np.zeros(ROWS, int), rng.integers(2, size=ROWS), rng.random(ROWS), 0, True)
    subjects = [(first, first + TRIALS) for first in range(0, ROWS, TRIALS)]
    replays = Replays(QLearning(spaces(1, 2), learning_rate=0.1, exploration=Softmax(2)), bandit, subjects)

    with tempfile.TemporaryDirectory() as folder, one_core():
        file, with_names, model = (Path(folder, f"{name}.csv") for name in ("log", "named", "model"))
        log.to_csv(file, index=False)
        named.to_csv(with_names, index=False)
        log.assign(probability=1 / log.groupby(["state", "action"]).reward.transform("size")).to_csv(model, index=False)
        works = {
            "`pandas.read_csv` of the log": lambda: pd.read_csv(file),
            "`from_log` of the file": lambda: TabularMDP.from_log(file),
            "`from_log` of a file with named states": lambda: TabularMDP.from_log(with_names),
            "`from_log` of a frame": lambda: TabularMDP.from_log(log),
            "`from_csv` of a model": lambda: TabularMDP.from_csv(model),
            "`learn_from` of the file": lambda: agent.learn_from(file),
            "`learn_from` of a frame": lambda: agent.learn_from(log),
            "`learn_from` of a frame, 10 passes": lambda: agent.learn_from(log, passes=10),
            "The likelihoods of 5,000 subjects": lambda: (replays.restart(), replays.run()),
        }
        yield "A million rows", "Time"
        yield from zip(works, map(duration, best(*works.values(), repeats=2)), strict=True)
