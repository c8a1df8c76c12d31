"""`Outcomes`: the data of a model, checked when it is made so that compiled code can trust it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number
from gym_tdmc.mdp.columns import (
    check_model_size,
    checked_column,
    checked_indices,
    checked_names,
    first_bad_index,
    first_false,
    read_only,
)
from gym_tdmc.mdp.maps import GridLayout

SUM_TOLERANCE = 1e-6
"""How far a distribution may sum from 1: enough for float32, and too little for a forgotten outcome."""


class PairError(ValueError):
    """A fault in one (state, action) pair, which a file reader can trace to its line."""

    pair: int


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """The fields of a `TabularMDP`, which describes them."""

    n_states: int
    n_actions: int
    offsets: NDArray[np.int64]
    next_states: NDArray[np.int32]
    probabilities: NDArray[np.float64]
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    start: NDArray[np.float64]
    """The probability that an episode starts in each state."""
    state_names: tuple[str, ...] | None = None
    action_names: tuple[str, ...] | None = None
    grid: GridLayout | None = None
    """Where the states lie on a map, if they do. Only pictures use it."""

    def __post_init__(self) -> None:
        for count, names in (("n_states", "state_names"), ("n_actions", "action_names")):
            object.__setattr__(self, count, checked_number(count, getattr(self, count), int, 1))
            object.__setattr__(self, names, checked_names(getattr(self, names), getattr(self, count), names))
        for name, array in _checked_arrays(self).items():
            object.__setattr__(self, name, array)
        grid = self.grid
        if grid is not None and (grid.rows * grid.columns, len(grid.moves)) != (self.n_states, self.n_actions):
            raise ValueError(
                f"The grid has {grid.rows} x {grid.columns} cells and {len(grid.moves)} moves. It needs a cell for "
                f"each of the {self.n_states} states and a move for each of the {self.n_actions} actions."
            )

    def outcome_pairs(self) -> NDArray[np.int64]:
        """The pair `state * n_actions + action` that each outcome belongs to."""
        return np.repeat(np.arange(self.n_states * self.n_actions), np.diff(self.offsets))

    def state_label(self, state: int) -> str:
        """The state's name, or its number if states have no names."""
        return str(state) if self.state_names is None else self.state_names[state]

    def action_label(self, action: int) -> str:
        """The action's name, or its number if actions have no names."""
        return str(action) if self.action_names is None else self.action_names[action]


M = TypeVar("M", bound=Outcomes)


def _checked_arrays(mdp: Outcomes) -> dict[str, NDArray[Any]]:
    """The array fields of a model under construction, checked, in their final types and read-only."""
    next_states = checked_column(mdp.next_states, "next_states")
    n_outcomes = len(next_states)
    check_model_size(mdp.n_states, mdp.n_actions, n_outcomes)
    offsets = checked_indices(mdp.offsets, "offsets", n_outcomes + 1, mdp.n_states * mdp.n_actions + 1)
    counts = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != n_outcomes or counts.min() < 0:
        raise ValueError(f"offsets must run from 0 to {n_outcomes}, the number of outcomes, and never fall: {offsets}.")
    probabilities = read_only(checked_column(mdp.probabilities, "probabilities", n_outcomes), np.float64)
    rewards = read_only(checked_column(mdp.rewards, "rewards", n_outcomes), np.float64)
    terminated = checked_column(mdp.terminated, "terminated", n_outcomes)

    def refuse(outcome: int, problem: str) -> PairError:
        pair = int(np.searchsorted(offsets, outcome, side="right")) - 1
        state, action = divmod(pair, mdp.n_actions)
        error = PairError(f"In state {mdp.state_label(state)}, action {mdp.action_label(action)} {problem}")
        error.pair = pair
        return error

    if (bad := first_bad_index(next_states, mdp.n_states)) is not None:
        raise refuse(bad, f"leads to {next_states[bad]}. States are whole numbers from 0 to {mdp.n_states - 1}.")
    if (bad := first_bad_index(terminated, 2)) is not None:
        raise refuse(bad, f"has terminated={terminated[bad]}. Use True or False.")
    if (bad := first_false(np.isfinite(rewards))) is not None:
        raise refuse(bad, f"has the reward {rewards[bad]}. Rewards must be finite.")
    if (bad := first_false(probabilities >= 0)) is not None:
        raise refuse(bad, f"has the probability {probabilities[bad]}. Use numbers from 0 to 1.")
    firsts = offsets[:-1][counts > 0]
    sums = np.add.reduceat(probabilities, firsts)
    if (bad := first_false(np.abs(sums - 1) <= SUM_TOLERANCE)) is not None:
        raise refuse(firsts[bad], f"has probabilities that sum to {sums[bad]:.9g}. Make them sum to 1.")

    next_states = read_only(next_states, np.int32)
    terminal = np.diff(offsets[:: mdp.n_actions]) == 0
    return {
        "offsets": read_only(offsets, np.int64),
        "next_states": next_states,
        "probabilities": probabilities,
        "rewards": rewards,
        "terminated": read_only(np.logical_or(terminated, terminal[next_states]), np.bool_),
        "start": _checked_start(mdp, terminal),
    }


def _checked_start(mdp: Outcomes, terminal: NDArray[np.bool_]) -> NDArray[np.float64]:
    start = read_only(checked_column(mdp.start, "start", mdp.n_states), np.float64)
    if (bad := first_false(start >= 0)) is not None:
        raise ValueError(f"start gives state {mdp.state_label(bad)} the probability {start[bad]}. Use 0 to 1.")
    if abs(start.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"The start probabilities sum to {start.sum():.9g}. Make them sum to 1.")
    if (bad := first_false(~terminal | (start == 0))) is not None:
        raise ValueError(
            f"An episode cannot start in state {mdp.state_label(bad)}, which is terminal: it offers no action. "
            "Give another start."
        )
    return start
