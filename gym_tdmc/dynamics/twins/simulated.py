"""The twin of every `Simulator`. It runs a copy of the simulator itself, and does what `reset` and `step` add."""

import copy
import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_tdmc.any_env.attributes import same, summary
from gym_tdmc.compiler.fields import Part, Size, Table, Variable
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.mentions import named_from
from gym_tdmc.compiler.sequences import flat
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct, fields_of, state_of
from gym_tdmc.dynamics.base import Constant, Dynamics, NotCompilableError
from gym_tdmc.envs.coordinates import Coordinates, OutsideSpaceError, WrongLengthError
from gym_tdmc.envs.simulator import BadRewardError, Simulator, coordinates_of, has_masks
from gym_tdmc.envs.simulator_classes import possible_state, state_names

MOST_STATES = 2**31 - 1
"""Masking a state with this tells the compiler that it is not negative, which saves work on every lookup."""
NOT_REPEATED = ("reset", "step", "__setattr__", "__getattribute__")


class Numbering(Struct):
    """Checks an observation from a finite space, and gives its row-major number."""

    n_numbers = Size(specialize=True)
    bounds = Table("n_numbers", 2, dtype=np.int64, shared=True)

    def __init__(self, coordinates: Coordinates) -> None:
        self.n_numbers, self.bounds = len(coordinates.bounds), coordinates.bounds

    def read(self, observation: Any) -> Any:
        values, state = flat(observation), 0
        if rarely(len(values) != self.n_numbers):
            raise WrongLengthError(len(values), self.n_numbers)
        for place in range(len(values)):
            value, low, high = values[place], self.bounds[place, 0], self.bounds[place, 1]
            if rarely(not low <= value <= high or value != int(value)):
                raise OutsideSpaceError(place, value, int(low), int(high))
            state = state * (high - low + 1) + (int(value) - low)
        return state & MOST_STATES


class Bounds(Struct):
    """Checks an observation from a Box of floats, and gives its numbers."""

    single = Variable(True, specialize=True)
    """Whether they are rounded to float32."""
    n_numbers = Size(specialize=True)
    bounds = Table("n_numbers", 2, shared=True)

    def __init__(self, coordinates: Coordinates) -> None:
        self.n_numbers, self.bounds = len(coordinates.bounds), coordinates.bounds
        self.single = coordinates.space.dtype == np.float32

    def read(self, observation: Any) -> Any:
        values = flat(observation)
        if rarely(len(values) != self.n_numbers):
            raise WrongLengthError(len(values), self.n_numbers)
        for place in range(len(values)):
            value, low, high = float(values[place]), self.bounds[place, 0], self.bounds[place, 1]
            if rarely(not low <= (np.float64(np.float32(value)) if self.single else value) <= high):
                raise OutsideSpaceError(place, value, low, high)
        return values


class OneNumber(Struct):
    """Turns the number of an action into the user's own."""

    low = Constant(0)

    def __init__(self, low: int) -> None:
        self.low = low

    def of(self, number: int) -> Any:
        return self.low + number


class LastDigit(OneNumber):
    def of(self, number: int) -> Any:
        return (self.low + number,)


