"""`Choices`: what an agent, a solution or a table says of each state, by their numbers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


def best_actions(table: NDArray[Any]) -> NDArray[np.bool_]:
    """The actions that share the top of each row of values, but for rounding. Flags are taken as they are."""
    if table.dtype == bool:
        return table
    known = np.where(np.isnan(table), -np.inf, table).astype(np.float64)
    return np.isclose(known, known.max(axis=1, keepdims=True), rtol=1e-12, atol=0) & (known > -np.inf)


class Choices(NamedTuple):
    actions: NDArray[np.integer]
    """The action that is taken in each state."""
    best: NDArray[np.bool_]
    """By state and action: those that are as good."""
    offered: NDArray[np.bool_]
    values: NDArray[np.float64] | None = None
    q_table: NDArray[np.float64] | None = None
    error: float | None = None
    """How far off a planner's values can be."""
    visit_counts: NDArray[np.int64] | None = None
    untaught: NDArray[np.bool_] | None = None
    """The states of which a learner knows nothing."""
    probabilities: NDArray[np.float64] | None = None
    """A policy that was given, and not learned."""

    @classmethod
    def of_table(cls, table: NDArray[Any], offered: NDArray[np.bool_] | bool = True) -> Choices:
        """From action values, of which -inf is not offered, or from flags for the best actions."""
        offered = (table != -np.inf) & offered
        if table.dtype == bool:
            return cls((table & offered).argmax(axis=1), table & offered, offered)
        best = best_actions(table := np.where(offered, table, -np.inf))
        return cls(table.argmax(axis=1), best, offered, np.where(best, table, -np.inf).max(axis=1), table)
