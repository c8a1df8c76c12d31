"""How much each setting of a sweep matters."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gym_tdmc.text import plot_text
from tdmc_agents.plots.style import COLOURS, Plot, styled
from tdmc_agents.results.sweep import Sweep
from tdmc_agents.storage.parsing import label

COLUMNS, MOST_TICKS = 3, 12


def _draw_setting(ax: Axes, sweep: Sweep, name: str) -> None:
    names = [label(value) for value in sweep.axes[name]]
    place = {text: position for position, text in enumerate(names)}
    places = np.array([place[label(sweep.points[index][name])] for index in sweep.ranking])
    value, low, high = (column[sweep.ranking] for column in sweep.estimates)
    spread = np.random.default_rng(0).uniform(-0.15, 0.15, len(places))
    ax.plot(places + spread, value, ".", color=COLOURS[-1], alpha=0.4, label="each point")
    # The points are in order of merit, so the first with each value is the best.
    x, best = np.unique(places, return_index=True)
    ax.vlines(x, low[best], high[best], color=COLOURS[0])
    numeric = all(isinstance(each, int | float) for each in sweep.axes[name])
    style = "o-" if numeric else "o"
    ax.plot(x, value[best], style, color=COLOURS[0], label="best with this value, and any 95% interval over seeds")
    ax.plot(places[0], value[0], "*", color=COLOURS[1], markersize=14, label="winner")
    ticks = range(0, len(names), -(-len(names) // MOST_TICKS))
    texts = [f"{sweep.axes[name][i]:.4g}" if type(sweep.axes[name][i]) is float else names[i] for i in ticks]
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, texts)) > 30 else {}
    ax.set_xticks(ticks, [plot_text(textwrap.fill(text, 28, max_lines=3)) for text in texts], **slanted)
    ax.set(xlabel=plot_text(name), xlim=(-0.5, len(names) - 0.5))


@styled
def plot_sensitivity(sweep: Sweep, title: str = "") -> Figure:
    """One panel for each setting that was varied: the best result with each of its values, among all the results."""
    names = list(sweep.axes)
    if not names:
        raise ValueError("This sweep varied nothing, so it has no sensitivity to show")
    columns, rows = min(len(names), COLUMNS), -(-len(names) // COLUMNS)
    figure = Plot(figsize=(max(3.8 * columns, 7), 3.4 * rows + 0.8))
    axes = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for ax, name in zip(axes.flat, names, strict=False):
        _draw_setting(ax, sweep, name)
    for ax in axes.flat[len(names) :]:
        ax.remove()
    for ax in axes[:, 0]:
        ax.set_ylabel(plot_text(textwrap.fill(str(sweep.criterion).capitalize(), 38)))
    figure.align_xlabels()
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(
        plot_text(f"{title}{': ' * bool(title)}{len(sweep.points):,} points, {len(sweep.seeds):,} seeds each")
    )
    return figure
