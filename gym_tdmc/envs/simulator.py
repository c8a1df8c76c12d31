"""`Simulator`: an environment that is written once, and runs as Python or compiled."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.attributes import same
from gym_tdmc.checks import suggestion
from gym_tdmc.compiler.fields import Field, Part, Size, Table, Variable
from gym_tdmc.compiler.settings import Keyword, keywords_of
from gym_tdmc.compiler.stream import Stream
from gym_tdmc.compiler.struct import Struct, fields_of, make_tables
from gym_tdmc.envs import simulator_classes as classes
from gym_tdmc.envs.coordinates import Coordinates
from gym_tdmc.envs.draws import Draws

NOTES = ("_np_random", "_first_values")
"""The attributes that are about a simulator's past."""


class BadRewardError(ValueError):
    def __str__(self) -> str:
        return f"The simulator's transition gave the reward {self.args[0]!r}. Rewards must be finite numbers."


class _Random(Part[Stream]):
    """Only the copy that a twin runs has a stream. The environment itself draws from its `np_random`."""

    scratch = True

    def __get__(self, simulator: Any, owner: type | None = None) -> Any:
        return self if simulator is None else simulator._held.get(self.name) or Draws(simulator.np_random)

    def __set__(self, simulator: Any, value: Any) -> None:
        raise AttributeError("A simulator has its rng already, which reset(seed=...) seeds. Leave this line out.")


