"""Several agents side by side: by experience, by wall time, and seed by seed."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gym_tdmc.text import plot_text
from tdmc_agents.measures.statistics import STATISTICS
from tdmc_agents.plots.curves import band_meaning, draw_estimate, measure_label, missing_bands
from tdmc_agents.plots.style import Plot, styled
from tdmc_agents.results.comparison import Comparison


@styled
def plot_comparison(comparison: Comparison, title: str = "", statistic: str | None = None) -> Figure:
    """Each agent's learning curve against steps and against wall time, and the final score of each seed.

    The `statistic` is by default the median for a regret, and otherwise the mean.
    """
    figure = Plot(figsize=(12.5, max(4.6, 0.3 * len(comparison.runs) + 2)))
    by_steps, by_time, by_seed = figure.subplots(1, 3, width_ratios=(5, 5, 4))
    by_time.sharey(by_steps)
    first, judged = next(iter(comparison.runs.values())), comparison.judged_by
    followed, final = (statistic or first.scale(name).statistic for name in (comparison.curve, judged))
    lines, bands, hidden = [], [], 0
    for row, runs in enumerate(comparison.runs.values()):
        curves, seconds = runs.pooled_curves(comparison.curve), runs.curves("seconds")
        shown = curves.x > 0  # a log scale has no place for the measures at step 0
        points, band = curves.x[shown], curves.estimate(followed).at(shown)
        line = draw_estimate(by_steps, runs.mean_steps(points), band)
        draw_estimate(by_time, np.median(seconds.values[:, np.searchsorted(seconds.x, points)], axis=0), band)
        lines.append(line)
        bands.append(band)
        ends, spread = runs.final(judged), np.random.default_rng(0).uniform(-0.25, 0.25, len(runs))
        hidden += int((~np.isfinite(ends)).sum())
        by_seed.plot(ends, row + spread, ".", color=line.get_color(), alpha=np.clip(30 / len(runs), 0.05, 0.7))
        middle, low, high = runs.scale(judged).estimate(ends, final)
        by_seed.plot([low, high], [row, row], "-", [middle], [row], "|", color="black", markersize=14)

    names = [plot_text(name) for name in comparison.runs]
    if not any(np.isfinite(line.get_ydata()).any() for line in lines):
        for ax in (by_steps, by_time):
            ax.set_xlim(1, 10)  # a log scale cannot be drawn from no data
            empty = f"Some seeds have no finite {plot_text(comparison.curve)}"
            ax.text(0.5, 0.5, empty, ha="center", transform=ax.transAxes)
    by_steps.set(xlabel="Steps", ylabel=measure_label(comparison.curve), xscale="log")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    notes = [band_meaning(*map(len, comparison.runs.values()), statistic=followed), *missing_bands(*bands)]
    by_steps.set_title("\n".join(notes), loc="left", fontsize=9)
    by_time.set(xlabel="Seconds of learning for one seed, without compiling", xscale="log")
    by_seed.set(xlabel=f"Final {judged} of the greedy policy", ylim=(len(names) - 0.5, -0.5))
    by_seed.locator_params(axis="x", nbins=5)
    by_seed.set_yticks(range(len(names)), names)
    missing = f"\n{hidden:,} seeds have no finite {judged}." if hidden else ""
    by_seed.set_title(f"Dots: seeds. Black: {STATISTICS[final]}, any 95% interval.{missing}", loc="left", fontsize=9)
    figure.legend(lines, names, loc="outside lower center", ncols=min(len(names), 6))
    figure.suptitle(plot_text(title))
    return figure
