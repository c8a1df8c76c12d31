"""`Rule`: the part of an agent that runs on every step. It knows states and actions by number, and no environment."""

from typing import Any

import numpy as np

from gym_tdmc.compiler.fields import Part, Size, Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct
from tdmc_agents.core.schedules import Rate
from tdmc_agents.core.settings import FillSetting, Setting


class Episode(Struct):
    """The episode in progress. A state or an action of -1 means that there is none."""

    state = action = next_action = Variable(-1)
    length = Variable(0)
    total = Variable(0.0)

    def start(self, state: int) -> None:
        self.state, self.next_action, self.length, self.total = state, -1, 0, 0.0


class Rule(Struct):
    """The hooks that a rule overrides, and the methods that it can call. All of them compile."""

    gamma = Setting(0.99, 0, 1)
    initial_q = FillSetting(0.0)

    n_states = Size()
    n_actions = Size(specialize=True)
    visit_counts = Table("n_states", "n_actions", dtype=np.int64)
    chances = Table("n_actions", saved=False)
    """The action probabilities that `weigh` last worked out."""
    rng = Part[Stream]()
    alpha_schedule = Part[Rate](saved=False)
    episode = Part[Episode](episodic=True)
    num_timesteps = num_episodes = n_visited = Variable(0)
    progress_per_step = progress_per_episode = Variable(0.0)
    total_error = Variable(0.0, saved=False)

    # Hooks

    def update(self, state: int, action: int, reward: float, next_state: int, terminated: bool) -> float:
        """Learn from one transition, and return its TD error."""
        raise NotImplementedError("An agent must define update(self, state, action, reward, next_state, terminated)")

    def begin_episode(self) -> None:
        """Called before the first action of each episode."""

    def end_episode(self, last_state: int, terminated: bool) -> None:
        """Called after the last update of each episode, whether it terminated or was truncated."""

    def choose(self, state: int) -> int:
        """Draw the action to take."""
        self.weigh(state)
        return self.action_at(self.rng.random(), self.chances)

    def weigh(self, state: int) -> None:
        """Write into `self.chances` the probability that `choose` gives each action."""
        raise NotImplementedError

    def visit(self, state: int, action: int) -> None:
        """Count a visit. Called just before `update`."""
        if rarely(self.visit_counts[state, action] == 0):
            self.n_visited += self.state_visits(state) == 0
        self.visit_counts[state, action] += 1

    def notice(self, state: int, action: int) -> None:
        """Called after each step, even with learning off."""

    def revise(self, change: Any) -> None:
        """Apply news of an outcome's worth to the reward model, if the agent has one."""

    def replay(self, n_replays: int) -> None:
        """Think without acting, if the agent has a model to think with."""

    # For rules to call

    def next_action(self, next_state: int) -> int:
        """Choose now the action that will be taken in `next_state`, as SARSA must."""
        if self.episode.next_action < 0:
            self.episode.next_action = self.choose(next_state)
        return self.episode.next_action

    def step_size(self, state: int, action: int) -> float:
        """The learning rate for this pair, now."""
        return self.step_size_at(self.visit_counts[state, action])

    def step_size_at(self, visits: int) -> float:
        """The learning rate, now, for something that is being visited for this time."""
        return self.alpha_schedule.at(self.progress(), visits)

    def progress(self) -> float:
        """The share of the budget that is spent."""
        return self.num_timesteps * self.progress_per_step + self.num_episodes * self.progress_per_episode

    def state_visits(self, state: int) -> int:
        visits = 0
        for action in range(self.n_actions):
            visits += self.visit_counts[state, action]
        return visits

    def action_at(self, draw: float, probabilities: Any) -> int:
        """The action that a draw from [0, 1) picks. Rounding never gives one whose probability is 0."""
        action, below = 0, 0.0
        for candidate in range(self.n_actions):
            action = candidate if (below <= draw) & (probabilities[candidate] > 0) else action
            below += probabilities[candidate]
        return action
