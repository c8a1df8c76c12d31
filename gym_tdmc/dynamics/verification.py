"""A short run of each twin beside the real environment, before the twin is trusted.

The twin runs as Python, which compiled code repeats. The environments are new ones, and never the user's.
"""

import contextlib
import functools
import json
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.randomness import GlobalStreams
from gym_tdmc.compiler import cache
from gym_tdmc.compiler.identity import OUR_PACKAGES, digest, identify_compiled
from gym_tdmc.dynamics.base import Dynamics, NotCompilableError
from gym_tdmc.dynamics.models import known_masks
from gym_tdmc.spaces import Indexer
from gym_tdmc.wrappers import Discretize

RESETS, STEPS = 200, 400
"""A fused multiply and add changes only one start of MountainCar in seven, so starts get trials of their own."""
TIME_LIMIT, STEPS_A_READING = 70, 90
SCALAR = bool | int | float | str | None
MISSING = "missing"

_failures: dict[str, str] = {}


class _DifferenceError(Exception):
    """The message is what differed."""


class _Use:
    """The names of the attributes that some code has read and written."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()


class _Comparison:
    """Steps one environment, and has the twin write into another, which must then be the same."""

    def __init__(self, cls: type, generator: type, dynamics: type[Dynamics], read: Callable[[Any], Any]) -> None:
        self.generator, self.dynamics, self.read = generator, dynamics, read
        self.by_env, self.by_twin, self.now = _Use(), _Use(), _Use()

        def get(env: Any, name: str) -> Any:
            self.now.read.add(name)
            return object.__getattribute__(env, name)

        def put(env: Any, name: str, value: Any) -> None:
            self.now.written.add(name)
            object.__setattr__(env, name, value)

        self.watched = type(cls.__name__, (cls,), {"__module__": cls.__module__, "__getattribute__": get})
        self.watched.__setattr__ = put  # type: ignore[assignment]

    @contextlib.contextmanager
    def noting(self, use: _Use) -> Iterator[None]:
        self.now = use
        yield
        self.now = _Use()

    def run(self) -> dict[str, Any]:
        """Raise at any difference. Return the options that the environment reads and its twin does not."""
        reals, mirrors = self.dynamics.examples(self.watched), self.dynamics.examples(self.watched)
        for seed, pair in enumerate(zip(reals, mirrors, strict=True)):
            real, mirror = (gym.wrappers.TimeLimit(env, TIME_LIMIT) for env in pair)
            real.reset(seed=seed)
            real.np_random = self.generator(real.np_random.bit_generator)
            mirror.np_random = self.generator(np.random.PCG64(seed))
            mirror.reset()
            self.follow(real, mirror, np.random.default_rng(seed))
        if self.watched.__module__.startswith(OUR_PACKAGES):
            return {}  # these cannot gain an option without their twins
        ignored = self.by_env.read - self.by_env.written - self.by_twin.read
        values = {name: getattr(reals[0].unwrapped, name, MISSING) for name in sorted(ignored)}
        return {name: value for name, value in values.items() if isinstance(value, SCALAR)}

    def follow(self, real: Any, mirror: Any, rng: np.random.Generator) -> None:
        states, action, ended = Indexer(real.observation_space), 0, True
        for step in range(RESETS + STEPS):
            if rng.random() < 0.3:  # an action that is held for a while goes further
                action = int(rng.integers(real.action_space.n))
            with self.noting(self.by_env):
                obs, *outcome, info = real.reset() if ended else real.step(action)
            with self.noting(self.by_twin):
                if step % STEPS_A_READING == 0:
                    world, masks = self.read(mirror), known_masks(mirror)
                state, *predicted = (world.reset(),) if ended else world.step(action)
                world.write()
            ended = step < RESETS or any(outcome[1:])
            self.compare(real, mirror)
            _expect("observation", states.index(obs), state)
            _expect("reward, or the end of an episode,", outcome, predicted)
            if "action_mask" in info and not any(outcome[1:]):
                _expect("action mask", info["action_mask"], None if masks is None else masks[state])

    def compare(self, real: Any, mirror: Any) -> None:
        one, other = real.unwrapped, mirror.unwrapped
        for name in sorted(self.by_env.written | self.by_twin.written):
            _expect(name, getattr(one, name, MISSING), getattr(other, name, MISSING))
        _expect("count of steps", real._elapsed_steps, mirror._elapsed_steps)
        _expect("random generator", one.np_random.bit_generator.state, other.np_random.bit_generator.state)


def _expect(what: str, real: Any, twin: Any) -> None:
    if not np.array_equal(real, twin):
        raise _DifferenceError(what)


def _key(cls: type, generator: type, dynamics: type[Dynamics], world: type) -> tuple[str, bool]:
    """All that could change the verdict, and whether all of that could be told."""
    involved = (cls, generator, dynamics, world, Discretize, _Comparison)
    code = identify_compiled(*involved, methods=["__init__", "run", "unchecked"])
    machine = cache.processor(), platform.release(), platform.libc_ver() if sys.platform == "linux" else None
    libraries = gym.__version__, np.__version__, np.show_config("dicts")
    return f"twin_{digest(code.digest, libraries, machine)}", not code.unknown


@functools.cache
def _unknown_options(cls: type, generator: type, dynamics: type[Dynamics], world: Any) -> dict[str, Any]:
    key, lasts = _key(cls, generator, dynamics, world)
    if lasts and (kept := cache.load(key)) is not None:
        return json.loads(kept)
    if key not in _failures:
        try:
            with GlobalStreams(np.random.SeedSequence(0)).entered():
                options = _Comparison(cls, generator, dynamics, world.unchecked).run()
        except _DifferenceError as error:
            _failures[key] = f"its {error} came out otherwise"
        except Exception as error:  # another release of Gymnasium can fail in any way
            _failures[key] = f"{type(error).__name__}: {error}"
        else:
            if lasts:
                cache.keep(key, json.dumps(options).encode())
            return options
    raise NotCompilableError(
        f"with Gymnasium {gym.__version__} and NumPy {np.__version__} on this machine, {cls.__name__} differs from "
        f"its compiled twin ({_failures[key]})"
    )


def verify(base: Any, dynamics: type[Dynamics], world: type) -> None:
    """Raise `NotCompilableError` unless the twin is known to repeat this environment, which is only read.

    `world` is the class that runs the twin.
    """
    classes: tuple[Any, ...] = type(base), type(base.np_random), dynamics, world
    for name, default in _unknown_options(*classes).items():
        value = getattr(base, name, MISSING)
        if not isinstance(value, SCALAR) or value != default:
            raise NotCompilableError(f"its {name} is {value!r}, and the compiled twin knows only {default!r}")
