"""Stand-ins for NumPy's generators. They take the same arguments and give the same types, but `Branches` chooses."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_tdmc.tabulating.branches import MOST_RUNS, Branches, Endless, Weights
from gym_tdmc.tabulating.refusals import Refusal, current_line
from gym_tdmc.tabulating.uniform import Uniform, continuous_draw

_real = np.random.default_rng(0)
"""Raises NumPy's own errors for bad arguments."""
DISCRETE = {"bytes", "logseries", "multivariate_hypergeometric", "permuted", "random_integers", "spawn", "zipf"}
"""Of the methods that have no stand-in, those that are not continuous draws."""


class Distribution(NamedTuple):
    """Of the whole numbers from `first` on."""

    first: int
    weights: Weights


def _check_width(count: float) -> None:
    if count > MOST_RUNS:
        raise Refusal(f"{current_line()} draws one of more than {MOST_RUNS:,} values")


@functools.lru_cache(maxsize=256)
def even(count: int) -> Weights:
    _check_width(count)
    return (1 / count,) * count


def _from_logs(
    first: int, last: float, log_weight: Callable[[int], float], kind: type[Weights] = tuple
) -> Distribution:
    _check_width(last - first)
    logs = np.array([log_weight(k) for k in range(first, int(last) + 1)])
    weights = np.exp(logs - logs.max())
    return Distribution(first, kind((weights / weights.sum()).tolist()))


def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@functools.lru_cache(maxsize=4096)
def _binomial(n: int, p: float) -> Distribution:
    _real.binomial(n, p)
    if p in (0, 1):
        return Distribution(int(n * p), (1.0,))
    return _from_logs(0, n, lambda k: _log_choose(n, k) + k * math.log(p) + (n - k) * math.log1p(-p))


@functools.lru_cache(maxsize=4096)
def _poisson(mean: float) -> Distribution:
    _real.poisson(mean)
    if mean == 0:
        return Distribution(0, (1.0,))
    reach = 10 * math.sqrt(mean) + 25  # beyond which is less than rounding
    first = max(int(mean - reach), 0)
    return _from_logs(first, mean + reach, lambda k: k * math.log(mean) - math.lgamma(k + 1), Endless)


@functools.lru_cache(maxsize=4096)
def _negative_binomial(n: float, p: float) -> Distribution:
    _real.negative_binomial(n, p)
    if p == 1:
        return Distribution(0, (1.0,))
    last = (n + 10 * math.sqrt(n) + 40) / p
    return _from_logs(0, last, lambda k: _log_choose(k + n - 1, k) + k * math.log1p(-p), Endless)


def _geometric(p: float) -> Distribution:
    return Distribution(1, _negative_binomial(1, p).weights)


@functools.lru_cache(maxsize=4096)
def _hypergeometric(good: int, bad: int, n: int) -> Distribution:
    _real.hypergeometric(good, bad, n)
    return _from_logs(max(n - bad, 0), min(good, n), lambda k: _log_choose(good, k) + _log_choose(bad, n - k))


@functools.lru_cache(maxsize=4096)
def _between(low: int, high: int) -> Distribution:
    _real.integers(low, high)
    return Distribution(int(low), even(int(high) - int(low)))


@functools.lru_cache(maxsize=4096)
def _normalized(count: int, chances: Weights) -> Weights:
    total = math.fsum(chances)
    _real.choice(count, p=np.divide(chances, total) if abs(total - 1) < 1e-3 else chances)  # float32 has more leeway
    return tuple([chance / total for chance in chances])


@functools.lru_cache(maxsize=256)
def _merged(values: tuple[Any, ...], weights: Weights) -> Weights:
    """The first of equal values gets the weight of them all, as the tens of a deck of cards do."""
    merged = [0.0] * len(values)
    firsts: dict[Any, int] = {}
    for index, (value, weight) in enumerate(zip(values, weights, strict=True)):
        merged[firsts.setdefault(value, index)] += weight
    return tuple(merged)


SCALARS = {int, float, np.int64, np.float64, np.int32, np.float32}


