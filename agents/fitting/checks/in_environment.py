"""Simulating in an environment, with the cohorts of `train_many` and the laboratory's record of choices."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gym_tdmc.checks import checked_number
from gym_tdmc.compiler.mentions import named_by_users
from gym_tdmc.envs.two_step import TwoStepEnv
from gym_tdmc.making import EnvSource
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.covariate import Covariate
from tdmc_agents.core.schedules import Linear
from tdmc_agents.fitting.checks.staging import Stage, Steps, Subject, joined
from tdmc_agents.fitting.choices import Choices
from tdmc_agents.fitting.model import Model
from tdmc_agents.lab.trials import Experimenter, Notebook
from tdmc_agents.many.batched import can_batch, compiles
from tdmc_agents.many.jobs import Code, blocks_of
from tdmc_agents.many.row_settings import varies_by_row
from tdmc_agents.many.seeds import OnCohorts, seeds_a_job
from tdmc_agents.many.store import identify_env
from tdmc_agents.measures.cohort import Cohort, checkpoints
from tdmc_agents.run import Run

COLUMNS = ("step", "state", "action", "reward", "next_state", "terminated", "truncated")
WITHOUT_ENV = "Leave out env=, so that simulated subjects go through the data's own trials."


def _recorded(cohort: Cohort, budget: Budget) -> list[Steps]:
    """The steps of each seed."""
    notebook = Notebook()
    cohort.make_learner = functools.partial(Experimenter, learning=True, notebook=notebook)
    cohort.learn(budget, checkpoints(budget, 1), {})
    rows, choices = notebook.sorted()
    columns = {
        name: choices[name].astype(int) if choices[name].dtype.kind == "i" else choices[name] for name in COLUMNS
    }
    columns["offered"] = cohort.table("action_masks")[rows, columns["state"]]
    if not columns["offered"][np.arange(len(rows)), columns["action"]].all():
        raise ValueError(f"What this environment offers in a state changes, which is not recorded. {WITHOUT_ENV}")
    edges = np.searchsorted(rows, np.arange(len(cohort.seeds) + 1))
    columns["truncated"][edges[1:] - 1] |= ~columns["terminated"][edges[1:] - 1]
    columns["reset"] = np.diff(rows, prepend=-1) > 0
    return [{name: column[edges[i] : edges[i + 1]] for name, column in columns.items()} for i in range(len(edges) - 1)]


class InEnvironment(Stage):
    """Each subject gets `trials` episodes, or as many choices as their counterpart in `like` made.

    Each block of `like` that starts afresh is a new agent in a newly seeded environment.
    """

    def __init__(
        self, env: EnvSource, env_args: Mapping[str, Any] | None, trials: int | None = None, like: Choices | None = None
    ) -> None:
        self.run, self.env = Run(env=env, env_args=dict(env_args or {})).portable()
        self.like, self.threads, self.code = like, compiles(self.run, self.env), [Code(identify_env, self.run)]
        name = self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__
        self.source = f"Simulated rewards come from {name}."
        example = self.run.make_agent(0, self.env)
        self.n_states, self.n_actions = example.n_states, example.n_actions
        if like is None:
            self.n_steps = checked_number("trials", trials, int, 1)
            self.budgets = [[Budget.of(None, self.n_steps)]]
            return
        if self.n_actions != like.n_actions or self.n_states < like.n_states:
            raise ValueError(
                f"{name} has {self.n_states} states and {self.n_actions} actions, and the choices have "
                f"{like.n_states} and {like.n_actions}. Give the task in which they were made."
            )
        if not like.steps[["feedback", "scored"]].to_numpy().all() or (
            like.offered is not None and like.task != "steps"
        ):
            raise ValueError(
                f"{name} cannot repeat the data's options on offer, forced choices or hidden outcomes. {WITHOUT_ENV}"
            )
        resets = like.steps["reset"].to_numpy()
        lengths = [np.diff(np.flatnonzero(resets[start:end]), append=end - start) for start, end in like.spans]
        self.budgets = [[Budget.of(length, None) for length in each.tolist()] for each in lengths]
        self.n_steps = int(np.ptp(like.spans, axis=1).max())
        self.rewards = np.unique(like.steps["reward"])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "env": None}

    def check(self, model: Model) -> None:
        if self.like is None:
            return
        for name in (name for name, field in model.algo._fields.items() if isinstance(field, Covariate)):
            raise ValueError(f"{model.algo.__name__} reads {name}, which an environment does not give. {WITHOUT_ENV}")
        rate = getattr(model.exploration, "rate", None)
        scheduled = any(isinstance(each, Linear) for each in (*model.settings.values(), rate and rate.schedule))
        if max(map(len, self.budgets)) > 1 and (scheduled or rate is None or "progress" in named_by_users(model.algo)):
            raise ValueError(f"A schedule would start again with each block, and in the fit it did not. {WITHOUT_ENV}")

    def act(self, model: Model, subjects: Sequence[Subject], repeats: int, cancelled: Any) -> Iterator[Steps]:
        env, keywords = self.run.make_env(), [model.keywords(**each.values) for each in subjects]
        for each in keywords:
            del each["seed"]
        names = {"exploration" if name in model.exploring else name for name in subjects[0].values}
        by_row = {name for name in names if varies_by_row(model.algo, name, [each[name] for each in keywords])}
        first = Run(model.algo, keywords[0], self.run.env, self.run.env_args)
        if not (batched := can_batch(first, env)):
            by_row = set()

        groups = collections.defaultdict(list)
        for i, subject in enumerate(subjects):
            others = [keywords[i][name] for name in sorted(names - by_row)]
            for number, budget in enumerate(self.budgets[subject.place] * repeats):
                groups[budget, *others].append((i, number))
        done: dict[tuple[int, int], Steps] = {}
        for (budget, *_), members in groups.items():
            run = first.updated(settings=keywords[members[0][0]])
            for rows in blocks_of(members, seeds_a_job(run, env, self.n_steps) if batched else 1):
                seeds = [subjects[i].seed + number for i, number in rows]
                own = {name: [keywords[i][name] for i, _ in rows] for name in by_row}
                work = OnCohorts(functools.partial(_recorded, budget=budget), run, env if batched else None, seeds, own)
                done.update(zip(rows, work(cancelled)[0], strict=True))

        for i, subject in enumerate(subjects):
            parts = [done.pop((i, number)) for number in range(len(self.budgets[subject.place]) * repeats)]
            steps = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            steps = {name: column.reshape(repeats, -1, *column.shape[1:]) for name, column in steps.items()}
            if self.like is not None:
                self._compare(self.like, steps)
            yield steps

    def _compare(self, like: Choices, steps: Steps) -> None:
        """The usual slips are another task, and another coding of the rewards."""
        stages = {"bandit": 1, "two-step": 2}.get(like.task)
        if stages and (steps["terminated"] != (steps["step"] == stages - 1)).any():
            raise ValueError(f"The environment's episodes are not the trials of a {like.task} task. Give one that is.")
        paid = np.unique(steps["reward"][steps["terminated"]])
        if stages and len(self.rewards) <= 3 and not np.isin(paid, self.rewards).all():
            raise ValueError(
                f"The environment paid {np.setdiff1d(paid, self.rewards)[0]:g}, and the data's rewards are "
                f"{self.rewards.tolist()}. Make them alike: TDMC-Bandit-v0 has the argument pays."
            )

    def choices(self, model: Model, subjects: Sequence[Subject], steps: Sequence[Steps]) -> Choices:
        import pandas as pd

        columns = joined(steps)
        offered = columns.pop("offered")
        frame = pd.DataFrame(columns).assign(feedback=True, scored=True)
        frame.insert(1, "block", frame["reset"].groupby(frame["subject"]).cumsum() - 1)
        frame.insert(2, "trial", (frame["step"] == 0).groupby(frame["subject"]).cumsum())
        task = "bandit" if frame["terminated"].all() else "steps"
        if isinstance(self.env.unwrapped, TwoStepEnv) and not frame["truncated"].any():
            task = "two-step"
        options, states = tuple(range(self.n_actions)), tuple(range(self.n_states))
        return Choices(task, frame, options, states, None if offered.all() else offered, frame[[]])
