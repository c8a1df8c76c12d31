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


def _reached(members: Iterable[Any], bases: Iterable[type] = ()) -> set[types.FunctionType]:
    """These members, and each function of the user's, or member of `bases`, that one of them all names."""
    waiting, found = list(members), set()
    while waiting:
        if (function := function_of(waiting.pop())) and function not in found:
            found.add(function)
            names, scope = mentions(function), function.__globals__
            outside = (function_of(scope[name]) for name in names & scope.keys())
            waiting += [each for each in outside if each and not is_ours(each)]
            waiting += [vars(base)[name] for base in bases for name in names & vars(base).keys()]
            waiting += [getattr(function, "__wrapped__", None)]
    return found


def named_by_users(cls: type) -> set[str]:
    """Every name that the user's own methods of a class mention, or the plain functions that they call."""
    bases = (base for base in cls.__mro__ if base not in INTERFACE and not in_our_packages(base.__module__))
    functions = (function_of(member) for base in bases for member in vars(base).values())
    return set().union(*map(mentions, _reached(each for each in functions if each and not is_ours(each))))


def reached_from(cls: type, *methods: str) -> set[types.FunctionType]:
    """These methods, and the methods, properties and plain functions that they may call."""
    return _reached([vars(base).get(method) for base in cls.__mro__ for method in methods], cls.__mro__)


def named_from(cls: type, *methods: str) -> set[str]:
    return set().union(*map(mentions, reached_from(cls, *methods)))