class Digits(OneNumber):
    """Turns it into a tuple. Compiled code must know a tuple's length, which here is the depth of the parts."""

    stride = Constant(1)
    rest = Part[OneNumber]()

    def __init__(self, bounds: list[tuple[int, int]]) -> None:
        self.low, self.stride, self.rest = bounds[0][0], _count(bounds[1:]), _digits(bounds[1:])

    def of(self, number: int) -> Any:
        return (self.low + number // self.stride, *self.rest.of(number % self.stride))


def _count(bounds: list[tuple[int, int]]) -> int:
    return math.prod(high - low + 1 for low, high in bounds)


def _digits(bounds: list[tuple[int, int]]) -> OneNumber:
    return Digits(bounds) if len(bounds) > 1 else LastDigit(bounds[0][0])


def _can_number(coordinates: Coordinates) -> bool:
    return coordinates.is_finite and _count(coordinates.bounds) <= MOST_STATES


def _why_masks_are_unknown(env: Simulator) -> str | None:
    """An agent keeps one mask for each state, and a compiled run needs them all before it starts."""
    cls = type(env)
    if hasattr(cls, "action_masks"):
        return f"{cls.__name__}.action_masks() cannot be asked about every state. Define offers(observation, action)"
    if not has_masks(env):
        return None
    if not all(map(_can_number, coordinates_of(env))):
        return f"{cls.__name__} has action masks, and they are compiled only for observations from a finite space"
    for name in sorted(named_from(cls, "offers") & {*possible_state(cls), "rng", "np_random"}):
        return f"{cls.__name__}.offers reads {name}, and is compiled only if it goes by its observation"
    return None


def _why_stepped(env: Simulator) -> str | None:
    for name in NOT_REPEATED:
        if getattr(type(env), name) is not getattr(Simulator, name):
            return f"{type(env).__name__} has its own {name}(), and only initial() and transition() are compiled"
    return _why_masks_are_unknown(env)


def masks_of(env: Simulator) -> NDArray[np.bool_] | None:
    if _why_stepped(env):
        return None
    if not has_masks(env):
        return np.ones((1, 1), bool)
    observations, actions = coordinates_of(env)
    pairs = itertools.product(observations.every(), actions.every())
    masks = np.fromiter(map(bool, itertools.starmap(env.offers, pairs)), bool).reshape(-1, len(actions.every()))
    return masks | ~masks.any(axis=1, keepdims=True)  # agents take an empty mask to say nothing


def _copy_fields(source: Simulator, target: Simulator) -> None:
    for name, field in source._fields.items():
        if isinstance(field, Variable):
            target._words[field.word] = source._words[field.word]
        elif isinstance(field, Table) and not field.shared:
            target._held[name][...] = source._held[name]


def _own_copy(env: Simulator) -> Simulator:
    """A copy with tables and a stream of its own."""
    copied = copy.copy(env)
    for name, field in env._fields.items():
        if isinstance(field, Table) and not field.shared:
            field.bind(copied, env._held[name].copy())
    env._fields["rng"].bind(copied, Stream())
    return copied


class Simulated(Dynamics):
    runs_original = True
    simulator = Part[Simulator]()
    observations = Part[Numbering | Bounds](saved=False)
    actions = Part[OneNumber](saved=False)

    def __init__(self, env: Simulator) -> None:
        observations, actions = coordinates_of(env)
        if reason := _why_stepped(env):
            raise NotCompilableError(reason)
        is_box = isinstance(observations.space, spaces.Box) and not observations.is_finite
        if not (_can_number(actions) and (is_box or _can_number(observations))):
            raise NotCompilableError("its spaces must be small enough to number, or its observations one Box of floats")
        self.simulator, self.as_if_new = _own_copy(env), _own_copy(env)
        self.as_if_new._start_over()
        self.observations = (Bounds if is_box else Numbering)(observations)
        self.actions = OneNumber(actions.bounds[0][0]) if actions.is_single else _digits(actions.bounds)
        from gym_tdmc.compiler.native import why_not_compiled  # which loads numba

        if obstacle := why_not_compiled(self, "use_everything"):
            raise NotCompilableError(f"the code of {type(env).__name__} does not compile: {obstacle}")

    @classmethod
    def place_of(cls, env: Simulator) -> Any:
        env.np_random  # noqa: B018  (a generator that is first made when an agent is saved would look like a reset)
        state = state_names(type(env)) & state_of(env).keys()  # an edit to another field leaves the episode to go on
        return super().place_of(env), [summary(getattr(env, name)) for name in sorted(state)]

    @classmethod
    def constant_paths(cls, env: Simulator, state: dict[str, Any]) -> list[str]:
        first, changing = env._first_values or fields_of(env), state_names(type(env))
        paths = {f"simulator.{name}": name for name in state_of(env).keys() - changing}
        return [path for path, name in paths.items() if same(state.get(path), first[name])]

    def write(self, env: Simulator) -> None:
        _copy_fields(self.simulator, env)
        if env._first_values is None:
            env._first_values = self.as_if_new._first_values

    def forget(self) -> None:
        _copy_fields(self.as_if_new, self.simulator)

    def use_everything(self, action: int) -> int:
        """It is only compiled, to learn whether it can be."""
        self.reset(self.simulator.rng)
        self.step(action, self.simulator.rng)
        return 0

    def reset(self, rng: Stream) -> Any:
        self.simulator.rng.become(rng)
        observation = self.simulator.initial()
        rng.become(self.simulator.rng)
        return self.observations.read(observation)

    def step(self, action: int, rng: Stream) -> tuple[Any, float, bool]:
        self.simulator.rng.become(rng)
        observation, paid, terminated = self.simulator.transition(self.actions.of(action))
        rng.become(self.simulator.rng)
        seen, reward = self.observations.read(observation), float(paid)
        if rarely(not math.isfinite(reward)):
            raise BadRewardError(reward)
        return seen, reward, bool(terminated)
