"""`sweep`, and `Sweep`, which is what it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import checked_number
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.declaration import algorithm
from tdmc_agents.core.logger import Logger, run_folder, write_hyperparameters
from tdmc_agents.many.criterion import Criterion, Trial
from tdmc_agents.many.grid import checked_axes, grid_points, label
from tdmc_agents.many.parallel import check_unlogged, checked_seeds, default_settings
from tdmc_agents.many.search import Point, Search
from tdmc_agents.many.statistics import Estimate
from tdmc_agents.many.store import Store

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

ENV = "env."
"""Marks an argument of the environment among the names of a grid."""
MOST_HPARAMS_ROWS = 500
Grid = Mapping[str, Iterable[Any]]


class FailedJobWarning(UserWarning):
    """Some points of a sweep raised an error, and were left out of the ranking."""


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
        return self.criterion.estimate(self.fresh_values) if self.fresh_seeds else None

    def _cells(self, index: int) -> dict[str, Any]:
        return {name: v if isinstance(v, int | float) else label(v) for name, v in self.points[index].items()}

    def to_frame(self) -> pd.DataFrame:
        """One row for each point, best first, and then those that failed."""
        import pandas as pd

        order = [*self.ranking, *self.failures]
        columns = zip((self.criterion.statistic, "low", "high"), self.estimates, strict=True)
        frame = pd.DataFrame([self._cells(index) for index in order], index=pd.Index(order, name="point"))
        return frame.assign(**{name: c[order] for name, c in columns}, error=[self.failures.get(i, "") for i in order])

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
                logger.record(tag + suffix, column[index])
            logger.dump()
            logger.close()
        return root


def sweep(
    algo: Any,
    env: str | os.PathLike[str],
    grid: Grid | None = None,
    seeds: int | Iterable[int] = 20,
    total_timesteps: int | None = None,
    *,
    total_episodes: int | None = None,
    env_grid: Grid | None = None,
    settings: Mapping[str, Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    measure: str = "score",
    statistic: str | None = None,
    threshold: float | None = None,
    score_episodes: int = 100,
    sample: int | None = None,
    sample_seed: int = 0,
    fresh_seeds: int | None = None,
    store: str | os.PathLike[str] | None = None,
    n_jobs: int = -1,
    progress_bar: bool = False,
) -> Sweep:
    """Train every combination of some settings on the same seeds, and the best one again on others.

    Args:
        env: An id or a CSV file.
        grid, env_grid: The values to try for the agent's settings, and for the arguments of `gym_tdmc.making.make_env`.
        settings, env_args: Those that stay fixed.
        measure: "score", the mean return of `score_episodes` greedy episodes; the greedy policy's exact "value" or
            "regret", under the largest gamma of the sweep; or the mean "return" in the last tenth of training.
        statistic: "mean", "median", "iqm", or the "share" of seeds that reach `threshold`. The default is "share" if
            there is a threshold, and "mean" if not.
        sample: Try only this many points, drawn with `sample_seed`.
        fresh_seeds: How many seeds score the winner again; by default, as many as chose it.
        store: A folder that keeps each job as it ends. What is already there is not run again.
    """
    if not isinstance(env, str | os.PathLike):
        raise TypeError(f"A sweep makes its environments itself, so give an id or a CSV file, and not {env!r}")
    algo, budget, listed = algorithm(algo), Budget.of(total_timesteps, total_episodes), checked_seeds(seeds)
    criterion = Criterion(measure, statistic or ("mean" if threshold is None else "share"), threshold)
    n_fresh = len(listed) if fresh_seeds is None else checked_number("fresh_seeds", fresh_seeds, int, 0)
    settings, env_args = dict(settings or {}), dict(env_args or {})
    agent_axes, env_axes = checked_axes(grid or {}, settings), checked_axes(env_grid or {}, env_args)
    algo.check_keywords(settings | agent_axes)
    check_unlogged(settings | agent_axes)
    axes = agent_axes | {ENV + name: values for name, values in env_axes.items()}
    varied = grid_points(axes, sample, sample_seed)
    points = [
        Point(settings | {name: v[name] for name in agent_axes}, env_args | {name: v[ENV + name] for name in env_axes})
        for v in varied
    ]

    # Under its own discount, an agent with gamma = 0 would have no regret at all. So one discount judges every point.
    gammas = agent_axes.get("gamma", [(default_settings(algo) | settings)["gamma"]])
    exact = measure in ("value", "regret")
    gamma = max(checked_number("gamma", each, float, 0, 1) for each in gammas) if exact else None
    episodes = checked_number("score_episodes", score_episodes, int, 1) if measure == "score" else None
    trial = Trial(budget, measure, episodes, gamma)
    search = Search(algo, os.fspath(env), trial, None if store is None else Store(store), n_jobs, progress_bar)

    values, failures = search.run(points, listed)
    if failures:
        index, reason = next(iter(failures.items()))
        message = f"{len(failures):,} of {len(points):,} points failed. At {point_label(varied[index])}: {reason}"
        if len(failures) == len(points):
            raise ValueError(message)
        warnings.warn(message, FailedJobWarning, stacklevel=2)
    estimates = criterion.estimate(values)
    for column in estimates:
        column[list(failures)] = np.nan
    ranking = [index for index in criterion.ranking(estimates.value, values).tolist() if index not in failures]
    if np.isnan(estimates.value[ranking[0]]):
        raise ValueError(f"No point has a {measure} for every seed, since too few episodes ended. Raise the budget.")
    result = Sweep(criterion, axes, varied, listed, values, failures, estimates, ranking, points[ranking[0]])

    if fresh := list(range(max(listed) + 1, max(listed) + 1 + n_fresh)):
        again, failed = search.run([result.best], fresh)
        if failed:
            warnings.warn(f"The winner failed on fresh seeds: {failed[0]}", FailedJobWarning, stacklevel=2)
        else:
            result.fresh_seeds, result.fresh_values = fresh, again[:, 0]
    result.n_trained, result.n_reused = search.n_trained, search.n_reused
    return result
