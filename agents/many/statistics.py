"""What many seeds show: a typical value with its interval, and how often one agent beats another."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.compiler.fields import checked_number
from tdmc_agents.core.settings import one_of

STATISTICS = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}
RESAMPLES = 2000
CELLS = 2**20
"""How many weights are held at once."""


class Estimate(NamedTuple):
    """A statistic, and the ends of its confidence interval over seeds."""

    value: Any
    low: Any
    high: Any

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return f"{self.value:{spec}}"
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def _weights(n: int, resamples: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """How often each of n seeds is in each resample, some resamples at a time. The first is the sample itself."""
    yield np.ones((1, n), np.int64)
    most = max(CELLS // n, 1)
    for first in range(0, resamples, most):
        rows = min(most, resamples - first)
        drawn = rng.integers(n, size=(rows, n)) + n * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * n).reshape(rows, n)


def _shares(n: int, resamples: int, cut: int) -> Iterator[NDArray[np.float64]]:
    """The weights of the sorted seeds that remain in each resample without its `cut` lowest and `cut` highest."""
    for weights in _weights(n, resamples, np.random.default_rng(0)):
        yield np.diff(np.clip(weights.cumsum(axis=1), cut, n - cut), axis=1, prepend=cut).astype(np.float64)


@functools.lru_cache(maxsize=2)
def _remembered_shares(n: int, resamples: int, cut: int) -> list[NDArray[np.float64]]:
    """A table asks for the same resamples hundreds of times, and drawing them is most of the work."""
    return list(_shares(n, resamples, cut))


def _trimmed_means(ordered: NDArray[np.float64], kept: NDArray[np.float64], cut: int) -> NDArray[np.float64]:
    """For each resample and each sorted column, the mean of what `_shares` keeps."""
    n, finite = len(ordered), np.isfinite(ordered)
    totals = kept @ np.where(finite, ordered, 0)
    for infinity in np.unique(ordered[np.isinf(ordered)]):
        totals += np.where(kept @ (ordered == infinity) > 0, infinity, 0)
    return totals / (n - 2 * cut)


def _tail(confidence: float) -> float:
    return (1 - checked_number("confidence", confidence, float, 0, 1)) / 2


def _interval(samples: NDArray[np.float64], confidence: float) -> NDArray[np.float64]:
    tail = _tail(confidence)
    low, high = np.quantile(samples[1:], [tail, 1 - tail], axis=0, method="inverted_cdf")
    return np.array([samples[0], low, high])


def estimate(
    values: ArrayLike, statistic: str = "mean", confidence: float = 0.95, resamples: int = RESAMPLES
) -> Estimate:
    """The "mean", "median" or interquartile mean, "iqm", over seeds, which are the first axis.

    It is NaN where any seed is NaN. The interval is a percentile bootstrap: NaN for one seed, and with no width where
    all the seeds agree.
    """
    one_of("statistic", statistic, STATISTICS)
    array = np.asarray(values, np.float64)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError("An estimate needs a value for at least one seed")
    n, resamples = len(array), checked_number("resamples", resamples, int, 1)
    ordered, cut = np.sort(array.reshape(n, -1), axis=0), {"mean": 0, "median": (n - 1) // 2, "iqm": n // 4}[statistic]
    with np.errstate(invalid="ignore"):
        shares = (_remembered_shares if n * resamples <= 4 * CELLS else _shares)(n, resamples, cut)
        samples = [_trimmed_means(ordered, kept, cut) for kept in shares]
        results = _interval(np.concatenate(samples), confidence)
    results = np.where((ordered[0] == ordered[-1]) | np.isnan(ordered[-1]), ordered[-1], results)
    if n == 1:
        results[1:] = np.nan
    return Estimate(*(result.reshape(array.shape[1:])[()] for result in results))


def share(successes: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The share of seeds, which are the first axis, that succeeded, with Clopper and Pearson's exact interval.

    A bootstrap would claim certainty whenever every seed succeeds, which is the case that matters most.
    """
    from scipy.special import betaincinv

    array, tail = np.asarray(successes, bool), _tail(confidence)
    if array.ndim == 0 or len(array) == 0:
        raise ValueError("A share needs at least one seed")
    n, k = len(array), array.sum(axis=0)
    low = np.where(k == 0, 0.0, betaincinv(k, n - k + 1, tail))
    high = np.where(k == n, 1.0, betaincinv(k + 1, n - k, 1 - tail))
    return Estimate(k / n, low[()], high[()])


def probability_of_improvement(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The chance that a random seed of A scores higher than a random seed of B. A tie counts as a half."""
    ours, theirs = np.asarray(a, np.float64), np.sort(np.asarray(b, np.float64))
    if any(scores.ndim != 1 or not len(scores) or np.isnan(scores).any() for scores in (ours, theirs)):
        raise ValueError("Each side needs one score for each seed, and none may be NaN")
    lower, upper = (np.searchsorted(theirs, np.sort(ours), side) for side in ("left", "right"))
    rng, wins = np.random.default_rng(0), []
    for resample in range(RESAMPLES + 1):
        our_weights, their_weights = (
            np.bincount(rng.integers(n, size=n), minlength=n) if resample else np.ones(n)
            for n in (len(ours), len(theirs))
        )
        below = np.append(0, their_weights.cumsum())
        wins.append(our_weights @ (below[lower] + below[upper]) / 2)
    chances = _interval(np.array(wins) / (len(ours) * len(theirs)), confidence)
    if min(len(ours), len(theirs)) == 1:
        chances[1:] = np.nan
    return Estimate(*chances)
