"""Models from transition and reward arrays, dense or sparse, with the action on any axis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gym_tdmc.checks import checked_number
from gym_tdmc.mdp.columns import Start, checked_column, checked_names, state_index
from gym_tdmc.mdp.outcomes import M, Outcomes

AXES = "action_axis=0 for [a, s, s'] (pymdptoolbox), 1 for [s, a, s'] (QuantEcon) or 2 for [s, s', a] (R's MDPtoolbox)"
FEASIBLE_PAIRS = (
    "If P and R have one row for each feasible pair, whose states and actions are s_indices and a_indices, use "
    "`Q = scipy.sparse.coo_array(P); mdp = TabularMDP.from_outcomes(np.take(s_indices, Q.row), "
    "np.take(a_indices, Q.row), Q.col, Q.data, np.take(R, Q.row))`."
)


class _Table:
    """An array of probabilities or rewards as it was given: dense, sparse, or one sparse matrix for each action."""

    def __init__(self, given: Any, name: str) -> None:
        if isinstance(given, np.ndarray) and given.dtype == object:
            given = given.tolist()
        self.per_action = isinstance(given, list | tuple) and any(map(sparse.issparse, given))
        self.shape: tuple[int, ...]
        if self.per_action:
            shapes = {np.shape(matrix) for matrix in given}
            n_states = max(shapes)[0]
            if shapes != {(n_states, n_states)}:
                raise ValueError(f"{name} has matrices of shapes {sorted(shapes)}. Give one square matrix per action.")
            self.array, self.shape = sparse.vstack(list(map(sparse.coo_array, given))), (len(given), n_states, n_states)
            return
        try:
            self.array = given if sparse.issparse(given) else np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} is not a rectangular array of numbers ({error}). Give an action that a state does not offer "
                "a row of zeros and a reward of 0. TabularMDP.from_P reads Gymnasium's nested lists of outcomes."
            ) from None
        self.shape = self.array.shape

    def readings(self, action_axis: int | None) -> dict[int, tuple[int, int]]:
        """Each axis that the action may be on, with the numbers of states and of actions that it implies."""
        shape, axes = self.shape, range(3) if action_axis is None else [action_axis]
        if 0 in shape:
            return {}
        if len(shape) == 2 and shape[0] % shape[1] == 0 and action_axis != 2:
            return {1 if action_axis is None else action_axis: (shape[1], shape[0] // shape[1])}
        if len(shape) != 3:
            return {}
        others = {axis: shape[:axis] + shape[axis + 1 :] for axis in ([0] if self.per_action else axes)}
        return {axis: (sides[0], shape[axis]) for axis, sides in others.items() if sides[0] == sides[1]}

    def by_pair(self, axis: int) -> Any:
        """X[s, a, s'] as a sparse matrix with the row `s * n_actions + a`."""
        array = self.array
        if array.ndim == 3:
            array = array.transpose([(1, 0, 2), (0, 1, 2), (0, 2, 1)][axis])
        matrix = sparse.csr_array(array.reshape(-1, array.shape[-1]), dtype=np.float64, copy=True)
        if array.ndim == 2 and axis == 0:
            matrix = matrix[np.arange(matrix.shape[0]).reshape(-1, matrix.shape[1]).T.ravel()]
        matrix.sum_duplicates()
        return matrix

    def dense(self) -> NDArray[np.float64]:
        return self.array.toarray() if sparse.issparse(self.array) else self.array


def read_arrays(
    make: Callable[..., M],
    transitions: Any,
    rewards: Any,
    action_axis: int | None,
    terminal_states: Any,
    start: Start | None,
    state_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
) -> M:
    P, R = _Table(transitions, "transitions"), _Table(rewards, "rewards")
    action_axis = None if action_axis is None else checked_number("action_axis", action_axis, int, 0, 2)
    (n_states, n_actions), layouts = _layouts(P, R, action_axis)
    names = checked_names(state_names, n_states, "state_names")
    action_names = checked_names(action_names, n_actions, "action_names")
    terminal = _terminal_mask(terminal_states, n_states, names)

    def model(axis: int, reward_axis: int | None) -> M:
        entries = P.by_pair(axis).tocoo()
        kept = (entries.data != 0) & ~terminal[entries.row // n_actions]
        pairs, next_states = entries.row[kept], entries.col[kept]
        states, actions = np.divmod(pairs, n_actions)
        if reward_axis is not None:
            paid = R.by_pair(reward_axis)[pairs, next_states] if len(pairs) else np.zeros(0)
        else:
            paid = R.dense()[states] if len(R.shape) == 1 else R.dense()[states, actions]
        offered = ~np.isin(pairs, pairs[paid == -np.inf])
        for state in np.setdiff1d(states[~offered], states[offered])[:1]:
            raise ValueError(
                f"Every action of state {state if names is None else names[state]} has a reward of -inf, so it offers "
                "none. Give one of them a finite reward or, if the episode ends there, list it in terminal_states."
            )
        columns = [states, actions, next_states, entries.data[kept], paid, np.zeros(len(pairs), np.bool_)]
        columns = [column[offered] for column in columns]
        first = int(states.min(initial=n_states - 1)) if start is None else start
        if len(R.shape) == 1:
            columns = _with_last_payments(columns, R.dense(), n_actions)
        sizes: dict[str, Any] = {"n_states": n_states, "n_actions": n_actions}
        return make(*columns, **sizes, start=first, state_names=names, action_names=action_names)

    if len(layouts) == 1:
        return model(*layouts[0])
    # A reading that fails may be the intended one with a mistake in it, so the others do not win by default.
    # The exception is P[s, s', a], which nearly every other model rules out because its sums run along another axis.
    models: list[M] = []
    faults: list[ValueError] = []
    for layout in layouts:
        try:
            models.append(model(*layout))
        except ValueError as fault:
            if layout[0] != 2:
                faults.append(fault)
    if not faults and all(_same_outcomes(models[0], other) for other in models[1:]):
        return models[0]
    advice = f"There are as many actions as states, so the shapes do not show which axis is the action. Pass {AXES}."
    raise ValueError(advice if models else f"{faults[-1]} {advice}")


def _layouts(P: _Table, R: _Table, action_axis: int | None) -> tuple[tuple[int, int], list[tuple[int, int | None]]]:
    """The numbers of states and of actions, and each pair of action axes that the shapes allow.

    The axis of R is None if its rewards do not depend on the next state.
    """
    if P.per_action and action_axis and (R.per_action or R.shape in (P.shape[1:2], P.shape[1::-1])):
        raise ValueError(
            f"A list of sparse matrices has one for each action, so action_axis={action_axis} does not fit. Leave it "
            "out. If yours has one for each state, pass scipy.sparse.vstack(matrices)."
        )
    readings = P.readings(action_axis)
    if not readings and action_axis is not None and P.readings(None):
        raise ValueError(
            f"transitions has shape {P.shape}, which does not fit action_axis={action_axis}. Leave it out."
        )
    feasible_pairs = f" {FEASIBLE_PAIRS}" if len(P.shape) == 2 else ""
    if not readings:
        raise ValueError(
            f"transitions has shape {P.shape}. Give three axes, of which two have an entry for each state, or a matrix "
            f"of shape (n_states * n_actions, n_states).{feasible_pairs}"
        )
    n_states, n_actions = sizes = next(iter(readings.values()))
    if R.shape in (sizes, (n_states,)):
        return sizes, [(axis, None) for axis in readings]
    reward_readings = R.readings(action_axis) or R.readings(None)
    reward_axes = [axis for axis, implied in reward_readings.items() if implied == sizes]
    if not reward_axes:
        transposed = " If yours is R[a, s], pass its transpose." if R.shape == (n_actions, n_states) else ""
        raise ValueError(
            f"rewards has shape {R.shape}. Give R[s] with shape {(n_states,)}, R[s, a] with shape {sizes}, or a reward "
            f"for each transition with shape {P.shape}.{transposed}{feasible_pairs}"
        )
    if len(readings) > 1 and len(reward_axes) > 1:
        return sizes, [(axis, axis) for axis in readings]
    return sizes, list(itertools.product(readings, reward_axes))


def _with_last_payments(columns: list[Any], rewards: NDArray[np.float64], n_actions: int) -> list[Any]:
    """Add outcomes by which each terminal state pays its own reward, whatever the action, and ends the episode."""
    paying = np.setdiff1d(np.flatnonzero(rewards), columns[0])
    states, actions = np.repeat(paying, n_actions), np.tile(np.arange(n_actions), len(paying))
    added = (states, actions, states, np.ones(len(states)), rewards[states], np.ones(len(states), np.bool_))
    return [np.append(column, more) for column, more in zip(columns, added, strict=True)]


def _same_outcomes(one: Outcomes, other: Outcomes) -> bool:
    fields = ("offsets", "next_states", "probabilities", "rewards")
    return all(np.array_equal(getattr(one, field), getattr(other, field)) for field in fields)


def _terminal_mask(states: Any, n_states: int, names: Sequence[str] | None) -> NDArray[np.bool_]:
    listed = [states] if isinstance(states, str | int | np.integer) else list(states)
    if listed and all(isinstance(flag, bool | np.bool_) for flag in listed):
        return checked_column(np.array(listed), "terminal_states", n_states)
    mask = np.zeros(n_states, dtype=np.bool_)
    mask[[state_index(state, n_states, names) for state in listed]] = True
    return mask
