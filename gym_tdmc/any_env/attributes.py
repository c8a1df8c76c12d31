"""Which attributes of an environment are its state, which are its settings, and whether two environments are alike."""

import dis
import functools
import inspect
import pickle
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from gym_tdmc.any_env.contents import CONTAINERS, NOT_ENTERED, attributes_of
from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.any_env.registry import known_env, known_wrapper, nearest_declared
from gym_tdmc.any_env.uses import GROW, HAND_ON, IN_PLACE, ITEM, READ, WRITE, Use, through_methods
from gym_tdmc.mdp.model import TabularMDP

BOOKKEEPING = {"spec", "_cached_spec", "_saved_kwargs", "render_mode", "_np_random", "_np_random_seed"}
MOST_ITEMS = 256
"""How much of a container `summary` reads. An environment's history of its steps has no bound."""


@functools.lru_cache(maxsize=256)
def assigned_by(cls: type, methods: tuple[str, ...]) -> frozenset[str]:
    """The attributes that these methods of a class assign, themselves or through its other methods."""
    assigned, waiting, read = set(), list(methods), set(methods)
    while waiting:
        name = waiting.pop()
        for function in filter(inspect.isfunction, (vars(base).get(name) for base in cls.__mro__)):
            for step in dis.get_instructions(inspect.unwrap(function)):
                if step.opname == "STORE_ATTR":
                    assigned.add(step.argval)
                elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    waiting += {step.argval} - read
                    read.add(step.argval)
    return frozenset(assigned)


def summary(value: Any, depth: int = 3) -> Any:
    """Something quick to make and to compare, which changes when a small value does."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.flat[: 16 * MOST_ITEMS].tobytes()
    if value is None or np.isscalar(value):
        return repr(value)
    if not depth:
        return None
    if isinstance(value, np.ndarray):
        return summary(value.flat[:MOST_ITEMS].tolist(), depth)
    if isinstance(value, CONTAINERS):
        items = value.items() if isinstance(value, dict) else value
        return len(value), [summary(item, depth - 1) for item in islice(items, MOST_ITEMS)]
    return summary(attributes_of(value) or None, depth)


Paths = tuple[Use, ...]


def _on_container(cls: type, use: Use) -> Use:
    """A use of a container's method, or of an item that has no name, as one of the whole container."""
    if not use.path:
        return use
    is_part = not issubclass(cls, CONTAINERS) or (issubclass(cls, dict) and not hasattr(cls, use.path[0]))
    return use if is_part and use.path[0] != ITEM else Use((), IN_PLACE.get(use.path[-1], use.kind))


@functools.lru_cache(maxsize=1024)
def _watched(cls: type, resets: Paths, steps: Paths) -> dict[str, tuple[Paths, Paths]] | None:
    """None if an object that is used like this is state. Otherwise its parts that may be, with their own uses."""
    # What is done to a container that is handed on, or to the objects in it, cannot be seen from here.
    handed_on = any(not path or path[0] == ITEM != path[-1] for path, _ in steps) and issubclass(cls, CONTAINERS)
    resets, steps = (tuple(_on_container(cls, use) for use in through_methods(cls, each)) for each in (resets, steps))
    by_reset, by_step = ([use.kind for use in uses if not use.path] for uses in (resets, steps))
    is_moved = {WRITE, GROW} & set(by_step) and any(use.kind != GROW for use in resets)
    if is_moved or (by_reset[:1] == [WRITE] and (READ in by_reset or handed_on) and steps):
        return None

    # A function that a step hands the whole object to may change any part that a reset is seen to use.
    steps = tuple(Use((), WRITE) if use.kind == HAND_ON else use for use in steps)
    resets = tuple(use for use in resets if use.kind != HAND_ON)

    def below(name: str, uses: Paths) -> Paths:
        return tuple(Use(use.path[1:], use.kind) for use in uses if use.path[:1] in ((), (name,)))

    names = {use.path[0] for use in resets + steps if use.path} - BOOKKEEPING
    return {name: uses for name in names if all(uses := (below(name, resets), below(name, steps)))}


def _part(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return value.get(name)
    if hasattr(type(member := getattr(type(value), name, None)), "__set__"):  # a slot, or a field of a struct
        return getattr(value, name, None)
    return getattr(value, "__dict__", {}).get(name, member)


def _state(value: Any, resets: Paths, steps: Paths, depth: int) -> Any:
    if (parts := _watched(value.__class__, resets, steps)) is None:
        return summary(value)
    if not (parts and depth) or isinstance(value, NOT_ENTERED):
        return {}
    found = ((name, _state(_part(value, name), *uses, depth - 1)) for name, uses in parts.items())
    return {name: state for name, state in found if state != {}}


def episode_state(layer: Any) -> dict[str, Any]:
    """A summary of where a layer is in its episode, however deep it keeps that.

    State is what `step` changes and `reset` restores or reads, and what `reset` sets anew for both to read, such as a
    goal that is part of the observation. So a setting or a log that only one of them writes can be edited at any time.
    """
    cls = layer.__class__
    found = _state(layer, (Use(("reset",), READ),), (Use(("step",), READ),), depth=6)
    return {name: state for name, state in found.items() if name not in assigned_by(cls, ("render",))}


def settings_of(layer: Any) -> dict[str, Any]:
    """The attributes that decide how a layer behaves, apart from where it is in its episode."""
    ignored = assigned_by(layer.__class__, ("reset", "step", "render", "close")) | BOOKKEEPING
    settings = {name: value for name, value in vars(layer).items() if name not in ignored and name != "env"}
    correct = known_env(nearest_declared(type(layer))).settings
    return correct(layer, settings) if correct else settings


def same(one: Any, other: Any) -> bool:
    """Whether two values are known to be equal."""
    if one is other:
        return True
    if isinstance(one, TabularMDP) and isinstance(other, TabularMDP):
        return one.behaves_as(other)
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    try:
        return bool(one == other) or pickle.dumps(one) == pickle.dumps(other)
    except Exception:  # a user's own objects can fail to compare, or to pickle, in any way
        return False


def differences(layer: Any, other: Any) -> Iterator[str]:
    """The names of the settings in which two layers of one class differ."""
    ours, theirs = settings_of(layer), settings_of(other)
    for name in sorted(ours.keys() | theirs.keys()):
        default = getattr(type(layer), name, None)
        if not same(ours.get(name, default), theirs.get(name, default)):
            yield name


def acting_layers(env: Env) -> list[Any]:
    """The layers, without the wrappers that change nothing."""
    return [layer for layer in layers(env) if not known_wrapper(type(layer)).changes_nothing]


def alike(ours: list[Any], theirs: list[Any]) -> bool:
    """Whether two lists of layers are known to behave the same from the same seed."""
    if list(map(type, ours)) != list(map(type, theirs)):
        return False
    return not any(any(differences(*pair)) for pair in zip(ours, theirs, strict=True))
