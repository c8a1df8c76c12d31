"""The built-in measures of a cohort. Each gives one number for each seed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp import TabularMDP
from tdmc_agents.core.settings import one_of
from tdmc_agents.evaluation import evaluate, follow
from tdmc_agents.many.cohort import Cohort, Measure
from tdmc_agents.many.solo import Solo
from tdmc_agents.planning import solve, start_values

TOL = 1e-8
"""How well the optimum is known. A smaller regret is 0, so that optimal policies tie."""


def value(cohort: Cohort, gamma: float | None = None) -> NDArray[np.float64]:
    """The exact value of the greedy policy from the start, discounted by `gamma` or else by the agent's own."""
    return start_values(TabularMDP.from_env(cohort.env), cohort.greedy_policy, cohort.gamma if gamma is None else gamma)


def regret(cohort: Cohort, gamma: float | None = None) -> NDArray[np.float64]:
    """The optimal value from the start, less `value`."""
    gamma = cohort.gamma if gamma is None else gamma
    known = vars(cohort).get("_optimum")
    if known is None or known[0] is not cohort.env or known[1] != gamma:
        known = vars(cohort)["_optimum"] = cohort.env, gamma, solve(cohort.env, gamma, tol=TOL).start_value
    gap = known[2] - value(cohort, gamma)
    return np.where(gap <= TOL, 0.0, gap)


@dataclass(frozen=True)
class Score:
    """The mean undiscounted return of the greedy policy, on episodes that no seed was trained on."""

    n_episodes: int = 100

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        seeds = [2**62 + seed for seed in cohort.seeds]
        if isinstance(cohort, Solo):
            return np.array([evaluate(cohort.model, cohort.env, self.n_episodes, seeds[0], warn=False).mean])
        return np.array([result.mean for result in follow(cohort.greedy_policy, cohort.env, self.n_episodes, seeds)])


MEASURES: dict[str, Measure] = {"value": value, "regret": regret, "score": Score()}


def named_measures(given: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Measure]:
    """Names of built-in measures, or a mapping from names to functions of a cohort."""
    if isinstance(given, Mapping):
        return dict(given)
    return {
        name: MEASURES[one_of("A measure", name, MEASURES)] for name in ([given] if isinstance(given, str) else given)
    }
