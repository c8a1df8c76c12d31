"""`train_many`, and `Runs`, which is what it returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.checks import check_size, one_of
from gym_tdmc.compiler.batch import bytes_per_copy
from tdmc_agents.core.budget import Budget
from tdmc_agents.logs.logger import run_folder
from tdmc_agents.many.jobs import checked_seeds, design_of, over_seeds, progress_over
from tdmc_agents.measures import MEASURES, Scale, Score, named_measures, scale_of
from tdmc_agents.measures.cohort import Cohort, Measure, checkpoints
from tdmc_agents.results.runs import Block, Runs, report_cut_off
from tdmc_agents.results.tensorboard import write_aggregate

if TYPE_CHECKING:
    pass

Measures = str | Iterable[str] | Mapping[str, Measure | str]


def _train(
    cohort: Cohort,
    budget: Budget,
    points: NDArray[np.int64],
    track: dict[str, Measure],
    final: dict[str, Measure],
    keep: bool,
) -> Block:
    final = {"seconds": MEASURES["seconds"], **final}
    # A measure that cannot be taken here fails now, before any training.
    scales = {name: scale_of(measure, cohort.env, cohort.gamma) for name, measure in (track | final).items()}
    tracked = cohort.learn(budget, points, track, keep)
    finals = {
        "timesteps": cohort.table("num_timesteps").copy(),
        "episodes": cohort.table("num_episodes").copy(),
        **{name: np.array(measure(cohort)) for name, measure in final.items()},
    }
    finals |= {name: values for name, values in cohort.ledger.finals().items() if name not in finals | track}
    return Block(cohort.ledger.curves() | tracked, finals, scales, cohort.pack() if keep else None)


def train_many(
    algo: Any,
    env: Any,
    seeds: int | Iterable[int],
    total_timesteps: int | None = None,
    *,
    total_episodes: int | None = None,
    n_jobs: int = -1,
    keep: str = "agents",
    points: int | Sequence[int] = 100,
    track: Measures = (),
    final: Measures = (),
    env_kwargs: Mapping[str, Any] | None = None,
    progress_bar: bool = False,
    tensorboard_log: str | os.PathLike[str] | None = None,
    tb_log_name: str | None = None,
    verbose: int = 0,
    **settings: Any,
) -> Runs:
    """Train one agent for each seed. Each is bit for bit the agent that its seed gives alone.

    Args:
        algo: An agent class or its name, "dqn" included.
        env: An id, an environment to copy, or a function that makes the same environment anew on each call.
        seeds: The seeds, or how many.
        keep: "agents", or "summary" for only the curves and measures, in memory that grows with neither the steps
            nor the tables.
        points: How many points each curve has, or the counts of steps or episodes at which they are.
        track: Measures to take at each point: "score", "value", "regret", "episode_return", "episode_regret",
            "seconds", or a dict of functions of a `Cohort`.
        final: Measures to take at the end.
        tensorboard_log: A folder in which all the seeds together make one run.
        verbose: Whether to print `Runs.summary` at the end.
        settings: The agent's keywords.
    """
    budget, listed = Budget.of(total_timesteps, total_episodes), checked_seeds(seeds)
    keeps = one_of("keep", keep, ("agents", "summary")) == "agents"
    edges = checkpoints(budget, points)
    design, example = design_of(algo, env, settings, env_kwargs)
    if keeps and design.algo.tabular:
        each = bytes_per_copy(design.make_agent(0, example), in_use=True)
        check_size(each * len(listed), f"Keeping {len(listed):,} agents", 'Give keep="summary"')
    tracked, finals = named_measures(track), named_measures(final)
    n_numbers = len(listed) * len(edges) * (3 + len(tracked))
    check_size(8 * n_numbers, f"The curves of {len(listed):,} seeds", "Ask for fewer runs")
    folder = (
        None if tensorboard_log is None else run_folder(os.fspath(tensorboard_log), tb_log_name or design.algo.__name__)
    )
    work = functools.partial(_train, budget=budget, points=edges, track=tracked, final=finals, keep=keeps)
    with progress_over(len(listed), progress_bar) as progress:
        blocks = over_seeds(work, design, example, listed, budget.expected_steps, n_jobs, progress=progress)
    blocks[0].scales.setdefault("return", Scale.of_rewards(example))
    runs = Runs(design, listed, budget, edges, blocks)
    budget.report_cap(budget.last_episode - int(runs.final("episodes").min()))
    for name, measure in (tracked | finals).items():
        if isinstance(measure, Score):
            report_cut_off(runs.final(name))
    if folder is not None:
        write_aggregate(runs, folder)
    if verbose:
        print(f"{runs.name}, {len(runs):,} seeds, with 95% intervals:")
        print(runs.summary().to_string(float_format="{:.6g}".format, na_rep="-"))
    return runs
