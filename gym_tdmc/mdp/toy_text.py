"""Models to and from the `P` dictionaries of Gymnasium's toy-text environments."""

from collections.abc import Iterable
from itertools import chain, islice, pairwise
from typing import Any, TypeAlias

import numpy as np

from gym_tdmc.mdp.outcomes import Outcomes

Outcome: TypeAlias = tuple[float, int, float, bool]
Transitions: TypeAlias = dict[int, dict[int, list[Outcome]]]


def read_P(P: Transitions, n_actions: int | None, n_states: int | None = None) -> dict[str, Any]:
    """The arguments of `from_outcomes`."""
    try:
        rows = list(_values(P))
        actions = np.fromiter(chain.from_iterable(map(_keys, rows)), np.float64)
        states = np.repeat(np.fromiter(_keys(P), np.float64), list(map(len, rows)))
        pairs = list(chain.from_iterable(map(_values, rows)))
        outcomes = list(chain.from_iterable(pairs))
        if set(map(len, outcomes)) - {4}:
            raise ValueError(f"found {next(outcome for outcome in outcomes if len(outcome) != 4)!r}")
        table = np.fromiter(chain.from_iterable(outcomes), np.float64, 4 * len(outcomes)).reshape(-1, 4)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "P[state][action] must be a list of (probability, next_state, reward, terminated), with states and "
            f"actions numbered from 0: {error}."
        ) from error
    counts = np.fromiter(map(len, pairs), np.int64, len(pairs))
    return {
        "states": np.repeat(states, counts),
        "actions": np.repeat(actions, counts),
        **dict(zip(("probabilities", "next_states", "rewards", "terminated"), table.T, strict=True)),
        "n_states": len(rows) if n_states is None else n_states,
        "n_actions": int(actions.max(initial=0)) + 1 if n_actions is None else n_actions,
    }


def write_P(mdp: Outcomes) -> Transitions:
    columns = (mdp.probabilities, mdp.next_states, mdp.rewards, mdp.terminated)
    outcomes = list(zip(*(column.tolist() for column in columns), strict=True))
    offsets = mdp.offsets.tolist()
    pairs = (outcomes[first:last] for first, last in pairwise(offsets))
    return {state: dict(enumerate(islice(pairs, mdp.n_actions))) for state in range(mdp.n_states)}


def _keys(table: Any) -> Iterable[Any]:
    """Some environments index `P` with lists where toy-text has dictionaries."""
    return table.keys() if hasattr(table, "keys") else range(len(table))


def _values(table: Any) -> Iterable[Any]:
    return table.values() if hasattr(table, "keys") else table
