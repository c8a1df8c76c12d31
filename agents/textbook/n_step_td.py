"""Example 7.1: on a long random walk, a few steps of real rewards beat both one step and the whole return."""

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from tdmc_agents import TDPrediction, estimate
from tdmc_agents.plots.curves import band_meaning, draw_band
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.errors import rms_error
from tdmc_agents.textbook.experiment import Finding, Trainer

RUNS, EPISODES = 300, 10
N_STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
# The best rate for a large n is small, so the small ones lie closer together.
ALPHAS = np.array([0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    walk = gym.make("TDMC-RandomWalk-v0", n_states=19, left_reward=-1)
    track = {"error": rms_error(walk)}

    def mean_error(n: int, alpha: float) -> NDArray[np.float64]:
        runs = train(TDPrediction, walk, RUNS, total_episodes=EPISODES, track=track, n_steps=n, learning_rate=alpha)
        return runs.curves("error").values[:, 1:].mean(axis=1)

    errors = {n: np.column_stack([mean_error(n, alpha) for alpha in ALPHAS]) for n in N_STEPS}
    figure = Plot(figsize=(7.2, 4.5))
    ax = figure.subplots()
    for n, values in errors.items():
        draw_band(ax, ALPHAS, values, f"n = {n}")
    ax.set(xlabel="Alpha", ylabel=f"RMS error, mean of the first {EPISODES} episodes", ylim=(0.25, 0.56))
    ax.set_title(band_meaning(len(values)), fontsize=9)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    def at_best_alpha(n: int, expected: float) -> Finding:
        best = errors[n].mean(axis=0).argmin()
        return Finding(f"Least error for n = {n}, at alpha {ALPHAS[best]:g}", estimate(errors[n][:, best]), expected)

    best_n = min(errors, key=lambda n: errors[n].mean(axis=0).min())
    return figure, [Finding("The best n", best_n, 4, form=".0f"), at_best_alpha(4, 0.27), at_best_alpha(1, 0.35)]
