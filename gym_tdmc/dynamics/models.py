"""Reading the model, and the action masks, of an environment through its wrappers."""

import dataclasses
import weakref
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import NotCopyableError, single_env
from gym_tdmc.any_env.layers import Env, class_name, layers, replaced_method
from gym_tdmc.dynamics.own_table import read_own_table
from gym_tdmc.envs.tabular import TabularEnv
from gym_tdmc.making import make_env
from gym_tdmc.mdp.maps import GridLayout
from gym_tdmc.mdp.model import TabularMDP
from gym_tdmc.wrappers import RewardDevaluation, StartIn

FROZEN_LAKE = "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv"
CLIFF_WALKING = "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv"
TAXI = "gymnasium.envs.toy_text.taxi.TaxiEnv"
TABLES = (FROZEN_LAKE, CLIFF_WALKING, TAXI, "gym_tdmc.envs.tabular.TabularEnv")
SEEN_THROUGH = (
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.rendering.HumanRendering",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "stable_baselines3.common.monitor.Monitor",
    "gym_tdmc.wrappers.devaluation.RewardDevaluation",
    "gym_tdmc.wrappers.start.StartIn",
)
UNKNOWN_START = (
    "Only the environment's reset knows how likely each start is. "
    "Give the environment an attribute initial_state_distrib, with a probability for each state."
)

_models: weakref.WeakKeyDictionary[Env, tuple[Any, Any, TabularMDP]] = weakref.WeakKeyDictionary()


class NoModelError(ValueError):
    """An environment has no table of transitions, or may not follow the one that it has."""


def _layout(base: Any) -> dict[str, Any]:
    """The map and the names of the actions, for Gymnasium's own tasks."""
    if class_name(base) == TAXI:
        return {"action_names": ("south", "north", "east", "west", "pick up", "drop off")}
    if class_name(base) == FROZEN_LAKE:
        rows, names = [row.tobytes().decode().replace("F", ".") for row in base.desc], ("left", "down", "right", "up")
    elif class_name(base) == CLIFF_WALKING:
        rows, names = [*["." * 12] * 3, "S" + "C" * 10 + "G"], ("up", "right", "down", "left")
    else:
        return {}
    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    return {
        "action_names": names,
        "grid": GridLayout(len(rows), len(rows[0]), tuple(rows), tuple(map(moves.get, names))),
    }


def base_model(base: Any) -> TabularMDP:
    """The model of one of the `TABLES`, without wrappers. It is the same object until the table changes."""
    if isinstance(base, TabularEnv):
        return base.mdp
    if getattr(base, "fickle_passenger", False):
        raise NoModelError("Taxi with fickle_passenger=True does not follow its table of transitions")
    known = _models.get(base)
    if known is None or known[0] != base.P or not np.array_equal(known[1], base.initial_state_distrib):
        start = np.array(base.initial_state_distrib)
        mdp = TabularMDP.from_P(base.P, start, int(base.action_space.n))
        copy = {
            state: {a: list(map(tuple, base.P[state][a])) for a in range(mdp.n_actions)}
            for state in range(mdp.n_states)
        }
        known = _models[base] = copy, start, dataclasses.replace(mdp, **_layout(base))
    return known[2]


def _own_model(base: Any) -> tuple[TabularMDP, bool]:
    try:
        return read_own_table(base)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise NoModelError(
            f"The P of {base} cannot be taken for its model: {str(error).rstrip('.')}. Correct that or, to plan on the "
            "table as it is, make the model yourself with TabularMDP.from_P or TabularMDP.from_arrays."
        ) from error


def _known_class(layer: Any) -> type | None:
    """The nearest of the layer's classes whose behaviour is known, if it has one."""
    classes = (cls for cls in type(layer).__mro__ if f"{cls.__module__}.{cls.__name__}" in TABLES + SEEN_THROUGH)
    return next(classes, None)


def _foreign(layer: Any) -> str | None:
    """Why a layer may depart from the table of transitions, if it may."""
    known, name = _known_class(layer), type(layer).__name__
    if known is type(layer):
        return f"{name}.{method} has been replaced" if (method := replaced_method(layer)) else None
    parent = known or (gym.Wrapper if isinstance(layer, gym.Wrapper) else type(layer))
    for method in ("step", "reset", "worth"):
        if method in vars(layer) or getattr(type(layer), method, None) is not getattr(parent, method, None):
            return f"{name} has its own {method}(), which may change rewards or observations"
    return None


def outcomes_of(wrapper: RewardDevaluation, mdp: TabularMDP) -> NDArray[np.bool_]:
    """Which of a model's transitions deliver the outcome that a wrapper devalues."""
    return mdp.terminated if wrapper.outcome_states is None else wrapper.outcome_states[mdp.next_states]


def model_of(env: Any) -> TabularMDP:
    """The model that stepping the environment follows, its time limit aside."""
    mdp, start_known = read_model(env)
    if not start_known:
        raise NoModelError(UNKNOWN_START)
    return mdp


def read_model(env: Any) -> tuple[TabularMDP, bool]:
    """The model, and whether its start is known. Values and policies can be found without that."""
    try:
        env = single_env(make_env(env))
    except NotCopyableError as error:
        raise NoModelError(str(error)) from None
    *wrappers, base = stack = layers(env)
    if not isinstance(base, TabularEnv) and not hasattr(base, "P"):
        raise NoModelError(
            f"{base} has no model to plan on: it has no table of transitions, `P`. "
            "Use an agent that learns from experience, such as QLearning."
        )
    for layer in reversed(stack):
        if reason := _foreign(layer):
            plain = "TabularMDP.from_P(env.unwrapped.P, env.unwrapped.initial_state_distrib)"
            advice = f"plan on {plain}" if layer is base else "plan on the environment inside it, such as env.unwrapped"
            raise NoModelError(f"The model of {env} is unknown: {reason}. To leave that out, {advice}.")
    mdp, start_known = (base_model(base), True) if _known_class(base) else _own_model(base)
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, RewardDevaluation):
            mdp = mdp.with_rewards(np.where(outcomes_of(wrapper, mdp), wrapper.worth(mdp.rewards), mdp.rewards))
        elif isinstance(wrapper, StartIn):
            turns = np.bincount(wrapper.states, minlength=mdp.n_states)
            mdp = dataclasses.replace(mdp, start=turns / turns.sum())
    return mdp, start_known


_taxi_masks: dict[Any, NDArray[np.bool_]] = {}


def known_masks(env: Any) -> NDArray[np.bool_] | None:
    """The `info["action_mask"]` of every state, where that is known without visiting it."""
    if not isinstance(env, gym.Env) or class_name(base := env.unwrapped) not in (TAXI, TABLES[-1]):
        return None
    if any(map(_foreign, layers(env))):
        return None
    if isinstance(base, TabularEnv):
        return base.mdp.available | base.mdp.terminal[:, None] if base.mdp.has_masks else np.ones((1, 1), bool)
    taxi: Any = base
    key = (taxi.desc.tobytes(), tuple(taxi.locs))
    if key not in _taxi_masks:
        _taxi_masks[key] = np.array([taxi.action_mask(state) for state in range(len(taxi.P))], bool)
    return _taxi_masks[key]
