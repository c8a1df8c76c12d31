"""`Outcomes`: the data of a model, checked when it is made so that compiled code can trust it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gymnasium.spaces import Discrete, Space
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
from gym_tdmc.spaces import Indexer, unseeded

SUM_TOLERANCE = 1e-6
"""How far a distribution may sum from 1: enough for float32, and too little for a forgotten outcome."""


class PairError(ValueError):
    """A fault in one (state, action) pair, which a file reader can trace to its line."""

    pair: int


class OutcomeLists(NamedTuple):
    """A list of outcomes for each (state, action) pair, laid out as in a `TabularMDP`."""

    offsets: NDArray[np.int64]
    next_states: NDArray[np.int32]
    probabilities: NDArray[np.float64]
    rewards: NDArray[np.float64]
    terminated: NDArray[np.bool_]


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

    state_space: Space[Any] | None = None
    """The finite space whose elements, in row-major order, are the states. None stands for `Discrete(n_states)`."""
    action_space: Space[Any] | None = None
    lost_probability: float = 0.0
    """The most probability that any one pair, or the start, lost where an endless tail of outcomes was cut."""
    masked: OutcomeLists | None = None
    """What actions that are not offered do if they are taken anyway, where that is known. Planners ignore it.

    `from_outcomes` fills it in when it is told which pairs are `offered`.
    """
    tries: NDArray[np.int64] | None = None
    """In a model that was counted from a log: how many steps each state and action rests on."""

    masks_forbid: bool = False
    """Whether other actions are illegal, as under `action_masks()`, so that a random policy does not take them."""
    seen_as: tuple[tuple[int, int], ...] = ()
    """Pairs of a state that no observation stands for, and the state that an agent takes it for.

    A policy that is evaluated does the same in both. A `TabularEnv` tells them apart.
    """

    def __post_init__(self) -> None:
        def settle(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for kind in ("state", "action"):
            count = checked_number(f"n_{kind}s", getattr(self, f"n_{kind}s"), int, 1)
            settle(f"n_{kind}s", count)
            settle(f"{kind}_names", checked_names(getattr(self, f"{kind}_names"), count, f"{kind}_names"))
            settle(f"{kind}_space", _checked_space(getattr(self, f"{kind}_space"), count, kind))
        settle("lost_probability", checked_number("lost_probability", self.lost_probability, float, 0, 1))
        lists = _checked_lists(self, self.lists)
        terminal = np.diff(lists.offsets[:: self.n_actions]) == 0
        for name, array in _ending_in(terminal, lists)._asdict().items():
            settle(name, array)
        settle("start", _checked_start(self, terminal))
        settle("masked", _checked_masked(self, terminal))
        if self.tries is not None:
            tries = checked_indices(np.ravel(self.tries), "tries", 2**62, self.n_states * self.n_actions)
            settle("tries", read_only(tries.reshape(self.n_states, self.n_actions), np.int64))
        grid = self.grid
        if grid is not None and (grid.rows * grid.columns, len(grid.moves)) != (self.n_states, self.n_actions):
            raise ValueError(
                f"The grid has {grid.rows} x {grid.columns} cells and {len(grid.moves)} moves. It needs a cell for "
                f"each of the {self.n_states} states and a move for each of the {self.n_actions} actions."
            )

    @property
    def lists(self) -> OutcomeLists:
        """The outcomes of the actions that are offered."""
        return OutcomeLists(self.offsets, self.next_states, self.probabilities, self.rewards, self.terminated)

    @cached_property
    def state_indexer(self) -> Indexer:
        """Turns an observation into its state's number with `index`, and back with `element`."""
        return Indexer(Discrete(self.n_states) if self.state_space is None else self.state_space)

    @cached_property
    def action_indexer(self) -> Indexer:
        """Turns an action, as `step` takes it, into its number with `index`, and back with `element`."""
        return Indexer(Discrete(self.n_actions) if self.action_space is None else self.action_space)

    def outcome_pairs(self) -> NDArray[np.int64]:
        """The pair `state * n_actions + action` that each outcome belongs to."""
        return np.repeat(np.arange(self.n_states * self.n_actions), np.diff(self.offsets))

    def state_label(self, state: int) -> str:
        """The state's name, or else its observation as text."""
        return self.state_indexer.label(state) if self.state_names is None else self.state_names[state]

    def action_label(self, action: int) -> str:
        """The action's name, or else the action as text."""
        return self.action_indexer.label(action) if self.action_names is None else self.action_names[action]


M = TypeVar("M", bound=Outcomes)


def space_size(space: Any, kind: str) -> int:
    if not isinstance(space, Space):
        raise TypeError(f"{kind}_space must be a Gymnasium space, such as MultiDiscrete([3, 4]), not {space!r}.")
    return Indexer(space).size


def _checked_space(space: Any, count: int, kind: str) -> Space[Any] | None:
    if space is not None and (size := space_size(space, kind)) != count:
        raise ValueError(f"{kind}_space, {space}, has {size} elements. Give one for each of the {count} {kind}s.")
    return None if space is None else unseeded(space)


def _checked_lists(mdp: Outcomes, lists: OutcomeLists) -> OutcomeLists:
    """Outcomes for a model under construction, checked, in their final types and read-only."""
    next_states = checked_column(lists.next_states, "next_states")
    n_outcomes = len(next_states)
    check_model_size(mdp.n_states, mdp.n_actions, n_outcomes)
    offsets = checked_indices(lists.offsets, "offsets", n_outcomes + 1, mdp.n_states * mdp.n_actions + 1)
    counts = np.diff(offsets)
    if offsets[0] != 0 or offsets[-1] != n_outcomes or counts.min() < 0:
        raise ValueError(f"offsets must run from 0 to {n_outcomes}, the number of outcomes, and never fall: {offsets}.")
    probabilities = read_only(checked_column(lists.probabilities, "probabilities", n_outcomes), np.float64)
    rewards = read_only(checked_column(lists.rewards, "rewards", n_outcomes), np.float64)
    terminated = checked_column(lists.terminated, "terminated", n_outcomes)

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

    return OutcomeLists(
        read_only(offsets, np.int64), read_only(next_states, np.int32), probabilities, rewards, terminated
    )


def _ending_in(terminal: NDArray[np.bool_], lists: OutcomeLists) -> OutcomeLists:
    return lists._replace(terminated=read_only(np.logical_or(lists.terminated, terminal[lists.next_states]), np.bool_))


def _checked_masked(mdp: Outcomes, terminal: NDArray[np.bool_]) -> OutcomeLists | None:
    if mdp.masked is None:
        return None
    if not isinstance(mdp.masked, OutcomeLists):
        raise TypeError(f"masked cannot be a {type(mdp.masked).__name__}. Make it with from_outcomes(offered=...).")
    masked = _checked_lists(mdp, mdp.masked)
    known = np.diff(masked.offsets) > 0
    if (bad := first_false(~known | (np.diff(mdp.offsets) == 0) & ~terminal.repeat(mdp.n_actions))) is not None:
        state, action = divmod(bad, mdp.n_actions)
        problem = "the state offers no action, and so is terminal" if terminal[state] else "it is offered too"
        raise ValueError(
            f"In state {mdp.state_label(state)}, action {mdp.action_label(action)} has masked outcomes, but {problem}. "
            "Leave them out."
        )
    return _ending_in(terminal, masked) if known.any() else None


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
