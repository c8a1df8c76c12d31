"""Recorded steps that another policy chose, with the weights by which a rule can correct for that."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.compiler.fields import Size, Table, Variable
from tdmc_agents.core.rule import Episode, Rule
from tdmc_agents.drivers.recorded import Playback, Record, RecordedEpisode


def step_weights(chances: Any, ratios: Any, largest_ratios: Any) -> NDArray[np.float64]:
    """For each step: the logger's probability b, the ratio pi / b, and the largest step size that it may have.

    A step of alpha pi / b above 1 overshoots. Cutting only those would favour the logger's usual actions, so all the
    steps in a state are scaled alike, until that of its largest ratio is 1.
    """
    return np.stack([chances, ratios, ratios / np.maximum(largest_ratios, 1.0)], axis=-1)


class WeightedEpisode(RecordedEpisode):
    chance, ratio, largest_step = Variable(np.nan), Variable(1.0), Variable(np.inf)
    """The `step_weights` of the current step. With no `chance`, the action counts as the agent's own."""

    def chance_taken(self, agent: Any) -> float:
        return self.chance if self.chance > 0 else Episode.chance_taken(self, agent)

    def weighted(self, step_size: float) -> float:
        return min(step_size * self.ratio, self.largest_step)


class WeightedPlayback(Playback):
    n_weights = Size()
    weights = Table("n_weights", 3, shared=True)

    def __init__(
        self, agent: Rule, record: Record, weights: ArrayLike = (), n_trials: int = 0, keeps_episodes: bool = True
    ) -> None:
        """`weights` has the `step_weights` of every row, or of none."""
        self.n_weights = np.size(weights) // 3
        super().__init__(agent, record, keeps_episodes=keeps_episodes)
        self.weights, self.episode = np.reshape(weights, (-1, 3)), WeightedEpisode(agent, record, False, n_trials)

    def teach(self, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        if self.n_weights:
            episode, weights = self.agent.episode, self.weights[self.row]
            episode.chance, episode.ratio, episode.largest_step = weights[0], weights[1], weights[2]
        Playback.teach(self, reward, next_state, terminated, truncated)
