"""`--measure` and `--curve` take a user's measure."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from test_commands import tdmc

from tdmc_agents.measures import registry

MODULE = """
from gymnasium.envs.toy_text import FrozenLakeEnv
from tdmc_agents import register_measure

def lake():
    return FrozenLakeEnv()

def visits(cohort):
    return cohort.table("visit_counts").sum(axis=(1, 2))

def hope(cohort):
    return cohort.values.max(axis=1)

def doubled(cohort):
    return 2 * visits(cohort)

register_measure("effort", visits, lower_is_better=True)
"""
SMALL = "--timesteps 50 --seeds 2 --set backend=python --jobs 1"


@pytest.fixture(autouse=True)
def _module(folder, monkeypatch):
    Path("gauges.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "_registered", dict(registry.MEASURES))
    yield
    sys.modules.pop("gauges", None)


@pytest.mark.parametrize(
    ("env", "measure", "expected"),
    [("gauges:lake", "effort", 50), ("FrozenLake-v1", "gauges:effort", 50), ("FrozenLake-v1", "gauges:doubled", 100)],
)
def test_a_sweep_ranks_by_it(env, measure, expected):
    tdmc(f"sweep --algo sarsa --env {env} --grid gamma=0.5,0.9 --measure {measure} {SMALL}")
    seeds = pd.read_csv(next(Path("runs").glob("sweep_sarsa*/seeds.csv")))
    assert set(seeds[measure.rpartition(":")[2]]) == {expected}


@pytest.mark.slow
def test_a_comparison_follows_it():
    tdmc(f"compare --algos sarsa --env FrozenLake-v1 --curve gauges:doubled --score-episodes 2 {SMALL}")
    assert "doubled" in next(Path("runs").glob("compare*/curves.csv")).read_text()


@pytest.mark.parametrize(
    ("measure", "words"),
    [("regert", "regret"), ("gauges:missing", "neither registers nor defines"), ("gauges.py:visits", "shop:profit")],
)
def test_a_wrong_name_is_explained(measure, words):
    assert words in tdmc(f"sweep --algo sarsa --env FrozenLake-v1 --measure {measure} {SMALL}", status=1)
    assert words in tdmc(f"compare --env FrozenLake-v1 --curve {measure} {SMALL}", status=1)


def test_a_tie_has_no_winner():
    command = f"sweep --algo sarsa --env FrozenLake-v1 --grid gamma=0.5,0.9 --measure gauges:effort {SMALL}"
    output = tdmc(command)
    assert "The best 2 points tie" in output
    assert "Winner" not in output
    assert "Winner: initial_q=1" in tdmc(command.replace("gamma=0.5,0.9", "initial_q=0,1").replace("effort", "hope"))
