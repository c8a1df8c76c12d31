"""Running one function on cohorts that cover a list of seeds: in threads, in processes or on a cluster."""

from __future__ import annotations

import contextlib
import math
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from gym_tdmc.compiler.batch import bytes_per_copy
from gym_tdmc.compiler.fields import checked_number
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.dynamics.world import World
from gym_tdmc.stack import Env
from tdmc_agents.core.agent import Agent
from tdmc_agents.core.declaration import algorithm
from tdmc_agents.core.training import LONG_RUN, stepped_warning
from tdmc_agents.many.cohort import Cohort, Design
from tdmc_agents.many.solo import Solo
from tdmc_agents.many.stack import Stack, compiles, stacks

T = TypeVar("T")
STEPS_A_BLOCK, BYTES_A_BLOCK, SEEDS_A_BLOCK = 20_000_000, 64 * 2**20, 2500

_cancellations: dict[str, threading.Event] = {}
"""Threads cannot be stopped from outside, so each call's threads watch an event. Other processes find none here."""


def checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    """A number of seeds from 0, or the seeds themselves."""
    given = range(checked_number("seeds", seeds, int, 1)) if np.isscalar(seeds) else seeds
    listed = [
        seed if type(seed) is int and 0 <= seed < 2**62 else checked_number("A seed", seed, int, 0) for seed in given
    ]  # type: ignore[union-attr]
    if not listed:
        raise ValueError("seeds is empty")
    return listed


def design_of(
    algo: Any, env: Any, settings: Mapping[str, Any], env_kwargs: Mapping[str, Any] | None = None
) -> tuple[Design, Env]:
    """A checked design, and one of its environments. `env` is an id, an environment or a function that makes one."""
    if "seed" in settings:
        raise TypeError("Give seeds, not seed")
    if env_kwargs and not isinstance(env, str):
        raise TypeError("env_kwargs go with an environment's id")
    if not isinstance(env, str | gym.Env) and not callable(env):
        raise TypeError(f"Expected an environment, its id or a function that makes one, not {env!r}")
    example = gym.make(env, **env_kwargs or {}) if isinstance(env, str) else env if isinstance(env, gym.Env) else env()
    # A worker process may not have the id in its registry, so it gets the spec.
    design = Design(algorithm(algo), example.spec if isinstance(env, str) else env, dict(settings))
    design.algo.check_keywords(design.settings)
    return design, example


def _job(work: Callable[[Cohort], T], design: Design, env: Env | None, seeds: Sequence[int], call: str) -> list[T]:
    cancelled = _cancellations.get(call)
    if env is not None:
        return [work(Stack(design, seeds, env, cancelled))]
    return [work(Solo(design, seed, cancelled)) for seed in seeds]


def _blocks(seeds: Sequence[int], most: int, n_workers: int) -> Iterator[Sequence[int]]:
    """Nearly equal blocks of at most `most` seeds, as many for each worker."""
    count = min(math.ceil(len(seeds) / most / n_workers) * n_workers, len(seeds))
    return (seeds[len(seeds) * i // count : len(seeds) * (i + 1) // count] for i in range(count))


def over_seeds(
    work: Callable[[Cohort], T],
    design: Design,
    env: Env,
    seeds: Sequence[int],
    steps_each: int,
    n_jobs: int = -1,
    *,
    stack: bool = True,
    progress: Callable[[int], Any] | None = None,
) -> list[T]:
    """The results of `work` on cohorts that hold the seeds in order. How they are grouped changes no seed's result.

    `steps_each` is a guess, which sizes the blocks. `progress` is told how many seeds each block has finished.
    """
    import joblib

    if checked_number("n_jobs", n_jobs, int) == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for one on each core")
    stack, threads = stack and stacks(design, env), compiles(design, env)
    most = max(1, min(len(seeds) // 16, 100_000 // max(steps_each, 1)))
    if issubclass(design.algo, Agent):
        template = design.make_agent(0, env)  # bad settings fail here, before any work
        if stack:
            most = max(
                1, min(STEPS_A_BLOCK // max(steps_each, 1), BYTES_A_BLOCK // bytes_per_copy(template), SEEDS_A_BLOCK)
            )
        elif not threads and template.backend in ("auto", "compiled"):
            _explain(env, template.backend, steps_each * len(seeds))
    with joblib.parallel_config(prefer="threads" if threads else "processes"):
        n_jobs = 1 if len(seeds) == 1 else n_jobs
        blocks = list(_blocks(seeds, most, max(joblib.effective_n_jobs(n_jobs), 1)))
        call = uuid.uuid4().hex
        cancelled = _cancellations[call] = threading.Event()
        try:
            jobs = (joblib.delayed(_job)(work, design, env if stack else None, block, call) for block in blocks)
            results: list[T] = []
            for block, done in zip(
                blocks, joblib.Parallel(n_jobs, return_as="generator", batch_size=1)(jobs), strict=True
            ):
                results += done
                if progress:
                    progress(len(block))
            return results
        finally:
            cancelled.set()
            del _cancellations[call]


@contextlib.contextmanager
def progress_over(n_seeds: int, shown: bool) -> Iterator[Callable[[int], Any] | None]:
    """A `progress` for `over_seeds` that draws a bar, or None."""
    if not shown:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(total=n_seeds, unit="seed") as bar:
        yield bar.update


def _explain(env: Env, backend: str, steps: int) -> None:
    try:
        World(env)
    except NotCompilableError as error:
        if backend == "compiled":
            raise NotCompilableError(f"This run cannot be compiled: {error}") from None
        if steps >= LONG_RUN:
            warnings.warn(stepped_warning(str(error)), stacklevel=4)
