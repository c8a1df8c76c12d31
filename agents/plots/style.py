"""The look that every figure shares."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

F = TypeVar("F", bound=Callable[..., Any])

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#777777")
"""Mostly Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness."""
VALUE_COLOURS = "viridis"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "figure.dpi": 110,
    "font.size": 10,
    "image.cmap": VALUE_COLOURS,
    "legend.frameon": False,
    "lines.linewidth": 1.7,
}


class Plot(Figure):
    """A `Figure` that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def styled(draw: F) -> F:
    """Decorate a function that makes a `Figure`, so that it draws in our style and leaves the user's alone."""
    return matplotlib.rc_context(STYLE)(draw)


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG, or a PDF whose text stays text."""
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=140)
