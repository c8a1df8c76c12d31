"""What we score, copy or save behaves as the environment that was given, or we refuse with a way out."""

import copy
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from gym_tdmc import RewardDevaluation, TabularMDP
from gym_tdmc.dynamics.models import NoModelError
from gym_tdmc.envs.gridworld import gridworld
from gym_tdmc.recipes import from_recipe
from tdmc_agents import Agent, QLearning, evaluate, solve, train_many
from tdmc_agents.callbacks import Checkpoints, ExactRegret, PeriodicEvaluation, PolicyPicture, StopAtReward
from tdmc_agents.lab import Phase, run_protocol
from tdmc_agents.plots import plot_policy

ID, SETTINGS = "TDMC-Gridworld-v0", {"desc": ["S..G"], "max_episode_steps": 20}
SURE = {"gamma": 0.5, "initial_q": 10, "learning_rate": 1}
"""Optimism tries every move, and in a world without chance a full step learns each at once."""
FORK = {"start_method": "fork"}


def corridor():
    """Edited after it was made, so that the goal is at the other end and pays 5."""
    env = gym.make(ID, **SETTINGS)
    env.unwrapped.mdp = gridworld(["G..S"], rewards={"G": 5.0})
    return env


class Shop(gym.Env, gym.utils.EzPickle):
    """The same corridor by hand, in a class that pickles as its constructor's arguments."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(4)

    def __init__(self):
        gym.utils.EzPickle.__init__(self)
        self.price = 1.0

    def reset(self, *, seed=None, options=None):
        self.place, self.clock = 3, 0
        return self.place, {}

    def step(self, action):
        self.place, self.clock = min(self.place + (action == 1) - (action == 3), 3), self.clock + 1
        return self.place, self.price * (self.place == 0), self.place == 0, self.clock >= 20, {}


def shop():
    env = Shop()
    env.price = 5.0
    return env


def reading_its_own_state():
    inner = shop()
    return gym.wrappers.TransformObservation(inner, lambda obs: inner.place, inner.observation_space)


class Mirror(VecEnvWrapper):
    def reset(self):
        return 3 - self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = 3 - info["terminal_observation"]
        return 3 - obs, rewards, dones, infos


def sync(mode="NextStep"):
    return gym.vector.SyncVectorEnv([corridor] * 2, autoreset_mode=mode)


WITH_A_MODEL = {
    "edited": corridor,
    "monitor with a file": lambda: Monitor(corridor(), "log", allow_early_resets=False),
    "one copy": lambda: make_vec_env(corridor),
    "four copies": lambda: make_vec_env(corridor, 4, monitor_dir="logs"),
    "VecMonitor": lambda: VecMonitor(DummyVecEnv([corridor]), "log"),
    "sync": sync,
    "sync with statistics": lambda: gym.wrappers.vector.RecordEpisodeStatistics(sync()),
    "sync with lists": lambda: gym.wrappers.vector.DictInfoToList(sync("SameStep")),
}
WITHOUT = {
    "EzPickle": shop,
    "closure": reading_its_own_state,
    "copies of EzPickle": lambda: DummyVecEnv([shop] * 2),
    "renumbering wrapper": lambda: Mirror(make_vec_env(corridor, 2)),
    "VecNormalize": lambda: VecNormalize(make_vec_env(corridor, 2), norm_obs=False),
    "vector transform": lambda: gym.wrappers.vector.TransformReward(sync(), abs),
}
REMOTE = {
    "subprocesses": lambda: SubprocVecEnv([corridor] * 2, **FORK),
    "async": lambda: gym.vector.AsyncVectorEnv([corridor] * 2, context="fork"),
}
KINDS = WITH_A_MODEL | WITHOUT | REMOTE


@pytest.fixture(params=[pytest.param(kind, marks=[pytest.mark.slow] if kind in REMOTE else []) for kind in KINDS])
def kind(request, folder):
    return request.param


@pytest.fixture
def make(kind):
    made = []
    yield lambda: made.append(KINDS[kind]()) or made[-1]
    for env in made:
        env.close()


def learner(env):
    return QLearning(env, seed=0, tensorboard_log="runs", **SURE)


def test_evaluating_scores_it_and_changes_nothing(kind, make):
    agent, untouched = (learner(make()).learn(601) for _ in range(2))
    if kind in REMOTE:
        with pytest.raises(TypeError, match="copy_env=False"):
            evaluate(agent)
        result = evaluate(agent, make(), 5, copy_env=False)
    else:
        result = evaluate(agent, n_episodes=5)
    assert (result.returns.tolist(), result.lengths.tolist()) == ([5] * 5, [3] * 5)
    agent, untouched = (each.learn(50, reset_num_timesteps=False) for each in (agent, untouched))
    assert np.array_equal(agent.visit_counts, untouched.visit_counts)


def test_a_file_makes_it_again_or_does_not_claim_to(kind, make):
    agent = learner(make()).learn(600)
    agent.save("agent")
    loaded = Agent.load("agent")
    assert np.array_equal(loaded.q_table, agent.q_table)
    assert (loaded.env_recipe is not None) == (kind in WITH_A_MODEL)
    if loaded.env_recipe:
        assert evaluate(loaded, from_recipe(loaded.env_recipe), 2).mean == 5
    resumed = Agent.load("agent", make()).learn(40, reset_num_timesteps=False)
    assert 0 <= resumed.num_timesteps - (agent.num_timesteps + 40) < agent.n_envs  # the copies step together


@pytest.mark.filterwarnings("ignore:Training and eval env")
@pytest.mark.slow
def test_every_callback_works_and_changes_no_result(kind, make):
    separate = {"env": make()} if kind in REMOTE else {}
    if separate:
        with pytest.raises(TypeError, match="separate environment as env"):
            learner(make()).learn(10**9, PeriodicEvaluation())
    evaluation = PeriodicEvaluation(300, n_episodes=2, save_path="best", **separate)
    theirs = [
        CheckpointCallback(100, "theirs"),
        EvalCallback(make_vec_env(corridor), eval_freq=150, n_eval_episodes=1, best_model_save_path="sb3", verbose=0),
    ]
    ours = [evaluation, Checkpoints("ours", 300), StopAtReward(6, 300, n_episodes=1, **separate), PolicyPicture(600)]
    watched = learner(make()).learn(600, [*ours, *theirs[: 1 if kind == "VecNormalize" else 2]])
    assert np.array_equal(watched.q_table, learner(make()).learn(600).q_table)
    assert evaluation.best_mean_return == evaluate(Agent.load("best"), make(), 2, copy_env=False).mean == 5
    assert plot_policy(watched).axes


def test_its_model_is_its_own_or_refused(kind, make):
    if kind not in (*WITH_A_MODEL, "EzPickle", "closure", "copies of EzPickle"):  # which are tabulated
        with pytest.raises(NoModelError):
            learner(make()).learn(10, ExactRegret())
        return
    learner(make()).learn(600, regret := ExactRegret(600))
    assert regret.regrets == pytest.approx([0], abs=1e-8)
    assert solve(make(), gamma=0.9).start_value == pytest.approx(5 * 0.9**2)


def test_a_reset_between_runs_is_noticed(kind, make):
    env = make() if kind != "monitor with a file" else Monitor(corridor(), "log")
    agent = learner(env).learn(40)
    before = agent.visit_counts.copy()
    for _ in range(30):
        env.reset()
        agent.learn(agent.n_envs, reset_num_timesteps=False)  # one step, which must be from the start
    assert np.count_nonzero((agent.visit_counts - before).sum(axis=1)) == 1


@pytest.mark.parametrize("make", [corridor, shop, reading_its_own_state])
@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_many_seeds_learn_in_it(make, n_jobs):
    runs = train_many(QLearning, make(), 2, 600, n_jobs=n_jobs, final=["score"], **SURE)
    assert runs.final("score").tolist() == [5, 5]
    assert evaluate(runs[1], n_episodes=2).mean == 5


@pytest.mark.slow
def test_the_laboratory_runs_in_it():
    results = run_protocol([Phase("learn", shop(), steps=600)], ["q-learning"], 2, {"score": "score"}, n_jobs=2)
    assert results.get("q-learning", "learn", "score").tolist() == [5, 5]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_of_an_agent_has_it(duplicate):
    agent = QLearning(shop(), seed=0).learn(601)
    twin = duplicate(agent).learn(100, reset_num_timesteps=False)
    assert np.array_equal(twin.q_table, agent.learn(100, reset_num_timesteps=False).q_table)


def test_what_cannot_be_copied_is_refused_and_the_advice_works():
    def make():
        env = shop()
        env.lock = threading.Lock()
        return env

    agent = QLearning(make(), seed=0).learn(600)
    with pytest.raises(TypeError, match=r"'lock' cannot be copied.*copy_env=False"):
        evaluate(agent)
    assert evaluate(agent, make(), 2, copy_env=False).mean == 5
    with pytest.raises(TypeError, match="function that makes it"):
        train_many(QLearning, make(), 2, 600)
    assert train_many(QLearning, make, 2, 600, n_jobs=1).final("return").tolist() == [5, 5]


def test_a_class_may_say_how_to_remake_what_cannot_be_copied():
    class Locked(gym.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.lock = threading.Lock()

        def __getstate__(self):
            return {name: value for name, value in vars(self).items() if name != "lock"}

        def __setstate__(self, state):
            vars(self).update(state, lock=threading.Lock())

    assert evaluate(QLearning(Locked(shop()), seed=0).learn(600), n_episodes=2).mean == 5


def test_copies_that_differ_are_all_scored():
    env = DummyVecEnv([shop, Shop])
    assert evaluate(QLearning(env, seed=0, **SURE).learn(1000), n_episodes=4).returns.tolist() == [5, 1, 5, 1]


@pytest.mark.slow
def test_a_network_sees_normalized_observations_and_is_scored_on_real_rewards():
    env = VecNormalize(make_vec_env("CartPole-v1", 2, seed=0))
    model, seen = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(128), []
    mean, predict = env.obs_rms.mean.copy(), model.predict
    model.predict = lambda obs, deterministic: seen.append(obs) or predict(obs, deterministic=deterministic)
    result = evaluate(model, n_episodes=3)
    assert np.array_equal(result.returns, result.lengths)
    assert np.allclose(seen[0], env.normalize_obs(gym.make("CartPole-v1").reset(seed=0)[0]))
    assert np.array_equal(env.obs_rms.mean, mean)
    assert env.training


def trace(env):
    env.reset(seed=0)
    return [repr(env.step(step % 2)[:4]) for step in range(4)]


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda: gym.make("TDMC-CartPole-v0"), lambda env: setattr(env.unwrapped, "force_mag", 25.0)),
        (lambda: gym.make("TDMC-CartPole-v0"), lambda env: setattr(env, "_max_episode_steps", 2)),
        (lambda: RewardDevaluation(gym.make("CliffWalking-v1"), [24]), lambda env: setattr(env, "value", 3.0)),
    ],
)
def test_a_recipe_holds_the_edits(make, edit):
    edit(env := make())
    assert trace(from_recipe(QLearning(env).env_recipe)) == trace(env) != trace(make())


@pytest.mark.parametrize(
    ("env_id", "edit"),
    [
        ("FrozenLake-v1", lambda env: env.P[0].update({0: [(1.0, 15, 1.0, True)]})),
        ("Taxi-v4", lambda env: setattr(env, "initial_state_distrib", np.eye(500)[1])),
        ("Taxi-v4", lambda env: setattr(env, "step", env.step)),
        ("TDMC-TwoStep-v0", lambda env: setattr(env, "bounds", (0.1, 0.9))),
    ],
)
def test_an_edit_that_data_cannot_hold_leaves_no_recipe(env_id, edit):
    agent = QLearning(env_id, backend="python").learn(5)
    assert agent.env_recipe is not None
    edit(agent.env.unwrapped)
    assert agent.env_recipe is None


def test_every_form_of_an_environment_is_taken(folder):
    model = TabularMDP.from_P(corridor().unwrapped.mdp.to_P(), start=3)
    model.to_csv("model.csv")
    for source in (model, "model.csv", folder / "model.csv", corridor, corridor()):
        assert evaluate(QLearning(source, seed=0).learn(600), source, 2).mean == 5
        assert train_many(QLearning, source, 1, 600, final=["score"]).final("score").tolist() == [5]
