"""Two dimensions of a larger space of observations, such as a discretized one or Blackjack's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import layers
from gym_tdmc.checks import checked_number
from gym_tdmc.envs.rendering import ACTION_COLOURS
from gym_tdmc.text import plot_text
from gym_tdmc.wrappers import Discretize
from tdmc_agents.plots.drawable import Drawable
from tdmc_agents.plots.shading import BLANK
from tdmc_agents.plots.style import VALUE_COLOURS, Plot

MOST_TICKS = 10
STRIPES = 12
DIMENSION_NAMES = {
    "AcrobotEnv": ("cos θ1", "sin θ1", "cos θ2", "sin θ2", "Velocity of θ1 (rad/s)", "Velocity of θ2 (rad/s)"),
    "BlackjackEnv": ("Player's sum", "Dealer's card (1 is an ace)", "Usable ace"),
    "CartPoleEnv": ("Cart position", "Cart velocity", "Pole angle (rad)", "Pole velocity (rad/s)"),
    "MountainCarEnv": ("Position", "Velocity"),
}


@dataclass(frozen=True)
class Dimension:
    """The cells of one part of an observation: whole numbers from `low`, or the intervals between `edges`."""

    name: str
    size: int
    low: int
    edges: tuple[float, ...] | None

    def cell(self, value: float) -> int:
        if self.edges is None:
            return checked_number(self.name, value, int, self.low, self.low + self.size - 1) - self.low
        return int(np.digitize(checked_number(self.name, value, float), self.edges))

    def describe(self, cell: int) -> str:
        if self.edges is None:
            return f"{self.name} = {self.low + cell}"
        low, high = (-math.inf, *self.edges, math.inf)[cell : cell + 2]
        return f"{self.name} in [{low:.3g}, {high:.3g})"

    def mark(self, axis: Any) -> None:
        """Cells are drawn equally wide, since the outer ones have no end, so the ticks carry the real values."""
        if self.edges is None:
            places, labels = np.arange(self.size) + 0.0, [str(self.low + cell) for cell in range(self.size)]
        else:
            places, labels = np.arange(self.size - 1) + 0.5, [f"{round(edge, 12) + 0:.3g}" for edge in self.edges]
        stride = 1 if self.edges is None and self.size <= 32 else max(math.ceil(len(places) / MOST_TICKS), 1)
        slant = 45 if axis.axis_name == "x" and (self.edges is not None or self.size > 12) else 0
        axis.set_ticks(places[::stride], labels[::stride], fontsize=8, rotation=slant)
        axis.set_label_text(self.name)


def _dimensions(drawable: Drawable) -> list[Dimension]:
    space = drawable.observations
    names = DIMENSION_NAMES.get(drawable.env_class, ())
    if len(names) != len(space.shape):
        names = tuple(f"Dimension {i}" for i in range(len(space.shape)))
        if [part.shape for part in space.parts.values()] == [(size,) for size in space.shape]:
            names = tuple(plot_text(key) if isinstance(key, str) else names[key] for key in space.parts)
    encoders = [layer for layer in (layers(drawable.env) if drawable.env else ()) if isinstance(layer, Discretize)]
    edges = encoders[0].edges if encoders and encoders[0].observation_space == space.space else [None] * len(names)
    return [Dimension(*fields) for fields in zip(names, space.shape, space.lows, edges, strict=True)]


def _usual_cells(drawable: Drawable, dims: Sequence[int], fixed: dict[int, int]) -> dict[int, int]:
    """Cells for every dimension off the axes: those given, and otherwise the most visited, or else the middle."""
    shape = drawable.observations.shape
    free = [i for i in range(len(shape)) if i not in dims and i not in fixed]
    cells: Any = [shape[i] // 2 for i in free]
    if drawable.visits is not None and drawable.visits.any():
        window = tuple(slice(fixed[i], fixed[i] + 1) if i in fixed else slice(None) for i in range(len(shape)))
        visits = drawable.visits.reshape(shape)[window].sum(axis=(*dims, *fixed))
        cells = np.unravel_index(visits.argmax(), visits.shape)
    return dict(sorted((fixed | dict(zip(free, map(int, cells), strict=True))).items()))


def _action_plane(best: NDArray[np.bool_], all_tie: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each cell's best action, -1 where all tie, or NaN. If some tie, cells are cut into stripes for them to share."""
    counts = best.sum(axis=-1, keepdims=True)
    n_stripes = STRIPES if counts.max() > 1 else 1
    best_first = np.argsort(~best, axis=-1, kind="stable")
    stripes = np.take_along_axis(best_first, np.arange(n_stripes) * counts // n_stripes, axis=-1)
    return np.where(counts > 0, stripes, np.where(all_tie, -1, np.nan)[..., None]).reshape(len(best), -1)


def _draw_plane(ax: Axes, plane: NDArray[Any], scale: Any, x: Dimension, y: Dimension) -> None:
    extent = (-0.5, x.size - 0.5, -0.5, y.size - 0.5)
    ax.imshow(plane, scale.cmap, scale.norm, aspect="auto", interpolation="nearest", origin="lower", extent=extent)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)


