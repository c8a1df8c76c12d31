"""Running one function on cohorts that cover a list of seeds: in threads, in processes or on a cluster."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import gymnasium as gym

from gym_tdmc.any_env.copying import copy_env
from gym_tdmc.any_env.layers import Env
from gym_tdmc.any_env.vectors import is_vector
from gym_tdmc.checks import checked_number, max_bytes
from gym_tdmc.compiler.batch import bytes_per_copy
from gym_tdmc.dynamics.base import NotCompilableError
from gym_tdmc.dynamics.world import World
from gym_tdmc.making import is_csv, make_env
from tdmc_agents.bases.agent import Agent
from tdmc_agents.core.algorithms import algorithm, check_settings
from tdmc_agents.drivers.training import LONG_RUN, refusal_to_compile, stepped_warning
from tdmc_agents.many.batched import BatchedCohort, can_batch, compiles
from tdmc_agents.many.single import SingleCohort
from tdmc_agents.measures.cohort import Cohort
from tdmc_agents.run import Run

T = TypeVar("T")
STEPS_A_BLOCK, BYTES_A_BLOCK, SEEDS_A_BLOCK = 50_000_000, 96 * 2**20, 2500
SOLO_STEPS_A_BLOCK = 100_000
BYTES_A_SEED = 2048
"""About the least that the curves and measures of one seed take."""
Task = Callable[[threading.Event | None], T]
"""A job for a worker. It gives up once the event is set."""

_cancellations: dict[str, threading.Event] = {}
"""Threads cannot be stopped from outside, so each call's threads watch an event. Other processes find none here."""


def checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    """A number of seeds from 0, or the seeds themselves."""
    counted = isinstance(seeds, str) or not isinstance(seeds, Iterable)
    given: Any = range(checked_number("seeds", seeds, int, 1)) if counted else seeds
    most = int(max_bytes() // BYTES_A_SEED)
    given = given if isinstance(given, Sized) else list(itertools.islice(given, most + 1))
    if len(given) > most:
        raise ValueError(
            f"There can be {most:,} seeds at most, since their results must fit in the limit on memory. Use fewer or, "
            "if this machine has the memory, raise the limit with the environment variable TDMC_MAX_GIB."
        )
    listed = [s if type(s) is int and 0 <= s < 2**62 else checked_number("A seed", s, int, 0) for s in given]
    if not listed:
        raise ValueError("seeds is empty")
    if len(set(listed)) < len(listed):
        [(seed, _)] = collections.Counter(listed).most_common(1)
        raise ValueError(f"The seed {seed} is given more than once, which would make the intervals too narrow")
    return listed


def check_unlogged(settings: Mapping[str, Any]) -> None:
    for name in settings.keys() & {"seed", "tensorboard_log", "verbose"}:
        raise TypeError(f"Sweeps and comparisons set each run's seed and logging themselves, so leave out {name}")


def registered_spec(env: Env) -> gym.envs.registration.EnvSpec:
    """What `gym.make` started from, which a worker may not have in its registry.

    The environment's own spec will not do: it cannot make again the wrappers that an entry point applied.
    """
    assert env.unwrapped.spec is not None
    return gym.spec(env.unwrapped.spec.id)


def env_and_maker(name: str, arguments: Mapping[str, Any]) -> tuple[Env, Callable[[], Env]]:
    """`make_env`'s environment, and a function that makes it again on a worker that lacks the file or the id."""
    env = make_env(name, **arguments)
    if is_csv(name):
        return env, functools.partial(copy_env, env)
    return env, functools.partial(make_env, registered_spec(env), **arguments)


def design_of(
    algo: Any, env: Any, settings: Mapping[str, Any], env_kwargs: Mapping[str, Any] | None = None
) -> tuple[Run, Env]:
    """A checked design, and one of its environments. `env` is an id, an environment or a function that makes one."""
    if "seed" in settings:
        raise TypeError("Give seeds, not seed")
    if is_vector(env):
        raise TypeError("Each seed learns in one environment of its own, so give one copy and not a vector environment")
    source: Any
    if isinstance(env, str):
        example, source = env_and_maker(env, env_kwargs or {})
    elif isinstance(env, gym.Env) or not callable(env):
        # What the user does to theirs afterwards must not change the results.
        example = source = copy_env(make_env(env, **env_kwargs or {}))
    else:
        source = functools.partial(make_env, env, **env_kwargs or {})
        if not isinstance(example := source(), gym.Env) or example.unwrapped is source().unwrapped:
            raise TypeError(f"{env!r} must make a new Gymnasium environment on each call, and it gave {example!r}")
    design = Run(algorithm(algo), source, dict(settings))
    check_settings(design.algo, design.settings)
    return design, example


@dataclass(frozen=True)
class Job(Generic[T]):
    """`work` on some seeds of a design: on one stack if given the `env` to share, or else on one agent at a time.

    It travels as one object because Dask keeps a large argument on a single worker, and loses it with that worker.
    """

    work: Callable[[Cohort], T]
    design: Run
    env: Env | None
    seeds: Sequence[int]

    def __call__(self, cancelled: threading.Event | None) -> list[T]:
        if self.env is not None:
            return [self.work(BatchedCohort(self.design, self.seeds, self.env, cancelled))]
        return [self.work(SingleCohort(self.design, seed, cancelled)) for seed in self.seeds]


def _run(job: Task[T], index: int, call: str) -> tuple[int, T]:
    return index, job(_cancellations.get(call))


def n_workers(n_jobs: int) -> int:
    """How many jobs run at once: on this machine, or on the cluster that joblib has been told to use."""
    import joblib

    if checked_number("n_jobs", n_jobs, int) == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for one on each core")
    return max(joblib.effective_n_jobs(n_jobs), 1)


def as_finished(
    jobs: Sequence[Task[T]], n_jobs: int, threads: bool, batch: int = 1
) -> Generator[tuple[int, T], None, None]:
    """The index and the result of each job, as it ends. Close the generator to stop the rest.

    `threads` is only a preference, so that a backend chosen with `joblib.parallel_config` comes first.
    A worker takes `batch` jobs at a time.
    """
    import joblib

    call = uuid.uuid4().hex
    cancelled = _cancellations[call] = threading.Event()
    parallel = joblib.Parallel(
        n_jobs,
        prefer="threads" if threads else None,
        return_as="generator_unordered",
        batch_size=batch,
    )
    try:
        yield from parallel(joblib.delayed(_run)(job, index, call) for index, job in enumerate(jobs))
    finally:
        cancelled.set()
        del _cancellations[call]


def blocks_of(seeds: Sequence[int], most: int, multiple: int = 1) -> list[Sequence[int]]:
    """Nearly equal blocks of at most `most` seeds. Their number is a multiple of `multiple`, if there are enough."""
    count = min(math.ceil(len(seeds) / max(most, 1) / multiple) * multiple, len(seeds))
    return [seeds[len(seeds) * i // count : len(seeds) * (i + 1) // count] for i in range(count)]


def stack_size(template: Agent, steps_each: int) -> int:
    """How many seeds of this agent one stack may hold."""
    return min(STEPS_A_BLOCK // max(steps_each, 1), BYTES_A_BLOCK // bytes_per_copy(template), SEEDS_A_BLOCK)


def solo_size(design: Run, steps_each: int) -> int:
    """How many seeds a job may train one after another."""
    return SOLO_STEPS_A_BLOCK // max(steps_each, 1) if design.algo.tabular else 1


def over_seeds(
    work: Callable[[Cohort], T],
    design: Run,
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
    workers = n_workers(n_jobs)
    stack, threads = stack and can_batch(design, env), compiles(design, env)
    most = min(len(seeds) // 16, solo_size(design, steps_each))
    if design.algo.tabular:
        template = design.make_agent(0, env)  # bad settings fail here, before any work
        if stack:
            most = stack_size(template, steps_each)
        elif not threads and template.backend in ("auto", "compiled"):
            _explain(env, template.backend, steps_each * len(seeds))
    jobs = [Job(work, design, env if stack else None, block) for block in blocks_of(seeds, most, workers)]
    results: list[list[T]] = [[] for _ in jobs]
    with contextlib.closing(as_finished(jobs, n_jobs, threads or len(jobs) == 1)) as finished:
        for index, done in finished:
            results[index] = done
            if progress:
                progress(len(jobs[index].seeds))
    return [result for done in results for result in done]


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
            raise refusal_to_compile(str(error)) from None
        if steps >= LONG_RUN:
            warnings.warn(stepped_warning(str(error)), stacklevel=4)
