"""Text and pictures of a table environment and its current state."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.maps import WALL
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.text import plot_text

MAX_GRAPH_STATES = 24
MAX_LABELLED_SIDE = 25
SIZE_INCHES, DPI = 4.8, 100

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
ACTION_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9")
MARKER_RGB = (213, 94, 0)
FLOOR, START, END, BLOCKED = "#F4F4F4", "#CFE8F7", "#A8DCC9", "#4D4D4D"


def describe(mdp: TabularMDP, state: int, last_action: int | None) -> str:
    """The state in words, and under it the map with `@` on the current cell, if there is a map."""
    lines = [f"state {mdp.state_label(state)}"]
    if last_action is not None:
        lines[0] += f", after action {mdp.action_label(last_action)}"
    if mdp.grid is not None:
        cells = list(mdp.grid.cells)
        row, column = divmod(state, mdp.grid.columns)
        cells[row] = f"{cells[row][:column]}@{cells[row][column + 1 :]}"
        lines += cells
    return "\n".join(lines) + "\n"


class Picture:
    """A model drawn once, as a map, a graph or rows of cells. A frame only adds a ring around the current state."""

    def __init__(self, mdp: TabularMDP) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self.mdp = mdp
        figure = Figure(figsize=(SIZE_INCHES, SIZE_INCHES), dpi=DPI, facecolor="white")
        canvas = FigureCanvasAgg(figure)
        axes = figure.add_axes((0.02, 0.02, 0.96, 0.96), aspect="equal")
        axes.set_axis_off()
        draw = draw_graph if mdp.grid is None and mdp.n_states <= MAX_GRAPH_STATES else _draw_cells
        centres, radius = draw(axes, mdp)
        canvas.draw()
        self._background = np.asarray(canvas.buffer_rgba())[:, :, :3].copy()
        self._centres = axes.transData.transform(centres)
        self._radius = max(5.0, abs(axes.transData.transform(centres[0] + radius)[0] - self._centres[0, 0]))

    def frame(self, state: int) -> NDArray[np.uint8]:
        image = self._background.copy()
        height, width, _ = image.shape
        x, y = self._centres[state]
        # Matplotlib counts pixels from the bottom, and an image from the top.
        distances = np.hypot(np.arange(width) + 0.5 - x, height - 0.5 - np.arange(height)[:, None] - y)
        image[np.abs(distances - self._radius) < 2.5] = MARKER_RGB
        return image


def state_colours(mdp: TabularMDP) -> NDArray[np.float64]:
    """An RGBA row for each state, which tells starts, ends and walls from the rest."""
    from matplotlib.colors import to_rgba_array

    kinds = np.where(mdp.terminal, 2, mdp.start > 0)
    if mdp.grid is not None:
        kinds[np.array(list("".join(mdp.grid.cells))) == WALL] = 3
    return to_rgba_array([FLOOR, START, END, BLOCKED])[kinds]


def _draw_cells(axes: Any, mdp: TabularMDP) -> tuple[NDArray[Any], float]:
    columns = mdp.grid.columns if mdp.grid else math.ceil(math.sqrt(mdp.n_states))
    rows = math.ceil(mdp.n_states / columns)
    colours = np.ones((rows * columns, 4))
    colours[: mdp.n_states] = state_colours(mdp)
    axes.imshow(colours.reshape(rows, columns, 4), interpolation="nearest")
    centres = np.column_stack(np.divmod(np.arange(mdp.n_states), columns)[::-1])
    if (side := max(rows, columns)) <= MAX_LABELLED_SIDE:
        axes.hlines(np.arange(rows + 1) - 0.5, -0.5, columns - 0.5, colors="#BBBBBB", linewidth=0.8, clip_on=False)
        axes.vlines(np.arange(columns + 1) - 0.5, -0.5, rows - 0.5, colors="#BBBBBB", linewidth=0.8, clip_on=False)
        labels = "".join(mdp.grid.cells) if mdp.grid else [mdp.state_label(state) for state in range(mdp.n_states)]
        for (x, y), label in zip(centres, labels, strict=True):
            if label not in (".", WALL):
                axes.text(x, y, plot_text(label), ha="center", va="center", fontsize=min(16, 110 / side))
    return centres, 0.38


def ink_on(colour: Any) -> str:
    """Black or white, whichever is easier to read on an RGB or RGBA colour."""
    return "black" if np.dot(colour[:3], (0.299, 0.587, 0.114)) > 0.5 else "white"


def draw_graph(
    axes: Any,
    mdp: TabularMDP,
    chosen: NDArray[np.bool_] | None = None,
    colours: NDArray[np.float64] | None = None,
    legend: bool = True,
    fontsize: float = 10,
) -> tuple[NDArray[Any], float]:
    """States clockwise on a circle, with an arrow per successor: its colour is the action, its width the probability.

    `chosen` has a flag for each state and action. Only those actions are drawn, dashed where a state has several.
    Returns the centres of the states, and their radius.
    """
    from matplotlib.lines import Line2D
    from matplotlib.patches import Circle, FancyArrowPatch, Patch

    angles = 2 * np.pi * np.arange(mdp.n_states) / mdp.n_states
    centres = np.column_stack([np.sin(angles), np.cos(angles)])
    radius = min(0.17, 2.2 / mdp.n_states)
    by_action = mdp.n_actions <= len(ACTION_COLOURS)
    legend &= by_action
    axes.set(xlim=(-1.33, 1.33), ylim=(-1.6 if legend else -1.33, 1.33))
    for state, colour in enumerate(state_colours(mdp) if colours is None else colours):
        centre, label = centres[state], plot_text(mdp.state_label(state))
        outline = {"edgecolor": BLOCKED, "linewidth": 2 if mdp.start[state] else 0.8}
        axes.add_artist(Circle(centre, radius, facecolor=colour, zorder=2, **outline)).set_in_layout(False)
        if mdp.terminal[state]:
            axes.add_artist(Circle(centre, 1.2 * radius, fill=False, **outline))
        # A long name spills out of its circle, so it brings the circle's colour along.
        backing = {"boxstyle": "round,pad=0.15", "facecolor": colour, "linewidth": 0} if len(label) > 3 else None
        axes.text(*centre, label, ha="center", va="center", fontsize=fontsize, color=ink_on(colour), bbox=backing)

    states, actions = np.divmod(mdp.outcome_pairs(), mdp.n_actions)
    chances = np.zeros((mdp.n_states, mdp.n_actions, mdp.n_states))
    np.add.at(chances, (states, actions, mdp.next_states), mdp.probabilities)
    if chosen is not None:
        chances[~chosen] = 0
    if not by_action:
        chances = chances.max(axis=1, keepdims=True)
    for state, action, successor in np.argwhere(chances):
        arrow: Patch
        chance = chances[state, action, successor]
        if successor == state:
            arrow = Circle(centres[state] * (1 + radius), radius * (0.5 + 0.08 * action), fill=False)
        else:
            # The ends are put on the rims here, because matplotlib's own clipping takes milliseconds an arrow.
            ends, bend = centres[[state, successor]], 0.1 + 0.1 * action
            toward_bend = ends.mean(axis=0) + bend * (ends[1] - ends[0])[::-1] * (1, -1) - ends
            tail, head = ends + radius * toward_bend / np.linalg.norm(toward_bend, axis=1, keepdims=True)
            size, curve = fontsize * (0.7 + 0.3 * chance), f"arc3,rad={bend * (1 - 2 * radius / math.dist(*ends))}"
            arrow = FancyArrowPatch(
                tail, head, shrinkA=0, shrinkB=0, arrowstyle="-|>", mutation_scale=size, connectionstyle=curve
            )
        arrow.set(color=ACTION_COLOURS[action], linewidth=0.4 + 1.6 * chance, alpha=min(0.4 + chance, 1))
        if chosen is not None and chosen[state].sum() > 1:
            arrow.set_linestyle((0, (3, 2)))
        axes.add_artist(arrow).set_in_layout(False)
    if legend:
        keys = [Line2D([], [], color=colour) for colour in ACTION_COLOURS[: mdp.n_actions]]
        labels = [f"action {plot_text(mdp.action_label(action))}" for action in range(mdp.n_actions)]
        axes.legend(keys, labels, loc="lower center", ncols=3, frameon=False, fontsize=0.9 * fontsize, borderpad=0)
    return centres, radius
