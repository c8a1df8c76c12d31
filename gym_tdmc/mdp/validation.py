"""The checks that every `TabularMDP` passes when it is made, so that compiled code can trust it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.checks import check_size

if TYPE_CHECKING:
    from gym_tdmc.mdp.model import TabularMDP

SUM_TOLERANCE = 1e-6
"""How far a distribution may sum from 1: enough for float32, and too little for a forgotten outcome."""


class PairError(ValueError):
    """A fault in one (state, action) pair, which a file reader can trace to its line."""

    pair: int


def check_model_size(n_states: int, n_actions: int, n_outcomes: int) -> None:
    """Refuse a model that is too large. Call it before allocating anything of that size."""
    what = f"A model of {n_states:,} states, {n_actions:,} actions and {n_outcomes:,} outcomes"
    check_size(8 * n_states + 8 * n_states * n_actions + 21 * n_outcomes, what)
    if n_states > np.iinfo(np.int32).max:
        raise ValueError(f"{what} cannot number its states in 32 bits. Use fewer than 2**31 states.")


def checked_names(names: Iterable[Any] | None, count: int, field: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    texts = tuple(map(str, names))
    if len(texts) != count:
        raise ValueError(f"{field} has {len(texts)} names. Give exactly {count}.")
    if len(set(texts)) != count:
        raise ValueError(f"{field} repeats {Counter(texts).most_common(1)[0][0]!r}. Make the names unique.")
    return texts


def checked_column(values: ArrayLike, name: str, length: int | None = None) -> NDArray[Any]:
    """`values` as a flat array of real numbers, in the type they came in, so that no cast hides a bad one."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype} values such as {array.ravel()[:3]}.")
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "" if length is None else f" of length {length}"
        raise ValueError(f"{name} has shape {array.shape}. Give a flat array{wanted}.")
    return array


def first_bad_index(values: NDArray[Any], limit: float) -> int | None:
    """The position of the first value that is not a whole number in [0, limit), if there is one."""
    good = (values >= 0) & (values < limit)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    return _first_false(good)


def checked_indices(values: ArrayLike, name: str, limit: float, length: int | None = None) -> NDArray[np.int64]:
    array = checked_column(values, name, length)
    if (bad := first_bad_index(array, limit)) is not None:
        raise ValueError(f"{name}[{bad}] is {array[bad]}. Use whole numbers from 0 to {limit - 1}.")
    return array.astype(np.int64, copy=False)


def read_only(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """An array that nobody else can write to. Those of another model are shared rather than copied."""
    if array.dtype != dtype or array.flags.writeable or not array.flags.owndata:
        array = np.array(array, dtype=dtype)
        array.flags.writeable = False
    return array


def checked_arrays(mdp: TabularMDP) -> dict[str, NDArray[Any]]:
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
    if (bad := _first_false(np.isfinite(rewards))) is not None:
        raise refuse(bad, f"has the reward {rewards[bad]}. Rewards must be finite.")
    if (bad := _first_false(probabilities >= 0)) is not None:
        raise refuse(bad, f"has the probability {probabilities[bad]}. Use numbers from 0 to 1.")
    firsts = offsets[:-1][counts > 0]
    sums = np.add.reduceat(probabilities, firsts)
    if (bad := _first_false(np.abs(sums - 1) <= SUM_TOLERANCE)) is not None:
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


def _checked_start(mdp: TabularMDP, terminal: NDArray[np.bool_]) -> NDArray[np.float64]:
    start = read_only(checked_column(mdp.start, "start", mdp.n_states), np.float64)
    if (bad := _first_false(start >= 0)) is not None:
        raise ValueError(f"start gives state {mdp.state_label(bad)} the probability {start[bad]}. Use 0 to 1.")
    if abs(start.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"The start probabilities sum to {start.sum():.9g}. Make them sum to 1.")
    if (bad := _first_false(~terminal | (start == 0))) is not None:
        raise ValueError(
            f"An episode cannot start in state {mdp.state_label(bad)}, which is terminal: it offers no action. "
            "Give another start."
        )
    return start


def _first_false(good: NDArray[np.bool_]) -> int | None:
    return None if good.all() else int(np.argmin(good))
