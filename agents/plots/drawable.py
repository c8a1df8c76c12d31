"""`Drawable`: what there is to draw about an agent, an SB3 model, a solution or a table, and about its task."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import NotCopyableError, single_env
from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.dynamics.models import NoModelError
from gym_tdmc.making import EnvSource, make_env
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.spaces import Indexer
from gym_tdmc.text import known_decimals, plot_text
from tdmc_agents.bases.agent import Agent
from tdmc_agents.bases.control import ControlAgent
from tdmc_agents.bases.prediction import PredictionAgent, greedy_policy_of
from tdmc_agents.drivers.position import indexers
from tdmc_agents.measures.evaluation import env_of
from tdmc_agents.planning import Solution
from tdmc_agents.plots.shading import best_actions, ends_of, shading, undecided
from tdmc_agents.rules.value_iteration import ValueIteration

ACTION_NAMES = {
    "AcrobotEnv": ("torque -1", "no torque", "torque +1"),
    "BlackjackEnv": ("stick", "hit"),
    "CartPoleEnv": ("push left", "push right"),
    "MountainCarEnv": ("push left", "coast", "push right"),
}


@dataclass(frozen=True)
class Drawable:
    observations: Indexer
    actions: Indexer
    env: Env | None
    mdp: TabularMDP | None
    values: NDArray[np.float64] | None
    """The number that colours each state, or NaN."""
    best: NDArray[np.bool_] | None
    """The best actions of each state. There are none where nobody acts, or where all the offered ones tie."""
    all_tie: NDArray[np.bool_]
    """The states in which all the offered actions tie."""
    visits: NDArray[np.int64] | None
    label: str = "Estimated value"
    log: bool = False
    blank_means: str = "never visited"

    @property
    def some_tie(self) -> NDArray[np.bool_]:
        """The states in which some of the offered actions tie for best, but not all."""
        return np.zeros_like(self.all_tie) if self.best is None else self.best.sum(axis=1) > 1

    @property
    def env_class(self) -> str:
        """The name of the environment's class."""
        return "" if self.env is None else type(self.env.unwrapped).__name__

    def action_label(self, action: int) -> str:
        if self.mdp is not None:
            return plot_text(self.mdp.action_label(action))
        names = ACTION_NAMES.get(self.env_class, ())
        return names[action] if len(names) == self.actions.size else str(self.actions.element(action))

    def tie_notes(self, some: str, every: str, states: Any = ...) -> list[str]:
        """The captions for some tied actions and for all of them, each only if one of `states` needs it."""
        return [note for note, tie in ((some, self.some_tie), (every, self.all_tie)) if tie[states].any()]

    def scale(self, values: Any = None) -> Any:
        """A colour scale for some of the values, or for all."""
        return shading(np.asarray(self.values if values is None else values), log=self.log)


def _model(env: Env) -> TabularMDP | None:
    """The model, or else the one inside the wrappers, if they leave its states and actions as they are."""
    renumbered = any(isinstance(layer, gym.ObservationWrapper | gym.ActionWrapper) for layer in layers(env))
    inner = env.unwrapped
    same = not renumbered and (inner.observation_space, inner.action_space) == (env.observation_space, env.action_space)
    for candidate in (env, inner) if same else (env,):
        with contextlib.suppress(NoModelError):
            return TabularMDP.from_env(candidate)
    return None


def _choices(source: Any, mdp: TabularMDP | None, spaces: tuple[Indexer, Indexer]) -> tuple[Any, Any]:
    """Flags for the best actions of each state, or None for a random policy; and flags for the offered actions."""
    if isinstance(source, Solution):
        return source.optimal_actions, source.q_values > -np.inf
    if isinstance(source, PredictionAgent) and (source.policy_table.max(axis=1) < 1).any():
        return None, None
    table = source if isinstance(source, np.ndarray) else getattr(source, "q_table", None)
    if table is None:
        best = greedy_policy_of(source, *spaces)[:, None] == np.arange(spaces[1].size)
        return best, np.ones_like(best)
    offered = source.action_masks if isinstance(source, ControlAgent) else table != -np.inf
    if mdp is not None and isinstance(source, np.ndarray | ValueIteration):
        offered = offered & mdp.available
    if table.dtype == bool:
        return table & offered, offered
    table = np.where(offered, table, -np.inf)
    if isinstance(source, ValueIteration):
        return offered & (table >= table.max(axis=1, keepdims=True) - 2 * source.tol), offered
    return best_actions(table), offered


def _values(source: Any, best: Any) -> Any:
    """Each state's value, if the source has them. A planner's keep only the digits that its error bound supports."""
    if isinstance(source, np.ndarray):
        return None if source.dtype == bool else np.where(best, source, -np.inf).max(axis=1)
    if not isinstance(source, Solution | ValueIteration):
        return getattr(source, "values", None)
    error = source.error_bound if isinstance(source, Solution) else source.tol
    if not error < np.inf:
        return np.full(len(source.values), np.nan)
    return np.round(source.values, known_decimals(error)) + 0.0


def _own_spaces(source: Any) -> tuple[Indexer, Indexer]:
    if hasattr(source, "predict"):
        return indexers(source)
    table = source.q_values if isinstance(source, Solution) else source
    if not isinstance(table, np.ndarray) or table.ndim != 2:
        raise TypeError(
            f"Expected an agent, an SB3 model, the result of solve or a table of action values, not {source!r}"
        )
    return Indexer(gym.spaces.Discrete(table.shape[0])), Indexer(gym.spaces.Discrete(table.shape[1]))


def _environment(source: Any, given: EnvSource | None, env_args: Mapping[str, Any] | None) -> Env | None:
    """The one that is given, or else the agent's own, if there is one."""
    if given is not None:
        return single_env(make_env(given, **env_args or {}))
    if env_args:
        raise TypeError("env_args are the arguments of env, so give env too")
    with contextlib.suppress(NotCopyableError):  # its states are then drawn by their numbers
        return None if getattr(source, "env", None) is None else env_of(source)
    return None


def drawable_of(source: Any, given: EnvSource | None, env_args: Mapping[str, Any] | None) -> Drawable:
    own, env = _own_spaces(source), _environment(source, given, env_args)
    mdp, spaces = (None, own) if env is None else (_model(env), indexers(env))
    if (theirs := [space.size for space in spaces]) != (ours := [space.size for space in own]):
        raise ValueError(
            f"The policy is for {ours[0]} states and {ours[1]} actions, but env has {theirs[0]} and {theirs[1]}. "
            "Give the environment that it was made for."
        )

    best, offered = _choices(source, mdp, spaces)
    values, visits = _values(source, best), None
    blank = np.zeros(ours[0], bool) if mdp is None else ends_of(mdp)
    if isinstance(source, Agent):
        visits = source.visit_counts.sum(axis=1)
        # A planner has values for states that it never visited.
        blank = blank | ((visits == 0) & (np.ndim(source.initial_q) == 0 and values == source.initial_q))
    all_tie = np.zeros_like(blank) if best is None else undecided(best, offered) & ~blank
    return Drawable(
        *spaces,
        env,
        mdp,
        None if values is None else np.where(blank, np.nan, values),
        None if best is None else best & ~(blank | all_tie)[:, None],
        all_tie,
        visits,
        "Optimal value" if isinstance(source, Solution) else Drawable.label,
        blank_means=Drawable.blank_means if isinstance(source, Agent) else "not known",
    )
