"""The figures of docs/presets.md, on seeds from 1000 up, which no tuning saw.

python benchmarks/presets.py defaults|tables|control|budgets|classic|dqn|dqn-tables [--jobs N]
"""

from typing import Any

import click
import gymnasium as gym
import numpy as np

from tdmc_agents import Run, Runs, Score, train_many
from tdmc_agents.presets import required_preset

FIRST_SEED = 1000
TABLES = (
    "TDMC-RandomMDP-v0",
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "Taxi-v4",
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
)
POLE_AGENTS = ("q-learning", "q-lambda", "prioritized-sweeping")


def train(run: Run, n_seeds: int = 100, **arguments: Any) -> Runs:
    seeds, jobs = range(FIRST_SEED, FIRST_SEED + n_seeds), click.get_current_context().params["jobs"]
    arguments |= {"env_args": run.env_args, **run.budget, **run.settings}
    runs = train_many(run.algo, str(run.env), seeds, n_jobs=jobs, **arguments)
    print(f"{runs.name} on {run.env}, {runs.final('timesteps').mean():,.0f} steps, {n_seeds} seeds: ", end="")
    return runs


def quartiles(values: Any) -> str:
    return "median {1:.4g}, quartiles {0:.4g} and {2:.4g}".format(*np.percentile(values, [25, 50, 75]))


def near_optimum(run: Run, n_seeds: int = 100) -> None:
    runs = train(run, n_seeds, keep="summary", final=["value", "regret"])
    regret, optimum = runs.final("regret"), (runs.final("value") + runs.final("regret"))[0]
    print(f"{(regret <= 0.05 * abs(optimum)).sum()} within 5% of {optimum:.4g}; mean regret {regret.mean():.2g}")


def scored(algo: str, env: str, steps: int | None = None) -> None:
    preset, goal = required_preset(algo, env).updated(total_timesteps=steps), gym.spec(env).reward_threshold
    scores = train(preset, keep="summary", final="score").final("score")
    print(f"{(scores >= goal).sum()} reach {goal:g}; {quartiles(scores)}; lowest {scores.min():.4g}")


def blackjack(algo: str, n_seeds: int, hands: int) -> None:
    runs = train(required_preset(algo, "Blackjack-v1"), n_seeds, final={"hand": Score(hands)})
    print(f"mean return {runs.final('hand').mean():.4f}, in {hands:,} hands a seed")


def defaults() -> None:
    for env in TABLES:
        near_optimum(Run("q-learning", env=env, total_timesteps=2_000_000))


def tables() -> None:
    for env in TABLES:
        near_optimum(required_preset("q-learning", env))
    blackjack("q-learning", 100, 100_000)


def control() -> None:
    for algo in POLE_AGENTS:
        scored(algo, "CartPole-v1")
    scored("q-learning", "MountainCar-v0")
    scored("q-learning", "Acrobot-v1")


def budgets() -> None:
    for algo in POLE_AGENTS:
        for steps in (5_000, 10_000, 15_000, 25_000, 50_000):
            scored(algo, "CartPole-v1", steps)


def classic() -> None:
    for algo in ("q-learning", "sarsa", "monte-carlo"):
        runs = train(required_preset(algo, "TDMC-RandomMDP-v0", "classic"), 1000)
        print(f"{(runs.final('regret') < 1e-6).mean():.1%} optimal from the start")
    preset = required_preset("q-learning", "TDMC-CartPole-v0", "classic")
    runs = train(preset, keep="summary", points=[49_900, 50_000])
    print(f"the last 100 episodes: {quartiles(runs.final('return'))}")


def dqn() -> None:
    preset = required_preset("dqn", "CartPole-v1")
    curves = train(preset, 3, points=[15_000, 25_000, 50_000], track="score").curves("score")
    print("; ".join(f"{curves.values[:, k].round(1)} at {curves.x[k]:,}" for k in (1, 2, 3)))


def dqn_tables() -> None:
    for env in TABLES:
        near_optimum(required_preset("dqn", env), 1)
    blackjack("dqn", 1, 20_000)


PARTS = {
    part.__name__.replace("_", "-"): part for part in (defaults, tables, control, budgets, classic, dqn, dqn_tables)
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--jobs", default=-1)
def main(parts: tuple[str, ...], jobs: int) -> None:
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
