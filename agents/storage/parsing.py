"""Values as people type them, on a command line or in a TOML file."""

import ast
import dataclasses
import re
from typing import Any

import numpy as np

from gym_tdmc.checks import one_of
from tdmc_agents.core.exploration import Exploration
from tdmc_agents.core.schedules import Linear, VisitCount
from tdmc_agents.storage.encoding import kinds

WORDS = {"true": True, "false": False, "none": None}
NUMBER = re.compile(r"[+-]?(inf|((0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?)", re.I | re.ASCII)
"""Decimal numbers only. Python reads more as numbers, such as 0x4, 1_0, 000 and 2j, which people mean as names."""


def _word(text: str) -> Any:
    if not NUMBER.fullmatch(text):
        return WORDS.get(text.lower(), text)
    if text.lstrip("+-").replace("_", "").isdigit():
        return int(text)
    number = float(text)
    is_count = "e" in text.lower() and number.is_integer() and 1 <= abs(number) < 2**53
    return int(number) if is_count else number


def _by_name(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{name} is given more than once")
    return dict(pairs)


def _evaluated(node: ast.expr, source: str) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        kind = kinds()[one_of("A schedule or an exploration", node.func.id, kinds())]
        keywords = _by_name([(keyword.arg or "**", _evaluated(keyword.value, source)) for keyword in node.keywords])
        return kind(*(_evaluated(item, source) for item in node.args), **keywords)
    if isinstance(node, ast.List | ast.Tuple):
        return [_evaluated(item, source) for item in node.elts]
    if isinstance(node, ast.Dict) and all(node.keys):
        pairs = zip(node.keys, node.values, strict=True)
        return _by_name([(_evaluated(key, source), _evaluated(item, source)) for key, item in pairs if key])
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return _word(ast.get_source_segment(source, node) or "")


def parse(text: str) -> Any:
    """A value as people type it: 0.1, true, first, [3, 1, 9, 9] or Softmax(Linear(1, 5)). Anything else is text.

    A whole number with an exponent, such as 1e3, is an int. Whatever is in quotes is text.
    """
    source = text.strip()
    if not re.search(r"""[,(\[{'"]""", source):
        return _word(source)
    try:
        # Inside brackets, a # makes a syntax error, and so cannot hide the rest of the text as a comment.
        ast.parse(f"[{source}]", mode="eval")
        return _evaluated(ast.parse(source, mode="eval").body, source)
    except (SyntaxError, RecursionError, MemoryError):  # the last two are how Python refuses deep nesting
        return source


def label(value: Any) -> str:
    """A value as it would be typed."""
    return value if isinstance(value, str) else _typed(value)


def _typed(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_typed, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Exploration):
        others = "".join(f", {name}={number!r}" for name, number in value.numbers.items())
        return f"{type(value).__name__}({_typed(value.rate.schedule)}{others})"
    if isinstance(value, Linear | VisitCount):
        fields = list(dataclasses.fields(value))
        while fields and getattr(value, fields[-1].name) == fields[-1].default:
            fields.pop()
        numbers = (repr(getattr(value, each.name)).removesuffix(".0") for each in fields)
        return f"{type(value).__name__}({', '.join(numbers)})"
    return repr(value)
