"""`Runs`: what `train_many` returns."""

from __future__ import annotations

import bisect
import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_tdmc.checks import one_of
from tdmc_agents.core.budget import Budget, StepCapWarning
from tdmc_agents.measures import MEASURES, Scale, Score, scale_of
from tdmc_agents.measures.cohort import Cohort, Measure
from tdmc_agents.measures.scale import NEAR_OPTIMUM
from tdmc_agents.measures.score import CUT_OFF
from tdmc_agents.measures.statistics import STATISTICS, Estimate
from tdmc_agents.measures.yardstick import ADD_A_LIMIT
from tdmc_agents.run import Run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Curves:
    """One measure over training, aligned: `values[i, k]` is seed i at `x[k]`, which counts `unit`."""

    name: str
    unit: str
    x: NDArray[np.int64]
    values: NDArray[np.float64]
    scale: Scale = field(default_factory=Scale)


@dataclass
class Block:
    curves: dict[str, NDArray[Any]]
    finals: dict[str, NDArray[Any]]
    scales: dict[str, Scale]
    cohort: Cohort | None


def report_cut_off(scores: NDArray[np.float64]) -> None:
    if count := int((~np.isfinite(scores)).sum()):
        warnings.warn(
            f"{count:,} of {len(scores):,} seeds have no finite score, because of {CUT_OFF}. "
            f"To score them, {ADD_A_LIMIT}.",
            StepCapWarning,
            stacklevel=3,
        )


