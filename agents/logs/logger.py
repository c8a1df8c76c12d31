"""`Logger`: SB3's `record` and `dump`, to TensorBoard and to the terminal."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.text import markdown_text

if TYPE_CHECKING:
    from tdmc_agents.logs.tensorboard import EventWriter


def run_folder(parent: str | Path, name: str, new: bool = True) -> Path:
    """Make `parent/name_<n>` with an n that no earlier run has or, if not `new`, return the latest."""
    stem = Path(parent) / name
    stem.parent.mkdir(parents=True, exist_ok=True)
    found = (re.fullmatch(rf"{re.escape(stem.name)}_(\d+)", path.name) for path in stem.parent.iterdir())
    latest = max((int(match[1]) for match in found if match), default=0)
    for number in itertools.count(latest + 1 if new else max(latest, 1)):
        folder = stem.with_name(f"{stem.name}_{number}")
        try:
            folder.mkdir(exist_ok=not new)
        except FileExistsError:  # another process took this number
            continue
        break
    return folder


def _table(values: Mapping[str, Any]) -> str:
    rows: list[tuple[str, str]] = []
    for group, keys in itertools.groupby(sorted(values), lambda key: key[: key.find("/") + 1]):
        rows += [(group, "")] * bool(group)
        for key in keys:
            value = values[key]
            rows.append(
                ("   " * bool(group) + key[len(group) :], f"{value:<8.3g}" if isinstance(value, float) else str(value))
            )
    left, right = (max(len(row[side]) for row in rows) for side in (0, 1))
    rule = "-" * (left + right + 7)
    return "\n".join([rule, *(f"| {name:<{left}} | {value:<{right}} |" for name, value in rows), rule])


class Logger:
    """Collects values with `record`, and writes them out with `dump`."""

    def __init__(self, folder: str | Path | None = None, verbose: int = 0) -> None:
        self.dir = None if folder is None else str(folder)
        self.verbose = verbose
        self.name_to_value: dict[str, Any] = {}
        self._excluded: dict[str, Any] = {}
        self._writer: EventWriter | None = None

    def get_dir(self) -> str | None:
        return self.dir

    @property
    def writer(self) -> EventWriter:
        from tdmc_agents.logs.tensorboard import EventWriter

        if self._writer is None:
            assert self.dir is not None
            self._writer = EventWriter(self.dir)
        return self._writer

    def record(self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None) -> None:
        """Keep a number, a string or an RGB array for the next `dump`. `exclude` is "tensorboard" or "stdout"."""
        self.name_to_value[key], self._excluded[key] = value, exclude or ()

    def _for(self, output: str) -> dict[str, Any]:
        return {key: value for key, value in self.name_to_value.items() if output not in self._excluded[key]}

    def dump(self, step: int = 0) -> None:
        if self.verbose and (shown := self._for("stdout")):
            print(_table(shown))
        if self.dir is not None:
            scalars = {}
            for key, value in self._for("tensorboard").items():
                if isinstance(value, str):
                    self.writer.text(key, markdown_text(value), step)
                elif not isinstance(value, numbers.Real) and np.ndim(value) == 3:
                    self.writer.image(key, value, step)
                else:
                    scalars[key] = float(value)
            self.writer.scalars(scalars, step)
        self.name_to_value.clear()

    def close(self) -> None:
        """Flush the event file. A later `dump` starts another."""
        if self._writer is not None:
            self._writer.close()
            self._writer = None


def record_picture(logger: Any, key: str, pixels: NDArray[np.uint8]) -> None:
    """Record an RGB image on our logger or on SB3's."""
    if isinstance(logger, Logger):
        logger.record(key, pixels, exclude="stdout")
    else:
        from stable_baselines3.common.logger import Image

        logger.record(key, Image(pixels, "HWC"), exclude=("stdout", "log", "json", "csv"))


def write_hyperparameters(logger: Any, settings: Mapping[str, Any]) -> None:
    """Add the settings to the TensorBoard folder of our logger or of SB3's, if it has one."""
    if logger.get_dir() is None:
        return
    from tdmc_agents.logs.tensorboard import hyperparameter_summary

    if isinstance(logger, Logger):
        logger.writer.add(hyperparameter_summary(settings), 0)
    for output in getattr(logger, "output_formats", ()):
        if hasattr(output, "writer"):
            output.writer._get_file_writer().add_summary(hyperparameter_summary(settings), 0)
