"""`Discretize`: continuous observations as cells."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.checks import check_size, checked_number


def per_dimension(name: str, value: ArrayLike, n_dimensions: int) -> NDArray[np.float64]:
    """One number, or one for each dimension, as an array with one for each."""
    array = np.ravel(np.asarray(value, dtype=np.float64))
    if array.size not in (1, n_dimensions):
        raise ValueError(f"{name} needs one number, or one for each of the {n_dimensions} dimensions, not {value!r}")
    return np.broadcast_to(array, n_dimensions)


def counts_per_dimension(name: str, value: ArrayLike, n_dimensions: int, least: int) -> list[int]:
    counts = [checked_number(name, count, int, least) for count in per_dimension(name, value, n_dimensions).tolist()]
    check_size(32 * sum(counts), f"The edges for {name}={value!r}")
    return counts


def _equal_cells(box: gym.spaces.Box, bins: ArrayLike, low: ArrayLike | None, high: ArrayLike | None) -> list[Any]:
    counts = counts_per_dimension("bins", bins, box.low.size, least=1)
    lows = per_dimension("low", box.low if low is None else low, len(counts))
    highs = per_dimension("high", box.high if high is None else high, len(counts))
    edges: list[Any] = []
    for dimension, (count, start, stop) in enumerate(zip(counts, lows, highs, strict=True)):
        # Some environments write "no bound" as the largest float32.
        if count > 1 and not -1e38 < start < stop < 1e38:
            raise ValueError(
                f"Dimension {dimension} runs from {start:g} to {stop:g}, which cannot be cut into equal cells. "
                "Give finite bounds with low < high, as in Discretize(env, bins=6, low=[...], high=[...])."
            )
        edges.append(np.linspace(start, stop, count + 1)[1:-1] if count > 1 else [])
    return edges


class Discretize(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Replaces a Box observation with the number of its cell in each dimension, as `np.digitize` counts them.

    Give `bins`, for equal cells between `low` and `high` (by default the Box's bounds), or `edges`, a rising list
    for each dimension. The outer cells are open, so every value has a cell.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        bins: ArrayLike | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        edges: Sequence[ArrayLike] | None = None,
    ) -> None:
        if hasattr(env, "num_envs") and not isinstance(env, gym.Env):
            raise TypeError(
                "Discretize wraps each copy, and not a vector environment. With `wrap = lambda env: Discretize(env, "
                '...)`, write make_vec_env(env_id, n, wrapper_class=wrap) or gymnasium.make_vec(env_id, n, "sync", '
                "wrappers=[wrap])."
            )
        gym.ObservationWrapper.__init__(self, env)
        box = env.observation_space
        if not isinstance(box, gym.spaces.Box):
            raise TypeError(f"Discretize needs Box observations, and this environment has {box}")
        if edges is None and bins is not None:
            edges = _equal_cells(box, bins, low, high)
        elif edges is None or any(given is not None for given in (bins, low, high)):
            raise ValueError("Give Discretize either bins (with low and high if needed) or edges")
        if len(edges) != box.low.size or any(np.ndim(row) != 1 for row in edges):
            raise ValueError(f"edges needs one list for each of the {box.low.size} dimensions, not {edges!r}")
        self._edges = tuple(tuple(np.asarray(row, dtype=np.float64).tolist()) for row in edges)
        for dimension, row in enumerate(self._edges):
            if not np.isfinite(row).all() or any(left >= right for left, right in pairwise(row)):
                raise ValueError(f"The edges of dimension {dimension} must be finite and rising, not {list(row)}")
        gym.utils.RecordConstructorArgs.__init__(self, edges=[list(row) for row in self._edges])
        self.observation_space = gym.spaces.MultiDiscrete([len(row) + 1 for row in self._edges])

    @property
    def edges(self) -> tuple[tuple[float, ...], ...]:
        """The inner edges of each dimension."""
        return self._edges

    def observation(self, observation: Any) -> NDArray[np.int64]:
        flat = type(observation) is np.ndarray and observation.ndim == 1
        values = (observation if flat else np.ravel(observation)).tolist()
        total = sum(values)
        if len(values) != len(self._edges) or (total != total and np.isnan(values).any()):
            raise ValueError(
                f"The observation {observation!r} has no cell: it needs {len(self._edges)} numbers, none NaN"
            )
        return np.array([*map(bisect_right, self._edges, values)], np.int64)