class Runs(Sequence[Any]):
    """The results of many seeds. `runs[i]` is the trained agent of the i-th seed."""

    def __init__(
        self, design: Run, seeds: list[int], budget: Budget, points: NDArray[np.int64], blocks: list[Block]
    ) -> None:
        self.name: str = design.algo.name
        self.settings, self.seeds, self.budget, self._points = dict(design.settings), seeds, budget, points
        self._curves = {name: np.concatenate([block.curves[name] for block in blocks]) for name in blocks[0].curves}
        self._finals = {name: np.concatenate([block.finals[name] for block in blocks]) for name in blocks[0].finals}
        self._scales = blocks[0].scales
        for name, curve in self._curves.items():
            self._finals.setdefault(name, curve[:, -1])
        self._cohorts = [block.cohort for block in blocks if block.cohort is not None]
        self._firsts = [0, *itertools.accumulate(len(cohort.seeds) for cohort in self._cohorts)]
        self._agents: dict[int, Any] = {}

    def __repr__(self) -> str:
        return f"<Runs of {self.name}: {len(self):,} seeds>"

    def __len__(self) -> int:
        return len(self.seeds)

    def _kept(self) -> list[Cohort]:
        if not self._cohorts:
            raise ValueError('With keep="summary" the agents are not kept. Name what you need in final= or track=.')
        return self._cohorts

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        if chosen not in self._agents:
            block = bisect.bisect_right(self._firsts, chosen) - 1
            self._agents[chosen] = self._kept()[block].agent(chosen - self._firsts[block])
        return self._agents[chosen]

    def measure(self, measure: Measure) -> NDArray[Any]:
        """A function of a cohort, for every seed at the end of training."""
        return np.concatenate([measure(cohort) for cohort in self._kept()])

    def table(self, name: str) -> NDArray[Any]:
        """A table of every agent, stacked: "q_table", "values", "greedy_policy", "visit_counts" or one of your own."""
        derived = name in ("values", "greedy_policy")
        return self.measure(lambda cohort: getattr(cohort, name) if derived else cohort.table(name))

    def final(self, name: str = "return") -> NDArray[Any]:
        """One number for each seed: the end of a curve, "timesteps", or a measure with a name, such as "regret"."""
        if one_of("The measure", name, self._finals | MEASURES) not in self._finals:
            measure, first = MEASURES[name], self._kept()[0]
            self._scales[name] = scale_of(measure, first.env, first.gamma)
            self._finals[name] = self.measure(measure)
            if isinstance(measure, Score):
                report_cut_off(self._finals[name])
        return self._finals[name]

    def scale(self, name: str) -> Scale:
        """How a measure that has been taken is summed up over the seeds."""
        return self._scales.get(name, Scale())

    def estimates(self, name: str, confidence: float = 0.95) -> dict[str, Estimate]:
        """Each statistic of a final measure. A regret leads with its median and the share of seeds near the optimum."""
        values, scale = self.final(name), self.scale(name)
        found = {statistic: scale.estimate(values, statistic, confidence) for statistic in STATISTICS}
        if scale.tolerance is None:
            return found
        near = scale.near_optimum(values, confidence)
        return {"median": found["median"], NEAR_OPTIMUM: near, "iqm": found["iqm"], "mean": found["mean"]}

    @property
    def curve_names(self) -> list[str]:
        return list(self._curves)

    def curves(self, name: str = "return") -> Curves:
        """The "return", "length" or "episodes" in each interval of the budget, or a tracked measure, from step 0.

        A seed's return and length are NaN in an interval in which none of its episodes ended.
        """
        values = self._curves[one_of("The curve", name, self._curves)]
        x = np.append(0, self._points) if values.shape[1] > len(self._points) else self._points
        return Curves(name, "steps" if self.budget.episodes is None else "episodes", x, values, self.scale(name))

    def pooled_curves(self, name: str = "return") -> Curves:
        """`curves`, with intervals joined until an episode of every seed has ended in each. They stop where none does.

        Leaving out the seeds that are in the middle of an episode would favour those whose episodes are short.
        """
        curves = self.curves(name)
        if len(curves.x) > len(self._points) or name == "episodes":
            return curves
        episodes = self._curves["episodes"]
        counts, ends, before = np.diff(episodes, axis=1, prepend=0), [], np.zeros(len(self))
        for point, so_far in enumerate(episodes.T):
            if (so_far > before).all():
                ends.append(point)
                before = so_far
        if len(ends) == len(curves.x):
            return curves
        values = np.empty((len(self), len(ends)))
        for column, (previous, end) in enumerate(itertools.pairwise([-1, *ends])):
            means, weights = (each[:, previous + 1 : end + 1] for each in (curves.values, counts))
            values[:, column] = np.average(np.where(weights > 0, means, 0), axis=1, weights=weights)
        return replace(curves, x=curves.x[ends], values=values)

    def mean_steps(self, points: ArrayLike | None = None) -> NDArray[np.float64]:
        """The steps taken by each point, or by some of them, on average over the seeds."""
        steps = self._points.astype(np.float64)
        if self.budget.episodes is not None:
            episodes = np.diff(self._curves["episodes"], axis=1, prepend=0)
            steps = np.nancumsum(episodes * self._curves["length"], axis=1).mean(axis=0)
        return steps if points is None else np.append(0, steps)[np.searchsorted(np.append(0, self._points), points)]

    def summary(self, *measures: str, confidence: float = 0.95) -> pd.DataFrame:
        """The `estimates` of some final measures, or of all taken so far. `withheld` says why an interval is NaN."""
        import pandas as pd

        names = measures or [name for name, values in self._finals.items() if values.ndim == 1]
        rows = {(name, key): each for name in names for key, each in self.estimates(name, confidence).items()}
        index = pd.MultiIndex.from_tuples(rows, names=["measure", "statistic"])
        return pd.DataFrame([(*each, each.withheld) for each in rows.values()], index, [*Estimate._fields, "withheld"])

    def to_frame(self) -> pd.DataFrame:
        """One row for each seed, with every final measure taken so far."""
        import pandas as pd

        numbers = {name: values for name, values in self._finals.items() if values.ndim == 1}
        return pd.DataFrame({"algo": self.name, "seed": self.seeds, **numbers})

    def curves_frame(self) -> pd.DataFrame:
        """One row for each seed, measure and point."""
        import pandas as pd

        frames = []
        for curves in map(self.curves, self._curves):
            if curves.values.ndim == 2:
                columns = {"seed": np.repeat(self.seeds, len(curves.x)), curves.unit: np.tile(curves.x, len(self))}
                frames.append(
                    pd.DataFrame({"algo": self.name, **columns, "measure": curves.name, "value": curves.values.ravel()})
                )
        return pd.concat(frames, ignore_index=True)
