"""Models from transition and reward arrays, dense or sparse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gym_tdmc.mdp import Start, TabularMDP, state_index
from gym_tdmc.mdp_checks import checked_column, checked_names


def read_arrays(
    transitions: Any,
    rewards: Any,
    terminal_states: Any,
    start: Start | None,
    state_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
) -> TabularMDP:
    matrix = _by_pair(transitions, "transitions")
    n_states = matrix.shape[1]
    n_actions = matrix.shape[0] // n_states
    names = checked_names(state_names, n_states, "state_names")
    entries = matrix.tocoo()
    kept = (entries.data != 0) & ~_terminal_mask(terminal_states, n_states, names)[entries.row // n_actions]
    pairs, next_states = entries.row[kept], entries.col[kept]
    states, actions = np.divmod(pairs, n_actions)
    if not _is_sparse_list(rewards) and np.shape(rewards) == (n_states, n_actions):
        paid = np.asarray(rewards.toarray() if sparse.issparse(rewards) else rewards)[states, actions]
    elif not _is_sparse_list(rewards) and np.shape(rewards) not in (matrix.shape, (n_states, n_actions, n_states)):
        raise ValueError(
            f"rewards has shape {np.shape(rewards)}. Give R[s, a] with shape {(n_states, n_actions)}, "
            f"or R[s, a, s'] with shape {(n_states, n_actions, n_states)}."
        )
    elif (table := _by_pair(rewards, "rewards")).shape != matrix.shape:
        raise ValueError(f"rewards must be {n_actions} matrices of shape {(n_states, n_states)}, one per action.")
    else:
        paid = table[pairs, next_states] if len(pairs) else np.zeros(0)
    return TabularMDP.from_outcomes(
        states,
        actions,
        next_states,
        entries.data[kept],
        paid,
        n_states=n_states,
        n_actions=n_actions,
        start=start,
        state_names=names,
        action_names=action_names,
    )


def _is_sparse_list(table: Any) -> bool:
    return isinstance(table, list | tuple) and any(map(sparse.issparse, table))


def _by_pair(table: Any, name: str) -> Any:
    """Any accepted form of X[s, a, s'] as a sparse matrix with the row `s * n_actions + a`."""
    if _is_sparse_list(table):
        shapes = {np.shape(matrix) for matrix in table}
        n_states = np.shape(table[0])[0]
        if shapes != {(n_states, n_states)}:
            raise ValueError(f"{name} has matrices of shapes {sorted(shapes)}. Give one square matrix per action.")
        table = sparse.hstack([sparse.coo_array(matrix) for matrix in table]).reshape(-1, n_states)
    elif not sparse.issparse(table):
        table = np.asarray(table, dtype=np.float64)
    shape = table.shape
    if 0 in shape or not (shape[0] == shape[2] if len(shape) == 3 else len(shape) == 2 and shape[0] % shape[1] == 0):
        raise ValueError(
            f"{name} has shape {shape}. Give (n_states, n_actions, n_states), or (n_states * n_actions, n_states). "
            "If the action comes first, pass array.transpose(1, 0, 2)."
        )
    matrix = sparse.csr_array(table.reshape(-1, shape[-1]), copy=True)
    matrix.sum_duplicates()
    return matrix


def _terminal_mask(states: Any, n_states: int, names: Sequence[str] | None) -> NDArray[np.bool_]:
    listed = [states] if isinstance(states, str | int | np.integer) else list(states)
    if listed and all(isinstance(flag, bool | np.bool_) for flag in listed):
        return checked_column(np.array(listed), "terminal_states", n_states)
    mask = np.zeros(n_states, dtype=np.bool_)
    mask[[state_index(state, n_states, names) for state in listed]] = True
    return mask
