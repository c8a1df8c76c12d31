"""`Memory`: the attributes of an environment's layers and the globals that it names, split by whether they change.

Only the variables are read and put back around each run, so a large table costs nothing. The split starts as a guess
from the code, and all else is watched. If any of that changes, it becomes a variable and the search starts again.
"""

from __future__ import annotations

import array
import contextlib
import dis
import functools
import operator
import types
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_tdmc.any_env.attributes import BOOKKEEPING, assigned_by
from gym_tdmc.any_env.randomness import GENERATORS, GLOBAL_GENERATORS
from gym_tdmc.any_env.registry import in_library
from gym_tdmc.any_env.uses import READ, paths_used
from gym_tdmc.tabulating.outside import namespaces
from gym_tdmc.tabulating.refusals import USE_FOLLOWED, Refusal
from gym_tdmc.tabulating.unknown import Path, Unknown
from gym_tdmc.tabulating.values import (
    ATOMS,
    MISSING,
    Difference,
    Freezer,
    Restorer,
    differences,
    frame_contents,
    generator_state,
    parts,
    put,
    restorers,
)

Snapshot = list[Restorer]
SMALL = 16
NO_STATE = {*BOOKKEEPING, "env", "_first_values"}


def restore(snapshot: Snapshot) -> None:
    for function, arguments in snapshot:
        function(*arguments)


def _content(value: Any) -> Any:
    """What an object holds directly: a list of things to compare by identity, or else a value to compare."""
    if isinstance(value, np.ndarray | bytearray | array.array):
        return bytes(value) if isinstance(value, bytearray) else value.tobytes()
    if isinstance(value, GENERATORS):
        return (generator_state(value),)
    if (in_frame := frame_contents(value)) is not None:
        return in_frame
    if isinstance(value, list | set | deque):
        return list(value)
    held = parts(value) or {}
    return [*(held if isinstance(value, dict) else ()), *held.values()]


def _is_same(before: Any, now: Any) -> bool:
    return len(before) == len(now) and all(map(operator.is_, before, now)) if type(before) is list else before == now


@functools.lru_cache(maxsize=1024)
def _alters_itself(cls: Any) -> bool:
    methods = () if in_library(cls) else (name for name in vars(cls) if not name.startswith("__"))
    return any(use.kind != READ or use.alters for use in paths_used(cls, *methods))


