"""Users' names as plain text in spreadsheets, plots and TensorBoard, and numbers without their unknown digits."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal


def csv_text(name: str) -> str:
    """A CSV cell that a spreadsheet will not run as a formula, and that `from_csv_text` turns back into `name`.

    A leading apostrophe is the spreadsheets' own mark for text. It also protects spaces at either end.
    """
    return f"'{name}" if not name or name[0] in "=+-@'" or name != from_csv_text(name) else name


def from_csv_text(cell: str) -> str:
    """The name in a CSV cell: all that follows a leading apostrophe, or else the cell without its padding.

    Systems differ in how they store an accented letter, so an unmarked name is brought to Unicode's usual form.
    """
    cell = cell.lstrip()
    return cell[1:] if cell.startswith("'") else unicodedata.normalize("NFC", cell.rstrip())


def plot_text(name: str) -> str:
    """A label that matplotlib draws as it is, and never as mathematics."""
    return name.replace("$", r"\$")


def markdown_text(name: str) -> str:
    """Text that TensorBoard's Markdown shows as it is, inside a table cell too."""
    # Character references work for every symbol, while backslash escapes cover only some.
    return re.sub(r"[^\w ]|_|^ ", lambda match: f"&#{ord(match[0])};", name)


def known_decimals(error: float) -> int:
    """The decimal places that a finite error leaves: it is at most half a unit of the last. Tens are place -1."""
    return math.floor(-math.log10(2 * max(error, 1e-300)))


def number_text(value: float, error: float, digits: int) -> str:
    """A number to at most `digits` digits, less those that `error` leaves in doubt. It is "?" if none is left."""
    if not error < math.inf:
        return "?"
    decimals = known_decimals(error)
    rounded = round(float(value), decimals) + 0.0
    if rounded == 0:
        return "0" if decimals >= 0 else "?"
    # Zeros before the point would pass for digits, so fewer digits bring in an exponent.
    return f"{rounded:.{min(digits, Decimal(repr(rounded)).adjusted() + 1 + decimals)}g}"


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Rows of cells as a table for a terminal. The columns numbered in `right` are flush right."""
    # A line break or an escape code in a name would garble the terminal.
    columns = [[cell if cell.isprintable() else repr(cell) for cell in column] for column in zip(*rows, strict=True)]
    pads = [(str.rjust if i in right else str.ljust, max(map(len, column))) for i, column in enumerate(columns)]
    padded = [[pad(cell, width) for cell in column] for column, (pad, width) in zip(columns, pads, strict=True)]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
