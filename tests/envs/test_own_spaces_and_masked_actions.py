"""A model carries its owner's spaces, and what the actions that it does not offer do."""

import copy
import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pytest
from comparing import on_both_backends
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from shaped_models import SPACES, shaped_model

from gym_tdmc import RewardDevaluation, StartIn, TabularEnv, TabularMDP
from gym_tdmc.any_env.attributes import alike, same
from gym_tdmc.any_env.layers import mask_method
from gym_tdmc.spaces import Indexer, described_space
from tdmc_agents import QLearning, Run, evaluate, solve
from tdmc_agents.many.store import identify_env
from tdmc_agents.planning import policy_values, reach_probabilities, start_values

PAIRS = list(zip(SPACES, SPACES[1:] + SPACES[:1], strict=True))


@pytest.mark.parametrize(("states", "actions"), PAIRS, ids=str)
def test_an_environment_has_the_spaces_of_its_model(states, actions):
    mdp, _ = shaped_model(states, actions)
    env = pickle.loads(pickle.dumps(copy.deepcopy(TabularEnv(mdp))))
    assert (env.observation_space, env.action_space) == (states, actions)
    again = described_space(Indexer(states).describe(exactly=True))
    assert (again, repr(again)) == (states, repr(states))
    check_env(env, skip_render_check=True)
    numbered = TabularEnv(dataclasses.replace(mdp, state_space=None, action_space=None))
    env.reset(seed=0), numbered.reset(seed=0)
    for action in np.random.default_rng(0).integers(mdp.n_actions, size=50):
        observation, *rest = env.step(Indexer(actions).element(action))
        number, *expected = numbered.step(action)
        assert observation in states
        assert Indexer(states).index(observation) == number
        assert data_equivalence(rest, expected)
    with pytest.raises(ValueError, match=r"There is no action 99\. Give one of"):
        env.step(99)


def test_an_observation_is_the_callers_to_change():
    env = TabularEnv(shaped_model(SPACES[1], SPACES[0])[0])
    env.reset()[0][:] = 77
    assert env.reset()[0].tolist() == [1, -1]
    assert env.reset(options={"state": (2, 0)})[0].tolist() == [2, 0]


@pytest.mark.parametrize("mask_actions", [True, False])
@pytest.mark.parametrize("states", [SPACES[0], SPACES[1], SPACES[-1]], ids=str)
def test_it_compiles_under_our_wrappers(states, mask_actions):
    mdp, _ = shaped_model(states, SPACES[1])
    element = Indexer(states).element

    def make():
        env = RewardDevaluation(TabularEnv(mdp), [element(2)], scale=-2)
        return gym.wrappers.TimeLimit(StartIn(env, [element(1), element(4)]), 9)

    agent = on_both_backends(QLearning, make, lambda agent: agent.learn(500), seed=0, mask_actions=mask_actions)
    assert np.flatnonzero(TabularMDP.from_env(agent.env).start).tolist() == [1, 4]
    recorded = agent.env.env._saved_kwargs
    assert StartIn(TabularEnv(mdp), **recorded).states == (1, 4)


def test_a_masked_action_does_what_it_really_does_and_is_never_planned():
    mdp, whole = shaped_model(*SPACES[:2])
    assert same(mdp.filled(), whole)
    assert not same(mdp, dataclasses.replace(mdp, masked=None))
    solution = solve(mdp, 0.9)
    assert mdp.available[np.arange(6), solution.policy].all()
    assert solution.start_value == solve(dataclasses.replace(mdp, masked=None), 0.9).start_value
    heedless = np.zeros(6, int)
    for policy in (heedless, np.full((6, 6), 1 / 6)):
        np.testing.assert_allclose(policy_values(mdp, policy, 0.9), policy_values(whole, policy, 0.9), atol=1e-12)
    assert start_values(mdp, heedless, 0.9) == pytest.approx(start_values(whole, heedless, 0.9), abs=1e-12)
    with pytest.raises(ValueError, match=r"Give mdp.filled\(\)"):
        reach_probabilities(mdp, heedless, mdp.next_states == 3)
    assert 0 <= reach_probabilities(mdp.filled(), heedless, mdp.filled().next_states == 3) <= 1


@pytest.mark.parametrize("outcomes", [None, [0, 1]])
def test_devaluation_reaches_masked_outcomes(outcomes):
    masked, whole = (
        TabularMDP.from_env(RewardDevaluation(TabularEnv(mdp), outcomes, value=7)) for mdp in shaped_model(*SPACES[:2])
    )
    assert same(masked.filled(), whole)
    assert (masked.masked.rewards == 7).any()


def test_edits_of_P_keep_the_spaces_and_the_masks():
    mdp, whole = shaped_model(*SPACES[:2], lost_probability=1e-13)
    env = TabularEnv(mdp)
    assert whole.to_P() == env.P
    env.P[0][0] = [(1.0, 5, 42.0, False)]
    assert env.mdp.has_spaces_of(mdp)
    assert env.mdp.lost_probability == 1e-13
    assert (env.mdp.available == mdp.available).all()
    assert env.mdp.filled().to_P() == env.P
    env.reset(options={"state": 0})
    assert env.step([1, -1])[:2] == (3, 42.0)
    env.P[0][0] = []
    assert env.mdp.filled().to_P()[0][0] == env.P[0][1] == env.P[0][0]
    for action in np.flatnonzero(mdp.available[3]):
        env.P[3][action] = []
    assert env.mdp.terminal[3]


