"""Putting stand-ins wherever an environment can reach a generator whose draws are followed."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from threading import get_ident as this_thread
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.contents import contents
from gym_tdmc.any_env.randomness import GLOBAL_GENERATORS, with_parts
from gym_tdmc.spaces import Indexer
from gym_tdmc.tabulating.branches import Abandoned, Branches
from gym_tdmc.tabulating.generators import Draws, GeneratorStandIn, RandomStateStandIn, even, fixed_seed
from gym_tdmc.tabulating.refusals import USE_FOLLOWED, Refusal, current_line
from gym_tdmc.tabulating.uniform import ContinuousUse, Uniform
from gym_tdmc.tabulating.unknown import MayMatter
from gym_tdmc.tabulating.values import MISSING, generator_state, put

NUMPY, PYTHON = GLOBAL_GENERATORS
METHODS = {type(PYTHON.random), type(PYTHON.seed), type(NUMPY.rand), type(np.random.seed)}
FUNCTIONS = {"seed": "seed", "sample": "random", "ranf": "random"}
"""Those of `np.random` that are no methods of its generator, and the methods that they call."""


def global_states() -> list[Any]:
    return list(map(generator_state, GLOBAL_GENERATORS))


@contextlib.contextmanager
def _changed(changes: list[tuple[Any, Any, Any, Any]]) -> Iterator[None]:
    """Each has a holder, a key, the value outside and the value inside."""
    try:
        for holder, key, _, inside in changes:
            put(holder, key, inside)
        yield
    finally:
        for holder, key, outside, _ in changes:
            put(holder, key, outside)


class StandIns:
    """For the generators of one copy of an environment, and for the global ones."""

    def __init__(self, layers: list[Any], branches: Branches) -> None:
        self.layers, self.branches = layers, branches
        self.uniform = Uniform.chosen_by(branches)
        self.generator = GeneratorStandIn(branches, self.uniform)
        self.legacy = RandomStateStandIn(branches, self.uniform)
        self.of_functions = {
            id(vars(np.random.mtrand)[name]): getattr(self.legacy, to) for name, to in FUNCTIONS.items()
        }
        self.of_python: dict[str, Callable[..., Any]] = {
            "random": self.uniform,
            "_randbelow": lambda n: branches.choose(even(n)),
            "getrandbits": lambda k: branches.choose(even(2**k)),
            "seed": self.legacy.seed,
            "binomialvariate": lambda n=1, p=0.5: self.legacy.binomial(n, p),
        }
        """The other methods of `random` are written in Python, and call these."""

    @contextlib.contextmanager
    def in_copy(self) -> Iterator[None]:
        """They are taken out again, since a space or an object can be a class's, and so the original's too."""
        base, held = self.layers[-1], list(contents(self.layers))
        values = [base.observation_space, base.action_space, *(each.value for each in held)]
        values += [value for layer in self.layers for value in vars(layer).values()]
        spaces = [part for value in values if isinstance(value, gym.Space) for part in with_parts(value)]
        changes = [(owner, "_np_random", owner._np_random, self.generator) for owner in (base, *spaces)]
        for owner, key, value in held:
            stand_in = self._instead_of(value, base._np_random)
            if stand_in is not None and key is not None and not isinstance(owner, tuple):
                changes.append((owner, key, value, stand_in))
        thread, entropy = this_thread(), vars(np.random.bit_generator)

        def new_seed(bits: int, real: Any = entropy["randbits"]) -> int:
            """A reset may make `np_random` anew, and a module that a step imports may make one for itself."""
            is_import = any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(None))
            if self.branches.method == "step" and this_thread() == thread and not is_import:
                raise Refusal(f"{current_line()} makes a generator that cannot be followed", USE_FOLLOWED)
            return real(bits)

        with _changed([*changes, (entropy, "randbits", entropy["randbits"], new_seed)]):
            yield

    def _instead_of(self, value: Any, own: Any = None) -> Any:
        """The stand-in for a generator, or for one of its methods, or else None."""
        if id(value) in self.of_functions:
            return self.of_functions[id(value)]
        generator = getattr(value, "__self__", None) if type(value) in METHODS else value
        if generator is PYTHON and value is not PYTHON:
            return self.of_python.get(value.__name__)
        if generator is NUMPY or (generator is own and own is not None):
            stand_in = self.legacy if generator is NUMPY else self.generator
            return stand_in if value is generator else getattr(stand_in, value.__name__)
        return None

    def keep_generator(self) -> bool:
        """If the environment has replaced its `np_random`, make that do nothing from now on, and return True."""
        base = self.layers[-1]
        if base.np_random is self.generator:
            return False
        seen: list[Any] = []

        def assign(env: Any, generator: Any) -> None:
            if generator is not None and not isinstance(generator, Draws):
                if generator_state(generator) in seen:
                    raise fixed_seed(current_line())
                seen[:] = [generator_state(generator)]

        fixed = property(lambda env: self.generator, assign)
        base.__class__ = type(type(base).__name__, (type(base),), {"_np_random": fixed, "np_random": fixed})
        return True

    def _namespaces(self) -> Iterator[dict[str, Any]]:
        """Those of all modules, since any may have imported a function from `random`, and a notebook's too."""
        yield from (vars(module) for module in list(sys.modules.values()) if type(module) is type(sys))
        members = (member for layer in self.layers for cls in type(layer).__mro__ for member in vars(cls).values())
        for member in itertools.chain(members, (held.value for held in contents(self.layers))):
            if inspect.isfunction(member):
                yield member.__globals__

    @contextlib.contextmanager
    def in_modules(self) -> Iterator[None]:
        """Other threads still get real draws."""
        thread = this_thread()

        def here(stand_in: Any, real: Any) -> Callable[..., Any]:
            if stand_in is self.uniform:
                return lambda: stand_in() if this_thread() == thread else real()
            return lambda *args, **kwargs: (stand_in if this_thread() == thread else real)(*args, **kwargs)

        changes: list[tuple[Any, Any, Any, Any]] = [
            (names, name, value, here(stand_in, value))
            for names in {id(each): each for each in self._namespaces()}.values()
            for name, value in list(names.items())
            if type(value) in METHODS and (stand_in := self._instead_of(value)) is not None
        ]
        if scipy := sys.modules.get("scipy.stats"):
            laws = [vars(law) for law in vars(scipy).values() if getattr(law, "_random_state", None) is NUMPY]
            changes += [(law, "_random_state", NUMPY, self.legacy) for law in laws if "_random_state" in law]
        changes.append((PYTHON, "gauss_next", None, None))
        for name in ("random", "_randbelow"):
            changes.append((PYTHON, name, MISSING, here(self.of_python[name], getattr(PYTHON, name))))
        with _changed(changes):
            yield


