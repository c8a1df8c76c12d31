"""What is known of each class of environment and of wrapper. A class that nobody has declared is always stepped."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.struct import Struct
from gym_tdmc.mdp.model import TabularMDP

LIBRARIES = ("gymnasium.", "gym_tdmc.", "stable_baselines3.")
DECLARATION = "__gym_tdmc__"
"""A user's class holds its own declaration, which then goes with it to a worker, and ends if it is defined again."""


class KnownEnv(NamedTuple):
    """The arguments of `declare_env`."""

    twin: Any = None
    model: Any = None
    masks: Any = None
    settings: Any = None
    takes_start: bool = False
    subclasses: bool = False


class KnownWrapper(NamedTuple):
    """The arguments of `declare_wrapper`."""

    changes_nothing: bool = False
    twin: Any = None
    model: Any = None
    record: Any = None
    why_stepped: Any = None
    arguments: Any = None
    in_copies: Any = None
    draws_globally: bool = True


Known = TypeVar("Known", KnownEnv, KnownWrapper)
UNKNOWN_ENV, UNKNOWN_WRAPPER = KnownEnv(), KnownWrapper()

_by_name: dict[str, Any] = {}
"""The libraries' classes go by name, so that knowing one does not mean importing it."""
recipe_wrappers: dict[str, type] = {}
"""The wrappers that can be made from a file, by their names there."""


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def in_library(cls: type) -> bool:
    return cls.__module__.startswith(LIBRARIES)


def recipe_name(cls: type) -> str:
    return cls.__name__ if in_library(cls) else full_name(cls)


def _declare(cls: type | str, known: KnownEnv | KnownWrapper) -> None:
    if known.twin is not None and not (isinstance(known.twin, type) and issubclass(known.twin, Struct)):
        raise TypeError(f"twin must be a subclass of Dynamics or of WrapperTwin, not {known.twin!r}")
    if isinstance(cls, str):
        _by_name[cls] = known
    elif in_library(cls):
        _by_name[full_name(cls)] = known
    else:
        setattr(cls, DECLARATION, known)


def declare_env(
    cls: type | str,
    *,
    twin: type[Struct] | None = None,
    model: Callable[[Any], TabularMDP] | None = None,
    masks: Callable[[Any], NDArray[np.bool_] | None] | None = None,
    settings: Callable[[Any, dict[str, Any]], dict[str, Any]] | None = None,
    takes_start: bool = False,
    subclasses: bool = False,
) -> None:
    """Say what is known of one class of environment. Each function is given an environment without its wrappers.

    Args:
        cls: The class, or its module and name as in "package.module.Class".
        twin: A subclass of `Dynamics` that repeats it in compiled code. It is checked before it is used.
        model: Gives the model that it follows, for planners and exact measures.
        masks: Gives the actions that each state offers, with shape (n_states, n_actions), or None if it cannot.
        settings: Corrects the attributes that were found to decide its behaviour, by which two of it are compared.
        takes_start: Whether `reset(options={"state": number})` starts there, as `StartIn` needs.
        subclasses: Whether all this holds for its subclasses too, in whatever their own declarations leave out.
    """
    if not isinstance(cls, str) and (
        not isinstance(cls, type) or not issubclass(cls, gym.Env) or issubclass(cls, gym.Wrapper)
    ):
        raise TypeError(f"declare_env takes the class of an environment, as type(env.unwrapped) gives, not {cls!r}")
    given = KnownEnv(twin, model, masks, settings, takes_start)
    inherited = UNKNOWN_ENV if isinstance(cls, str) else _inherited(cls)
    merged = KnownEnv(*(own or passed_on for own, passed_on in zip(given, inherited, strict=True)))
    _declare(cls, merged._replace(subclasses=subclasses))


def declare_wrapper(
    cls: type | str,
    *,
    changes_nothing: bool = False,
    twin: type[Struct] | None = None,
    model: Callable[[Any, TabularMDP], TabularMDP] | None = None,
    record: Callable[..., None] | None = None,
    why_stepped: Callable[[Any], str | None] | None = None,
    arguments: Callable[[Any], dict[str, Any] | None] | None = None,
    in_copies: Mapping[str, Any] | None = None,
    draws_globally: bool = True,
) -> None:
    """Say what one class of wrapper does, a vector one too. Each function is given the wrapper first.

    Args:
        cls: The class, or its module and name as in "package.module.Class". A subclass needs its own declaration.
        changes_nothing: It leaves every action, observation, reward, mask and ending as it is. Models and saved files
            then leave it out, and compiled runs do not call it.
        twin: A subclass of `WrapperTwin` that repeats its change in compiled code. It is checked before it is used.
        model: Turns the model of what it wraps into its own.
        record: Is told of the episodes that ran in compiled code: their returns and their lengths, the return and the
            length of the one in progress, and the seconds that a step took.
        why_stepped: Gives the reason why it must see every step, or None if it need not.
        arguments: Gives the keywords that make it again as it is now, for a saved file, or None if none do.
        in_copies: The attributes that it gets in a copy, so that it writes nothing to the original's files.
        draws_globally: Whether it may use `random` or `np.random`, which a seeded run then seeds.
    """
    if not isinstance(cls, str) and (
        not isinstance(cls, type) or issubclass(cls, gym.Env) > issubclass(cls, gym.Wrapper)
    ):
        raise TypeError(f"declare_wrapper takes the class of a wrapper, not {cls!r}")
    if changes_nothing and (twin or model):
        raise ValueError("A twin or a model says what a wrapper changes. Leave out either that or changes_nothing.")
    if arguments and isinstance(cls, str):
        raise TypeError(f"To be made from a file, {cls} must be given as a class and not by its name")
    _declare(cls, KnownWrapper(changes_nothing, twin, model, record, why_stepped, arguments, in_copies, draws_globally))
    if arguments and isinstance(cls, type):
        recipe_wrappers[recipe_name(cls)] = cls


def _known(cls: type, unknown: Known) -> Known:
    known = vars(cls).get(DECLARATION) or _by_name.get(full_name(cls))
    return known if isinstance(known, type(unknown)) else unknown


def _inherited(cls: type) -> KnownEnv:
    declared = (_known(base, UNKNOWN_ENV) for base in cls.__mro__[1:])
    return next((known for known in declared if known.subclasses), UNKNOWN_ENV)


def known_env(cls: type) -> KnownEnv:
    """What is known of this very class, which may be nothing."""
    known = _known(cls, UNKNOWN_ENV)
    return _inherited(cls) if known is UNKNOWN_ENV else known


def known_wrapper(cls: type) -> KnownWrapper:
    return _known(cls, UNKNOWN_WRAPPER)


def nearest_declared(cls: type) -> type:
    """The first of a class and its bases that has been declared, or else the class itself."""
    return next((base for base in cls.__mro__ if DECLARATION in vars(base) or full_name(base) in _by_name), cls)
