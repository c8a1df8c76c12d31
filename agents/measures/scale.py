"""`Scale`: what is known of a measure before any seed is seen, and so how its seeds are summed up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gym_tdmc.any_env.layers import Env
from gym_tdmc.dynamics.models import model_if_any
from tdmc_agents.measures.statistics import UNBOUNDED, Bounds, Estimate, estimate, outside, share
from tdmc_agents.measures.yardstick import may_never_end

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
    stray: float = 0.0
    """How far from the rest a rare seed is known to be able to lie."""

    def __post_init__(self) -> None:
        if np.shape(self.bounds) != (2,) or None in self.bounds or not self.bounds[0] < self.bounds[1]:
            raise ValueError(
                f"bounds must be a low and a higher number, such as (0, 1) or (0, math.inf), not {self.bounds!r}"
            )
        object.__setattr__(self, "bounds", tuple(self.bounds))  # a sweep groups its points by their scales

    @classmethod
    def of_rewards(cls, env: Env, to_the_end: bool = False) -> Scale:
        """For a sum of rewards, in which one step off a cliff can set a seed apart by the whole range of the rewards.

        A sum `to_the_end` has no discount, and waits for the greedy policy to end its episode.
        """
        mdp = model_if_any(env)
        stray = 0.0 if mdp is None else float(np.ptp(mdp.rewards[mdp.probabilities > 0]))
        return cls(may_loop=to_the_end and may_never_end(env), stray=stray)

    @property
    def statistic(self) -> str:
        """The one to lead with. Most seeds have little regret and a few have much, so its mean says little."""
        return "mean" if self.tolerance is None else "median"

    def estimate(
        self, values: ArrayLike, statistic: str | None = None, confidence: float = 0.95, *, name: str = "The measure"
    ) -> Estimate:
        statistic, array = statistic or self.statistic, np.asarray(values, np.float64)
        if len(beyond := array[outside(array, self.bounds)]):
            raise ValueError(
                f"{name} has the value {beyond[0]:g}, outside the bounds {self.bounds} of its Scale. Widen them."
            )
        found = estimate(values, statistic, confidence, bounds=self.bounds, stray=self.stray)
        if not self.independent:
            return Estimate.of(found.value, withheld="seeds share a clock")
        if self.may_loop and statistic == "mean":
            reasons = np.where(np.isfinite(found.value), "a seed could loop", found.withheld)
            return Estimate.of(found.value, withheld=reasons)
        return found

    def near_optimum(self, regrets: ArrayLike, confidence: float = 0.95) -> Estimate:
        assert self.tolerance is not None
        return share(np.less_equal(regrets, self.tolerance), confidence)
