"""Text and pictures of a table environment's current state."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.grid import WALL
from gym_tdmc.mdp import TabularMDP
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
        draw = _draw_graph if mdp.grid is None and mdp.n_states <= MAX_GRAPH_STATES else _draw_cells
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


def _state_colours(mdp: TabularMDP) -> NDArray[np.float64]:
    from matplotlib.colors import to_rgba_array

    kinds = np.where(mdp.terminal, 2, mdp.start > 0)
    if mdp.grid is not None:
        kinds[np.array(list("".join(mdp.grid.cells))) == WALL] = 3
    return to_rgba_array([FLOOR, START, END, BLOCKED])[kinds]


def _draw_cells(axes: Any, mdp: TabularMDP) -> tuple[NDArray[Any], float]:
    columns = mdp.grid.columns if mdp.grid else math.ceil(math.sqrt(mdp.n_states))
    rows = math.ceil(mdp.n_states / columns)
    colours = np.ones((rows * columns, 4))
    colours[: mdp.n_states] = _state_colours(mdp)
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


def _draw_graph(axes: Any, mdp: TabularMDP) -> tuple[NDArray[Any], float]:
    """States on a circle, with an arrow per successor: its colour is the action and its width the probability."""
    from matplotlib.patches import Circle, FancyArrowPatch, Patch

    angles = 2 * np.pi * np.arange(mdp.n_states) / mdp.n_states
    centres = np.column_stack([np.sin(angles), np.cos(angles)])
    radius = min(0.15, 2.2 / mdp.n_states)
    axes.set(xlim=(-1.4, 1.4), ylim=(-1.5, 1.3))
    nodes = []
    for state, colour in enumerate(_state_colours(mdp)):
        nodes.append(axes.add_patch(Circle(centres[state], radius, facecolor=colour, edgecolor=BLOCKED, zorder=2)))
        axes.text(*centres[state], plot_text(mdp.state_label(state)), ha="center", va="center", fontsize=10)

    states, actions = np.divmod(mdp.outcome_pairs(), mdp.n_actions)
    by_action = mdp.n_actions <= len(ACTION_COLOURS)
    chances = np.zeros((mdp.n_states, mdp.n_actions, mdp.n_states))
    np.add.at(chances, (states, actions, mdp.next_states), mdp.probabilities)
    if not by_action:
        chances = chances.max(axis=1, keepdims=True)
    for state, action, successor in np.argwhere(chances):
        arrow: Patch
        if successor == state:
            arrow = Circle(centres[state] * (1 + radius), radius * (0.5 + 0.1 * action), fill=False)
        else:
            arrow = FancyArrowPatch(
                centres[state],
                centres[successor],
                patchA=nodes[state],
                patchB=nodes[successor],
                arrowstyle="-|>",
                mutation_scale=11,
                connectionstyle=f"arc3,rad={0.1 + 0.1 * action}",
            )
        arrow.set(color=ACTION_COLOURS[action], linewidth=0.4 + 1.8 * chances[state, action, successor])
        axes.add_patch(arrow)
    if by_action:
        keys = [axes.plot([], [], color=colour)[0] for colour in ACTION_COLOURS[: mdp.n_actions]]
        labels = [f"action {plot_text(mdp.action_label(action))}" for action in range(mdp.n_actions)]
        axes.legend(keys, labels, loc="lower center", ncols=3, frameon=False, fontsize=9, borderpad=0)
    return centres, radius
