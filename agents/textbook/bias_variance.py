"""TD leans on its own guesses, so it is biased; Monte Carlo waits for whole returns, so it is noisy.

Both estimate the middle state of example 6.2's random walk, starting from 0 where the truth is 1/2.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from tdmc_agents import MonteCarloPrediction, TDPrediction, estimate
from tdmc_agents.plots.curves import band_meaning, draw_band
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.errors import walk_values
from tdmc_agents.textbook.experiment import Finding, Trainer

RUNS, EPISODES, EARLY, ALPHA, MIDDLE = 2000, 150, 25, 0.1, 3
METHODS: dict[str, tuple[Any, dict[str, Any]]] = {
    "TD(0)": (TDPrediction, {"learning_rate": ALPHA}),
    "4-step TD": (TDPrediction, {"learning_rate": ALPHA, "n_steps": 4}),
    "Monte Carlo": (MonteCarloPrediction, {"learning_rate": ALPHA, "first_visit": True}),
    "Monte Carlo, averaging": (MonteCarloPrediction, {"first_visit": True}),
}


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    walk = gym.make("TDMC-RandomWalk-v0")
    exact = walk_values(walk)[MIDDLE]
    track = {"error": lambda cohort: cohort.values[:, MIDDLE] - exact}
    # Every episode starts in the middle, so first-visit Monte Carlo sees one fair coin an episode.
    coin = exact * (1 - exact)
    theory = {
        "Monte Carlo": (
            -exact * (1 - ALPHA) ** EARLY,
            coin * ALPHA / (2 - ALPHA) * (1 - (1 - ALPHA) ** (2 * EPISODES)),
        ),
        "Monte Carlo, averaging": (0.0, coin / EPISODES),
    }

    figure, biases, variances = Plot(figsize=(10, 3.9)), [], []
    axes = figure.subplots(1, 3)
    shown = np.union1d(np.arange(10), np.arange(2, EPISODES, 3))  # the curves bend only at first
    for name, (algo, settings) in METHODS.items():
        runs = train(algo, walk, RUNS, total_episodes=EPISODES, points=EPISODES, track=track, **settings)
        episodes, errors = runs.curves("error").x[1:], runs.curves("error").values[:, 1:]
        spread = (errors - errors.mean(axis=0)) ** 2 * len(runs) / (len(runs) - 1)
        for ax, values in zip(axes, (errors, spread, errors**2), strict=True):
            draw_band(ax, episodes[shown], values[:, shown], name)
        bias, variance = theory.get(name, (None, None))
        biases += [Finding(f"Bias at episode {EARLY}: {name}", estimate(errors[:, EARLY - 1]), bias, "theory")]
        variances += [
            Finding(f"Variance at episode {EPISODES}: {name}", estimate(spread[:, -1]), variance, "theory", ".4f")
        ]
    axes[0].axhline(0, color="black", linewidth=0.6)
    axes[0].set(xlabel="Episodes", ylabel="Bias: mean estimate less the exact value")
    axes[1].set(xlabel="Episodes", ylabel="Variance between runs", yscale="log", ylim=(1e-4, 0.3))
    axes[2].set(xlabel="Episodes", ylabel="Mean squared error", yscale="log", ylim=(1e-4, 0.3))
    axes[0].legend(fontsize=9)
    figure.supxlabel(
        f"Alpha is {ALPHA}, or 1/n when averaging. Monte Carlo is first-visit. {band_meaning(len(runs))}", fontsize=9
    )
    return figure, biases + variances