class Simulator(Struct, gym.Env[Any, Any]):
    """A Gymnasium environment that compiles. Subclass it, declare its fields, and write `initial` and `transition`.

        class Queue(Simulator):
            arrival: float = 0.6        # a setting, given as Queue(arrival=0.7)
            waiting = Variable(0)       # the state
            observation_space, action_space = Discrete(50), Discrete(2)

            def initial(self):
                self.waiting = 0
                return self.waiting

            def transition(self, action):
                self.waiting = min(max(self.waiting - action, 0) + self.rng.poisson(self.arrival), 49)
                return self.waiting, -self.waiting - 3 * action, False

    They may use the Python that a rule may. Anything else works too, and is stepped.
    """

    __slots__ = ("_read_spaces",)
    _keywords: ClassVar[dict[str, Keyword]] = {}
    _read_spaces: tuple[Coordinates, Coordinates]
    _is_set_up = False
    _first_values: dict[str, Any] | None = None
    """Each variable and table as it was before the first episode."""
    rng = _Random(saved=False)

    def __init_subclass__(cls) -> None:
        classes.declare(cls)
        super().__init_subclass__()
        cls._keywords = keywords_of(cls)
        for keyword in cls._keywords.values():
            if isinstance(keyword, Field):
                keyword.saved = False
        cls.__signature__ = classes.signature_of(cls) if cls.__init__ is Simulator.__init__ else None

    def __init__(self, *args: Any, **settings: Any) -> None:
        cls, signature = type(self), classes.signature_of(type(self))
        for name in sorted(settings.keys() - signature.parameters.keys()):
            raise TypeError(f"{cls.__name__} has no setting {name!r}. {suggestion(name, signature.parameters)}")
        classes.check_constants(cls)
        given = signature.bind(*args, **settings)
        given.apply_defaults()
        self.render_mode = mode = given.arguments.pop("render_mode")
        if mode is not None and mode not in self.metadata.get("render_modes", ()):
            raise ValueError(f"{cls.__name__} has no render_mode {mode!r}. Its metadata must list the modes it has.")
        self._set_up(given.arguments)

    # What a subclass writes

    def setup(self) -> None:
        """Set what follows from the settings, such as the spaces or a table. It runs as plain Python."""

    def initial(self) -> Any:
        """Start an episode, and return its first observation: a number or a tuple of numbers."""
        raise NotImplementedError("A simulator must define initial(self), which returns the first observation")

    def transition(self, action: Any) -> Any:
        """Take an action, and return the observation, the reward and whether the episode terminated."""
        raise NotImplementedError("A simulator must define transition(self, action)")

    def offers(self, observation: Any, action: Any) -> bool:
        """Whether an action may be taken on seeing an observation. Define it to have action masks."""
        return True

    # Gymnasium's interface

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """With a seed, it first undoes what earlier episodes have done to the variables and tables."""
        observations = coordinates_of(self)[0]
        super().reset(seed=seed)
        if seed is not None or self._first_values is None:
            self._start_over()
        observation = observations.observation(self.initial())
        return observation, self._info(observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, actions = coordinates_of(self)
        result = self.transition(actions.action(action))
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise TypeError(
                f"{type(self).__name__}.transition must return (observation, reward, terminated), not {result!r}. "
                "For a time limit, wrap the simulator in gymnasium.wrappers.TimeLimit."
            )
        observation, reward = observations.observation(result[0]), float(result[1])
        if not math.isfinite(reward):
            raise BadRewardError(reward)
        return observation, reward, bool(result[2]), False, self._info(observation)

    def _info(self, observation: Any) -> dict[str, Any]:
        if self.render_mode == "human":
            self.render()
        if not has_masks(self):
            return {}
        observations, actions = coordinates_of(self)
        seen = observations.numbers(observation)
        return {"action_mask": np.array([bool(self.offers(seen, action)) for action in actions.every()], np.int8)}

    def _start_over(self) -> None:
        if self._first_values is None:
            self._first_values = copy.deepcopy(_own_fields(self))
        for name in self._first_values.keys() & classes.possible_state(type(self)):
            _assign(self, name, self._first_values[name])

    # Settings and fields

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that would make this simulator again."""
        return {name: getattr(self, name) for name in self._keywords}

    def _set_up(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            object.__setattr__(self, name, value)
        self._make_tables()
        self.setup()
        if self._np_random is not None:
            raise TypeError(
                f"{type(self).__name__}.setup draws random numbers, before there is a seed to fix them. Draw in "
                "initial(), or from np.random.default_rng(self.layout) with a setting `layout: int = 0`."
            )
        tables = [name for name, field in self._fields.items() if isinstance(field, Table)]
        for name in (name for name in tables if name not in self._held):
            raise TypeError(f"{type(self).__name__}.setup must give the table {name} its value, or its sizes")
        self._is_set_up = True

    def _make_tables(self) -> None:
        """Make each table whose sizes are known by now."""
        tables = (field for field in self._fields.values() if isinstance(field, Table) and field.name not in self._held)
        make_tables(self, [table for table in tables if not table.shared and min(table.shape_in(self)) >= 0])

    def _made_with(self, settings: Mapping[str, Any]) -> Self:
        fresh = type(self).__new__(type(self))
        vars(fresh).update(vars(self), _np_random=None, _is_set_up=False)
        fresh._set_up(settings)
        return fresh

    def _set_up_again(self, name: str, value: Any) -> None:
        """Change a setting, and all that `setup` works out from it. The episode in progress goes on."""
        cls, old, new = type(self), self._made_with(self.settings), self._made_with(self.settings | {name: value})
        for fixed in (*classes.SPACES, *(size for size, field in self._fields.items() if isinstance(field, Size))):
            if getattr(old, fixed, None) != getattr(new, fixed, None):
                raise AttributeError(
                    f"Another {name} would change {fixed}. Make a new simulator: {cls.__name__}({name}={value!r})."
                )
        state, before = classes.state_names(cls), _own_fields(old)
        changes = {field: made for field, made in _own_fields(new).items() if not same(made, before[field])}
        for field in changes.keys() - (state if self._first_values is not None else set()):
            _assign(self, field, changes[field])
        if self._first_values is not None:
            self._first_values = self._first_values | changes
        vars(self).update({key: vars(new)[key] for key in vars(new).keys() - {*state, *classes.SPACES, *NOTES}})
        object.__setattr__(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        field = self._fields.get(name)
        if type(field) is Variable:
            try:
                return field.bind(self, value)
            except TypeError:
                advice = " For fractions, give it a float default, such as 0.0." * isinstance(value, float)
                raise TypeError(f"{name} holds {field.kind.__name__}s, and not {value!r}.{advice}") from None
        if name in self._keywords and self._is_set_up and name in classes.read_by_setup(type(self)):
            return self._set_up_again(name, value)
        if not (hasattr(type(self), name) or name in vars(self) or name in classes.SPACES or name.startswith("_")):
            classes.check_new_attribute(type(self), name)
        object.__setattr__(self, name, value)
        if isinstance(field, Size):
            self._make_tables()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = memo[id(self)] = type(self).__new__(type(self))
        copied.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return copied


def _own_fields(simulator: Simulator) -> dict[str, Any]:
    """The variables and the tables."""
    return {name: value for name, value in fields_of(simulator).items() if name not in simulator._keywords}


def _assign(simulator: Simulator, name: str, value: Any) -> None:
    """A table of the state keeps its memory, since a user may hold it. A shared one may be another's too."""
    field = simulator._fields[name]
    if isinstance(field, Table) and not field.shared:
        simulator._held[name][...] = value
    else:
        field.bind(simulator, value)


def coordinates_of(simulator: Simulator) -> tuple[Coordinates, Coordinates]:
    """Those of its observations and of its actions, as its spaces are now."""
    read = getattr(simulator, "_read_spaces", None)
    if read is None or read[0].space is not simulator.observation_space or read[1].space is not simulator.action_space:
        if not simulator._is_set_up:
            raise TypeError(f"{type(simulator).__name__}.__init__ must call super().__init__(), or be left out")
        for name in (name for name in classes.SPACES if not hasattr(simulator, name)):
            raise TypeError(f"{type(simulator).__name__} has no {name}. Set it in the class body, or in setup().")
        read = simulator._read_spaces = Coordinates(simulator.observation_space), Coordinates(simulator.action_space)
    return read


def has_masks(simulator: Simulator) -> bool:
    return type(simulator).offers is not Simulator.offers or "offers" in vars(simulator)


def settings_of(simulator: Simulator, found: dict[str, Any]) -> dict[str, Any]:
    """Its numbers and tables are not among its `vars`."""
    everything, left_out = found | _own_fields(simulator), {*classes.state_names(type(simulator)), *NOTES}
    return {name: value for name, value in everything.items() if name not in left_out} | simulator.settings
