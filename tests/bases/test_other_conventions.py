"""Environments and tables as other libraries' users write them."""

import random
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import HParam
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gym_tdmc import Discretize
from tdmc_agents import (
    ALGORITHMS,
    Agent,
    MonteCarloPrediction,
    QLearning,
    TDPrediction,
    ValueIteration,
    evaluate,
    solve,
    train_many,
)
from tdmc_agents.callbacks import Callback, PeriodicEvaluation
from tdmc_agents.sb3.dqn import DQN


class Doors(gym.Env):
    """In each room only the door with the room's number opens. The others would pay more."""

    observation_space, action_space = Discrete(3), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(3))
        return self.room, {}

    def action_masks(self):
        return [door == self.room for door in range(3)]

    def step(self, action):
        assert action == self.room, "an illegal move"
        self.room = int(self.np_random.integers(3))
        return self.room, -1.0, self.room == 0, False, {}


@pytest.mark.parametrize(
    "make",
    [
        Doors,
        lambda: gym.wrappers.TimeLimit(Doors(), 2),
        lambda: make_vec_env(lambda: gym.wrappers.TimeLimit(Doors(), 2), 3),
        lambda: SubprocVecEnv([Doors] * 2, start_method="fork"),
        lambda: gym.vector.AsyncVectorEnv([Doors] * 2, context="fork"),
        *(
            lambda mode=mode: gym.vector.SyncVectorEnv([Doors] * 2, autoreset_mode=mode)
            for mode in ("SameStep", "Disabled")
        ),
    ],
)
def test_the_action_masks_method_is_honoured(make):
    env = make()
    assert len(evaluate(QLearning(env), env, 20, copy_env=False)) == 20
    assert len(evaluate(QLearning(env), env, 20, copy_env=False, deterministic=False)) == 20
    assert QLearning(env, seed=0).learn(300).greedy_policy.tolist() == [0, 1, 2]
    env.close()


def test_masks_can_be_ignored_and_are_never_skipped_by_compiling():
    with pytest.raises(AssertionError, match="illegal"):
        QLearning(Doors(), seed=0, mask_actions=False).learn(100)
    env = gym.make("FrozenLake-v1")
    env.action_masks = lambda: [False, False, True, False]
    assert QLearning(env, seed=0).learn(100).visit_counts.sum(axis=0).tolist() == [0, 0, 100, 0]


def test_masks_for_each_part_of_an_action_are_read_as_sb3_contrib_joins_them():
    class Switches(gym.Env):
        observation_space, action_space = Discrete(1), MultiDiscrete([2, 2])

        def reset(self, seed=None, options=None):
            return 0, {}

        def action_masks(self):
            return np.array([False, True, True, True])  # the first switch must be on

        def step(self, action):
            return 0, 0.0, True, False, {}

    assert QLearning(Switches(), seed=0).learn(1).action_masks.tolist() == [[False, False, True, True]]


