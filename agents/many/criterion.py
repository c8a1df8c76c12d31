"""`Criterion`: what a sweep measures in each seed, and how it ranks its points."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.stack import Env
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.settings import one_of
from tdmc_agents.many.cohort import Cohort, Measure, checkpoints
from tdmc_agents.many.statistics import MISSING, STATISTICS, Estimate, share
from tdmc_agents.measures import MEASURES, Regret, Scale, Score, Value, scale_of

SWEEP_MEASURES = ("score", "regret", "value", "episode_regret", "episode_return", "return")
SWEEP_STATISTICS = (*STATISTICS, "share")


def last_return(cohort: Cohort) -> NDArray[np.float64]:
    """The mean return in the last interval of training."""
    return cohort.ledger.curves()["return"][:, -1]


@dataclass(frozen=True)
class Trial:
    """Trains a cohort, and gives one number for each seed. `gamma` is the discount of a measure that needs a model."""

    budget: Budget
    measure: str
    score_episodes: int | None
    gamma: float | None
    edition: int = 2
    """Rises when a measure's meaning changes. It is in a stored job's key, so older results are not reused."""

    @classmethod
    def of(cls, budget: Budget, measure: str, score_episodes: int, gammas: Iterable[float]) -> Trial:
        """Under its own discount, an agent with gamma = 0 would have no regret at all. So the largest judges all."""
        named = MEASURES.get(measure)
        if isinstance(named, Value):
            gamma = 1.0 if named.episode else max(checked_number("gamma", each, float, 0, 1) for each in gammas)
            return cls(budget, measure, None, gamma)
        if isinstance(named, Score):
            score = Score(checked_number("score_episodes", score_episodes, int, 1))
            return cls(budget, measure, score.n_episodes, None)
        return cls(budget, measure, None, None)

    @property
    def function(self) -> Measure:
        named = MEASURES.get(self.measure, last_return)
        if isinstance(named, Value):
            return replace(named, gamma=self.gamma)
        return named if self.score_episodes is None else Score(self.score_episodes)

    def scale(self, env: Env) -> Scale:
        if self.measure == "return":
            return Scale.of_rewards(env)
        return scale_of(self.function, env, 1.0 if self.gamma is None else self.gamma)

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        if self.gamma is not None:
            self.scale(cohort.env)  # a measure that cannot be taken here fails before any training
        cohort.learn(self.budget, checkpoints(self.budget, 10), {})
        return self.function(cohort)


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
