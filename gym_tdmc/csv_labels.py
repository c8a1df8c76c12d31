"""How the labels in a CSV become the numbers and names of states and actions."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gym_tdmc.text import from_csv_text

# `3.0` is how pandas and formatted columns write 3. With three zeros it might be 3000, so that stays a name.
_WHOLE = re.compile(r"\s*([-+]?\d{1,18})(?:[.,]00?)?\s*")


def whole_number(cell: str) -> int | None:
    match = _WHOLE.fullmatch(cell)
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


def find_lookalike(suspects: Iterable[str], others: Iterable[str]) -> tuple[str, str] | None:
    """A suspect that differs from another name only in case, spacing or a number's format, with that name."""
    by_form = {_form(name): name for name in suspects}
    if by_form:
        for other in others:
            if (suspect := by_form.get(_form(other), other)) != other:
                return suspect, other
    return None


def _form(name: str) -> int | str:
    number = whole_number(name)
    return "".join(name.casefold().split()) if number is None else number
