"""Every call that trains takes its environment in any form, and gives the same result for each."""

import pickle
import threading

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gym_tdmc import TabularMDP
from gym_tdmc.making import make_env
from tdmc_agents import SARSA, QLearning, Run, Softmax, compare, from_preset, sweep, train_many
from tdmc_agents.lab import Phase, Subjects, run_protocol
from tdmc_agents.many.store import StoreWarning
from tdmc_agents.presets import find_preset
from tdmc_scripts.main import main

LAKE, LIMIT = "FrozenLake-v1", {"max_episode_steps": 7}
FORK = "state,action,next_state,probability,reward\na,stay,a,0.5,1\na,stay,b,0.5,0\na,leave,b,1,0.6\n"
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(params=["id", "csv", "path", "model", "environment", "function"])
def source(request, folder, monkeypatch):
    """One task in one of its forms, and the arguments that give it a time limit."""
    path = folder / "fork.csv"
    path.write_text(FORK)
    model = TabularMDP.from_csv(path)
    spec = gym.envs.registration.EnvSpec("Fork-v0", lambda: make_env(model), disable_env_checker=True)
    monkeypatch.setitem(gym.registry, "Fork-v0", spec)
    return {
        "id": ("Fork-v0", LIMIT),
        "csv": ("fork.csv", LIMIT),
        "path": (path, LIMIT),
        "model": (model, LIMIT),
        "environment": (make_env(model, **LIMIT), {}),
        "function": (lambda steps: make_env(model, max_episode_steps=steps), {"steps": 7}),
    }[request.param]


def test_each_call_trains_the_lone_agent(source):
    (env, env_args), lone = source, QLearning(make_env("fork.csv", **LIMIT), seed=3).learn(60)

    def q(cohort):
        return cohort.table("q_table")[:, 0, 0]

    assert lone.q_table[0, 0] > 0
    options = {"env_args": env_args, "n_jobs": 1}
    swept = sweep(QLearning, env, {}, [3], 60, measure=q, fresh_seeds=0, **options)
    assert [
        train_many(QLearning, env, [3], 60, **options)[0].q_table[0, 0],
        compare([QLearning], env, [3], 60, curve=q, **options).runs["q-learning"].final("q")[0],
        swept.values[0, 0],
        swept.best.make_agent(3).learn(**swept.best.budget).q_table[0, 0],
        run_protocol([Phase("a", env, env_args=env_args, steps=60)], [QLearning], [3], q).get("q-learning", "a", "q")[
            0
        ],
    ] == [lone.q_table[0, 0]] * 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["auto", "python"])
def test_the_store_finds_each_form_again(source, backend):
    env, env_args = source
    arguments = {"env_args": env_args, "settings": {"backend": backend}, "measure": "value", "store": "store"}
    sweeps = [sweep(QLearning, env, {}, 2, 20, fresh_seeds=0, n_jobs=1, **arguments) for _ in range(2)]
    assert [each.n_reused for each in sweeps] == [0, 2]


class Till(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, pay=1, env=None):
        self.pay, self.env = pay, env

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.pay + (self.env.pay if self.env else 0), True, False, {}


def stored(env):
    arguments = {"settings": {"backend": "python"}, "score_episodes": 1, "fresh_seeds": 0, "n_jobs": 1}
    result = sweep(QLearning, env, {}, 1, 10, store="store", **arguments)
    return result.values.item(), result.n_reused


@pytest.mark.filterwarnings("error")
def test_an_object_is_known_by_all_that_it_holds():
    assert [stored(Till(pay)) for pay in (1, 2, 1)] == [(1, 0), (2, 0), (1, 1)]
    assert [stored(Till(1, Till(pay))) for pay in (1, 2, 1)] == [(2, 0), (3, 0), (2, 1)]
    scaled = [gym.wrappers.TransformReward(Till(), lambda reward, by=by: by * reward) for by in (4, 5, 4)]
    assert [stored(env) for env in scaled] == [(4, 0), (5, 0), (4, 1)]


def test_an_object_that_cannot_be_identified_is_not_stored(folder):
    env, lock = Till(), threading.Lock()
    env.is_busy = lambda: lock.locked()
    with pytest.warns(StoreWarning, match="cannot be identified"):
        assert stored(env) == (1, 0)
    assert not list((folder / "store").iterdir())


def test_an_environment_that_cannot_be_copied_is_scored_in_a_new_one(monkeypatch):
    def locked():
        env = Till(3)
        env.lock = threading.Lock()
        return env

    monkeypatch.setitem(gym.registry, "Locked-v0", gym.envs.registration.EnvSpec("Locked-v0", locked))
    assert [stored("Locked-v0"), stored(locked)] == [(3, 0), (3, 0)]


