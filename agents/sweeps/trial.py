"""`Criterion`: what a sweep measures in each seed, and how it ranks its points."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from gym_tdmc.checks import checked_number
from tdmc_agents.core.budget import Budget
from tdmc_agents.measures import MEASURES, Scale, Score, Value, scale_of
from tdmc_agents.measures.cohort import Cohort, Measure, checkpoints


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
