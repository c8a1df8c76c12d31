"""`Subject`: what there is to draw about an agent, an SB3 model or a solution, and about its task."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp import TabularMDP
from gym_tdmc.models import NoModelError
from gym_tdmc.spaces import Indexer
from gym_tdmc.stack import as_env, layers
from gym_tdmc.text import plot_text
from tdmc_agents.core.agent import Agent
from tdmc_agents.core.attachment import indexers
from tdmc_agents.core.prediction import PredictionAgent, greedy_policy_of
from tdmc_agents.evaluation import env_of
from tdmc_agents.planning import Solution
from tdmc_agents.plots.shading import ends_of, shading

ACTION_NAMES = {
    "AcrobotEnv": ("torque -1", "no torque", "torque +1"),
    "BlackjackEnv": ("stick", "hit"),
    "CartPoleEnv": ("push left", "push right"),
    "MountainCarEnv": ("push left", "coast", "push right"),
}


@dataclass(frozen=True)
class Subject:
    observations: Indexer
    actions: Indexer
    env: gym.Env[Any, Any] | None
    mdp: TabularMDP | None
    values: NDArray[np.float64] | None
    """The number that colours each state, or NaN."""
    policy: NDArray[np.int64] | None
    """The action in each state, or -1."""
    visits: NDArray[np.int64] | None
    label: str = "Estimated value"
    log: bool = False

    @property
    def task(self) -> str:
        """The name of the environment's class."""
        return "" if self.env is None else type(self.env.unwrapped).__name__

    def action_label(self, action: int) -> str:
        if self.mdp is not None:
            return plot_text(self.mdp.action_label(action))
        names = ACTION_NAMES.get(self.task, ())
        return names[action] if len(names) == self.actions.size else str(self.actions.element(action))

    def scale(self, values: Any = None) -> Any:
        """A colour scale for some of the values, or for all."""
        return shading(np.asarray(self.values if values is None else values), log=self.log)


def _model(env: gym.Env[Any, Any]) -> TabularMDP | None:
    """The model, or else the one inside the wrappers, if they leave its states and actions as they are."""
    renumbered = any(isinstance(layer, gym.ObservationWrapper | gym.ActionWrapper) for layer in layers(env))
    inner = env.unwrapped
    same = not renumbered and (inner.observation_space, inner.action_space) == (env.observation_space, env.action_space)
    for candidate in (env, inner) if same else (env,):
        with contextlib.suppress(NoModelError):
            return TabularMDP.from_env(candidate)
    return None


def _numbered(n_states: int, n_actions: int) -> tuple[Indexer, Indexer]:
    return Indexer(gym.spaces.Discrete(n_states)), Indexer(gym.spaces.Discrete(n_actions))


def subject_of(source: Any, env: Any = None) -> Subject:
    """`env` is an environment, its id or a model. It defaults to the agent's own, if there is one."""
    if isinstance(source, Solution):
        own = _numbered(*source.q_values.shape)
    elif isinstance(source, Agent):
        own = source._observations, source._actions
    elif hasattr(source, "predict"):
        own = indexers(source)
    else:
        raise TypeError(f"Expected an agent, an SB3 model or the result of solve, not {source!r}")
    env = env_of(source) if env is None and getattr(source, "env", None) is not None else as_env(env)
    mdp: TabularMDP | None
    if isinstance(env, TabularMDP):
        mdp, spaces = env, _numbered(env.n_states, env.n_actions)
    else:
        mdp, spaces = _model(env) if isinstance(env, gym.Env) else None, own if env is None else indexers(env)
    if (theirs := [space.size for space in spaces]) != (ours := [space.size for space in own]):
        raise ValueError(
            f"The policy is for {ours[0]} states and {ours[1]} actions, but env has {theirs[0]} and {theirs[1]}. "
            "Give the environment that it was made for."
        )

    values, visits = getattr(source, "values", None), None
    blank = np.zeros(ours[0], bool) if mdp is None else ends_of(mdp)
    if isinstance(source, Agent):
        visits = source.visit_counts.sum(axis=1)
        # A planner has values for states that it never visited.
        blank = blank | ((visits == 0) & (values == source.initial_q))
    policy = source.policy if isinstance(source, Solution) else greedy_policy_of(source, *spaces)
    mixed = isinstance(source, PredictionAgent) and (source.policy_table.max(axis=1) < 1).any()
    return Subject(
        *spaces,
        env if isinstance(env, gym.Env) else None,
        mdp,
        None if values is None else np.where(blank, np.nan, values),
        None if mixed else np.where(blank, -1, policy),
        visits,
        "Optimal value" if isinstance(source, Solution) else Subject.label,
    )