def plot_slice(drawable: Drawable, dims: Sequence[int] | None, at: Mapping[int, float] | None) -> Figure:
    """Values beside actions, in a row for each slice. Blackjack gets two slices: with a usable ace and without."""
    dimensions, shape = _dimensions(drawable), drawable.observations.shape
    numbers = range(len(shape))
    if len(shape) < 2:
        raise ValueError(f"A slice needs observations with two or more dimensions, not {drawable.observations.space}")
    blackjack = drawable.env_class == "BlackjackEnv" and shape == (32, 11, 2) and dims is None
    if dims is None:
        dims = (1, 0) if blackjack else sorted(sorted(numbers, key=shape.__getitem__)[-2:])
    if np.shape(dims) != (2,) or dims[0] == dims[1] or not set(dims) <= set(numbers):
        raise ValueError(f"dims must be two different dimensions from 0 to {len(shape) - 1}, not {dims!r}")
    others = [i for i in numbers if i not in dims]
    if not isinstance(at or {}, Mapping) or not set(at or {}) <= set(others):
        raise ValueError(f"at must be a dict that gives values to dimensions off the axes, {others}, not {at!r}")
    fixed = {i: dimensions[i].cell(value) for i, value in (at or {}).items()}
    slices = [{2: 0}, {2: 1}] if blackjack and not fixed else [_usual_cells(drawable, dims, fixed)]

    states = np.arange(drawable.observations.size).reshape(shape)
    planes = [states[tuple(cells.get(i, slice(None)) for i in numbers)] for cells in slices]
    planes = [plane.T if dims[0] < dims[1] else plane for plane in planes]
    x, y = (dimensions[i] for i in dims)
    if blackjack:  # no hand on which a choice is made lies outside these
        planes = [plane[4:22, 1:] for plane in planes]
        x, y = Dimension(x.name, 10, 1, None), Dimension(y.name, 18, 4, None)

    panels: list[tuple[list[NDArray[Any]], Any, str]] = []
    n_actions, named = drawable.actions.size, drawable.actions.size <= len(ACTION_COLOURS)
    if drawable.values is not None:
        values = [drawable.values[plane] for plane in planes]
        panels.append((values, drawable.scale(values), drawable.label))
    if drawable.best is not None:
        colours = ListedColormap(ACTION_COLOURS[:n_actions]) if named else matplotlib.colormaps[VALUE_COLOURS]
        scale = ScalarMappable(Normalize(-0.5, n_actions - 0.5), colours.with_extremes(bad=BLANK, under="white"))
        actions = [_action_plane(drawable.best[plane], drawable.all_tie[plane]) for plane in planes]
        panels.append((actions, scale, "Greedy action"))

    figure = Plot(figsize=(0.6 + 4.4 * len(panels), 0.7 + 3.1 * len(planes)))
    columns = figure.subplots(len(planes), len(panels), squeeze=False).T
    for column, (images, scale, label) in zip(columns, panels, strict=True):
        for ax, image, cells in zip(column, images, slices, strict=True):
            _draw_plane(ax, image, scale, x, y)
            where = (dimensions[i].describe(cell) for i, cell in cells.items() if shape[i] > 1)
            ax.set_title("\n".join(where), fontsize=9)
        bar = figure.colorbar(scale, ax=column, label=label, aspect=20 * len(planes))
    if drawable.best is not None and named:
        bar.set_ticks(range(n_actions), labels=[drawable.action_label(action) for action in range(n_actions)])
    notes = [f"Grey: {drawable.blank_means}."] if any(np.isnan(image).any() for image in panels[0][0]) else []
    notes += drawable.tie_notes("Stripes: a tie.", "White: all actions tie.", np.array(planes))
    if notes:
        figure.supxlabel(" ".join(notes), fontsize=9)
    return figure
