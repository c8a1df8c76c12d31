"""Giving a run random streams to itself, since many environments draw from others than their `np_random`."""

import contextlib
import random
import threading
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.contents import contents
from gym_tdmc.any_env.layers import layers, replaced_method
from gym_tdmc.any_env.registry import in_library, known_wrapper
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


def own_generators(env: Any) -> list[Any]:
    """The generators that an environment has made for itself, beside its `np_random`."""
    values = (held.value for each in local_copies(env) for held in contents(layers(each)))
    found = {id(value): value for value in values if isinstance(value, GENERATORS)}
    return [each for each in found.values() if each not in GLOBAL_GENERATORS and type(each) is not random.SystemRandom]


def seed_own_generators(env: Any, seed: np.random.SeedSequence) -> None:
    """For a copy, which would otherwise draw the same numbers as every other copy."""
    generators = own_generators(env)
    for generator, child in zip(generators, seed.spawn(len(generators)), strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(child).state
        else:
            generator.seed(int(child.generate_state(1)[0]))


def _with_parts(space: Any) -> list[gym.Space[Any]]:
    parts = getattr(space, "spaces", ())
    return [
        space,
        *(each for part in (parts.values() if isinstance(parts, dict) else parts) for each in _with_parts(part)),
    ]


def _spaces_of(env: Any) -> list[gym.Space[Any]]:
    bases = [] if env is None else [each.unwrapped for each in local_copies(env)]
    spaces = [getattr(base, name, None) for base in bases for name in ("action_space", "observation_space")]
    return list({id(each): each for space in spaces if space is not None for each in _with_parts(space)}.values())


class GlobalStreams:
    """One run's own states for `random`, for `np.random`, and for the `sample` of its environment's spaces."""

    def __init__(self, seed: np.random.SeedSequence) -> None:
        python, numpy, spaces = seed.spawn(3)
        self.states: tuple[Any, ...] = (
            random.Random(python.generate_state(4).tobytes()).getstate(),
            np.random.RandomState(numpy.generate_state(4)).get_state(legacy=False),
        )
        self.generator = np.random.default_rng(spaces)
        self.of_spaces: dict[int, Any] = {}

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
            try:
                for index, space in enumerate(spaces):
                    space._np_random = self.of_spaces.get(index, self.generator)
                yield
            finally:
                _in_use.pop()
                self.states = self.exchange(outside)
                for index, space in enumerate(spaces):
                    self.of_spaces[index], space._np_random = space._np_random, generators[index]
