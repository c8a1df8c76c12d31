"""Whatever call a job is from, it runs only on the caller's code, and what goes wrong in it is told."""

import os
import traceback
from concurrent.futures.process import BrokenProcessPool

import pytest
from joblib.externals.loky import get_reusable_executor

from tdmc_agents import QLearning, compare, sweep, train_many
from tdmc_agents.lab import Phase, Subjects, run_protocol
from tdmc_agents.many.jobs import Job, OtherCodeWarning, run_jobs
from tdmc_agents.sweeps.sweep import FailedJobWarning

MODULE = """
import os
import gymnasium as gym
from tdmc_agents import QLearning

MADE = []

class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, trouble="pass"):
        self.trouble = trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {{}}

    def step(self, action):
        if self.trouble == "raise":
            raise KeyError("stock")
        if self.trouble == "exit" and self.np_random_seed is not None and os.getpid() != {pid}:
            os._exit(1)
        return 0, {0}, True, False, {{}}

class Counted(Shop):
    def __init__(self):
        super().__init__()
        MADE.append(1)

class Fixed(QLearning):
    def update(self, state, action, reward, next_state, terminated):
        self.q_table[state, action] = {0}
        return 0.0

def constant(cohort):
    return [{0}] * len(cohort.seeds)

def pid(cohort):
    return [os.getpid()] * len(cohort.seeds)
"""
PYTHON, LAKE = {"backend": "python"}, "FrozenLake-v1"


def version(number):
    return MODULE.format(number, pid=os.getpid())


@pytest.fixture
def mine(load):
    get_reusable_executor().shutdown()  # new workers find this test's folder
    return load(mine=version(1))


def many(algo, env, **arguments):
    return train_many(algo, env, 2, 3, n_jobs=2, **PYTHON, **arguments)


@pytest.mark.slow
def test_no_call_runs_a_module_that_was_edited_after_its_import(mine, folder):
    (folder / "mine.py").write_text(version(2))
    subjects, phases = {"a": Subjects(QLearning, PYTHON)}, [Phase("task", mine.Shop, steps=3)]
    for call in (
        lambda: many(mine.Fixed, LAKE).table("q_table").max(axis=(1, 2)),
        lambda: many(QLearning, mine.Shop).final("return"),
        lambda: many(QLearning, mine.Shop()).final("return"),
        lambda: many(QLearning, mine.Counted).final("return"),
        lambda: many(QLearning, LAKE, final=mine.constant).final("constant"),
        lambda: compare([QLearning], mine.Shop, 2, 3, settings=PYTHON, n_jobs=2).runs["q-learning"].final("score"),
        lambda: run_protocol(phases, subjects, 2, n_jobs=2).get("a", "task", "episode return"),
    ):
        with pytest.warns(OtherCodeWarning, match="a worker differs from it in") as caught:
            assert call().tolist() == [1, 1]
        assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_workers_run_a_module_that_is_as_it_was(mine):
    for env in (mine.Shop, mine.Shop(), mine.Counted, lambda: mine.Shop(), LAKE):
        assert os.getpid() not in many(mine.Fixed, env, final=mine.pid).final("pid")
    with pytest.raises(KeyError) as caught:
        many(QLearning, mine.Shop, env_args={"trouble": "raise"})
    assert 'mine.py", line 20, in step' in "".join(traceback.format_exception(caught.value))
    with pytest.raises(BrokenProcessPool, match=r"killed its worker had the seeds \[0\]"):
        many(QLearning, mine.Shop, env_args={"trouble": "exit"})


@pytest.mark.slow
def test_the_job_that_kills_its_worker_is_found_among_any_others():
    jobs = [Job(lambda _, number=number: os._exit(1) if number == 1 else number**2) for number in range(4)]
    results = dict(run_jobs(jobs, 2))
    assert isinstance(results.pop(1), BrokenProcessPool)
    assert results == {0: 0, 2: 4, 3: 9}


def test_a_sweeps_failure_says_where_it_happened(load):
    shop, arguments = load(mine=version(1)).Shop, {"settings": PYTHON, "fresh_seeds": 0, "n_jobs": 1}
    with pytest.warns(FailedJobWarning, match=r"KeyError: 'stock' \(in step, at line 20 of .*mine.py\)"):
        sweep(QLearning, shop, {}, 1, 3, env_grid={"trouble": ["pass", "raise"]}, **arguments)
    with pytest.raises(ValueError, match=r'mine.py", line 20, in step\n +raise KeyError'):
        sweep(QLearning, shop, {}, 1, 3, env_args={"trouble": "raise"}, **arguments)
