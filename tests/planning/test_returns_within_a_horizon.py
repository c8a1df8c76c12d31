"""The exact return of a policy within a number of steps."""

import gymnasium as gym
import numpy as np
import pytest

from gym_tdmc import TabularMDP
from tdmc_agents.planning import policy_values, solve, start_values


@pytest.mark.parametrize(("n_states", "width"), [(5, 2), (60, 3), (150, 1), (150, 3)])
@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
def test_it_equals_the_sum_taken_step_by_step(n_states, width, gamma):
    rng = np.random.default_rng(n_states)
    states, actions = np.divmod(np.arange(n_states * 2).repeat(width), 2)
    next_states, rewards = rng.integers(n_states, size=len(states)), rng.normal(size=len(states))
    chances, ends = rng.dirichlet(np.ones(width), n_states * 2).ravel(), rng.random(len(states)) < 0.01
    mdp = TabularMDP.from_outcomes(states, actions, next_states, chances, rewards, ends)
    policies = rng.integers(2, size=(3, n_states))

    def by_steps(shares, horizon):
        values = np.zeros(n_states)
        for _ in range(horizon):
            returns = rewards + gamma * ~ends * values[next_states]
            values = np.bincount(states, shares[states, actions] * chances * returns)
        return values

    for horizon in (1, 2, 7, 200, 1001):
        expected = np.array([by_steps(np.eye(2)[policy], horizon) for policy in policies])
        assert start_values(mdp, policies, gamma, horizon) == pytest.approx(expected[:, 0], abs=1e-8)
        assert policy_values(mdp, policies[0], gamma, horizon) == pytest.approx(expected[0], abs=1e-8)
        mixed = np.tile([0.3, 0.7], (n_states, 1))
        assert policy_values(mdp, mixed, gamma, horizon) == pytest.approx(by_steps(mixed, horizon), abs=1e-8)


def test_a_policy_that_never_ends_pays_for_each_step_of_the_horizon():
    always_up = np.zeros(48, int)
    assert start_values("CliffWalking-v1", always_up, 1, horizon=1e12) == -1e12


def test_the_advice_for_endless_rewards_works():
    loop = TabularMDP.from_arrays([[[1]]], [[1]])
    with pytest.raises(ValueError, match=r"gamma below 1.*solve, policy_values and start_values take horizon="):
        solve(loop, 1)
    assert solve(loop, 0.5).start_value == pytest.approx(2)
    assert solve(loop, 1, horizon=20).start_value == policy_values(loop, [0], 1, horizon=20)[0] == 20


def test_a_policy_that_is_sure_to_arrive_may_not_arrive_in_time():
    env = gym.make("FrozenLake8x8-v1")
    policy = solve(env, 1).policy
    assert start_values(env, policy, 1) == pytest.approx(1)
    assert start_values(env, policy, 1, horizon=13) == 0  # the goal is 14 moves away
    assert 0 < start_values(env, policy, 1, horizon=200) <= solve(env, 1, horizon=2e2).start_value < 0.92
