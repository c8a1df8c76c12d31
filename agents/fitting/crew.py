"""`Crew`: shares the subjects of a likelihood among workers."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.compiler.identity import identify
from tdmc_agents.fitting.likelihood import Likelihood
from tdmc_agents.many.jobs import Code, Job, blocks_of, n_workers, run_jobs

Columns = dict[str, NDArray[Any]]
SUBJECTS_A_JOB = 100


def _work(
    function: Callable[..., Columns], likelihood: Likelihood, own: Columns, cancelled: threading.Event | None
) -> Columns:
    likelihood.cancelled = cancelled
    try:
        return function(likelihood, **own)
    finally:
        likelihood.cancelled = None


class Crew:
    """How the subjects are shared changes no subject's result."""

    def __init__(self, likelihood: Likelihood, n_jobs: int) -> None:
        choices = likelihood.choices
        self.blocks = blocks_of(range(len(choices.spans)), SUBJECTS_A_JOB, n_workers(n_jobs))
        self.likelihoods = [likelihood.on(choices.select(choices.subjects[list(block)])) for block in self.blocks]
        self.code, self.n_jobs = [Code(identify, likelihood.model.algo, type(likelihood.model.exploration))], n_jobs

    def map(self, function: Callable[..., Columns], **by_subject: NDArray[Any]) -> Columns:
        """Join what `function(likelihood, **by_subject)` gives for each block. Arrays have a row for each subject."""
        jobs = [
            Job(
                functools.partial(
                    _work, function, likelihood, {name: rows[list(block)] for name, rows in by_subject.items()}
                ),
                self.code,
            )
            for likelihood, block in zip(self.likelihoods, self.blocks, strict=True)
        ]
        results: dict[int, Columns] = {}
        with contextlib.closing(run_jobs(jobs, self.n_jobs, threads=True)) as ended:
            for index, result in ended:
                if isinstance(result, BrokenProcessPool):
                    raise result
                results[index] = result
        return {name: np.concatenate([results[index][name] for index in range(len(jobs))]) for name in results[0]}
