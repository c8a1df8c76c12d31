"""`Draws`: what `self.rng` is while a simulator runs as Python."""

import operator
from typing import Any

import numpy as np

from gym_tdmc.compiler.sequences import python_number
from gym_tdmc.compiler.stream import Stream


class Draws:
    """A NumPy generator with the results that a `Stream` has, down to their types. The rest of NumPy's methods pass."""

    __slots__ = ("generator",)
    random = property(operator.attrgetter("generator.random"))
    pick = Stream.pick

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "generator":  # copying asks for these before there is a generator
            raise AttributeError(name)
        return getattr(self.generator, name)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if size is None and np.isscalar(low) and np.isscalar(high):
            # On some processors NumPy fuses the multiplication and the addition, and compiled code never does.
            return Stream.uniform(self, low, high)  # type: ignore[arg-type]
        return self.generator.uniform(low, high, size)

    def integers(self, *args: Any, **keywords: Any) -> Any:
        return python_number(self.generator.integers(*args, **keywords))

    def choice(self, *args: Any, **keywords: Any) -> Any:
        return python_number(self.generator.choice(*args, **keywords))
