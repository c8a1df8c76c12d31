"""Everything that an environment holds, however deeply: in containers, in objects of its own, and in functions."""

import contextlib
import functools
import inspect
import logging
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.registry import in_library

NUMBERS_AND_TEXT = (int, float, str, bytes, np.generic, types.NoneType)
NOT_ENTERED = (type, types.ModuleType, gym.Space, logging.Logger)


class Held(NamedTuple):
    owner: Any
    key: Any
    """An attribute's name, or an item's key or index. None for a part of a function."""
    value: Any


def belongs_to_module(function: types.FunctionType) -> bool:
    """Whether it can be imported by its name, so that what it keeps is its module's, and no one environment's."""
    return getattr(sys.modules.get(function.__module__), function.__qualname__, None) is function


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    elif isinstance(value, functools.partial):
        yield from ((None, part) for part in (value.func, value.args, value.keywords))
    elif inspect.ismethod(value) or inspect.isbuiltin(value):
        yield None, value.__self__
    elif inspect.isfunction(value) and not belongs_to_module(value):
        yield None, value.__defaults__
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has not been assigned yet
                yield None, cell.cell_contents
    elif not isinstance(value, NOT_ENTERED):
        yield from getattr(value, "__dict__", {}).items()


def contents(layers: Iterable[Any], every: Iterable[Any] = ()) -> Iterator[Held]:
    """What the user has put in these layers, in a fixed order. Those in `every` are not entered."""
    layers = list(layers)
    seen = {id(layer) for layer in (*layers, *every)}
    waiting = deque(
        Held(layer, name, value)
        for layer in layers
        for name, value in vars(layer).items()
        if name != "_np_random" and (callable(value) or not in_library(type(layer)))
    )
    while waiting:
        yield (held := waiting.popleft())
        if id(owner := held.value) not in seen:
            seen.add(id(owner))
            waiting += (Held(owner, key, part) for key, part in _parts(owner) if not isinstance(part, NUMBERS_AND_TEXT))