def test_a_made_environment_gets_the_preset_of_its_id():
    by_id = from_preset(QLearning, "CartPole-v1")
    for env in (gym.make("CartPole-v1"), lambda: gym.make("CartPole-v1"), gym.spec("CartPole-v1"), by_id.env):
        agent = from_preset(QLearning, env)
        assert (agent.settings, agent.n_states) == (by_id.settings, by_id.n_states)
    assert agent.env is by_id.env
    assert from_preset(QLearning, lambda size: gym.make(LAKE, map_name=size), env_args={"size": "8x8"}).n_states == 64
    with pytest.raises(ValueError, match="no tuned preset for q-learning on Till"):
        from_preset(QLearning, Till())


def test_one_agent_is_compared_under_two_settings():
    stuck = Run(QLearning, {"learning_rate": 0}, total_timesteps=50)
    agents = {"stuck": stuck, "quick": ("q-learning", {"learning_rate": 1}), "shared": QLearning}
    settings = {"learning_rate": 0.5, "initial_q": 1, "quick.gamma": 0.9}
    result = compare(agents, LAKE, 2, settings=settings, env_args={"is_slippery": False}, n_jobs=1)
    assert [run.settings["learning_rate"] for run in result.presets.values()] == [0, 1, 0.5]
    assert [run.settings.get("gamma") == 0.9 for run in result.presets.values()] == [False, True, False]
    usual = find_preset(QLearning, LAKE).total_timesteps
    assert [runs.final("timesteps")[0] for runs in result.runs.values()] == [50, usual, usual]
    assert [runs.final("score").tolist() for runs in result.runs.values()] == [[0, 0], [1, 1], [1, 1]]
    with pytest.raises(ValueError, match="give a mapping from labels"):
        compare([QLearning, stuck], LAKE)


def test_a_whole_run_is_compared_as_it_is():
    whole = Run(QLearning, {"gamma": 0.5}, LAKE, {"is_slippery": False}, 30)
    assert compare({"whole": whole}, LAKE, 1, n_jobs=1).presets["whole"] == whole


@pytest.mark.slow
def test_the_command_takes_labels(folder):
    line = f"compare --env {LAKE} --timesteps 100 --seeds 2 --algos a=q-learning b=q-learning --set b.gamma=0.5"
    assert "P(beats b)" in CliRunner().invoke(main, line.split()).output
    [out] = folder.glob("runs/*")
    assert pd.read_csv(out / "seeds.csv")["algo"].tolist() == ["a", "a", "b", "b"]
    assert sorted(path.name for path in (out / "tensorboard").iterdir()) == ["a_1", "b_1"]
    for labels in ("a=sarsa a=q-learning", "../a=sarsa"):
        assert "of its own" in CliRunner().invoke(main, f"compare --env {LAKE} --algos {labels}".split()).output


def test_a_change_displaces_what_it_contradicts_and_nothing_else():
    run = Run("sarsa", {"exploration": Softmax(2), "gamma": 0.5}, LAKE, {"bins": 3, "low": 0, "x": 1}, 10)
    changed = run.updated({"edges": [[0]]}, {"exploration_final_eps": 0}, total_episodes=4)
    assert changed == Run(SARSA, {"gamma": 0.5, "exploration_final_eps": 0}, LAKE, {"x": 1, "edges": [[0]]}, None, 4)
    assert run.offered({"lam": 1, "gamma": 1}).settings == {"exploration": Softmax(2), "gamma": 1}
    assert Subjects("sarsa", most=2).updated(total_episodes=1).most == 2


def test_a_run_travels_with_the_edits_to_its_environment():
    env = gym.make(LAKE)
    env.unwrapped.initial_state_distrib = np.eye(16)[9]
    assert pickle.loads(pickle.dumps(Run(env=env))).make_env().reset(seed=0)[0] == 9


def test_misplaced_arguments_are_named():
    with pytest.raises(TypeError, match="Give env_args, not env_kwargs"):
        train_many(QLearning, LAKE, 1, 1, env_kwargs=LIMIT)
    with pytest.raises(ValueError, match="only an agent and settings"):
        run_protocol([Phase("a", LAKE)], [find_preset(QLearning, LAKE)])
    with pytest.raises(ValueError, match="needs an env to give them to"):
        run_protocol([Phase("a", LAKE), Phase("b", env_args=LIMIT)], [QLearning])
