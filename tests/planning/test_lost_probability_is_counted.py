"""A model whose rare outcomes were cut, against the whole model that has them."""

import dataclasses

import numpy as np
import pytest

from gym_tdmc import TabularMDP
from tdmc_agents.planning import solve
from tdmc_agents.planning.solver import METHODS

CRITERIA = [{"gamma": 0.95, "method": method} for method in METHODS] + [{"gamma": 1}, {"gamma": 1, "horizon": 30}]


def cut_and_whole(seed, lost):
    """Each pair's rare outcome is as bad, or as good, as any in the model: it pays the least or the most, and ends."""
    rng = np.random.default_rng(seed)
    states, actions = np.repeat(np.indices((6, 3)).reshape(2, -1), 3, axis=1)
    rewards, ends = rng.normal(size=54) + rng.choice([-3, 0, 3]), np.arange(54) % 3 == 0
    chances = (rng.dirichlet([1, 1], 18) @ [[0, 0.9, 0], [0, 0, 0.9]] + [0.1, 0, 0]).ravel()
    kept = np.array([states, actions, rng.integers(6, size=54), chances, rewards, ends])
    rare = kept[:, ends].copy()
    rare[3], rare[4] = lost, rng.choice([rewards.min(), rewards.max()])
    whole = np.hstack([kept * np.array([[1, 1, 1, 1 - lost, 1, 1]]).T, rare])
    return TabularMDP.from_outcomes(*kept, lost_probability=lost), TabularMDP.from_outcomes(*whole)


@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
@pytest.mark.parametrize("lost", [1e-6, 1e-2])
def test_the_bound_covers_the_whole_model(criterion, lost):
    for seed in range(8):
        solution, truth = (solve(mdp, **criterion) for mdp in cut_and_whole(seed, lost))
        error = np.abs(solution.values - truth.values).max()
        assert solution.converged
        assert solution.error_bound - solution.cut_error < 1e-8 < error <= solution.error_bound < 1000 * lost
        assert solution.optimal_actions[np.arange(6), truth.policy].all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", CRITERIA, ids=str)
def test_a_tiny_loss_is_no_cause_for_a_warning(criterion):
    mdp, _ = cut_and_whole(0, 1e-13)
    assert repr(mdp).endswith("lost_probability=1e-13)")
    assert 0 < solve(mdp, **criterion).cut_error < solve(mdp, **criterion).error_bound <= 1e-8
    costly = solve(mdp.with_rewards(mdp.rewards * 1e3), **criterion | {"tol": 1e-8})
    assert costly.converged


def test_a_loop_that_pays_nothing_does_not_make_the_loss_endless():
    lake = dataclasses.replace(TabularMDP.from_env("FrozenLake-v1"), lost_probability=1e-13)
    solution = solve(lake, 1)
    assert abs(solution.start_value - 14 / 17) <= solution.error_bound <= 1e-8
