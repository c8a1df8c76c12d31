"""`TabularEnv`, and the tasks that are registered with it."""

import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from gym_tdmc import TabularEnv, TabularMDP
from gym_tdmc.envs.gridworld import gridworld, named_gridworld
from gym_tdmc.envs.random_mdp import random_mdp
from gym_tdmc.envs.textbook import LEFT, RIGHT, gambler, maximization_bias, random_walk

NAMES = ["RandomMDP", "RandomWalk", "Gridworld", "WindyGridworld", "DynaMaze", "MaximizationBias", "Gambler"]


def optimal_values(mdp, gamma=1.0, sweeps=2000):
    """Plain value iteration, so that these tests do not lean on the planners."""
    values, pairs = np.zeros(mdp.n_states), mdp.outcome_pairs()
    for _ in range(sweeps):
        targets = mdp.rewards + gamma * ~mdp.terminated * values[mdp.next_states]
        q = np.bincount(pairs, mdp.probabilities * targets, mdp.available.size).reshape(mdp.available.shape)
        values = np.where(mdp.terminal, 0, np.where(mdp.available, q, -np.inf).max(axis=1))
    return values


@pytest.mark.parametrize("name", NAMES)
def test_registered_tasks_follow_the_gymnasium_api(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gym.make(f"TDMC-{name}-v0")
        check_env(env.unwrapped)
        again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert type(env.unwrapped) is TabularEnv
    assert again.unwrapped.P == env.unwrapped.P
    assert env.spec.max_episode_steps == (200 if name == "RandomMDP" else None)


def test_making_the_reference_task_imports_nothing_heavy():
    code = (
        "import sys, gymnasium; gymnasium.make('gym_tdmc:TDMC-RandomMDP-v0').reset();"
        "print(sorted({'numba', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1"])
def test_sampling_matches_toy_text_draw_for_draw(env_id):
    theirs = gym.make(env_id).unwrapped
    ours = TabularEnv(TabularMDP.from_P(theirs.P, theirs.initial_state_distrib))
    assert ours.reset(seed=3)[0] == theirs.reset(seed=3)[0]
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=2000):
        step, expected = ours.step(action), theirs.step(action)
        assert (*step[:4], step[4]["prob"]) == (*expected[:4], expected[4]["prob"])
        assert list(map(type, step)) == [int, float, bool, bool, dict]
        if step[2] or action == 0:
            assert ours.reset()[0] == theirs.reset()[0]
    assert ours.np_random.bit_generator.state == theirs.np_random.bit_generator.state


def test_a_draw_beyond_the_rounded_total_takes_the_first_entry():
    class Largest:
        def random(self):
            return 1 - 2**-53

    short = 0.5 - 1e-9
    env = TabularEnv(TabularMDP.from_outcomes([1, 1, 2], [0] * 3, [0, 2, 0], [0.5, short, 1], [7, 8, 9]))
    env.initial_state_distrib = [0, 0.5, short]
    env.np_random = Largest()
    assert env.reset()[0] == 1
    assert env.step(0)[:3] == (0, 7, True)


def test_a_chosen_start_draws_nothing():
    env = TabularEnv(maximization_bias())
    assert env.reset(seed=5, options={"state": "B"})[0] == 1
    assert env.np_random.random() == np.random.default_rng(5).random()
    for state, message in [(3, "no state 3"), (-1, "no state -1"), ("end", "cannot start")]:
        with pytest.raises(ValueError, match=message):
            env.reset(options={"state": state})


@pytest.mark.parametrize("action", [2, -1, 0.5, "left", None, np.array([0, 1])])
def test_an_invalid_action_is_refused(action):
    with pytest.raises(ValueError, match=r"no action .* from 0 to 1"):
        TabularEnv(random_mdp()).step(action)


def test_masks_appear_only_where_an_action_is_missing():
    assert TabularEnv(random_mdp()).reset()[1] == {"prob": 1}
    env = TabularEnv(maximization_bias())
    mask = env.reset()[1]["action_mask"]
    assert (mask.dtype, mask.tolist()) == (np.int8, [1, 1] + [0] * 8)
    state, reward, _, _, info = env.step(np.array(7))
    assert (state, reward, env.lastaction, info["action_mask"].tolist()) == (1, 0, 7, [1] * 10)


