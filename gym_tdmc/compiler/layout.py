"""`Layout`: a struct's class, constants and parts, which together decide its machine code."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import Any

from gym_tdmc.compiler.cache import source_digest
from gym_tdmc.compiler.fields import Part, Variable
from gym_tdmc.compiler.identity import OUR_PACKAGES, fingerprint, users_methods
from gym_tdmc.compiler.struct import Struct

LARGEST_CONSTANT = 8
"""Larger values of a specialized field share one kernel: unrolling their loops gains little."""


@dataclass(frozen=True, eq=False)
class Layout:
    cls: type[Struct]
    constants: dict[str, int]
    parts: dict[str, Layout]
    users_code: str
    """The fingerprint of methods from outside the library, if there are any."""

    @functools.cached_property
    def cacheable(self) -> bool:
        """Only our own code goes on disk: a hash of its source files says all there is to say about it."""
        return not self.users_code and all(part.cacheable for part in self.parts.values())

    @functools.cached_property
    def key(self) -> str:
        modules = [base.__module__ for base in self.cls.__mro__ if base.__module__.partition(".")[0] in OUR_PACKAGES]
        facts = [self.cls._blank[0], self.constants, [part.key for part in self.parts.values()], self.users_code]
        return hashlib.sha256(repr([facts, *map(source_digest, modules)]).encode()).hexdigest()[:20]

    @functools.cached_property
    def offsets(self) -> dict[str, int]:
        """Where each part starts, when the parts' words follow the struct's own."""
        offsets, offset = {}, len(self.cls._blank)
        for name, part in self.parts.items():
            offsets[name] = offset
            offset += part.n_words
        return offsets

    @functools.cached_property
    def n_words(self) -> int:
        return len(self.cls._blank) + sum(part.n_words for part in self.parts.values())


@functools.lru_cache(maxsize=512)
def _varying(cls: type[Struct]) -> tuple[list[str], list[str]]:
    fields = cls._fields.items()
    constants = [name for name, field in fields if isinstance(field, Variable) and field.specialize]
    return constants, [name for name, field in fields if isinstance(field, Part)]


@functools.cache
def _interned(cls: type[Struct], constants: Any, parts: Any, users_code: str) -> Layout:
    return Layout(cls, dict(constants), dict(parts), users_code)


def layout_of(struct: Struct, specialize: bool) -> Layout:
    """The layout of a struct as it is now. Equal layouts are the same object."""
    cls = type(struct)
    constant_names, part_names = _varying(cls)
    values = [(name, int(getattr(struct, name))) for name in constant_names if specialize]
    constants = tuple((name, value) for name, value in values if value <= LARGEST_CONSTANT)
    parts = tuple([(name, layout_of(struct._held[name], specialize)) for name in part_names])
    methods = users_methods(cls)
    return _interned(cls, constants, parts, fingerprint(methods) if methods else "")
