"""What an experiment can measure. Any function from a `Cohort` to one number for each seed will do as well."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.measures import Choice, OutcomeShare, Reach, Score
from tdmc_agents.measures.cohort import Cohort

__all__ = ["Choice", "OutcomeShare", "Reach", "Return", "greedy_policy"]


@dataclass(frozen=True)
class Return(Score):
    """A score of fewer episodes, since an experiment takes it often."""

    n_episodes: int = 20


def greedy_policy(cohort: Cohort) -> NDArray[Any]:
    policy = cohort.greedy_policy
    return policy.astype(np.min_scalar_type(policy.max()))


def best_actions(cohort: Cohort) -> NDArray[np.bool_]:
    """For each seed, state and action, whether its value ties with that of the greedy one."""
    table = cohort.table("q_table")
    return table == np.take_along_axis(table, cohort.greedy_policy[..., None], axis=-1)
