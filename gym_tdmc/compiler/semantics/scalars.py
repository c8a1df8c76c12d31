"""`Number`: a number in a user's compiled code, which knows the type that it would have in Python.

To numba, `1` and `np.int64(1)` are the same, and a variable that holds `0` and then `0.5` is a float throughout. Python
tells them apart, and its results depend on that. A `Number` carries a tag that says which it is. Where only one is
possible, as it mostly is, the tag costs nothing.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.datamodel import models
from numba.core.imputils import lower_cast
from numba.extending import register_model

TAG, WORD, WIDE, DOUBLE = ir.IntType(8), ir.IntType(64), ir.IntType(128), ir.DoubleType()
SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
PYTHON_TYPES = tuple(SCALARS)
NUMPY_TYPES = tuple(np.dtype(code).type for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))

Kind = tuple[type, ...]
"""A number's type in Python. There are two where nothing records which it is, as for an item of a list."""
KINDS: list[Kind] = [
    *[(each,) for each in PYTHON_TYPES + NUMPY_TYPES],
    *[(each, np.dtype(each).type) for each in PYTHON_TYPES],
]
BOOL, INT, FLOAT = KINDS[:3]


def dtype_of(kind: Kind) -> np.dtype[Any]:
    return np.dtype(kind[0])


def is_real(kind: Kind) -> bool:
    return dtype_of(kind).kind == "f"


def is_python(*kinds: Kind) -> bool:
    """Whether Python's own rules may apply, and not NumPy's."""
    return all(kind[0] in PYTHON_TYPES for kind in kinds)


def kind_of(classes: Iterable[type]) -> Kind:
    """The kind of a number that has one of these types."""
    found = {each if each in PYTHON_TYPES else np.dtype(np.dtype(each).name).type for each in classes}
    if unknown := found - {*PYTHON_TYPES, *NUMPY_TYPES}:
        raise TypeError(f"Compiled code has no {unknown.pop().__name__}. Convert the operands with float().")
    for kind in KINDS:
        if found == set(kind):
            return kind
    if all(np.dtype(each).kind in "iu" for each in found):  # the values agree for as long as the narrowest holds them
        return (min(found - {int}, key=lambda each: np.dtype(each).itemsize),)
    raise TypeError(
        "The result depends on whether an item of a list is Python's number or NumPy's. Put float() or int() around it."
    )


class Number(types.Type):
    """`whole` says that it is a float only after a negative power, so that numba's functions get it as an integer."""

    def __init__(self, kinds: Iterable[Kind], whole: bool = False) -> None:
        self.kinds = sorted(set(kinds), key=KINDS.index)
        self.whole = whole and len({is_real(kind) for kind in self.kinds}) == 2
        names = dict.fromkeys(each.__name__ if each in PYTHON_TYPES else f"np.{each.__name__}" for each in self.classes)
        super().__init__(" or ".join(names))

    @property
    def key(self) -> Any:
        return tuple(self.kinds), self.whole

    @property
    def mangling_args(self) -> Any:
        return "Number", (*map(KINDS.index, self.kinds), int(self.whole))

    @property
    def classes(self) -> list[type]:
        return [each for kind in self.kinds for each in kind]

    @property
    def usual_kinds(self) -> list[Kind]:
        return [kind for kind in self.kinds if not (self.whole and is_real(kind))]

    def plain(self, real: bool | None = None) -> Any:
        """The type that numba's own functions get. `real` says whether they want a float, where that is known."""
        kinds = self.usual_kinds if real is None else [kind for kind in self.kinds if real or not is_real(kind)]
        dtypes = {dtype_of(kind) for kind in kinds or self.kinds}
        if len(dtypes) == 1:
            return numba.from_dtype(dtypes.pop())
        return types.float64 if any(dtype.kind == "f" for dtype in dtypes) else types.int64

    def unify(self, context: Any, other: Any) -> Number | None:
        if not isinstance(other := tagged(other), Number):
            return None
        return Number(self.kinds + other.kinds, not any(map(is_real, self.usual_kinds + other.usual_kinds)))


@register_model(Number)
class _Model(models.StructModel):
    def __init__(self, manager: Any, number: Number) -> None:
        super().__init__(manager, number, [("tag", types.int8), ("whole", types.int64), ("real", types.float64)])


