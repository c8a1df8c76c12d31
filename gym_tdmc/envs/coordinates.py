"""`Coordinates`: the elements of a space as rows of plain numbers, which is how a simulator gives and takes them."""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_tdmc.compiler.sequences import flat


def _text(number: Any) -> str:
    return str(int(number)) if math.isfinite(number) and number == int(number) else repr(float(number))


class OutsideSpaceError(ValueError):
    """Compiled code cannot write text, so the arguments are numbers: a place, its value, and its two bounds."""

    def __str__(self) -> str:
        place, value, low, high = map(_text, self.args)
        return (
            f"The simulator's observation is outside its observation_space: it has {value} at position {place}, where "
            f"the space has {self.kind} from {low} to {high}. Widen the space, or keep the value inside it."
        )

    @property
    def kind(self) -> str:
        return "whole numbers" if isinstance(self.args[2], int) else "numbers"


class WrongLengthError(ValueError):
    """The arguments are how many numbers an observation has, and how many it should have."""

    def __str__(self) -> str:
        return "The simulator's observation has {} numbers, and its observation_space has {}.".format(*self.args)


def _bounds(space: spaces.Space[Any]) -> list[tuple[Any, Any]]:
    """The least and the greatest value of each number. They are ints where the number must be whole."""
    lows: Any
    highs: Any
    if isinstance(space, spaces.Tuple):
        return [pair for part in space.spaces for pair in _bounds(part)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        lows, highs = space.start, space.start + ((space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)
    elif isinstance(space, spaces.MultiBinary):
        lows, highs = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box):
        lows, highs = (bound + 0 for bound in (space.low, space.high))  # flags become numbers
    else:
        raise TypeError(
            f"A simulator's spaces are Discrete, MultiDiscrete, MultiBinary, Box or a Tuple of these, not {space!r}"
        )
    return list(zip(flat(lows), flat(highs), strict=True))


class Coordinates:
    """Unlike an `Indexer`, it takes spaces that are continuous or too large to number."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.bounds = space, _bounds(space)
        self.parts = [Coordinates(part) for part in space.spaces] if isinstance(space, spaces.Tuple) else []
        self.is_finite = all(isinstance(low, int) for low, _ in self.bounds)
        self.is_single = space.shape == ()
        """Whether an element is one number, and not a tuple of them."""
        self.discrete = range(0)
        """The values of a Discrete space, which are its elements as they are."""
        if isinstance(space, spaces.Discrete):
            self.discrete = range(self.bounds[0][0], self.bounds[0][1] + 1)

    def observation(self, given: Any) -> Any:
        """The element that a simulator means by a number or by some numbers, or an error if there is none."""
        if type(given) is int and given in self.discrete:
            return given
        values = flat(given)
        if not all(type(value) in (int, float) or isinstance(value, Real) for value in values):
            raise TypeError(f"A simulator's observation is a number or a tuple of numbers, not {given!r}")
        if len(values) != len(self.bounds):
            raise WrongLengthError(len(values), len(self.bounds))
        return self._element(values, 0)

    def _element(self, values: list[Any], first: int) -> Any:
        if self.parts:
            members = []
            for part in self.parts:
                members.append(part._element(values, first))
                first += len(part.bounds)
            return tuple(members)
        own = values[first : first + len(self.bounds)]
        # A float is judged once it is rounded to the space's dtype, as the bounds have been.
        judged = own if self.is_finite else np.array(own, self.space.dtype).tolist()
        for place, (value, (low, high)) in enumerate(zip(judged, self.bounds, strict=True)):
            if not low <= value <= high or (self.is_finite and value != int(value)):
                raise OutsideSpaceError(first + place, own[place], low, high)
        return int(own[0]) if self.discrete else np.array(own, self.space.dtype).reshape(self.space.shape or ())

    def numbers(self, element: Any) -> Any:
        """An element as a simulator takes it: a number or a tuple of numbers."""
        values = flat(element)
        return values[0] if self.is_single else tuple(values)

    def action(self, given: Any) -> Any:
        """The numbers of what `step` was given, or an error if that is no element."""
        if type(given) is int and given in self.discrete:
            return given
        try:
            return self.numbers(self.observation(given))
        except (TypeError, ValueError):
            raise ValueError(f"There is no action {given!r} in {self.space}") from None

    def every(self) -> Sequence[Any]:
        """The numbers of each element, in row-major order."""
        if not self.is_finite:
            raise TypeError(f"Action masks need a finite space of actions, and {self.space} is not one")
        ranges = [range(low, high + 1) for low, high in self.bounds]
        return ranges[0] if self.is_single else list(itertools.product(*ranges))
