"""A uniform random number that is decided only as far as the code asks."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from gym_tdmc.tabulating.branches import MOST_RUNS, Branches, Weights
from gym_tdmc.tabulating.refusals import Refusal, current_line
from gym_tdmc.tabulating.unknown import Unknown

ROUNDING = 1e-15
ROUNDED_SUM = 1 - 1e-12
"""A narrower piece, or one above this, is what rounding leaves of probabilities that sum to 1, and no branch."""
UFUNCS: dict[Any, tuple[Any, Any]] = {
    np.less: (operator.lt, operator.gt),
    np.less_equal: (operator.lt, operator.gt),
    np.greater: (operator.gt, operator.lt),
    np.greater_equal: (operator.gt, operator.lt),
    np.add: (operator.add, operator.add),
    np.multiply: (operator.mul, operator.mul),
    np.subtract: (operator.sub, lambda uniform, other: -uniform + other),
    np.divide: (operator.truediv, None),
    np.absolute: (abs, None),
    np.floor: (lambda uniform: np.float64(math.floor(uniform)), None),
    np.ceil: (lambda uniform: np.float64(math.ceil(uniform)), None),
    np.rint: (lambda uniform: np.float64(round(uniform)), None),
}
"""What each does with a uniform number as its first operand, and as its second. Both are given that number first."""


class ContinuousUse(BaseException):
    """A uniform number is needed in full. Its argument is the line that drew it, if that was noted."""


def continuous_draw(line: str) -> Refusal:
    return Refusal(f"{line} draws a continuous random number, so its outcomes are not a finite list")


@functools.lru_cache(maxsize=4096)
def _sides(low: float, high: float, point: float) -> Weights | bool:
    """The probabilities of lying below a point and above it, or else whether it is sure to be below."""
    if point >= high - ROUNDING or point > ROUNDED_SUM:
        return True
    return point > low + ROUNDING and ((point - low) / (high - low), (high - point) / (high - low))


class Uniform:
    """`offset + scale * u`, for a draw u. It is no subclass of float, whose value NumPy would read without asking.

    The draw itself is known to lie between `low` and `high`. What is computed from it has it as its `draw`.
    """

    branches: Branches
    """Each `Branches` has a subclass, since a draw is quickest to make if nothing need be put in it."""
    draw: Uniform | None = None
    low, high, offset, scale = 0.0, 1.0, 0.0, 1.0
    line: str | None = None

    @classmethod
    def chosen_by(cls, branches: Branches) -> type[Uniform]:
        return type(cls.__name__, (cls,), {"branches": branches})

    @classmethod
    def name_lines(cls) -> None:
        """From now on draws note their lines, which is too slow to do before one is at fault."""
        cls.__init__ = lambda self: setattr(self, "line", current_line())  # type: ignore[method-assign]

    def _computed(self, offset: float, scale: float) -> Uniform:
        result = object.__new__(type(self))
        result.draw, result.offset, result.scale = self._drawn(), offset, scale
        return result

    def _drawn(self) -> Uniform:
        return self if self.draw is None else self.draw

    def _narrow(self, points: Sequence[float]) -> float:
        """Choose one of the pieces between some points, and return its middle."""
        low, high = self.low, self.high
        edges, top = [low], min(high - ROUNDING, ROUNDED_SUM)
        for point in sorted(points):
            if edges[-1] + ROUNDING < point < top:
                edges.append(point)
        if len(edges) > 1:
            edges.append(high)
            piece = self.branches.choose(tuple([(right - left) / (high - low) for left, right in pairwise(edges)]))
            self.low, self.high = edges[piece], edges[piece + 1]
        return (self.low + min(self.high, ROUNDED_SUM)) / 2

    def __float__(self, *others: Any) -> NoReturn:
        raise ContinuousUse(self._drawn().line)

    __hash__ = __pow__ = __rpow__ = __rtruediv__ = __rfloordiv__ = __mod__ = __rmod__ = __float__

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        is_second = inputs[0] is not self
        operation = UFUNCS.get(ufunc, (None, None))[is_second]
        if operation is None or method != "__call__" or options:
            self.__float__()
        operands = (each[()] if isinstance(each, np.ndarray) and not each.ndim else each for each in inputs)
        return operation(*list(operands)[:: -1 if is_second else 1])

    def _number(self, other: Any) -> float:
        return float(other) if isinstance(other, numbers.Real | np.bool_) else self.__float__()

    def _among(self, values: Any) -> float:
        """A number that lies on the same side of each of these values."""
        points = values if self.scale == 1 and not self.offset else [(x - self.offset) / self.scale for x in values]
        return self.offset + self.scale * self._drawn()._narrow(points)

    def __lt__(self, other: Any) -> Any:
        if type(other) is not float:
            if isinstance(other, np.ndarray) and not other.dtype.hasobject:
                return self._among(other.ravel().tolist()) < other
            if type(other) is Unknown:
                return NotImplemented
            if other is self:  # as np.searchsorted asks
                return False
            other = self._number(other)
        if self.draw is not None:
            return other == other and (self.draw < (other - self.offset) / self.scale) == (self.scale > 0)
        sides = _sides(self.low, self.high, other)
        if type(sides) is bool:
            return sides
        if self.branches.choose(sides):
            self.low = other
            return False
        self.high = other
        return True

    def __gt__(self, other: Any) -> Any:
        if isinstance(other, np.ndarray) and not other.dtype.hasobject:
            return self._among(other.ravel().tolist()) > other
        below = self.__lt__(other)
        return below if below is NotImplemented else not below and other is not self and other == other

    __le__, __ge__ = __lt__, __gt__

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Uniform) and self.__float__())

    def __add__(self, other: Any) -> Any:
        if type(other) is Unknown:
            return NotImplemented
        return self._computed(self.offset + self._number(other), self.scale)

    def __mul__(self, other: Any) -> Any:
        factor = self._number(other)
        return self._computed(self.offset * factor, self.scale * factor) if factor else 0.0

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Uniform:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Uniform:
        return self._computed(self.offset / self._number(other), self.scale / self._number(other))

    def __abs__(self) -> Uniform:
        return -self if self < 0 else self

    def __floor__(self) -> int:
        if abs(self.scale) > MOST_RUNS:
            self.__float__()
        low, high = sorted((self.offset, self.offset + self.scale))
        return math.floor(self._among(range(math.ceil(low), math.ceil(high))))

    def __ceil__(self) -> int:
        return math.floor(self) + 1

    def __int__(self) -> int:
        return (whole := math.floor(self)) + (whole < 0)

    __trunc__ = __int__

    def __round__(self, digits: int | None = None) -> float:
        return math.floor(self + 0.5) if digits is None else round(round(self * 10**digits) / 10**digits, digits)

    def __floordiv__(self, other: Any) -> float:
        return float(math.floor(self / other))

    def __format__(self, specification: str) -> str:
        return "?"
