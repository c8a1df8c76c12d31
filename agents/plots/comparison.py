"""Several agents side by side: by experience, by wall time, and seed by seed."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gym_tdmc.text import plot_text
from tdmc_agents.many.comparison import Comparison
from tdmc_agents.many.statistics import STATISTICS, estimate
from tdmc_agents.plots.curves import MEASURE_LABELS, band_meaning, draw_band
from tdmc_agents.plots.style import Plot, styled


@styled
def plot_comparison(comparison: Comparison, title: str = "", statistic: str = "mean") -> Figure:
    """Each agent's learning curve against steps and against wall time, and the final score of each seed."""
    figure = Plot(figsize=(12.5, max(4.6, 0.3 * len(comparison.runs) + 2)))
    by_steps, by_time, by_seed = figure.subplots(1, 3, width_ratios=(5, 5, 4))
    by_time.sharey(by_steps)
    lines = []
    for row, runs in enumerate(comparison.runs.values()):
        # A log scale has no place for the measures at step 0.
        steps = runs.mean_steps()
        values, times = (runs.curves(name).values[:, -len(steps) :] for name in (comparison.curve, "seconds"))
        line = draw_band(by_steps, steps, values, statistic=statistic)
        draw_band(by_time, np.median(times, axis=0), values, statistic=statistic)
        lines.append(line)
        scores, spread = runs.final("score"), np.random.default_rng(0).uniform(-0.25, 0.25, len(runs))
        by_seed.plot(scores, row + spread, ".", color=line.get_color(), alpha=np.clip(30 / len(runs), 0.05, 0.7))
        middle, low, high = estimate(scores, statistic)
        by_seed.plot([low, high], [row, row], "-", [middle], [row], "|", color="black", markersize=14)

    names = [plot_text(name) for name in comparison.runs]
    by_steps.set(xlabel="Steps", ylabel=MEASURE_LABELS[comparison.curve], xscale="log")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_steps.set_title(band_meaning(*map(len, comparison.runs.values()), statistic=statistic), loc="left", fontsize=9)
    by_time.set(xlabel="Seconds of learning for one seed, without compiling", xscale="log")
    by_seed.set(xlabel="Final score of the greedy policy", ylim=(len(names) - 0.5, -0.5))
    by_seed.locator_params(axis="x", nbins=5)
    by_seed.set_yticks(range(len(names)), names)
    by_seed.set_title(f"Dots: seeds. Black: {STATISTICS[statistic]}, 95% interval.", loc="left", fontsize=9)
    figure.legend(lines, names, loc="outside lower center", ncols=min(len(names), 6))
    figure.suptitle(plot_text(title))
    return figure
