"""How far estimated values are from the exact ones."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.measures.cohort import Cohort
from tdmc_agents.planning import policy_values


def walk_values(walk: Env) -> NDArray[np.float64]:
    """The exact undiscounted value of each state of a random walk, its two ends included."""
    mdp = TabularMDP.from_env(walk)
    return policy_values(mdp, np.zeros(mdp.n_states, np.int64), gamma=1)


def rms_error(walk: Env) -> Callable[[Cohort], NDArray[np.float64]]:
    """The root mean squared error over a walk's states, without its ends, which keep their initial values."""
    exact = walk_values(walk)
    return lambda cohort: np.sqrt(np.mean((cohort.values - exact)[:, 1:-1] ** 2, axis=1))
