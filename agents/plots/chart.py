"""Values and actions against the state: its one coordinate, or else its number."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from gym_tdmc.text import plot_text
from tdmc_agents.plots.drawable import Drawable
from tdmc_agents.plots.slices import dimensions_of
from tdmc_agents.plots.style import Plot
from tdmc_agents.readout.coordinates import Coordinates

MOST_DOTS, GROUPS, MOST_NAMES = 2000, 200, 30


def _draw_grouped_values(ax: Axes, values: NDArray[np.float64], firsts: NDArray[np.int64]) -> None:
    known = np.isfinite(values)
    values = np.where(known, values, np.nan)
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.nan_to_num(values), firsts) / np.add.reduceat(known, firsts)
    edges = np.append(firsts, len(values)) - 0.5
    middles = (edges[1:] + edges[:-1]) / 2
    ax.vlines(middles, np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts), alpha=0.3, linewidth=2)
    ax.plot(middles, means, ".", markersize=3)
    ax.set_title(f"Dot: mean of about {len(values) // GROUPS:,} states. Bar: their range.", loc="left", fontsize=9)


def _draw_grouped_actions(ax: Axes, best: NDArray[np.bool_], firsts: NDArray[np.int64]) -> None:
    n_states, n_actions = best.shape
    counts = np.add.reduceat(best / np.maximum(best.sum(axis=1, keepdims=True), 1), firsts).T
    extent = (-0.5, n_states - 0.5, -0.5, n_actions - 0.5)
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    image = ax.imshow(
        shares, "Blues", vmin=0, vmax=1, aspect="auto", origin="lower", extent=extent, interpolation="none"
    )
    ax.figure.colorbar(image, ax=ax, label="Share of the choices")


def _mark_states(ax: Axes, coordinates: Coordinates) -> None:
    n_states, names = coordinates.observations.size, coordinates.state_names
    varying = [dimension for dimension in dimensions_of(coordinates) if dimension.size > 1]
    low = varying[0].low if len(varying) == 1 else 0
    ticks = np.unique(MaxNLocator(6, integer=True).tick_values(low, low + n_states)).astype(int)
    ticks = ticks[(low <= ticks) & (ticks < low + n_states)]
    ax.set_xticks(ticks - low, [f"{tick:,}" for tick in ticks])
    ax.set(xlabel="State number" if len(varying) > 1 else "State", xlim=(-0.5 - n_states / 100, n_states * 1.01 - 0.5))
    if names and n_states <= MOST_NAMES:
        ax.set_xticks(range(n_states), map(plot_text, names), rotation=45, ha="right")
    elif len(varying) == 1 and varying[0].edges is not None:
        varying[0].mark(ax.xaxis)
    elif len(varying) == 1 and any(coordinates.dimension_names):
        ax.set_xlabel(varying[0].name)


def plot_chart(drawable: Drawable) -> Figure:
    """A dot for each state, or for each of 200 groups of neighbours if there are many."""
    values, best = drawable.values, drawable.best
    n_states, n_actions = drawable.coordinates.observations.size, drawable.coordinates.actions.size
    n_panels = (values is not None) + (best is not None)
    figure = Plot(figsize=(7, 1.4 + 1.8 * n_panels))
    axes = figure.subplots(n_panels, sharex=True, squeeze=False)[:, 0]
    grouped, firsts = n_states > MOST_DOTS, np.arange(GROUPS) * n_states // GROUPS
    size = 8 if n_states <= 120 else 3
    if values is not None:
        if grouped:
            _draw_grouped_values(axes[0], values, firsts)
        else:
            axes[0].plot(values, ".", markersize=size)
        axes[0].set(ylabel=drawable.label, yscale="log" if drawable.log and np.isfinite(values).any() else "linear")
    if best is not None:
        if grouped:
            _draw_grouped_actions(axes[-1], best, firsts)
        else:
            (dots,) = axes[-1].plot(np.where(best.sum(axis=1) == 1, best.argmax(axis=1), np.nan), ".", markersize=size)
            tied = np.nonzero(best & drawable.some_tie[:, None])
            axes[-1].plot(*tied, "o", color=dots.get_color(), ms=0.7 * size + 1, fillstyle="none", markeredgewidth=0.6)
        some = "Tied actions share a state." if grouped else "Rings: a tie."
        notes = drawable.tie_notes(some, "States in which all actions tie are left out.")
        axes[-1].set_title(" ".join(notes), loc="left", fontsize=9)
        axes[-1].set(ylabel="Greedy action", ylim=(-0.5, n_actions - 0.5))
        axes[-1].set_yticks(*drawable.action_ticks(most=12 if n_actions <= 12 else 7))

    _mark_states(axes[-1], drawable.coordinates)
    if values is not None and (why := drawable.blank_note()):
        figure.supxlabel(f"Left out: {why}.", fontsize=9)
    return figure
