"""Planning for a fixed number of steps. Backward induction is that many steps of value iteration from zero."""

import numpy as np

from gym_tdmc.checks import check_size
from tdmc_agents.planning.bellman import value_iteration
from tdmc_agents.planning.bellman_operator import Answer, BellmanOperator


def solve_horizon(operator: BellmanOperator, horizon: int) -> Answer:
    n_states, n_actions = operator.problem.rewards.shape
    dtype = np.min_scalar_type(-n_actions)
    check_size(horizon * n_states * dtype.itemsize, f"A policy for {horizon:,} steps in {n_states:,} states")
    policy_by_step, bound = np.empty((horizon, n_states), dtype), 0.0
    values, cut_error = np.zeros(n_states), 0.0
    backups = value_iteration(operator.problem, values)
    for step, backup in zip(reversed(range(horizon)), backups, strict=False):
        cut_error = operator.modulus * cut_error + operator.cut(values, bound)
        values, rounding = backup.values, operator.rounding(backup)
        bound = operator.modulus * bound + rounding
        greedy = operator.greedy(backup.q_values, bound, rounding)
        policy_by_step[step] = greedy.policy
    return Answer(greedy, bound, "backward_induction", horizon, cut_error, policy_by_step)
