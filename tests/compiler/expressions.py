"""Generated expressions, and a way to run any expression both compiled and as Python."""

import ast
import functools
import linecache
import math
import operator
import random
import re
import warnings

import numpy as np

from gym_tdmc.compiler.fields import Table, Variable
from gym_tdmc.compiler.native import Native
from gym_tdmc.compiler.struct import Struct

INTS = [0, 0, 1, -1, 2, 3, -3, 7, 10, 63, 64, 200, -1000, 2**31, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -8.0, 0.35, 2.675, 1e4, 1e30, 1e-320, 1e308, 2.0**53, 2.0**63]
FLOATS += [math.inf, -math.inf, math.nan]
DTYPES = {"b1": bool, "u1": np.uint8, "i4": np.int32, "i8": np.int64, "u8": np.uint64, "f4": np.float32, "f8": float}


class Numbers(Struct):
    """One number of every type, and a few arrays, for expressions to read."""

    i = j = Variable(0)
    x = y = Variable(0.0)
    flag = Variable(False)
    b1, u1, i4, i8, u8, f4, f8 = (Table(5, dtype=dtype) for dtype in DTYPES.values())
    row = other = Table(150)
    grid = Table(4, 9)
    real = Table(150)
    whole = Table(1, dtype=np.int64)

    def shuffle(self, rng):
        """New values: as often ordinary as at the edges of what the types hold."""
        edgy = rng.choice([0, 0.3, 0.8])

        def whole():
            return rng.choice(INTS) if rng.random() < edgy else rng.randint(-3, 12)

        def real():
            return rng.choice(FLOATS) if rng.random() < edgy else rng.uniform(-2, 9)

        self.i, self.j, self.x, self.y, self.flag = whole(), whole(), real(), real(), rng.random() < 0.5
        for name, dtype in DTYPES.items():
            draw = real if name[0] == "f" else whole if name[0] != "b" else lambda: rng.random() < 0.5
            getattr(self, name)[:] = np.array([draw() for _ in range(5)]).astype(dtype)
        for table in (self.row, self.other, self.grid):
            table.flat = [rng.uniform(-3, 5) for _ in range(table.size)]


LEAVES = ["self.i", "self.j", "self.x", "self.y", "self.flag", "2", "-1", "3", "0.5", "0.1", "True"]
LEAVES += ["self.i", "self.x", "self.i8[1]", "self.f8[1]", *[f"self.{name}[0]" for name in DTYPES]]
SIGNS = "+ - * / // % ** ** << >> & | ^ < <= == != > and or"
UNARY = """- + ~ not abs int float bool round np.float32 np.int64 np.exp np.log np.sqrt np.tanh np.abs np.sign np.floor
np.isnan math.exp math.log math.log1p math.sqrt math.tanh math.cos math.floor math.ceil math.trunc math.isnan math.fabs
math.gamma"""
BINARY = "min max math.pow math.log math.hypot math.copysign np.maximum np.power"
FORMS = [f"({{}} {sign} {{}})" for sign in SIGNS.split()]
FORMS += [f"({name}({{}}))" for name in UNARY.split()] + [f"{name}({{}}, {{}})" for name in BINARY.split()]
FORMS += ["({} if {} else {})", "max({}, {}, {})", "np.uint8(int({}))", "round({}, 2)", "divmod({}, {})[1]"]


def generated(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    form = rng.choice(FORMS)
    return form.format(*[generated(rng, rng.randrange(depth)) for _ in range(form.count("{}"))])


SCOPE = {"math": math, "np": np, "Numbers": Numbers, "__name__": "script"}


GROWING = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Pow: "pow", ast.LShift: "lshift"}


