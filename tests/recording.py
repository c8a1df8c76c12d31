"""Runs that keep a record of themselves, for the tests of recorded experience."""

import gymnasium as gym
import numpy as np

from gym_tdmc.compiler.struct import state_of
from tdmc_agents import ControlAgent, Softmax
from tdmc_agents.core.rule import Episode
from tdmc_agents.drivers.recorded import Record


class Blank(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)


class Tape(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rows = []

    def reset(self, **kwargs):
        self.state, info = self.env.reset(**kwargs)
        return self.state, info

    def step(self, action):
        result = self.env.step(action)
        self.rows.append((self.state, action, result[1], result[0], result[2], result[3]))
        self.state = result[0]
        return result


class Fickle(ControlAgent):
    """Its choices depend on `begin_episode`, and it looks ahead only after it has changed its values."""

    def begin_episode(self):
        self.q_table[self.episode.state, 0] -= 0.25

    def update(self, state, action, reward, next_state, terminated):
        self.q_table[state, action] += 0.5 * (reward - self.q_table[state, action])
        self.q_table[next_state, 1] += 0.125 * self.rng.random()
        if not terminated:
            self.q_table[state, action] += 0.1 * self.q_table[next_state, self.next_action(next_state)]
        return 0.0


def task():
    return gym.make("TDMC-RandomMDP-v0", max_episode_steps=4)


def lived(algo, monkeypatch, **settings):
    """An agent after `learn`, the record of its steps, and the probabilities with which it chose each action."""
    tape, chances = Tape(task()), {}

    def decide(episode, agent, state):
        agent.fill_chances(state)
        chances[len(tape.rows)] = agent.chances.copy()  # a choice that a truncation drops is overwritten
        return agent.choose(state)

    with monkeypatch.context() as patch:
        patch.setattr(Episode, "decide", decide)
        agent = algo(tape, **{**settings, "backend": "python"}).learn(total_episodes=40)
    record = Record(agent.n_actions, *zip(*tape.rows, strict=True))
    return agent, record, np.array([chances[row] for row in range(record.n_rows)])


def steady(algo):
    settings = {"seed": 3, "exploration": Softmax(1.5), "planning_steps": 5}
    return {name: value for name, value in settings.items() if name in algo._keywords}


def assert_same_tables(one, other):
    for path, value in state_of(one).items():
        if not path.startswith(("episode.", "_clock.")):
            assert np.array_equal(value, state_of(other)[path]), path