def each_item(change: Callable[[Any], Any], kind: Any) -> Any:
    """Change a numba type or, through tuples and optional values, the types in it."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types(
            [each_item(change, item) for item in kind], getattr(kind, "instance_class", None)
        )
    if isinstance(kind, types.Optional):
        return types.Optional(each_item(change, kind.type))
    return change(kind)


def tagged(kind: Any, python: bool | None = None) -> Any:
    """A numba type with its numbers as `Number`s. `python` says whether they are Python's, where that is known."""

    def tag(item: Any) -> Any:
        if not isinstance(item, types.Integer | types.Float | types.Boolean):
            return item
        own = np.dtype(types.unliteral(item).name).type
        either = next((each for each in KINDS if each[1:] == (own,)), (own,))
        return Number([either if python is None else either[:1] if python else (own,)])

    return each_item(tag, kind)


def plain(kind: Any, real: bool | None = None) -> Any:
    """The opposite of `tagged`."""
    return each_item(lambda item: item.plain(real) if isinstance(item, Number) else item, kind)


@dataclass
class Scalar:
    """A number of one kind. Its bits are a double, or an integer that is extended to a word."""

    kind: Kind
    bits: Any


@dataclass
class Code:
    """Writes the machine code of one operation. `place` is its line, for errors."""

    context: Any
    builder: Any
    place: str = ""

    def fail(self, error: type[Exception], message: str, condition: Any = cgutils.true_bit) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, error, (message + self.place,))

    def call(self, function: Any, arguments: Sequence[Any], *values: Any) -> Any:
        """Call numba's own version of a function, on values of these numba types."""
        typing = self.context.typing_context
        callee = typing.resolve_value_type(function)
        signature = callee.get_call_type(typing, tuple(arguments), {})
        cast = [self.cast(*each) for each in zip(values, arguments, signature.args, strict=False)]
        cast += [self.context.get_constant_null(omitted) for omitted in signature.args[len(cast) :]]
        return self.context.get_function(callee, signature)(self.builder, cast)

    def cast(self, value: Any, source: Any, target: Any) -> Any:
        return self.context.cast(self.builder, value, source, target)

    def pack(self, scalar: Scalar) -> Any:
        blank = ir.Constant(ir.LiteralStructType([TAG, WORD, DOUBLE]), [KINDS.index(scalar.kind), 0, 0.0])
        return self.builder.insert_value(blank, scalar.bits, 1 + is_real(scalar.kind))

    def scalar(self, kind: Kind, native: Any) -> Scalar:
        """The opposite of `native`."""
        wide = types.float64 if is_real(kind) else types.uint64 if dtype_of(kind).kind == "u" else types.int64
        return Scalar(kind, self.cast(native, numba.from_dtype(dtype_of(kind)), wide))

    def wide(self, scalar: Scalar) -> Any:
        """An integer in 128 bits, where no sum or product of two overflows unseen."""
        return (self.builder.zext if dtype_of(scalar.kind) == np.uint64 else self.builder.sext)(scalar.bits, WIDE)

    def narrow(self, wide: Any, dtype: np.dtype[Any]) -> Any:
        native = self.builder.trunc(wide, ir.IntType(8 * dtype.itemsize))
        back = (self.builder.zext if dtype.kind == "u" else self.builder.sext)(native, WIDE)
        advice = "Use floats" if dtype.itemsize == 8 else "Use a wider dtype, or int() of the table's entry"
        self.fail(
            OverflowError, f"An integer does not fit in {dtype}. {advice}.", self.builder.icmp_signed("!=", back, wide)
        )
        return native

    def native(self, scalar: Scalar, dtype: Any) -> Any:
        """The number as numba holds one of `dtype`, converted as `bool()`, `int()` and `float()` do."""
        builder, dtype, own = self.builder, np.dtype(dtype), dtype_of(scalar.kind)
        if dtype.kind == "b":
            differs = builder.fcmp_unordered if own.kind == "f" else builder.icmp_signed
            return differs("!=", scalar.bits, scalar.bits.type(0))
        if dtype.kind == "f":
            source = types.float64 if own.kind == "f" else types.uint64 if own == np.uint64 else types.int64
            return self.cast(self.cast(scalar.bits, source, types.float64), types.float64, numba.from_dtype(dtype))
        if own.kind == "f":
            unsigned = dtype == np.uint64
            low, high = (np.nextafter(-1.0, 0), 2.0**64) if unsigned else (-(2.0**63), 2.0**63)
            below = builder.fcmp_unordered("<", scalar.bits, DOUBLE(float(low)))
            above = builder.fcmp_ordered(">=", scalar.bits, DOUBLE(high))
            with cgutils.if_unlikely(builder, builder.or_(below, above)):
                is_nan = builder.fcmp_unordered("uno", scalar.bits, scalar.bits)
                self.fail(ValueError, "NaN cannot be an integer.", is_nan)
                self.fail(OverflowError, "A float is too large for an integer of 64 bits. Keep it as a float.")
            whole = (builder.fptoui if unsigned else builder.fptosi)(scalar.bits, WORD)
            scalar = Scalar((np.uint64,) if unsigned else INT, whole)
        return self.narrow(self.wide(scalar), dtype)

    def branch(self, numbers: Sequence[Number], values: Sequence[Any], result: Any, write: Callable[..., Any]) -> Any:
        """Write `write(*scalars)` for each combination of kinds, and go to the one that the tags name."""
        builder = self.builder
        slot = cgutils.alloca_once(builder, self.context.get_value_type(result), zfill=True)
        end = builder.append_basic_block()
        combinations = list(itertools.product(*[number.kinds for number in numbers]))
        for kinds in combinations:
            pairs = list(zip(kinds, values, strict=True))
            rest = None
            if kinds is not combinations[-1]:
                tags = [builder.icmp_signed("==", builder.extract_value(v, 0), TAG(KINDS.index(k))) for k, v in pairs]
                case, rest = builder.append_basic_block(), builder.append_basic_block()
                builder.cbranch(functools.reduce(builder.and_, tags), case, rest)
                builder.position_at_end(case)
            value = write(*[Scalar(kind, builder.extract_value(value, 1 + is_real(kind))) for kind, value in pairs])
            if value is not None:
                builder.store(value, slot)
            builder.branch(end)
            builder.position_at_end(rest or end)
        return builder.load(slot)

    def convert(self, number: Number, value: Any, target: Any) -> Any:
        """A `Number` as the numba type `target`, as a store in a table converts it."""
        return self.branch([number], [value], target, lambda scalar: self.native(scalar, target.name))


