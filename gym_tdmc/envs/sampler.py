"""Drawing starts and outcomes from a model, exactly as Gymnasium's toy-text environments do."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.model import TabularMDP


class Sampler:
    """Turns one uniform number into a start or an outcome."""

    def __init__(self, mdp: TabularMDP) -> None:
        self.mdp = mdp
        self.masks = mdp.available.view(np.int8) if mdp.has_masks else None
        self.observation, self.action_number = mdp.state_indexer.quick_element(), mdp.action_indexer.quick_index()
        # A memoryview gives Python numbers straight from the arrays: faster than NumPy indexing, and with no copy.
        filled = mdp.filled()
        self._offsets = filled.offsets.data
        self._next_states = filled.next_states.data
        self._probabilities = filled.probabilities.data
        self._rewards = filled.rewards.data
        self._terminated = filled.terminated.data
        starts = np.flatnonzero(mdp.start)
        self._starts = starts.data
        self._start_totals = np.cumsum(mdp.start[starts]).data

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self.mdp,)

    @cached_property
    def contrib_masks(self) -> NDArray[np.bool_] | None:
        """Each state's mask as sb3-contrib reads it, by digits, or else with a flag for each action."""
        actions = self.mdp.action_indexer
        if self.masks is None:
            return None
        if (by_parts := actions.masks_by_parts(self.mdp.available)) is not None:
            return by_parts
        # With as many digit values as actions, a flag for each action would be read as flags for the digits.
        return None if sum(actions.shape) == actions.size else self.mdp.available

    def start(self, uniform: float) -> int:
        position = bisect_right(self._start_totals, uniform)
        return self._starts[position if position < len(self._starts) else 0]

    def outcome(self, pair: int, uniform: float) -> tuple[float, int, float, Any]:
        """The first outcome at which the running total of probability passes `uniform`, or the first of all."""
        probabilities, chosen, total = self._probabilities, self._offsets[pair], 0.0
        for outcome in range(chosen, self._offsets[pair + 1]):
            total += probabilities[outcome]
            if total > uniform:
                chosen = outcome
                break
        return probabilities[chosen], self._next_states[chosen], self._rewards[chosen], self._terminated[chosen]