class _Watched(ast.NodeTransformer):
    """Sends each result through `_watch`, and each operator that can overflow through `_growing`."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if name := GROWING.get(type(node.op)):
            node = ast.Call(ast.Name("growing", ast.Load()), [ast.Constant(name), node.left, node.right], [])
        return ast.Call(ast.Name("watch", ast.Load()), [node], [])

    def visit_Call(self, node):
        return ast.Call(ast.Name("watch", ast.Load()), [self.generic_visit(node)], [])

    visit_UnaryOp = visit_Call


def _watch(value):
    if isinstance(value, np.float16):
        raise TypeError("Compiled code has no such number")
    if isinstance(value, complex):
        raise ValueError("Compiled code has no such number")
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise OverflowError
    return value


def _growing(name, left, right):
    function = getattr(operator, name)
    whole = isinstance(left, int | np.integer | np.bool_) and isinstance(right, int | np.integer | np.bool_)
    endless = whole and name in ("pow", "lshift") and right > 1000 and abs(int(left)) > (name == "pow")
    if endless and isinstance(left, int) and isinstance(right, int):
        raise OverflowError
    result = function(left, right)
    judged = isinstance(result, np.integer) and (name != "lshift" or right >= 0)
    if judged and (endless or int(result) != function(int(left), int(right))):
        warnings.warn("overflow, of which NumPy does not always warn", stacklevel=1)
    return result


@functools.cache
def _watched(expression):
    return compile(ast.unparse(_Watched().visit(ast.parse(expression))), "expression", "eval")


def in_python(expression, numbers, scope=SCOPE):
    """Python's value, or the error that compiled code owes: Python's own, or one for an integer beyond 64 bits.

    Also whether an integer of NumPy's wrapped around or came from NaN, in which case an error is right too.
    """
    helpers = {"self": numbers, "watch": _watch, "growing": _growing}
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            value = eval(_watched(expression), {**scope, **helpers})
        except (ArithmeticError, IndexError, UnboundLocalError, ValueError, TypeError) as error:
            value = error
    return value, any(re.search("overflow|in cast", str(each.message)) for each in caught)


def holder(expressions, scope=SCOPE):
    """A struct whose `run(which, exact)` stores an expression's value: in `real`, or if `exact` in `whole`."""
    lines = ["class Holder(Numbers):"]
    for start in range(0, len(expressions), 8):
        lines += [f"    def group{start}(self, which, exact):"]
        for which, expression in enumerate(expressions[start : start + 8], start):
            store = expression.startswith("ARRAY ")
            lines += [f"        if which == {which}:", f"            v{which} = {expression.removeprefix('ARRAY ')}"]
            if store:
                lines += [f"            self.real[: v{which}.size] = v{which}.ravel()"]
            else:
                lines += [f"            if exact: self.whole[0] = v{which}", f"            self.real[0] = v{which}"]
    lines += ["    def run(self, which: int, exact: bool):"]
    lines += [f"        self.group{start}(which, exact)" for start in range(0, len(expressions), 8)]
    scope = dict(scope)
    lines = [line + "\n" for line in [*lines, "        return 0"]]
    linecache.cache["holder.py"] = (0, None, lines, "holder.py")  # as a notebook keeps its cells
    exec(compile("".join(lines), "holder.py", "exec"), scope)
    struct = scope["Holder"]()
    struct.allocate()
    return struct


def differences(expressions, rounds, seed=0, scope=SCOPE):
    """Where compiled code and Python disagree, and how many values were compared. "ARRAY " marks an array."""
    struct, rng = holder(expressions, scope), random.Random(seed)
    native, found, compared = Native(struct, "run"), {}, 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            struct.shuffle(rng)
            for which, expression in enumerate(expressions):
                expected, overflowed = in_python(expression.removeprefix("ARRAY "), struct, scope)
                exact = isinstance(expected, int | np.integer) and int(expected) < 2**63
                try:
                    native(which, exact)
                    got = struct.whole[:1] if exact else struct.real[: np.size(expected)]
                except (ArithmeticError, IndexError, UnboundLocalError, ValueError, TypeError) as error:
                    got = error
                if isinstance(got, Exception):
                    agree = isinstance(expected, Exception) or (overflowed and "integer" in str(got))
                else:
                    compared += 1
                    agree = not isinstance(expected, Exception)
                    agree = agree and repr(got.tolist()) == repr(np.ravel(expected).astype(got.dtype).tolist())
                if not agree:
                    inputs = {name: eval(name, {"self": struct}) for name in LEAVES if name in expression}
                    found.setdefault(expression, f"Python: {expected!r}, compiled: {got!r}, for {inputs}")
    return found, compared


def valid(n, seed, depth=3):
    """So many generated expressions that Python can work out for at least some numbers."""
    rng, numbers, found = random.Random(seed), Numbers(), []
    numbers.allocate()
    while len(found) < n:
        expression, values = generated(rng, rng.randint(1, depth)), []
        for _ in range(12):
            with warnings.catch_warnings(action="ignore"):
                numbers.shuffle(rng)
            values.append(in_python(expression, numbers)[0])
        refused = any(isinstance(value, TypeError) for value in values)
        if "self" in expression and not refused and not all(isinstance(value, Exception) for value in values):
            found.append(expression)
    return found
