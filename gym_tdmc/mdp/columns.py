"""The columns, names and start from which a model is made, each checked by itself."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.checks import check_size

Start: TypeAlias = int | str | Mapping[Any, float] | ArrayLike
"""A state's number or name, a mapping from those to probabilities, or a probability for every state."""


def check_model_size(n_states: int, n_actions: int, n_outcomes: int) -> None:
    """Refuse a model that is too large. Call it before allocating anything of that size."""
    what = f"A model of {n_states:,} states, {n_actions:,} actions and {n_outcomes:,} outcomes"
    check_size(8 * n_states + 8 * n_states * n_actions + 21 * n_outcomes, what)
    if n_states > np.iinfo(np.int32).max:
        raise ValueError(f"{what} cannot number its states in 32 bits. Use fewer than 2**31 states.")


def checked_names(names: Iterable[Any] | None, count: int, field: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    texts = tuple(map(str, names))
    if len(texts) != count:
        raise ValueError(f"{field} has {len(texts)} names. Give exactly {count}.")
    if len(set(texts)) != count:
        raise ValueError(f"{field} repeats {Counter(texts).most_common(1)[0][0]!r}. Make the names unique.")
    return texts


def checked_column(values: ArrayLike, name: str, length: int | None = None) -> NDArray[Any]:
    """`values` as a flat array of real numbers, in the type they came in, so that no cast hides a bad one."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype} values such as {array.ravel()[:3]}.")
    if array.ndim != 1 or length not in (None, len(array)):
        wanted = "" if length is None else f" of length {length}"
        raise ValueError(f"{name} has shape {array.shape}. Give a flat array{wanted}.")
    return array


def first_bad_index(values: NDArray[Any], limit: float) -> int | None:
    """The position of the first value that is not a whole number in [0, limit), if there is one."""
    good = (values >= 0) & (values < limit)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    return first_false(good)


def checked_indices(values: ArrayLike, name: str, limit: float, length: int | None = None) -> NDArray[np.int64]:
    array = checked_column(values, name, length)
    if (bad := first_bad_index(array, limit)) is not None:
        raise ValueError(f"{name}[{bad}] is {array[bad]}. Use whole numbers from 0 to {limit - 1}.")
    return array.astype(np.int64, copy=False)


def read_only(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """An array that nobody else can write to. Those of another model are shared rather than copied."""
    if array.dtype != dtype or array.flags.writeable or not array.flags.owndata:
        array = np.array(array, dtype=dtype)
        array.flags.writeable = False
    return array


def state_index(state: Any, n_states: int, names: Sequence[str] | None = None) -> int:
    """The number of a state that is given by its number or its name."""
    if isinstance(state, str) and names is not None and state in names:
        return names.index(state)
    if isinstance(state, int | np.integer) and 0 <= state < n_states:
        return int(state)
    or_name = "" if names is None else f", or a name such as {names[0]!r}"
    raise ValueError(f"There is no state {state!r}. Give a number from 0 to {n_states - 1}{or_name}.")


def start_distribution(start: Start, n_states: int, names: Sequence[str] | None = None) -> NDArray[np.float64]:
    """The probability of starting in each state, from any form of `Start`."""
    if not isinstance(start, Mapping) and np.ndim(start) > 0:
        return checked_column(start, "start", n_states)
    distribution = np.zeros(n_states)
    for state, probability in start.items() if isinstance(start, Mapping) else [(start, 1.0)]:
        distribution[state_index(state, n_states, names)] += probability
    return distribution


def first_false(good: NDArray[np.bool_]) -> int | None:
    return None if good.all() else int(np.argmin(good))
