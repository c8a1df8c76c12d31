"""Example 6.7: the best of ten noisy losses looks like a gain to Q-learning, but not to Double Q-learning."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tdmc_agents import DoubleQLearning, QLearning
from tdmc_agents.measures.statistics import share
from tdmc_agents.plots.curves import band_meaning, draw_band
from tdmc_agents.plots.style import Plot
from tdmc_agents.textbook.experiment import EPSILON, Finding, Trainer

RUNS, EPISODES, ALPHA = 4000, 300, 0.1


def run(train: Trainer) -> tuple[Figure, list[Finding]]:
    figure = Plot(figsize=(6.8, 4.2))
    ax = figure.subplots()
    left = {}
    for name, algo in {"Q-learning": QLearning, "Double Q-learning": DoubleQLearning}.items():
        runs = train(
            algo, "TDMC-MaximizationBias-v0", RUNS, total_episodes=EPISODES, points=EPISODES, learning_rate=ALPHA
        )
        lengths = runs.curves("length")
        left[name] = lengths.values - 1  # going right takes one step, and going left two
        draw_band(ax, lengths.x, left[name], name, linewidth=1.2)
    ax.axhline(EPSILON / 2, color="black", linestyle=":", label="exploration alone")
    ax.set(xlabel="Episodes", ylabel="Runs that go left, which is the wrong way", ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(band_meaning(len(runs)), fontsize=9)
    ax.legend()

    single, double = left.values()
    # The runs that found the peak would overstate it, so the others measure it.
    peak = single[::2].mean(axis=0).argmax()
    return figure, [
        Finding("Q-learning goes left, at its peak", share(single[1::2, peak]), 0.94, form=".1%"),
        Finding(f"Q-learning, in episode {EPISODES}", share(single[:, -1]), 0.13, form=".1%"),
        Finding(f"Double Q-learning, in episode {EPISODES}", share(double[:, -1]), 0.07, form=".1%"),
    ]
