"""What the methods of a class read and change through `self`, found in their bytecode."""

import dis
import functools
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gym_tdmc.any_env.registry import LIBRARIES

READ, WRITE, GROW, HAND_ON = "read", "write", "grow", "hand on"
ITEM = "[]"
"""Stands in a path for an item whose key is not a constant text."""
IN_PLACE = dict.fromkeys(("append", "appendleft", "extend", "add", "insert", "setdefault"), GROW) | dict.fromkeys(
    ("clear", "fill", "update", "pop", "popleft", "popitem", "remove", "discard", "sort", "reverse", "rotate"), WRITE
)
"""What the methods of containers do to them."""
SUBSCRIPTS = ("BINARY_SUBSCR", "BINARY_SLICE", "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


class Use(NamedTuple):
    """`self.params["wind"] = 0` is a WRITE of ("params", "wind")."""

    path: tuple[str, ...]
    kind: str

    @property
    def alters(self) -> bool:
        """Whether it changes in place what an attribute holds."""
        return len(self.path) > 1 and (self.kind != READ or self.path[-1] in IN_PLACE)


def functions_of(member: Any) -> list[types.FunctionType]:
    """The plain functions behind a member of a class."""
    parts = (member.fget, member.fset) if isinstance(member, property) else (inspect.unwrap(member),)
    return list(filter(inspect.isfunction, parts))


@functools.lru_cache(maxsize=1024)
def uses_in(code: types.CodeType, parameter: int = 0) -> tuple[Use, ...]:
    """A method's uses of `self`, or of another parameter, in order. A local name for a part of it is followed."""
    aliases: dict[str, tuple[str, ...] | None] = dict.fromkeys(code.co_varnames[: code.co_argcount][parameter:][:1], ())
    # The instructions for `self.board`, and for what is then done to it, start at one place in the source.
    chains: dict[Any, dict[Any, tuple[str, ...]]] = {}
    found: dict[Any, Use] = {}
    top: tuple[str, ...] | None = None  # the path of the value that the last instruction gave
    text = None  # the constant text that it gave
    for step in (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"):
        line, end_line, column, end_column = step.positions or (0, 0, 0, 0)
        start, end, name, given, top = (line, column), (end_line or 0, end_column or 0), step.opname, top, None
        chain, is_attribute = chains.setdefault(start, {}), name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
        if given == () and not is_attribute and name not in ("COPY", "STORE_FAST", "STORE_DEREF"):
            found[start, end, ()] = Use((), HAND_ON)
        if given is not None and not chain and (is_attribute or name == "COPY"):  # Python 3.13 joins two loads
            chain[0, 0] = given
        if "LOAD_FAST" in name or name == "LOAD_DEREF":
            top = aliases.get(step.argval if isinstance(step.argval, str) else step.argval[-1])
            if top is not None and isinstance(step.argval, str):
                chain[end] = top
        elif name in ("STORE_FAST", "STORE_DEREF"):
            aliases[step.argval] = given
        elif name in ("GET_ITER", "FOR_ITER") and given:
            top = given if name == "GET_ITER" else (*given, ITEM)
        elif (is_attribute or name in SUBSCRIPTS or step.argrepr == ITEM) and chain and min(chain) < end:
            inner = max(each for each in chain if each < end)
            # `x["a"] += 1` names its key only when it reads, so the write finds its path in the chain.
            top = chain.setdefault(end, (*chain[inner], step.argval if is_attribute else text or ITEM))
            kind = WRITE if name.startswith(("STORE", "DELETE")) else READ
            found.pop((start, inner, READ), None)
            found[start, end, kind] = Use(top, kind)
        if name != "COPY":
            text = step.argval if name == "LOAD_CONST" and isinstance(step.argval, str) else None
    return tuple(found.values())


def _definitions(cls: type, name: str) -> list[Any]:
    """A method or a property, after those of its bases that it calls."""
    found: list[Any] = []
    for member in (vars(base)[name] for base in cls.__mro__ if name in vars(base)):
        found = [member, *found] if (functions := functions_of(member)) else found
        if not any(name in function.__code__.co_names for function in functions):
            break
    return found


def through_methods(cls: type, uses: Iterable[Use], entered: set[Use] | None = None) -> Iterator[Use]:
    """These uses of an instance, with what its methods and properties do in place of their names."""
    entered = set() if entered is None else entered
    for use in uses:
        name = use.path[0] if use.path else ""
        if not (members := _definitions(cls, name)):
            yield use
        elif (entry := Use((name,), use.kind if len(use.path) == 1 else READ)) not in entered:
            entered.add(entry)
            for member in members:
                # What a property writes while it is read is a cache, which an edit to a setting may empty.
                only_reads = isinstance(member, property) and entry.kind == READ
                inner = (
                    each
                    for function in functions_of(member)
                    for each in uses_in(function.__code__)
                    if each.kind != HAND_ON or not (function.__module__ or "").startswith(LIBRARIES)
                )
                kept = (each for each in inner if each.kind == READ or not only_reads)
                yield from through_methods(cls, kept, entered)


def paths_used(cls: type, *methods: str) -> tuple[Use, ...]:
    return tuple(through_methods(cls, (Use((name,), READ) for name in methods)))
