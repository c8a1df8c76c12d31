"""Reading and writing the parts of any Python value, and freezing one into a key that compares by content."""

from __future__ import annotations

import array
import contextlib
import copy
import datetime
import enum
import functools
import inspect
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from gym_tdmc.any_env.contents import NOT_ENTERED, belongs_to_module
from gym_tdmc.any_env.randomness import GENERATORS
from gym_tdmc.tabulating.uniform import Uniform
from gym_tdmc.tabulating.unknown import Path, Unknown


class Missing:
    """The value of an attribute that is not there."""


MISSING = Missing()
ATOMS = {int, float, complex, bool, str, bytes, range, Fraction, Missing, types.NoneType, *np.sctypeDict.values()}
ATOMS = ATOMS - {np.void, np.object_} | {datetime.date, datetime.datetime, datetime.timedelta, Decimal}
SEQUENCES = (list, deque, bytearray, array.array)
ORDERED = (tuple, *SEQUENCES)
SEALED = (*NOT_ENTERED, *GENERATORS, enum.Enum, Unknown, Uniform)
SEALED_PACKAGES = ("pandas", "scipy", "matplotlib", "pygame", "torch", "tqdm")
"""Their objects fill caches as they are read, so they are known by identity alone."""
Restorer = tuple[Callable[..., Any], tuple[Any, ...]]


@functools.lru_cache(maxsize=1024)
def _slots(cls: Any) -> list[str]:
    members = [(name, each) for base in cls.__mro__ if "__slots__" in vars(base) for name, each in vars(base).items()]
    return [name for name, member in members if inspect.ismemberdescriptor(member)]


@functools.lru_cache(maxsize=1024)
def _is_sealed(cls: Any) -> bool:
    return issubclass(cls, SEALED) or cls.__module__.partition(".")[0] in SEALED_PACKAGES


def frame_contents(value: Any) -> bytes | None:
    """Those of a pandas frame or series, or None for anything else."""
    is_frame = type(value).__module__.startswith("pandas") and hasattr(value, "axes")
    return pickle.dumps([each.to_numpy().tolist() for each in (value, *value.axes)]) if is_frame else None


def parts(value: Any) -> dict[Any, Any] | None:
    """What a value holds directly, by key, index or attribute, or None if it is not looked into."""
    cls: Any = type(value)
    if cls in ATOMS or _is_sealed(cls):
        return None
    if isinstance(value, dict):
        return value
    if isinstance(value, (*ORDERED, set, frozenset)):
        return dict(enumerate(value))
    if isinstance(value, np.ndarray):
        return dict(enumerate(value.flat)) if value.dtype.hasobject else None
    if cls is types.CellType:
        with contextlib.suppress(ValueError):  # the variable has not been assigned yet
            return {"cell_contents": value.cell_contents}
    if cls is types.FunctionType:
        own = () if belongs_to_module(value) else (*(value.__closure__ or ()), *(value.__defaults__ or ()))
        return dict(enumerate(own))
    if cls is functools.partial:
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if cls in (types.MethodType, types.BuiltinMethodType):
        return {"__self__": value.__self__}
    if slots := _slots(cls):
        return {name: getattr(value, name, MISSING) for name in slots} | getattr(value, "__dict__", {})
    return getattr(value, "__dict__", None)


def put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, MutableMapping) and value is MISSING:
        holder.pop(key, None)
    elif isinstance(holder, (MutableMapping, *SEQUENCES)):
        holder[key] = value
    elif value is MISSING:
        with contextlib.suppress(AttributeError):
            object.__delattr__(holder, key)
    else:
        object.__setattr__(holder, key, value)


def _refill(container: Any, fill: Callable[[Any], None], items: Any) -> None:
    container.clear()
    fill(items)


def restorers(value: Any) -> list[Restorer]:
    """Calls that give this very object the parts that it has now. Whatever else refers to it then still does."""
    if isinstance(value, np.ndarray):
        return [(value.__setitem__, (..., value.copy()))] if value.flags.writeable else []
    if isinstance(value, list | bytearray | array.array):
        return [(value.__setitem__, (slice(None), value[:]))]
    if isinstance(value, dict | set | deque):
        return [(_refill, (value, value.extend if isinstance(value, deque) else value.update, value.copy()))]
    if frame_contents(value) is not None:
        return [(lambda saved: value.__setstate__(copy.deepcopy(saved).__getstate__()), (value.copy(),))]
    if type(value) is types.CellType:
        return [(put, (value, key, part)) for key, part in (parts(value) or {}).items()]
    if isinstance(value, tuple | types.FunctionType | functools.partial) or _is_sealed(value.__class__):
        return []
    calls: list[Restorer] = [(put, (value, name, getattr(value, name, MISSING))) for name in _slots(value.__class__)]
    return restorers(vars(value)) + calls if hasattr(value, "__dict__") else calls


def generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    bits = generator.bit_generator if isinstance(generator, np.random.Generator) else generator._bit_generator
    return bits.state["state"].get("pos"), [np.asarray(each, object).tolist() for each in bits.state["state"].values()]


class Record(NamedTuple):
    """A frozen dict or object."""

    cls: type
    keys: tuple[Any, ...]
    values: tuple[Any, ...]


class Same(NamedTuple):
    """Stands for the object with this id. One that `is_constant` is known to last, and may be compared with `is`."""

    identity: int
    is_constant: bool


class Freezer:
    """Freezes values. The objects in `constants`, by their ids, never change, so they are not looked into."""

    def __init__(self, constants: dict[int, Any]) -> None:
        self.constants = constants
        self.entered: list[int] = []

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if cls is np.ndarray and value.size < 1000 and not value.dtype.hasobject:
            return cls, value.shape, value.tobytes()
        if cls is Unknown:
            return Unknown
        if cls is not tuple and id(value) in self.constants:
            return Same(id(value), True)
        if isinstance(value, ORDERED):
            return (cls, *value) if ATOMS.issuperset(map(type, value)) else self._items(cls, value, value)
        if isinstance(value, set | frozenset):
            return frozenset(map(self, value))
        if isinstance(value, np.ndarray):
            return self._items(cls, value, value.flat) if value.dtype.hasobject else (cls, value.shape, value.tobytes())
        if (held := parts(value)) is None:
            return frame_contents(value) or Same(id(value), isinstance(value, (*NOT_ENTERED, enum.Enum)))
        if callable(value):  # two functions with equal parts need not be the same
            cls = getattr(getattr(value, "__func__", value), "__code__", cls)
        return Record(cls, tuple(held), self._items(cls, value, held.values())[1:])

    def _items(self, cls: type, owner: Any, items: Any) -> tuple[Any, ...]:
        if id(owner) in self.entered:  # it holds itself
            return (cls,)
        self.entered.append(id(owner))
        try:
            return cls, *map(self, items)
        finally:
            self.entered.pop()


class Difference(NamedTuple):
    path: Path
    can_be_unknown: bool


def _has_identity(frozen: Any) -> bool:
    """Whether code is likely to test it with `is`, which an `Unknown` cannot notice."""
    return frozen is None or frozen is MISSING or (type(frozen) is Same and frozen.is_constant)


def _is_data(frozen: Any) -> bool:
    is_object = type(frozen) is Record and not (isinstance(frozen.cls, type) and issubclass(frozen.cls, dict))
    return not (_has_identity(frozen) or is_object or type(frozen) in (bool, np.bool_))


def _items(frozen: Any) -> tuple[Any, ...] | None:
    return frozen.values if type(frozen) is Record else frozen[1:] if type(frozen) is tuple else None


def differences(one: Any, other: Any, path: Path) -> Iterator[Difference]:
    """The smallest parts, that can be assigned, in which two frozen values differ."""
    if one is other or (hash(one) == hash(other) and one == other):  # NumPy's numbers broadcast against tuples
        return
    ours, theirs = _items(one), _items(other)
    keys: Any = None
    same_size = ours is not None and theirs is not None and len(ours) == len(theirs)
    if type(one) is type(other) is Record and one[:2] == other[:2]:
        keys = one.keys if all(type(key) is str for key in one.keys) or not _is_data(one) else None
    elif same_size and one[0] is other[0] and type(one) is tuple:
        is_short = issubclass(one[0], tuple) and len(one) <= 9
        keys = range(len(one) - 1) if is_short or (one[0] is list and Record in map(type, one)) else None
    if keys is not None and ours and theirs:
        for key, mine, yours in zip(keys, ours, theirs, strict=True):
            yield from differences(mine, yours, (*path, key))
    else:
        has_slots = same_size and any(map(_has_identity, (*(ours or ()), *(theirs or ()))))
        yield Difference(path, (_is_data(one) or _is_data(other)) and not has_slots)


def can_be_unknown(value: Any, constants: dict[int, Any]) -> bool:
    """None, flags and constant objects stay as they are, since code may test them with `is`."""
    if type(value) in ATOMS:
        return value is not None and value is not MISSING and type(value) not in (bool, np.bool_)
    if isinstance(value, (tuple, dict, set, frozenset, np.ndarray, *SEQUENCES)):
        return True
    return parts(value) is None and id(value) not in constants and not isinstance(value, (*NOT_ENTERED, enum.Enum))