def test_predict_takes_masks_and_keeps_none():
    agent = QLearning("FrozenLake-v1", initial_q=np.tile([3.0, 2, 1, 0], (16, 1)), seed=0)
    assert agent.predict(0, deterministic=True, action_masks=[False, False, True, True])[0] == 2
    masks = np.eye(4, dtype=bool)
    assert agent.predict(np.arange(4), action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    assert {agent.predict(0, action_masks=np.array([0, 1, 0, 1]))[0] for _ in range(50)} == {1, 3}
    assert (agent.predict(0, deterministic=True)[0], agent.action_masks.all()) == (0, True)
    for other in (ValueIteration("FrozenLake-v1").learn(), TDPrediction("FrozenLake-v1")):
        assert other.predict(np.arange(4), deterministic=True, action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="offers no action"):
        agent.predict(0, action_masks=[False] * 4)


class Stall(gym.Env):
    observation_space, action_space = Discrete(3), Discrete(2)

    def reset(self, seed=None, options=None):
        return random.randrange(3), {}

    def step(self, action):
        reward = np.random.poisson(2 + action) + np.random.normal() + random.gauss(0, 1)  # noqa: NPY002
        return self.observation_space.sample(), reward, random.random() < 0.3, False, {}


def global_states():
    return random.getstate(), repr(np.random.get_state()), repr(Stall.observation_space.np_random.bit_generator.state)  # noqa: NPY002


class Gambles(Callback):
    def on_due(self):
        random.random()
        np.random.normal()  # noqa: NPY002


@pytest.mark.parametrize("make", [Stall, lambda: DummyVecEnv([Stall] * 2)])
def test_one_seed_fixes_an_environment_that_draws_from_the_global_streams(make):
    def table(seed=0, callback=None):
        return QLearning(make(), seed=seed, learning_rate=0.1).learn(200, callback).q_table.tolist()

    before, first = global_states(), table()
    assert evaluate(QLearning(make())).mean == evaluate(QLearning(make())).mean
    assert global_states() == before
    assert first == table(callback=[Gambles(), PeriodicEvaluation(n_episodes=2)]) != table(seed=1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(table, [0] * 4)) == [first] * 4


def test_many_seeds_of_it_are_the_agents_alone():
    runs = train_many(QLearning, Stall, 2, 200, n_jobs=1, track="score", points=2)
    assert np.array_equal(runs[1].q_table, QLearning(Stall(), seed=1).learn(200).q_table)


def test_without_a_seed_the_users_own_seeding_holds():
    def returns():
        random.seed(5)
        return QLearning(Stall()).learn(50).episodes.lengths.tolist()

    assert returns() == returns()


class FourValues(gym.Env):
    observation_space = action_space = Discrete(1)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, {}


class NoSeed(FourValues):
    def reset(self):
        return 0


class NoInfo(FourValues):
    def reset(self, seed=None, options=None):
        return 0


class Foreign:
    observation_space = action_space = Discrete(1)
    reset, step = NoSeed.reset, FourValues.step


@pytest.mark.parametrize("kind", [FourValues, NoSeed, NoInfo, Foreign, lambda: gym.wrappers.TimeLimit(FourValues(), 5)])
@pytest.mark.parametrize("use", [lambda env: QLearning(env).learn(5), lambda env: evaluate(QLearning(env))])
def test_the_old_gym_api_is_named_with_its_fix(kind, use):
    with pytest.raises(TypeError, match=r"old Gym API.*terminated, truncated"):
        use(kind())


@pytest.mark.parametrize("name", ["q-learning", "double-q-learning", "hybrid", "actor-critic"])
def test_initial_q_takes_a_table(name, folder):
    table = solve("FrozenLake-v1", gamma=0.99).q_values
    agent = ALGORITHMS[name]("FrozenLake-v1", initial_q=table, backend="python", tensorboard_log="runs")
    assert np.array_equal(agent.q_table, table)
    assert np.array_equal(agent.values, table.max(axis=1))
    agent.learn(1).save("agent")
    assert np.count_nonzero(~np.isclose(agent.q_table, table).all(axis=1)) <= 1
    assert np.array_equal(Agent.load("agent").initial_q, table)


def test_a_solutions_table_brings_its_masks_and_serves_many_seeds():
    solution = solve("TDMC-Gambler-v0", gamma=0.9)
    runs = train_many(QLearning, "TDMC-Gambler-v0", 2, 1, initial_q=solution.q_values, gamma=0.9, learning_rate=0)
    assert np.allclose(runs[1].values, solution.values)
    assert TDPrediction("FrozenLake-v1", initial_q=np.arange(16)).values.tolist() == list(range(16))
    with pytest.raises(ValueError, match=r"shape \(16, 4\), and this has the shape \(4, 16\)"):
        QLearning("FrozenLake-v1", initial_q=np.zeros((4, 16)))


def test_a_bare_table_gets_advice_that_works(folder):
    np.save("q.npy", solve("CliffWalking-v1", gamma=0.99).q_values)
    with pytest.raises(ValueError, match=r"QLearning\(env, initial_q=np.load\(path\)\)"):
        Agent.load("q.npy")
    with pytest.raises(TypeError, match=r"evaluate\(QLearning\(env, initial_q=table\)\)"):
        evaluate(np.load("q.npy"), "CliffWalking-v1")
    assert evaluate(QLearning("CliffWalking-v1", initial_q=np.load("q.npy"))).mean == -13


def test_the_advice_for_continuous_copies_works():
    def wrap(env):
        return Discretize(env, bins=6)

    for make, advice in ((make_vec_env, r"wrapper_class=wrap"), (gym.make_vec, r'"sync", wrappers=\[wrap\]')):
        with pytest.raises(ValueError, match=advice):
            QLearning(make("MountainCar-v0", 2))
        with pytest.raises(TypeError, match=advice):
            wrap(make("MountainCar-v0", 2))
    for env in (
        make_vec_env("MountainCar-v0", 2, wrapper_class=wrap),
        gym.make_vec("MountainCar-v0", 2, "sync", wrappers=[wrap]),
    ):
        assert QLearning(env).learn(10).n_states == 36
    with pytest.raises(ValueError, match="same Discretize wrapper"):
        QLearning("TDMC-CartPole-v0").predict(gym.make("CartPole-v1").reset(seed=0)[0])


def test_a_policy_can_be_a_function():
    sticks = MonteCarloPrediction("Blackjack-v1", policy=lambda obs: obs[0] < 20)
    assert [sticks.predict((total, 5, 0))[0] for total in (19, 20)] == [1, 0]
    assert TDPrediction("FrozenLake-v1", policy=lambda obs: [0.5, 0, 0, 0.5]).policy[3].tolist() == [0.5, 0, 0, 0.5]


class Reads(BaseCallback):
    def _on_training_start(self):
        self.endings, self.progress = [], []
        shown = HParam({"learning rate": self.model.learning_rate}, {"rollout/ep_len_mean": 0})
        self.logger.record("hparams", shown, exclude=("stdout", "log", "json", "csv"))

    def _on_step(self):
        self.endings += [info for done, info in zip(self.locals["dones"], self.locals["infos"], strict=True) if done]
        self.progress.append(self.model._current_progress_remaining)
        return True


def test_sb3s_callbacks_find_what_they_read(folder):
    agent = QLearning(gym.make_vec("FrozenLake-v1", 2), seed=0, tensorboard_log="runs").learn(200, reads := Reads())
    assert [info["episode"]["l"] for info in reads.endings] == agent.episodes.lengths.tolist()
    assert {info["terminal_observation"] for info in reads.endings} <= {5, 7, 11, 12, 15}
    assert reads.progress[0] == pytest.approx(0.99)
    with pytest.raises(AttributeError, match="Read q_table"):
        agent.policy  # noqa: B018
    env = VecNormalize(make_vec_env("FrozenLake-v1"), norm_obs=False)
    QLearning(env).learn(10, CheckpointCallback(10, "saved", save_vecnormalize=True))
    assert (folder / "saved" / "rl_model_vecnormalize_10_steps.pkl").exists()


def test_dqn_on_tuples_can_be_evaluated_in_its_own_vector_environment():
    model = DQN("Blackjack-v1", seed=0)
    (own := model.get_env()).seed(0)
    assert (
        evaluate_policy(model, own, 20, True, return_episode_rewards=True)[0]
        == evaluate(model, None, 20).returns.tolist()
    )


@pytest.mark.parametrize("actions", [Discrete(100, start=28, dtype=np.int8), MultiDiscrete([[2], [3]], dtype=np.int8)])
def test_actions_are_in_their_space_whatever_its_dtype(actions, folder):
    class Picky(gym.Env):
        observation_space, action_space = Discrete(1), actions

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert actions.contains(action)
            return 0, 0.0, True, False, {}

    QLearning(Picky(), seed=0).learn(500).save("agent")
    assert actions.contains(Agent.load("agent").predict(0)[0])


class Keys(Doors):
    """Which door opens is not in the observation."""

    def reset(self, *, seed=None, options=None):
        return 0, super().reset(seed=seed)[1]

    def step(self, action):
        return 0, *super().step(action)[1:]


def test_each_copy_keeps_to_its_own_mask():
    assert QLearning(DummyVecEnv([Keys] * 4), seed=0).learn(400).visit_counts.sum() == 400


def test_a_predicted_policy_keeps_to_the_masks():
    assert TDPrediction(Doors(), seed=0, backend="python").learn(100).policy.tolist() == np.eye(3).tolist()
    with pytest.raises(ValueError, match="keeps to the legal actions"):
        TDPrediction(Doors(), policy=[0, 0, 0], seed=0, backend="python").learn(100)


@pytest.mark.parametrize("make", [Stall, lambda: DummyVecEnv([Stall] * 2)])
def test_a_recurrent_policy_keeps_its_state_for_one_episode(make):
    class Counts:
        def __init__(self):
            self.longest = 0

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            assert episode_start.tolist() == [state is None]
            self.longest = max(self.longest, steps := (state or 0) + 1)
            return 0, steps

    assert evaluate(model := Counts(), make(), 10).lengths.max() == model.longest > 1
