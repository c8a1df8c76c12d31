"""How the labels in a CSV become the numbers and names of states and actions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gym_tdmc.text import from_csv_text

# `3.0` is how pandas and formatted columns write 3. With three zeros it might be 3000, so that stays a name.
_WHOLE = re.compile(r"\s*([-+]?\d{1,18})(?:[.,]00?)?\s*")


def whole_number(cell: str) -> int | None:
    if cell.isdecimal() and len(cell) <= 18:
        return int(cell)
    match = _WHOLE.fullmatch(cell.replace("\N{MINUS SIGN}", "-"))
    return int(match[1]) if match else None


def number_labels(cells: Sequence[str]) -> tuple[list[int], tuple[str, ...] | None]:
    """The index that each cell stands for, and the name of each index.

    Whole numbers are ranked, and keep their spelling as names unless they already are 0, 1, 2, ...
    Any other labels are numbered in the order in which they come.
    """
    numbers = [number for cell in cells if (number := whole_number(cell)) is not None]
    if len(numbers) == len(cells):
        ranks = {number: rank for rank, number in enumerate(sorted(set(numbers)))}
        in_place = all(number == rank for number, rank in ranks.items())
        return [ranks[number] for number in numbers], None if in_place else tuple(map(str, ranks))
    indices: dict[str, int] = {}
    return [indices.setdefault(from_csv_text(cell), len(indices)) for cell in cells], tuple(indices)


def labelled_start(state: Any, names: tuple[str, ...] | None) -> Any:
    """In a file that numbers its states, `start=1` and `start="1"` both mean the state that the file calls 1."""
    if isinstance(state, Mapping):
        return {labelled_start(each, names): probability for each, probability in state.items()}
    if not isinstance(state, int | np.integer | str) or (number := whole_number(str(state))) is None:
        return state
    if names is None:
        return number
    return str(state) if any(whole_number(name) is not None for name in names) else state


def find_lookalikes(cells: Collection[str]) -> tuple[str, str] | None:
    """Two names that may be one, typed in two ways. A name that any cell marks with an apostrophe is meant as it is."""
    if all(whole_number(cell) is not None for cell in cells):
        return None
    exact = {from_csv_text(cell) for cell in cells if cell.lstrip().startswith("'")}
    by_form: dict[int | str, str] = {}
    for name in map(from_csv_text, cells):
        if name not in exact and (earlier := by_form.setdefault(_form(name), name)) != name:
            return earlier, name
    return None


def _form(name: str) -> int | str:
    """What is left of a name without its case, spacing, invisible characters, full stop or number format."""
    if (number := whole_number(name)) is not None:
        return number
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return (text if text.isprintable() else "".join(filter(str.isprintable, text))).removesuffix(".")
