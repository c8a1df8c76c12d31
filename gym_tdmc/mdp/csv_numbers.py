"""Numbers as spreadsheets save them: decimal points or commas, digit groups, percentages and fractions."""

from __future__ import annotations

import math
import re
from array import array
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
_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)


class NumberReader:
    """Collects the numbers of one file. `1,234` can be read two ways, so it waits for the others to settle which."""

    def __init__(self, delimiter: str) -> None:
        self._values = array("d")
        self._delimiter = delimiter
        self._marks_seen: set[str] = set()
        self._undecided: list[tuple[int, int, str, dict[str, float]]] = []

    def add(self, cell: str, line: int, column: str) -> None:
        if "_" not in cell and ("." not in cell or ("." in self._marks_seen and cell.rstrip()[-4:-3] != ".")):
            # Most cells of a large file take this short cut, as they have one reading and tell nothing new.
            try:
                value = float(cell)
            except ValueError:
                value = math.nan
            if math.isfinite(value):
                self._values.append(value)
                return
        readings = _readings(cell)
        if not readings:
            raise ValueError(f"line {line}: the {column} is {cell.strip()!r}. Write a finite number, such as 0.25.")
        if len(readings) == 1:
            self._marks_seen.update(readings)
        elif readings["."] != readings[","]:
            self._undecided.append((len(self._values), line, cell.strip(), readings))
        self._values.append(next(iter(readings.values())))

    def values(self) -> NDArray[np.float64]:
        """Every number, in the order in which it was added."""
        values = np.array(self._values)
        for position, line, cell, readings in self._undecided:
            if len(self._marks_seen) == 1:
                (mark,) = self._marks_seen
            elif self._delimiter == "," and "," not in self._marks_seen and "," not in cell:
                mark = "."
            else:
                raise ValueError(
                    f"line {line}: {cell!r} could mean {readings['.']:g} or {readings[',']:g}, and the other numbers "
                    "do not settle it. Remove the thousands separator, or add a 0 after the last decimal."
                )
            values[position] = readings[mark]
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
