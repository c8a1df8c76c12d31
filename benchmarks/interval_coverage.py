"""The table of coverage in docs/many-seeds.md: how often a 95% interval misses the truth of a population of real seeds.

python benchmarks/interval_coverage.py [--jobs N]

None of these populations was used to fit the constants in tdmc_agents.measures.statistics.
"""

from collections.abc import Callable
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from scipy import stats

from gym_tdmc.text import aligned
from tdmc_agents import probability_of_improvement, train_many
from tdmc_agents.lab import outcome, two_step
from tdmc_agents.lab.outcome_task import RANDOM_MDP, Task
from tdmc_agents.measures import Scale
from tdmc_agents.measures.statistics import Estimate
from tdmc_agents.presets import required_preset

SEEDS = range(30_000, 31_000)
SIZES = (3, 10, 20, 50, 100, 300, 1000)
SAMPLES, PAIRS, ROUNDING = 400, 100, 1e-9
BUDGETS = {
    "FrozenLake-v1": (5000, 60_000),
    "Taxi-v4": (70_000, 150_000),
    "CliffWalking-v1": (10_000, 30_000),
    "CartPole-v1": (5000, 40_000),
}
TRUTHS: dict[str, Callable[[Any], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "iqm": lambda values: stats.trim_mean(values, 0.25),
}
Populations = dict[str, tuple[NDArray[np.float64], Scale]]


def learners(jobs: int) -> Populations:
    found = {}
    for env, budgets in BUDGETS.items():
        has_model = env != "CartPole-v1"
        arguments = {} if has_model else required_preset("q-learning", env).env_args
        arguments = arguments | ({"max_episode_steps": 200} if env == "CliffWalking-v1" else {})
        final = ["score", "regret"] if has_model else ["score"]
        for steps in budgets:
            runs = train_many(
                "double-q-learning", env, SEEDS, steps, n_jobs=jobs, keep="summary", final=final, env_args=arguments
            )
            found |= {f"{env}, {steps:,}: {name}": (runs.final(name), runs.scale(name)) for name in (*final, "return")}
    return found


def laboratory(jobs: int) -> Populations:
    task, found = Task.of(RANDOM_MDP, {}, 0.9), {}
    results = outcome.run_task(
        task, outcome.agents_for(task, ["prioritized-sweeping", "double-q-learning"]), SEEDS, n_jobs=jobs
    )
    for agent in results.agents:
        for key in ((agent, phase, name) for phase in ("train", "probe", "retrain") for name in ("regret", "reach")):
            found[", ".join(key)] = results.get(*key), results.scale(*key)
    results = two_step.run(two_step.LINEUP.choose(["hybrid"]), len(SEEDS), n_jobs=jobs).results
    for name in ("reward effect", "reward x transition"):
        found[name] = results.get("hybrid", "task", name), Scale()
    return found


def shares(found: Estimate, truth: float) -> tuple[float, float]:
    """The share of the samples that got an interval, and the share that got one which misses."""
    return np.mean(~np.isnan(found.low)), np.mean((truth < found.low - ROUNDING) | (truth > found.high + ROUNDING))


def of_statistic(statistic: str, populations: Populations, n: int) -> list[tuple[float, float]]:
    rng = np.random.default_rng(n)
    return [
        shares(scale.estimate(rng.choice(values, (n, SAMPLES)), statistic), TRUTHS[statistic](values))
        for values, scale in populations.values()
    ]


def of_improvement(populations: Populations, n: int) -> list[tuple[float, float]]:
    """The later budget's scores against the earlier one's, and against themselves."""
    rng, scores = np.random.default_rng(n), [each[0] for name, each in populations.items() if name.endswith("score")]
    found = []
    for early, late in zip(scores[::2], scores[1::2], strict=True):
        for other in (early, late):
            samples = [probability_of_improvement(rng.choice(late, n), rng.choice(other, n)) for _ in range(PAIRS)]
            truth = stats.mannwhitneyu(late, other).statistic / len(late) / len(other)
            found.append(shares(Estimate(*np.transpose(samples)), truth))
    return found


@click.command(help=__doc__)
@click.option("--jobs", default=-1)
def main(jobs: int) -> None:
    populations = {
        name: each for name, each in (learners(jobs) | laboratory(jobs)).items() if np.isfinite(each[0]).all()
    }
    rows = [["seeds", *map(str, SIZES)]]
    for name in (*TRUTHS, "improvement"):
        found = [
            of_statistic(name, populations, n) if name in TRUTHS else of_improvement(populations, n) for n in SIZES
        ]
        given, missed = np.transpose(found, (2, 0, 1))
        rows.append([f"{name}: given", *(f"{each:.0%}" for each in given.mean(axis=1))])
        rows.append([f"{name}: missed, on average", *(f"{each:.1%}" for each in missed.mean(axis=1))])
        rows.append([f"{name}: missed, at worst", *(f"{each:.0%}" for each in missed.max(axis=1))])
        for size, index in np.argwhere(missed > np.maximum(0.1 * given, 0.02)) if name in TRUTHS else ():
            where = f"{list(populations)[index]}, {name} of {SIZES[size]}"
            print(f"{where}: {given[size, index]:.0%} given, {missed[size, index]:.1%} missed")
    print(f"{len(populations)} populations of {len(SEEDS):,} seeds", aligned(rows), sep="\n")


if __name__ == "__main__":
    main()
