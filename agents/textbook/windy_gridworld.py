"""Example 6.5: SARSA learns to cross a map whose middle columns blow it upward."""

import gymnasium as gym
from matplotlib.figure import Figure

from gym_tdmc import TabularMDP
from gym_tdmc.envs.gridworld import MAPS
from tdmc_agents import SARSA, estimate, solve
from tdmc_agents.plots.curves import band_meaning, draw_estimate
from tdmc_agents.plots.map import draw_grid
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.experiment import Finding, Trainer
from tdmc_agents.textbook.routes import draw_route, route

RUNS, STEPS, ALPHA = 1000, 8000, 0.5


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    env = gym.make("TDMC-WindyGridworld-v0")
    runs = train(SARSA, env, RUNS, total_timesteps=STEPS, learning_rate=ALPHA)
    finished, mdp = runs.curves("episodes"), TabularMDP.from_env(env)
    best = solve(mdp, gamma=1)

    figure = Plot(figsize=(9.5, 3.9))
    left, right = figure.subplots(1, 2)
    draw_estimate(left, finished.x, finished.estimate())
    left.set(xlabel="Steps", ylabel="Episodes finished")
    left.set_title(band_meaning(len(runs)), fontsize=9)
    draw_grid(right, mdp)
    draw_route(right, mdp, route(mdp, best.policy))
    right.set_xticks(range(10), MAPS["windy"]["wind"])
    right.set_xlabel("Upward wind")
    right.set_title("The shortest route", fontsize=9)
    return figure, [
        Finding(f"Episodes finished by step {STEPS:,}", estimate(runs.final("episodes")), 165, form=".1f"),
        Finding("Their standard deviation between runs", runs.final("episodes").std(ddof=1), form=".1f"),
        Finding("Steps of the shortest route", -best.start_value, form=".0f"),
    ]
