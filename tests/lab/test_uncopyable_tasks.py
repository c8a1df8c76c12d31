"""The laboratory's advice for an environment that cannot be copied works."""

import threading

import gymnasium as gym
import numpy as np
import pytest

from tdmc_agents.lab import Devaluation, Phase, Subjects, run_protocol


class Lever(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)

    def __init__(self):
        self.lock = threading.Lock()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        with self.lock:
            return 1, 3.0, True, False, {}


class AdvisedLever(Lever):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state):
        vars(self).update(state, lock=threading.Lock())


def run(env, n_jobs):
    phases = [Phase("train", env, episodes=3), Phase("test", env, devalue=Devaluation([1], 1.0), episodes=3)]
    return run_protocol(phases, {"q": Subjects("q-learning", {"backend": "python"})}, 2, n_jobs=n_jobs)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_following_the_advice(n_jobs):
    for env in (Lever, Lever()):
        with pytest.raises(Exception, match=r"Lever cannot be copied.*__getstate__.*__setstate__"):
            run(env, n_jobs)
    measures = run(AdvisedLever, n_jobs).measures
    np.testing.assert_array_equal(measures["q", "control", "test", "episode return"], [3, 3])
    np.testing.assert_array_equal(measures["q", "devalued", "test", "episode return"], [1, 1])
