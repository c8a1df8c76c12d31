"""The built-in measures of a cohort. Each gives one number for each seed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.mdp import TabularMDP
from tdmc_agents.core.settings import one_of
from tdmc_agents.evaluation import evaluate, follow
from tdmc_agents.many.cohort import Cohort, Measure
from tdmc_agents.many.solo import Solo
from tdmc_agents.planning import solve, start_values

TOL = 1e-8
"""How well the optimum is known. A smaller regret is 0, so that optimal policies tie."""


def value(cohort: Cohort, gamma: float | None = None, policies: Any = None) -> NDArray[np.float64]:
    """The exact value from the start of the greedy policy, or of `policies`. `gamma` is by default the agent's own."""
    policies = cohort.greedy_policy if policies is None else policies
    return start_values(TabularMDP.from_env(cohort.env), policies, cohort.gamma if gamma is None else gamma)


def regret(cohort: Cohort, gamma: float | None = None, policies: Any = None) -> NDArray[np.float64]:
    """The optimal value from the start, less `value`."""
    gamma = cohort.gamma if gamma is None else gamma
    known = vars(cohort).get("_optimum")
    if known is None or known[0] is not cohort.env or known[1] != gamma:
        known = vars(cohort)["_optimum"] = cohort.env, gamma, solve(cohort.env, gamma, tol=TOL).start_value
    gap = known[2] - value(cohort, gamma, policies)
    return np.where(gap <= TOL, 0.0, gap)


def seconds(cohort: Cohort) -> NDArray[np.float64]:
    """The time that one seed has spent learning on one core, without compiling and measuring."""
    return np.full(len(cohort.seeds), cohort.seconds)


def scoring_seeds(cohort: Cohort) -> list[int]:
    """For each seed, one from a range that training does not use."""
    return [2**62 + seed for seed in cohort.seeds]


@dataclass(frozen=True)
class Score:
    """The mean undiscounted return of the greedy policy, on episodes that no seed was trained on."""

    n_episodes: int = 100

    def __post_init__(self) -> None:
        checked_number("n_episodes", self.n_episodes, int, 1)

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        seeds = scoring_seeds(cohort)
        if isinstance(cohort, Solo):
            return np.array([evaluate(cohort.model, cohort.env, self.n_episodes, seeds[0], warn=False).mean])
        return np.array([result.mean for result in follow(cohort.greedy_policy, cohort.env, self.n_episodes, seeds)])


MEASURES: dict[str, Measure] = {"value": value, "regret": regret, "score": Score(), "seconds": seconds}


@dataclass(frozen=True)
class _Checked:
    name: str
    measure: Measure

    def __call__(self, cohort: Cohort) -> NDArray[Any]:
        values = np.array(self.measure(cohort))
        if values.shape[:1] != (len(cohort.seeds),):
            raise ValueError(
                f"The measure {self.name!r} must give a row for each of its cohort's {len(cohort.seeds)} seeds, "
                f"and gave the shape {values.shape}"
            )
        return values


def named_measures(given: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Measure]:
    """Names of built-in measures, or a mapping from names to those names or to functions of a cohort."""
    if not isinstance(given, Mapping):
        given = {
            name: name for name in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
        }
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"A measure needs a name, as in {{'my_measure': function}}, and {name!r} has none")
    return {
        name: _Checked(name, each) if callable(each) else MEASURES[one_of("A measure", each, MEASURES)]
        for name, each in given.items()
    }
