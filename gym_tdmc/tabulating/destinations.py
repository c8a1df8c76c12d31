"""Where the value of an expression goes, read from the source of the code that is running.

Python insists that `len`, `int`, `float`, a loop and a format give real values, so what comes of them cannot be
followed as an `Unknown` is. Trying a few values proves nothing, since the code may test for one that was not tried.
They are only allowed where the value ends in `info` or in a record, or where two values give every answer.
"""

from __future__ import annotations

import ast
import functools
import linecache
from itertools import islice
from types import CodeType, FrameType

from gym_tdmc.tabulating.refusals import is_go_between

RECORDING = {"print", "debug", "info", "warning", "warn", "log", "record", "append", "extend", "add", "update", "write"}
BRANCHING = (ast.Compare, ast.BoolOp)
ORDERING = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
FUNCTIONS = (ast.FunctionDef, ast.Lambda)


RECORD, CALLER, THRESHOLD, ELSEWHERE = range(4)
"""Where a value can go. One that goes to several places has the highest.

At a THRESHOLD, the result of `len`, `int` or `float` is at once put in order with something, or tested for zero.
"""


@functools.lru_cache(maxsize=16)
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:
        return {}


class _Flow:
    def __init__(self, parents: dict[ast.AST, ast.AST]) -> None:
        self.parents = parents
        self.followed: set[str] = set()

    def function_of(self, node: ast.AST) -> ast.AST:
        while not isinstance(node, FUNCTIONS) and node in self.parents:
            node = self.parents[node]
        return node

    def of(self, node: ast.AST) -> int:
        parent = self.parents.get(node)
        if isinstance(parent, ast.Tuple) and isinstance(self.parents[parent], ast.Return):
            method = getattr(self.function_of(parent), "name", ""), len(parent.elts)
            if method in (("step", 5), ("reset", 2)):
                return RECORD if node is parent.elts[-1] else ELSEWHERE
        if isinstance(parent, ast.Raise) or node is getattr(parent, "msg", None):
            return RECORD
        if isinstance(parent, ast.Return | ast.Lambda):
            return CALLER
        if isinstance(parent, ast.Assign | ast.AugAssign | ast.AnnAssign):
            return max(map(self.of_target, getattr(parent, "targets", None) or [parent.target]))  # type: ignore[union-attr]
        if isinstance(parent, ast.Expr):
            called = getattr(node, "func", None)
            is_recorded = getattr(called, "attr", getattr(called, "id", "")) in RECORDING
            return self.of_target(getattr(called, "value", node)) if is_recorded else ELSEWHERE
        if isinstance(parent, ast.Subscript) and self.is_written(parent):
            return self.of_target(parent)
        decides = isinstance(parent, BRANCHING) or node in (getattr(parent, "test", 0), getattr(parent, "slice", 0))
        if decides or not isinstance(parent, ast.expr | ast.keyword | ast.comprehension):
            return ELSEWHERE
        return self.of(parent)

    def of_target(self, target: ast.AST) -> int:
        """Where the rest of the function sends a name or an attribute."""
        if isinstance(target, ast.Tuple | ast.List):
            return max(map(self.of_target, target.elts))
        while isinstance(target, ast.Subscript):
            target = target.value
        if (name := ast.unparse(target)) in self.followed:
            return RECORD
        self.followed.add(name)
        reads = (
            node
            for node in ast.walk(self.function_of(target))
            if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) == name and not self.is_written(node)
        )
        return max(map(self.of, reads), default=RECORD)

    def is_written(self, node: ast.AST) -> bool:
        while isinstance(parent := self.parents[node], ast.Subscript) and parent.value is node:
            node = parent
        return not isinstance(getattr(node, "ctx", None), ast.Load)


@functools.lru_cache(maxsize=1024)
def _at(code: CodeType, instruction: int, source: str) -> int:
    parents = _parents(source)
    first, last, left, right = next(islice(code.co_positions(), instruction // 2, None))
    ending_there = [
        node
        for node in parents
        if (getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)) == (last, right)
        and (node.lineno, node.col_offset) <= (first, left)  # type: ignore[attr-defined]
    ]
    if not ending_there or not isinstance(node := ending_there[-1], ast.expr):
        return ELSEWHERE
    parent = parents[node]
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("len", "int", "float"):
        is_ordered = isinstance(parent, ast.Compare) and len(parent.ops) == 1 and isinstance(parent.ops[0], ORDERING)
        if is_ordered or (node.func.id == "len" and node is getattr(parent, "test", None)):  # type: ignore[attr-defined]
            return THRESHOLD
    return _Flow(parents).of(node)


@functools.lru_cache(maxsize=256)
def _source(code: CodeType, file: str) -> str:
    """It is read once for each function, since code that is loaded again may have been edited."""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def destination(frame: FrameType | None) -> int:
    """That of what is being computed by the innermost frame of the environment's own code."""
    is_returned = False
    while frame is not None and frame.f_globals.get("__name__") != "gym_tdmc.tabulating.replica":
        if not is_go_between(frame):
            code = frame.f_code
            found = _at(code, frame.f_lasti, _source(code, code.co_filename))
            if found != CALLER:
                return ELSEWHERE if is_returned and found == THRESHOLD else found
            is_returned = True
        frame = frame.f_back
    return ELSEWHERE
