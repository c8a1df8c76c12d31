"""The outcome paradigm's task: what is devalued in an environment, and how an agent's policy is scored there."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc import Discretize, RewardDevaluation, TabularMDP
from gym_tdmc.making import make_env
from gym_tdmc.models import NoModelError
from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import Env, class_name, layers, state_numbers
from tdmc_agents.lab.measures import OfPolicy, OutcomeShare, Reach, Regret, Return, Value
from tdmc_agents.lab.phases import Devaluation
from tdmc_agents.planning import solve, start_values

RANDOM_MDP = "TDMC-RandomMDP-v0"
TIME_LIMIT = 200
"""For a task that has none. The best policy after a devaluation may never end an episode."""


def _default_states(env: Env, mdp: TabularMDP | None) -> tuple[tuple[int, ...] | None, str]:
    """What is devalued unless the user says, and its description."""
    if mdp is not None:
        # A state that ends the task is an outcome. Otherwise, any state can be.
        pay = np.where(mdp.probabilities > 0, mdp.rewards, -np.inf)
        pay = np.where(mdp.terminated, pay, -np.inf) if mdp.terminated.any() else pay
        states = tuple(np.unique(mdp.next_states[pay == pay.max()]).tolist())
        return states, _listed(states, mdp)
    grid = next((layer for layer in layers(env) if isinstance(layer, Discretize)), None)
    if grid is not None and class_name(env.unwrapped).endswith(".CartPoleEnv"):
        lefts = np.append(-np.inf, grid.edges[0])
        if lefts[-1] < 0:
            raise ValueError("The grid has no cell right of the track's centre. Give the cart's position more edges.")
        right = state_numbers(Indexer(env.observation_space), env, lambda obs: lefts[obs[0]] >= 0)
        return tuple(right), "being right of the track's centre"
    return None, "ending the episode"


def _listed(states: Sequence[int], mdp: TabularMDP | None) -> str:
    names = [str(state) if mdp is None else mdp.state_label(state) for state in states[:4]]
    return f"reaching state {' or '.join(names)}" + (f" or one of {len(states) - 4} more" if len(states) > 4 else "")


@dataclass(frozen=True)
class Task:
    """`states` are the numbers of the outcome's states. None is any termination. `mdp` is None without a model."""

    name: str
    env: Env
    mdp: TabularMDP | None
    states: tuple[int, ...] | None
    outcome: str
    worth: float
    gamma: float

    @classmethod
    def of(
        cls,
        name: str,
        env_args: Mapping[str, Any],
        gamma: float,
        outcomes: Sequence[Any] = (),
        worth: float | None = None,
    ) -> Task:
        """Without `worth` the outcome becomes worthless or, if the old policy would then stay the best, aversive."""
        env = make_env(name, **env_args)
        if not any(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)):
            env = gym.wrappers.TimeLimit(env, TIME_LIMIT)
        indexer, mdp = Indexer(env.observation_space), None
        with contextlib.suppress(NoModelError):
            mdp = TabularMDP.from_env(env)
        if outcomes:
            states: Any = tuple(state_numbers(indexer, env, outcomes))
            outcome = _listed(states, mdp)
        else:
            states, outcome = _default_states(env, mdp)
        task = cls(name, env, mdp, states, outcome, worth or 0.0, gamma)
        if worth is None and mdp is not None and name != RANDOM_MDP and not task.calls_for_change():
            best = np.abs(mdp.rewards[np.isin(mdp.next_states, states)]).max(initial=0)
            return cls(name, env, mdp, states, outcome, -float(best or 1), gamma)
        return task

    @property
    def is_reference(self) -> bool:
        """Whether it is the reference instance, whose episodes are known to end without a time limit."""
        return self.name == RANDOM_MDP and not getattr(self.env.unwrapped.spec, "kwargs", None)

    @property
    def devaluation(self) -> Devaluation:
        indexer = Indexer(self.env.observation_space)
        return Devaluation(
            None if self.states is None else [indexer.element(state) for state in self.states], self.worth
        )

    @property
    def devalued_env(self) -> Env:
        return RewardDevaluation(self.env, states=self.states, value=self.worth)

    def calls_for_change(self) -> bool:
        """Whether the best policy before the devaluation falls short after it."""
        old, env = solve(self.env, self.gamma).policy, self.devalued_env
        return solve(env, self.gamma).start_value - float(start_values(env, old, self.gamma)) > self.tolerance()

    def tolerance(self) -> float:
        """The regret under which a policy has recovered: 5% of the new optimum or, if that is 0, of the old."""
        new, old = (abs(solve(env, self.gamma).start_value) for env in (self.devalued_env, self.env))
        return 0.05 * (new if new > 1e-6 * old else old)

    def measures(self) -> dict[str, OfPolicy]:
        """The first is followed during retraining, and the last says how much the outcome is sought."""
        if self.mdp is None:
            return {"return": Return(), "outcome share": OutcomeShare(states=self.states)}
        limit = min(layer._max_episode_steps for layer in layers(self.env) if isinstance(layer, gym.wrappers.TimeLimit))
        return {"regret": Regret(), "value": Value(), "reach": Reach(self.states, limit)}
