import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tdmc_agents import QLearning


def pulls(n, arm=0, seed=0, **arguments):
    """The rewards of one arm, and the levels before each pull."""
    env, rewards, levels = gym.make("TDMC-Bandit-v0", **arguments), [], []
    for trial in range(n):
        env.reset(seed=None if trial else seed)
        levels.append(env.unwrapped.levels.copy())
        _, reward, terminated, _, _ = env.step(arm)
        assert terminated
        rewards.append(reward)
    return np.array(rewards), np.array(levels)


def test_arms_pay_as_they_are_described():
    check_env(gym.make("TDMC-Bandit-v0", arms=3, drift=0.1).unwrapped, skip_render_check=True)
    rewards = pulls(2000, 1, pays=(-1, 1))[0]
    assert set(rewards) == {-1, 1}
    assert (rewards == 1).mean() == pytest.approx(0.2, abs=0.03)
    rewards = pulls(2000, arms=[5, 0], noise=2)[0]
    assert (rewards.mean(), rewards.std()) == pytest.approx((5, 2), abs=0.15)


def test_arms_reverse():
    assert pulls(7, arms=[1, 0], reverse_every=3)[0].tolist() == [1, 1, 1, 0, 0, 0, 1]
    assert pulls(4, arms=[1, 2, 3], noise=0, reverse_every=1)[0].tolist() == [1, 2, 3, 1]
    assert np.diff(pulls(2000, arms=[1, 0], reverse_chance=0.1)[0]).astype(bool).mean() == pytest.approx(0.1, abs=0.02)


def test_arms_drift_within_their_bounds():
    levels = pulls(2000, arms=4, drift=0.02, bounds=(0.25, 0.75))[1]
    assert 0.25 <= levels.min() < 0.26 < 0.74 < levels.max() <= 0.75
    assert np.diff(levels, axis=0).std() == pytest.approx(0.02, rel=0.05)


def test_drawn_arms_last_until_the_next_seed():
    levels = pulls(2, arms=2000, noise=1)[1]
    assert (levels[0] == levels[1]).all()
    assert (levels.mean(), levels.std()) == pytest.approx((0, 1), abs=0.07)
    env = gym.make("TDMC-Bandit-v0", arms=3).unwrapped
    drawn = [(env.reset(seed=seed), env.levels.tolist())[1] for seed in (0, 1, 0)]
    assert drawn[0] == drawn[2] != drawn[1]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{"arms": 3, "noise": 1, "drift": 0.1}, {"drift": 0.3, "reverse_every": 7}])
def test_it_compiles_to_the_same_bits(arguments):
    compiled, stepped = (
        QLearning(gym.make("TDMC-Bandit-v0", **arguments), seed=0, backend=backend).learn(500)
        for backend in ("compiled", "python")
    )
    assert (compiled.q_table == stepped.q_table).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arms": [2, 0]}, "is a chance"),
        ({"arms": 1}, "at least 2"),
        ({"bounds": (1, 0)}, "low < high"),
        ({"noise": 1, "pays": (-1, 1)}, "leave out pays"),
        ({"noise": -1}, "noise must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gym.make("TDMC-Bandit-v0", **arguments)