class Memory:
    def __init__(self, layers: list[Any], stand_ins: list[Any]) -> None:
        self.layers = layers
        self.dicts: list[Any] = [*map(vars, layers), *namespaces(layers)]
        self.roots = {
            (number, name)
            for number, layer in enumerate(layers)
            for name in assigned_by(layer.__class__, ("reset", "step")) - NO_STATE
        }
        """The layers' attributes that are variables."""
        self.objects: dict[int, Any] = {}
        self.paths: dict[int, Path] = {}
        self.holders: dict[int, list[Any]] = defaultdict(list)
        """For each object, the ids of those that hold it, and the roots that do."""
        self._survey()
        self.constants = self.objects | {id(each): each for each in (*layers, *stand_ins, *GLOBAL_GENERATORS)}
        self.freeze = Freezer(self.constants)
        self._first = [dict(each) for each in self.dicts]
        self._contents = {key: _content(each) for key, each in self.objects.items() if type(each) is not tuple}
        self._restorers = {key: restorers(each) for key, each in self.objects.items()}
        self.watching_cost = sum(1 + len(content) // 100 for content in self._contents.values())
        self._make_variable(list(self._likely_to_change()))

    def _likely_to_change(self) -> Iterator[int]:
        """The objects that some code alters, in attributes small enough to read after every run."""
        sizes = Counter(path[:2] for path in self.paths.values())
        uses = [paths_used(layer.__class__, "reset", "step") for layer in self.layers]
        altered = [{use.path[0] for use in each if use.alters} for each in uses] + [set()] * len(self.dicts)
        for key, path in self.paths.items():
            if sizes[path[:2]] <= SMALL and not isinstance(value := self.objects[key], GENERATORS):
                if isinstance(value, types.FunctionType):
                    is_altered = any(step.opname == "STORE_DEREF" for step in dis.get_instructions(value))
                    yield from (id(cell) for cell in value.__closure__ or () if is_altered and id(cell) in self.objects)
                elif (path[1] in altered[path[0]] or _alters_itself(value.__class__)) and restorers(value):
                    yield key

    def _survey(self) -> None:
        layers = set(map(id, self.layers))
        waiting: list[tuple[Any, Path, Any]] = [
            ((number, name), (number, name), value)
            for number, attributes in enumerate(self.dicts)
            for name, value in attributes.items()
            if name not in NO_STATE
        ]
        for holder, path, value in waiting:
            if type(value) in ATOMS or id(value) in layers or any(value is each for each in GLOBAL_GENERATORS):
                continue
            self.holders[id(value)].append(holder)
            if id(value) not in self.objects:
                self.objects[id(value)], self.paths[id(value)] = value, path
                self._check_restorable(path, value)
                held = (parts(value) or {}).items()
                waiting += [(id(value), (*path, key), part) for key, part in held if type(part) not in ATOMS]

    def _check_restorable(self, path: Path, value: Any) -> None:
        if path[0] < len(self.layers) and isinstance(value, Iterator) and not hasattr(value, "__dict__"):
            raise Refusal(
                f"its attribute {self.name(path)!r} is an iterator, whose place cannot be copied and put back",
                "Keep a list and an index instead.",
            )

    def name(self, path: Path) -> str:
        """As in `state=[...]`. It starts with the class if a layer further in has an attribute of that name."""
        number, *keys = path
        is_hidden = any(keys[0] in vars(layer) for layer in self.layers[number + 1 :])
        return ".".join(map(str, [type(self.layers[number]).__name__, *keys] if is_hidden else keys))

    def value(self, path: Path) -> Any:
        value = self.dicts[path[0]].get(path[1], MISSING)
        for key in path[2:]:
            value = (parts(value) or {}).get(key, MISSING)
        return value

    def assign(self, path: Path, value: Any) -> None:
        """Nothing happens if the path leads through something that is missing or never changes."""
        if len(path) == 2:
            put(self.dicts[path[0]], path[1], value)
        elif isinstance(holder := self.value(path[:-1]), tuple):
            items = (value if index == path[-1] else item for index, item in enumerate(holder))
            self.assign(path[:-1], getattr(holder, "_make", tuple)(items))
        elif path[-1] in (parts(holder) or ()) and id(holder) not in self.constants:
            put(holder, path[-1], value)

    def read(self) -> tuple[Any, ...]:
        """The variables, frozen."""
        freeze, frozen = self.freeze, []
        for attributes, name in self.places:
            cls = type(value := attributes.get(name, MISSING))
            frozen.append(value if cls in ATOMS else cls if cls is Unknown else freeze(value))
        return tuple(frozen)

    def differences(self, one: tuple[Any, ...], other: tuple[Any, ...]) -> list[Difference]:
        """Between two results of `read`."""
        rows = zip(one, other, self.variables, strict=True)
        return [difference for row in rows for difference in differences(*row)]

    def snapshot(self) -> Snapshot:
        """For `restore`."""
        calls: Snapshot = []
        saved: dict[int, dict[str, Any]] = {}
        waiting, seen = [], set()
        for attributes, name in self.places:
            if (value := attributes.get(name, MISSING)) is MISSING:
                calls.append((attributes.pop, (name, None)))
                continue
            if id(attributes) not in saved:
                calls.append((attributes.update, (saved.setdefault(id(attributes), {}),)))
            saved[id(attributes)][name] = value
            if type(value) not in ATOMS:
                waiting.append((name, value))
        for name, value in waiting:
            if id(value) not in self.constants and id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, GENERATORS):
                    raise foreign_generator(name)
                self._check_restorable((len(self.layers) - 1, name), value)
                calls += restorers(value)
                waiting += [(name, part) for part in (parts(value) or {}).values() if type(part) not in ATOMS]
        return calls

    def notice_changes(self) -> bool:
        """Make a variable of whatever has changed and is none. Say whether there was any."""
        waiting: list[Any] = [
            (number, name)
            for number, (first, now) in enumerate(zip(self._first, self.dicts, strict=True))
            for name in first.keys() | now.keys()
            if first.get(name, MISSING) is not now.get(name, MISSING)
            and name not in NO_STATE
            and (number, name) not in self.roots
        ]
        waiting += self._changed()
        self._make_variable(waiting)
        return bool(waiting)

    def _make_variable(self, waiting: list[Any]) -> None:
        """Of some roots, and of the objects with some ids and all that holds them."""
        for key in waiting:
            if isinstance(key, tuple):
                self.roots.add(key)
            elif isinstance(self.objects[key], GENERATORS):
                raise foreign_generator(self.name(self.paths[key]))
            elif self.constants.pop(key, MISSING) is not MISSING:
                self._contents.pop(key, None)
                waiting += self.holders[key]
        self.variables = sorted(self.roots)
        self.places = [(self.dicts[number], name) for number, name in self.variables]

    def close(self) -> None:
        """Put all back as it was at first."""
        for first, now in zip(self._first, self.dicts, strict=True):
            for name in first.keys() | now.keys():
                if first.get(name, MISSING) is not now.get(name, MISSING):
                    put(now, name, first.get(name, MISSING))
        for key in [*(self.objects.keys() - self.constants.keys()), *self._changed()]:
            restore(self._restorers[key])

    def _changed(self) -> list[int]:
        return [key for key, before in self._contents.items() if not _is_same(before, _content(self.objects[key]))]


def undoing(layers: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Whatever is done inside to a copy, and to the modules and classes that it shares, is undone."""
    return contextlib.closing(Memory(layers, []))


def foreign_generator(name: str) -> Refusal:
    return Refusal(
        f"its attribute {name!r} is a random generator of its own, whose draws cannot be followed",
        USE_FOLLOWED,
    )
