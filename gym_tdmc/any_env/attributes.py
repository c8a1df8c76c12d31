"""Which attributes of an environment are its state, which are its settings, and whether two environments are alike."""

import dis
import functools
import inspect
import pickle
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from gym_tdmc.any_env.contents import NOT_ENTERED
from gym_tdmc.any_env.layers import Env, layers
from gym_tdmc.any_env.registry import in_library, known_env, known_wrapper, nearest_declared
from gym_tdmc.mdp.model import TabularMDP

BOOKKEEPING = {"spec", "_cached_spec", "_saved_kwargs", "render_mode", "_np_random", "_np_random_seed"}
ALTERING = {"clear", "fill", "append", "extend", "add", "update"}
MOST_ITEMS = 256
"""How much of a container `summary` reads. An environment's history of its steps has no bound."""


class Uses(NamedTuple):
    """What some methods of a class do with attributes, themselves or through its other methods."""

    assigned: frozenset[str]
    altered: frozenset[str]
    """Changed in place, as by `self.board[:] = 0` or `self.queue.clear()`."""
    read: frozenset[str]


@functools.lru_cache(maxsize=256)
def _uses(cls: type, methods: tuple[str, ...] | frozenset[str]) -> Uses:
    assigned, altered, waiting, read = set(), set(), list(methods), set(methods)
    while waiting:
        name = waiting.pop()
        for function in filter(inspect.isfunction, (vars(base).get(name) for base in cls.__mro__)):
            # The instructions for `self.board`, and for what is then done to it, start at one place in the source.
            loaded_at: dict[Any, list[str]] = defaultdict(list)
            for step in dis.get_instructions(inspect.unwrap(function)):
                loaded = loaded_at[step.positions and (step.positions.lineno, step.positions.col_offset)]
                is_load = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if step.opname in ("STORE_SUBSCR", "STORE_SLICE") or (is_load and step.argval in ALTERING):
                    altered.update(loaded[-1:])
                if step.opname == "STORE_ATTR":
                    assigned.add(step.argval)
                elif is_load:
                    loaded.append(step.argval)
                    waiting += {step.argval} - read
                    read.add(step.argval)
    return Uses(frozenset(assigned), frozenset(altered), frozenset(read))


def uses_of(cls: type, methods: tuple[str, ...]) -> Uses:
    return _uses(cls, methods)


def assigned_by(cls: type, methods: tuple[str, ...]) -> frozenset[str]:
    return _uses(cls, methods).assigned


def summary(value: Any, depth: int = 3) -> Any:
    """Something quick to make and to compare, which changes when a small value does."""
    if isinstance(value, np.ndarray):
        return value.flat[: 16 * MOST_ITEMS].tobytes()
    if value is None or np.isscalar(value):
        return repr(value)
    if not depth:
        return None
    if isinstance(value, list | tuple | deque | set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return len(value), [summary(item, depth - 1) for item in islice(items, MOST_ITEMS)]
    return summary(getattr(value, "__dict__", None), depth)


def _changed_by(
    value: Any, methods: tuple[str, ...] | frozenset[str], by_owner: frozenset[str], depth: int
) -> dict[str, Any]:
    """A summary of what these methods change in an object, and in the objects that it leaves its work to."""
    uses, found = _uses(value.__class__, methods), {}
    changed = by_owner | uses.assigned | uses.altered
    parts = {name: inspect.getattr_static(value, name, None) for name in uses.altered} | vars(value)
    for name in parts.keys() - BOOKKEEPING:
        if name in changed:
            found[name] = summary(parts[name])
        elif depth and name in uses.read and hasattr(part := parts[name], "__dict__"):
            found[name] = isinstance(part, NOT_ENTERED) or _changed_by(part, uses.read, changed, depth - 1)
    return found


def episode_state(layer: Any) -> dict[str, Any]:
    """A summary of the attributes that resetting or stepping a layer assigns, and of all else that a reset changes."""
    names = assigned_by(layer.__class__, ("reset", "step")) - assigned_by(layer.__class__, ("render",)) - BOOKKEEPING
    deeper = {} if in_library(layer.__class__) else _changed_by(layer, ("reset",), frozenset(), depth=6)
    shown = assigned_by(layer.__class__, ("render",))
    found = {name: value for name, value in deeper.items() if name not in shown}
    return found | {name: summary(value) for name, value in vars(layer).items() if name in names}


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
