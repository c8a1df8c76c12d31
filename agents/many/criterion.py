"""`Criterion`: what a sweep measures in each seed, and how it ranks its points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import checked_number
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.settings import one_of
from tdmc_agents.many.cohort import Cohort, checkpoints
from tdmc_agents.many.measures import Score, regret, value
from tdmc_agents.many.statistics import STATISTICS, Estimate, estimate, share

SWEEP_MEASURES = ("score", "regret", "value", "return")
SWEEP_STATISTICS = (*STATISTICS, "share")


@dataclass(frozen=True)
class Trial:
    """Trains a cohort, and gives one number for each seed. `gamma` is the discount of "value" and "regret"."""

    budget: Budget
    measure: str
    score_episodes: int | None
    gamma: float | None

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        cohort.learn(self.budget, checkpoints(self.budget, 10), {})
        if self.measure == "return":
            return cohort.ledger.curves()["return"][:, -1]
        if self.score_episodes is not None:
            return Score(self.score_episodes)(cohort)
        return (regret if self.measure == "regret" else value)(cohort, self.gamma)


@dataclass(frozen=True)
class Criterion:
    """A statistic of a measure. "share" is the share of seeds that reach `threshold`. Only regret is better low."""

    measure: str = "score"
    statistic: str = "mean"
    threshold: float | None = None

    def __post_init__(self) -> None:
        one_of("measure", self.measure, SWEEP_MEASURES)
        if (one_of("statistic", self.statistic, SWEEP_STATISTICS) == "share") != (self.threshold is not None):
            raise ValueError('The statistic "share" needs a threshold, and no other statistic takes one')
        if self.threshold is not None:
            checked_number("threshold", self.threshold, float)

    def __str__(self) -> str:
        if self.threshold is None:
            return f"{STATISTICS[self.statistic]} {self.measure}"
        return f"share of seeds with {self.measure} {'>=' if self.sign > 0 else '<='} {self.threshold:g}"

    @property
    def sign(self) -> int:
        return -1 if self.measure == "regret" else 1

    def estimate(self, values: NDArray[np.float64]) -> Estimate:
        """The statistic over seeds, which are the first axis."""
        if self.threshold is None:
            return estimate(values, self.statistic)
        return share(self.sign * values >= self.sign * self.threshold)

    def ranking(self, statistics: Any, values: NDArray[np.float64]) -> NDArray[np.intp]:
        """The points from best to worst, with NaN last. Shares and medians often tie, so the mean breaks ties."""
        merit = statistics if self.threshold is not None else self.sign * statistics
        return np.lexsort((-self.sign * values.mean(axis=0), -merit))
