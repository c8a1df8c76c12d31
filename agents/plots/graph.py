"""A small MDP as a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from gym_tdmc.envs.rendering import ACTION_COLOURS, draw_graph
from gym_tdmc.making import EnvSource
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.text import plot_text
from tdmc_agents.planning.arguments import as_mdp
from tdmc_agents.plots.shading import shading, shown
from tdmc_agents.plots.style import Plot, styled

MOST_STATES = 64
GRAPH_KEY = "Arrow width: probability. Thick rim: start. Double rim: end."


def draw_mdp(
    ax: Axes,
    mdp: TabularMDP,
    policy: ArrayLike | None = None,
    values: ArrayLike | None = None,
    *,
    limits: Normalize | tuple[float, float] | None = None,
    highlight: ArrayLike = (),
    legend: bool = True,
    fontsize: float = 9,
) -> ScalarMappable:
    """The states clockwise on a circle, in places that depend only on their number. Returns the scale for a colour bar.

    Args:
        policy: An action for each state, or -1 for none. Only these actions' arrows are drawn. To show ties, give a
            table by state and action: of values, such as `agent.q_table`, or of flags, such as
            `solution.optimal_actions`. Tied actions are dashed, and left out where all the offered ones tie.
        values: A number for each state, which colours it.
        limits: The ends of the colour scale, to share it between panels.
        highlight: The numbers of states to ring, such as those whose action has changed.
        legend: Whether to name the actions' colours, which are `gym_tdmc.envs.rendering.ACTION_COLOURS`.
    """
    if mdp.n_states > MOST_STATES:
        raise ValueError(f"A graph can show {MOST_STATES} states, not {mdp.n_states:,}. Use plot_policy's own choice.")
    chosen, numbers = shown(mdp, policy, values)
    scale = shading(numbers, limits)
    colours = None if values is None else scale.to_rgba(np.ma.masked_invalid(numbers))
    centres, radius = draw_graph(ax, mdp, chosen, colours, legend, fontsize)
    turn = np.linspace(0, 2 * np.pi, 60)
    for x, y in centres[np.asarray(highlight, int)]:
        ax.plot(x + 1.35 * radius * np.cos(turn), y + 1.35 * radius * np.sin(turn), "-", color="#D55E00", linewidth=1.5)
    if chosen is not None and mdp.n_actions > len(ACTION_COLOURS):  # too many to tell by colour
        for state in np.flatnonzero(chosen.any(axis=1)):
            names = [plot_text(mdp.action_label(action)) for action in np.flatnonzero(chosen[state]).tolist()]
            label = f"action {' or '.join(names)}" if len(names) <= 3 else f"{len(names)} actions tie"
            x, y = centres[state]
            ax.text(x, y + np.copysign(1.6 * radius, y), label, ha="center", va="center", fontsize=0.9 * fontsize)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return scale


@styled
def plot_mdp(model: EnvSource, *, env_args: Mapping[str, Any] | None = None) -> Figure:
    """Every transition of a small model, or of anything else that `make_env` takes and that has one."""
    figure = Plot(figsize=(5, 5.4))
    ax = figure.subplots()
    draw_mdp(ax, as_mdp(model, env_args), fontsize=10)
    ax.set_title(GRAPH_KEY, fontsize=9)
    return figure
