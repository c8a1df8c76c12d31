"""`Sweep`: what `sweep` returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tdmc_agents.logs.logger import Logger, run_folder, write_hyperparameters
from tdmc_agents.measures import Scale
from tdmc_agents.measures.statistics import Estimate
from tdmc_agents.results.criterion import Criterion
from tdmc_agents.storage.parsing import label
from tdmc_agents.sweeps.search import Point

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

MOST_HPARAMS_ROWS = 500


def point_label(varied: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in varied.items()) or "the only point"


@dataclass(repr=False)
class Sweep:
    """`values[i, k]` is seed i at `points[k]`, which holds only what is varied. `failures` maps a k to its error."""

    criterion: Criterion
    axes: dict[str, list[Any]]
    points: list[dict[str, Any]]
    seeds: list[int]
    values: NDArray[np.float64]
    failures: dict[int, str]
    estimates: Estimate
    """The statistic and its interval, as arrays with an entry for each point."""
    ranking: list[int]
    """The points that did not fail, from best to worst."""
    best: Point
    scales: dict[int, Scale]
    """The measure's scale at each point that did not fail."""
    fresh_seeds: list[int] = field(default_factory=list)
    fresh_values: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    n_trained: int = 0
    n_reused: int = 0
    """How many runs of one seed were found in the store."""

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.points):,} points. Best {self.criterion}: {self.winner}>"

    @property
    def winner(self) -> str:
        """What is varied, at the best point. `best` has all of its settings and arguments."""
        return point_label(self.points[self.ranking[0]])

    @property
    def fresh(self) -> Estimate | None:
        """The winner on seeds that did not choose it. Report this: its figure in the sweep is flattered by luck."""
        return self.criterion.estimate(self.fresh_values, self.scales[self.ranking[0]]) if self.fresh_seeds else None

    @property
    def fresh_near_optimum(self) -> Estimate | None:
        """For a regret, the share of those seeds that are near the optimum."""
        scale = self.scales[self.ranking[0]]
        return scale.near_optimum(self.fresh_values) if self.fresh_seeds and scale.tolerance is not None else None

    @functools.cached_property
    def near_optimum(self) -> Estimate | None:
        """For a regret, the share of each point's seeds that are near the optimum."""
        if self.scales[self.ranking[0]].tolerance is None:
            return None
        return by_scale(self.values, self.scales, lambda values, scale: scale.near_optimum(values))

    def _cells(self, index: int) -> dict[str, Any]:
        return {name: v if isinstance(v, int | float) else label(v) for name, v in self.points[index].items()}

    def to_frame(self) -> pd.DataFrame:
        """One row for each point, best first, and then those that failed."""
        import pandas as pd

        order = [*self.ranking, *self.failures]
        columns = dict(zip((self.criterion.statistic, "low", "high"), self.estimates, strict=True))
        columns["withheld"] = self.estimates.withheld
        if self.near_optimum is not None:
            columns |= zip(("near_optimum", "near_low", "near_high"), self.near_optimum, strict=True)
        frame = pd.DataFrame([self._cells(index) for index in order], index=pd.Index(order, name="point"))
        errors = [self.failures.get(index, "") for index in order]
        return frame.assign(**{name: column[order] for name, column in columns.items()}, error=errors)

    def seeds_frame(self) -> pd.DataFrame:
        """One row for each point and seed, the winner's fresh seeds included."""
        import pandas as pd

        n_points, n_fresh = len(self.points), len(self.fresh_seeds)
        columns = {
            "point": [*np.repeat(range(n_points), len(self.seeds)), *self.ranking[:1] * n_fresh],
            "seed": self.seeds * n_points + self.fresh_seeds,
            "fresh": [False] * self.values.size + [True] * n_fresh,
            self.criterion.measure: np.append(self.values.T, self.fresh_values),
        }
        return pd.DataFrame(columns)

    def write_hparams(self, folder: str | os.PathLike[str]) -> Path:
        """Write the best 500 points as rows of TensorBoard's HParams, in a new folder in `folder`, and return it."""
        root, tag = run_folder(os.fspath(folder), "sweep"), f"sweep/{self.criterion.measure}_{self.criterion.statistic}"
        for index in self.ranking[:MOST_HPARAMS_ROWS]:
            logger = Logger(root / f"point_{index}")
            write_hyperparameters(logger, self._cells(index))
            for suffix, column in zip(("", "_low", "_high"), self.estimates, strict=True):
                if np.isfinite(column[index]):
                    logger.record(tag + suffix, column[index])
            logger.dump()
            logger.close()
        return root


def by_scale(values: NDArray[np.float64], scales: Mapping[int, Scale], sum_up: Callable[..., Estimate]) -> Estimate:
    """An estimate for each point, made at once for all that share a scale. Points that have none have failed."""
    groups: dict[Scale, list[int]] = {}
    for index, scale in scales.items():
        groups.setdefault(scale, []).append(index)
    numbers, reasons = np.full((3, values.shape[1]), np.nan), np.full(values.shape[1], "failed", object)
    for scale, indices in groups.items():
        found = sum_up(values[:, indices], scale)
        numbers[:, indices], reasons[indices] = found, found.withheld
    return Estimate.of(numbers[0], numbers[1], numbers[2], reasons)
