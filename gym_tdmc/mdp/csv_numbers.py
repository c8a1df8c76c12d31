"""Numbers as spreadsheets save them: decimal points or commas, digit groups, percentages and fractions."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# The patterns describe one convention each, keyed by its decimal mark.
_SPELLINGS = {
    decimal: re.compile(
        rf"[-+]?(?=[{decimal}]?\d)([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d{{1,3}})?"
    )
    for decimal, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?\d{1,99}(?:([.,])(?:\d{4,}|\d\d?))?")
_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)


class UnclearNumberError(ValueError):
    """A cell that is no finite number or, if there is a `problem`, that could be either of two."""

    def __init__(self, cell: str, problem: str = "") -> None:
        self.cell, self.problem = cell, problem


def shows_decimal_point(cell: str) -> bool:
    return list(_readings(cell)) == ["."]


def read_numbers(cells: Sequence[str], between_commas: bool) -> NDArray[np.float64]:
    """The numbers of one file. `1,234` can be read two ways, so the others have to settle which."""
    values, marks_seen, undecided = np.empty(len(cells)), set[str](), []
    for position, cell in enumerate(cells):
        # Most cells of a large file take this short cut, as they have one reading and tell nothing new.
        plain = _PLAIN.fullmatch(cell)
        if plain and (plain[1] is None or plain[1] in marks_seen):
            values[position] = float(cell.replace(",", "."))
            continue
        if not (readings := _readings(cell)):
            raise UnclearNumberError(cell)
        if len(readings) == 1:
            marks_seen.update(readings)
        elif readings["."] != readings[","]:
            undecided.append((position, cell, readings))
        values[position] = next(iter(readings.values()))
    for position, cell, readings in undecided:
        if len(marks_seen) != 1 and not (between_commas and "," not in marks_seen and "," not in cell):
            raise UnclearNumberError(
                cell,
                f"{cell.strip()!r} could mean {readings['.']:g} or {readings[',']:g}, and the other numbers "
                "do not settle it. Remove the thousands separator, or add a 0 after the last decimal.",
            )
        values[position] = readings[next(iter(marks_seen), ".")]
    return values


@lru_cache(maxsize=4096)
def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a finite number."""
    text = cell.translate(_TYPOGRAPHY).strip()
    if re.fullmatch(r"\d{1,15} ?/ ?[1-9]\d{0,14}", text):
        return dict.fromkeys(_SPELLINGS, float(Fraction(text.replace(" ", ""))))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"  # The accountant's minus sign.
    percent = text.endswith("%")
    text = text.removesuffix("%").rstrip()
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(text):
            plain = re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")
            if math.isfinite(value := float(plain)):
                readings[mark] = float(Fraction(plain) / 100) if percent else value
    return readings
