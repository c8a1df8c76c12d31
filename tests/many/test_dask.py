"""The same calls on a real Dask scheduler with two worker processes, on loopback."""

import os

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, get_task_stream

from tdmc_agents import QLearning, train_many
from tdmc_agents.fitting import simulate
from tdmc_agents.many.store import Store, read_store
from tdmc_agents.sweeps.sweep import sweep
from tdmc_scripts import compare as compare_command
from tdmc_scripts import fit as fit_command
from tdmc_scripts import sweep as sweep_command

LAKE = "FrozenLake-v1"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    # Without a dashboard the scheduler still serves its health page, by default on every interface.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("backend", ["compiled", "stepped"])
@pytest.mark.parametrize("n_seeds", [1, 6])
def test_train_many_runs_on_the_workers_and_gives_the_lone_agents(client, backend, n_seeds):
    final = {"pid": lambda cohort: [os.getpid()] * len(cohort.seeds)}
    with joblib.parallel_config(backend="dask"):
        runs = train_many(QLearning, LAKE, n_seeds, 1000, final=final, backend=backend, initial_q=1)
    assert set(runs.final("pid")) <= set(client.run(os.getpid).values())
    for seed, agent in enumerate(runs):
        lone = QLearning(LAKE, seed=seed, initial_q=1).learn(1000)
        for each in (agent, lone):
            each.learn(100, reset_num_timesteps=False)
        np.testing.assert_array_equal(agent.q_table, lone.q_table)


def test_compare_with_a_scheduler(client, folder):
    flags = f"--env {LAKE} --algos q-learning --seeds 4 --timesteps 5000".split()
    with get_task_stream(client) as tasks:
        done = CliRunner().invoke(compare_command.main, [*flags, "--scheduler", client.scheduler.address])
    assert done.exit_code == 0, done.output
    assert len(tasks.data) == 2
    assert CliRunner().invoke(compare_command.main, flags).exit_code == 0
    remote, local = (pd.read_csv(path).drop(columns="seconds") for path in sorted(folder.glob("runs/*/seeds.csv")))
    pd.testing.assert_frame_equal(remote, local)


def test_a_sweep_outlives_a_killed_worker(client, folder, monkeypatch):
    victim, add, stored = psutil.Process(min(client.run(os.getpid).values())), Store.add, []

    def add_and_kill(*arguments):
        add(*arguments)
        stored.append(arguments)
        if len(stored) == 3:
            victim.kill()

    flags = f"--algo q-learning --env {LAKE} --timesteps 10000 --seeds 2 --fresh-seeds 0 --set backend=stepped".split()
    flags += ["--measure", "value", "--grid", f"initial_q={list(range(16))}", "--scheduler", client.scheduler.address]
    with monkeypatch.context() as patch, get_task_stream(client) as tasks:
        patch.setattr(Store, "add", add_and_kill)
        done = CliRunner().invoke(sweep_command.main, flags)
    assert done.exit_code == 0, done.output
    victim.wait(60)
    assert len(tasks.data) >= 16
    local = sweep("q-learning", LAKE, {"initial_q": range(16)}, 2, 10_000, measure="value", fresh_seeds=0)
    remote = read_store("runs/sweep_store").pivot(index="seed", columns="settings.initial_q", values="result")
    np.testing.assert_allclose(remote, local.values, rtol=1e-12)


def test_fit_with_a_scheduler(client, folder):
    simulate("rescorla-wagner", "TDMC-Bandit-v0", 4, 50).to_frame().to_csv("c.csv", index=False)
    flags = ["c.csv", "--algos", "rescorla-wagner", "--checks", "behaviour", "--repeats", "3"]
    with get_task_stream(client) as tasks:
        done = CliRunner().invoke(fit_command.main, [*flags, "--scheduler", client.scheduler.address])
    assert done.exit_code == 0, done.output
    assert len(tasks.data) >= 2
    assert CliRunner().invoke(fit_command.main, flags).exit_code == 0
    pd.testing.assert_frame_equal(*map(pd.read_csv, sorted(folder.glob("runs/*/curves.csv"))))
