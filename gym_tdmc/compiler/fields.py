"""The kinds of field that a `Struct` can declare. Each takes one 64-bit word: a number, or an address."""

from __future__ import annotations

from array import array
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gym_tdmc.checks import N, checked_number


class Memory(Protocol):
    """What a struct offers its fields to keep their values in."""

    _words: array[int]
    _floats: Any
    """The same words, seen as floats."""
    _address: int
    _held: dict[str, Any]
    """The tables and parts whose addresses are in the words."""


S = TypeVar("S", bound=Memory)


class Field:
    """A declared attribute that compiled code can reach."""

    name: str
    word: int
    episodic = False
    """Whether it belongs to the episode in progress, so that each copy of a vector environment has its own."""
    saved = True
    scratch = False
    """Whether it is a part whose numbers are all set before each use, so that a kernel need not fetch or keep them."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def bind(self, struct: Memory, value: Any) -> None:
        """Store a value that is known to be valid, without copying it."""
        raise NotImplementedError


class Variable(Field, Generic[N]):
    """A float, an int or a bool, of the same type as `default`.

    With `specialize`, compiled code treats it as a constant, and is compiled again for each small value.
    """

    default: N
    kind: type[N]

    def __init__(self, default: N, *, episodic: bool = False, specialize: bool = False, saved: bool = True) -> None:
        self.default = default
        self.kind = type(default)
        if self.kind not in (bool, int, float):
            raise TypeError(f"A variable is a float, an int or a bool, not {default!r}")
        self.episodic = episodic
        self.specialize = specialize
        self.saved = saved

    def __get__(self, struct: Memory | None, owner: type | None = None) -> N:
        if struct is None:
            return self  # type: ignore[return-value]
        return self.kind((struct._floats if self.kind is float else struct._words)[self.word])

    def __set__(self, struct: Memory, value: N) -> None:
        self.bind(struct, value)

    def bind(self, struct: Memory, value: Any) -> None:
        if self.kind is float:
            struct._floats[self.word] = value
        else:
            struct._words[self.word] = bool(value) if self.kind is bool or isinstance(value, np.bool_) else value


class Size(Variable[int]):
    """The length of a dimension of the struct's tables. It is set once, so that no table can be overrun."""

    def __init__(self, *, specialize: bool = False) -> None:
        super().__init__(-1, specialize=specialize, saved=False)

    def __set__(self, struct: Memory, value: int) -> None:
        if self.__get__(struct) not in (-1, value):
            raise AttributeError(f"{self.name} sizes the tables, so it cannot change")
        self.bind(struct, checked_number(self.name, value, int, 0))


class Table(Field):
    """An array. Each dimension is a number, or the name of a size such as "n_states" or "n_actions".

    `fill` is its first value, or the name of the setting that holds it.
    `used` names the variable that counts the rows in use, if the rest need not be copied or saved.
    A `shared` table is given from outside and never written, so copies of the struct point to the same one.
    """

    def __init__(
        self,
        *shape: str | int,
        dtype: DTypeLike = np.float64,
        fill: float | str = 0,
        used: str | None = None,
        shared: bool = False,
        episodic: bool = False,
        saved: bool = True,
    ) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        if not shape or self.dtype.hasobject:
            raise TypeError("A table holds numbers, and has at least one dimension")
        self.fill = fill
        self.used = used
        self.shared = shared
        self.saved = saved and not shared
        self.episodic = episodic

    def shape_in(self, struct: Memory) -> tuple[int, ...]:
        return tuple([getattr(struct, size) if isinstance(size, str) else size for size in self.shape])

    def fresh(self, struct: Memory) -> NDArray[Any]:
        fill = getattr(struct, self.fill) if isinstance(self.fill, str) else self.fill
        shape = self.shape_in(struct)
        if isinstance(fill, np.ndarray):
            # A table by state and action fills one by state with each state's best.
            fill = fill.max(axis=1) if fill.ndim == 2 and self.shape[-1] == "n_states" else fill
            return np.full(shape, fill, self.dtype)
        return np.full(shape, fill, self.dtype) if fill else np.zeros(shape, self.dtype)

    def __get__(self, struct: Memory | None, owner: type | None = None) -> NDArray[Any]:
        return self if struct is None else struct._held[self.name]  # type: ignore[return-value]

    def __set__(self, struct: Memory, value: Any) -> None:
        if value is struct._held.get(self.name):
            return
        array = np.array(value, dtype=self.dtype, order="C", copy=None if self.shared else True)
        if array.shape != self.shape_in(struct):
            raise ValueError(f"{self.name} must have the shape {self.shape_in(struct)}, not {array.shape}")
        self.bind(struct, array)

    def bind(self, struct: Memory, value: NDArray[Any]) -> None:
        struct._words[self.word] = value.ctypes.data
        struct._held[self.name] = value


class Part(Field, Generic[S]):
    """Another struct, whose methods this one calls."""

    def __init__(self, *, episodic: bool = False, saved: bool = True) -> None:
        self.episodic = episodic
        self.saved = saved

    def __get__(self, struct: Memory | None, owner: type | None = None) -> S:
        return self if struct is None else struct._held[self.name]  # type: ignore[return-value]

    def __set__(self, struct: Memory, value: S) -> None:
        if not hasattr(value, "_words"):
            raise TypeError(f"{self.name} cannot be {value!r}")
        self.bind(struct, value)

    def bind(self, struct: Memory, value: Memory) -> None:
        struct._words[self.word] = value._address
        struct._held[self.name] = value
