"""What many seeds show: a typical value with its interval, and how often one agent beats another.

Seeds are far from normal: most may tie at the optimum, while a few that a small sample misses lie far away. So every
interval allows for seeds that were not drawn. Those of a share and of a median are exact. They are also cases of one
method, which serves the interquartile mean, a bounded mean and the probability of improvement: weigh the seeds at
random (the Bayesian bootstrap), along with one more that is as low, or as high, as a seed can be. A mean without bounds
has no such guarantee, and `_student` says what is done for it.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.checks import checked_number, one_of

Floats = NDArray[np.float64]
Bounds = tuple[float, float]

STATISTICS = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}
UNBOUNDED: Bounds = (-math.inf, math.inf)
RESAMPLES = 2000
MOST_WEIGHTS = 2**19
"""How many weights are held at once."""
FAR, ORDINARY, FARTHER = 9, 3, 4
"""Seeds that were not drawn may lie 9 standard deviations from the mean, and 4 more for each one beyond 3 at which the
farthest drawn seed lies. These are fitted to real seeds, and benchmarks/interval_coverage.py tries them on others."""
LEAST_SEEDS, LEAST_DIFFERENT = 20, 5
"""How many seeds there must be, and how many must differ from the middle one, for their spread to bound a mean."""

TOO_FEW, ALIKE, INFINITE, MISSING = "too few seeds", "too few seeds differ", "infinite values", "missing values"
BRACKETS = "In [ ]: the 95% interval over seeds, or why there is none."


class _Numbers(NamedTuple):
    value: Any
    low: Any
    high: Any


class Estimate(_Numbers):
    """A statistic, and the ends of its confidence interval over seeds. It unpacks as those three.

    Where the seeds cannot support an interval its ends are NaN, and `withheld` says why.
    """

    withheld: Any = ""

    @classmethod
    def of(cls, value: Any, low: Any = np.nan, high: Any = np.nan, withheld: Any = "") -> Estimate:
        """An estimate without an interval wherever there is a reason in `withheld`."""
        value = np.asarray(value, np.float64)
        reasons = np.broadcast_to(np.asarray(withheld, object), value.shape).copy()
        result = cls(value[()], *(np.where(reasons == "", end, np.nan)[()] for end in (low, high)))
        result.withheld = reasons[()]
        return result

    def at(self, index: Any) -> Estimate:
        """A part of an estimate that holds arrays."""
        return Estimate.of(*(column[index] for column in (*self, self.withheld)))

    def __format__(self, spec: str) -> str:
        value = "-" if np.isnan(self.value) else f"{self.value:{spec}}"
        if np.isnan(self.low):
            return f"{value} [{self.withheld}]" if self.withheld else value
        # Rounding must not close an interval, so its ends get up to three more digits.
        for extra in range(4):
            finer = re.sub(r"(?<=\.)\d+", lambda digits: str(int(digits[0]) + extra), spec)  # noqa: B023
            if (low := f"{self.low:{finer}}") != (high := f"{self.high:{finer}}"):
                return f"{value} [{low}, {high}]"
        return f"{value} [{self.low:{spec}}, {self.high:{spec}}]"


def _tail(confidence: float) -> float:
    if checked_number("confidence", confidence, float, 0, 1) in (0, 1):
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, and not {confidence!r}")
    return (1 - confidence) / 2


def _random_weights(n: int, rows: int, rng: np.random.Generator) -> Floats:
    weights = rng.standard_exponential((rows, n))
    return weights / weights.sum(axis=1, keepdims=True)


def _chunks(resamples: int, n: int) -> list[int]:
    most = max(MOST_WEIGHTS // n, 1)
    return [min(most, resamples - first) for first in range(0, resamples, most)]


def _trimmed_weights(n: int, resamples: int, trim: float) -> Iterator[Floats]:
    """Random weights for n sorted values, some resamples at a time, without the share `trim` at each end."""
    rng = np.random.default_rng(0)
    for rows in _chunks(resamples, n):
        kept = np.clip(_random_weights(n, rows, rng).cumsum(axis=1), trim, 1 - trim)
        yield np.diff(kept, axis=1, prepend=trim) / (1 - 2 * trim)


@functools.lru_cache(maxsize=2)
def _remembered_weights(n: int, resamples: int, trim: float) -> list[Floats]:
    """A table asks for the same resamples hundreds of times, and drawing them is most of the work."""
    return list(_trimmed_weights(n, resamples, trim))


def _weighted(weights: Floats, values: Floats) -> Floats:
    """`weights @ values`, in which an infinite value counts only where it has some weight."""
    totals = weights @ np.where(np.isfinite(values), values, 0)
    for infinity in np.unique(values[np.isinf(values)]):
        rows = (values == infinity).any(axis=1)
        totals += np.where(weights[:, rows] @ (values[rows] == infinity) > 0, infinity, 0)
    return totals


def _with_one_more(ordered: Floats, trim: float, bounds: Bounds, tail: float, resamples: int) -> tuple[Any, ...]:
    """The interval of a trimmed mean, from random weights on the seeds and on one more at a bound."""
    n, columns = ordered.shape
    centre = np.nan_to_num(ordered[n // 2], posinf=0, neginf=0)  # so that ties come out exactly
    lowest, highest = (np.full((1, columns), bound) for bound in bounds)
    sides = np.vstack([lowest, ordered]) - centre, np.vstack([ordered, highest]) - centre
    draw = _remembered_weights if n * resamples <= 8 * MOST_WEIGHTS else _trimmed_weights
    lows, highs, outermost = [], [], []
    for weights in draw(n + 1, resamples, trim):
        lows.append(np.nan_to_num(_weighted(weights, sides[0]), nan=-np.inf, posinf=np.inf, neginf=-np.inf))
        highs.append(np.nan_to_num(_weighted(weights, sides[1]), nan=np.inf, posinf=np.inf, neginf=-np.inf))
        outermost.append(weights[:, [0, -1]] > 0)
    low = np.quantile(np.concatenate(lows), tail, axis=0, method="inverted_cdf")
    high = np.quantile(np.concatenate(highs), 1 - tail, axis=0, method="inverted_cdf")
    endless = np.isinf(bounds) & (np.concatenate(outermost).mean(axis=0) >= tail)
    return centre + low, centre + high, TOO_FEW if endless.any() else ""


def _order_statistics(ordered: Floats, tail: float) -> tuple[Any, ...]:
    """The exact interval of a median: the number of seeds below it is binomial."""
    from scipy.special import bdtr

    n = len(ordered)
    rank = int((bdtr(np.arange(n // 2 + 1), n, 0.5) <= tail).sum())
    return ordered[rank - 1], ordered[-rank], "" if rank else TOO_FEW


def _student(ordered: Floats, tail: float, stray: float) -> tuple[Any, ...]:
    """Student's interval for a mean, stretched on the side of the skew, and never narrower than unseen seeds allow.

    A kind of seed that makes up 1 - tail^(1/n) of them all is absent from n seeds with probability `tail`.
    """
    from scipy.special import stdtrit

    n, mean = len(ordered), ordered.mean(axis=0)
    if n < LEAST_SEEDS:
        return mean, mean, TOO_FEW
    deviation, t = ordered.std(axis=0, ddof=1), stdtrit(n - 1, 1 - tail)
    scaled = (ordered - mean) / ordered.std(axis=0)
    # The first term of the Cornish-Fisher expansion of the studentized mean.
    stretch = (scaled * scaled * scaled).mean(axis=0) * (2 * t**2 + 1) / (6 * math.sqrt(n))

    def reach(stretch: Floats, farthest: Floats) -> Floats:
        distance = np.maximum(deviation * (FAR + FARTHER * np.maximum(farthest - ORDINARY, 0)), stray)
        return np.maximum(deviation * (t + np.maximum(stretch, 0)) / math.sqrt(n), distance * (1 - tail ** (1 / n)))

    # Exact values of equally good policies differ by rounding, which is no spread.
    middle = ordered[n // 2]
    different = (np.abs(ordered - middle) > 1e-12 * np.abs(middle)).sum(axis=0)
    reasons = np.where(np.isinf(ordered).any(axis=0), INFINITE, np.where(different < LEAST_DIFFERENT, ALIKE, ""))
    return mean - reach(-stretch, -scaled[0]), mean + reach(stretch, scaled[-1]), reasons


def outside(values: Floats, bounds: Bounds) -> NDArray[np.bool_]:
    """Which values pass the bounds by more than rounding could."""
    return (values < bounds[0] - 1e-9) | (values > bounds[1] + 1e-9)


def estimate(
    values: ArrayLike,
    statistic: str = "mean",
    confidence: float = 0.95,
    resamples: int = RESAMPLES,
    *,
    bounds: Bounds = UNBOUNDED,
    stray: float = 0.0,
) -> Estimate:
    """The "mean", "median" or interquartile mean, "iqm", over seeds, which are the first axis.

    It is NaN where any seed is NaN. `bounds` are the least and the most that any seed could give. With both, a mean
    has an interval for any number of seeds, and also where they all agree. Without both, its interval allows for rare
    seeds that lie at least `stray` from the rest.
    """
    one_of("statistic", statistic, STATISTICS)
    array, tail = np.asarray(values, np.float64), _tail(confidence)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError("An estimate needs a value for at least one seed")
    n, resamples = len(array), checked_number("resamples", resamples, int, 1)
    (least, most), stray = bounds, checked_number("stray", stray, float, 0)
    if not least < most or outside(array, bounds).any():
        raise ValueError(f"bounds must be a low and a higher number that every value lies between, not {bounds!r}")
    ordered = np.sort(np.clip(array.reshape(n, array.size // n), least, most), axis=0)
    cut = {"mean": 0, "median": (n - 1) // 2, "iqm": n // 4}[statistic]
    with np.errstate(invalid="ignore", divide="ignore"):
        kept = ordered[cut : n - cut]
        value = np.where(kept[0] == kept[-1], kept[0], kept.mean(axis=0))
        if statistic == "median":
            low, high, reasons = _order_statistics(ordered, tail)
        elif statistic == "mean" and np.isinf(bounds).any():
            low, high, reasons = _student(ordered, tail, stray)
        else:
            low, high, reasons = _with_one_more(ordered, 0.25 if statistic == "iqm" else 0, bounds, tail, resamples)
    missing = np.isnan(ordered[-1])
    columns = (
        np.where(missing, np.nan, value),
        np.clip(low, least, value),
        np.clip(high, value, most),
        np.where(missing, MISSING, np.where(np.isnan(value), INFINITE, reasons)),
    )
    return Estimate.of(*(column.reshape(array.shape[1:]) for column in columns))


def share(successes: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The share of seeds, which are the first axis, that succeeded, with Clopper and Pearson's exact interval."""
    from scipy.special import betaincinv

    array, tail = np.asarray(successes, bool), _tail(confidence)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError("A share needs at least one seed")
    n, k = len(array), array.sum(axis=0)
    low = np.where(k == 0, 0.0, betaincinv(k, n - k + 1, tail))
    high = np.where(k == n, 1.0, betaincinv(k + 1, n - k, 1 - tail))
    return Estimate.of(k / n, low, high)


