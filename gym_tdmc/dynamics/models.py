"""Reading the model, and the action masks, of an environment through its wrappers."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import NotCopyableError, single_env
from gym_tdmc.any_env.layers import layers, methods_of, own_mask_method, replaced_method
from gym_tdmc.any_env.registry import in_library, known_env, known_wrapper, nearest_declared
from gym_tdmc.dynamics.base import WrapperTwin
from gym_tdmc.dynamics.own_table import read_own_table
from gym_tdmc.making import make_env
from gym_tdmc.mdp.model import EnvSource, TabularMDP
from gym_tdmc.spaces import Indexer

UNKNOWN_START = (
    "Only the environment's reset knows how likely each start is. "
    "Give the environment an attribute initial_state_distrib, with a probability for each state."
)


class NoModelError(ValueError):
    """An environment has no table of transitions, or may not follow the one that it has."""


def _sizes(env: Any) -> tuple[int, int]:
    return Indexer(env.observation_space).size, Indexer(env.action_space).size


def _own_model(base: Any) -> tuple[TabularMDP, bool]:
    try:
        return read_own_table(base)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise NoModelError(
            f"The P of {base} cannot be taken for its model: {str(error).rstrip('.')}. Correct that or, to plan on the "
            "table as it is, make the model yourself with TabularMDP.from_P or TabularMDP.from_arrays."
        ) from error


def _foreign(layer: Any) -> str | None:
    """Why a layer may depart from what has been declared of its model, or from its table `P`, if it may."""
    cls, parent = type(layer), nearest_declared(type(layer))
    wrapper, methods = known_wrapper(parent), {"step", "reset"}
    if not (known_env(parent).model or wrapper.model or wrapper.changes_nothing):
        parent = gym.Wrapper if isinstance(layer, gym.Wrapper) else cls
    elif parent is cls:
        return f"{cls.__name__}.{method} has been replaced" if (method := replaced_method(layer)) else None
    elif wrapper.model or not in_library(parent):  # whose step may leave its work to any other method
        methods |= methods_of(parent)
    for method in sorted(methods, reverse=True):
        if method in vars(layer) or inspect.getattr_static(cls, method) is not inspect.getattr_static(parent, method):
            return f"{cls.__name__} has its own {method}(), which may change rewards or observations"
    return None


def model_of(env: EnvSource, /, **arguments: Any) -> TabularMDP:
    """The model that stepping the environment follows, its time limit aside."""
    mdp, start_known = read_model(make_env(env, **arguments))
    if not start_known:
        raise NoModelError(UNKNOWN_START)
    return mdp


def read_model(env: Any) -> tuple[TabularMDP, bool]:
    """The model, and whether its start is known. Values and policies can be found without that."""
    try:
        env = single_env(make_env(env))
    except NotCopyableError as error:
        raise NoModelError(str(error)) from None
    base, *wrappers = every = layers(env)[::-1]
    declared = known_env(nearest_declared(type(base))).model
    if not declared and not hasattr(base, "P"):
        raise NoModelError(
            f"{base} has no model to plan on: it has no table of transitions, `P`. "
            "Use an agent that learns from experience, such as QLearning."
        )
    for layer in every:
        unread = own_mask_method(layer) and (declared or layer is not base)
        if reason := _foreign(layer) or (unread and f"{type(layer).__name__}.action_masks() may forbid some actions"):
            plain = "TabularMDP.from_P(env.unwrapped.P, env.unwrapped.initial_state_distrib)"
            advice = f"plan on {plain}" if layer is base else "plan on the environment inside it, such as env.unwrapped"
            raise NoModelError(f"The model of {env} is unknown: {reason}. To leave that out, {advice}.")
    mdp, start_known = (declared(base), True) if declared else _own_model(base)
    if declared and not in_library(type(base)):
        sizes = _sizes(base)
        if not isinstance(mdp, TabularMDP) or (mdp.n_states, mdp.n_actions) != sizes:
            raise NoModelError(
                f"The model declared for {base} must be a TabularMDP with {sizes[0]} states and {sizes[1]} actions, "
                f"and it is {mdp!r}"
            )
    for wrapper in wrappers:
        if change := known_wrapper(nearest_declared(type(wrapper))).model:
            mdp = change(wrapper, mdp)
    return mdp, start_known


def _keeps_masks(layer: Any) -> bool:
    if getattr(known_env(type(layer)).twin, "runs_original", False):  # whose masks come from its code as it is now
        return True
    twin = known_wrapper(type(layer)).twin
    return not (replaced_method(layer) if twin and issubclass(twin, WrapperTwin) else _foreign(layer))


def known_masks(env: Any) -> NDArray[np.bool_] | None:
    """The action mask of every state, where that is known without visiting it."""
    if not isinstance(env, gym.Env) or not (masks := known_env(type(env.unwrapped)).masks):
        return None
    if not all(map(_keeps_masks, layers(env))) or (declared := masks(env.unwrapped)) is None:
        return None
    found = np.asarray(declared, bool)
    # One entry stands for all, so that a large task with no masks needs no table of them.
    if found.shape != (1, 1) and found.shape != (sizes := _sizes(env.unwrapped)):
        raise ValueError(f"The masks declared for {env.unwrapped} must have the shape {sizes}, and not {found.shape}")
    return found
