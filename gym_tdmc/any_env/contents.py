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
from gym_tdmc.any_env.uses import functions_of
from gym_tdmc.compiler.bytecode import read_bytecode
from gym_tdmc.compiler.origins import OUR_PACKAGES, release_of

NUMBERS_AND_TEXT = (int, float, str, bytes, np.generic, types.NoneType)
CONTAINERS = (list, tuple, deque, set, frozenset, dict, np.ndarray)
NOT_ENTERED = (type, types.ModuleType, gym.Space, logging.Logger)


class Held(NamedTuple):
    owner: Any
    key: Any
    """An attribute's name, or an item's key or index. None where it has neither, as in a set or a function."""
    value: Any


def belongs_to_module(function: types.FunctionType) -> bool:
    """Whether it can be imported by its name, so that what it keeps is its module's, and no one environment's."""
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def attributes_of(value: Any) -> dict[str, Any]:
    """As `vars`, with what is in `__slots__` too. It is only to be read."""
    state: Any = object.__getstate__(value) if hasattr(type(value), "__slots__") else getattr(value, "__dict__", {})
    if isinstance(state, tuple):
        return (state[0] or {}) | state[1]
    return state if isinstance(state, dict) else {}


def named_globals(function: types.FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in read_bytecode(function.__code__).globals if name in scope}


def _kept_by(function: types.FunctionType) -> Iterator[Any]:
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has not been assigned yet
            yield cell.cell_contents


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
        yield from ((None, key) for key in value if not isinstance(key, NUMBERS_AND_TEXT))
    elif isinstance(value, set | frozenset):
        yield from ((None, item) for item in value)
    elif isinstance(value, np.ndarray):
        yield from ((None, item) for item in (value.flat if value.dtype == object else ()))
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    elif isinstance(value, functools.partial):
        yield from ((None, part) for part in (value.func, value.args, value.keywords))
    elif inspect.ismethod(value) or inspect.isbuiltin(value):
        yield None, value.__self__
    elif inspect.isfunction(value) and not belongs_to_module(value):
        yield from ((None, part) for part in _kept_by(value))
    elif not isinstance(value, NOT_ENTERED):
        yield from attributes_of(value).items()


def contents(layers: Iterable[Any], every: Iterable[Any] = ()) -> Iterator[Held]:
    """What the user has put in these layers, in a fixed order. Those in `every` are not entered."""
    layers = list(layers)
    seen = {id(layer) for layer in (*layers, *every)}
    waiting = deque(
        Held(layer, name, value)
        for layer in layers
        for name, value in attributes_of(layer).items()
        if name != "_np_random" and (callable(value) or not in_library(type(layer)))
    )
    while waiting:
        yield (held := waiting.popleft())
        if id(owner := held.value) not in seen:
            seen.add(id(owner))
            waiting += (Held(owner, key, part) for key, part in _parts(owner) if not isinstance(part, NUMBERS_AND_TEXT))


def _reached_by(function: types.FunctionType) -> list[Any]:
    """The globals that a function names, and what it names in the modules among them."""
    found = list(named_globals(function).values())
    for module in filter(inspect.ismodule, found):
        members = (vars(module).get(name) for name in sorted(read_bytecode(function.__code__).names))
        found += [member for member in members if not any(member is each for each in found)]
    return found


def shared_objects(layers: list[Any], values: list[Any], apart: Iterable[Any] = ()) -> list[Any]:
    """The user's objects that the code of these layers and values finds in a module or a class, in a fixed order.

    A copy runs the same code, so it must hold these very objects, or `cell is GOAL` would never be true in it.
    Constructors do not run again and do not count. What is in `apart` is not entered.
    """
    homes = {type(layer).__module__.partition(".")[0] for layer in layers if not in_library(type(layer))}

    def is_users(code: Any) -> bool:
        module = code.__module__ or ""
        package = module.partition(".")[0]
        return package in homes or not (package in (*OUR_PACKAGES, "gymnasium") or release_of(module))

    functions = list(filter(inspect.isfunction, values))
    waiting: deque[Any] = deque(
        dict.fromkeys(each if inspect.isclass(each) else type(each) for each in (*layers, *values))
    )
    waiting += [part for each in filter(is_users, functions) for part in _reached_by(each)]
    waiting += filter(belongs_to_module, functions)
    found, seen = [], {id(each): each for each in apart}
    while waiting:
        if id(value := waiting.popleft()) in seen or isinstance(value, (*NUMBERS_AND_TEXT, gym.Env, gym.Space)):
            continue
        seen[id(value)] = value
        if inspect.isclass(value):
            members = (each for cls in filter(is_users, value.__mro__) for each in vars(cls).items())
            waiting += (part for name, each in members if name != "__init__" for part in functions_of(each) or [each])
        elif inspect.isfunction(value):
            waiting += (*_reached_by(value), *_kept_by(value)) if is_users(value) else ()
        elif is_users(type(value)) or type(value) in (object, types.SimpleNamespace):
            found.append(value)
            waiting += (type(value), *(part for _, part in _parts(value)))
        elif isinstance(value, (*CONTAINERS, functools.partial, types.MethodType)):
            waiting += (part for _, part in _parts(value))
    return found