def test_a_new_model_takes_on_the_spaces_of_the_environment():
    mdp, whole = shaped_model(*SPACES[:2])
    env = TabularEnv(mdp)
    env.mdp = TabularMDP.from_P(whole.to_P())
    assert same(env.mdp, whole)
    with pytest.raises(ValueError, match="other spaces"):
        env.mdp = dataclasses.replace(mdp, state_space=spaces.Discrete(6))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"state_space": spaces.Discrete(3), "n_states": 2}, "has 3 elements"),
        ({"state_space": (2,)}, "must be a Gymnasium space"),
        ({"action_space": spaces.Box(0, 1)}, "finite space"),
        ({"lost_probability": -1}, "lost_probability"),
        ({"offered": [True, True]}, r"offered has shape \(2,\)"),
        ({"offered": [[True], [False]]}, "has masked outcomes, but the state offers no action"),
    ],
)
def test_bad_fields_are_refused(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TabularMDP.from_outcomes([0, 1], [0, 0], [1, 0], [1, 1], [0, 0], **keywords)


def offering(flags, action_space):
    """One state, which offers these actions."""
    actions = np.flatnonzero(flags)
    zeros = np.zeros_like(actions)
    return TabularEnv(TabularMDP.from_outcomes(zeros, actions, zeros, zeros + 1, actions, action_space=action_space))


@pytest.mark.parametrize(
    ("flags", "action_space", "expected"),
    [
        ([1, 0, 1], spaces.Discrete(3, start=-1), [1, 0, 1]),
        ([0, 0, 0, 1, 0, 1], spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1]),
        ([1, 0, 0, 1, 0, 1], spaces.MultiDiscrete([2, 3]), [1, 0, 0, 1, 0, 1]),
        ([1, 0, 1, 0], spaces.MultiDiscrete([2, 2]), [1, 1, 1, 0]),
        ([1, 0, 0, 1], spaces.MultiDiscrete([2, 2]), None),
        ([1, 1], spaces.Discrete(2), None),
    ],
)
def test_masks_are_served_as_sb3_contrib_reads_them(flags, action_space, expected):
    env = gym.wrappers.TimeLimit(offering(flags, action_space), 5)
    assert env.has_wrapper_attr("action_masks") == (expected is not None)
    if expected is not None:
        mask = env.get_wrapper_attr("action_masks")()
        assert mask.tolist() == expected
        assert Indexer(action_space).mask(mask, "mask", by_parts=True).tolist() == flags
    assert mask_method(env) is None  # so stepping reads the info alone
    assert solve(env, 0).start_value == np.flatnonzero(flags)[-1]


@pytest.mark.parametrize("copies", [1, 2])
def test_a_model_that_takes_masks_is_given_them(copies):
    class Maskable:
        def predict(self, observation, deterministic, action_masks):
            return int(np.flatnonzero(action_masks)[-1]), None

    def make():
        return gym.wrappers.TimeLimit(offering([1, 1, 0], spaces.Discrete(3)), 5)

    assert evaluate(Maskable(), gym.vector.SyncVectorEnv([make] * copies), 2).mean == 5


def test_masks_follow_edits_and_a_subclass_may_have_its_own():
    class Strict(TabularEnv):
        def action_masks(self):
            return np.array([True, False])

    env = offering([1, 1], spaces.Discrete(2))
    assert not QLearning(Strict(env.mdp), backend="stepped").learn(50).visit_counts[0, 1]
    env.P[0][0] = []
    assert env.action_masks().tolist() == [False, True]


def test_a_csv_says_what_it_leaves_out(tmp_path):
    mdp, _ = shaped_model(*SPACES[:2], lost_probability=1e-13)
    with pytest.warns(UserWarning, match=r"state_space=.*action_space=.*masked=.*lost_probability="):
        mdp.to_csv(tmp_path / "model.csv")
    left_out = {name: getattr(mdp, name) for name in ("state_space", "action_space", "masked", "lost_probability")}
    assert same(dataclasses.replace(TabularMDP.from_csv(tmp_path / "model.csv"), **left_out), mdp)


def test_each_new_field_tells_environments_apart_and_using_one_does_not():
    mdp, _ = shaped_model(*SPACES[:2])
    changes = [
        {"state_space": spaces.Discrete(6, start=-2)},
        {"action_space": spaces.MultiDiscrete([3, 2])},
        {"lost_probability": 1e-13},
        {"masked": mdp.masked._replace(rewards=mdp.masked.rewards + 1)},
    ]

    def key(model):
        return identify_env(Run(env=model)).digest

    before = key(mdp)
    for change in changes:
        other = dataclasses.replace(mdp, **change)
        assert not alike([TabularEnv(mdp)], [TabularEnv(other)])
        assert key(other) != before
    used = TabularEnv(mdp)
    used.step(used.action_space.sample()), used.action_masks()
    assert key(pickle.loads(pickle.dumps(mdp))) == key(mdp) == before
    assert key(dataclasses.replace(mdp, action_space=used.action_space)) == before
