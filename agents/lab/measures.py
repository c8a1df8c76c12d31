"""What an experiment can measure. Any function from a `Cohort` to one number for each seed will do as well."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc import RewardDevaluation, TabularMDP
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import Env, state_numbers
from tdmc_agents.core.settings import one_of
from tdmc_agents.evaluation import STEP_CAP, Evaluation, copy_of, follow, play
from tdmc_agents.many.cohort import Cohort
from tdmc_agents.many.measures import scoring_seeds
from tdmc_agents.planning import reach_probabilities


@dataclass(frozen=True)
class Choice:
    """The probability of taking an action in a state. Each is given as the environment has it, or by its name."""

    state: Any
    action: Any

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        [state] = state_numbers(Indexer(cohort.env.observation_space), cohort.env, [self.state])
        if isinstance(self.action, str):
            names = getattr(getattr(cohort.env.unwrapped, "mdp", None), "action_names", None) or ()
            action = list(names).index(one_of("The action", self.action, names))
        else:
            action = Indexer(cohort.env.action_space).index(self.action)
        return cohort.action_probabilities(state)[:, action]


def greedy_policy(cohort: Cohort) -> NDArray[Any]:
    policy = cohort.greedy_policy
    return policy.astype(np.min_scalar_type(policy.max()))


def takes_policies(measure: Any) -> bool:
    """Whether a measure can score `policies` of shape (seeds, times, states), so that tracking it is one call."""
    return "policies" in inspect.signature(measure).parameters


@dataclass(frozen=True)
class Reach:
    """The exact chance of entering one of `states` or, if that is None, of terminating, within `horizon` steps."""

    states: tuple[int, ...] | None
    horizon: int | None

    def __call__(self, cohort: Cohort, policies: Any = None) -> NDArray[np.float64]:
        policies = cohort.greedy_policy if policies is None else policies
        mdp = TabularMDP.from_env(cohort.env)
        outcomes = mdp.terminated if self.states is None else np.isin(mdp.next_states, self.states)
        return reach_probabilities(mdp, policies, outcomes, self.horizon)


@dataclass(frozen=True)
class Return:
    """The mean undiscounted return of some episodes, for a task that has no model."""

    n_episodes: int = 20

    def episodes(self, env: Env, cohort: Cohort, policies: NDArray[Any]) -> Iterator[Evaluation]:
        flat = policies.reshape(-1, policies.shape[-1])
        seeds = [seed for seed in scoring_seeds(cohort) for _ in range(len(flat) // len(cohort.seeds))]
        try:
            yield from follow(flat, env, self.n_episodes, seeds)
        except NotCompilableError:
            env, states, actions = copy_of(env), Indexer(env.observation_space), Indexer(env.action_space)
            for policy, seed in zip(flat, seeds, strict=True):
                yield play(env, lambda obs: actions.element(policy[states.index(obs)]), self.n_episodes, seed, STEP_CAP)  # noqa: B023

    def __call__(self, cohort: Cohort, policies: Any = None) -> NDArray[np.float64]:
        policies = cohort.greedy_policy if policies is None else policies
        return np.reshape([each.mean for each in self.episodes(cohort.env, cohort, policies)], policies.shape[:-1])


@dataclass(frozen=True)
class OutcomeShare(Return):
    """The share of those episodes' steps that enter one of `states` or, if that is None, that terminate."""

    states: tuple[int, ...] | None = None

    def __call__(self, cohort: Cohort, policies: Any = None) -> NDArray[np.float64]:
        policies = cohort.greedy_policy if policies is None else policies
        unpaid = RewardDevaluation(cohort.env, states=range(policies.shape[-1]))
        counted = self.episodes(RewardDevaluation(unpaid, states=self.states, value=1), cohort, policies)
        return np.reshape([each.returns.sum() / each.lengths.sum() for each in counted], policies.shape[:-1])
