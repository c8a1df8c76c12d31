"""Frames of results as CSV files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gym_tdmc.text import csv_text

if TYPE_CHECKING:
    import pandas as pd


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a frame without its index, and so that a spreadsheet runs none of its text as a formula."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = frame[name].map(lambda cell: csv_text(cell) if isinstance(cell, str) and cell else cell)
    safe.rename(columns=csv_text).to_csv(path, index=False, encoding="utf-8")