@lower_cast(Number, Number)
def _widen(context: Any, builder: Any, source: Number, target: Number, value: Any) -> Any:
    if not set(source.kinds) <= set(target.kinds):
        raise errors.TypingError(f"A value of type {source} cannot be used as {target}.")
    return value


@lower_cast(types.Integer, Number)
@lower_cast(types.IntegerLiteral, Number)
@lower_cast(types.Float, Number)
@lower_cast(types.Boolean, Number)
@lower_cast(types.BooleanLiteral, Number)
def _tag(context: Any, builder: Any, source: Any, target: Number, value: Any) -> Any:
    code, bare = Code(context, builder), types.unliteral(source)
    kind = [kind for kind in target.kinds if dtype_of(kind) == bare.name][-1]
    return code.pack(code.scalar(kind, context.cast(builder, value, source, bare)))


@lower_cast(Number, types.Integer)
@lower_cast(Number, types.Float)
@lower_cast(Number, types.Boolean)
def _untag(context: Any, builder: Any, source: Number, target: Any, value: Any) -> Any:
    return untag(Code(context, builder), source, value, target)


@lower_cast(types.BaseNamedTuple, types.BaseNamedTuple)
def _cast_items(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    """numba does this only for tuples without names."""
    items = zip(cgutils.unpack_tuple(builder, value), source, target, strict=True)
    return context.make_tuple(builder, target, [context.cast(builder, *item) for item in items])


def untag(code: Code, number: Number, value: Any, target: Any) -> Any:
    """A `Number` as the numba type `target`, where Python would convert nothing."""

    def write(scalar: Scalar) -> Any:
        if is_real(scalar.kind) and isinstance(target, types.Integer):
            advice = "For a power that can be a fraction, give the base as a float, as in 2.0 ** -k."
            return code.fail(TypeError, f"A float is used where an integer is needed. {advice}")
        return code.native(scalar, target.name)

    return code.branch([number], [value], target, write)


@dataclass
class Operation:
    """What to do with arguments of known numba types. `write(code, *values)` gets them cast to `arguments`."""

    result: Any
    arguments: Sequence[Any]
    write: Callable[..., Any]
