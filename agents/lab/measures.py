"""What an experiment can measure. Any function from a `Cohort` to one number for each seed will do as well."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc import RewardDevaluation, TabularMDP
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import Env, state_numbers
from tdmc_agents.evaluation import STEP_CAP, Evaluation, copy_of, follow, play
from tdmc_agents.many.cohort import Cohort
from tdmc_agents.planning import reach_probabilities, solve, start_values


@dataclass(frozen=True)
class Choice:
    """The probability of taking the action with this number in a state, which is an observation or a name."""

    state: Any
    action: int

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        [state] = state_numbers(Indexer(cohort.env.observation_space), cohort.env, [self.state])
        return cohort.action_probabilities(state)[:, self.action]


def greedy_policy(cohort: Cohort) -> NDArray[Any]:
    policy = cohort.greedy_policy
    return policy.astype(np.min_scalar_type(policy.max()))


class OfPolicy:
    """A measure of the greedy policy alone. When it is tracked, all of a phase's policies are scored in one go."""

    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        """`policies` has a row for each seed, perhaps an axis for time, and last the states."""
        raise NotImplementedError

    def __call__(self, cohort: Cohort) -> NDArray[np.float64]:
        return self.score(cohort, cohort.greedy_policy)


class Value(OfPolicy):
    """The exact discounted value from the start."""

    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        return start_values(cohort.env, policies, cohort.gamma)


class Regret(Value):
    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        return np.maximum(solve(cohort.env, cohort.gamma).start_value - super().score(cohort, policies), 0.0)


@dataclass(frozen=True)
class Reach(OfPolicy):
    """The exact chance of entering one of `states` or, if that is None, of terminating, within `horizon` steps."""

    states: tuple[int, ...] | None
    horizon: int | None

    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        mdp = TabularMDP.from_env(cohort.env)
        outcomes = mdp.terminated if self.states is None else np.isin(mdp.next_states, self.states)
        return reach_probabilities(mdp, policies, outcomes, self.horizon)


@dataclass(frozen=True)
class Return(OfPolicy):
    """The mean undiscounted return of some episodes, for a task that has no model."""

    n_episodes: int = 10

    def episodes(self, env: Env, cohort: Cohort, policies: NDArray[Any]) -> Iterator[Evaluation]:
        flat = policies.reshape(-1, policies.shape[-1])
        seeds = [2**62 + seed for seed in cohort.seeds for _ in range(len(flat) // len(cohort.seeds))]
        try:
            yield from follow(flat, env, self.n_episodes, seeds)
        except NotCompilableError:
            env, states, actions = copy_of(env), Indexer(env.observation_space), Indexer(env.action_space)
            for policy, seed in zip(flat, seeds, strict=True):
                yield play(env, lambda obs: actions.element(policy[states.index(obs)]), self.n_episodes, seed, STEP_CAP)  # noqa: B023

    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        return np.reshape([each.mean for each in self.episodes(cohort.env, cohort, policies)], policies.shape[:-1])


@dataclass(frozen=True)
class OutcomeShare(Return):
    """The share of those episodes' steps that enter one of `states` or, if that is None, that terminate."""

    states: tuple[int, ...] | None = None

    def score(self, cohort: Cohort, policies: NDArray[Any]) -> NDArray[np.float64]:
        unpaid = RewardDevaluation(cohort.env, states=range(policies.shape[-1]))
        counted = self.episodes(RewardDevaluation(unpaid, states=self.states, value=1), cohort, policies)
        return np.reshape([each.returns.sum() / each.lengths.sum() for each in counted], policies.shape[:-1])
