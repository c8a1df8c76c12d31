"""Teaches numba the fields and methods of structs.

A kernel copies a struct and its parts to the stack, inlines every method, and copies the numbers back at the end.
LLVM can then keep the fields in registers, as it would the local variables of one hand-written loop.
"""

import dis
import functools
import inspect
import random
import types as python
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, errors, types
from numba.core.compiler import Compiler
from numba.core.datamodel import models
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import intrinsic, register_model

from gym_tdmc.compiler import hints, stream
from gym_tdmc.compiler.fields import Part, Size, Table, Variable
from gym_tdmc.compiler.identity import OUR_PACKAGES, is_ours, names_in
from gym_tdmc.compiler.layout import Layout
from gym_tdmc.compiler.semantics import rewriting
from gym_tdmc.compiler.semantics.operations import WRITTEN_OUT
from gym_tdmc.compiler.semantics.scalars import WIDE, WORD
from gym_tdmc.compiler.struct import StructClass

SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
OPTIONS = {
    "nopython": True,
    "forceinline": True,
    "boundscheck": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class StaleKernelError(RuntimeError):
    """A struct changed its parts or constants after its kernel was chosen. Nothing has run."""


class StructType(types.Type):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        super().__init__(f"{layout.cls.__name__}_{layout.key}")


register_model(StructType)(models.OpaqueModel)


def _slot(builder: Any, base: Any, word: int, kind: Any = WORD) -> Any:
    words = builder.bitcast(base, WORD.as_pointer())
    return builder.bitcast(builder.gep(words, [WORD(word)], inbounds=True), kind.as_pointer())


def _stored_as(field: Any) -> Any:
    if isinstance(field, Variable):
        return ir.DoubleType() if field.kind is float else WORD
    return cgutils.voidptr_t


def _walk(builder: Any, layout: Layout, home: Any, offset: int = 0) -> Iterator[tuple[Layout, Any, int]]:
    """Each struct in the tree, with its address and its place on the stack. Parents come first."""
    yield layout, home, offset
    for name, part in layout.parts.items():
        address = builder.load(_slot(builder, home, layout.cls._fields[name].word, cgutils.voidptr_t))
        yield from _walk(builder, part, address, offset + layout.offsets[name])


def _fetch(context: Any, builder: Any, root: Layout, address: Any) -> Any:
    stack = cgutils.alloca_once(builder, ir.ArrayType(WORD, root.n_words))
    for layout, home, offset in _walk(builder, root, address):
        expected = {layout.cls._fields[name].word: value for name, value in layout.constants.items()}
        for word, value in {0: layout.cls._blank[0], **expected}.items():
            differs = builder.icmp_signed("!=", builder.load(_slot(builder, home, word)), WORD(value))
            with cgutils.if_unlikely(builder, differs):
                context.call_conv.return_user_exc(builder, StaleKernelError, ())
        for field in layout.cls._fields.values():
            kind = _stored_as(field)
            value = builder.load(_slot(builder, home, field.word, kind))
            builder.store(value, _slot(builder, stack, offset + field.word, kind))
    return builder.bitcast(stack, cgutils.voidptr_t)


def _commit(builder: Any, root: Layout, address: Any, stack: Any) -> None:
    for layout, home, offset in _walk(builder, root, address):
        for field in layout.cls._fields.values():
            if isinstance(field, Variable) and not _is_fixed(field):
                kind = _stored_as(field)
                value = builder.load(_slot(builder, stack, offset + field.word, kind))
                builder.store(value, _slot(builder, home, field.word, kind))


def caller(root: Layout, name: str, failures: list[Exception]) -> Any:
    """A compiled function that calls a method of the struct at an address. Why it does not compile goes in `failures`.

    The numbers are copied back even if the method raises, since its tables have changed in place.
    """

    def typed(typing_context: Any, address: Any, args: Any) -> Any:
        try:
            dispatcher = _inlined(Variant(getattr(root.cls, name), root.users_code))
            arguments = (StructType(root), *args)
            dispatcher.compile(arguments)
        except Exception as error:
            failures.append(error)
            raise
        method = dispatcher.overloads[arguments]

        def generate(context: Any, builder: Any, sig: Any, values: Any) -> Any:
            home = builder.inttoptr(values[0], cgutils.voidptr_t)
            stack = _fetch(context, builder, root, home)
            context.add_linking_libs([method.library])
            given = [stack, *cgutils.unpack_tuple(builder, values[1])]
            status, result = context.call_internal_no_propagate(builder, method.fndesc, method.signature, given)
            _commit(builder, root, home, stack)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return context.cast(builder, result, method.signature.return_type, types.int64)

        return types.int64(types.int64, args), generate

    return intrinsic(typed)


def _is_fixed(field: Variable[Any]) -> bool:
    return field.specialize or isinstance(field, Size)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        member = getattr(owner.layout.cls, name, None)
        if isinstance(member, Variable):
            return SCALARS[member.kind]
        if isinstance(member, Table):
            return types.Array(numba.from_dtype(member.dtype), len(member.shape), "C")
        if isinstance(member, Part):
            return StructType(owner.layout.parts[name])
        if isinstance(inspect.getattr_static(owner.layout.cls, name, None), python.FunctionType):
            return _method(owner, name)
        raise errors.TypingError(
            f"Compiled code cannot use {owner.layout.cls.__name__}'s {name!r}. It can use plain methods, and "
            "attributes that the class declares: a setting (`rate: float = 0.1`), a Variable or a Table."
        )


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, owner: StructType, base: Any, name: str) -> Any:
    layout = owner.layout
    field = layout.cls._fields[name]
    if isinstance(field, Part):
        return builder.bitcast(_slot(builder, base, layout.offsets[name]), cgutils.voidptr_t)
    constant = layout.constants.get(name)
    value = builder.load(_slot(builder, base, field.word, _stored_as(field))) if constant is None else WORD(constant)
    if isinstance(field, Size):  # knowing that it is not negative, LLVM makes one comparison of a bounds check's two
        return builder.and_(value, WORD(2**47 - 1))
    if isinstance(field, Variable):
        return builder.icmp_signed("!=", value, WORD(0)) if field.kind is bool else value
    assert isinstance(field, Table)
    shape = [_get(context, builder, owner, base, size) if isinstance(size, str) else WORD(size) for size in field.shape]
    strides = [WORD(field.dtype.itemsize)]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    array = context.make_array(types.Array(numba.from_dtype(field.dtype), len(shape), "C"))(context, builder)
    data = builder.bitcast(value, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=field.dtype.itemsize, meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    owner, given = sig.args
    field = owner.layout.cls._fields.get(name)
    if not isinstance(field, Variable) or _is_fixed(field):
        raise errors.TypingError(f"Compiled code cannot assign to {name!r}. To fill a table, write `table[:] = ...`.")
    if field.kind is not float and isinstance(given, types.Float):
        raise errors.TypingError(f"{name!r} cannot hold a float. Give it a float default, such as 0.0.")
    value = context.cast(builder, args[1], given, SCALARS[field.kind])
    value = builder.zext(value, WORD) if field.kind is bool else value
    builder.store(value, _slot(builder, args[0], field.word, _stored_as(field)))


def _has_narrow_table(cls: Any) -> bool:
    """Whether it is a user's class, with a table whose entries our methods were not written for."""
    dtypes = {field.dtype.name for field in cls._fields.values() if isinstance(field, Table)}
    return cls.__module__.partition(".")[0] not in OUR_PACKAGES and not dtypes <= {"float64", "int64", "bool"}


@functools.cache
def _method(owner: StructType, name: str) -> Any:
    cls = owner.layout.cls
    function = getattr(cls, name)
    declared = [vars(base)[name] for base in cls.__mro__ if name in vars(base)][-1]
    promise = getattr(declared, "__annotations__", {}).get("return")
    returns_real = {"float": True, "int": False}.get(getattr(promise, "__name__", str(promise)))
    variant = Variant(function, owner.layout.users_code, returns_real=returns_real, narrow=_has_narrow_table(cls))
    callee = types.Dispatcher(_inlined(variant))

    class Method(AbstractTemplate):
        key = (owner.name, name)

        def generic(self, args: Any, kws: Any) -> Any:
            plain = [types.unliteral(arg) for arg in args]
            if is_ours(function):  # one compilation serves every kind of integer
                plain = [types.int64 if isinstance(arg, types.Integer) else arg for arg in plain]
            found = callee.get_call_type(self.context, (owner, *plain), kws)
            if returns_real and not isinstance(found.return_type, types.Number):  # numba would report it far away
                parameters = ", ".join(inspect.signature(declared).parameters)
                raise errors.TypingError(
                    f"{cls.__name__} must define {name}({parameters}), which must return a number."
                )
            return found.as_method()

    @lower_builtin(Method.key, StructType, types.VarArg(types.Any))
    def call(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return context.get_function(callee, sig)(builder, args)

    return types.BoundFunction(Method, owner)


def _uses_global_random(function: python.FunctionType) -> bool:
    """Whether it names Python's or NumPy's global random stream, under any name."""
    streams = [random, random.random.__self__, np.random, np.random.random.__self__]  # type: ignore[attr-defined]
    value = None
    for step in dis.get_instructions(function):
        scope = function.__globals__ if step.opname == "LOAD_GLOBAL" else vars(value) if inspect.ismodule(value) else {}
        value = scope.get(step.argval) if isinstance(step.argval, str) else None
        if any(each is value or each is getattr(value, "__self__", None) for each in streams):
            return True
    return False


@dataclass(frozen=True)
class Variant:
    """One way to compile a function.

    A user's function is rewritten to compute as Python does, and so is all that it calls, ours too. They hand each
    other `tagged` numbers. Our own loops are compiled as they stand, and give and get plain ones.
    """

    function: python.FunctionType
    users_code: str
    tagged: bool = False
    returns_real: bool | None = None
    """Whether the caller expects a float or an integer, if it says."""
    narrow: bool = False
    """Whether it may meet a user's float32 or the like, and so must be rewritten even if it is ours."""

    def method(self, owner: Layout, name: str) -> Any:
        """The compiled method of a struct, or None if it has no such method."""
        function = inspect.getattr_static(owner.cls, name, None)
        return _inlined(Variant(function, owner.users_code)) if isinstance(function, python.FunctionType) else None

    def callee(self, function: Any, n_arguments: int) -> Any:
        """What a call of `function` becomes, or None if it is not written in Python."""
        if written_out := WRITTEN_OUT.get((id(function), n_arguments)):
            return _inlined(Variant(written_out, "", tagged=True))
        variant = getattr(getattr(function, "py_func", None), "variant", None)
        if variant is None or variant.function is self.function:  # numba needs a recursion's types to stay the same
            return None
        return _inlined(Variant(variant.function, variant.users_code, tagged=True))

    def passed(self, function: Any) -> Any:
        """A lambda or a function of `math`, compiled to be an argument of another."""
        if not isinstance(function, python.FunctionType):
            function = python.FunctionType(_applied.__code__, {"passed": function, "__name__": "math"})
        return _inlined(Variant(function, self.users_code))


def _applied(x: float) -> float:
    """The outline of a function of `math` that is passed on. `Variant.passed` supplies `passed`."""
    return passed(x)  # type: ignore[name-defined]  # noqa: F821


@functools.cache
def _inlined(variant: Variant) -> Any:
    """A compiled twin of a function, in which the plain functions that it names are compiled too."""
    function, users_code = variant.function, variant.users_code
    names = tuple(names_in(function.__code__))
    if "super" in names:
        raise errors.TypingError(f"Compiled code cannot call super(). Write `Parent.{function.__name__}(self, ...)`.")
    if not is_ours(function) and _uses_global_random(function):
        raise errors.TypingError(
            "The seed does not fix `random` or `np.random`. Use self.rng.random() or self.rng.pick(n)."
        )
    scope = dict(function.__globals__)
    cells = tuple(python.CellType() for _ in function.__closure__ or ())
    twin = python.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    twin.__qualname__ = function.__qualname__
    vars(twin)["variant"] = variant
    pipeline = rewriting.Pipeline if variant.tagged or variant.narrow or not is_ours(function) else Compiler
    dispatcher = CPUDispatcher(twin, targetoptions=dict(OPTIONS), pipeline_class=pipeline)

    def translate(value: Any) -> Any:
        if value is function:
            return _inlined(Variant(function, users_code)) if variant != Variant(function, users_code) else dispatcher
        if value is stream.advance or value is hints.rarely:
            return _advance if value is stream.advance else _rarely
        if isinstance(value, python.FunctionType) and not value.__module__.startswith(("numpy", "numba", "random")):
            return _inlined(Variant(value, "" if is_ours(value) else users_code))
        if isinstance(value, StructClass):  # for calls of the form Parent.method(self, ...)
            return _Parent(value, translate)
        return value

    scope.update({name: translate(scope[name]) for name in names if name in scope})
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = translate(original.cell_contents)
    return dispatcher


class _Parent(python.ModuleType):
    """A class's methods, in the one kind of namespace that numba can look names up in."""

    def __init__(self, cls: type, translate: Any) -> None:
        super().__init__(cls.__name__)
        vars(self)["__getattr__"] = lambda name: translate(getattr(cls, name))


@intrinsic
def _advance(typing_context: Any, high: Any, low: Any, step_high: Any, step_low: Any) -> Any:
    """`stream.advance` with the processor's 128-bit arithmetic, which numba's own types lack."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def join(high: Any, low: Any) -> Any:
            return builder.or_(builder.shl(builder.zext(high, WIDE), WIDE(64)), builder.zext(low, WIDE))

        state = builder.add(builder.mul(join(*args[:2]), WIDE(stream.MULTIPLIER)), join(*args[2:]))
        high, low = builder.trunc(builder.lshr(state, WIDE(64)), WORD), builder.trunc(state, WORD)
        folded = builder.xor(high, low)
        rotate = builder.module.declare_intrinsic("llvm.fshr", [WORD], ir.FunctionType(WORD, [WORD] * 3))
        output = builder.call(rotate, [folded, folded, builder.lshr(high, WORD(58))])
        return context.make_tuple(builder, sig.return_type, [high, low, output])

    return signature(types.UniTuple(types.int64, 3), *[types.int64] * 4), generate


@intrinsic
def _rarely(typing_context: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        bit = cgutils.bool_t
        expect = builder.module.declare_intrinsic("llvm.expect", [bit], ir.FunctionType(bit, [bit, bit]))
        return builder.call(expect, [args[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate
