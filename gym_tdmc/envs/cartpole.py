"""`TDMC-CartPole-v0`: Gymnasium's CartPole, under `Discretize`."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from numpy.typing import ArrayLike

from gym_tdmc.wrappers.discretize import Discretize, counts_per_dimension, per_dimension


def make_cartpole(n_edges: ArrayLike = 10, bounds: ArrayLike = (2.4, 4, 0.209, 4), **cartpole: Any) -> Discretize:
    """CartPole with `n_edges` evenly spaced edges from -bound to bound in each dimension. A single edge is at 0.

    The dimensions are the cart's position and speed, and the pole's angle and angular speed.
    """
    counts = counts_per_dimension("n_edges", n_edges, 4, least=0)
    limits = per_dimension("bounds", bounds, 4)
    if not (limits > 0).all():
        raise ValueError(f"bounds must be positive, not {bounds!r}")
    edges = [np.linspace(-b, b, n) if n != 1 else np.zeros(1) for n, b in zip(counts, limits, strict=True)]
    return Discretize(CartPoleEnv(**cartpole), edges=edges)


# gym.make reads the render modes from the entry point, and make_env the types of its keywords.
vars(make_cartpole).update(metadata=CartPoleEnv.metadata, passes_on_to=[CartPoleEnv])
