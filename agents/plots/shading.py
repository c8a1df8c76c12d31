"""What a picture shows of each state: a colour for its number, and its best actions."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.plots.style import VALUE_COLOURS
from tdmc_agents.readout.choices import best_actions

BLANK = "#E6E6E6"
"""The colour of a state that has no number."""


def shading(values: ArrayLike, limits: Normalize | tuple[float, float] | None = None, log: bool = False) -> Any:
    """A colour scale between the limits, or else over the finite values. `figure.colorbar` takes it."""
    if not isinstance(limits, Normalize):
        finite = np.asarray(values)[np.isfinite(values)]
        low, high = limits or ((finite.min(), finite.max()) if finite.size else (int(log), int(log)))
        limits = LogNorm(low, max(high, 10 * low)) if log else Normalize(low, high if high > low else low + 1)
    return ScalarMappable(limits, matplotlib.colormaps[VALUE_COLOURS].with_extremes(bad=BLANK))


def per_state(name: str, given: ArrayLike, n_states: int) -> NDArray[Any]:
    array = np.asarray(given)
    if array.shape != (n_states,):
        raise ValueError(f"{name} must have one entry for each of the {n_states} states, not the shape {array.shape}")
    return array


def ends_of(mdp: TabularMDP) -> NDArray[np.bool_]:
    """The states in which nobody acts. Gymnasium's tables give actions to holes, cliffs and goals too."""
    entered, possible = np.zeros((2, mdp.n_states), bool), mdp.probabilities > 0
    entered[mdp.terminated[possible].astype(int), mdp.next_states[possible]] = True
    alive, ending = entered
    if mdp.grid is not None:
        ending |= np.array(list("".join(mdp.grid.cells))) != "."
    return mdp.terminal | (ending & ~alive & (mdp.start == 0))


def undecided(best: NDArray[np.bool_], offered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The states that offer a choice, and in which every offered action is among the best."""
    return (best | ~offered).all(axis=1) & (offered.sum(axis=1) > 1)


def shown(mdp: TabularMDP, policy: ArrayLike | None, values: ArrayLike | None) -> tuple[Any, NDArray[np.float64]]:
    """A flag for each state and action to draw, or None without a policy; and values with NaN where nobody acts."""
    ends, chosen = ends_of(mdp), None
    if policy is not None and np.shape(policy) == mdp.available.shape:
        table = np.asarray(policy)
        chosen = best_actions(table if table.dtype == bool else np.where(mdp.available, table, -np.inf))
        chosen = chosen & ~(ends | undecided(chosen, mdp.available))[:, None]
    elif policy is not None:
        actions = per_state("policy", policy, mdp.n_states)
        for state in np.flatnonzero(~np.isin(actions, np.arange(-1, mdp.n_actions)))[:1]:
            raise ValueError(f"In state {state} the policy is {actions[state]}. Give 0 to {mdp.n_actions - 1}, or -1.")
        chosen = np.where(ends, -1, actions)[:, None] == np.arange(mdp.n_actions)
    values = np.nan if values is None else per_state("values", values, mdp.n_states)
    return chosen, np.where(ends, np.nan, values)
