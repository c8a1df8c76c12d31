"""`sweep`, and `Sweep`, which is what it returns."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.limits import check_size
from gym_tdmc.making import make_env
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.declaration import algorithm
from tdmc_agents.core.logger import Logger, run_folder, write_hyperparameters
from tdmc_agents.many.criterion import Criterion, Trial
from tdmc_agents.many.grid import checked_axes, grid_points, label
from tdmc_agents.many.parallel import check_unlogged, checked_seeds, default_settings
from tdmc_agents.many.search import Point, Search
from tdmc_agents.many.statistics import Estimate
from tdmc_agents.many.store import Store
from tdmc_agents.measures import Scale
from tdmc_agents.measures.score import CUT_OFF
from tdmc_agents.measures.yardstick import ADD_A_LIMIT, may_never_end

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

ENV = "env."
"""Marks an argument of the environment among the names of a grid."""
MOST_HPARAMS_ROWS = 500
BYTES_A_RESULT = 150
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
        return _by_scale(self.values, self.scales, lambda values, scale: scale.near_optimum(values))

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


def _by_scale(values: NDArray[np.float64], scales: Mapping[int, Scale], sum_up: Callable[..., Estimate]) -> Estimate:
    """An estimate for each point, made at once for all that share a scale. Points that have none have failed."""
    groups: dict[Scale, list[int]] = {}
    for index, scale in scales.items():
        groups.setdefault(scale, []).append(index)
    numbers, reasons = np.full((3, values.shape[1]), np.nan), np.full(values.shape[1], "failed", object)
    for scale, indices in groups.items():
        found = sum_up(values[:, indices], scale)
        numbers[:, indices], reasons[indices] = found, found.withheld
    return Estimate.of(numbers[0], numbers[1], numbers[2], reasons)


def _scales(trial: Trial, env: Any, points: Mapping[int, Point]) -> dict[int, Scale]:
    names = {index: label(point.env_args) for index, point in points.items()}
    distinct = {names[index]: point.env_args for index, point in points.items()}
    found = {name: trial.scale(make_env(env, **arguments)) for name, arguments in distinct.items()}
    return {index: found[name] for index, name in names.items()}


def _usual_measure(env: Any, point: Point) -> str:
    """The score, unless a policy could go on for ever, and so have no finite one."""
    try:
        return "regret" if may_never_end(make_env(env, **point.env_args)) else "score"
    except Exception:  # the search meets the same error, and reports it as this point's
        return "score"


def _refusal_to_rank(criterion: Criterion, reason: str) -> ValueError:
    way_out = f'Measure "regret" if there is a model, or {ADD_A_LIMIT}.'
    if criterion.measure == "return":
        cause, way_out = "runs in whose last tenth no episode ended", f"{way_out} Raise the budget if it has one."
    elif criterion.measure == "score":
        cause = CUT_OFF
    else:
        cause, way_out = "policies that loop for ever", f"Use a gamma below 1, or {ADD_A_LIMIT}."
    return ValueError(f"The points cannot be ranked by {criterion}: {reason}, because of {cause}. {way_out}")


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
    measure: str | None = None,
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
            "regret", under the largest gamma of the sweep; its exact "episode_return" or "episode_regret", within the
            time limit; or the mean "return" in the last tenth of training. The default is "score", or "regret" if
            there is no threshold and the model shows that an episode could go on for ever.
        statistic: "mean", "median", "iqm", or the "share" of seeds that reach `threshold`. The default is "share" if
            there is a threshold, "iqm" for a regret, and otherwise "mean".
        sample: Try only this many points, drawn with `sample_seed`.
        fresh_seeds: How many seeds score the winner again; by default, as many as chose it.
        store: A folder that keeps each job as it ends. What is already there is not run again.
    """
    if not isinstance(env, str | os.PathLike):
        raise TypeError(f"A sweep makes its environments itself, so give an id or a CSV file, and not {env!r}")
    algo, budget, listed = algorithm(algo), Budget.of(total_timesteps, total_episodes), checked_seeds(seeds)
    n_fresh = len(listed) if fresh_seeds is None else checked_number("fresh_seeds", fresh_seeds, int, 0)
    settings, env_args = dict(settings or {}), dict(env_args or {})
    agent_axes, env_axes = checked_axes(grid or {}, settings), checked_axes(env_grid or {}, env_args)
    algo.check_keywords(settings | agent_axes)
    check_unlogged(settings | agent_axes)
    axes = agent_axes | {ENV + name: values for name, values in env_axes.items()}
    varied = grid_points(axes, sample, sample_seed)
    n_runs = len(varied) * len(listed) + n_fresh
    check_size(n_runs * BYTES_A_RESULT, f"The results of {n_runs:,} runs", "Ask for fewer seeds, or sample the grid")
    fresh = checked_seeds(range(max(listed) + 1, max(listed) + 1 + n_fresh)) if n_fresh else []
    points = [
        Point(settings | {name: v[name] for name in agent_axes}, env_args | {name: v[ENV + name] for name in env_axes})
        for v in varied
    ]

    if measure is None:
        measure = _usual_measure(env, points[0]) if threshold is None else "score"
    criterion = Criterion.of(measure, statistic, threshold)
    gammas = agent_axes.get("gamma", [(default_settings(algo) | settings)["gamma"]])
    trial = Trial.of(budget, measure, score_episodes, gammas)
    search = Search(algo, os.fspath(env), trial, None if store is None else Store(store), n_jobs, progress_bar)

    values, failures = search.run(points, listed)
    if failures:
        index, reason = next(iter(failures.items()))
        message = f"{len(failures):,} of {len(points):,} points failed. At {point_label(varied[index])}: {reason}"
        if len(failures) == len(points):
            raise ValueError(message)
        warnings.warn(message, FailedJobWarning, stacklevel=2)
    ran = {index: point for index, point in enumerate(points) if index not in failures}
    # A point without a number may be the best of all, so it cannot simply come last.
    if unknown := [index for index in ran if np.isnan(values[:, index]).any()]:
        raise _refusal_to_rank(criterion, f"some seeds have no {measure} at {point_label(varied[unknown[0]])}")
    scales = _scales(trial, env, ran)
    estimates = _by_scale(values, scales, criterion.estimate)
    ranking = [index for index in criterion.ranking(estimates.value, values).tolist() if index in ran]
    if np.isinf(estimates.value[ranking[0]]) or np.isnan(estimates.value[ranking]).any():
        raise _refusal_to_rank(criterion, "the best is not finite")
    result = Sweep(criterion, axes, varied, listed, values, failures, estimates, ranking, points[ranking[0]], scales)

    if fresh:
        again, failed = search.run([result.best], fresh)
        if failed:
            warnings.warn(f"The winner failed on fresh seeds: {failed[0]}", FailedJobWarning, stacklevel=2)
        else:
            result.fresh_seeds, result.fresh_values = fresh, again[:, 0]
    result.n_trained, result.n_reused = search.n_trained, search.n_reused
    return result
