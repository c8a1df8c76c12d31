"""Values as people type them, on a command line or in a TOML file."""

import ast
from typing import Any

from tdmc_agents.core.encoding import KINDS
from tdmc_agents.core.settings import one_of


def _evaluated(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        kind = KINDS[one_of("A schedule or an exploration", node.func.id, KINDS)]
        return kind(*map(_evaluated, node.args), **{k.arg: _evaluated(k.value) for k in node.keywords if k.arg})
    if isinstance(node, ast.List | ast.Tuple):
        return [_evaluated(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_evaluated(key): _evaluated(item) for key, item in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "none": None}.get(node.id.lower(), node.id)
    return ast.literal_eval(node)


def parse(text: str) -> Any:
    """A value as people type it: 0.1, true, first, [3, 1, 9, 9] or Softmax(Linear(1, 5)). Anything else is text."""
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        return text
    return text if isinstance(node, ast.BinOp | ast.Attribute) else _evaluated(node)
