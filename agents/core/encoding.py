"""Settings as JSON, and back."""

import ast
import dataclasses
from typing import Any

import numpy as np

from tdmc_agents.core.settings import one_of
from tdmc_agents.exploration import UCB, EpsilonGreedy, Exploration, Softmax
from tdmc_agents.schedules import Exponential, Linear, Sampled, VisitCount

KINDS: dict[str, Any] = {
    cls.__name__: cls for cls in (Linear, Exponential, VisitCount, Sampled, EpsilonGreedy, Softmax, UCB)
}
"""The only classes that data can ask for."""


def encode(value: Any) -> Any:
    if isinstance(value, Exploration):
        return {"kind": type(value).__name__, "schedule": encode(value.rate.schedule)}
    if type(value) in KINDS.values():
        return {"kind": type(value).__name__, **encode(dataclasses.asdict(value))}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [encode(item) for item in value] if isinstance(value, list | tuple) else value


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    fields = {key: decode(item) for key, item in value.items()}
    if fields.get("kind") not in KINDS:
        return fields
    kind = KINDS[fields.pop("kind")]
    return kind(fields["schedule"]) if issubclass(kind, Exploration) else kind(**fields)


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
