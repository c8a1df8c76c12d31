"""`Criterion`: how a sweep ranks its points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import checked_number, one_of
from tdmc_agents.measures import MEASURES, Regret, Scale
from tdmc_agents.measures.statistics import MISSING, STATISTICS, Estimate, share

SWEEP_MEASURES = ("score", "regret", "value", "episode_regret", "episode_return", "return")
SWEEP_STATISTICS = (*STATISTICS, "share")


@dataclass(frozen=True)
class Criterion:
    """A statistic of a measure. "share" is the share of seeds that reach `threshold`. Only a regret is better low."""

    measure: str = "score"
    statistic: str = "mean"
    threshold: float | None = None

    def __post_init__(self) -> None:
        one_of("measure", self.measure, SWEEP_MEASURES)
        if (one_of("statistic", self.statistic, SWEEP_STATISTICS) == "share") != (self.threshold is not None):
            raise ValueError('The statistic "share" needs a threshold, and no other statistic takes one')
        if self.threshold is not None:
            checked_number("threshold", self.threshold, float)

    @classmethod
    def of(cls, measure: str, statistic: str | None, threshold: float | None) -> Criterion:
        """The mean of a regret hangs on a few seeds, and its median often ties, so it takes the interquartile mean."""
        usual = "iqm" if isinstance(MEASURES.get(one_of("measure", measure, SWEEP_MEASURES)), Regret) else "mean"
        return cls(measure, statistic or (usual if threshold is None else "share"), threshold)

    def __str__(self) -> str:
        if self.threshold is None:
            return f"{STATISTICS[self.statistic]} {self.measure}"
        return f"share of seeds with {self.measure} {'>=' if self.sign > 0 else '<='} {self.threshold:g}"

    @property
    def sign(self) -> int:
        return -1 if isinstance(MEASURES.get(self.measure), Regret) else 1

    def estimate(self, values: NDArray[np.float64], scale: Scale) -> Estimate:
        """The statistic over seeds, which are the first axis."""
        if self.threshold is None:
            return scale.estimate(values, self.statistic)
        found = share(self.sign * values >= self.sign * self.threshold)
        missing = np.isnan(values).any(axis=0)
        return Estimate.of(
            np.where(missing, np.nan, found.value), found.low, found.high, np.where(missing, MISSING, "")
        )

    def ranking(self, statistics: Any, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """The points from best to worst, with NaN last. The mean breaks ties, and if seeds that loop have made that
        infinite, then how few they are, and then the mean of the others."""
        merit, gains = statistics if self.threshold is not None else self.sign * statistics, self.sign * values
        finite = np.isfinite(gains)
        with np.errstate(invalid="ignore"):
            keys = merit, gains.mean(axis=0), np.where(finite, 0, np.sign(gains)).sum(axis=0)
        return np.lexsort([-key for key in reversed((*keys, np.where(finite, gains, 0).sum(axis=0)))])
