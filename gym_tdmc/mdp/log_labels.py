"""How the cells of a log become the numbers of states and actions whose space is known."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp.csv_labels import whole_number
from gym_tdmc.mdp.sheet import FLAGS, Cells, Sheet
from gym_tdmc.spaces import Indexer
from gym_tdmc.text import from_csv_text

_NUMPY = re.compile(r"np\.\w+|array|,\s*dtype=\w+")
"""What NumPy prints around its numbers."""


class Numbering(NamedTuple):
    """The space of a task's states or of its actions, and their names. With no space, a log's own labels count."""

    indexer: Indexer | None = None
    names: tuple[str, ...] | None = None
    by_name: bool | None = None
    """Whether a number in a log is a name or an element of the space, where it could be either."""
    is_given: bool = True

    @classmethod
    def counted(cls, size: int, names: tuple[str, ...] | None) -> Numbering:
        return cls(Indexer(gym.spaces.Discrete(size)), names, is_given=False)

    @classmethod
    def of(cls, kind: str, space: Any, env: Any, by_name: bool | None) -> Numbering:
        """For the kind "state" or "action": that of `space`, or else of an environment or a model."""
        if space is not None or env is None:
            return cls(None if space is None else Indexer(space))
        if hasattr(env, f"{kind}_indexer"):
            return cls(getattr(env, f"{kind}_indexer"), getattr(env, f"{kind}_names"), by_name)
        attribute = "observation_space" if kind == "state" else "action_space"
        indexer = Indexer(getattr(env, f"single_{attribute}", None) or getattr(env, attribute))
        mdp = getattr(env.unwrapped, "mdp", None)
        is_same = getattr(mdp, f"{kind}_indexer", None) == indexer
        return cls(indexer, getattr(mdp, f"{kind}_names") if is_same else None, by_name)

    @property
    def size(self) -> int:
        return 0 if self.indexer is None else self.indexer.size

    @property
    def space(self) -> gym.Space[Any] | None:
        return self.indexer.space if self.indexer is not None and self.is_given else None


def _digits(text: str) -> list[int | None]:
    """The whole numbers in an element as Python, NumPy or `Indexer.label` prints it. None stands for anything else."""
    words = re.findall(r"[^\s,()\[\]]+", re.sub(r"\w+=", "", _NUMPY.sub("", text)))
    return [FLAGS[word.lower()] if word.istitle() and word.lower() in FLAGS else _whole(word) for word in words]


def _whole(word: str) -> int | None:
    return whole_number(word.removesuffix("."))


def _element_number(indexer: Indexer, text: str) -> int:
    """The number of the element that a cell shows, or -1."""
    try:
        if (number := whole_number(text)) is not None and len(indexer.shape) == 1:
            return number - indexer.lows[0] if 0 <= number - indexer.lows[0] < indexer.size else -1
        if "{" in text:
            return indexer.index(ast.literal_eval(_NUMPY.sub("", text).strip()))
        digits = [digit - low for digit, low in zip(_digits(text), indexer.lows, strict=True)]  # type: ignore[operator]
        number = int(np.ravel_multi_index(digits, indexer.shape))
    except (ValueError, TypeError, SyntaxError):
        return -1
    has_keys = "=" in _NUMPY.sub("", text)
    return -1 if has_keys and indexer.label(number).replace(" ", "") != text.replace(" ", "") else number


def _name_number(names: tuple[str, ...]) -> Callable[[str], int]:
    numbers = {name: number for number, name in enumerate(names)}
    return lambda text: numbers.get(from_csv_text(text), numbers.get(str(whole_number(text)), -1))


def numbered(sheet: Sheet, numbering: Numbering, columns: Mapping[str, Cells]) -> list[NDArray[np.int64]]:
    """Each row's number in these columns, or -1 where it is empty. All are names, or all are elements of the space."""
    indexer, names, by_name, _ = numbering
    assert indexer is not None
    readers: list[Callable[[str], int]] = [lambda text: _element_number(indexer, text)]
    if names is not None and by_name is not False:
        readers = [_name_number(names)] if by_name else [_name_number(names), *readers]
    readings = [np.array([c.spread([*map(read, c.texts)], -1) for c in columns.values()]) for read in readers]
    filled = np.array([cells.codes >= 0 for cells in columns.values()])
    faults = [filled & (reading < 0) for reading in readings]
    best = int(np.argmin([fault.sum() for fault in faults]))

    for (column, cells), bad in zip(columns.items(), faults[best], strict=True):
        if bad.any():
            row, listed = int(bad.argmax()), "" if names is None else f", nor a name such as {names[0]!r}"
            text = cells.text(row)
            hint = " Log what the Discretize wrapper gives, and not what it is given." * bool(re.search(r"\.\d", text))
            raise ValueError(f"{sheet.place(row)}: the {column} {text!r} is not in {indexer.space}{listed}.{hint}")
    if len(readings) == 2 and not np.any(faults) and not np.array_equal(readings[0], readings[1]):
        raise ValueError(
            f"the numbers under {next(iter(columns))} could be the model's names or the environment's own values, "
            "which differ. Say which, with by_name=True or by_name=False."
        )
    return list(readings[best])


def read_masks(sheet: Sheet, column: str, n_actions: int) -> NDArray[np.bool_]:
    """A flag for each row and action. An empty cell offers nothing, and so says nothing."""
    (cells,) = sheet.cells(column)
    masks = [_digits(text) for text in cells.texts]
    sheet.refuse(
        cells.spread([len(mask) != n_actions or not set(mask) <= {0, 1} for mask in masks], False),
        lambda row: f"the {column} is {cells.text(row)!r}. Give a 0 or a 1 for each of the {n_actions} actions.",
    )
    return cells.spread(masks, [0] * n_actions).astype(np.bool_)
