import gymnasium as gym
import numpy as np
import pytest

from gym_tdmc import NoModelError, TabularEnv, TabularMDP, tabulate
from tdmc_agents import QLearning, ValueIteration, evaluate, policy_values, solve
from tdmc_agents.planning import start_values

SHAPE = (32, 11, 2)
SUMS = np.indices(SHAPE)[0].ravel()


def test_the_optimal_policy_is_the_books():
    """Sutton and Barto, figure 5.2: the least sum to stick on, for the dealer's ace to ten."""
    policy = solve("Blackjack-v1", gamma=1).policy.reshape(SHAPE)[12:22, 1:]
    assert (12 + policy[:, :, 0].sum(axis=0)).tolist() == [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]
    assert (12 + policy[:, :, 1].sum(axis=0)).tolist() == [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]


def test_the_value_of_a_soft_13_is_the_books():
    """Example 5.4 gives -0.27726, from a hundred million episodes, whose standard error is 1e-4."""
    values = policy_values("Blackjack-v1", (SUMS < 20).astype(int), gamma=1).reshape(SHAPE)
    assert values[13, 2, 1] == pytest.approx(-0.27726, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("rules", [{"sab": True}, {"sab": False}, {"sab": False, "natural": True}], ids=str)
@pytest.mark.parametrize("sticks_from", [17, 22])
def test_values_are_the_means_of_real_games(rules, sticks_from):
    """One policy hits even on a natural."""
    env = gym.make("Blackjack-v1", **rules)
    agent = QLearning(env, seed=0)
    hits = (np.where(np.arange(704) % 2, sticks_from, 17) > SUMS).astype(int)
    agent.q_table = np.eye(2)[hits]
    games = 2_000_000
    assert evaluate(agent, n_episodes=games).mean == pytest.approx(start_values(env, hits, 1), abs=4 / games**0.5)


def test_a_planner_plays_it():
    agent = ValueIteration("Blackjack-v1", gamma=1).learn()
    assert [agent.predict(obs, deterministic=True)[0] for obs in ((16, 10, 0), (21, 10, 1), (4, 6, 0))] == [1, 0, 1]


def test_an_environment_on_the_model_shows_naturals_apart():
    mdp = TabularMDP.from_env("Blackjack-v1")
    assert mdp.start.reshape(SHAPE)[0].sum() == pytest.approx(2 * 4 / 13**2)
    assert (len(mdp.seen_as), TabularMDP.from_env(TabularEnv(mdp)).seen_as) == (10, ())


@pytest.mark.slow
def test_tabulating_names_the_hidden_card():
    with pytest.raises(NoModelError, match="'dealer'"):
        tabulate("Blackjack-v1")
