"""What compiled code depends on, so that it is reused while that stays the same, and never after."""

import enum
import functools
import hashlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_tdmc.compiler.struct import StructClass

OUR_PACKAGES = ("gym_tdmc", "tdmc_agents")


def is_ours(function: types.FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] in OUR_PACKAGES


def names_in(code: types.CodeType) -> Iterator[str]:
    """The global and attribute names that a function and its inner functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _instructions(code: types.CodeType) -> tuple[Any, ...]:
    constants = [_instructions(each) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


@functools.lru_cache(maxsize=512)
def _users_methods(cls: type, edits: int) -> list[types.FunctionType]:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    return [member for member in functions if isinstance(member, types.FunctionType) and not is_ours(member)]


def users_methods(cls: type) -> list[types.FunctionType]:
    """The methods of a class that were written outside this library."""
    if all(isinstance(base, StructClass) for base in cls.__mro__[:-1]):
        return _users_methods(cls, StructClass.edits)
    return _users_methods.__wrapped__(cls, 0)  # nothing counts the edits to a plain mixin


def fingerprint(functions: list[types.FunctionType]) -> str:
    """A hash of the functions' code and of every outside value that numba would freeze into it."""
    facts: list[Any] = []
    seen: set[Any] = set()

    def visit(value: Any, names: tuple[str, ...]) -> None:
        if isinstance(value, types.FunctionType | types.ModuleType | type):
            identity = id(value) if isinstance(value, types.FunctionType) else (id(value), names)
            if identity in seen:
                return
            seen.add(identity)
        if isinstance(value, types.FunctionType):
            facts.append((value.__qualname__, _instructions(value.__code__)))
            if is_ours(value) or value.__globals__.get("__name__", "").startswith("numpy"):
                return
            names = tuple(names_in(value.__code__))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            visit((*cells, *used, *(value.__defaults__ or ())), names)
        elif isinstance(value, types.ModuleType):
            visit(tuple(vars(value)[name] for name in names if name in vars(value)), names)
        elif isinstance(value, type):
            visit(tuple(getattr(value, name, None) for name in names), names)
        elif isinstance(value, tuple):
            facts.append(len(value))
            for item in value:
                visit(item, names)
        elif isinstance(value, np.ndarray):
            facts.append((value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()))
        elif isinstance(value, enum.Enum):
            facts.append(repr(value))
        elif hasattr(value, "py_func"):  # the user's own numba function
            visit(value.py_func, names)
        else:
            facts.append(repr(value) if np.isscalar(value) else id(value) if callable(value) else type(value))

    visit(tuple(functions), ())
    return hashlib.sha256(repr(facts).encode()).hexdigest()
