"""Keeping users' names as plain text in spreadsheets, plots and TensorBoard."""

import re
import unicodedata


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
