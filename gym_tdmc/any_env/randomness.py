"""Giving a run random streams to itself, since many environments draw from others than their `np_random`."""

import contextlib
import inspect
import random
import threading
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.contents import Held, contents
from gym_tdmc.any_env.layers import layers, replaced_method
from gym_tdmc.any_env.registry import in_library, known_wrapper
from gym_tdmc.any_env.uses import paths_used
from gym_tdmc.any_env.vectors import is_vector, local_copies

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
GLOBAL_GENERATORS = (np.random.mtrand._rand, random._inst)
"""What the functions of `np.random` and `random` draw from. SciPy's distributions keep a reference to the first."""

_turn = threading.RLock()
_in_use: list["GlobalStreams"] = []


def may_draw_globally(env: Any) -> bool:
    """Whether stepping it runs any code that could use `random`, `np.random` or a space's `sample`."""
    if is_vector(env):
        return True
    *wrappers, base = every = layers(env)
    if not in_library(type(base)):  # Gymnasium's tasks and ours draw only from `np_random`
        return True
    return any(known_wrapper(type(wrapper)).draws_globally for wrapper in wrappers) or any(map(replaced_method, every))


def _held_generators(env: Any) -> Iterator[Held]:
    for every in map(layers, local_copies(env)):
        # Those of a class come first, so that a copy, which has them as attributes, lists them in the same order.
        named = [(layer, name) for layer in every if not in_library(type(layer)) for name in dir(type(layer))]
        in_classes = [Held(layer, name, inspect.getattr_static(layer, name, None)) for layer, name in named]
        for held in (*in_classes, *contents(every)):
            is_own = isinstance(held.value, GENERATORS) and held.value not in GLOBAL_GENERATORS
            if is_own and held.key != "_np_random" and type(held.value) is not random.SystemRandom:
                yield held


def own_generators(env: Any) -> list[Any]:
    """The generators that an environment has made for itself, beside its `np_random`."""
    return list(dict.fromkeys(held.value for held in _held_generators(env)))


def _never_seeded(env: Any) -> list[Any]:
    """Its own generators, without those on which its `reset` calls `seed`."""
    every = [layer for each in local_copies(env) for layer in layers(each)]
    calls = [use.path[-2:] for layer in every for use in paths_used(layer.__class__, "reset")]
    seeded = [held.value for held in _held_generators(env) if (held.key, "seed") in calls]
    seeded += [vars(layer).get("_np_random") for layer in every]
    return [each for each in own_generators(env) if each not in seeded]


def _swap_state(generator: Any, state: Any) -> Any:
    """Give a generator this state, or a new one from a `SeedSequence`, and return the one that it had."""
    before: Any
    is_seed = isinstance(state, np.random.SeedSequence)
    if isinstance(generator, random.Random):
        before = generator.getstate()
        generator.setstate(random.Random(state.generate_state(4).tobytes()).getstate() if is_seed else state)
    elif isinstance(generator, np.random.RandomState):
        before = generator.get_state(legacy=False)
        fresh = np.random.RandomState(type(generator._bit_generator)(state)) if is_seed else None
        generator.set_state(fresh.get_state(legacy=False) if fresh else state)
    else:
        before = generator.bit_generator.state
        generator.bit_generator.state = type(generator.bit_generator)(state).state if is_seed else state
    return before


def with_parts(space: Any) -> list[gym.Space[Any]]:
    parts = getattr(space, "spaces", ())
    return [
        space,
        *(each for part in (parts.values() if isinstance(parts, dict) else parts) for each in with_parts(part)),
    ]


def _spaces_of(env: Any) -> list[gym.Space[Any]]:
    bases = [] if env is None else [each.unwrapped for each in local_copies(env)]
    spaces = [getattr(base, name, None) for base in bases for name in ("action_space", "observation_space")]
    return list({id(each): each for space in spaces if space is not None for each in with_parts(space)}.values())


class GlobalStreams:
    """One run's own states for `random`, for `np.random`, and for its environment's spaces and own generators."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        python, numpy, spaces = seed.spawn(3)
        self.states: tuple[Any, ...] = (
            random.Random(python.generate_state(4).tobytes()).getstate(),
            np.random.RandomState(numpy.generate_state(4)).get_state(legacy=False),
        )
        self.generator = np.random.default_rng(spaces)
        self.of_spaces: dict[int, Any] = {}
        self.of_own: dict[Any, Any] = {}
        """For each of the environment's generators, the state that it does not have now: the run's, or the user's."""
        self.left_alone: list[Any] = []
        self.in_new_env = True

    @contextlib.contextmanager
    def resetting(self, env: Any, seed: np.random.SeedSequence) -> Iterator[None]:
        """Around a reset, inside `entered`. After an environment's first, its own generators follow the seed.

        Runs would otherwise all have the same noise. They do not follow it sooner, because that reset may draw the task
        itself, such as a maze. A generator that it makes or seeds is the environment's to look after.
        """
        is_first = self.in_new_env
        before = own_generators(env) if is_first else []
        yield
        self.in_new_env = False
        for generator in _never_seeded(env) if is_first else ():
            if generator not in before:
                self.left_alone.append(generator)
            elif generator not in (*self.of_own, *self.left_alone):
                self.of_own[generator] = _swap_state(generator, seed.spawn(1)[0])

    def _swap_own(self) -> None:
        self.of_own = {generator: _swap_state(generator, state) for generator, state in self.of_own.items()}

    def exchange(self, states: tuple[Any, ...]) -> tuple[Any, ...]:
        """Give the global streams these states, and return those that they had."""
        before = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        return before

    @contextlib.contextmanager
    def entered(self, env: Any = None) -> Iterator[None]:
        """Inside, the streams are this object's. Other threads that need theirs wait for their turn."""
        with _turn:
            if _in_use[-1:] == [self]:
                yield
                return
            spaces = _spaces_of(env)
            generators, outside = [space._np_random for space in spaces], self.exchange(self.states)
            _in_use.append(self)
            self._swap_own()
            try:
                for index, space in enumerate(spaces):
                    space._np_random = self.of_spaces.get(index, self.generator)
                yield
            finally:
                _in_use.pop()
                self._swap_own()
                self.states = self.exchange(outside)
                for index, space in enumerate(spaces):
                    self.of_spaces[index], space._np_random = space._np_random, generators[index]
