"""Python's operators and its functions of numbers, for compiled code.

Python itself says what type a result has, by working on samples. Machine code does the usual case, and hands any other,
such as a division by zero, back to Python. The one thing that Python can do and this cannot is an integer beyond 64
bits, which is an OverflowError.
"""

import functools
import itertools
import math
import operator
import warnings
from collections.abc import Callable
from operator import add, and_, eq, ge, gt, le, lt, mul, ne, or_, sub, xor
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types

from gym_tdmc.compiler.semantics.interpreter import ask_python
from gym_tdmc.compiler.semantics.loops import on_numbers
from gym_tdmc.compiler.semantics.scalars import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    WIDE,
    WORD,
    Code,
    Kind,
    Number,
    Operation,
    Scalar,
    dtype_of,
    is_python,
    is_real,
    kind_of,
)

COMPARISONS = {lt: "<", le: "<=", eq: "==", ne: "!=", ge: ">=", gt: ">"}
INSTRUCTIONS = {add: "add", sub: "sub", mul: "mul", and_: "and_", or_: "or_", xor: "xor"}
FROM_C = "acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 log log10 log1p log2 sin sinh tan tanh"
"""The functions of `math` that are the C library's, unchanged."""
ROUNDINGS = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "rint"}
UNROUNDED = (math.isnan, math.isinf, math.isfinite, math.fabs, math.copysign, math.degrees, math.radians)