def test_edits_to_P_reach_steps_and_the_model():
    env = TabularEnv(random_mdp())
    assert env.P[9] == {0: [(1, 9, 0, True)], 1: [(1, 9, 0, True)]}
    assert env.mdp is random_mdp()
    env.P[0][1][:] = [(1.0, 5, 3.0, False)]
    assert env.step(1)[:3] == (5, 3, False)
    edited = env.mdp
    assert edited is env.mdp
    assert edited.to_P() == random_mdp().to_P() | {0: env.P[0]}

    env.P[5] = {}
    env.reset()
    assert env.step(1)[:3] == (5, 3, True)

    env.P = random_mdp().filled().to_P()
    assert env.mdp.to_P() == random_mdp().to_P()
    env.P[0][0].pop()
    with pytest.raises(ValueError, match="state 0, action 0"):
        env.reset()


def test_edits_to_P_keep_masks_and_names():
    env = TabularEnv(maximization_bias())
    env.P[0][LEFT] = [(1.0, 1, -4.0, False)]
    assert env.step(9)[:2] == (1, -4)
    assert env.P[0][9] == env.P[0][LEFT]
    for action, outcomes in env.P[0].items():
        env.P[0][action] = [(p, state, reward + 1, end) for p, state, reward, end in outcomes]
    assert np.array_equal(env.mdp.available, maximization_bias().available)
    assert (env.mdp.rewards[:2].tolist(), env.mdp.state_names) == ([-3, 1], ("A", "B", "end"))


def test_the_model_can_be_swapped_for_one_of_the_same_size():
    env = TabularEnv(gridworld("SG"))
    assert env.P[0][1] == [(1, 1, 1, True)]
    env.mdp = gridworld("SG", rewards={"G": -2})
    assert env.step(1)[1] == env.P[0][1][0][2] == -2
    with pytest.raises(ValueError, match="does not fit"):
        env.mdp = gridworld("S.G")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_alike_and_apart(duplicate):
    env = TabularEnv(random_mdp(50))
    env.reset(seed=1)
    env.P[0][0] = [(1.0, 7, 2.0, False)]
    twin = duplicate(env)
    assert [twin.step(0) for _ in range(20)] == [env.step(0) for _ in range(20)]
    twin.P[1][0] = [(1.0, 1, 9.0, True)]
    assert twin.mdp.to_P() != env.mdp.to_P()


def test_text_rendering_marks_the_current_cell():
    env = gym.make("TDMC-Gridworld-v0", desc=["S.#", "..G"], render_mode="ansi")
    env.reset()
    env.step(1)
    assert env.render() == "state 1, after action right\nS@#\n..G\n"


def test_frames_follow_the_state():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        env = gym.make("TDMC-Gridworld-v0", desc=["S.", ".G"], render_mode="rgb_array_list")
    env.reset()
    env.step(2)
    rings = [np.argwhere((frame == (213, 94, 0)).all(axis=2)).mean(axis=0) / len(frame) for frame in env.render()]
    assert np.allclose(rings, [[0.25, 0.25], [0.75, 0.25]], atol=0.02)


def test_the_reference_instance_has_the_published_value():
    assert optimal_values(random_mdp(), gamma=0.9)[0] == pytest.approx(0.8683650390, abs=1e-10)


@pytest.mark.parametrize(("n_states", "seed"), [(2, 0), (3, 1), (10, 2), (200, 3)])
def test_drawn_instances_follow_the_recipe(n_states, seed):
    P = random_mdp(n_states, seed).to_P()
    assert random_mdp(n_states, seed).to_P() == P != random_mdp(n_states, seed + 10).to_P()
    assert P.pop(n_states - 1) == {0: [], 1: []}
    for state, row in P.items():
        assert row[0][0][1] == state + 1
        for action, split, prize in [(0, [0.9, 0.1], 1.0), (1, [0.8, 0.2], 0.5)]:
            assert [outcome[0] for outcome in row[action]] in (split, [1.0])
            assert len({outcome[1] for outcome in row[action]}) == len(row[action])
            for _, successor, reward, terminated in row[action]:
                assert terminated == (successor == n_states - 1)
                assert reward == prize if terminated else 0 <= reward < prize / 10


