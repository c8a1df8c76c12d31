"""Plain value iteration and policy iteration give their whole history, and each step is the textbook's."""

from itertools import islice, pairwise

import numpy as np
import pytest

from gym_tdmc import TabularMDP
from tdmc_agents.planning import solve
from tdmc_agents.planning.bellman import value_iteration
from tdmc_agents.planning.bellman_operator import BellmanOperator
from tdmc_agents.planning.pair_matrix import PairMatrix
from tdmc_agents.planning.policy_iteration import improving_policies
from tdmc_agents.planning.solver import METHODS


def dense_model(seed):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.full(8, 0.2), (8, 3)), rng.normal(size=(8, 3))
    return TabularMDP.from_arrays(moves, rewards), moves, rewards


@pytest.mark.parametrize("seed", range(5))
def test_each_backup_is_the_bellman_equation(seed):
    mdp, moves, rewards = dense_model(seed)
    values = np.zeros(8)
    for backup in list(islice(value_iteration(BellmanOperator(mdp, 0.9).problem, values), 20)):
        before, values = values, (rewards + 0.9 * moves @ values).max(axis=1)
        assert backup.values == pytest.approx(values, abs=1e-12)
        assert backup.residual == pytest.approx(np.abs(values - before).max(), abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_each_policy_is_better_than_the_last_and_the_last_is_optimal(seed):
    mdp, _, _ = dense_model(seed)
    history = [values for _, values in improving_policies(PairMatrix.of(mdp, 0.9), 3 * np.arange(8), 0.0, 1)]
    assert len(history) > 1
    assert all((later >= earlier - 1e-12).all() for earlier, later in pairwise(history))
    assert history[-1] == pytest.approx(solve(mdp, 0.9).values, abs=1e-8)


@pytest.mark.parametrize(
    "settings", [{"gamma": 1}, {"gamma": 1, "horizon": 5}, *[{"gamma": 0.99, "method": name} for name in METHODS]]
)
def test_values_that_overflow_are_an_error_until_the_rewards_are_scaled_down(settings):
    def seldom_ending(reward):
        return TabularMDP.from_outcomes([0, 0], [0, 0], [0, 0], [0.99, 0.01], [reward] * 2, [False, True])

    with pytest.raises(OverflowError, match="Scale the rewards down"):
        solve(seldom_ending(1e308), **settings)
    assert solve(seldom_ending(1), **settings).converged
