"""The store of sweeps: a result is reused when nothing that decides it has changed, and only then."""

import inspect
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
from gymnasium.envs.toy_text import frozen_lake
from joblib.externals.loky import get_reusable_executor

from tdmc_agents import QLearning, VisitCount, policy_values
from tdmc_agents.many import store
from tdmc_agents.many.store import StoreWarning, read_store
from tdmc_agents.sweeps.sweep import FailedJobWarning, sweep
from tdmc_agents.sweeps.sweep_file import read_sweep_file
from tdmc_scripts.sweep import main

LAKE, OLD = "FrozenLake-v1", Path(__file__).parents[1] / "data" / "sweep_v1"
BASE = {"algo": "q-learning", "env": LAKE, "grid": {"initial_q": [0, 1]}, "seeds": 3, "total_timesteps": 3000}
BASE |= {"fresh_seeds": 0, "store": "store", "n_jobs": 1}
FLAGS = ["--algo", "q-learning", "--env", LAKE, "--timesteps", "3000", "--seeds", "3"]
TASK = "state,action,next_state,probability,reward,terminated\nstart,small,end,1,1,true\nstart,large,end,1,{},true\n"
pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("error::tdmc_agents.many.store.StoreWarning"),
]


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
    defaults = inspect.signature(QLearning).parameters
    new_defaults = inspect.Signature(list({**defaults, "gamma": defaults["gamma"].replace(default=0.5)}.values()))
    for owner, name, value in [
        (QLearning, "__signature__", new_defaults),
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


RULE = """
import helper
from tdmc_agents import QLearning

def make(bonus):
    class Made(QLearning):
        def update(self, state, action, reward, next_state, terminated):
            self.q_table[state, action] = helper.sign() * reward + bonus * (action == 0)
            return 0.0
    return Made

class Mine(make(0)):
    pass
"""
HELPER = "SIGN = {}\ndef sign(): return SIGN\n"
ENVIRONMENT = """
import threading, time
from pathlib import Path
import gymnasium as gym
import numpy as np

PAY, STEPS, LOCK = {{"step": 1}}, [], threading.Lock()

class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, price=lambda: 0):
        self.price, self.fee = price, float(Path("fee.txt").read_text())
        self.opened, self.mood = time.perf_counter(), np.random.randint(2)
        {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        {}
        return 0, PAY["step"] + self.price() + self.fee, True, False, {{}}
"""
SMALL = BASE | {"grid": {"gamma": [0.9]}, "seeds": 2, "total_timesteps": 40, "score_episodes": 1}


def outcome(**changes):
    result = sweep(**SMALL | changes)
    return result.values.mean(), result.n_reused


def choice(folder, rule, **changes):
    """A rule that takes rewards as they are scores 2, and one that turns them round scores 1."""
    (folder / "task.csv").write_text(TASK.format(2))
    settings = {"backend": "python", "exploration_final_eps": 1}
    return outcome(algo=rule, env="task.csv", settings=settings, **changes)


def test_a_rule_is_known_by_the_code_in_memory_and_all_that_it_reads(folder, load):
    rules = load(helper=HELPER.format(-1), rules=RULE)
    assert choice(folder, rules.Mine) == (1, 0)
    (folder / "helper.py").write_text(HELPER.format(1))
    assert choice(folder, rules.Mine) == (1, 2)
    rules = load(helper=HELPER.format(1), rules=RULE)
    assert choice(folder, rules.Mine) == (2, 0)
    rules.helper.SIGN = -1
    assert choice(folder, rules.Mine) == (1, 2)
    rules.helper.SIGN = 1
    assert [choice(folder, rules.make(bonus)) for bonus in (0, 5, 0)] == [(2, 0), (1, 0), (2, 2)]


@pytest.mark.parametrize("store", ["store", None])
@pytest.mark.slow
def test_a_worker_that_imports_an_edited_file_does_not_run_the_job(folder, load, store):
    rules = load(helper=HELPER.format(-1), rules=RULE)
    (folder / "helper.py").write_text(HELPER.format(1))
    get_reusable_executor().shutdown()  # new workers find this test's folder
    with pytest.warns(StoreWarning, match="a worker differs from it in helper.SIGN") as caught:
        assert choice(folder, rules.Mine, n_jobs=2, store=store) == (1, 0)
    assert len(caught) == 1
    assert choice(folder, rules.Mine) == (1, 2 if store else 0)
    rules = load(helper=HELPER.format(1), rules=RULE)
    assert choice(folder, rules.Mine, n_jobs=2) == (2, 0)


@pytest.fixture
def shop(folder, load, monkeypatch):
    (folder / "fee.txt").write_text("0")
    spec = gym.envs.registration.EnvSpec("Shop-v0", "shop:Shop", disable_env_checker=True)
    monkeypatch.setitem(gym.registry, "Shop-v0", spec)
    return lambda start="", step="": load(shop=ENVIRONMENT.format(start, step))


@pytest.mark.slow
def test_classes_from_a_notebook_are_stored_from_workers_and_found_again(monkeypatch):
    def cell():
        notebook = {"__name__": "__main__"}
        exec(RULE.replace("import helper", "").replace("helper.sign()", "1"), notebook)
        exec(ENVIRONMENT.format("", "").replace('Path("fee.txt").read_text()', "2"), notebook)
        monkeypatch.setitem(gym.registry, "Shop-v0", gym.envs.registration.EnvSpec("Shop-v0", notebook["Shop"]))
        return {"algo": notebook["Mine"], "env": "Shop-v0", "settings": {"backend": "python"}}

    assert [outcome(**cell(), n_jobs=n_jobs) for n_jobs in (2, 1)] == [(3, 0), (3, 2)]


def test_an_environment_is_known_by_its_globals_its_arguments_and_the_files_that_it_loads(folder, shop):
    module = shop()
    assert [outcome(env="Shop-v0") for _ in range(2)] == [(1, 0), (1, 2)]
    module.PAY["step"] = 2
    assert outcome(env="Shop-v0") == (2, 0)
    (folder / "fee.txt").write_text("5")
    assert outcome(env="Shop-v0") == (7, 0)
    prices = [lambda: 10, lambda: 20, lambda: 10]
    assert [outcome(env="Shop-v0", env_args={"price": price}) for price in prices] == [(17, 0), (27, 0), (17, 2)]


def test_an_environment_inside_another_is_known_by_its_code(shop, load, monkeypatch):
    monkeypatch.setitem(gym.registry, "Till-v0", gym.envs.registration.EnvSpec("Till-v0", "till:Shop"))
    shop("self.till = gym.make('Till-v0').unwrapped; self.price = lambda: self.till.step(0)[1]")
    results = []
    for pay in (2, 3, 2):
        load(till=ENVIRONMENT.format("", f"return 0, {pay}"))
        results.append(outcome(env="Shop-v0", measure="return"))
    assert results == [(3, 0), (4, 0), (3, 2)]


def test_a_function_as_a_setting_is_known_by_its_code():
    rates = [lambda left: 0.5 * left, lambda left: 0.4 * left, lambda left: 0.5 * left]
    assert [outcome(settings={"learning_rate": rate})[1] for rate in rates] == [0, 0, 2]


@pytest.mark.parametrize(
    ("code", "reason", "advised"),
    [
        (("", "STEPS.append(1)"), "the run changes shop.STEPS", ("self.steps = []", "self.steps.append(1)")),
        (("STEPS.append(1)", ""), "making the environment changes shop.STEPS", ("self.steps = [1]", "")),
        (("", "LOCK.locked()"), "shop.LOCK cannot be identified", ("", "")),
    ],
)
def test_what_cannot_be_identified_runs_without_the_store_and_says_so_once(folder, shop, code, reason, advised):
    shop(*code)
    for _ in range(2):
        with pytest.warns(StoreWarning, match=reason) as caught:
            assert outcome(env="Shop-v0", grid={"gamma": [0.5, 0.9]}, fresh_seeds=2) == (1, 0)
        assert len(caught) == 1
    assert not list((folder / "store").iterdir())
    shop(*advised)
    assert [outcome(env="Shop-v0") for _ in range(2)] == [(1, 0), (1, 2)]


def test_an_edit_to_one_of_gymnasiums_maps_reuses_nothing(monkeypatch):
    outcome()
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SG"])
    assert outcome()[1] == 0


def test_a_damaged_or_misplaced_job_is_run_again(folder):
    expected = sweep(**BASE).values
    one, other = (folder / "store").iterdir()
    for contents, message in [(one.read_bytes()[:100], "damaged"), (other.read_bytes(), "other settings")]:
        one.write_bytes(contents)
        with pytest.warns(UserWarning, match=message):
            result = sweep(**BASE)
        assert result.n_trained == 3
        np.testing.assert_array_equal(result.values, expected)


@pytest.mark.slow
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


@pytest.mark.slow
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
    again = sweep(**read_sweep_file(OLD / "sweep.toml"), store="store")
    assert again.fresh_values == pytest.approx(0.9**5)
    assert again.n_reused == 0  # that release did not record which code had run
    assert len(read_store("store")) == 2 * len(frame)
