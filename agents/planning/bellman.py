"""The Bellman backup, and value iteration (Sutton and Barto, section 4.4).

    Q(s, a) = r(s, a) + gamma * sum_s' p(s' | s, a) V(s')        V(s) <- max_a Q(s, a)

Indices are cast to unsigned, which spares compiled code the test for negative ones.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import uint32, uint64

from gym_tdmc.compiler.cache import inlined, kernel
from tdmc_agents.planning.background import interruptibly
from tdmc_agents.planning.numerics import Flags, Floats, Integers


class Problem(NamedTuple):
    """A model's arrays, as `TabularMDP` describes them, and a discount."""

    offsets: Integers
    next_states: Integers
    probabilities: Floats
    terminated: Flags
    rewards: Floats
    """The expected reward of each state and action, or -inf where it is not offered."""
    gamma: float

    @property
    def size(self) -> int:
        return max(len(self.next_states), len(self.offsets))


class Backup(NamedTuple):
    """The result of backing up every state once."""

    values: Floats
    q_values: Floats
    residual: float
    """The most that a value moved."""
    largest: float
    """The size of the largest value."""


@inlined
def action_value(problem: Problem, values: Floats, pair: Any) -> float:
    """Q(s, a), where `pair` is s * n_actions + a."""
    future = 0.0
    for outcome in range(uint64(problem.offsets[pair]), uint64(problem.offsets[pair + uint64(1)])):
        chance = 0.0 if problem.terminated[outcome] else problem.probabilities[outcome]
        future += chance * values[uint32(problem.next_states[outcome])]
    return problem.rewards.flat[pair] + problem.gamma * future


@kernel
def back_up(problem: Problem, values: Floats, new_values: Floats, q_values: Floats) -> tuple[float, float]:
    """Fill `q_values` and `new_values` from `values`. Returns a `Backup`'s residual and largest value."""
    n_states, n_actions = uint64(q_values.shape[0]), uint64(q_values.shape[1])
    residual = largest = 0.0
    for state in range(n_states):
        best = -np.inf
        for action in range(n_actions):
            q_values[state, action] = q = action_value(problem, values, state * n_actions + action)
            best = max(best, q)
        new_values[state] = best
        residual = np.maximum(residual, abs(best - values[state]))  # max() would hide the nan of an overflow
        largest = max(largest, abs(best))
    return residual, largest


def value_iteration(problem: Problem, values: Floats) -> Iterator[Backup]:
    """One backup after another, for as long as the caller wants. Each overwrites the `q_values` of the last."""
    q_values = np.empty(problem.rewards.shape)
    while True:
        new_values = np.empty(len(values))
        residual, largest = interruptibly(problem.size, back_up, problem, values, new_values, q_values)
        yield Backup(new_values, q_values, residual, largest)
        values = new_values
