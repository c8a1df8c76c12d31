"""`Search`: the results of some points on some seeds, taken from a store where they are there, and run where not."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.layers import Env
from gym_tdmc.compiler.identity import Identity
from gym_tdmc.mdp.model import TabularMDP
from tdmc_agents.many import jobs as parallel
from tdmc_agents.many.batched import can_batch
from tdmc_agents.many.store import (
    Store,
    StoreWarning,
    describe,
    describe_algo,
    describe_env,
    identify_agent,
    identify_env,
    identify_settings,
)
from tdmc_agents.run import Run
from tdmc_agents.storage.parsing import label
from tdmc_agents.sweeps.trial import Trial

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


Code = dict[str, Identity]
"""The identities of a job's agent, settings and environment: those that there is a reason to check."""

_loaded: set[str] = set()
"""The digests of code that this process has had. If such code differs later, running it is what changed it."""


class _Outcome(NamedTuple):
    values: NDArray[np.float64] | None = None
    error: str = ""
    differs: str = ""
    """What is not as the sweep found it. With no values, the worker has other code and did not run the job."""


@dataclass(frozen=True)
class _Attempt:
    """A job that runs only on the code that it was meant for. It answers with its error, so that the others go on."""

    job: Job
    code: Code

    def differences(self, env: Env | None) -> dict[str, str]:
        """For each digest that is expected and not found in this process, the name of something that differs."""
        design, found = self.job.design, {}
        readers = {"agent": lambda: identify_agent(design.algo), "settings": lambda: identify_settings(design.settings)}
        if env is not None:
            readers["environment"] = lambda: identify_env(env)
        for name in sorted(readers.keys() & self.code):
            expected, actual = self.code[name], readers[name]()
            if actual.digest == expected.digest:
                _loaded.add(expected.digest)
            else:
                found[expected.digest] = actual.difference(expected)
        return found

    def __call__(self, cancelled: threading.Event | None) -> _Outcome:
        try:
            # A stack's environment comes ready made, and runs none of its own code.
            env = self.job.design.make_env() if "environment" in self.code and self.job.env is None else None
            with contextlib.nullcontext() if env is None else env:
                before = self.differences(env)
                for unfamiliar in before.keys() - _loaded:
                    return _Outcome(differs=before[unfamiliar])
                values = np.concatenate(self.job(cancelled))
                return _Outcome(values, differs=next(iter((before or self.differences(env)).values()), ""))
        except Exception as error:
            return _Outcome(error=_reason(error))


@dataclass
class _World:
    """One environment of the sweep, made once for all the points that share it."""

    env: Env
    source: Any
    facts: dict[str, Any]
    stacks: bool
    code: Identity | None
    """None if making the environment changes what its code reads."""


