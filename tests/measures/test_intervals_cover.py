"""A 95% interval misses the truth of a population of real seeds at most one time in ten, or is withheld."""

import numpy as np
import pytest
from scipy import stats

from tdmc_agents import QLearning, estimate, probability_of_improvement, train_many
from tdmc_agents.lab import Choice, Phase, Subjects, run_protocol

TRUTHS = {"mean": np.mean, "median": np.median, "iqm": lambda values: stats.trim_mean(values, 0.25)}


@pytest.fixture(scope="module")
def populations():
    """Most of the lake's seeds have no regret, and a few of the taxi's score far below the rest."""
    found = {}
    for env, seeds, steps in (("FrozenLake-v1", 600, 20_000), ("Taxi-v4", 300, 33_000)):
        runs = train_many(QLearning, env, seeds, steps, keep="summary", final=["regret", "score"], n_jobs=1)
        found |= {(env, name): runs.final(name) for name in ("regret", "score")}
    return found


def missed(found, truth):
    return np.mean((truth < found.low - 1e-9) | (truth > found.high + 1e-9))


@pytest.mark.slow
@pytest.mark.parametrize("statistic", TRUTHS)
@pytest.mark.parametrize("n", [3, 10, 20, 100])
def test_on_real_seeds(populations, statistic, n):
    for name, values in populations.items():
        found = estimate(np.random.default_rng(n).choice(values, (n, 500)), statistic, resamples=500)
        assert missed(found, TRUTHS[statistic](values)) <= 0.1, name
        assert (np.isnan(found.low) == (found.withheld != "")).all()
        if statistic == "mean":
            assert not (found.low == found.high).any()
        if n >= 20 and name[1] == "score":
            assert not np.isnan(found.low).any()


def test_a_fall_from_the_cliff_that_no_seed_showed_is_allowed_for():
    runs = train_many(QLearning, "CliffWalking-v1", 600, 6000, keep="summary", exploration_final_eps=0.01, n_jobs=1)
    returns = runs.final("return")
    assert 0.01 < np.mean(returns < -30) < 0.2
    for n in (20, 50, 100):
        found = runs.scale("return").estimate(np.random.default_rng(n).choice(returns, (n, 500)))
        assert missed(found, returns.mean()) <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 20])
def test_a_bounded_mean_always_has_an_interval_that_covers(populations, n):
    regrets = populations["FrozenLake-v1", "regret"]
    found = estimate(np.random.default_rng(n).choice(regrets, (n, 500)), bounds=(0, 1))
    assert (found.low < found.high).all()
    assert missed(found, regrets.mean()) <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 20])
def test_the_probability_of_improvement(populations, n):
    rng, ours, theirs = np.random.default_rng(n), *(populations[env, "regret"] for env in ("Taxi-v4", "FrozenLake-v1"))
    truth = stats.mannwhitneyu(ours, theirs).statistic / len(ours) / len(theirs)
    found = [probability_of_improvement(rng.choice(ours, n), rng.choice(theirs, n)) for _ in range(100)]
    assert np.mean([missed(each, truth) for each in found]) <= 0.1


def test_a_summary_of_regret_leads_with_the_median_and_the_share_near_the_optimum():
    settings = {"env_args": {"is_slippery": False}, "initial_q": 1, "keep": "summary", "n_jobs": 1}
    summary = train_many(QLearning, "FrozenLake-v1", 20, 10_000, final="regret", **settings).summary()
    regret = summary.loc["regret"]
    assert regret.index.tolist() == ["median", "share near optimum", "iqm", "mean"]
    assert regret.loc["share near optimum"].tolist() == pytest.approx([1, 0.025 ** (1 / 20), 1, ""])
    assert regret.loc["mean"].tolist() == pytest.approx([0, np.nan, np.nan, "too few seeds differ"], nan_ok=True)
    assert set(summary.loc["seconds"].withheld) == {"seeds share a clock"}


def test_the_laboratory_knows_that_a_chance_is_bounded():
    phases, measures = [Phase("naive", "TDMC-LeverPress-v0")], {"press": Choice("chamber", "press"), "r": "regret"}
    agents = {"naive": Subjects(QLearning, {"backend": "python"})}
    summary = run_protocol(phases, agents, 20, measures, n_jobs=1).summary().set_index("measure")
    # Every subject is at a half, and a share of them all could still be at either end.
    unseen = 1 - 0.025 ** (1 / 20)
    assert summary.loc["press", ["low", "high"]].tolist() == pytest.approx(
        [0.5 - unseen / 2, 0.5 + unseen / 2], abs=0.01
    )
    assert summary.statistic.to_dict() == {"press": "mean", "r": "median", "r near optimum": "share"}
