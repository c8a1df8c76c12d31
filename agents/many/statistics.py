"""What many seeds show: a typical value with its interval, and how often one agent beats another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.compiler.fields import checked_number
from tdmc_agents.core.settings import one_of

STATISTICS = {"mean": "mean", "median": "median", "iqm": "interquartile mean"}
RESAMPLES = 2000


class Estimate(NamedTuple):
    """A statistic, and the ends of its confidence interval over seeds."""

    value: Any
    low: Any
    high: Any

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def _weights(n: int, resamples: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """How often each of n seeds is in each resample. Row 0 is the sample itself."""
    rows = [np.ones(n), *(np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(resamples))]
    return np.array(rows, np.float64)


def _weighted(column: NDArray[np.float64], weights: NDArray[np.float64], statistic: str) -> NDArray[np.float64]:
    n = len(column)
    if statistic == "mean":
        finite = np.isfinite(column)
        total = weights @ np.where(finite, column, 0)
        for infinity in np.unique(column[~finite]):
            total = total + np.where(weights @ (column == infinity) > 0, infinity, 0)
        return total / n
    order = np.argsort(column)
    ranks = np.cumsum(weights[:, order], axis=1)
    if statistic == "median":
        return sum(column[order][(ranks <= middle).sum(axis=1)] for middle in ((n - 1) // 2, n // 2)) / 2  # type: ignore[return-value]
    shares = np.diff(np.clip(ranks, n // 4, n - n // 4), axis=1, prepend=n // 4)
    return _weighted(column[order], shares, "mean") * n / (n - 2 * (n // 4))


def _tail(confidence: float) -> float:
    return (1 - checked_number("confidence", confidence, float, 0, 1)) / 2


def _interval(samples: NDArray[np.float64], confidence: float) -> tuple[float, float, float]:
    tail = _tail(confidence)
    low, high = np.quantile(samples[1:], [tail, 1 - tail], method="inverted_cdf")
    return samples[0], low, high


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
    weights = _weights(len(array), resamples, np.random.default_rng(0))
    columns = array.reshape(len(array), -1).T
    results = np.full((len(columns), 3), np.nan)
    with np.errstate(invalid="ignore"):
        for i in np.flatnonzero(~np.isnan(columns).any(axis=1)):
            same = (columns[i] == columns[i, 0]).all()
            results[i] = columns[i, 0] if same else _interval(_weighted(columns[i], weights, statistic), confidence)
    if len(array) == 1:
        results[:, 1:] = np.nan
    return Estimate(*(result.reshape(array.shape[1:])[()] for result in results.T))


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
    rng = np.random.default_rng(0)
    our_weights = _weights(len(ours), RESAMPLES, rng)
    below = np.pad(np.cumsum(_weights(len(theirs), RESAMPLES, rng), axis=1), ((0, 0), (1, 0)))
    beaten = (below[:, np.searchsorted(theirs, ours, "left")] + below[:, np.searchsorted(theirs, ours, "right")]) / 2
    return Estimate(*_interval((our_weights * beaten).sum(axis=1) / (len(ours) * len(theirs)), confidence))