def probability_of_improvement(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The chance that a random seed of A scores higher than a random seed of B. A tie counts as a half."""
    ours, theirs, tail = np.asarray(a, np.float64), np.asarray(b, np.float64), _tail(confidence)
    if any(scores.ndim != 1 or not len(scores) or np.isnan(scores).any() for scores in (ours, theirs)):
        raise ValueError("Each side needs one score for each seed, and none may be NaN")
    lower, upper = (np.searchsorted(np.sort(theirs), np.sort(ours), side) for side in ("left", "right"))
    value = (lower + upper).mean() / 2 / len(theirs)
    rng, lows, highs = np.random.default_rng(0), [], []
    for rows in _chunks(RESAMPLES, len(ours) + len(theirs)):
        # Each side's first weight is that of one more seed. Every pair with one in it is lost, or else won.
        our_weights, their_weights = (_random_weights(len(side) + 1, rows, rng) for side in (ours, theirs))
        our_weights, their_weights[:, 0] = our_weights[:, 1:], 0
        below = their_weights.cumsum(axis=1)
        wins = (our_weights * (below[:, lower] + below[:, upper])).sum(axis=1) / 2
        lows.append(wins)
        highs.append(wins + 1 - our_weights.sum(axis=1) * below[:, -1])
    low, high = np.quantile(np.concatenate(lows), tail), np.quantile(np.concatenate(highs), 1 - tail)
    return Estimate.of(value, min(low, value), max(high, value))
