"""`Criterion`: how a sweep ranks its points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number, one_of
from tdmc_agents.measures import Measure, Measures, Scale, one_measure
from tdmc_agents.measures.statistics import MISSING, STATISTICS, Estimate, share

SWEEP_STATISTICS = (*STATISTICS, "share")


@dataclass(frozen=True)
class Criterion:
    """A statistic of `function`, whose name is `measure`. "share" is the share of seeds that reach `threshold`."""

    measure: str
    function: Measure
    statistic: str
    threshold: float | None

    @classmethod
    def of(cls, measure: Measures, statistic: str | None, threshold: float | None) -> Criterion:
        name, function = one_measure(measure)
        statistic = statistic or (function.ranked_by if threshold is None else "share")
        if (one_of("statistic", statistic, SWEEP_STATISTICS) == "share") != (threshold is not None):
            raise ValueError('The statistic "share" needs a threshold, and no other statistic takes one')
        if threshold is not None:
            checked_number("threshold", threshold, float)
        return cls(name, function, statistic, threshold)

    def refusal(self, reason: str) -> ValueError:
        """The error of a sweep whose values are not finite enough to be ranked."""
        cause = self.function.why_not_finite
        return ValueError(f"The points cannot be ranked by {self}: {reason}, because of {cause}.")

    def __str__(self) -> str:
        if self.threshold is None:
            return f"{STATISTICS[self.statistic]} {self.measure}"
        return f"share of seeds with {self.measure} {'>=' if self.function.sign > 0 else '<='} {self.threshold:g}"

    def estimate(self, values: NDArray[np.float64], scale: Scale) -> Estimate:
        """The statistic over seeds, which are the first axis."""
        if self.threshold is None:
            return scale.estimate(values, self.statistic, name=self.measure)
        found = share(self.function.sign * values >= self.function.sign * self.threshold)
        missing = np.isnan(values).any(axis=0)
        return Estimate.of(
            np.where(missing, np.nan, found.value), found.low, found.high, np.where(missing, MISSING, "")
        )

    def ranking(self, statistics: Any, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """The points from best to worst, with NaN last. The mean breaks ties, and if seeds that loop have made that
        infinite, then how few they are, and then the mean of the others."""
        gains = self.function.sign * values
        merit = self.function.sign * statistics if self.threshold is None else statistics
        finite = np.isfinite(gains)
        with np.errstate(invalid="ignore"):
            keys = merit, gains.mean(axis=0), np.where(finite, 0, np.sign(gains)).sum(axis=0)
        return np.lexsort([-key for key in reversed((*keys, np.where(finite, gains, 0).sum(axis=0)))])
