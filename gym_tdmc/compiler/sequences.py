"""Functions that take a number or a sequence alike. Compiled code has their twins in `intrinsics`, chosen by type."""

import math
from typing import Any

import numpy as np


def flat(value: Any) -> Any:
    """The numbers in a number, an array, or tuples and lists of these, in order."""
    if isinstance(value, tuple | list):
        return [number for item in value for number in ((item,) if type(item) in (int, float) else flat(item))]
    return value.ravel().tolist() if isinstance(value, np.ndarray | np.generic) else [value]


def count_of(options: Any, size: None) -> int:
    """How many options there are for one draw. A whole number stands for the numbers below it."""
    if size is not None:
        raise TypeError("A stream draws one number at a time. Give the probabilities as p=..., and no size.")
    return len(options) if np.ndim(options) else options.__index__()


def option_of(options: Any, place: int) -> Any:
    return python_number(np.asarray(options)[place]) if np.ndim(options) else place


def python_number(value: Any) -> Any:
    """Python's number in place of NumPy's of the same width, as compiled code hands it on."""
    return value.item() if isinstance(value, np.int64 | np.float64 | np.bool_) else value


def tolerance_of(chances: Any) -> float:
    """How far from 1 NumPy lets the sum of these probabilities be."""
    is_real = isinstance(chances, np.ndarray) and chances.dtype.kind == "f"
    return math.sqrt(np.finfo(chances.dtype if is_real else np.float64).eps)
