"""The route that a policy takes across a map on which nothing is left to chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from gym_tdmc.mdp.model import TabularMDP


def route(mdp: TabularMDP, policy: NDArray[np.integer]) -> tuple[int, ...]:
    """The states from the start until the episode ends, or until one comes again."""
    states, ended = [int(mdp.start.argmax())], False
    while not ended and states[-1] not in states[:-1]:
        outcome = mdp.offsets[states[-1] * mdp.n_actions + policy[states[-1]]]
        states.append(int(mdp.next_states[outcome]))
        ended = mdp.terminated[outcome]
    return tuple(states)


def draw_route(ax: Axes, mdp: TabularMDP, states: Sequence[int], shift: float = 0.0, **line_style: Any) -> None:
    """A line on `draw_grid`'s map. `shift` moves it off the squares' centres, so that routes do not hide each other."""
    assert mdp.grid is not None
    points = np.column_stack(np.divmod(states, mdp.grid.columns)[::-1]).astype(float)
    # The line stops short of both ends, to leave their letters clear.
    points[[0, -1]] += 0.4 * np.sign(points[[1, -2]] - points[[0, -1]])
    ax.plot(*(points + shift).T, marker="o", markersize=4, markevery=slice(1, -1), **line_style)
