"""The compiled driver: rule and dynamics in one machine-code loop."""

import sys
import time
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

    def run(self) -> int:
        learner, world = self.learner, self.world
        while True:
            if rarely(learner.agent.episode.state < 0):
                learner.agent.episode.start(world.reset())
            if rarely(learner.paused()):
                return 0
            next_state, reward, terminated, truncated = world.step(learner.act())
            learner.advance(reward, next_state, terminated, truncated)


class Pace:
    """How many steps a chunk may have, so that Python gets control often enough to notice Ctrl-C."""

    SECONDS = 0.02

    def __init__(self, steps: int = 512) -> None:
        self.steps = steps
        self.step_seconds = 0.0

    def time(self, kernel: Native, clock: Any, n_seeds: int = 1) -> float:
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
