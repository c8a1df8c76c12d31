"""The outcome paradigm's task: what is devalued in an environment, and how an agent's policy is scored there."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc import Discretize, RewardDevaluation, TabularMDP
from gym_tdmc.any_env.layers import Env, class_name, layers, state_numbers, time_limit
from gym_tdmc.dynamics.models import model_if_any
from gym_tdmc.making import make_env
from gym_tdmc.spaces import Indexer
from tdmc_agents.lab.measures import OutcomeShare, Reach, Return
from tdmc_agents.lab.phases import Devaluation
from tdmc_agents.measures import Measure, Regret, Value, Yardstick
from tdmc_agents.planning import solve

RANDOM_MDP = "TDMC-RandomMDP-v0"
TIME_LIMIT = 200
"""For a task that has none. The best policy after a devaluation may never end an episode."""


def _default_states(env: Env, mdp: TabularMDP | None) -> tuple[tuple[int, ...], str]:
    """What is devalued unless the user says, and its description."""
    if mdp is not None:
        pay = np.where(mdp.probabilities > 0, mdp.rewards, -np.inf)
        best = pay == pay.max()
        endings = best & mdp.terminated
        states = tuple(np.unique(mdp.next_states[endings if endings.any() else best]).tolist())
        if len(states) > max(16, mdp.n_states / 4):
            raise ValueError(f"The best reward comes in {len(states)} of the states. Name the one with --outcome.")
        return states, _listed(states, mdp)
    grid = next((layer for layer in layers(env) if isinstance(layer, Discretize)), None)
    if grid is not None and class_name(env.unwrapped).endswith(".CartPoleEnv"):
        lefts = np.append(-np.inf, grid.edges[0])
        if lefts[-1] < 0:
            raise ValueError("The grid has no cell right of the track's centre. Give the cart's position more edges.")
        right = state_numbers(Indexer(env.observation_space), env, lambda obs: lefts[obs[0]] >= 0)
        return tuple(right), "being right of the track's centre"
    raise ValueError("This task has no model from which to tell what its reward is for. Name the state with --outcome.")


def _listed(states: Sequence[int], mdp: TabularMDP | None) -> str:
    names = [str(state) if mdp is None else mdp.state_label(state) for state in states[:4]]
    return f"reaching state {' or '.join(names)}" + (f" or one of {len(states) - 4} more" if len(states) > 4 else "")


@dataclass(frozen=True)
class Task:
    """`states` are the numbers of the outcome's states. `mdp` is None without a model."""

    name: str
    env: Env
    mdp: TabularMDP | None
    states: tuple[int, ...]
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
        """Without `worth` the outcome becomes worthless or, if the old policy would stay the best, aversive enough."""
        env = make_env(name, **env_args)
        env = gym.wrappers.TimeLimit(env, TIME_LIMIT) if time_limit(env) == math.inf else env
        indexer, mdp = Indexer(env.observation_space), model_if_any(env)
        if outcomes:
            states: Any = tuple(state_numbers(indexer, env, outcomes))
            outcome = _listed(states, mdp)
        else:
            states, outcome = _default_states(env, mdp)
        task = cls(name, env, mdp, states, outcome, worth or 0.0, gamma)
        if worth is not None or mdp is None or name == RANDOM_MDP:
            return task
        size = float(np.abs(mdp.rewards[np.isin(mdp.next_states, states)]).max(initial=0)) or 1.0
        for worth in (0.0, -size, -10 * size, -100 * size, -1000 * size):
            if (task := dataclasses.replace(task, worth=worth)).calls_for_change():
                return task
        raise ValueError(
            f"No worth for {outcome} changes the best policy of {name}. Name another state with --outcome."
        )

    @property
    def is_reference(self) -> bool:
        """Whether it is the reference instance, whose episodes are known to end without a time limit."""
        return self.name == RANDOM_MDP and not getattr(self.env.unwrapped.spec, "kwargs", None)

    @property
    def drawable(self) -> bool:
        """Whether a policy in it makes a picture that can be read."""
        return self.mdp is not None and (self.mdp.grid is not None or self.mdp.n_states <= 20)

    @property
    def devaluation(self) -> Devaluation:
        indexer = Indexer(self.env.observation_space)
        return Devaluation([indexer.element(state) for state in self.states], self.worth)

    @property
    def devalued_env(self) -> Env:
        return RewardDevaluation(self.env, states=self.states, value=self.worth)

    def calls_for_change(self) -> bool:
        """Whether the best policy before the devaluation falls short after it."""
        before, after = Yardstick.of(self.env, self.gamma), Yardstick.of(self.devalued_env, self.gamma)
        old = solve(before.mdp, before.gamma, horizon=before.horizon).policy
        # Within a horizon no fixed policy need be the best, so only what the devaluation adds to the regret counts.
        return float(after.regret(old) - before.regret(old)) > self.tolerance()

    def tolerance(self) -> float:
        """The regret under which a policy has recovered: 5% of the new optimum or, if that is 0, of the old."""
        new, old = (Yardstick.of(env, self.gamma).tolerance for env in (self.devalued_env, self.env))
        return new if new > 1e-6 * old else old

    @property
    def followed(self) -> str:
        """The measure that is followed during retraining."""
        return "return" if self.mdp is None else "regret"

    @property
    def seeking(self) -> str:
        """The measure of how much the outcome is sought."""
        return "outcome share" if self.mdp is None else "reach"

    def measures(self) -> dict[str, Measure]:
        if self.mdp is None:
            return {"return": Return(), "outcome share": OutcomeShare(states=self.states)}
        return {"regret": Regret(), "value": Value(), "reach": Reach(self.states, time_limit(self.env))}
