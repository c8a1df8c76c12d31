"""What the classic control tasks share: constants read from the environment, and a grid over the observation."""

import math
from typing import Any, ClassVar

import numpy as np

from gym_tdmc.compiler.fields import Part, Size, Table
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.wrappers import Discretize


class Grid(Struct):
    """`Discretize`, compiled. It guesses the cell as if the edges were evenly spaced, and searches if it is wrong."""

    n_dimensions = Size(specialize=True)
    n_walls = Size()
    walls = Table("n_dimensions", "n_walls", shared=True)
    """Cell i is from wall i up to wall i + 1. The outer walls are infinite."""
    guesses = Table("n_dimensions", 3, shared=True)
    """The cells in a unit, the cell of the value 0, and the last cell."""
    strides = Table("n_dimensions", dtype=np.uint32, shared=True)

    def __init__(self, edges: tuple[tuple[float, ...], ...]) -> None:
        self.allocate(n_dimensions=len(edges), n_walls=max(map(len, edges)) + 2)
        walls, guesses = np.full((self.n_dimensions, self.n_walls), np.inf), np.zeros((self.n_dimensions, 3))
        for dimension, row in enumerate(edges):
            walls[dimension, : len(row) + 1] = -np.inf, *row
            spacing = max((row[-1] - row[0]) / (len(row) - 1), 1e-100) if len(row) > 1 else 1.0
            guesses[dimension] = 1 / spacing, 1 - row[0] / spacing if row else 0.0, len(row)
        self.walls, self.guesses = walls, guesses
        self.strides = [math.prod(len(row) + 1 for row in edges[after + 1 :]) for after in range(len(edges))]

    def share(self, dimension: int, value: float) -> int:
        """What one dimension adds to the row-major state number. The environment emits `value` as a float32."""
        guess = value * self.guesses[dimension, 0] + self.guesses[dimension, 1]
        guess = guess if guess > 0.0 else 0.0
        guess = guess if guess < self.guesses[dimension, 2] else self.guesses[dimension, 2]
        cell, value = int(guess) & 2**31 - 1, float(np.float64(np.float32(value)))  # the mask says "not negative"
        if rarely(not self.walls[dimension, cell] <= value < self.walls[dimension, cell + 1]):
            cell = self.search(dimension, value)
        return cell * self.strides[dimension]

    def search(self, dimension: int, value: float) -> int:
        if value != value:
            raise ValueError("An observation is NaN, so it has no cell")
        low, high = 0, int(self.guesses[dimension, 2])
        while low < high:
            middle = (low + high + 1) >> 1
            low, high = (middle, high) if self.walls[dimension, middle] <= value else (low, middle - 1)
        return low


def exact_float(name: str, value: Any) -> float:
    if not isinstance(value, float | int | np.integer):
        raise NotCompilableError(f"its {name} is {value!r}, and only float64 arithmetic is compiled")
    return float(value)


class Physics(Dynamics):
    grid = Part[Grid](saved=False)
    constants: ClassVar[tuple[str, ...]]
    """Attributes of the environment, copied to the variables of the same names."""
    coordinates: ClassVar[tuple[str, ...]]
    """The variables that make up the environment's `state`."""
    example_edges: ClassVar[tuple[float, ...]] = (0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 2.0)
    """The positive edges of each dimension in `examples`."""

    def __init__(self, env: Any, grid: Discretize | None) -> None:
        if grid is None:
            raise NotCompilableError("its observations are not under Discretize")
        self.grid = Grid(grid.edges)
        for name in self.constants:
            setattr(self, name, exact_float(name, getattr(env, name)))
        if getattr(env, "state", None) is not None:
            for name, value in zip(self.coordinates, self.exact_state(env), strict=True):
                setattr(self, name, exact_float("state", value))

    @classmethod
    def examples(cls, make: type) -> list[Any]:
        plain, other = make(), make()
        cls.vary(other)
        for number, name in enumerate(cls.constants, start=1):
            setattr(other, name, getattr(other, name) * (1 + number / 97))
        edges = sorted([0.0, *cls.example_edges, *(-edge for edge in cls.example_edges)])
        return [Discretize(env, edges=[edges] * env.observation_space.shape[0]) for env in (plain, other)]

    @staticmethod
    def vary(env: Any) -> None:
        """Give an example the options that a plain one lacks."""
        raise NotImplementedError

    def exact_state(self, env: Any) -> Any:
        return env.state

    @staticmethod
    def place_of(env: Any) -> Any:
        return np.asarray(getattr(env, "state", None)).tolist()

    def write(self, env: Any) -> None:
        env.state = np.array([getattr(self, name) for name in self.coordinates])
