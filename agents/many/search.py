"""`Search`: the results of some points on some seeds, taken from a store where they are there, and run where not."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.mdp import TabularMDP
from gym_tdmc.stack import Env
from tdmc_agents.many import parallel
from tdmc_agents.many.cohort import Design
from tdmc_agents.many.criterion import Trial
from tdmc_agents.many.grid import label
from tdmc_agents.many.stack import stacks
from tdmc_agents.many.store import Store, describe, describe_algo, describe_env

Job = parallel.Job[NDArray[np.float64]]
STEPS_A_BATCH = 2_000_000
MOST_JOBS_FOR_THREADS = 500
"""Setting up a job holds Python's lock. Beyond this many, that costs more than starting processes does."""


@dataclass(frozen=True)
class Point:
    """The agent's settings and the environment's arguments, the fixed ones included."""

    settings: dict[str, Any]
    env_args: dict[str, Any]


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


@dataclass(frozen=True)
class _Attempt:
    """A job that answers with its error, if it has one, so that the other jobs go on."""

    job: Job

    def __call__(self, cancelled: threading.Event | None) -> NDArray[np.float64] | str:
        try:
            return np.concatenate(self.job(cancelled))
        except Exception as error:
            return _reason(error)


@dataclass
class _World:
    """One environment of the sweep, made once for all the points that share it."""

    env: Env
    source: Any
    facts: dict[str, Any]
    stacks: bool


class Search:
    def __init__(self, algo: Any, env: str, trial: Trial, store: Store | None, n_jobs: int, progress_bar: bool) -> None:
        self.algo, self.env, self.trial, self.store = algo, env, trial, store
        self.n_jobs, self.progress_bar = n_jobs, progress_bar
        self.facts = describe_algo(algo) if store else {}
        self.worlds: dict[str, _World] = {}
        self.n_reused = self.n_trained = 0

    def _world(self, arguments: Mapping[str, Any]) -> _World:
        if (key := label(sorted(arguments.items()))) not in self.worlds:
            env, maker = parallel.env_and_maker(self.env, arguments)
            if self.trial.gamma is not None:
                TabularMDP.from_env(env)  # with no model, fail before training
            facts = describe_env(self.env, arguments, env) if self.store else {}
            self.worlds[key] = _World(env, maker, facts, stacks(Design(self.algo, maker), env))
        return self.worlds[key]

    def _jobs(self, point: Point, seeds: Sequence[int], multiple: int) -> list[Job]:
        world, steps = self._world(point.env_args), self.trial.budget.expected_steps
        design = Design(self.algo, world.source, point.settings)
        stacked = world.stacks and point.settings.get("backend", "auto") in ("auto", "compiled")
        most = (
            parallel.stack_size(design.make_agent(0, world.env), steps)
            if stacked
            else parallel.solo_size(design, steps)
        )
        blocks = parallel.blocks_of(seeds, most, multiple)
        return [parallel.Job(self.trial, design, world.env if stacked else None, block) for block in blocks]

    def _outcomes(self, jobs: list[Job]) -> Generator[tuple[int, NDArray[np.float64] | str], None, None]:
        """The number of each job as it ends, and its results or its error."""
        workers, threads = parallel.n_workers(self.n_jobs), all(job.env is not None for job in jobs)
        # Tiny jobs travel together, and share one copy of their environment and its model.
        steps = max((len(job.seeds) for job in jobs), default=1) * max(self.trial.budget.expected_steps, 1)
        batch = max(min(STEPS_A_BATCH // steps, len(jobs) // (8 * workers), 64), 1) if threads else 1
        threads &= len(jobs) <= MOST_JOBS_FOR_THREADS
        pending, suspects = dict(enumerate(map(_Attempt, jobs))), 0
        while pending:
            numbers = [next(iter(pending))] if suspects else list(pending)
            attempts, suspects = [pending[number] for number in numbers], max(suspects - 1, 0)
            try:
                with contextlib.closing(parallel.as_finished(attempts, self.n_jobs, threads, batch)) as finished:
                    for position, outcome in finished:
                        del pending[numbers[position]]
                        yield numbers[position], outcome
            except BrokenProcessPool as error:
                # A dying process takes the pool with it. The jobs that were under way run alone, to find whose it was.
                suspects = workers * batch if len(numbers) > 1 else 0
                if len(numbers) == 1:
                    del pending[numbers[0]]
                    yield numbers[0], _reason(error)

    def run(self, points: Sequence[Point], seeds: Sequence[int]) -> tuple[NDArray[np.float64], dict[int, str]]:
        """The results, with a row for each seed and a column for each point, and why some points failed."""
        results: list[dict[int, float]] = [{} for _ in points]
        descriptions, failures, jobs, owners = {}, {}, [], []
        workers = parallel.n_workers(self.n_jobs)
        for index, point in enumerate(points):
            try:
                if self.store:
                    facts = self._world(point.env_args).facts
                    descriptions[index] = describe(self.facts, facts, point.settings, self.trial)
                    results[index] = self.store.find(descriptions[index])
                missing = [seed for seed in seeds if seed not in results[index]]
                self.n_reused += len(seeds) - len(missing)
                own = self._jobs(point, missing, -(-workers // len(points))) if missing else []
            except Exception as error:
                failures[index] = _reason(error)
            else:
                jobs += own
                owners += [index] * len(own)

        with (
            parallel.progress_over(sum(len(job.seeds) for job in jobs), self.progress_bar and bool(jobs)) as progress,
            contextlib.closing(self._outcomes(jobs)) as finished,
        ):
            for number, outcome in finished:
                index, block = owners[number], jobs[number].seeds
                if isinstance(outcome, str):
                    failures[index] = outcome
                else:
                    if self.store:
                        self.store.add(descriptions[index], block, outcome)
                    results[index].update(zip(block, outcome, strict=True))
                    self.n_trained += len(block)
                if progress:
                    progress(len(block))
        values = np.array([[found.get(seed, np.nan) for found in results] for seed in seeds])
        return values, dict(sorted(failures.items()))
