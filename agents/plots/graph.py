"""A small MDP as a graph, or as matrices where a graph cannot be read."""

import math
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
MOST_ARROWS_A_STATE = 12
MOST_ROWS = 250
"""A matrix with more would have rows thinner than a pixel, which vanish."""
GRAPH_KEY = "Arrow width: probability. Thick rim: start. Double rim: end."


def is_crowded(mdp: TabularMDP) -> bool:
    """Whether a graph would have too many arrows to follow, as that of an inventory has."""
    arrows = np.unique((mdp.outcome_pairs() * mdp.n_states + mdp.next_states)[mdp.probabilities > 0])
    return len(arrows) > MOST_ARROWS_A_STATE * max(mdp.n_states, 8)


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


def _plot_matrices(mdp: TabularMDP) -> Figure:
    if max(mdp.n_states, mdp.n_actions) > MOST_ROWS:
        raise ValueError(
            f"A picture has room for {MOST_ROWS:,} states and actions, and not for {mdp}. Use plot_policy."
        )
    pairs, n_states = mdp.outcome_pairs(), mdp.n_states
    rewards = np.bincount(pairs, mdp.probabilities * mdp.rewards, mdp.available.size).reshape(mdp.available.shape)
    moves = np.bincount(pairs // mdp.n_actions * n_states + mdp.next_states, mdp.probabilities, n_states**2)
    moves = moves.reshape(n_states, n_states) / np.maximum(mdp.available.sum(axis=1, keepdims=True), 1)
    panels = {
        "Action": (np.where(mdp.available, rewards, np.nan), mdp.action_label, "Expected reward"),
        "Next state": (np.where(moves > 0, moves, np.nan), mdp.state_label, "Probability under a random action"),
    }
    figure = Plot(figsize=(9.4, 3.8))
    for ax, (name, (table, label_of, meaning)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        scale = shading(table)
        ax.imshow(table.T, scale.cmap, scale.norm, aspect="auto", interpolation="nearest", origin="lower")
        for axis, size, label in zip((ax.xaxis, ax.yaxis), table.shape, (mdp.state_label, label_of), strict=True):
            ticks = range(0, size, math.ceil(size / 11))
            axis.set_ticks(ticks, [plot_text(label(tick)) for tick in ticks], fontsize=8)
        ax.set(xlabel="State", ylabel=name)
        ax.tick_params("x", labelrotation=0 if len(mdp.state_label(n_states - 1)) <= 3 else 90)
        figure.colorbar(scale, ax=ax, label=meaning)
    figure.supxlabel("Grey: not offered, or not possible.", fontsize=9)
    return figure


@styled
def plot_mdp(model: EnvSource, *, env_args: Mapping[str, Any] | None = None) -> Figure:
    """Every transition of a model, or of anything else that `make_env` takes and that has one.

    It is a graph if that can be read, and otherwise a matrix of rewards beside one of probabilities.
    """
    mdp = as_mdp(model, env_args)
    if mdp.n_states > MOST_STATES or is_crowded(mdp):
        return _plot_matrices(mdp)
    figure = Plot(figsize=(5, 5.4))
    ax = figure.subplots()
    draw_mdp(ax, mdp, fontsize=10)
    ax.set_title(GRAPH_KEY, fontsize=9)
    return figure
