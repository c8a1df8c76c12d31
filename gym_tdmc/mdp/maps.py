"""`GridLayout`: where the states of a model lie on a map, for pictures."""

from __future__ import annotations

from dataclasses import dataclass

WALL = "#"


@dataclass(frozen=True)
class GridLayout:
    """A rectangular map whose cell (row, column) is state `row * columns + column`."""

    rows: int
    columns: int
    cells: tuple[str, ...]
    """The map, one string a row and one character a cell. `#` is a wall."""
    moves: tuple[tuple[int, int] | None, ...]
    """Each action's change of (row, column), or None if it has no direction."""

    def __post_init__(self) -> None:
        moves = tuple(None if move is None else (int(move[0]), int(move[1])) for move in self.moves)
        object.__setattr__(self, "moves", moves)
        object.__setattr__(self, "cells", tuple(self.cells))
        if len(self.cells) != self.rows:
            raise ValueError(f"The map has {len(self.cells)} rows, but rows={self.rows}. Give one string a row.")
        for row, line in enumerate(self.cells):
            if len(line) != self.columns:
                raise ValueError(
                    f"Row {row} of the map, {line!r}, has {len(line)} cells. Give every row {self.columns} cells."
                )
