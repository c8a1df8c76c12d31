"""Planning for a fixed number of steps, by backward induction."""

import numpy as np

from gym_tdmc.checks import check_size
from tdmc_agents.planning.backups import Integers
from tdmc_agents.planning.bellman import Bellman, Greedy


def solve_horizon(bellman: Bellman, horizon: int) -> tuple[Greedy, float, Integers]:
    """Returns the answer for the first step, its error bound, and the policy of every step."""
    n_states, n_actions = bellman.shape
    dtype = np.min_scalar_type(-n_actions)
    check_size(horizon * n_states * dtype.itemsize, f"A policy for {horizon:,} steps in {n_states:,} states")
    policy_by_step = np.empty((horizon, n_states), dtype)
    values, bound = np.zeros(n_states), 0.0
    for step in reversed(range(horizon)):
        bellman.back_up(values)
        rounding = bellman.rounding()
        bound = bellman.modulus * bound + rounding
        greedy = bellman.greedy(bound, rounding)
        values, policy_by_step[step] = greedy.values, greedy.policy
    return greedy, bound, policy_by_step