def unseen_influence(env: Any, fault: str, suspects: str = "") -> Refusal:
    """Play for a moment, to name a line that takes from a clock, a new generator or the system's randomness."""
    lines = []

    def watch(frame: Any, event: str, called: Any) -> None:
        name = getattr(called, "__qualname__", "") if event == "c_call" else ""
        module = getattr(called, "__module__", None) or ""
        is_foreign = name.startswith("Random.") and called.__self__ is not PYTHON
        if (
            is_foreign
            or name in ("urandom", "datetime.now")
            or module == "time"
            or (module == "torch" and "rand" in name)
        ):
            lines.append(current_line())

    before, actions = sys.getprofile(), Indexer(env.action_space)
    env.unwrapped.np_random = np.random.default_rng(0)
    sys.setprofile(watch)
    try:
        for step in range(200):
            with contextlib.suppress(
                Exception, Abandoned, Refusal, ContinuousUse, MayMatter
            ):  # a stand-in may still be in it
                env.step(actions.element(step % actions.size)) if step % 10 else env.reset()
    finally:
        sys.setprofile(before)
    if lines:
        return Refusal(
            f"{fault}, and {lines[0]} takes from a clock or a generator that cannot be followed",
            USE_FOLLOWED,
        )
    return Refusal(f"{fault}. It may depend on something outside it, such as a global variable or a file{suspects}")