def on_samples(function: Callable[..., Any], *samples: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return function(*samples)


def result_kind(function: Callable[..., Any], *kinds: Kind) -> Kind:
    """The kind of a function's result. If Python refuses these types, so does this, with a TypeError."""

    def sampled(classes: tuple[type, ...]) -> type:
        for values in ((1,) * len(classes), (2,) * len(classes)):
            try:
                return type(on_samples(function, *[cls(value) for cls, value in zip(classes, values, strict=True)]))
            except (ValueError, ZeroDivisionError):
                continue
        return float

    try:
        return kind_of(map(sampled, itertools.product(*kinds)))
    except TypeError as error:
        if "boolean" in str(error):
            raise TypeError("NumPy's booleans cannot be negated or subtracted. Put int() around each.") from None
        raise


def on_scalars(function: Callable[..., Any], *numbers: Number) -> Operation:
    """An operator, or a function of `math`, NumPy or the built-ins, on numbers."""
    results: dict[tuple[Kind, ...], Kind] = {}
    refusals = {}
    for kinds in itertools.product(*[number.kinds for number in numbers]):
        try:
            results[kinds] = result_kind(function, *kinds)
        except TypeError as error:
            refusals[kinds] = str(error)
    if not results:
        raise errors.TypingError(next(iter(refusals.values())))
    usual = [results.get(kinds, INT) for kinds in itertools.product(*[number.usual_kinds for number in numbers])]
    fractions = [FLOAT for kinds in results if _may_be_fraction(function, *kinds)]
    result = Number([*results.values(), *fractions], whole=not any(map(is_real, usual)))

    def write(code: Code, *values: Any) -> Any:
        def case(*scalars: Scalar) -> Any:
            kinds = tuple(scalar.kind for scalar in scalars)
            if kinds in refusals:
                return code.fail(TypeError, refusals[kinds])
            return _Case(code, function, results[kinds], scalars).write()

        return code.branch(numbers, values, result, case)

    return Operation(result, numbers, write)


def _may_be_fraction(function: Callable[..., Any], *kinds: Kind) -> bool:
    return function is operator.pow and all(kind in (BOOL, INT) for kind in kinds)


class _Case:
    """One function on numbers of known kinds."""

    def __init__(self, code: Code, function: Any, result: Kind, scalars: tuple[Scalar, ...]) -> None:
        self.code, self.builder = code, code.builder
        self.function, self.result, self.scalars = function, result, scalars
        self.kinds = [scalar.kind for scalar in scalars]
        self.dtype = dtype_of(result)
        self.unusual: list[Any] = []
        """Conditions under which Python gives the answer."""

    def write(self) -> Any:
        code, builder = self.code, self.builder
        if _may_be_fraction(self.function, *self.kinds):
            return self.power_of_ints()
        native = self.usual()
        if native is None:
            return code.pack(ask_python(code, self.function, self.result, *self.scalars))
        slot = cgutils.alloca_once_value(builder, code.pack(code.scalar(self.result, native)))
        if self.unusual:
            with cgutils.if_unlikely(builder, functools.reduce(builder.or_, self.unusual)):
                builder.store(code.pack(ask_python(code, self.function, self.result, *self.scalars)), slot)
        return builder.load(slot)

    def usual(self) -> Any:
        """The result in the usual case, or None if it is always left to Python."""
        function, name = self.function, self.function.__name__
        if function in COMPARISONS:
            return self.compare()
        if function is operator.not_:
            return self.builder.not_(self.operands(bool)[0])
        if isinstance(function, type):
            return self.convert()
        if function in ROUNDINGS:
            return self.rounded() if len(self.scalars) == 1 else self.decimals()
        if function in UNROUNDED:
            return self.numbas(function, np.float64)
        if getattr(math, name, None) is function:
            return self.math_function(name)
        if isinstance(function, np.ufunc):
            return self.ufunc()
        if getattr(operator, name, None) is not function:
            return None
        if self.dtype.kind == "b":
            return self.logic()
        return self.real_operator() if self.dtype.kind == "f" else self.whole_operator()

    def operands(self, dtype: Any) -> list[Any]:
        return [self.code.native(scalar, dtype) for scalar in self.scalars]

    def numbas(self, function: Any, dtype: Any, *values: Any) -> Any:
        values = values or tuple(self.operands(dtype))
        return self.code.call(function, [numba.from_dtype(np.dtype(dtype))] * len(values), *values)

    def intrinsic(self, name: str, value: Any) -> Any:
        return self.builder.call(self.builder.module.declare_intrinsic(f"llvm.{name}", [value.type]), [value])

    def beyond(self, value: Any, limit: float = math.inf) -> Any:
        """Whether a float is NaN, or at least so large."""
        return self.builder.fcmp_unordered(">=", self.intrinsic("fabs", value), value.type(limit))

    def from_c(self, name: str, *values: Any) -> Any:
        """Call the C library. LLVM must not see the arguments: it would make x * x of pow(x, 2), which can differ."""
        builder, kind = self.builder, values[0].type
        bits = WORD if kind == DOUBLE else cgutils.int32_t
        zero = builder.module.globals.get(f"tdmc.zero.{bits}")
        if zero is None:
            zero = cgutils.add_global_variable(builder.module, bits, f"tdmc.zero.{bits}")
            zero.linkage, zero.initializer = "common", bits(0)
        hidden = [builder.bitcast(builder.xor(builder.bitcast(v, bits), builder.load(zero)), kind) for v in values]
        name += "" if kind == DOUBLE else "f"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(values)), name)
        return builder.call(function, hidden)

    def compare(self) -> Any:
        builder, sign = self.builder, COMPARISONS[self.function]
        if not any(map(is_real, self.kinds)):
            return builder.icmp_signed(sign, *map(self.code.wide, self.scalars))
        values = self.operands(dtype_of(result_kind(add, *self.kinds)))
        if is_python(*self.kinds) and not all(map(is_real, self.kinds)):  # Python does not round the integer
            self.unusual.append(self.beyond(values[is_real(self.kinds[0])], 2.0**53))
        return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, *values)

    def convert(self) -> Any:
        (kind,) = self.kinds
        if self.function is not int and self.dtype.kind in "iu" and not is_python(kind) and not is_real(kind):
            # One of NumPy's integers is cut down to another without complaint.
            return self.code.cast(self.scalars[0].bits, types.int64, numba.from_dtype(self.dtype))
        return self.operands(self.dtype)[0]

    def rounded(self) -> Any:
        (scalar,) = self.scalars
        if is_real(scalar.kind):
            scalar = Scalar(FLOAT, self.intrinsic(ROUNDINGS[self.function], scalar.bits))
        elif self.function is not round and scalar.kind not in (BOOL, INT):  # NumPy's integers go by way of a float
            scalar = Scalar(FLOAT, self.operands(float)[0])
        return self.code.native(scalar, self.dtype)

    def decimals(self) -> Any:
        """`round(x, n)`. Away from a tie, scaling decides as Python's exact decimal arithmetic does."""
        if self.dtype != np.float64:
            return None
        builder, (value, digits) = self.builder, self.operands(float)
        scale = self.from_c("pow", DOUBLE(10.0), digits)
        scaled = builder.fmul(value, scale)
        nearest = self.intrinsic("rint", scaled)
        doubtful = builder.or_(self.beyond(scaled, 2.0**51), self.beyond(builder.fsub(scaled, nearest), 0.5))
        self.unusual += [doubtful, builder.icmp_unsigned(">", self.scalars[1].bits, WORD(15))]
        return builder.fdiv(nearest, scale)

    def math_function(self, name: str) -> Any:
        if name not in (*FROM_C.split(), "sqrt", "pow", "atan2"):
            return None
        values = self.operands(float)
        if name == "sqrt":
            result = self.intrinsic(name, *values)
        elif name == "log" and len(values) == 2:
            logs = [self.from_c(name, value) for value in values]
            result = self.builder.fdiv(*logs)
            self.unusual.append(self.beyond(logs[1]))
        else:
            result = self.from_c(name, *values)
        self.unusual.append(self.beyond(result))
        return result

    def ufunc(self) -> Any:
        """One of NumPy's elementwise functions."""
        function = self.function
        if function in (np.isnan, np.isinf, np.isfinite):
            return self.numbas(function, np.float64)
        if self.dtype.kind == "f" and f"{self.dtype.char * function.nin}->{self.dtype.char}" in function.types:
            if function in (np.sqrt, np.absolute, np.fabs, np.floor, np.ceil, np.trunc, np.rint, np.square):
                return self.numbas(function, self.dtype)
            return on_numbers(self.code, function, self.dtype, *self.operands(self.dtype))
        if self.dtype.kind == "i" and function in (np.absolute, np.sign, np.maximum, np.minimum):
            return self.numbas(function, self.dtype)
        return None

    def logic(self) -> Any:
        values = self.operands(bool)
        if len(values) == 1:
            return self.builder.not_(*values) if self.function is operator.invert else values[0]
        name = INSTRUCTIONS[self.function]
        return getattr(self.builder, {"add": "or_", "mul": "and_"}.get(name, name))(*values)

    def real_operator(self) -> Any:
        builder, function, values = self.builder, self.function, self.operands(self.dtype)
        if function in INSTRUCTIONS:
            return getattr(builder, "f" + INSTRUCTIONS[function])(*values)
        if len(values) == 1:
            return self.numbas(abs if function is operator.abs else function, self.dtype, *values)
        if function is operator.pow:
            return self.real_power(*values)
        by_zero = builder.fcmp_ordered("==", values[1], values[1].type(0))
        if function is not operator.truediv:
            result = self.numbas(function, self.dtype, *values)
            self.unusual += [by_zero, self.beyond(result)]
            return result
        if is_python(*self.kinds):
            self.unusual.append(by_zero)
            if not any(map(is_real, self.kinds)):  # Python divides integers before it rounds them
                self.unusual.append(builder.or_(*[self.beyond(value, 2.0**53) for value in values]))
        return builder.fdiv(*values)

    def real_power(self, base: Any, exponent: Any) -> Any:
        """NumPy's scalars use C's pow when one of them has the result's dtype, and otherwise the loop for arrays."""

        def uses_c(classes: tuple[type, ...]) -> bool:
            numpys = [cls for cls in classes if issubclass(cls, np.generic)]
            return not numpys or (self.dtype.type in numpys and classes[0] is not np.bool_)

        ways = set(map(uses_c, itertools.product(*self.kinds)))
        if len(ways) > 1:
            raise errors.TypingError("This power depends on whose number an item of a list is. Put float() around it.")
        if not ways.pop():
            return on_numbers(self.code, np.power, self.dtype, base, exponent)
        result = self.from_c("pow", base, exponent)
        if is_python(*self.kinds):
            self.unusual.append(self.beyond(result))
        return result

    def whole_operator(self) -> Any:
        code, builder, function = self.code, self.builder, self.function
        natives = self.operands(self.dtype)
        wides = [code.wide(scalar) for scalar in self.scalars]
        if function in INSTRUCTIONS:
            return code.narrow(getattr(builder, INSTRUCTIONS[function])(*wides), self.dtype)
        if function is operator.invert:
            return builder.not_(*natives)
        if len(wides) == 1:
            negate = builder.icmp_signed("<", wides[0], WIDE(0)) if function is operator.abs else None
            if function is operator.pos:
                return natives[0]
            return code.narrow(builder.select(negate or cgutils.true_bit, builder.neg(*wides), *wides), self.dtype)
        if function is operator.pow:
            negative = builder.icmp_signed("<", wides[1], WIDE(0))
            code.fail(ValueError, "NumPy's integers have no negative powers. Write the exponent as a float.", negative)
            return self.repeated_squaring()
        if function in (operator.lshift, operator.rshift):
            too_far = builder.icmp_unsigned(">=", wides[1], WIDE(8 * self.dtype.itemsize))
            self.unusual.append(too_far)
            count = builder.select(too_far, WIDE(0), wides[1])
            return code.narrow(
                (builder.shl if function is operator.lshift else builder.ashr)(wides[0], count), self.dtype
            )
        # A divisor of -1 can overflow, which stops the process.
        risky = builder.icmp_unsigned("<=", builder.add(wides[1], WIDE(1)), WIDE(1))
        self.unusual.append(risky)
        word = np.uint64 if self.dtype.kind == "u" else np.int64
        result = self.numbas(function, word, self.scalars[0].bits, builder.select(risky, WORD(1), self.scalars[1].bits))
        return builder.trunc(result, natives[0].type)

    def repeated_squaring(self) -> Any:
        """An integer to a power that is not negative. No square overflows unless the result does."""
        code, builder = self.code, self.builder
        base, exponent, product = (
            cgutils.alloca_once_value(builder, value) for value in (self.scalars[0].bits, self.scalars[1].bits, WORD(1))
        )

        def multiply(slot: Any) -> None:
            wides = [code.wide(Scalar(self.result, builder.load(each))) for each in (slot, base)]
            builder.store(code.scalar(self.result, code.narrow(builder.mul(*wides), self.dtype)).bits, slot)

        with cgutils.for_range(builder, WORD(64)) as loop:
            with builder.if_then(builder.trunc(builder.load(exponent), cgutils.bool_t)):
                multiply(product)
            builder.store(builder.lshr(builder.load(exponent), WORD(1)), exponent)
            with builder.if_then(cgutils.is_null(builder, builder.load(exponent))):
                loop.do_break()
            multiply(base)
        return code.native(Scalar(self.result, builder.load(product)), self.dtype)

    def power_of_ints(self) -> Any:
        """Python's own integers give a float for a negative exponent."""
        code, builder = self.code, self.builder
        slot = cgutils.alloca_once(builder, code.context.get_value_type(Number([INT])))
        with builder.if_else(builder.icmp_signed("<", self.scalars[1].bits, WORD(0))) as (negative, otherwise):
            with negative:
                floats = tuple(Scalar(FLOAT, value) for value in self.operands(float))
                builder.store(_Case(code, operator.pow, FLOAT, floats).write(), slot)
            with otherwise:
                builder.store(code.pack(Scalar(INT, self.repeated_squaring())), slot)
        return builder.load(slot)


def extreme(function: Callable[..., Any], *numbers: Number) -> Operation:
    """`min` or `max`: the first number that no later one beats, with its own type."""
    beats = lt if function is min else gt
    leaders = list(itertools.accumulate(numbers, lambda first, second: first.unify(None, second)))
    tests = [on_scalars(beats, rival, leader) for rival, leader in zip(numbers[1:], leaders, strict=False)]

    def write(code: Code, best: Any, *rivals: Any) -> Any:
        for test, rival in zip(tests, rivals, strict=True):
            wins = code.convert(test.result, test.write(code, rival, best), types.boolean)
            best = code.builder.select(wins, rival, best)
        return best

    return Operation(leaders[-1], numbers, write)
