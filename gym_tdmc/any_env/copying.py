"""Copies of an environment that behave as it does, with every edit, and share nothing with it.

`copy.deepcopy` and `pickle` fall short of that. They rebuild an `EzPickle` environment from its constructor's
arguments, leave out what a `__getstate__` drops, and share a wrapper's function that reads the original.
"""

import copy
import inspect
import types
from typing import Any

import gymnasium as gym

from gym_tdmc.any_env.attributes import acting_layers, alike
from gym_tdmc.any_env.layers import Env, class_name, layers
from gym_tdmc.any_env.registry import known_wrapper
from gym_tdmc.any_env.vectors import is_vector, local_copies, vector_layers, why_not_plain
from gym_tdmc.compiler.identity import names_in

Memo = dict[int, Any]


class NotCopyableError(TypeError):
    """No environment that is sure to behave as the given one can be had."""


def _all_layers(env: Any) -> list[Any]:
    outer = vector_layers(env) if is_vector(env) else []
    return outer + [layer for each in local_copies(env) for layer in layers(each)]


def _has_own_pickling(layer: Any) -> bool:
    names = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
    return any(getattr(type(layer), name, None) is not getattr(object, name, None) for name in names)


def _can_copy(value: Any, every: list[Any]) -> bool:
    try:
        copy.deepcopy(value, {id(layer): layer for layer in every})
    except Exception:  # handles, locks and objects of C libraries each fail in their own way
        return False
    return True


def _attributes(layer: Any, every: list[Any]) -> tuple[dict[str, Any], list[str]]:
    """A layer's attributes that can be copied, and the names of the rest, which its own pickling must make anew."""
    plain = {name: value for name, value in vars(layer).items() if _can_copy(value, every)}
    rest = [name for name in vars(layer) if name not in plain]
    # Gymnasium's Box2D tasks make their bodies again at each reset, so no edit to those is lost.
    if rest and isinstance(layer, gym.utils.EzPickle) and not class_name(layer).startswith("gymnasium.envs.box2d."):
        raise NotCopyableError(f"its attribute {rest[0]!r} cannot be copied, and a new one would lack any edits")
    return plain, rest


def _copy_attributes(layer: Any, every: list[Any], memo: Memo) -> dict[str, Any]:
    attributes = dict(vars(layer))
    rest: list[str] = []
    if quiet := known_wrapper(type(layer)).in_copies:
        attributes |= quiet
    elif isinstance(layer, gym.Env):
        attributes, rest = _attributes(layer, every)
    remade = vars(copy.copy(layer)) if rest else {}
    for name in rest:
        if remade.get(name) is vars(layer)[name]:
            raise NotCopyableError(f"its attribute {name!r} cannot be copied")
    return copy.deepcopy(attributes, memo) | {name: remade[name] for name in rest if name in remade}


def _detached(function: types.FunctionType, every: list[Any]) -> types.FunctionType | None:
    """A function with cells and globals of its own, if the original could reach the environment or keep state."""
    named = [function.__globals__.get(name) for name in names_in(function.__code__)]
    if not function.__closure__ and not any(value is layer for value in named for layer in every):
        return None
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    copied = types.FunctionType(function.__code__, dict(function.__globals__), None, function.__defaults__, cells)
    copied.__kwdefaults__ = function.__kwdefaults__
    return copied


def _fill(copied: types.FunctionType, function: types.FunctionType, every: list[Any], memo: Memo) -> None:
    copies = {id(layer): memo[id(layer)] for layer in every if id(layer) in memo}
    copied.__globals__.update({name: copies[id(v)] for name, v in function.__globals__.items() if id(v) in copies})
    copied.__defaults__ = function.__defaults__ and tuple(copies.get(id(v), v) for v in function.__defaults__)
    for cell, original in zip(copied.__closure__ or (), function.__closure__ or (), strict=True):
        value = original.cell_contents
        cell.cell_contents = copy.deepcopy(value, memo) if _can_copy(value, every) else value


def _copy(env: Any, memo: Memo) -> Any:
    every = _all_layers(env)
    fresh = [layer for layer in every if id(layer) not in memo]
    if is_vector(env) and hasattr(holder := vector_layers(env)[-1], "processes"):
        raise NotCopyableError(f"{type(holder).__name__} keeps its copies in other processes")
    attributes = [(name, value) for layer in fresh for name, value in vars(layer).items()]
    # A window is opened again when it is needed, and an SB3 wrapper's list of its class's members never changes.
    memo |= {id(value): None for _, value in attributes if type(value).__module__.startswith("pygame")}
    memo |= {id(value): value for name, value in attributes if name == "class_attributes"}
    functions = {id(value): value for _, value in attributes if inspect.isfunction(value)}
    detached = {key: copied for key, function in functions.items() if (copied := _detached(function, every))}
    by_hand = [
        layer
        for layer in fresh
        if (_has_own_pickling(layer) or known_wrapper(type(layer)).in_copies or "venv" in vars(layer))
        and not hasattr(type(layer), "__deepcopy__")
    ]
    memo |= detached | {id(layer): object.__new__(type(layer)) for layer in by_hand}
    for layer in by_hand:
        memo[id(layer)].__dict__.update(_copy_attributes(layer, every, memo))
    result = copy.deepcopy(env, memo)
    for key, copied in detached.items():
        _fill(copied, functions[key], every, memo)
    return result


def copy_env(env: Any, memo: Memo | None = None, way_out: str = "Give a function that makes it instead.") -> Any:
    """A copy of an environment, a vector one too, whose episodes are not recorded with the original's.

    `memo` is `copy.deepcopy`'s. `way_out` ends the error, if there can be no copy.
    """
    try:
        return _copy(env, {} if memo is None else memo)
    except Exception as error:
        raise NotCopyableError(f"{type(env.unwrapped).__name__} cannot be copied: {error}. {way_out}") from error


def _with_attributes(env: Any, edits: list[tuple[Any, dict[str, Any]]]) -> Any:
    for layer, attributes in edits:
        vars(layer).update(attributes)
    return env


class Faithful:
    """Stands for an environment in another object's `__getstate__`, and is copied or unpickled as that environment."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __deepcopy__(self, memo: Memo) -> Any:
        return memo[id(self.env)] if id(self.env) in memo else copy_env(self.env, memo, "")

    def __reduce__(self) -> tuple[Any, ...]:
        every = [layer for layer in _all_layers(self.env) if isinstance(layer, gym.Env)]
        edits = [(layer, _attributes(layer, every)[0]) for layer in every if _has_own_pickling(layer)]
        return _with_attributes, (self.env, edits)


def faithful(source: Any) -> Any:
    """What to put in a `__getstate__` for something that may be an environment."""
    return Faithful(source) if isinstance(source, gym.Env) or is_vector(source) else source


def single_env(env: Any) -> Env:
    """One environment that behaves as each copy of a vector environment does. Any other is returned as it is."""
    if not is_vector(env):
        return env
    reason, copies = why_not_plain(env), local_copies(env)
    if reason is None and all(alike(acting_layers(copies[0]), acting_layers(other)) for other in copies[1:]):
        return copies[0]
    raise NotCopyableError(
        f"No single environment stands for this vector environment: {reason or 'its copies differ'}. "
        "Give one Gymnasium environment that behaves as the agent's does."
    )
