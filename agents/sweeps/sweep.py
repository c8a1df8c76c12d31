"""`sweep`, and `Sweep`, which is what it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gym_tdmc.checks import check_size, checked_number
from gym_tdmc.making import make_env
from tdmc_agents.core.algorithms import algorithm, check_settings, default_settings
from tdmc_agents.core.budget import Budget
from tdmc_agents.many.jobs import check_unlogged, checked_seeds
from tdmc_agents.many.store import Store
from tdmc_agents.measures import Scale
from tdmc_agents.measures.score import CUT_OFF
from tdmc_agents.measures.yardstick import ADD_A_LIMIT, may_never_end
from tdmc_agents.results.criterion import Criterion
from tdmc_agents.results.sweep import Sweep, by_scale, point_label
from tdmc_agents.storage.parsing import label
from tdmc_agents.sweeps.grid import checked_axes, grid_points
from tdmc_agents.sweeps.search import Point, Search
from tdmc_agents.sweeps.trial import Trial

if TYPE_CHECKING:
    pass

ENV = "env."
"""Marks an argument of the environment among the names of a grid."""
BYTES_A_RESULT = 150
Grid = Mapping[str, Iterable[Any]]


class FailedJobWarning(UserWarning):
    """Some points of a sweep raised an error, and were left out of the ranking."""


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
    check_settings(algo, settings | agent_axes)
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
    estimates = by_scale(values, scales, criterion.estimate)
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
