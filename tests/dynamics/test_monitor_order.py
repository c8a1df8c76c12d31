"""SB3's `load_results` sorts a monitor's rows by date, so compiled episodes need dates that differ."""

import time

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.monitor import Monitor, load_results

from tdmc_agents import QLearning


@pytest.mark.slow
def test_episodes_of_any_backend_and_of_two_files_are_loaded_in_order(tmp_path):
    returns, lengths = [], []
    for name in "ba":
        env = Monitor(gym.make("Blackjack-v1"), str(tmp_path / name))
        agent = QLearning(env, seed=0)
        for agent.backend, steps in (("stepped", 20), ("compiled", 20_000), ("stepped", 20), ("compiled", 500)):
            agent.learn(steps, reset_num_timesteps=False)
        assert env.episode_times[0] > 0
        assert env.episode_times[-1] <= time.time() - env.t_start
        returns += agent.episodes.returns.tolist()
        lengths += agent.episodes.lengths.tolist()
        env.close()
    loaded = load_results(str(tmp_path))
    assert (np.diff(loaded["t"]) > 0).all()
    assert (loaded["r"].tolist(), loaded["l"].tolist()) == (returns, lengths)
