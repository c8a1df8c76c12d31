"""Models whose states and actions have spaces of their own, and masked actions whose outcomes are known."""

import numpy as np
from gymnasium import spaces

from gym_tdmc import TabularMDP
from gym_tdmc.spaces import Indexer

SPACES = [
    spaces.Discrete(6, start=-2, dtype=np.int32),
    spaces.MultiDiscrete([2, 3], start=[1, -1], dtype=np.int16),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 1]),
    spaces.Box(np.array([[0, 5]]), np.array([[1, 7]]), dtype=np.uint8),
    spaces.Box(3, 7, (), np.int64),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=4)]),
    spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.MultiDiscrete([2, 2])]))]),
]


def shaped_model(state_space, action_space, seed=0, width=3, **keywords):
    """A random model in which a third of the pairs are masked, and the same model with every action offered."""
    rng = np.random.default_rng(seed)
    shape = Indexer(state_space).size, Indexer(action_space).size
    states, actions = np.repeat(np.indices(shape).reshape(2, -1), width, axis=1)
    size = len(states)
    probabilities = rng.dirichlet(np.ones(width), size // width).ravel()
    columns = states, actions, rng.integers(shape[0], size=size), probabilities, rng.normal(size=size)
    offered = rng.random(shape) > 1 / 3
    offered[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] = True
    offered[0, :2] = False, True
    keywords |= {"terminated": rng.random(size) < 0.2, "state_space": state_space, "action_space": action_space}
    return TabularMDP.from_outcomes(*columns, offered=offered, **keywords), TabularMDP.from_outcomes(
        *columns, **keywords
    )
