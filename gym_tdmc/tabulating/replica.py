"""`Replica`: a copy of an environment that can be put in any state that it has been in, and told what to draw."""

from __future__ import annotations

import contextlib
import copy
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import copy_env
from gym_tdmc.any_env.interface import reset
from gym_tdmc.any_env.layers import Env, layers, mask_method
from gym_tdmc.any_env.randomness import GENERATORS
from gym_tdmc.any_env.registry import known_wrapper
from gym_tdmc.any_env.vectors import Arrival
from gym_tdmc.compiler.fields import Variable
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.spaces import Indexer
from gym_tdmc.tabulating.branches import Branches
from gym_tdmc.tabulating.memory import Memory, Snapshot, restore
from gym_tdmc.tabulating.refusals import USE_SIMULATOR, Refusal
from gym_tdmc.tabulating.substitution import StandIns
from gym_tdmc.tabulating.uniform import Uniform
from gym_tdmc.tabulating.unknown import MayMatter, Oracle, Path, Unknown
from gym_tdmc.tabulating.values import ATOMS, MISSING, Freezer, can_be_unknown, parts


def bare_copy(env: Env) -> tuple[Env, float]:
    """A copy that records and draws nothing, and the time limit that was around all its other layers."""
    *wrappers, inner = layers(copy_env(env, way_out=USE_SIMULATOR))
    inner.render_mode, limit = None, math.inf
    wrappers = [wrapper for wrapper in wrappers if not known_wrapper(type(wrapper)).changes_nothing]
    while wrappers and type(wrappers[0]) is gym.wrappers.TimeLimit:
        limit = min(limit, wrappers.pop(0)._max_episode_steps)
    for wrapper in reversed(wrappers):
        wrapper.env, inner = inner, wrapper
    return inner, limit


class Label(NamedTuple):
    """A state of the model: the number of an observation, and the attributes in `state=[...]`, frozen."""

    observation: int
    added: tuple[Any, ...]


class Labeller:
    """Tells which state of the model a copy of the environment is in."""

    def __init__(self, env: Env, names: Iterable[str]) -> None:
        self.layers, self.names = layers(env), list(names)
        self.indexer = Indexer(env.observation_space)
        self.index = self.indexer.quick_index()
        self.freeze = Freezer({})

    def path(self, name: str) -> Path:
        """Where an attribute is: in the innermost layer that has it, or in the one whose class starts its name."""
        keys = name.split(".")
        for number, layer in reversed(list(enumerate(self.layers))):
            for own in (keys, keys[1:] if keys[0] == type(layer).__name__ else None):
                if own and hasattr(layer, own[0]):
                    return number, *(int(key) if key.isdigit() else key for key in own)
        known = sorted({key for layer in self.layers for key in vars(layer) if not key.startswith("_")})
        raise Refusal(f"state names {name!r}, and after a reset there are only the attributes {', '.join(known)}")

    def value(self, name: str) -> Any:
        number, first, *keys = self.path(name)
        value = getattr(self.layers[number], first)
        for key in keys:
            held = dict(enumerate(value)) if isinstance(value, np.ndarray) else parts(value) or {}
            if (value := held[key] if key in held else getattr(value, str(key), MISSING)) is MISSING:
                raise Refusal(f"state names {name!r}, which has no part {key!r}")
        if inspect.isroutine(value) or isinstance(value, GENERATORS):
            raise Refusal(f"state names {name!r}, which is a {type(value).__name__} and not data")
        return value

    def __call__(self, observation: Any) -> Label:
        index = self.index(observation)
        if not 0 <= index < self.indexer.size:
            self.indexer.index(observation)
        return Label(index, tuple([self.freeze(self.value(name)) for name in self.names]))


class State:
    """All that the copy holds after a step or a reset."""

    __slots__ = ("added", "depth", "label", "mask", "number", "snapshot", "terminated", "variables")
    label: Label | Exception
    """An error is kept, since a state may turn out to be in a tail that is cut."""
    added: list[Any]
    terminated: bool
    mask: Any
    variables: tuple[Any, ...]
    snapshot: Snapshot
    number: int
    """Of its label, or -1 before it is known to be reached."""
    depth: int
    """The fewest steps that lead to it, or -1 if it is not to be searched from."""


Result = tuple[State, float, Any]
"""The next state, the reward, and whether it truncated or else the attributes that decide that."""


def _checked_reward(reward: Any) -> float:
    try:
        return float(reward)
    except TypeError:
        raise Refusal(f"its step gave the reward {reward!r}, which is not one number") from None


class LooseVariable(Variable[Any]):
    """A simulator's variable as an ordinary attribute, which can hold what stands for a number."""

    def __get__(self, struct: Any, owner: type | None = None) -> Any:
        return self if struct is None else vars(struct)[self.name]

    def bind(self, struct: Any, value: Any) -> None:
        vars(struct)[self.name] = value if isinstance(value, Unknown | Uniform) else self.kind(value)


def _loosen(struct: Any) -> None:
    """Put a struct's variables and tables among its attributes, where `Memory` finds them by their names."""
    cls: Any = type(struct)
    values = {name: getattr(struct, name) for name, field in cls._fields.items() if type(field) is Variable}
    struct.__class__ = type(cls)(cls.__name__, (cls,), {name: LooseVariable(value) for name, value in values.items()})
    vars(struct).update(values | struct._held)
    struct._held = vars(struct)


