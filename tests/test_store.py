"""The store of sweeps: a result is reused when nothing that decides it has changed, and only then."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

from tdmc_agents import QLearning, VisitCount, policy_values
from tdmc_agents.many import store
from tdmc_agents.many.store import read_store
from tdmc_agents.many.sweep import FailedJobWarning, sweep
from tdmc_agents.many.sweep_file import read_sweep_file
from tdmc_scripts.sweep import main

LAKE, OLD = "FrozenLake-v1", Path(__file__).parent / "data" / "sweep_v1"
BASE = {"algo": "q-learning", "env": LAKE, "grid": {"initial_q": [0, 1]}, "seeds": 3, "total_timesteps": 3000}
BASE |= {"fresh_seeds": 0, "store": "store", "n_jobs": 1}
FLAGS = ["--algo", "q-learning", "--env", LAKE, "--timesteps", "3000", "--seeds", "3"]
TASK = "state,action,next_state,probability,reward,terminated\nstart,small,end,1,1,true\nstart,large,end,1,{},true\n"
pytestmark = pytest.mark.usefixtures("folder")


def test_only_what_is_missing_is_run():
    first = sweep(**BASE)
    again = sweep(**BASE | {"n_jobs": 2, "statistic": "median", "settings": {"gamma": 0.99}})
    assert (again.n_trained, again.n_reused) == (0, 6)
    np.testing.assert_array_equal(again.values, first.values)
    larger = BASE | {"grid": {"initial_q": [2, 1, 0]}, "seeds": 5}
    result = sweep(**larger)
    assert (result.n_trained, result.n_reused) == (9, 6)
    np.testing.assert_array_equal(result.values, sweep(**larger | {"store": None}).values)


@pytest.mark.parametrize(
    "changes",
    [
        {"algo": "sarsa"},
        {"env": "FrozenLake8x8-v1"},
        {"env_args": {"is_slippery": False}},
        {"settings": {"learning_rate": VisitCount(0.5, 101)}},
        {"total_timesteps": 3001},
        {"total_episodes": 50},
        {"seeds": [7, 8]},
        {"measure": "value"},
        {"score_episodes": 99},
    ],
    ids=str,
)
def test_other_settings_reuse_nothing(changes):
    sweep(**BASE)
    assert sweep(**BASE | changes).n_reused == 0


def test_a_new_default_release_or_registration_reuses_nothing(monkeypatch):
    sweep(**BASE)
    for owner, name, value in [
        (QLearning.keywords["gamma"], "default", 0.5),
        (store, "_version", lambda library: "99"),
        (gym.registry[LAKE], "max_episode_steps", 9),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            assert sweep(**BASE).n_reused == 0
    assert sweep(**BASE).n_trained == 0


def test_a_csv_is_known_by_its_contents(folder):
    for reward, reused in [(2, 0), (3, 0), (2, 6)]:
        (folder / "task.csv").write_text(TASK.format(reward))
        result = sweep(**BASE | {"env": "task.csv"})
        assert result.n_reused == reused
        assert (result.values == reward).all()


def test_a_users_class_is_known_by_its_source(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    source = "from tdmc_agents import QLearning\nclass Mine(QLearning):\n    pass\n"
    (folder / "my_swept_agent.py").write_text(source)
    from my_swept_agent import Mine

    arguments = BASE | {"algo": Mine, "settings": {"backend": "python"}, "total_timesteps": 20, "measure": "value"}
    assert [sweep(**arguments).n_reused for _ in range(2)] == [0, 6]
    (folder / "my_swept_agent.py").write_text(source.replace("pass", "update = None"))
    assert sweep(**arguments).n_reused == 0


def test_a_damaged_or_misplaced_job_is_run_again(folder):
    expected = sweep(**BASE).values
    one, other = (folder / "store").iterdir()
    for contents, message in [(one.read_bytes()[:100], "damaged"), (other.read_bytes(), "other settings")]:
        one.write_bytes(contents)
        with pytest.warns(UserWarning, match=message):
            result = sweep(**BASE)
        assert result.n_trained == 3
        np.testing.assert_array_equal(result.values, expected)


def test_a_killed_sweep_does_only_the_rest(folder):
    flags = [
        *FLAGS,
        "--grid",
        f"initial_q={list(range(60))}",
        "--measure",
        "value",
        "--fresh-seeds",
        "0",
        "--jobs",
        "1",
    ]
    flags += ["--set", "backend=stepped", "--timesteps", "1000", "--store", "store"]
    with subprocess.Popen([sys.executable, "-m", "tdmc_scripts.sweep", *flags]) as process:
        while process.poll() is None and len(list(folder.glob("store/*.zip"))) < 5:
            time.sleep(0.005)
        process.kill()
    done = len(read_store("store"))
    assert 15 <= done < 180
    assert f"Trained {180 - done} runs, and found {done} in the store" in CliRunner().invoke(main, flags).output
    for row in read_store("store").to_dict("records")[::7]:
        agent = QLearning(LAKE, initial_q=row["settings.initial_q"], seed=row["seed"]).learn(1000)
        assert row["result"] == pytest.approx(policy_values(LAKE, agent.greedy_policy, 0.99)[0])


def test_a_job_that_raises_or_kills_its_process_loses_no_other(monkeypatch):
    def make(fault):
        def reward(value):
            if fault == "exits":
                os._exit(1)
            return value / (fault != "raises")

        return gym.wrappers.TransformReward(gym.make(LAKE).unwrapped, reward)

    monkeypatch.setitem(gym.registry, "Faulty-v0", gym.envs.registration.EnvSpec("Faulty-v0", make))
    faults = {"env": "Faulty-v0", "env_grid": {"fault": ["exits", "none", "raises"]}, "grid": {}, "n_jobs": 2}
    with pytest.warns(FailedJobWarning, match="2 of 3 points failed"):
        result = sweep(**BASE | faults | {"total_timesteps": 300}, measure="return")
    assert result.ranking == [1]
    assert [reason.partition(":")[0] for reason in result.failures.values()] == [
        "TerminatedWorkerError",
        "ZeroDivisionError",
    ]
    assert len(read_store("store")) == 3


def test_the_store_of_the_first_release_opens():
    frame = read_store(OLD / "store")
    assert set(frame["versions.gym-tdmc"]) == {"0.1.0"}
    assert set(frame["env"]) == {LAKE}
    stuck = frame["settings.learning_rate"] == 0
    assert frame[stuck]["result"].tolist() == [0, 0, 0]
    assert sorted(frame[~stuck]["seed"]) == list(range(6))
    assert frame[~stuck]["result"].tolist() == pytest.approx([0.9**5] * 6)
    shutil.copytree(OLD / "store", "store")
    assert sweep(**read_sweep_file(OLD / "sweep.toml"), store="store").fresh.value == pytest.approx(0.9**5)
