"""Values and policy arrows on a map."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gym_tdmc.envs.rendering import BLOCKED, MAX_LABELLED_SIDE, ink_on
from gym_tdmc.mdp.maps import WALL
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.text import plot_text
from tdmc_agents.plots.shading import ends_of, shading, shown

MOST_ARROWS_A_SIDE = 40


def draw_grid(
    ax: Axes,
    mdp: TabularMDP,
    policy: ArrayLike | None = None,
    values: ArrayLike | None = None,
    *,
    limits: Normalize | tuple[float, float] | None = None,
) -> ScalarMappable:
    """A model's map, coloured by `values`, with an arrow for each state's action. Returns the scale for a colour bar.

    `policy` is as for `draw_mdp`. Actions that tie get short arrows from the centre, and none if all of them tie.
    An action without a direction is a dot. A map of more than 40 squares a side has arrows on evenly spaced ones only.
    """
    if (layout := mdp.grid) is None:
        raise ValueError(f"{mdp} has no map. Give it a GridLayout as `grid`, or use plot_policy's own choice.")
    chosen, numbers = shown(mdp, policy, values)
    scale, side = shading(numbers, limits), max(layout.rows, layout.columns)
    letters, ends = np.array(list("".join(layout.cells))), ends_of(mdp)
    colours = scale.to_rgba(np.ma.masked_invalid(numbers))
    colours[ends], colours[letters == WALL] = to_rgba("white"), to_rgba(BLOCKED)
    ax.imshow(colours.reshape(layout.rows, layout.columns, 4), interpolation="nearest")
    rows, columns = np.divmod(np.arange(mdp.n_states), layout.columns)

    if side <= MAX_LABELLED_SIDE:
        lines: dict[str, Any] = {"colors": "#BBBBBB", "linewidth": 0.6, "clip_on": False}
        ax.hlines(np.arange(layout.rows + 1) - 0.5, -0.5, layout.columns - 0.5, **lines)
        ax.vlines(np.arange(layout.columns + 1) - 0.5, -0.5, layout.rows - 0.5, **lines)
        for state in np.flatnonzero(~np.isin(letters, [".", WALL])):
            shift, size = (0, 1.0) if ends[state] else (0.33, 0.75)  # a live square's letter makes room for its arrow
            style = {"color": ink_on(colours[state]), "fontsize": size * min(13, 130 / side)}
            ax.text(
                columns[state] - shift, rows[state] - shift, plot_text(letters[state]), style, ha="center", va="center"
            )

    if chosen is not None and mdp.n_actions > 1:
        stride = math.ceil(side / MOST_ARROWS_A_SIDE)
        spaced = (rows % stride == stride // 2) & (columns % stride == stride // 2)
        states, actions = np.nonzero(chosen & spaced[:, None])
        tied = chosen.sum(axis=1)[states] > 1
        moves = np.array([move or (0, 0) for move in layout.moves], float)
        directions = moves / np.maximum(np.hypot(*moves.T), 1)[:, None]
        down, right = np.where(tied, 0.4, 0.55) * stride * directions[actions].T
        if len(states):
            ax.quiver(
                columns[states] + tied * right / 2,
                rows[states] + tied * down / 2,
                right,
                down,
                color=[ink_on(colour) for colour in colours[states]],
                angles="xy",
                scale_units="xy",
                units="xy",
                scale=1,
                width=0.055 * stride,
                headwidth=4,
                headlength=4,
                headaxislength=3.6,
                pivot="middle",
            )
    ax.set(xlabel="Column", ylabel="Row")
    ax.spines[:].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    return scale
