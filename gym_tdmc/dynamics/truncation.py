"""Whether a user's `step` can truncate. No twin can, and random play may end every episode before it would be seen."""

import ast
import functools
import inspect
import textwrap

from gym_tdmc.any_env.registry import in_library


def _is_false(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and not node.value


def _given_values(function: ast.AST) -> dict[ast.AST, ast.AST | None]:
    """What is assigned to each target. None stands for the `truncated` of a call, which is judged where it is made."""
    given: dict[ast.AST, ast.AST | None] = {}
    for node in ast.walk(function):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            given[target] = value = node.value  # type: ignore[attr-defined]
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                given.update(zip(target.elts, value.elts, strict=False))
            elif isinstance(target, ast.Tuple) and len(target.elts) == 5:
                given[target.elts[3]] = None
    return given


def _may_truncate(step: ast.AST) -> bool:
    given = _given_values(step)
    targets = [node for node in ast.walk(step) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    changing = {name.id for name in targets if given.get(name, name) is not None and not _is_false(given.get(name))}
    for node in ast.walk(step):
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple) and len(node.value.elts) == 5:
            truncated = node.value.elts[3]
            if not (_is_false(truncated) or (isinstance(truncated, ast.Name) and truncated.id not in changing)):
                return True
    return False


@functools.lru_cache(maxsize=256)
def may_truncate(cls: type) -> bool:
    """By the text of the `step` of a class and its bases. Where there is no text, only the trial run can tell."""
    for base in cls.__mro__:
        if "step" in vars(base) and not in_library(base):
            try:
                step = ast.parse(textwrap.dedent(inspect.getsource(vars(base)["step"])))
            except (OSError, TypeError, SyntaxError):
                continue
            if _may_truncate(step):
                return True
    return False
