"""`Score`: the greedy policy's return, from sampled episodes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from tdmc_agents.many.single import SingleCohort
from tdmc_agents.measures.cohort import Cohort
from tdmc_agents.measures.evaluation import STEP_CAP, Evaluation, checked_episodes, evaluate, follow
from tdmc_agents.measures.scale import Scale
from tdmc_agents.measures.yardstick import Yardstick, model_if_any

CUT_OFF = f"greedy episodes that had not ended after {STEP_CAP:,} steps"


@dataclass(frozen=True)
class Score:
    """The mean undiscounted return of the greedy policy, on episodes that no seed was trained on.

    An episode that is cut off at the step cap has no return. The score is then the exact expected return if there is
    a model, which is infinite for a policy that gains or loses in a loop, and otherwise NaN.
    """

    n_episodes: int = 100

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_episodes", checked_episodes(self.n_episodes))

    def scale_in(self, env: Env, gamma: float) -> Scale:
        return Scale.of_rewards(env, to_the_end=True)

    def episodes(self, cohort: Cohort, env: Env) -> Iterable[Evaluation]:
        """Each seed's greedy episodes, from a range of seeds that training does not use."""
        seeds = [2**62 + seed for seed in cohort.seeds]
        if isinstance(cohort, SingleCohort):
            return [evaluate(cohort.model, env, self.n_episodes, seeds[0], warn=False)]
        return follow(cohort.greedy_policy, env, self.n_episodes, seeds)

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        scores = np.array([np.nan if each.cut_off.any() else each.mean for each in self.episodes(cohort, cohort.env)])
        if (cut_off := np.isnan(scores)).any() and (mdp := model_if_any(cohort.env)) is not None:
            scores[cut_off] = Yardstick(mdp, 1.0, None).value(cohort.greedy_policy[cut_off])
        return scores
