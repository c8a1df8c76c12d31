"""Looking at an environment and its wrappers, to tell what is known and what is a user's own code."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.mdp.model import state_index
from gym_tdmc.spaces import Indexer

Env = gym.Env[Any, Any]
NO_PART_IN_A_STEP = ("__", "render", "_render", "close", "batch_space", "class_name")


def layers(env: Env) -> list[Any]:
    """The wrappers from the outside in, and last the environment."""
    stack: list[Any] = [env]
    while isinstance(stack[-1], gym.Wrapper):
        stack.append(stack[-1].env)
    return stack


def time_limit(env: Env) -> Any:
    """The most steps that an episode can have, which may be infinite."""
    limits = (layer._max_episode_steps for layer in layers(env) if isinstance(layer, gym.wrappers.TimeLimit))
    return min(limits, default=math.inf)


def mask_method(env: Env) -> Callable[[], Any] | None:
    """The `action_masks` method by which an environment for sb3-contrib says what is legal now, if it has one."""
    methods = (getattr(layer, "action_masks", None) for layer in layers(env))
    return next(filter(callable, methods), None)


def class_name(layer: Any) -> str:
    """The exact class of a layer. Classes go by name here, so that knowing one does not mean importing it."""
    return f"{type(layer).__module__}.{type(layer).__qualname__}"


@functools.cache
def _code_of(cls: type) -> tuple[list[tuple[Any, str]], frozenset[str]]:
    """Where the functions of a class and of its module are looked up, and the names of its methods."""
    module = sys.modules[cls.__module__]
    methods = [name for name in dir(cls) if callable(getattr(cls, name, None))]
    methods = [name for name in methods if not name.startswith(NO_PART_IN_A_STEP) and "wrapper" not in name]
    helpers = [name for name, member in vars(module).items() if inspect.isfunction(member)]
    helpers = [
        h for h in helpers if cls.__module__.startswith("gymnasium.envs") and not h.startswith(NO_PART_IN_A_STEP)
    ]
    return [*((cls, name) for name in methods), *((module, name) for name in helpers)], frozenset(methods)


def replaced_method(layer: Any) -> str | None:
    """The name of a function that the user has replaced, on a library's object or on its class, if there is one."""
    places, methods = _code_of(layer.__class__)
    for name in methods.intersection(vars(layer)):
        return name
    if callable(vars(layer).get("action_masks")):
        return "action_masks"
    for owner, name in places:
        home = getattr(getattr(owner, name), "__globals__", {}).get("__name__", "")
        if not home.startswith(("gymnasium.", "gym_tdmc.", "stable_baselines3.")):
            return name
    return None


def state_numbers(indexer: Indexer, env: Any, states: Iterable[Any] | Callable[[Any], bool] | None) -> list[int]:
    """The row-major numbers of some observations, of named states, or of the observations that pass a test."""
    if callable(states):
        return [state for state in range(indexer.size) if states(indexer.element(state))]
    if isinstance(states, str) or not np.iterable(states):
        states = [states]
    names = getattr(getattr(env and env.unwrapped, "mdp", None), "state_names", None)
    return [state_index(s, indexer.size, names) if isinstance(s, str) else indexer.index(s) for s in states]
