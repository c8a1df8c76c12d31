"""What the class of a simulator declares, and what its code does with each name."""

import copy
import difflib
import inspect
from typing import Any

import gymnasium as gym
import numpy as np

from gym_tdmc.any_env.attributes import uses_of
from gym_tdmc.compiler.fields import Field, Table, Variable
from gym_tdmc.compiler.mentions import named_by_users, named_from
from gym_tdmc.compiler.settings import Keyword, Option, declare_settings, is_setting

SPACES = ("observation_space", "action_space")
RESERVED = {*dir(gym.Env), *SPACES, "rng", "settings", "setup", "initial", "transition", "offers", "action_masks"}


def _as_given(simulator: Any, value: Any) -> Any:
    """A default that can be changed in place must not be shared."""
    return copy.copy(value) if isinstance(value, list | dict | set | np.ndarray) else value


def declare(cls: Any) -> None:
    """Turn the entries of a class body into settings, and into new first values for inherited variables."""
    annotations = inspect.get_annotations(cls)
    for name, value in list(vars(cls).items()):
        is_number, is_declared = is_setting(name, value), isinstance(value, Field | Keyword)
        if name in RESERVED and (is_number or is_declared):
            raise TypeError(f"{cls.__name__} cannot declare {name!r}, which simulators use. Choose another name.")
        if is_declared or name in RESERVED or name in cls._keywords:
            continue
        if type(inherited := cls._fields.get(name)) is Variable and is_number:
            variable = copy.copy(inherited)
            variable.default = value
            setattr(cls, name, variable)
        elif "ClassVar" in str(annotations.get(name)):
            if is_number:  # a constant, which compiled code can read
                setattr(cls, name, Variable(float(value) if isinstance(value, float) else value, saved=False))
        elif name in annotations and not is_number and not name.startswith("_"):
            option = Option(value, _as_given)
            option.__set_name__(cls, name)
            setattr(cls, name, option)
    declare_settings(cls)


def signature_of(cls: Any) -> inspect.Signature:
    defaults = {name: keyword.default for name, keyword in cls._keywords.items()} | {"render_mode": None}
    kind = inspect.Parameter
    return inspect.Signature([kind(name, kind.POSITIONAL_OR_KEYWORD, default=each) for name, each in defaults.items()])


def changed_by(cls: type, *methods: str) -> frozenset[str]:
    """The attributes that these methods assign, or assign into, themselves or through other methods."""
    uses = uses_of(cls, methods)
    return uses.assigned | uses.altered


def state_names(cls: type) -> frozenset[str]:
    """The attributes that episodes are seen to change."""
    return changed_by(cls, "initial", "transition", "step")


def check_constants(cls: Any) -> None:
    """Refuse a class that keeps its state where it would be neither saved nor reset."""
    for name in sorted(changed_by(cls, "initial", "transition")):
        field = cls._fields.get(name)
        if isinstance(field, Keyword):
            raise TypeError(
                f"{cls.__name__} changes its setting {name!r} during episodes. If that is part of the state, declare "
                f"it as `{name} = Variable({field.default!r})`."
            )
        if isinstance(field, Table) and field.shared:
            raise TypeError(f"{cls.__name__} changes its table {name!r} during episodes, so leave out shared=True.")


def _fills(cls: Any) -> dict[str, str]:
    """The tables whose first values a setting gives, and those settings."""
    tables = (field for field in cls._fields.values() if isinstance(field, Table))
    return {table.name: table.fill for table in tables if isinstance(table.fill, str)}


def read_by_setup(cls: Any) -> set[str]:
    return {*named_from(cls, "setup"), *_fills(cls).values()}


def possible_state(cls: Any) -> set[str]:
    """As `state_names`, with each saved field that nothing is seen to set, since a plain function may."""
    saved = {name for name, field in cls._fields.items() if field.saved}
    return saved - changed_by(cls, "setup", "__init__") - _fills(cls).keys() | state_names(cls)


def check_new_attribute(cls: Any, name: str) -> None:
    """Refuse what looks like a misspelt setting, since no code of the class would read it."""
    for meant in difflib.get_close_matches(name, cls._keywords, 1, 0.8):
        if name not in named_by_users(cls):
            raise AttributeError(
                f"{cls.__name__} has no setting {name!r}, so this would change nothing. Did you mean {meant!r}? "
                "For a note of your own, start its name with an underscore."
            )
