"""Checking what users give: a number, a choice among names, and a size against the limit on memory."""

import difflib
import math
import numbers
import os
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

N = TypeVar("N", bool, int, float)
DEFAULT_MAX_GIB = 4.0


def max_bytes() -> float:
    return float(os.environ.get("TDMC_MAX_GIB", DEFAULT_MAX_GIB)) * 2**30


def check_size(n_bytes: float, what: str, advice: str = "Use fewer states or actions") -> None:
    """Refuse `what` before it is allocated, if it is over the limit that `TDMC_MAX_GIB` sets."""
    if n_bytes > max_bytes():
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and the limit is {max_bytes() / 2**30:g} GiB. {advice} or, "
            "if this machine has the memory, raise the limit with the environment variable TDMC_MAX_GIB."
        )


def checked_number(name: str, value: Any, kind: type[N], low: float = -math.inf, high: float = math.inf) -> N:
    """`value` as a `kind`, or an error that says what `name` must be."""
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return kind(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number: Any = value
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {value!r}")
    if kind is int and (number != int(number) or abs(number) > 2**62):
        raise ValueError(f"{name} must be a whole number below 2**62, not {value!r}")
    if not low <= number <= high:
        span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {span}, not {value!r}")
    return kind(number)


def suggestion(word: str, known: Collection[str]) -> str:
    """The nearest known word as a question, or else the list of them."""
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} cannot be {value!r}. {suggestion(str(value), choices)}")
    return value
