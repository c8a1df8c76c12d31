"""Example 6.2: TD(0) and constant-alpha Monte Carlo estimate the chance of leaving five states on the right."""

import gymnasium as gym
from matplotlib.figure import Figure

from tdmc_agents import MonteCarloPrediction, TDPrediction, estimate
from tdmc_agents.plots.curves import band_meaning, draw_estimate
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.errors import rms_error, walk_values
from tdmc_agents.textbook.experiment import Finding, Trainer

RUNS, EPISODES, INITIAL_VALUE = 1000, 100, 0.5
METHODS = {
    "TD": (TDPrediction, (0.05, 0.1, 0.15), "-"),
    "Monte Carlo": (MonteCarloPrediction, (0.01, 0.02, 0.03, 0.04), "--"),
}


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    walk = gym.make("TDMC-RandomWalk-v0")
    track = {"error": rms_error(walk), "values": lambda cohort: cohort.values[:, 1:-1]}
    figure = Plot(figsize=(9.5, 4.1))
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    results = {}
    for name, (algo, alphas, dashes) in METHODS.items():
        for alpha in alphas:
            results[name, alpha] = runs = train(
                algo, walk, RUNS, total_episodes=EPISODES, track=track, learning_rate=alpha, initial_q=INITIAL_VALUE
            )
            errors = runs.curves("error")
            draw_estimate(right, errors.x, errors.estimate(), f"{name}, alpha {alpha}", linestyle=dashes)
    right.set(xlabel="Episodes", ylabel="RMS error over the states", ylim=(0, 0.25))
    right.set_title(band_meaning(len(runs)), fontsize=9)
    right.legend(loc="upper right", fontsize=9, labelspacing=0.2)

    for episodes in (0, 1, 10, 100):
        left.plot(list("ABCDE"), results["TD", 0.1].curves("values").values[0, episodes], "o-", label=str(episodes))
    left.plot(list("ABCDE"), walk_values(walk)[1:-1], ":", color="black", label="exact")
    left.set(xlabel="State", ylabel="Estimated value")
    left.set_title("One run of TD, alpha 0.1", fontsize=9)
    left.legend(title="Episodes", fontsize=9)

    sampled = sorted((estimate(results["Monte Carlo", a].final("error")), a) for a in METHODS["Monte Carlo"][1])
    return figure, [
        Finding("Final RMS error of TD, alpha 0.1", estimate(results["TD", 0.1].final("error")), 0.05),
        Finding(f"Monte Carlo at its best, alpha {sampled[0][1]}", sampled[0][0], 0.085),
        Finding(f"Monte Carlo at its worst, alpha {sampled[-1][1]}", sampled[-1][0], 0.11),
    ]
