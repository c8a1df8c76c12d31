"""What an agent does, as chances and shares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc import RewardDevaluation, TabularMDP
from gym_tdmc.any_env.layers import Env, state_numbers
from gym_tdmc.checks import one_of
from gym_tdmc.spaces import Indexer
from tdmc_agents.measures.cohort import Cohort
from tdmc_agents.measures.measure import Measure
from tdmc_agents.measures.scale import Scale
from tdmc_agents.measures.score import greedy_episodes
from tdmc_agents.planning import reach_probabilities
from tdmc_agents.planning.evaluation import as_stepped


class _Chance(Measure):
    def scale_in(self, env: Env, gamma: float) -> Scale:
        return Scale((0, 1))


@dataclass(frozen=True)
class Choice(_Chance):
    """The probability of taking an action in a state. Each is given as the environment has it, or by its name."""

    state: Any
    action: Any

    def take(self, cohort: Cohort) -> NDArray[np.float64]:
        [state] = state_numbers(Indexer(cohort.env.observation_space), cohort.env, [self.state])
        if isinstance(self.action, str):
            names = getattr(getattr(cohort.env.unwrapped, "mdp", None), "action_names", None) or ()
            action = list(names).index(one_of("The action", self.action, names))
        else:
            action = Indexer(cohort.env.action_space).index(self.action)
        return cohort.action_probabilities(state)[:, action]


@dataclass(frozen=True)
class Reach(_Chance):
    """The exact chance of entering one of `states` or, if that is None, of terminating, within `horizon` steps."""

    states: tuple[int, ...] | None
    horizon: int | None

    needs_model = takes_policies = True

    def take(self, cohort: Cohort, policies: ArrayLike | None = None) -> NDArray[np.float64]:
        policies = cohort.greedy_policy if policies is None else policies
        mdp = as_stepped(TabularMDP.from_env(cohort.env))
        outcomes = mdp.terminated if self.states is None else np.isin(mdp.next_states, self.states)
        return reach_probabilities(mdp, policies, outcomes, self.horizon)


@dataclass(frozen=True)
class OutcomeShare(_Chance):
    """The share of the steps of some greedy episodes that enter one of `states` or, if that is None, that terminate."""

    n_episodes: int = 20
    states: tuple[int, ...] | None = None

    def take(self, cohort: Cohort) -> NDArray[np.float64]:
        unpaid = RewardDevaluation(cohort.env, states=range(Indexer(cohort.env.observation_space).size))
        counted = greedy_episodes(cohort, RewardDevaluation(unpaid, states=self.states, value=1), self.n_episodes)
        return np.array([each.returns.sum() / each.lengths.sum() for each in counted])
