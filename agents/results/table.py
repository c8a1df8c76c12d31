"""`ResultsTable`: values by labels, measure, seed and point. Every kind of result is a view of one.

A view says what its labels are and which figures it shows. How seeds are summed up, and how that becomes a frame or a
TensorBoard run, is here.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.logs.logger import Logger, write_hyperparameters
from tdmc_agents.measures.scale import NEAR_OPTIMUM, Scale
from tdmc_agents.measures.statistics import STATISTICS, Estimate, share

if TYPE_CHECKING:
    import pandas as pd

Row: TypeAlias = Mapping[str, Any]
Scalars: TypeAlias = Iterable[tuple[int, Mapping[str, float]]]
"""Steps, each with a number for some of TensorBoard's tags."""


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One measure of some seeds, which are the first axis of `values`. `labels` say whose, such as which agent's."""

    labels: Row
    name: str
    seeds: Sequence[int]
    values: NDArray[Any]
    scale: Scale = field(default_factory=Scale)
    statistic: str = "mean"
    """The one to lead with. "share" is for flags."""

    @property
    def key(self) -> tuple[Any, ...]:
        return (*self.labels.values(), self.name)

    def estimate(self, statistic: str | None = None) -> Estimate:
        if statistic is None and self.statistic == "share":
            return share(self.values)
        return self.scale.estimate(self.values, statistic or self.statistic, name=self.name)

    def estimates(self, confidence: float = 0.95) -> dict[str, Estimate]:
        """Every statistic. A regret leads with its median and the share of seeds near the optimum."""
        found = {each: self.scale.estimate(self.values, each, confidence, name=self.name) for each in STATISTICS}
        if self.scale.tolerance is None:
            return found
        near = self.scale.near_optimum(self.values, confidence)
        return {"median": found["median"], NEAR_OPTIMUM: near, "iqm": found["iqm"], "mean": found["mean"]}


@dataclass(frozen=True, kw_only=True)
class Curves(Sample):
    """One measure over training, aligned: `values[i, k]` is seed i at `x[k]`, which counts `unit`."""

    unit: str
    x: NDArray[np.int64]


@dataclass
class ResultsTable:
    """`finals` and `curves` leave out the samples that hold more than a number for each seed and point."""

    samples: Sequence[Sample]
    seed: str = "seed"
    """What the frames call a seed."""

    @property
    def finals(self) -> list[Sample]:
        return [each for each in self.samples if each.values.ndim == 1]

    @property
    def curves(self) -> list[Curves]:
        return [each for each in self.samples if isinstance(each, Curves) and each.values.ndim == 2]

    def seeds_frame(self) -> pd.DataFrame:
        """One row for each set of labels and seed, with a column for each final measure."""
        blocks: dict[tuple[Any, ...], tuple[Row, dict[str, Any]]] = {}
        for each in self.finals:
            _, columns = blocks.setdefault(tuple(each.labels.values()), (each.labels, {self.seed: each.seeds}))
            columns[each.name] = each.values
        return _frame(list(blocks.values()))

    def curves_frame(self) -> pd.DataFrame:
        """One row for each curve, seed and point."""
        blocks = []
        for each in self.curves:
            places = {self.seed: np.repeat(each.seeds, len(each.x)), each.unit: np.tile(each.x, len(each.seeds))}
            names = np.full(each.values.size, each.name, object)
            blocks.append((each.labels, {**places, "measure": names, "value": each.values.ravel()}))
        return _frame(blocks)


def _frame(blocks: Sequence[tuple[Row, Row]]) -> pd.DataFrame:
    """Blocks of rows, one under another. Each has some labels, and then some columns."""
    import pandas as pd

    labels, columns = zip(*blocks, strict=True)
    frames = []
    # A sweep has thousands of blocks, and a frame for each would take seconds.
    for names, group in itertools.groupby(columns, tuple):
        alike = list(group)
        frames.append(pd.DataFrame({name: np.concatenate([each[name] for each in alike]) for name in names}))
    rows = np.repeat(range(len(blocks)), [len(next(iter(each.values()))) for each in columns])
    return pd.DataFrame(labels).take(rows).reset_index(drop=True).assign(**pd.concat(frames, ignore_index=True))


def estimates_frame(columns: Sequence[str], rows: Iterable[tuple[Sequence[Any], Estimate]]) -> pd.DataFrame:
    """One row for each estimate: what it is of, its value, and the ends of its interval or why they are withheld."""
    import pandas as pd

    cells = [(*labels, *found, found.withheld) for labels, found in rows]
    return pd.DataFrame(cells, columns=[*columns, *Estimate._fields, "withheld"])


def by_scale(values: NDArray[np.float64], scales: Mapping[int, Scale], sum_up: Callable[..., Estimate]) -> Estimate:
    """An estimate for each column, made at once for all that share a scale. Columns that have none have failed."""
    groups: dict[Scale, list[int]] = {}
    for index, scale in scales.items():
        groups.setdefault(scale, []).append(index)
    numbers, reasons = np.full((3, values.shape[1]), np.nan), np.full(values.shape[1], "failed", object)
    for scale, indices in groups.items():
        found = sum_up(values[:, indices], scale)
        numbers[:, indices], reasons[indices] = found, found.withheld
    return Estimate.of(numbers[0], numbers[1], numbers[2], reasons)


def with_interval(tag: str, steps: Iterable[int], found: Estimate) -> Iterator[tuple[int, dict[str, float]]]:
    """An estimate at each step, with the ends of its interval, where it has one, under `<tag>_low` and `<tag>_high`."""
    for step, *numbers in zip(steps, *found, strict=True):
        tagged = zip((tag, f"{tag}_low", f"{tag}_high"), numbers, strict=True)
        yield step, {name: number for name, number in tagged if np.isfinite(number)}


def write_run(folder: str | os.PathLike[str], scalars: Scalars, hyperparameters: Row | None = None) -> None:
    """Write one TensorBoard run. With `hyperparameters` it is also a row of the HParams dashboard."""
    logger = Logger(Path(folder))
    if hyperparameters is not None:
        write_hyperparameters(logger, hyperparameters)
    for step, numbers in scalars:
        for tag, number in numbers.items():
            logger.record(tag, number)
        logger.dump(step)
    logger.close()
