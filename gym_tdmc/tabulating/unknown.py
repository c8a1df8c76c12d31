"""`Unknown` takes the place of an attribute that may be of no account, such as a running total or a history.

Whatever is computed from it is unknown too. Where Python needs to know whether it is true, an `Oracle` gives each
answer in turn. If the outcomes are the same for all of them, in every state, then the attribute does not matter.
Any other real value is given only where `destinations` allows it.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from gym_tdmc.compiler.origins import in_our_packages, release_of
from gym_tdmc.tabulating.destinations import ELSEWHERE, RECORD, THRESHOLD, destination

Path = tuple[Any, ...]
"""The way to a value: the number of a layer, the name of its attribute, and then any further names and keys."""

PLAIN = (int, float)
MOST_ANSWERS = 64
FAR = 2**60


class MayMatter(BaseException):
    """The true values of some attributes are needed."""

    def __init__(self, sources: frozenset[Path]) -> None:
        self.sources = sources


class Oracle:
    """Answers the questions of one run by their order, and goes through every list of answers."""

    def __init__(self) -> None:
        self.answers: list[int] = []
        self.counts: list[int] = []
        self.subjects: list[frozenset[Path]] = []
        """What each question was first about."""
        self.asked = 0
        """How many questions the current run has had."""
        self.truths: dict[int, tuple[Unknown, bool]] = {}
        """The comparisons that it has had an answer to."""
        self.sources: frozenset[Path] = frozenset()

    def ask(self, sources: frozenset[Path], options: Sequence[Any]) -> Any:
        turn = self.asked
        self.asked = turn + 1
        if not turn:
            self.truths.clear()
        if not sources <= self.sources:
            self.sources |= sources
        if turn == len(self.answers):
            self.answers.append(0)
            self.counts.append(1)
            self.subjects.append(sources)
        if self.counts[turn] < len(options):
            self.counts[turn] = len(options)
            if math.prod(self.counts) > MOST_ANSWERS:
                raise MayMatter(self.sources)
        return options[self.answers[turn] % len(options)]

    def truth(self, comparison: Unknown) -> bool:
        """The same answer however often one run asks."""
        if not self.asked or id(comparison) not in self.truths:
            self.truths[id(comparison)] = comparison, self.ask(comparison.sources, (False, True))
        return self.truths[id(comparison)][1]

    def begin(self) -> None:
        self.answers, self.counts, self.subjects, self.sources = [], [], [], frozenset()

    def advance(self) -> bool:
        """Go on to the next list of answers, if there is one."""
        for turn, count in enumerate(self.counts):
            self.answers[turn] = (self.answers[turn] + 1) % count
            if self.answers[turn]:
                return True
        return False


class Unknown:
    """It depends on the attributes in `sources`.

    `shift` is the number that has been added to the one source, if that is all; False for a comparison; or else None.
    """

    __slots__ = ("oracle", "shift", "sources", "sums")
    oracle: Oracle
    sources: frozenset[Path]
    shift: Any
    sums: dict[float, Unknown] | None
    """What adding each number has given, since the attribute itself has the same added again and again."""

    def __init__(self, oracle: Oracle, sources: frozenset[Path], shift: Any = None) -> None:
        self.oracle, self.sources, self.shift = oracle, sources, shift
        self.sums = {} if type(shift) in PLAIN else None

    def _derive(self, *others: Any, **named: Any) -> Unknown:
        sources = self.sources
        for other in others:
            if type(other) is Unknown:
                sources = sources | other.sources
        return Unknown(self.oracle, sources)

    def __add__(self, other: Any) -> Unknown:
        if (sums := self.sums) is None or type(other) not in PLAIN:
            return self._derive(other)
        if other not in sums:
            sums[other] = Unknown(self.oracle, self.sources, self.shift + other)
        return sums[other]

    def __sub__(self, other: Any) -> Unknown:
        return self + -other if type(other) in PLAIN else self._derive(other)

    def __getattr__(self, name: str) -> Unknown:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __setitem__(self, key: Any, value: Any = None) -> None:
        pass

    __delitem__ = __setitem__

    def _real(self, recorded: tuple[Any, ...], extremes: tuple[Any, ...] = ()) -> Any:
        """One of two values for a record, so that what keeps it is seen to differ, or one of the extremes."""
        found = destination(sys._getframe(2))
        if found == ELSEWHERE or (found == THRESHOLD and not extremes):
            raise MayMatter(self.sources)
        return self.oracle.ask(self.sources, recorded if found == RECORD else extremes)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads it."""
        module = sys._getframe(1).f_globals.get("__name__", "")
        if not (in_our_packages(module) or release_of(module)):
            raise MayMatter(self.sources)
        return Unknown

    def __iter__(self) -> Iterator[Unknown]:
        return iter([self._derive()] * self._real((1, 2)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = (), **options: Any) -> Unknown:
        if any(type(target) is not Unknown for target in out):
            raise MayMatter(self.sources)
        return self._derive(*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Unknown:
        return self._derive(*args)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._real((1.0, 2.0)), dtype)

    def __bool__(self) -> bool:
        return self.oracle.truth(self) if self.shift is False else self.oracle.ask(self.sources, (False, True))

    def __contains__(self, item: Any) -> bool:
        return self.oracle.ask(self.sources, (False, True))

    def __int__(self) -> int:
        return self._real((1, 2), (-FAR, FAR))

    def __float__(self) -> float:
        return self._real((1.0, 2.0), (-math.inf, math.inf))

    def __len__(self) -> int:
        return self._real((1, 2), (0, FAR))

    def __index__(self) -> NoReturn:
        raise MayMatter(self.sources)

    __hash__ = __index__

    def __format__(self, specification: str = "") -> str:
        return self._real(("?",))

    __str__ = __format__


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[[Unknown, Any], Any]:
    def method(self: Unknown, other: Any) -> Any:
        if type(other) is float and math.isinf(other):  # such as a limit that is turned off
            return compare(0, other)
        return Unknown(self.oracle, self.sources | other.sources if type(other) is Unknown else self.sources, False)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    for _method in sorted({f"__{_name}__", f"__r{_name}__"} - set(vars(Unknown))):
        setattr(Unknown, _method, Unknown._derive)
for _name in ("neg", "pos", "abs", "invert", "round", "floor", "ceil", "call", "getitem", "copy", "deepcopy"):
    setattr(Unknown, f"__{_name}__", Unknown._derive)
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Unknown, f"__{_name}__", _comparing(getattr(operator, _name)))