@pytest.mark.slow
def test_a_million_states_can_be_stepped():
    env = gym.make("TDMC-RandomMDP-v0", n_states=10**6)
    env.reset(seed=0, options={"state": 10**6 - 2})
    assert env.step(0)[:3] == (10**6 - 1, 1.0, True)


def test_random_walks_have_linear_values():
    assert np.allclose(optimal_values(random_walk())[1:-1], np.arange(1, 6) / 6)
    assert np.allclose(optimal_values(random_walk(19, left_reward=-1))[1:-1], np.arange(-9, 10) / 10)
    assert (random_walk().start.argmax(), random_walk(19).start.argmax()) == (3, 10)


def test_the_noisy_reward_has_the_stated_moments():
    P = maximization_bias().to_P()
    assert (P[0][LEFT], P[0][RIGHT]) == ([(1, 1, 0, False)], [(1, 2, 0, True)])
    assert len(P[1]) == 10
    for outcomes in P[1].values():
        probabilities, _, rewards, _ = np.array(outcomes).T
        assert probabilities @ rewards == pytest.approx(-0.1, abs=1e-14)
        assert probabilities @ (rewards + 0.1) ** 2 == pytest.approx(1, abs=1e-14)


def test_the_gambler_is_worth_what_bold_play_is():
    mdp = gambler()
    assert np.allclose(optimal_values(mdp, sweeps=100)[[25, 50, 75]], [0.4**2, 0.4, 0.4 + 0.6 * 0.4])
    assert np.flatnonzero(mdp.available[97]).tolist() == [1, 2, 3]
    assert np.allclose(mdp.start[1:100], 1 / 99)


def test_named_maps_have_their_shortest_paths():
    assert optimal_values(named_gridworld("windy"))[30] == -15
    assert optimal_values(named_gridworld("dyna-maze", rewards={}, step_reward=-1))[18] == -14


def test_the_4x3_world_has_its_known_value():
    # Russell and Norvig's 0.705 also charges -0.04 for the step into the exit.
    assert optimal_values(named_gridworld("4x3"))[8] - 0.04 == pytest.approx(0.705, abs=5e-4)


def test_slip_rewards_and_starts():
    mdp = gridworld("S#\nSx", rewards={"x": 5}, step_reward=-1, terminals="x", slip=0.2)
    assert mdp.to_P()[2][1] == [(0.8, 3, 5, True), (0.1, 0, -1, False), (0.1, 2, -1, False)]
    assert mdp.to_P()[0][1][0] == (0.8, 0, -1, False)
    assert mdp.start.tolist() == [0.5, 0, 0.5, 0]


def test_wind_does_not_blow_through_walls():
    P = gridworld(["..", "#.", "..", "S."], wind=[3, 0]).to_P()
    assert [outcomes[0][1] for outcomes in P[6].values()] == [4, 1, 4, 4]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Gridworld", {"desc": ["..G"]}, "no start"),
        ("Gridworld", {"desc": ["S.", "G"]}, "Row 1"),
        ("Gridworld", {"desc": ["S?"]}, r"has '\?'"),
        ("Gridworld", {"slip": 1.5}, "slip must be"),
        ("Gridworld", {"wind": [1]}, "4 whole numbers"),
        ("Gridworld", {"rewards": {"goal": 1}}, "single characters"),
        ("Gridworld", {"map_name": "maze"}, "dyna-maze"),
        ("RandomMDP", {"n_states": 1}, "at least 2"),
        ("RandomMDP", {"mdp_seed": -1}, "mdp_seed"),
        ("Gambler", {"p_heads": -0.1}, "p_heads"),
        ("MaximizationBias", {"std": -1}, "std"),
        ("RandomWalk", {"n_states": 2.5}, "whole number"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(f"TDMC-{name}-v0", **settings)
