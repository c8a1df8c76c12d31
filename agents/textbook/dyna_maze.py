"""Example 8.1: the more steps Dyna-Q replays from its model, the fewer episodes it needs to cross a maze."""

import math

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from gym_tdmc import TabularMDP
from tdmc_agents import DynaQ, solve
from tdmc_agents.plots.curves import band_meaning, draw_band
from tdmc_agents.plots.map import draw_grid
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.experiment import Finding, Trainer

RUNS, EPISODES, ALPHA, GAMMA = 300, 50, 0.1, 0.95
SETTLES_BY = {0: 25, 5: 5, 50: 3}
"""For each number of planning steps, the episode at which the published curve looks flat."""


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    env = gym.make("TDMC-DynaMaze-v0")
    mdp = TabularMDP.from_env(env)
    best = solve(mdp, GAMMA)
    shortest = 1 + math.log(best.start_value, GAMMA)  # the only reward is the last step's

    figure, findings = Plot(figsize=(9.5, 3.9)), []
    left, right = figure.subplots(1, 2)
    for planning_steps, expected in SETTLES_BY.items():
        lengths = train(
            DynaQ, env, RUNS, total_episodes=EPISODES, planning_steps=planning_steps, learning_rate=ALPHA, gamma=GAMMA
        ).curves("length")
        # The first episode is a random walk whatever the planning, since no reward has been seen.
        draw_band(left, lengths.x[1:], lengths.values[:, 1:], f"{planning_steps} planning steps")
        short = lengths.values.mean(axis=0) < 2 * shortest
        settled = float(np.min(lengths.x[short].astype(float), initial=math.inf))
        what = f"First episode under {2 * shortest:.0f} steps on average: {planning_steps} planning steps"
        findings.append(Finding(what, settled, expected, form=".0f"))
    left.axhline(shortest, color="black", linestyle=":", linewidth=1, label="shortest route")
    left.set(xlabel="Episodes, from the second", ylabel="Steps per episode", yscale="log")
    left.set_yticks([10, 30, 100, 300, 1000], ["10", "30", "100", "300", "1,000"])
    left.set_title(band_meaning(len(lengths.values)), fontsize=9)
    left.legend()
    figure.colorbar(
        draw_grid(right, mdp, best.optimal_actions, best.values), ax=right, label="Optimal value", shrink=0.7
    )
    right.set_title("The maze, and its optimal actions", fontsize=9)
    return figure, [*findings, Finding("Steps of the shortest route", shortest, 14, "published", ".0f")]
