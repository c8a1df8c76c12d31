"""Which names a class's code mentions. What it does not mention, it can read only by a name that it computes."""

import types
from collections.abc import Iterable
from typing import Any

from gym_tdmc.compiler.bytecode import read_bytecode
from gym_tdmc.compiler.origins import INTERFACE, in_our_packages, is_ours


def function_of(member: Any) -> types.FunctionType | None:
    """The function behind a method or a property."""
    function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "__func__", member)
    return function if isinstance(function, types.FunctionType) else None


def mentions(member: Any) -> set[str]:
    function = function_of(member)
    return set() if function is None else set(read_bytecode(function.__code__).names)


def _named(members: Iterable[Any], bases: Iterable[type] = ()) -> set[str]:
    """What these mention, and the user's functions that they name, and the members of `bases` that any of them name."""
    waiting, seen, names = list(members), set(), set()
    while waiting:
        if (function := function_of(waiting.pop())) and function not in seen:
            seen.add(function)
            names |= (own := mentions(function))
            outside = (function_of(function.__globals__[name]) for name in own & function.__globals__.keys())
            waiting += [each for each in outside if each and not is_ours(each)]
            waiting += [vars(base)[name] for base in bases for name in own & vars(base).keys()]
            waiting += [getattr(function, "__wrapped__", None)]
    return names


def named_by_users(cls: type) -> set[str]:
    """Every name that the user's own methods of a class mention, or the plain functions that they call."""
    bases = (base for base in cls.__mro__ if base not in INTERFACE and not in_our_packages(base.__module__))
    functions = (function_of(member) for base in bases for member in vars(base).values())
    return _named(function for function in functions if function and not is_ours(function))


def named_from(cls: type, method: str) -> set[str]:
    """Every name that one method mentions, itself or through other methods, properties and plain functions."""
    return _named([vars(base).get(method) for base in cls.__mro__], cls.__mro__)