class Search:
    def __init__(self, algo: Any, env: str, trial: Trial, store: Store | None, n_jobs: int, progress_bar: bool) -> None:
        self.algo, self.env, self.trial, self.store = algo, env, trial, store
        self.n_jobs, self.progress_bar = n_jobs, progress_bar
        self.facts = describe_algo(algo) if store else {}
        self.agent_code = identify_agent(algo)
        self.worlds: dict[str, _World] = {}
        self.n_reused = self.n_trained = 0
        self.said: set[str] = set()

    def _warn_once(self, consequence: str, reason: str, advice: str) -> None:
        if consequence not in self.said:
            self.said.add(consequence)
            warnings.warn(f"{consequence}: {reason}. {advice}", StoreWarning, stacklevel=2)

    def _not_stored(
        self, reason: str, advice: str = "keep that on the instance, and not in a global or a class"
    ) -> None:
        if self.store:
            self._warn_once("Results are not stored or reused", reason, f"To use the store, {advice}.")

    def _world(self, arguments: Mapping[str, Any]) -> _World:
        if (key := label(sorted(arguments.items()))) not in self.worlds:
            env, maker = parallel.env_and_maker(self.env, arguments)
            if self.trial.gamma is not None:
                TabularMDP.from_env(env)  # with no model, fail before training
            world = _World(env, maker, {}, can_batch(Run(self.algo, maker), env), code := identify_env(env))
            if self.store:
                world.facts = describe_env(self.env, arguments, env, maker)
            elif code.has_users_code:
                maker().close()
            if (again := identify_env(env)).digest != code.digest:
                world.code = None
                self._not_stored(f"making the environment changes {again.difference(code)}")
            self.worlds[key] = world
        return self.worlds[key]

    def _code(self, point: Point) -> Code:
        code = {"agent": self.agent_code, "settings": identify_settings(point.settings)}
        if env_code := self._world(point.env_args).code:
            code["environment"] = env_code
        _loaded.update(each.digest for each in code.values())
        return {name: each for name, each in code.items() if self.store or each.has_users_code}

    def _description(self, point: Point, code: Code) -> str | None:
        """What the point's results are stored under, if they can be."""
        for unknown in filter(None, (each.unknown for each in code.values())):
            self._not_stored(unknown, "have the code do without that")
            return None
        if "environment" not in code:
            return None
        return describe(self.facts, self._world(point.env_args).facts, point.settings, self.trial, code)

    def _jobs(self, point: Point, seeds: Sequence[int], multiple: int) -> list[Job]:
        world, steps = self._world(point.env_args), self.trial.budget.expected_steps
        design = Run(self.algo, world.source, point.settings)
        stacked = world.stacks and point.settings.get("backend", "auto") in ("auto", "compiled")
        most = (
            parallel.stack_size(design.make_agent(0, world.env), steps)
            if stacked
            else parallel.solo_size(design, steps)
        )
        blocks = parallel.blocks_of(seeds, most, multiple)
        return [parallel.Job(self.trial, design, world.env if stacked else None, block) for block in blocks]

    def _outcomes(self, attempts: list[_Attempt]) -> Generator[tuple[int, _Outcome], None, None]:
        """The number of each job as it ends, and its outcome. What the workers cannot run, this process does."""
        left = []
        with contextlib.closing(self._from_workers(attempts)) as finished:
            for number, outcome in finished:
                if outcome.values is None and not outcome.error:
                    left.append(number)
                    self._warn_once(
                        "Some jobs run in this process, one at a time",
                        f"a worker differs from it in {outcome.differs}",
                        "Start Python, and any cluster, again after you edit a module or change its globals.",
                    )
                else:
                    yield number, outcome
        for number in left:
            yield number, attempts[number](None)

    def _from_workers(self, every: list[_Attempt]) -> Generator[tuple[int, _Outcome], None, None]:
        jobs = [attempt.job for attempt in every]
        workers, threads = parallel.n_workers(self.n_jobs), all(job.env is not None for job in jobs)
        # Tiny jobs travel together, and share one copy of their environment and its model.
        steps = max((len(job.seeds) for job in jobs), default=1) * max(self.trial.budget.expected_steps, 1)
        batch = max(min(STEPS_A_BATCH // steps, len(jobs) // (8 * workers), 64), 1) if threads else 1
        threads &= len(jobs) <= MOST_JOBS_FOR_THREADS
        pending, suspects = dict(enumerate(every)), 0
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
                    yield numbers[0], _Outcome(error=_reason(error))

    def run(self, points: Sequence[Point], seeds: Sequence[int]) -> tuple[NDArray[np.float64], dict[int, str]]:
        """The results, with a row for each seed and a column for each point, and why some points failed."""
        results: list[dict[int, float]] = [{} for _ in points]
        descriptions, failures, attempts, owners = {}, {}, [], []
        workers = parallel.n_workers(self.n_jobs)
        for index, point in enumerate(points):
            try:
                code = self._code(point)
                if self.store and (description := self._description(point, code)):
                    descriptions[index], results[index] = description, self.store.find(description)
                missing = [seed for seed in seeds if seed not in results[index]]
                self.n_reused += len(seeds) - len(missing)
                own = self._jobs(point, missing, -(-workers // len(points))) if missing else []
            except Exception as error:
                failures[index] = _reason(error)
            else:
                attempts += [_Attempt(job, code) for job in own]
                owners += [index] * len(own)

        jobs = [attempt.job for attempt in attempts]
        with (
            parallel.progress_over(sum(len(job.seeds) for job in jobs), self.progress_bar and bool(jobs)) as progress,
            contextlib.closing(self._outcomes(attempts)) as finished,
        ):
            for number, outcome in finished:
                index, block = owners[number], jobs[number].seeds
                if outcome.values is None:
                    failures[index] = outcome.error
                else:
                    if outcome.differs:
                        self._not_stored(f"the run changes {outcome.differs}")
                    elif self.store and index in descriptions:
                        self.store.add(descriptions[index], block, outcome.values)
                    results[index].update(zip(block, outcome.values, strict=True))
                    self.n_trained += len(block)
                if progress:
                    progress(len(block))
        values = np.array([[found.get(seed, np.nan) for found in results] for seed in seeds])
        return values, dict(sorted(failures.items()))
