"""The compiled driver: rule and dynamics in one machine-code loop."""

import sys
import time
from collections.abc import Callable
from typing import Any

from gym_tdmc.compiler.fields import Part
from gym_tdmc.compiler.hints import rarely
from gym_tdmc.compiler.native import Native
from gym_tdmc.compiler.struct import Struct
from gym_tdmc.dynamics.world import World
from tdmc_agents.core.learner import Learner

CLOCK = time.perf_counter if sys.platform == "win32" else time.thread_time
"""A thread's own time leaves out its waits for other threads. Windows counts it too coarsely for a short chunk."""


class Loop(Struct):
    learner = Part[Learner]()
    world = Part[World]()

    def __init__(self, learner: Learner, world: World) -> None:
        self.learner, self.world = learner, world

    def ready(self) -> bool:
        """Start an episode if none is under way, and say whether a step may be taken."""
        if rarely(self.learner.agent.episode.state < 0):
            self.learner.agent.episode.start(self.world.reset())
        return not rarely(self.learner.paused())

    def step(self) -> None:
        next_state, reward, terminated, truncated = self.world.step(self.learner.act())
        self.learner.advance(reward, next_state, terminated, truncated)

    def run(self) -> int:
        while self.ready():
            self.step()
        return 0


class PairedLoops(Struct):
    """Two seeds that take turns, until either pauses. The processor works on one while the other waits for a lookup."""

    first = second = Part[Loop]()

    def __init__(self, loop: Loop) -> None:
        self.first = self.second = loop

    def run(self) -> int:
        while self.first.ready() & self.second.ready():
            self.first.step()
            self.second.step()
        return 0


class Pace:
    """How many steps a chunk may have, so that Python gets control often enough to notice Ctrl-C."""

    SECONDS = 0.02

    def __init__(self, steps: int = 512) -> None:
        self.steps = steps
        self.step_seconds = 0.0

    def time(self, kernel: Callable[[], Any], clock: Any, n_seeds: int = 1) -> float:
        """Run a chunk, learn from how far it moved `clock()`, and return the seconds that it took."""
        before, started = clock(), CLOCK()
        kernel()
        seconds = CLOCK() - started + 1e-9
        if taken := clock() - before:
            self.step_seconds = seconds / taken
            self.steps = max(
                1, min(int(self.SECONDS / self.step_seconds) // n_seeds, max(self.steps, 16 * taken // n_seeds))
            )
        return seconds


class CompiledDriver:
    name = "compiled"

    def __init__(self, learner: Learner, world: World, pace: Pace) -> None:
        self.learner, self.world, self.pace = learner, world, pace
        self.kernel = Native(Loop(learner, world), "run")

    def run(self, steps: int, episodes: int) -> None:
        """Take up to so many steps and episodes, and bring the real environment up to date."""
        learner, agent = self.learner, self.learner.agent
        learner.allow(min(steps, self.pace.steps), episodes)
        try:
            self.pace.time(self.kernel, lambda: agent.num_timesteps)
        finally:
            self.world.write()
            ended = learner.returns[: learner.count], learner.lengths[: learner.count]
            for tell, recorder in self.world.recorders:
                tell(recorder, *ended, agent.episode.total, agent.episode.length, self.pace.step_seconds)
