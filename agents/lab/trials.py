"""Recording every choice, and acting with learning off."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import check_size
from gym_tdmc.compiler.fields import Size, Table, Variable
from tdmc_agents.core.episodes import Episodes
from tdmc_agents.core.learner import Learner
from tdmc_agents.core.rule import Rule

CHOICE = np.dtype(
    [
        *((name, "i4") for name in ("trial", "step", "state", "action")),
        *((name, "f8") for name in ("probability", "reward", "td_error")),
        ("next_state", "i4"),
        *((name, "?") for name in ("terminated", "truncated")),
    ],
    align=True,
)
ROWS_A_CHUNK = 512


class Notebook:
    """The recorded choices of one cohort in one phase, in pieces, each with the cohort's row of every choice."""

    def __init__(self) -> None:
        self.pieces: list[tuple[NDArray[np.int64], NDArray[Any]]] = [(np.zeros(0, np.int64), np.zeros(0, CHOICE))]
        self.n_bytes = 0

    def add(self, counts: NDArray[np.int64], choices: NDArray[Any]) -> None:
        written = np.arange(choices.shape[1]) < counts[:, None]
        self.pieces.append((np.nonzero(written)[0], choices[written]))
        self.n_bytes += self.pieces[-1][1].nbytes
        check_size(self.n_bytes, "The table of trials", "Ask for fewer subjects")

    def sorted(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        rows, choices = (np.concatenate(column) for column in zip(*self.pieces, strict=True))
        order = np.argsort(rows, kind="stable")
        return rows[order], choices[order]


class Experimenter(Learner):
    """A learner that can keep a record of each choice in a `Notebook`, and can leave the agent untaught."""

    learning = recording = chosen_ahead = Variable(False)
    n_choices = Variable(0)
    n_actions = Size()
    choices = Table(ROWS_A_CHUNK, dtype=CHOICE, used="n_choices")
    chances = Table("n_actions")
    """The probabilities with which the current action was chosen, which for SARSA was before the last update."""

    def __init__(self, agent: Rule, capacity: int, learning: bool, notebook: Notebook | None) -> None:
        self.n_actions = agent.n_actions
        super().__init__(agent, capacity)
        self.learning, self.recording, self.notebook = learning, notebook is not None, notebook

    def hand_over(self, episodes: Episodes) -> None:
        super().hand_over(episodes)
        if self.notebook is not None:
            self.notebook.add(np.array([self.n_choices]), self.choices[None])
        self.n_choices = 0

    def hand_over_batch(self, learners: Any) -> None:
        super().hand_over_batch(learners)
        if self.notebook is not None:
            self.notebook.add(learners["n_choices"], learners["choices"])
        learners["n_choices"] = 0

    def paused(self) -> bool:
        return Learner.paused(self) or self.n_choices >= ROWS_A_CHUNK

    def note_chances(self, state: int) -> None:
        self.agent.fill_chances(state)
        for action in range(self.n_actions):
            self.chances[action] = self.agent.chances[action]

    def teach(self, reward: float, next_state: int, terminated: bool, truncated: bool) -> None:
        agent, episode, td_error = self.agent, self.agent.episode, math.nan
        if self.recording and not self.chosen_ahead:
            self.note_chances(episode.state)
        probability = self.chances[episode.action]
        if self.learning:
            agent.visit(episode.state, episode.action)
            if self.recording and not terminated:
                self.note_chances(next_state)
            td_error = self.apply(reward, next_state, terminated, truncated)
        self.chosen_ahead = episode.next_action >= 0 and not (terminated or truncated)
        if self.recording:
            row = self.choices[self.n_choices]
            row["trial"], row["step"] = agent.num_episodes, episode.length
            row["state"], row["action"], row["next_state"] = episode.state, episode.action, next_state
            row["probability"], row["reward"], row["td_error"] = probability, reward, td_error
            row["terminated"], row["truncated"] = terminated, truncated
            self.n_choices += 1
