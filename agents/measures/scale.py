"""`Scale`: what is known of a measure before any seed is seen, and so how its seeds are summed up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_tdmc.stack import Env
from tdmc_agents.many.statistics import UNBOUNDED, Bounds, Estimate, estimate, share

NEAR_OPTIMUM = "share near optimum"


@dataclass(frozen=True)
class Scale:
    bounds: Bounds = UNBOUNDED
    tolerance: float | None = None
    """For a regret, the most that is near the optimum."""
    may_loop: bool = False
    """Whether one seed that loops, however rare, could make the mean infinite."""
    independent: bool = True
    """Whether each seed has a value of its own."""

    @property
    def statistic(self) -> str:
        """The one to lead with. Most seeds have little regret and a few have much, so its mean says little."""
        return "mean" if self.tolerance is None else "median"

    def estimate(self, values: ArrayLike, statistic: str | None = None, confidence: float = 0.95) -> Estimate:
        statistic = statistic or self.statistic
        found = estimate(values, statistic, confidence, bounds=self.bounds)
        if not self.independent:
            return Estimate.of(found.value, withheld="seeds share a clock")
        if self.may_loop and statistic == "mean":
            reasons = np.where(np.isfinite(found.value), "a seed could loop", found.withheld)
            return Estimate.of(found.value, withheld=reasons)
        return found

    def near_optimum(self, regrets: ArrayLike, confidence: float = 0.95) -> Estimate:
        assert self.tolerance is not None
        return share(np.less_equal(regrets, self.tolerance), confidence)


def scale_of(measure: Any, env: Env, gamma: float) -> Scale:
    """A built-in measure's scale for agents with this discount. It fails if the measure cannot be taken in `env`."""
    known = getattr(measure, "scale_in", None)
    return Scale() if known is None else known(env, gamma)