class Draws:
    """What `Generator` and `RandomState` have in common."""

    def __init__(self, branches: Branches, new_uniform: type[Uniform]) -> None:
        super().__init__(np.random.PCG64(0))  # type: ignore[call-arg]
        self.branches, self.new_uniform = branches, new_uniform

    def _each(self, draw: Callable[..., Any], size: Any, dtype: Any, *parameters: Any) -> Any:
        """One draw, or an array of them with the parameters broadcast."""
        arrays = [np.asarray(each) for each in parameters]
        shape = np.broadcast_shapes(*(each.shape for each in arrays)) if size is None else size
        result = np.empty(shape, dtype)
        columns = [np.broadcast_to(each, result.shape).ravel().tolist() for each in arrays]
        result.ravel()[:] = drawn = [draw(*row) for row in zip(*columns, strict=True)]
        return drawn[0] if size is None and not result.ndim else result

    def _count(self, law: Callable[..., Distribution], size: Any, *parameters: Any) -> Any:
        if size is None and SCALARS.issuperset(map(type, parameters)):
            first, weights = law(*parameters)
            return first + self.branches.choose(weights)
        numbers = [each + 0 if isinstance(each, bool) else each for each in parameters]
        return self._each(lambda *row: self._count(law, None, *[+x for x in row]), size, np.int64, *numbers)

    def random(self, size: Any = None, dtype: Any = None) -> Any:
        return self.new_uniform() if size is None else self.uniform(size=size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(low) in SCALARS and type(high) in SCALARS:
            return self.random() * (high - low) + low
        return self._each(lambda low, high: self.random() * (high - low) + low, size, object, low, high)

    def _whole(self, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool = False) -> Any:
        low, high = (0, low) if high is None else (low, high)
        drawn = self._count(_between, size, low, np.add(high, 1) if endpoint else high)
        if isinstance(drawn, np.ndarray):
            return drawn.astype(dtype)
        return dtype(drawn) if isinstance(dtype, type) else np.dtype(dtype).type(drawn)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._count(_binomial, size, n, p)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        if size is None and type(lam) in SCALARS:  # the usual case, with no further call
            first, weights = _poisson(lam)
            return first + self.branches.choose(weights)
        return self._count(_poisson, size, lam)

    def geometric(self, p: Any, size: Any = None) -> Any:
        return self._count(_geometric, size, p)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self._count(_negative_binomial, size, n, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        return self._count(_hypergeometric, size, ngood, nbad, nsample)

    def multinomial(self, n: int, pvals: Any, size: Any = None) -> Any:
        counts, chances = np.zeros_like(_real.multinomial(n, pvals, size)), np.asarray(pvals, float).tolist()
        for row in counts.reshape(-1, len(chances)):
            left, rest = int(n), 1.0
            for index, chance in enumerate(chances[:-1]):
                row[index] = self.binomial(left, 1.0 if chance > rest - 1e-15 else chance / rest)
                left, rest = left - int(row[index]), rest - chance
            row[-1] = left
        return counts

    def _picks(self, weights: Weights, count: int, replace: bool) -> list[int]:
        if replace:
            return [self.branches.choose(weights) for _ in range(count)]
        left, picks = dict(enumerate(weights)), []
        if count > len(weights) - weights.count(0):
            raise ValueError("Cannot take a larger sample than the population without replacement")
        for _ in range(count):
            total = math.fsum(left.values())
            picks.append(list(left)[self.branches.choose(tuple([weight / total for weight in left.values()]))])
            del left[picks[-1]]
        return picks

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        values = np.asarray(a)
        count = values.shape[axis] if values.ndim else operator.index(values.item())
        if count < 1 or not (shuffle or replace):
            _real.choice(a, size)
            raise Refusal(f"{current_line()} calls choice in a way that cannot be followed")
        weights = even(count) if p is None else _normalized(count, tuple(np.asarray(p, float).tolist()))
        if size is None:
            if values.ndim == 1 and not values.dtype.hasobject:
                weights = _merged(tuple(values.tolist()), weights)
            index = self.branches.choose(weights)
            return index if not values.ndim else values[index] if axis == 0 else values.take(index, axis)
        indices = np.array(self._picks(weights, int(np.prod(size)), replace), np.int64).reshape(size)
        return values.take(indices, axis) if values.ndim else indices

    def permutation(self, x: Any, axis: int = 0) -> Any:
        values = np.arange(x) if isinstance(x, int | np.integer) else np.asarray(x)
        count = values.shape[axis]
        return values.take(self._picks(even(count), count, replace=False), axis) if count else values.copy()

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, np.ndarray):
            x[...] = self.permutation(x, axis)
        else:
            for place, item in enumerate([x[index] for index in self.permutation(len(x)).tolist()]):
                x[place] = item

    def seed(self, a: Any = None, version: int = 2, *, seed: Any = None) -> None:
        if a is not None or seed is not None:
            raise fixed_seed(current_line())


def fixed_seed(where: str) -> Refusal:
    return Refusal(
        f"{where} seeds a generator with a number of its own, so the draws are not random",
        "Seed it only with the seed that reset is given.",
    )


def refusing(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        if name in DISCRETE or "state" in name or "bits" in name:
            raise Refusal(f"{current_line()} calls {name}, whose outcomes cannot be listed")
        raise continuous_draw(current_line())

    return refuse


class GeneratorStandIn(Draws, np.random.Generator):  # type: ignore[misc]
    """A subclass, since SciPy and others check that they are given a `Generator`."""

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return self._whole(low, high, size, dtype, endpoint)


class RandomStateStandIn(Draws, np.random.RandomState):  # type: ignore[misc]
    """For the functions of `np.random`."""

    random_sample = Draws.random

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self._whole(low, high, size, dtype)


for _stand_in in (GeneratorStandIn, RandomStateStandIn):
    for _name, _member in vars(_stand_in.__bases__[1]).items():
        if callable(_member) and not _name.startswith("_") and getattr(_stand_in, _name) is _member:
            setattr(_stand_in, _name, refusing(_name))