class Replica:
    """What it changes outside itself is put back when `stack` closes."""

    on_new_state: Callable[[State], None]

    def __init__(self, env: Env, added: Iterable[str], stack: contextlib.ExitStack) -> None:
        self.env, self.limit = bare_copy(env)
        self.branches, self.oracle = Branches(), Oracle()
        self.stand_ins = StandIns(layers(self.env), self.branches)
        stack.enter_context(self.stand_ins.in_copy())
        if isinstance(self.env.unwrapped, Struct):
            _loosen(self.env.unwrapped)
        self.memory = Memory(layers(self.env), [self.stand_ins.generator, self.stand_ins.legacy])
        stack.callback(self.memory.close)
        self.labeller, self.actions = Labeller(self.env, added), Indexer(self.env.action_space)
        self.mask_method = mask_method(self.env)
        self.unknowns: dict[Path, Unknown] = {}
        """The attributes that are taken not to matter, and what stands for each."""
        self.ever_hidden: set[Path] = set()
        self.examples: dict[Path, Any] = {}
        """A true value of each."""
        self.counters: frozenset[Path] = frozenset()
        """Those of them that decide truncation."""
        self.begin_again()

    def begin_again(self) -> None:
        self.memory.close()
        self.states: dict[Any, State] = {}
        self.changes: dict[tuple[str, Path], set[Any]] = {
            (method, path): set() for method in ("reset", "step") for path in self.counters
        }
        """What each method has added to each counter, or set it to."""
        self._hidden = [
            (path, self.memory.dicts[path[0]] if len(path) == 2 else None, unknown, path in self.counters)
            for path, unknown in self.unknowns.items()
        ]

    def hide(self, path: Path) -> None:
        self.ever_hidden.add(path)
        self.unknowns[path] = Unknown(self.oracle, frozenset([path]), 0)

    def reveal(self, paths: frozenset[Path]) -> None:
        self.unknowns = {path: unknown for path, unknown in self.unknowns.items() if path not in paths}
        self.counters -= paths

    def describe(self, state: State, action: int | None = None) -> str:
        """A state, or an action in it, as the environment's owner knows them."""
        assert isinstance(state.label, Label)
        shown = str(self.labeller.indexer.element(state.label.observation))
        added = "".join(f", {name}={value!r}" for name, value in zip(self.labeller.names, state.added, strict=True))
        return ("" if action is None else f"action {self.actions.element(action)} in ") + f"state {shown}{added}"

    def _put_unknowns(self, method: str | None) -> None:
        for path, holder, unknown, is_counter in self._hidden:
            value = self.memory.value(path) if holder is None else holder.get(path[1], MISSING)
            if type(value) is Unknown:
                change = value.shift if value.sources is unknown.sources else None
            elif can_be_unknown(value, self.memory.constants):
                self.examples[path], change = value, (self.memory.freeze(value) if is_counter else None,)
            else:
                continue
            if is_counter and method:
                self.changes[method, path].add(change)
            if holder is None:
                self.memory.assign(path, unknown)
            else:
                holder[path[1]] = unknown

    def _arrive(self, observation: Any, terminated: bool, info: Any, method: str) -> State:
        if self._hidden:
            self._put_unknowns(None if terminated else method)
        memory, mask = self.memory, None if terminated else info.get("action_mask")
        seen = observation if type(observation) in ATOMS else memory.freeze(observation)
        key = seen, terminated, memory.read(), None if mask is None else memory.freeze(mask)
        if (state := self.states.get(key)) is None:
            state = State()
            state.terminated, state.variables, state.number, state.depth = terminated, key[2], -1, -1
            state.mask, state.snapshot = None if mask is None else copy.copy(mask), memory.snapshot()
            self._check_known(observation)
            state.added = [copy.deepcopy(self.labeller.value(name)) for name in self.labeller.names]
            try:
                state.label = self.labeller(observation)
            except (ValueError, TypeError) as error:
                state.label = error
            self.states[key] = state
            self.on_new_state(state)
        return state

    def _check_known(self, value: Any) -> None:
        """Raise if an observation has a part that stands for a number."""
        if type(value) not in ATOMS:
            if (held := parts(value)) is not None:
                for part in held.values():
                    self._check_known(part)
            elif not isinstance(value, np.ndarray):
                hash(value)

    def resetting(self, snapshot: Snapshot) -> Callable[[], Result]:
        def run() -> Result:
            restore(snapshot)
            self.oracle.asked = 0
            observation, info = reset(self.env)
            return self._arrive(observation, False, info, "reset"), 0.0, False

        return run

    def stepping(self, snapshot: Snapshot, action: int) -> Callable[[], Result]:
        step, arrive, oracle, element = self.env.step, self._arrive, self.oracle, self.actions.element(action)
        is_shared = type(element) is not int

        def run() -> Result:
            for function, arguments in snapshot:
                function(*arguments)
            oracle.asked = 0
            observation, reward, terminated, truncated, info = step(copy.deepcopy(element) if is_shared else element)
            if type(truncated) is Unknown:
                truncated = truncated.sources
            elif truncated is not False:
                truncated = bool(truncated)
            if type(reward) is not float:
                reward = _checked_reward(reward)
            return arrive(observation, bool(terminated), info, "step"), reward, truncated

        return run

    def offered(self, state: State) -> NDArray[np.bool_] | None:
        """The state's mask, or None if it offers every action."""
        if state.mask is None and self.mask_method is None:
            return None

        def run() -> Any:
            restore(state.snapshot)
            return Arrival(None, {"action_mask": state.mask}, self.mask_method and self.mask_method()).offered(
                self.actions
            )

        self.oracle.begin()
        self.oracle.asked = 0
        found: list[Any] = []
        while not found or self.oracle.advance():
            self.oracle.asked = 0
            found.append(self.branches.repeat(lambda: (run(),), []))
            if found[-1] is None:
                raise ValueError("action_masks() draws random numbers")
            if not np.array_equal(found[0][0], found[-1][0]):
                raise MayMatter(self.oracle.sources)
        return mask if (mask := found[0][0]) is not None and mask.any() and not mask.all() else None
