"""`SingleCohort`: a cohort of one ordinary agent. It serves every agent and environment that cannot be stacked."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_tdmc.any_env.copying import copy_env
from gym_tdmc.any_env.layers import Env
from tdmc_agents.bases.agent import Agent
from tdmc_agents.core.algorithms import check_settings
from tdmc_agents.core.budget import Budget
from tdmc_agents.core.callback import Callback
from tdmc_agents.core.episodes import COLUMNS, Episodes
from tdmc_agents.core.learner import NEVER
from tdmc_agents.measures.cohort import Cohort, Measure, stacked
from tdmc_agents.measures.tally import EpisodeTally
from tdmc_agents.run import Run

MOST_STEPS_A_CHUNK = 100_000
"""How often a run looks up to see if it is cancelled, and to hand over its episodes."""


class _Sampler(Callback):
    """Takes the measures at each point, fills the ledger, and keeps the clock."""

    every_step = False
    may_change_run = False

    def __init__(
        self,
        solo: SingleCohort,
        points: NDArray[np.int64],
        by_steps: bool,
        track: Mapping[str, Measure],
        keep_episodes: bool,
    ) -> None:
        self.solo, self.points, self.by_steps, self.track = solo, points, by_steps, track
        self.keep_episodes, self.n_entered = keep_episodes, 0
        self.samples: list[dict[str, Any]] = []
        self.started: float | None = None

    @property
    def done(self) -> int:
        return self.model.num_timesteps if self.by_steps else self.episodes_done

    def plan_next(self) -> None:
        passed = np.searchsorted(self.points, self.done, side="right")
        point = int(self.points[passed]) if self.track and passed < len(self.points) else NEVER
        # The clock starts after the first step, by when everything is compiled.
        latest = self.model.num_timesteps + (MOST_STEPS_A_CHUNK if self.samples else 1)
        self.next_step, self.next_episode = (min(point, latest), NEVER) if self.by_steps else (latest, point)

    def sample(self, until: int) -> None:
        solo, episodes = self.solo, self.model.episodes
        solo.seconds += 0 if self.started is None else time.perf_counter() - self.started
        new = (getattr(episodes, name)[None, self.n_entered :] for name in COLUMNS)
        solo.ledger.add(np.array([len(episodes) - self.n_entered]), *new)
        if self.keep_episodes:
            self.n_entered = len(episodes)
        else:
            self.model.episodes = Episodes()
        if len(self.samples) <= until:
            sample = {name: np.array(measure(solo)) for name, measure in self.track.items()}
            self.samples += [sample] * (until + 1 - len(self.samples))

    def on_start(self) -> None:
        self.sample(0)

    def on_due(self) -> None:
        if self.solo.cancelled is not None and self.solo.cancelled.is_set():
            raise KeyboardInterrupt
        self.sample(int(np.searchsorted(self.points[:-1], self.done, side="right")))
        self.started = time.perf_counter()


class SingleCohort(Cohort):
    packed = False

    def __init__(self, design: Run, seed: int, cancelled: threading.Event | None = None) -> None:
        self.design, self.seeds, self.env, self.cancelled = design, [seed], design.make_env(), cancelled
        self.model, self.task = design.make_agent(seed, self.env), getattr(design.source, "unwrapped", None)

    @property
    def gamma(self) -> float:
        return self.model.gamma

    @property
    def greedy_policy(self) -> NDArray[np.int64]:
        return self.table("greedy_policy")

    @property
    def values(self) -> NDArray[np.float64]:
        return self.table("values")

    def table(self, name: str) -> NDArray[Any]:
        return np.array([getattr(self.model, name)])

    def learn(
        self, budget: Budget, points: NDArray[np.int64], track: Mapping[str, Measure], keep_episodes: bool = False
    ) -> dict[str, NDArray[Any]]:
        model, by_steps, self.seconds = self.model, budget.episodes is None, 0.0
        self.ledger = EpisodeTally(1, points, by_steps, keep_episodes)
        sampler = _Sampler(self, points, by_steps, track, keep_episodes)
        # Warnings are given once, for all the seeds.
        vars(model).update(_make_learner=self.make_learner, _warns=False)
        model.learn(budget.steps, sampler, total_episodes=budget.episodes)
        del model._make_learner, model._warns
        sampler.sample(len(points))
        return stacked(sampler.samples)

    def set_env(self, env: Env) -> None:
        # New wrappers around the same task go around this seed's own copy of it, whose state may outlast an episode.
        same_task, self.task = env.unwrapped is self.task, env.unwrapped
        env = copy_env(env, {id(env.unwrapped): self.env.unwrapped} if same_task else None)
        env.np_random, self.env = self.env.np_random, env
        self.model.set_env(env)
        if isinstance(self.model, Agent):
            self.model._position.keep_stream()

    def configure(self, **settings: Any) -> None:
        check_settings(type(self.model), settings)
        for name, value in settings.items():
            setattr(self.model, name, value)

    def hold_schedules(self) -> None:
        self.model.hold_schedules()

    def revalue(self, outcomes: Any = None, value: float | None = None, *, scale: float | None = None) -> None:
        self.model.revalue(outcomes, value, scale=scale)

    def rest(self, replays: int) -> None:
        self.model.rest(replays)

    def pack(self) -> SingleCohort:
        self.cancelled, self.packed = None, True
        return self

    def agent(self, row: int) -> Any:
        # What the user goes on to teach the agent must not change the results of the run.
        return copy.deepcopy(self.model, {id(self.env): self.env}) if self.packed else self.model
